//! Many columns, long values, and results larger than the memory that a run may have.

use std::process::Stdio;

use tempfile::TempDir;

use crate::command::{BINARY, call, command};
use crate::servers::new_mariadb;
use crate::support::{ALL, BACKENDS, Backend, Bench, effort};

/// Loads `rows` into each place, changes a cell, and reads all back.
fn round_trip(bench: &mut Bench, places: &[String], rows: &str, change: &str) {
    bench.run(&format!(
        "create table wanted as {rows}; create table changed as select * replace ({change}) from wanted"
    ));
    for place in places {
        assert_eq!(bench.settles(&format!("sync wanted to {place} {ALL} identified by id")), [3, 0, 0], "{place}");
        assert_eq!(bench.settles(&format!("sync changed to {place} {ALL} identified by id")), [0, 1, 0], "{place}");
        assert_eq!(bench.sync(&format!("sync {place} to changed {ALL} identified by id")), [0; 3], "{place}");
    }
}

fn places(bench: &Bench, endings: &[&str]) -> Vec<String> {
    let files = endings.iter().map(|ending| format!("'{}'", bench.path(&format!("t.{ending}")).display()));
    ["t@a", "t@b", "t@c", "t@d"].map(String::from).into_iter().chain(files).collect()
}

#[test]
fn a_thousand_columns() {
    let mut bench = Bench::new(&BACKENDS);
    let columns: String = (1..1000).map(|i| format!(", (range + {i})::int as c{i}")).collect();
    let places = places(&bench, &["csv", "jsonl", "parquet", "xlsx"]);
    round_trip(
        &mut bench,
        &places,
        &format!("select range as id {columns} from range(3)"),
        "if(id = 1, 0, c999) as c999",
    );
}

#[test]
fn values_of_fifty_megabytes() {
    let (mut bench, server) = (Bench::new(&[Backend::Sqlite, Backend::Duckdb, Backend::Postgres]), new_mariadb());
    let (attach, bytes) = (format!("attach '{}' as d", server.new_database()), effort(2_000_000, 50_000_000));
    let rows = format!("select range as id, repeat('x''é\\', if(range < 2, {bytes} // 5, 1)) as v from range(3)");
    bench.fails(&format!("{attach}; sync ({rows}) to t@d identified by id"), &["id = 0", "max_allowed_packet"]);
    bench.run(&format!("execute $$ set global max_allowed_packet = 268435456 $$ on d; detach d; {attach}"));
    let places = places(&bench, &["csv", "json", "parquet"]);
    round_trip(&mut bench, &places, &rows, "if(id = 1, v || '!', v) as v");
}

#[test]
fn many_long_values_stay_within_the_budget() {
    let (folder, rows) = (TempDir::new().unwrap(), effort(300, 1000));
    let fill = |name: &str, letter: &str| {
        format!(
            "attach '{name}.db' as {name}; execute $$ create table t (id integer primary key, v text);
                create table child (parent integer references t on delete cascade);
                with recursive n (id) as (select 1 union all select id + 1 from n where id < {rows})
                insert into t select id, replace(hex(zeroblob(500)), '0', printf('%.1000c', '{letter}')) from n $$ on {name};"
        )
    };
    assert_eq!(call(folder.path(), &[], &(fill("a", "a") + &fill("b", "b"))).0, 0);
    for statement in [
        "from t@a",
        "sync t@a to t@b named n keep undo",
        "sync (select 0 as id) to t@b with delete when v <> '' identified by id",
    ] {
        let script = format!("set memory_limit = '128MB'; attach 'a.db' as a; attach 'b.db' as b; {statement}");
        let timed = ["-f", "%M", BINARY, "--format", "csv", "-c", &script];
        let output = command("time", folder.path(), &timed).stdout(Stdio::null()).output().unwrap();
        let kilobytes = String::from_utf8(output.stderr).unwrap();
        assert!(kilobytes.trim().parse().is_ok_and(|peak: usize| peak < 250_000), "{statement}: {kilobytes}");
    }
}

#[test]
fn duckdb_gets_more_room_if_it_runs_out_in_a_commit_or_while_taking_rows() {
    let folder = TempDir::new().unwrap();
    let fill = "attach 'a.db' as a; execute $$ create table t (id integer primary key, v text);
        with recursive n (id) as (select 1 union all select id + 1 from n where id < 300)
        insert into t select id, id || hex(zeroblob(500000)) from n $$ on a";
    assert_eq!(call(folder.path(), &[], fill).0, 0);
    for (source, file) in [("t@a", "b.duckdb"), ("(from t@a where id > 0)", "c.duckdb")] {
        let script = format!(
            "attach 'a.db' as a; attach '{file}' as b; sync {source} to t@b identified by id;
            from native@b($$ select sum(id) as total from t $$)"
        );
        let (status, out, errors) = call(folder.path(), &["--format", "csv"], &script);
        assert!(status == 0 && out.contains("t@b,300,0,0,") && out.ends_with("45150\n"), "{out}{errors}");
    }
}

#[test]
fn a_table_is_not_padded_to_one_long_value() {
    let query = "select repeat('x', if(range = 5000, 60000, 1)) from range(9000)";
    let (status, out, _) = call(TempDir::new().unwrap().path(), &["-c", query], "");
    assert_eq!((status, out.matches("│ x").count()), (0, 9000));
    assert!(out.len() < 20_000_000, "{}", out.len());
}

#[test]
fn select_streams_its_output_and_ends_quietly_when_that_is_closed() {
    let folder = TempDir::new().unwrap();
    for format in ["table", "csv", "json", "markdown"] {
        let endless = "select range, md5(range::text) from range(1000000000000)";
        let shell = format!("ulimit -d 1000000; \"$0\" --format {format} -c \"{endless}\" | head -c 3000000 | wc -c");
        let output = command("sh", folder.path(), &["-c", &shell, BINARY]).output().unwrap();
        assert_eq!([output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()), ["3000000\n", ""]);
    }
}

#[test]
fn duckdb_joins_a_large_table_a_range_at_a_time() {
    let mut bench = Bench::new(&[]);
    bench.run(
        "create table wanted as select range - 9 as id, range % 7 as v from range(1300000) where range % 1000 <> 0;
        create table t (id bigint primary key, v bigint);
        insert into t select range - 9, if(range % 1000 = 1, -1, range % 7) from range(1300000) where range % 1000 <> 2",
    );
    assert_eq!(bench.settles(&format!("sync wanted to t {ALL}")), [1300; 3]);
    bench.fails(&format!("insert into wanted values (null, 1); sync wanted to t {ALL}"), &["NULL"]);
}

#[test]
fn rows_too_wide_for_the_join_are_streamed_and_the_transaction_goes_on() {
    let folder = TempDir::new().unwrap();
    let texts: String = (0..80).map(|i| format!(", md5((range + {i})::text) as c{i}")).collect();
    let fill = format!(
        "attach 'd.duckdb' as d; create table log@d (n int);
        execute $$ create table new as select range as id {texts} from range(30000);
            create table t as select * replace (id - 7 as id) from new where id < 100; alter table t add primary key (id) $$ on d"
    );
    assert_eq!(call(folder.path(), &[], &fill).0, 0);
    let script = "set memory_limit = '200MB'; attach 'd.duckdb' as d; begin; insert into log@d values (7);
        sync new@d to t@d with delete; commit; select n, min(id) as first from log@d, t@d group by n";
    let (status, out, errors) = call(folder.path(), &["--format", "csv"], script);
    assert!(status == 0 && out.contains("t@d,0,0,7,") && out.ends_with("7,0\n"), "{out}{errors}");
}

#[test]
fn sqlite_is_written_in_the_order_of_its_pages_and_all_or_nothing() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    bench.run(
        "create table t@a (id text collate nocase primary key, v integer check (v < 9));
        insert into t@a select 'k' || md5(range::text), 0 from range(30000);
        create table wanted as select if(range % 3 = 0, 'K', 'k') || md5(range::text) as id, range % 3 // 2 as v
            from range(30000)",
    );
    let sync = format!("sync wanted to t@a {ALL}");
    bench.fails(&format!("insert into wanted values ('z', 9); {sync}"), &["id = 'z'", "CHECK"]);
    assert_eq!(bench.settles(&format!("delete from wanted where id = 'z'; {sync}")), [10_000; 3]);
}

#[test]
fn postgres_is_written_a_region_at_a_time_and_all_or_nothing() {
    let mut bench = Bench::new(&[Backend::Postgres]);
    // The rows in the middle fill a region as they are read, but take next to no room in the table.
    bench.run(
        "execute $$ create table t (id text primary key, n int, v int check (v < 9), pad text);
            insert into t select md5(n::text), n, 0, repeat('x', case when n between 15000 and 15029 then 9500000 else 0 end)
            from generate_series(0, 29999) n $$ on a;
        create table wanted as select md5(range::text) as id, if(range = 7, 9, 1) as v from range(30000)
            where range % 3 <> 0 and range not between 15000 and 15029",
    );
    let sync = format!("sync (select *, '' as pad from wanted) to t@a {ALL}");
    bench.fails(&sync, &["id = '8f14e45fceea167a5a36dedd4bea2543'", "check"]);
    assert_eq!(bench.settles(&format!("update wanted set v = 1; {sync}")), [0, 19_980, 10_020]);
    let is_late = "select ctid, n > 15000 as late, lag(n > 15000) over (order by ctid) as earlier from t";
    let turns =
        format!("select count(*) from native@a($$ select late, earlier from ({is_late}) t $$) where late <> earlier");
    assert!(bench.rows(&turns).parse::<usize>().unwrap() < 1000);
}

#[test]
fn sqlite_stays_locked_while_its_files_are_written_back() {
    let mut bench = Bench::new(&[]);
    let path = bench.path("locked.db");
    bench.run(&format!("attach 'sqlite:{}' as a; create table t@a (id integer primary key); begin", path.display()));
    assert_eq!(bench.sync("sync (select range as id from range(50000)) to t@a"), [50_000, 0, 0]);
    // Only another process would notice that a lock is lost.
    let script = "import sqlite3; sqlite3.connect('locked.db', timeout=0).execute('begin immediate')";
    let may_write = || command("python3", path.parent().unwrap(), &["-c", script]).output().unwrap().status.success();
    assert!(!may_write());
    bench.run("commit");
    assert!(may_write());
}

#[test]
fn mysql_tells_rows_apart_by_any_key_of_several_columns() {
    let mut bench = Bench::new(&[Backend::Mariadb]);
    let rows = |condition: &str, value: &str| {
        format!(
            "(select range // 6 - 50 as n, range % 6 as m, 'k''' || range // 6 as s, chr(97 + (range % 6)::int) as t,
                range % 2 as half, chr(97 + (range % 6 // 2)::int) as third, {value} as v from range(900) where {condition})"
        )
    };
    for key in ["n, t", "s, m", "m, n", "s, t", "half, n, third"] {
        let wanted = rows("range % 7 <> 0", "if(range % 5 < 2, -range, range)");
        bench.run(&format!(
            "create table t@a (n int, m int, s varchar(9), t char(1), half int, third char(1), v int, primary key ({key}));
            sync {} to t@a",
            rows("range % 7 <> 1", "range")
        ));
        assert_eq!(bench.settles(&format!("sync {wanted} to t@a {ALL}")), [129, 256, 129], "{key}");
        assert_eq!(bench.table("t@a"), bench.table(&wanted), "{key}");
        bench.run("drop table t@a");
    }
}

#[test]
fn a_long_json_file_keeps_its_order_its_late_names_and_its_line_numbers() {
    let mut bench = Bench::new(&[]);
    let mut rows: Vec<_> = (0..40_000).map(|id| format!(r#"{{"id": {id}, "pad": "{id:0>80}"}}"#)).collect();
    rows[39_000] = r#"{"l\u0061te": true, "id": 39000}"#.into();
    let files = |bench: &Bench, rows: &[String]| {
        [bench.file("f.jsonl", rows.join("\n")), bench.file("f.json", format!("[{}]", rows.join(",\n")))]
    };
    for file in files(&bench, &rows) {
        assert!(bench.run(&format!("from {file}")).rows().map(|row| row[0].as_int().unwrap()).eq(0..40_000));
        assert_eq!(bench.rows(&format!("from {file} where late")), "39000|NULL|true");
    }
    (rows[20_000], rows[39_999]) = ("7".into(), "{".into());
    for (file, place) in files(&bench, &rows).iter().zip(["line 20001", "row 20001"]) {
        bench.fails(&format!("from {file}"), &[place, "an object"]);
    }
}

#[test]
fn mysql_deletes_one_row_or_many_from_a_table_that_refers_to_itself() {
    let mut bench = Bench::new(&[Backend::Mariadb]);
    bench.run("create table t@a (id int primary key, parent int, foreign key (parent) references t (id))");
    for (rows, counts) in [(100, [100, 0, 0]), (99, [0, 0, 1]), (1, [0, 0, 98])] {
        let chain = format!("(select range as id, nullif(range - 1, -1) as parent from range({rows}))");
        assert_eq!(bench.settles(&format!("sync {chain} to t@a {ALL}")), counts);
    }
}
