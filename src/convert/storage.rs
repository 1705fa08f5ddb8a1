//! The last step of a conversion: the form in which the target will hand the value back.

use std::fmt::Write;

use super::conversion::{Conversion, Fitted, has_nul, misfit};
use crate::model::time::{self, DAY};
use crate::model::{Affinity, Number, POWERS_OF_TEN, Storage, Type, Value};

/// The decimal digits that always survive in a double.
const DOUBLE_DIGITS: usize = 15;

/// `value` is `original` converted to the target's type.
#[inline(always)]
pub(super) fn fit<'a>(
    conversion: &Conversion,
    original: Value<'a>,
    value: Value<'a>,
    out: &'a mut String,
) -> Fitted<'a> {
    match (&conversion.to.storage, value) {
        (Storage::Typed, _) => Ok(value),
        (Storage::Postgres, Value::Text(text)) if has_nul(text) => misfit("holds NUL, which PostgreSQL cannot store"),
        (Storage::Postgres, _) => Ok(value),
        (Storage::Mysql, _) => in_mysql(value),
        (Storage::Sqlite { affinity, strict }, _) => {
            let is_spelled_already = matches!((original, value),
                (Value::Text(text), Value::Date(_)) if is_plain_moment(text, 10))
                || matches!((original, value), (Value::Text(text), Value::Timestamp(_)) if is_plain_moment(text, 19));
            if is_spelled_already && conversion.notation().is_none_or(|notation| notation.date_format.is_none()) {
                return Ok(original);
            }
            in_sqlite(value, *affinity, *strict, out)
        }
        (Storage::Document(_), Value::Json("null")) => Ok(Value::Null),
        (Storage::Sheet(_), Value::Double(x)) => Ok(Value::Double(x + 0.0)),
        _ if conversion.to.ty == Type::Any => Ok(keep(conversion, value, out)),
        _ => Ok(value),
    }
}

/// Whether a valid date or timestamp is spelled just as it would be printed.
#[inline]
fn is_plain_moment(text: &str, length: usize) -> bool {
    let bytes = text.as_bytes();
    bytes.len() == length
        && (bytes[4], bytes[7]) == (b'-', b'-')
        && bytes[0].is_ascii_digit()
        && bytes[9].is_ascii_digit()
        && (length == 10
            || ((bytes[10], bytes[13], bytes[16]) == (b' ', b':', b':')
                && &bytes[11..13] != b"24"
                && bytes[18].is_ascii_digit()))
}

/// A value that defies the column's type, as the target will hand it back.
pub(super) fn keep<'a>(conversion: &Conversion, value: Value<'a>, out: &'a mut String) -> Value<'a> {
    match (&conversion.to.storage, value) {
        (_, Value::Text(_)) | (Storage::Sqlite { .. }, _) => value,
        (Storage::Document(_), Value::Json(_) | Value::Bool(_)) | (Storage::Sheet(_), Value::Bool(_)) => value,
        (Storage::Document(_) | Storage::Sheet(_), _) if let Some(number) = Number::of(value) => {
            let number = number.trimmed();
            if matches!(conversion.to.storage, Storage::Sheet(_)) && number.digits.len() > DOUBLE_DIGITS {
                return as_text(number.to_value(&mut String::new()), out);
            }
            number.to_value(out)
        }
        _ => as_text(value, out),
    }
}

fn as_text<'a>(value: Value, out: &'a mut String) -> Value<'a> {
    out.clear();
    let _ = write!(out, "{value}");
    Value::Text(out)
}

#[inline]
fn in_mysql(value: Value) -> Fitted {
    let in_range =
        |days: i64| (time::days_of(1, 1, 1)..=time::days_of(9999, 12, 31)).contains(&i32::try_from(days).ok());
    match value {
        _ if !value.is_finite() => misfit("is not finite, which MySQL cannot store"),
        Value::Date(days) if !in_range(days.into()) => misfit("is out of range"),
        Value::Timestamp(micros) if !in_range(micros.div_euclid(DAY)) => misfit("is out of range"),
        // Adding zero turns -0.0 into the 0.0 that the column keeps.
        Value::Double(x) => Ok(Value::Double(x + 0.0)),
        Value::Real(x) => Ok(Value::Real(x + 0.0)),
        _ => Ok(value),
    }
}

#[inline(always)]
fn in_sqlite<'a>(value: Value<'a>, affinity: Affinity, strict: bool, out: &'a mut String) -> Fitted<'a> {
    let numeric = matches!(affinity, Affinity::Integer | Affinity::Numeric);
    let double = |x: f64| match x {
        _ if numeric && x as i64 as f64 == x && x.abs() < i64::MAX as f64 => Value::Int(x as i64),
        _ if affinity == Affinity::Real => Value::Double(x + 0.0),
        _ => Value::Double(x),
    };
    match value {
        Value::Null | Value::Int(_) | Value::Bytes(_) => Ok(value),
        Value::Bool(flag) => Ok(Value::Int(flag.into())),
        // SQLite turns NaN into NULL, so it is kept as text.
        Value::Double(x) if x.is_nan() && strict && affinity == Affinity::Real => misfit("cannot be stored by SQLite"),
        Value::Double(x) if x.is_nan() => Ok(Value::Text("NaN")),
        Value::Double(x) => Ok(double(x)),
        Value::Real(x) => in_sqlite_as_double(x, affinity, strict, out),
        Value::Decimal(units, scale) if units.unsigned_abs() < 10u64.pow(DOUBLE_DIGITS as u32) && scale <= 18 => {
            Ok(double(units as f64 / POWERS_OF_TEN[usize::from(scale)] as i64 as f64))
        }
        Value::Decimal(..) | Value::Numeric(_) => {
            let Some(number) = Number::of(value).map(Number::trimmed) else { return Ok(as_text(value, out)) };
            match (number.to_value(&mut String::new()), number.to_string().parse::<f64>()) {
                (Value::Int(n), _) => Ok(Value::Int(n)),
                (_, Ok(x)) if Number::of(Value::Double(x)).as_ref() == Some(&number) => Ok(double(x)),
                _ if numeric => misfit("has more digits than SQLite keeps in a numeric column"),
                _ => Ok(as_text(value, out)),
            }
        }
        // A column such as JSON or STRING turns text that looks like a number into one.
        Value::Text(text) | Value::Json(text) if numeric && let Some(number) = Number::parse(text.trim()) => {
            match (text.parse::<i64>(), text.parse::<f64>()) {
                (Ok(n), _) if n.to_string() == text => Ok(Value::Int(n)),
                (_, Ok(x))
                    if matches!(value, Value::Json(_)) && Number::of(Value::Double(x)) == Some(number.trimmed()) =>
                {
                    Ok(double(x))
                }
                (_, Ok(x)) if double(x).to_string() == text => Ok(double(x)),
                _ => misfit("would be turned into a number by SQLite"),
            }
        }
        Value::Text(text) | Value::Json(text) => Ok(Value::Text(text)),
        Value::Date(_) | Value::Time(_) | Value::Timestamp(_) => {
            out.clear();
            let _ = time::write(out, value);
            Ok(Value::Text(out))
        }
    }
}

fn in_sqlite_as_double(x: f32, affinity: Affinity, strict: bool, out: &mut String) -> Fitted<'_> {
    in_sqlite(Value::Double(x.to_string().parse().unwrap_or(x.into())), affinity, strict, out)
}
