//! What the home store keeps to run statements later, in another process.

use serde::{Deserialize, Serialize};

use super::book::number_for;
use super::tables::{QUEUES, StateTable, TASKS};
use super::{Home, Record};
use crate::model::{Result, time};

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
    /// When tasks were last committed there.
    pub queued: i64,
}

impl QueueAddress {
    pub fn new(location: &str, alias: &str, prelude: Prelude) -> Self {
        Self { id: number_for(&location), alias: alias.into(), prelude, queued: 0 }
    }

    /// Stores it with a new stamp.
    pub fn announce(&self, home: &Home) -> Result<()> {
        home.write(|store| {
            store.database.link()?.claim(self.id)?;
            Self { queued: time::now(), ..self.clone() }.save(store)
        })
    }
}

impl Record for QueueAddress {
    fn table() -> &'static StateTable {
        &QUEUES
    }
}
