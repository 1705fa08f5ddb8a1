//! The follow-up tasks of one database. Those that one run queued for one table are a batch: the changed rows on
//! a tape, and how far they have been worked off.

use serde::{Deserialize, Serialize};

use super::book::number_for;
use super::tables::{RETRIES, StateTable, TASK_BATCHES};
use super::{Book, Layout, Record, Store};
use crate::backend::{Filter, Test};
use crate::model::{Result, TableName, time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskBatch {
    /// Greater for each later one.
    pub batch: i64,
    pub task: String,
    pub mode: String,
    pub name: Option<String>,
    pub target_schema: Option<String>,
    pub target: String,
    pub layout: Layout,
    pub row_count: usize,
    pub rows_per_task: usize,
    /// The tasks for the rows before this one are done, unless they are among the retries.
    pub next_row: usize,
    /// When the last of its tasks was done or given up.
    pub finished: Option<i64>,
}

/// A task that failed, or waits for an earlier one with the same key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Retry {
    pub batch: i64,
    pub first_row: usize,
    pub attempts: usize,
    /// None once it is given up.
    pub due: Option<i64>,
    pub error: Option<String>,
}

impl Record for TaskBatch {
    fn table() -> &'static StateTable {
        &TASK_BATCHES
    }
}

impl Record for Retry {
    fn table() -> &'static StateTable {
        &RETRIES
    }
}

impl TaskBatch {
    /// Oldest first.
    pub fn all(store: &mut Store, only_open: bool) -> Result<Vec<Self>> {
        let is_open = Filter::new(TASK_BATCHES.position("finished"), Test::Null);
        let mut batches = if only_open { Self::load_where(store, is_open) } else { Self::load(store, &[]) }?;
        batches.sort_by_key(|batch| batch.batch);
        Ok(batches)
    }

    pub fn table_name(&self) -> TableName {
        TableName { schema: self.target_schema.clone(), name: self.target.clone() }
    }

    /// Whoever runs or withdraws the tasks of a table holds this, which keeps them in order.
    pub fn lock_of(table: &TableName) -> i64 {
        number_for(&("tasks", &table.schema, &table.name))
    }

    pub fn tape(&self) -> Book {
        Book { owner: self.batch, number: -1 }
    }

    /// The rows of the task that starts at `first_row`.
    pub fn rows_from(&self, first_row: usize) -> std::ops::Range<usize> {
        first_row..self.row_count.min(first_row.saturating_add(self.rows_per_task))
    }

    pub fn retries(&self, store: &mut Store) -> Result<Vec<Retry>> {
        let mut retries = Retry::load(store, &[self.batch])?;
        retries.sort_by_key(|retry| retry.first_row);
        Ok(retries)
    }

    pub fn advance(&mut self, store: &mut Store, next_row: usize) -> Result<()> {
        self.next_row = next_row;
        let sql = format!("update {} set next_row = {next_row} where batch = {}", TASK_BATCHES.name, self.batch);
        store.database.link()?.execute(&sql, &[])
    }

    /// Drops its rows, and withdraws the tasks that are still queued.
    pub fn finish(&mut self, store: &mut Store) -> Result<()> {
        for retry in self.retries(store)?.into_iter().filter(|retry| retry.due.is_some()) {
            Retry { due: None, error: Some("withdrawn by undo".into()), ..retry }.save(store)?;
        }
        (self.row_count, self.finished) = (self.next_row, Some(time::now()));
        self.tape().remove(store)?;
        self.save(store)
    }

    /// Drops the batches that were finished before this time.
    pub fn prune(store: &mut Store, before: i64) -> Result<()> {
        if store.has(&RETRIES)? && store.has(&TASK_BATCHES)? {
            let old = format!("batch in (select batch from {} where finished < {before})", TASK_BATCHES.name);
            store.delete_where(&RETRIES, &old)?;
        }
        store.delete_where(&TASK_BATCHES, &format!("finished < {before}"))
    }
}
