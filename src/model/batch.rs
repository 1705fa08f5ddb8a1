//! Rows travel between all stages as batches of columns.

use std::sync::Arc;

use super::{Column, Result, Value};

/// Takes the batches of a scan, in order. Its error ends the scan.
pub type Sink<'a> = &'a mut (dyn FnMut(Batch) -> Result<()> + Send);

/// Columns of equal length. Cloning and projecting share them.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) columns: Vec<Arc<Column>>,
    /// How many there are.
    pub rows: usize,
}

impl Batch {
    /// Small enough to stay in a core's cache from one stage to the next.
    pub(crate) const TARGET_BYTES: usize = 512 * 1024;

    pub(crate) fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        let columns: Vec<_> = columns.into_iter().map(Arc::new).collect();
        Self { rows: columns.first().map_or(0, |column| column.len()), columns }
    }

    pub(crate) fn of_rows<'a, R: IntoIterator<Item = Value<'a>>>(
        width: usize,
        rows: impl IntoIterator<Item = R>,
    ) -> Self {
        let mut columns = vec![Column::default(); width];
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        Self::new(columns)
    }

    /// The rows of all the batches, which have the same columns, as one.
    pub(crate) fn concat(batches: &[Self]) -> Self {
        if let [only] = batches {
            return only.clone();
        }
        let mut columns = vec![Column::default(); batches.first().map_or(0, |batch| batch.columns.len())];
        for batch in batches {
            columns
                .iter_mut()
                .zip(&batch.columns)
                .for_each(|(all, more)| (0..batch.rows).for_each(|row| all.push_from(more, row)));
        }
        Self::new(columns)
    }

    pub(crate) fn nulls(width: usize, rows: usize) -> Self {
        Self { columns: std::iter::repeat_n(Arc::new(Column::repeat(Value::Null, rows)), width).collect(), rows }
    }

    /// One cell, counted from 0.
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Value<'_> {
        self.columns[column].get(row)
    }

    /// The cells of one row.
    pub fn row(&self, row: usize) -> impl Iterator<Item = Value<'_>> {
        self.columns.iter().map(move |column| column.get(row))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.heap_bytes() + self.rows * Column::CELL_BYTES).sum()
    }

    /// With the allocations of each column, which outweigh the cells of a few wide rows.
    pub(crate) fn footprint(&self) -> usize {
        self.bytes() + self.columns.len() * 2 * size_of::<Column>()
    }

    pub(crate) fn project(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: columns.into_iter().map(|i| self.columns[i].clone()).collect(), rows: self.rows }
    }

    pub(crate) fn take(&self, rows: &[usize]) -> Self {
        Self { columns: self.columns.iter().map(|column| Arc::new(column.take(rows))).collect(), rows: rows.len() }
    }

    /// The given rows of the given batches.
    pub(crate) fn gather(batches: &[Self], rows: &[(u32, u32)]) -> Self {
        // A long value has a batch to itself, and is not copied.
        if let [(only, _)] = *rows
            && batches[only as usize].rows == 1
        {
            return batches[only as usize].clone();
        }
        let column = |index: usize| {
            let sources: Vec<&Column> = batches.iter().map(|batch| &*batch.columns[index]).collect();
            Column::gather(rows.iter().map(|&(batch, row)| (sources[batch as usize], row as usize)))
        };
        Self::new((0..batches[0].columns.len()).map(column))
    }

    pub(crate) fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Self {
        let kept: Vec<_> = (0..self.rows).filter(|row| keep(*row)).collect();
        if kept.len() == self.rows { self.clone() } else { self.take(&kept) }
    }

    pub(crate) fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        if rows.len() == self.rows { self.clone() } else { self.take(&rows.collect::<Vec<_>>()) }
    }

    /// These columns, then those of `other`.
    pub(crate) fn beside(mut self, other: &Self) -> Self {
        self.columns.extend(other.columns.iter().cloned());
        self
    }

    pub(crate) fn with(mut self, column: Column) -> Self {
        self.columns.push(Arc::new(column));
        self
    }
}

/// Collects rows into batches of about [`Batch::TARGET_BYTES`].
#[derive(Default)]
pub struct Batcher {
    pub columns: Vec<Column>,
    rows: usize,
}

impl Batcher {
    pub fn new(width: usize) -> Self {
        Self { columns: vec![Column::default(); width], rows: 0 }
    }

    /// Ends a row that was pushed onto every column. Returns the batch once it is full.
    #[inline]
    pub fn end_row(&mut self) -> Option<Batch> {
        self.rows += 1;
        let heap: usize = self.columns.iter().map(Column::heap_bytes).sum();
        let bytes = heap + self.rows * self.columns.len().max(1) * Column::CELL_BYTES;
        if bytes >= Batch::TARGET_BYTES { self.finish() } else { None }
    }

    /// Adds one row made of the given rows, side by side.
    pub fn push_from(&mut self, parts: &[(&Batch, usize)]) -> Option<Batch> {
        let mut columns = self.columns.iter_mut();
        for (batch, row) in parts {
            batch.columns.iter().zip(columns.by_ref()).for_each(|(from, to)| to.push_from(from, *row));
        }
        self.end_row()
    }

    pub fn push<'a>(&mut self, row: impl IntoIterator<Item = Value<'a>>) -> Option<Batch> {
        self.columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        self.end_row()
    }

    /// The rows so far, if there are any.
    pub fn finish(&mut self) -> Option<Batch> {
        let rows = std::mem::take(&mut self.rows);
        let roomy = |size: usize| size + size / 16;
        let renew = |column: &mut Column| {
            let next = Column::with_capacity(roomy(rows), roomy(column.heap_bytes().min(Batch::TARGET_BYTES)));
            Arc::new(std::mem::replace(column, next))
        };
        (rows > 0).then(|| Batch { columns: self.columns.iter_mut().map(renew).collect(), rows })
    }
}
