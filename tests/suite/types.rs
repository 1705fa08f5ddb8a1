//! Generated values of every type, there and back through every backend and file format.

use fastrand::Rng;

use crate::support::{ALL, BACKENDS, Backend, Bench};

const COLUMNS: &str = "id bigint primary key, flag boolean, small smallint, big bigint, price numeric(12,2), wide numeric(38,10), endless numeric,
    single real, twice double precision, words text, short varchar(9), padded char(4), bytes bytea, day date, clock time, moment timestamp,
    instant timestamptz, code uuid, document jsonb, list integer[], span interval, address inet";

fn random_row(id: usize, random: &mut Rng) -> String {
    let mut digits = |most: usize| (0..random.usize(1..=most)).map(|_| random.digit(10)).collect::<String>();
    let numbers = [
        format!("-{}.{}", digits(10), digits(2)),
        format!("{}.{}", digits(28), digits(10)),
        format!("{}.{}", digits(60), digits(40)),
    ];
    let pieces = ["a", "É", "🦀", " ", "\"", "''", ",", ";", "\n", "\t", "\\", "007", "=1+1", "NULL"];
    let mut text = |most| (0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let texts = [text(9), text(3), "ab".into()];
    let day = format!("{:04}-{:02}-{:02}", random.u32(1000..9999), random.u8(1..=12), random.u8(1..=28));
    let clock = format!(
        "{:02}:{:02}:{:02}.{:06}",
        random.u8(..24),
        random.u8(..60),
        random.u8(..60),
        random.u32(..1_000_000) * random.u32(..2)
    );
    let values = [
        vec![random.bool().to_string(), random.i16(..).to_string(), random.i64(..).to_string()],
        numbers.into(),
        vec![
            format!("{:e}", random.f32() * 10f32.powi(random.i32(-30..30))),
            format!("{:e}", -random.f64() * 10f64.powi(random.i32(-300..300))),
        ],
        texts.into(),
        vec![
            format!("\\x00{:08x}", random.u32(..)),
            day.clone(),
            clock.clone(),
            format!("{day} {clock}"),
            format!("{day} {clock}+02"),
        ],
        vec![
            format!("{:032x}", random.u128(..)),
            format!("{{\"b\": [{}, null], \"a\": \"é\"}}", random.u64(..)),
            format!("{{{},NULL}}", random.i32(..)),
        ],
        vec![format!("{} months 1.5 seconds", random.u8(..)), format!("10.0.0.{}", random.u8(..))],
    ];
    let values = values
        .concat()
        .into_iter()
        .map(|value| if random.u8(..10) == 0 { "null".into() } else { format!("'{value}'") });
    format!("({id}, {})", values.collect::<Vec<_>>().join(", "))
}

#[test]
fn every_type_comes_back_from_everywhere() {
    let (mut bench, mut random) = (Bench::new(&[Backend::Postgres, Backend::Postgres]), Rng::with_seed(1));
    let rows: Vec<_> = (0..300).map(|id| random_row(id, &mut random)).collect();
    bench.run(&format!(
        "create table t@a ({COLUMNS}); create table t@b ({COLUMNS}); execute $sql$ insert into t values {} $sql$ on a",
        rows.join(", ")
    ));
    let mut places = Vec::new();
    for backend in BACKENDS {
        let url = bench.new_database(backend);
        bench.run(&format!("attach '{url}' as {backend:?}"));
        places.push(format!("t@{backend:?}"));
    }
    places.extend(
        ["csv", "tsv.zst", "json", "jsonl.gz", "parquet", "xlsx"]
            .map(|ending| format!("'{}'", bench.path(&format!("t.{ending}")).display())),
    );
    let printed = |alias: &str| format!("from native@{alias}($$ select t::text from t order by id $$)");
    for place in places {
        assert_eq!(bench.settles(&format!("sync t@a to {place} {ALL} identified by id")), [300, 0, 0], "{place}");
        assert_eq!(
            bench.settles(&format!("delete from t@b; sync {place} to t@b; sync {place} to t@b {ALL}")),
            [0; 3],
            "{place}"
        );
        let (sent, back) = (bench.rows(&printed("a")), bench.rows(&printed("b")));
        sent.split("; (").zip(back.split("; (")).for_each(|(sent, back)| assert_eq!(back, sent, "{place}"));
    }
}

#[test]
fn postgres_keeps_its_own_types() {
    let mut bench = Bench::new(&[Backend::Postgres, Backend::Postgres, Backend::Mariadb]);
    bench.run(r#"execute $$ create type mood as enum ('ok'); create domain positive as int check (value > 0); create schema "Sales";
        create table "Sales".t (id positive primary key, m mood, cost money, bits bit(3), r int4range, p point, x xml, j json, z timetz, grid text[][],
            n numeric, f float8, d date, ts timestamp, twice int generated always as (id * 2) stored);
        insert into "Sales".t values (1, 'ok', 1.5, '101', '[1,5)', '(1,2)', '<a/>', '{"b":1,  "a":2}', '10:00+02', '{{a,"b c"},{NULL,""}}', 'NaN', '-0', '0044-03-15 BC', 'infinity') $$ on a"#);
    bench.settles("sync sales.t@a to t@b");
    assert_eq!(
        bench.rows("from native@b($$ select t::text from t $$)"),
        bench.rows(r#"from native@a($$ select t::text from "Sales".t $$)"#)
    );
    bench.fails("sync (select 1 as id, '1011' as bits) to t@b", &["id = 1", "\"bits\"", "'1011'"]);
    bench.fails("sync (select 1 as id, 'a' || chr(0) as v) to u@b identified by id", &["NUL"]);
    bench.fails("sync native@a($$ select id, ts from \"Sales\".t $$) to t@c identified by id", &["infinity", "MySQL"]);
    assert_eq!(bench.settles("sync (select 1 as id, '[1,4]' as r) to t@b"), [0; 3]);
}

#[test]
fn mariadb_keeps_its_own_types() {
    let mut bench = Bench::new(&[Backend::Mariadb, Backend::Mariadb, Backend::Postgres]);
    bench.run("create table t@a (id bigint unsigned primary key, b bit(9), e enum('x', 'it''s'), s set('p', 'q'), d datetime, t time, f float, g float(5,2), y year, i inet6, l varchar(3) character set latin1);
        insert into t@a values (18446744073709551615, 257, 'it''s', 'q,p', '0000-00-00', '-100:00:00', 1.2345678, 1.25, 2026, '::1', 'é')");
    let expected = "18446744073709551615|257|it's|p,q|0000-00-00 00:00:00|-100:00:00|1.2345678|1.25|2026|::1|é";
    for alias in ["b", "c"] {
        assert_eq!(
            (bench.settles(&format!("sync t@a to t@{alias}")), bench.table(&format!("t@{alias}"))),
            ([1, 0, 0], expected.into())
        );
    }
    assert_eq!(bench.settles("sync t@c to t@b"), [0; 3]);
    bench.fails("sync (select 1 as id, '🦀' as l) to t@a", &["id = 1"]);
    bench
        .fails("create table old@b (id int primary key) engine = MyISAM; sync t@a to old@b", &["without transactions"]);
    assert_eq!(
        bench.settles("sync (select range as id, repeat('x', 50000) as v from range(30)) to large@b identified by id"),
        [30, 0, 0]
    );
}

#[test]
fn mariadb_takes_its_own_types_in_bulk() {
    let mut bench = Bench::new(&[Backend::Mariadb, Backend::Mariadb]);
    let columns = [
        ("bit(64)", "18446744073709551615 - seq"),
        ("bit(9)", "seq"),
        ("bigint unsigned", "9223372036854775800 + cast(seq as unsigned)"),
        ("enum('2', '1')", "concat(1 + seq % 2)"),
        ("set('2', '1')", "concat(1 + seq % 2)"),
        ("datetime(6)", "if(seq = 5, '0000-00-00', '2026-01-02 03:04:05.000006')"),
        ("timestamp null", "'2026-01-02 03:04:05'"),
        ("time(3)", "'-100:00:00.5'"),
        ("float", "1.2345678 * seq"),
        ("float(5,2)", "1.15 * seq"),
        ("decimal(65,30)", "-seq / 7"),
        ("year", "if(seq = 5, 0, 2000 + seq)"),
        ("inet6", "'1111:2:3:4:5:6::'"),
        ("uuid", "uuid()"),
        ("varchar(3) character set latin1", "if(seq = 5, '', 'é')"),
        ("varbinary(3)", "x'ff00c3'"),
        ("point", "point(seq, -0.1)"),
        ("json", "json_array(seq, 'é')"),
    ];
    for (i, (ty, value)) in columns.into_iter().enumerate() {
        bench.run(&format!(
            "create table t{i}@a (id int primary key, v {ty}); create table t{i}@b (id int primary key, v {ty});
            execute $$ insert into t{i} select seq, if(seq = 1, null, {value}) from seq_1_to_20 $$ on a"
        ));
        assert_eq!(bench.settles(&format!("sync t{i}@a to t{i}@b")), [20, 0, 0], "{ty}");
        let stored = |alias| format!("from native@{alias}($$ select hex(cast(v as binary)) from t{i} order by id $$)");
        assert_eq!(bench.rows(&stored("b")), bench.rows(&stored("a")), "{ty}");
    }
    let status =
        "select variable_value from information_schema.session_status where variable_name = 'com_stmt_execute'";
    let [few, many] = [2, 20].map(|rows| {
        let prepared_runs = |bench: &mut Bench| bench.rows(&format!("from native@b($$ {status} $$)")).parse::<i64>();
        let before = prepared_runs(&mut bench).unwrap();
        bench.run(&format!("insert into t1@b select range + {rows}00, 1 from range({rows})"));
        prepared_runs(&mut bench).unwrap() - before
    });
    assert_eq!(many, few + 1);
    let rows = "select range + 100 as id, if(range = 13, '🦀', 'a') as v from range(20)";
    bench.fails(&format!("sync ({rows}) to t14@b"), &["id = 113"]);
    assert_eq!(bench.rows("select count(*) from t14@b"), "20");
}

#[test]
fn duckdb_pairs_in_place_as_it_does_by_streaming() {
    let mut bench = Bench::new(&[Backend::Duckdb, Backend::Duckdb]);
    let columns = "(id varchar, n decimal(38,0), v varchar collate nocase";
    bench.run(&format!(
        "create table t@a {columns}); create table t@b {columns}, primary key (id));
        insert into t@a select range, if(range % 3 = 0, null, 0), 'x' from range(1000);
        insert into t@b select range, if(range % 2 = 0, -1, 0), if(range % 5 = 0, 'X', 'x') from range(10, 1020)"
    ));
    let sync = format!("sync t@a to t@b {ALL}");
    assert!(bench.rows(&format!("explain {sync}")).contains("in place"));
    let streamed = bench.rows("select count(*) from (compare t@a to t@b) group by operation order by operation");
    let [inserted, updated, deleted] = bench.settles(&sync);
    assert_eq!(
        (format!("{deleted}; {inserted}; {updated}"), bench.rows("compare t@a to t@b")),
        (streamed, String::new())
    );
    bench.run("create table f@a as select 1 as id, '-0.0'::double as x; sync (select 1 as id, 0::double as x) to f@b identified by id");
    assert_eq!([bench.sync(&format!("sync f@a to f@b {ALL}")), bench.sync("sync f@a to f@b")], [[0; 3]; 2]);
    for twice in ["from t@a where id = '7'", "values ('new', 1, 'x'), ('new', 1, 'x')"] {
        bench.fails(
            &format!("delete from t@a where id = '7' and rowid > 999; insert into t@a {twice}; {sync}"),
            &["more than once in the source"],
        );
    }
}
