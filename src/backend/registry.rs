//! Chooses the backend for an address.

use std::path::{Path, PathBuf};

use super::Driver;
use super::duckdb::{DuckdbDriver, Engine};
use super::mysql::MysqlDriver;
use super::postgres::PostgresDriver;
use super::sqlite::SqliteDriver;
use crate::model::{Cancel, Error, Result, bail};

/// What the drivers of one session share.
#[derive(Clone)]
pub struct Environment {
    pub cancel: Cancel,
    pub engine: Engine,
    /// Where relative paths start. Empty for the working directory.
    pub folder: PathBuf,
}

impl Default for Environment {
    fn default() -> Self {
        Self::new(Cancel::default())
    }
}

impl Environment {
    pub fn new(cancel: Cancel) -> Self {
        Self { engine: Engine::new(&cancel), cancel, folder: PathBuf::new() }
    }
}

pub fn driver_for(address: &str, environment: &Environment) -> Result<Box<dyn Driver>> {
    let (scheme, rest) = address.split_once(':').unwrap_or_default();
    let extension = Path::new(address).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let path = rest.strip_prefix("//").unwrap_or(rest);
    let database_file = |path| database_file(path, environment);
    Ok(match (scheme.to_lowercase().as_str(), extension.as_str()) {
        ("postgres" | "postgresql", _) => Box::new(PostgresDriver::new(address, environment)?),
        ("mysql" | "mariadb", _) => Box::new(MysqlDriver::new(address, environment)?),
        ("sqlite", _) => Box::new(SqliteDriver::new(database_file(path)?, environment)),
        ("duckdb", _) => Box::new(DuckdbDriver::new(database_file(path)?, environment)),
        (_, "db" | "sqlite" | "sqlite3") if path == rest => {
            Box::new(SqliteDriver::new(database_file(address)?, environment))
        }
        (_, "duckdb") if path == rest => Box::new(DuckdbDriver::new(database_file(address)?, environment)),
        _ => {
            return Err(Error::new("this is not the address of a database that syncql can open").with_hint(
                "an address starts with sqlite:, duckdb:, postgres://, mysql:// or https://, or ends in .db, .sqlite, .sqlite3 or .duckdb",
            ));
        }
    })
}

/// None for a database in memory.
fn database_file(path: &str, environment: &Environment) -> Result<Option<PathBuf>> {
    match path {
        "" => bail!("the address names no file"),
        ":memory:" => Ok(None),
        _ => real_path(&environment.folder.join(path)).map(Some),
    }
}

/// The one absolute name of a file, which need not exist yet.
pub(super) fn real_path(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    let in_real_folder = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    Ok(absolute.canonicalize().ok().or_else(in_real_folder).unwrap_or(absolute))
}

pub(super) fn missing_file(path: &Path) -> Error {
    Error::new(format!("the file {} does not exist", path.display()))
}
