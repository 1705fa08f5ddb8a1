//! CSV and TSV.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;

use super::csv_layout::Layout;
use super::csv_records::{Quoting, Records};
use super::format::{Format, Source};
use super::streams::{not_text, read_error};
use crate::convert::format_moment;
use crate::model::{Batch, Batcher, Column, Field, Result, Sink, Value, bail, failure};
use crate::spill::Spool;

pub(super) struct Csv {
    source: Source,
    layout: Layout,
}

impl Csv {
    pub fn new(source: Source) -> Self {
        Self { layout: Layout::blank(&source), source }
    }

    #[inline]
    fn push_record(&self, records: &Records<impl Read>, columns: &mut [Column], unescaped: &mut String) -> Result<()> {
        let (layout, null) = (&self.layout, self.source.options.null.as_deref());
        if records.fields.len() != layout.columns.len() {
            self.check_width(records)?;
        }
        let record = Value::utf8(records.original()).ok_or_else(|| not_text(records.line))?;
        for (i, ((range, quoting), column)) in records.fields.iter().zip(&layout.columns).enumerate() {
            let mut text = record.get(records.within_record(range)).ok_or_else(|| not_text(records.line))?;
            if layout.is_spaced && i > 0 && *quoting == Quoting::None {
                text = text.strip_prefix(' ').unwrap_or(text);
                if text.starts_with('"') {
                    bail!(
                        "line {} has a space before a quote, so it is unclear whether the quote is part of the value",
                        records.line
                    );
                }
            }
            match (column, quoting) {
                (None, _) if text.trim().is_empty() => {}
                (None, _) => {
                    bail!("line {} has a value in field {}, which the header does not name", records.line, i + 1)
                }
                (Some(column), Quoting::None) if text.is_empty() || null == Some(text) => {
                    columns[*column].push(Value::Null)
                }
                (Some(column), Quoting::Escaped) => {
                    unescaped.clear();
                    // The quotes come in pairs, so every other piece is the nothing between the two.
                    text.split('"')
                        .step_by(2)
                        .enumerate()
                        .for_each(|(i, piece)| unescaped.extend([if i > 0 { "\"" } else { "" }, piece]));
                    columns[*column].push(Value::Text(unescaped))
                }
                (Some(column), _) => columns[*column].push(Value::Text(text)),
            }
        }
        Ok(())
    }

    /// Only empty fields may be too many, and only unnamed ones may be missing.
    #[cold]
    fn check_width(&self, records: &Records<impl Read>) -> Result<()> {
        let (found, expected) = (records.fields.len(), self.layout.columns.len());
        let surplus_is_empty = records.fields.iter().skip(expected).all(|(range, _)| range.is_empty());
        if surplus_is_empty && self.layout.columns.iter().skip(found).all(Option::is_none) {
            return Ok(());
        }
        let delimiter = char::from(self.layout.delimiter);
        Err(failure!("line {} has {found} fields where the header has {expected}", records.line).with_hint(format!(
            "the file may be broken or cut off; if {delimiter:?} is not its delimiter or it has lines above the header, use the option delimiter or skip"
        )))
    }

    fn is_header(&self, records: &Records<impl Read>) -> bool {
        let header = &self.layout.header;
        header.len() > 1
            && records.fields.len() == header.len()
            && records.fields.iter().zip(header).all(|((range, _), name)| records.bytes(range) == name.as_bytes())
    }

    fn write_cell(&self, out: &mut String, value: Value, field: &Field, column: usize) {
        let (layout, options) = (&self.layout, &self.source.options);
        let date_format =
            layout.date_formats.get(column).map_or(options.notation.date_format.as_deref(), Option::as_deref);
        let decimal = field.storage.notation().and_then(|notation| notation.decimal).or(layout.decimal);
        let spelled = match value {
            Value::Null => return out.push_str(options.null.as_deref().unwrap_or("")),
            Value::Date(_) | Value::Timestamp(_) => date_format.and_then(|format| format_moment(value, format)),
            _ if value.is_number() && decimal == Some(',') => Some(value.to_string().replace('.', ",")),
            _ => None,
        };
        let value = spelled.as_deref().map_or(value, Value::Text);
        let looks_null = options.null.as_ref().is_some_and(|null| *null == value.to_string());
        write_field(out, value, layout.delimiter, layout.quotes_all || looks_null);
    }

    /// The record's fields in order: the file's own, then the columns that are new.
    fn places(&self, fields: &[Field]) -> Vec<Option<usize>> {
        self.layout.columns.iter().copied().chain((self.layout.fields.len()..fields.len()).map(Some)).collect()
    }

    fn write_header(&self, fields: &[Field]) -> String {
        let layout = &self.layout;
        let mut out = layout.header_line.trim_end_matches(['\r', '\n']).to_owned();
        if self.source.options.has_no_header {
            return layout.preamble.clone();
        }
        for field in &fields[layout.fields.len()..] {
            out.extend((!out.is_empty()).then_some(char::from(layout.delimiter)));
            write_field(&mut out, Value::Text(&field.name), layout.delimiter, layout.quotes_all);
        }
        format!("{}{out}{}", layout.preamble, layout.newline)
    }

    fn write_batch(&self, fields: &[Field], batch: &Batch) -> Result<String> {
        let (mut out, places) = (String::new(), self.places(fields));
        for row in 0..batch.rows {
            if let Value::Text(original) = batch.get(row, fields.len()) {
                out.push_str(original);
            } else if batch.row(row).all(Value::is_null) && self.source.options.null.is_none() {
                return Err(failure!("a row of nothing but NULL would be a blank line")
                    .with_hint("give NULL a spelling, as in (null = '\\N')"));
            } else {
                for (i, place) in places.iter().enumerate() {
                    out.extend((i > 0).then_some(char::from(self.layout.delimiter)));
                    place.iter().for_each(|column| {
                        self.write_cell(&mut out, batch.get(row, *column), &fields[*column], *column)
                    });
                }
            }
            out.push_str(self.layout.newline);
        }
        Ok(out)
    }
}

/// Appends a field. NULL is nothing; any text that could be taken for something else is quoted.
pub fn write_field(out: &mut String, value: Value, delimiter: u8, always_quoted: bool) {
    if value.is_null() {
        return;
    }
    let start = out.len();
    let _ = write!(out, "{value}");
    let text = &out[start..];
    let is_special = |byte| byte == delimiter || matches!(byte, b'"' | b'\r' | b'\n');
    if always_quoted || text.trim().len() != text.len() || text.is_empty() || text.bytes().any(is_special) {
        let text = out.split_off(start);
        let _ = write!(out, "\"{}\"", text.replace('"', "\"\""));
    }
}

impl Format for Csv {
    fn open(&mut self) -> Result<Vec<Field>> {
        self.layout = Layout::of(&self.source)?;
        Ok(self.layout.fields.clone())
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        let (mut text, width) = (self.source.text()?, self.layout.fields.len());
        text.read_exact(&mut vec![0; self.layout.preamble.len() + self.layout.header_line.len()])
            .map_err(read_error)?;
        let mut records = Records::new(text, self.layout.delimiter, self.layout.first_line());
        let (mut batcher, mut unescaped) = (Batcher::new(width + usize::from(originals)), String::new());
        while records.advance()? {
            let is_blank =
                |(range, quoting): &(_, _)| *quoting == Quoting::None && records.bytes(range).trim_ascii().is_empty();
            // Ctrl-Z ends files that were made under DOS.
            if records.fields.iter().all(is_blank) || records.original() == b"\x1a" {
                continue;
            }
            if self.is_header(&records) {
                bail!("line {} repeats the header; the file may be several files in one", records.line);
            }
            self.push_record(&records, &mut batcher.columns, &mut unescaped)?;
            if originals {
                let original = Value::utf8(records.original()).ok_or_else(|| not_text(records.line))?;
                batcher.columns[width].push(Value::Text(original.trim_end_matches(['\r', '\n'])));
            }
            batcher.end_row().map_or(Ok(()), &mut *sink)?;
        }
        batcher.finish().map_or(Ok(()), sink)
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()> {
        let body = rows.batches().map(|batch| self.write_batch(fields, &batch?));
        self.source.write_text(to, std::iter::once(Ok(self.write_header(fields))).chain(body))
    }
}
