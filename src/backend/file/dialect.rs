//! The columns that a new file gets. A file has no SQL; where some is shown, it is DuckDB's.

use super::format::Kind;
use crate::backend::Dialect;
use crate::backend::duckdb::Duckdb;
use crate::model::{Family, Field, Length, Notation, Storage, Type, Value};

struct FileDialect(Kind);

pub(super) fn dialect(kind: Kind) -> &'static dyn Dialect {
    match kind {
        Kind::Csv | Kind::Tsv => &FileDialect(Kind::Csv),
        Kind::Json | Kind::JsonLines => &FileDialect(Kind::Json),
        Kind::Parquet => &FileDialect(Kind::Parquet),
        Kind::Xlsx => &FileDialect(Kind::Xlsx),
    }
}

pub fn of_documents() -> &'static dyn Dialect {
    dialect(Kind::Json)
}

/// Parquet would turn 128-bit integers into doubles and cut intervals to milliseconds.
fn in_parquet(source: &Field) -> Field {
    let stand_in = match source.ty {
        Type::Int { bits: 65.., .. } => Type::Decimal { precision: 38, scale: 0 },
        Type::Other if source.native_in(Family::Duckdb) != Some("TIMESTAMP_NS") => Type::TEXT,
        Type::Enum(_) => Type::TEXT,
        _ => return Duckdb.adopt(source, 0),
    };
    Duckdb.adopt(&Field::new(&source.name, stand_in), 0)
}

impl Dialect for FileDialect {
    fn family(&self) -> Family {
        Family::File
    }

    fn adopt(&self, source: &Field, _key_width: usize) -> Field {
        let notation = Notation { point_by_default: true, ..Notation::default() };
        let storage = match self.0 {
            Kind::Parquet => return in_parquet(source),
            Kind::Json => Storage::Document(notation),
            Kind::Xlsx => Storage::Sheet(notation),
            _ => Storage::Text(notation),
        };
        let ty = match &source.ty {
            Type::Array(_) if self.0 == Kind::Json => Type::Json,
            Type::Text(_) | Type::Enum(_) | Type::Set(_) | Type::Array(_) | Type::Other => {
                Type::Text(Length::Unlimited)
            }
            Type::Bytes(_) => Type::BYTES,
            other => other.clone(),
        };
        Field { storage, ..Field::new(&source.name, ty) }
    }

    fn literal(&self, value: Value) -> String {
        Duckdb.literal(value)
    }

    fn is_exactly(&self, field: &Field, column: &str, value: Value) -> String {
        Duckdb.is_exactly(field, column, value)
    }
}
