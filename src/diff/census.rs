//! Finds a key that occurs twice on a side whose constraints do not rule that out.

use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use crate::model::{Batch, Result};
use crate::spill::{Cursor, OrderCheck, Spool, SpoolWriter};

/// How many hashes are in memory at a time.
const HASHES_AT_ONCE: usize = 4 << 20;

pub struct Census {
    key_columns: Vec<usize>,
    keys: SpoolWriter,
    /// None once a key has come out of order.
    order: Option<OrderCheck>,
}

/// The rows whose keys have the hash of another's.
fn suspects(keys: &Spool) -> Result<Spool> {
    let (hasher, parts, mut repeated) =
        (RandomState::default(), keys.rows().div_ceil(HASHES_AT_ONCE) as u64, HashSet::new());
    for part in 0..parts {
        let mut hashes = Vec::with_capacity(keys.rows() / parts as usize * 11 / 10);
        for batch in keys.batches() {
            let batch = batch?;
            hashes.extend(
                (0..batch.rows)
                    .map(|row| hasher.hash_one(batch.columns[0].bytes(row)))
                    .filter(|hash| parts == 1 || hash % parts == part),
            );
        }
        hashes.sort_unstable();
        repeated.extend(hashes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]));
    }
    if repeated.is_empty() {
        Ok(Spool::default())
    } else {
        keys.filter(|batch, row, _| repeated.contains(&hasher.hash_one(batch.columns[0].bytes(row))))
    }
}

impl Census {
    /// The values in `key_columns` are kept to name the duplicate.
    pub fn new(key_columns: Vec<usize>) -> Self {
        Self { key_columns, keys: SpoolWriter::default(), order: Some(OrderCheck::default()) }
    }

    pub fn count(&mut self, batch: &Batch) -> Result<()> {
        self.order.take_if(|order| !order.continues(&batch.columns[0]));
        self.keys.push(batch.project(std::iter::once(0).chain(self.key_columns.iter().copied())))
    }

    /// The lowest key that was counted more than once, as one row of the key columns.
    pub fn duplicate(self) -> Result<Option<Batch>> {
        if self.order.is_some_and(|order| !order.repeats) {
            return Ok(None);
        }
        let mut cursor = Cursor::new(&suspects(&self.keys.finish()?)?.sorted(Ok)?)?;
        let mut previous = None::<Vec<u8>>;
        while let Some(key) = cursor.key() {
            if previous.as_deref() == Some(key) {
                let (batch, row) = cursor.row();
                return Ok(Some(batch.project(1..batch.columns.len()).take(&[row])));
            }
            key.clone_into(previous.get_or_insert_default());
            cursor.advance()?;
        }
        Ok(None)
    }
}
