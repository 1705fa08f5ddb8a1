//! A sequence of batches that is written once and read any number of times.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Budget;
use crate::model::{Batch, Batcher, Column, Error, Result, Value};

/// So little that a file is not worth it, even past the budget.
const ALWAYS_IN_MEMORY: usize = 64 << 10;

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// Some rows of the pages, perhaps with other columns. Slicing and viewing copy nothing.
#[derive(Clone, Default)]
pub struct Spool {
    pages: Arc<Pages>,
    range: Range<usize>,
    view: Option<Arc<dyn Fn(Batch) -> Batch + Send + Sync>>,
}

#[derive(Default)]
struct Pages {
    /// Each with the position of its first row.
    pages: Vec<(usize, Page)>,
    /// Has no name, so it is gone with the process however that ends.
    file: Option<Mutex<File>>,
    rows: usize,
    bytes_in_memory: usize,
    largest_batch: usize,
}

enum Page {
    Memory(Batch),
    File { offset: u64, rows: usize, width: usize },
}

impl Drop for Pages {
    fn drop(&mut self) {
        IN_MEMORY.fetch_sub(self.bytes_in_memory, Ordering::Relaxed);
    }
}

fn file_error(error: std::io::Error) -> Error {
    Error::from(error)
        .context(format!("a temporary file in {}", std::env::temp_dir().display()))
        .with_hint("set TMPDIR to a folder with enough room")
}

impl Spool {
    pub fn rows(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows() == 0
    }

    /// In bytes.
    pub(super) fn largest_batch(&self) -> usize {
        self.pages.largest_batch
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<Batch>> + Send + use<> {
        let (spool, pages) = (self.clone(), &self.pages.pages);
        let first = pages.partition_point(|(start, _)| *start <= self.range.start).saturating_sub(1);
        let end = if self.is_empty() { first } else { pages.partition_point(|(start, _)| *start < self.range.end) };
        (first..end).map(move |index| {
            let (start, batch) = (spool.pages.pages[index].0, spool.read(index).map_err(file_error)?);
            let batch = batch.slice(spool.range.start.saturating_sub(start)..batch.rows.min(spool.range.end - start));
            Ok(if let Some(view) = &spool.view { view(batch) } else { batch })
        })
    }

    /// The same rows, each batch of which is changed whenever it is read.
    pub fn view(&self, change: impl Fn(Batch) -> Batch + Send + Sync + 'static) -> Self {
        let view: Arc<dyn Fn(Batch) -> Batch + Send + Sync> = match self.view.clone() {
            Some(earlier) => Arc::new(move |batch| change(earlier(batch))),
            None => Arc::new(change),
        };
        Self { view: Some(view), ..self.clone() }
    }

    pub fn project(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        let columns = Vec::from_iter(columns);
        self.view(move |batch| batch.project(columns.iter().copied()))
    }

    fn read(&self, index: usize) -> std::io::Result<Batch> {
        match (&self.pages.pages[index].1, &self.pages.file) {
            (Page::Memory(batch), _) => Ok(batch.clone()),
            (&Page::File { offset, rows, width }, Some(file)) => {
                let mut file = file.lock();
                file.seek(SeekFrom::Start(offset))?;
                let mut input = BufReader::with_capacity(1024, &*file);
                // SAFETY: only `SpoolWriter::write_to_file` writes to this file, which no one else can open.
                let columns = (0..width).map(|_| unsafe { Column::read_from(&mut input, rows) }.map(Arc::new));
                Ok(Batch { columns: columns.collect::<Result<_, _>>()?, rows })
            }
            (Page::File { .. }, None) => unreachable!("a page in a file implies the file"),
        }
    }

    pub fn map(&self, mut change: impl FnMut(Batch) -> Result<Batch>) -> Result<Self> {
        Self::collect(self.batches().map(|batch| change(batch?)))
    }

    pub fn collect(batches: impl Iterator<Item = Result<Batch>>) -> Result<Self> {
        let mut writer = SpoolWriter::default();
        for batch in batches {
            writer.push(batch?)?;
        }
        writer.finish()
    }

    pub fn of(batch: Batch) -> Result<Self> {
        Self::collect(std::iter::once(Ok(batch)))
    }

    /// All rows in memory, for a spool that is known to be small.
    pub fn to_batch(&self) -> Result<Batch> {
        Ok(Batch::concat(&self.batches().collect::<Result<Vec<_>>>()?))
    }

    /// The rows of these spools, one spool after another.
    pub fn chain(spools: &[Self]) -> Result<Self> {
        match spools.iter().filter(|spool| !spool.is_empty()).collect::<Vec<_>>().as_slice() {
            [only] => Ok((*only).clone()),
            _ => Self::collect(spools.iter().flat_map(Self::batches)),
        }
    }

    /// The rows at these positions.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let within = |position: usize| self.range.start.saturating_add(position).min(self.range.end);
        Self { range: within(rows.start)..within(rows.end), ..self.clone() }
    }

    /// The rows in batches of this many.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Result<Batch>> {
        (0..self.rows()).step_by(size).map(move |start| self.slice(start..start + size).to_batch())
    }

    /// The batches in groups of at most this many bytes. A larger batch is a group of its own.
    pub fn parts(&self, most_bytes: usize) -> impl Iterator<Item = Result<Vec<Batch>>> {
        let mut batches = self.batches().peekable();
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let mut fits = |next: &Result<Batch>| {
                let is_first = bytes == 0;
                bytes += next.as_ref().map_or(0, Batch::bytes);
                is_first || bytes <= most_bytes
            };
            batches.peek()?;
            Some(std::iter::from_fn(|| batches.next_if(&mut fits)).collect())
        })
    }

    /// Visits the rows in order.
    pub fn each_row(&self, mut visit: impl FnMut(&Batch, usize) -> Result<()>) -> Result<()> {
        self.batches()
            .try_for_each(|batch| batch.and_then(|batch| (0..batch.rows).try_for_each(|row| visit(&batch, row))))
    }

    /// What `make` gives for each row, for a spool that is known to be small.
    pub fn to_vec<T>(&self, mut make: impl FnMut(&Batch, usize) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each_row(|batch, row| make(batch, row).map(|made| all.push(made)))?;
        Ok(all)
    }

    /// Keeps the rows for which `keep`, given also the row's position in the whole spool, holds.
    pub fn filter(&self, mut keep: impl FnMut(&Batch, usize, usize) -> bool) -> Result<Self> {
        let mut start = 0;
        self.map(|batch| {
            start += batch.rows;
            Ok(batch.filter(|row| keep(&batch, row, start - batch.rows + row)))
        })
    }
}

#[derive(Default)]
pub struct SpoolWriter {
    pages: Pages,
    bytes: usize,
    /// Rows that were added one by one and are no page yet.
    open: Option<Batcher>,
}

impl SpoolWriter {
    pub fn push(&mut self, batch: Batch) -> Result<()> {
        if let Some(earlier) = self.open.take().and_then(|mut open| open.finish()) {
            self.add_page(earlier)?;
        }
        if batch.rows == 0 { Ok(()) } else { self.add_page(batch) }
    }

    /// Adds one row made of the given rows, side by side.
    pub fn push_from(&mut self, parts: &[(&Batch, usize)]) -> Result<()> {
        let open =
            self.open.get_or_insert_with(|| Batcher::new(parts.iter().map(|(batch, _)| batch.columns.len()).sum()));
        open.push_from(parts).map_or(Ok(()), |full| self.add_page(full))
    }

    pub fn push_row(&mut self, row: &[Value]) -> Result<()> {
        let open = self.open.get_or_insert_with(|| Batcher::new(row.len()));
        open.push(row.iter().copied()).map_or(Ok(()), |full| self.add_page(full))
    }

    fn add_page(&mut self, batch: Batch) -> Result<()> {
        let bytes = batch.footprint();
        let start = self.pages.rows;
        self.pages.rows += batch.rows;
        self.pages.largest_batch = self.pages.largest_batch.max(bytes);
        self.bytes += bytes;
        let room = Budget::of_process().for_spools();
        let page = if self.bytes > 2 * room {
            self.leave_memory().and_then(|()| self.write_to_file(&batch)).map_err(file_error)?
        } else if IN_MEMORY.load(Ordering::Relaxed) + bytes <= room || self.bytes <= ALWAYS_IN_MEMORY {
            IN_MEMORY.fetch_add(bytes, Ordering::Relaxed);
            self.pages.bytes_in_memory += bytes;
            Page::Memory(batch)
        } else {
            self.write_to_file(&batch).map_err(file_error)?
        };
        self.pages.pages.push((start, page));
        Ok(())
    }

    /// A long spool gains little from having a part in memory.
    fn leave_memory(&mut self) -> std::io::Result<()> {
        if self.pages.bytes_in_memory == 0 {
            return Ok(());
        }
        for index in 0..self.pages.pages.len() {
            if let Page::Memory(batch) = &self.pages.pages[index].1 {
                self.pages.pages[index].1 = self.write_to_file(&batch.clone())?;
            }
        }
        IN_MEMORY.fetch_sub(std::mem::take(&mut self.pages.bytes_in_memory), Ordering::Relaxed);
        Ok(())
    }

    fn write_to_file(&mut self, batch: &Batch) -> std::io::Result<Page> {
        let file = match &mut self.pages.file {
            Some(file) => file.get_mut(),
            none => none.insert(Mutex::new(tempfile::tempfile()?)).get_mut(),
        };
        let offset = file.stream_position()?;
        let mut out = BufWriter::with_capacity(64 << 10, file);
        batch.columns.iter().try_for_each(|column| column.write_to(&mut out))?;
        out.flush()?;
        Ok(Page::File { offset, rows: batch.rows, width: batch.columns.len() })
    }

    pub fn finish(mut self) -> Result<Spool> {
        self.push(Batch::default())?;
        Ok(Spool { range: 0..self.pages.rows, pages: Arc::new(self.pages), view: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_spool_leaves_the_memory_and_keeps_its_order() {
        let (padding, count) = ("x".repeat(1 << 20), Budget::DEFAULT.for_spools() * 2 / (1 << 20) + 2);
        let batches = (0..count).map(|i| Ok(Batch::of_rows(2, [[i.into(), Value::Text(&padding)]])));
        let spool = Spool::collect(batches).unwrap();
        assert!(spool.pages.pages.iter().all(|(_, page)| matches!(page, Page::File { .. })));
        let found = spool.to_vec(|batch, row| Ok(batch.get(row, 0).as_int().unwrap() as usize));
        assert_eq!(found.unwrap(), Vec::from_iter(0..count));
    }
}
