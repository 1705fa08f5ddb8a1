//! Parquet, read and written by DuckDB.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::format::Format;
use crate::backend::duckdb::{Duckdb, Engine, as_read};
use crate::backend::{Dialect, Link};
use crate::model::{Column, Field, Result, Sink, Value};
use crate::spill::Spool;

pub(super) struct Parquet {
    path: PathBuf,
    engine: Engine,
    fields: Vec<Field>,
}

/// The table function that reads just these files, whatever their names look like.
pub(super) fn relation(paths: &[PathBuf]) -> String {
    let quoted = paths.iter().map(|path| Duckdb.literal(Value::Text(&glob::Pattern::escape(&path.to_string_lossy()))));
    format!(
        "read_parquet([{}], hive_partitioning = false, union_by_name = {})",
        quoted.collect::<Vec<_>>().join(", "),
        paths.len() > 1
    )
}

impl Parquet {
    pub fn new(path: PathBuf, engine: &Engine) -> Self {
        Self { path, engine: engine.clone(), fields: Vec::new() }
    }

    fn relation(&self) -> String {
        relation(std::slice::from_ref(&self.path))
    }
}

impl Format for Parquet {
    fn open(&mut self) -> Result<Vec<Field>> {
        self.fields = self.engine.link()?.query_fields(&format!("from {}", self.relation()), &[])?;
        Ok(self.fields.clone())
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        self.read_columns(&Vec::from_iter(0..self.fields.len()), &mut |batch| {
            let none = originals.then(|| Column::repeat(Value::Null, batch.rows));
            sink(none.into_iter().fold(batch, |batch, column| batch.with(column)))
        })
    }

    fn read_columns(&mut self, columns: &[usize], sink: Sink) -> Result<()> {
        let fields: Vec<_> = columns.iter().map(|i| self.fields[*i].clone()).collect();
        let list: Vec<_> = fields.iter().map(|field| as_read(field, Duckdb.quote(&field.name))).collect();
        self.engine.link()?.stream(&format!("select {} from {}", list.join(", "), self.relation()), &[], &fields, sink)
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &File) -> Result<()> {
        let mut link = self.engine.link()?;
        let link: &mut dyn Link = &mut link;
        let quoted = |path: &Path| Duckdb.literal(Value::Text(&path.to_string_lossy()));
        let mut codec = String::from("snappy");
        if !self.fields.is_empty() {
            let path = glob::Pattern::escape(&self.path.to_string_lossy());
            let found = link.fetch_text::<1>(
                &format!("select compression from parquet_metadata({}) limit 1", quoted(Path::new(&path))),
                &[],
            )?;
            codec = found.concat().pop().unwrap_or(codec);
        }
        let published = self.engine.publish(fields.to_vec(), rows.clone());
        let options =
            format!("format parquet, use_tmp_file false, compression {}", Duckdb.literal(Value::Text(&codec)));
        by_path(to, |path| link.execute(&format!("copy {} to {} ({options})", published.sql(), quoted(path)), &[]))
    }
}

/// DuckDB writes only to a path, and the new file may have none yet.
#[cfg(unix)]
fn by_path(file: &File, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    write(Path::new(&format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))))
}

#[cfg(not(unix))]
fn by_path(mut file: &File, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    write(&path)?;
    Ok(std::io::copy(&mut File::open(&path)?, &mut file).map(drop)?)
}
