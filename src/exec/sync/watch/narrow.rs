//! Finds the keys of a leg that may need a change.

use std::collections::HashSet;
use std::sync::Arc;

use super::side::{Side, Sight};
use super::{log, statement};
use crate::backend::{Filter, Horizon, Scan, Standing};
use crate::convert::Conversion;
use crate::diff::{Check, Comparison, Difference, diff, key};
use crate::exec::catalog::Located;
use crate::exec::sync::job::Job;
use crate::exec::sync::leg::Leg;
use crate::exec::sync::pairing::stream;
use crate::exec::sync::rows::OldRows;
use crate::exec::sync::tally::Tally;
use crate::model::{Batch, Operation, Result, Sink, Table, Value};
use crate::plan::Plan;
use crate::spill::{Sorter, Spool};
use crate::state::{Ledger, Position, Record, SideWatch, Watch};
use crate::syntax::ast::Sync;

/// Looking up a key costs about as much as reading twenty rows.
pub(super) fn most_keys(rows: usize) -> usize {
    (rows / 20).clamp(Scan::MAX_KEYS, 1_000_000)
}

/// The keys to which a leg is narrowed.
pub struct Narrowed {
    /// Sorted rows of the encoded key and its values, in the target's types.
    pub keys: Spool,
    /// The rows of both sides, as far as they are known.
    pub(super) rows: [usize; 2],
    /// What `Watch::left_alone` is without these keys.
    pub(super) left_alone: [usize; 2],
    pub(super) was_busy: bool,
}

/// A leg's sides as they stood before their rows were read.
pub struct Watching {
    pub(super) sides: [Side; 2],
    pub(super) statement: i64,
    pub(super) last: Option<Watch>,
    /// None for a target that gets its triggers, or comes to be, with this run's writes.
    pub(super) sights: (Sight, Option<Sight>),
    pub difference: Difference,
}

/// A reason to compare in full.
type Full = String;

impl Job<'_> {
    fn side(&self, located: &Located, table: Option<&Table>, columns: Vec<usize>, target: &Located) -> Side {
        let is_target = std::ptr::eq(located, target);
        Side {
            located: located.clone(),
            table: table.filter(|_| !located.is_file()).cloned().unwrap_or_default(),
            columns: if located.is_file() { Vec::new() } else { columns },
            uses_triggers: self.sync.clauses.track_changes == Some(true),
            reader: Watch::hash(&(self.memory_of(target).id, target.database().driver.location(), is_target)),
        }
    }

    fn sides(&self, leg: &Leg) -> Result<[Side; 2], Full> {
        let source = leg.origin.as_ref().ok_or("the source is a query")?;
        let obstacle =
            statement::obstacle(self.cx, &leg.plan.statement).or(statement::obstacle_in(leg, source.is_file()));
        let mixed = (leg.target.is_file()
            && !source.is_file()
            && leg.plan.source_key(leg.source.table.fields.len()).is_empty())
        .then_some("there is no key");
        obstacle.or(mixed).map_or(Ok(()), Err)?;
        let table = leg.existing.as_ref().filter(|_| leg.plan.added.is_empty()).unwrap_or(&leg.plan.target);
        Ok([
            self.side(source, Some(&leg.source.table), leg.plan.source_key(leg.source.table.fields.len()), &leg.target),
            self.side(&leg.target, Some(table), leg.plan.identity.clone(), &leg.target),
        ])
    }

    /// Installs the triggers that have to be there before the rows are read, which ends all transactions.
    /// Returns whether it did.
    pub fn install_triggers(&mut self, legs: &[Leg]) -> Result<bool> {
        let mut lacking = Vec::new();
        for leg in legs
            .iter()
            .filter(|leg| self.sync.clauses.track_changes == Some(true) && self.writes(&leg.target) && !self.cx.dry_run)
        {
            let Ok([source, target]) = self.sides(leg) else { continue };
            let may_be_tracked = target.located.is_file() || target.database().dialect().tracking().is_some();
            let new = if may_be_tracked { Standing::LacksTriggers } else { Standing::Untrackable("") };
            let standings = [source.standing()?, if leg.plan.creates { new } else { target.standing()? }];
            if standings.iter().any(|standing| matches!(standing, Standing::Untrackable(_))) {
                continue;
            }
            // Where it can be done in the transaction, the target gets them after its rows.
            let is_early = target.database().dialect().commits_on_ddl() && !leg.plan.creates;
            for (side, standing) in [source, target].into_iter().zip(standings).take(1 + usize::from(is_early)) {
                let lacks = side.log().is_some()
                    && (matches!(standing, Standing::LacksTriggers) || log::reader(&side)?.is_none());
                lacking.extend(lacks.then_some(side));
            }
        }
        if !lacking.is_empty() {
            (self.transactions, self.holds) = Default::default();
            lacking.iter().try_for_each(|side| log::install(side, self.name.as_deref().unwrap_or("")))?;
        }
        Ok(!lacking.is_empty())
    }

    /// For a source file, which is not to be parsed for nothing: the rows that are unchanged and skipped, if
    /// neither side has changed and nothing is pending.
    pub fn at_rest(&mut self, sync: &Sync, source: &Located, target: &Located) -> Result<Option<[usize; 2]>> {
        let Some(table) = (if target.is_file() { Some(Table::default()) } else { target.find()? }) else {
            return Ok(None);
        };
        let target =
            &Located { name: if target.is_file() { &target.name } else { &table.name }.clone(), ..target.clone() };
        let (id, print) = (self.memory_of(target).id, statement::print(self.cx, sync, source));
        let last = Watch::find(self.store(target)?, &[id])?.filter(|last| last.statement == print && last.pending == 0);
        let Some(last) = last.filter(|last| {
            statement::obstacle(self.cx, sync).is_none() && last.target.columns.iter().all(|i| *i < table.fields.len())
        }) else {
            return Ok(None);
        };
        let sides = [
            self.side(source, None, Vec::new(), target),
            self.side(target, Some(&table), last.target.columns.clone(), target),
        ];
        for (side, watch) in sides.iter().zip([&last.source, &last.target]) {
            let Standing::Sound(standing) = side.standing()? else { return Ok(None) };
            let is_quiet = side.look(&standing, Some((last.token, watch)), 1)?.logged.is_ok_and(|keys| keys.is_empty());
            if !is_quiet || !has_same_rows(side, watch, sync.clauses.within.is_empty())? {
                return Ok(None);
            }
        }
        Ok(Some([last.target.rows - last.left_alone[0], last.left_alone[1]]))
    }

    /// Looks at both sides, and narrows the leg if it can. Returns what `explain` says of that.
    pub fn watch(&mut self, leg: &mut Leg) -> Result<String> {
        Ok(match self.try_narrowing(leg)? {
            Ok(how) => format!("only the rows that changed are read, by {how}"),
            Err(reason) => format!("a full comparison, as {reason}"),
        })
    }

    fn try_narrowing(&mut self, leg: &mut Leg) -> Result<Result<&'static str, Full>> {
        let sides = match self.sides(leg) {
            Ok(sides) => sides,
            Err(reason) => return Ok(Err(reason)),
        };
        let (id, statement) = (self.memory_of(&leg.target).id, statement::print(self.cx, self.sync, &sides[0].located));
        let (last, is_new) =
            (Watch::find(self.store(&leg.target)?, &[id])?, leg.plan.creates || !leg.plan.added.is_empty());
        let valid = last
            .as_ref()
            .filter(|last| !is_new && last.statement == statement && last.plan == statement::print_plan(leg));
        let (most, mut sights) = (most_keys(valid.map_or(0, |last| last.target.rows)), Vec::new());
        let standings =
            sides.iter().take(if is_new { 1 } else { 2 }).map(Side::standing).collect::<Result<Vec<_>>>()?;
        for (side, standing) in sides.iter().zip(&standings) {
            if let Standing::Untrackable(reason) = standing {
                return Ok(Err(format!("{} cannot be tracked: {reason}", side.located.label())));
            }
        }
        for (index, (side, standing)) in sides.iter().zip(standings).enumerate() {
            let last = valid.map(|last| (last.token, [&last.source, &last.target][index]));
            match standing {
                Standing::Sound(standing) => sights.push(side.look(&standing, last, most)?),
                _ if index == 1 && !side.database().dialect().commits_on_ddl() => {}
                _ => return Ok(Err(format!("{} lacks its triggers", side.located.label()))),
            }
        }
        let outcome = match (valid, sights.as_slice()) {
            (None, _) => Err(if last.is_none() {
                "there is no earlier run to go by"
            } else {
                "the statement or the columns have changed"
            }
            .into()),
            (Some(_), [_]) => Err(format!("{} lacks its triggers", leg.target.label())),
            (Some(last), sights) => self.narrow(leg, &sides, sights, last)?,
        };
        let how =
            if sides.iter().any(|side| side.log().is_some()) { "the logs of the triggers" } else { "row versions" };
        let sights = (sights.remove(0), sights.pop());
        leg.watching = Some(Watching { sides, statement, last, sights, difference: Difference::default() });
        Ok(outcome.map(|()| how))
    }

    fn narrow(&mut self, leg: &mut Leg, sides: &[Side; 2], sights: &[Sight], last: &Watch) -> Result<Result<(), Full>> {
        let mut logged = Vec::new();
        for (side, sight) in sides.iter().zip(sights) {
            match &sight.logged {
                Ok(keys) => logged.push(keys),
                Err(reason) => return Ok(Err(format!("{} {reason}", side.located.label()))),
            }
        }
        if self.sync.explain {
            return Ok(Ok(()));
        }
        let (plan, pending) = (&leg.plan, Watch::tape(last.sync).read_tape(self.store(&leg.target)?, last.pending)?);
        let (mut rows, mut was_busy) = ([last.source.rows, last.target.rows], false);
        let found = match (&last.source.position, &last.target.position) {
            (Position::Log { .. }, Position::Log { .. }) => {
                rows[1] = if logged[1].is_empty() { rows[1] } else { count(plan, &sides[1])? };
                vec![
                    logged[0].map(|batch| Ok(source_keys(plan, batch)))?,
                    logged[1].map(|batch| Ok(target_keys(plan, batch)))?,
                    pending,
                ]
            }
            (Position::Versions(source), Position::Versions(target)) => {
                vec![by_versions(plan, sides, [source, target], last.was_busy, (&mut rows, &mut was_busy))?, pending]
            }
            // A file cannot be read or written by key.
            _ => {
                let is_same = |index: usize| {
                    has_same_rows(&sides[index], [&last.source, &last.target][index], plan.within.is_empty())
                };
                if !(logged.iter().all(|keys| keys.is_empty()) && pending.is_empty() && is_same(0)? && is_same(1)?) {
                    return Ok(Err("a file cannot be read by key".into()));
                }
                Vec::new()
            }
        };
        let (mut wanted, width, mut is_usable) = (HashSet::new(), plan.key.len(), true);
        let found = Spool::chain(&found)?;
        if found.rows() > 2 * most_keys(rows[1]) {
            return Ok(Err("too much has changed".into()));
        }
        let keys = found.sorted(|batch| {
            let batch = batch.project(0..=width);
            // A key that did not convert has become NULL too.
            is_usable &= !batch.columns.iter().any(|column| column.has_nulls());
            Ok(batch.filter(|row| wanted.insert(batch.columns[0].bytes(row).to_vec())))
        })?;
        if !is_usable {
            return Ok(Err("a key that changed holds NULL".into()));
        }
        let (store, mut left_alone) = (self.store(&leg.target)?, last.left_alone);
        Ledger::open(store, last.sync, Watch::LEFT_ALONE)?.look_up(store, &keys)?.each_row(|batch, row| {
            left_alone
                .iter_mut()
                .zip(batch.columns[width + 1].bytes(row))
                .for_each(|(count, flag)| *count -= usize::from(*flag));
            Ok(())
        })?;
        let narrowed = Narrowed { keys, rows, left_alone, was_busy };
        narrow_source(leg, &sides[0], &narrowed)?;
        leg.narrowed = Some(narrowed);
        Ok(Ok(()))
    }
}

/// Whether no row version is recent and none is gone. True for a side that is not tracked by those.
fn has_same_rows(side: &Side, last: &SideWatch, is_whole: bool) -> Result<bool> {
    match &last.position {
        Position::Versions(horizon) => {
            Ok(is_whole && horizon.count(&mut *side.database().link()?, &side.table)? == [last.rows, 0])
        }
        _ => Ok(true),
    }
}

fn key_conversions(plan: &Plan) -> impl Iterator<Item = &Conversion> {
    plan.key.iter().map(|(_, place)| &plan.pairs[place - 1].conversion)
}

/// Rows that start with the source's key, with that in the target's types and behind its encoding.
fn source_keys(plan: &Plan, mut batch: Batch) -> Batch {
    key_conversions(plan)
        .zip(&mut batch.columns)
        .for_each(|(conversion, column)| *column = conversion.apply(column, |_, _| {}));
    key::prepend(&batch, &Vec::from_iter(0..plan.key.len()))
}

/// Likewise for rows that start with the target's identity, of which only those `within` are kept.
fn target_keys(plan: &Plan, batch: Batch) -> Batch {
    let is_within = |row| plan.within.iter().enumerate().all(|(i, (_, value))| batch.get(row, i) == value.get());
    let kept = if plan.within.is_empty() { batch.clone() } else { batch.filter(is_within) };
    key::prepend(&kept.project(plan.within.len()..batch.columns.len()), &Vec::from_iter(0..plan.key.len()))
}

fn target_scan(plan: &Plan, side: &Side) -> Scan {
    let filters = plan.within.iter().map(|(column, value)| Filter::equal(*column, value.get())).collect();
    Scan { filters, ..Scan::new(&side.table, side.columns.clone()) }
}

pub(super) fn count(plan: &Plan, side: &Side) -> Result<usize> {
    let (mut link, mut rows) = (side.database().link()?, 0);
    if plan.within.is_empty() {
        let sql = format!("select count(*) from {}", side.database().dialect().table(&side.table.name));
        return Ok(link.fetch(&sql, &[])?.get(0, 0).as_int().unwrap_or(0) as usize);
    }
    link.scan(&target_scan(plan, side), &mut |batch| {
        rows += target_keys(plan, batch).rows;
        Ok(())
    })?;
    Ok(rows)
}

/// The keys of the recent rows and, unless the counts show that every earlier row is still there, the keys that
/// only one side has. Updates the numbers of rows, and says whether the keys were needed.
fn by_versions(
    plan: &Plan,
    sides: &[Side; 2],
    horizons: [&Horizon; 2],
    was_busy: bool,
    (rows, is_busy): (&mut [usize; 2], &mut bool),
) -> Result<Spool> {
    let (before, mut counts) = (*rows, Vec::new());
    for index in (0..2).filter(|_| !was_busy && plan.within.is_empty()) {
        counts.push(horizons[index].count(&mut *sides[index].database().link()?, &sides[index].table)?);
    }
    let only_recent = counts.iter().map(|[older, _]| *older).eq(before);
    let (scans, flag) =
        ([Scan::new(&sides[0].table, sides[0].columns.clone()), target_scan(plan, &sides[1])], plan.key.len() + 1);
    // The numbers of older and of recent rows that were read.
    let mut seen = [[0; 2]; 2];
    let read = |index: usize, seen: &mut [usize; 2], sink: Sink| {
        if only_recent && counts[index][1] == 0 {
            return Ok(());
        }
        horizons[index].scan(&mut *sides[index].database().link()?, &scans[index], only_recent, &mut |batch| {
            let batch = if index == 0 { source_keys(plan, batch) } else { target_keys(plan, batch) };
            let recent = batch.columns[flag].iter().filter(|flag| !flag.is_null()).count();
            *seen = [seen[0] + batch.rows - recent, seen[1] + recent];
            sink(batch)
        })
    };
    let comparison =
        Comparison { checks: vec![Check::Unflagged { column: flag }, Check::Unmarked { column: flag, mark: None }] };
    let [source_seen, target_seen] = &mut seen;
    let found = if Arc::ptr_eq(sides[0].database(), sides[1].database()) {
        let mut source = Sorter::default();
        read(0, source_seen, &mut |batch| source.push(batch))?;
        let source = source.finish()?;
        std::thread::scope(|scope| {
            diff(&mut source.batches(), &mut stream(scope, |sink| read(1, target_seen, sink)), &comparison)
        })
    } else {
        std::thread::scope(|scope| {
            diff(
                &mut stream(scope, |sink| read(0, source_seen, sink)),
                &mut stream(scope, |sink| read(1, target_seen, sink)),
                &comparison,
            )
        })
    }?;
    *is_busy = !only_recent && seen.map(|[older, _]| older) != before;
    *rows = [0, 1].map(|index| seen[index][1] + if only_recent { before[index] } else { seen[index][0] });
    Spool::chain(&[found.source_only, found.unequal, found.target_only])
}

/// A probe may return other keys too, such as those that a collation takes for the same.
fn encoded(keys: &Batch) -> HashSet<&[u8]> {
    (0..keys.rows).map(|row| keys.columns[0].bytes(row)).collect()
}

/// Leaves the source with the rows that have one of the keys.
fn narrow_source(leg: &mut Leg, side: &Side, narrowed: &Narrowed) -> Result<()> {
    let (plan, mut rows) = (&leg.plan, Vec::new());
    let back: Vec<_> =
        key_conversions(plan).map(|conversion| Conversion::exact(conversion.target(), conversion.source())).collect();
    for keys in narrowed.keys.chunks(Scan::MAX_KEYS) {
        let keys = keys?;
        let columns = back.iter().zip(&keys.columns[1..]).map(|(back, column)| back.apply(column, |_, _| {}));
        let (asked, encoded) = (Batch { columns: columns.collect(), rows: keys.rows }, encoded(&keys));
        let asked = asked.filter(|row| asked.row(row).all(|value| value != Value::Null));
        let scan = Scan::new(&leg.source.table, leg.source.table.visible()).probing(&side.columns, asked);
        rows.push(side.database().link()?.spool(&scan)?.map(|batch| {
            let own = source_keys(plan, batch.project(side.columns.iter().copied()));
            Ok(batch.filter(|row| encoded.contains(own.columns[0].bytes(row))))
        })?);
    }
    let (rows, any) = (Spool::chain(&rows)?, Scan { limit: Some(1), ..Scan::new(&side.table, side.columns.clone()) });
    // A source without changed rows must not count as empty.
    if rows.is_empty() && !side.located.is_file() && plan.has(Operation::Delete) {
        leg.tally.source_rows += side.database().link()?.spool(&any)?.rows();
    }
    leg.source.replace_rows(rows);
    Ok(())
}

impl Narrowed {
    /// Reads the old rows that have one of the keys, and returns how many they were.
    pub fn read(&self, old: &OldRows, sink: Sink) -> Result<usize> {
        let mut count = 0;
        for keys in self.keys.chunks(Scan::MAX_KEYS) {
            let keys = keys?;
            let wanted = encoded(&keys);
            old.read(Some(keys.project(1..keys.columns.len())), &mut |batch| {
                let batch = batch.filter(|row| wanted.contains(batch.columns[0].bytes(row)));
                count += batch.rows;
                sink(batch)
            })?;
        }
        Ok(count)
    }

    /// Makes the counts those of a full comparison.
    pub fn complete(&self, tally: &mut Tally) {
        tally.unchanged += self.rows[1].saturating_sub(tally.target_rows + self.left_alone[0]);
        (tally.skipped, tally.target_rows) = (tally.skipped + self.left_alone[1], self.rows[1]);
    }
}
