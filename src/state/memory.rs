//! What one named sync remembers of one target.

use serde::{Deserialize, Serialize};

use super::book::number_for;
use super::tables::{MARKS, OF_A_SYNC, SYNCS, StateTable, WATCHES};
use super::{Record, Store};
use crate::model::{Result, TableName, Value, json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// What its rows in the other state tables refer to.
    #[serde(rename = "sync")]
    pub id: i64,
    pub name: String,
    pub mandate: Option<String>,
    pub target_schema: Option<String>,
    pub target: String,
    pub key_columns: Option<String>,
    /// For a sync both ways: the last run that the right side committed.
    pub generation: i64,
}

impl Record for Memory {
    fn table() -> &'static StateTable {
        &SYNCS
    }
}

/// How far an incremental sync has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub sync: i64,
    /// The column, in lower case. A mark says nothing of another one.
    pub tracked: Option<String>,
    pub last_datetime: Option<i64>,
    pub last_version: Option<serde_json::Value>,
}

impl Record for Marks {
    fn table() -> &'static StateTable {
        &MARKS
    }
}

impl Memory {
    /// A memory of nothing yet. Names are the same in any case.
    pub fn new(name: &str, mandate: Option<String>, target: TableName) -> Self {
        let parts = [Some(name.to_lowercase()), mandate.clone(), target.schema.clone(), Some(target.name.clone())];
        Self {
            id: number_for(&parts),
            name: name.into(),
            mandate,
            target_schema: target.schema,
            target: target.name,
            ..Self::default()
        }
    }

    /// What a run holds, so that no other with its name runs at the same time.
    pub fn lock_of(name: &str, mandate: Option<String>) -> i64 {
        Self::new(name, mandate, TableName::default()).id
    }

    pub fn forget_marks(&self, store: &mut Store) -> Result<()> {
        [&MARKS, &WATCHES].into_iter().try_for_each(|table| store.delete_where(table, &format!("sync = {}", self.id)))
    }

    pub fn table_name(&self) -> TableName {
        TableName { schema: self.target_schema.clone(), name: self.target.clone() }
    }

    /// What is stored for this name, mandate and target, if anything.
    pub fn stored(&self, store: &mut Store) -> Result<Option<Self>> {
        Self::find(store, &[self.id])
    }

    /// Writes only if something differs.
    pub fn keep(&self, store: &mut Store) -> Result<()> {
        if self.stored(store)?.as_ref() == Some(self) { Ok(()) } else { self.save(store) }
    }

    pub fn forget(&self, store: &mut Store) -> Result<()> {
        OF_A_SYNC.iter().try_for_each(|table| store.delete_where(table, &format!("sync = {}", self.id)))
    }
}

/// A key as it is stored and listed: the value itself, or a JSON object for several columns or for NULL.
pub fn key_text<'a>(key: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> String {
    let key: Vec<_> = key.into_iter().collect();
    match key.as_slice() {
        [(_, value)]
            if !value.is_null()
                && !value.as_text().is_some_and(|text| text.contains('\0') || text.starts_with("{\"")) =>
        {
            value.to_string()
        }
        _ => json::object(key),
    }
}
