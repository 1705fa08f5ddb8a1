//! The attached connections, and the tables that names stand for.

use std::sync::Arc;

use super::Context;
use super::recipe::Recipe;
use crate::backend::duckdb::DuckdbDriver;
use crate::backend::file::{FileDriver, Options};
use crate::backend::{Database, Driver, Environment};
use crate::model::{Error, Family, Result, Table, TableName, Value, bail, failure};
use crate::syntax::Sql;
use crate::syntax::ast::{Assignment, TableKind, TableRef};

const MEMORY: &str = "memory";
/// The connection that shows what syncs remember.
pub(super) const OWN: &str = "syncql";

#[derive(Clone)]
pub(super) struct Connection {
    /// Empty for a file.
    pub alias: String,
    pub database: Arc<Database>,
    pub read_only: bool,
    pub mandate: Option<String>,
    /// The query that gives the mark of a bare `track version`.
    pub version: Option<String>,
    pub recipe: Recipe,
}

impl Connection {
    pub fn new(alias: &str, driver: Arc<dyn Driver>) -> Self {
        Self::to(alias, Arc::new(Database::new(driver)))
    }

    pub fn to(alias: &str, database: Arc<Database>) -> Self {
        Self {
            alias: alias.into(),
            database,
            read_only: false,
            mandate: None,
            version: None,
            recipe: Recipe::default(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Catalog {
    /// The first is `memory`.
    pub connections: Vec<Connection>,
    pub default: String,
    /// The databases of the sessions that this one works for.
    inherited: Vec<Arc<Database>>,
}

impl Catalog {
    pub fn new(environment: &Environment) -> Self {
        Self {
            connections: vec![Connection::new(MEMORY, Arc::new(DuckdbDriver::memory(environment)))],
            default: MEMORY.into(),
            inherited: Vec::new(),
        }
    }

    /// With only `memory` attached.
    pub fn inheriting(&self) -> Self {
        Self {
            connections: self.connections[..1].into(),
            default: MEMORY.into(),
            inherited: self.databases().cloned().collect(),
        }
    }

    fn databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.connections.iter().map(|connection| &connection.database).chain(&self.inherited)
    }

    /// Two aliases of one database share its link, and so its transaction.
    pub fn add(&mut self, mut connection: Connection) {
        let identity = connection.database.driver.identity();
        if let Some(same) = self.databases().find(|other| other.driver.identity() == identity) {
            connection.database = same.clone();
        }
        self.connections.push(connection);
    }

    pub fn memory(&self) -> &Arc<Database> {
        &self.connections[0].database
    }

    pub fn is_memory(&self, database: &Arc<Database>) -> bool {
        Arc::ptr_eq(database, self.memory())
    }

    pub fn find(&self, alias: &str) -> Option<&Connection> {
        let alias = if alias.eq_ignore_ascii_case("inmemorystorage") { MEMORY.into() } else { alias.to_lowercase() };
        self.connections.iter().find(|connection| connection.alias.to_lowercase() == alias)
    }

    pub fn get(&self, alias: &str) -> Result<&Connection> {
        self.find(alias).ok_or_else(|| match alias.eq_ignore_ascii_case(OWN) {
            true => failure!("the connection {OWN} can only be read, by select"),
            false => failure!("there is no connection \"{alias}\"")
                .with_hint(format!("attach it first: attach '…' as {alias}"))
                .suggesting(alias, self.connections.iter().map(|connection| connection.alias.as_str())),
        })
    }

    pub fn detach(&mut self, alias: &str) -> Result<()> {
        let alias = self.get(alias)?.alias.clone();
        if alias == MEMORY {
            bail!("{MEMORY} cannot be detached");
        }
        self.connections.retain(|connection| connection.alias != alias);
        if self.default == alias {
            self.default = MEMORY.into();
        }
        Ok(())
    }
}

/// A table of a connection, or a file, which need not exist.
#[derive(Clone)]
pub(super) struct Located {
    pub connection: Connection,
    pub name: TableName,
    /// Whether it is only compared with, and written through another table.
    pub is_bypassed: bool,
}

impl Located {
    pub fn new(connection: Connection, name: TableName) -> Self {
        Self { connection, name, is_bypassed: false }
    }

    /// Its name in what is remembered of it.
    pub fn state_name(&self) -> TableName {
        let driver = &self.database().driver;
        match () {
            () if self.holds_state() => self.name.clone(),
            () if self.is_file() => TableName::new(driver.identity()),
            () if driver.web().is_some() => TableName::new(driver.location()),
            () => TableName::new(format!("{} in {}", self.name, driver.location())),
        }
    }

    pub fn database(&self) -> &Arc<Database> {
        &self.connection.database
    }

    pub fn is_file(&self) -> bool {
        self.connection.alias.is_empty()
    }

    /// Whether a sync can keep its state beside these rows. If not, that goes to the home store.
    pub fn holds_state(&self) -> bool {
        self.database().dialect().family() != Family::File && !self.is_bypassed
    }

    pub fn label(&self) -> String {
        if self.is_file() { self.name.name.clone() } else { format!("{}@{}", self.name, self.connection.alias) }
    }

    pub fn find(&self) -> Result<Option<Table>> {
        self.database().find(&self.name)
    }

    pub fn table(&self) -> Result<Table> {
        self.find()?.ok_or_else(|| self.missing())
    }

    fn missing(&self) -> Error {
        if !self.database().driver.exists() {
            return failure!("the file {} does not exist", self.database().driver.location());
        }
        let tables = self.database().tables(self.name.schema.as_deref()).unwrap_or_default();
        failure!("there is no table {}", self.label())
            .suggesting(&self.name.name, tables.iter().map(|(name, _)| name.as_str()))
    }
}

impl Context {
    pub(super) fn connection(&self, alias: Option<&Sql>) -> Result<Connection> {
        match alias {
            Some(alias) => self.catalog.get(&alias.resolve(self)?).cloned().map_err(|error| error.at(&alias.span)),
            None => self.catalog.get(&self.catalog.default).cloned(),
        }
    }

    /// Whether it is `memory`, and known to be empty without starting the engine.
    pub(super) fn is_untouched(&self, database: &Arc<Database>) -> bool {
        self.catalog.is_memory(database) && !self.environment.engine.is_started()
    }

    /// The connection and schema that stand before a table's name, or before `*`.
    fn locate_schema(&self, qualifiers: &[Sql], alias: Option<&Sql>) -> Result<(Connection, Option<String>)> {
        let names = qualifiers.iter().map(|name| name.resolve(self)).collect::<Result<Vec<_>>>()?;
        let connection = self.connection(alias)?;
        let (database, named) = (
            &connection.database,
            names.first().filter(|_| alias.is_none()).and_then(|first| self.catalog.find(first)),
        );
        // In MySQL a database is a schema, so there both readings name the same table.
        let may_differ = |named: &Connection| {
            !(Arc::ptr_eq(database, &named.database) && database.dialect().family() == Family::Mysql)
        };
        match (named, names.as_slice()) {
            (Some(named), [first])
                if may_differ(named) && !self.is_untouched(database) && database.find_schema(first)?.is_some() =>
            {
                Err(failure!("\"{first}\" is both a connection and a schema")
                    .with_hint(format!("write table@{first} or {first}.table@{}", connection.alias)))
            }
            (Some(named), [_, rest @ ..]) if rest.len() <= 1 => Ok((named.clone(), rest.first().cloned())),
            (None, [] | [_]) => Ok((connection, names.first().cloned())),
            _ => Err(failure!("a table is named as table@connection or schema.table@connection")),
        }
    }

    /// The name of a table of the connection `syncql`, if this is one.
    pub(super) fn own_table(&self, table: &TableRef) -> Result<Option<String>> {
        let TableKind::Stored { path, connection, .. } = &table.kind else { return Ok(None) };
        let alias = connection.as_ref().or(path.parts.first().filter(|_| path.parts.len() == 2));
        let is_own =
            alias.map(|alias| alias.resolve(self)).transpose()?.is_some_and(|alias| alias.eq_ignore_ascii_case(OWN));
        is_own.then(|| path.last().resolve(self)).transpose()
    }

    /// Whether this names the `changes` of a running task.
    pub(super) fn is_changes(&self, table: &TableRef) -> bool {
        self.changes.is_some() && table.sql.text.trim_matches('"').eq_ignore_ascii_case("changes")
    }

    pub(super) fn option_texts(&mut self, options: &[Assignment]) -> Result<Vec<(String, String)>> {
        let text = |option: &Assignment| {
            Ok((option.name.last().text.clone(), self.value_of(&option.value)?.get().to_string()))
        };
        options.iter().map(text).collect()
    }

    pub(super) fn file(&mut self, name: &Sql, options: &[Assignment]) -> Result<FileDriver> {
        let mut settings = Options::default();
        for ((name, text), option) in self.option_texts(options)?.iter().zip(options) {
            settings.set(name, Value::Text(text)).map_err(|error| error.at(&option.name.span))?;
        }
        FileDriver::new(&name.resolve(self)?, &settings, &self.environment)
    }

    /// For `*`, the name has only its schema.
    pub(super) fn locate(&mut self, table: &TableRef) -> Result<Located> {
        let mut locate = || {
            let ((connection, schema), name) = match &table.kind {
                TableKind::Stored { path, connection, options } => {
                    let (connection, schema) =
                        self.locate_schema(&path.parts[..path.parts.len() - 1], connection.as_ref())?;
                    let name = TableName { schema, name: path.last().resolve(self)? };
                    return Ok(Located::new(self.for_table(connection, &name, options)?, name));
                }
                TableKind::All { schema, connection } => {
                    (self.locate_schema(schema.as_slice(), connection.as_ref())?, String::new())
                }
                TableKind::File { name, options } => {
                    ((Connection::new("", Arc::new(self.file(name, options)?)), None), name.resolve(self)?)
                }
                _ => bail!("a query can only be read"),
            };
            Ok(Located::new(connection, TableName { schema, name }))
        };
        locate().map_err(|error: Error| error.at(&table.sql.span))
    }

    /// The connections that a source or target names, or else the default one.
    pub(super) fn connections_of(&self, table: &TableRef) -> Vec<&Connection> {
        let tokens = table.sql.tokens();
        let is_alias = |i: &usize| {
            tokens.is_symbol(i.wrapping_sub(1), '@')
                || (tokens.is_symbol(i + 1, '.') && (*i == 0 || tokens.is(i - 1, "from join")))
        };
        let aliases = (0..tokens.len())
            .filter(|i| tokens.is_name(*i))
            .filter(is_alias)
            .filter_map(|i| tokens.part(i..i + 1).resolve(self).ok());
        let mut named: Vec<_> = aliases.filter_map(|alias| self.catalog.find(&alias)).collect();
        named.extend(
            self.catalog
                .find(&self.catalog.default)
                .filter(|_| named.is_empty() && !matches!(table.kind, TableKind::File { .. })),
        );
        named
    }

    pub(super) fn mandate_of(&self, table: &TableRef) -> Result<Option<String>> {
        let mut mandates: Vec<_> =
            self.connections_of(table).into_iter().filter_map(|connection| connection.mandate.clone()).collect();
        mandates.dedup();
        if mandates.len() > 1 {
            Err(failure!("the source's connections have different mandates").at(&table.sql.span))
        } else {
            Ok(mandates.pop())
        }
    }
}
