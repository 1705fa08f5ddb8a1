//! A lock between processes, which the system releases when its holder dies.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use crate::model::{Error, Result};

pub(super) struct LockFile {
    path: PathBuf,
    _file: same_file::Handle,
}

impl LockFile {
    pub fn try_take(path: PathBuf) -> Result<Option<Self>> {
        let cannot = |error| Error::from(error).context(format!("cannot lock {}", path.display()));
        let file = File::options().append(true).create(true).open(&path).map_err(cannot)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(cannot(error)),
            Ok(()) => {}
        }
        // The last holder may have removed the file between our opening and locking it.
        let file = same_file::Handle::from_file(file).map_err(cannot)?;
        let is_current = same_file::Handle::from_path(&path).is_ok_and(|current| current == file);
        if is_current { Ok(Some(Self { path, _file: file })) } else { Self::try_take(path) }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
