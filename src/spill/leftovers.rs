//! Finds what killed processes left behind. A living process keeps its temporary files and folders locked.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

/// The entries of `folder` with such a name that nobody has locked, and that `would_be_locked` if they were in use.
pub fn abandoned(
    folder: &Path,
    has_our_name: fn(&str) -> bool,
    would_be_locked: fn(&Metadata) -> bool,
) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_str().is_some_and(has_our_name))
        .filter(move |entry| entry.metadata().is_ok_and(|found| would_be_locked(&found)))
        .map(|entry| entry.path())
        .filter(|path| File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok()))
}
