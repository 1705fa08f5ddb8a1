//! Stores tasks in the home store, and runs one on some changes.

use super::Changes;
use crate::exec::output::{Discard, Rows};
use crate::exec::{Context, plain};
use crate::model::{Error, Result, Type, Value, failure};
use crate::state::{Record, TaskDefinition};
use crate::syntax::ast::{Block, TableRef};
use crate::syntax::{Sql, parse_block};

fn stored(cx: &Context, name: &str) -> Result<Option<TaskDefinition>> {
    let id = TaskDefinition::id_of(name);
    match cx.unsaved_tasks.iter().rfind(|task| task.id == id) {
        Some(task) => Ok(Some(task.clone())),
        None => TaskDefinition::find(&mut cx.home()?.read()?, &[id]),
    }
}

pub fn find(cx: &Context, name: &str) -> Result<TaskDefinition> {
    stored(cx, name)?.ok_or_else(|| {
        let known = cx.home().and_then(|home| TaskDefinition::load(&mut home.read()?, &[])).unwrap_or_default();
        failure!("there is no task \"{name}\"")
            .with_hint(format!("create task {name} as …"))
            .suggesting(name, known.iter().map(|task| task.name.as_str()))
    })
}

pub fn create(cx: &mut Context, name: &Sql, replaces: bool, body: &Block) -> Result<()> {
    let name = name.resolve(cx)?;
    if !replaces && stored(cx, &name)?.is_some() {
        return Err(failure!("the task \"{name}\" exists already").with_hint("create or replace task …"));
    }
    let prelude = cx.prelude_of(body, "the task")?;
    let task = TaskDefinition { id: TaskDefinition::id_of(&name), name, prelude, statement: body.sql.text.clone() };
    if cx.dry_run {
        cx.unsaved_tasks.push(task);
        return plain::skip(cx);
    }
    cx.home()?.write(|store| task.save(store))
}

pub fn drop(cx: &mut Context, name: &Sql) -> Result<()> {
    let task = find(cx, &name.resolve(cx)?).map_err(|error| error.at(&name.span))?;
    if cx.dry_run { plain::skip(cx) } else { cx.home()?.write(|store| task.remove(store)) }
}

/// A task, ready to run any number of times.
pub(super) struct Runnable {
    session: Context,
    body: Block,
}

impl Runnable {
    pub fn new(cx: &Context, task: &TaskDefinition) -> Result<Self> {
        Ok(Self { session: cx.child(&task.prelude)?, body: parse_block(Sql::new(&task.statement, 0))? })
    }

    pub fn attempts(&self) -> usize {
        self.session.settings.task_attempts
    }

    /// What one run attaches or defines is gone for the next.
    pub fn run(&self, changes: Changes, warnings: &mut Vec<String>) -> Result<()> {
        let mut session = self.session.copy();
        session.changes = Some(changes);
        let outcome = self.body.statements.iter().try_for_each(|statement| session.dispatch(statement, &mut Discard));
        session.warnings.retain(|warning| !warnings.contains(warning));
        warnings.append(&mut session.warnings);
        outcome.map_err(Error::unplaced)
    }
}

pub(super) fn result(done: usize, failed: usize) -> Result<Rows> {
    Rows::of(&[("done", Type::BIGINT), ("failed", Type::BIGINT)], [[Value::from(done), Value::from(failed)]])
}

/// `run task … for`: once, over all rows.
pub fn refresh(cx: &mut Context, name: &Sql, table: &TableRef) -> Result<Rows> {
    let task = find(cx, &name.resolve(cx)?).map_err(|error| error.at(&name.span))?;
    cx.refuse_in_transaction("a task")?;
    if cx.dry_run {
        return plain::skip(cx).and_then(|()| result(0, 0));
    }
    let source = cx.open(table, true)?;
    let changes = Changes::refreshing(cx, &source.table.fields, &source.spool()?)?;
    let outcome = Runnable::new(cx, &task).and_then(|runnable| runnable.run(changes, &mut cx.warnings));
    outcome.map_err(|error| error.context(format!("the task {}", task.name))).and_then(|()| result(1, 0))
}
