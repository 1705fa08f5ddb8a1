//! Stores, with a run's rows, what the next run needs to narrow itself.

use std::sync::Arc;

use super::narrow::{count, most_keys};
use super::side::Side;
use super::{Watching, log, statement};
use crate::backend::{Horizon, Scan, Standing};
use crate::diff::is_marked;
use crate::exec::sync::job::Job;
use crate::exec::sync::leg::Leg;
use crate::model::{Batch, Column, Family, Operation, Result, Value};
use crate::plan::Plan;
use crate::spill::Spool;
use crate::state::tables::{PAGES, WATCHES};
use crate::state::{Ledger, Position, Ranges, Record, SideWatch, Watch};

/// Whether a row that was written needs nothing more, and no other row was changed by it.
fn writes_settle(plan: &Plan, legs: &[Leg]) -> bool {
    let (clauses, target) = (&plan.statement.clauses, &plan.target);
    let has_side_effects = |leg: &Leg| {
        leg.plan.target.has_triggers
            || leg.plan.statement.actions.iter().flatten().any(|action| !action.logic.is_empty())
    };
    let may_cascade = target.foreign_keys.iter().any(|key| legs.iter().any(|leg| leg.plan.target.name == key.parent))
        && !plan.creates;
    let inserts_all = !plan.has(Operation::Insert) || plan.pairs.iter().all(|pair| pair.inserted || !pair.compared);
    inserts_all
        && plan.mark.is_none()
        && !clauses.ignore_null_values
        && clauses.apply_to.is_none()
        && !may_cascade
        && !legs.iter().any(has_side_effects)
}

fn keys_of(plan: &Plan, batch: &Batch) -> Batch {
    batch.project([0].into_iter().chain(plan.key_places()))
}

fn written_keys(leg: &Leg, operations: &[Operation]) -> Result<Spool> {
    let keys =
        operations.iter().map(|operation| leg.changes[*operation as usize].map(|batch| Ok(keys_of(&leg.plan, &batch))));
    Spool::merge(&keys.collect::<Result<Vec<_>>>()?)
}

/// The keys that differed and were not written, each followed by two bytes: whether it has a target row, and
/// whether it counts as skipped.
fn unwritten(leg: &Leg, watching: &Watching) -> Result<Spool> {
    let (plan, found, mut parts) = (&leg.plan, &watching.difference, Vec::new());
    if leg.changes.iter().map(Spool::rows).sum::<usize>()
        == found.source_only.rows() + found.unequal.rows() + found.target_only.rows()
    {
        return Ok(Spool::default());
    }
    for (rows, has_source, has_target) in
        [(&found.source_only, true, false), (&found.unequal, true, true), (&found.target_only, false, true)]
    {
        parts.push(rows.map(|batch| {
            let is_tombstone = |row| batch.get(row, plan.flag_place()) == Value::Bool(true);
            let is_marked = |row| {
                plan.mark.iter().any(|mark| {
                    plan.old_place(mark.column)
                        .is_some_and(|old| is_marked(&batch.columns[old], row, mark.constant.as_ref()))
                })
            };
            let is_filtered = |row| batch.get(row, plan.filtered_place()).is_true();
            let is_skipped =
                |row| has_source && !(is_tombstone(row) && (!has_target || (is_marked(row) && !is_filtered(row))));
            let flags: Vec<_> = (0..batch.rows).map(|row| [u8::from(has_target), is_skipped(row).into()]).collect();
            Ok(keys_of(plan, &batch).with(flags.iter().map(|flags| Value::Bytes(flags)).collect()))
        })?);
    }
    Spool::merge(&parts)?.sieve(&written_keys(leg, &Operation::ALL)?, false)
}

fn totals(left_alone: &Spool) -> Result<[usize; 2]> {
    let mut totals = [0; 2];
    left_alone.each_row(|batch, row| {
        totals
            .iter_mut()
            .zip(batch.columns[batch.columns.len() - 1].bytes(row))
            .for_each(|(total, flag)| *total += usize::from(*flag));
        Ok(())
    })?;
    Ok(totals)
}

fn seen(position: &Position) -> Option<&Ranges> {
    if let Position::Log { seen } = position { Some(seen) } else { None }
}

impl Job<'_> {
    /// A new table in MySQL has to get its triggers before the transaction that fills it.
    pub fn watch_created(&self, legs: &[Leg]) -> Result<()> {
        for leg in legs.iter().filter(|leg| leg.plan.creates) {
            if let Some(watching) = &leg.watching {
                let side = Side { table: leg.target.table()?, ..watching.sides[1].clone() };
                if !matches!(side.standing()?, Standing::Untrackable(_)) {
                    log::install(&side, self.name.as_deref().unwrap_or(""))?;
                }
            }
        }
        Ok(())
    }

    /// Comes last before the commit, as in SQLite any new table changes how every other one stands.
    /// Returns the logs of the sources, which may be pruned once that has succeeded.
    pub fn record_watches(&mut self) -> Result<Acknowledgements> {
        let mut legs = std::mem::take(&mut self.legs);
        let outcome = self.record_all(&mut legs);
        self.legs = legs;
        outcome
    }

    fn record_all(&mut self, legs: &mut [Leg]) -> Result<Acknowledgements> {
        let mut all = Vec::new();
        for index in 0..legs.len() {
            let Some(mut watching) = legs[index].watching.take() else { continue };
            let (leg, target) = (&legs[index], &mut watching.sides[1]);
            if target.located.is_file() {
                // Its new content is there only after its commit.
                self.transactions.commit(target.database())?;
            } else if watching.sights.1.is_none() {
                target.table = leg.target.table()?;
            }
            let lacks = target.log().is_some() && !target.database().dialect().commits_on_ddl();
            if lacks
                && (watching.sights.1.is_none() || log::reader(target)?.is_none())
                && !matches!(target.standing()?, Standing::Untrackable(_))
            {
                log::install(target, self.name.as_deref().unwrap_or(""))?;
            }
            [&WATCHES, &PAGES].into_iter().try_for_each(|table| self.store(&leg.target)?.ensure(table).map(drop))?;
            all.push((index, writes_settle(&leg.plan, legs), watching));
        }
        let mut acknowledgements = Vec::new();
        for (index, settles, watching) in all {
            acknowledgements.extend(self.record(&mut legs[index], watching, settles)?);
        }
        Ok(Acknowledgements(acknowledgements))
    }

    fn record(&mut self, leg: &mut Leg, watching: Watching, settles: bool) -> Result<Option<(Side, i64, Ranges)>> {
        let (id, horizon, [source, target]) =
            (self.memory_of(&leg.target).id, self.cx.settings.horizon(), &watching.sides);
        let Some(target_watch) = target_watch(leg, &watching, settles)? else { return Ok(None) };
        let (narrowed, sight) = (leg.narrowed.as_ref(), &watching.sights.0);
        let rows = narrowed.map_or(leg.tally.source_rows, |narrowed| narrowed.rows[0]);
        let mut source_watch =
            SideWatch { print: sight.print, columns: source.columns.clone(), position: sight.position.clone(), rows };
        // Only this transaction can have changed the schema of a SQLite file that it writes.
        let is_ours =
            Arc::ptr_eq(source.database(), target.database()) && source.database().dialect().family() == Family::Sqlite;
        if is_ours && let Standing::Sound(standing) = source.standing()? {
            source_watch.print = source.print(&standing);
        }

        let (unwritten, held_back) =
            (unwritten(leg, &watching)?, std::mem::take(&mut leg.tally.held_keys).finish()?.sorted(Ok)?);
        let (mut left_alone, before) =
            (unwritten.sieve(&held_back, false)?, narrowed.map_or([0; 2], |narrowed| narrowed.left_alone));
        // Row versions cannot show that a row which was left alone is gone from both sides.
        let by_versions =
            [&source_watch, &target_watch].iter().all(|side| matches!(side.position, Position::Versions(_)));
        if by_versions
            || leg.plan.statement.clauses.once.is_some()
            || totals(&left_alone)?[1] + before[1] != leg.tally.skipped
        {
            left_alone = Spool::default();
        }
        let (width, now) = (leg.plan.key.len(), totals(&left_alone)?);
        let again = unwritten.sieve(&left_alone, false)?.map(|batch| Ok(batch.project(0..=width)))?;
        let pending =
            Spool::chain(&[again, if settles { Spool::default() } else { written_keys(leg, &Operation::ALL)? }])?;
        let is_usable = !leg.tally.has_unknown_key
            && pending.rows() <= most_keys(target_watch.rows)
            && !(leg.plan.statement.clauses.ignore_null_keys && leg.tally.skipped > now[1] + before[1]);
        let mut watch = Watch {
            sync: id,
            statement: if is_usable { watching.statement } else { 0 },
            plan: statement::print_plan(leg),
            token: watching.last.as_ref().map_or(0, |last| last.token),
            source: source_watch,
            target: target_watch,
            pending: if is_usable { pending.rows() } else { 0 },
            left_alone: [0, 1].map(|i| before[i] + now[i]),
            was_busy: narrowed.is_none_or(|narrowed| narrowed.was_busy),
        };
        if narrowed.is_some_and(|narrowed| narrowed.keys.is_empty()) && watching.last.as_ref() == Some(&watch) {
            return Ok(None);
        }
        watch.token = fastrand::i64(1..);
        let store = self.store(&leg.target)?;
        let mut ledger = Ledger::open(store, id, Watch::LEFT_ALONE)?;
        let outdated = narrowed.map_or_else(|| ledger.all(store), |narrowed| Ok(narrowed.keys.clone()))?;
        let removals = outdated.map(|batch| Ok(batch.project([0]).with(Column::repeat(Value::Null, batch.rows))))?;
        ledger
            .change(store, &Spool::merge(&[left_alone.map(|batch| Ok(batch.project([0, width + 1])))?, removals])?)?;
        if watching.last.as_ref().is_none_or(|last| last.pending > 0) {
            Watch::tape(id).remove(store)?;
        }
        if is_usable {
            Watch::tape(id).write_tape(store, &pending)?;
        }
        watch.save(store)?;
        seen(&watch.target.position).map_or(Ok(()), |seen| log::acknowledge(target, watch.token, seen, horizon))?;
        Ok(seen(&watch.source.position).map(|seen| (source.clone(), watch.token, seen.clone())))
    }
}

/// How the target stands after the writes. With `settles`, those are not looked at again. None if it cannot be tracked.
fn target_watch(leg: &Leg, watching: &Watching, settles: bool) -> Result<Option<SideWatch>> {
    let (side, before) = (&watching.sides[1], watching.sights.1.as_ref());
    let [inserted, updated, deleted] = leg.changes.each_ref().map(Spool::rows);
    let has_written = inserted + updated + deleted > 0 || before.is_none();
    let Standing::Sound(standing) = side.standing()? else { return Ok(None) };
    let position = match (before.map(|sight| sight.position.clone()), side.log()) {
        _ if side.located.is_file() => Position::File,
        (Some(position), _) if !has_written => position,
        (position, Some(log)) => {
            let earlier = position.as_ref().and_then(seen).cloned().unwrap_or_default();
            let seen = if settles { log::read(side, &log, &earlier, 0)?.0 } else { earlier };
            Position::Log { seen }
        }
        (position, None) => {
            let mut link = side.database().link()?;
            let mut horizon =
                if let Some(Position::Versions(horizon)) = position { horizon } else { Horizon::now(&mut *link)? };
            if settles {
                // The table is locked, so a recent row is ours or has been seen.
                let keys = written_keys(leg, &[Operation::Insert, Operation::Update])?;
                let columns = &side.columns[leg.plan.within.len()..];
                let probe = |keys: Result<Batch>| {
                    keys.map(|keys| Scan::new(&side.table, []).probing(columns, keys.project(1..keys.columns.len())))
                };
                let mut scans = keys.chunks(Scan::MAX_KEYS).take(1).map(probe).collect::<Result<Vec<_>>>()?;
                if keys.rows() > Scan::MAX_KEYS {
                    scans = vec![Scan::new(&side.table, [])];
                }
                horizon.add_own(&mut *link, &scans)?;
            }
            Position::Versions(horizon)
        }
    };
    // Writes that are looked at again are counted then.
    let removed = if leg.plan.removes_rows() { deleted } else { 0 };
    let rows = match () {
        () if settles => (leg.tally.target_rows + inserted).saturating_sub(removed),
        () if before.is_none() && !side.located.is_file() => count(&leg.plan, side)?,
        () => leg.tally.target_rows,
    };
    let print = before.filter(|_| side.located.is_bypassed).map_or_else(|| side.print(&standing), |sight| sight.print);
    Ok(Some(SideWatch { print, columns: side.columns.clone(), position, rows }))
}

#[derive(Default)]
pub struct Acknowledgements(Vec<(Side, i64, Ranges)>);

impl Acknowledgements {
    /// The rows are committed, so a failure here costs only a full comparison next time.
    pub fn send(self, job: &mut Job) {
        for (side, token, seen) in self.0 {
            let sent = log::acknowledge(&side, token, &seen, job.cx.settings.horizon());
            job.cx.warnings.extend(
                sent.err().map(|error| format!("the log of {} could not be pruned: {error}", side.located.label())),
            );
        }
    }
}
