//! Inserts by MariaDB's bulk protocol, which spares the server from parsing each value as SQL.

use std::mem::discriminant;

use mysql::prelude::Queryable;

use super::dialect::Mysql;
use super::link::MysqlLink;
use super::read::parameter;
use crate::backend::{Dialect, Write};
use crate::model::{Batch, Column, Field, Operation, Result, TableKind, Type, Value};
use crate::spill::Spool;

/// Fewer are not worth preparing a statement for.
const FEWEST_ROWS: usize = 8;
/// No cell is longer on the wire than this many times its size in a batch.
const GROWTH: usize = 5;
const PART_BYTES: usize = 4 << 20;
const UNSUPPORTED: u16 = 1295;

/// Rows are counted as they are sent, so each must either be inserted or fail.
pub(super) fn is_suited(link: &MysqlLink, write: &Write, rows: usize) -> bool {
    (link.takes_bulk != Some(false) && rows >= FEWEST_ROWS)
        && (write.operation == Operation::Insert && !write.columns.is_empty())
        && (write.table.kind == TableKind::Table && !write.table.has_triggers)
}

/// A packet names one type for each column.
fn has_one_type<'a>(field: &Field, columns: impl Iterator<Item = &'a Column>) -> bool {
    let mut values = columns.flat_map(Column::iter).filter(|value| *value != Value::Null);
    let Some(first) = values.next() else { return true };
    // As text, a number would be taken for the bytes of a `bit`.
    let is_misread = matches!((first, &field.ty), (Value::Numeric(_), Type::Int { .. }));
    !is_misread && values.all(|value| discriminant(&value) == discriminant(&first))
}

/// False if the link refuses the protocol, as it does over TLS: the library asks for it too late in that handshake.
fn send(link: &mut MysqlLink, sql: &str, part: &[Batch]) -> Result<bool> {
    let rows = part.iter().flat_map(|batch| (0..batch.rows).map(|row| Vec::from_iter(batch.row(row).map(parameter))));
    let last_count = link.call(|connection| match connection.exec_batch(sql, rows) {
        Err(mysql::Error::MySqlError(error)) if error.code == UNSUPPORTED => Ok(None),
        outcome => outcome.map(|()| Some(connection.affected_rows())),
    })?;
    // Behind a proxy that lacks the protocol, the library sends a row at a time.
    link.takes_bulk.get_or_insert(last_count > Some(1));
    Ok(last_count.is_some())
}

/// Rows that do not fit the protocol go to `otherwise`, in their turn.
pub(super) fn insert(
    link: &mut MysqlLink,
    write: &Write,
    rows: &Spool,
    otherwise: impl Fn(&mut MysqlLink, Vec<Batch>) -> Result<usize>,
) -> Result<usize> {
    let (table, names) = (Mysql.table(&write.table.name), Mysql.names(write.table, write.columns));
    let sql = format!("insert into {table} ({names}) values ({})", vec!["?"; write.columns.len()].join(","));
    let (mut added, room) = (0, PART_BYTES.min(link.max_packet / GROWTH));
    // Two rows are enough to learn what the link takes.
    let trial = if link.takes_bulk.is_none() { 2 } else { 0 };
    for rows in [rows.slice(0..trial), rows.slice(trial..rows.rows())] {
        for part in rows.parts(room) {
            link.cancel.check()?;
            let part = part?;
            let bytes: usize = part.iter().map(Batch::bytes).sum();
            let is_uniform = |(i, field): (usize, _)| has_one_type(field, part.iter().map(|batch| &*batch.columns[i]));
            let fits = link.takes_bulk != Some(false) && bytes <= room && write.fields().enumerate().all(is_uniform);
            added += match fits && send(link, &sql, &part)? {
                true => part.iter().map(|batch| batch.rows).sum(),
                false => otherwise(link, part)?,
            };
        }
    }
    Ok(added)
}
