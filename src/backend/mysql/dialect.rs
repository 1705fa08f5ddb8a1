//! MySQL's types and spelling.

use std::fmt::Write;

use crate::backend::dialect::{type_arguments, type_labels};
use crate::backend::{Dialect, Tracking};
use crate::model::{Family, Field, Length, Storage, TableName, Type, Value};

pub struct Mysql;

const INTEGERS: [(&str, u8); 5] = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];
const LARGE_OBJECTS: [(&str, u32); 4] = [("tiny", 255), ("", 65_535), ("medium", 16_777_215), ("long", u32::MAX)];
const SHAPES: [&str; 5] = ["geom", "point", "linestring", "polygon", "multi"];
/// The characters that the columns of one index can have together.
const INDEXED_CHARACTERS: u32 = 760;
/// Longer text is kept outside the row, which has room for 65,535 bytes.
const INLINE_CHARACTERS: u32 = 1000;

/// `native` is a type as the catalog prints it.
pub(super) fn field(name: &str, native: &str) -> Field {
    let word = native.split(['(', ' ']).next().unwrap_or("");
    let arguments = type_arguments(native);
    let size = arguments.first().map_or(0, |size| *size as u32);
    let large = |kind| {
        let found = LARGE_OBJECTS.iter().find(|(prefix, _)| word.strip_suffix(kind) == Some(prefix));
        found.map(|&(_, bytes)| if bytes == u32::MAX { Length::Unlimited } else { Length::AtMostBytes(bytes) })
    };
    let labels = || type_labels(native).into_iter().map(|label| label.replace("\\\\", "\\")).collect();
    let ty = match (word, arguments.as_slice()) {
        _ if let Some(&(_, bits)) = INTEGERS.iter().find(|(own, _)| *own == word) => {
            Type::Int { bits, signed: !native.contains("unsigned") }
        }
        _ if let Some(length) = large("text") => Type::Text(length),
        _ if let Some(length) = large("blob") => Type::Bytes(length),
        _ if SHAPES.iter().any(|shape| word.starts_with(shape)) => Type::BYTES,
        // A float with a stated scale rounds to it.
        ("decimal" | "float" | "double", &[precision, scale]) => {
            Type::Decimal { precision: precision as u16, scale: scale as i16 }
        }
        ("float", _) => Type::Real,
        ("double", _) => Type::Double,
        ("bit", _) => Type::Int { bits: size.clamp(1, 64) as u8, signed: false },
        ("year", _) => Type::int(16),
        ("char", _) => Type::Text(Length::Fixed(size)),
        ("varchar", _) => Type::Text(Length::AtMost(size)),
        ("binary", _) => Type::Bytes(Length::Fixed(size)),
        ("varbinary", _) => Type::Bytes(Length::AtMost(size)),
        ("date", _) => Type::Date,
        ("time", _) => Type::Time(size as u8),
        ("datetime", _) => Type::Timestamp(size as u8),
        ("timestamp", _) => Type::Instant(size as u8),
        ("json", _) => Type::Json,
        ("uuid", _) => Type::Uuid,
        ("enum", _) => Type::Enum(labels()),
        ("set", _) => Type::Set(labels()),
        _ => Type::Other,
    };
    Field::new(name, ty).stored(Storage::Mysql, Family::Mysql, native)
}

pub(super) fn as_read(field: &Field, column: String) -> String {
    match field.ty {
        Type::Decimal { precision, scale } if !field.type_name().starts_with("decimal") => {
            format!("cast({column} as decimal({}, {scale}))", precision.min(65))
        }
        _ => column,
    }
}

/// Appends a literal.
pub(super) fn write_literal(out: &mut String, value: Value) {
    let _ = match value {
        Value::Null => write!(out, "null"),
        Value::Bool(flag) => write!(out, "{}", u8::from(flag)),
        Value::Real(x) if x.is_finite() => write!(out, "{:e}", f64::from(x)),
        Value::Double(x) if x.is_finite() => write!(out, "{x:e}"),
        Value::Bytes(_) => write!(out, "x'{value}'"),
        // What a backslash means depends on the session's mode, which the user may change.
        Value::Text(text) | Value::Json(text) if text.contains(['\\', '\0']) => {
            write!(out, "_utf8mb4 x'{}'", hex::encode(text))
        }
        Value::Text(text) | Value::Json(text) if text.contains('\'') => write!(out, "'{}'", text.replace('\'', "''")),
        _ if value.is_number() && value.is_finite() => write!(out, "{value}"),
        _ => write!(out, "'{value}'"),
    };
}

impl Dialect for Mysql {
    fn family(&self) -> Family {
        Family::Mysql
    }

    fn tracking(&self) -> Option<&'static dyn Tracking> {
        Some(&Self)
    }

    fn adopt(&self, source: &Field, key_width: usize) -> Field {
        let longest = INDEXED_CHARACTERS.checked_div(key_width as u32);
        let unlimited = |sized: &str, large: &str| longest.map_or(large.into(), |length| format!("{sized}({length})"));
        let is_large = matches!(source.ty, Type::Text(length) | Type::Bytes(length) if matches!(length, Length::Unlimited | Length::AtMostBytes(_)));
        let native = match (source.native_in(Family::Mysql), &source.ty) {
            (Some(native), _) if key_width == 0 || !is_large => native.into(),
            (_, Type::Bool) => "tinyint(1)".into(),
            (_, Type::Int { bits, signed }) => match INTEGERS.iter().find(|(_, width)| width >= bits) {
                Some((word, _)) => format!("{word}{}", if *signed { "" } else { " unsigned" }),
                None => "decimal(39,0)".into(),
            },
            (_, &Type::Decimal { precision: precision @ ..=65, scale: scale @ 0..=30 })
                if scale as u16 <= precision =>
            {
                format!("decimal({precision},{scale})")
            }
            (_, Type::Real) => "float".into(),
            (_, Type::Double) => "double".into(),
            (_, Type::Text(Length::Fixed(n @ ..=255))) => format!("char({n})"),
            (_, Type::Text(Length::AtMost(n))) if *n <= longest.unwrap_or(INLINE_CHARACTERS) => format!("varchar({n})"),
            (_, Type::Bytes(_)) => unlimited("varbinary", "longblob"),
            (_, Type::Date) => "date".into(),
            (_, Type::Time(digits)) => format!("time({digits})"),
            // `timestamp` ends in 2038.
            (_, Type::Timestamp(digits) | Type::Instant(digits)) => format!("datetime({digits})"),
            (_, Type::Uuid) => "char(36)".into(),
            (_, Type::Json | Type::Array(_)) => unlimited("varchar", "json"),
            _ => unlimited("varchar", "longtext"),
        };
        field(&source.name, &native)
    }

    fn literal(&self, value: Value) -> String {
        let mut text = String::new();
        write_literal(&mut text, value);
        if text.starts_with('-') { format!("({text})") } else { text }
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn parameter(&self, _number: usize) -> String {
        "?".into()
    }

    fn is_exactly(&self, field: &Field, column: &str, value: Value) -> String {
        match (value, self.literal(value)) {
            (Value::Null, _) => format!("{column} is null"),
            (_, text) if matches!(field.ty, Type::Text(_)) => {
                format!(
                    "{column} = {text} and cast(convert({column} using utf8mb4) as binary) = cast({text} as binary)"
                )
            }
            (_, other) => format!("{column} = {other}"),
        }
    }

    fn commits_on_ddl(&self) -> bool {
        true
    }

    fn row_estimate(&self, table: &TableName) -> Option<String> {
        let (schema, name) = (self.literal(table.schema.as_deref().into()), self.literal(Value::Text(&table.name)));
        let is_it = format!("table_schema = coalesce({schema}, database()) and table_name = {name}");
        Some(format!("select table_rows from information_schema.tables where {is_it}"))
    }

    fn adds_foreign_keys(&self) -> bool {
        true
    }

    /// Each server reads its own comment: the collation that tells all strings apart, trailing spaces included.
    fn table_options(&self) -> &'static str {
        " engine = InnoDB character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */"
    }
}
