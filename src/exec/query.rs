//! Makes SQL over the tables of any connections and files into SQL for the query engine.
//!
//! The engine reads its own databases and Parquet itself. Any other table is read first, as far as the query
//! needs it, and handed over.

use std::sync::Arc;

use super::Context;
use super::catalog::Located;
use super::evaluator::INPUT;
use super::settle::publish;
use super::source::{Source, describe_scan};
use crate::backend::duckdb::{Duckdb, Published};
use crate::backend::{Access, Database, Dialect, Driver, Scan, Transactions};
use crate::model::{Error, Result, Span, TableName, Value, bail};
use crate::plan::pushdown::{narrow_scans, stand_in};
use crate::syntax::ast::TableKind;
use crate::syntax::{Reference, Renderer, Sql, Tokens, expand_unions, find_references};

/// The link that is to run the SQL. It alone sees what its open transaction wrote.
pub(super) enum Host {
    Any,
    On(Arc<Database>),
    /// A new link.
    Apart,
}

pub(super) struct Prepared {
    pub sql: String,
    pub host: Arc<Database>,
    pub inputs: Vec<Arc<Published>>,
    pub reads: Vec<String>,
}

/// A table that the engine cannot read itself.
struct Outside<'a> {
    reference: &'a Reference,
    alias: String,
    source: Source,
}

impl Context {
    pub(super) fn open_query(&mut self, sql: &Sql, loads: bool) -> Result<Source> {
        let prepared = self.prepare(sql, None, Host::Any, loads)?;
        let mut source = Source::of_query(&prepared.host, prepared.sql, Vec::new(), prepared.inputs)
            .map_err(|error| locate_error(error, sql))?;
        source.reads = prepared.reads;
        Ok(source)
    }

    /// Where a table of a database is. None for a file, a query or a table of `syncql`.
    pub(super) fn stored(&mut self, reference: &Reference) -> Result<Option<Located>> {
        let is_stored = matches!(reference.table.kind, TableKind::Stored { .. })
            && self.own_table(&reference.table)?.is_none()
            && !self.is_changes(&reference.table);
        is_stored.then(|| self.locate(&reference.table)).transpose()
    }

    /// `written` is the table that the statement changes, which is in the host.
    pub(super) fn prepare(
        &mut self,
        sql: &Sql,
        written: Option<&Reference>,
        host: Host,
        loads: bool,
    ) -> Result<Prepared> {
        let (sql, mut inputs) = self.expand_target_ids(expand_unions(sql)?)?;
        let tokens = sql.tokens();
        let mut references = find_references(&tokens, 0)?;
        references.retain(|reference| {
            written.is_none_or(|written| written.tokens.start != reference.tokens.start)
                && reference.table.sql.text != INPUT
        });
        let located = references.iter().map(|reference| self.stored(reference)).collect::<Result<Vec<_>>>()?;
        let is_writing = |database: &&Arc<Database>| {
            database.driver.catalog().is_some() && database.transaction() == Some(Access::Write)
        };
        let link = match &host {
            Host::On(database) => database,
            Host::Any => {
                located.iter().flatten().map(Located::database).find(is_writing).unwrap_or(self.catalog.memory())
            }
            Host::Apart => self.catalog.memory(),
        }
        .clone();

        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        if let Some(written) = written {
            inside.push((written.tokens.clone(), Duckdb.table(&self.locate(&written.table)?.name)));
        }
        for (reference, located) in references.iter().zip(&located) {
            let is_hosted = located.as_ref().is_some_and(|located| Arc::ptr_eq(located.database(), &link));
            let visible = located
                .as_ref()
                .filter(|located| !is_writing(&located.database()) || (is_hosted && !matches!(host, Host::Apart)));
            match self
                .name_in_engine(reference, visible, is_hosted)
                .map_err(|error| error.at(&reference.table.sql.span))?
            {
                Some(text) => inside.push((reference.tokens.clone(), text)),
                None => outside.push(Outside {
                    reference,
                    alias: self.alias_for(reference)?,
                    source: self.open(&reference.table, loads)?,
                }),
            }
        }
        let with = |texts: Vec<String>| {
            let own =
                outside.iter().zip(texts).map(|(table, text)| (table.reference.tokens.clone(), text + &table.alias));
            self.render(&tokens, inside.iter().cloned().chain(own))
        };
        let mut scans: Vec<_> = outside.iter().map(|table| table.source.scan(table.source.table.visible())).collect();
        if scans.iter().any(Option::is_some) && written.is_none() {
            let mut numbered: Vec<_> =
                scans.iter_mut().enumerate().filter_map(|(number, scan)| Some((number, scan.as_mut()?))).collect();
            narrow_scans(&with((0..outside.len()).map(stand_in).collect())?, &mut numbered);
        }
        let (mut snapshots, lookups, mut reads) = (Transactions::default(), inputs.len(), Vec::new());
        for (table, scan) in outside.iter().zip(scans) {
            let (name, source) = (&table.reference.table.sql, &table.source);
            reads.extend(
                source
                    .database()
                    .zip(scan.as_ref())
                    .map(|(database, scan)| format!("{}: {}", name.text, describe_scan(database, scan))),
            );
            inputs.push(Arc::new(
                self.load(source, scan, loads.then_some(&mut snapshots)).map_err(|error| error.at(&name.span))?,
            ));
        }
        Ok(Prepared {
            sql: with(inputs[lookups..].iter().map(|input| input.sql()).collect())?,
            host: link,
            inputs,
            reads,
        })
    }

    fn render(&self, tokens: &Tokens, replacements: impl Iterator<Item = (Span, String)>) -> Result<String> {
        let quote = |name: &str| Duckdb.quote(name);
        let mut renderer = Renderer::new(tokens, self, &quote);
        replacements.for_each(|(range, text)| renderer.replace(range, text));
        // The engine would look for its files in the working directory.
        let is_path = |i: &usize| {
            let is_argument = tokens.is_symbol(i - 1, '(') && tokens.text(i - 2).to_lowercase().starts_with("read_");
            tokens.text(*i).starts_with('\'') && (is_argument || (tokens.is(0, "copy") && tokens.is(i - 1, "to from")))
        };
        for i in (2..tokens.len()).filter(|_| self.environment.folder.is_absolute()).filter(is_path) {
            let path = self.environment.folder.join(tokens.part(i..i + 1).resolve(self)?);
            renderer.replace(i..i + 1, Duckdb.literal(Value::Text(&path.to_string_lossy())));
        }
        renderer.with_literals(&|value| Duckdb.literal(value))
    }

    /// Keeps a table's own name usable in front of its columns.
    fn alias_for(&self, reference: &Reference) -> Result<String> {
        let name = match &reference.table.kind {
            _ if reference.has_alias => String::new(),
            TableKind::Stored { path, .. } => path.last().resolve(self)?,
            TableKind::File { name, .. } => {
                name.resolve(self)?.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or("").into()
            }
            _ => String::new(),
        };
        Ok(if name.is_empty() { name } else { format!(" as {}", Duckdb.quote(&name)) })
    }

    /// The SQL by which the engine reads a table itself, if it can.
    fn name_in_engine(
        &mut self,
        reference: &Reference,
        located: Option<&Located>,
        is_hosted: bool,
    ) -> Result<Option<String>> {
        if let Some(changes) = self.changes.as_ref().filter(|_| self.is_changes(&reference.table)) {
            return Ok(Some(changes.in_engine() + &self.alias_for(reference)?));
        }
        Ok(
            match (
                &reference.table.kind,
                located.and_then(|located| Some((located, located.database().driver.catalog()?))),
            ) {
                (_, Some((located, _))) if is_hosted => Some(Duckdb.table(&located.name)),
                (_, Some((located, _))) => {
                    // Opening the link attaches the file.
                    drop(located.database().link()?);
                    located.database().driver.relation(&located.name)
                }
                (TableKind::File { name, options }, _)
                    if let Some(relation) = self.file(name, options)?.relation(&TableName::default()) =>
                {
                    Some(relation + &self.alias_for(reference)?)
                }
                _ => None,
            },
        )
    }

    /// With `snapshots` the rows are read, those of one database from one snapshot.
    fn load(&self, source: &Source, scan: Option<Scan>, snapshots: Option<&mut Transactions>) -> Result<Published> {
        let fields = scan.as_ref().map_or_else(|| source.table.fields.clone(), Scan::fields);
        if fields.is_empty() {
            bail!("this has no rows, and so no columns");
        }
        let read = |snapshots: &mut Transactions| {
            source.database().into_iter().try_for_each(|database| snapshots.begin(database, Access::Read))?;
            source.database().zip(scan).map_or_else(|| source.spool(), |(database, scan)| database.link()?.spool(&scan))
        };
        publish(&self.environment.engine, &fields, snapshots.map(read).transpose()?)
    }
}

/// Points at the word that a database's message quotes, as its own positions are in text that the user never saw.
pub(super) fn locate_error(error: Error, sql: &Sql) -> Error {
    let message = error.message();
    let word = message
        .split('"')
        .nth(1)
        .or_else(|| message.strip_prefix("Table with name ")?.split(' ').next())
        .or_else(|| message.rsplit(": ").next());
    let tokens = sql.tokens();
    let found =
        word.and_then(|word| (0..tokens.len()).find(|i| tokens.text(*i).trim_matches('"').eq_ignore_ascii_case(word)));
    let span = found.map_or(sql.span.clone(), |i| tokens.part(i..i + 1).span);
    error.at(&span)
}
