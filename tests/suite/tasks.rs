//! Follow-up tasks, with each backend as the target `b`.

use std::time::Duration;

use crate::support::{ALL, Backend, Bench, on_every_backend};

on_every_backend!(what_a_task_sees, order_and_retries, synchronous);

fn what_a_task_sees(mut bench: Bench, _: Backend) {
    bench.run(
        "create table t@a (id integer primary key, v text); insert into t@a values (1, 'new'), (3, 'it''s $${x}')",
    );
    bench.run(&format!(
        "create table t@b (id integer primary key, v varchar(20), day date default '2020-02-03');
        insert into t@b (id, v) values (1, 'old'), (2, 'gone');
        create table log@a (operation, id, v, day, was, changed); create table marked@b (id integer, n integer);
        insert into marked@b values (1, 0), (2, 0), (4, 0);
        create task note as begin
            insert into log@a select operation, id, v, day + 1, old.v, changed_columns::text from changes;
            update marked@b set n = n + 1 where id in (select id from changes);
        end;
        sync t@a to t@b {ALL} task note mode bulk 2"
    ));
    assert_eq!(bench.rows("select mode, rows, status from tasks@syncql"), "bulk|2|queued; bulk|1|queued");
    assert_eq!(bench.rows("run tasks"), "2|0");
    assert_eq!(
        bench.table("log@a"),
        "delete|2|gone|2020-02-04|NULL|[]; insert|3|it's ${x}|2020-02-04|NULL|[]; update|1|new|2020-02-04|old|[v]"
    );
    assert_eq!(
        bench.rows(
            "run task note for t@b; select operation, count(*) from log@a where was is null and id = 1 group by 1"
        ),
        "refresh|1"
    );
    assert_eq!(bench.table("marked@b"), "1|2; 2|1; 4|0");
}

fn order_and_retries(mut bench: Bench, _: Backend) {
    let sync = "sync t@a to t@b task note mode database";
    bench.run(&format!(
        "create table t@a (id integer primary key, v integer); insert into t@a values (1, 1), (2, 1), (3, 1);
        create table log@a (id integer check (id <> 3), v integer, unique (id, v)); insert into log@a values (1, 1);
        set task_attempts = 2; create task note as insert into log@a select id, v from changes;
        {sync}; update t@a set v = 2 where id < 3; {sync}"
    ));
    assert_eq!(bench.rows("run tasks"), "2|2");
    assert_eq!(bench.rows("delete from log@a where id = 1; from log@a order by id, v"), "2|1; 2|2");
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(bench.rows("run tasks"), "2|1");
    assert_eq!(bench.rows("select v from native@a($$ select v from log where id = 1 order by rowid $$)"), "1; 2");
    assert_eq!(
        bench.rows("select status, count(*), max(error like '%id = 3%CHECK%') from tasks@syncql group by 1 order by 1"),
        "done|4|NULL; failed|1|true"
    );
    assert_eq!(bench.rows("run tasks"), "0|0");
}

fn synchronous(mut bench: Bench, _: Backend) {
    let sync = "sync t@a to t@b task note mode synchronous";
    bench.run(
        "create table t@a (id integer primary key); insert into t@a values (1), (2), (3);
        create table log@b (id integer primary key); insert into log@b values (2);
        set synchronous_tasks = true; create task note as insert into log@b select id from changes",
    );
    bench.fails(sync, &["the task note, for id = 2", "stay queued"]);
    assert_eq!([bench.table("t@b"), bench.table("log@b")], ["1; 2; 3", "1; 2"]);
    bench.run(&format!("delete from log@b where id = 2; insert into t@a values (4); {sync}"));
    assert_eq!(bench.table("log@b"), "1; 2; 3; 4");
    bench.fails(&format!("begin; {sync}"), &["between begin and commit"]);
}

#[test]
fn a_task_keeps_what_it_needs_and_no_secret() {
    let mut bench = Bench::new(&[]);
    let (url, home) = (bench.new_database(Backend::Sqlite), bench.path("home.db").display().to_string());
    bench.run(&format!(
        "attach 'postgres://app:hunter2@127.0.0.1:1/unused' as other; attach '{url}' as a; create table log@a (v);
        define word = 'first'; define text = ${{word}} || '!'; define word = 'second';
        create task note as insert into log@a select ${{text}} || ${{word}} from changes"
    ));
    for body in ["from t@other", "attach 'mysql://app:hunter2@127.0.0.1/d' as m", "select ${token}"] {
        let refused = bench.fails(&format!("define token = 'hunter2'; create task leak as {body}"), &["${env:"]);
        assert!(!refused.contains("hunter2"), "{refused}");
    }
    bench.fails(
        "define pw = 'hunter2'; attach 'postgres://app:${pw}@127.0.0.1/d' as p; create task leak as from t@p",
        &["secret"],
    );
    bench.fails("create task note as select 1", &["exists already"]);
    let mut later = syncql::Session::new(syncql::Options { home: Some(home), ..Default::default() });
    later.execute("run task note for (select 1 as id); drop task note").unwrap();
    assert_eq!(bench.table("log@a"), "first!second");
}

#[test]
fn a_task_that_starts_itself_is_stopped() {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    let sync = "sync (select id + 1 as id from changes) to t@a identified by id task again mode synchronous";
    bench.run(&format!("set synchronous_tasks = true; create task again as {sync}"));
    bench.fails(&sync.replace("changes", "(select 1 as id)"), &["start itself"]);
}
