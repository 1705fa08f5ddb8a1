//! Counts the rows of one leg that are not written, and keeps the rejected ones within their allowance.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::model::{Batch, Error, ErrorKind, Operation, Result, Value};
use crate::plan::Plan;
use crate::state::{Entry, key_text};

/// How many rows may fail in the whole statement, and how many have.
#[derive(Clone, Default)]
pub(super) struct Allowance {
    pub limit: usize,
    used: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub label: String,
    pub allowance: Allowance,
    pub source_rows: usize,
    pub target_rows: usize,
    pub unchanged: usize,
    pub skipped: usize,
    pub deferred: usize,
    pub rejected: Vec<Entry>,
    /// A rejected row's partner cannot be told, so nothing may be deleted.
    pub has_unknown_key: bool,
}

/// A key as messages show it.
pub(super) fn describe_key<'a>(key: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> String {
    key.into_iter().map(|(name, value)| format!("{name} = {}", value.quoted())).collect::<Vec<_>>().join(", ")
}

impl Tally {
    /// Leaves a row out if it may fail; else fails the statement, naming it.
    pub fn reject(&mut self, plan: &Plan, operation: Operation, batch: &Batch, row: usize, error: Error) -> Result<()> {
        let key = plan.key_of(batch, row);
        let is_of_row = error.kind() == ErrorKind::Row;
        if is_of_row && self.allowance.used.fetch_add(1, Ordering::Relaxed) < self.allowance.limit {
            let (target, message) = (self.label.clone(), error.message().into());
            self.rejected.push(Entry {
                target,
                status: "rejected",
                key: key_text(key),
                row: plan.row_as_json(operation, batch, row),
                message,
            });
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
