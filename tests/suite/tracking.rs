//! `track changes` always gives what a full comparison gives.

use std::time::Duration;

use syncql::Session;

use crate::command::{BINARY, command};
use crate::servers::Running;
use crate::support::{ALL, Backend, Bench, effort};

const TRIGGERS: &str = "track changes using triggers";
const COLUMNS: &str = "id integer, part varchar(9), v integer, code integer unique, primary key (id, part)";

fn tracking(bench: &mut Bench, sync: &str) -> String {
    let steps = bench.rows(&format!("explain {sync}"));
    steps.rsplit('|').next().unwrap().into()
}

#[track_caller]
fn expect(bench: &mut Bench, sync: &str, how: &str, counts: [i64; 3]) {
    let said = tracking(bench, sync);
    assert!(said.contains(how), "{said}");
    assert_eq!(bench.sync(sync), counts);
}

/// Two tables, the clients that write them, and a tracked sync between them.
struct History {
    bench: Bench,
    backends: [Backend; 2],
    attach: String,
    random: fastrand::Rng,
    /// A client for each side, and whether it is in a transaction.
    clients: [(Session, bool); 2],
    /// Each open transaction writes keys of its own, so that nothing waits for it.
    next_key: usize,
}

impl History {
    fn new(backends: [Backend; 2], seed: u64) -> Self {
        let mut bench = Bench::new(&[]);
        let attach = format!(
            "attach '{}' as a; attach '{}' as b;",
            bench.new_database(backends[0]),
            bench.new_database(backends[1])
        );
        bench.run(&format!(
            "{attach} create table t@a ({COLUMNS}); create table t@b (gone integer, {COLUMNS}, check (v <> 13));
            insert into t@a select range, 'a', 1, null from range(40)"
        ));
        let clients = [(); 2].map(|()| {
            let mut session = Session::default();
            session.execute(&attach).unwrap();
            (session, false)
        });
        Self { bench, backends, attach, random: fastrand::Rng::with_seed(seed), clients, next_key: 1000 }
    }

    fn end_transaction(&mut self, side: usize) {
        let (session, is_open) = &mut self.clients[side];
        if std::mem::take(is_open) {
            session.execute(if self.random.u8(..4) == 0 { "rollback" } else { "commit" }).unwrap();
        }
    }

    fn change_schema(&mut self, side: usize) -> String {
        self.end_transaction(side);
        let (backend, alias) = (self.backends[side], ["a", "b"][side]);
        let list = match backend {
            Backend::Sqlite => "select name from sqlite_schema where type = 'trigger' and tbl_name = 't'",
            Backend::Postgres => "select tgname::text from pg_trigger where tgrelid = 't'::regclass",
            _ => "select trigger_name from information_schema.triggers where trigger_schema = database()",
        };
        let triggers = self.bench.rows(&format!("from native@{alias}($$ {list} $$)"));
        let trigger = self.random.choice(triggers.split("; ").collect::<Vec<_>>()).filter(|name| !name.is_empty());
        match (self.random.u8(..4), backend, trigger) {
            (0, Backend::Sqlite, _) => "delete from t".into(),
            (0, ..) => "truncate table t".into(),
            (1, Backend::Postgres, Some(name)) if self.random.bool() => {
                format!(
                    "alter table t disable trigger {name}; update t set v = 7 where id < 9; alter table t enable always trigger {name}"
                )
            }
            (1, Backend::Postgres, Some(name)) => format!("drop trigger {name} on t"),
            (1, _, Some(name)) => format!("drop trigger {name}"),
            (2, Backend::Postgres, _) => "alter table t alter v type integer using v + 1".into(),
            _ if side == 0 => format!(
                "alter table t drop column v; alter table t add column v integer default {}",
                self.random.u8(..5)
            ),
            _ => "create index by_v on t (v)".into(),
        }
    }

    /// A statement may well break a constraint.
    fn write(&mut self) {
        let (side, random) = (usize::from(self.random.u8(..3) == 0), &mut self.random);
        let (id, other, v, part) =
            (random.u8(..50), random.u8(..50), random.u8(..15), ["a", "A", "b"][random.usize(..3)]);
        let (code, backend) =
            (if side == 0 && random.bool() { random.u8(..9).to_string() } else { "null".into() }, self.backends[side]);
        let into = format!("into t (id, part, v, code) values ({id}, '{part}', {v}, {code})");
        let sql = match random.u8(..50) {
            0 => self.change_schema(side),
            // SQLite has one writer at a time.
            1..5 if backend != Backend::Sqlite && !self.clients[side].1 => {
                self.next_key += 1;
                let sql = format!(
                    "savepoint s; insert into t (id, part, v) values ({}, 'a', 1); release savepoint s",
                    self.next_key
                );
                let (session, is_open) = &mut self.clients[side];
                *is_open = true;
                return drop(session.execute(&format!("begin; execute $$ {sql} $$ on {}", ["a", "b"][side])).unwrap());
            }
            5..8 => return self.end_transaction(side),
            8..14 if backend != Backend::Postgres => format!("replace {into}"),
            14..18 => format!("update t set id = {other}, part = '{part}' where id = {id}"),
            18..26 => format!("delete from t where id between {id} and {id} + {}", v / 7),
            26..38 => format!("update t set v = {v} where id = {id}"),
            _ => format!("insert {into}"),
        };
        if backend == Backend::Mariadb && self.clients[side].1 {
            // MariaDB may lock more rows than it changes.
            let _ = self.bench.session.execute(&format!(
                "execute $$ set statement innodb_lock_wait_timeout = 0 for {sql} $$ on {}",
                ["a", "b"][side]
            ));
        } else {
            let _ = self.bench.session.execute(&format!("execute $$ {sql} $$ on {}", ["a", "b"][side]));
        }
    }

    fn kill_a_run(&mut self, sync: &str) {
        let mut run =
            command(BINARY, self.bench.folder.path(), &["--home", "home.db", "-c", &format!("{} {sync}", self.attach)]);
        let _running =
            Running(run.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap());
        std::thread::sleep(Duration::from_millis(self.random.u64(10..120)));
    }

    /// Returns how many runs there were, and how many of them were narrowed.
    fn play(&mut self, track: &str, clauses: &str, steps: usize) -> [usize; 2] {
        let (plain, mut runs) = (format!("t@a to t@b {clauses} continue on first 100 errors"), [0; 2]);
        let sync = format!("sync {plain} named n {track}");
        for step in 0..steps {
            if self.random.u8(..4) > 0 {
                self.write();
                continue;
            }
            // A sync waits for the writers of its target, and for those of a source that has to get its triggers.
            self.end_transaction(1);
            let is_narrowed = !tracking(&mut self.bench, &sync).contains("full");
            if !is_narrowed && track == TRIGGERS {
                self.end_transaction(0);
            }
            if self.random.u8(..15) == 0 {
                self.kill_a_run(&sync);
            }
            let counts =
                |result: syncql::ResultSet| result.rows().map(|row| format!("{:?}", &row[..8])).collect::<String>();
            let state = "from t@b order by id, part";
            let full = self.bench.session.execute(&format!("begin; sync {plain}; {state}"));
            self.bench.run("rollback");
            match (full, self.bench.session.execute(&format!("{sync}; {state}"))) {
                (Ok(full), Ok(tracked)) => {
                    let rows = |result: &syncql::ResultSet| format!("{:?}", result.rows().collect::<Vec<_>>());
                    let context = format!("{:?}, step {step}: {sync}", self.backends);
                    assert_eq!(rows(&tracked[1]), rows(&full[1]), "{context}");
                    assert_eq!(counts(tracked[0].clone()), counts(full[0].clone()), "{context}");
                    let is_clean = ["deferred", "rejected"]
                        .iter()
                        .all(|count| tracked[0].get(0, count).unwrap().as_int() == Some(0));
                    assert!(
                        !is_clean
                            || clauses.contains("except")
                            || self.bench.run(&format!("compare {plain}")).rows().next().is_none(),
                        "{context}"
                    );
                }
                (full, tracked) => {
                    assert!(full.is_err() && tracked.is_err(), "{step} {sync}: {:?} {:?}", full.err(), tracked.err())
                }
            }
            runs = [runs[0] + 1, runs[1] + usize::from(is_narrowed)];
        }
        runs
    }
}

fn histories(backends: [Backend; 2], track: &str) {
    let steps = effort(80, 400);
    let all_clauses = [
        ALL,
        "with insert exit after 2 rows or update exit after 5 percent or delete exit after 1 row",
        "with insert or update when source.v > target.v or delete set gone = 1 where v <> 3",
        "with insert all except code or update or delete deleted when v = 5 map v = v + 1",
        "with insert or update within part = 'a' identified by id, part ignore nulls on values",
    ];
    let mut total = [0; 2];
    for (seed, clauses) in all_clauses.into_iter().enumerate() {
        let [runs, narrowed] = History::new(backends, (seed + steps) as u64).play(track, clauses, steps);
        total = [total[0] + runs, total[1] + narrowed];
    }
    println!("{backends:?} {track}: {} steps, {} runs, {} narrowed", 5 * steps, total[0], total[1]);
    assert!(total[1] * 2 > total[0], "{total:?}");
}

mod any_history_gives_what_a_full_comparison_gives {
    use super::Backend::{Mariadb, Postgres, Sqlite};
    use super::{TRIGGERS, histories};

    #[test]
    fn row_versions() {
        histories([Postgres, Postgres], "track changes");
    }

    #[test]
    fn sqlite() {
        histories([Sqlite, Sqlite], TRIGGERS);
    }

    #[test]
    fn postgres() {
        histories([Postgres, Postgres], TRIGGERS);
    }

    #[test]
    fn mariadb() {
        histories([Mariadb, Mariadb], TRIGGERS);
    }

    #[test]
    fn mariadb_to_postgres() {
        histories([Mariadb, Postgres], TRIGGERS);
    }
}

const SOURCE: &str =
    "create table t@a (id integer primary key, v integer); insert into t@a select range, 1 from range(20)";

#[test]
fn a_log_is_shared_pruned_and_removed() {
    for backend in [Backend::Sqlite, Backend::Postgres, Backend::Mariadb] {
        let mut bench = Bench::new(&[backend, backend, backend]);
        let [one, two] = ["b", "c"].map(|target| format!("sync t@a to t@{target} {ALL} named to_{target} {TRIGGERS}"));
        let log = bench
            .rows(&format!("{SOURCE}; {one}; {two}; from native@a($$ select distinct log from _syncql_readers $$)"));
        let entries = format!("from native@a($$ select count(*) from {log} $$)");
        bench.run("update t@a set v = 2 where id < 2; delete from t@b where id = 5");
        expect(&mut bench, &one, "triggers", [1, 2, 0]);
        assert_eq!(bench.rows(&entries), "2");
        expect(&mut bench, &two, "triggers", [0, 2, 0]);
        assert_eq!([bench.rows(&entries), bench.rows("show tables from a")], ["0", "a|t|true"]);
        bench.run("reset sync to_b all; delete from t@a where id = 9");
        expect(&mut bench, &two, "only the rows", [0, 0, 1]);
        bench.fails(&format!("reset sync to_c all; insert into t@a values (99, 1); {entries}"), &[&log]);
    }
}

#[test]
fn a_restored_file_is_compared_in_full() {
    for side in ["a", "b"] {
        let mut bench = Bench::new(&[]);
        let attach =
            format!("attach '{}' as a; attach '{}' as b", bench.path("a.db").display(), bench.path("b.db").display());
        let (sync, file) = (format!("sync t@a to t@b {ALL} named n {TRIGGERS}"), bench.path(&format!("{side}.db")));
        bench.run(&format!("{attach}; {SOURCE}; {sync}"));
        let backup = std::fs::read(&file).unwrap();
        bench.run(&format!("update t@a set v = 2 where id = 1; {sync}; detach a; detach b"));
        std::fs::write(&file, backup).unwrap();
        bench.run(&attach);
        expect(&mut bench, &sync, "restored", [0, 1, 0]);
    }
}

#[test]
fn partitions_and_whole_databases_are_tracked_by_a_role_that_only_reads() {
    let (mut bench, role) = (Bench::new(&[Backend::Postgres]), format!("r{:x}", fastrand::u32(..)));
    let url = bench.new_database(Backend::Postgres);
    bench.run(&format!(
        "attach '{url}' as owner; attach '{}' as reader (read_only = true);
        execute $$ create role {role} login; create table t (id integer primary key, v integer) partition by range (id);
            create table low partition of t for values from (0) to (10); create table high partition of t for values from (10) to (99);
            insert into t select generate_series(0, 19), 1; create table u as select 1 as id; grant select on t, u, high to {role} $$ on owner",
        url.replace("postgres@", &format!("{role}@"))
    ));
    let all = format!("sync *@reader to *@a {ALL} named all_tables track changes");
    assert_eq!(bench.settles(&all), [21, 0, 0]);
    bench.run("execute $$ update t set id = 50 where id = 1 $$ on owner");
    assert!(bench.rows(&format!("explain {all}")).contains("t@a|tracking|only the rows"));
    assert_eq!(bench.settles(&all), [1, 0, 1]);
    for change in ["truncate low", "alter table t detach partition high; insert into t values (1, 1)"] {
        bench.run(&format!("execute $$ {change} $$ on owner"));
        assert!(bench.rows(&format!("explain {all}")).contains("t@a|tracking|a full comparison"));
        assert_eq!(bench.rows(&format!("{all}; from t@a order by id")), bench.table("t@owner"));
    }
}

#[test]
fn what_cannot_be_proved_is_compared_in_full() {
    let mut bench = Bench::new(&[Backend::Mariadb, Backend::Sqlite]);
    bench.run(&format!(
        "{SOURCE}; create table child@a (id integer primary key, t integer, foreign key (t) references t (id) on delete cascade);
        insert into child@a values (1, 1), (2, 2); create table wanted as select 1 as id"
    ));
    for (number, (sync, reason)) in [
        ("child@a to child@b", "cascade"),
        ("t@a to now@b map v = year(now())", "time"),
        ("t@a to listed@b where id in (from wanted)", "other tables"),
        ("t@a to mapped@b map id = id + 1", "mapped"),
        ("(from t@a) to query@b identified by id", "query"),
        ("t@a to t", "backend"),
    ]
    .into_iter()
    .enumerate()
    {
        let sync = format!("sync {sync} named n{number} {TRIGGERS}");
        bench.settles(&sync);
        let said = tracking(&mut bench, &sync);
        assert!(said.contains("full") && said.contains(reason), "{sync}: {said}");
    }
    let sync = format!("sync t@a to t@b map v = v + ${{step}} named n {TRIGGERS}");
    bench.run(&format!("define step = 1; {sync}; define step = 2"));
    expect(&mut bench, &sync, "statement", [0, 20, 0]);
}

#[test]
fn a_file_is_read_again_only_if_a_side_has_changed() {
    for (backend, track) in [(Backend::Postgres, "track changes"), (Backend::Sqlite, TRIGGERS)] {
        let mut bench = Bench::new(&[backend]);
        let sync =
            format!("sync {} to t@a {ALL} identified by id named n {track}", bench.file("t.csv", "id,v\n1,a\n2,b\n"));
        assert_eq!(bench.sync(&sync), [2, 0, 0]);
        expect(&mut bench, &sync, "only the rows", [0; 3]);
        assert!(bench.rows(&sync).starts_with("t@a|0|0|0|2|0"));
        bench.run("delete from t@a where id = 1");
        assert_eq!(bench.settles(&sync), [1, 0, 0]);
        bench.file("t.csv", "id,v\n1,a\n2,c\n");
        expect(&mut bench, &sync, "other content", [0, 1, 0]);
        let export = format!("sync t@a to '{}' {ALL} named export {track}", bench.path("out.csv").display());
        assert_eq!(bench.settles(&export), [2, 0, 0]);
        expect(&mut bench, &export, "only the rows", [0; 3]);
        assert_eq!(bench.settles(&format!("delete from t@a where id = 1; {export}")), [0, 0, 1]);
    }
}

#[test]
fn both_tables_may_be_in_one_database_and_tasks_follow() {
    for (backend, track) in [
        (Backend::Postgres, "track changes"),
        (Backend::Postgres, TRIGGERS),
        (Backend::Sqlite, TRIGGERS),
        (Backend::Mariadb, TRIGGERS),
    ] {
        let (mut bench, sync) =
            (Bench::new(&[backend]), format!("sync t@a to u@a {ALL} named n {track} keep undo task note mode bulk 99"));
        bench.run(&format!("{SOURCE}; create task note as select 1; {sync}; update t@a set v = 2 where id = 1; delete from t@a where id = 2"));
        expect(&mut bench, &sync, "only the rows", [0, 1, 1]);
        assert_eq!(bench.rows("select rows from tasks@syncql"), "20; 2");
        bench.run("undo sync n");
        expect(&mut bench, &sync, "only the rows", [0, 1, 1]);
    }
}
