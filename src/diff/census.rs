//! Finds a key that occurs twice on a side whose constraints do not rule that out.

use crate::model::{Batch, Result};
use crate::spill::{Cursor, Sorter};

pub struct Census {
    key_columns: Vec<usize>,
    keys: Sorter,
}

impl Census {
    /// The values in `key_columns` are kept to name the duplicate.
    pub fn new(key_columns: Vec<usize>) -> Self {
        Self { key_columns, keys: Sorter::default() }
    }

    pub fn count(&mut self, batch: &Batch) -> Result<()> {
        self.keys.push(batch.project(std::iter::once(0).chain(self.key_columns.iter().copied())))
    }

    /// The lowest key that was counted more than once, as one row of the key columns.
    pub fn duplicate(self) -> Result<Option<Batch>> {
        if self.keys.is_strictly_ascending() {
            return Ok(None);
        }
        let mut cursor = Cursor::new(&self.keys.finish()?)?;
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
