//! Real faults: signals, cut connections, restarted servers, full disks and locked files.

use std::convert::identity;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use fastrand::Rng;
use syncql::{ResultSet, Session};

use super::proxy::{Cut, Proxy, Traffic};
use super::scene::{KINDS, Kind, Scene};
use crate::servers::{Server, mariadb, new_mariadb, new_postgres, postgres, wait_until};
use crate::support::{BACKENDS, Backend, Bench, WITH_BULK, effort};

const ROWS: usize = 3000;
const FILES: [&str; 4] = ["out.csv", "out.jsonl.gz", "out.parquet", "out.xlsx"];

/// Whether the run succeeded; None if it was killed, or says that it cannot know.
#[track_caller]
fn verdict(output: &Output) -> Option<bool> {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), None | Some(0 | 1 | 130)) && !said.contains("panicked"), "{said}");
    output.status.code().filter(|_| !said.contains("is not known whether")).map(|code| code == 0)
}

/// Runs the sync, and calls `disturb` with its process id at some moment of the time that it takes.
fn at_random_moments(scene: &mut Scene, trials: usize, random: &mut Rng, mut disturb: impl FnMut(u32, usize)) {
    let mut duration = Duration::ZERO;
    scene.trial("undisturbed", |scene| {
        scene.apart("", identity, |mut sync| {
            let (started, output) = (Instant::now(), sync.output().unwrap());
            duration = started.elapsed();
            verdict(&output).inspect(|succeeded| assert!(succeeded, "{output:?}"))
        })
    });
    scene.outcomes = [0; 2];
    for trial in 0..trials {
        let delay = duration.mul_f64(0.1 + random.f64());
        scene.trial(&format!("trial {trial}, after {delay:?}"), |scene| {
            scene.apart("", identity, |mut sync| {
                let child = sync.spawn().unwrap();
                std::thread::sleep(delay);
                disturb(child.id(), trial);
                verdict(&child.wait_with_output().unwrap())
            })
        });
    }
}

fn signal(name: &str, process: u32) {
    Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap();
}

fn signals(scenes: impl Iterator<Item = (String, Scene)>) {
    for (seed, (name, mut scene)) in (0..).zip(scenes) {
        let send = |process, trial| signal(["KILL", "INT"][trial % 2], process);
        at_random_moments(&mut scene, effort(2, 36), &mut Rng::with_seed(seed), send);
        println!("trials: signals, {name} {:?}: {:?}", scene.kind, scene.outcomes);
    }
}

fn kinds() -> impl Iterator<Item = Kind> {
    KINDS.into_iter().filter(|kind| effort(*kind == Kind::AllState, true))
}

#[test]
fn kill_and_ctrl_c_on_databases() {
    let on = |backend| kinds().map(move |kind| (format!("{backend:?}"), Scene::on(backend, kind, ROWS)));
    signals(BACKENDS.into_iter().flat_map(on));
}

#[test]
fn mariadb_is_not_waited_for_after_a_cancel_between_two_statements_of_a_packet() {
    let (server, [mut bench, mut watcher]) = (new_mariadb(), [(); 2].map(|()| Bench::new(&[])));
    let attach = format!("attach '{}' as a", server.new_database());
    watcher.run(&format!("{attach}; execute $$ set global max_allowed_packet = 16777216 $$ on a"));
    let (cancel, packet) = (bench.session.canceller(), "savepoint a; release savepoint a;".repeat(100_000));
    bench.run(&format!("{attach}; create table t@a (id int)"));
    for round in 0..effort(8, 100) {
        let lock = format!("'packet {round}'");
        let statements = format!("insert into t values (1); do get_lock({lock}, 0); {packet} do sleep(5)");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                wait_until(|| watcher.rows(&format!("from native@a($$ select is_free_lock({lock}) $$)")) == "0");
                cancel.request();
            });
            bench.fails(&format!("begin; execute $$ {statements} $$ on a; commit"), &["interrupted"]);
        });
        assert_eq!(bench.rows("rollback; select count(*) from t@a"), "0");
    }
}

#[test]
fn mariadb_describes_a_table_whole_or_not_at_all() {
    let (mut bench, mut killer) = (Bench::new(&[]), Bench::new(&[]));
    let attach = format!("attach '{}' as a", bench.new_database(Backend::Mariadb));
    bench.run(&format!(
        "{attach}; create table t@a (id int primary key, v int unique); create table gone@a (id int);
        execute $$ create view broken as select id from gone; drop table gone $$ on a"
    ));
    let text = |result: &ResultSet| result.rows().flatten().map(|value| value.to_string()).collect::<Vec<_>>();
    let whole = text(&bench.run("describe t@a"));
    let session = bench.rows("from native@a($$ select connection_id() $$)");
    killer.run(&attach);
    let kills = format!("execute $$ {} $$ on a", format!("kill query {session}; do sleep(0.001);").repeat(500));
    std::thread::scope(|scope| {
        let killing = scope.spawn(|| (0..effort(4, 40)).for_each(|_| drop(killer.run(&kills))));
        while !killing.is_finished() {
            match bench.session.execute("describe t@a") {
                Ok(found) => assert_eq!(text(&found[0]), whole),
                Err(error) => assert!(error.to_string().contains("interrupted"), "{error}"),
            }
        }
    });
    bench.fails("from broken@a", &["broken", "invalid"]);
}

#[test]
fn kill_and_ctrl_c_on_files() {
    signals(FILES.into_iter().map(|name| (name.into(), Scene::to_file(name, ROWS))));
}

#[test]
fn the_next_write_removes_the_file_of_a_killed_run_and_no_other() {
    let mut bench = Bench::new(&[]);
    let paths = [".syncql-killed.partial", ".syncql-living.partial", ".syncql-config"].map(|name| bench.path(name));
    paths.iter().for_each(|path| std::fs::write(path, "id\n").unwrap());
    let living = std::fs::File::open(&paths[1]).unwrap();
    living.lock().unwrap();
    bench.run(&format!("sync (select 1 as id) to '{}' identified by id", bench.path("out.csv").display()));
    assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
}

#[test]
fn a_connection_is_cut_while_reading_writing_or_committing() {
    for (backend, port, plain) in [
        (Backend::Postgres, postgres().port, "sslmode=disable"),
        (Backend::Mariadb, mariadb().port, "ssl-mode=disabled"),
    ] {
        let (proxy, mut random) = (Proxy::to(port), Rng::with_seed(1));
        let reroute = |attach: String| {
            let attach = attach.replace(WITH_BULK, "");
            attach.replace(&format!(":{port}/"), &format!(":{}/", proxy.port)).replace("' as", &format!("?{plain}' as"))
        };
        for kind in kinds() {
            let (mut scene, mut whole) = (Scene::on(backend, kind, ROWS), [0; 2]);
            for trial in 0..effort(5, 23) {
                let to_server = trial % 2;
                let cut = match trial {
                    0 => Cut::Never,
                    1 | 2 => Cut::AtCommit { arrives: trial == 2 },
                    _ => Cut::AfterBytes { to_server: to_server == 1, bytes: random.usize(..whole[to_server]) },
                };
                scene.trial(&format!("{cut:?}"), |scene| {
                    *proxy.traffic.lock().unwrap() = Traffic { cut, bytes: [0; 2] };
                    let verdict = verdict(&scene.apart("", reroute, |mut sync| sync.output().unwrap()));
                    assert!(trial > 2 || verdict == (trial == 0).then_some(true), "{cut:?}: {verdict:?}");
                    verdict
                });
                whole = if trial == 0 { proxy.traffic.lock().unwrap().bytes } else { whole };
            }
            println!("trials: cut connections, {backend:?} {kind:?}: {:?}", scene.outcomes);
        }
    }
}

fn server_fails(server: &Server, name: &str) {
    let (bench, mut random) = (Bench::new(&[]), Rng::with_seed(1));
    let addresses = [bench.new_database(Backend::Sqlite), server.new_database()];
    let mut scene = Scene::new(addresses, bench, None, Kind::AllState, ROWS);
    at_random_moments(&mut scene, effort(1, 15), &mut random, |_, _| server.restart());
    println!("trials: server restarts, {name}: {:?}", std::mem::take(&mut scene.outcomes));
    for bytes in (0..effort(1, 5)).map(|_| random.usize(..1 << 20)) {
        scene.trial(&format!("{bytes} bytes on the server"), |scene| {
            scene.apart("", identity, |mut sync| {
                server.limit_files(bytes);
                let child = sync.spawn().unwrap();
                // A server may wait for room without end.
                std::thread::sleep(Duration::from_secs(1));
                server.restart();
                verdict(&child.wait_with_output().unwrap())
            })
        });
    }
    println!("trials: full disks, {name}: {:?}", scene.outcomes);
    assert!(scene.outcomes[0] > 0);
}

#[test]
fn postgres_restarts_or_runs_out_of_room() {
    server_fails(&new_postgres(), "Postgres");
}

#[test]
fn mariadb_restarts_or_runs_out_of_room() {
    server_fails(&new_mariadb(), "Mariadb");
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn the_disk_is_full() {
    let databases = [Backend::Sqlite, Backend::Duckdb]
        .into_iter()
        .flat_map(|backend| kinds().map(move |kind| (format!("{backend:?}"), Scene::on(backend, kind, ROWS))));
    for (name, mut scene) in databases.chain(FILES.map(|name| (name.into(), Scene::to_file(name, ROWS)))) {
        for blocks in (0..12).step_by(effort(8, 1)).map(|trial| 1 << trial) {
            let limit = format!("trap '' XFSZ; ulimit -f {blocks};");
            scene.trial(&limit, |scene| verdict(&scene.apart(&limit, identity, |mut sync| sync.output().unwrap())));
        }
        println!("trials: full disks, {name} {:?}: {:?}", scene.kind, scene.outcomes);
        assert!(scene.outcomes[0] > 0);
    }
}

#[test]
fn a_locked_sqlite_file_is_waited_for_until_ctrl_c_or_the_timeout() {
    let mut scene = Scene::on(Backend::Sqlite, Kind::Plain, 20);
    let path = scene.places().swap_remove(1);
    let attach = format!("attach 'sqlite:{}' as b", scene.bench().path(&path).display());
    let (writes, reads) = ("begin immediate", "begin; select * from t");
    let endings = [(writes, 0), (reads, 0), (writes, 130), (reads, 130), (writes, 1)];
    for (lock, status) in endings.into_iter().take(effort(4, 5)) {
        scene.trial(lock, |scene| {
            let output = scene.apart("", identity, |mut sync| {
                let mut other = Some(Session::default());
                other.as_mut().unwrap().execute(&format!("{attach}; execute $$ {lock} $$ on b")).unwrap();
                let child = sync.spawn().unwrap();
                std::thread::sleep(Duration::from_millis(700));
                other.take_if(|_| status == 0);
                (status == 130).then(|| signal("INT", child.id()));
                child.wait_with_output().unwrap()
            });
            assert_eq!(output.status.code(), Some(status), "{output:?}");
            assert!(status != 1 || String::from_utf8_lossy(&output.stderr).contains("another program"));
            verdict(&output)
        });
    }
}
