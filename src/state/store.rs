//! Reads and writes the state tables of one database, in bulk and in the transaction that is open there.

use std::collections::HashMap;
use std::sync::Arc;

use super::tables::{FORMAT, PAGES, StateTable, VERSION};
use crate::backend::{Access, Database, Filter, Scan, Write};
use crate::model::{Batch, Family, Field, Result, Table, TableName, Type, Value, failure};
use crate::spill::Spool;

pub struct Store {
    pub database: Arc<Database>,
    /// None for a table that is known not to exist.
    tables: HashMap<&'static str, Option<Table>>,
    /// Whether it has an earlier format, which the first write raises.
    is_older: bool,
}

impl Store {
    /// Creates nothing.
    pub fn open(database: Arc<Database>) -> Result<Self> {
        let mut store = Self { database, tables: HashMap::new(), is_older: false };
        let versions = store.read(&VERSION, &[])?.to_batch()?;
        match (0..versions.rows).filter_map(|row| versions.get(row, 0).as_int()).max() {
            Some(version) if version > FORMAT => {
                let location = store.database.driver.location();
                Err(failure!(
                    "the state in {location} has format version {version}, and this syncql knows only up to {FORMAT}"
                )
                .with_hint("use a newer syncql"))
            }
            version => Ok(Self { is_older: version.is_some_and(|version| version < FORMAT), ..store }),
        }
    }

    fn find(&mut self, state: &StateTable) -> Result<Option<Table>> {
        if !self.tables.contains_key(state.name) {
            let found = if self.database.driver.exists() {
                self.database.link()?.describe(&TableName::new(state.name))?
            } else {
                None
            };
            if found.as_ref().is_some_and(|table| table.fields.len() < state.columns.len()) {
                return Err(failure!("{} lacks columns that syncql stores in it", state.name));
            }
            let by_key = found.map(|table| Table { address: table.primary_key.clone(), ..table });
            self.tables.insert(state.name, by_key);
        }
        Ok(self.tables[state.name].clone())
    }

    pub fn has(&mut self, state: &StateTable) -> Result<bool> {
        Ok(self.find(state)?.is_some())
    }

    /// Creates the table if it is missing. Where that commits, it has to be called before the transaction begins.
    pub fn ensure(&mut self, state: &'static StateTable) -> Result<Table> {
        if let Some(table) = self.find(state)? {
            return Ok(table);
        }
        if *state != VERSION && !self.has(&VERSION)? {
            self.ensure(&VERSION)?;
        }
        let (database, dialect) = (self.database.clone(), self.database.dialect());
        if dialect.commits_on_ddl() && database.transaction().is_some() {
            return Err(failure!("MySQL would commit the transaction to create {}", state.name)
                .with_hint("run this sync once outside begin … commit"));
        }
        let is_text = |i: &usize| state.columns[*i].1 != Type::BIGINT;
        let text_keys = (0..state.key_width).filter(is_text).count();
        let field = |(i, (name, ty)): (usize, &(&str, _))| {
            let is_key = i < state.key_width;
            let stored = match ty {
                Type::Bool => Type::BIGINT,
                Type::Json => Type::TEXT,
                other => Clone::clone(other),
            };
            Field { nullable: !is_key, ..dialect.adopt(&Field::new(*name, stored), if is_key { text_keys } else { 0 }) }
        };
        let fields = state.columns.iter().enumerate().map(field).collect();
        let table =
            Table { primary_key: (0..state.key_width).collect(), ..Table::new(TableName::new(state.name), fields) };
        let is_narrow = state.columns.len() <= 4 && *state != PAGES && dialect.family() == Family::Sqlite;
        let sql = dialect.create_table(&table).replacen("table", "table if not exists", 1)
            + if is_narrow { " without rowid" } else { "" };
        database.within(Access::Write, || {
            // Two first runs must not create it at once.
            database.link()?.claim(0)?;
            database.link()?.execute(&sql, &[])?;
            self.tables.remove(state.name);
            if *state == VERSION && self.read(state, &[])?.is_empty() {
                self.insert_row(state, &[Value::Int(FORMAT)])?;
            }
            self.find(state)?.ok_or_else(|| failure!("{} was created, but cannot be found", state.name))
        })
    }

    /// The rows whose key starts with these numbers.
    pub fn read(&mut self, state: &StateTable, key: &[i64]) -> Result<Spool> {
        self.select(state, key.iter().enumerate().map(|(i, number)| Filter::equal(i, Value::Int(*number))).collect())
    }

    /// Every backend applies filters on integers exactly.
    pub fn select(&mut self, state: &StateTable, filters: Vec<Filter>) -> Result<Spool> {
        let Some(table) = self.find(state)? else { return Ok(Spool::default()) };
        self.database.link()?.spool(&Scan { filters, ..Scan::new(&table, 0..state.columns.len()) })
    }

    pub fn insert(&mut self, state: &'static StateTable, rows: &Spool) -> Result<()> {
        if !rows.is_empty() {
            if std::mem::take(&mut self.is_older) {
                self.database.link()?.execute(&format!("update {} set version = {FORMAT}", VERSION.name), &[])?;
            }
            let (table, columns) = (self.ensure(state)?, Vec::from_iter(0..state.columns.len()));
            self.database.link()?.write_all(&Write::insert(&table, &columns), rows)?;
        }
        Ok(())
    }

    pub fn insert_row(&mut self, state: &'static StateTable, row: &[Value]) -> Result<()> {
        self.insert(state, &Spool::of(Batch::of_rows(row.len(), [row.iter().copied()]))?)
    }

    /// Deletes the rows whose keys these start with.
    pub fn delete(&mut self, state: &'static StateTable, rows: &Spool) -> Result<()> {
        if let Some(table) = self.find(state)?.filter(|_| !rows.is_empty()) {
            let keys = rows.map(|batch| Ok(batch.project(0..state.key_width)))?;
            self.database.link()?.write_all(&Write::delete(&table, &table.address), &keys)?;
        }
        Ok(())
    }

    /// Deletes the rows for which a condition on the table's integer columns holds.
    pub fn delete_where(&mut self, state: &StateTable, condition: &str) -> Result<()> {
        if self.has(state)? {
            self.database.link()?.execute(&format!("delete from {} where {condition}", state.name), &[])
        } else {
            Ok(())
        }
    }
}
