//! Opens SQLite files and runs statements on them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::dialect::{Sqlite, field};
use super::lock_file::LockFile;
use super::read::Emitter;
use super::writeback::Writeback;
use super::{catalog, read, write};
use crate::backend::link::LOCK_TIMEOUT;
use crate::backend::registry::missing_file;
use crate::backend::{Access, Dialect, Driver, Environment, Link, Scan, Write};
use crate::model::{
    Cancel, Error, ErrorKind, Field, ForeignKey, Interrupter, Result, Sink, Table, TableKind, TableName, Value, bail,
};
use crate::spill::Spool;

/// Waiting for a lock cannot be interrupted, so it is done in steps of this length.
const LOCK_STEP: Duration = Duration::from_millis(200);
/// Fewer leave too little to write back.
const MANY_ROWS: usize = 200;

pub struct SqliteDriver {
    /// None for a database in memory.
    path: Option<PathBuf>,
    cancel: Cancel,
}

impl SqliteDriver {
    pub fn new(path: Option<PathBuf>, environment: &Environment) -> Self {
        Self { path, cancel: environment.cancel.clone() }
    }
}

impl Driver for SqliteDriver {
    fn dialect(&self) -> &'static dyn Dialect {
        &Sqlite
    }

    fn location(&self) -> String {
        format!("sqlite:{}", self.path.as_ref().map_or(":memory:".into(), |path| path.to_string_lossy()))
    }

    fn identity(&self) -> String {
        if self.path.is_some() { self.location() } else { format!("sqlite:{self:p}") }
    }

    fn exists(&self) -> bool {
        self.path.as_ref().is_none_or(|path| path.exists())
    }

    fn make_writable(&self) -> Result<()> {
        if let Some(path) = self.path.as_ref().filter(|path| !path.exists()) {
            let created = std::fs::OpenOptions::new().append(true).create(true).open(path);
            created.map_err(|error| Error::from(error).context(format!("cannot create {}", path.display())))?;
        }
        Ok(())
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        let connection = match &self.path {
            Some(path) if !path.exists() => return Err(missing_file(path)),
            Some(path) => {
                Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            }
            None => Connection::open_in_memory(),
        };
        let link = connection.map_err(Error::from).and_then(|connection| SqliteLink::new(connection, &self.cancel));
        Ok(Box::new(link.map_err(|error| error.context(self.location()))?))
    }

    fn is_shareable(&self) -> bool {
        self.path.is_some()
    }
}

pub(super) struct SqliteLink {
    pub connection: Connection,
    pub emitter: Emitter,
    pub cancel: Cancel,
    held: HashMap<i64, LockFile>,
    writeback: Option<Writeback>,
    _interrupter: Interrupter,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let message = match &error {
            rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
            other => other.to_string(),
        };
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => Self::interrupted(),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Self::new(message).of_kind(ErrorKind::Row)
            }
            Some(ErrorCode::DatabaseBusy) => Self::new(message).with_hint("another program is using the file"),
            _ => Self::new(message),
        }
    }
}

impl SqliteLink {
    fn new(connection: Connection, cancel: &Cancel) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(64);
        let handle = connection.get_interrupt_handle();
        let link = Self {
            emitter: Emitter::register(&connection)?,
            connection,
            cancel: cancel.clone(),
            held: HashMap::new(),
            writeback: None,
            _interrupter: cancel.watch(move || handle.interrupt()),
        };
        link.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        link.wait_for_lock("select 1 from sqlite_schema limit 0; pragma cache_size = -2000")?;
        Ok(link)
    }

    fn file(&self) -> Option<&str> {
        self.connection.path().filter(|path| !path.is_empty())
    }

    fn wait_for_lock(&self, sql: &str) -> Result<()> {
        self.connection.busy_timeout(LOCK_STEP)?;
        let mut outcome = Ok(());
        for _ in 0..LOCK_TIMEOUT.as_millis() / LOCK_STEP.as_millis() {
            outcome = self.connection.execute_batch(sql);
            let is_busy =
                outcome.as_ref().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
            if !is_busy || self.cancel.check().is_err() {
                break;
            }
        }
        self.connection.busy_timeout(LOCK_TIMEOUT)?;
        Ok(outcome?)
    }
}

impl Link for SqliteLink {
    fn dialect(&self) -> &'static dyn Dialect {
        &Sqlite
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
        read::scan(self, scan, sink)
    }

    fn query_fields(&mut self, sql: &str, _parameters: &[Value]) -> Result<Vec<Field>> {
        let statement = self.connection.prepare_cached(sql)?;
        Ok(statement.columns().map(|column| field(column.name(), column.decl_type().unwrap_or(""), false)).collect())
    }

    fn query(&mut self, sql: &str, parameters: &[Value], sink: Sink) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        if !statement.readonly() && self.connection.pragma_query_value(None, "query_only", |row| row.get(0))? {
            bail!("this query writes, and a source may only read");
        }
        write::bind(&mut statement, parameters.iter().copied())?;
        read::rows(&mut statement, sink)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<()> {
        let run = |statement: &mut rusqlite::Statement| statement.raw_query().map(|_| Ok(())).count().map(drop);
        if parameters.is_empty() {
            return Ok(rusqlite::Batch::new(&self.connection, sql).for_each(|mut statement| run(&mut statement))?);
        }
        let mut statement = self.connection.prepare_cached(sql)?;
        write::bind(&mut statement, parameters.iter().copied())?;
        Ok(run(&mut statement)?)
    }

    /// A writer takes the file's write lock at once, so nothing changes between its read and its commit.
    fn begin(&mut self, access: Access) -> Result<()> {
        match access {
            Access::Read => Ok(self.connection.execute_batch("pragma query_only = on; begin")?),
            Access::Write => self.wait_for_lock("begin immediate"),
        }
    }

    fn pin_snapshot(&mut self) -> Result<()> {
        self.execute("select count(*) from sqlite_schema", &[])
    }

    fn try_hold(&mut self, number: i64) -> Result<bool> {
        let Some(path) = self.file() else { return Ok(true) };
        let lock = LockFile::try_take(format!("{path}-lock-{number:x}").into())?;
        Ok(lock.map(|lock| self.held.insert(number, lock)).is_some())
    }

    fn release(&mut self, number: i64) -> Result<()> {
        self.held.remove(&number);
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let _until_committed = self.writeback.take().inspect(Writeback::expect_commit);
        self.wait_for_lock("commit").map_err(|error| match error.kind() {
            ErrorKind::Row => catalog::first_orphan(self).map_or(error.clone(), |orphan| error.context(orphan)),
            _ => error,
        })
    }

    fn rollback(&mut self) -> Result<()> {
        self.writeback = None;
        // Some errors have rolled the transaction back already.
        let rollback = if self.connection.is_autocommit() { "" } else { "rollback;" };
        Ok(self.connection.execute_batch(&format!("{rollback} pragma query_only = off; pragma cache_size = -2000"))?)
    }

    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize> {
        let is_worth_it = cfg!(target_os = "linux") && rows.rows() >= MANY_ROWS;
        if is_worth_it && self.writeback.is_none() && !self.connection.is_autocommit() {
            self.writeback = self.file().map(Writeback::start);
        }
        write::write(self, write, rows)
    }

    fn insert_returning(&mut self, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
        write::insert_returning(self, write, rows, returned)
    }
}
