//! Has Linux start writing a database's files to disk during a transaction, so that its commit waits for less.
//!
//! This only brings forward what the system may do at any time. The database's own `fsync` still makes the data
//! durable, and still learns of every error.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(10);

/// Goes on until it is dropped.
pub(super) struct Writeback {
    _stop: Sender<()>,
}

impl Writeback {
    /// Takes in the journal or log, whose name starts with the database's.
    pub fn start(database: &Path) -> Self {
        let ((stop, stopped), database) = (channel(), PathBuf::from(database));
        std::thread::spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                start_writing(&database);
            }
        });
        Self { _stop: stop }
    }
}

/// Uses the database's own descriptors: closing one of ours would release its locks on the file.
#[cfg(target_os = "linux")]
fn start_writing(database: &Path) {
    let is_own =
        |file: PathBuf| file.as_os_str().as_encoded_bytes().starts_with(database.as_os_str().as_encoded_bytes());
    for entry in std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        if entry.path().read_link().is_ok_and(is_own)
            && let Ok(descriptor) = entry.file_name().to_string_lossy().parse()
        {
            // SAFETY: it touches no memory, and changes nothing even if the number has passed to another file.
            unsafe { libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writing(_database: &Path) {}
