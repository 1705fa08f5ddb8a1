//! A book of rows that is written once and read from the start: a stream of packed batches, cut into pages.

use serde::{Deserialize, Serialize};

use super::book::{Packer, put, take, unpack};
use super::record::damaged;
use super::tables::PAGES;
use super::{Book, Store};
use crate::model::{Batch, Column, Field, Result, Table, Type, Value, joined};
use crate::spill::{Spool, SpoolWriter};

/// Far below what any server takes in one packet.
const PAGE_BYTES: usize = 256 << 10;
/// Packed on two threads.
const BYTES_AT_ONCE: usize = 8 * Batch::TARGET_BYTES;
const PAGES_AT_ONCE: i64 = 32;

/// The columns of a table, as they were when its rows were put on a tape.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Each name with its type's name.
    pub columns: Vec<(String, String)>,
    /// The columns that tell the rows apart.
    pub key: Vec<usize>,
}

impl Layout {
    pub fn new(table: &Table, key: &[usize]) -> Self {
        let columns = table.visible().map(|i| (table.fields[i].name.clone(), table.fields[i].type_name()));
        Self { columns: columns.collect(), key: key.to_vec() }
    }

    /// Where the table no longer has a column as it was, the values have to say what they are.
    pub fn fields(&self, table: Option<&Table>) -> Vec<Field> {
        let field = |(name, ty): &(String, String)| {
            let now = table.and_then(|table| Some(&table.fields[table.position(name)?]));
            let same = now.filter(|now| now.type_name() == *ty && now.storage.notation().is_none());
            Field { nullable: true, ..same.cloned().unwrap_or_else(|| Field::new(name, Type::Any)) }
        };
        self.columns.iter().map(field).collect()
    }
}

impl Book {
    pub fn write_tape(&self, store: &mut Store, rows: &Spool) -> Result<()> {
        let (mut pages, mut stream, mut page) = (SpoolWriter::default(), Vec::new(), 0);
        let mut cut = |stream: &mut Vec<u8>, length: usize| {
            for content in stream[..length].chunks(PAGE_BYTES) {
                self.push(&mut pages, page, content)?;
                page += 1;
            }
            stream.drain(..length);
            Result::<()>::Ok(())
        };
        for part in rows.parts(BYTES_AT_ONCE) {
            let part = part?;
            let (first, second) = part.split_at(part.len() / 2);
            let [first, second] = std::thread::scope(|scope| {
                let other = (!first.is_empty()).then(|| scope.spawn(|| frames(first)));
                let own = frames(second);
                [other.map_or(Ok(Vec::new()), |other| joined(other.join())), own]
            });
            stream.extend([first?, second?].concat());
            let whole = stream.len() - stream.len() % PAGE_BYTES;
            cut(&mut stream, whole)?;
        }
        let rest = stream.len();
        cut(&mut stream, rest)?;
        store.insert(&PAGES, &pages.finish()?)
    }

    /// Fails unless the tape has `expected` rows.
    pub fn read_tape(&self, store: &mut Store, expected: usize) -> Result<Spool> {
        let (mut rows, mut stream) = (SpoolWriter::default(), Vec::new());
        for first in (0..).step_by(PAGES_AT_ONCE as usize) {
            let numbers = Vec::from_iter(first..first + PAGES_AT_ONCE);
            let pages = self.read(store, &numbers)?;
            numbers.iter().map_while(|number| pages.get(number)).for_each(|page| stream.extend(page));
            let mut rest = &stream[..];
            while let Some((length, after)) = rest.split_first_chunk()
                && let Some((frame, after)) = after.split_at_checked(u64::from_le_bytes(*length) as usize)
            {
                rows.push(batch_of(&unpack(frame)?)?)?;
                rest = after;
            }
            stream.drain(..stream.len() - rest.len());
            if pages.len() < numbers.len() {
                break;
            }
        }
        let rows = rows.finish()?;
        if rows.rows() == expected { Ok(rows) } else { Err(damaged(&PAGES, "pages are missing")) }
    }
}

/// Each batch packed, behind its length.
fn frames(batches: &[Batch]) -> Result<Vec<u8>> {
    let (mut packer, mut plain, mut frames) = (Packer::new()?, Vec::new(), Vec::new());
    for batch in batches {
        plain.clear();
        put(&mut plain, &(batch.rows, batch.columns.len()));
        for column in &batch.columns {
            let stored = if column.is_all_null() { 0 } else { batch.rows };
            put(&mut plain, &stored);
            column.iter().take(stored).for_each(|value| put(&mut plain, &value));
        }
        let frame = packer.pack(&plain)?;
        frames.extend((frame.len() as u64).to_le_bytes());
        frames.extend(frame);
    }
    Ok(frames)
}

fn batch_of(mut bytes: &[u8]) -> Result<Batch> {
    let (rows, width): (usize, usize) = take(&mut bytes)?;
    let column = |_| match take::<usize>(&mut bytes)? {
        0 => Ok(Column::repeat(Value::Null, rows)),
        _ => (0..rows).map(|_| take::<Value>(&mut bytes)).collect(),
    };
    Ok(Batch::new((0..width).map(column).collect::<Result<Vec<_>>>()?))
}
