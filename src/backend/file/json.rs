//! JSON: an array of objects, or one object after another.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::format::{Format, Kind, Source};
use super::streams::{MAX_RECORD_BYTES, not_text, read_error};
use crate::model::{
    Batch, Batcher, Column, Error, Field, Notation, Number, Result, Sink, Storage, Type, Value, bail, failure, json,
};
use crate::spill::Spool;

/// Past this, the objects' names are taken for data.
const MAX_COLUMNS: usize = 10_000;

pub(super) struct Json {
    source: Source,
    is_array: bool,
    columns: HashMap<String, usize>,
}

/// An object's members in their order, with their values not yet read.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

/// Borrowed, unless it has escapes.
struct Name<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Name<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        string(<&RawValue>::deserialize(deserializer)?.get()).map(Self).map_err(de::Error::custom)
    }
}

fn string(quoted: &str) -> serde_json::Result<Cow<'_, str>> {
    match quoted.get(1..quoted.len().saturating_sub(1)) {
        Some(inside) if !inside.contains('\\') => Ok(inside.into()),
        _ => serde_json::from_str::<String>(quoted).map(Cow::Owned),
    }
}

impl<'a> Visitor<'a> for Members<'a> {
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

fn members(row: &str) -> Result<Members<'_>> {
    let mut deserializer = serde_json::Deserializer::from_str(row);
    let read = deserializer
        .deserialize_map(Members(Vec::with_capacity(16)))
        .and_then(|members| deserializer.end().map(|()| members));
    read.map_err(|error| Error::new(error.to_string().replace(" at line 1 column", " at column")))
}

/// Hands on the elements of an array one by one.
struct Elements<'a>(&'a mut dyn FnMut(&str) -> bool);

impl<'a> Visitor<'a> for Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut elements: S) -> Result<(), S::Error> {
        while elements.next_element::<Box<RawValue>>()?.is_some_and(|element| (self.0)(element.get())) {}
        Ok(())
    }
}

fn syntax_error(error: serde_json::Error) -> Error {
    if error.is_eof() { failure!("the file is cut off: {error}") } else { Error::new(error.to_string()) }
}

impl Json {
    pub fn new(source: Source) -> Self {
        Self { is_array: source.kind == Kind::Json, source, columns: HashMap::new() }
    }

    /// Calls `visit` with the text of each row.
    fn each_row(&self, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let mut input = BufReader::with_capacity(256 << 10, self.source.text()?);
        if self.source.kind == Kind::JsonLines && !self.is_array {
            let mut line = Vec::new();
            for number in 1.. {
                line.clear();
                match input.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line).map_err(read_error)? {
                    0 => break,
                    MAX_RECORD_BYTES => bail!("line {number} is longer than {} MB", MAX_RECORD_BYTES >> 20),
                    _ if line.trim_ascii().is_empty() => {}
                    _ => visit(Value::utf8(line.trim_ascii()).ok_or_else(|| not_text(number))?)
                        .map_err(|error| error.context(format!("line {number}")))?,
                }
            }
            return Ok(());
        }
        let (mut deserializer, mut outcome, mut number) = (serde_json::Deserializer::from_reader(input), Ok(()), 0);
        let mut next = |row: &str| {
            number += 1;
            outcome = visit(row).map_err(|error| error.context(format!("row {number}")));
            outcome.is_ok()
        };
        let read = match self.is_array {
            true => deserializer.deserialize_seq(Elements(&mut next)).and_then(|()| deserializer.end()),
            false => deserializer
                .into_iter::<Box<RawValue>>()
                .map(|row| row.map(|row| next(row.get())))
                .find(|more| !matches!(more, Ok(true)))
                .transpose()
                .map(drop),
        };
        outcome.and(read.map_err(syntax_error))
    }

    fn write_batch(&self, fields: &[Field], batch: &Batch, is_first: &mut bool) -> String {
        let mut out = String::new();
        for row in 0..batch.rows {
            if self.is_array {
                out.push_str(if std::mem::take(is_first) { "\n  " } else { ",\n  " });
            }
            match batch.get(row, fields.len()) {
                Value::Text(original) => out.push_str(original),
                _ => json::write_object(&mut out, fields.iter().map(|field| field.name.as_str()).zip(batch.row(row))),
            }
            out.push_str(if self.is_array { "" } else { "\n" });
        }
        out
    }
}

fn push(raw: &str, column: &mut Column, buffer: &mut String) -> Result<()> {
    match raw.as_bytes()[0] {
        b'n' => column.push(Value::Null),
        b't' | b'f' => column.push(Value::Bool(raw == "true")),
        b'"' => column.push(Value::Text(&string(raw).map_err(syntax_error)?)),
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

impl Format for Json {
    /// Any row may bring a new name, so this reads the whole file.
    fn open(&mut self) -> Result<Vec<Field>> {
        let mut bytes = BufReader::new(self.source.text()?).bytes();
        let first =
            bytes.find(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace)).transpose().map_err(read_error)?;
        self.is_array = first.map_or(self.is_array, |first| first == b'[');
        let (mut names, mut columns) = (Vec::<String>::new(), HashMap::new());
        if first.is_some() {
            self.each_row(&mut |row| {
                for (i, (Name(name), _)) in members(row)?.0.into_iter().enumerate() {
                    if names.get(i).is_none_or(|known| *known != name) && !columns.contains_key(&*name) {
                        columns.insert(name.to_string(), names.len());
                        names.push(name.into_owned());
                    }
                }
                if names.len() > MAX_COLUMNS {
                    Err(failure!("the rows have more than {MAX_COLUMNS} names"))
                } else {
                    Ok(())
                }
            })?;
        } else if self.source.kind == Kind::Json {
            bail!("the file holds no JSON");
        }
        self.columns = columns;
        let storage = Storage::Document(Notation { point_by_default: true, ..self.source.options.notation.clone() });
        Ok(names.into_iter().map(|name| Field { storage: storage.clone(), ..Field::new(name, Type::Any) }).collect())
    }

    fn read(&mut self, originals: bool, sink: Sink) -> Result<()> {
        let width = self.columns.len();
        let mut names = vec![""; width];
        self.columns.iter().for_each(|(name, i)| names[*i] = name);
        let (mut batcher, mut buffer, mut refusal) =
            (Batcher::new(width + usize::from(originals)), String::new(), None);
        let mut read_row = |row: &str| {
            let before = batcher.columns.first().map_or(0, |column| column.len());
            for (i, (Name(name), raw)) in members(row)?.0.into_iter().enumerate() {
                let known = if names.get(i) == Some(&&*name) { Some(i) } else { self.columns.get(&*name).copied() };
                let column =
                    &mut batcher.columns[known.ok_or_else(|| failure!("the file changed while it was read"))?];
                if column.len() > before {
                    bail!("\"{name}\" occurs twice in one object");
                }
                push(raw.get(), column, &mut buffer)?;
            }
            if originals {
                batcher.columns[width].push(Value::Text(row));
            }
            batcher
                .columns
                .iter_mut()
                .filter(|column| column.len() == before)
                .for_each(|column| column.push(Value::Null));
            batcher.end_row().map_or(Ok(()), &mut *sink).inspect_err(|error| refusal = Some(error.clone()))
        };
        let outcome = if width == 0 { Ok(()) } else { self.each_row(&mut read_row) };
        refusal.map_or(outcome, Err)?;
        batcher.finish().map_or(Ok(()), sink)
    }

    fn write(&mut self, fields: &[Field], rows: &Spool, to: &Path) -> Result<()> {
        let (bracket, mut is_first) = (|text: &str| self.is_array.then(|| Ok(text.to_owned())), true);
        let body = rows.batches().map(|batch| Ok(self.write_batch(fields, &batch?, &mut is_first)));
        self.source.write_text(to, bracket("[").into_iter().chain(body).chain(bracket("\n]\n")))
    }
}
