//! Writes rows to SQLite with cached statements.

use rusqlite::ffi::SQLITE_STATIC;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Statement, ToSql};

use super::dialect::Sqlite;
use super::link::SqliteLink;
use super::read;
use crate::backend::{Dialect, Write};
use crate::model::{Operation, Result, Value};
use crate::spill::{Budget, Spool, SpoolWriter};

const ROWS_PER_INSERT: usize = 64;
const MAX_PARAMETERS: usize = 32_766;

#[inline(always)]
fn bind_copy(statement: &mut Statement, number: usize, value: Value) -> rusqlite::Result<()> {
    let spelled;
    let bound = match value {
        Value::Null => ValueRef::Null,
        Value::Bool(flag) => ValueRef::Integer(flag.into()),
        Value::Int(n) => ValueRef::Integer(n),
        Value::Double(x) if !x.is_nan() => ValueRef::Real(x),
        Value::Text(text) | Value::Json(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        _ => {
            spelled = value.to_string();
            let number = matches!(value, Value::Decimal(..) | Value::Real(_)) && value.is_finite();
            spelled.parse().ok().filter(|_| number).map_or(ValueRef::Text(spelled.as_bytes()), ValueRef::Real)
        }
    };
    statement.raw_bind_parameter(number, bound)
}

pub(super) fn bind<'a>(statement: &mut Statement, values: impl Iterator<Item = Value<'a>>) -> Result<()> {
    Ok(values.zip(1..).try_for_each(|(value, number)| bind_copy(statement, number, value))?)
}

/// Text that SQLite reads where it is.
struct Lent<'a>(&'a str);

impl ToSql for Lent<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        // SAFETY: only `write` lends, and it runs a statement only after binding all of it from the batch in hand.
        unsafe { parameter.assign_text(self.0, SQLITE_STATIC()) }
    }
}

/// A table may declare that a conflict replaces or skips rows, which would lose one silently.
///
/// `or fail` also spares the statement a journal of its own, as a failed write is taken back by a savepoint anyway.
/// But any such clause would overrule those in triggers.
fn conflict_clause(link: &SqliteLink, write: &Write) -> Result<&'static str> {
    if !write.table.has_triggers {
        return Ok(" or fail");
    }
    let sql = "select 1 from sqlite_schema where name = ?1 and sql like '%on%conflict%'";
    Ok(if link.connection.prepare_cached(sql)?.exists([&write.table.name.name])? { " or abort" } else { "" })
}

fn statement(write: &Write, on_conflict: &str, rows: usize) -> String {
    let (table, name) = (Sqlite.table(&write.table.name), |i: &usize| Sqlite.quote(&write.table.fields[*i].name));
    let matches = |(i, column)| match write.table.address.is_empty() {
        true => format!("{0} is ?{1} and {0} is ?{1} collate binary", name(column), write.columns.len() + i + 1),
        false => format!("{} = ?{}", name(column), write.columns.len() + i + 1),
    };
    let address = write.address.iter().enumerate().map(matches).collect::<Vec<_>>().join(" and ");
    match write.operation {
        Operation::Insert if write.columns.is_empty() => format!("insert{on_conflict} into {table} default values"),
        Operation::Insert => {
            let values = vec![format!("({})", vec!["?"; write.columns.len()].join(",")); rows].join(",");
            format!("insert{on_conflict} into {table} ({}) values {values}", Sqlite.names(write.table, write.columns))
        }
        Operation::Update => {
            let values = write.columns.iter().enumerate().map(|(i, column)| format!("{} = ?{}", name(column), i + 1));
            let defaults =
                write.defaults.iter().map(|i| format!("{} = {}", name(i), Sqlite.default_of(&write.table.fields[*i])));
            format!(
                "update{on_conflict} {table} set {} where {address}",
                values.chain(defaults).collect::<Vec<_>>().join(", ")
            )
        }
        Operation::Delete => format!("delete from {table} where {address}"),
    }
}

pub(super) fn write(link: &SqliteLink, write: &Write, rows: &Spool) -> Result<usize> {
    // Reading goes fastest through a small cache, but writing has to keep the changed pages.
    link.connection.execute_batch(&format!("pragma cache_size = -{}", Budget::of_process().for_page_cache() / 1000))?;
    let (on_conflict, width) = (conflict_clause(link, write)?, write.fields().count());
    let group = match write.operation {
        Operation::Insert if width > 0 && rows.rows() >= ROWS_PER_INSERT => ROWS_PER_INSERT.min(MAX_PARAMETERS / width),
        _ => 1,
    };
    let mut many = link.connection.prepare_cached(&statement(write, on_conflict, group))?;
    let mut one = link.connection.prepare_cached(&statement(write, on_conflict, 1))?;
    let mut touched = 0;
    for batch in rows.batches() {
        let batch = batch?;
        link.cancel.check()?;
        let grouped = batch.rows - batch.rows % group;
        for row in 0..batch.rows {
            let (statement, place, size) =
                if row < grouped { (&mut many, row % group, group) } else { (&mut one, 0, 1) };
            for (column, number) in batch.columns.iter().zip(place * width + 1..) {
                match column.get(row) {
                    Value::Text(text) => statement.raw_bind_parameter(number, Lent(text))?,
                    value => bind_copy(statement, number, value)?,
                }
            }
            if place + 1 == size {
                touched += statement.raw_execute()?;
            }
        }
    }
    Ok(touched)
}

/// One row at a time, as SQLite returns the rows of one statement in no stated order.
pub(super) fn insert_returning(link: &SqliteLink, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
    let mut sql = statement(write, conflict_clause(link, write)?, 1);
    let is_rowid = matches!(returned, [only] if write.table.fields[*only].automatic);
    if !is_rowid {
        sql += &format!(" returning {}", Sqlite.names(write.table, returned));
    }
    let mut insert = link.connection.prepare_cached(&sql)?;
    let mut keys = SpoolWriter::default();
    rows.each_row(|batch, row| {
        link.cancel.check()?;
        bind(&mut insert, batch.row(row))?;
        if !is_rowid {
            return read::rows(&mut insert, &mut |key| keys.push_from(&[(&key, 0)]));
        }
        if insert.raw_execute()? == 0 {
            Ok(())
        } else {
            keys.push_row(&[Value::Int(link.connection.last_insert_rowid())])
        }
    })?;
    keys.finish()
}
