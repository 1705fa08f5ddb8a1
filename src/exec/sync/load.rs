//! Fills a target that is empty or new while the source is still being read, as there is nothing to pair.
//!
//! Only the plainest inserts come here. If a row fails, all is taken back and the general pipeline names it.

use std::sync::Arc;

use super::job::Job;
use super::leg::Leg;
use super::pairing::stream;
use super::rows::NewRows;
use super::{Normalizer, in_place};
use crate::backend::{Scan, Write};
use crate::diff::{Difference, key};
use crate::model::{Batch, ErrorKind, Family, Operation, Result, Table, TableKind, failure};
use crate::plan::Pairing;
use crate::spill::Sorter;

impl Job<'_> {
    /// Whether the leg is loaded so, if its target turns out to be empty.
    pub(super) fn may_load(&self, leg: &Leg) -> bool {
        let (plan, clauses, database) = (&leg.plan, &leg.plan.statement.clauses, leg.target.database());
        let (target, dialect) = (&plan.target, database.dialect());
        let is_plain = plan.statement.action(Operation::Insert).is_some_and(|insert| {
            insert.set.is_empty() && insert.when.is_none() && insert.logic.is_empty() && insert.limit.is_none()
        });
        let has_rules = ["where", "deleted when", "continue on", "resolve by", "on no match", "within", "add columns"]
            .into_iter()
            .any(|words| plan.statement.clause(words).is_some());
        let takes_any_order = target.kind == TableKind::Table
            && !target.has_triggers
            && target.foreign_keys.iter().all(|key| key.parent != key.child);
        // What MySQL creates, and a new file, would stay after a failure.
        let is_undone = database.driver.exists()
            && !(plan.creates && dialect.commits_on_ddl())
            && self.cx.transaction.is_none()
            && self.cx.running.len() == 1;
        let has_own_link = leg.source.database().is_none_or(|source| !Arc::ptr_eq(source, database))
            || in_place::same_types(leg).is_some();
        (is_plain && !has_rules && takes_any_order && is_undone && has_own_link)
            && (plan.pairing == Pairing::Key && leg.target.holds_state() && leg.narrowed.is_none())
            && (clauses.once.is_none() || plan.creates)
            && !(self.is_cautious
                || self.is_many()
                || self.sync.both_ways
                || self.sync.compare
                || target.fields.iter().any(|field| field.opaque))
    }

    pub(super) fn loads(&self, leg: &Leg) -> Result<bool> {
        let is_empty = |table: &Table| {
            let scan = Scan { limit: Some(1), ..Scan::new(table, leg.plan.identity.clone()) };
            leg.target.database().link()?.spool(&scan).map(|rows| rows.is_empty())
        };
        Ok(self.writes(&leg.target) && self.may_load(leg) && leg.existing.as_ref().map_or(Ok(true), is_empty)?)
    }

    /// For the job's only leg.
    pub(super) fn load(&mut self) -> Result<()> {
        let (target, plan) = (self.legs[0].target.clone(), &mut self.legs[0].plan);
        for column in plan.target.primary_key.clone().into_iter().filter(|_| plan.creates) {
            plan.target.fields[column].nullable = false;
        }
        self.forget_created(&target)?;
        let table = self.define_targets(&target, 0..1)?.remove(0);
        let loaded = self.fill(&table);
        loaded
            .map_err(|error| if error.kind() == ErrorKind::Row { error.of_kind(ErrorKind::Replan) } else { error })?;
        self.legs[0].advance_sequences(&table)
    }

    fn fill(&mut self, table: &Table) -> Result<()> {
        let clauses = &self.sync.clauses;
        let keeps_rows = clauses.keeps_images() || clauses.once.is_some() || clauses.track_changes.is_some();
        let (leg, cancel) = (&mut self.legs[0], self.cx.cancel());
        if let Some(source) =
            in_place::same_types(leg).filter(|_| !keeps_rows && leg.source_keys.is_none() && leg.progress.is_none())
        {
            return in_place::load(leg, &source);
        }
        let (plan, database) = (&leg.plan, leg.target.database());
        if leg.source.database().is_some_and(|source| Arc::ptr_eq(source, database)) {
            leg.source.materialize()?;
        }
        let (columns, places): (Vec<_>, Vec<_>) = plan.written(Operation::Insert).into_iter().unzip();
        // The target would put a number of its own in the place of such a NULL.
        let numbered: Vec<_> = columns
            .iter()
            .zip(&places)
            .filter(|(column, _)| table.fields[**column].automatic)
            .map(|(_, place)| *place)
            .collect();
        // An index is built much faster from rows that are nearly in order. Others wait to be sorted.
        let wants_order = database.dialect().family() != Family::Duckdb;
        let (write, mut kept, mut waiting) = (Write::insert(table, &columns), Sorter::default(), Sorter::default());
        let mut is_in_order = true;
        let normalizer = Normalizer::new(database, &self.cx.environment);
        let new = NewRows {
            plan,
            source: &leg.source,
            transform: &mut leg.transform,
            tally: &mut leg.tally,
            normalizer,
            keys: leg.source_keys.as_mut(),
            cancel,
        };
        let loaded = std::thread::scope(|scope| {
            let batches = stream(scope, |sink| {
                new.read(&mut |batch: Batch| {
                    if !batch.columns[plan.flag_place()].is_all_null()
                        || numbered.iter().any(|place| batch.columns[*place].has_nulls())
                    {
                        return Err(failure!("a row cannot be inserted").of_kind(ErrorKind::Row));
                    }
                    keeps_rows.then(|| kept.push(batch.clone())).transpose()?;
                    is_in_order = is_in_order && (!wants_order || key::looks_ascending(&batch));
                    let values = batch.project(places.iter().copied());
                    if is_in_order { sink(values) } else { waiting.push(batch.project([0]).beside(&values)) }
                })?;
                let rest = std::mem::take(&mut waiting);
                rest.finish_into(&mut |batch| sink(batch.project(1..batch.columns.len())))
            });
            database.link()?.load(&write, batches)
        })?;
        if loaded != leg.tally.source_rows {
            return Err(
                failure!("{} took {loaded} of {} rows", table.name, leg.tally.source_rows).of_kind(ErrorKind::Row)
            );
        }
        let rows = kept.finish()?;
        leg.watching.iter_mut().for_each(|watching| {
            watching.difference = Difference { source_only: rows.clone(), ..Difference::default() }
        });
        (leg.tally.loaded, leg.changes[Operation::Insert as usize]) = (loaded - rows.rows(), rows);
        Ok(())
    }
}
