//! A book that maps keys to values. Its pages hold ranges of keys, and page 0 says which, so reading or changing
//! a few entries costs a few pages.
//!
//! Entries travel as rows of key and value, sorted by key.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::book::{Packer, number_for, put, take, unpack};
use super::record::damaged;
use super::tables::PAGES;
use super::{Book, Store};
use crate::backend::Filter;
use crate::model::{Batch, Column, Result, Value};
use crate::spill::{Cursor, Spool, SpoolWriter};

/// A page is cut here once it is half as long again.
const PAGE_BYTES: usize = if cfg!(test) { 64 } else { 16 << 10 };
const PAGES_AT_ONCE: usize = 256;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    label: String,
    last_page: i64,
    /// The lowest key of each page, and its number.
    pages: Vec<(Vec<u8>, i64)>,
}

pub struct Ledger {
    book: Book,
    contents: Contents,
}

type Entry<'a> = (&'a [u8], &'a [u8]);

fn entries(mut page: &[u8]) -> Result<Vec<Entry<'_>>> {
    std::iter::from_fn(|| (!page.is_empty()).then(|| take(&mut page))).collect()
}

impl Ledger {
    /// Shorter texts sort first, so whole numbers keep their order.
    pub fn keys(ids: &Column) -> Column {
        let (mut keys, mut text, mut key) =
            (Column::with_capacity(ids.len(), ids.len() * 12), String::new(), Vec::new());
        for id in ids.iter() {
            text.clear();
            let _ = write!(text, "{id}");
            key.clear();
            key.push(text.len().min(255) as u8);
            key.extend(text.bytes());
            keys.push(Value::Bytes(&key));
        }
        keys
    }

    pub fn text_of(key: &[u8]) -> &str {
        key.get(1..).and_then(Value::utf8).unwrap_or("")
    }

    /// The changes that remove the keys which start these rows.
    pub fn removals(rows: &Spool) -> Spool {
        rows.view(|batch| batch.project([0]).beside(&Batch::nulls(1, batch.rows)))
    }

    pub fn open(store: &mut Store, owner: i64, label: &str) -> Result<Self> {
        let book = Book { owner, number: number_for(&label) };
        let contents = match book.read(store, &[0])?.get(&0) {
            Some(page) => take(&mut &unpack(page)?[..])?,
            None => Contents { label: label.into(), ..Contents::default() },
        };
        Ok(Self { book, contents })
    }

    /// The labels of an owner's ledgers.
    pub fn labels(store: &mut Store, owner: i64) -> Result<Vec<String>> {
        let (filters, mut labels) =
            (vec![Filter::equal(0, Value::Int(owner)), Filter::equal(2, Value::Int(0))], Vec::new());
        store.select(&PAGES, filters)?.each_row(|batch, row| {
            if let (Value::Int(0..), Value::Bytes(page)) = (batch.get(row, 1), batch.get(row, 3)) {
                labels.push(take(&mut &unpack(page)?[..])?);
            }
            Ok(())
        })?;
        labels.sort();
        Ok(labels)
    }

    pub fn is_empty(&self) -> bool {
        self.contents.pages.is_empty()
    }

    /// The places in the contents of the pages that these keys are in, or would go to.
    fn places(&self, keys: &Spool) -> Result<Vec<usize>> {
        let (pages, mut places) = (&self.contents.pages, Vec::<usize>::new());
        if !pages.is_empty() {
            keys.each_row(|batch, row| {
                let key = batch.columns[0].bytes(row);
                if places.last().is_none_or(|last| !self.reaches(*last, key)) {
                    places.push(pages.partition_point(|(low, _)| low.as_slice() <= key).saturating_sub(1));
                }
                Ok(())
            })?;
        }
        Ok(places)
    }

    fn reaches(&self, place: usize, key: &[u8]) -> bool {
        self.contents.pages.get(place + 1).is_none_or(|(low, _)| key < low.as_slice())
    }

    fn visit(
        &self,
        store: &mut Store,
        places: &[usize],
        mut visit: impl FnMut(usize, &[Entry]) -> Result<()>,
    ) -> Result<()> {
        for places in places.chunks(PAGES_AT_ONCE) {
            let numbers: Vec<_> = places.iter().map(|place| self.contents.pages[*place].1).collect();
            let pages = self.book.read(store, &numbers)?;
            for (place, number) in places.iter().zip(numbers) {
                let page = pages.get(&number).ok_or_else(|| damaged(&PAGES, "pages are missing"))?;
                visit(*place, &entries(&unpack(page)?)?)?;
            }
        }
        Ok(())
    }

    pub fn all(&self, store: &mut Store) -> Result<Spool> {
        let mut rows = SpoolWriter::default();
        self.visit(store, &Vec::from_iter(0..self.contents.pages.len()), |_, entries| {
            entries.iter().try_for_each(|(key, value)| rows.push_row(&[Value::Bytes(key), Value::Bytes(value)]))
        })?;
        rows.finish()
    }

    /// Those of the rows whose first column is the key of an entry, each followed by its value.
    pub fn look_up(&self, store: &mut Store, rows: &Spool) -> Result<Spool> {
        let (mut cursor, mut found) = (Cursor::new(rows)?, SpoolWriter::default());
        self.visit(store, &self.places(rows)?, |place, entries| {
            while let Some(key) = cursor.key().filter(|key| self.reaches(place, key)) {
                if let Ok(at) = entries.binary_search_by(|(own, _)| (*own).cmp(key)) {
                    let (batch, row) = cursor.row();
                    found.push_row(&batch.row(row).chain([Value::Bytes(entries[at].1)]).collect::<Vec<_>>())?;
                }
                cursor.advance()?;
            }
            Ok(())
        })?;
        found.finish()
    }

    /// Sets entries, and removes those whose value is NULL. Of rows with one key, the first counts.
    /// Returns the changes that would take this back.
    pub fn change(&mut self, store: &mut Store, changes: &Spool) -> Result<Spool> {
        let mut merger = Merger {
            changes: Cursor::new(changes)?,
            reverse: SpoolWriter::default(),
            writer: PageWriter::new(self.book, self.contents.last_page)?,
        };
        let mut replaced = Vec::new();
        if self.contents.pages.is_empty() {
            merger.merge(&[], &|_| true)?;
        }
        self.visit(store, &self.places(changes)?, |place, entries| {
            let has_changed = merger.merge(entries, &|key| self.reaches(place, key))?;
            replaced.extend(has_changed.then_some(self.contents.pages[place].1));
            Ok(())
        })?;
        let (reverse, mut writer) = (merger.reverse.finish()?, merger.writer);
        if !reverse.is_empty() {
            let contents = &mut self.contents;
            replaced.sort_unstable();
            contents.pages.retain(|(_, page)| replaced.binary_search(page).is_err());
            contents.pages.append(&mut writer.written);
            contents.pages.sort();
            contents.last_page = writer.last_page;
            let mut first = Vec::new();
            put(&mut first, contents);
            self.book.push(&mut writer.pages, 0, &writer.packer.pack(&first)?)?;
            self.book.remove_pages(store, &[&[0], &replaced[..]].concat())?;
            store.insert(&PAGES, &writer.pages.finish()?)?;
        }
        Ok(reverse)
    }
}

struct Merger {
    changes: Cursor,
    reverse: SpoolWriter,
    writer: PageWriter,
}

impl Merger {
    /// Writes a page anew if the changes that it reaches alter it, and says whether they do.
    fn merge(&mut self, entries: &[Entry], reaches: &dyn Fn(&[u8]) -> bool) -> Result<bool> {
        let (mut copied, mut has_changed, mut previous) = (0, false, None::<Vec<u8>>);
        while let Some(key) = self.changes.key().filter(|key| reaches(key)) {
            let found = entries.binary_search_by(|(own, _)| (*own).cmp(key));
            let old = found.map_or(Value::Null, |at| Value::Bytes(entries[at].1));
            let (batch, row) = self.changes.row();
            if batch.get(row, 1) != old && previous.as_deref() != Some(key) {
                let (Ok(at) | Err(at)) = found;
                entries[copied..at].iter().try_for_each(|entry| self.writer.push(*entry))?;
                if let Value::Bytes(value) = batch.get(row, 1) {
                    self.writer.push((key, value))?;
                }
                self.reverse.push_row(&[Value::Bytes(key), old])?;
                (copied, has_changed) = (at + usize::from(found.is_ok()), true);
            }
            key.clone_into(previous.get_or_insert_default());
            self.changes.advance()?;
        }
        if has_changed {
            entries[copied..].iter().try_for_each(|entry| self.writer.push(*entry))?;
            self.writer.cut(self.writer.open.len())?;
        }
        Ok(has_changed)
    }
}

struct PageWriter {
    book: Book,
    packer: Packer,
    pages: SpoolWriter,
    written: Vec<(Vec<u8>, i64)>,
    last_page: i64,
    open: Vec<u8>,
    /// The end of the last entry that starts within `PAGE_BYTES`.
    full_at: usize,
}

impl PageWriter {
    fn new(book: Book, last_page: i64) -> Result<Self> {
        let (pages, written, open) = Default::default();
        Ok(Self { book, packer: Packer::new()?, pages, written, last_page, open, full_at: 0 })
    }

    fn push(&mut self, (key, value): Entry) -> Result<()> {
        let has_room = self.open.len() < PAGE_BYTES;
        for bytes in [key, value] {
            put(&mut self.open, &bytes.len());
            self.open.extend_from_slice(bytes);
        }
        self.full_at = if has_room { self.open.len() } else { self.full_at };
        if self.open.len() >= PAGE_BYTES * 3 / 2 { self.cut(self.full_at) } else { Ok(()) }
    }

    fn cut(&mut self, length: usize) -> Result<()> {
        if length > 0 {
            self.last_page += 1;
            self.written.push((take::<&[u8]>(&mut &self.open[..])?.to_vec(), self.last_page));
            self.book.push(&mut self.pages, self.last_page, &self.packer.pack(&self.open[..length])?)?;
            self.open.drain(..length);
        }
        self.full_at = self.open.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::backend::{Database, Environment, driver_for};

    type Map = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

    fn spool(map: &Map) -> Spool {
        let rows = map.iter().map(|(key, value)| [Value::Bytes(key), value.as_deref().map(Value::Bytes).into()]);
        Spool::of(Batch::of_rows(2, rows)).unwrap()
    }

    fn map(rows: &Spool, value: usize) -> Map {
        let batch = rows.to_batch().unwrap();
        let bytes = |row, column: usize| batch.columns[column].bytes(row).to_vec();
        (0..batch.rows).map(|row| (bytes(row, 0), Some(bytes(row, value)))).collect()
    }

    #[test]
    fn behaves_as_a_map_and_takes_changes_back() {
        let driver = driver_for("sqlite::memory:", &Environment::default()).unwrap();
        let store = &mut Store::open(Arc::new(Database::new(driver.into()))).unwrap();
        let (mut random, mut model) = (fastrand::Rng::with_seed(1), Map::new());
        for round in 0..300 {
            let (count, removes) = (random.usize(..[3, 200][round % 2]), random.u8(..5));
            let change = |_| {
                let value = (random.u8(..4) >= removes).then(|| vec![random.u8(..2); random.usize(..3).pow(7)]);
                (random.u16(..400).to_be_bytes().to_vec(), value)
            };
            let changes: Map = (0..count).map(change).collect();
            let mut ledger = Ledger::open(store, 1, "test").unwrap();
            let known = model.clone().into_iter().filter(|(key, _)| changes.contains_key(key)).collect();
            assert_eq!(map(&ledger.look_up(store, &spool(&changes)).unwrap(), 2), known);
            let reverse = ledger.change(store, &spool(&changes)).unwrap();
            if round % 3 == 0 {
                ledger.change(store, &reverse).unwrap();
            } else {
                model.extend(changes);
                model.retain(|_, value| value.is_some());
            }
            assert_eq!(map(&ledger.all(store).unwrap(), 1), model);
        }
        assert_eq!(Ledger::labels(store, 1).unwrap(), ["test"]);
    }
}
