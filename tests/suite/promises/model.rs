//! Random schemas, keys, values and clauses, between every two backends, against a model made of two maps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::{BACKENDS, Backend, Bench, WITH_BULK, effort};

/// A type, and some of its values in ascending order, as they are printed.
type Domain = (&'static str, &'static [&'static str]);

const SMALL: Domain = ("integer", &["0", "1", "2", "3", "4"]);
const NUMBERS: Domain =
    ("bigint", &["-9223372036854775807", "-7", "-1", "0", "1", "2", "10", "255", "256", "9007199254740993"]);
const TEXTS: Domain = ("varchar(9)", &["", " a", "01", "1", "A", "a", "a ", "a'b", "ab", "b", "é", "🦀"]);
const DATES: Domain = ("date", &["1582-10-10", "1969-12-31", "1970-01-01", "2024-02-29", "9999-12-31"]);
const PRICES: Domain = ("decimal(9,2)", &["-9999999.99", "-0.01", "0.00", "0.10", "1.00", "1.50"]);
const FLAGS: Domain = ("boolean", &["false", "true"]);
const DOUBLES: Domain = ("double precision", &["-1.5", "0.1", "0.30000000000000004"]);

/// Each cell is NULL or a place in its column's domain.
type Cells = Vec<Option<usize>>;
type Rows = BTreeMap<Cells, Cells>;

struct Schema {
    key: Vec<Domain>,
    /// The first is `v`, which expressions use; the second is `w`, which clauses leave out.
    values: Vec<Domain>,
    has_null_keys: bool,
}

impl Schema {
    fn new(random: &mut Rng) -> Self {
        let key = (0..random.usize(1..=2)).map(|_| [NUMBERS, TEXTS, TEXTS, DATES, PRICES][random.usize(..5)]).collect();
        let others =
            (0..random.usize(1..=4)).map(|_| [NUMBERS, TEXTS, DATES, PRICES, FLAGS, DOUBLES][random.usize(..6)]);
        Self { key, values: [SMALL].into_iter().chain(others).collect(), has_null_keys: random.u8(..4) == 0 }
    }

    fn columns(&self) -> impl Iterator<Item = (&'static str, Domain)> {
        let values = ["v", "w", "x", "y", "z"].into_iter().zip(self.values.clone());
        ["j", "k"].into_iter().zip(self.key.clone()).chain(values)
    }

    fn key_names(&self) -> String {
        ["j", "k"][..self.key.len()].join(", ")
    }

    /// Without a primary key, MariaDB's columns keep a collation that takes many of the texts for one.
    fn create(&self, table: &str, backend: Backend, random: &mut Rng) -> String {
        let has_key = !self.has_null_keys && random.u8(..4) > 0;
        let mut parts: Vec<_> = self.columns().map(|(name, (ty, _))| format!("{name} {ty}")).collect();
        random.shuffle(&mut parts);
        parts.extend(has_key.then(|| format!("primary key ({})", self.key_names())));
        let options = if has_key && backend == Backend::Mariadb { "collate utf8mb4_nopad_bin" } else { "" };
        format!("drop table if exists {table}; create table {table} ({}) {options};", parts.join(", "))
    }

    fn random_rows(&self, like: &Rows, random: &mut Rng) -> Rows {
        let cell = |domain: &Domain, may_be_null: bool, random: &mut Rng| {
            Some(random.usize(..domain.1.len())).filter(|_| !may_be_null || random.u8(..5) > 0)
        };
        let mut rows: Rows = like.clone().into_iter().filter(|_| random.u8(..4) > 0).collect();
        for _ in 0..random.usize(..15) {
            let key = self.key.iter().map(|domain| cell(domain, self.has_null_keys, random)).collect();
            rows.insert(key, self.values.iter().map(|domain| cell(domain, true, random)).collect());
        }
        for row in rows.values_mut() {
            let column = random.usize(..3 * row.len());
            row.get_mut(column).into_iter().for_each(|own| *own = cell(&self.values[column], true, random));
            // `map` adds one.
            row[0] = row[0].map(|v| v.min(3));
        }
        if random.u8(..12) == 0 { Rows::new() } else { rows }
    }

    fn spell(&self, rows: &Rows, text: impl Fn(Domain, &str) -> String) -> Vec<Vec<String>> {
        let cell = |(cell, (_, domain)): (&Option<usize>, (_, Domain))| {
            cell.map_or("NULL".into(), |i| text(domain, domain.1[i]))
        };
        rows.iter().map(|(key, row)| key.iter().chain(row).zip(self.columns()).map(cell).collect()).collect()
    }

    fn fill(&self, table: &str, rows: &Rows, random: &mut Rng) -> String {
        let literal =
            |domain, text: &str| if domain == FLAGS { text.into() } else { format!("'{}'", text.replace('\'', "''")) };
        let mut rows: Vec<_> = self.spell(rows, literal).iter().map(|row| format!("({})", row.join(", "))).collect();
        random.bool().then(|| random.shuffle(&mut rows));
        let names = self.columns().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let insert = format!("insert into {table} ({names}) values {};", rows.join(", "));
        format!("delete from {table}; {}", if rows.is_empty() { "" } else { &insert })
    }

    fn read(&self, table: &str) -> String {
        let list: Vec<_> = self.columns().map(|(name, (ty, _))| format!("{name}::{ty}")).collect();
        format!("select {} from {table} order by all nulls first", list.join(", "))
    }
}

#[derive(Clone, Copy)]
enum Limit {
    None,
    Exit(usize),
    ExitPercent(usize),
    Error(usize),
}

const INSERT: usize = 0;
const UPDATE: usize = 1;
const DELETE: usize = 2;

struct Case {
    actions: [Option<Limit>; 3],
    maps: bool,
    filters: bool,
    has_when: bool,
    ignores_nulls: bool,
    has_tombstones: bool,
    excepts: [bool; 2],
    ignores_changes: bool,
    allows_empty: bool,
}

impl Case {
    fn new(random: &mut Rng) -> Self {
        // Some cases are plain enough for the fast strategies.
        let rarity = [3, 3, 30][random.usize(..3)];
        let limit = |random: &mut Rng| match random.u8(..rarity + 1) {
            0 => Limit::Exit(random.usize(..4)),
            1 => Limit::ExitPercent(random.usize(..40)),
            2 => Limit::Error(random.usize(2..10)),
            _ => Limit::None,
        };
        let mut actions = [(); 3].map(|()| Some(limit(random)));
        actions[random.usize(..3)].take_if(|_| random.bool());
        let [ignores_nulls, a, b, ignores_changes, allows_empty] = [(); 5].map(|()| random.u8(..rarity) == 0);
        let has_expressions = random.u8(..4) == 0;
        let [maps, filters, has_when, has_tombstones] = [(); 4].map(|()| has_expressions && random.bool());
        let (excepts, ignores_changes) = ([a, b], ignores_changes && !b);
        Self { actions, maps, filters, has_when, ignores_nulls, has_tombstones, excepts, ignores_changes, allows_empty }
    }

    fn statement(&self, key: &str) -> String {
        let given = |words: &[(bool, &str)]| {
            words.iter().filter(|(is_given, _)| *is_given).map(|(_, words)| format!(" {words}")).collect::<String>()
        };
        let action = |(operation, limit): (usize, Option<Limit>)| {
            let limit = match limit? {
                Limit::None => String::new(),
                Limit::Exit(n) => format!(" exit after {n} rows"),
                Limit::ExitPercent(n) => format!(" exit after {n} percent"),
                Limit::Error(n) => format!(" error after {n} rows"),
            };
            let words = given(&[
                (true, ["insert", "update", "delete"][operation]),
                (self.excepts.get(operation) == Some(&true), "all except w"),
                (self.ignores_changes && operation == UPDATE, "ignore changes to w"),
                (self.has_when, ["when v > 0", "when source.v > target.v", "when v is not null"][operation]),
            ]);
            Some(words + &limit)
        };
        let clauses = given(&[
            (self.maps, "map v = v + 1"),
            (self.filters, "where v <> 2"),
            (self.ignores_nulls, "ignore nulls on values"),
            (self.has_tombstones, "deleted when v = 3"),
            (self.allows_empty, "allow empty source"),
        ]);
        let actions: Vec<_> = self.actions.into_iter().enumerate().filter_map(action).collect();
        format!("sync t@a to t@b with{} identified by {key}{clauses}", actions.join(" or"))
    }

    /// What is to be done for one key, and the row afterwards.
    fn change(&self, new: Option<&Cells>, old: Option<&Cells>) -> Option<(usize, Option<Cells>)> {
        let new = new.map(|row| [&[row[0].map(|v| v + usize::from(self.maps))], &row[1..]].concat());
        let is_tombstone = |row: &Cells| self.has_tombstones && row[0] == Some(3);
        let (operation, passes_when, after) = match (new, old) {
            (Some(new), _) if self.filters && new[0].is_none_or(|v| v == 2) => return None,
            (Some(new), old) if is_tombstone(&new) => (DELETE, old?[0].is_some(), None),
            (None, old) => (DELETE, old.filter(|_| !self.has_tombstones)?[0].is_some(), None),
            (Some(mut new), None) => {
                new[1].take_if(|_| self.excepts[INSERT]);
                (INSERT, new[0] > Some(0), Some(new))
            }
            (Some(new), Some(old)) => {
                let is_kept = |i: usize| (i == 1 && self.excepts[UPDATE]) || (self.ignores_nulls && new[i].is_none());
                let after: Cells = (0..new.len()).map(|i| if is_kept(i) { old[i] } else { new[i] }).collect();
                (0..new.len()).find(|i| after[*i] != old[*i] && !(*i == 1 && self.ignores_changes))?;
                (UPDATE, old[0].is_some() && new[0] > old[0], Some(after))
            }
        };
        (self.actions[operation].is_some() && (passes_when || !self.has_when)).then_some((operation, after))
    }

    /// The target afterwards, and the rows inserted, updated, deleted and deferred. None if the sync fails.
    fn expected(&self, source: &Rows, target: &Rows) -> Option<(Rows, [usize; 4])> {
        let may_wipe = self.actions[DELETE].is_some() && !self.has_tombstones && !self.allows_empty;
        if may_wipe && source.is_empty() && !target.is_empty() {
            return None;
        }
        let (mut after, mut counts, mut found) = (target.clone(), [0; 4], [0; 3]);
        for key in source.keys().chain(target.keys()).collect::<BTreeSet<_>>() {
            let Some((operation, row)) = self.change(source.get(key), target.get(key)) else { continue };
            found[operation] += 1;
            let most = match self.actions[operation] {
                Some(Limit::Error(n)) if found[operation] > n => return None,
                Some(Limit::Exit(n)) => n,
                Some(Limit::ExitPercent(n)) => target.len() * n / 100,
                _ => usize::MAX,
            };
            counts[if found[operation] > most { 3 } else { operation }] += 1;
            if found[operation] <= most {
                after.remove(key);
                after.extend(row.map(|row| (key.clone(), row)));
            }
        }
        Some((after, counts))
    }
}

fn agree(backends: [Backend; 2], strategies: &mut BTreeSet<String>) {
    let seed = backends.iter().fold(0, |seed, backend| 4 * seed + *backend as u64);
    let (mut bench, mut random, (schemas, cases)) = (Bench::new(&[]), Rng::with_seed(seed), effort((8, 5), (125, 50)));
    let [a, b] = backends.map(|backend| match backend {
        Backend::Sqlite => "sqlite::memory:".into(),
        Backend::Duckdb => "duckdb::memory:".into(),
        Backend::Postgres => bench.new_database(backend),
        Backend::Mariadb => bench.new_database(backend) + WITH_BULK,
    });
    bench.run(&format!("attach '{a}' as a; attach '{b}' as b"));
    for _ in 0..schemas {
        let schema = Schema::new(&mut random);
        let create = schema.create("t@a", backends[0], &mut random) + &schema.create("t@b", backends[1], &mut random);
        bench.run(&create);
        for number in 0..cases {
            let (case, source) = (Case::new(&mut random), schema.random_rows(&Rows::new(), &mut random));
            let (target, sync) = (schema.random_rows(&source, &mut random), case.statement(&schema.key_names()));
            let fill = schema.fill("t@a", &source, &mut random) + &schema.fill("t@b", &target, &mut random);
            bench.run(&fill);
            if number < 12 {
                let steps = bench.rows(&format!("explain {sync}"));
                let strategy = steps.split("strategy|").nth(1).unwrap();
                strategies.extend(
                    ["load", "in place", "probe", "merge"]
                        .into_iter()
                        .filter(|name| strategy.contains(name))
                        .map(String::from),
                );
            }
            let (outcome, expected) = (bench.session.execute(&sync), case.expected(&source, &target));
            let context = format!("{backends:?}\n{create}\n{fill}\n{sync}\n{:?}", outcome.as_ref().err());
            let counts = outcome.ok().map(|results| {
                let count = |name| results[0].get(0, name).unwrap().as_int().unwrap() as usize;
                ["inserted", "updated", "deleted", "deferred"].map(count)
            });
            assert_eq!(counts, expected.as_ref().map(|(_, counts)| *counts), "{context}");
            let rows = schema.spell(expected.as_ref().map_or(&target, |(rows, _)| rows), |_, text| text.into());
            let rows: Vec<_> = rows.iter().map(|row| row.join("|")).collect();
            assert_eq!(bench.rows(&schema.read("t@b")), rows.join("; "), "{context}");
        }
    }
    println!("trials: model, {backends:?}: {}", schemas * cases);
}

fn to(target: Backend, wanted: &[&str]) {
    let mut strategies = BTreeSet::new();
    BACKENDS.into_iter().for_each(|source| agree([source, target], &mut strategies));
    assert_eq!(Vec::from_iter(strategies), wanted);
}

#[test]
fn to_sqlite() {
    to(Backend::Sqlite, &["load", "merge", "probe"]);
}

#[test]
fn to_duckdb() {
    to(Backend::Duckdb, &["in place", "load", "merge", "probe"]);
}

#[test]
fn to_postgres() {
    to(Backend::Postgres, &["load", "merge", "probe"]);
}

#[test]
fn to_mariadb() {
    to(Backend::Mariadb, &["load", "merge", "probe"]);
}
