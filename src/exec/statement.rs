//! Runs one statement: those that change the session here, the others by handing them on.

use super::catalog::{Connection, OWN};
use super::context::{Define, OUTCOME_ROWS, Transaction};
use super::recipe::{Recipe, definition};
use super::source::Source;
use super::{Context, Output, ResultKind, jobs, listings, plain, sync, tasks};
use crate::backend::driver_for;
use crate::backend::web::{Options, WebDriver};
use crate::model::{Batch, Result, Scalar, bail, failure};
use crate::spill::SpoolWriter;
use crate::syntax::Sql;
use crate::syntax::ast::{Assignment, Attach, Statement};

const OPTIONS: [&str; 3] = ["read_only", "mandate", "version"];
/// How many statements may run inside one another, through logic, tasks and jobs.
const MAX_DEPTH: usize = 12;

impl Context {
    /// Runs a statement of the user's own. If it fails inside a transaction, all of that is rolled back.
    pub fn run(&mut self, statement: &Statement, out: &mut dyn Output) -> Result<()> {
        let is_end = matches!(statement, Statement::Commit | Statement::Rollback);
        if !is_end && self.transaction.as_ref().is_some_and(|transaction| transaction.has_failed) {
            return Err(
                failure!("the transaction has failed, so this statement is not run").with_hint("end it with rollback")
            );
        }
        let outcome = self.dispatch(statement, out);
        self.warnings.drain(..).for_each(|warning| out.warning(&warning));
        if outcome.is_err() {
            self.fail_transaction();
        }
        if self.transaction.is_none() {
            self.retained.clear();
        }
        outcome.map_err(|error| self.cancel().check().err().unwrap_or(error))
    }

    /// What is left of a transaction must not be committed after one of its statements failed.
    pub fn fail_transaction(&mut self) {
        if self.transaction.is_some() {
            self.abandon_transaction();
            self.transaction = Some(Transaction { has_failed: true, ..Transaction::default() });
        }
    }

    pub(super) fn dispatch(&mut self, statement: &Statement, out: &mut dyn Output) -> Result<()> {
        self.cancel().check()?;
        if self.depth == MAX_DEPTH {
            bail!("statements run more than {MAX_DEPTH} levels inside one another; does one start itself?");
        }
        self.depth += 1;
        let outcome = self.carry_out(statement, out);
        self.depth -= 1;
        if self.transaction.is_none() && self.running.is_empty() {
            // Without this, a worker finds the tasks within a minute.
            std::mem::take(&mut self.filled_queues)
                .iter()
                .for_each(|queue| _ = self.home().and_then(|home| queue.announce(&home)));
        }
        outcome
    }

    fn carry_out(&mut self, statement: &Statement, out: &mut dyn Output) -> Result<()> {
        let result = match statement {
            Statement::Plain(sql) => loop {
                self.is_showing = false;
                let outcome = plain::run(self, sql, out);
                if self.is_showing || !self.running.is_empty() || !self.makes_room_after(outcome.as_ref().err()) {
                    return outcome;
                }
            },
            Statement::Sync(statement) => sync::run(self, statement)?,
            Statement::Undo { name, is_forced } => sync::undo(self, name, *is_forced)?,
            Statement::RunJob(name) => jobs::run_now(self, name)?,
            Statement::RunTasks => tasks::run_all(self)?,
            Statement::RunTask { name, table } => tasks::refresh(self, name, table)?,
            Statement::ShowConnections => listings::connections(self)?,
            Statement::ShowDefines => listings::defines(self)?,
            Statement::ShowTables(from) => listings::tables(self, from.as_ref())?,
            Statement::Describe(table) => listings::columns(self, table)?,
            _ => return self.change_session(statement),
        };
        let kind = result.kind;
        self.show(&Source::of_rows(result.fields, result.rows), kind, out)
    }

    fn change_session(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Attach(attach) => self.attach(attach)?,
            Statement::Detach(_) if self.transaction.is_some() => {
                bail!("a connection cannot be detached inside a transaction")
            }
            Statement::Detach(alias) => {
                self.catalog.detach(&alias.resolve(self)?).map_err(|error| error.at(&alias.span))?
            }
            Statement::Use(alias) => self.catalog.default = self.connection(Some(alias))?.alias,
            Statement::Define { name, value } => {
                let is_secret = |name: &String| {
                    name.starts_with("env:") || self.defines.get(name).is_some_and(|define| define.is_from_environment)
                };
                let is_from_environment = value.placeholders().iter().any(is_secret);
                let (is_passing, computed) =
                    (value.placeholders().iter().any(|name| name.starts_with("outcome:")), self.value_of(value)?);
                let recipe = match is_passing && !is_from_environment {
                    true => Recipe::of_value(name, computed.get()),
                    false => self.recipe_of(&definition(name, value)),
                };
                let define = Define { name: name.clone(), value: computed, is_from_environment, recipe };
                self.defines.insert(name.to_lowercase(), define);
            }
            Statement::Undefine(name) => {
                self.defines
                    .remove(&name.text.to_lowercase())
                    .ok_or_else(|| failure!("\"{}\" is not defined", name.text).at(&name.span))?;
            }
            Statement::Begin if self.transaction.is_some() => bail!("a transaction is open already"),
            Statement::Begin => self.transaction = Some(Transaction::default()),
            Statement::Commit | Statement::Rollback if self.transaction.is_none() => bail!("no transaction is open"),
            Statement::Commit => {
                let committed = self
                    .transaction
                    .iter()
                    .flat_map(|transaction| &transaction.written)
                    .try_for_each(|written| written.database.commit());
                return if self.abandon_transaction() {
                    committed
                } else {
                    Err(failure!("the transaction had failed, and was rolled back"))
                };
            }
            Statement::Rollback => _ = self.abandon_transaction(),
            Statement::Execute { sql, connection } => {
                let connection = self.connection(Some(connection))?;
                connection.database.mark_customized();
                plain::send(self, &connection, &sql.text).map_err(|error| error.at(&sql.span))?;
            }
            Statement::Reset { name, everything } => self.reset(name, *everything)?,
            Statement::CreateTask { name, replaces, body } => tasks::create(self, name, *replaces, body)?,
            Statement::CreateJob(job) => jobs::create(self, job)?,
            Statement::EnableJob { name, enabled } => jobs::enable(self, name, *enabled)?,
            Statement::DropJob(name) => jobs::drop(self, name)?,
            Statement::DropTask(name) => tasks::drop(self, name)?,
            _ => unreachable!("dispatch runs the statements that have a result"),
        }
        Ok(())
    }

    pub(super) fn show(&mut self, source: &Source, kind: ResultKind, out: &mut dyn Output) -> Result<()> {
        self.warnings.drain(..).for_each(|warning| out.warning(&warning));
        let (mut kept, mut room, cancel) = (SpoolWriter::default(), OUTCOME_ROWS, self.cancel().clone());
        let mut has_started = false;
        let read = source.read_all(&mut |batch: Batch| {
            // The counts of a sync that has committed are shown even after Ctrl-C.
            if has_started { cancel.check() } else { out.start(&source.table.fields, kind) }?;
            has_started = true;
            (room > 0).then(|| kept.push(batch.slice(0..batch.rows.min(room)))).transpose()?;
            room = room.saturating_sub(batch.rows);
            out.rows(&batch)
        });
        self.is_showing = has_started;
        read.and_then(|()| if has_started { Ok(()) } else { out.start(&source.table.fields, kind) })?;
        self.outcome = kept.finish()?;
        out.finish()
    }

    fn attach(&mut self, Attach { address, alias, options, sql }: &Attach) -> Result<()> {
        let name = alias.resolve(self)?;
        if name.is_empty() || name.eq_ignore_ascii_case(OWN) || self.catalog.find(&name).is_some() {
            return Err(failure!("the name \"{name}\" is taken")
                .with_hint("choose another, or detach that connection first")
                .at(&alias.span));
        }
        let (url, mut web) = (address.resolve_url(self)?, Options::default());
        let (mut read_only, mut mandate, mut version, is_web) = (false, None, None, WebDriver::is_address(&url));
        for option @ Assignment { name, value } in options {
            let mut text = || self.value_of(value).map(|value| value.get().to_string());
            match name.last().text.to_lowercase().as_str() {
                "read_only" => {
                    read_only =
                        text()?.parse().map_err(|_| failure!("read_only must be true or false").at(&value.span))?
                }
                "mandate" => mandate = Some(text()?),
                _ if is_web => self.set_web_option(&mut web, option, true)?,
                "version" => version = Some(text()?),
                other => {
                    let unknown = failure!("a connection has no option \"{other}\"")
                        .with_hint(format!("the options are {}", OPTIONS.join(", ")));
                    return Err(unknown.suggesting(other, OPTIONS).at(&name.span));
                }
            }
        }
        let driver = match is_web {
            true => WebDriver::new(&url, web, &self.environment).map(|driver| Box::new(driver) as _),
            false => driver_for(&url, &self.environment),
        };
        let driver = driver.map_err(|error| error.at(&address.span))?;
        let connection = Connection {
            read_only,
            mandate,
            version,
            recipe: self.recipe_of(sql),
            ..Connection::new(&name, driver.into())
        };
        self.catalog.add(connection);
        Ok(())
    }

    /// The value of an expression. A lone constant does not start the query engine.
    pub(super) fn value_of(&mut self, expression: &Sql) -> Result<Scalar> {
        if let Some(value) = expression.constant(self)? {
            return Ok(value);
        }
        let query = Sql { text: format!("select ({}\n)", expression.text), span: expression.span.clone() };
        let rows = self
            .open_query(&query, true)
            .and_then(|source| source.spool())
            .map_err(|error| error.at(&expression.span))?;
        match rows.rows() {
            1 => Ok(Scalar::new(rows.to_batch()?.get(0, 0))),
            count => Err(failure!("the expression has {count} values, not one").at(&expression.span)),
        }
    }
}
