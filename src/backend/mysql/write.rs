//! Writes to MySQL with statements of many rows each, and no right beyond the write itself.

use super::addresses::Addresses;
use super::dialect::{Mysql, write_literal};
use super::link::MysqlLink;
use super::{bulk, read};
use crate::backend::{Dialect, Link, Write};
use crate::model::{Batch, Column, ErrorKind, Field, Operation, Result, Value, bail, failure};
use crate::spill::{Spool, SpoolWriter};

/// The cost of a `case`, or of a chain of `or`, grows with the square of its rows.
const ROWS_PER_CHAIN: usize = 64;
/// Without an index each statement reads the whole table, so it has to take more rows.
const ROWS_PER_SCAN: usize = 1000;
const PACKET_BYTES: usize = 8 << 20;

/// Runs the statement for some rows of a batch, halving them until it fits into a packet.
fn run_fitting(
    link: &mut MysqlLink,
    batch: &Batch,
    statement: &dyn Fn(&Batch) -> String,
    run: &mut dyn FnMut(&mut MysqlLink, &str) -> Result<()>,
) -> Result<()> {
    link.cancel.check()?;
    let sql = statement(batch);
    if sql.len() + 64 <= link.max_packet {
        return run(link, &sql);
    }
    if batch.rows == 1 {
        return Err(failure!(
            "the row needs {} bytes, and the server's max_allowed_packet is {}",
            sql.len(),
            link.max_packet
        )
        .of_kind(ErrorKind::Row));
    }
    drop(sql);
    [0..batch.rows / 2, batch.rows / 2..batch.rows]
        .into_iter()
        .try_for_each(|half| run_fitting(link, &batch.slice(half), statement, run))
}

fn insert(write: &Write, batch: &Batch) -> String {
    let mut sql =
        format!("insert into {} ({}) values ", Mysql.table(&write.table.name), Mysql.names(write.table, write.columns));
    for row in 0..batch.rows {
        sql.push_str(if row == 0 { "(" } else { ",(" });
        for (i, value) in batch.row(row).enumerate() {
            sql.push_str(if i == 0 { "" } else { "," });
            write_literal(&mut sql, value);
        }
        sql.push(')');
    }
    sql
}

fn update(write: &Write, batch: &Batch) -> String {
    let addresses = Addresses::new(write, batch);
    let name = |i: &usize| Mysql.quote(&write.table.fields[*i].name);
    let assignment = |(column, values): (&usize, &std::sync::Arc<Column>)| {
        if (1..batch.rows).all(|row| values.same(row, values, 0)) {
            return format!("{} = {}", name(column), Mysql.literal(values.get(0)));
        }
        format!("{} = {}", name(column), addresses.choice(|sql, row| write_literal(sql, values.get(row))))
    };
    let defaults = write.defaults.iter().map(|i| format!("{} = default", name(i)));
    let assignments: Vec<_> = write.columns.iter().zip(&batch.columns).map(assignment).chain(defaults).collect();
    format!("update {} set {} where {}", Mysql.table(&write.table.name), assignments.join(", "), addresses.any())
}

pub(super) fn write(link: &mut MysqlLink, write: &Write, rows: &Spool) -> Result<usize> {
    if bulk::is_suited(link, write, rows.rows()) {
        return bulk::insert(link, write, rows, |link, part| write_as_sql(link, write, part.into_iter().map(Ok)));
    }
    write_as_sql(link, write, rows.batches())
}

fn write_as_sql(link: &mut MysqlLink, write: &Write, batches: impl Iterator<Item = Result<Batch>>) -> Result<usize> {
    let is_indexed = !write.table.address.is_empty();
    // When whole rows are the address, several may be alike, and only one of them is meant.
    let may_repeat =
        !is_indexed && write.address.len() >= write.table.fields.iter().filter(|field| !field.generated).count();
    let refers_to_itself = write.table.foreign_keys.iter().any(|key| key.parent == key.child);
    let statement = |batch: &Batch| match write.operation {
        Operation::Insert => insert(write, batch),
        Operation::Update => update(write, batch),
        Operation::Delete => {
            let (table, addresses) = (Mysql.table(&write.table.name), Addresses::new(write, batch));
            // Foreign keys are checked row by row, so the rows have to go in the order in which they came.
            let order = || format!(" order by {}", addresses.choice(|sql, row| sql.push_str(&row.to_string())));
            let end = if may_repeat {
                " limit 1".into()
            } else if refers_to_itself {
                order()
            } else {
                String::new()
            };
            format!("delete from {table} where {}{end}", addresses.any())
        }
    };
    let group = match write.operation {
        Operation::Insert => usize::MAX,
        Operation::Delete if may_repeat => 1,
        // Later assignments see what earlier ones wrote, and would no longer find their row.
        Operation::Update if write.columns.iter().any(|column| write.address.contains(column)) => 1,
        Operation::Update if is_indexed => ROWS_PER_CHAIN,
        Operation::Delete if is_indexed && write.address.len() > 1 => ROWS_PER_CHAIN,
        _ => ROWS_PER_SCAN,
    };
    // Statements share a packet, so that more rows cost no more round trips. The server stops at the first that fails.
    let (mut touched, mut packet, room) = (0, String::new(), link.max_packet.min(PACKET_BYTES));
    let mut add = |link: &mut MysqlLink, sql: &str| {
        if !packet.is_empty() && packet.len() + sql.len() + 64 > room {
            touched += link.run(&std::mem::take(&mut packet))?;
        }
        packet.extend([if packet.is_empty() { "" } else { ";" }, sql]);
        Ok(())
    };
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.rows).step_by(group) {
            let part = batch.slice(start..batch.rows.min(start.saturating_add(group)));
            run_fitting(link, &part, &statement, &mut add)?;
        }
    }
    Ok(touched + if packet.is_empty() { 0 } else { link.run(&packet)? })
}

pub(super) fn insert_returning(link: &mut MysqlLink, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
    let (mut keys, fields) = (SpoolWriter::default(), write.table.fields_of(returned));
    if link.is_mariadb {
        let statement =
            |batch: &Batch| format!("{} returning {}", insert(write, batch), Mysql.names(write.table, returned));
        let mut run = |link: &mut MysqlLink, sql: &str| {
            read::rows(link, sql, &[], Some(fields.clone()), &mut |batch| keys.push(batch))
        };
        rows.batches().try_for_each(|batch| run_fitting(link, &batch?, &statement, &mut run))?;
        return keys.finish();
    }
    let given = |column: &usize| write.columns.iter().position(|written| written == column);
    if returned.iter().any(|column| given(column).is_none() && !write.table.fields[*column].automatic) {
        bail!("MySQL cannot say which key it gave to a new row of {}, as that is not auto_increment", write.table.name);
    }
    rows.each_row(|batch, row| {
        link.run(&insert(write, &batch.take(&[row])))?;
        let mut buffer = String::new();
        let number = Value::exact(link.call(|connection| Ok(connection.last_insert_id()))?.into(), 0, &mut buffer);
        keys.push_row(
            &returned.iter().map(|column| given(column).map_or(number, |i| batch.get(row, i))).collect::<Vec<_>>(),
        )
    })?;
    keys.finish()
}

/// For MariaDB's `inet4` and `inet6`.
pub(super) fn normalize(link: &mut dyn Link, field: &Field, values: &Column) -> Result<Column> {
    let rows =
        values.iter().enumerate().map(|(row, value)| format!("select {row} as n, {} as v", Mysql.literal(value)));
    let sql = format!(
        "select cast(v as {}) from ({}) t order by n",
        field.type_name(),
        rows.collect::<Vec<_>>().join(" union all ")
    );
    let normal = Column::clone(&link.fetch(&sql, &[])?.columns[0]);
    if (0..values.len()).any(|row| normal.is_null(row) != values.is_null(row)) {
        return Err(failure!("it is no value of this type").of_kind(ErrorKind::Row));
    }
    Ok(normal)
}
