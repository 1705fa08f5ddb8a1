//! Splits CSV into records and fields, strictly.
//!
//! The `csv` crate accepts an unclosed quote and cannot tell `""` from an empty field, and both matter here.

use std::io::Read;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3};

use super::streams::{MAX_RECORD_BYTES, read_error};
use crate::backend::objects::MAX_COLUMNS;
use crate::model::{Result, bail, failure};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    None,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

pub(super) struct Records<R> {
    input: R,
    delimiter: u8,
    buffer: Vec<u8>,
    filled: usize,
    ended: bool,
    /// The present record, with its line break.
    record: Range<usize>,
    pub fields: Vec<(Range<usize>, Quoting)>,
    /// The line on which the present record starts.
    pub line: usize,
    lines_in_record: usize,
}

/// Most fields are too short for a call of `memchr` to pay, so the first bytes are tried eight at a time.
#[inline(always)]
fn field_end(data: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    for word in data[at..].as_chunks().0.iter().take(3).map(|word| u64::from_le_bytes(*word)) {
        let hits = [delimiter, b'\n', b'\r']
            .map(|byte| word ^ (ONES * u64::from(byte)))
            .map(|rest| rest.wrapping_sub(ONES) & !rest);
        match (hits[0] | hits[1] | hits[2]) & (ONES << 7) {
            0 => at += 8,
            hits => return at + hits.trailing_zeros() as usize / 8,
        }
    }
    memchr3(delimiter, b'\n', b'\r', &data[at..]).map_or(data.len(), |offset| at + offset)
}

impl<R: Read> Records<R> {
    pub fn new(input: R, delimiter: u8, first_line: usize) -> Self {
        let buffer = vec![0; BUFFER_BYTES];
        Self {
            input,
            delimiter,
            buffer,
            filled: 0,
            ended: false,
            record: 0..0,
            fields: Vec::new(),
            line: first_line,
            lines_in_record: 0,
        }
    }

    #[inline]
    pub fn bytes(&self, range: &Range<usize>) -> &[u8] {
        &self.buffer[range.clone()]
    }

    /// The present record as it stands in the file.
    pub fn original(&self) -> &[u8] {
        self.bytes(&self.record)
    }

    /// Where a field is in [`Self::original`].
    #[inline]
    pub fn within_record(&self, field: &Range<usize>) -> Range<usize> {
        field.start - self.record.start..field.end - self.record.start
    }

    pub fn texts(&self) -> Vec<String> {
        let text = |(range, quoting): &(Range<usize>, Quoting)| match String::from_utf8_lossy(self.bytes(range)) {
            text if *quoting == Quoting::Escaped => text.replace("\"\"", "\""),
            text => text.into_owned(),
        };
        self.fields.iter().map(text).collect()
    }

    /// Moves to the next record, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.line += self.lines_in_record;
        self.record.start = self.record.end;
        loop {
            if self.ended && self.record.start == self.filled {
                return Ok(false);
            }
            match self.split()? {
                Some(end) => {
                    self.record.end = end;
                    return Ok(true);
                }
                None => self.read_more()?,
            }
        }
    }

    fn read_more(&mut self) -> Result<()> {
        self.buffer.copy_within(self.record.start..self.filled, 0);
        (self.filled, self.record) = (self.filled - self.record.start, 0..0);
        if self.filled == self.buffer.len() {
            if self.filled >= MAX_RECORD_BYTES {
                bail!(
                    "the record on line {} is longer than {} MB; a quote may not be closed",
                    self.line,
                    MAX_RECORD_BYTES >> 20
                );
            }
            self.buffer.resize(2 * self.filled, 0);
        }
        while !self.ended && self.filled < self.buffer.len() {
            let count = self.input.read(&mut self.buffer[self.filled..]).map_err(read_error)?;
            (self.filled, self.ended) = (self.filled + count, count == 0);
        }
        Ok(())
    }

    /// Finds the fields of the record, and returns its end; None if that has not been read yet.
    #[inline]
    fn split(&mut self) -> Result<Option<usize>> {
        let (data, mut at) = (&self.buffer[..self.filled], self.record.start);
        self.fields.clear();
        self.lines_in_record = 1;
        loop {
            if data.get(at) == Some(&b'"') {
                let (start, mut quoting) = (at + 1, Quoting::Quoted);
                loop {
                    at = match memchr(b'"', &data[at + 1..]) {
                        Some(offset) => at + offset + 2,
                        None if self.ended => {
                            bail!("the quote on line {} is never closed; the file may be cut off", self.line)
                        }
                        None => return Ok(None),
                    };
                    if data.get(at) != Some(&b'"') {
                        break;
                    }
                    quoting = Quoting::Escaped;
                }
                self.lines_in_record += memchr_iter(b'\n', &data[start..at]).count();
                self.fields.push((start..at - 1, quoting));
            } else {
                let end = field_end(data, at, self.delimiter);
                self.fields.push((at..end, Quoting::None));
                at = end;
            }
            match data[at..] {
                _ if self.fields.len() > MAX_COLUMNS => bail!("line {} has more than {MAX_COLUMNS} columns", self.line),
                [byte, ..] if byte == self.delimiter => at += 1,
                [] | [b'\r'] if !self.ended => return Ok(None),
                [] => return Ok(Some(at)),
                [b'\r', b'\n', ..] => return Ok(Some(at + 2)),
                [b'\n' | b'\r', ..] => return Ok(Some(at + 1)),
                _ => {
                    return Err(failure!(
                        "line {} has text after a closing quote",
                        self.line + self.lines_in_record - 1
                    )
                    .with_hint(
                        "a quote inside a field is written twice; or name the delimiter, as in (delimiter = ';')",
                    ));
                }
            }
        }
    }
}
