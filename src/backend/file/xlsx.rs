//! One sheet of an Excel workbook.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};

use calamine::{DataRef, Reader};
use rust_xlsxwriter::{Format as Style, Formula, Workbook, Worksheet};

use super::format::{Format, Source};
use super::header::{self, Row};
use crate::model::time::{self, DAY, SECOND};
use crate::model::{
    Batcher, Column, Error, Field, Notation, Number, Result, Scalar, Sink, Storage, Type, Value, bail, failure,
    find_name,
};
use crate::spill::Spool;

const SAMPLE_ROWS: usize = 1000;
const MAX_COLUMNS: usize = 16_384;
/// Excel's number for 1 January 1970. Its numbers are right from 1 March 1900, which is 61.
const EPOCH_SERIAL: f64 = 25_569.0;
/// The only way to have an empty string in a cell.
const EMPTY_TEXT: &str = "\"\"";

pub(super) struct Xlsx {
    source: Source,
    sheet: String,
    /// The rows down to the header.
    heading: Vec<Column>,
    /// For each column of the sheet, its field.
    columns: Vec<Option<usize>>,
}

impl From<calamine::XlsxError> for Error {
    fn from(error: calamine::XlsxError) -> Self {
        failure!("this is not a whole xlsx file: {error}")
    }
}

impl From<rust_xlsxwriter::XlsxError> for Error {
    fn from(error: rust_xlsxwriter::XlsxError) -> Self {
        Self::new(error.to_string())
    }
}

fn cell_name(row: usize, column: usize) -> String {
    rust_xlsxwriter::row_col_to_cell(row as u32, column as u16)
}

fn cell_value<'a>(data: &'a DataRef) -> Result<Value<'a>> {
    Ok(match data {
        DataRef::Empty => Value::Null,
        DataRef::Bool(flag) => Value::Bool(*flag),
        DataRef::Int(n) => Value::Int(*n),
        DataRef::Float(x) if x.fract() == 0.0 && x.abs() < 1e15 => Value::Int(*x as i64),
        DataRef::Float(x) => Value::Double(*x),
        DataRef::SharedString(text) => Value::Text(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Value::Text(text),
        DataRef::DateTime(at) if at.is_duration() || at.as_f64() < 1.0 => {
            Value::Time((at.as_f64() * 86_400_000.0).round() as i64 * 1000)
        }
        DataRef::DateTime(at) => {
            let (year, month, day, hour, minute, second, milli) = at.to_ymd_hms_milli();
            let days =
                time::days_of(year.into(), month.into(), day.into()).ok_or_else(|| failure!("it is no real date"))?;
            match (i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second)) * SECOND
                + i64::from(milli) * 1000
            {
                0 => Value::Date(days),
                micros => Value::Timestamp(i64::from(days) * DAY + micros),
            }
        }
        DataRef::Error(error) => bail!("it holds the error {error}"),
    })
}

impl Xlsx {
    pub fn new(source: Source) -> Self {
        let sheet = source.options.sheet.clone().unwrap_or("Sheet1".into());
        Self { source, sheet, heading: Vec::new(), columns: Vec::new() }
    }

    fn workbook(&self) -> Result<calamine::Xlsx<BufReader<File>>> {
        Ok(calamine::Xlsx::new(BufReader::new(File::open(&self.source.path)?))?)
    }

    /// Visits the rows that have cells, with their numbers from 0, until `visit` returns false.
    fn each_row(&self, visit: &mut dyn FnMut(usize, Column) -> Result<bool>) -> Result<()> {
        let mut workbook = self.workbook()?;
        let mut cells = workbook.worksheet_cells_reader(&self.sheet)?;
        let (mut number, mut row) = (0, Column::default());
        while let Some(cell) = cells.next_cell()? {
            let (own, column) = (cell.get_position().0 as usize, cell.get_position().1 as usize);
            if own != number && !row.is_empty() && !visit(number, std::mem::take(&mut row))? {
                return Ok(());
            }
            if own < number || column < row.len() || column >= MAX_COLUMNS {
                bail!("the sheet's cells are out of order in row {}", own + 1);
            }
            number = own;
            let value = cell_value(cell.get_value())
                .map_err(|error| error.context(format!("cell {}", cell_name(own, column))))?;
            if !value.is_null() {
                (row.len()..column).for_each(|_| row.push(Value::Null));
                row.push(value);
            }
        }
        if row.is_empty() { Ok(()) } else { visit(number, row).map(drop) }
    }

    fn push_row(&self, number: usize, row: &Column, columns: &mut [Column]) -> Result<()> {
        let null = self.source.options.null.as_deref().map(Value::Text);
        for i in 0..self.columns.len().max(row.len()) {
            let value = Some(i).filter(|i| *i < row.len()).map(|i| row.get(i)).filter(|value| Some(*value) != null);
            match (self.columns.get(i).copied().flatten(), value.unwrap_or(Value::Null)) {
                (Some(column), value) => columns[column].push(value),
                (None, Value::Null | Value::Text("")) => {}
                (None, _) => bail!("cell {} is in a column that the header does not name", cell_name(number, i)),
            }
        }
        Ok(())
    }
}

/// What a cell cannot hold exactly as a number or a date is written as text. Text never becomes a formula.
fn write_cell(sheet: &mut Worksheet, (row, column): (usize, usize), value: Value, styles: &[Style; 2]) -> Result<()> {
    let (row, column) = (u32::try_from(row).unwrap_or(u32::MAX), u16::try_from(column).unwrap_or(u16::MAX));
    let serial = |days: f64| Some(days + EPOCH_SERIAL).filter(|serial| (61.0..2_958_466.0).contains(serial));
    match value {
        Value::Null => return Ok(()),
        Value::Bool(flag) => sheet.write_boolean(row, column, flag),
        Value::Double(x) if x.is_finite() => sheet.write_number(row, column, x),
        Value::Date(days) if let Some(serial) = serial(days.into()) => {
            sheet.write_number_with_format(row, column, serial, &styles[0])
        }
        Value::Timestamp(micros)
            if micros % SECOND == 0
                && let Some(serial) = serial(micros as f64 / DAY as f64) =>
        {
            sheet.write_number_with_format(row, column, serial, &styles[1])
        }
        _ => match (Number::of(value).filter(|number| number.digits.len() <= 15), value.to_string()) {
            (Some(_), text) if let Ok(x) = text.parse::<f64>() => sheet.write_number(row, column, x),
            (_, text) if text.is_empty() => sheet.write_formula(row, column, Formula::new(EMPTY_TEXT).set_result("")),
            (_, text) => sheet.write_string(row, column, text),
        },
    }
    .map(drop)
    .map_err(|error| {
        Error::from(error).context(format!("row {}, column {}", u64::from(row) + 1, u32::from(column) + 1))
    })
}

impl Format for Xlsx {
    fn open(&mut self) -> Result<Vec<Field>> {
        let (sheets, options) = (self.workbook()?.sheet_names(), self.source.options.clone());
        let wanted = options.sheet.as_ref().or(sheets.first()).ok_or_else(|| failure!("the workbook has no sheet"))?;
        let missing =
            || failure!("there is no sheet \"{wanted}\"").with_hint(format!("the sheets are {}", sheets.join(", ")));
        self.sheet = sheets[find_name(wanted, sheets.iter().map(String::as_str)).ok_or_else(missing)?].clone();

        let (skip, mut rows) = (options.skip.unwrap_or(0), Vec::new());
        self.each_row(&mut |number, row| {
            rows.resize(number.min(1 << 20), Column::default());
            rows.push(row);
            Ok(number < skip.saturating_add(SAMPLE_ROWS))
        })?;
        let sample: Vec<Row> =
            rows.iter().skip(skip).map(|row| row.iter().map(|value| value.to_string()).collect()).collect();
        let widest = sample.iter().map(|row| row.iter().filter(|cell| !cell.is_empty()).count()).max().unwrap_or(0);
        let Some(first) = header::first_table_row(&sample, widest, &options) else { return Ok(Vec::new()) };
        let data = first + usize::from(!options.has_no_header);
        let width = sample[first..].iter().map(Vec::len).max().unwrap_or(0);
        let mut fields = Vec::new();
        self.columns.clear();
        for (i, name) in header::names(sample[first..data].first(), width, &sample[data..])?.into_iter().enumerate() {
            self.columns.push(name.is_some().then_some(fields.len()));
            let day_first = header::notation(&sample[data..], i, &options).day_first;
            let storage = Storage::Sheet(Notation { point_by_default: true, day_first, ..options.notation.clone() });
            fields.extend(name.map(|name| Field { storage, ..Field::new(name, Type::Any) }));
        }
        rows.truncate(skip + data);
        self.heading = rows;
        Ok(fields)
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        let width = self.columns.iter().flatten().count();
        let mut batcher = Batcher::new(width + usize::from(originals));
        self.each_row(&mut |number, row| {
            if number >= self.heading.len() {
                self.push_row(number, &row, &mut batcher.columns)?;
                batcher.columns[width..].iter_mut().for_each(|original| original.push(Value::Null));
                batcher.end_row().map_or(Ok(()), &mut *sink)?;
            }
            Ok(true)
        })?;
        batcher.finish().map_or(Ok(()), sink)
    }

    fn check_replaceable(&mut self) -> Result<()> {
        let mut workbook = self.workbook()?;
        let hint = "sync to a workbook of its own, and refer to that from this one";
        if let Some(other) = workbook.sheet_names().iter().find(|sheet| **sheet != self.sheet) {
            return Err(failure!("writing the workbook anew would lose its sheet \"{other}\"").with_hint(hint));
        }
        let mut cells = workbook.worksheet_cells_reader(&self.sheet)?;
        while let Some(cell) = cells.next_formula()? {
            if !matches!(cell.get_value().as_str(), "" | EMPTY_TEXT) {
                let name = cell_name(cell.get_position().0 as usize, cell.get_position().1 as usize);
                return Err(failure!("writing the workbook anew would lose the formula in cell {name}").with_hint(hint));
            }
        }
        Ok(())
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()> {
        let styles = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|format| Style::new().set_num_format(format));
        let mut workbook = Workbook::new();
        let sheet = workbook.add_worksheet_with_constant_memory()?.set_name(&self.sheet)?;
        sheet.set_formula_result_default("");
        let known: Vec<_> = (0..self.columns.len()).filter(|i| self.columns[*i].is_some()).collect();
        let places: Vec<_> = known.iter().copied().chain(self.columns.len()..).take(fields.len()).collect();

        let mut heading: Vec<Vec<_>> = self.heading.iter().map(|row| row.iter().map(Scalar::new).collect()).collect();
        if !self.source.options.has_no_header {
            heading.resize(heading.len().max(self.source.options.skip.unwrap_or(0).min(1 << 20) + 1), Vec::new());
            if let Some(names) = heading.last_mut() {
                names.resize(self.columns.len(), Scalar::new(Value::Null));
                names.extend(fields[known.len()..].iter().map(|field| Scalar::new(field.name.as_str())));
            }
        }
        for (number, row) in heading.iter().enumerate() {
            row.iter()
                .enumerate()
                .try_for_each(|(column, value)| write_cell(sheet, (number, column), value.get(), &styles))?;
        }
        for (field, place) in fields.iter().zip(&places).filter(|(field, _)| field.ty.is_moment()) {
            sheet.set_column_width(*place as u16, if field.ty == Type::Date { 11 } else { 19 })?;
        }
        let mut number = heading.len();
        rows.each_row(|batch, row| {
            if batch.row(row).all(Value::is_null) {
                bail!("a row of nothing but NULL would be a blank row");
            }
            number += 1;
            batch.row(row).zip(fields.iter().zip(&places)).try_for_each(|(value, (field, place))| {
                // Where the type has no scale to restore it, `1.50` would come back as `1.5`.
                let spelled = matches!(value, Value::Decimal(units, _) if units % 10 == 0 && field.ty == Type::Numeric)
                    .then(|| value.to_string());
                write_cell(sheet, (number - 1, *place), spelled.as_deref().map_or(value, Value::Text), &styles)
            })
        })?;
        let mut file = BufWriter::new(to);
        workbook.save_to_writer(&mut file)?;
        Ok(file.flush()?)
    }
}
