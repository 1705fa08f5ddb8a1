//! Id pairs, `once` and undo, with each backend as the target `b`.

use crate::support::{ALL, BACKENDS, Backend, Bench, on_every_backend};

on_every_backend!(generated_ids, contexts, once, undo, undo_of_state, a_new_target_has_no_memory);

fn numbered(bench: &mut Bench, backend: Backend, table: &str, columns: &str) {
    let id = match backend {
        Backend::Sqlite => "integer",
        Backend::Duckdb => {
            bench.run(&format!("execute $$ create sequence {table}_id $$ on b"));
            &format!("integer default nextval('{table}_id')")
        }
        Backend::Postgres => "serial",
        Backend::Mariadb => "integer auto_increment",
    };
    bench.run(&format!("create table {table}@b (id {id} primary key, {columns})"));
}

fn generated_ids(mut bench: Bench, backend: Backend) {
    numbered(&mut bench, backend, "people", "name varchar(20)");
    bench.run(
        "insert into people@b (name) values ('stranger');
        create table people@a (id integer primary key, name text); insert into people@a values (1, 'Ada'), (2, 'Bo'), (3, 'Cy');
        create table orders@a (no integer primary key, person integer); insert into orders@a values (10, 2), (11, null), (12, 9)",
    );
    let people = format!("sync people@a to people@b {ALL} named people generate ids");
    assert_eq!(bench.settles(&people), [3, 0, 0]);
    let orders = "sync orders@a to orders@b map person = target_id('people', person)";
    bench.fails(orders, &["no = 12", "no pair for the key 9"]);
    assert_eq!(bench.settles(&format!("{orders} continue on first 1 error")), [2, 0, 0]);
    assert_eq!(bench.table("orders@b"), "10|3; 11|NULL");

    bench.run("delete from people@a where id = 1; update people@a set name = 'Bob' where id = 2; delete from people@b where id = 4");
    assert_eq!(bench.settles(&people), [1, 1, 1]);
    let joined = "select source_id, p.name from people@b p left join ids@syncql on target_id = id::text order by id";
    assert_eq!(bench.rows(joined), "NULL|stranger; 2|Bob; 3|Cy");
    assert_eq!(bench.rows("select count(*) from ids@syncql"), "2");
    assert_eq!(
        bench.settles("sync (select 2 as id, 'Rob' as name) to people@b identified by id named people generate ids"),
        [0, 1, 0]
    );
    bench.fails("sync people@a to people@b identified by name named people generate ids", &["last identified by id"]);
}

fn contexts(mut bench: Bench, backend: Backend) {
    numbered(&mut bench, backend, "shops", "land varchar(9), no integer, unique (land, no)");
    bench.run(
        "insert into shops@b (land, no) values ('se', 1);
        create table shops@a (land text, no integer); insert into shops@a values ('se', 1), ('o''k', 1);
        create table sales@a (id integer primary key, land text, no integer, modified timestamp);
        insert into sales@a values (1, 'se', 1, '2020-01-05'), (2, 'o''k', 1, '2020-01-04'), (3, 'fi', 2, '2020-01-01')",
    );
    let shops = "sync shops@a to shops@b identified by land, no named shops keep ids";
    let sales = "sync (select id, ${TargetId} as shop, modified from sales@a where land = ${SourceId.land} and no = #SourceId.no#)
        to sales@b identified by id for each record of shops parallel 3 named sales track datetime modified";
    assert_eq!(bench.settles(shops), [1, 0, 0]);
    assert_eq!(bench.settles(sales), [2, 0, 0]);
    // The new pair's row is older than the mark, and so is the change that is not to be seen.
    bench.run("insert into shops@a values ('fi', 2); update sales@a set modified = '2020-01-03' where id = 2");
    bench.settles(shops);
    assert_eq!(bench.settles(sales), [1, 0, 0]);
    assert_eq!(
        bench.rows("select s.id, land from sales@b s join shops@b p on p.id = shop order by 1"),
        "1|se; 2|o'k; 3|fi"
    );
    assert_eq!(bench.rows("select target_id('shops', 'se', 1), target_id('shops', null, null)"), "1|NULL");
    bench.fails("select target_id('shops', 1)", &["2 columns"]);
    bench.fails("sync sales@a to sales@b for each record of shops", &["same for each record"]);
    bench.fails(&sales.replace("identified", "with delete identified"), &["delete is refused"]);
}

fn once(mut bench: Bench, _: Backend) {
    bench.run("create table t@a (id integer primary key, v text); insert into t@a select range, 'x' from range(1, 4)");
    let sync = |rule: &str| format!("sync t@a to t@b with insert exit after 2 rows or update named export once {rule}");
    assert_eq!(bench.sync(&sync("")), [2, 0, 0]);
    assert_eq!(bench.rows("select partner, key from processed@syncql"), "t|1; t|2");
    bench.run("update t@a set v = 'y' where id > 1; insert into t@a values (0, 'z')");
    bench.fails(&sync("on repeat error"), &["Permitted record frequency is exceeded", "id = 2"]);
    assert_eq!(bench.rows("select status, key from entries@syncql order by 2"), "rolled back|0; rejected|2");
    assert_eq!(bench.settles(&sync("")), [2, 0, 0]);
    assert_eq!(bench.table("t@b"), "0|z; 1|x; 2|x; 3|y");
    assert_eq!(bench.settles(&sync("for partner 'other' on repeat error")), [0, 1, 0]);
    bench.run("delete from t@b where id = 1; reset sync export");
    assert_eq!(bench.sync(&sync("")), [0, 0, 0]);
    assert_eq!(bench.sync(&format!("reset sync export all; {}", sync(""))), [1, 0, 0]);
}

fn undo(mut bench: Bench, backend: Backend) {
    numbered(
        &mut bench,
        backend,
        "t",
        "code varchar(9) unique, v varchar(20), price decimal(9, 2) default 1.5, seen timestamp",
    );
    bench.run(
        "insert into t@b (code, v, price, seen) values ('a', 'old', 2.25, '2020-01-01 10:00:00'), ('z', 'gone', null, null);
        create table t@a (code text, v text); insert into t@a values ('a', null), ('b', 'new')",
    );
    let (sync, mut states) =
        (format!("sync t@a to t@b {ALL} identified by code named n keep undo for 3 runs"), Vec::new());
    for edit in
        ["select 1", "update t@a set v = 'two'", "delete from t@a where code = 'b'; insert into t@a values ('c', '')"]
    {
        states.push(bench.table("t@b"));
        bench.run(edit);
        assert_ne!(bench.settles(&sync), [0; 3]);
    }
    let edited = bench.rows("update t@b set price = 9 where code = 'c'; from t@b order by all");
    bench.fails("undo sync n", &["was changed since", "force"]);
    assert_eq!(bench.table("t@b"), edited);
    for statement in ["undo sync N force", "undo sync n", "undo sync n"] {
        bench.run(statement);
        assert_eq!(bench.table("t@b"), states.pop().unwrap());
    }
    bench.fails("undo sync n", &["no run to undo"]);
    (0..5).for_each(|n| _ = bench.run(&format!("update t@a set v = 'v{n}'; {sync}")));
    bench.run("undo sync n; undo sync n; undo sync n");
    assert_eq!(bench.rows("select distinct v from t@b"), "v1");
    bench.fails("undo sync n", &["no run to undo"]);
}

fn undo_of_state(mut bench: Bench, _: Backend) {
    bench.run(
        "create table t@a (id integer primary key, v integer); insert into t@a values (1, 1);
        create table log@a (id integer); create task note as insert into log@a select id from changes",
    );
    let sync = "sync t@a to t@b named n track version v keep ids once keep undo task note mode database";
    let state = "select (select max(last_version) from marks@syncql), (select count(*) from ids@syncql),
        (select count(*) from processed@syncql), (select count(*) from tasks@syncql), (select count(*) from t@b)";
    assert_eq!(bench.rows(&format!("{sync}; run tasks; insert into t@a values (2, 5); {sync}; {state}")), "5|2|2|2|2");
    assert_eq!(bench.rows(&format!("undo sync n; {state}")), "1|1|1|1|1");
    assert_eq!(bench.rows("run tasks"), "0|0");
    assert_eq!(bench.settles(sync), [1, 0, 0]);
    assert_eq!(bench.rows("run tasks; from log@a"), "1; 2");
}

fn a_new_target_has_no_memory(mut bench: Bench, _: Backend) {
    bench.run("create table t@a (id integer primary key, v integer); insert into t@a values (1, 1), (2, 2)");
    let sync = "sync t@a to t@b named n track version v once";
    assert_eq!(bench.settles(sync), [2, 0, 0]);
    assert_eq!(bench.settles(&format!("{sync} add columns")), [0; 3]);
    bench.run("drop table t@b");
    assert_eq!(bench.settles(sync), [2, 0, 0]);
    assert_eq!(bench.rows("show tables from b"), "b|t|true");
}

#[test]
fn a_whole_database_is_undone_in_one_go() {
    for backend in BACKENDS.into_iter().filter(|backend| *backend != Backend::Duckdb) {
        let mut bench = Bench::new(&[Backend::Sqlite, backend]);
        bench.run(
            "create table p@a (id integer primary key); create table c@a (id integer primary key, p integer references p (id));
            insert into p@a values (1); insert into c@a values (1, 1)",
        );
        let sync = format!("sync *@a to *@b {ALL} named all_tables keep undo");
        bench.run(&format!(
            "{sync}; insert into p@a values (2); update c@a set p = 2; delete from p@a where id = 1; {sync}"
        ));
        assert_eq!(bench.sync("undo sync all_tables"), [1, 1, 1]);
        assert_eq!([bench.table("p@b"), bench.table("c@b")], ["1", "1|1"]);
        assert_eq!(bench.sync("undo sync all_tables"), [0, 0, 2]);
    }
}

#[test]
fn a_file_has_its_state_in_the_home_store() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    let before = "id|price|note\n1|1.50|kept\n9|2.00|\"\"\n";
    let file = bench.file("t.csv", before);
    bench.run("create table t@a (id integer primary key, price decimal(5, 2), v integer); insert into t@a values (1, 7.5, 1), (2, 3, 2)");
    let target = format!("{file} (delimiter = '|') with insert all except v or update all except v");
    assert_eq!(bench.settles(&format!("sync t@a to {target} or delete named f keep undo")), [1, 1, 1]);
    assert_eq!(bench.sync("undo sync f"), [1, 1, 1]);
    assert_eq!(std::fs::read_to_string(bench.path("t.csv")).unwrap(), before);
    assert_eq!(bench.settles(&format!("sync t@a to {target} named f track version v once")), [1, 1, 0]);
    assert_eq!(bench.rows("select last_version, (select count(*) from processed@syncql) from marks@syncql"), "2|2");
}

#[test]
fn clauses_that_cannot_work_are_refused() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    bench.run("create table t@a (id integer primary key, at timestamp); create table bag@a (id integer)");
    for (sync, cause) in [
        ("t@a to u once", "named"),
        ("t@a and u named n keep undo", "one direction"),
        ("t@a to u named n track datetime id", "dates or timestamps"),
        ("t@a to u named n track version at", "numbers"),
        ("t@a to u named n track version", "no version query"),
        ("t@a to u named n track datetime at lookback interval '-1 day'", "not negative"),
        ("t@a to bag@a identified by id named n keep ids", "primary key"),
        ("t@a to u named n keep undo allow cascade", "bring back"),
        ("t@a to u named n keep undo for 0 runs", "1 or more"),
        ("t@a to u task missing mode none", "no task"),
        ("t@a to u parallel 2", "for each"),
        ("(from t@a where id = ${SourceId}) to u for each record of other", "remembers"),
    ] {
        bench.fails(&format!("sync {sync}"), &[cause]);
    }
}
