//! One connection to the DuckDB instance.
//!
//! DuckDB has no savepoints, and any error ends its transaction. So the link keeps a journal of what the
//! transaction wrote, and goes back to a savepoint by starting again and replaying the journal up to there.

use std::ops::Deref;
use std::sync::Arc;

use duckdb::Connection;

use super::{Duckdb, Engine, Published, as_read, catalog, read, write};
use crate::backend::{Access, Dialect, Link, Scan, Write};
use crate::model::{
    Cancel, Column, Field, ForeignKey, Interrupter, Result, Scalar, Sink, Table, TableKind, TableName, Value,
};
use crate::spill::{Batches, Spool};

struct Entry {
    sql: String,
    parameters: Vec<Scalar>,
    _rows: Option<Published>,
}

#[derive(Default)]
struct Journal {
    entries: Vec<Entry>,
    /// The length of `entries` at each open savepoint.
    savepoints: Vec<usize>,
    /// The transaction was rolled back and has to be replayed before it goes on.
    needs_replay: bool,
}

pub struct DuckdbLink {
    connection: Connection,
    pub(super) engine: Engine,
    journal: Option<Journal>,
    /// What this link was last told that one join or sort may take.
    operator_limit: usize,
    /// Whether its file may hold an index that needs more than the engine's share of memory.
    pub(super) is_large: bool,
    last_change: String,
    cancel: Cancel,
    _interrupter: Interrupter,
}

/// The connection, for the time of one statement.
struct Busy<'a> {
    connection: &'a Connection,
    _token: Arc<()>,
}

impl Deref for Busy<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl DuckdbLink {
    pub(super) fn new(connection: Connection, engine: &Engine, cancel: &Cancel) -> Self {
        let handle = connection.interrupt_handle();
        Self {
            connection,
            engine: engine.clone(),
            journal: None,
            operator_limit: 0,
            is_large: false,
            last_change: String::new(),
            cancel: cancel.clone(),
            _interrupter: cancel.watch(move || handle.interrupt()),
        }
    }

    fn connection(&mut self) -> Result<Busy<'_>> {
        let (token, limit) = (self.engine.room().occupy(), self.engine.room().for_each_operator());
        if self.operator_limit != limit {
            self.connection.execute_batch(&format!("set operator_memory_limit = '{limit}B'"))?;
            self.operator_limit = limit;
        }
        if let Some(journal) = self.journal.as_mut().filter(|journal| journal.needs_replay) {
            journal.needs_replay = false;
            self.connection.execute_batch("begin")?;
            for entry in &journal.entries {
                run(&self.connection, &entry.sql, &entry.parameters.iter().map(Scalar::get).collect::<Vec<_>>())?;
            }
        }
        Ok(Busy { connection: &self.connection, _token: token })
    }

    /// Runs a statement that writes, and returns the number of rows.
    pub(super) fn change(&mut self, sql: &str, parameters: &[Value], rows: Option<Published>) -> Result<usize> {
        if self.is_large && self.last_change != sql {
            self.engine.clone().room().expect(&*self.connection()?, sql)?;
            self.last_change = sql.into();
        }
        let changed = run(&*self.connection()?, sql, parameters)?;
        if let Some(journal) = &mut self.journal {
            let parameters = parameters.iter().copied().map(Scalar::new).collect();
            journal.entries.push(Entry { sql: sql.into(), parameters, _rows: rows });
        }
        Ok(changed)
    }

    /// The result of a statement such as `explain` or `pragma`.
    pub fn inspect(&mut self, sql: &str) -> Result<(Vec<Field>, Spool)> {
        read::inspect(&*self.connection()?, sql)
    }

    /// Runs a query whose columns are `fields`, already spelled by [`as_read`].
    pub fn stream(&mut self, sql: &str, parameters: &[Value], fields: &[Field], sink: Sink) -> Result<()> {
        read::stream(&*self.connection()?, sql, parameters, fields, sink)
    }
}

fn run(connection: &Connection, sql: &str, parameters: &[Value]) -> Result<usize> {
    Ok(match parameters {
        [] => connection.execute(sql, [])?,
        _ => connection.prepare_cached(sql)?.execute(read::bound(parameters))?,
    })
}

impl Link for DuckdbLink {
    fn dialect(&self) -> &'static dyn Dialect {
        &Duckdb
    }

    fn schemas(&mut self) -> Result<Vec<String>> {
        catalog::schemas(self)
    }

    fn tables(&mut self, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        catalog::tables(self, schema)
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(self, name)
    }

    fn referrers(&mut self, table: &TableName) -> Result<Vec<ForeignKey>> {
        catalog::referrers(self, table)
    }

    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()> {
        self.stream(&scan.sql(&Duckdb, |_, field, column| as_read(field, column)), &[], &scan.fields(), sink)
    }

    fn query_fields(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Field>> {
        read::describe(&*self.connection()?, sql, parameters)
    }

    fn query(&mut self, sql: &str, parameters: &[Value], sink: Sink) -> Result<()> {
        let fields = self.query_fields(sql, parameters)?;
        self.query_as(sql, parameters, &fields, sink)
    }

    fn query_as(&mut self, sql: &str, parameters: &[Value], fields: &[Field], sink: Sink) -> Result<()> {
        read::query(&*self.connection()?, sql, parameters, fields, sink)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<()> {
        self.change(sql, parameters, None).map(drop)
    }

    /// No other program can write an open file, and the session runs one statement at a time.
    fn begin(&mut self, access: Access) -> Result<()> {
        self.connection()?.execute_batch(if access == Access::Read {
            "begin transaction read only"
        } else {
            "begin"
        })?;
        self.journal = Some(Journal::default());
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let committed = self.cancel.clone().shielded(|| Ok(self.connection()?.execute_batch("commit")?));
        // A transaction whose replay failed is still open, and has to be rolled back.
        committed.inspect(|()| self.journal = None)
    }

    fn rollback(&mut self) -> Result<()> {
        if self.journal.take().is_some_and(|journal| !journal.needs_replay) {
            self.connection.execute_batch("rollback")?;
        }
        Ok(())
    }

    fn savepoint(&mut self, _number: usize) -> Result<()> {
        self.journal.iter_mut().for_each(|journal| journal.savepoints.push(journal.entries.len()));
        Ok(())
    }

    fn end_savepoint(&mut self, _number: usize, keep: bool) -> Result<()> {
        if let Some(journal) = &mut self.journal
            && let Some(length) = journal.savepoints.pop().filter(|_| !keep)
        {
            journal.entries.truncate(length);
            if !std::mem::replace(&mut journal.needs_replay, true) {
                self.connection.execute_batch("rollback")?;
            }
        }
        Ok(())
    }

    fn has_cheap_savepoints(&self) -> bool {
        false
    }

    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize> {
        write::write(self, write, rows)
    }

    fn load(&mut self, write: &Write, batches: Batches) -> Result<usize> {
        write::load(self, write, batches)
    }

    fn insert_returning(&mut self, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
        write::insert_returning(self, write, rows, returned)
    }

    fn screen(&mut self, write: &Write, rows: &Spool) -> Result<Vec<(usize, String)>> {
        write::screen(self, write, rows)
    }

    fn normalize(&mut self, field: &Field, values: &Column) -> Result<Column> {
        write::normalize(self, field, values)
    }

    fn advance_sequence(&mut self, table: &Table, column: usize) -> Result<()> {
        write::advance_sequence(self, table, column)
    }
}
