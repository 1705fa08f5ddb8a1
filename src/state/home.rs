//! The home store: history, and the state of targets that cannot hold their own.

use std::path::PathBuf;
use std::sync::Arc;

use super::Store;
use super::tables::{ENTRIES, RUNS};
use crate::backend::{Access, Database, Environment, driver_for};
use crate::model::time::now;
use crate::model::{Error, Family, Result, Value, failure};
use crate::spill::{Spool, SpoolWriter};

/// A row that a sync left out or warned of.
#[derive(Clone, Debug)]
pub struct Entry {
    pub target: String,
    pub status: &'static str,
    pub key: String,
    pub row: String,
    pub message: String,
}

impl Entry {
    /// Target, status, key, row and message.
    pub fn push_to(&self, rows: &mut SpoolWriter) -> Result<()> {
        let texts = [&self.target, self.status, &self.key, &self.row, &self.message].map(storable);
        rows.push_row(&texts.each_ref().map(|text| Value::Text(text)))
    }
}

/// One run of a job, or of a named sync on one target.
pub struct Run<'a> {
    pub target: Option<&'a str>,
    pub status: &'static str,
    pub error: Option<&'a str>,
    /// Inserted, updated, deleted, unchanged, skipped, deferred and rejected.
    pub counts: [usize; 7],
}

#[derive(Clone)]
pub struct Home {
    pub database: Arc<Database>,
    /// None for a server.
    path: Option<PathBuf>,
}

impl Home {
    /// Touches nothing. Without an address, the store is in the user's data directory.
    pub fn new(address: Option<&str>, environment: &Environment) -> Result<Self> {
        let default =
            || directories::ProjectDirs::from("", "", "syncql").map(|folders| folders.data_dir().join("home.db"));
        let path = match address {
            Some(url) if url.contains("://") && !url.starts_with("sqlite:") => None,
            Some(path) => Some(PathBuf::from(path.strip_prefix("sqlite:").unwrap_or(path))),
            None => Some(
                default()
                    .ok_or_else(|| failure!("there is no folder for the home store").with_hint("set SYNCQL_HOME"))?,
            ),
        };
        let path = path.map(|path| if path.is_dir() { path.join("home.db") } else { path });
        let address =
            path.as_ref().map_or(address.unwrap_or_default().into(), |path| format!("sqlite:{}", path.display()));
        let driver = driver_for(&address, environment).map_err(|error| error.context("the home store"))?;
        if !matches!(driver.dialect().family(), Family::Sqlite | Family::Postgres) {
            return Err(failure!("the home store is a SQLite file or a PostgreSQL database"));
        }
        Ok(Self { database: Arc::new(Database::new(driver.into())), path })
    }

    /// Makes the file, readable by its owner only, as it holds rows of the user's tables.
    pub fn create(&self) -> Result<()> {
        let Some(path) = self.path.as_ref().filter(|path| !path.exists()) else { return Ok(()) };
        let (mut folder, mut file) = (std::fs::DirBuilder::new(), std::fs::OpenOptions::new());
        #[cfg(unix)]
        {
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        }
        let created = path
            .parent()
            .map_or(Ok(()), |parent| folder.recursive(true).create(parent))
            .and_then(|()| file.append(true).create(true).open(path));
        created
            .map(drop)
            .map_err(|error| Error::from(error).context(format!("cannot create the home store {}", path.display())))
    }

    pub fn read(&self) -> Result<Store> {
        Store::open(self.database.clone())
    }

    pub fn write<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.create()?;
        self.database.within(Access::Write, || work(&mut self.read()?))
    }

    /// Adds to the history, and drops what is from before `horizon`.
    pub fn record(
        &self,
        [name, mandate, worker]: [Option<&str>; 3],
        started: i64,
        runs: &[Run],
        entries: &Spool,
        horizon: i64,
    ) -> Result<()> {
        let (process, took) = (Value::Int(fastrand::i64(0..)), Value::Int(now() - started));
        let place = |part: usize| [Value::Int(started), process, part.into(), name.into()];
        let [mut run_rows, mut entry_rows] = <[SpoolWriter; 2]>::default();
        for (part, run) in runs.iter().enumerate() {
            let error = run.error.map(storable);
            let details =
                [mandate.into(), run.target.into(), run.status.into(), error.as_deref().into(), worker.into()];
            run_rows.push_row(&[&place(part)[..], &details, &run.counts.map(Value::from), &[took]].concat())?;
        }
        let mut part = 0;
        entries.each_row(|batch, row| {
            part += 1;
            entry_rows.push_row(&place(part).into_iter().chain(batch.row(row)).collect::<Vec<_>>())
        })?;
        let expired = format!("started < {horizon}");
        self.write(|store| {
            [&RUNS, &ENTRIES].into_iter().try_for_each(|table| store.delete_where(table, &expired))?;
            store.insert(&RUNS, &run_rows.finish()?)?;
            store.insert(&ENTRIES, &entry_rows.finish()?)
        })
    }
}

/// PostgreSQL cannot store NUL.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\\0")
}
