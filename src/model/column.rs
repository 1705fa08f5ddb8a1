//! A column of values in three flat buffers.
//!
//! Every cell has its own tag, so one layout serves typed columns and SQLite's mixed ones alike, and
//! two runs of equal cells are equal bytes.

use std::io::{self, Read, Write};
use std::ops::Range;

use super::Value;

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const REAL: u8 = 3;
const DOUBLE: u8 = 4;
const DATE: u8 = 5;
const TIME: u8 = 6;
const TIMESTAMP: u8 = 7;
/// The scale is added to this tag.
const DECIMAL: u8 = 64;
/// From this tag on, the word is an offset into the heap, where the length precedes the bytes.
const TEXT: u8 = 128;
const JSON: u8 = 129;
const NUMERIC: u8 = 130;
const BYTES: u8 = 131;

const LENGTH_BYTES: usize = size_of::<u32>();

/// In a file, in the place of the heap's size.
const ALL_NULL: usize = usize::MAX;

#[derive(Clone, Debug, Default)]
pub struct Column {
    tags: Vec<u8>,
    words: Vec<u64>,
    heap: Vec<u8>,
}

impl Column {
    /// What a cell takes outside the heap.
    pub const CELL_BYTES: usize = 9;

    pub fn with_capacity(cells: usize, heap: usize) -> Self {
        Self { tags: Vec::with_capacity(cells), words: Vec::with_capacity(cells), heap: Vec::with_capacity(heap) }
    }

    pub fn repeat(value: Value, count: usize) -> Self {
        match value {
            Value::Null => Self { tags: vec![NULL; count], words: vec![0; count], heap: Vec::new() },
            _ => std::iter::repeat_n(value, count).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap.len()
    }

    /// Faster than collecting, for values that do not borrow.
    #[inline(always)]
    pub fn of_fixed(values: impl ExactSizeIterator<Item = Value<'static>>) -> Self {
        let mut column = Self::default();
        let (mut tags, mut words) = (vec![NULL; values.len()], vec![0; values.len()]);
        for ((tag, word), value) in tags.iter_mut().zip(&mut words).zip(values) {
            (*tag, *word) = column.encode(value);
        }
        Self { tags, words, ..column }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        let (tag, word) = self.encode(value);
        self.tags.push(tag);
        self.words.push(word);
    }

    #[inline(always)]
    fn encode(&mut self, value: Value) -> (u8, u64) {
        match value {
            Value::Null => (NULL, 0),
            Value::Bool(flag) => (BOOL, flag.into()),
            Value::Int(n) => (INT, n as u64),
            Value::Decimal(units, scale) => (DECIMAL + scale.min(Value::MAX_SCALE), units as u64),
            Value::Real(x) => (REAL, if x.is_nan() { f32::NAN } else { x }.to_bits().into()),
            Value::Double(x) => (DOUBLE, if x.is_nan() { f64::NAN } else { x }.to_bits()),
            Value::Date(days) => (DATE, days as u64),
            Value::Time(micros) => (TIME, micros as u64),
            Value::Timestamp(micros) => (TIMESTAMP, micros as u64),
            Value::Text(text) => (TEXT, self.store(text.as_bytes())),
            Value::Json(text) => (JSON, self.store(text.as_bytes())),
            Value::Numeric(text) => (NUMERIC, self.store(text.as_bytes())),
            Value::Bytes(bytes) => (BYTES, self.store(bytes)),
        }
    }

    #[inline(always)]
    fn store(&mut self, bytes: &[u8]) -> u64 {
        let offset = self.heap.len();
        let length = u32::try_from(bytes.len()).expect("no backend hands out a value of 4 GB");
        self.heap.reserve(LENGTH_BYTES + bytes.len());
        self.heap.extend_from_slice(&length.to_ne_bytes());
        self.heap.extend_from_slice(bytes);
        offset as u64
    }

    #[inline]
    pub fn push_from(&mut self, other: &Self, row: usize) {
        let tag = other.tags[row];
        let word = if tag >= TEXT { self.store(other.bytes(row)) } else { other.words[row] };
        self.tags.push(tag);
        self.words.push(word);
    }

    /// The bytes of a cell that is known to be in the heap, such as an encoded key.
    #[inline(always)]
    pub fn bytes(&self, row: usize) -> &[u8] {
        match self.heap[self.words[row] as usize..].split_first_chunk() {
            Some((length, rest)) => &rest[..u32::from_ne_bytes(*length) as usize],
            None => &[],
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        let word = self.words[row];
        // SAFETY: called only for the three tags that `push` gives to a `&str`.
        let text = || unsafe { str::from_utf8_unchecked(self.bytes(row)) };
        match self.tags[row] {
            NULL => Value::Null,
            BOOL => Value::Bool(word != 0),
            INT => Value::Int(word as i64),
            REAL => Value::Real(f32::from_bits(word as u32)),
            DOUBLE => Value::Double(f64::from_bits(word)),
            DATE => Value::Date(word as i32),
            TIME => Value::Time(word as i64),
            TIMESTAMP => Value::Timestamp(word as i64),
            TEXT => Value::Text(text()),
            JSON => Value::Json(text()),
            NUMERIC => Value::Numeric(text()),
            BYTES => Value::Bytes(self.bytes(row)),
            tag => Value::Decimal(word as i64, tag - DECIMAL),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.tags[row] == NULL
    }

    pub fn has_nulls(&self) -> bool {
        self.tags.contains(&NULL)
    }

    pub fn is_all_null(&self) -> bool {
        self.are_null(0..self.len())
    }

    /// Whether every cell is NULL or of the kind of `sample`.
    pub fn holds_only(&self, sample: Value) -> bool {
        let (kind, _) = Self::default().encode(sample);
        self.tags.iter().fold(true, |all, tag| all & (*tag == kind || *tag == NULL))
    }

    pub fn are_null(&self, rows: Range<usize>) -> bool {
        self.tags[rows].iter().fold(NULL, |all, tag| all | tag) == NULL
    }

    /// Whether two cells hold the very same value.
    #[inline(always)]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let tag = self.tags[row];
        tag == other.tags[other_row]
            && if tag >= TEXT {
                self.bytes(row) == other.bytes(other_row)
            } else {
                self.words[row] == other.words[other_row]
            }
    }

    /// Whether `rows` are the same as as many rows of `other` from `other_start` on, by a few `memcmp`s.
    pub fn same_run(&self, rows: Range<usize>, other: &Self, other_start: usize) -> bool {
        let other_rows = other_start..other_start + rows.len();
        let tags = &self.tags[rows.clone()];
        if *tags != other.tags[other_rows.clone()] {
            return false;
        }
        let (words, other_words) = (&self.words[rows.clone()], &other.words[other_rows]);
        let in_heap = |tag: &u8| *tag >= TEXT;
        let first = if self.heap.is_empty() { None } else { tags.iter().position(in_heap) };
        let (Some(first), Some(last)) = (first, first.and_then(|_| tags.iter().rposition(in_heap))) else {
            return words == other_words;
        };
        let cells = tags.iter().zip(words.iter().zip(other_words));
        cells.fold(true, |same, (tag, (a, b))| same & (in_heap(tag) | (a == b)))
            && self.heap_between(rows.start + first, rows.start + last)
                == other.heap_between(other_start + first, other_start + last)
    }

    #[inline]
    fn heap_between(&self, first: usize, last: usize) -> &[u8] {
        &self.heap[self.words[first] as usize..self.words[last] as usize + LENGTH_BYTES + self.bytes(last).len()]
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        Self::gather(rows.iter().map(|row| (self, *row)))
    }

    /// Cells of any columns. The heap is sized first, so that no value is moved twice.
    #[inline]
    pub fn gather<'a>(cells: impl ExactSizeIterator<Item = (&'a Self, usize)> + Clone) -> Self {
        let tags: Vec<_> = cells.clone().map(|(column, row)| column.tags[row]).collect();
        let mut words: Vec<_> = cells.clone().map(|(column, row)| column.words[row]).collect();
        if tags.iter().fold(0, |all, tag| all | tag) < TEXT {
            return Self { tags, words, heap: Vec::new() };
        }
        let stored =
            cells.zip(&tags).map(|((column, row), tag)| if *tag >= TEXT { column.heap_between(row, row) } else { &[] });
        let mut heap = Vec::with_capacity(stored.clone().map(<[u8]>::len).sum());
        for (word, bytes) in words.iter_mut().zip(stored).filter(|(_, bytes)| !bytes.is_empty()) {
            *word = heap.len() as u64;
            heap.extend_from_slice(bytes);
        }
        Self { tags, words, heap }
    }

    pub(crate) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        if self.is_all_null() {
            return out.write_all(&ALL_NULL.to_ne_bytes());
        }
        out.write_all(&self.heap.len().to_ne_bytes())?;
        out.write_all(&self.tags)?;
        out.write_all(bytemuck::cast_slice(&self.words))?;
        out.write_all(&self.heap)
    }

    /// # Safety
    /// `input` must hold what [`Self::write_to`] wrote, as text cells are not checked again.
    pub(crate) unsafe fn read_from(input: &mut impl Read, rows: usize) -> io::Result<Self> {
        let mut heap_bytes = [0; size_of::<usize>()];
        input.read_exact(&mut heap_bytes)?;
        if usize::from_ne_bytes(heap_bytes) == ALL_NULL {
            return Ok(Self::repeat(Value::Null, rows));
        }
        let mut column =
            Self { tags: vec![0; rows], words: vec![0; rows], heap: vec![0; usize::from_ne_bytes(heap_bytes)] };
        input.read_exact(&mut column.tags)?;
        input.read_exact(bytemuck::cast_slice_mut(&mut column.words))?;
        input.read_exact(&mut column.heap)?;
        Ok(column)
    }
}

impl<'a> FromIterator<Value<'a>> for Column {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let values = values.into_iter();
        let mut column = Self::with_capacity(values.size_hint().0, 0);
        values.for_each(|value| column.push(value));
        column
    }
}

/// One value that owns its bytes.
#[derive(Clone, Debug)]
pub struct Scalar(Column);

impl Scalar {
    pub fn new<'a>(value: impl Into<Value<'a>>) -> Self {
        Self(Column::repeat(value.into(), 1))
    }

    pub fn get(&self) -> Value<'_> {
        self.0.get(0)
    }
}
