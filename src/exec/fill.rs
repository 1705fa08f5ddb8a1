//! `insert into … select` and `create table … as select`, across connections.

use super::Context;
use super::catalog::Located;
use super::plain::{change, ddl_would_commit, destination, skip};
use super::settle::convert_all;
use super::sync::Normalizer;
use crate::backend::{Access, Write};
use crate::convert::Conversion;
use crate::model::{Family, Result, Table, TableName, bail};
use crate::plan::find_column;
use crate::spill::Spool;
use crate::syntax::ast::Path;
use crate::syntax::{Reference, Sql, Written, find_references};

pub(super) fn fill(cx: &mut Context, sql: &Sql, table: &Reference, written: &Written, query: &Sql) -> Result<()> {
    let connection = destination(cx, &sql.tokens(), Some(table))?;
    let (database, dialect, is_create) =
        (connection.database.clone(), connection.database.dialect(), matches!(written, Written::Create { .. }));
    let in_engine = |reference: &Reference| {
        cx.stored(reference)
            .is_ok_and(|located| located.is_some_and(|located| located.database().driver.catalog().is_some()))
    };
    // Values from other backends go through our conversions, as the engine's casts round without a word.
    if dialect.family() == Family::Duckdb && (is_create || find_references(&query.tokens(), 0)?.iter().all(in_engine)) {
        return change(cx, sql, Some(table));
    }
    if !cx.may_write(&database) {
        return skip(cx);
    }
    cx.enlist(&connection)?;
    let (located, source) = (cx.locate(&table.table)?, cx.open_query(query, true)?);
    let (existing, fields) = (located.find()?, &source.table.fields);
    let (target, columns) = match (written, &existing) {
        (Written::Create { if_absent: true, .. }, Some(_)) => return Ok(()),
        (Written::Create { replace: false, .. }, Some(_)) => bail!("the table {} exists already", located.label()),
        (Written::Create { .. }, _) => {
            let name = existing.as_ref().map_or(&located.name, |table| &table.name).clone();
            (
                Table::new(name, fields.iter().map(|field| dialect.adopt(field, 0)).collect()),
                Vec::from_iter(0..fields.len()),
            )
        }
        (Written::Insert { columns }, _) => {
            let target = existing.clone().map_or_else(|| located.table(), Ok)?;
            let named = |name: &Sql| {
                find_column(
                    &Path { parts: vec![name.clone()], span: name.span.clone() },
                    &target.fields,
                    &located.label(),
                    cx,
                )
            };
            let all = target.visible().filter(|column| !target.fields[*column].generated).collect();
            let columns =
                if columns.is_empty() { all } else { columns.iter().map(named).collect::<Result<Vec<_>>>()? };
            (target, columns)
        }
    };
    if columns.len() != fields.len() {
        bail!("the query has {} columns, and {} takes {}", fields.len(), located.label(), columns.len());
    }
    let conversions: Vec<_> =
        fields.iter().zip(&columns).map(|(field, column)| Conversion::new(field, &target.fields[*column])).collect();
    let mut normalizer = Normalizer::new(&database, &cx.environment);
    let rows = source.spool()?.map(|batch| normalizer.all(&conversions, convert_all(&conversions, &batch)?))?;
    if is_create && dialect.commits_on_ddl() {
        return create_and_swap(&located, &target, existing.is_some(), &rows);
    }
    database.within(Access::Write, || {
        let mut link = database.link()?;
        if is_create {
            existing
                .iter()
                .try_for_each(|old| link.execute(&format!("drop table {}", dialect.table(&old.name)), &[]))?;
            link.create(&target)?;
        }
        link.write_all(&Write::insert(&target, &columns), &rows)
    })
}

/// Where a table cannot be created inside a transaction, it gets its name only once it is filled.
fn create_and_swap(located: &Located, table: &Table, replaces: bool, rows: &Spool) -> Result<()> {
    let (database, dialect) = (located.database(), located.database().dialect());
    if database.transaction().is_some() {
        return Err(ddl_would_commit());
    }
    let spare =
        |role: &str| TableName { name: format!("_syncql_{role}_{:08x}", fastrand::u32(..)), ..table.name.clone() };
    let (new, name, old) =
        (Table { name: spare("new"), ..table.clone() }, dialect.table(&table.name), dialect.table(&spare("old")));
    database.link()?.create(&new)?;
    let filled = database.within(Access::Write, || {
        database.link()?.write_all(&Write::insert(&new, &Vec::from_iter(new.visible())), rows)
    });
    let (new, aside) = (dialect.table(&new.name), if replaces { format!("{name} to {old},") } else { String::new() });
    let swapped = filled.and_then(|()| database.link()?.execute(&format!("rename table {aside} {new} to {name}"), &[]));
    swapped.and(database.link()?.execute(&format!("drop table if exists {new}, {old}"), &[]))
}
