//! A new file that takes the place of an old one in one step.
//!
//! On Linux it has no name until it is whole. What a killed process leaves even so, the next one removes.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use tempfile::{Builder, TempPath};

use crate::spill::abandoned;

pub(super) struct Replacement<'a> {
    pub file: File,
    name: Option<TempPath>,
    path: &'a Path,
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    /// Not every file system can.
    pub fn create(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok().map(File::from)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create(_folder: &Path, _mode: u32) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

const PREFIX: &str = ".syncql-";
const SUFFIX: &str = ".partial";

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX);
    builder
}

fn create(folder: &Path, mode: u32) -> io::Result<(File, Option<TempPath>)> {
    if let Some(file) = unnamed::create(folder, mode) {
        return Ok((file, None));
    }
    let builder = &mut names();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let (file, name) = builder.tempfile_in(folder)?.into_parts();
    Ok((file, Some(name)))
}

impl<'a> Replacement<'a> {
    pub fn new(path: &'a Path, old: Option<&Metadata>) -> io::Result<Self> {
        let has_our_name = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        // An empty one may not have its lock yet.
        for leftover in abandoned(folder_of(path), has_our_name, |found| found.is_file() && found.len() > 0) {
            let _ = std::fs::remove_file(leftover);
        }
        // A file that replaces another stays private until it has that one's permissions.
        let (file, name) = create(folder_of(path), if old.is_some() { 0o600 } else { 0o666 })?;
        // Where there are no locks, no file is taken for abandoned either.
        let _ = file.try_lock();
        Ok(Self { file, name, path })
    }

    /// Gives it the old file's owner and permissions, and waits until it is on the disk.
    pub fn complete(&self, old: Option<&Metadata>) -> io::Result<()> {
        if let Some(old) = old {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away; a member of the group may still keep the group.
                let _ = fchown(&self.file, Some(old.uid()), Some(old.gid()))
                    .or_else(|_| fchown(&self.file, None, Some(old.gid())));
            }
            self.file.set_permissions(old.permissions())?;
        }
        self.file.sync_all()
    }

    pub fn take_place(self) -> io::Result<()> {
        let link = || names().make_in(folder_of(self.path), |name| unnamed::link(&self.file, name));
        self.name.map_or_else(|| link().map(|named| named.into_temp_path()), Ok)?.persist(self.path)?;
        #[cfg(unix)]
        File::open(folder_of(self.path))?.sync_all()?;
        Ok(())
    }
}
