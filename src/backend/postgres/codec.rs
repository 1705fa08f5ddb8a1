//! Values in PostgreSQL's binary format.

use bytes::{BufMut, BytesMut};

use super::wire::{Reader, malformed};
use crate::convert::{format_uuid, parse_uuid};
use crate::model::time::{DATE_INFINITY, DAY, INFINITY};
use crate::model::{Column, Field, Length, Number, POWERS_OF_TEN, Result, Type, Value, bail, failure};

/// PostgreSQL counts days and microseconds from the year 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH: i64 = EPOCH_DAYS as i64 * DAY;
const JSONB_VERSION: u8 = 1;

const NEGATIVE: u16 = 0x4000;
const SPECIAL_NUMBERS: [(u16, &str); 3] = [(0xc000, "NaN"), (0xd000, "Infinity"), (0xf000, "-Infinity")];

#[inline]
pub(super) fn decode_row(body: &[u8], types: &[Type], columns: &mut [Column], buffer: &mut String) -> Result<()> {
    let mut row = Reader(body);
    if row.i16()? as usize != types.len() {
        return Err(malformed());
    }
    for (ty, column) in types.iter().zip(columns) {
        match usize::try_from(row.i32()?) {
            Ok(length) => decode(row.bytes(length)?, ty, column, buffer)?,
            Err(_) => column.push(Value::Null),
        }
    }
    Ok(())
}

#[inline(always)]
fn decode(bytes: &[u8], ty: &Type, column: &mut Column, buffer: &mut String) -> Result<()> {
    let mut reader = Reader(bytes);
    let text = |bytes| Value::utf8(bytes).ok_or_else(|| failure!("the server sent text that is not UTF-8"));
    match (ty, bytes.len()) {
        (Type::Int { .. }, 8) => column.push(Value::Int(reader.i64()?)),
        (Type::Int { .. }, 4) => column.push(Value::Int(reader.i32()?.into())),
        (Type::Int { .. }, _) => column.push(Value::Int(reader.i16()?.into())),
        (Type::Bool, _) => column.push(Value::Bool(bytes != [0])),
        (Type::Real, _) => column.push(Value::Real(f32::from_be_bytes(reader.array()?))),
        (Type::Double, _) => column.push(Value::Double(f64::from_be_bytes(reader.array()?))),
        (Type::Decimal { .. } | Type::Numeric, _) => column.push(decode_number(reader, buffer)?),
        (Type::Date, _) => column.push(Value::Date(match reader.i32()? {
            i32::MIN => -DATE_INFINITY,
            days => days.saturating_add(EPOCH_DAYS),
        })),
        (Type::Time(_), _) => column.push(Value::Time(reader.i64()?)),
        (Type::Timestamp(_) | Type::Instant(_), _) => column.push(Value::Timestamp(match reader.i64()? {
            i64::MIN => -INFINITY,
            i64::MAX => INFINITY,
            micros => micros.checked_add(EPOCH).ok_or_else(|| failure!("a timestamp is past the year 294247"))?,
        })),
        (Type::Bytes(_), _) => column.push(Value::Bytes(bytes)),
        (Type::Uuid, _) => column.push(Value::Text(format_uuid(bytes, buffer))),
        (Type::Json, _) => column.push(Value::Json(text(bytes.strip_prefix(&[JSONB_VERSION]).unwrap_or(bytes))?)),
        (Type::Text(Length::Fixed(_)), _) => column.push(Value::Text(text(bytes)?.trim_end_matches(' '))),
        _ => column.push(Value::Text(text(bytes)?)),
    }
    Ok(())
}

/// A number is sent as digits of base 10,000, the power of the first, a sign and the scale to show.
#[inline(always)]
fn decode_number<'a>(mut reader: Reader, buffer: &'a mut String) -> Result<Value<'a>> {
    let (count, weight) = (i64::from(reader.i16()? as u16), i64::from(reader.i16()?));
    let (sign, scale) = (reader.i16()? as u16, i64::from(reader.i16()?));
    let digits = reader.0.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair));
    let exponent = 4 * (weight + 1 - count);
    if sign <= NEGATIVE && count <= 4 && (0..=38).contains(&scale) && (-3..=18).contains(&(exponent + scale)) {
        let units = digits.fold(0i64, |units, digit| units * 10_000 + i64::from(digit.min(9999)));
        let (units, shift) = (if sign == NEGATIVE { -units } else { units }, exponent + scale);
        let power = POWERS_OF_TEN[shift.unsigned_abs() as usize];
        let units = if shift < 0 { (units / power as i64).into() } else { i128::from(units) * power };
        return Ok(Value::exact(units, scale as u8, buffer));
    }
    if let Some((_, name)) = SPECIAL_NUMBERS.iter().find(|(code, _)| *code == sign) {
        return Ok(Value::Numeric(name));
    }
    let digits: String = digits.map(|digit| format!("{digit:04}")).collect();
    let text = format!("{}0{digits}e{exponent}", if sign == NEGATIVE { "-" } else { "" });
    let mut number = Number::parse(&text).ok_or_else(malformed)?;
    number.rescale(scale);
    Ok(number.to_value(buffer))
}

fn encode_number(negative: bool, digits: &[u8], scale: usize, out: &mut BytesMut) -> Result<()> {
    let after = scale.next_multiple_of(4) - scale;
    let count = (digits.len() + after).div_ceil(4);
    let (Ok(weight), ..16_384) = (i16::try_from(count as i64 - 1 - scale.div_ceil(4) as i64), scale) else {
        bail!("a number has more digits than PostgreSQL keeps");
    };
    [count as u16, weight as u16, if negative { NEGATIVE } else { 0 }, scale as u16]
        .into_iter()
        .for_each(|word| out.put_u16(word));
    let before = 4 * count - after - digits.len();
    let digit = |i: usize| i.checked_sub(before).and_then(|i| digits.get(i)).map_or(0, |digit| u16::from(digit - b'0'));
    (0..count).for_each(|group| out.put_u16((4 * group..4 * group + 4).fold(0, |sum, i| sum * 10 + digit(i))));
    Ok(())
}

/// Appends a value behind its length, in the format of the field's type.
#[inline]
pub(super) fn encode(value: Value, field: &Field, out: &mut BytesMut) -> Result<()> {
    let start = out.len();
    out.put_i32(-1);
    match (value, &field.ty) {
        (Value::Null, _) => return Ok(()),
        (Value::Bool(flag), _) => out.put_u8(flag.into()),
        (Value::Int(n), Type::Int { bits, .. }) => out.put_int(n, usize::from(*bits / 8)),
        (Value::Int(n), _) => encode_number(n < 0, itoa::Buffer::new().format(n.unsigned_abs()).as_bytes(), 0, out)?,
        (Value::Decimal(n, scale), _) => {
            encode_number(n < 0, itoa::Buffer::new().format(n.unsigned_abs()).as_bytes(), scale.into(), out)?
        }
        (Value::Numeric(text), _) => {
            match (Number::parse(text), SPECIAL_NUMBERS.iter().find(|(_, name)| *name == text)) {
                (Some(number), _) => encode_number(number.negative, &number.digits, number.scale, out)?,
                (_, special) => {
                    [0, 0, special.ok_or_else(malformed)?.0, 0].into_iter().for_each(|word| out.put_u16(word))
                }
            }
        }
        (Value::Real(x), _) => out.put_f32(x),
        (Value::Double(x), _) => out.put_f64(x),
        (Value::Date(days), _) if !value.is_finite() => out.put_i32(if days > 0 { i32::MAX } else { i32::MIN }),
        (Value::Date(days), _) => out.put_i32(days.saturating_sub(EPOCH_DAYS).max(i32::MIN + 1)),
        (Value::Time(micros), _) => out.put_i64(micros),
        (Value::Timestamp(micros), _) if !value.is_finite() => {
            out.put_i64(if micros > 0 { i64::MAX } else { i64::MIN })
        }
        (Value::Timestamp(micros), _) => out.put_i64(micros.saturating_sub(EPOCH).max(i64::MIN + 1)),
        (Value::Bytes(bytes), _) => out.put_slice(bytes),
        (Value::Text(text), Type::Uuid) => {
            out.put_slice(&parse_uuid(text).ok_or_else(|| failure!("{} is not a UUID", value.quoted()))?)
        }
        (Value::Text(text) | Value::Json(text), _) => {
            if field.ty == Type::Json && field.native.as_ref().is_some_and(|(_, name)| name == "jsonb") {
                out.put_u8(JSONB_VERSION);
            }
            out.put_slice(text.as_bytes());
        }
    }
    let length =
        i32::try_from(out.len() - start - 4).map_err(|_| failure!("a value is longer than PostgreSQL takes"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::wire::server_error;
    use super::*;

    #[test]
    fn any_bytes_are_a_row_or_an_error() {
        let numbers = [Type::BIGINT, Type::Bool, Type::Real, Type::Double, Type::Numeric, Type::Numeric];
        let others = [Type::Date, Type::Time(6), Type::TIMESTAMP, Type::Uuid, Type::Json, Type::TEXT];
        let (types, mut random, mut decoded) = ([numbers, others].concat(), fastrand::Rng::with_seed(1), 0);
        let trials = if std::env::var_os("TORTURE").is_some() { 1_000_000 } else { 10_000 };
        for _ in 0..trials {
            let (length, mut body) = ([0, 1, 4, 8, 10, 12, 16, 17][random.usize(..8)], vec![0, 1, 0, 0, 0]);
            body.push(length);
            body.extend((0..length).map(|_| [0, 0, 0, 1, 0x40, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..9)]));
            body.truncate(random.usize(..20 * body.len()));
            let (ty, mut column) = (&types[random.usize(..types.len())], [Column::default()]);
            if decode_row(&body, std::slice::from_ref(ty), &mut column, &mut String::new()).is_ok() {
                decoded += usize::from(!column[0].get(0).to_string().is_empty());
            }
            assert!(server_error(&body).message().len() < 3 * body.len() + 9);
        }
        assert!(decoded > trials / 4 && decoded < trials);
    }
}
