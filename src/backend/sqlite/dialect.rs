//! SQLite's types and spelling.

use crate::backend::dialect::{number_literal, quote_text, standard_condition, text_literal, type_arguments};
use crate::backend::{Dialect, Filter, Test, Tracking};
use crate::model::time::{DAY, SECOND};
use crate::model::{Affinity, Family, Field, Length, Storage, Type, Value};

pub struct Sqlite;

/// The rules of <https://sqlite.org/datatype3.html#determination_of_column_affinity>.
fn affinity(declared: &str, strict: bool) -> Affinity {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match () {
        () if has(&["int"]) => Affinity::Integer,
        () if has(&["char", "clob", "text"]) => Affinity::Text,
        () if has(&["blob"]) || declared.is_empty() || (strict && declared == "any") => Affinity::None,
        () if has(&["real", "floa", "doub"]) => Affinity::Real,
        () => Affinity::Numeric,
    }
}

pub(super) fn field(name: &str, declared: &str, strict: bool) -> Field {
    let lower = declared.to_lowercase();
    let (word, arguments) = (lower.split(['(', ' ']).next().unwrap_or(""), type_arguments(&lower));
    let digits = arguments.first().map_or(6, |digits| (*digits).clamp(0, 6) as u8);
    let affinity = affinity(&lower, strict);
    let ty = match (affinity, word, arguments.as_slice()) {
        // These contain "int" by accident.
        (Affinity::Integer, "interval" | "point", _) => Type::Any,
        (Affinity::Integer, ..) => Type::BIGINT,
        (Affinity::Text, ..) => Type::TEXT,
        (Affinity::Real, ..) => Type::Double,
        (Affinity::None, ..) if lower.contains("blob") => Type::Bytes(Length::Unlimited),
        (_, "bool" | "boolean", _) => Type::Bool,
        (_, "date", _) => Type::Date,
        (_, "time", _) => Type::Time(digits),
        (_, "timestamptz", _) => Type::Instant(digits),
        (_, "timestamp", _) if lower.ends_with(" with time zone") => Type::Instant(digits),
        (_, "datetime" | "timestamp", _) => Type::Timestamp(digits),
        (_, "decimal" | "numeric" | "number", &[precision @ 1..=1000, scale @ 0..=1000]) => {
            Type::Decimal { precision: precision as u16, scale: scale as i16 }
        }
        (_, "decimal" | "numeric" | "number", &[precision @ 1..=1000]) => {
            Type::Decimal { precision: precision as u16, scale: 0 }
        }
        (_, "decimal" | "numeric" | "number", _) => Type::Numeric,
        (_, "json" | "jsonb", _) => Type::Json,
        _ => Type::Any,
    };
    Field::new(name, ty).stored(Storage::Sqlite { affinity, strict }, Family::Sqlite, declared)
}

impl Dialect for Sqlite {
    fn family(&self) -> Family {
        Family::Sqlite
    }

    fn tracking(&self) -> Option<&'static dyn Tracking> {
        Some(&Self)
    }

    fn adopt(&self, source: &Field, _key_width: usize) -> Field {
        let is_plain = |name: &str| {
            name.chars().all(|c| c.is_alphanumeric() || " _(),".contains(c)) && name.matches('(').count() < 2
        };
        let declared = match (source.native_in(Family::Sqlite), &source.ty) {
            (Some(_), Type::Any) if matches!(source.storage, Storage::Sqlite { affinity: Affinity::None, .. }) => {
                String::new()
            }
            (Some(native), _) if is_plain(native) => native.into(),
            (Some(native), _) => self.quote(native),
            (_, Type::Any) => String::new(),
            (_, Type::Bool) => "BOOLEAN".into(),
            (_, Type::Int { bits, signed }) if *bits < 64 || (*bits == 64 && *signed) => "INTEGER".into(),
            (_, Type::Decimal { precision: precision @ ..=15, scale: scale @ 0..=15 }) => {
                format!("DECIMAL({precision},{scale})")
            }
            (_, Type::Real | Type::Double) => "REAL".into(),
            (_, Type::Bytes(_)) => "BLOB".into(),
            (_, Type::Date) => "DATE".into(),
            (_, Type::Time(_)) => "TIME".into(),
            (_, Type::Timestamp(_)) => "TIMESTAMP".into(),
            (_, Type::Instant(_)) => "TIMESTAMPTZ".into(),
            _ => "TEXT".into(),
        };
        field(&source.name, &declared, false)
    }

    fn literal(&self, value: Value) -> String {
        match value {
            Value::Null => "null".into(),
            Value::Bool(flag) => u8::from(flag).to_string(),
            Value::Double(x) if x.is_infinite() => if x > 0.0 { "9e999" } else { "(-9e999)" }.into(),
            Value::Numeric(digits) => quote_text(digits),
            Value::Bytes(_) => format!("x'{value}'"),
            _ if value.is_number() && value.is_finite() => number_literal(value),
            _ => text_literal(&value.to_string(), "char"),
        }
    }

    fn parameter(&self, number: usize) -> String {
        format!("?{number}")
    }

    fn is_exactly(&self, _field: &Field, column: &str, value: Value) -> String {
        match (value, self.literal(value)) {
            (Value::Null, _) => format!("{column} is null"),
            (Value::Text(_), text) => format!("{column} = {text} and {column} = {text} collate binary"),
            (_, other) => format!("{column} = {other}"),
        }
    }

    fn default_of(&self, field: &Field) -> String {
        field.default.as_ref().map_or("null".into(), |default| format!("({default})"))
    }

    /// Times are text in any ISO spelling and zone, so of all but the plainest only whole days, with one to spare,
    /// can be ruled out.
    fn condition(&self, field: &Field, filter: &Filter) -> Option<String> {
        let (true, Test::Order(operator, bound)) = (field.ty.is_moment() || filter.is_time_as_text, &filter.test)
        else {
            let is_by_value = matches!(filter.test, Test::OneOf(_)) && (field.ty.is_moment() || field.ty == Type::Bool);
            return standard_condition(self, field, filter).filter(|_| !is_by_value);
        };
        let micros = match bound.get() {
            Value::Date(days) => i64::from(days).checked_mul(DAY)?,
            Value::Timestamp(micros) => micros,
            _ => return None,
        };
        let days = micros.div_euclid(DAY);
        let column = self.quote(&field.name);
        let day =
            |shift: i64| Some(Value::Date(i32::try_from(days + shift).ok()?).to_string()).filter(|day| day.len() == 10);
        let null = if filter.or_null { format!(" or {column} is null") } else { String::new() };
        // What does not start with a year is let through, to be judged by the reader.
        Some(match operator.starts_with('>') {
            true => format!(
                "({column} >= '{}' and ({column} >= '{}' or {column} not glob '????-??-?? ??:??:*' or substr({column}, 18) glob '*[^0-9.]*') or {column} < '0'{null})",
                day(-1)?,
                Value::Timestamp(micros.saturating_sub(1).div_euclid(SECOND) * SECOND)
            ),
            false => format!("({column} < '{}' or {column} >= ':'{null})", day(2)?),
        })
    }
}
