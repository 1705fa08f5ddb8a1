//! What a backend has to offer.

use std::time::Duration;

use super::web::WebDriver;
use super::{Dialect, Scan};
use crate::model::{
    Batch, Column, Field, ForeignKey, Operation, Result, Sink, Table, TableKind, TableName, Value, bail,
};
use crate::spill::{Batches, Spool, SpoolWriter};

/// How long a statement waits for a lock that another client holds.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server may take to accept a connection and a password.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent server is probed after this time and at this interval; three probes without an answer end the link.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);

/// The hint for a deadlock, a conflict or a lock that was waited for in vain.
pub(super) const CONTENDED: &str = "another client is using the same rows; run the statement again";

const BATCHES_PER_LOAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Knows where a database is. Making one touches nothing.
pub trait Driver: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    /// The address without secrets.
    fn location(&self) -> String;

    /// Equal for two drivers that reach one database in the same way.
    fn identity(&self) -> String {
        self.location()
    }

    /// False for a file that the first write will create.
    fn exists(&self) -> bool {
        true
    }

    /// Called before every write, and before the links that serve it are used.
    fn make_writable(&self) -> Result<()> {
        Ok(())
    }

    fn open(&self) -> Result<Box<dyn Link>>;

    /// Whether a second link sees the same tables as the first.
    fn is_shareable(&self) -> bool {
        true
    }

    /// Whether another process can open it.
    fn is_lasting(&self) -> bool {
        self.is_shareable()
    }

    /// The SQL by which the query engine reads one of its tables, if it can do that itself.
    fn relation(&self, _table: &TableName) -> Option<String> {
        None
    }

    /// For files: a hash of what they hold.
    fn content_print(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Itself, if it is a web service or one of its collections.
    fn web(&self) -> Option<&WebDriver> {
        None
    }

    /// Its name inside the query engine, if it lives there.
    fn catalog(&self) -> Option<String> {
        None
    }
}

/// One bulk write. Each row holds the values for `columns`, then the present values of `address`.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub table: &'a Table,
    pub operation: Operation,
    pub columns: &'a [usize],
    /// Columns that an update sets to their default.
    pub defaults: &'a [usize],
    /// Empty for an insert.
    pub address: &'a [usize],
}

impl<'a> Write<'a> {
    pub fn insert(table: &'a Table, columns: &'a [usize]) -> Self {
        Self { table, operation: Operation::Insert, columns, defaults: &[], address: &[] }
    }

    pub fn delete(table: &'a Table, address: &'a [usize]) -> Self {
        Self { table, operation: Operation::Delete, columns: &[], defaults: &[], address }
    }

    /// The fields of a row, in order.
    pub fn fields(&self) -> impl Iterator<Item = &'a Field> + Clone + use<'a> {
        let table = self.table;
        self.columns.iter().chain(self.address).map(|i| &table.fields[*i])
    }
}

/// One session with a database.
///
/// A call that rows' values make fail returns [`ErrorKind::Row`](crate::model::ErrorKind::Row). A read that
/// fails returns its error; it never just ends.
pub trait Link: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// True once the session is lost, so that the next statement needs a new one.
    fn is_broken(&self) -> bool {
        false
    }

    fn schemas(&mut self) -> Result<Vec<String>>;

    /// The tables and views of one schema, by default the connection's own.
    fn tables(&mut self, schema: Option<&str>) -> Result<Vec<(String, TableKind)>>;

    /// Finds a table by its exact name, or by any name that the backend takes for it.
    fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    /// The foreign keys that point at a table.
    fn referrers(&mut self, table: &TableName) -> Result<Vec<ForeignKey>>;

    /// Reads at least the rows that the scan asks for, from one snapshot, in any order.
    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()>;

    fn query_fields(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Field>>;

    fn query(&mut self, sql: &str, parameters: &[Value], sink: Sink) -> Result<()>;

    /// Like `query`, for a caller that has the fields already.
    fn query_as(&mut self, sql: &str, parameters: &[Value], _fields: &[Field], sink: Sink) -> Result<()> {
        self.query(sql, parameters, sink)
    }

    /// Without parameters, `sql` may hold several statements. With them, it is prepared once for all its calls.
    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<()>;

    /// A reading transaction sees one snapshot and cannot write.
    fn begin(&mut self, access: Access) -> Result<()>;

    /// Fixes the snapshot of a reading transaction now, and not at its first read.
    fn pin_snapshot(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes sure that no other writer can change the table unnoticed between our read and our commit.
    fn guard(&mut self, _table: &Table, _key_is_unique: bool) -> Result<()> {
        Ok(())
    }

    /// Waits until no other transaction has claimed this number. Called before the transaction reads anything.
    fn claim(&mut self, _number: i64) -> Result<()> {
        Ok(())
    }

    /// Takes a lock that lasts until `release` or the end of the link, unless another link has it.
    fn try_hold(&mut self, _number: i64) -> Result<bool> {
        Ok(true)
    }

    fn release(&mut self, _number: i64) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("commit", &[])
    }

    fn rollback(&mut self) -> Result<()> {
        self.execute("rollback", &[])
    }

    /// Savepoints nest. Each is ended by one call of `end_savepoint`.
    fn savepoint(&mut self, number: usize) -> Result<()> {
        self.execute(&format!("savepoint syncql_{number}"), &[])
    }

    fn end_savepoint(&mut self, number: usize, keep: bool) -> Result<()> {
        let undo = if keep { String::new() } else { format!("rollback to savepoint syncql_{number}; ") };
        self.execute(&format!("{undo}release savepoint syncql_{number}"), &[])
    }

    /// Whether taking back a savepoint costs only what was written since.
    fn has_cheap_savepoints(&self) -> bool {
        true
    }

    /// Creates a table from fields that the dialect has adopted.
    fn create(&mut self, table: &Table) -> Result<()> {
        self.execute(&self.dialect().create_table(table), &[])
    }

    fn add_column(&mut self, table: &TableName, field: &Field) -> Result<()> {
        self.execute(&self.dialect().add_column(table, field), &[])
    }

    /// Writes the rows in their order, and returns how many rows of the table that touched.
    /// After an error, some may have been written.
    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize>;

    /// Inserts rows as they come, and returns how many that added. No savepoint can take it back.
    fn load(&mut self, write: &Write, batches: Batches) -> Result<usize> {
        let (mut batches, mut added) = (batches.peekable(), 0);
        while batches.peek().is_some() {
            added += self.write(write, &Spool::collect(batches.by_ref().take(BATCHES_PER_LOAD))?)?;
        }
        Ok(added)
    }

    /// Inserts, and returns the values of `returned` for each row, in order.
    fn insert_returning(&mut self, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool>;

    /// The rows of an insert or update that are sure to fail, with the cause, where that is cheaper than trying.
    fn screen(&mut self, _write: &Write, _rows: &Spool) -> Result<Vec<(usize, String)>> {
        Ok(Vec::new())
    }

    /// The values of an opaque column in the form in which the backend would hand them back.
    fn normalize(&mut self, _field: &Field, values: &Column) -> Result<Column> {
        Ok(values.clone())
    }

    /// Moves the sequence of an automatic column past the values that were inserted.
    fn advance_sequence(&mut self, _table: &Table, _column: usize) -> Result<()> {
        Ok(())
    }
}

impl dyn Link + '_ {
    /// A query's result, for one that is known to be small.
    pub fn fetch(&mut self, sql: &str, parameters: &[Value]) -> Result<Batch> {
        let mut batches = Vec::new();
        self.query(sql, parameters, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(Batch::concat(&batches))
    }

    /// A catalog query's result as text, with NULL as the empty string.
    pub(super) fn fetch_text<const N: usize>(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<[String; N]>> {
        let batch = self.fetch(sql, parameters)?;
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => value.to_string(),
        };
        Ok((0..batch.rows).map(|row| std::array::from_fn(|column| text(batch.get(row, column)))).collect())
    }

    pub fn spool(&mut self, scan: &Scan) -> Result<Spool> {
        let mut rows = SpoolWriter::default();
        self.scan(scan, &mut |batch| rows.push(batch))?;
        rows.finish()
    }

    /// Writes, and fails unless every row took effect.
    pub fn write_all(&mut self, write: &Write, rows: &Spool) -> Result<()> {
        let touched = if rows.is_empty() { 0 } else { self.write(write, rows)? };
        // A trigger may rightly take a row elsewhere, and a cascade may have been there first.
        let may_differ = write.table.has_triggers
            || write.table.kind == TableKind::View
            || (write.operation == Operation::Delete && touched < rows.rows());
        if touched != rows.rows() && !may_differ {
            bail!("{} of {} rows of {} touched {touched} rows", write.operation, rows.rows(), write.table.name);
        }
        Ok(())
    }
}
