//! A file, or the files that a pattern matches, as a database of one table.

use std::fs::{File, Metadata};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::dialect::dialect;
use super::format::{Format, Kind, Source};
use super::rewrite::{self, Edit};
use super::{Options, parquet};
use crate::backend::duckdb::Engine;
use crate::backend::registry::real_path;
use crate::backend::{Access, Dialect, Driver, Environment, Link, Scan, Write};
use crate::model::{
    Batch, Column, Error, Field, ForeignKey, Result, Sink, Storage, Table, TableKind, TableName, Type, Value, bail,
    failure,
};
use crate::spill::Spool;

pub struct FileDriver {
    /// As the user wrote it.
    name: String,
    /// One, unless the name is a pattern.
    sources: Vec<Source>,
    is_pattern: bool,
    engine: Engine,
}

impl FileDriver {
    pub fn new(name: &str, options: &Options, environment: &Environment) -> Result<Self> {
        let mut paths = vec![environment.folder.join(name)];
        let is_pattern = name.contains(['*', '?', '[']) && !paths[0].exists();
        if is_pattern {
            let visible = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let pattern = Path::new(&glob::Pattern::escape(&environment.folder.to_string_lossy())).join(name);
            let matches = glob::glob_with(&pattern.to_string_lossy(), visible)
                .map_err(|error| failure!("'{name}' is no valid pattern: {}", error.msg))?;
            paths = matches.collect::<Result<_, _>>().map_err(|error| Error::new(error.to_string()))?;
            if paths.is_empty() {
                bail!("no file matches '{name}'");
            }
        }
        let sources = paths
            .iter()
            .map(|path| Ok(Source { path: real_path(path)?, ..Source::new(path.clone(), options.clone())? }));
        Ok(Self {
            name: name.into(),
            sources: sources.collect::<Result<_>>()?,
            is_pattern,
            engine: environment.engine.clone(),
        })
    }
}

impl Driver for FileDriver {
    fn relation(&self, _table: &TableName) -> Option<String> {
        let paths: Vec<_> = self.sources.iter().map(|source| source.path.clone()).collect();
        (self.exists() && self.sources.iter().all(|source| source.kind == Kind::Parquet))
            .then(|| parquet::relation(&paths))
    }

    fn dialect(&self) -> &'static dyn Dialect {
        dialect(self.sources[0].kind)
    }

    fn location(&self) -> String {
        self.name.clone()
    }

    fn identity(&self) -> String {
        self.sources[0].path.to_string_lossy().into()
    }

    fn content_print(&self) -> Result<Option<String>> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for source in &self.sources {
            let Some(found) = source.path.metadata().ok().filter(Metadata::is_file) else { return Ok(None) };
            hasher.update(&found.len().to_le_bytes());
            std::io::copy(&mut BufReader::with_capacity(256 << 10, File::open(&source.path)?), &mut hasher)?;
        }
        Ok(Some(hasher.digest128().to_string()))
    }

    fn exists(&self) -> bool {
        self.sources[0].path.exists()
    }

    fn make_writable(&self) -> Result<()> {
        let path = &self.sources[0].path;
        match path.parent().filter(|folder| !folder.is_dir()) {
            _ if self.is_pattern => bail!("'{}' is a pattern, which can only be a source", self.name),
            _ if path.metadata().is_ok_and(|file| file.permissions().readonly()) => bail!("{} is read-only", self.name),
            Some(folder) => bail!("the folder {} does not exist", folder.display()),
            None => Ok(()),
        }
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        let file = |source: &Source| OpenFile {
            name: if self.is_pattern { source.path.display().to_string() } else { self.name.clone() },
            before: source.path.metadata().ok(),
            format: source.format(&self.engine),
            path: source.path.clone(),
            fields: None,
        };
        let files = self.sources.iter().map(file).collect();
        Ok(Box::new(FileLink {
            dialect: self.dialect(),
            engine: self.engine.clone(),
            files,
            added: Vec::new(),
            edits: Vec::new(),
            savepoints: Vec::new(),
        }))
    }
}

struct OpenFile {
    name: String,
    path: PathBuf,
    /// None if there is no such file yet.
    before: Option<Metadata>,
    format: Box<dyn Format>,
    fields: Option<Vec<Field>>,
}

impl OpenFile {
    fn fields(&mut self) -> Result<&[Field]> {
        if self.fields.is_none() && self.before.is_some() {
            self.fields = Some(self.format.open().map_err(|error| error.context(&self.name))?);
        }
        Ok(self.fields.get_or_insert_default())
    }

    /// Where this file has the columns of `all`. Only documents may lack some.
    fn places(&mut self, all: &[Field]) -> Result<Vec<Option<usize>>> {
        let own = Table::new(TableName::default(), self.fields()?.to_vec());
        let places: Vec<_> = all.iter().map(|field| own.position(&field.name)).collect();
        for (field, place) in all.iter().zip(&places) {
            match place.map(|place| &own.fields[place]) {
                None if !own.fields.is_empty() && !matches!(field.storage, Storage::Document(_)) => {
                    bail!("{} has no column \"{}\", which another of the files has", self.name, field.name)
                }
                Some(own) if own.ty != field.ty => {
                    bail!("column \"{}\" is of another type in {}", field.name, self.name)
                }
                _ => {}
            }
        }
        Ok(places)
    }

    fn read(&mut self, columns: &[usize], sink: Sink) -> Result<()> {
        let mut refusal = None;
        let read = self
            .format
            .read_columns(columns, &mut |batch| sink(batch).inspect_err(|error| refusal = Some(error.clone())));
        refusal.map_or(Ok(()), Err)?;
        read.map_err(|error| error.context(&self.name))?;
        // A file that is still being written would look shorter than it is.
        if rewrite::is_unchanged(&self.path, self.before.as_ref()) {
            Ok(())
        } else {
            Err(failure!("{} changed while it was read", self.name))
        }
    }
}

struct FileLink {
    dialect: &'static dyn Dialect,
    engine: Engine,
    files: Vec<OpenFile>,
    /// The columns that the file will have after its present ones.
    added: Vec<Field>,
    edits: Vec<Edit>,
    savepoints: Vec<usize>,
}

impl FileLink {
    /// The columns of all files. Where the files spell a column's values differently, nothing is assumed of it.
    fn fields(&mut self) -> Result<Vec<Field>> {
        let mut all = Table::default();
        for (i, file) in self.files.iter_mut().enumerate() {
            for field in file.fields()? {
                match all.position(&field.name).filter(|_| i > 0) {
                    Some(known) => all.fields[known].storage.agree_with(&field.storage),
                    None => all.fields.push(field.clone()),
                }
            }
        }
        Ok([all.fields, self.added.clone()].concat())
    }
}

fn no_sql<T>() -> Result<T> {
    Err(failure!("a file runs no SQL of its own"))
}

impl Link for FileLink {
    fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    fn schemas(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn tables(&mut self, _schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        Ok(Vec::new())
    }

    /// A blank file is a table without columns.
    fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let mut table = Table::new(name.clone(), self.fields()?);
        table.address = vec![table.fields.len()];
        table.fields.push(Field { hidden: true, ..Field::new("", Type::BIGINT).not_null() });
        Ok(Some(table))
    }

    fn referrers(&mut self, _table: &TableName) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()> {
        let (all, wanted, mut number) = (self.fields()?, scan.fields(), 0);
        for file in &mut self.files {
            let places = file.places(&all)?;
            let place =
                |(column, field): (&usize, &Field)| places.get(*column).copied().flatten().filter(|_| !field.hidden);
            let mut present: Vec<_> = scan.columns.iter().zip(&wanted).filter_map(place).collect();
            if file.fields()?.is_empty() {
                continue;
            }
            present.resize(present.len().max(1), 0);
            file.read(&present, &mut |batch| {
                let mut read = batch.columns.iter().cloned();
                let column = |(column, field): (&usize, &Field)| match place((column, field)).and_then(|_| read.next())
                {
                    Some(column) => column,
                    None if field.hidden => Column::of_fixed((number..number + batch.rows).map(Value::from)).into(),
                    None => Column::repeat(Value::Null, batch.rows).into(),
                };
                let columns = scan.columns.iter().zip(&wanted).map(column).collect();
                number += batch.rows;
                sink(Batch { columns, rows: batch.rows })
            })?;
        }
        Ok(())
    }

    fn query_fields(&mut self, _sql: &str, _parameters: &[Value]) -> Result<Vec<Field>> {
        no_sql()
    }

    fn query(&mut self, _sql: &str, _parameters: &[Value], _sink: Sink) -> Result<()> {
        no_sql()
    }

    fn execute(&mut self, _sql: &str, _parameters: &[Value]) -> Result<()> {
        no_sql()
    }

    fn begin(&mut self, _access: Access) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.edits.is_empty() && self.added.is_empty() {
            return Ok(());
        }
        let (fields, file) = (self.fields()?, &mut self.files[0]);
        let mut replace = || {
            if file.before.as_ref().is_some_and(|before| before.len() > 0) {
                file.format.check_replaceable()?;
            }
            let rows = rewrite::edited(&mut *file.format, fields.len() - self.added.len(), fields.len(), &self.edits)?;
            rewrite::replace(&mut *file.format, &fields, &rows, &file.path, file.before.as_ref())
        };
        replace().map_err(|error| error.context(&self.files[0].name))?;
        self.rollback()
    }

    fn rollback(&mut self) -> Result<()> {
        self.edits.clear();
        self.added.clear();
        Ok(())
    }

    fn savepoint(&mut self, _number: usize) -> Result<()> {
        self.savepoints.push(self.edits.len());
        Ok(())
    }

    fn end_savepoint(&mut self, _number: usize, keep: bool) -> Result<()> {
        self.savepoints.pop().filter(|_| !keep).into_iter().for_each(|length| self.edits.truncate(length));
        Ok(())
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        self.added = table.fields.iter().filter(|field| !field.hidden).cloned().collect();
        Ok(())
    }

    fn add_column(&mut self, _table: &TableName, field: &Field) -> Result<()> {
        self.added.push(field.clone());
        Ok(())
    }

    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize> {
        self.edits.push(Edit::new(write, rows));
        Ok(rows.rows())
    }

    fn insert_returning(&mut self, _write: &Write, _rows: &Spool, _returned: &[usize]) -> Result<Spool> {
        bail!("a file gives no keys to its rows")
    }

    fn normalize(&mut self, field: &Field, values: &Column) -> Result<Column> {
        self.engine.link()?.normalize(field, values)
    }
}
