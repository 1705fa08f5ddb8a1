//! Reads both sides at once, each on a thread of its own, and pairs their rows.

use std::iter::{once, repeat_n};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread::Scope;

use super::job::Job;
use super::leg::Leg;
use super::rows::{NewRows, OldRows};
use super::{Normalizer, duplicates, in_place};
use crate::backend::Scan;
use crate::diff::{Check, Difference, diff};
use crate::model::{Batch, Error, Result, Sink};
use crate::plan::Pairing;
use crate::spill::{Batches, Sorter, Spool, SpoolWriter};
use crate::syntax::ast::OnMatch;

/// How far a reader may be ahead, in batches of the usual size.
const BATCHES_AHEAD: usize = 12;

/// The batches that `read` makes on another thread, ending in its error if it has one.
pub(super) fn stream<'scope>(
    scope: &'scope Scope<'scope, '_>,
    read: impl FnOnce(Sink) -> Result<()> + Send + 'scope,
) -> Batches {
    let (sender, receiver) = sync_channel(BATCHES_AHEAD);
    scope.spawn(move || {
        // The receiver is gone only when the statement has failed already.
        let mut send = |batch: Batch| {
            // A batch of long values takes up more places than one.
            let fillers = repeat_n(Batch::default(), (batch.bytes() / (2 * Batch::TARGET_BYTES)).min(BATCHES_AHEAD));
            once(batch).chain(fillers).try_for_each(|batch| sender.send(Ok(batch))).map_err(|_| Error::interrupted())
        };
        read(&mut send).map_err(|error| sender.send(Err(error))).ok();
    });
    Box::new(receiver.into_iter().filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.rows == 0)))
}

pub(super) fn sorted(read: impl FnOnce(Sink) -> Result<()>) -> Result<Spool> {
    let mut sorter = Sorter::default();
    read(&mut |batch| sorter.push(batch))?;
    sorter.finish()
}

impl Job<'_> {
    pub(super) fn pair(&mut self, leg: &mut Leg) -> Result<Difference> {
        if let Some(difference) =
            in_place::relation(leg).map(|source| in_place::pair(leg, &source)).transpose()?.flatten()
        {
            return Ok(difference);
        }
        let database = leg.target.database().clone();
        if leg.source.database().is_some_and(|source| Arc::ptr_eq(source, &database)) {
            // One link cannot serve both threads, and a second one must see what the first sees.
            let may_fork = self.transactions.owns(&database) && database.is_shareable() && !self.is_many();
            if !(may_fork && leg.source.fork()) {
                leg.source.materialize()?;
            }
        }
        let (plan, cancel) = (&leg.plan, self.cx.cancel().clone());
        let normalizer = Normalizer::new(&database, &self.cx.environment);
        let new = NewRows {
            plan,
            source: &leg.source,
            transform: &mut leg.transform,
            tally: &mut leg.tally,
            normalizer,
            keys: leg.source_keys.as_mut(),
            cancel: &cancel,
        };
        let old = OldRows { plan, database: &database, table: leg.existing.as_ref(), cancel: &cancel };
        let (clauses, mut target_rows) = (&plan.statement.clauses, 0);
        let mut read_old = |keys, sink: Sink| {
            let count =
                if let Some(narrowed) = &leg.narrowed { narrowed.read(&old, sink) } else { old.read(keys, sink) };
            count.map(|count| target_rows = count)
        };
        let mut comparison = plan.comparison(false);
        if clauses.on_one_match == Some(OnMatch::Error) && clauses.match_by.is_none() {
            // A key is never NULL, so every pair reaches the rules.
            comparison.checks.push(Check::Unflagged { column: 0 });
        }
        let resolves = plan.resolve_by.is_some() && !plan.statement.both_ways;

        let difference = if resolves || plan.pairing == Pairing::Partner || clauses.on_many_matches.is_some() {
            let mut new = sorted(|sink| new.read(sink))?;
            if resolves {
                new = duplicates::resolve(plan, &new)?;
            }
            if plan.pairing == Pairing::Partner {
                return self.pair_with_partners(leg, &new);
            }
            let mut old = sorted(|sink| read_old(None, sink))?;
            if let Some(rule) = clauses.on_many_matches {
                (new, old) = duplicates::settle_many(plan, rule, &new, &old, &mut leg.tally)?;
            }
            diff(&mut new.batches(), &mut old.batches(), &comparison)?
        } else {
            std::thread::scope(|scope| {
                let (mut new, mut first, mut rows) = (stream(scope, |sink| new.read(sink)), SpoolWriter::default(), 0);
                while plan.probes
                    && rows <= Scan::MAX_KEYS
                    && let Some(batch) = new.next().transpose()?
                {
                    rows += batch.rows;
                    first.push(batch)?;
                }
                let (first, is_small) = (first.finish()?, plan.probes && rows <= Scan::MAX_KEYS);
                let keys = is_small.then(|| first.project(plan.key_places()).to_batch()).transpose()?;
                diff(&mut first.batches().chain(new), &mut stream(scope, |sink| read_old(keys, sink)), &comparison)
            })?
        };
        leg.tally.target_rows = target_rows;
        Ok(difference)
    }
}
