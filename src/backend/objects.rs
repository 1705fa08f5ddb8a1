//! JSON objects as rows.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::{Column, Error, Field, Notation, Number, Result, Storage, Type, Value, bail, failure};

/// Of a text file or a web service.
pub(super) const MAX_COLUMNS: usize = 10_000;

/// The names that some objects have, each of which is a column.
#[derive(Default)]
pub(super) struct Names {
    pub all: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    /// Most objects have their members in the same order.
    fn place(&self, name: &str, guess: usize) -> Option<usize> {
        if self.all.get(guess).is_some_and(|known| known == name) {
            Some(guess)
        } else {
            self.places.get(name).copied()
        }
    }

    fn add<'a>(&mut self, names: impl Iterator<Item = Cow<'a, str>>) -> Result<()> {
        for (i, name) in names.enumerate() {
            if self.place(&name, i).is_none() {
                self.places.insert(name.to_string(), self.all.len());
                self.all.push(name.into_owned());
            }
        }
        if self.all.len() > MAX_COLUMNS { Err(failure!("the rows have more than {MAX_COLUMNS} names")) } else { Ok(()) }
    }

    pub fn observe(&mut self, object: &str) -> Result<()> {
        self.add(members::<IgnoredAny>(object)?.into_iter().map(|(Name(name), _)| name))
    }

    /// Adds those of later objects.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.add(later.all.into_iter().map(Cow::Owned))
    }

    pub fn fields(&self, notation: &Notation) -> Vec<Field> {
        let storage = Storage::Document(Notation { point_by_default: true, ..notation.clone() });
        self.all.iter().map(|name| Field { storage: storage.clone(), ..Field::new(name, Type::Any) }).collect()
    }

    /// Adds an object that was observed to the columns, one for each name.
    pub fn push(&self, object: &str, columns: &mut [Column]) -> Result<()> {
        let (before, mut buffer) = (columns.first().map_or(0, Column::len), String::new());
        for (i, (Name(name), raw)) in members::<&RawValue>(object)?.into_iter().enumerate() {
            let column =
                &mut columns[self.place(&name, i).ok_or_else(|| failure!("the file changed while it was read"))?];
            if column.len() > before {
                bail!("\"{name}\" occurs twice in one object");
            }
            push(raw.get(), column, &mut buffer)?;
        }
        columns.iter_mut().filter(|column| column.len() == before).for_each(|column| column.push(Value::Null));
        Ok(())
    }
}

/// An object's members in their order.
struct Members<'a, V>(Vec<(Name<'a>, V)>);

/// Borrowed, unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

fn string(quoted: &str) -> serde_json::Result<Cow<'_, str>> {
    match quoted.get(1..quoted.len().saturating_sub(1)) {
        Some(inside) if !inside.contains('\\') => Ok(inside.into()),
        _ => serde_json::from_str::<String>(quoted).map(Cow::Owned),
    }
}

impl<'a, V: Deserialize<'a>> Visitor<'a> for Members<'a, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object for each row")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn members<'a, V: Deserialize<'a>>(row: &'a str) -> Result<Vec<(Name<'a>, V)>> {
    let mut deserializer = serde_json::Deserializer::from_str(row);
    let read = deserializer
        .deserialize_map(Members(Vec::with_capacity(16)))
        .and_then(|members| deserializer.end().map(|()| members.0));
    read.map_err(|error| Error::new(error.to_string().replace(" at line 1 column", " at column")))
}

fn push(raw: &str, column: &mut Column, buffer: &mut String) -> Result<()> {
    match raw.as_bytes()[0] {
        b'n' => column.push(Value::Null),
        b't' | b'f' => column.push(Value::Bool(raw == "true")),
        b'"' => column.push(Value::Text(&string(raw).map_err(|error| Error::new(error.to_string()))?)),
        b'{' | b'[' => column.push(Value::Json(raw)),
        _ => column.push(match (Number::parse_short(raw.as_bytes()), raw) {
            (_, "-0.0") => Value::Double(-0.0),
            (Some((units, scale)), _) => Value::exact(units.into(), scale, buffer),
            _ => {
                let number = Number::parse(raw).ok_or_else(|| failure!("the number {raw} is out of range"))?;
                let double = raw.parse().ok().map(Value::Double).filter(|_| raw.contains(['e', 'E']));
                double
                    .filter(|double| Number::of(*double) == Some(number.clone().trimmed()))
                    .unwrap_or_else(|| number.to_value(buffer))
            }
        }),
    }
    Ok(())
}
