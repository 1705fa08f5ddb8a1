//! Reads rows by the binary protocol, as the text protocol cuts floats short.

use mysql::consts::{ColumnFlags, ColumnType::*};
use mysql::prelude::Queryable;
use mysql::{Conn, MySqlError, Params, Value as Raw};

use super::dialect::field;
use super::link::MysqlLink;
use crate::model::time::{self, DAY, SECOND};
use crate::model::{Batcher, Column, Field, Length, Number, Result, Sink, Type, Value, failure};

const BINARY_CHARACTER_SET: u16 = 63;
/// A lock wait, a deadlock, `kill query`, and the time limits of MariaDB and MySQL.
const BROKEN_OFF: [u16; 5] = [1205, 1213, 1317, 1969, 3024];

/// A column of a result. The protocol gives no reliable lengths, so text is taken to be unlimited.
pub(super) fn result_field(column: &mysql::Column) -> Field {
    let unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let integer = |word: &str| format!("{word}{}", if unsigned { " unsigned" } else { "" });
    let digits = column.decimals().min(6);
    let native = match column.column_type() {
        MYSQL_TYPE_TINY => integer("tinyint"),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer("smallint"),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => integer("int"),
        MYSQL_TYPE_LONGLONG => integer("bigint"),
        MYSQL_TYPE_FLOAT => "float".into(),
        MYSQL_TYPE_DOUBLE => "double".into(),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            let signs = u32::from(!unsigned) + u32::from(column.decimals() > 0);
            format!("decimal({},{})", column.column_length().saturating_sub(signs).clamp(1, 65), column.decimals())
        }
        MYSQL_TYPE_BIT => format!("bit({})", column.column_length()),
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date".into(),
        MYSQL_TYPE_TIME => format!("time({digits})"),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => format!("datetime({digits})"),
        MYSQL_TYPE_JSON => "json".into(),
        MYSQL_TYPE_NULL => "longtext".into(),
        _ => if column.character_set() == BINARY_CHARACTER_SET { "longblob" } else { "longtext" }.into(),
    };
    field(&column.name_str(), &native)
}

pub(super) fn parameter(value: Value) -> Raw {
    match value {
        Value::Null => Raw::NULL,
        Value::Bool(flag) => Raw::Int(flag.into()),
        Value::Int(n) => Raw::Int(n),
        Value::Real(x) => Raw::Float(x),
        Value::Double(x) => Raw::Double(x),
        Value::Bytes(bytes) => Raw::Bytes(bytes.into()),
        Value::Text(text) | Value::Json(text) => Raw::Bytes(text.into()),
        _ => Raw::Bytes(value.to_string().into()),
    }
}

fn bound(values: &[Value]) -> Params {
    if values.is_empty() { Params::Empty } else { Params::Positional(values.iter().copied().map(parameter).collect()) }
}

/// Without `fields`, the result's own description gives them.
pub(super) fn rows(
    link: &mut MysqlLink,
    sql: &str,
    parameters: &[Value],
    fields: Option<Vec<Field>>,
    sink: Sink,
) -> Result<()> {
    let interrupter = link.interrupter.clone();
    link.call(|connection| {
        let result = connection.exec_iter(sql, bound(parameters))?;
        let fields = fields.unwrap_or_else(|| result.columns().as_ref().iter().map(result_field).collect());
        let (mut batcher, mut buffer, mut result) = (Batcher::new(fields.len()), String::new(), result);
        for row in result.by_ref() {
            let row = row?;
            let mut cells = fields.iter().zip(&mut batcher.columns).enumerate();
            let pushed = cells.try_for_each(|(i, (field, column))| {
                push(row.as_ref(i).unwrap_or(&Raw::NULL), field, column, &mut buffer)
            });
            if let Err(error) = pushed.and_then(|()| batcher.end_row().map_or(Ok(()), &mut *sink)) {
                // Else dropping the result would read all the rest.
                interrupter();
                return Ok(Err(error));
            }
        }
        drop(result);
        ensure_whole(connection)?;
        Ok(batcher.finish().map_or(Ok(()), sink))
    })?
}

/// A query of `information_schema` that is broken off only warns, and leaves rows out.
fn ensure_whole(connection: &mut Conn) -> mysql::Result<()> {
    if connection.warnings() == 0 {
        return Ok(());
    }
    let warnings: Vec<(String, u16, String)> = connection.query("show warnings")?;
    match warnings.into_iter().find(|(_, code, _)| BROKEN_OFF.contains(code)) {
        Some((_, code, message)) => Err(MySqlError { state: "HY000".into(), message, code }.into()),
        None => Ok(()),
    }
}

#[inline(always)]
fn push(raw: &Raw, field: &Field, column: &mut Column, buffer: &mut String) -> Result<()> {
    let clock = |hours: u8, minutes: u8, seconds: u8, micros: u32| {
        (i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds)) * SECOND + i64::from(micros)
    };
    let unreadable = || failure!("the server sent a value of column \"{}\" that cannot be read", field.name);
    match (raw, &field.ty) {
        (Raw::NULL, _) => column.push(Value::Null),
        (Raw::Int(n), _) => column.push(Value::Int(*n)),
        (Raw::UInt(n), _) => column.push(Value::exact((*n).into(), 0, buffer)),
        (Raw::Float(x), _) => column.push(Value::Real(*x)),
        (Raw::Double(x), _) => column.push(Value::Double(*x)),
        (&Raw::Time(negative, days, hours, minutes, seconds, micros), _) => {
            let size = i64::from(days) * DAY + clock(hours, minutes, seconds, micros);
            column.push(Value::Time(if negative { -size } else { size }));
        }
        (&Raw::Date(year, month, day, hours, minutes, seconds, micros), ty) => {
            let time = clock(hours, minutes, seconds, micros);
            match (time::days_of(year.into(), month.into(), day.into()).filter(|_| year > 0), ty) {
                (Some(days), Type::Date) => column.push(Value::Date(days)),
                (Some(days), _) => column.push(Value::Timestamp(i64::from(days) * DAY + time)),
                (None, Type::Date) => column.push(Value::Text(&format!("{year:04}-{month:02}-{day:02}"))),
                (None, _) => column.push(Value::Text(&format!("{year:04}-{month:02}-{day:02} {}", Value::Time(time)))),
            }
        }
        (Raw::Bytes(bytes), Type::Bytes(_)) => column.push(Value::Bytes(bytes)),
        (Raw::Bytes(bits), Type::Int { .. }) => {
            column.push(Value::exact(bits.iter().fold(0, |n, byte| n << 8 | i128::from(*byte)), 0, buffer));
        }
        (Raw::Bytes(digits), Type::Decimal { .. }) => column.push(match Number::parse_short(digits) {
            Some((units, scale)) => Value::exact(units.into(), scale, buffer),
            None => Value::utf8(digits).and_then(Number::parse).ok_or_else(unreadable)?.to_value(buffer),
        }),
        (Raw::Bytes(bytes), ty) => {
            let text = Value::utf8(bytes).ok_or_else(unreadable)?;
            column.push(match ty {
                Type::Json => Value::Json(text),
                Type::Text(Length::Fixed(_)) => Value::Text(text.trim_end_matches(' ')),
                _ => Value::Text(text),
            });
        }
    }
    Ok(())
}
