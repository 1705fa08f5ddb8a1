//! Many columns, long values, and results larger than the memory that a run may have.

use tempfile::TempDir;

use crate::command::{BINARY, command};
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
