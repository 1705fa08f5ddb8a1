//! Values as JSON, and JSON compared by value.

use std::fmt::Write;

use serde_json::Value as Json;

use super::{Number, Scalar, Value, find_name};

/// Appends `value` as JSON on one line. What JSON has no form for, such as NaN or a date, becomes a string.
pub fn write(out: &mut String, value: Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Text(text) => write_string(out, text),
        // Valid JSON has line breaks only between its tokens.
        Value::Json(text) if is_valid(text) => text.split(['\n', '\r']).for_each(|line| out.push_str(line)),
        Value::Json(text) => write_string(out, text),
        _ if matches!(value, Value::Bool(_)) || (value.is_number() && value.is_finite()) => {
            let _ = write!(out, "{value}");
        }
        _ => {
            let _ = write!(out, "\"{value}\"");
        }
    }
}

pub fn write_string(out: &mut String, text: &str) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&Json::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

pub fn write_object<'a>(out: &mut String, members: impl IntoIterator<Item = (&'a str, Value<'a>)>) {
    out.push('{');
    for (i, (name, value)) in members.into_iter().enumerate() {
        out.push_str(if i == 0 { "" } else { "," });
        write_string(out, name);
        out.push(':');
        write(out, value);
    }
    out.push('}');
}

pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> String {
    let mut out = String::new();
    write_object(&mut out, members);
    out
}

/// The part of a document that a path of member names leads to; NULL if there is none.
pub fn member(document: &str, path: &[&str]) -> Scalar {
    let root: Option<Json> = serde_json::from_str(document).ok();
    let found = path.iter().fold(root.as_ref(), |json, name| {
        let members = json?.as_object()?;
        members.values().nth(find_name(name, members.keys().map(String::as_str))?)
    });
    scalar(found.unwrap_or(&Json::Null))
}

pub fn scalar(json: &Json) -> Scalar {
    match json {
        Json::Null => Scalar::new(Value::Null),
        Json::Bool(flag) => Scalar::new(Value::Bool(*flag)),
        Json::String(text) => Scalar::new(text.as_str()),
        Json::Number(number) if let Some(number) = Number::parse(number.as_str()) => {
            Scalar::new(number.to_value(&mut String::new()))
        }
        other => Scalar::new(Value::Json(&other.to_string())),
    }
}

/// What [`scalar`] turns back into this value, or into its text.
pub fn of(value: Value) -> Json {
    let mut text = String::new();
    write(&mut text, value);
    serde_json::from_str(&text).unwrap_or(Json::String(text))
}

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok()
}

/// The same text for documents that differ only in layout, order of members or spelling of numbers.
pub fn canonical(text: &str) -> Option<String> {
    parse_normalized(text).map(|json| json.to_string())
}

pub fn same(left: &str, right: &str) -> bool {
    left == right || parse_normalized(left).is_some_and(|left| Some(left) == parse_normalized(right))
}

fn parse_normalized(text: &str) -> Option<Json> {
    let mut json = serde_json::from_str(text).ok()?;
    normalize(&mut json);
    Some(json)
}

fn normalize(json: &mut Json) {
    match json {
        Json::Number(number) => {
            if let Some(plain) = Number::parse(number.as_str()).and_then(|n| n.trimmed().to_string().parse().ok()) {
                *number = plain;
            }
        }
        Json::Array(items) => items.iter_mut().for_each(normalize),
        Json::Object(members) => {
            members.sort_keys();
            members.values_mut().for_each(normalize);
        }
        _ => {}
    }
}
