//! Has Linux start writing a database's files to disk during a transaction, so that its commit waits for less.
//!
//! This only brings forward what the system may do at any time. SQLite's own `fsync` still makes the data
//! durable, and still learns of every error.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(10);

/// Goes on until it is dropped.
pub(super) struct Writeback(Sender<()>);

fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

impl Writeback {
    /// Takes only what each file grows by: older pages may change many times, and would be written each time.
    pub fn start(database: &str) -> Self {
        let ((sender, events), database) = (channel(), database.to_owned());
        let mut sizes = HashMap::from([(PathBuf::from(&database), size_of_file(database.as_ref()))]);
        std::thread::spawn(move || {
            let mut is_committing = false;
            while let event @ (Ok(()) | Err(RecvTimeoutError::Timeout)) = events.recv_timeout(INTERVAL) {
                is_committing |= event.is_ok();
                for (descriptor, file) in open_files(&database) {
                    let size = size_of_file(&file);
                    start_writing(descriptor, sizes.insert(file, size).filter(|_| !is_committing).unwrap_or(0));
                }
            }
        });
        Self(sender)
    }

    /// From now on it takes the older pages too, as a commit writes each only once.
    pub fn expect_commit(&self) {
        let _ = self.0.send(());
    }
}

/// SQLite's own descriptors of the database and its journal or log. Closing one of ours would release its locks.
fn open_files(database: &str) -> impl Iterator<Item = (i32, PathBuf)> {
    std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().filter_map(move |entry| {
        let file = entry.path().read_link().ok()?;
        let is_own = matches!(file.to_str()?.strip_prefix(database)?, "" | "-journal" | "-wal");
        Some((entry.file_name().to_str()?.parse().ok()?, file)).filter(|_| is_own)
    })
}

#[cfg(target_os = "linux")]
fn start_writing(descriptor: i32, from: u64) {
    // SAFETY: it touches no memory, and changes nothing even if the number has passed to another file.
    unsafe { libc::sync_file_range(descriptor, from as _, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writing(_descriptor: i32, _from: u64) {}
