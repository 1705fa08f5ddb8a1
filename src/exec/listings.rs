//! What `show` and `describe` return.

use super::catalog::{Connection, OWN};
use super::context::Define;
use super::output::Rows;
use super::settle::Settling;
use super::{Context, own_tables};
use crate::model::{Error, Result, Scalar, TableKind, Type, Value, is_secret_name};
use crate::syntax::ast::{Path, TableRef};
use crate::syntax::mask_secrets;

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
            found.extend(own_tables::NAMES.map(|name| (OWN.into(), name.into(), false)))
        }
        Some(path) => list(
            &cx.connection(path.parts.first())?,
            path.parts.get(1).map(|schema| schema.resolve(cx)).transpose()?.as_deref(),
        )?,
        None => cx
            .catalog
            .connections
            .iter()
            .filter(|connection| connection.database.driver.exists() && connection.database.driver.web().is_none())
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
