//! Writes to DuckDB with one statement over the published rows.

use std::sync::{Arc, OnceLock};

use super::dialect::field;
use super::{Duckdb, DuckdbLink, Published, as_read, catalog};
use crate::backend::{Dialect, Link, Write};
use crate::model::{Batch, Column, Error, ErrorKind, Field, Operation, Result, Table, Type, Value, failure, json};
use crate::spill::{Batches, Spool, SpoolWriter};

/// The row's columns are named `v0`, `v1` and so on.
fn numbered_fields(write: &Write) -> Vec<Field> {
    write.fields().enumerate().map(|(i, field)| field.clone().named(format!("v{i}"))).collect()
}

/// An error of the rows would come back from the engine as mere text, so it is kept aside.
pub(super) fn load(link: &mut DuckdbLink, write: &Write, batches: Batches) -> Result<usize> {
    let failure = Arc::new(OnceLock::new());
    let noted = failure.clone();
    let batches = batches.inspect(move |batch| _ = batch.as_ref().map_err(|error: &Error| noted.set(error.clone())));
    let outcome = run(link, write, link.engine.publish_once(numbered_fields(write), Box::new(batches)));
    failure.get().cloned().map_or(outcome, Err)
}

pub(super) fn write(link: &mut DuckdbLink, write: &Write, rows: &Spool) -> Result<usize> {
    run(link, write, link.engine.publish(numbered_fields(write), rows.clone()))
}

fn run(link: &mut DuckdbLink, write: &Write, published: Published) -> Result<usize> {
    let (table, source) = (Duckdb.table(&write.table.name), published.sql());
    let name = |i: &usize| Duckdb.quote(&write.table.fields[*i].name);
    let matches = |(i, column): (usize, &usize)| {
        let (own, given) = (format!("t.{}", name(column)), format!("s.v{}", write.columns.len() + i));
        match &write.table.fields[*column] {
            Field { ty: Type::Text(_), .. } => format!("encode({own}) is not distinct from encode({given})"),
            Field { nullable: true, .. } => format!("{own} is not distinct from {given}"),
            _ => format!("{own} = {given}"),
        }
    };
    let address = write.address.iter().enumerate().map(matches).collect::<Vec<_>>().join(" and ");
    let sql = match write.operation {
        Operation::Insert => {
            format!("insert into {table} ({}) from {source}", Duckdb.names(write.table, write.columns))
        }
        Operation::Update => {
            let values = write.columns.iter().enumerate().map(|(i, column)| format!("{} = s.v{i}", name(column)));
            let assignments: Vec<_> =
                values.chain(write.defaults.iter().map(|i| format!("{} = default", name(i)))).collect();
            format!("update {table} as t set {} from {source} as s where {address}", assignments.join(", "))
        }
        Operation::Delete => format!("delete from {table} as t using {source} as s where {address}"),
    };
    link.change(&sql, &[], Some(published)).map_err(|error| {
        match error.message().contains("is still referenced by a foreign key") {
            true => error.with_hint(
                "DuckDB cannot delete a child and its parent in one transaction: sync the child's table first",
            ),
            false => error,
        }
    })
}

/// Draws the defaults of the returned columns first and inserts them as values, so that a replay repeats them.
pub(super) fn insert_returning(
    link: &mut DuckdbLink,
    write: &Write,
    rows: &Spool,
    returned: &[usize],
) -> Result<Spool> {
    let drawn: Vec<_> = returned.iter().copied().filter(|i| !write.columns.contains(i)).collect();
    let fields = write.table.fields_of(&drawn);
    let draw = |field: &Field| {
        as_read(field, format!("({})::{}", field.default.as_deref().unwrap_or("null"), field.type_name()))
    };
    let list = fields.iter().map(draw).collect::<Vec<_>>().join(", ");
    let complete = rows.map(|batch| match drawn.is_empty() {
        true => Ok(batch),
        false => {
            Ok((link as &mut dyn Link).fetch(&format!("select {list} from range({})", batch.rows), &[])?.beside(&batch))
        }
    })?;
    let columns = [&drawn, write.columns].concat();
    link.write(&Write::insert(write.table, &columns), &complete)?;
    complete
        .map(|batch| Ok(batch.project(returned.iter().filter_map(|i| columns.iter().position(|column| column == i)))))
}

/// Going back to a savepoint is slow here, so the rows that break a `check` are looked for by a query.
pub(super) fn screen(link: &mut DuckdbLink, write: &Write, rows: &Spool) -> Result<Vec<(usize, String)>> {
    let published = link.engine.publish(write.table.fields_of(write.columns), rows.clone());
    let mut failing = Vec::new();
    for (check, columns) in catalog::checks(link, write.table)? {
        if columns.iter().all(|column| write.columns.contains(column)) {
            let mut row = 0;
            link.stream(
                &format!("select not try({check}) from {}", published.sql()),
                &[],
                &[field("", "BOOLEAN")],
                &mut |batch| {
                    let broken = (0..batch.rows).filter(|i| batch.get(*i, 0).is_true());
                    failing.extend(broken.map(|i| (row + i, format!("CHECK constraint failed: {check}"))));
                    row += batch.rows;
                    Ok(())
                },
            )?;
        }
    }
    failing.sort();
    failing.dedup_by_key(|(row, _)| *row);
    Ok(failing)
}

pub(super) fn normalize(link: &mut DuckdbLink, field: &Field, values: &Column) -> Result<Column> {
    let fields = [field.clone().named("v")];
    let published = link.engine.publish(fields.to_vec(), Spool::of(Batch::new([values.clone()]))?);
    let mut read = SpoolWriter::default();
    link.stream(
        &format!("select {} from {}", as_read(field, "v".into()), published.sql()),
        &[],
        &fields,
        &mut |batch| read.push(batch),
    )?;
    let mut normal = Column::default();
    read.finish()?.each_row(|batch, row| {
        let (given, kept) = (values.get(normal.len()), batch.get(row, 0));
        normal.push(kept);
        if field.ty == Type::Json && !keeps_all(given, kept) { Err(does_not_fit()) } else { Ok(()) }
    })?;
    Ok(normal)
}

fn does_not_fit() -> Error {
    failure!("a part of it does not fit the column's type").of_kind(ErrorKind::Row)
}

/// DuckDB's casts from JSON drop unknown members and round numbers without a word.
fn keeps_all(given: Value, kept: Value) -> bool {
    use serde_json::Value as Json;
    fn within(given: &Json, kept: &Json) -> bool {
        match (given, kept) {
            (Json::Object(given), Json::Object(kept)) => given.iter().all(|(name, member)| {
                let found = kept
                    .get(name)
                    .or_else(|| kept.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, kept)| kept));
                within(member, found.unwrap_or(&Json::Null))
            }),
            (Json::Array(given), Json::Array(kept)) => {
                given.len() == kept.len() && given.iter().zip(kept).all(|(a, b)| within(a, b))
            }
            // A date or a UUID may come back in another spelling.
            (Json::String(_), Json::String(_)) => true,
            (Json::String(text), other) | (other, Json::String(text)) => json::same(text, &other.to_string()),
            _ => json::same(&given.to_string(), &kept.to_string()),
        }
    }
    let parse = |value: Value| serde_json::from_str(value.as_text().unwrap_or("null")).ok();
    given == kept || parse(given).zip(parse(kept)).is_some_and(|(given, kept)| within(&given, &kept))
}

pub(super) fn advance_sequence(link: &mut dyn Link, table: &Table, column: usize) -> Result<()> {
    let field = &table.fields[column];
    let Some(sequence) = field.default.as_deref().and_then(|next| next.strip_prefix("nextval(")?.strip_suffix(')'))
    else {
        return Ok(());
    };
    let (column, table) = (Duckdb.quote(&field.name), Duckdb.table(&table.name));
    let state = link.fetch(&format!("select (select max({column})::bigint from {table}), nextval({sequence})"), &[])?;
    if let Some((highest, next)) = state.get(0, 0).as_int().zip(state.get(0, 1).as_int()) {
        link.execute(&format!("select setval({sequence}, {}, true)", highest.max(next)), &[])?;
    }
    Ok(())
}
