//! How the memory of the process is shared out. What is left goes to batches on their way.

use std::sync::atomic::{AtomicUsize, Ordering};

static OF_PROCESS: AtomicUsize = AtomicUsize::new(Budget::DEFAULT.0);

/// In bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Budget(pub usize);

impl Budget {
    pub const DEFAULT: Self = Self(512_000_000);

    pub fn of_process() -> Self {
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

    /// For the batch in hand of each run that is merged.
    pub(super) fn for_each_merge(self) -> usize {
        (self.0 / 16).max(4 << 20)
    }

    /// For a SQLite file that is being written.
    pub fn for_page_cache(self) -> usize {
        self.0 / 8
    }

    /// A larger budget goes mostly to the query engine, which can make the best use of it.
    pub fn for_engine(self) -> usize {
        (self.0 / 8 * 3).max((self.0 / 4 * 3).saturating_sub(Self::DEFAULT.0 / 8 * 3)).max(64 << 20)
    }
}
