//! Other clients write while a sync runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use syncql::Session;

use crate::support::{ALL, Backend, Bench, effort};

/// No other program can open a DuckDB file while it is written.
const SHARED: [Backend; 3] = [Backend::Sqlite, Backend::Postgres, Backend::Mariadb];

/// Runs `work` while another client runs what `next` gives, again and again. Returns how often that succeeded.
fn beside(attach: &str, mut next: impl FnMut(&mut Rng) -> String + Send, work: impl FnOnce()) -> usize {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            let (mut session, mut random, mut done) = (Session::default(), Rng::with_seed(1), 0);
            session.execute(attach).unwrap();
            while !is_over.load(Ordering::Relaxed) {
                match session.execute(&next(&mut random)) {
                    Ok(_) => done += 1,
                    Err(_) => _ = session.execute("rollback"),
                }
                std::thread::sleep(Duration::from_millis(random.u64(..20)));
            }
            done
        });
        let stop = Stop(&is_over);
        work();
        drop(stop);
        other.join().unwrap()
    })
}

#[test]
fn the_source_is_one_snapshot() {
    for backend in SHARED {
        let mut bench = Bench::new(&[]);
        let attach = format!("attach '{}' as a; attach 'sqlite::memory:' as b", bench.new_database(backend));
        bench.run(&format!(
            "{attach}; create table t@a (id integer primary key, n integer); create table u@a (id integer primary key, n integer);
            insert into t@a select range, 0 from range(20000); insert into u@a select range, 0 from range(20)"
        ));
        // Money moves between the tables, and a row from one end of its table to the other.
        let mut moved = 0;
        let transfer = |random: &mut Rng| {
            moved += 1;
            let (from, to) = (random.u32(10_000..20_000), random.u32(..20));
            format!(
                "begin; update t@a set n = n - 1 where id = {from}; update u@a set n = n + 1 where id = {to};
                update t@a set id = id + 20000 where id = {}; commit",
                moved % 10_000
            )
        };
        let (both, runs) = ("select count(*), sum(n) from (from t@X union all from u@X)", effort(6, 100));
        let transfers = beside(&attach, transfer, || {
            for _ in 0..runs {
                bench.run(&format!("sync *@a to *@b {ALL}"));
                assert_eq!([bench.rows(&both.replace('X', "b")), bench.rows(&both.replace('X', "a"))], ["20020|0"; 2]);
            }
        });
        println!("trials: writers of the source, {backend:?}: {runs} syncs beside {transfers} transactions");
        assert!(transfers > 0);
    }
}

#[test]
fn no_row_is_doubled_and_the_counts_are_true() {
    for (backend, key) in SHARED.into_iter().flat_map(|backend| [(backend, ""), (backend, "primary key")]) {
        let mut bench = Bench::new(&[]);
        let attach = format!("attach '{}' as b", bench.new_database(backend));
        bench.run(&format!("{attach}; create table t@b (id integer {key}, n integer, run integer)"));
        let sync = |run: i64| {
            let source = format!("(select range as id, range % {run} as n from range(200))");
            format!("sync {source} to t@b with insert set run = {run} or update set run = {run} identified by id")
        };
        let disturb = |random: &mut Rng| match random.u8(..3) {
            0 => format!("delete from t@b where id % 7 = {}", random.u8(..7)),
            1 => format!("update t@b set n = -1 where id % 7 = {}", random.u8(..7)),
            _ => sync(-random.i64(1..9)),
        };
        let (runs, mut refused) = (effort(12, 200), 0);
        let writes = beside(&attach, disturb, || {
            for run in 1..=runs {
                let check = format!(
                    "select count(*) filter (run = {run}) as marked, count(*) - count(distinct id) as doubled from t@b"
                );
                match bench.session.execute(&format!("begin; {}; {check}; commit", sync(run))) {
                    Ok(results) => {
                        let count = |result: usize, name| results[result].get(0, name).unwrap().as_int().unwrap();
                        assert_eq!(count(0, "inserted") + count(0, "updated"), count(1, "marked"), "{backend:?}");
                        assert_eq!(count(1, "doubled"), 0, "{backend:?}");
                    }
                    Err(error) => {
                        let is_clear = ["again", "Duplicate entry"].iter().any(|word| error.message().contains(word));
                        assert!(is_clear && backend == Backend::Mariadb, "{error}");
                        refused += 1;
                        let _ = bench.session.execute("rollback");
                    }
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        println!("trials: writers of the target, {backend:?}: {runs} syncs beside {writes} writes, {refused} refused");
        assert!(writes > 0 && refused < runs);
    }
}

#[test]
fn a_deadlock_ends_in_a_clear_error_and_nothing_written() {
    for backend in [Backend::Postgres, Backend::Mariadb] {
        let (mut bench, mut other) = (Bench::new(&[Backend::Sqlite]), Session::default());
        let attach = format!("attach '{}' as b", bench.new_database(backend));
        bench.run(&format!(
            "{attach}; sync (select range as id, 0 as n from range(50)) to t@a identified by id; sync t@a to u@a;
            sync *@a to *@b; update t@a set n = 1 where id = 1; update u@a set n = 1 where id = 1"
        ));
        // The larger transaction survives in MariaDB, and in PostgreSQL the one that has waited less.
        other.execute(&format!("{attach}; begin; update u@b set n = 2")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(600));
                other.execute("update t@b set n = 2 where id = 1; rollback").unwrap();
            });
            bench.fails("sync *@a to *@b continue on first 9 errors", &["eadlock", "again"]);
        });
        assert_eq!(bench.settles("sync *@a to *@b"), [0, 2, 0]);
    }
}

#[test]
fn a_table_that_is_reloaded_after_the_snapshot_never_looks_empty() {
    for reload in ["truncate u", "drop table u; create table u (id integer primary key)"] {
        let (mut bench, mut other) = (Bench::new(&[Backend::Sqlite]), Session::default());
        let attach = format!("attach '{}' as b", bench.new_database(Backend::Postgres));
        let sync = format!("sync *@b to *@a {ALL}");
        bench.run(&format!("{attach}; sync (select 1 as id) to t@b identified by id; sync t@b to u@b; {sync}"));
        other.execute(&format!("{attach}; begin; execute $$ {reload}; insert into u values (1), (2) $$ on b")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(500));
                other.execute("commit").unwrap();
            });
            assert_eq!(bench.sync(&sync), [1, 0, 0], "{reload}");
        });
    }
}
