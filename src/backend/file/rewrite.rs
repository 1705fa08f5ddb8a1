//! Collects the writes to a file, and carries them out by writing the file anew.

use std::fs::Metadata;
use std::path::Path;

use super::format::Format;
use super::replacement::Replacement;
use crate::backend::Write;
use crate::diff::key;
use crate::model::{Batch, Field, Operation, Result, Value, bail};
use crate::spill::{Cursor, Spool, SpoolWriter};

/// A write whose rows end in the number of the row in the file, unless it is an insert.
pub(super) struct Edit {
    operation: Operation,
    columns: Vec<usize>,
    defaults: Vec<usize>,
    rows: Spool,
}

impl Edit {
    pub fn new(write: &Write, rows: &Spool) -> Self {
        Self {
            operation: write.operation,
            columns: write.columns.into(),
            defaults: write.defaults.into(),
            rows: rows.clone(),
        }
    }

    /// The values of one of its rows, put in their places among all the columns.
    fn fill<'a>(&self, values: &mut [Value<'a>], given: impl Iterator<Item = Value<'a>>) {
        self.columns.iter().zip(given).for_each(|(column, value)| values[*column] = value);
        self.defaults.iter().for_each(|column| values[*column] = Value::Null);
    }
}

/// The rows of the new file: the old ones in their order, then the inserted ones. `old_width` of the `width`
/// columns are in the old file.
pub(super) fn edited(format: &mut dyn Format, old_width: usize, width: usize, edits: &[Edit]) -> Result<Spool> {
    let by_row_number = |edit: &Edit| edit.rows.sorted(|batch| Ok(key::prepend(&batch, &[edit.columns.len()])));
    let (inserts, changes): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| edit.operation == Operation::Insert);
    let mut cursors = changes.iter().map(|edit| Cursor::new(&by_row_number(edit)?)).collect::<Result<Vec<_>>>()?;
    let (mut rows, mut number, mut place) = (SpoolWriter::default(), 0, Vec::new());
    let mut edit_batch = |batch: Batch| {
        'rows: for row in 0..batch.rows {
            place.clear();
            key::push(&mut place, Value::Int(number));
            number += 1;
            let mut values: Vec<_> = batch.row(row).collect();
            if width > old_width {
                values.truncate(old_width);
                values.resize(width + 1, Value::Null);
            }
            for (edit, cursor) in changes.iter().zip(&mut cursors) {
                match cursor.seek(&place)? {
                    Some(_) if edit.operation == Operation::Delete => continue 'rows,
                    Some((given, at)) => edit.fill(&mut values, given.row(at).skip(1)),
                    None => continue,
                }
                values[width] = Value::Null;
            }
            rows.push_row(&values)?;
        }
        Ok(())
    };
    if old_width > 0 {
        format.read(true, &mut edit_batch)?;
    }
    for edit in inserts {
        for batch in edit.rows.batches() {
            let batch = batch?;
            let mut whole = Batch::nulls(width + 1, batch.rows);
            edit.columns.iter().zip(&batch.columns).for_each(|(place, column)| whole.columns[*place] = column.clone());
            rows.push(whole)?;
        }
    }
    rows.finish()
}

/// Whether a file is still as it was when `before` was taken; None if it did not exist.
pub(super) fn is_unchanged(path: &Path, before: Option<&Metadata>) -> bool {
    let stamp = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
    path.metadata().ok().as_ref().map(stamp) == before.map(stamp)
}

pub(super) fn replace(
    format: &mut dyn Format,
    fields: &[Field],
    rows: &Spool,
    path: &Path,
    before: Option<&Metadata>,
) -> Result<()> {
    let new = Replacement::new(path, before)?;
    format.write(fields, rows, &new.file)?;
    new.complete(before)?;
    if !is_unchanged(path, before) {
        bail!("another program changed the file during the sync");
    }
    Ok(new.take_place()?)
}
