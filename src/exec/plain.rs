//! Runs plain SQL: queries in the engine, and changes in the backend that holds their table.

use std::sync::Arc;

use super::catalog::{Connection, Located};
use super::fill::fill;
use super::query::{Host, locate_error};
use super::source::Source;
use super::{Context, Output, ResultKind};
use crate::backend::Dialect;
use crate::model::{Batch, Error, Family, Result, Span, failure, find_name};
use crate::spill::Spool;
use crate::syntax::ast::TableKind;
use crate::syntax::{Bound, Plain, Reference, Renderer, Sql, Tokens, find_references};

pub(super) fn run(cx: &mut Context, sql: &Sql, out: &mut dyn Output) -> Result<()> {
    let tokens = sql.tokens();
    let outcome = match Plain::of(&tokens)? {
        Plain::Query => cx.open_query(sql, true).and_then(|source| cx.show(&source, ResultKind::Rows, out)),
        Plain::Inspection => inspect(cx, &tokens, out),
        Plain::Setting => set(cx, &tokens),
        Plain::Export if cx.dry_run => skip(cx),
        Plain::Export => cx
            .prepare(sql, None, Host::Any, true)
            .and_then(|prepared| prepared.host.link()?.execute(&prepared.sql, &[])),
        Plain::Fill { table, written, query } => fill(cx, sql, &table, &written, &query),
        Plain::Change(table) => change(cx, sql, table.as_ref()),
    };
    outcome.map_err(|error| locate_error(error, sql))
}

pub(super) fn skip(cx: &mut Context) -> Result<()> {
    cx.warnings.push("this is a dry run, so a statement that writes was skipped".into());
    Ok(())
}

/// Runs statements that are in the backend's own words already.
pub(super) fn send(cx: &mut Context, connection: &Connection, text: &str) -> Result<()> {
    let database = &connection.database;
    if !cx.may_write(database) {
        return skip(cx);
    }
    cx.enlist(connection)?;
    if database.dialect().commits_on_ddl() && database.transaction().is_some() {
        let sql = Sql::new(text, 0);
        let tokens = sql.tokens();
        let starts_ddl = |i: usize| {
            (i == 0 || tokens.is_symbol(i - 1, ';'))
                && tokens.is(i, "create alter drop rename truncate")
                && !tokens.is(i + 1, "temporary")
        };
        if (0..tokens.len()).any(starts_ddl) {
            return Err(ddl_would_commit());
        }
    }
    database.driver.make_writable()?;
    database.link()?.execute(text, &[])
}

pub(super) fn ddl_would_commit() -> Error {
    failure!("MySQL would commit the open transaction to create or change a table").with_hint("do that before begin")
}

fn inspect(cx: &mut Context, tokens: &Tokens, out: &mut dyn Output) -> Result<()> {
    let is_explain = tokens.is(0, "explain");
    if !is_explain && !cx.catalog.is_memory(&cx.connection(None)?.database) {
        return Err(failure!("this statement is for the query engine, not for {}", cx.catalog.default)
            .with_hint("send it there with execute $$ … $$ on …"));
    }
    let prepared = cx.prepare(tokens.sql, None, Host::Apart, !is_explain || tokens.is(1, "analyze"))?;
    let (fields, mut rows) = cx.environment.engine.link()?.inspect(&prepared.sql)?;
    if is_explain && fields.len() == 2 {
        let reads = Batch::of_rows(2, prepared.reads.iter().map(|read| ["read".into(), read.as_str().into()]));
        rows = Spool::chain(&[Spool::of(reads)?, rows])?;
    }
    cx.show(&Source::of_rows(fields, rows), ResultKind::Rows, out)
}

fn set(cx: &mut Context, tokens: &Tokens) -> Result<()> {
    if let Some(settings) = cx.settings.after(tokens, cx)? {
        if settings.memory_limit != cx.settings.memory_limit {
            cx.environment.engine.keep_within(settings.memory_limit)?;
            settings.memory_limit.apply_to_process();
        }
        cx.settings = settings;
        return Ok(());
    }
    let prepared = cx.prepare(tokens.sql, None, Host::On(cx.catalog.memory().clone()), true)?;
    prepared.host.mark_customized();
    prepared.host.link()?.execute(&prepared.sql, &[])
}

/// The connection that a change goes to.
pub(super) fn destination(cx: &mut Context, tokens: &Tokens, table: Option<&Reference>) -> Result<Connection> {
    let with_connection =
        |reference: &Reference| matches!(reference.table.kind, TableKind::Stored { connection: Some(_), .. });
    let named =
        if table.is_some() { table.cloned() } else { find_references(tokens, 0)?.into_iter().find(with_connection) };
    match named.map(|table| cx.locate(&table.table)).transpose()? {
        Some(located) if !located.holds_state() => Err(failure!("a file or a web service is written only by sync")),
        Some(located) => Ok(located.connection),
        None => cx.connection(None),
    }
}

pub(super) fn change(cx: &mut Context, sql: &Sql, table: Option<&Reference>) -> Result<()> {
    let tokens = sql.tokens();
    let connection = destination(cx, &tokens, table)?;
    let (database, dialect) = (&connection.database, connection.database.dialect());
    if !cx.may_write(database) {
        return skip(cx);
    }
    if tokens.has("temp temporary") || (tokens.is(0, "create") && (1..4).any(|i| tokens.is(i, "macro function"))) {
        database.mark_customized();
    }
    cx.enlist(&connection)?;
    database.driver.make_writable()?;
    if dialect.family() != Family::Duckdb {
        let text = for_backend(cx, &tokens, table, &connection, |renderer| {
            renderer.with_literals(&|value| dialect.literal(value))
        })?;
        return send(cx, &connection, &text);
    }
    let prepared = cx.prepare(sql, table, Host::On(database.clone()), true)?;
    if !prepared.inputs.is_empty() && tokens.is(0, "create") && (1..5).any(|i| tokens.is(i, "view macro function")) {
        return Err(failure!("a view can only be on tables of DuckDB and on Parquet files")
            .with_hint("copy the rows: create table … as select …"));
    }
    cx.retained.extend(prepared.inputs);
    send(cx, &connection, &prepared.sql)
}

/// Renders a statement with the backend's own spelling of each table, all of which must be on this connection.
fn for_backend<T>(
    cx: &mut Context,
    tokens: &Tokens,
    table: Option<&Reference>,
    connection: &Connection,
    render: impl FnOnce(&Renderer) -> Result<T>,
) -> Result<T> {
    let (database, dialect) = (&connection.database, connection.database.dialect());
    let others = find_references(tokens, 0)?
        .into_iter()
        .filter(|other| table.is_none_or(|table| table.tokens.start != other.tokens.start));
    let mut names: Vec<(Span, String)> = Vec::new();
    for reference in table.cloned().into_iter().chain(others) {
        if let Some(changes) = cx.changes.as_ref().filter(|_| cx.is_changes(&reference.table)) {
            let alias = if reference.has_alias { "" } else { " as changes" };
            names.push((reference.tokens.clone(), changes.spelled_out(dialect)? + alias));
            continue;
        }
        // To the backend, what looks like a file may be just a string.
        let TableKind::Stored { path, connection: alias, .. } = &reference.table.kind else { continue };
        let is_explicit =
            alias.is_some() || (path.parts.len() > 1 && cx.catalog.find(&path.parts[0].resolve(cx)?).is_some());
        match cx.stored(&reference)? {
            Some(located) if Arc::ptr_eq(located.database(), database) => {
                names.push((reference.tokens.clone(), spelled(&located, path.last(), dialect)?))
            }
            // A bare name that the default connection lacks, such as that of a system table, is the backend's.
            Some(located)
                if !is_explicit && (cx.is_untouched(located.database()) || located.find().ok().flatten().is_none()) => {
            }
            _ => {
                return Err(failure!(
                    "this statement runs in {}, which cannot see {}",
                    connection.alias,
                    reference.table.sql.text
                )
                .with_hint("across connections, use sync, insert into … select, or create table … as select")
                .at(&reference.table.sql.span));
            }
        }
    }
    let quote = |name: &str| dialect.quote(name);
    let mut renderer = Renderer::new(tokens, cx, &quote);
    names.into_iter().for_each(|(range, text)| renderer.replace(range, text));
    render(&renderer)
}

/// A table that exists is found in any case. A new name is folded as the backend would fold it.
fn spelled(located: &Located, written: &Sql, dialect: &dyn Dialect) -> Result<String> {
    let mut name = located.name.clone();
    if matches!(dialect.family(), Family::Postgres | Family::Mysql) {
        name.schema = name
            .schema
            .map(|schema| Ok::<_, Error>(located.database().find_schema(&schema)?.unwrap_or(schema)))
            .transpose()?;
        let tables = located.database().link()?.tables(name.schema.as_deref())?;
        match find_name(&name.name, tables.iter().map(|(name, _)| name.as_str())) {
            Some(found) => name.name.clone_from(&tables[found].0),
            None if dialect.family() == Family::Postgres && !written.text.starts_with('"') => {
                name.name = name.name.to_lowercase()
            }
            None => {}
        }
    }
    Ok(dialect.table(&name))
}

/// A change that goes straight to one backend, prepared so that it can run for many rows. None for any other statement.
pub(super) fn bind(cx: &mut Context, sql: &Sql) -> Result<Option<(Connection, Bound)>> {
    let tokens = sql.tokens();
    let Plain::Change(Some(table)) = Plain::of(&tokens)? else { return Ok(None) };
    let has_changing_name = (0..tokens.len()).any(|i| tokens.is_name(i) && tokens.text(i).contains("${"));
    if has_changing_name || !tokens.is(0, "insert update delete replace") {
        return Ok(None);
    }
    let connection = destination(cx, &tokens, Some(&table))?;
    let dialect = connection.database.dialect();
    if !cx.may_write(&connection.database)
        || (dialect.family() == Family::Duckdb && !find_references(&tokens, table.tokens.end)?.is_empty())
    {
        return Ok(None);
    }
    cx.enlist(&connection)?;
    connection.database.driver.make_writable()?;
    let render = |renderer: &Renderer| {
        renderer.with_parameters(&|number| dialect.parameter(number), &|value| dialect.literal(value), false)
    };
    Ok(Some((connection.clone(), for_backend(cx, &tokens, Some(&table), &connection, render)?)))
}
