//! Works off the queued tasks of a database, those of one key in order.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::definition::{Runnable, result};
use super::{Changes, find};
use crate::backend::{Access, Database};
use crate::diff::key;
use crate::exec::output::Rows;
use crate::exec::sync::{Image, describe_key};
use crate::exec::{Context, plain};
use crate::model::time::{self, SECOND};
use crate::model::{Error, Field, Result, TableName};
use crate::spill::Spool;
use crate::state::{QueueAddress, Record, Retry, Store, TaskBatch};

/// The wait after a task's first failure. Each later one is five times as long, up to an hour.
const FIRST_WAIT: i64 = SECOND;
const LONGEST_WAIT: i64 = 3600 * SECOND;

pub fn run_all(cx: &mut Context) -> Result<Rows> {
    cx.refuse_in_transaction("a task")?;
    let mut drain = Drain::default();
    if cx.dry_run {
        plain::skip(cx)?;
    } else {
        for connection in cx.with_state()?.iter().filter(|connection| !connection.read_only) {
            drain.database(cx, &connection.database)?;
        }
    }
    let warning = |first| format!("{} tasks failed, and are listed in tasks@syncql; the first: {first}", drain.failed);
    cx.warnings.extend(drain.first_error.as_ref().map(warning));
    result(drain.done, drain.failed)
}

impl Context {
    /// For a worker: the queue at an address, or else the home store's.
    pub fn work_off(&self, address: Option<&QueueAddress>) -> Result<Drain> {
        let (mut session, mut drain) =
            (self.child(&address.map(|address| address.prelude.clone()).unwrap_or_default())?, Drain::default());
        let database = match address {
            Some(address) => session.catalog.get(&address.alias)?.database.clone(),
            None => self.home()?.database,
        };
        let outcome =
            drain.database(&mut session, &database).and_then(|()| TaskBatch::all(&mut Store::open(database)?, true));
        drain.has_more = !outcome.map_err(|error| Error::new(self.without_secrets(error.message())))?.is_empty();
        Ok(drain)
    }
}

#[derive(Default)]
pub struct Drain {
    pub done: usize,
    pub failed: usize,
    pub first_error: Option<Error>,
    /// Whether a worker has to look again soon.
    pub has_more: bool,
    /// For a statement that waits for its tasks: there is no back-off, and the first failure ends the work.
    is_synchronous: bool,
    /// The keys of the tasks that have to run before any later one with such a key.
    blocked: HashSet<Vec<u8>>,
}

/// A batch that is being worked off.
struct Open {
    batch: TaskBatch,
    fields: Vec<Field>,
    images: Spool,
    runnable: Result<Runnable>,
}

impl Drain {
    /// Runs the tasks of a batch that was just committed, after the earlier ones of its table.
    pub fn at_once(cx: &mut Context, database: &Arc<Database>, batch: &TaskBatch) -> Result<()> {
        let (mut drain, table) = (Self { is_synchronous: true, ..Self::default() }, batch.table_name());
        let lock = TaskBatch::lock_of(&table);
        // A task's own sync may queue tasks for the table whose queue is being worked off.
        let is_nested = cx.held.contains(&(database.driver.identity(), lock));
        let _hold =
            (!is_nested).then(|| database.hold(lock, "the run of the earlier tasks", cx.cancel())).transpose()?;
        let is_wanted = |other: &TaskBatch| {
            other.batch == batch.batch || (!is_nested && other.batch < batch.batch && other.task == batch.task)
        };
        drain.table(cx, database, &table, &is_wanted)
    }

    /// Leaves out the tables whose tasks another session is running.
    pub fn database(&mut self, cx: &mut Context, database: &Arc<Database>) -> Result<()> {
        let open = TaskBatch::all(&mut Store::open(database.clone())?, true)?;
        for table in BTreeSet::from_iter(open.iter().map(TaskBatch::table_name)) {
            let lock = TaskBatch::lock_of(&table);
            if !cx.held.contains(&(database.driver.identity(), lock))
                && let Some(_hold) = database.try_hold(lock)?
            {
                self.table(cx, database, &table, &|_| true)?;
            }
        }
        Ok(())
    }

    fn table(
        &mut self,
        cx: &mut Context,
        database: &Arc<Database>,
        table: &TableName,
        is_wanted: &dyn Fn(&TaskBatch) -> bool,
    ) -> Result<()> {
        let (store, mut batches) = (&mut Store::open(database.clone())?, Vec::new());
        for batch in
            TaskBatch::all(store, true)?.into_iter().filter(|batch| batch.table_name() == *table && is_wanted(batch))
        {
            batches.push((
                batch.retries(store)?.into_iter().filter(|retry| retry.due.is_some()).collect::<Vec<_>>(),
                batch,
            ));
        }
        // Those that have never failed wait only for those that have.
        let mut failed = batches.iter().flat_map(|(retries, _)| retries).filter(|retry| retry.attempts > 0).peekable();
        let is_backing_off = failed.peek().is_some() && failed.all(|retry| !self.is_due(retry));
        if is_backing_off && batches.iter().all(|(_, batch)| batch.next_row == batch.row_count) {
            return Ok(());
        }
        self.blocked.clear();
        cx.held.push((database.driver.identity(), TaskBatch::lock_of(table)));
        let outcome = batches.into_iter().try_for_each(|(retries, batch)| {
            let open = Open {
                fields: batch.layout.fields(database.find(table).ok().flatten().as_ref()),
                images: batch.tape().read_tape(store, batch.row_count)?,
                runnable: find(cx, &batch.task).and_then(|task| Runnable::new(cx, &task)),
                batch,
            };
            self.batch(cx, store, open, retries)
        });
        cx.held.pop();
        outcome
    }

    fn is_due(&self, retry: &Retry) -> bool {
        self.is_synchronous || retry.due.is_some_and(|due| due <= time::now())
    }

    fn batch(&mut self, cx: &mut Context, store: &mut Store, mut open: Open, retries: Vec<Retry>) -> Result<()> {
        let (database, id, mut has_waiting) = (store.database.clone(), open.batch.batch, false);
        let fresh = (open.batch.next_row..open.batch.row_count).step_by(open.batch.rows_per_task);
        let fresh = fresh.map(|first_row| Retry { batch: id, first_row, due: Some(0), ..Retry::default() });
        for mut task in retries.into_iter().chain(fresh) {
            cx.cancel().check()?;
            let (rows, attempts) = (open.batch.rows_from(task.first_row), task.attempts);
            let (is_fresh, outcome) = (rows.start >= open.batch.next_row, self.attempt(cx, &open, &mut task)?);
            let is_done = matches!(outcome, Some(Ok(())));
            has_waiting |= !is_done && task.due.is_some();
            database.within(Access::Write, || {
                match (is_fresh, is_done) {
                    (false, true) => task.remove(store)?,
                    (_, false) if is_fresh || task.attempts > attempts => task.save(store)?,
                    _ => {}
                }
                if is_fresh { open.batch.advance(store, rows.end) } else { Ok(()) }
            })?;
            if let Some(Err(error)) = outcome.filter(|_| self.is_synchronous) {
                return Err(
                    error.with_hint("the rows are committed, and the tasks that have not run stay queued: run tasks")
                );
            }
        }
        if has_waiting { Ok(()) } else { database.within(Access::Write, || open.batch.finish(store)) }
    }

    /// Runs a task unless it has to wait, and notes in it when to try again.
    fn attempt(&mut self, cx: &mut Context, open: &Open, task: &mut Retry) -> Result<Option<Result<()>>> {
        let (images, columns) = (open.images.slice(open.batch.rows_from(task.first_row)), &open.batch.layout.key);
        let keys =
            images.to_vec(|batch, row| Ok(key::of(columns.iter().map(|i| Image::new(batch, row).latest(*i)))))?;
        if !self.is_due(task) || keys.iter().any(|key| self.blocked.contains(key)) {
            task.due = task.due.map(|due| due.max(open.batch.batch));
            self.blocked.extend(keys);
            return Ok(None);
        }
        let runnable = open.runnable.as_ref().map_err(Error::clone);
        let outcome = runnable
            .clone()
            .and_then(|runnable| runnable.run(Changes::of_images(cx, &open.fields, &images)?, &mut cx.warnings));
        let Err(error) = outcome else {
            self.done += 1;
            return Ok(Some(Ok(())));
        };
        cx.cancel().check()?;
        let first = images.slice(0..1).to_batch()?;
        let key =
            describe_key(columns.iter().map(|i| (open.fields[*i].name.as_str(), Image::new(&first, 0).latest(*i))));
        let more = if keys.len() > 1 { format!(" and {} more", keys.len() - 1) } else { String::new() };
        let error = Error::new(cx.without_secrets(&error.with_its_hint()))
            .context(format!("the task {}, for {key}{more}", open.batch.task));
        let wait =
            if self.is_synchronous { 0 } else { FIRST_WAIT.saturating_mul(5i64.saturating_pow(task.attempts as u32)) };
        (task.attempts, task.error) = (task.attempts + 1, Some(error.to_string()));
        let may_retry = task.attempts < runnable.map_or(cx.settings.task_attempts, Runnable::attempts);
        task.due = may_retry.then(|| time::now() + wait.min(LONGEST_WAIT));
        self.blocked.extend(keys.into_iter().filter(|_| may_retry));
        self.failed += 1;
        self.first_error.get_or_insert(error.clone());
        Ok(Some(Err(error)))
    }
}
