//! Small rows of state as structs, whose fields have the names of their table's columns.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::Store;
use super::tables::StateTable;
use crate::backend::Filter;
use crate::model::{Batch, Error, Result, Type, Value, failure};
use crate::spill::{Spool, SpoolWriter};

pub trait Record: Serialize + DeserializeOwned {
    fn table() -> &'static StateTable;

    /// The records whose key starts with these numbers, in no stated order.
    fn load(store: &mut Store, key: &[i64]) -> Result<Vec<Self>> {
        records(&store.read(Self::table(), key)?)
    }

    fn load_where(store: &mut Store, filter: Filter) -> Result<Vec<Self>> {
        records(&store.select(Self::table(), vec![filter])?)
    }

    fn find(store: &mut Store, key: &[i64]) -> Result<Option<Self>> {
        Ok(Self::load(store, key)?.pop())
    }

    /// Takes the place of the record with the same key.
    fn save(&self, store: &mut Store) -> Result<()> {
        let row = to_row(Self::table(), self)?;
        store.delete(Self::table(), &row)?;
        store.insert(Self::table(), &row)
    }

    /// Fails if a record has its key.
    fn add(&self, store: &mut Store) -> Result<()> {
        store.insert(Self::table(), &to_row(Self::table(), self)?)
    }

    fn remove(&self, store: &mut Store) -> Result<()> {
        store.delete(Self::table(), &to_row(Self::table(), self)?)
    }
}

fn records<T: Record>(rows: &Spool) -> Result<Vec<T>> {
    let table = T::table();
    rows.to_vec(|batch, row| serde_json::from_value(to_json(table, batch, row)?).map_err(|error| damaged(table, error)))
}

pub(super) fn damaged(table: &StateTable, cause: impl std::fmt::Display) -> Error {
    failure!("the table {} holds something that syncql did not write: {cause}", table.name)
}

fn to_json(table: &StateTable, batch: &Batch, row: usize) -> Result<Json> {
    let member = |((name, ty), value): (&(&str, Type), Value)| {
        let json = match (ty, value) {
            (_, Value::Null) => Json::Null,
            (Type::Bool, _) => value.is_true().into(),
            (Type::Json, _) => serde_json::from_str(&value.to_string()).map_err(|error| damaged(table, error))?,
            (_, Value::Int(number)) => number.into(),
            _ => value.to_string().into(),
        };
        Ok((name.to_string(), json))
    };
    table.columns.iter().zip(batch.row(row)).map(member).collect::<Result<_>>().map(Json::Object)
}

fn to_row(table: &StateTable, record: &impl Serialize) -> Result<Spool> {
    let json = serde_json::to_value(record).map_err(|error| damaged(table, error))?;
    let text = |(name, ty): &(&str, Type)| match &json[name] {
        Json::String(text) if *ty != Type::Json => super::home::storable(text),
        other => other.to_string(),
    };
    let texts: Vec<_> = table.columns.iter().map(text).collect();
    let values = table.columns.iter().zip(&texts).map(|((name, ty), text)| match (&json[name], ty) {
        (Json::Null, _) => Value::Null,
        (_, Type::Json | Type::Text(_)) => Value::Text(text),
        (Json::Bool(flag), _) => Value::Int((*flag).into()),
        (number, _) => number.as_i64().map_or(Value::Null, Value::Int),
    });
    let mut row = SpoolWriter::default();
    row.push_row(&values.collect::<Vec<_>>())?;
    row.finish()
}
