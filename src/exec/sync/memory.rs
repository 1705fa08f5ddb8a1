//! Finds what a sync remembers, and stores it anew in the transaction of its rows.

use std::sync::Arc;

use super::for_each::SEEN_PAIRS;
use super::images::{images, look_up};
use super::job::Job;
use super::leg::Leg;
use crate::backend::{Access, Database};
use crate::exec::catalog::Located;
use crate::exec::tasks::{self, Drain};
use crate::model::{Operation, Result, failure};
use crate::plan::{Pairing, count};
use crate::spill::{Spool, SpoolWriter};
use crate::state::tables::{BASELINE, MARKS, PAGES, READERS, RETRIES, SYNCS, StateTable, TASK_BATCHES, UNDO, WATCHES};
use crate::state::{Journal, Layout, Ledger, Memory, QueueAddress, Record, Store, TaskBatch, UndoRun, ids};
use crate::syntax::ast::{FollowUp, TableKind, TaskMode};

const KEPT_RUNS: usize = 10;
const BULK_ROWS: usize = 20;

impl Job<'_> {
    /// Whether the statement has a memory beside its target's rows.
    pub fn remembers(&self) -> bool {
        let clauses = &self.sync.clauses;
        let needs_one = self.sync.clause("track").is_some()
            || clauses.ids.is_some()
            || clauses.once.is_some()
            || clauses.keep_undo.is_some();
        self.name.is_some() && (self.sync.both_ways || clauses.match_by.is_some() || needs_one)
    }

    fn follow_up(&self) -> Option<&FollowUp> {
        self.sync.clauses.task.as_ref().filter(|task| task.mode != TaskMode::None)
    }

    /// The tables that a run may write.
    pub(super) fn state_tables(&self) -> Vec<&'static StateTable> {
        let (clauses, remembers, queues) = (&self.sync.clauses, self.remembers(), self.follow_up().is_some());
        let has_ledger =
            clauses.has_partners() || clauses.ids.is_some() || clauses.once.is_some() || clauses.for_each.is_some();
        let needs = [
            (&SYNCS, remembers),
            (&BASELINE, remembers && self.sync.both_ways),
            (&MARKS, clauses.track.is_some()),
            (&PAGES, (remembers && has_ledger) || clauses.keeps_images() || clauses.track_changes.is_some()),
            (&WATCHES, clauses.track_changes.is_some()),
            (&READERS, clauses.track_changes == Some(true)),
            (&UNDO, clauses.keep_undo.is_some()),
            (&TASK_BATCHES, queues),
            (&RETRIES, queues),
        ];
        needs.into_iter().filter(|(_, is_needed)| *is_needed).map(|(table, _)| table).collect()
    }

    pub(super) fn state_database(&self, target: &Located) -> Result<Arc<Database>> {
        if target.holds_state() { Ok(target.database().clone()) } else { Ok(self.cx.home()?.database) }
    }

    pub(super) fn store(&mut self, target: &Located) -> Result<&mut Store> {
        let database = self.state_database(target)?;
        Ok(match self.store.take().filter(|store| Arc::ptr_eq(&store.database, &database)) {
            Some(store) => self.store.insert(store),
            None => self.store.insert(Store::open(database)?),
        })
    }

    /// A memory of nothing yet.
    pub(super) fn memory_of(&self, target: &Located) -> Memory {
        Memory::new(self.name.as_deref().unwrap_or(""), self.mandate.clone(), target.state_name())
    }

    /// What the sync remembers of a leg's target, and whether that is stored. It starts afresh if that has to be created.
    pub(super) fn recall(&mut self, leg: &Leg) -> Result<(Memory, bool)> {
        let fresh =
            Memory { key_columns: Some(leg.plan.key_names().join(", ").to_lowercase()), ..self.memory_of(&leg.target) };
        match fresh.stored(self.store(&leg.target)?)?.filter(|_| !leg.plan.creates) {
            Some(stored) if stored.key_columns != fresh.key_columns => Err(failure!(
                "the sync {} was last identified by {}",
                fresh.name,
                stored.key_columns.unwrap_or_default()
            )
            .with_hint(format!("to start afresh with another key: reset sync {} all", fresh.name))),
            Some(stored) => Ok((stored, true)),
            None => Ok((fresh, false)),
        }
    }

    /// The home store is locked only now, as other syncs need it too.
    pub(super) fn begin_state(&mut self, target: &Located) -> Result<()> {
        if !target.holds_state() {
            self.cx.home()?.create()?;
        }
        self.transactions.begin(&self.state_database(target)?, Access::Write)
    }

    /// Comes before the tables are created, which in MySQL commits.
    pub(super) fn forget_created(&mut self, target: &Located) -> Result<()> {
        let created: Vec<_> =
            self.legs.iter().filter(|leg| leg.plan.creates).map(|leg| self.memory_of(&leg.target)).collect();
        for memory in created.iter().filter(|_| self.name.is_some()).collect::<Vec<_>>() {
            if memory.stored(self.store(target)?)?.is_some() {
                self.begin_state(target)?;
                memory.forget(self.store(target)?)?;
            }
        }
        Ok(())
    }

    /// Refuses a `task` clause that could not be carried out.
    pub(super) fn check_task(&self) -> Result<()> {
        let Some(task) = &self.sync.clauses.task else { return Ok(()) };
        tasks::find(self.cx, &task.name.resolve(self.cx)?).map_err(|error| error.at(&task.name.span))?;
        if task.mode == TaskMode::Synchronous {
            self.cx.refuse_in_transaction("a synchronous task")?;
            if !self.cx.settings.synchronous_tasks {
                return Err(failure!("synchronous tasks are off, as the sync would have to wait for each")
                    .with_hint("set synchronous_tasks = true, or use mode database")
                    .at(&task.name.span));
            }
        }
        self.rows_per_task(task).map(drop)
    }

    fn rows_per_task(&self, task: &FollowUp) -> Result<usize> {
        task.size
            .as_ref()
            .map_or(Ok(if task.mode == TaskMode::Bulk { BULK_ROWS } else { 1 }), |size| count(size, 1, self.cx))
    }

    pub(super) fn kept_runs(&self) -> Result<usize> {
        self.sync.clauses.keep_undo.iter().flatten().next().map_or(Ok(KEPT_RUNS), |runs| count(runs, 1, self.cx))
    }

    /// Stores the state of all legs, which have written their changes.
    pub(super) fn remember(&mut self) -> Result<()> {
        let (mut legs, mut run) = (std::mem::take(&mut self.legs), self.started);
        let outcome = (|| {
            for leg in legs.iter().filter(|_| self.sync.clauses.keep_undo.is_some()) {
                let id = self.memory_of(&leg.target).id;
                run = UndoRun::of(self.store(&leg.target)?, id)?.last().map_or(run, |last| run.max(last.run + 1));
            }
            legs.iter_mut().try_for_each(|leg| self.remember_leg(leg, run))
        })();
        self.legs = legs;
        outcome
    }

    fn remember_leg(&mut self, leg: &mut Leg, run: i64) -> Result<()> {
        let (clauses, has_changes) = (&self.sync.clauses, leg.changes.iter().any(|rows| !rows.is_empty()));
        let remembers = self.remembers() && !self.sync.both_ways;
        if !(remembers || clauses.keeps_images() && has_changes) {
            return Ok(());
        }
        self.begin_state(&leg.target)?;
        let images = if has_changes && clauses.keeps_images() { images(leg, false)? } else { Spool::default() };
        let layout = Layout::new(&leg.plan.target, leg.plan.stable_address());
        let batch = (!images.is_empty()).then(|| self.queue(leg, &images, &layout)).transpose()?.flatten();
        if !remembers {
            return Ok(());
        }
        let (memory, mut journal) = (self.recall(leg)?.0, Journal::new());
        memory.keep(self.store(&leg.target)?)?;
        if leg.plan.pairing == Pairing::Partner {
            journal.push(self.save_pairs(leg, memory.id)?);
        } else if clauses.ids.is_some() {
            journal.push(self.keep_ids(leg, memory.id)?);
        }
        journal.extend(clauses.once.as_ref().map(|once| self.note_processed(once, leg, memory.id)).transpose()?);
        let progress = leg.progress.take();
        if let Some(progress) = &progress {
            let (marks, seen) = (progress.after(leg, &mut self.cx.warnings)?, std::mem::take(&mut self.seen_pairs));
            let store = self.store(&leg.target)?;
            if marks != progress.marks {
                marks.save(store)?;
            }
            if leg.tally.is_complete() && !seen.is_empty() {
                journal.push((SEEN_PAIRS.into(), Ledger::open(store, memory.id, SEEN_PAIRS)?.change(store, &seen)?));
            }
        }
        if clauses.keep_undo.is_some() && has_changes {
            let options = match &self.sync.target.kind {
                TableKind::File { options, .. } => Some(self.cx.option_texts(options)?),
                _ => None,
            };
            let images = if options.is_some() { super::images::images(leg, true)? } else { images };
            let (marks, kept) = (progress.map(|progress| progress.marks), self.kept_runs()?);
            let undo =
                UndoRun { sync: memory.id, run, row_count: 0, layout, options, marks, journal: Vec::new(), batch };
            undo.keep(self.store(&leg.target)?, &images, &journal, kept)?;
        }
        Ok(())
    }

    /// Pairs each key that the source brought with the primary key of its row, if it now has one.
    fn keep_ids(&mut self, leg: &mut Leg, memory: i64) -> Result<(String, Spool)> {
        let (plan, table, mut found) = (&leg.plan, &leg.plan.target, SpoolWriter::default());
        let (keys, width) = (leg.source_keys.take().unwrap_or_default().finish()?, plan.identity.len());
        look_up(
            (plan, leg.target.database(), table),
            (&plan.identity, &table.primary_key),
            (&keys, &Vec::from_iter(0..width)),
            |source, row| row.map_or(Ok(()), |row| found.push_from(&[source, row])),
        )?;
        let (names, primary_key) = (plan.key_names(), table.names_of(&table.primary_key));
        let pairs = found.finish()?.sorted(|batch| {
            let sources = ids::of_keys(&names, &batch.project(1 + plan.within.len()..=width));
            Ok(ids::pairs(sources, ids::of_keys(&primary_key, &batch.project(width + 2..batch.columns.len()))))
        })?;
        let deleted =
            if plan.removes_rows() { leg.changes[Operation::Delete as usize].clone() } else { Spool::default() };
        let gone = deleted.sorted(|batch| {
            let sources = ids::of_keys(&names, &batch.project(plan.key_places()));
            Ok(ids::pairs(sources.clone(), sources))
        })?;
        ids::write(self.store(&leg.target)?, memory, &pairs, &gone)
    }

    /// Returns the number of the batch.
    fn queue(&mut self, leg: &Leg, images: &Spool, layout: &Layout) -> Result<Option<i64>> {
        let Some(task) = self.follow_up().filter(|_| !self.cx.dry_run).cloned() else { return Ok(None) };
        let (target, database, horizon) =
            (self.memory_of(&leg.target), self.state_database(&leg.target)?, self.cx.settings.horizon());
        let mut batch = TaskBatch {
            batch: crate::model::time::now(),
            task: tasks::find(self.cx, &task.name.resolve(self.cx)?)?.name,
            mode: task.mode.name().into(),
            name: self.name.clone(),
            target_schema: target.target_schema,
            target: target.target,
            layout: layout.clone(),
            row_count: images.rows(),
            rows_per_task: self.rows_per_task(&task)?,
            next_row: 0,
            finished: None,
        };
        self.announce_queue(&leg.target)?;
        let store = self.store(&leg.target)?;
        // Another machine's clock may be ahead of ours.
        batch.batch = TaskBatch::all(store, true)?.last().map_or(batch.batch, |last| batch.batch.max(last.batch + 1));
        TaskBatch::prune(store, horizon)?;
        batch.tape().write_tape(store, images)?;
        batch.add(store)?;
        let number = batch.batch;
        self.queued.extend((task.mode == TaskMode::Synchronous).then_some((database, batch)));
        Ok(Some(number))
    }

    /// Tells the workers where the queue is, before it has tasks.
    fn announce_queue(&mut self, target: &Located) -> Result<()> {
        let (connection, home) = (&target.connection, self.cx.home()?);
        let is_home = home.database.driver.identity() == connection.database.driver.identity();
        if !target.holds_state() || is_home || !connection.database.driver.is_lasting() {
            return Ok(());
        }
        match self.cx.prelude(connection.recipe.clone(), "its address") {
            Ok(prelude) => {
                let address = QueueAddress::new(&connection.database.driver.location(), &connection.alias, prelude);
                if QueueAddress::find(&mut home.read()?, &[address.id])?
                    .is_none_or(|known| known.prelude != address.prelude)
                {
                    address.announce(&home)?;
                }
                self.cx.filled_queues.push(address);
            }
            Err(error) => self.cx.warnings.push(format!(
                "only \"run tasks\", and no worker, will find the tasks in {}: {error}",
                connection.alias
            )),
        }
        Ok(())
    }

    pub(super) fn run_synchronous_tasks(&mut self) -> Result<()> {
        std::mem::take(&mut self.queued)
            .iter()
            .try_for_each(|(database, batch)| Drain::at_once(self.cx, database, batch))
    }
}
