//! Counts the rows of one leg that are not written, and keeps the rejected ones within their allowance.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::diff::key;
use crate::model::{Batch, Error, ErrorKind, Meter, Operation, Result, Value};
use crate::plan::Plan;
use crate::spill::{Spool, SpoolWriter};
use crate::state::{Entry, key_text};

/// How many rows may fail in the whole statement, and how many have.
#[derive(Clone, Default)]
pub(super) struct Allowance {
    pub limit: usize,
    used: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn left(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Ordering::Relaxed))
    }

    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub label: String,
    pub allowance: Allowance,
    pub meter: Meter,
    pub source_rows: usize,
    pub target_rows: usize,
    /// Inserted rows that were not kept as changes.
    pub loaded: usize,
    pub unchanged: usize,
    pub skipped: usize,
    pub deferred: usize,
    pub rejected: usize,
    pub first_rejected: Option<Entry>,
    /// For `entries@syncql`.
    pub entries: SpoolWriter,
    /// The lowest tracked value of a row that has to come again, encoded.
    pub held_back: Option<Vec<u8>>,
    /// Under `track changes`: the encoded keys of those rows.
    pub held_keys: SpoolWriter,
    /// A rejected row's partner cannot be told, so nothing may be deleted.
    pub has_unknown_key: bool,
}

/// A key as messages show it.
pub fn describe_key<'a>(key: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> String {
    key.into_iter().map(|(name, value)| format!("{name} = {}", value.quoted())).collect::<Vec<_>>().join(", ")
}

impl Tally {
    pub fn is_complete(&self) -> bool {
        self.deferred + self.rejected == 0
    }

    pub fn list(
        &mut self,
        plan: &Plan,
        status: &'static str,
        (operation, batch, row): (Operation, &Batch, usize),
        message: &str,
    ) -> Result<()> {
        let (key, values) = (key_text(plan.key_of(batch, row)), plan.row_as_json(operation, batch, row));
        let entry = Entry { target: self.label.clone(), status, key, row: values, message: message.into() };
        entry.push_to(&mut self.entries)?;
        self.first_rejected = self.first_rejected.take().or((status == "rejected").then_some(entry));
        Ok(())
    }

    /// Makes sure that the next run reads a row again.
    fn hold_back(&mut self, plan: &Plan, batch: &Batch, row: usize) -> Result<()> {
        if let Some(value) = plan.tracked_place().map(|place| batch.get(row, place)).filter(|value| !value.is_null()) {
            self.held_back = self.held_back.take().into_iter().chain([key::of([value])]).min();
        }
        plan.statement.clauses.track_changes.map_or(Ok(()), |_| self.held_keys.push_row(&[batch.get(row, 0)]))
    }

    pub fn defer(&mut self, plan: &Plan, changes: &Spool) -> Result<()> {
        self.deferred += changes.rows();
        plan.statement
            .clause("track")
            .map_or(Ok(()), |_| changes.each_row(|batch, row| self.hold_back(plan, batch, row)))
    }

    /// Leaves a row out if it may fail; else fails the statement, naming it.
    pub fn reject(&mut self, plan: &Plan, operation: Operation, batch: &Batch, row: usize, error: Error) -> Result<()> {
        let key = plan.key_of(batch, row);
        let is_of_row = error.kind() == ErrorKind::Row;
        if is_of_row && self.allowance.used.fetch_add(1, Ordering::Relaxed) < self.allowance.limit {
            self.rejected += 1;
            self.hold_back(plan, batch, row)?;
            self.list(plan, "rejected", (operation, batch, row), error.message())?;
            return Ok(());
        }
        let error = error.context(format!("{}, row {}", self.label, describe_key(key)));
        Err(match self.allowance.limit {
            _ if !is_of_row => error,
            0 => error.of_kind(ErrorKind::Failed),
            limit => error.of_kind(ErrorKind::Failed).context(format!("more rows failed than the {limit} that may")),
        })
    }
}
