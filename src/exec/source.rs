//! Anything that rows can be read from: a table, a file, a query or rows at hand.

use std::sync::Arc;

use super::catalog::Located;
use super::settle::Settling;
use super::{Context, own_tables, sync};
use crate::backend::duckdb::Published;
use crate::backend::{Database, Filter, Scan};
use crate::model::{Batch, Error, Family, Field, Result, Scalar, Sink, Storage, Table, TableName, Type, bail, failure};
use crate::spill::{Spool, SpoolWriter};
use crate::syntax::ast::{TableKind, TableRef};
use crate::syntax::{Renderer, Sql};

/// How many rows are looked at to see whether a column holds what it declares.
const SAMPLE_ROWS: u64 = 1000;

pub(super) struct Source {
    /// Without hidden fields.
    pub table: Table,
    origin: Origin,
    /// For `explain`: what other sources were asked for, to feed a query.
    pub reads: Vec<String>,
    /// Lets a table leave out rows that are not needed.
    pub filters: Vec<Filter>,
}

enum Origin {
    Table(Arc<Database>),
    Query { database: Arc<Database>, sql: String, parameters: Vec<Scalar>, _inputs: Vec<Arc<Published>> },
    Rows(Spool),
}

impl Source {
    fn new(fields: Vec<Field>, origin: Origin) -> Self {
        Self { table: Table::new(TableName::default(), fields), origin, reads: Vec::new(), filters: Vec::new() }
    }

    pub fn of_table(database: &Arc<Database>, mut table: Table) -> Self {
        table.fields.retain(|field| !field.hidden);
        table.address.clear();
        Self { table, origin: Origin::Table(database.clone()), reads: Vec::new(), filters: Vec::new() }
    }

    pub fn of_rows(fields: Vec<Field>, rows: Spool) -> Self {
        Self::new(fields, Origin::Rows(rows))
    }

    pub fn of_query(
        database: &Arc<Database>,
        sql: String,
        parameters: Vec<Scalar>,
        inputs: Vec<Arc<Published>>,
    ) -> Result<Self> {
        let fields = database.link()?.query_fields(&sql, &parameters.iter().map(Scalar::get).collect::<Vec<_>>())?;
        if fields.is_empty() {
            bail!("this statement returns no rows");
        }
        Ok(Self::new(fields, Origin::Query { database: database.clone(), sql, parameters, _inputs: inputs }))
    }

    /// The database whose link is busy while this is read.
    pub fn database(&self) -> Option<&Arc<Database>> {
        match &self.origin {
            Origin::Table(database) | Origin::Query { database, .. } => Some(database),
            Origin::Rows(_) => None,
        }
    }

    /// Reads a table through another link from now on. False for anything else.
    pub fn fork(&mut self) -> bool {
        let Origin::Table(database) = &mut self.origin else { return false };
        *database = database.fork();
        true
    }

    /// The scan of these columns, if this is a table.
    pub fn scan(&self, columns: impl IntoIterator<Item = usize>) -> Option<Scan> {
        matches!(self.origin, Origin::Table(_)).then(|| self.scan_of(columns))
    }

    fn scan_of(&self, columns: impl IntoIterator<Item = usize>) -> Scan {
        Scan { filters: self.filters.clone(), ..Scan::new(&self.table, columns) }
    }

    /// About how many rows it has, if that is cheap to learn.
    pub fn estimate_rows(&self) -> Result<Option<usize>> {
        match &self.origin {
            Origin::Rows(rows) => Ok(Some(rows.rows())),
            Origin::Table(database) if self.filters.is_empty() && self.table.kind == crate::model::TableKind::Table => {
                let Some(sql) = database.dialect().row_estimate(&self.table.name) else { return Ok(None) };
                let found = database.link()?.fetch(&sql, &[])?;
                Ok((found.rows > 0).then(|| found.get(0, 0).as_int()).flatten().and_then(|rows| rows.try_into().ok()))
            }
            _ => Ok(None),
        }
    }

    /// What is sent to get these columns.
    pub fn request(&self, columns: &[usize]) -> String {
        match &self.origin {
            Origin::Table(database) => describe_scan(database, &self.scan_of(columns.to_vec())),
            Origin::Query { database, sql, .. } if database.dialect().family() != Family::Duckdb => sql.trim().into(),
            Origin::Query { .. } => "a query, run by the query engine".into(),
            Origin::Rows(_) => "rows that are read first".into(),
        }
    }

    pub fn read(&self, columns: &[usize], sink: Sink) -> Result<()> {
        let mut project = |batch: Batch| sink(batch.project(columns.iter().copied()));
        match &self.origin {
            Origin::Table(database) => database.link()?.scan(&self.scan_of(columns.to_vec()), sink),
            Origin::Query { database, sql, parameters, .. } => database.link()?.query_as(
                sql,
                &parameters.iter().map(Scalar::get).collect::<Vec<_>>(),
                &self.table.fields,
                &mut project,
            ),
            Origin::Rows(rows) => rows.batches().try_for_each(|batch| project(batch?)),
        }
    }

    pub fn read_all(&self, sink: Sink) -> Result<()> {
        self.read(&Vec::from_iter(self.table.visible()), sink)
    }

    pub fn spool(&self) -> Result<Spool> {
        if let Origin::Rows(rows) = &self.origin {
            return Ok(rows.clone());
        }
        let mut rows = SpoolWriter::default();
        self.read_all(&mut |batch| rows.push(batch))?;
        rows.finish()
    }

    /// Reads all rows now, so that they can be read again and the database is free.
    pub fn materialize(&mut self) -> Result<Spool> {
        let rows = self.spool()?;
        self.origin = Origin::Rows(rows.clone());
        Ok(rows)
    }

    /// From now on it has only these rows.
    pub fn replace_rows(&mut self, rows: Spool) {
        self.origin = Origin::Rows(rows);
    }

    /// The types that hold every value of these columns. Reads all rows if one is loosely typed.
    pub fn settle(&mut self, columns: &[usize], settling: Settling) -> Result<Vec<Field>> {
        let is_needed = columns.iter().any(|column| settling.is_needed(&self.table.fields[*column]));
        let rows = if is_needed { self.materialize()? } else { Spool::default() };
        settling.apply(&columns.iter().map(|column| (*column, &self.table.fields[*column])).collect::<Vec<_>>(), &rows)
    }

    /// The declared type of a loosely typed column of a database, if the first rows keep to it.
    pub fn presume(&self, column: usize) -> Result<Option<Field>> {
        let field = &self.table.fields[column];
        let is_declared = matches!(field.storage, Storage::Sqlite { .. } | Storage::Mysql)
            && field.ty != Type::Any
            && !field.is_unbounded_number();
        let Some((database, scan)) = self.database().zip(self.scan([column])).filter(|_| is_declared) else {
            return Ok(None);
        };
        let sample = database.link()?.spool(&Scan { limit: Some(SAMPLE_ROWS), ..scan })?;
        Ok(Settling::Query.apply(&[(0, field)], &sample)?.pop().filter(|settled| settled.ty == field.ty))
    }
}

pub(super) fn describe_scan(database: &Database, scan: &Scan) -> String {
    match database.dialect().family() {
        Family::File => format!("read {}", database.driver.location()),
        _ => scan.sql(database.dialect(), |_, _, column| column),
    }
}

impl Context {
    /// Finds a source and its columns. Without `loads`, no rows are read, and a query is good only for its columns.
    pub(super) fn open(&mut self, table: &TableRef, loads: bool) -> Result<Source> {
        let mut open = || match &table.kind {
            _ if let Some(name) = self.own_table(table)? => {
                own_tables::read(self, &name).map(|rows| Source::of_rows(rows.fields, rows.rows))
            }
            _ if self.is_changes(table) => {
                self.open_query(&Sql::new("from changes", 0), loads).map_err(Error::unplaced)
            }
            TableKind::Stored { .. } | TableKind::File { .. } => open_table(&self.locate(table)?),
            TableKind::All { .. } => Err(failure!("* stands for all tables only in a sync")),
            TableKind::Query(sql) => self.open_query(sql, loads),
            TableKind::Compare(compare) => sync::run(self, compare).map(|rows| Source::of_rows(rows.fields, rows.rows)),
            TableKind::Native { connection, query } => self.open_native(connection, query),
        };
        open().map_err(|error: Error| error.at(&table.sql.span))
    }

    fn open_native(&self, connection: &Sql, query: &Sql) -> Result<Source> {
        let (database, tokens) = (self.connection(Some(connection))?.database, query.tokens());
        let dialect = database.dialect();
        let quote = |name: &str| dialect.quote(name);
        let bound = Renderer::new(&tokens, self, &quote).with_parameters(
            &|number| dialect.parameter(number),
            &|value| dialect.literal(value),
            false,
        )?;
        Source::of_query(&database, bound.sql.trim_end_matches(';').into(), bound.values(self)?, Vec::new())
    }
}

/// Only a list of documents may be empty of columns as well as rows.
fn open_table(located: &Located) -> Result<Source> {
    let table = located.table()?;
    if table.kind == (crate::model::TableKind::Collection { is_empty: true }) {
        return Ok(Source::of_rows(Vec::new(), Spool::default()));
    }
    let is_document =
        matches!(located.database().dialect().adopt(&Field::new("", Type::Any), 0).storage, Storage::Document(_));
    if table.visible().next().is_none() && !is_document {
        bail!("{} is empty: it has not even a header", located.label());
    }
    Ok(Source::of_table(located.database(), table))
}
