//! Hands rows to DuckDB, through the table function `syncql_rows(number)`.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use duckdb::core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab};
use parking_lot::Mutex;

use super::strings::Strings;
use super::{Duckdb, as_stored};
use crate::backend::Dialect;
use crate::model::{Batch, Column, Field, Number, Result, Type, Value};
use crate::spill::Batches;

type Reader = Arc<dyn Fn() -> Result<Batches, &'static str> + Send + Sync>;

/// The rows of one of DuckDB's vectors.
const CHUNK_ROWS: usize = 2048;

#[derive(Clone)]
pub(super) struct Relation {
    fields: Arc<[Field]>,
    count: Option<usize>,
    read: Reader,
}

#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<HashMap<i64, Relation>>>);

impl Registry {
    pub fn publish(&self, fields: Vec<Field>, count: Option<usize>, read: Reader) -> Published {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let (number, fields) = (NEXT.fetch_add(1, Ordering::Relaxed), Arc::<[Field]>::from(fields));
        self.0.lock().insert(number, Relation { fields: fields.clone(), count, read });
        Published { registry: self.clone(), number, fields }
    }
}

pub struct Published {
    registry: Registry,
    number: i64,
    fields: Arc<[Field]>,
}

impl Published {
    /// A subquery with the rows in their order, under the names and types of their fields.
    pub fn sql(&self) -> String {
        let column = |(i, field): (usize, &Field)| {
            format!("{} as {}", as_stored(field, format!("c{i}")), Duckdb.quote(&field.name))
        };
        let columns: Vec<_> = self.fields.iter().enumerate().map(column).collect();
        format!("(select {} from syncql_rows({}))", columns.join(", "), self.number)
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&self.number);
    }
}

/// The type in which a column enters DuckDB; [`as_stored`] casts it from there.
fn carrier(ty: &Type) -> LogicalTypeHandle {
    LogicalTypeHandle::from(match *ty {
        Type::Bool => LogicalTypeId::Boolean,
        Type::Int { bits: ..64, .. } | Type::BIGINT => LogicalTypeId::Bigint,
        Type::Decimal { precision: ..=18, scale } => return LogicalTypeHandle::decimal(18, scale as u8),
        Type::Real => LogicalTypeId::Float,
        Type::Double => LogicalTypeId::Double,
        Type::Bytes(_) => LogicalTypeId::Blob,
        Type::Date => LogicalTypeId::Date,
        Type::Time(_) => LogicalTypeId::Time,
        Type::Timestamp(_) => LogicalTypeId::Timestamp,
        Type::Instant(_) => LogicalTypeId::TimestampTZ,
        _ => LogicalTypeId::Varchar,
    })
}

pub(super) struct RowsFunction;

pub(super) struct Progress {
    columns: Vec<usize>,
    batches: Batches,
    batch: Batch,
    row: usize,
}

impl VTab for RowsFunction {
    type BindData = Relation;
    type InitData = Mutex<Progress>;

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some(vec![LogicalTypeId::Bigint.into()])
    }

    fn supports_pushdown() -> bool {
        true
    }

    fn bind(bind: &BindInfo) -> Result<Relation, Box<dyn Error>> {
        // SAFETY: the function was registered with a `Registry` as its extra info.
        let registry = unsafe { &*bind.get_extra_info::<Registry>() };
        let relation = registry.0.lock().get(&bind.get_parameter(0).to_int64()).cloned();
        let relation = relation.ok_or("these rows were read for an earlier statement")?;
        for (i, field) in relation.fields.iter().enumerate() {
            bind.add_result_column(&format!("c{i}"), carrier(&field.ty));
        }
        relation.count.into_iter().for_each(|count| bind.set_cardinality(count as u64, true));
        Ok(relation)
    }

    fn init(init: &InitInfo) -> Result<Mutex<Progress>, Box<dyn Error>> {
        // SAFETY: `bind` returned this.
        let relation = unsafe { &*init.get_bind_data::<Relation>() };
        let columns = init.get_column_indices().into_iter().map(|i| i as usize).collect();
        Ok(Mutex::new(Progress { columns, batches: (relation.read)()?, batch: Batch::default(), row: 0 }))
    }

    fn func(info: &TableFunctionInfo<Self>, output: &mut DataChunkHandle) -> Result<(), Box<dyn Error>> {
        let mut progress = info.get_init_data().lock();
        if progress.row == progress.batch.rows {
            (progress.batch, progress.row) = (progress.batches.next().transpose()?.unwrap_or_default(), 0);
        }
        let rows = progress.row..progress.batch.rows.min(progress.row + CHUNK_ROWS);
        for (i, index) in progress.columns.iter().enumerate() {
            if let Some((column, field)) =
                progress.batch.columns.get(*index).zip(info.get_bind_data().fields.get(*index))
            {
                fill((output, i), &field.ty, column, rows.clone())?;
            }
        }
        progress.row = rows.end;
        output.set_len(rows.len());
        Ok(())
    }
}

fn fill(
    (chunk, place): (&DataChunkHandle, usize),
    ty: &Type,
    column: &Column,
    rows: std::ops::Range<usize>,
) -> Result<(), String> {
    let (mut vector, kind) = (chunk.flat_vector(place), carrier(ty).id());
    let scale = if let Type::Decimal { scale, .. } = ty { *scale as u8 } else { 0 };
    // SAFETY: only addresses are taken here, of a column that the chunk has.
    let (data, mut strings) = unsafe { (vector.as_mut_ptr::<u8>(), Strings::of(chunk, place)) };
    for (i, value) in rows.map(|row| column.get(row)).enumerate() {
        // SAFETY: each arm writes the physical type of the carrier that it matches, below `CHUNK_ROWS`.
        unsafe {
            match (kind, value) {
                (_, Value::Null) => vector.set_null(i),
                (LogicalTypeId::Boolean, Value::Bool(flag)) => data.cast::<bool>().add(i).write(flag),
                (LogicalTypeId::Bigint, Value::Int(n))
                | (LogicalTypeId::Time, Value::Time(n))
                | (LogicalTypeId::Timestamp | LogicalTypeId::TimestampTZ, Value::Timestamp(n)) => {
                    data.cast::<i64>().add(i).write(n)
                }
                (LogicalTypeId::Decimal, Value::Int(n)) if scale == 0 => data.cast::<i64>().add(i).write(n),
                (LogicalTypeId::Decimal, Value::Decimal(n, own)) if own == scale => data.cast::<i64>().add(i).write(n),
                (LogicalTypeId::Float, Value::Real(x)) => data.cast::<f32>().add(i).write(x),
                (LogicalTypeId::Double, Value::Double(x)) => data.cast::<f64>().add(i).write(x),
                (LogicalTypeId::Date, Value::Date(days)) => data.cast::<i32>().add(i).write(days),
                (LogicalTypeId::Blob, Value::Bytes(bytes)) => strings.put(i, bytes)?,
                (LogicalTypeId::Varchar, Value::Text(text) | Value::Json(text)) => strings.put(i, text.as_bytes())?,
                (LogicalTypeId::Varchar, _) if Number::of(value).is_some() => {
                    strings.put(i, value.to_string().as_bytes())?
                }
                _ => return Err(format!("{} is not a value of type {ty}", value.quoted())),
            }
        }
    }
    Ok(())
}
