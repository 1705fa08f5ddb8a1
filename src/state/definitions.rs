//! What the home store keeps to run statements later, in another process.

use serde::{Deserialize, Serialize};

use super::Record;
use super::book::number_for;
use super::tables::{QUEUES, StateTable, TASKS};

/// What a stored statement needs of the session that it was written in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prelude {
    /// Where its relative paths start.
    pub folder: std::path::PathBuf,
    /// `attach`, `define`, `use` and `set`, with their placeholders as written.
    pub statements: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskDefinition {
    pub id: i64,
    pub name: String,
    pub prelude: Prelude,
    pub statement: String,
}

impl TaskDefinition {
    /// Names are the same in any case.
    pub fn id_of(name: &str) -> i64 {
        number_for(&name.to_lowercase())
    }
}

impl Record for TaskDefinition {
    fn table() -> &'static StateTable {
        &TASKS
    }
}

/// How a worker reaches a database in which tasks were queued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueAddress {
    pub id: i64,
    pub alias: String,
    pub prelude: Prelude,
}

impl QueueAddress {
    pub fn new(location: &str, alias: &str, prelude: Prelude) -> Self {
        Self { id: number_for(&location), alias: alias.into(), prelude }
    }
}

impl Record for QueueAddress {
    fn table() -> &'static StateTable {
        &QUEUES
    }
}
