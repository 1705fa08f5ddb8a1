//! Conversions to text, bytes, booleans, UUIDs, labels and JSON.

use std::fmt::Write;

use super::arrays;
use super::conversion::{Conversion, Fitted, misfit};
use crate::model::{Length, Storage, Type, Value, json};

pub(super) fn parse_true_or_false(text: &str) -> Option<bool> {
    let is = |word: &str| text.trim().eq_ignore_ascii_case(word);
    is("true").then_some(true).or(is("false").then_some(false))
}

#[inline(always)]
pub(super) fn quick_bool(value: Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(flag),
        Value::Int(n @ (0 | 1)) => Some(n == 1),
        Value::Text(text @ ("true" | "false")) => Some(text.len() == 4),
        _ => None,
    }
}

pub(super) fn to_bool(value: Value) -> Fitted<'static> {
    Ok(Value::Bool(match value.to_string().trim().to_lowercase().as_str() {
        _ if matches!(value, Value::Bytes(_)) => return misfit("is not a boolean"),
        "true" | "t" | "yes" | "y" | "1" | "1.0" => true,
        "false" | "f" | "no" | "n" | "0" | "0.0" => false,
        _ => return misfit("is not a boolean"),
    }))
}

#[inline]
pub(super) fn to_text<'a>(
    conversion: &Conversion,
    value: Value<'a>,
    length: Length,
    out: &'a mut String,
) -> Fitted<'a> {
    let mut text = match value {
        Value::Text(text) | Value::Json(text) => text,
        Value::Bytes(bytes) if conversion.to.storage.notation().is_none() => match str::from_utf8(bytes) {
            Ok(text) => text,
            Err(_) => return misfit("is bytes, not UTF-8 text"),
        },
        _ => {
            out.clear();
            let _ = write!(out, "{value}");
            // A spreadsheet has only doubles, and shows a whole one without its point.
            let whole = matches!((value, &conversion.from.storage), (Value::Double(_), Storage::Sheet(_)));
            out.strip_suffix(".0").filter(|_| whole).unwrap_or(out)
        }
    };
    if let Length::Fixed(_) = length {
        text = text.trim_end_matches(' ');
    }
    match length {
        Length::AtMost(n) | Length::Fixed(n) if text.len() > n as usize && text.chars().count() > n as usize => {
            misfit(format!("is longer than {n} characters"))
        }
        Length::AtMostBytes(n) if text.len() > n as usize => misfit(format!("is longer than {n} bytes")),
        _ => Ok(Value::Text(text)),
    }
}

pub(super) fn to_bytes<'a>(
    conversion: &Conversion,
    value: Value<'a>,
    length: Length,
    out: &'a mut Vec<u8>,
) -> Fitted<'a> {
    out.clear();
    match value {
        Value::Bytes(bytes) => out.extend(bytes),
        Value::Text(text)
            if conversion.from.ty == Type::Uuid
                && let Some(bytes) = parse_uuid(text) =>
        {
            out.extend(bytes)
        }
        Value::Text(text) if conversion.notation().is_some() => {
            *out = hex::decode(text.strip_prefix("\\x").unwrap_or(text)).or_else(|_| misfit("is not hexadecimal"))?;
        }
        Value::Text(text) | Value::Json(text) => out.extend(text.as_bytes()),
        _ => return misfit("is not bytes"),
    }
    match length {
        Length::AtMost(n) | Length::AtMostBytes(n) | Length::Fixed(n) if out.len() > n as usize => {
            return misfit(format!("is longer than {n} bytes"));
        }
        Length::Fixed(n) => out.resize(n as usize, 0),
        _ => {}
    }
    Ok(Value::Bytes(out))
}

pub fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let mut digits = text.trim().trim_start_matches('{').trim_end_matches('}').chars().filter(|c| *c != '-');
    let mut bytes = [0; 16];
    for byte in &mut bytes {
        *byte = (digits.next()?.to_digit(16)? * 16 + digits.next()?.to_digit(16)?) as u8;
    }
    digits.next().is_none().then_some(bytes)
}

pub fn format_uuid<'a>(bytes: &[u8], out: &'a mut String) -> &'a str {
    out.clear();
    for (i, byte) in bytes.iter().enumerate() {
        if matches!(i, 4 | 6 | 8 | 10) {
            out.push('-');
        }
        out.extend([byte >> 4, byte & 15].map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
    }
    out
}

pub(super) fn to_uuid<'a>(value: Value, out: &'a mut String) -> Fitted<'a> {
    match value {
        Value::Text(text) if let Some(bytes) = parse_uuid(text) => Ok(Value::Text(format_uuid(&bytes, out))),
        Value::Bytes(bytes) if bytes.len() == 16 => Ok(Value::Text(format_uuid(bytes, out))),
        _ => misfit("is not a UUID"),
    }
}

pub(super) fn to_json<'a>(conversion: &Conversion, value: Value<'a>, out: &'a mut String) -> Fitted<'a> {
    out.clear();
    let from = &conversion.from;
    // In a document, a string is a JSON string. Elsewhere text spells out JSON.
    let is_string = matches!(from.storage, Storage::Document(_)) || matches!(from.ty, Type::Uuid | Type::Enum(_));
    match (value, &from.ty) {
        (Value::Text(text), Type::Array(element)) => arrays::write_json(text, element, out)?,
        (Value::Json(text), _) => return Ok(Value::Json(text)),
        (Value::Text(text), _) if !is_string => {
            return if json::is_valid(text) { Ok(Value::Json(text)) } else { misfit("is not JSON") };
        }
        _ => json::write(out, value),
    }
    Ok(Value::Json(out))
}

pub(super) fn to_label<'a>(value: Value, labels: &'a [String]) -> Fitted<'a> {
    let text = value.to_string();
    match labels.iter().find(|label| **label == text) {
        Some(label) => Ok(Value::Text(label)),
        None => misfit("is none of the column's labels"),
    }
}

pub(super) fn to_labels<'a>(value: Value, labels: &[String], out: &'a mut String) -> Fitted<'a> {
    let text = value.to_string();
    let chosen: Vec<_> = text.split(',').filter(|label| !label.is_empty()).collect();
    chosen.iter().try_for_each(|label| to_label(Value::Text(label), labels).map(drop))?;
    *out = labels.iter().map(String::as_str).filter(|label| chosen.contains(label)).collect::<Vec<_>>().join(",");
    Ok(Value::Text(out))
}
