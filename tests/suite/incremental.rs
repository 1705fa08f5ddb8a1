//! Marks: no row is ever lost behind one.

use std::io::Write;

use crate::command::{BINARY, start};
use crate::support::{BACKENDS, Backend, Bench};

/// After any edits, limits, rejected rows and failed runs, the runs reach what a full sync gives, and each
/// committed change has one task.
#[test]
fn incremental_runs_reach_what_a_full_sync_gives() {
    let sources =
        ["t@a", "(from t@a where stamp > ${LastDatetime})", "t@a", "(from t@a where version > ${LastVersion})"];
    for (seed, backends) in (0..16).map(|seed| (seed, [BACKENDS[seed / 4], BACKENDS[(seed / 4 + seed) % 4]])) {
        let (mut bench, mut random) = (Bench::new(&backends), fastrand::Rng::with_seed(seed as u64));
        let track = if seed % 4 < 2 { "datetime stamp" } else { "version version" };
        bench.run(
            "create table t@a (id integer primary key, v varchar(9), gone integer, stamp timestamp(6) null, version integer);
            create table t@b (id integer primary key, v integer check (v <> 13)); create task note as select 1",
        );
        let sync = |limit: &str, errors: usize| {
            format!(
                "sync {} to t@b with insert {limit} or update {limit} or delete {limit} deleted when gone = 1
                continue on first {errors} errors named n track {track} task note mode database",
                sources[seed % 4]
            )
        };
        let (mut clock, mut committed) = (0, 0);
        for step in 0..=25 {
            // Rows of one step may share their time, but a later step has a later one.
            let edit = |id: String, random: &mut fastrand::Rng, is_last: bool| {
                let v = ["1", "2", "3", "13", "bad"][random.usize(..if is_last { 3 } else { 5 })];
                let (gone, at) = (u8::from(random.u8(..5) == 0), clock + random.u32(1..4));
                format!(
                    "select {id} as id, '{v}' as v, {gone} as gone, '2020-01-01'::timestamp + to_microseconds({at}) as stamp, {at} as version"
                )
            };
            let mut ids = Vec::from_iter(0..12);
            random.shuffle(&mut ids);
            let mut edits: Vec<_> =
                ids[..random.usize(1..6)].iter().map(|id| edit(id.to_string(), &mut random, step == 25)).collect();
            if step == 25 {
                edits = vec![edit("id".into(), &mut random, true) + " from t@a where v in ('13', 'bad')"];
            }
            clock += 3;
            bench.run(&format!("sync ({}) to t@a", edits.join(" union all ")));
            let limit = ["", "exit after 1 row", "exit after 0 rows", "error after 1 row"][random.usize(..4)];
            if let Ok(results) = bench.session.execute(&sync(limit, random.usize(..2) * 12)) {
                committed += ["inserted", "updated", "deleted"]
                    .map(|count| results[0].get(0, count).unwrap().as_int().unwrap())
                    .iter()
                    .sum::<i64>();
            }
        }
        loop {
            match bench.sync(&sync("exit after 2 rows", 0)).iter().sum() {
                0 => break,
                changes => committed += changes,
            }
        }
        assert_eq!(bench.table("t@b"), bench.rows("select id, v from t@a where gone = 0 order by id"), "{seed}");
        assert_eq!(bench.rows("select count(*) from tasks@syncql"), committed.to_string(), "{seed}");
    }
}

#[test]
fn times_that_sqlite_holds_as_text_are_tracked_by_what_they_mean() {
    for ty in ["timestamp", "text", ""] {
        let mut bench = Bench::new(&[Backend::Sqlite]);
        let sync = "sync t@a to u@a named n track datetime modified";
        bench.run(&format!("create table t@a (id integer primary key, modified {ty}); insert into t@a values (1, '2020-01-02 01:00:00'); {sync}"));
        bench.run(
            "insert into t@a values (2, '2020-01-01T23:00:00-05:00'), (3, '2020-01-02 00:30:00-01:00'), (4, '2020-01-02 01:00:00.5'),
            (5, '2020-01-02 01:30:00+01:00'), (6, '2020-01-02 00:59:59'), (7, null), (8, '2020-01-03')",
        );
        assert_eq!(bench.rows(&format!("{sync}; select id from u@a order by id")), "1; 2; 3; 4; 7; 8", "{ty}");
        assert_eq!(bench.rows("select last_datetime from marks@syncql"), "2020-01-03 00:00:00");
    }
}

#[test]
fn a_version_query_moves_the_mark_only_after_a_complete_run() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    let url = bench.new_database(Backend::Postgres);
    bench.run(&format!(
        "attach '{url}' as s (version = 'select max(v) from t'); create table t@s (id integer, v integer); insert into t@s values (1, 5), (2, 7)"
    ));
    let sync = "sync (from t@s where v > ${LastVersion}) to t@a with insert exit after 1 row identified by id named n track version;
        select max(last_version) from marks@syncql";
    assert_eq!([bench.rows(sync), bench.rows(sync)], ["NULL", "7"]);
    assert_eq!(bench.rows(&format!("delete from t@s where id = 2; {sync}")), "7");
}

/// Interleaved runs would both find the rows missing, and both insert them.
#[test]
fn two_processes_with_one_name_never_interleave() {
    for backend in [Some(Backend::Sqlite), Some(Backend::Postgres), Some(Backend::Mariadb), None] {
        let mut bench = Bench::new(&[]);
        let url = bench.new_database(backend.unwrap_or(Backend::Sqlite));
        bench.run(&format!("attach '{url}' as b; create table t@b (id integer primary key, n integer)"));
        let target = if backend.is_some() { "t@b".into() } else { bench.file("t.csv", "id,n\n") };
        let sync = format!(
            "sync (select ${{LastVersion}} + 1 as id, 0 as n) to {target} identified by id named n track version id;\n"
        );
        let mut processes: Vec<_> =
            (0..3).map(|_| start(BINARY, bench.folder.path(), &["--home", "home.db", "--format", "csv"])).collect();
        for process in &mut processes {
            process
                .stdin
                .take()
                .unwrap()
                .write_all(format!("attach '{url}' as b; {}", sync.repeat(10)).as_bytes())
                .unwrap();
        }
        for output in processes.into_iter().map(|process| process.wait_with_output().unwrap()) {
            assert!(output.status.success(), "{backend:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
        assert_eq!(bench.rows(&format!("select count(*), max(id) from {target}")), "30|30", "{backend:?}");
    }
}
