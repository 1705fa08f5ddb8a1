//! Jobs, their mail, and workers.

use std::process::{Command, Stdio};
use std::time::Duration;

use syncql::{Options, Session};

use crate::command::{BINARY, command};
use crate::servers::{Running, free_port, listening, new_postgres, wait_until, write_certificates};
use crate::support::{Backend, Bench};

fn with_home(home: &str) -> Bench {
    let mut bench = Bench::new(&[]);
    bench.session = Session::new(Options { home: Some(home.into()), ..Options::default() });
    bench
}

fn worker(bench: &Bench, home: &str, arguments: &[&str]) -> Running {
    let log = std::fs::File::options().append(true).create(true).open(bench.path("log")).unwrap();
    Running(
        command(BINARY, &std::env::temp_dir(), &[&["worker", "--home", home], arguments].concat())
            .stderr(log)
            .spawn()
            .unwrap(),
    )
}

fn signal(name: &str, process: impl ToString) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", process.to_string())]).status().unwrap().success()
    );
}

#[test]
fn a_bad_definition_is_refused() {
    let mut bench = Bench::new(&[]);
    for (clauses, cause) in [
        ("schedule '61 * * * *'", "no cron schedule"),
        ("schedule '0 0 30 2 *'", "no further run"),
        ("schedule '0 0 * * *' time zone 'Mars/Olympus'", "no time zone"),
        ("every 0 seconds", "1 or more"),
        ("every 1 days schedule '* * * * *'", "only one"),
        ("notify 'ops'", "mail addresses"),
        ("notify 'a@example.com\nBcc: b@example.com'", "mail addresses"),
    ] {
        bench.fails(&format!("create job j {clauses} as select 1"), &[cause]);
    }
    bench.fails("create job j as from t@s (headers = {'X-Api-Key': 'hunter2'})", &["secret"]);
    bench.fails("create job j as run job j; run job j", &["starts itself"]);
    bench.fails("create job j as select 1", &["exists already"]);
    bench.fails("drop job j; run job j", &["no job"]);
}

#[test]
fn a_worker_runs_what_is_due_from_any_folder() {
    let mut bench = Bench::new(&[]);
    bench.file("in.csv", "id\n1\n2\n");
    let script = "attach 'dw.duckdb' as dw; attach 'log.db' as log; create table seen@log (id);
        create task note as insert into seen@log select id from changes;
        create or replace job one every 1 hours as begin
            sync 'in.csv' to t@dw identified by id task note mode database; copy (from read_csv('in.csv')) to 'out.csv';
        end;
        create job two every 1 days as sync 'in.csv' to u@dw identified by id;
        create job later schedule '0 3 1 1 *' time zone 'Asia/Tokyo' as select 1;
        create job elsewhere every 1 days on worker 'other' as select 1;
        create job off every 1 days as select 1; alter job off disable";
    assert!(command(BINARY, bench.folder.path(), &["--home", "home.db", "-c", script]).status().unwrap().success());
    let home = bench.path("home.db").display().to_string();
    for _ in 0..2 {
        assert!(
            worker(&bench, &home, &["--until-idle", "--name", "w", "--format", "json"]).0.wait().unwrap().success()
        );
    }
    assert_eq!(
        bench.rows("select name, worker, status, inserted from runs@syncql order by 1"),
        "one|w|complete|2; two|w|complete|2"
    );
    assert_eq!(bench.rows(&format!("attach '{}' as log; from seen@log", bench.path("log.db").display())), "1; 2");
    assert_eq!(bench.rows("select strftime(next_run, '%m-%d %H') from jobs@syncql where name = 'later'"), "12-31 18");
    assert_eq!(bench.rows("select schedule, task_mode from jobs@syncql where name = 'one'"), "every 1 hours|database");
    let log = std::fs::read_to_string(bench.path("log")).unwrap();
    assert!(
        bench.path("out.csv").exists() && log.contains(r#""message":"job done","job":"one","inserted":2"#),
        "{log}"
    );
}

#[test]
fn a_failure_is_mailed_over_tls_without_secrets() {
    for scheme in ["smtp", "smtps"] {
        let (bench, port) = (Bench::new(&[]), free_port());
        write_certificates(bench.folder.path());
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/mail_server.py");
        let _server = listening(
            command("/usr/bin/python3", bench.folder.path(), &[script, &port.to_string(), scheme])
                .stderr(Stdio::null()),
            port,
        );
        let run = |password: &str, sql: &str| {
            let mut syncql = command(BINARY, bench.folder.path(), &["--home", "home.db", "-c", sql]);
            syncql
                .env("SYNCQL_SMTP_URL", format!("{scheme}://app:{password}@localhost:{port}"))
                .env("SSL_CERT_FILE", "ca.pem");
            String::from_utf8(
                syncql.env("KEY", "hunter2").env("SYNCQL_NOTIFY", "ops@example.com").output().unwrap().stderr,
            )
            .unwrap()
        };
        let errors = run(
            "wrong",
            "create job j notify 'a@example.com, B <b@example.com>' on error retry once as select ${env:KEY}::int; run job j",
        );
        assert!(
            errors.contains("no mail could be sent")
                && errors.contains("Could not convert")
                && !errors.contains("wrong"),
            "{errors}"
        );
        run("p%40ss", "run job j");
        run(
            "p%40ss",
            "create job bad as sync (select 1 as id, 'x' as v) to t identified by id map v = v::int continue on first 1 error; run job bad",
        );
        let mut mails: Vec<_> = bench
            .path("mail/new")
            .read_dir()
            .unwrap()
            .map(|mail| std::fs::read_to_string(mail.unwrap().path()).unwrap())
            .collect();
        mails.sort_by_key(|mail| mail.contains("rejected"));
        assert_eq!(mails.len(), 2);
        assert!(
            ["X-RcptTo: a@example.com, b@example.com", "the job j failed", "${env:KEY}"]
                .iter()
                .all(|part| mails[0].contains(part)),
            "{}",
            mails[0]
        );
        assert!(mails[1].contains("ops@example.com") && mails[1].contains("rejected 1 rows"));
        assert!(!String::from_utf8_lossy(&std::fs::read(bench.path("home.db")).unwrap()).contains("hunter2"));
    }
}

/// A job that notes its start, works for a while, and notes its end with the start that it then finds.
fn slow_job(name: &str, clauses: &str, seconds: f64) -> String {
    format!(
        "create job {name} {clauses} as begin
            execute $$ insert into spans (job, client) values ('{name}', pg_backend_pid()); $$ on b;
            execute $$ select pg_sleep({seconds}) $$ on b;
            execute $$ update spans set ended = clock_timestamp() where client = pg_backend_pid() $$ on b;
        end;"
    )
}

const SPANS: &str =
    "create table spans@b (job text, client integer, began timestamp default clock_timestamp(), ended timestamp)";
const OVERLAPS: &str =
    "select count(*) from spans@b a join spans@b b on a.job = b.job and a.began < b.began and b.began < a.ended";

#[test]
fn workers_that_are_killed_lose_no_job_and_run_none_twice_at_once() {
    let home = Bench::new(&[]).new_database(Backend::Postgres);
    let (mut bench, mut random) = (with_home(&home), fastrand::Rng::with_seed(1));
    let jobs: String = (0..40)
        .map(|n| slow_job(&format!("j{n}"), if n < 5 { "every 1 seconds" } else { "every 1 days" }, 0.4))
        .collect();
    bench.run(&format!("attach '{home}' as b; {SPANS}; {jobs}"));
    let start = |bench: &Bench, n: usize| worker(bench, &home, &["--name", &format!("w{n}"), "--jobs", "2"]);
    let mut workers: Vec<_> = (0..3).map(|n| start(&bench, n)).collect();
    for _ in 0..12 {
        std::thread::sleep(Duration::from_millis(random.u64(200..900)));
        let victim = random.usize(..3);
        workers[victim] = start(&bench, victim);
    }
    wait_until(|| bench.rows("select count(distinct name) from runs@syncql where status = 'complete'") == "40");
    drop(workers);
    assert_eq!(bench.rows(OVERLAPS), "0");
    assert_eq!(
        bench.rows("select count(distinct job) filter (ended is not null), count(*) > count(ended) from spans@b"),
        "40|true"
    );
    assert_eq!(
        bench.rows("select count(distinct worker), (select count(*) from workers@syncql) from runs@syncql"),
        "3|3"
    );
}

#[test]
fn a_worker_outlives_its_home_database_and_ends_cleanly() {
    let server = new_postgres();
    let home = format!("postgres://postgres@127.0.0.1:{}/postgres", server.port);
    let mut bench = with_home(&home);
    let url = bench.new_database(Backend::Postgres);
    bench.run(&format!("attach '{url}' as b; {SPANS}; {}", slow_job("j", "every 1 days", 5.0)));
    let mut workers = ["one", "two"].map(|name| worker(&bench, &home, &["--name", name]));
    wait_until(|| bench.rows("select count(*) from spans@b") == "1");
    // The server restarts when one of its processes dies.
    signal("KILL", bench.rows(&format!("attach '{home}' as home; from native@home($$ select pg_backend_pid() $$)")));
    wait_until(|| bench.rows("select count(*) from spans@b") == "2");
    workers.iter().for_each(|worker| signal("TERM", worker.0.id()));
    assert!(workers.iter_mut().all(|worker| worker.0.wait().unwrap().success()));
    assert_eq!(bench.rows("select ended is not null from spans@b order by began"), "false; true");

    let _ = bench.session.execute("from runs@syncql");
    bench.run(&slow_job("endless", "every 1 days", 600.0));
    let mut last = worker(&bench, &home, &[]);
    wait_until(|| bench.rows("select count(*) from spans@b") == "3");
    ["TERM", "INT"].into_iter().for_each(|name| signal(name, last.0.id()));
    assert!(last.0.wait().unwrap().success());
    assert_eq!(bench.rows("select name from jobs@syncql where next_run < sysdateutc"), "endless");
}
