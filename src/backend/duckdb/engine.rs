//! The session's one DuckDB instance, started when it is first needed, and the databases attached to it.

use std::path::PathBuf;
use std::sync::Arc;

use duckdb::{Config, Connection};
use parking_lot::Mutex;

use super::publish::{Published, Registry, RowsFunction};
use super::room::Room;
use super::tenancy::Tenancy;
use super::warden::{Warden, new_spill_path};
use super::{Duckdb, DuckdbLink};
use crate::backend::dialect::quote_text;
use crate::backend::registry::missing_file;
use crate::backend::{Access, Dialect, Driver, Environment, Link};
use crate::model::{Cancel, Error, ErrorKind, Field, Result, TableName};
use crate::spill::{Batches, Budget, Spool};

pub(super) const NO_ROOM: &str = "the query engine needs more memory than it may have";

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    instance: Mutex<Option<(Connection, Warden)>>,
    room: Arc<Room>,
    registry: Registry,
    cancel: Cancel,
}

impl From<duckdb::Error> for Error {
    fn from(error: duckdb::Error) -> Self {
        let text = error.to_string();
        // The quoted line is of the rewritten statement, which the user never saw.
        let text = text.split("\n\nLINE ").next().unwrap_or("").trim();
        let (class, cause) = text.split_once(" Error: ").filter(|(class, _)| class.len() < 24).unwrap_or(("", text));
        let (cause, advice) = cause.split_once('\n').unwrap_or((cause, ""));
        // A commit, which is then rolled back, and our own table function say so in other words.
        let lacks_memory =
            cause == NO_ROOM || cause.starts_with("Failed to commit: ") && advice.contains("memory_limit");
        let class = if lacks_memory { "Out of Memory" } else { class };
        let error = match class {
            "INTERRUPT" => return Self::interrupted(),
            "Out of Memory" => {
                return Self::new(NO_ROOM)
                    .with_hint("give it more with set memory_limit = '…GB'")
                    .of_kind(ErrorKind::OutOfMemory);
            }
            "Constraint" | "Conversion" | "Invalid Input" | "Out of Range" => Self::new(cause).of_kind(ErrorKind::Row),
            _ => Self::new(cause),
        };
        if advice.trim().is_empty() { error } else { error.with_hint(advice.trim()) }
    }
}

impl Engine {
    pub fn new(cancel: &Cancel) -> Self {
        let room = Arc::new(Room::new());
        Self(Arc::new(Shared {
            instance: Mutex::default(),
            room,
            registry: Registry::default(),
            cancel: cancel.clone(),
        }))
    }

    pub(super) fn room(&self) -> &Room {
        &self.0.room
    }

    pub fn keep_within(&self, budget: Budget) -> Result<()> {
        self.room().keep_within(budget, self.0.instance.lock().as_ref().map(|(connection, _)| connection))
    }

    fn start(&self) -> Result<(Connection, Warden)> {
        let spill_folder = new_spill_path();
        let config = Config::default()
            .with("autoinstall_known_extensions", "false")?
            .with("autoload_known_extensions", "false")?
            .with("enable_external_file_cache", "false")?
            // Files are local, and reading ahead only costs memory and time.
            .with("async_threads", "0")?
            // The text of one chunk may exceed 2 GB.
            .with("arrow_large_buffer_size", "true")?
            .with("memory_limit", format!("{}B", self.room().share()))?
            .with("temp_directory", spill_folder.to_string_lossy())?;
        let connection = Connection::open_in_memory_with_flags(config)?;
        connection.register_table_function_with_extra_info::<RowsFunction, _>("syncql_rows", &self.0.registry)?;
        connection.execute_batch("set global TimeZone = 'UTC'; set global Calendar = 'gregorian'")?;
        // With it, each thread would hold a whole row group.
        connection.execute_batch("set global disable_parquet_prefetching = true")?;
        let warden = Warden::start(connection.try_clone()?, self.0.room.clone(), spill_folder);
        Ok((connection, warden))
    }

    fn with_instance<T>(&self, work: impl FnOnce(&Connection) -> duckdb::Result<T>) -> Result<T> {
        let mut instance = self.0.instance.lock();
        let (connection, _) = match &mut *instance {
            Some(started) => started,
            none => none.insert(self.start()?),
        };
        Ok(work(connection)?)
    }

    pub fn is_started(&self) -> bool {
        self.0.instance.lock().is_some()
    }

    /// A new link, whose bare names are those of `memory`.
    pub fn link(&self) -> Result<DuckdbLink> {
        Ok(DuckdbLink::new(self.with_instance(Connection::try_clone)?, self, &self.0.cancel))
    }

    /// Makes rows readable by SQL for as long as the result is kept. They must be of these DuckDB types.
    pub fn publish(&self, fields: Vec<Field>, rows: Spool) -> Published {
        self.0.registry.publish(fields, Some(rows.rows()), Arc::new(move || Ok(Box::new(rows.batches()))))
    }

    /// Likewise, for rows that are still coming.
    pub(super) fn publish_once(&self, fields: Vec<Field>, batches: Batches) -> Published {
        let batches = Mutex::new(Some(batches));
        self.0.registry.publish(
            fields,
            None,
            Arc::new(move || batches.lock().take().ok_or("these rows can be read only once")),
        )
    }
}

pub struct DuckdbDriver {
    path: Option<PathBuf>,
    catalog: String,
    /// A file is attached read-only until it is written, which lets other programs read it too.
    attached: Mutex<Option<Access>>,
    tenancy: Mutex<Option<Tenancy>>,
    engine: Engine,
}

impl DuckdbDriver {
    /// The engine's own database.
    pub fn memory(environment: &Environment) -> Self {
        Self {
            path: None,
            catalog: "memory".into(),
            attached: Mutex::new(Some(Access::Write)),
            tenancy: Mutex::default(),
            engine: environment.engine.clone(),
        }
    }

    pub fn new(path: Option<PathBuf>, environment: &Environment) -> Self {
        let catalog =
            path.as_ref().map_or(format!("memory_{:08x}", fastrand::u32(..)), |path| path.to_string_lossy().into());
        Self {
            path,
            catalog,
            attached: Mutex::default(),
            tenancy: Mutex::default(),
            engine: environment.engine.clone(),
        }
    }

    fn attach(&self, access: Access) -> Result<()> {
        let mut attached = self.attached.lock();
        let access = if self.path.is_none() { Access::Write } else { access };
        if *attached == Some(Access::Write) || *attached == Some(access) {
            return Ok(());
        }
        if let Some(path) = self.path.as_ref().filter(|path| access == Access::Read && !path.exists()) {
            return Err(missing_file(path));
        }
        let name = Duckdb.quote(&self.catalog);
        if attached.take().is_some() {
            self.engine.with_instance(|connection| connection.execute_batch(&format!("detach {name}")))?;
        }
        *self.tenancy.lock() = None;
        let tenancy =
            self.path.as_ref().map(|path| Tenancy::wait_for(path, access, &self.engine.0.cancel)).transpose()?;
        let file = quote_text(if self.path.is_some() { &self.catalog } else { ":memory:" });
        let sql = format!("attach {file} as {name} (type duckdb, read_only {})", access == Access::Read);
        self.engine.with_instance(|connection| connection.execute_batch(&sql))?;
        (*attached, *self.tenancy.lock()) = (Some(access), tenancy);
        Ok(())
    }
}

impl Drop for DuckdbDriver {
    fn drop(&mut self) {
        if self.attached.lock().is_some() && self.catalog != "memory" {
            // What was committed is safe in the log even if this fails.
            let _ = self.engine.with_instance(|connection| {
                connection.execute_batch(&format!("detach {}", Duckdb.quote(&self.catalog)))
            });
        }
    }
}

impl Driver for DuckdbDriver {
    fn dialect(&self) -> &'static dyn Dialect {
        &Duckdb
    }

    fn location(&self) -> String {
        format!("duckdb:{}", if self.path.is_some() { &self.catalog } else { ":memory:" })
    }

    fn identity(&self) -> String {
        format!("duckdb:{}", self.catalog)
    }

    fn exists(&self) -> bool {
        self.path.as_ref().is_none_or(|path| path.exists())
    }

    fn make_writable(&self) -> Result<()> {
        self.attach(Access::Write)
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        self.attach(Access::Read)?;
        let (mut link, file) = (self.engine.link()?, self.path.as_ref().and_then(|path| path.metadata().ok()));
        link.is_large = file.is_some_and(|file| file.len() as usize > self.engine.room().share() / 2);
        if self.catalog != "memory" {
            link.execute(&format!("use {}", Duckdb.quote(&self.catalog)), &[])?;
        }
        Ok(Box::new(link))
    }

    fn is_lasting(&self) -> bool {
        self.path.is_some()
    }

    fn relation(&self, table: &TableName) -> Option<String> {
        let parts = [&self.catalog, table.schema.as_deref().unwrap_or("main"), &table.name];
        Some(parts.map(|part| Duckdb.quote(part)).join("."))
    }

    fn catalog(&self) -> Option<String> {
        Some(self.catalog.clone())
    }
}
