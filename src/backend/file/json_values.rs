//! Cuts a stream of JSON into the elements of its array, or into the values that follow one another.
//!
//! `serde_json` reads a slice several times as fast as a stream, so it is given a buffer at a time.

use std::io::Read;

use serde::de::IgnoredAny;

use super::streams::{MAX_RECORD_BYTES, not_text, read_error};
use crate::model::{Result, Value, bail, failure};

const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct JsonValues<R> {
    input: R,
    buffer: Vec<u8>,
    /// All before this has been handed on.
    start: usize,
    lines_before_buffer: usize,
}

impl<R: Read> JsonValues<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), start: 0, lines_before_buffer: 0 }
    }

    fn line(&self) -> usize {
        self.lines_before_buffer + memchr::memchr_iter(b'\n', &self.buffer[..self.start]).count() + 1
    }

    /// False at the end of the input.
    fn read_more(&mut self) -> Result<bool> {
        self.lines_before_buffer = self.line() - 1;
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() >= MAX_RECORD_BYTES {
            bail!("the row in line {} is longer than {} MB", self.line(), MAX_RECORD_BYTES >> 20);
        }
        let wanted = self.buffer.len().max(BUFFER_BYTES).min(MAX_RECORD_BYTES - self.buffer.len());
        Ok(self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer).map_err(read_error)? > 0)
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.start = self.buffer.len() - self.buffer[self.start..].trim_ascii_start().len();
            if self.start < self.buffer.len() || !self.read_more()? {
                return Ok(self.buffer.get(self.start).copied());
            }
        }
    }

    fn skip(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.start += usize::from(is_next);
        Ok(is_next)
    }

    fn value(&mut self) -> Result<&str> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.start..]).into_iter::<IgnoredAny>();
            let (read, length) = (values.next(), values.byte_offset());
            match read {
                Some(Ok(_)) => {
                    self.start += length;
                    let text = Value::utf8(self.buffer[self.start - length..self.start].trim_ascii_start());
                    return text.ok_or_else(|| not_text(self.line()));
                }
                // A buffer that ends inside a number makes that look wrong, and not just short.
                Some(Err(error)) if !error.is_eof() && !self.ends_at(&error) => return Err(self.syntax_error(&error)),
                _ if self.read_more()? => {}
                _ => bail!("the file is cut off, in the row that starts in line {}", self.line()),
            }
        }
    }

    fn ends_at(&self, error: &serde_json::Error) -> bool {
        let lines = self.buffer[self.start..].split(|byte| *byte == b'\n');
        lines.enumerate().last().is_some_and(|(i, line)| (i + 1, line.len()) == (error.line(), error.column()))
    }

    fn syntax_error(&self, error: &serde_json::Error) -> crate::model::Error {
        let text = error.to_string();
        failure!("{} in line {}", text.split(" at line ").next().unwrap_or(""), self.line() + error.line() - 1)
    }

    pub fn each(mut self, is_array: bool, visit: &mut dyn FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let mut has_more = if is_array { self.skip(b'[')? && !self.skip(b']')? } else { self.peek()?.is_some() };
        let mut number = 0;
        while has_more {
            number += 1;
            visit(number, self.value()?)?;
            has_more = if is_array { self.skip(b',')? } else { self.peek()?.is_some() };
            if is_array && !has_more && !self.skip(b']')? {
                let cause = if self.peek()?.is_some() { "expected `,` or `]`" } else { "the file is cut off" };
                bail!("{cause} in line {}", self.line());
            }
        }
        self.peek()?.map_or(Ok(()), |_| Err(failure!("there is more after the array, in line {}", self.line())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_may_be_cut_anywhere_by_the_end_of_the_buffer() {
        let row = r#"{"a": -1.5e+3, "b": [true, null], "c": "é\u00e9\""}"#;
        for padding in BUFFER_BYTES - row.len() - 3..BUFFER_BYTES {
            let (text, mut rows) = (format!("[{}{row},\n{row}]", " ".repeat(padding)), Vec::new());
            let mut keep = |_, row: &str| {
                rows.push(row.to_owned());
                Ok(())
            };
            JsonValues::new(text.as_bytes()).each(true, &mut keep).unwrap();
            assert_eq!(rows, [row, row]);
        }
    }
}
