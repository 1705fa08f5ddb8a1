//! Reads DuckDB's results, which come as Arrow arrays.

use duckdb::arrow::array::{Array, ArrowPrimitiveType, AsArray, StructArray};
use duckdb::arrow::datatypes::*;
use duckdb::types::{TimeUnit as Unit, Value as Bound};
use duckdb::{Connection, Params, params_from_iter};

use super::as_read;
use super::dialect::field;
use crate::model::{Batch, Column, Field, Number, Result, Sink, Type, Value, bail};
use crate::spill::Spool;

const CHUNK_BYTES: usize = 8 * Batch::TARGET_BYTES;

pub(super) fn bound(parameters: &[Value]) -> impl Params {
    let bind = |value: &Value| match *value {
        Value::Null => Bound::Null,
        Value::Bool(flag) => Bound::Boolean(flag),
        Value::Int(n) => Bound::BigInt(n),
        Value::Real(x) => Bound::Float(x),
        Value::Double(x) => Bound::Double(x),
        Value::Bytes(bytes) => Bound::Blob(bytes.to_vec()),
        Value::Date(days) => Bound::Date32(days),
        Value::Time(micros) => Bound::Time64(Unit::Microsecond, micros),
        Value::Timestamp(micros) => Bound::Timestamp(Unit::Microsecond, micros),
        Value::Decimal(..) | Value::Numeric(_) | Value::Text(_) | Value::Json(_) => Bound::Text(value.to_string()),
    };
    params_from_iter(parameters.iter().map(bind).collect::<Vec<_>>())
}

pub(super) fn describe(connection: &Connection, sql: &str, parameters: &[Value]) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    let sql = format!("describe ({sql}\n)");
    stream(connection, &sql, parameters, &[field("", "VARCHAR"), field("", "VARCHAR")], &mut |batch| {
        fields.extend((0..batch.rows).map(|row| field(&batch.get(row, 0).to_string(), &batch.get(row, 1).to_string())));
        Ok(())
    })?;
    Ok(fields)
}

pub(super) fn query(
    connection: &Connection,
    sql: &str,
    parameters: &[Value],
    fields: &[Field],
    sink: Sink,
) -> Result<()> {
    let list: Vec<_> = fields.iter().enumerate().map(|(i, field)| as_read(field, format!("#{}", i + 1))).collect();
    if list.iter().all(|column| column.starts_with('#')) {
        return stream(connection, sql, parameters, fields, sink);
    }
    stream(connection, &format!("select {} from ({sql}\n)", list.join(", ")), parameters, fields, sink)
}

pub(super) fn stream(
    connection: &Connection,
    sql: &str,
    parameters: &[Value],
    fields: &[Field],
    sink: Sink,
) -> Result<()> {
    let mut statement = connection.prepare(sql)?;
    // The iterator would panic on an error in mid-stream; `step` returns it.
    drop(statement.stream_arrow(bound(parameters))?);
    while let Some(chunk) = statement.step()? {
        // A chunk has its 2,048 rows however long they are.
        let parts = chunk.get_buffer_memory_size().div_ceil(CHUNK_BYTES).max(1);
        let size = chunk.len().div_ceil(parts).max(1);
        for start in (0..chunk.len()).step_by(size) {
            sink(batch(&chunk.slice(start, size.min(chunk.len() - start)), fields)?)?;
        }
    }
    Ok(())
}

/// Runs a statement that is no query, and so cannot be described first.
pub(super) fn inspect(connection: &Connection, sql: &str) -> Result<(Vec<Field>, Spool)> {
    let mut statement = connection.prepare(sql)?;
    statement.execute([])?;
    let fields: Vec<_> = statement.column_names().into_iter().map(|name| Field::new(name, Type::Any)).collect();
    let chunks = std::iter::from_fn(|| statement.step().transpose());
    let rows = Spool::collect(chunks.map(|chunk| batch(&chunk?, &fields)))?;
    Ok((fields, rows))
}

fn batch(chunk: &StructArray, fields: &[Field]) -> Result<Batch> {
    let columns = chunk.columns().iter().zip(fields).map(|(array, field)| column(array, &field.ty));
    Ok(Batch::new(columns.collect::<Result<Vec<_>>>()?))
}

#[inline(always)]
fn each<T: ArrowPrimitiveType>(array: &dyn Array, value: impl Fn(T::Native) -> Value<'static>) -> Column {
    let array = array.as_primitive::<T>();
    match array.nulls() {
        None => Column::of_fixed(array.values().iter().map(|raw| value(*raw))),
        Some(valid) => Column::of_fixed(
            array.values().iter().zip(valid).map(|(raw, valid)| if valid { value(*raw) } else { Value::Null }),
        ),
    }
}

fn exact(numbers: impl ExactSizeIterator<Item = Option<i128>>, scale: u8) -> Column {
    let (mut column, mut buffer) = (Column::with_capacity(numbers.len(), 0), String::new());
    numbers.for_each(|units| column.push(units.map_or(Value::Null, |units| Value::exact(units, scale, &mut buffer))));
    column
}

fn column(array: &dyn Array, ty: &Type) -> Result<Column> {
    Ok(match array.data_type() {
        DataType::Null => Column::repeat(Value::Null, array.len()),
        DataType::Boolean => {
            Column::of_fixed(array.as_boolean().iter().map(|flag| flag.map_or(Value::Null, Value::Bool)))
        }
        DataType::Int8 => each::<Int8Type>(array, |n| Value::Int(n.into())),
        DataType::Int16 => each::<Int16Type>(array, |n| Value::Int(n.into())),
        DataType::Int32 => each::<Int32Type>(array, |n| Value::Int(n.into())),
        DataType::Int64 => each::<Int64Type>(array, Value::Int),
        DataType::UInt8 => each::<UInt8Type>(array, |n| Value::Int(n.into())),
        DataType::UInt16 => each::<UInt16Type>(array, |n| Value::Int(n.into())),
        DataType::UInt32 => each::<UInt32Type>(array, |n| Value::Int(n.into())),
        DataType::UInt64 => exact(array.as_primitive::<UInt64Type>().iter().map(|n| n.map(i128::from)), 0),
        DataType::Float32 => each::<Float32Type>(array, Value::Real),
        DataType::Float64 => each::<Float64Type>(array, Value::Double),
        &DataType::Decimal128(..=18, scale @ 1..) => {
            each::<Decimal128Type>(array, |units| Value::Decimal(units as i64, scale as u8))
        }
        DataType::Decimal128(_, scale) => exact(array.as_primitive::<Decimal128Type>().iter(), *scale as u8),
        DataType::Date32 => each::<Date32Type>(array, Value::Date),
        DataType::Time64(TimeUnit::Microsecond) => each::<Time64MicrosecondType>(array, Value::Time),
        DataType::Timestamp(TimeUnit::Microsecond, _) => each::<TimestampMicrosecondType>(array, Value::Timestamp),
        DataType::LargeBinary => {
            array.as_binary::<i64>().iter().map(|bytes| bytes.map_or(Value::Null, Value::Bytes)).collect()
        }
        DataType::LargeUtf8 => {
            let texts = array.as_string::<i64>();
            let bytes = (texts.value_offsets()[texts.len()] - texts.value_offsets()[0]) as usize;
            let mut column = Column::with_capacity(texts.len(), bytes + 4 * texts.len());
            for text in texts {
                match (text, ty) {
                    (None, _) => column.push(Value::Null),
                    (Some(text), Type::Json) => column.push(Value::Json(text)),
                    (Some(text), Type::Int { .. }) if let Some(number) = Number::parse(text) => {
                        column.push(number.to_value(&mut String::new()));
                    }
                    (Some(text), _) => column.push(Value::Text(text)),
                }
            }
            column
        }
        other => bail!("DuckDB returned a column of a kind that cannot be read: {other}"),
    })
}
