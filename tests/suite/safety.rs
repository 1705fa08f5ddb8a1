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
