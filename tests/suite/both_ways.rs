//! Random edits on both sides of a sync both ways, against a map.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::{ALL, Backend, Bench};

type Rows = BTreeMap<i64, Option<i64>>;

fn sql(value: Option<i64>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

fn shown(rows: &Rows) -> String {
    rows.iter().map(|(id, v)| format!("{id}|{}", sql(*v))).collect::<Vec<_>>().join("; ")
}

/// The right side's commit is made to fail by a deferred foreign key, which leaves just what a crash there would.
#[test]
fn edits_on_both_sides_converge_even_if_the_second_commit_is_lost() {
    let (mut bench, mut random, mut model) =
        (Bench::new(&[Backend::Sqlite; 2]), Rng::with_seed(7), Rows::from([(100, None)]));
    bench.run(
        "create table t@a (id integer primary key, v integer); create table t@b (id integer primary key, v integer); insert into t@a values (100, null);
        execute $$ create table armed (x); create table trap (id references t deferrable initially deferred) $$ on b",
    );
    let sync = format!("sync t@a and t@b {ALL} named pair");
    bench.run(&sync);
    bench.run("execute $$ create trigger fail after insert on _syncql_syncs begin insert into trap select -1 from armed; end $$ on b");
    // For each key with an edit that the other side has yet to get, the side that made it.
    let (mut pending, mut crashes) = (BTreeMap::new(), 0);
    for round in 0..80 {
        for _ in 0..random.usize(..5) {
            let (id, side) = (random.i64(..12).rem_euclid(12), ["a", "b"][random.usize(..2)]);
            let (side, value) = (*pending.entry(id).or_insert(side), Some(round));
            bench.run(&format!("delete from t@{side} where id = {id}"));
            model.remove(&id);
            if random.u8(..3) > 0 {
                bench.run(&format!("insert into t@{side} values ({id}, {round})"));
                model.insert(id, value);
            }
        }
        bench.run(if random.bool() { "insert into armed@b values (1)" } else { "delete from armed@b" });
        if bench
            .session
            .execute(&sync)
            .inspect_err(|error| assert!(error.to_string().contains("FOREIGN KEY"), "{error}"))
            .is_err()
        {
            crashes += 1;
            pending.retain(|_, side| *side == "a");
        } else {
            pending.clear();
            assert_eq!(bench.table("t@b"), shown(&model), "round {round}");
        }
        assert_eq!(bench.table("t@a"), shown(&model), "round {round}");
    }
    assert!(crashes > 5);
}
