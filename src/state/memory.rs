//! What one named sync remembers of one target.

use super::Store;
use super::tables::{OF_A_SYNC, SYNCS};
use crate::model::{Batch, Result, TableName, Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// What its rows in the other state tables refer to.
    pub id: i64,
    pub name: String,
    pub mandate: Option<String>,
    pub target: TableName,
    pub key_columns: Option<String>,
    /// For a sync both ways: the last run that the right side committed.
    pub generation: i64,
}

impl Memory {
    /// A memory of nothing yet. Names are the same in any case.
    pub fn new(name: &str, mandate: Option<String>, target: TableName) -> Self {
        let parts = [Some(name.to_lowercase()), mandate.clone(), target.schema.clone(), Some(target.name.clone())];
        let id = xxhash_rust::xxh3::xxh3_64(serde_json::json!(parts).to_string().as_bytes()) >> 1;
        Self { id: id as i64, name: name.into(), mandate, target, ..Self::default() }
    }

    fn from_row(batch: &Batch, row: usize) -> Self {
        let text = |column| batch.get(row, SYNCS.position(column)).as_text().map(str::to_owned);
        let number = |column| batch.get(row, SYNCS.position(column)).as_int().unwrap_or(0);
        Self {
            id: number("sync"),
            name: text("name").unwrap_or_default(),
            mandate: text("mandate"),
            target: TableName { schema: text("target_schema"), name: text("target").unwrap_or_default() },
            key_columns: text("key_columns"),
            generation: number("generation"),
        }
    }

    pub fn all(store: &mut Store) -> Result<Vec<Self>> {
        let batch = store.read(&SYNCS, None)?.to_batch()?;
        Ok((0..batch.rows).map(|row| Self::from_row(&batch, row)).collect())
    }

    /// What is stored for this name, mandate and target, if anything.
    pub fn stored(&self, store: &mut Store) -> Result<Option<Self>> {
        let batch = store.read(&SYNCS, Some(self.id))?.to_batch()?;
        Ok((batch.rows > 0).then(|| Self::from_row(&batch, 0)))
    }

    /// Writes only if something differs.
    pub fn save(&self, store: &mut Store) -> Result<()> {
        if self.stored(store)?.as_ref() == Some(self) {
            return Ok(());
        }
        let old = store.read(&SYNCS, Some(self.id))?;
        store.delete(&SYNCS, &old)?;
        let texts = [Some(&self.name), self.mandate.as_ref(), self.target.schema.as_ref(), Some(&self.target.name)];
        let texts = texts.into_iter().chain([self.key_columns.as_ref()]).map(|text| text.map(String::as_str).into());
        store.insert_row(
            &SYNCS,
            &[Value::Int(self.id)].into_iter().chain(texts).chain([Value::Int(self.generation)]).collect::<Vec<_>>(),
        )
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
