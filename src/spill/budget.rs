//! How the memory of the process is shared out. What is left goes to batches on their way, and to SQLite's cache.

use std::sync::atomic::{AtomicUsize, Ordering};

static OF_PROCESS: AtomicUsize = AtomicUsize::new(Budget::DEFAULT.0);

/// In bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Budget(pub usize);

impl Budget {
    pub const DEFAULT: Self = Self(512_000_000);

    pub(super) fn of_process() -> Self {
        Self(OF_PROCESS.load(Ordering::Relaxed))
    }

    pub fn apply_to_process(self) {
        OF_PROCESS.store(self.0, Ordering::Relaxed);
    }

    /// For all spools together.
    pub(super) fn for_spools(self) -> usize {
        self.0 / 8
    }

    pub(super) fn for_each_sort(self) -> usize {
        (self.0 / 24).max(1 << 20)
    }

    /// A larger budget goes mostly to the query engine, which can make the best use of it.
    pub fn for_engine(self) -> usize {
        (self.0 / 8 * 3).max((self.0 / 4 * 3).saturating_sub(Self::DEFAULT.0 / 8 * 3)).max(64 << 20)
    }
}
