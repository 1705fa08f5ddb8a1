//! JSON: an array of objects, or one object after another.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use super::format::{Format, Kind, Source};
use super::json_values::JsonValues;
use super::streams::{MAX_RECORD_BYTES, not_text, read_error};
use crate::backend::objects::Names;
use crate::model::{Batch, Batcher, Field, Result, Sink, Value, bail, json};
use crate::spill::Spool;

pub(super) struct Json {
    source: Source,
    is_array: bool,
    names: Names,
}

impl Json {
    pub fn new(source: Source) -> Self {
        Self { is_array: source.kind == Kind::Json, source, names: Names::default() }
    }

    /// Calls `visit` with the text of each row.
    fn each_row(&self, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let mut input = BufReader::with_capacity(256 << 10, self.source.text()?);
        if self.source.kind == Kind::JsonLines && !self.is_array {
            let mut line = Vec::new();
            for number in 1.. {
                line.clear();
                match input.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line).map_err(read_error)? {
                    0 => break,
                    MAX_RECORD_BYTES => bail!("line {number} is longer than {} MB", MAX_RECORD_BYTES >> 20),
                    _ if line.trim_ascii().is_empty() => {}
                    _ => visit(Value::utf8(line.trim_ascii()).ok_or_else(|| not_text(number))?)
                        .map_err(|error| error.context(format!("line {number}")))?,
                }
            }
            return Ok(());
        }
        JsonValues::new(input).each(self.is_array, visit)
    }

    fn write_batch(&self, fields: &[Field], batch: &Batch, is_first: &mut bool) -> String {
        let mut out = String::new();
        for row in 0..batch.rows {
            if self.is_array {
                out.push_str(if std::mem::take(is_first) { "\n  " } else { ",\n  " });
            }
            match batch.get(row, fields.len()) {
                Value::Text(original) => out.push_str(original),
                _ => json::write_object(&mut out, fields.iter().map(|field| field.name.as_str()).zip(batch.row(row))),
            }
            out.push_str(if self.is_array { "" } else { "\n" });
        }
        out
    }
}

impl Format for Json {
    /// Any row may bring a new name, so this reads the whole file.
    fn open(&mut self) -> Result<Vec<Field>> {
        let mut bytes = BufReader::new(self.source.text()?).bytes();
        let first =
            bytes.find(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace)).transpose().map_err(read_error)?;
        self.is_array = first.map_or(self.is_array, |first| first == b'[');
        let mut names = Names::default();
        if first.is_some() {
            self.each_row(&mut |row| names.observe(row))?;
        } else if self.source.kind == Kind::Json {
            bail!("the file holds no JSON");
        }
        self.names = names;
        Ok(self.names.fields(&self.source.options.notation))
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        let width = self.names.all.len();
        let (mut batcher, mut buffer, mut refusal) =
            (Batcher::new(width + usize::from(originals)), String::new(), None);
        let mut read_row = |row: &str| {
            self.names.push(row, &mut batcher.columns[..width], &mut buffer)?;
            if originals {
                batcher.columns[width].push(Value::Text(row));
            }
            batcher.end_row().map_or(Ok(()), &mut *sink).inspect_err(|error| refusal = Some(error.clone()))
        };
        let outcome = if width == 0 { Ok(()) } else { self.each_row(&mut read_row) };
        refusal.map_or(outcome, Err)?;
        batcher.finish().map_or(Ok(()), sink)
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()> {
        let (bracket, mut is_first) = (|text: &str| self.is_array.then(|| Ok(text.to_owned())), true);
        let body = rows.batches().map(|batch| Ok(self.write_batch(fields, &batch?, &mut is_first)));
        self.source.write_text(to, bracket("[").into_iter().chain(body).chain(bracket("\n]\n")))
    }
}
