//! The file formats behind one trait.

use std::fs::File;
use std::path::PathBuf;

use super::Options;
use super::csv::Csv;
use super::json::Json;
use super::parquet::Parquet;
use super::streams::Compression;
use super::xlsx::Xlsx;
use crate::backend::duckdb::Engine;
use crate::model::{Field, Result, Sink, bail, failure};
use crate::spill::Spool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Csv,
    Tsv,
    Json,
    JsonLines,
    Parquet,
    Xlsx,
}

/// One file and how to read it.
#[derive(Clone)]
pub(super) struct Source {
    pub path: PathBuf,
    pub kind: Kind,
    pub compression: Compression,
    pub options: Options,
}

pub(super) trait Format: Send {
    /// Reads what precedes the rows and returns the columns; none if the file is blank.
    /// Without this call, `write` uses the format's defaults.
    fn open(&mut self) -> Result<Vec<Field>>;

    /// Reads all columns. With `originals`, one more holds each row's text as it stands in the file, or NULL.
    fn read(&mut self, originals: bool, sink: Sink) -> Result<()>;

    fn read_columns(&mut self, columns: &[usize], sink: Sink) -> Result<()> {
        self.read(false, &mut |batch| sink(batch.project(columns.iter().copied())))
    }

    /// Fails if writing the file anew would lose something.
    fn check_replaceable(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes a file like this one. A row's last column is its original text, or NULL if it is to be spelled anew.
    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()>;
}

impl Source {
    pub fn new(path: PathBuf, options: Options) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (name, compression) = Compression::split(&name);
        let kind = match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "csv" | "txt" => Kind::Csv,
            "tsv" | "tab" => Kind::Tsv,
            "json" => Kind::Json,
            "jsonl" | "ndjson" => Kind::JsonLines,
            "parquet" => Kind::Parquet,
            "xlsx" => Kind::Xlsx,
            _ if options.delimiter.is_some() => Kind::Csv,
            _ => {
                return Err(failure!("the name of {} does not show its format", path.display()).with_hint(
                    "it must end in .csv, .tsv, .json, .jsonl, .parquet or .xlsx, or have the option delimiter",
                ));
            }
        };
        if compression != Compression::None && matches!(kind, Kind::Parquet | Kind::Xlsx) {
            bail!("{} is in a format that has its own compression", path.display());
        }
        options.check_for(kind)?;
        Ok(Self { path, kind, compression, options })
    }

    pub fn format(&self, engine: &Engine) -> Box<dyn Format> {
        match self.kind {
            Kind::Csv | Kind::Tsv => Box::new(Csv::new(self.clone())),
            Kind::Json | Kind::JsonLines => Box::new(Json::new(self.clone())),
            Kind::Parquet => Box::new(Parquet::new(self.path.clone(), engine)),
            Kind::Xlsx => Box::new(Xlsx::new(self.clone())),
        }
    }
}
