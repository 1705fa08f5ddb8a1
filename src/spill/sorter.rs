//! A stable external sort by the bytes in the first column, which costs next to nothing on sorted input.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::thread::ScopedJoinHandle;

use super::{Batches, Budget, Spool, SpoolWriter};
use crate::model::{Batch, Column, Result, Sink, joined};

/// A batch is not made smaller than this for the sake of a merge.
const FEW_ROWS: usize = 256;

/// Sees whether keys ascend, from one batch to the next.
#[derive(Default)]
pub struct OrderCheck {
    last_key: Option<Vec<u8>>,
    pub repeats: bool,
}

impl OrderCheck {
    pub fn continues(&mut self, keys: &Column) -> bool {
        let mut last = self.last_key.as_deref();
        for row in 0..keys.len() {
            let key = keys.bytes(row);
            match last.map_or(Ordering::Less, |last| last.cmp(key)) {
                Ordering::Less => {}
                Ordering::Equal => self.repeats = true,
                Ordering::Greater => return false,
            }
            last = Some(key);
        }
        self.last_key = last.map(<[u8]>::to_vec);
        true
    }
}

#[derive(Default)]
pub struct Sorter {
    runs: Vec<Spool>,
    /// The rows from the start, for as long as they come in order.
    in_order: SpoolWriter,
    order: OrderCheck,
    unsorted: Vec<Batch>,
    unsorted_bytes: usize,
}

impl Sorter {
    pub fn push(&mut self, batch: Batch) -> Result<()> {
        if batch.rows == 0 {
            return Ok(());
        }
        if self.is_in_order() && self.order.continues(&batch.columns[0]) {
            return self.in_order.push(batch);
        }
        self.unsorted_bytes += batch.footprint();
        self.unsorted.push(batch);
        if self.unsorted_bytes >= Budget::of_process().for_each_sort() { self.sort_run() } else { Ok(()) }
    }

    fn is_in_order(&self) -> bool {
        self.runs.is_empty() && self.unsorted.is_empty()
    }

    fn sort_run(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.unsorted);
        if batches.is_empty() {
            return Ok(());
        }
        let key = |&(_, batch, row): &(u128, u32, u32)| batches[batch as usize].columns[0].bytes(row as usize);
        let mut order = Vec::with_capacity(batches.iter().map(|batch| batch.rows).sum());
        for (index, batch) in batches.iter().enumerate() {
            order.extend((0..batch.rows).map(|row| (prefix(batch.columns[0].bytes(row)), index as u32, row as u32)));
        }
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(key(b))).then_with(|| a.cmp(b)));

        // With smaller batches, more runs can be merged at a time.
        let usual = (order.len() * Batch::TARGET_BYTES / std::mem::take(&mut self.unsorted_bytes)).max(1);
        let rows_per_batch = (usual / 4).max(usual.min(FEW_ROWS));
        let rows = |rows: &[(u128, u32, u32)]| rows.iter().map(|&(_, batch, row)| (batch, row)).collect::<Vec<_>>();
        let gathered = order.chunks(rows_per_batch).map(|part| Ok(Batch::gather(&batches, &rows(part))));
        self.runs.push(Spool::collect(gathered)?);
        Ok(())
    }

    /// No more of them than are merged at a time.
    fn into_runs(mut self) -> Result<Vec<Spool>> {
        self.sort_run()?;
        let mut runs = self.runs;
        runs.insert(0, self.in_order.finish()?);
        reduce(runs, Budget::of_process().for_each_merge())
    }

    pub fn finish(self) -> Result<Spool> {
        Spool::merge(&self.into_runs()?)
    }

    /// Each that has anything to sort does so on a thread of its own.
    pub fn finish_all<const N: usize>(sorters: [Self; N]) -> [Result<Spool>; N] {
        std::thread::scope(|scope| {
            let start = |sorter: Self| match sorter.is_in_order() {
                true => Ok(sorter.finish()),
                false => Err(scope.spawn(|| sorter.finish())),
            };
            let wait = |thread: ScopedJoinHandle<_>| joined(thread.join());
            sorters.map(start).map(|finished| finished.unwrap_or_else(wait))
        })
    }

    /// Hands the rows on as they are merged.
    pub fn finish_into(self, sink: Sink) -> Result<()> {
        merge_into(&self.into_runs()?, sink)
    }
}

fn bytes_to_merge(runs: &[Spool]) -> usize {
    runs.iter().map(Spool::largest_batch).sum()
}

/// Merges neighbours until `room` is enough to merge the rest, or two are left. It copies no more than it has to.
fn reduce(mut runs: Vec<Spool>, room: usize) -> Result<Vec<Spool>> {
    let mut next = 0;
    while runs.len() > 2
        && let excess @ 1.. = bytes_to_merge(&runs).saturating_sub(room)
    {
        let start = if next + 2 > runs.len() { 0 } else { next };
        let stops_at = |end: &usize| {
            bytes_to_merge(&runs[start..=*end]) > room
                || bytes_to_merge(&runs[start..*end]) > excess + 2 * Batch::TARGET_BYTES
        };
        let end = (start + 2..runs.len()).find(stops_at).unwrap_or(runs.len());
        let merged = Spool::merge(&runs[start..end])?;
        runs.splice(start..end, [merged]);
        next = start + 1;
    }
    Ok(runs)
}

/// Picks the rows of a batch first, and then copies them a column at a time.
fn merge_into(spools: &[Spool], sink: Sink) -> Result<()> {
    let mut cursors = spools.iter().filter(|spool| !spool.is_empty()).map(Cursor::new).collect::<Result<Vec<_>>>()?;
    let head = |cursor: &Cursor, index| cursor.key().map(|key| Reverse((prefix(key), key.to_vec(), index)));
    let mut heads: BinaryHeap<_> = cursors.iter().enumerate().filter_map(|(i, cursor)| head(cursor, i)).collect();
    while !heads.is_empty() {
        // For each cursor: the place of its present batch among those that rows were picked from, and a row's size there.
        let (mut batches, mut places, mut picked, mut bytes) = (Vec::new(), vec![None; cursors.len()], Vec::new(), 0);
        while bytes < Batch::TARGET_BYTES
            && let Some(mut least) = heads.peek_mut()
        {
            let (cursor, place) = (&mut cursors[least.0.2], &mut places[least.0.2]);
            let (index, size) = *place.get_or_insert_with(|| {
                batches.push(cursor.batch.clone());
                (batches.len() as u32 - 1, cursor.batch.bytes() / cursor.batch.rows)
            });
            picked.push((index, cursor.row as u32));
            bytes += size;
            cursor.advance()?;
            *place = place.filter(|_| cursor.row > 0);
            match cursor.key() {
                Some(key) => {
                    least.0.0 = prefix(key);
                    key.clone_into(&mut least.0.1);
                }
                None => drop(PeekMut::pop(least)),
            }
        }
        sink(Batch::gather(&batches, &picked))?;
    }
    Ok(())
}

/// The first bytes of a key as a number that sorts as they do.
fn prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

impl Spool {
    /// Merges sorted spools. Of equal keys, those of an earlier spool come first.
    pub fn merge(spools: &[Self]) -> Result<Self> {
        let mut filled = spools.iter().filter(|spool| !spool.is_empty());
        if filled.clone().count() <= 1 {
            return Ok(filled.next().cloned().unwrap_or_default());
        }
        let mut merged = SpoolWriter::default();
        merge_into(spools, &mut |batch| merged.push(batch))?;
        merged.finish()
    }

    /// The rows whose keys are, or are not, among those of `others`. Both are sorted.
    pub fn sieve(&self, others: &Self, is_wanted: bool) -> Result<Self> {
        if others.is_empty() {
            return Ok(if is_wanted { Self::default() } else { self.clone() });
        }
        let mut others = Cursor::new(others)?;
        self.map(|batch| {
            let found = (0..batch.rows).map(|row| Ok(others.seek(batch.columns[0].bytes(row))?.is_some()));
            let found = found.collect::<Result<Vec<_>>>()?;
            Ok(batch.filter(|row| found[row] == is_wanted))
        })
    }

    /// Sorts by the first column of what `keyed` makes of each batch.
    pub fn sorted(&self, mut keyed: impl FnMut(Batch) -> Result<Batch>) -> Result<Self> {
        let mut sorter = Sorter::default();
        self.batches().try_for_each(|batch| sorter.push(keyed(batch?)?))?;
        sorter.finish()
    }
}

/// Walks the rows of a spool whose first column is the key.
pub struct Cursor {
    batches: Batches,
    batch: Batch,
    row: usize,
}

impl Cursor {
    pub fn new(spool: &Spool) -> Result<Self> {
        let mut batches = Box::new(spool.batches());
        Ok(Self { batch: batches.next().transpose()?.unwrap_or_default(), batches, row: 0 })
    }

    /// None past the last row.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        (self.row < self.batch.rows).then(|| self.batch.columns[0].bytes(self.row))
    }

    pub fn row(&self) -> (&Batch, usize) {
        (&self.batch, self.row)
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        self.row += 1;
        if self.row >= self.batch.rows {
            (self.batch, self.row) = (self.batches.next().transpose()?.unwrap_or_default(), 0);
        }
        Ok(())
    }

    /// Moves on to the first row that is not before `key`, and returns it if it has that key.
    pub fn seek(&mut self, key: &[u8]) -> Result<Option<(&Batch, usize)>> {
        while self.key().is_some_and(|own| own < key) {
            self.advance()?;
        }
        Ok((self.key() == Some(key)).then(|| self.row()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Value;

    #[test]
    fn sorts_more_than_fits_in_memory_and_keeps_equal_keys_in_order() {
        let (mut random, mut sorter, padding) = (fastrand::Rng::with_seed(1), Sorter::default(), "x".repeat(4000));
        let keys: Vec<_> = (0..30_000).map(|_| random.u16(..5000).to_be_bytes()).collect();
        let numbered: Vec<_> = keys.iter().enumerate().collect();
        for chunk in numbered.chunks(100) {
            let rows = chunk.iter().map(|(i, key)| [Value::Bytes(*key), (*i).into(), Value::Text(&padding)]);
            sorter.push(Batch::of_rows(3, rows)).unwrap();
        }
        let mut found = Vec::new();
        let note = |batch: &Batch, row| {
            found.push(batch.get(row, 1).as_int().unwrap() as usize);
            Ok(())
        };
        sorter.finish().unwrap().each_row(note).unwrap();
        let mut expected: Vec<_> = (0..keys.len()).collect();
        expected.sort_by_key(|i| keys[*i]);
        assert_eq!(found, expected);
    }

    #[test]
    fn runs_of_long_values_are_merged_a_few_at_a_time() {
        let (long, mut sorter) = ("x".repeat(Budget::DEFAULT.for_each_sort()), Sorter::default());
        for key in (0..6u8).rev() {
            sorter.push(Batch::of_rows(2, [[Value::Bytes(&[key]), Value::Text(&long)]])).unwrap();
        }
        let runs = sorter.into_runs().unwrap();
        assert_eq!(runs.len(), 2);
        let keys = Spool::merge(&runs).unwrap().to_vec(|batch, row| Ok(batch.columns[0].bytes(row)[0]));
        assert_eq!(keys.unwrap(), [0, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn one_run_too_many_is_not_a_reason_to_merge_all() {
        let long = "x".repeat(Batch::TARGET_BYTES);
        let run = Spool::of(Batch::of_rows(2, [[Value::Bytes(b"a"), Value::Text(&long)]])).unwrap();
        let runs = reduce(vec![run.clone(); 21], 20 * run.largest_batch()).unwrap();
        assert_eq!(runs.iter().map(Spool::rows).collect::<Vec<_>>(), [[3].as_slice(), &[1; 18]].concat());
    }

    #[test]
    fn any_number_of_runs_is_reduced_with_equal_keys_in_order() {
        for count in 0..40 {
            let run = |i: usize| Spool::of(Batch::of_rows(2, [b"a", b"b"].map(|key| [Value::Bytes(key), i.into()])));
            let room = 5 * run(0).unwrap().largest_batch();
            let runs = reduce((0..count).map(|i| run(i).unwrap()).collect(), room).unwrap();
            assert!(if count <= 5 { runs.len() == count } else { runs.len() <= 2 || bytes_to_merge(&runs) <= room });
            let found = Spool::merge(&runs).unwrap().to_vec(|batch, row| Ok(batch.get(row, 1).as_int().unwrap()));
            assert_eq!(found.unwrap(), Vec::from_iter((0..count as i64).chain(0..count as i64)));
        }
    }
}
