//! The pairs of source keys and target keys: a ledger by the text of the source's key.
//!
//! An id is a key as one value: a whole number as it is, anything else as its text. Pairs travel as rows of the
//! source's ledger key, the source's id and the target's id.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::book::{put, take};
use super::tables::IDS_OF_FORMAT_1;
use super::{Ledger, Store, key_text};
use crate::model::{Batch, Column, Result, Scalar, Value, json};
use crate::spill::{Cursor, Spool, SpoolWriter};

const LABEL: &str = "ids";

/// The id of each row of `key`, whose columns have these names.
pub fn of_keys(names: &[String], key: &Batch) -> Arc<Column> {
    match key.columns.as_slice() {
        [only] if only.iter().all(|value| matches!(value, Value::Int(_))) => only.clone(),
        _ => {
            let mut ids = Column::default();
            for row in 0..key.rows {
                match key.get(row, 0) {
                    number @ Value::Int(_) if names.len() == 1 => ids.push(number),
                    _ => ids.push(Value::Text(&key_text(names.iter().map(String::as_str).zip(key.row(row))))),
                }
            }
            Arc::new(ids)
        }
    }
}

/// The columns of an id that is a JSON object.
pub fn members(id: Value) -> Option<Vec<(String, Scalar)>> {
    let object: serde_json::Map<_, _> =
        serde_json::from_str(id.as_text().filter(|text| text.starts_with("{\""))?).ok()?;
    Some(object.iter().map(|(name, member)| (name.clone(), json::scalar(member))).collect())
}

/// The id that a ledger key was made of.
pub fn of_ledger_key(key: &[u8], is_number: bool) -> Value<'_> {
    let text = Ledger::text_of(key);
    text.parse().ok().filter(|_| is_number).map_or(Value::Text(text), Value::Int)
}

pub fn pairs(sources: Arc<Column>, targets: Arc<Column>) -> Batch {
    Batch { rows: sources.len(), columns: vec![Arc::new(Ledger::keys(&sources)), sources, targets] }
}

/// The entries for pairs that are sorted. Only `match by` can give one source several targets.
fn entries(pairs: &Spool) -> Result<Spool> {
    let (mut cursor, mut entries) = (Cursor::new(pairs)?, SpoolWriter::default());
    let (mut key, mut value) = (Vec::new(), Vec::new());
    while let Some(first) = cursor.key() {
        first.clone_into(&mut key);
        let (batch, row) = cursor.row();
        value.clear();
        put(&mut value, &matches!(batch.get(row, 1), Value::Int(_)));
        while cursor.key() == Some(&key) {
            let (batch, row) = cursor.row();
            put(&mut value, &batch.get(row, 2));
            cursor.advance()?;
        }
        entries.push_row(&[Value::Bytes(&key), Value::Bytes(&value)])?;
    }
    entries.finish()
}

/// Format 1 had a row for each pair.
fn of_format_1(store: &mut Store, memory: i64) -> Result<Spool> {
    store
        .read(&IDS_OF_FORMAT_1, &[memory])?
        .sorted(|batch| Ok(pairs(batch.columns[1].clone(), batch.columns[2].clone())))
}

/// The sorted pairs of a memory: all, or at least those whose ledger keys start the rows of `wanted`.
pub fn read(store: &mut Store, memory: i64, wanted: Option<&Spool>) -> Result<Spool> {
    let (ledger, older, mut pairs) =
        (Ledger::open(store, memory, LABEL)?, of_format_1(store, memory)?, SpoolWriter::default());
    let entries = match wanted {
        _ if !older.is_empty() => return Ok(older),
        Some(rows) => ledger.look_up(store, &rows.map(|batch| Ok(batch.project([0])))?)?,
        None => ledger.all(store)?,
    };
    entries.each_row(|batch, row| {
        let mut value = batch.columns[1].bytes(row);
        let source = of_ledger_key(batch.columns[0].bytes(row), take(&mut value)?);
        while !value.is_empty() {
            pairs.push_row(&[batch.get(row, 0), source, take(&mut value)?])?;
        }
        Ok(())
    })?;
    pairs.finish()
}

/// The sorted pairs whose targets have one of these ledger keys.
pub fn owners(store: &mut Store, memory: i64, targets: &Spool) -> Result<Spool> {
    let mut wanted = std::collections::HashSet::new();
    targets.each_row(|batch, row| Ok(_ = wanted.insert(xxh3_128(batch.columns[0].bytes(row)))))?;
    read(store, memory, None)?.map(|batch| {
        let keys = Ledger::keys(&batch.columns[2]);
        Ok(batch.filter(|row| wanted.contains(&xxh3_128(keys.bytes(row)))))
    })
}

/// Stores sorted pairs, and removes the other pairs of the sorted ledger keys that start the rows of `outdated`.
/// Returns a part of the journal.
pub fn write(store: &mut Store, memory: i64, pairs: &Spool, outdated: &Spool) -> Result<(String, Spool)> {
    let (mut ledger, older) = (Ledger::open(store, memory, LABEL)?, of_format_1(store, memory)?);
    if !older.is_empty() {
        ledger.change(store, &entries(&older)?)?;
        store.delete_where(&IDS_OF_FORMAT_1, &format!("sync = {memory}"))?;
    }
    Ok((LABEL.into(), ledger.change(store, &Spool::merge(&[entries(pairs)?, Ledger::removals(outdated)])?)?))
}
