//! Pairs rows as the two sides stream past, drops the equal pairs, and passes the rest on to be sorted.
//!
//! While both sides come in key order, it is a merge. Where they do not, a row waits in a hash table for its
//! partner, within a window of recent batches. Order and window only decide how many pairs are found
//! here; the sorted rest is paired again, so the result depends on neither.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Comparison, key};
use crate::model::{Batch, Result};
use crate::spill::{Sorter, Spool};

/// How much of each side may wait for partners.
const WINDOW_BYTES: usize = if cfg!(test) { 4 << 10 } else { 12 << 20 };
/// Rows whose keys are tried in one go before they are tried one by one.
const STRIDE: usize = 32;
/// In a merge, a row without a partner waits only after this many such rows in succession: the order may be off.
const STRAYS: usize = 8;
/// A shorter run is compared row by row.
const SHORT_RUN: usize = 8;

pub(super) type Batches<'a> = &'a mut dyn Iterator<Item = Result<Batch>>;

struct Slot {
    batch: Batch,
    /// The rows that found a partner.
    dropped: Vec<bool>,
    /// The rows that were put in the hash table, with their hashes.
    parked: Vec<(u64, usize)>,
    /// How many of those are still there.
    waiting: usize,
}

/// A row by the number of its batch and its position there.
type Place = (usize, usize);

struct Side<'a> {
    input: Batches<'a>,
    window: VecDeque<Slot>,
    window_bytes: usize,
    /// The number of the oldest batch in the window.
    oldest: usize,
    /// The next row, which is in the newest batch.
    row: usize,
    ended: bool,
    /// Whether the newest batch is, nearly, in key order.
    ascending: bool,
    waiting: HashTable<(u64, Place)>,
    rest: Sorter,
}

impl<'a> Side<'a> {
    fn new(input: Batches<'a>) -> Self {
        Self {
            input,
            window: VecDeque::new(),
            window_bytes: 0,
            oldest: 0,
            row: 0,
            ended: false,
            ascending: true,
            waiting: HashTable::new(),
            rest: Sorter::default(),
        }
    }

    /// Reads on until there is a next row, and says whether there is.
    fn fill(&mut self) -> Result<bool> {
        while !self.ended && self.window.back().is_none_or(|slot| self.row == slot.batch.rows) {
            let Some(batch) = self.input.next().transpose()? else {
                self.ended = true;
                break;
            };
            while self.window_bytes > WINDOW_BYTES || self.window.front().is_some_and(|slot| slot.waiting == 0) {
                self.evict()?;
            }
            self.ascending = key::looks_ascending(&batch);
            self.window_bytes += batch.bytes();
            self.window.push_back(Slot { dropped: vec![false; batch.rows], parked: Vec::new(), waiting: 0, batch });
            self.row = 0;
        }
        Ok(!self.ended)
    }

    fn evict(&mut self) -> Result<()> {
        let Some(slot) = self.window.pop_front() else { return Ok(()) };
        for (hash, row) in slot.parked.into_iter().filter(|_| slot.waiting > 0) {
            if let Ok(entry) = self.waiting.find_entry(hash, |(_, place)| *place == (self.oldest, row)) {
                entry.remove();
            }
        }
        self.oldest += 1;
        self.window_bytes -= slot.batch.bytes();
        self.rest.push(slot.batch.filter(|row| !slot.dropped[row]))
    }

    fn here(&self) -> Place {
        (self.oldest + self.window.len() - 1, self.row)
    }

    fn at(&self, (number, row): Place) -> (&Batch, usize) {
        (&self.window[number - self.oldest].batch, row)
    }

    fn key(&self) -> &[u8] {
        let (batch, row) = self.at(self.here());
        batch.columns[0].bytes(row)
    }

    fn dropped(&mut self, (number, row): Place) -> &mut [bool] {
        &mut self.window[number - self.oldest].dropped[row..]
    }

    /// Takes the row with this key out of the waiting ones.
    #[inline]
    fn claim(&mut self, hasher: &RandomState, key: &[u8]) -> Option<Place> {
        let (window, oldest, hash) =
            (&self.window, self.oldest, (!self.waiting.is_empty()).then(|| hasher.hash_one(key))?);
        let has_key = |&(own, (number, row)): &(u64, Place)| {
            own == hash && window[number - oldest].batch.columns[0].bytes(row) == key
        };
        let place = self.waiting.find_entry(hash, has_key).ok()?.remove().0.1;
        self.window[place.0 - oldest].waiting -= 1;
        Some(place)
    }

    /// Moves on. With the hash of its key, the row waits for a partner.
    fn pass(&mut self, hash: Option<u64>) {
        let place = self.here();
        // Of rows with one key only the first waits, which keeps the table's chains short.
        if let Some(hash) = hash.filter(|hash| self.waiting.find(*hash, |(own, _)| own == hash).is_none()) {
            self.waiting.insert_unique(hash, (hash, place), |(hash, _)| *hash);
            let slot = &mut self.window[place.0 - self.oldest];
            slot.parked.push((hash, place.1));
            slot.waiting += 1;
        }
        self.row += 1;
    }

    fn into_rest(mut self) -> Result<Sorter> {
        while !self.window.is_empty() {
            self.evict()?;
        }
        Ok(self.rest)
    }
}

/// What the sieve let through, sorted by key, and how many equal pairs it dropped.
pub(super) struct Sifted {
    pub source: Spool,
    pub target: Spool,
    /// The source's columns, then the target's.
    pub unequal: Spool,
    pub equal: usize,
}

pub(super) fn sift(source: Batches, target: Batches, comparison: &Comparison) -> Result<Sifted> {
    let mut sieve = Sieve {
        source: Side::new(source),
        target: Side::new(target),
        comparison,
        hasher: RandomState::default(),
        equal: 0,
        misses: 0,
        unequal: Unequal::default(),
    };
    loop {
        match (sieve.source.fill()?, sieve.target.fill()?) {
            (true, true) => sieve.step(),
            (true, false) => sieve.drain_source(),
            (false, true) => sieve.drain_target(),
            (false, false) => break,
        }
        sieve.unequal.hand_on(false)?;
    }
    sieve.unequal.hand_on(true)?;
    let [source, target, unequal] =
        Sorter::finish_all([sieve.source.into_rest()?, sieve.target.into_rest()?, sieve.unequal.rows]);
    Ok(Sifted { source: source?, target: target?, unequal: unequal?, equal: sieve.equal })
}

/// Some batches, and rows by their batch among those.
type Picked = (Vec<Batch>, Vec<(u32, u32)>);

/// Collects the pairs that differ, to copy them a column at a time.
#[derive(Default)]
struct Unequal {
    sides: [Picked; 2],
    /// Of each side's first batch only one row counts, or a large batch would end the collecting at each pair.
    bytes: usize,
    rows: Sorter,
}

impl Unequal {
    fn push(&mut self, pair: [(&Batch, usize); 2]) {
        for ((batches, rows), (batch, row)) in self.sides.iter_mut().zip(pair) {
            let known = batches.iter().rposition(|own| Arc::ptr_eq(&own.columns[0], &batch.columns[0]));
            if known.is_none() {
                self.bytes += batch.bytes() / if batches.is_empty() { batch.rows } else { 1 };
                batches.push(batch.clone());
            }
            rows.push((known.unwrap_or(batches.len() - 1) as u32, row as u32));
        }
    }

    #[inline]
    fn hand_on(&mut self, is_last: bool) -> Result<()> {
        if self.sides[0].0.is_empty() || (!is_last && self.bytes < 4 * Batch::TARGET_BYTES) {
            return Ok(());
        }
        self.bytes = 0;
        let [new, old] = std::mem::take(&mut self.sides).map(|(batches, rows)| Batch::gather(&batches, &rows));
        self.rows.push(new.beside(&old))
    }
}

struct Sieve<'a, 'b> {
    source: Side<'a>,
    target: Side<'b>,
    comparison: &'a Comparison,
    hasher: RandomState,
    equal: usize,
    unequal: Unequal,
    /// Rows without a partner since the last pair.
    misses: usize,
}

impl Sieve<'_, '_> {
    fn step(&mut self) {
        let order = self.source.key().cmp(self.target.key());
        if order == Ordering::Equal {
            return self.run();
        }
        if self.pair_source() || self.pair_target() {
            return;
        }
        // The side that is ahead moves now and then too, so that one stray key cannot hold it up.
        self.misses += 1;
        let merging = self.source.ascending && self.target.ascending && !self.misses.is_multiple_of(64);
        let waits = !merging || self.misses > STRAYS;
        if !merging || order == Ordering::Less {
            self.source.pass(waits.then(|| self.hasher.hash_one(self.source.key())));
        }
        if !merging || order == Ordering::Greater {
            self.target.pass(waits.then(|| self.hasher.hash_one(self.target.key())));
        }
    }

    /// Pairs the rows from here on for as long as their keys agree: the hot path.
    fn run(&mut self) {
        let (source_place, target_place) = (self.source.here(), self.target.here());
        let (source, target) = (self.source.at(source_place), self.target.at(target_place));
        let (source_keys, target_keys) = (&source.0.columns[0], &target.0.columns[0]);
        let most = (source.0.rows - source.1).min(target.0.rows - target.1);
        let mut length = 1;
        while length < most.min(SHORT_RUN) && source_keys.same(source.1 + length, target_keys, target.1 + length) {
            length += 1;
        }
        while length >= SHORT_RUN
            && length + STRIDE <= most
            && source_keys.same_run(source.1 + length..source.1 + length + STRIDE, target_keys, target.1 + length)
        {
            length += STRIDE;
        }
        while (SHORT_RUN..most).contains(&length) && source_keys.same(source.1 + length, target_keys, target.1 + length)
        {
            length += 1;
        }
        let (rows, mut unequal) = (|offset| [(source.0, source.1 + offset), (target.0, target.1 + offset)], 0);
        let mut differs = |offset| {
            self.unequal.push(rows(offset));
            unequal += 1;
        };
        if length < SHORT_RUN {
            (0..length)
                .filter(|offset| !self.comparison.is_equal(rows(*offset)[0], rows(*offset)[1]))
                .for_each(differs);
        } else {
            let mut offsets = Vec::new();
            self.comparison.compare_run(source, target, length, |offset| offsets.push(offset));
            offsets.sort_unstable();
            offsets.dedup();
            offsets.into_iter().for_each(&mut differs);
        }
        self.equal += length - unequal;
        self.source.dropped(source_place)[..length].fill(true);
        self.target.dropped(target_place)[..length].fill(true);
        self.source.row += length;
        self.target.row += length;
        self.misses = 0;
    }

    /// Pairs the next source row with a waiting target row, if there is one.
    #[inline]
    fn pair_source(&mut self) -> bool {
        let Some(partner) = self.target.claim(&self.hasher, self.source.key()) else { return false };
        self.pair(self.source.here(), partner);
        self.source.row += 1;
        true
    }

    #[inline]
    fn pair_target(&mut self) -> bool {
        let Some(partner) = self.source.claim(&self.hasher, self.target.key()) else { return false };
        self.pair(partner, self.target.here());
        self.target.row += 1;
        true
    }

    fn pair(&mut self, source: Place, target: Place) {
        let rows = [self.source.at(source), self.target.at(target)];
        if self.comparison.is_equal(rows[0], rows[1]) {
            self.equal += 1;
        } else {
            self.unequal.push(rows);
        }
        (self.source.dropped(source)[0], self.target.dropped(target)[0], self.misses) = (true, true, 0);
    }

    fn drain_source(&mut self) {
        if self.target.waiting.is_empty() {
            self.source.row = self.source.at(self.source.here()).0.rows;
        } else if !self.pair_source() {
            self.source.row += 1;
        }
    }

    fn drain_target(&mut self) {
        if self.source.waiting.is_empty() {
            self.target.row = self.target.at(self.target.here()).0.rows;
        } else if !self.pair_target() {
            self.target.row += 1;
        }
    }
}
