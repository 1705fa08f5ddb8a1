//! What earlier releases stored still opens. The examples in `tests/stored` are never made again.

use crate::support::{ALL, Backend, Bench};

fn opened(format: usize) -> Bench {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    bench.run(&format!("attach '{}' as home", bench.path("home.db").display()));
    for (alias, file) in [("a", "sql"), ("home", "home.sql")] {
        let dump =
            std::fs::read_to_string(format!("{}/tests/stored/format-{format}.{file}", env!("CARGO_MANIFEST_DIR")));
        bench.run(&format!("execute $dump$ {} $dump$ on {alias}", dump.unwrap()));
    }
    bench.run("detach home");
    bench
}

#[test]
fn pairs_baselines_and_history_of_every_format_are_used() {
    for format in 1..=2 {
        let mut bench = opened(format);
        assert_eq!(bench.rows("select source_id, target_id from ids@syncql where name = 'contacts'"), "A|7; B|8");
        assert_eq!(bench.rows("select inserted from runs@syncql where name = 'contacts'"), "1");
        bench.run("delete from source@a where code = 'B'; update source@a set email = 'new@example.com'");
        let matching = "match by $$ select id from contacts where email = #email# $$ named contacts";
        assert_eq!(bench.settles(&format!("sync source@a to contacts@a {ALL} {matching}")), [0, 1, 1]);
        assert_eq!(bench.settles(&format!("sync source@a and mirror@a {ALL} named both")), [0, 1, 1]);
        assert_eq!(bench.rows("select source_id, target_id from ids@syncql where name = 'contacts'"), "A|7");
        assert_eq!(bench.rows("from native@a($$ select version from _syncql_format $$)"), "2");
    }
}

#[test]
fn marks_tasks_undo_and_jobs_of_format_2_are_used() {
    let mut bench = opened(2);
    assert_eq!(bench.rows("select last_datetime, key from marks@syncql, processed@syncql"), "2020-01-02 10:00:00|1");
    assert_eq!(
        bench.rows("run tasks; select * exclude (operation, old, changed_columns) from noted"),
        bench.table("every_type@a")
    );
    assert_eq!(bench.sync("undo sync feed"), [0, 0, 1]);
    assert_eq!(
        bench.rows("select name, schedule, on_error from jobs@syncql"),
        "nightly|30 2 * * *|stop; often|every 5 minutes|ignore"
    );
    assert_eq!(bench.rows("run job nightly; from ran"), "1");
}

#[test]
fn the_triggers_of_format_2_are_used_and_can_be_removed() {
    let mut bench = opened(2);
    let sync = format!("sync watched@a to follower@a {ALL} named watch track changes using triggers");
    assert!(!bench.rows(&format!("explain {sync}")).contains("no earlier run"));
    assert_eq!(bench.settles(&sync), [1, 0, 0]);
    let triggers = "from native@a($$ select count(*) from sqlite_schema where type = 'trigger' $$)";
    assert_eq!(bench.rows(&format!("reset sync watch all; {triggers}")), "0");
}

#[test]
fn a_newer_format_is_refused() {
    let mut bench = opened(2);
    bench.run("execute $$ update _syncql_format set version = 99 $$ on a");
    bench.fails("sync source@a to contacts@a identified by email named n once", &["format version 99", "newer syncql"]);
    bench.run(&format!(
        "detach a; attach '{}' as home; execute $$ update _syncql_format set version = 99 $$ on home",
        bench.path("home.db").display()
    ));
    bench.fails("from runs@syncql", &["format version 99"]);
}

#[test]
fn a_home_store_on_postgresql_holds_the_same() {
    let mut bench = Bench::new(&[]);
    let (home, file) = (bench.new_database(Backend::Postgres), bench.file("t.csv", "id\n"));
    bench.session = syncql::Session::new(syncql::Options { home: Some(home), ..Default::default() });
    bench.run(&format!(
        "create task note as create table noted as select id from changes;
        sync (select 1 as id) to {file} identified by id named n once keep undo task note mode database; run tasks"
    ));
    assert_eq!(
        bench.rows("select id, key, r.status, t.status from noted, processed@syncql, runs@syncql r, tasks@syncql t"),
        "1|1|complete|done"
    );
}

#[test]
fn history_and_finished_tasks_are_pruned() {
    let mut bench = opened(2);
    bench.run(&format!(
        "run tasks; attach '{}' as home; execute $$ update _syncql_runs set started = started - 3 * 86400e6 $$ on home;
        execute $$ update _syncql_task_batches set finished = finished - 3 * 86400e6 $$ on a; set history_days = 2;
        sync source@a to copy@a named later task note mode bulk",
        bench.path("home.db").display()
    ));
    assert_eq!(bench.rows("select r.name, t.name from runs@syncql r, tasks@syncql t"), "later|later");
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_the_home_store() {
    use std::os::unix::fs::PermissionsExt;
    let mut bench = Bench::new(&[]);
    bench.run("create task note as select 1");
    assert_eq!(bench.path("home.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_state_table_that_lost_a_column_is_an_error() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    let sync = "sync (select 1 as id) to t@a identified by id named n keep undo";
    bench.run(&format!("{sync}; execute $$ drop table _syncql_syncs; create table _syncql_syncs (id) $$ on a"));
    bench.fails(sync, &["_syncql_syncs", "lacks columns"]);
}
