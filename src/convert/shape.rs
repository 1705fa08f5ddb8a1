//! The common structure of JSON values, as a DuckDB type.

use serde_json::Value as Json;

use crate::model::{Number, Value};

/// Past this, an object's names are taken for data, as in a map.
const MAX_MEMBERS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Unknown,
    Bool,
    Int,
    /// Integers, some of which a double would round.
    LongInt,
    Double,
    Text,
    List(Box<Shape>),
    Object(Vec<(String, Shape)>),
    /// No one type holds the values, so they stay JSON.
    Mixed,
}

impl Shape {
    pub fn observe(&mut self, value: Value, text_is_json: bool) {
        let text = match value {
            _ if *self == Self::Mixed => return,
            Value::Json(text) => Some(text),
            Value::Text(text) => text_is_json.then_some(text),
            _ => None,
        };
        match text.and_then(|text| serde_json::from_str(text).ok()) {
            Some(json) => self.merge(&json),
            None => *self = Self::Mixed,
        }
    }

    fn merge(&mut self, json: &Json) {
        if *self == Self::Unknown {
            *self = match json {
                Json::Null => Self::Unknown,
                Json::Bool(_) => Self::Bool,
                Json::Number(_) => Self::Int,
                Json::String(_) => Self::Text,
                Json::Array(_) => Self::List(Box::new(Self::Unknown)),
                Json::Object(_) => Self::Object(Vec::new()),
            };
        }
        match (&mut *self, json) {
            (_, Json::Null) | (Self::Bool, Json::Bool(_)) | (Self::Text, Json::String(_)) => {}
            (Self::Int | Self::LongInt | Self::Double, Json::Number(number)) => {
                let double = number.as_f64().and_then(|x| Number::of(Value::Double(x)));
                let is_double = double == Number::parse(number.as_str()).map(Number::trimmed);
                match (&*self, number.is_i64(), is_double) {
                    (_, true, true) => {}
                    (Self::Int | Self::LongInt, true, false) => *self = Self::LongInt,
                    (Self::Int | Self::Double, false, true) => *self = Self::Double,
                    _ => *self = Self::Mixed,
                }
            }
            (Self::List(element), Json::Array(items)) => items.iter().for_each(|item| element.merge(item)),
            (Self::Object(known), Json::Object(members)) => {
                for (name, member) in members {
                    let found = known.iter().position(|(other, _)| other.eq_ignore_ascii_case(name));
                    if name.is_empty() || known.len() > MAX_MEMBERS || found.is_some_and(|i| known[i].0 != *name) {
                        *self = Self::Mixed;
                        return;
                    }
                    let index = found.unwrap_or_else(|| {
                        known.push((name.clone(), Self::Unknown));
                        known.len() - 1
                    });
                    known[index].1.merge(member);
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    pub fn nested_type(&self) -> Option<String> {
        matches!(self, Self::List(_) | Self::Object(_)).then(|| self.type_name())
    }

    fn type_name(&self) -> String {
        match self {
            Self::Bool => "BOOLEAN".into(),
            Self::Int | Self::LongInt => "BIGINT".into(),
            Self::Double => "DOUBLE".into(),
            Self::Text | Self::Unknown => "VARCHAR".into(),
            Self::List(element) => format!("{}[]", element.type_name()),
            Self::Object(members) if !members.is_empty() => {
                let member =
                    |(name, shape): &(String, Self)| format!("\"{}\" {}", name.replace('"', "\"\""), shape.type_name());
                format!("STRUCT({})", members.iter().map(member).collect::<Vec<_>>().join(", "))
            }
            Self::Object(_) | Self::Mixed => "JSON".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_is_rounded_whichever_comes_first() {
        for (list, type_name) in [
            ("[1, 1.5]", "DOUBLE[]"),
            ("[1, 9007199254740993, 2]", "BIGINT[]"),
            ("[9007199254740993, 1.5]", "JSON[]"),
            ("[1.5, 9007199254740993]", "JSON[]"),
        ] {
            let mut shape = Shape::Unknown;
            shape.observe(Value::Json(list), false);
            assert_eq!(shape.nested_type().as_deref(), Some(type_name), "{list}");
        }
    }
}
