//! Damage and leaks that a sync must not cause on its way.

use std::time::Duration;

use syncql::Session;

use crate::support::{ALL, Backend, Bench};

#[test]
fn a_swap_keeps_the_rows_that_refer_to_the_swapped_values() {
    for backend in [Backend::Sqlite, Backend::Postgres, Backend::Mariadb] {
        let mut bench = Bench::new(&[backend]);
        bench.run(
            "create table t@a (id integer primary key, code varchar(9) unique); insert into t@a values (1, 'x'), (2, 'y');
            create table child@a (n integer, code varchar(9), foreign key (code) references t (code) on update cascade on delete set null);
            insert into child@a values (1, 'x'), (2, 'y')",
        );
        assert_eq!(bench.settles("sync (from (values (1, 'y'), (2, 'x')) t (id, code)) to t@a"), [0, 2, 0]);
        bench.fails(&format!("sync (select 1 as id) to t@a {ALL}"), &["child", "allow cascade"]);
        assert_eq!(bench.table("child@a"), "1|y; 2|x");
    }
}

#[test]
fn a_failed_map_does_not_show_what_it_masks() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    bench.run("create table t@a (id integer primary key, card text); insert into t@a values (7, 'secret')");
    assert!(!bench.fails("sync t@a to u map card = card::int % 100", &["id = 7"]).contains("secret"));
    assert!(
        !bench
            .rows("sync t@a to u map card = card::int % 100 continue on first 1 error; from entries@syncql")
            .contains("secret")
    );
}

#[test]
fn a_row_that_another_client_is_changing_is_not_overwritten_unseen() {
    for backend in [Backend::Sqlite, Backend::Postgres, Backend::Mariadb] {
        let (mut bench, mut other) = (Bench::new(&[]), Session::default());
        let attach = format!("attach '{}' as a", bench.new_database(backend));
        bench.run(&format!(
            "{attach}; create table t@a (id integer primary key, v integer); insert into t@a values (1, 1)"
        ));
        other.execute(&format!("{attach}; begin; update t@a set v = 9")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                std::thread::sleep(Duration::from_millis(500));
                other.execute("commit").unwrap();
            });
            // It either waits and sees the 9, or fails.
            let _ = bench.session.execute("sync (select 1 as id, 5 as v) to t@a with update when source.v > target.v");
        });
        assert_eq!(bench.table("t@a"), "1|9", "{backend:?}");
    }
}

#[test]
fn a_type_that_proves_wrong_late_in_a_column_is_settled_again() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    bench.run("create table t@a (id integer primary key, v integer); insert into t@a select range, 1 from range(5000); insert into t@a values (5000, 'seven')");
    assert_eq!(bench.settles("sync t@a to u map v = v || '!'"), [5001, 0, 0]);
    assert_eq!(bench.rows("select v from u where id >= 4999 order by id"), "1!; seven!");
}

/// A table is read from its pages, and a query by SQLite itself.
#[test]
fn sqlite_pages_give_what_sqlite_gives() {
    for settings in
        ["page_size = 512", "page_size = 65536; pragma journal_mode = wal", "auto_vacuum = full", "encoding = 'UTF-16'"]
    {
        let mut bench = Bench::new(&[Backend::Sqlite, Backend::Sqlite]);
        bench.run(&format!(
            "execute $$ pragma {settings}; create table t (a, id integer primary key, r real, long text, b blob);
            with recursive n (i) as (select -70 union all select i + 1 from n where i < 1500)
            insert into t select case i % 3 when 0 then (1 << abs(i) % 64) - i % 2 when 1 then -(1 << abs(i) % 63) - i % 2 else i / 7.0 end,
                i * 6000000000000000, i / 2.0, nullif(printf('%.*c', i % 1100, 'é'), ''), zeroblob(iif(i % 400, i % 5, 70000)) from n;
            delete from t where id % 7 = 0; alter table t add c real default 3; alter table t add d; update t set d = 1 where r < 0;
            create table u (k integer primary key desc, v); insert into u values (5, 'a'), (2, null) $$ on a"
        ));
        for (table, key) in [("t", "id"), ("u", "k")] {
            let by_query = format!("sync native@a($$ select * from {table} $$) to {table}@b {ALL} identified by {key}");
            bench.settles(&by_query);
            assert_eq!(bench.sync(&format!("sync {table}@a to {table}@b {ALL}")), [0; 3], "{settings}");
        }
    }
}

#[test]
fn a_damaged_sqlite_file_is_an_error() {
    let (mut bench, mut random, mut errors) = (Bench::new(&[]), fastrand::Rng::with_seed(1), 0);
    let (path, copy) = (bench.path("a.db"), bench.path("b.db"));
    let attach = format!("attach '{}' as a; attach '{}' as b", path.display(), copy.display());
    bench.run(&format!("{attach}; sync (select range as id, repeat('x', range * 9) as v from range(600)) to t@a identified by id; sync t@a to t@b"));
    let whole = std::fs::read(&path).unwrap();
    for _ in 0..100 {
        let mut bytes = whole.clone();
        (0..4).for_each(|_| bytes[4096 * random.usize(1..whole.len() / 4096) + random.usize(..16)] = random.u8(..));
        std::fs::write(&path, bytes).unwrap();
        errors +=
            usize::from(bench.session.execute(&format!("detach a; detach b; {attach}; compare t@a to t@b")).is_err());
    }
    assert!(errors > 50, "{errors}");
}

#[test]
fn a_name_is_not_cut_short_and_a_trigger_that_ends_the_transaction_ends_the_sync() {
    let mut bench = Bench::new(&[Backend::Postgres, Backend::Sqlite]);
    bench.fails(&format!("sync (select 1 as id, 2 as {}) to t@a identified by id", "é".repeat(32)), &["63 bytes"]);
    bench.run(
        "execute $$ create table t (id integer primary key);
        create trigger veto before insert on t when new.id = 2 begin select raise(rollback, 'not two'); end $$ on b",
    );
    bench.fails("sync (select range as id from range(5)) to t@b continue on first 9 errors", &["not two"]);
    assert_eq!(bench.table("t@b"), "");
}
