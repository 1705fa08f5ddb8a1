//! Random tables and clauses against a model made of two maps.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::{ALL, BACKENDS, Backend, Bench};

type Rows = BTreeMap<i64, Option<i64>>;

fn random_rows(random: &mut Rng) -> Rows {
    (0..random.usize(1..25))
        .map(|_| (random.i64(-5..20), Some(random.i64(0..4)).filter(|_| random.u8(..5) > 0)))
        .collect()
}

fn sql(value: Option<i64>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

fn shown(rows: &Rows) -> String {
    rows.iter().map(|(id, v)| format!("{id}|{}", sql(*v))).collect::<Vec<_>>().join("; ")
}

fn fill(bench: &mut Bench, table: &str, rows: &Rows, random: &mut Rng) {
    let mut values: Vec<_> = rows.iter().map(|(id, v)| format!("({id}, {})", sql(*v))).collect();
    random.shuffle(&mut values);
    bench.run(&format!("delete from {table}; insert into {table} values {}", values.join(", ")));
}

#[derive(Clone, Copy)]
enum Limit {
    None,
    Exit(usize),
    ExitPercent(usize),
    Error(usize),
}

struct Case {
    actions: [Option<Limit>; 3],
    maps: bool,
    filters: bool,
    has_when: bool,
    ignores_nulls: bool,
    has_tombstones: bool,
}

impl Case {
    fn new(random: &mut Rng) -> Self {
        let limit = |random: &mut Rng| {
            [
                Limit::None,
                Limit::Exit(random.usize(..4)),
                Limit::ExitPercent(random.usize(..40)),
                Limit::Error(random.usize(3..12)),
            ][random.usize(..4)]
        };
        let mut actions = [(); 3].map(|()| Some(limit(random)));
        actions[random.usize(..3)].take_if(|_| random.bool());
        let [maps, filters, has_when, ignores_nulls, has_tombstones] = [(); 5].map(|()| random.u8(..3) == 0);
        Self { actions, maps, filters, has_when, ignores_nulls, has_tombstones }
    }

    fn statement(&self) -> String {
        let whens = ["id % 2 = 0", "source.v > target.v", "v is not null"];
        let actions = ["insert", "update", "delete"].into_iter().zip(whens).zip(self.actions).filter_map(
            |((name, when), limit)| {
                let limit = match limit? {
                    Limit::None => String::new(),
                    Limit::Exit(n) => format!("exit after {n} rows"),
                    Limit::ExitPercent(n) => format!("exit after {n} percent"),
                    Limit::Error(n) => format!("error after {n} rows"),
                };
                Some(format!("{name} {} {limit}", if self.has_when { format!("when {when}") } else { String::new() }))
            },
        );
        let clauses = [
            (self.maps, "map v = v + 1"),
            (self.filters, "where v <> 2"),
            (self.ignores_nulls, "ignore nulls on values"),
            (self.has_tombstones, "deleted when id % 3 = 0"),
        ];
        let clauses: Vec<_> = clauses.into_iter().filter(|(is_given, _)| *is_given).map(|(_, clause)| clause).collect();
        format!("sync t@a to t@b with {} {}", actions.collect::<Vec<_>>().join(" or "), clauses.join(" "))
    }

    /// The target afterwards, and the rows inserted, updated, deleted and deferred. None if the sync fails.
    fn expected(&self, source: &Rows, target: &Rows) -> Option<(Rows, [usize; 4])> {
        let source: Rows = source.iter().map(|(id, v)| (*id, v.map(|v| v + i64::from(self.maps)))).collect();
        let mut changes = [Vec::new(), Vec::new(), Vec::new()];
        for id in -5..20 {
            let (new, old) = (source.get(&id).copied(), target.get(&id).copied());
            let (operation, passes_when) = match (new, old) {
                (Some(v), _) if self.filters && v.is_none_or(|v| v == 2) => continue,
                (Some(_), None) if self.has_tombstones && id % 3 == 0 => continue,
                (Some(_), Some(v)) if self.has_tombstones && id % 3 == 0 => (2, v.is_some()),
                (None, Some(v)) if !self.has_tombstones => (2, v.is_some()),
                (Some(_), None) => (0, id % 2 == 0),
                (Some(new), Some(old)) if new != old && !(self.ignores_nulls && new.is_none()) => {
                    (1, old.is_some() && new > old)
                }
                _ => continue,
            };
            changes[operation]
                .extend((self.actions[operation].is_some() && (passes_when || !self.has_when)).then_some(id));
        }
        let (mut after, mut counts) = (target.clone(), [0; 4]);
        for (operation, ids) in changes.iter().enumerate() {
            counts[operation] = ids.len().min(match self.actions[operation] {
                Some(Limit::Error(n)) if ids.len() > n => return None,
                Some(Limit::Exit(n)) => n,
                Some(Limit::ExitPercent(n)) => target.len() * n / 100,
                _ => usize::MAX,
            });
            counts[3] += ids.len() - counts[operation];
            for id in &ids[..counts[operation]] {
                if operation == 2 {
                    after.remove(id)
                } else {
                    after.insert(*id, source[id])
                };
            }
        }
        Some((after, counts))
    }
}

#[test]
fn clauses_and_limits_agree_with_the_model() {
    for (seed, backend) in (1..).zip(BACKENDS) {
        let (mut bench, mut random) = (Bench::new(&[Backend::Sqlite, backend]), Rng::with_seed(seed));
        bench.run("create table t@a (id int, v int); create table t@b (id integer primary key, v integer)");
        for _ in 0..100 {
            let (case, source, target) = (Case::new(&mut random), random_rows(&mut random), random_rows(&mut random));
            fill(&mut bench, "t@a", &source, &mut random);
            fill(&mut bench, "t@b", &target, &mut random);
            let (statement, expected) = (case.statement(), case.expected(&source, &target));
            let outcome = bench.session.execute(&statement);
            let context =
                format!("{backend:?}: {statement}\nsource {source:?}\ntarget {target:?}\n{:?}", outcome.as_ref().err());
            let counts = outcome.ok().map(|results| {
                ["inserted", "updated", "deleted", "deferred"]
                    .map(|name| results[0].get(0, name).unwrap().as_int().unwrap() as usize)
            });
            assert_eq!(counts, expected.as_ref().map(|(_, counts)| *counts), "{context}");
            assert_eq!(bench.table("t@b"), shown(expected.as_ref().map_or(&target, |(rows, _)| rows)), "{context}");
        }
    }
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
