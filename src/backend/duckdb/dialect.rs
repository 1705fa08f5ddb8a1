//! DuckDB's types and spelling.

use crate::backend::Dialect;
use crate::backend::dialect::{number_literal, quote_text, text_literal, type_arguments, type_labels};
use crate::model::{Family, Field, Storage, Type, Value};

pub struct Duckdb;

/// For a column that is only described, never read: it is a bare NULL, which fits wherever it stands.
pub const UNKNOWN_TYPE: &str = "unknown";

const INTEGERS: [(&str, u8); 5] = [("TINYINT", 8), ("SMALLINT", 16), ("INTEGER", 32), ("BIGINT", 64), ("HUGEINT", 128)];

fn is_nested(native: &str) -> bool {
    native.ends_with(']') || ["STRUCT(", "MAP(", "TUPLE("].iter().any(|start| native.starts_with(start))
}

/// `native` is a type as DuckDB prints it.
pub(super) fn field(name: &str, native: &str) -> Field {
    let native = if native == "\"NULL\"" { "VARCHAR" } else { native };
    let integer = INTEGERS.iter().find(|(word, _)| native.strip_prefix('U').unwrap_or(native) == *word);
    let ty = match (native.split('(').next().unwrap_or(""), type_arguments(native).as_slice()) {
        _ if is_nested(native) => Type::Json,
        _ if let Some(&(_, bits)) = integer => Type::Int { bits, signed: !native.starts_with('U') },
        ("BOOLEAN", _) => Type::Bool,
        ("DECIMAL", &[precision, scale]) => Type::Decimal { precision: precision as u16, scale: scale as i16 },
        ("FLOAT", _) => Type::Real,
        ("DOUBLE", _) => Type::Double,
        ("VARCHAR", _) => Type::TEXT,
        ("BLOB", _) => Type::BYTES,
        ("DATE", _) => Type::Date,
        ("TIME", _) => Type::Time(6),
        ("TIMESTAMP", _) => Type::TIMESTAMP,
        ("TIMESTAMP_S", _) => Type::Timestamp(0),
        ("TIMESTAMP_MS", _) => Type::Timestamp(3),
        ("TIMESTAMP WITH TIME ZONE", _) => Type::Instant(6),
        ("UUID", _) => Type::Uuid,
        ("JSON", _) => Type::Json,
        ("ENUM", _) => Type::Enum(type_labels(native).into()),
        _ => Type::Other,
    };
    let field = Field::new(name, ty).stored(Storage::Typed, Family::Duckdb, native);
    Field { opaque: field.opaque || is_nested(native), ..field }
}

/// The expression that hands a column to us in the form that its type promises.
pub fn as_read(field: &Field, column: String) -> String {
    match &field.ty {
        Type::Json if field.opaque => format!("to_json({column})::varchar"),
        Type::Int { bits: 128, .. } | Type::Uuid | Type::Enum(_) | Type::Other => format!("({column})::varchar"),
        Type::Timestamp(..6) => format!("({column})::timestamp"),
        _ => column,
    }
}

/// The reverse of [`as_read`].
pub fn as_stored(field: &Field, value: String) -> String {
    match field.native_in(Family::Duckdb) {
        Some(UNKNOWN_TYPE) => "null".into(),
        // Unlike a cast, this takes an object that lacks some members.
        Some(native) if is_nested(native) && native.contains("STRUCT(") && !native.contains("MAP(") => {
            format!("json_transform({value}, {})", quote_text(&serde_json::Value::from(native).to_string()))
        }
        Some(native) if is_nested(native) => format!("{value}::json::{native}"),
        Some(native) => format!("{value}::{native}"),
        None => value,
    }
}

impl Dialect for Duckdb {
    fn family(&self) -> Family {
        Family::Duckdb
    }

    fn adopt(&self, source: &Field, _key_width: usize) -> Field {
        let native = match (source.native_in(Family::Duckdb), &source.ty) {
            (Some(native), _) => native.into(),
            (_, Type::Bool) => "BOOLEAN".into(),
            (_, Type::Int { bits, signed }) => {
                let word = INTEGERS.iter().find(|(_, width)| width >= bits).map_or("HUGEINT", |(word, _)| word);
                format!("{}{word}", if *signed { "" } else { "U" })
            }
            (_, &Type::Decimal { precision: precision @ ..=38, scale: scale @ 0.. }) if scale as u16 <= precision => {
                format!("DECIMAL({precision},{scale})")
            }
            (_, Type::Real) => "FLOAT".into(),
            (_, Type::Double) => "DOUBLE".into(),
            (_, Type::Bytes(_)) => "BLOB".into(),
            (_, Type::Date) => "DATE".into(),
            (_, Type::Time(_)) => "TIME".into(),
            (_, Type::Timestamp(_)) => "TIMESTAMP".into(),
            (_, Type::Instant(_)) => "TIMESTAMP WITH TIME ZONE".into(),
            (_, Type::Uuid) => "UUID".into(),
            (_, Type::Json | Type::Array(_)) => "JSON".into(),
            _ => "VARCHAR".into(),
        };
        field(&source.name, &native)
    }

    fn literal(&self, value: Value) -> String {
        let typed = |name: &str, text: &str| format!("cast({} as {name})", quote_text(text));
        let moment = || {
            let text = value.to_string();
            match text.strip_suffix(" BC").map(|text| text.split_once(' ').unwrap_or((text, ""))) {
                Some((date, time)) => format!("{date} (BC) {time}"),
                None => text,
            }
        };
        match value {
            Value::Null => "null".into(),
            Value::Bool(_) => value.to_string(),
            Value::Numeric(digits) if digits.len() > 38 || !value.is_finite() => quote_text(digits),
            Value::Int(_) | Value::Decimal(..) | Value::Numeric(_) => number_literal(value),
            Value::Real(_) => typed("float", &value.to_string()),
            Value::Double(_) => typed("double", &value.to_string()),
            Value::Text(text) | Value::Json(text) => text_literal(text, "chr"),
            Value::Bytes(_) => format!("unhex('{value}')"),
            Value::Date(_) => typed("date", &moment()),
            Value::Time(_) => typed("time", &moment()),
            Value::Timestamp(_) => typed("timestamp", &moment()),
        }
    }

    fn is_exactly(&self, field: &Field, column: &str, value: Value) -> String {
        match (value, &field.ty) {
            (Value::Null, _) => format!("{column} is null"),
            (_, Type::Text(_)) => format!("encode({column}) = encode({})", self.literal(value)),
            _ => format!("{column} = {}", self.literal(value)),
        }
    }
}
