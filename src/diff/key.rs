//! Encodes key columns as bytes that are equal when the keys are, and sort as the keys do.
//!
//! NULL sorts first, numbers by their value whatever their type, and text by code point.

use std::sync::Arc;

use crate::model::{Batch, Column, Number, Value, json};

const NULL: u8 = 0;
const NEGATIVE_INFINITY: u8 = 1;
const VERY_NEGATIVE: u8 = 2;
/// A number whose floor fits 64 bits.
const NUMBER: u8 = 3;
const VERY_POSITIVE: u8 = 4;
const INFINITY: u8 = 5;
const NAN: u8 = 6;
const MOMENT: u8 = 7;
const TEXT: u8 = 8;
const BYTES: u8 = 9;
/// No encoded key starts with this byte.
pub const UNUSED: u8 = 255;

pub fn encode<'a>(columns: impl IntoIterator<Item = &'a Arc<Column>>, rows: usize) -> Column {
    let columns: Vec<&Column> = columns.into_iter().map(|column| &**column).collect();
    let heap = columns.iter().map(|column| column.heap_bytes() + 10 * rows).sum::<usize>() + 4 * rows;
    let (mut keys, mut key) = (Column::with_capacity(rows, heap), Vec::new());
    for row in 0..rows {
        key.clear();
        columns.iter().for_each(|column| push(&mut key, column.get(row)));
        keys.push(Value::Bytes(&key));
    }
    keys
}

/// `batch` behind the key that the given columns of it make.
pub fn prepend(batch: &Batch, columns: &[usize]) -> Batch {
    Batch::new([encode(columns.iter().map(|i| &batch.columns[*i]), batch.rows)]).beside(batch)
}

pub fn of<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut key = Vec::new();
    values.into_iter().for_each(|value| push(&mut key, value));
    key
}

#[inline(always)]
pub fn push(key: &mut Vec<u8>, value: Value) {
    match value {
        Value::Null => key.push(NULL),
        Value::Int(n) => push_word(key, NUMBER, n),
        Value::Bool(flag) => push_word(key, NUMBER, flag.into()),
        Value::Date(days) => push_word(key, MOMENT, days.into()),
        Value::Time(micros) | Value::Timestamp(micros) => push_word(key, MOMENT, micros),
        Value::Text(text) => push_bytes(key, TEXT, text.as_bytes()),
        Value::Json(text) => push_bytes(key, TEXT, json::canonical(text).as_deref().unwrap_or(text).as_bytes()),
        Value::Bytes(bytes) => push_bytes(key, BYTES, bytes),
        Value::Decimal(..) | Value::Numeric(_) | Value::Real(_) | Value::Double(_) => push_number(key, value),
    }
}

/// The last byte says that no fraction follows.
#[inline(always)]
fn push_word(key: &mut Vec<u8>, tag: u8, word: i64) {
    let [a, b, c, d, e, f, g, h] = (word ^ i64::MIN).to_be_bytes();
    key.extend_from_slice(&[tag, a, b, c, d, e, f, g, h, 0]);
}

/// Zero bytes are escaped, so that the end sorts before any continuation and `ab, c` differs from `a, bc`.
fn push_bytes(key: &mut Vec<u8>, tag: u8, mut bytes: &[u8]) {
    key.push(tag);
    while let Some(zero) = memchr::memchr(0, bytes) {
        key.extend_from_slice(&bytes[..=zero]);
        key.push(1);
        bytes = &bytes[zero + 1..];
    }
    key.extend_from_slice(bytes);
    key.extend_from_slice(&[0, 0]);
}

fn push_number(key: &mut Vec<u8>, value: Value) {
    let Some(number) = Number::of(value).map(Number::trimmed) else {
        return key.push(match value.to_string().as_str() {
            "Infinity" => INFINITY,
            "-Infinity" => NEGATIVE_INFINITY,
            _ => NAN,
        });
    };
    let text = number.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let below = i64::from(number.negative && !fraction.is_empty());
    // Among negative numbers the larger digits come first.
    let flip = if number.negative { 0xff } else { 0 };
    match whole.parse::<i64>().ok().and_then(|whole| whole.checked_sub(below)) {
        Some(floor) => {
            push_word(key, NUMBER, floor);
            if !fraction.is_empty() {
                key.pop();
                key.push(1);
                key.extend(fraction.bytes().chain([0]).map(|digit| digit ^ flip));
            }
        }
        None => {
            key.push(if number.negative { VERY_NEGATIVE } else { VERY_POSITIVE });
            let length = (whole.len() as u32).to_be_bytes();
            key.extend(length.into_iter().chain(number.digits).chain([0]).map(|byte| byte ^ flip));
        }
    }
}

/// Whether the keys in the first column are nearly in order. It judges by a few, as a wrong guess costs only time.
pub fn looks_ascending(batch: &Batch) -> bool {
    let step = (batch.rows / 16).max(1);
    let samples = (step..batch.rows).step_by(step);
    let descents = samples.filter(|row| batch.columns[0].bytes(row - step) > batch.columns[0].bytes(*row)).count();
    descents <= batch.rows.min(16) / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_values() {
        use Value::*;
        let ascending = [
            Null,
            Double(f64::NEG_INFINITY),
            Numeric("-100000000000000000000"),
            Numeric("-99999999999999999999.5"),
            Int(i64::MIN),
            Int(-2),
            Decimal(-155, 2),
            Double(-1.5),
            Int(-1),
            Decimal(-5, 1),
            Int(0),
            Double(0.25),
            Decimal(3, 1),
            Int(9),
            Int(10),
            Numeric("18446744073709551615"),
            Double(1e30),
            Double(f64::NAN),
            Text(""),
            Text("\0"),
            Text("Z"),
            Text("a"),
            Text("é"),
        ];
        for pair in ascending.windows(2) {
            assert!(of([pair[0]]) < of([pair[1]]), "{pair:?}");
        }
        assert_eq!(of([Int(1), Int(0)]), of([Decimal(100, 2), Double(-0.0)]));
        assert_ne!(of([Text("ab"), Text("c")]), of([Text("a"), Text("bc")]));
    }
}
