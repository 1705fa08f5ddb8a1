//! JSON: an array of objects, or one object after another.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::mpsc::sync_channel;

use super::format::{Format, Kind, Source};
use super::json_values::JsonValues;
use super::streams::{MAX_RECORD_BYTES, not_text, read_error};
use crate::backend::objects::Names;
use crate::model::{Batch, Column, Error, Field, Result, Sink, Value, bail, joined, json};
use crate::spill::Spool;

const PART_BYTES: usize = 2 * Batch::TARGET_BYTES;
const PARTS_AHEAD: usize = 3;

/// Rows that one thread parses, each with its number in the file and its place in `text`.
#[derive(Default)]
struct Part {
    text: String,
    rows: Vec<(usize, Range<usize>)>,
}

pub(super) struct Json {
    source: Source,
    is_array: bool,
    names: Names,
}

impl Json {
    pub fn new(source: Source) -> Self {
        Self { is_array: source.kind == Kind::Json, source, names: Names::default() }
    }

    fn has_lines(&self) -> bool {
        self.source.kind == Kind::JsonLines && !self.is_array
    }

    /// Calls `visit` with the number and the text of each row.
    fn each_row(&self, visit: &mut dyn FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let mut input = BufReader::with_capacity(256 << 10, self.source.text()?);
        if self.has_lines() {
            let mut line = Vec::new();
            for number in 1.. {
                line.clear();
                match input.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line).map_err(read_error)? {
                    0 => break,
                    MAX_RECORD_BYTES => bail!("line {number} is longer than {} MB", MAX_RECORD_BYTES >> 20),
                    _ if line.trim_ascii().is_empty() => {}
                    _ => visit(number, Value::utf8(line.trim_ascii()).ok_or_else(|| not_text(number))?)?,
                }
            }
            return Ok(());
        }
        JsonValues::new(input).each(self.is_array, visit)
    }

    /// Parses parts of the file on several threads, and hands `take` the results in order.
    /// A part is made smaller if each of its rows will fill `width` cells.
    fn each_part<T: Send>(
        &self,
        width: usize,
        start: impl Fn() -> T + Sync,
        parse: impl Fn(&mut T, &str) -> Result<()> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let unit = if self.has_lines() { "line" } else { "row" };
        let parse_part = &|part: Part| -> Result<T> {
            let mut parsed = start();
            for (number, row) in part.rows {
                parse(&mut parsed, &part.text[row]).map_err(|error| error.context(format!("{unit} {number}")))?;
            }
            Ok(parsed)
        };
        std::thread::scope(|scope| {
            let (sender, parsers) = sync_channel(PARTS_AHEAD);
            let cutter = scope.spawn(move || {
                let mut part = Part::default();
                let send = |part| sender.send(scope.spawn(move || parse_part(part))).map_err(|_| Error::interrupted());
                let outcome = self.each_row(&mut |number, row| {
                    part.rows.push((number, part.text.len()..part.text.len() + row.len()));
                    part.text.push_str(row);
                    let bytes = part.text.len() + part.rows.len() * width * Column::CELL_BYTES;
                    if bytes < PART_BYTES { Ok(()) } else { send(std::mem::take(&mut part)) }
                });
                send(part).and(outcome)
            });
            parsers.into_iter().try_for_each(|parser| take(joined(parser.join())?))?;
            joined(cutter.join())
        })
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
            self.each_part(0, Names::default, Names::observe, |later| names.merge(later))?;
        } else if self.source.kind == Kind::Json {
            bail!("the file holds no JSON");
        }
        self.names = names;
        Ok(self.names.fields(&self.source.options.notation))
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        let width = self.names.all.len();
        if width == 0 {
            return Ok(());
        }
        let parse = |columns: &mut Vec<Column>, row: &str| {
            columns[width..].iter_mut().for_each(|original| original.push(Value::Text(row)));
            self.names.push(row, &mut columns[..width])
        };
        let start = || vec![Column::default(); width + usize::from(originals)];
        self.each_part(
            width,
            start,
            parse,
            |columns| if columns[0].is_empty() { Ok(()) } else { sink(Batch::new(columns)) },
        )
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()> {
        let (bracket, mut is_first) = (|text: &str| self.is_array.then(|| Ok(text.to_owned())), true);
        let body = rows.batches().map(|batch| Ok(self.write_batch(fields, &batch?, &mut is_first)));
        self.source.write_text(to, bracket("[").into_iter().chain(body).chain(bracket("\n]\n")))
    }
}
