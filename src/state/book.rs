//! Numbered pages of bytes. State that has an entry for each row is packed into pages, as a database writes a
//! thousand entries in one value many times faster than as a thousand rows.

use std::collections::HashMap;

use super::Store;
use super::record::damaged;
use super::tables::PAGES;
use crate::backend::{Filter, Test};
use crate::model::{Batch, Result, Scalar, Value};
use crate::spill::{Spool, SpoolWriter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Book {
    /// The memory or the batch of tasks that it belongs to.
    pub owner: i64,
    pub number: i64,
}

/// A number for a name, the same in every release.
pub(super) fn number_for(parts: &impl serde::Serialize) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(serde_json::json!(parts).to_string().as_bytes()) >> 1) as i64
}

impl Book {
    /// Those of the pages that exist.
    pub(super) fn read(&self, store: &mut Store, pages: &[i64]) -> Result<HashMap<i64, Vec<u8>>> {
        let listed = Test::OneOf(pages.iter().map(|page| Scalar::new(Value::Int(*page))).collect());
        let own = [Filter::equal(0, Value::Int(self.owner)), Filter::equal(1, Value::Int(self.number))];
        let mut found = HashMap::new();
        store.select(&PAGES, [&own[..], &[Filter::new(2, listed)]].concat())?.each_row(|batch, row| {
            match (batch.get(row, 2), batch.get(row, 3)) {
                (Value::Int(page), Value::Bytes(content)) => Ok(_ = found.insert(page, content.to_vec())),
                _ => Err(damaged(&PAGES, "a page has no content")),
            }
        })?;
        Ok(found)
    }

    pub(super) fn push(&self, pages: &mut SpoolWriter, page: i64, content: &[u8]) -> Result<()> {
        pages.push_row(&[Value::Int(self.owner), Value::Int(self.number), Value::Int(page), Value::Bytes(content)])
    }

    pub(super) fn remove_pages(&self, store: &mut Store, pages: &[i64]) -> Result<()> {
        let keys = pages.iter().map(|page| [self.owner, self.number, *page].map(Value::Int));
        store.delete(&PAGES, &Spool::of(Batch::of_rows(3, keys))?)
    }

    pub fn remove(&self, store: &mut Store) -> Result<()> {
        store.delete_where(&PAGES, &format!("sync = {} and book = {}", self.owner, self.number))
    }
}

/// Compressed, which also keeps PostgreSQL from trying that, slowly.
pub(super) struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        Ok(Self(compressor))
    }

    pub fn pack(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.compress(bytes)?)
    }
}

pub(super) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    zstd::decode_all(packed).map_err(|error| damaged(&PAGES, error))
}

/// Appends in postcard's format.
#[inline]
pub(super) fn put(out: &mut Vec<u8>, item: &impl serde::Serialize) {
    // Writing to memory cannot fail.
    let _ = postcard::to_io(item, out);
}

/// Takes from the front what `put` wrote.
#[inline]
pub(super) fn take<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (item, rest) = postcard::take_from_bytes(bytes).map_err(|error| damaged(&PAGES, error))?;
    *bytes = rest;
    Ok(item)
}
