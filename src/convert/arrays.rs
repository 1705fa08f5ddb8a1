//! PostgreSQL's array literals to and from JSON, the form that lists have everywhere else.

use serde_json::Value as Json;

use super::conversion::{Fitted, Misfit, misfit};
use crate::model::{Type, Value, json};

pub(super) fn to_array<'a>(value: Value<'a>, out: &'a mut String) -> Fitted<'a> {
    let Some(text) = value.as_text() else { return misfit("is not an array") };
    match serde_json::from_str(text) {
        Ok(Json::Array(items)) => {
            out.clear();
            write_literal(&items, out);
            Ok(Value::Text(out))
        }
        _ => Ok(Value::Text(text)),
    }
}

fn write_literal(items: &[Json], out: &mut String) {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    out.push('{');
    for (i, item) in items.iter().enumerate() {
        out.push_str(if i == 0 { "" } else { "," });
        match item {
            Json::Null => out.push_str("NULL"),
            Json::Array(inner) => write_literal(inner, out),
            Json::String(text) => out.push_str(&quote(text)),
            other => out.push_str(&quote(&other.to_string())),
        }
    }
    out.push('}');
}

/// Elements other than numbers and booleans become strings, so that each comes back as it was.
pub(super) fn write_json(literal: &str, element: &Type, out: &mut String) -> Result<(), Box<Misfit>> {
    if !literal.starts_with('{') {
        return misfit("does not start at index 1, which JSON cannot say");
    }
    let mut chars = literal.chars().peekable();
    while let Some(first) = chars.next() {
        let mut item = String::new();
        match first {
            '{' => out.push('['),
            '}' => out.push(']'),
            ',' => out.push(','),
            '"' => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    item.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                json::write_string(out, &item);
            }
            _ => {
                item.push(first);
                item.extend(std::iter::from_fn(|| chars.next_if(|c| !matches!(c, ',' | '}'))));
                match element {
                    _ if item == "NULL" => out.push_str("null"),
                    Type::Bool => json::write(out, Value::Bool(item == "t")),
                    _ if element.is_number() && json::is_valid(&item) => out.push_str(&item),
                    _ => json::write_string(out, &item),
                }
            }
        }
    }
    Ok(())
}
