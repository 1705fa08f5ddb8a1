//! PostgreSQL's types and spelling.

use crate::backend::dialect::{number_literal, quote_text};
use crate::backend::{Dialect, Tracking};
use crate::model::{Family, Field, Length, Storage, TableName, Type, Value};

pub struct Postgres;

/// The types that are read in binary, by the number that the catalog gives them.
pub(super) fn built_in(oid: u32, modifier: i32) -> Option<Type> {
    let digits = u8::try_from(modifier).unwrap_or(6);
    let length = u32::try_from(modifier - 4).ok();
    Some(match oid {
        16 => Type::Bool,
        17 => Type::BYTES,
        20 => Type::BIGINT,
        21 => Type::int(16),
        23 => Type::int(32),
        25 => Type::TEXT,
        114 | 3802 => Type::Json,
        700 => Type::Real,
        701 => Type::Double,
        1042 => Type::Text(length.map_or(Length::Unlimited, Length::Fixed)),
        1043 => Type::Text(length.map_or(Length::Unlimited, Length::AtMost)),
        1082 => Type::Date,
        1083 => Type::Time(digits),
        1114 => Type::Timestamp(digits),
        1184 => Type::Instant(digits),
        // The scale is a signed number of eleven bits.
        1700 => length.map_or(Type::Numeric, |bits| Type::Decimal {
            precision: (bits >> 16) as u16,
            scale: ((bits << 5) as i16) >> 5,
        }),
        2950 => Type::Uuid,
        _ => return None,
    })
}

/// The built-in type that holds every value of `ty`, with its name.
pub(super) fn nearest(ty: &Type) -> (Type, String) {
    let digits = |digits: u8| if digits == 6 { String::new() } else { format!("({digits})") };
    let name = match *ty {
        Type::Int { bits, signed } => {
            return match u32::from(bits) + u32::from(!signed) {
                ..=16 => (Type::int(16), "smallint".into()),
                17..=32 => (Type::int(32), "integer".into()),
                33..=64 => (Type::BIGINT, "bigint".into()),
                _ => nearest(&Type::Decimal { precision: if bits > 64 { 39 } else { 20 }, scale: 0 }),
            };
        }
        Type::Bytes(_) => return (Type::BYTES, "bytea".into()),
        Type::Bool => "boolean".into(),
        Type::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Type::Numeric => "numeric".into(),
        Type::Real => "real".into(),
        Type::Double => "double precision".into(),
        Type::Text(Length::AtMost(n @ 1..=10_485_760)) => format!("character varying({n})"),
        Type::Text(Length::Fixed(n @ 1..)) => format!("character({n})"),
        Type::Date => "date".into(),
        Type::Time(n) => format!("time{} without time zone", digits(n)),
        Type::Timestamp(n) => format!("timestamp{} without time zone", digits(n)),
        Type::Instant(n) => format!("timestamp{} with time zone", digits(n)),
        Type::Uuid => "uuid".into(),
        Type::Json => "jsonb".into(),
        _ => return (Type::TEXT, "text".into()),
    };
    (ty.clone(), name)
}

pub(super) fn field(name: &str, ty: Type, native: impl Into<String>) -> Field {
    Field::new(name, ty).stored(Storage::Postgres, Family::Postgres, native)
}

impl Dialect for Postgres {
    fn family(&self) -> Family {
        Family::Postgres
    }

    fn tracking(&self) -> Option<&'static dyn Tracking> {
        Some(&Self)
    }

    fn adopt(&self, source: &Field, _key_width: usize) -> Field {
        let (ty, native) = match source.native_in(Family::Postgres) {
            Some(native) => (source.ty.clone(), native.into()),
            None if source.native_in(Family::Duckdb) == Some("INTERVAL") => (Type::Other, "interval".into()),
            None => nearest(&source.ty),
        };
        field(&source.name, ty, native)
    }

    fn literal(&self, value: Value) -> String {
        match value {
            Value::Null => "null".into(),
            Value::Bool(_) => value.to_string(),
            Value::Int(_) | Value::Decimal(..) => number_literal(value),
            Value::Numeric(_) if value.is_finite() => number_literal(value),
            Value::Real(_) => format!("'{value}'::real"),
            Value::Double(_) => format!("'{value}'::float8"),
            Value::Bytes(_) => format!("decode('{value}', 'hex')"),
            // Written so, a backslash means the same under every setting.
            Value::Text(text) | Value::Json(text) if text.contains('\\') => {
                format!("E{}", quote_text(&text.replace('\\', "\\\\")))
            }
            _ => quote_text(&value.to_string()),
        }
    }

    fn is_exactly(&self, field: &Field, column: &str, value: Value) -> String {
        match (value, &field.ty) {
            (Value::Null, _) => format!("{column} is null"),
            (_, Type::Text(_)) => format!("{column} = {0} and {column} = {0} collate \"C\"", self.literal(value)),
            (_, Type::Json) => format!("{column}::jsonb = {}", self.literal(value)),
            _ => format!("{column} = {}", self.literal(value)),
        }
    }

    fn row_estimate(&self, table: &TableName) -> Option<String> {
        let name = self.literal(Value::Text(&self.table(table)));
        Some(format!("select reltuples::int8 from pg_class where oid = {name}::regclass"))
    }

    fn adds_foreign_keys(&self) -> bool {
        true
    }
}
