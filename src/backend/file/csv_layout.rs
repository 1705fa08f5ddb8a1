//! Works out a CSV file's dialect from its start. The rest is then read strictly by that dialect.

use std::collections::BTreeMap;
use std::io::Read;

use super::csv_records::{Quoting, Records};
use super::format::{Kind, Source};
use super::header::{self, Row};
use super::streams::{not_text, read_error};
use crate::model::{Field, Notation, Result, Storage, Type, failure};

const SAMPLE_BYTES: usize = 1 << 20;
const SAMPLE_ROWS: usize = 1000;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Clone, Default)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// All that precedes the header, as it stands in the file.
    pub preamble: String,
    /// As it stands in the file, with its line break; empty if there is none.
    pub header_line: String,
    pub header: Row,
    /// For each field of a record, its column.
    pub columns: Vec<Option<usize>>,
    pub fields: Vec<Field>,
    pub date_formats: Vec<Option<String>>,
    pub decimal: Option<char>,
    pub newline: &'static str,
    pub quotes_all: bool,
    /// Whether a space follows each delimiter, as in `a, b, c`.
    pub is_spaced: bool,
}

/// The first records of a file, as one delimiter splits them.
#[derive(Default)]
struct Sample {
    rows: Vec<Row>,
    /// Where each row ends in the text.
    ends: Vec<usize>,
    all_quoted: Vec<bool>,
}

impl Sample {
    fn new(text: &[u8], delimiter: u8, is_whole: bool) -> Self {
        let (mut records, mut sample, mut end) = (Records::new(text, delimiter, 1), Self::default(), 0);
        // An error ends the sample; reading the file will report it.
        while sample.rows.len() < SAMPLE_ROWS && records.advance().unwrap_or(false) {
            end += records.original().len();
            if end < text.len() || is_whole {
                sample.rows.push(records.texts());
                sample.ends.push(end);
                sample.all_quoted.push(records.fields.iter().all(|(_, quoting)| *quoting != Quoting::None));
            }
        }
        sample
    }

    /// The most common number of fields, and how many records have it.
    fn width(&self) -> (usize, usize) {
        let mut counts = BTreeMap::new();
        let filled = self.rows.iter().filter(|row| row.iter().any(|cell| !cell.trim().is_empty()));
        filled.for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
        counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default()
    }
}

impl Layout {
    pub fn blank(source: &Source) -> Self {
        let delimiter = source.options.delimiter.unwrap_or(if source.kind == Kind::Tsv { b'\t' } else { b',' });
        Self { delimiter, newline: "\n", decimal: source.options.notation.decimal, ..Self::default() }
    }

    pub fn of(source: &Source) -> Result<Self> {
        let (mut layout, options, mut text) = (Self::blank(source), &source.options, Vec::new());
        source.text()?.take(SAMPLE_BYTES as u64).read_to_end(&mut text).map_err(read_error)?;
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        let mut start: usize = lines.take(options.skip.unwrap_or(0)).map(<[u8]>::len).sum();
        let mut delimiter = options.delimiter;
        // Excel's way of naming the delimiter.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = text[start..] {
            delimiter = delimiter.or(Some(named));
            start += if text[start + 5..].starts_with(b"\r\n") { 7 } else { 6 };
        }
        let sample = layout.choose_delimiter(&text[start..], delimiter, text.len() < SAMPLE_BYTES)?;
        let Some(first) = header::first_table_row(&sample.rows, sample.width().0, options) else {
            return no_table(&text[start..], layout);
        };
        let offset = |row: usize| start + row.checked_sub(1).map_or(0, |before| sample.ends[before]);
        let data = first + usize::from(!options.has_no_header);
        let piece = |range| str::from_utf8(&text[range]).map(str::to_owned).map_err(|_| not_text(first + 1));
        (layout.preamble, layout.header_line) = (piece(0..offset(first))?, piece(offset(first)..offset(data))?);
        if layout.header_line.contains('\0') {
            return Err(not_text(first + 1).with_hint("the file may be binary, or UTF-16: (encoding = 'utf-16')"));
        }
        let ending = ["\r\n", "\r"].into_iter().find(|ending| text[..offset(first + 1)].ends_with(ending.as_bytes()));
        (layout.newline, layout.quotes_all) =
            (ending.unwrap_or("\n"), sample.all_quoted[first..].iter().all(|all| *all));
        layout.header = if options.has_no_header { Vec::new() } else { sample.rows[first].clone() };
        let was_quoted = |cell: &String| cell.contains([char::from(layout.delimiter), '"', '\n']);
        let is_spaced =
            |row: &Row| row.iter().skip(1).all(|cell| cell.is_empty() || cell.starts_with(' ') || was_quoted(cell));
        layout.is_spaced = layout.header.len() > 1
            && layout.header[1].starts_with(' ')
            && sample.rows.len() > data
            && sample.rows[first..].iter().all(is_spaced);
        layout.describe_columns(source, sample.rows[first].len(), &sample.rows[data..])?;
        Ok(layout)
    }

    /// Takes the delimiter that splits the most records alike.
    fn choose_delimiter(&mut self, text: &[u8], given: Option<u8>, is_whole: bool) -> Result<Sample> {
        let candidates = given.map_or(DELIMITERS.to_vec(), |given| vec![given]);
        let score = |(delimiter, sample): &(u8, Sample)| {
            let (width, count) = sample.width();
            (width > 1, count, width, *delimiter == self.delimiter)
        };
        let present = candidates
            .into_iter()
            .filter(|delimiter| given.is_some() || *delimiter == self.delimiter || text.contains(delimiter));
        let mut samples: Vec<_> =
            present.map(|delimiter| (delimiter, Sample::new(text, delimiter, is_whole))).collect();
        samples.sort_by_cached_key(|sample| std::cmp::Reverse(score(sample)));
        if let [best, next, ..] = samples.as_slice()
            && score(best).0
            && score(best) == score(next)
        {
            return Err(failure!("both {:?} and {:?} may be the delimiter", char::from(best.0), char::from(next.0))
                .with_hint("name it, as in (delimiter = ';')"));
        }
        let (delimiter, sample) = samples.swap_remove(0);
        self.delimiter = delimiter;
        Ok(sample)
    }

    fn describe_columns(&mut self, source: &Source, width: usize, rows: &[Row]) -> Result<()> {
        let names = header::names(Some(&self.header).filter(|header| !header.is_empty()), width, rows)?;
        let notations: Vec<_> = (0..width).map(|column| header::notation(rows, column, &source.options)).collect();
        self.decimal = header::decimal_sign(&notations);
        // Where `;` separates the fields or commas are seen in numbers, `1.234` may well be a whole number.
        let point_by_default =
            self.decimal.map_or(self.delimiter != b';', |sign| sign == '.' || self.delimiter == b',');
        for (i, (name, notation)) in names.into_iter().zip(notations).enumerate() {
            self.columns.push(name.is_some().then_some(self.fields.len()));
            if let Some(name) = name {
                self.date_formats.push(header::date_format(rows, i, &notation));
                let decimal = notation.decimal.or(self.decimal.filter(|sign| *sign == ',' && self.delimiter != b','));
                let storage = Storage::Text(Notation { point_by_default, decimal, ..notation });
                self.fields.push(Field { storage, ..Field::new(name, Type::Any) });
            }
        }
        Ok(())
    }

    /// The line on which the rows start.
    pub fn first_line(&self) -> usize {
        1 + self.preamble.matches(self.newline).count() + self.header_line.matches(self.newline).count()
    }
}

/// A blank file has no columns. For any other without a readable row, reading it says what is wrong.
fn no_table(text: &[u8], layout: Layout) -> Result<Layout> {
    let mut records = Records::new(text, layout.delimiter, 1);
    while records.advance()? {
        if records.texts().iter().any(|cell| !cell.trim().is_empty()) {
            return Err(failure!(
                "there is no header within the first {} lines or {} MB",
                SAMPLE_ROWS,
                SAMPLE_BYTES >> 20
            ));
        }
    }
    Ok(layout)
}
