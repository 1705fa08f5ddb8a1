//! Draws rows as a table that fits the terminal.

use comfy_table::{Attribute, Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, Table, Width, presets};

use super::terminal::harmless;
use crate::exec::ResultKind;
use crate::model::{Batch, Value};

/// Text is not wrapped into a narrower column than this.
const NARROWEST_TEXT: usize = 14;
/// A longer result is shown as several tables, so that it need not be held in memory.
const TABLE_ROWS: usize = 10_000;
const TABLE_BYTES: usize = 16 << 20;

pub(super) struct Grid {
    names: Vec<String>,
    kind: ResultKind,
    /// Of the terminal.
    width: Option<u16>,
    is_coloured: bool,
    rows: Vec<Vec<Cell>>,
    /// Of those, in bytes.
    longest: usize,
    /// For each column, what it needs at least.
    narrowest: Vec<usize>,
}

/// `city: Oslo → Bergen`. A row that comes or goes has only one side to show.
fn describe_changes(changes: &str, operation: &str) -> String {
    let columns: serde_json::Map<String, serde_json::Value> = serde_json::from_str(changes).unwrap_or_default();
    let show = |value: &serde_json::Value| match value {
        serde_json::Value::Null => shown(Value::Null, ""),
        _ => value.as_str().map_or(value.to_string(), |text| shown(Value::Text(text), "")),
    };
    let is_removed = operation == "delete" && columns.values().all(|change| change["new"].is_null());
    let describe = |(name, change): (&String, &serde_json::Value)| match operation {
        "insert" => format!("{name}: {}", show(&change["new"])),
        _ if is_removed => format!("{name}: {}", show(&change["old"])),
        _ => format!("{name}: {} → {}", show(&change["old"]), show(&change["new"])),
    };
    harmless(&columns.iter().map(describe).collect::<Vec<_>>().join(", "), "")
}

fn shown(value: Value, kept: &str) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Text("NULL") => "'NULL'".into(),
        _ => harmless(&value.to_string(), kept),
    }
}

/// In the result of a `compare`.
fn operation(kind: ResultKind, batch: &Batch, row: usize) -> Option<&str> {
    let mut texts = batch.row(row).filter_map(Value::as_text).take(if kind == ResultKind::Changes { 2 } else { 0 });
    texts.find(|text| ["insert", "update", "delete"].contains(text))
}

/// A row as people are to read it. Of the control characters, only those in `kept` stay.
pub(super) fn texts(kind: ResultKind, batch: &Batch, row: usize, kept: &str) -> impl Iterator<Item = String> {
    let operation = operation(kind, batch, row);
    batch.row(row).zip(1..).map(move |(value, place)| match (value, operation) {
        (Value::Json(changes), Some(operation)) if place == batch.columns.len() => describe_changes(changes, operation),
        _ => shown(value, kept),
    })
}

impl Grid {
    pub fn new(names: &[String], kind: ResultKind, width: Option<u16>) -> Self {
        let names: Vec<_> = names.iter().map(|name| harmless(name, "")).collect();
        let narrowest = names.iter().map(|name| console::measure_text_width(name).min(2 * NARROWEST_TEXT)).collect();
        Self { names, kind, width, is_coloured: console::colors_enabled(), rows: Vec::new(), longest: 0, narrowest }
    }

    /// Returns the table of the rows before this one, if that has no room for it.
    pub fn add(&mut self, batch: &Batch, row: usize) -> Option<String> {
        let mut length = 0;
        let colour = operation(self.kind, batch, row).map(|operation| match operation {
            "insert" => Color::DarkGreen,
            "delete" => Color::DarkRed,
            _ => Color::DarkYellow,
        });
        let cell = |((text, value), narrowest): ((String, Value), &mut usize)| {
            length += text.len();
            if self.width.is_some() {
                let wraps = matches!(value, Value::Text(_) | Value::Json(_) | Value::Bytes(_));
                *narrowest =
                    console::measure_text_width(&text).min(if wraps { NARROWEST_TEXT } else { 40 }).max(*narrowest);
            }
            let cell = Cell::new_owned(text);
            let cell = if value.is_number() { cell.set_alignment(CellAlignment::Right) } else { cell };
            match colour {
                _ if !self.is_coloured => cell,
                Some(colour) => cell.fg(colour),
                None if value.is_null() => cell.add_attribute(Attribute::Dim),
                None => cell,
            }
        };
        let cells = texts(self.kind, batch, row, "\n").zip(batch.row(row)).zip(&mut self.narrowest).map(cell).collect();
        // Every row is padded to the longest.
        let is_full = self.rows.len() == TABLE_ROWS || self.rows.len() * self.longest.max(length) > TABLE_BYTES;
        let full = is_full.then(|| self.draw());
        self.longest = if is_full { length } else { self.longest.max(length) };
        self.rows.push(cells);
        full
    }

    fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        self.width.map(|width| table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width));
        if self.is_coloured {
            table.enforce_styling()
        } else {
            table.force_no_tty()
        };
        table
    }

    /// Takes the rows so far. If the columns cannot fit side by side, each row becomes a table of its own.
    pub fn draw(&mut self) -> String {
        let header = self.names.iter().map(|name| Cell::new(name).add_attribute(Attribute::Bold));
        let (rows, needed) = (std::mem::take(&mut self.rows), self.narrowest.iter().map(|own| own + 3).sum::<usize>());
        if self.width.is_some_and(|width| needed >= width.into()) && !rows.is_empty() {
            let upright =
                |row: Vec<Cell>| format!("{}\n", self.table().add_rows(header.clone().zip(row).map(<[Cell; 2]>::from)));
            return rows.into_iter().map(upright).collect();
        }
        let mut table = self.table();
        table.set_header(header).add_rows(rows);
        if self.width.is_some_and(|width| needed < width.into()) {
            table.set_constraints(
                self.narrowest.iter().map(|own| ColumnConstraint::LowerBoundary(Width::Fixed(*own as u16 + 2))),
            );
        }
        format!("{table}\n")
    }
}
