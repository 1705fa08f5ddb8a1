//! A session with a PostgreSQL server.

use std::collections::{HashMap, HashSet};

use postgres_protocol::message::frontend;

use super::dialect::Postgres;
use super::exchange::{Parameters, Statement};
use super::settings::Settings;
use super::wire::Wire;
use super::{catalog, connect, write};
use crate::backend::link::{CONTENDED, LOCK_TIMEOUT};
use crate::backend::{Access, Dialect, Driver, Environment, Link, Scan, Write};
use crate::model::{
    Cancel, Column, ErrorKind, Field, ForeignKey, Interrupter, Result, Sink, Table, TableKind, TableName, Type, Value,
    failure,
};
use crate::spill::{Batches, Spool};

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

pub(super) struct PostgresLink {
    pub wire: Wire,
    pub cancel: Cancel,
    pub interrupter: Interrupter,
    /// Kept only within a transaction, so that neither a pooler nor a changed table can outdate them.
    pub prepared: HashMap<String, Statement>,
    pub in_transaction: bool,
    pub has_failed: bool,
    /// In a reading transaction: the tables and queries that are known to fit its snapshot.
    verified: Option<HashSet<String>>,
}

impl PostgresLink {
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
        // The server sends a query's rows with a tenth less work than those of a `COPY`.
        self.request("", &select, &Parameters::text(&[]), [true])?;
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
