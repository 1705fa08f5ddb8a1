//! Stops the running statement from another thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::{Error, Result};

/// Breaks off a call that is waiting inside a database.
pub type Interrupter = Arc<dyn Fn() + Send + Sync>;

/// Stops the statement that its session is running, which is then rolled back.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Shared>);

#[derive(Default)]
struct Shared {
    requested: AtomicBool,
    shield: RwLock<()>,
    interrupters: Mutex<Vec<Weak<dyn Fn() + Send + Sync>>>,
}

impl Cancel {
    /// May be called from any thread.
    pub fn request(&self) {
        self.0.requested.store(true, Ordering::SeqCst);
        let Some(_unshielded) = self.0.shield.try_write() else { return };
        let interrupters: Vec<_> = self.0.interrupters.lock().iter().filter_map(Weak::upgrade).collect();
        interrupters.iter().for_each(|interrupt| interrupt());
    }

    pub(crate) fn reset(&self) {
        self.0.requested.store(false, Ordering::SeqCst);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.0.requested.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Does work that a request must not break off, such as a commit that would report failure and yet hold.
    pub(crate) fn shielded<T>(&self, work: impl FnOnce() -> T) -> T {
        let _shield = self.0.shield.read();
        work()
    }

    /// Ends early, with the error, on a request.
    pub(crate) fn sleep(&self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        self.check()
    }

    /// Calls `interrupt` on every request, for as long as the returned handle is kept.
    pub(crate) fn watch(&self, interrupt: impl Fn() + Send + Sync + 'static) -> Interrupter {
        let interrupter: Interrupter = Arc::new(interrupt);
        let mut all = self.0.interrupters.lock();
        all.retain(|weak| weak.strong_count() > 0);
        all.push(Arc::downgrade(&interrupter));
        interrupter
    }
}
