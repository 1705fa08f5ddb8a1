//! Sends statements over a link, and reads their answers.

use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use super::codec;
use super::dialect::built_in;
use super::link::PostgresLink;
use super::wire::{Reader, server_error};
use crate::model::{Batcher, Result, Sink, Type, Value, failure};

/// Statements that one transaction keeps prepared.
const MAX_PREPARED: usize = 100;

/// A column of a result, as the server describes it.
#[derive(Clone)]
pub(super) struct Described {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

#[derive(Clone)]
pub(super) struct Statement {
    /// Empty if it has to be parsed again for each run.
    name: String,
    pub columns: Vec<Described>,
}

/// The parameters of a statement: all in text, or all in binary.
pub(super) struct Parameters {
    pub binary: bool,
    pub values: Vec<Option<Vec<u8>>>,
}

impl Parameters {
    pub fn text(values: &[Value]) -> Self {
        let spell = |value: &Value| match value {
            Value::Null => None,
            Value::Bytes(_) => Some(format!("\\x{value}").into_bytes()),
            _ => Some(value.to_string().into_bytes()),
        };
        Self { binary: false, values: values.iter().map(spell).collect() }
    }
}

fn without_nul(sql: &str) -> Result<&str> {
    if sql.contains('\0') { Err(failure!("PostgreSQL cannot take text that holds NUL")) } else { Ok(sql) }
}

impl PostgresLink {
    /// Sends what is waiting and reads the answer to its end, even after an error. Returns the number of rows.
    pub fn finish(&mut self, mut on_message: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<usize> {
        self.wire.flush()?;
        let (mut outcome, mut rows) = (Ok(()), 0);
        loop {
            let (tag, body) = match self.wire.next() {
                Ok(message) => message,
                Err(lost) => return outcome.and(Err(lost)),
            };
            match tag {
                b'Z' => {
                    (self.in_transaction, self.has_failed) = (body != b"I", body == b"E");
                    return outcome.map(|()| rows);
                }
                b'E' => outcome = outcome.and(Err(server_error(body))),
                b'C' => {
                    rows = Reader(body).string()?.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
                }
                b'G' => {
                    frontend::copy_fail("syncql has no data for COPY FROM STDIN", &mut self.wire.out)?;
                    self.wire.flush()?;
                }
                _ if outcome.is_ok() => {
                    outcome = on_message(tag, body);
                    if outcome.is_err() {
                        (self.interrupter)();
                    }
                }
                _ => {}
            }
        }
    }

    pub fn send(&mut self, sql: &str) -> Result<()> {
        Ok(frontend::query(without_nul(sql)?, &mut self.wire.out)?)
    }

    pub fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql).filter(|_| self.in_transaction) {
            return Ok(statement.clone());
        }
        if !self.in_transaction || self.prepared.len() == MAX_PREPARED {
            self.close_prepared()?;
        }
        let name = if self.in_transaction { format!("syncql_{}", self.prepared.len()) } else { String::new() };
        frontend::parse(&name, without_nul(sql)?, [], &mut self.wire.out)?;
        frontend::describe(b'S', &name, &mut self.wire.out)?;
        frontend::sync(&mut self.wire.out);
        let mut columns = Vec::new();
        self.finish(|tag, body| {
            let mut reader = Reader(body);
            for _ in 0..if tag == b'T' { reader.i16()? } else { 0 } {
                let (name, _table_and_column) = (reader.string()?, reader.bytes(6)?);
                let (oid, _size, modifier, _format) =
                    (reader.i32()? as u32, reader.i16()?, reader.i32()?, reader.i16()?);
                columns.push(Described { name, oid, modifier });
            }
            Ok(())
        })?;
        let statement = Statement { name, columns };
        if self.in_transaction {
            self.prepared.insert(sql.into(), statement.clone());
        }
        Ok(statement)
    }

    pub fn close_prepared(&mut self) -> Result<()> {
        Ok(self
            .prepared
            .drain()
            .try_for_each(|(_, statement)| frontend::close(b'S', &statement.name, &mut self.wire.out))?)
    }

    /// Runs one statement. What is not of a built-in type comes as text.
    pub fn run(&mut self, sql: &str, parameters: &Parameters, sink: Sink) -> Result<usize> {
        let statement = self.prepare(sql)?;
        let types: Vec<_> = statement
            .columns
            .iter()
            .map(|column| built_in(column.oid, column.modifier).unwrap_or(Type::Other))
            .collect();
        self.request(&statement.name, sql, parameters, types.iter().map(|ty| *ty != Type::Other))?;
        self.read_rows(&types, sink)
    }

    /// Asks for a run of the statement with this name or, if that is empty, of `sql`.
    /// `are_binary` says it of each column of the result, or once for all.
    pub fn request(
        &mut self,
        name: &str,
        sql: &str,
        parameters: &Parameters,
        are_binary: impl IntoIterator<Item = bool>,
    ) -> Result<()> {
        let out = &mut self.wire.out;
        if name.is_empty() {
            frontend::parse("", without_nul(sql)?, [], out)?;
        }
        let put = |value: &Option<Vec<u8>>, out: &mut bytes::BytesMut| {
            out.extend_from_slice(value.as_deref().unwrap_or_default());
            Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
        };
        let formats = are_binary.into_iter().map(i16::from);
        if frontend::bind("", name, [parameters.binary.into()], &parameters.values, put, formats, out).is_err() {
            out.clear();
            return Err(failure!("the statement's parameters are too large"));
        }
        frontend::execute("", 0, out)?;
        frontend::sync(out);
        Ok(())
    }

    pub fn read_rows(&mut self, types: &[Type], sink: Sink) -> Result<usize> {
        let (mut batcher, mut buffer) = (Batcher::new(types.len()), String::new());
        let rows = self.finish(|tag, body| {
            if tag != b'D' {
                return Ok(());
            }
            codec::decode_row(body, types, &mut batcher.columns, &mut buffer)?;
            batcher.end_row().map_or(Ok(()), &mut *sink)
        })?;
        batcher.finish().map_or(Ok(()), sink)?;
        Ok(rows)
    }
}
