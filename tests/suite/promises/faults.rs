//! Each call to a backend fails in turn: once before it takes effect, and once after.

use syncql::Fault;

use super::scene::{KINDS, Kind, Scene};
use crate::support::{Backend, effort};

fn fail_each_call(mut scene: Scene, name: &str) {
    let (fault, stride, mut random) = (Fault::at(scene.places()), effort(40, 1), fastrand::Rng::with_seed(1));
    scene.reopen();
    // A side that no fault reaches would pass every trial.
    for side in ["a", "b"] {
        fault.arm(0);
        scene.bench().fails(&format!("describe t@{side}"), &["injected"]);
    }
    let (mut moment, mut has_struck) = (0, true);
    while has_struck {
        scene.trial(&format!("moment {moment}"), |scene| {
            let sync = scene.sync();
            fault.arm(moment);
            let (outcome, call) = (scene.bench().session.execute(&sync), fault.disarm());
            has_struck = call.is_some();
            if let Err(error) = &outcome {
                assert!(error.message().contains("injected"), "a fault in {call:?} ended in: {error}");
            }
            // Only a commit may take effect and yet fail.
            (outcome.is_ok() || call != Some("commit")).then_some(outcome.is_ok())
        });
        moment += if moment < 4 { 1 } else { random.usize(1..=stride) };
    }
    println!("trials: injected faults, {name} {:?}: {:?}", scene.kind, scene.outcomes);
    assert!(scene.outcomes[0] > 0);
}

fn on(backend: Backend) {
    for (kind, forgets) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        if !forgets || effort(false, true) && matches!(kind, Kind::AllState | Kind::Tracked | Kind::BothWays) {
            let mut scene = Scene::on(backend, kind, 20);
            scene.forgets = forgets;
            fail_each_call(scene, &format!("{backend:?}"));
        }
    }
}

#[test]
fn sqlite() {
    on(Backend::Sqlite);
}

#[test]
fn duckdb() {
    on(Backend::Duckdb);
}

#[test]
fn postgres() {
    on(Backend::Postgres);
}

#[test]
fn mariadb() {
    on(Backend::Mariadb);
}

#[test]
fn files() {
    for name in ["out.csv", "out.json", "out.parquet", "out.xlsx"] {
        fail_each_call(Scene::to_file(name, 20), name);
    }
}
