//! `undo sync`: a sync from the stored rows to their table, in which a row that did not exist is a tombstone.

use std::sync::Arc;

use super::images::Image;
use super::job::Job;
use super::leg::Leg;
use super::report;
use super::tally::describe_key;
use crate::apply::parents_first;
use crate::backend::file::{FileDriver, Options};
use crate::diff::key;
use crate::exec::Context;
use crate::exec::catalog::{Connection, Located};
use crate::exec::output::Rows;
use crate::exec::source::Source;
use crate::model::{Error, Field, Operation, Result, Type, Value, bail, failure};
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::state::{Memory, Record, Store, TaskBatch, UndoRun};
use crate::syntax::ast::{Assignment, Path, Statement};
use crate::syntax::{Sql, parse};

const IS_GONE: &str = "syncql_is_gone";

/// The latest run of a name that changed something, for each of its targets.
fn latest(cx: &Context, name: &str) -> Result<Vec<(Connection, Memory, UndoRun)>> {
    let mut found = Vec::new();
    for (connection, memory) in cx.memories(Some(name))? {
        let last = UndoRun::of(&mut Store::open(connection.database.clone())?, memory.id)?.pop();
        found.extend(last.map(|run| (connection, memory, run)));
    }
    let newest = found.iter().map(|(.., run)| run.run).max();
    found.retain(|(.., run)| Some(run.run) == newest);
    if found.is_empty() {
        return Err(failure!("the sync \"{name}\" has no run to undo")
            .with_hint("its target has to be attached, and it needs the clause: keep undo"));
    }
    Ok(found)
}

fn target_of(cx: &Context, (connection, memory, run): &(Connection, Memory, UndoRun)) -> Result<Located> {
    let Some(texts) = &run.options else {
        return Ok(Located::new(connection.clone(), memory.table_name()));
    };
    let mut options = Options::default();
    texts.iter().try_for_each(|(name, text)| options.set(name, Value::Text(text)))?;
    let driver = FileDriver::new(&memory.target, &options, &cx.environment)?;
    Ok(Located::new(Connection::new("", Arc::new(driver)), memory.table_name()))
}

/// The rows as the run left them, and as they were before it. Each ends in whether there is no such row.
fn states(run: &UndoRun, images: &Spool) -> Result<[Spool; 2]> {
    let (width, key) = (run.layout.columns.len(), &run.layout.key);
    let keyed = images.sorted(|batch| {
        let batch = batch.filter(|row| Image::new(&batch, row).effect().is_some());
        let keys: Vec<_> =
            (0..batch.rows).map(|row| key::of(key.iter().map(|i| Image::new(&batch, row).latest(*i)))).collect();
        Ok(crate::model::Batch::new([keys.iter().map(|key| Value::Bytes(key)).collect()]).beside(&batch))
    })?;
    let (mut next, mut previous, [mut left, mut found]) =
        (Cursor::new(&keyed)?, None::<Vec<u8>>, <[SpoolWriter; 2]>::default());
    for batch in keyed.batches() {
        let batch = batch?;
        let images = batch.project(1..batch.columns.len());
        for row in 0..batch.rows {
            // A key may have been deleted and then inserted again.
            let (own, image) = (batch.columns[0].bytes(row), Image::new(&images, row));
            let (is_inserted, is_deleted) =
                (image.effect() == Some(Operation::Insert), image.effect() == Some(Operation::Delete));
            let state = |is_before: bool, is_gone: bool| {
                let value = |i| match (is_gone, is_before) {
                    (true, _) => key.contains(&i).then(|| image.latest(i)).into(),
                    (false, true) => image.before(i),
                    (false, false) => image.after(i),
                };
                (0..width).map(value).chain([Value::Bool(is_gone)]).collect::<Vec<_>>()
            };
            next.advance()?;
            if next.key() != Some(own) {
                left.push_row(&state(false, is_deleted))?;
            }
            if previous.as_deref() != Some(own) {
                found.push_row(&state(true, is_inserted))?;
            }
            own.clone_into(previous.get_or_insert_default());
        }
    }
    Ok([left.finish()?, found.finish()?])
}

pub fn undo(cx: &mut Context, name: &Sql, is_forced: bool) -> Result<Rows> {
    let text = format!("sync t to t with insert or update or delete deleted when {IS_GONE}");
    let Statement::Sync(statement) = parse(&Sql::new(&text, 0))? else { unreachable!("this is a sync") };
    let mut job = Job::new(cx, &statement);
    job.name = Some(name.resolve(job.cx)?);
    job.undo(is_forced).map_err(|error| error.unplaced().at(&name.span))
}

impl Job<'_> {
    fn undo(&mut self, is_forced: bool) -> Result<Rows> {
        let name = self.name.clone().unwrap_or_default();
        let runs = latest(self.cx, &name)?;
        let (target, database) = (target_of(self.cx, &runs[0])?, runs[0].0.database.clone());
        self.mandate.clone_from(&runs[0].1.mandate);
        for (_, memory, _) in runs.iter().filter(|(.., run)| run.batch.is_some() && !self.cx.dry_run) {
            self.holds.push(database.hold(
                TaskBatch::lock_of(&memory.table_name()),
                "the run of its tasks",
                self.cx.cancel(),
            )?);
        }
        self.begin(&target)?;
        if latest(self.cx, &name)?[0].2.run != runs[0].2.run {
            bail!("the sync ran, or was undone, while this statement waited for it");
        }
        let mut legs = Vec::new();
        for (_, memory, run) in &runs {
            let target = Located { name: memory.table_name(), ..target.clone() };
            let [left, found] = states(run, &run.images(self.store(&target)?)?)?;
            if !is_forced {
                refuse_changes(&self.leg_to(&target, run, left)?, &name)?;
            }
            legs.push(Some(self.leg_to(&target, run, found)?));
        }
        let order = parents_first(&legs.iter().flatten().map(|leg| &leg.plan.target).collect::<Vec<_>>());
        self.legs = order.into_iter().filter_map(|index| legs[index].take()).collect();
        let in_the_way =
            |error: Error| error.context("cannot undo").with_hint("rows that were written since are in the way");
        self.write(&target, 0..self.legs.len()).map_err(in_the_way)?;
        if self.writes(&target) {
            self.begin_state(&target)?;
            let store = self.store(&target)?;
            for (.., run) in &runs {
                run.restore_state(store)?;
                let batch = run.batch.map(|batch| TaskBatch::find(store, &[batch])).transpose()?.flatten();
                batch.filter(|batch| batch.finished.is_none()).map_or(Ok(()), |mut batch| batch.finish(store))?;
            }
            self.commit(&target)?;
        }
        report::result(self)
    }

    /// The changes that would bring these rows of the target into that state.
    fn leg_to(&mut self, target: &Located, run: &UndoRun, rows: Spool) -> Result<Leg> {
        let (table, mut statement) = (target.table()?, self.sync.clone());
        let mut fields = run.layout.fields(Some(&table));
        statement.clauses.key = run.layout.key.iter().map(|i| Path::of(&fields[*i].name)).collect();
        // Only `map` lets a sync update a primary key.
        let is_restored = |name: &&String| {
            fields.iter().enumerate().any(|(i, field)| field.name == **name && !run.layout.key.contains(&i))
        };
        for name in table.names_of(&table.primary_key).iter().filter(is_restored).map(|name| Path::of(name)) {
            statement.clauses.map.push(Assignment { value: name.last().clone(), name });
        }
        fields.push(Field::new(IS_GONE, Type::Bool));
        let mut leg = self.open_leg(statement, Source::of_rows(fields, rows), target.clone(), None)?;
        let difference = self.pair(&mut leg)?;
        self.apply_rules(&mut leg, difference).map(|()| leg)
    }
}

fn refuse_changes(leg: &Leg, name: &str) -> Result<()> {
    let count: usize = leg.changes.iter().map(Spool::rows).sum();
    let Some(rows) = leg.changes.iter().find(|rows| !rows.is_empty()) else { return Ok(()) };
    let (first, more) =
        (rows.slice(0..1).to_batch()?, if count > 1 { format!(", as were {} more", count - 1) } else { String::new() });
    Err(failure!(
        "{}: the row {} was changed since that run{more}; nothing was undone",
        leg.tally.label,
        describe_key(leg.plan.key_of(&first, 0))
    )
    .with_hint(format!("to overwrite those changes: undo sync {name} force")))
}
