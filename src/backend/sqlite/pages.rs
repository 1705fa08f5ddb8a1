//! Reads a whole table from the pages of its b-tree, which takes half the time of SQLite's virtual machine.
//!
//! The pages come from `sqlite_dbpage`, so they are those of the open transaction. Their format is that of
//! <https://sqlite.org/fileformat2.html>.

use rusqlite::{Connection, OptionalExtension, Statement};

use super::dialect::Sqlite;
use super::read::{not_utf8, rows};
use crate::backend::{Dialect, Scan};
use crate::model::{Affinity, Batcher, Cancel, Error, Result, Scalar, Sink, Storage, Value, failure};

const INTERIOR: u8 = 5;
const LEAF: u8 = 13;
/// SQLite's own limit.
const MAX_DEPTH: usize = 20;

/// Of the values whose serial types are below 12.
static SIZES: [u8; 12] = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0];

#[cold]
fn malformed() -> Error {
    failure!("the database file is malformed")
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | u64::from(*bytes.split_off_first()?))
}

fn number_at<const N: usize>(page: &[u8], at: usize) -> Result<usize> {
    let bytes: &[u8; N] = page.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(malformed)?;
    Ok(bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// Where a stored column goes.
#[derive(Clone, Copy)]
struct Wanted {
    place: usize,
    /// A whole number in a column of REAL affinity is stored as an integer.
    is_real: bool,
}

pub(super) struct TableReader<'a> {
    connection: &'a Connection,
    scan: &'a Scan,
    select_page: Statement<'a>,
    root: usize,
    /// Without the bytes that each page reserves.
    usable: usize,
    /// No page is read twice, so a loop of pages runs out of these.
    pages_left: usize,
    /// By stored column, up to the last one that is wanted.
    wanted: Vec<Option<Wanted>>,
    rowid_places: Vec<usize>,
    /// What a row lacks that is older than `add column`, by place.
    defaults: Vec<Option<Scalar>>,
    batcher: Batcher,
}

impl<'a> TableReader<'a> {
    /// None unless the scan wants all rows, and most columns, of an ordinary table in an open transaction.
    pub fn new(connection: &'a Connection, scan: &'a Scan) -> Result<Option<Self>> {
        let (table, is_whole) = (&scan.table, scan.filters.is_empty() && scan.keys.is_none() && scan.limit.is_none());
        let is_stored = table.name.schema.is_none()
            && table.position("rowid").is_none()
            && !table.fields.iter().any(|field| field.generated);
        if !is_whole || !is_stored || 2 * scan.columns.len() < table.fields.len() || connection.is_autocommit() {
            return Ok(None);
        }
        // SQLite may have been built without it.
        let Ok(select_page) = connection.prepare("select data from sqlite_dbpage where pgno = ?1") else {
            return Ok(None);
        };
        let sql = "select rootpage, (select page_count from pragma_page_count), (select json_group_array(name) from pragma_table_xinfo(?1)),
                exists (select 1 from pragma_index_list(?1) where origin = 'pk')
            from sqlite_schema s, pragma_table_list(?1) l, pragma_encoding
            where s.name = ?1 and s.type = 'table' and l.schema = 'main' and l.type = 'table' and not wr and encoding = 'UTF-8'";
        let found = connection
            .query_row(sql, [&table.name.name], |row| <(u32, u32, String, bool)>::try_from(row))
            .optional()?;
        let is_as_described =
            |names: &str| serde_json::from_str::<Vec<String>>(names).is_ok_and(|names| names.iter().eq(table.names()));
        let Some((root, pages, _, key_has_index)) = found.filter(|(.., names, _)| is_as_described(names)) else {
            return Ok(None);
        };
        let (mut wanted, mut rowid_places) = (Vec::new(), Vec::new());
        for (place, &column) in scan.columns.iter().enumerate() {
            let field = &table.fields[column];
            if field.hidden || (!key_has_index && table.primary_key == [column]) {
                rowid_places.push(place);
                continue;
            }
            wanted.resize(wanted.len().max(column + 1), None);
            let is_real = matches!(field.storage, Storage::Sqlite { affinity: Affinity::Real, .. });
            if wanted[column].replace(Wanted { place, is_real }).is_some() {
                return Ok(None);
            }
        }
        let (defaults, batcher) = (vec![None; scan.columns.len()], Batcher::new(scan.columns.len()));
        let mut reader = Self {
            connection,
            scan,
            select_page,
            root: root as usize,
            usable: usize::MAX,
            pages_left: pages as usize + 1,
            wanted,
            rowid_places,
            defaults,
            batcher,
        };
        let mut first = Vec::new();
        reader.load(1, &mut first)?;
        reader.usable = first
            .len()
            .checked_sub(number_at::<1>(&first, 20)?)
            .filter(|usable| *usable >= 480)
            .ok_or_else(malformed)?;
        Ok(Some(reader))
    }

    fn load(&mut self, number: usize, page: &mut Vec<u8>) -> Result<()> {
        self.pages_left = self.pages_left.checked_sub(1).ok_or_else(malformed)?;
        self.select_page.raw_bind_parameter(1, number as i64)?;
        let mut found = self.select_page.raw_query();
        let bytes = found.next()?.ok_or_else(malformed)?.get_ref(0)?.as_blob().map_err(|_| malformed())?;
        bytes[..bytes.len().min(self.usable)].clone_into(page);
        Ok(())
    }

    pub fn read(mut self, cancel: &Cancel, sink: Sink) -> Result<()> {
        let (mut pending, mut page, mut long) = (vec![(self.root, 0)], Vec::new(), Vec::new());
        while let Some((number, depth)) = pending.pop() {
            cancel.check()?;
            self.load(number, &mut page)?;
            let cells = 0..number_at::<2>(&page, 3)?;
            match page[0] {
                INTERIOR if depth < MAX_DEPTH => {
                    pending.push((number_at::<4>(&page, 8)?, depth + 1));
                    for cell in cells.rev() {
                        pending.push((number_at::<4>(&page, number_at::<2>(&page, 12 + 2 * cell)?)?, depth + 1));
                    }
                }
                LEAF => {
                    for cell in cells {
                        let mut rest = page.get(number_at::<2>(&page, 8 + 2 * cell)?..).ok_or_else(malformed)?;
                        let (size, rowid) = varint(&mut rest).zip(varint(&mut rest)).ok_or_else(malformed)?;
                        let record = match size as usize {
                            size if size <= self.usable - 35 => rest.get(..size).ok_or_else(malformed)?,
                            size => self.overflowing(rest, size, &mut long)?,
                        };
                        self.push(record, rowid as i64)?;
                        self.batcher.end_row().map_or(Ok(()), &mut *sink)?;
                    }
                }
                _ => return Err(malformed()),
            }
        }
        self.batcher.finish().map_or(Ok(()), sink)
    }

    /// A record that starts in its cell and goes on in a chain of pages.
    #[cold]
    fn overflowing<'r>(&mut self, cell: &[u8], size: usize, record: &'r mut Vec<u8>) -> Result<&'r [u8]> {
        let least = (self.usable - 12) * 32 / 255 - 23;
        let local = Some(least + (size - least) % (self.usable - 4))
            .filter(|local| *local <= self.usable - 35)
            .unwrap_or(least);
        let (mut next, mut page) = (number_at::<4>(cell, local)?, Vec::new());
        cell[..local].clone_into(record);
        while record.len() < size {
            self.load(next, &mut page)?;
            next = number_at::<4>(&page, 0)?;
            record.extend_from_slice(&page[4..]);
        }
        Ok(&record[..size])
    }

    #[inline(always)]
    fn push(&mut self, record: &[u8], rowid: i64) -> Result<()> {
        let mut rest = record;
        let (header, mut body) =
            varint(&mut rest).and_then(|size| record.split_at_checked(size as usize)).ok_or_else(malformed)?;
        let mut types = header.get(record.len() - rest.len()..).ok_or_else(malformed)?;
        self.rowid_places.iter().for_each(|place| self.batcher.columns[*place].push(Value::Int(rowid)));
        for (index, wanted) in self.wanted.iter().enumerate() {
            let Some(kind) = varint(&mut types) else { return self.push_defaults(index, rowid) };
            let size = if kind < 12 { usize::from(SIZES[kind as usize]) } else { (kind as usize - 12) / 2 };
            let from_here = body;
            let bytes = body.split_off(..size).ok_or_else(malformed)?;
            let Some(Wanted { place, is_real }) = *wanted else { continue };
            let column = &mut self.batcher.columns[place];
            // A number is read as the first eight bytes from its start, of which it may have fewer.
            let word = || {
                from_here.first_chunk().map_or_else(
                    || bytes.iter().fold(0, |word, byte| word << 8 | i64::from(*byte)) << (64 - 8 * size),
                    |eight| i64::from_be_bytes(*eight),
                )
            };
            match kind {
                1..=6 | 8 | 9 => {
                    let number = if kind < 8 { word() >> (64 - 8 * size) } else { kind as i64 - 8 };
                    if is_real { column.push(Value::Double(number as f64)) } else { column.push(Value::Int(number)) }
                }
                7 if let x = f64::from_bits(word() as u64)
                    && !x.is_nan() =>
                {
                    column.push(Value::Double(x))
                }
                ..12 => column.push(Value::Null),
                _ if kind % 2 == 0 => column.push(Value::Bytes(bytes)),
                _ => column.push(Value::Text(
                    Value::utf8(bytes).ok_or_else(|| not_utf8(&self.scan.table.fields[index].name, bytes))?,
                )),
            }
        }
        Ok(())
    }

    /// SQLite is asked once what it makes of each column that a record lacks.
    #[cold]
    fn push_defaults(&mut self, first: usize, rowid: i64) -> Result<()> {
        for (index, place) in
            self.wanted.iter().enumerate().skip(first).filter_map(|(index, wanted)| Some((index, (*wanted)?.place)))
        {
            if self.defaults[place].is_none() {
                let table = &self.scan.table;
                let sql = format!(
                    "select {} from {} where rowid = {rowid}",
                    Sqlite.quote(&table.fields[index].name),
                    Sqlite.table(&table.name)
                );
                rows(&mut self.connection.prepare(&sql)?, &mut |batch| {
                    Ok(_ = self.defaults[place].insert(Scalar::new(batch.get(0, 0))))
                })?;
            }
            self.batcher.columns[place].push(self.defaults[place].as_ref().ok_or_else(malformed)?.get());
        }
        Ok(())
    }
}
