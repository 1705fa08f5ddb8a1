//! Prints results in the four formats.

use super::grid::{Grid, texts};
use super::progress::Progress;
use super::screen::Screen;
use super::terminal::{complain, harmless};
use crate::backend::file::write_csv_field;
use crate::exec::{Output, ResultKind};
use crate::model::{Batch, Field, Result, Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
    Markdown,
}

pub(super) struct Printer {
    pub format: Format,
    pub screen: Screen,
    pub progress: Progress,
    names: Vec<String>,
    kind: ResultKind,
    /// Of the present result.
    rows: usize,
    grid: Option<Grid>,
    /// Text that has not been written yet.
    text: String,
}

fn markdown_line(text: &mut String, cells: impl Iterator<Item = String>) {
    text.push('|');
    for cell in cells {
        text.push(' ');
        for c in cell.chars() {
            text.extend(matches!(c, '\\' | '|' | '<' | '[' | ']' | '`' | '*' | '&').then_some('\\'));
            text.push(c);
        }
        text.push_str(" |");
    }
    text.push('\n');
}

fn csv_line<'a>(text: &mut String, values: impl Iterator<Item = Value<'a>>) {
    for (i, value) in values.enumerate() {
        text.push_str(if i == 0 { "" } else { "," });
        write_csv_field(text, value, b',', false);
    }
    text.push('\n');
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let (screen, progress, (names, rows, grid, text)) = (Screen::new(), Progress::new(), Default::default());
        Self { format, screen, progress, names, kind: ResultKind::Rows, rows, grid, text }
    }

    /// Drops a result that failed. A JSON array stays unclosed, so that no one takes it for whole.
    pub fn abandon(&mut self) {
        self.text = if self.format == Format::Json && self.rows > 0 { "\n".into() } else { String::new() };
        (self.rows, self.grid) = (0, None);
        let _ = self.write();
    }

    fn write(&mut self) -> Result<()> {
        self.progress.clear();
        if self.screen.is_terminal && matches!(self.format, Format::Csv | Format::Json) {
            self.text = harmless(&self.text, "\n");
        }
        let written = self.screen.write(&self.text);
        self.text.clear();
        Ok(written?)
    }
}

impl Output for Printer {
    fn start(&mut self, fields: &[Field], kind: ResultKind) -> Result<()> {
        (self.names, self.kind) = (fields.iter().map(|field| field.name.clone()).collect(), kind);
        match self.format {
            Format::Table => self.grid = Some(Grid::new(&self.names, kind, self.screen.size().map(|(_, width)| width))),
            Format::Csv => csv_line(&mut self.text, self.names.iter().map(|name| Value::Text(name))),
            Format::Markdown => {
                markdown_line(&mut self.text, self.names.iter().map(|name| harmless(name, "")));
                markdown_line(&mut self.text, fields.iter().map(|_| "---".into()));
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
            match (self.format, &mut self.grid) {
                (_, Some(grid)) => self.text.extend(grid.add(batch, row)),
                (Format::Json, _) => {
                    self.text.push_str(if self.rows == 0 { "" } else { "," });
                    json::write_object(&mut self.text, self.names.iter().map(String::as_str).zip(batch.row(row)));
                }
                (Format::Markdown, _) => markdown_line(&mut self.text, texts(self.kind, batch, row, "")),
                _ => csv_line(&mut self.text, batch.row(row)),
            }
            self.rows += 1;
        }
        self.write()
    }

    fn finish(&mut self) -> Result<()> {
        self.text.extend(self.grid.take().map(|mut grid| grid.draw()));
        match self.format {
            Format::Table if self.screen.is_terminal && self.rows > 9 => self.text += &format!("{} rows\n", self.rows),
            Format::Json => self.text.push_str("]\n"),
            Format::Markdown => self.text.push('\n'),
            _ => {}
        }
        self.rows = 0;
        self.write()
    }

    fn warning(&mut self, message: &str) {
        self.progress.clear();
        complain("warning", message);
    }
}
