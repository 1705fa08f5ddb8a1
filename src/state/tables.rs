//! The stored tables. Changing one, or what its columns mean, needs a new [`FORMAT`] and a migration.
//!
//! Only integers, text and bytes are used, which every backend hands back as they were written.
//! Times are microseconds since 1970, in UTC.

use crate::model::Type;

pub const FORMAT: i64 = 2;

#[derive(Debug, PartialEq)]
pub struct StateTable {
    pub name: &'static str,
    /// How many of the first columns are the primary key.
    pub key_width: usize,
    pub columns: &'static [(&'static str, Type)],
}

const INT: Type = Type::BIGINT;
const TEXT: Type = Type::TEXT;
const BYTES: Type = Type::BYTES;
/// Stored as 0 or 1.
const FLAG: Type = Type::Bool;
/// Stored as text.
const JSON: Type = Type::Json;

pub static VERSION: StateTable = StateTable { name: "_syncql_format", key_width: 1, columns: &[("version", INT)] };

/// One row for each name, mandate and target. Its `sync` is what the other tables refer to.
pub static SYNCS: StateTable = StateTable {
    name: "_syncql_syncs",
    key_width: 1,
    columns: &[
        ("sync", INT),
        ("name", TEXT),
        ("mandate", TEXT),
        ("target_schema", TEXT),
        ("target", TEXT),
        ("key_columns", TEXT),
        ("generation", INT),
    ],
};

/// Never created. Its rows move into a ledger when their sync next writes.
pub static IDS_OF_FORMAT_1: StateTable = StateTable {
    name: "_syncql_ids",
    key_width: 3,
    columns: &[("sync", INT), ("source_id", TEXT), ("target_id", TEXT)],
};

/// For a sync both ways: a hash of each side's row as last agreed. Both are NULL for a row that is gone.
pub static BASELINE: StateTable = StateTable {
    name: "_syncql_baseline",
    key_width: 2,
    columns: &[("sync", INT), ("row_key", BYTES), ("left_hash", INT), ("right_hash", INT)],
};

pub static MARKS: StateTable = StateTable {
    name: "_syncql_marks",
    key_width: 1,
    columns: &[("sync", INT), ("tracked", TEXT), ("last_datetime", INT), ("last_version", JSON)],
};

/// The pages of all books. Ledgers have positive numbers, and tapes negative ones.
pub static PAGES: StateTable = StateTable {
    name: "_syncql_pages",
    key_width: 3,
    columns: &[("sync", INT), ("book", INT), ("page", INT), ("content", BYTES)],
};

pub static UNDO: StateTable = StateTable {
    name: "_syncql_undo",
    key_width: 2,
    columns: &[
        ("sync", INT),
        ("run", INT),
        ("row_count", INT),
        ("layout", JSON),
        ("options", JSON),
        ("marks", JSON),
        ("journal", JSON),
        ("batch", INT),
    ],
};

pub static TASK_BATCHES: StateTable = StateTable {
    name: "_syncql_task_batches",
    key_width: 1,
    columns: &[
        ("batch", INT),
        ("task", TEXT),
        ("mode", TEXT),
        ("name", TEXT),
        ("target_schema", TEXT),
        ("target", TEXT),
        ("layout", JSON),
        ("row_count", INT),
        ("rows_per_task", INT),
        ("next_row", INT),
        ("finished", INT),
    ],
};

pub static RETRIES: StateTable = StateTable {
    name: "_syncql_task_retries",
    key_width: 2,
    columns: &[("batch", INT), ("first_row", INT), ("attempts", INT), ("due", INT), ("error", TEXT)],
};

pub static WATCHES: StateTable = StateTable {
    name: "_syncql_watches",
    key_width: 1,
    columns: &[
        ("sync", INT),
        ("statement", INT),
        ("plan", INT),
        ("token", INT),
        ("source", JSON),
        ("target", JSON),
        ("pending", INT),
        ("left_alone", JSON),
        ("was_busy", FLAG),
    ],
};

/// In each database that has a log of changed keys.
pub static READERS: StateTable = StateTable {
    name: "_syncql_readers",
    key_width: 2,
    columns: &[
        ("log_id", INT),
        ("reader", INT),
        ("log", TEXT),
        ("name", TEXT),
        ("table_schema", TEXT),
        ("table_name", TEXT),
        ("token", INT),
        ("seen", JSON),
        ("last_run", INT),
    ],
};

// The home store has these as well.

pub static TASKS: StateTable = StateTable {
    name: "_syncql_tasks",
    key_width: 1,
    columns: &[("id", INT), ("name", TEXT), ("prelude", JSON), ("statement", TEXT)],
};

pub static QUEUES: StateTable = StateTable {
    name: "_syncql_queues",
    key_width: 1,
    columns: &[("id", INT), ("alias", TEXT), ("prelude", JSON), ("queued", INT)],
};

pub static JOBS: StateTable = StateTable {
    name: "_syncql_jobs",
    key_width: 1,
    columns: &[
        ("id", INT),
        ("name", TEXT),
        ("description", TEXT),
        ("schedule", JSON),
        ("worker", TEXT),
        ("on_error", TEXT),
        ("notify", TEXT),
        ("task_mode", TEXT),
        ("prelude", JSON),
        ("statement", TEXT),
        ("enabled", FLAG),
        ("next_run", INT),
        ("is_begun", FLAG),
    ],
};

pub static WORKERS: StateTable = StateTable {
    name: "_syncql_workers",
    key_width: 1,
    columns: &[("id", INT), ("name", TEXT), ("last_seen", INT), ("running", INT)],
};

pub static RUNS: StateTable = StateTable {
    name: "_syncql_runs",
    key_width: 3,
    columns: &[
        ("started", INT),
        ("process", INT),
        ("part", INT),
        ("name", TEXT),
        ("mandate", TEXT),
        ("target", TEXT),
        ("status", TEXT),
        ("error", TEXT),
        ("worker", TEXT),
        ("inserted", INT),
        ("updated", INT),
        ("deleted", INT),
        ("unchanged", INT),
        ("skipped", INT),
        ("deferred", INT),
        ("rejected", INT),
        ("microseconds", INT),
    ],
};

pub static ENTRIES: StateTable = StateTable {
    name: "_syncql_entries",
    key_width: 3,
    columns: &[
        ("started", INT),
        ("process", INT),
        ("part", INT),
        ("name", TEXT),
        ("target", TEXT),
        ("status", TEXT),
        ("row_key", TEXT),
        ("row_values", TEXT),
        ("message", TEXT),
    ],
};

/// The tables whose first column is `sync`.
pub static OF_A_SYNC: [&StateTable; 7] = [&SYNCS, &IDS_OF_FORMAT_1, &BASELINE, &MARKS, &PAGES, &UNDO, &WATCHES];

impl StateTable {
    pub fn position(&self, column: &str) -> usize {
        self.columns
            .iter()
            .position(|(name, _)| *name == column)
            .unwrap_or_else(|| unreachable!("{} has the column {column}", self.name))
    }
}
