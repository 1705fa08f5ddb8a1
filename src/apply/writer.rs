//! Carries out steps, and finds the row when one fails.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::constraints::contested_uniques;
use super::step::Step;
use super::{Changes, Release};
use crate::backend::{Database, Write};
use crate::model::{Batch, Error, ErrorKind, Meter, Operation, Result, Table, failure};
use crate::plan::{Pairing, Plan};
use crate::spill::Spool;
use crate::syntax::ast::Timing;

/// With cheap savepoints, a step in which rows may fail is written this many rows at a time.
const CAUTIOUS_ROWS: usize = 4096;

static SAVEPOINTS: AtomicUsize = AtomicUsize::new(0);

/// A row of a step.
pub struct Place<'a> {
    pub table: usize,
    pub operation: Operation,
    pub batch: &'a Batch,
    pub row: usize,
}

pub trait Hooks {
    fn run_logic(&mut self, timing: Timing, place: &Place) -> Result<()>;

    /// Leaves a failed row out, or fails the statement.
    fn reject(&mut self, place: &Place, error: Error) -> Result<()>;
}

pub struct Writer<'a> {
    pub database: &'a Database,
    pub tables: &'a [Changes<'a>],
    /// The tables as they now are, with the plans' columns in the plans' order.
    pub targets: &'a [Table],
    pub hooks: &'a mut dyn Hooks,
    pub meter: &'a Meter,
    /// Whether a row may fail without failing the statement.
    pub is_tolerant: bool,
    pub release: Release,
    /// Set instead of blaming a row that another way of releasing values may yet get through.
    pub retry_with: Option<Release>,
    /// For each table paired by partners: the inserted rows, with the primary keys that they got.
    pub inserted: Vec<Vec<Spool>>,
}

impl Writer<'_> {
    pub fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            if self.has_logic(step) {
                step.rows.each_row(|batch, row| self.write_with_logic(step, batch, row))?;
                continue;
            }
            let is_cheap = self.database.link()?.has_cheap_savepoints();
            let rows = if self.is_tolerant && !is_cheap { self.screened(step)? } else { step.rows.clone() };
            let size = if self.is_tolerant && is_cheap { CAUTIOUS_ROWS } else { usize::MAX };
            for start in (0..rows.rows()).step_by(size) {
                self.write_or_bisect(step, &rows.slice(start..start.saturating_add(size)))?;
            }
        }
        Ok(())
    }

    fn has_logic(&self, step: &Step) -> bool {
        let action = self.tables[step.table].plan.statement.action(step.operation);
        !step.is_auxiliary && action.is_some_and(|action| !action.logic.is_empty())
    }

    /// Each savepoint costs round trips or, in SQLite, copies of pages. So it pays to try first without any.
    pub fn may_run_at_one_go(&self, steps: &[Step]) -> Result<bool> {
        let is_plain = !self.is_tolerant && !steps.iter().any(|step| self.has_logic(step));
        Ok(is_plain && self.database.link()?.has_cheap_savepoints())
    }

    /// Unlike [`Self::run`], it does not find the row that fails.
    pub fn run_at_one_go(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let inserted = self.write(step, &step.rows)?;
            self.inserted[step.table].extend(inserted);
        }
        Ok(())
    }

    /// Does `work` under a savepoint, which is taken back if a row makes it fail.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<Result<T>> {
        // Logic may run a sync of its own on this link, so the name has to be new.
        let number = SAVEPOINTS.fetch_add(1, Ordering::Relaxed);
        self.database.link()?.savepoint(number)?;
        let outcome = work(self);
        match outcome {
            Err(error) if error.kind() != ErrorKind::Row => Err(error),
            outcome => match (self.database.link()?.end_savepoint(number, outcome.is_ok()), outcome) {
                (Ok(()), outcome) => Ok(outcome),
                // In SQLite, a trigger may end the whole transaction.
                (Err(error), Err(cause)) => Err(error.of_kind(ErrorKind::Failed).context(cause)),
                (Err(error), Ok(_)) => Err(error),
            },
        }
    }

    fn screened(&mut self, step: &Step) -> Result<Spool> {
        let columns: Vec<_> = step.columns.iter().map(|(column, _)| *column).collect();
        if columns.is_empty() || step.is_auxiliary {
            return Ok(step.rows.clone());
        }
        let values = step.rows.project(step.columns.iter().map(|(_, place)| *place));
        let failing = self.database.link()?.screen(&Write::insert(&self.targets[step.table], &columns), &values)?;
        for (position, cause) in &failing {
            self.blame(
                step,
                &step.rows.slice(*position..position + 1).to_batch()?,
                0,
                Error::new(cause).of_kind(ErrorKind::Row),
            )?;
        }
        let is_fine = |position: usize| failing.binary_search_by_key(&position, |(own, _)| *own).is_err();
        if failing.is_empty() { Ok(step.rows.clone()) } else { step.rows.filter(|_, _, position| is_fine(position)) }
    }

    fn write_or_bisect(&mut self, step: &Step, rows: &Spool) -> Result<()> {
        match self.attempt(|writer| writer.write(step, rows))? {
            Ok(inserted) => self.inserted[step.table].extend(inserted),
            Err(error) if rows.rows() == 1 || self.wants_retry(step, &error) => {
                self.blame(step, &rows.slice(0..1).to_batch()?, 0, error)?
            }
            Err(_) => {
                let half = rows.rows() / 2;
                self.write_or_bisect(step, &rows.slice(0..half))?;
                self.write_or_bisect(step, &rows.slice(half..rows.rows()))?;
            }
        }
        Ok(())
    }

    fn write_with_logic(&mut self, step: &Step, batch: &Batch, row: usize) -> Result<()> {
        let place = Place { table: step.table, operation: step.operation, batch, row };
        let work = |writer: &mut Self| {
            writer.hooks.run_logic(Timing::Before, &place)?;
            writer.hooks.run_logic(Timing::Instead, &place)?;
            let inserted = writer.write(step, &Spool::of(batch.take(&[row]))?)?;
            writer.hooks.run_logic(Timing::After, &place).map(|()| inserted)
        };
        match if self.is_tolerant { self.attempt(work)? } else { work(self) } {
            Ok(inserted) => self.inserted[step.table].extend(inserted),
            Err(error) => self.blame(step, batch, row, error)?,
        }
        Ok(())
    }

    fn wants_retry(&mut self, step: &Step, error: &Error) -> bool {
        let (plan, message) = (self.tables[step.table].plan, error.message().to_lowercase());
        let is_duplicate = ["unique", "duplicate"].iter().any(|word| message.contains(word));
        let may_free = !contested_uniques(plan).is_empty() && !self.tables[step.table].of(Operation::Update).is_empty();
        self.retry_with = match self.release {
            Release::Wanted | Release::All if step.is_auxiliary && may_free && step.operation == Operation::Update => {
                Some(Release::Reinsert)
            }
            Release::Wanted if is_duplicate && may_free => Some(Release::All),
            _ => None,
        };
        self.retry_with.is_some()
    }

    fn blame(&mut self, step: &Step, batch: &Batch, row: usize, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Row && self.wants_retry(step, &error) {
            return Err(error);
        }
        self.hooks.reject(&Place { table: step.table, operation: step.operation, batch, row }, error)
    }

    /// Returns the rows with their new primary keys, where those have to be remembered.
    fn write(&mut self, step: &Step, rows: &Spool) -> Result<Option<Spool>> {
        let plan: &Plan = self.tables[step.table].plan;
        let Some(operation) =
            step.write.filter(|write| *write != Operation::Update || step.columns.len() + step.defaults.len() > 0)
        else {
            return Ok(None);
        };
        let (table, address) = step
            .address(plan, &self.targets[step.table])
            .ok_or_else(|| failure!("a new row cannot be found again to complete it"))?;
        let (values, meter) =
            (rows.project(step.columns.iter().chain(&address).map(|(_, place)| *place)), self.meter.clone());
        let values = values.view(move |batch| {
            meter.advance(batch.rows);
            batch
        });
        let [columns, address] =
            [&step.columns, &address].map(|list| list.iter().map(|(column, _)| *column).collect::<Vec<_>>());
        let write = Write { table: &table, operation, columns: &columns, defaults: &step.defaults, address: &address };
        let mut link = self.database.link()?;
        let clauses = &plan.statement.clauses;
        if step.operation != Operation::Insert
            || step.is_auxiliary
            || plan.pairing != Pairing::Partner
            || (clauses.name.is_none() && !clauses.keeps_images())
        {
            return link.write_all(&write, &values).map(|()| None);
        }
        let (keys, mut start) = (link.insert_returning(&write, &values, &plan.identity)?, 0);
        if keys.rows() != rows.rows() {
            return Err(failure!(
                "{} took {} of {} new rows, so they cannot be paired",
                table.name,
                keys.rows(),
                rows.rows()
            ));
        }
        let with_keys = rows.map(|batch| {
            start += batch.rows;
            Ok(batch.project(0..plan.new_width()).beside(&keys.slice(start - batch.rows..start).to_batch()?))
        });
        with_keys.map(Some)
    }
}
