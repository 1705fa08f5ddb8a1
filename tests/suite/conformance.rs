//! What every backend has to do as a target. The source is SQLite `a`; the target is `b`.

use crate::support::{ALL, Backend, Bench, on_every_backend};

on_every_backend!(
    awkward_keys,
    created_tables,
    failures_write_nothing,
    text_stays_text,
    unique_values_move,
    hierarchies,
    whole_databases,
    bad_rows,
    logic,
    matching,
    soft_deletes,
    both_ways,
    transactions,
    same_connection,
    probes,
    sequences,
    statements,
);

fn pair(bench: &mut Bench, columns: &str, source: &str, target: &str) {
    for (alias, rows) in [("a", source), ("b", target)] {
        let insert = if rows.is_empty() { String::new() } else { format!("insert into t@{alias} values {rows}") };
        bench.run(&format!("create table t@{alias} ({columns}); {insert}"));
    }
}

const KEYED: &str = "id integer primary key, v varchar(20)";

fn awkward_keys(mut bench: Bench, _: Backend) {
    let source =
        "('a', 'bc', 1), ('ab', 'c', 2), (null, 'x', 3), ('', 'x', null), ('K', 'k', 5), ('k', 'k', 6), ('k ', 'k', 7)";
    pair(
        &mut bench,
        "k varchar(9), l varchar(9), v integer",
        source,
        "('ab', 'c', 2), (null, 'x', 0), (null, null, 0), ('K', 'k', 5), ('k', 'k', 0), ('k  ', 'k', 0)",
    );
    assert_eq!(bench.settles(&format!("sync t@a to t@b {ALL} identified by k, l")), [3, 2, 2]);
    assert_eq!(bench.table("t@b"), bench.table("t@a"));
    assert_eq!(bench.settles(&format!("sync t@a to all_key@b {ALL} identified by k, l, v")), [7, 0, 0]);
    bench.run("insert into t@b values (null, 'x', 9)");
    bench.fails("sync t@a to t@b identified by k, l", &["k = NULL, l = 'x'", "target", "on many matches"]);
    assert_eq!(bench.settles("sync t@a to t@b identified by k, l on many matches update all"), [0, 1, 0]);
}

fn created_tables(mut bench: Bench, _: Backend) {
    bench.run("create table t@a (id integer primary key, n integer, day date, extra text); insert into t@a values (1, 7, '2026-01-31', 'x'), (2, 'seven', null, 'y')");
    assert_eq!(bench.settles("sync t@a to t@b with insert all except extra set seen = true"), [2, 0, 0]);
    assert_eq!(bench.rows("select id, n, day, seen::int from t@b order by id"), "1|7|2026-01-31|1; 2|seven|NULL|1");
    assert_eq!(bench.settles("sync t@a to t@b add columns"), [0, 2, 0]);
    bench.fails("sync t@a to missing@b with update", &["does not exist"]);
}

fn failures_write_nothing(mut bench: Bench, _: Backend) {
    pair(&mut bench, "id integer primary key, v integer check (v < 9)", "(1, 1), (2, 2)", "(2, 0), (3, 3)");
    let sync = |source: &str| format!("sync {source} to t@b {ALL}");
    bench.fails(&sync("(from t@a union all select 4711, 9)"), &["4711"]);
    bench.fails(&sync("(select 4711 as id, '1.5' as v)"), &["4711", "\"v\"", "'1.5'"]);
    bench.fails(&sync("(select 4711 as id, 1e30 as v)"), &["4711", "out of range"]);
    bench.fails(&sync("(select null as id, 1 as v)"), &["id = NULL"]);
    bench.fails(&sync("(select range as id, if(range = 90000, error('boom'), 1) as v from range(99999))"), &["boom"]);
    bench.fails(&sync("(from t@a where false)"), &["allow empty source"]);
    bench.fails(&(sync("t@a") + " error after 49 percent"), &["delete", "limit is 0"]);
    assert_eq!(bench.table("t@b"), "2|0; 3|3");
}

fn text_stays_text(mut bench: Bench, _: Backend) {
    let text = "'); drop table t; -- \\' \"${x}\" `$1 ? 🦀\n";
    bench.session.define("text", text.into());
    let sync = r#"sync (select ${text} as "a ""b""; `c`", '<${text}>' as "Order") to "my table"@b identified by "a ""b""; `c`""#;
    assert_eq!(bench.settles(sync), [1, 0, 0]);
    bench.run(r#"insert into "my table"@b values ('${text}2', ${text})"#);
    assert_eq!(bench.table("\"MY TABLE\"@b"), format!("{text}|<{text}>; {text}2|{text}"));
    assert_eq!(bench.rows("from native@b($$ select cast(${text} as varchar(99)) as v $$)"), text);
}

fn unique_values_move(mut bench: Bench, _: Backend) {
    let columns = "id integer primary key, name varchar(9) not null unique, place integer not null unique check (place between 1 and 4)";
    pair(
        &mut bench,
        columns,
        "(1, 'y', 2), (2, 'x', 1), (4, 'z', 4), (5, 'n', 3)",
        "(1, 'x', 1), (2, 'y', 2), (3, 'z', 3), (5, 'n', 4)",
    );
    assert_eq!(
        bench.sync("sync t@a to t@b with insert or update exit after 0 rows or delete exit after 0 rows"),
        [0; 3]
    );
    assert_eq!(bench.settles(&format!("sync t@a to t@b {ALL}")), [1, 3, 1]);
    assert_eq!(bench.table("t@b"), bench.table("t@a"));
}

fn hierarchies(mut bench: Bench, backend: Backend) {
    pair(
        &mut bench,
        "id integer primary key, boss integer, foreign key (boss) references t (id)",
        "(1, 2), (2, 3), (3, null), (4, 1)",
        "",
    );
    let limited = "sync t@a to t@b with insert exit after 2 rows";
    assert_eq!((bench.sync(limited), bench.table("t@b")), ([2, 0, 0], "2|3; 3|NULL".into()));
    assert_eq!(bench.settles(limited), [2, 0, 0]);
    bench.run("delete from t@a where id in (4, 1)");
    if backend == Backend::Duckdb {
        bench.fails(&format!("sync t@a to t@b {ALL}"), &["one transaction"]);
        return;
    }
    bench.run("insert into t@a values (7, 8), (8, 7), (9, 9)");
    assert_eq!(bench.settles(&format!("sync t@a to t@b {ALL}")), [3, 0, 2]);
    bench.run("delete from t@a where id > 3");
    assert_eq!(bench.settles(&format!("sync t@a to t@b {ALL}")), [0, 0, 3]);
}

fn whole_databases(mut bench: Bench, backend: Backend) {
    bench.run(
        "create table teams@a (id integer primary key, leader integer references people (id));
        create table people@a (id integer primary key, team integer not null references teams (id), mail text);
        create table visits@a (day text); insert into visits@a values ('mon'), ('mon'), ('tue');
        insert into teams@a values (1, null); insert into people@a values (5, 1, 'secret'); update teams@a set leader = 5",
    );
    let sync = format!("sync *@a to *@b {ALL} map people.mail = left(people.mail, 1)");
    assert_eq!(bench.settles(&sync), [5, 0, 0]);
    assert_eq!((bench.table("teams@b"), bench.table("people@b")), ("1|5".into(), "5|1|s".into()));
    bench.run("delete from visits@a where rowid = 1");
    assert_eq!((bench.settles(&sync), bench.table("visits@b")), ([0, 0, 1], "mon; tue".into()));
    if backend != Backend::Duckdb {
        bench.run("update teams@a set leader = null; delete from people@a; delete from teams@a");
        assert_eq!(bench.settles(&sync), [0, 0, 2]);
    }
    bench.fails("sync *@a to *@b map peopel.mail = 1", &["did you mean \"people\""]);
}

fn bad_rows(mut bench: Bench, _: Backend) {
    bench.run(
        "create table t@b (id integer primary key, v integer check (v < 9)); insert into t@b values (1, 0), (8, 0)",
    );
    let source = "(from (values ('1', 'abc'), ('2', '9'), ('3', '3'), ('4', '4'), ('5', '5')) t (id, v))";
    bench.fails(&format!("sync {source} to t@b {ALL} continue on first 1 error"), &["more rows failed"]);
    assert_eq!(
        bench.sync(&format!(
            "sync {source} to t@b with insert exit after 2 rows or update or delete continue on first 2 errors"
        )),
        [2, 0, 1]
    );
    assert_eq!(bench.table("t@b"), "1|0; 3|3; 4|4");
    let unreadable = bench.run(&format!(
        "sync (select 'x' as id, 1 as v union all select '3', 3) to t@b {ALL} continue on first 1 error"
    ));
    assert_eq!(
        (unreadable.get(0, "deferred").unwrap().as_int(), bench.table("t@b")),
        (Some(2), "1|0; 3|3; 4|4".into())
    );
    assert_eq!(bench.rows("select key from entries@syncql where key = 'x'"), "x");
}

fn logic(mut bench: Bench, _: Backend) {
    pair(&mut bench, KEYED, "(1, 'new'), (3, 'bad'), (4, 'added')", "(1, 'old'), (2, 'gone')");
    bench.run("create table log@b (what varchar(20) check (what <> 'bad'))");
    let sync = "sync t@a to t@b with insert after begin insert into log@b values (${source.v}); end
        or update before begin insert into log@b select '${target.v}>' || ${source.v}; end
        or delete instead begin insert into log@b values ('kept ${target.id}'); end";
    bench.fails(sync, &["id = 3"]);
    assert_eq!((bench.table("t@b"), bench.table("log@b")), ("1|old; 2|gone".into(), String::new()));
    assert_eq!(bench.sync(&format!("{sync} continue on first 1 error")), [1, 1, 1]);
    assert_eq!(
        (bench.table("t@b"), bench.table("log@b")),
        ("1|new; 2|gone; 4|added".into(), "added; kept 2; old>new".into())
    );
}

fn create_numbered(bench: &mut Bench, backend: Backend) {
    let key = match backend {
        Backend::Sqlite => "integer",
        Backend::Duckdb => "integer default nextval('numbers')",
        Backend::Postgres => "integer generated always as identity",
        Backend::Mariadb => "integer auto_increment",
    };
    let sequence = if backend == Backend::Duckdb { "create sequence numbers;" } else { "" };
    bench.run(&format!("execute $$ {sequence} create table t (id {key} primary key, v varchar(20)) $$ on b"));
}

fn matching(mut bench: Bench, backend: Backend) {
    create_numbered(&mut bench, backend);
    bench.run("insert into t@b (v) values ('own'), ('ada'); create table t@a (id integer primary key, v text); insert into t@a values (1, 'ADA'), (2, 'bo')");
    let sync =
        format!("sync t@a to t@b {ALL} match by $$ select id from t where lower(v) = lower('#v#') $$ named people");
    assert_eq!((bench.settles(&sync), bench.table("t@b")), ([1, 1, 0], "1|own; 2|ADA; 3|bo".into()));
    bench.run("update t@a set v = 'renamed' where id = 1; delete from t@a where id = 2");
    assert_eq!((bench.settles(&sync), bench.table("t@b")), ([0, 1, 1], "1|own; 2|renamed".into()));
    assert_eq!(bench.rows("select name, source_id, target_id from ids@syncql"), "people|1|2");
    bench.run("insert into t@a values (3, 'RENAMED')");
    bench.fails(&sync, &["same partner"]);
    assert_eq!(bench.rows("select status from runs@syncql order by started desc limit 2"), "failed; complete");
    assert_eq!(bench.rows("reset sync people all; from ids@syncql"), "");
    bench.run("update _syncql_format@b set version = 99");
    bench.fails(&sync, &["format version 99"]);
}

fn soft_deletes(mut bench: Bench, _: Backend) {
    bench.run("create table t@b (company varchar(9), id integer, state varchar(9) default 'active', primary key (company, id))");
    bench.run("insert into t@b values ('m', 1, 'away'), ('m', 2, 'active'), ('M2', 2, 'active')");
    let sync = |ids: i32| {
        format!("sync (select range as id from range(1, {ids})) to t@b {ALL} set state = 'left' within company = 'm'")
    };
    assert_eq!((bench.settles(&sync(2)), bench.table("t@b")), ([0, 0, 1], "M2|2|active; m|1|away; m|2|left".into()));
    assert_eq!(
        (bench.settles(&sync(4)), bench.table("t@b")),
        ([1, 1, 0], "M2|2|active; m|1|away; m|2|active; m|3|active".into())
    );
}

fn both_ways(mut bench: Bench, _: Backend) {
    pair(
        &mut bench,
        "id integer primary key, v varchar(9), at_time integer",
        "(1, 'l', 1), (2, 'l', 1), (3, 'l', 9)",
        "(3, 'r', 10), (4, 'r', 1)",
    );
    bench.fails("sync t@a and t@b", &["conflict", "id = 3"]);
    let sync = format!("sync t@a and t@b {ALL} named pair resolve by at_time prefer maximum value");
    assert_eq!(bench.settles(&sync), [3, 1, 0]);
    bench.run("delete from t@a where id in (1, 4); update t@b set v = 'edited' where id = 1; update t@a set v = 'older', at_time = 0 where id = 2");
    assert_eq!(bench.settles(&sync), [1, 1, 1]);
    assert_eq!([bench.table("t@a"), bench.table("t@b")], ["1|edited|1; 2|older|0; 3|r|10"; 2]);
}

fn transactions(mut bench: Bench, _: Backend) {
    pair(&mut bench, KEYED, "(1, 'x')", "");
    assert_eq!(
        bench.rows("begin; sync t@a to t@b; insert into t@b select id + 1, v from t@b; select count(*) from t@b"),
        "2"
    );
    bench.fails("delete from t@a", &["cannot also write"]);
    bench.fails("insert into t@b values (9, 'lost')", &["transaction has failed"]);
    assert_eq!(bench.rows("rollback; from t@b"), "");
    assert_eq!(bench.rows("begin; sync t@a to t@b; commit; from t@b"), "1|x");
}

fn same_connection(mut bench: Bench, _: Backend) {
    bench.run("sync (select range as id, 'x' as v from range(30000)) to t@b identified by id; create table u@b as from t@b where id % 2 = 0");
    assert_eq!(bench.settles("sync t@b to u@b identified by id"), [15_000, 0, 0]);
    assert_eq!(
        bench.settles(&format!("sync (select id, 'y' as v from t@b where id < 10) to t@b {ALL}")),
        [0, 10, 29_990]
    );
    assert_eq!(bench.rows("create or replace table u@b as select max(id) as m from u@b; from u@b"), "29999");
}

fn probes(mut bench: Bench, _: Backend) {
    let source = |rows: &str| {
        format!(
            "sync (select date '2026-01-01' + range::int as day, md5(range::text)::uuid as code, {rows}) to t@b identified by day, code"
        )
    };
    bench.run(&source("0 as v from range(500)"));
    assert!(bench.rows(&format!("explain {}", source("1 as v from range(1)"))).contains("probe"));
    assert_eq!(bench.settles(&source("range % 2 as v from range(490, 510)")), [10, 5, 0]);
}

fn sequences(mut bench: Bench, backend: Backend) {
    create_numbered(&mut bench, backend);
    bench.settles("sync (select * from (values (0, 'zero'), (70, 'x')) t (id, v)) to t@b");
    assert_eq!(bench.rows("insert into t@b (v) values ('next'); select id from t@b order by id"), "0; 70; 71");
}

fn statements(mut bench: Bench, _: Backend) {
    pair(
        &mut bench,
        "id integer primary key, v varchar(20) unique",
        "(1, 'b'), (2, 'it''s'), (4, null)",
        "(1, 'it''s'), (2, 'b'), (3, 'gone')",
    );
    let script = bench.rows("compare t@a to t@b as sql").replace(";;", ";");
    bench.run(&format!("execute $script$ {script} $script$ on b"));
    assert_eq!(bench.table("t@b"), bench.table("t@a"));
}
