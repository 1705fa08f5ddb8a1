//! Prints results in the four formats, and messages.

use std::io::{IsTerminal, Write};

use comfy_table::{Cell, CellAlignment, ContentArrangement, Table, presets};

use crate::backend::file::write_csv_field;
use crate::exec::{Output, ResultKind};
use crate::model::{Batch, Field, Result, Value, json};

/// A longer result is shown as several tables, so that it need not be held in memory.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
    Markdown,
}

pub(super) struct Printer {
    format: Format,
    names: Vec<String>,
    kind: ResultKind,
    /// Of the present result.
    rows: usize,
    cells: Vec<Vec<Cell>>,
    /// Text that has not been written yet.
    text: String,
    is_terminal: bool,
    is_closed: bool,
}

/// Text in which no character can command the terminal, but for those in `kept`.
fn harmless(text: &str, kept: &str) -> String {
    let is_command = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')) && !kept.contains(c)
    };
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    text.chars().fold(String::with_capacity(text.len()), |mut out, c| {
        if is_command(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
        out
    })
}

pub(super) fn complain(level: &str, message: &str) {
    let _ = writeln!(std::io::stderr(), "{level}: {}", harmless(message, "\n"));
}

/// `city: Oslo → Bergen`.
fn describe_changes(changes: &str) -> String {
    let columns: serde_json::Map<String, serde_json::Value> = serde_json::from_str(changes).unwrap_or_default();
    let show = |value: &serde_json::Value| {
        if value.is_null() { "NULL".into() } else { value.as_str().map_or(value.to_string(), str::to_owned) }
    };
    columns
        .iter()
        .map(|(name, change)| format!("{name}: {} → {}", show(&change["old"]), show(&change["new"])))
        .collect::<Vec<_>>()
        .join(", ")
}

fn markdown_line(cells: impl Iterator<Item = String>) -> String {
    let mut line = String::from("|");
    for cell in cells {
        line.push(' ');
        for c in cell.chars() {
            line.extend(matches!(c, '\\' | '|' | '<' | '[' | ']' | '`' | '*' | '&').then_some('\\'));
            line.push(c);
        }
        line.push_str(" |");
    }
    line + "\n"
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let is_terminal = std::io::stdout().is_terminal();
        Self {
            format,
            names: Vec::new(),
            kind: ResultKind::Rows,
            rows: 0,
            cells: Vec::new(),
            text: String::new(),
            is_terminal,
            is_closed: false,
        }
    }

    /// Whether the reader of standard output has gone.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Drops a result that failed. A JSON array stays unclosed, so that no one takes it for whole.
    pub fn abandon(&mut self) {
        self.text = if self.format == Format::Json && self.rows > 0 { "\n".into() } else { String::new() };
        (self.rows, self.cells) = (0, Vec::new());
        let _ = self.write();
    }

    fn write(&mut self) -> Result<()> {
        if self.is_terminal {
            self.text = harmless(&self.text, "\n");
        }
        let mut out = std::io::stdout().lock();
        let written = out.write_all(self.text.as_bytes()).and_then(|()| out.flush());
        self.text.clear();
        self.is_closed |= written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        Ok(written?)
    }

    fn shown(&self, column: usize, value: Value) -> String {
        match value {
            Value::Null => "NULL".into(),
            Value::Text("NULL") => "'NULL'".into(),
            Value::Json(changes) if self.kind == ResultKind::Changes && column + 1 == self.names.len() => {
                harmless(&describe_changes(changes), "")
            }
            _ => harmless(&value.to_string(), if self.format == Format::Table { "\n" } else { "" }),
        }
    }

    fn csv_line<'a>(text: &mut String, values: impl Iterator<Item = Value<'a>>) {
        for (i, value) in values.enumerate() {
            text.push_str(if i == 0 { "" } else { "," });
            write_csv_field(text, value, b',', false);
        }
        text.push('\n');
    }

    fn draw_table(&mut self) {
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        // A terminal that was never given a size reports no width.
        if table.width().is_some_and(|width| width > 0) {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        table.set_header(self.names.iter().map(|name| harmless(name, ""))).add_rows(self.cells.drain(..));
        self.text += &format!("{table}\n");
    }
}

impl Output for Printer {
    fn start(&mut self, fields: &[Field], kind: ResultKind) -> Result<()> {
        (self.names, self.kind) = (fields.iter().map(|field| field.name.clone()).collect(), kind);
        match self.format {
            Format::Table => {}
            Format::Csv => Self::csv_line(&mut self.text, self.names.iter().map(|name| Value::Text(name))),
            Format::Markdown => {
                self.text += &(markdown_line(self.names.iter().map(|name| harmless(name, "")))
                    + &markdown_line(fields.iter().map(|_| "---".into())))
            }
            Format::Json => {
                self.text.push('[');
                // An object cannot have a name twice.
                for i in 0..self.names.len() {
                    let numbered =
                        (1..).map(|n| format!("{}_{n}", self.names[i])).find(|name| !self.names.contains(name));
                    if self.names[..i].contains(&self.names[i]) {
                        self.names[i] = numbered.unwrap_or_default();
                    }
                }
            }
        }
        Ok(())
    }

    fn rows(&mut self, batch: &Batch) -> Result<()> {
        for row in 0..batch.rows {
            match self.format {
                Format::Csv => Self::csv_line(&mut self.text, batch.row(row)),
                Format::Json => {
                    self.text.push_str(if self.rows == 0 { "" } else { "," });
                    json::write_object(&mut self.text, self.names.iter().map(String::as_str).zip(batch.row(row)));
                }
                Format::Markdown => {
                    self.text +=
                        &markdown_line(batch.row(row).enumerate().map(|(column, value)| self.shown(column, value)))
                }
                Format::Table => {
                    if self.cells.len() == TABLE_ROWS {
                        self.draw_table();
                    }
                    let alignment =
                        |value: Value| if value.is_number() { CellAlignment::Right } else { CellAlignment::Left };
                    let cells = batch
                        .row(row)
                        .enumerate()
                        .map(|(column, value)| Cell::new(self.shown(column, value)).set_alignment(alignment(value)));
                    self.cells.push(cells.collect());
                }
            }
            self.rows += 1;
        }
        self.write()
    }

    fn finish(&mut self) -> Result<()> {
        match self.format {
            Format::Table => self.draw_table(),
            Format::Json => self.text.push_str("]\n"),
            Format::Markdown => self.text.push('\n'),
            Format::Csv => {}
        }
        self.rows = 0;
        self.write()
    }

    fn warning(&mut self, message: &str) {
        complain("warning", message);
    }
}
