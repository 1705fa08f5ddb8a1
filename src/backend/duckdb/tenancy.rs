//! Keeps two engines of one process from writing one file. DuckDB's own lock keeps out only other processes.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::Access;
use crate::backend::link::LOCK_TIMEOUT;
use crate::model::{Cancel, Result, bail};

static TENANTS: Mutex<Vec<(usize, PathBuf, Access)>> = Mutex::new(Vec::new());
static NUMBERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Tenancy(usize);

impl Tenancy {
    pub fn wait_for(path: &Path, access: Access, cancel: &Cancel) -> Result<Self> {
        let started = Instant::now();
        loop {
            let mut tenants = TENANTS.lock();
            if !tenants.iter().any(|(_, other, held)| other == path && [*held, access].contains(&Access::Write)) {
                let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
                tenants.push((number, path.into(), access));
                return Ok(Self(number));
            }
            drop(tenants);
            if started.elapsed() > LOCK_TIMEOUT {
                bail!("{} is in use by another job or session", path.display());
            }
            cancel.sleep(Duration::from_millis(20))?;
        }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        TENANTS.lock().retain(|(number, ..)| *number != self.0);
    }
}
