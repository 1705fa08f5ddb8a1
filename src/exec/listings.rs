//! What `show` and `describe` return, and the tables of the connection `syncql`.

use std::sync::Arc;

use super::Context;
use super::catalog::{Connection, OWN};
use super::context::Define;
use super::output::Rows;
use super::settle::Settling;
use crate::model::{Batch, Error, Result, Scalar, TableKind, Type, Value, failure};
use crate::spill::SpoolWriter;
use crate::state::tables::{ENTRIES, IDS, RUNS, StateTable};
use crate::state::{Memory, Store};
use crate::syntax::ast::{Path, TableRef};
use crate::syntax::{is_secret_name, mask_secrets};

const OWN_TABLES: [&str; 3] = ["entries", "ids", "runs"];
pub(super) const COUNTS: [&str; 7] = ["inserted", "updated", "deleted", "unchanged", "skipped", "deferred", "rejected"];
const TEXT: Type = Type::TEXT;

pub(super) fn connections(cx: &Context) -> Result<Rows> {
    let locations: Vec<_> =
        cx.catalog.connections.iter().map(|connection| connection.database.driver.location()).collect();
    let rows = cx.catalog.connections.iter().zip(&locations).map(|(connection, location)| {
        let [is_default, read_only] = [connection.alias == cx.catalog.default, connection.read_only].map(Value::Bool);
        [
            Value::Text(&connection.alias),
            Value::Text(location),
            is_default,
            read_only,
            connection.mandate.as_deref().into(),
        ]
    });
    Rows::of(
        &[("name", TEXT), ("url", TEXT), ("default", Type::Bool), ("read_only", Type::Bool), ("mandate", TEXT)],
        rows,
    )
}

pub(super) fn defines(cx: &Context) -> Result<Rows> {
    let shown = |define: &Define| match define.value.get() {
        _ if define.is_from_environment || is_secret_name(&define.name) => Scalar::new("********"),
        Value::Text(text) => Scalar::new(mask_secrets(text).as_str()),
        _ => define.value.clone(),
    };
    let values: Vec<_> = cx.defines.values().map(shown).collect();
    Rows::of(
        &[("name", TEXT), ("value", Type::Any)],
        cx.defines.values().zip(&values).map(|(define, value)| [Value::Text(&define.name), value.get()]),
    )
}

pub(super) fn tables(cx: &Context, from: Option<&Path>) -> Result<Rows> {
    let mut found = Vec::new();
    let mut list =
        |connection: &Connection, schema: Option<&str>| {
            let tables = connection.database.tables(schema)?.into_iter();
            found.extend(tables.map(|(name, kind)| {
                (connection.alias.clone(), name, kind == TableKind::Table && !connection.read_only)
            }));
            Ok::<_, Error>(())
        };
    match from {
        Some(path) if path.parts[0].text.eq_ignore_ascii_case(OWN) => {
            found.extend(OWN_TABLES.map(|name| (OWN.into(), name.into(), false)))
        }
        Some(path) => list(
            &cx.connection(path.parts.first())?,
            path.parts.get(1).map(|schema| schema.resolve(cx)).transpose()?.as_deref(),
        )?,
        None => cx
            .catalog
            .connections
            .iter()
            .filter(|connection| connection.database.driver.exists())
            .try_for_each(|connection| list(connection, None))?,
    }
    let rows =
        found.iter().map(|(alias, name, writable)| [Value::Text(alias), Value::Text(name), Value::Bool(*writable)]);
    Rows::of(&[("connection", TEXT), ("name", TEXT), ("writable", Type::Bool)], rows)
}

pub(super) fn columns(cx: &mut Context, table: &TableRef) -> Result<Rows> {
    let mut source = cx.open(table, true)?;
    let mut fields = source.table.fields.clone();
    let untyped: Vec<_> = source.table.visible().filter(|i| fields[*i].storage.notation().is_some()).collect();
    untyped.iter().zip(source.settle(&untyped, Settling::Table)?).for_each(|(i, field)| fields[*i] = field);
    let types: Vec<_> = fields.iter().map(|field| field.type_name()).collect();
    let rows = fields.iter().zip(&types).enumerate().map(|(i, (field, ty))| {
        [
            Value::Text(&field.name),
            Value::Text(ty),
            Value::Bool(field.nullable),
            Value::Bool(source.table.primary_key.contains(&i)),
            field.default.as_deref().into(),
        ]
    });
    Rows::of(&[("name", TEXT), ("type", TEXT), ("nullable", Type::Bool), ("key", Type::Bool), ("default", TEXT)], rows)
}

/// Each attached database that may hold state, once.
pub(super) fn with_state(cx: &Context) -> Vec<Connection> {
    let all = &cx.catalog.connections;
    let is_first =
        |(i, own): &(usize, &Connection)| !all[..*i].iter().any(|other| Arc::ptr_eq(&other.database, &own.database));
    all.iter()
        .enumerate()
        .filter(is_first)
        .map(|(_, connection)| connection.clone())
        .filter(|connection| !cx.is_untouched(&connection.database))
        .collect()
}

fn cell<'a>(table: &StateTable, batch: &'a Batch, row: usize, column: &str) -> Value<'a> {
    match (column, batch.get(row, table.position(column))) {
        ("started", Value::Int(micros)) => Value::Timestamp(micros),
        ("microseconds", Value::Int(micros)) => Value::Double(micros as f64 / 1e6),
        (_, value) => value,
    }
}

pub(super) fn own_table(cx: &Context, name: &str) -> Result<Rows> {
    let mut rows = SpoolWriter::default();
    let mut from_home = |table: &StateTable, columns: &[&str]| {
        let stored = cx.home()?.read()?.read(table, None)?;
        stored.each_row(|batch, row| {
            rows.push_row(&columns.iter().map(|column| cell(table, batch, row, column)).collect::<Vec<_>>())
        })
    };
    let texts = |names: &[&'static str]| names.iter().map(|name| (*name, TEXT)).collect::<Vec<_>>();
    let started = vec![("started", Type::TIMESTAMP)];
    let columns = match name.to_lowercase().as_str() {
        "runs" => {
            let names = ["name", "mandate", "target", "status", "error", "worker"];
            from_home(&RUNS, &[&names[..], &["started"], &COUNTS, &["microseconds"]].concat())?;
            [texts(&names), started, COUNTS.map(|name| (name, Type::BIGINT)).into(), vec![("seconds", Type::Double)]]
                .concat()
        }
        "entries" => {
            from_home(&ENTRIES, &["name", "target", "status", "row_key", "row_values", "message", "started"])?;
            for entry in &cx.entries {
                let texts = [&entry.target, entry.status, &entry.key, &entry.row, &entry.message].map(Value::Text);
                rows.push_row(&[&[Value::Null][..], &texts, &[Value::Null]].concat())?;
            }
            [texts(&["name", "target", "status", "key", "row", "message"]), started].concat()
        }
        "ids" => {
            for connection in with_state(cx) {
                let mut store = Store::open(connection.database)?;
                for memory in Memory::all(&mut store)? {
                    let target = format!("{}@{}", memory.target, connection.alias);
                    let sync = [Value::Text(&memory.name), memory.mandate.as_deref().into(), Value::Text(&target)];
                    store.read(&IDS, Some(memory.id))?.each_row(|batch, row| {
                        rows.push_row(&[&sync[..], &[batch.get(row, 1), batch.get(row, 2)]].concat())
                    })?;
                }
            }
            texts(&["name", "mandate", "target", "source_id", "target_id"])
        }
        _ => {
            return Err(failure!("there is no table {name}@{OWN}")
                .with_hint(format!("its tables are {}", OWN_TABLES.join(", "))));
        }
    };
    Ok(Rows::new(&columns, rows.finish()?))
}
