//! The library's front door.

use crate::exec::{Context, Output, ResultKind};
use crate::model::{Batch, Cancel, Error, Field, Result, Scalar, Value, find_name};
use crate::syntax::ast::Statement;
use crate::syntax::{Splitter, Sql, StatementText, parse};

/// How a session starts.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Write to nothing but `memory`.
    pub dry_run: bool,
    /// The path or URL of the home store.
    pub home: Option<String>,
}

/// Connections, placeholders and an open transaction, kept from one statement to the next.
/// Dropping it rolls back what was not committed.
pub struct Session(Context);

/// The result of one statement, held in memory.
#[derive(Clone, Debug, Default)]
pub struct ResultSet {
    /// Its columns.
    pub fields: Vec<Field>,
    /// Its rows.
    pub batches: Vec<Batch>,
}

impl ResultSet {
    /// The cells of each row.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Value<'_>>> {
        self.batches.iter().flat_map(|batch| (0..batch.rows).map(|row| batch.row(row).collect()))
    }

    /// One cell, by the number of its row from 0 and the name of its column.
    pub fn get(&self, row: usize, column: &str) -> Option<Value<'_>> {
        Some(self.rows().nth(row)?[find_name(column, self.fields.iter().map(|field| field.name.as_str()))?])
    }
}

impl Output for Vec<ResultSet> {
    fn start(&mut self, fields: &[Field], _kind: ResultKind) -> Result<()> {
        self.push(ResultSet { fields: fields.into(), batches: Vec::new() });
        Ok(())
    }

    fn rows(&mut self, batch: &Batch) -> Result<()> {
        self.last_mut().into_iter().for_each(|result| result.batches.push(batch.clone()));
        Ok(())
    }
}

/// A statement whose errors can be shown in its input.
pub(crate) struct Parsed(StatementText, Statement);

impl Parsed {
    pub fn new(text: StatementText) -> Result<Self> {
        let statement = parse(&Sql::new(&text.text, 0)).map_err(|error| located(&text, &error))?;
        Ok(Self(text, statement))
    }

    /// Fails on the first syntax error, so that no statement of such a script runs.
    pub fn all(origin: &str, script: &str) -> Result<Vec<Self>> {
        Splitter::split(origin, script).into_iter().map(Self::new).collect()
    }
}

fn located(text: &StatementText, error: &Error) -> Error {
    Error::new(text.report(error)).of_kind(error.kind())
}

impl Session {
    /// Opens nothing yet.
    pub fn new(options: Options) -> Self {
        Self(Context::new(options.dry_run, options.home))
    }

    /// Gives `${name}` a value.
    pub fn define(&mut self, name: &str, value: Value) {
        self.0.define(name, Scalar::new(value));
    }

    /// Runs statements up to the first error, and returns their results. Warnings are dropped.
    pub fn execute(&mut self, script: &str) -> Result<Vec<ResultSet>> {
        let mut results = Vec::new();
        self.stream(script, &mut results).map(|()| results)
    }

    /// Like [`Self::execute`], but hands rows and warnings on as they come.
    pub fn stream(&mut self, script: &str, out: &mut dyn Output) -> Result<()> {
        self.0.cancel().reset();
        Parsed::all("<text>", script)?.iter().try_for_each(|statement| self.run(statement, out))
    }

    /// A handle with which another thread can stop the running statement.
    pub fn canceller(&self) -> Cancel {
        self.0.cancel().clone()
    }

    /// Whether a `compare`, or a `sync` in a dry run, has found something to change.
    pub fn found_differences(&self) -> bool {
        self.0.found_differences
    }

    pub(crate) fn run(&mut self, Parsed(text, statement): &Parsed, out: &mut dyn Output) -> Result<()> {
        self.0.run(statement, out).map_err(|error| located(text, &error))
    }

    pub(crate) fn context(&mut self) -> &mut Context {
        &mut self.0
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.abandon_transaction();
    }
}
