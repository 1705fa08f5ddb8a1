//! Tells another thread how far the running sync has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    pub name: String,
    /// May be an estimate.
    pub rows: Option<usize>,
    pub started: Instant,
}

/// One that no one watches, which is the default, does nothing.
#[derive(Clone, Default)]
pub struct Meter(Option<Arc<Shared>>);

#[derive(Default)]
struct Shared {
    phase: Mutex<Option<Phase>>,
    done: AtomicUsize,
}

impl Meter {
    pub fn watched() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn is_watched(&self) -> bool {
        self.0.is_some()
    }

    pub fn start(&self, doing: &str, subject: &str, rows: Option<usize>) {
        if let Some(shared) = &self.0 {
            let mut phase = shared.phase.lock();
            *phase = Some(Phase { name: format!("{doing} {subject}"), rows, started: Instant::now() });
            shared.done.store(0, Ordering::Relaxed);
        }
    }

    pub fn advance(&self, rows: usize) {
        self.0.iter().for_each(|shared| _ = shared.done.fetch_add(rows, Ordering::Relaxed));
    }

    pub fn stop(&self) {
        self.0.iter().for_each(|shared| *shared.phase.lock() = None);
    }

    /// The present phase, and its rows so far.
    pub fn read(&self) -> Option<(Phase, usize)> {
        let shared = self.0.as_ref()?;
        let phase = shared.phase.lock();
        Some((phase.clone()?, shared.done.load(Ordering::Relaxed)))
    }
}
