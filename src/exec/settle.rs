//! Gives loosely typed columns a type, from the rows that they hold.

use crate::backend::Dialect;
use crate::backend::duckdb::{Duckdb, Engine, Published, UNKNOWN_TYPE};
use crate::convert::{Conversion, Profile};
use crate::model::{Batch, Family, Field, Result, Storage, Type};
use crate::spill::Spool;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Settling {
    Table,
    /// For a target in which one column may hold values of several kinds.
    MixedTable,
    /// For the query engine, in which the objects of a document become structures.
    Query,
    /// Likewise for any JSON, which an expression reaches into with dots.
    Dots,
}

impl Settling {
    pub fn is_needed(self, field: &Field) -> bool {
        match self {
            Self::Table | Self::MixedTable => field.is_loose(),
            Self::Query => field.is_loose() || field.is_unbounded_number(),
            Self::Dots => Self::Query.is_needed(field) || (field.ty == Type::Json && !field.opaque),
        }
    }

    /// The given fields, each at its place in `rows`, with their types settled.
    pub fn apply(self, fields: &[(usize, &Field)], rows: &Spool) -> Result<Vec<Field>> {
        let is_nested = |field: &Field| {
            self == Self::Dots || (self == Self::Query && matches!(field.storage, Storage::Document(_)))
        };
        let mut profiles: Vec<_> = fields
            .iter()
            .map(|(_, field)| self.is_needed(field).then(|| Profile::new(field, is_nested(field))))
            .collect();
        let mut has_values = vec![false; fields.len()];
        if profiles.iter().any(Option::is_some) {
            for batch in rows.batches() {
                let batch = batch?;
                for ((profile, (place, _)), has_values) in profiles.iter_mut().zip(fields).zip(&mut has_values) {
                    *has_values |= !batch.columns[*place].is_all_null();
                    profile.iter_mut().for_each(|profile| profile.observe(&batch.columns[*place]));
                }
            }
        }
        let finish = |((profile, (_, field)), has_values): ((&Option<Profile>, &(usize, &Field)), bool)| match profile {
            // Only JSON lets dots reach for members that no row shows.
            Some(_) if self == Self::Dots && !has_values => Field::new(&field.name, Type::Json),
            Some(profile) => profile.finish(self == Self::MixedTable),
            None => (*field).clone(),
        };
        Ok(profiles.iter().zip(fields).zip(has_values).map(finish).collect())
    }
}

/// How the values of `field` reach the query engine as the type `settled`.
pub(super) fn into_engine(field: &Field, settled: &Field) -> Conversion {
    Conversion::exact(field, &Duckdb.adopt(settled, 0))
}

/// The column as the engine is to see it when no rows may be read: untyped, it has to pass for any type.
pub(super) fn unread(field: &Field) -> Field {
    match field.ty {
        Type::Any => Field::new(&field.name, Type::Other).stored(Storage::Typed, Family::Duckdb, UNKNOWN_TYPE),
        _ if field.is_unbounded_number() => Field::new(&field.name, Type::Double),
        _ => field.clone(),
    }
}

/// Hands rows of any backend to the query engine; without them, only their columns.
pub(super) fn publish(engine: &Engine, fields: &[Field], rows: Option<Spool>) -> Result<Published> {
    let settled = match &rows {
        Some(rows) => Settling::Query.apply(&fields.iter().enumerate().collect::<Vec<_>>(), rows)?,
        None => fields.iter().map(unread).collect(),
    };
    let (conversions, rows): (Vec<_>, _) = (
        fields.iter().zip(&settled).map(|(field, settled)| into_engine(field, settled)).collect(),
        rows.unwrap_or_default(),
    );
    let rows = if conversions.iter().all(Conversion::is_copy) {
        rows
    } else {
        rows.map(|batch| convert_all(&conversions, &batch))?
    };
    Ok(engine.publish(conversions.iter().map(|conversion| conversion.target().clone()).collect(), rows))
}

pub(super) fn convert_all(conversions: &[Conversion], batch: &Batch) -> Result<Batch> {
    let columns = conversions.iter().zip(&batch.columns).map(|(conversion, column)| conversion.apply_all(column));
    Ok(Batch { columns: columns.collect::<Result<_>>()?, rows: batch.rows })
}
