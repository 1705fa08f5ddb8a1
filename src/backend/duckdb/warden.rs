//! A thread that looks at the engine's memory while a statement runs.
//!
//! It makes room for indexes as they grow. And as DuckDB spills to files that others may read and that outlast a kill,
//! it prepares a private folder before that starts.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use duckdb::Connection;

use super::room::Room;
use crate::model::Result;
use crate::spill::abandoned;

const INTERVAL: Duration = Duration::from_millis(50);
const FOLDER_PREFIX: &str = "syncql-spill-";

pub(super) struct Warden(Option<(Sender<()>, JoinHandle<Option<SpillFolder>>)>);

/// Locked for as long as its engine lives, and then removed.
struct SpillFolder {
    path: PathBuf,
    _lock: Option<File>,
}

pub(super) fn new_spill_path() -> PathBuf {
    std::env::temp_dir().join(format!("{FOLDER_PREFIX}{:016x}", fastrand::u64(..)))
}

impl SpillFolder {
    /// Also removes those that killed processes left behind.
    fn new(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path)?;
        #[cfg(unix)]
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let own = Self { path: path.into(), _lock: File::open(path).ok().filter(|folder| folder.try_lock().is_ok()) };
        // A new folder may not have its lock yet.
        let is_old = |found: &Metadata| {
            found.is_dir() && found.modified().ok().and_then(|time| time.elapsed().ok()) > Some(20 * INTERVAL)
        };
        for folder in abandoned(&std::env::temp_dir(), |name| name.starts_with(FOLDER_PREFIX), is_old) {
            let _ = std::fs::remove_dir_all(folder);
        }
        Ok(own)
    }
}

impl Drop for SpillFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

/// The bytes in use: in all, and by indexes.
fn usage(connection: &Connection) -> duckdb::Result<(i64, i64)> {
    let sql = "select sum(memory_usage_bytes)::bigint, sum(if(tag = 'ART_INDEX', memory_usage_bytes, 0))::bigint
        from duckdb_memory()";
    connection.prepare_cached(sql)?.query_row([], |row| Ok((row.get(0)?, row.get(1)?)))
}

impl Warden {
    pub fn start(connection: Connection, room: Arc<Room>, spill_path: PathBuf) -> Self {
        let (stop, stopped) = channel();
        let watch = move || {
            let mut folder = None;
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let Some(Ok((all, indexes))) = room.is_busy().then(|| usage(&connection)) else {
                    continue;
                };
                if folder.is_none() && all as usize > room.share() / 2 {
                    folder = SpillFolder::new(&spill_path).ok();
                }
                // If this fails, so does the statement, when it runs out of memory.
                let _ = room.fit(&connection, indexes as usize);
            }
            folder
        };
        Self(Some((stop, std::thread::spawn(watch))))
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
