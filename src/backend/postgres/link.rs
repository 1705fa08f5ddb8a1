//! A session with a PostgreSQL server.

use std::collections::{HashMap, HashSet};

use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use super::dialect::{Postgres, built_in};
use super::settings::Settings;
use super::wire::{Reader, Wire, server_error};
use super::{catalog, codec, connect, write};
use crate::backend::link::{CONTENDED, LOCK_TIMEOUT};
use crate::backend::{Access, Dialect, Driver, Environment, Link, Scan, Write};
use crate::model::{
    Batcher, Cancel, Column, ErrorKind, Field, ForeignKey, Interrupter, Result, Sink, Table, TableKind, TableName,
    Type, Value, failure,
};
use crate::spill::{Batches, Spool};

/// The signature, flags and extension length with which a binary `COPY` starts.
pub(super) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const COPY_TRAILER: &[u8] = b"\xff\xff";
/// Statements that one transaction keeps prepared.
const MAX_PREPARED: usize = 100;

pub struct PostgresDriver {
    settings: Settings,
    cancel: Cancel,
}

impl PostgresDriver {
    pub fn new(url: &str, environment: &Environment) -> Result<Self> {
        Ok(Self { settings: Settings::new(url)?, cancel: environment.cancel.clone() })
    }
}

impl Driver for PostgresDriver {
    fn dialect(&self) -> &'static dyn Dialect {
        &Postgres
    }

    fn location(&self) -> String {
        self.settings.url.without_secrets()
    }

    fn identity(&self) -> String {
        self.settings.url.identity()
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        let (wire, key) = connect::connect(&self.settings)
            .map_err(|error| error.context(format!("cannot connect to {}", self.location())))?;
        let settings = self.settings.clone();
        let interrupter = self.cancel.watch(move || connect::cancel(&settings, key));
        let mut link = PostgresLink {
            wire,
            interrupter,
            cancel: self.cancel.clone(),
            prepared: HashMap::new(),
            in_transaction: false,
            has_failed: false,
            verified: None,
        };
        // No value's text may depend on the server's settings, and a scan should start at the table's start.
        let setup = format!(
            "set timezone = 'UTC'; set datestyle = 'ISO, MDY'; set intervalstyle = postgres; set extra_float_digits = 3;
            set bytea_output = hex; set standard_conforming_strings = on; set synchronize_seqscans = off; set jit = off;
            select set_config('lock_timeout', '{}s', false) where current_setting('lock_timeout') = '0'",
            LOCK_TIMEOUT.as_secs()
        );
        link.execute(&setup, &[])?;
        Ok(Box::new(link))
    }
}

/// A column of a result, as the server describes it.
#[derive(Clone)]
pub(super) struct Described {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

#[derive(Clone)]
struct Statement {
    /// Empty if it has to be parsed again for each run.
    name: String,
    columns: Vec<Described>,
}

pub(super) struct PostgresLink {
    pub wire: Wire,
    pub cancel: Cancel,
    interrupter: Interrupter,
    /// Kept only within a transaction, so that neither a pooler nor a changed table can outdate them.
    prepared: HashMap<String, Statement>,
    in_transaction: bool,
    has_failed: bool,
    /// In a reading transaction: the tables and queries that are known to fit its snapshot.
    verified: Option<HashSet<String>>,
}

/// The parameters of a statement: all in text, or all in binary.
pub(super) struct Parameters {
    pub binary: bool,
    pub values: Vec<Option<Vec<u8>>>,
}

impl Parameters {
    fn text(values: &[Value]) -> Self {
        let spell = |value: &Value| match value {
            Value::Null => None,
            Value::Bytes(_) => Some(format!("\\x{value}").into_bytes()),
            _ => Some(value.to_string().into_bytes()),
        };
        Self { binary: false, values: values.iter().map(spell).collect() }
    }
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

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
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

    fn close_prepared(&mut self) -> Result<()> {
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
        let out = &mut self.wire.out;
        if statement.name.is_empty() {
            frontend::parse("", sql, [], out)?;
        }
        let put = |value: &Option<Vec<u8>>, out: &mut bytes::BytesMut| {
            out.extend_from_slice(value.as_deref().unwrap_or_default());
            Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
        };
        let formats = types.iter().map(|ty| i16::from(*ty != Type::Other));
        if frontend::bind("", &statement.name, [parameters.binary.into()], &parameters.values, put, formats, out)
            .is_err()
        {
            out.clear();
            return Err(failure!("the statement's parameters are too large"));
        }
        frontend::execute("", 0, out)?;
        frontend::sync(out);
        self.read_rows(&types, sink)
    }

    fn read_rows(&mut self, types: &[Type], sink: Sink) -> Result<usize> {
        let (mut batcher, mut buffer, mut is_first) = (Batcher::new(types.len()), String::new(), true);
        let rows = self.finish(|tag, mut body| {
            if tag == b'd' && std::mem::take(&mut is_first) {
                Reader(body).bytes(COPY_HEADER.len())?;
                body = &body[COPY_HEADER.len()..];
            }
            if !matches!(tag, b'd' | b'D') || body == COPY_TRAILER {
                return Ok(());
            }
            codec::decode_row(body, types, &mut batcher.columns, &mut buffer)?;
            batcher.end_row().map_or(Ok(()), &mut *sink)
        })?;
        batcher.finish().map_or(Ok(()), sink)?;
        Ok(rows)
    }

    /// A table that was truncated or rewritten after the snapshot was taken looks empty in it.
    fn verify_snapshot(&mut self, read: &str) -> Result<()> {
        if self.verified.as_mut().is_some_and(|verified| verified.insert(read.into())) {
            let rewritten = catalog::rewritten_since_snapshot(self)?;
            let error = |name| failure!("another client emptied or rewrote {name} while it was read");
            rewritten.map_or(Ok(()), |name| Err(error(name).with_hint(CONTENDED).of_kind(ErrorKind::Replan)))?;
        }
        Ok(())
    }

    fn end(&mut self, how: &str) -> Result<()> {
        self.verified = None;
        self.close_prepared()?;
        self.execute(how, &[])
    }
}

/// The server would cut a longer name short, and the next run would not know it again.
fn check_name(name: &str) -> Result<()> {
    match name.len() {
        ..64 => Ok(()),
        _ => {
            Err(failure!("the name \"{name}\" is longer than PostgreSQL's 63 bytes").with_hint("give it a shorter one"))
        }
    }
}

fn without_nul(sql: &str) -> Result<&str> {
    if sql.contains('\0') { Err(failure!("PostgreSQL cannot take text that holds NUL")) } else { Ok(sql) }
}

/// The expression that hands a column to us in the format of its field's type.
pub(super) fn as_read(field: &Field, column: String) -> String {
    match &field.ty {
        // Unlike a cast to text, this gives what the type itself prints.
        _ if field.opaque => format!("case when num_nulls({column}) = 0 then format('%s', {column}) end"),
        Type::Decimal { .. } if field.type_name() == "money" => format!("{column}::numeric"),
        _ => column,
    }
}

impl Drop for PostgresLink {
    fn drop(&mut self) {
        frontend::terminate(&mut self.wire.out);
        let _ = self.wire.flush();
    }
}

impl Link for PostgresLink {
    fn dialect(&self) -> &'static dyn Dialect {
        &Postgres
    }

    fn is_broken(&self) -> bool {
        self.wire.broken
    }

    fn schemas(&mut self) -> Result<Vec<String>> {
        catalog::schemas(self)
    }

    fn tables(&mut self, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        catalog::tables(self, schema)
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(self, name)
    }

    fn referrers(&mut self, table: &TableName) -> Result<Vec<ForeignKey>> {
        catalog::foreign_keys(self, "confrelid", table)
    }

    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()> {
        let select = scan.sql(&Postgres, |_, field, column| as_read(field, column));
        self.send(&format!("copy ({select}) to stdout (format binary)"))?;
        self.read_rows(&scan.fields().into_iter().map(|field| field.ty).collect::<Vec<_>>(), sink)?;
        self.verify_snapshot(&Postgres.table(&scan.table.name))
    }

    fn query_fields(&mut self, sql: &str, _parameters: &[Value]) -> Result<Vec<Field>> {
        let columns = self.prepare(sql)?.columns;
        catalog::result_fields(self, &columns)
    }

    fn query(&mut self, sql: &str, parameters: &[Value], sink: Sink) -> Result<()> {
        self.run(sql, &Parameters::text(parameters), sink).map(drop)
    }

    fn query_as(&mut self, sql: &str, parameters: &[Value], _fields: &[Field], sink: Sink) -> Result<()> {
        self.query(sql, parameters, sink).and_then(|()| self.verify_snapshot(sql))
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<()> {
        if !parameters.is_empty() {
            return self.query(sql, parameters, &mut |_| Ok(()));
        }
        self.send(sql)?;
        self.finish(|_, _| Ok(())).map(drop)
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        let mode = if access == Access::Read { "repeatable read, read only" } else { "read committed" };
        self.end(&format!("begin isolation level {mode}"))?;
        self.verified = (access == Access::Read).then(HashSet::new);
        Ok(())
    }

    /// Other writers wait until the commit; readers do not.
    fn guard(&mut self, table: &Table, _key_is_unique: bool) -> Result<()> {
        let name = Postgres.table(&table.name);
        let may_lock = (self as &mut dyn Link)
            .fetch("select has_table_privilege($1, 'update, delete, truncate')", &[Value::Text(&name)])?;
        // Who may only insert cannot lock, and cannot overwrite anything either.
        if may_lock.get(0, 0).is_true() {
            self.execute(&format!("lock table {name} in share row exclusive mode"), &[])
        } else {
            Ok(())
        }
    }

    fn claim(&mut self, number: i64) -> Result<()> {
        self.execute(&format!("select pg_advisory_xact_lock({number})"), &[])
    }

    fn pin_snapshot(&mut self) -> Result<()> {
        self.execute("select 1", &[])
    }

    /// The server notices within 40 seconds that this machine is gone.
    fn try_hold(&mut self, number: i64) -> Result<bool> {
        let sql = "select pg_try_advisory_lock($1), set_config('tcp_keepalives_idle', '25', false), set_config('tcp_user_timeout', '40000', false),
            set_config('tcp_keepalives_interval', '5', false), set_config('tcp_keepalives_count', '3', false)";
        Ok((self as &mut dyn Link).fetch(sql, &[Value::Int(number)])?.get(0, 0).is_true())
    }

    fn release(&mut self, number: i64) -> Result<()> {
        self.execute(&format!("select pg_advisory_unlock({number})"), &[])
    }

    /// The server answers the commit of a failed transaction with a rollback, and no error.
    fn commit(&mut self) -> Result<()> {
        if self.has_failed {
            return Err(failure!("a statement of the transaction had failed, so it was rolled back"));
        }
        self.end("commit")
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("rollback")
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        table.names().chain([table.name.name.as_str()]).try_for_each(check_name)?;
        let fields = table.fields.iter().map(|field| catalog::provide_type(self, field)).collect::<Result<_>>()?;
        self.execute(&Postgres.create_table(&Table { fields, ..table.clone() }), &[])
    }

    fn add_column(&mut self, table: &TableName, field: &Field) -> Result<()> {
        check_name(&field.name)?;
        let field = catalog::provide_type(self, field)?;
        self.execute(&Postgres.add_column(table, &field), &[])
    }

    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize> {
        write::write(self, write, rows)
    }

    fn load(&mut self, write: &Write, batches: Batches) -> Result<usize> {
        if write::can_copy(write) {
            write::copy(self, write, batches)
        } else {
            write::write(self, write, &Spool::collect(batches)?)
        }
    }

    fn insert_returning(&mut self, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
        write::insert_returning(self, write, rows, returned)
    }

    fn normalize(&mut self, field: &Field, values: &Column) -> Result<Column> {
        write::normalize(self, field, values)
    }

    fn advance_sequence(&mut self, table: &Table, column: usize) -> Result<()> {
        write::advance_sequence(self, table, column)
    }
}
