//! A session with a MySQL or MariaDB server.

use mysql::Conn;
use mysql::prelude::Queryable;

use super::dialect::{Mysql, as_read};
use super::interrupt::Waits;
use super::{catalog, read, write};
use crate::backend::link::LOCK_TIMEOUT;
use crate::backend::{Access, Dialect, Link, Scan, Write};
use crate::model::{
    Cancel, Column, Field, ForeignKey, Interrupter, Result, Sink, Table, TableKind, TableName, Value, bail,
};
use crate::spill::Spool;

pub(super) struct MysqlLink {
    connection: Conn,
    pub cancel: Cancel,
    pub interrupter: Interrupter,
    waits: Waits,
    pub max_packet: usize,
    pub is_mariadb: bool,
    /// Whether the bulk protocol works; None until it has been tried.
    pub takes_bulk: Option<bool>,
    /// Whether the server refuses to write a row that changed after the transaction's snapshot.
    detects_conflicts: bool,
    /// The tables that this transaction reads with locks.
    locked: Vec<TableName>,
    claims: Vec<i64>,
    broken: bool,
}

impl MysqlLink {
    pub fn new(mut connection: Conn, cancel: &Cancel, interrupter: Interrupter, waits: Waits) -> Result<Self> {
        let (max_packet, version): (usize, String) =
            connection.query_first("select @@max_allowed_packet, version()")?.unwrap_or_default();
        let is_mariadb = version.contains("MariaDB");
        Ok(Self {
            detects_conflicts: connection.query_drop("set innodb_snapshot_isolation = on").is_ok(),
            connection,
            cancel: cancel.clone(),
            interrupter,
            waits,
            max_packet,
            is_mariadb,
            takes_bulk: (!is_mariadb).then_some(false),
            locked: Vec::new(),
            claims: Vec::new(),
            broken: false,
        })
    }

    /// Calls the library, and notes if that lost the connection.
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Conn) -> mysql::Result<T>) -> Result<T> {
        let outcome = work(&mut self.connection);
        self.broken |= outcome.as_ref().is_err_and(mysql::Error::is_connectivity_error);
        Ok(outcome?)
    }

    fn lock(&mut self, number: i64, seconds: u64) -> Result<bool> {
        let sql = format!("select get_lock({}, {seconds})", lock_name(number));
        Ok(self.call(|connection| connection.query_first::<Option<u8>, _>(sql))? == Some(Some(1)))
    }

    fn end(&mut self, how: &str) -> Result<()> {
        self.locked.clear();
        let release: String =
            self.claims.drain(..).map(|number| format!("; do release_lock({})", lock_name(number))).collect();
        self.run(&format!("{how}{release}")).map(drop)
    }

    /// Runs statements and returns the rows that they touched. An error in any of them is returned.
    pub fn run(&mut self, sql: &str) -> Result<usize> {
        let run = |connection: &mut Conn| {
            let (mut results, mut touched) = (connection.query_iter(sql)?, 0);
            while let Some(mut result) = results.iter() {
                touched += result.affected_rows() as usize;
                result.try_for_each(|row| row.map(drop))?;
            }
            Ok(touched)
        };
        self.waits.clone().around(|| self.call(run))
    }
}

/// Locks are the server's, not one database's.
fn lock_name(number: i64) -> String {
    format!("concat('syncql ', md5(concat_ws(' ', database(), {number})))")
}

impl Link for MysqlLink {
    fn dialect(&self) -> &'static dyn Dialect {
        &Mysql
    }

    fn is_broken(&self) -> bool {
        self.broken
    }

    fn schemas(&mut self) -> Result<Vec<String>> {
        catalog::schemas(self)
    }

    fn tables(&mut self, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        catalog::tables(self, schema)
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let is_mariadb = self.is_mariadb;
        catalog::describe(self, name, is_mariadb)
    }

    fn referrers(&mut self, table: &TableName) -> Result<Vec<ForeignKey>> {
        catalog::referrers(self, table)
    }

    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()> {
        let lock = if self.locked.contains(&scan.table.name) { " for update" } else { "" };
        read::rows(
            self,
            &(scan.sql(&Mysql, |_, field, column| as_read(field, column)) + lock),
            &[],
            Some(scan.fields()),
            sink,
        )
    }

    fn query_fields(&mut self, sql: &str, _parameters: &[Value]) -> Result<Vec<Field>> {
        Ok(self.call(|connection| connection.prep(sql))?.columns().iter().map(read::result_field).collect())
    }

    fn query(&mut self, sql: &str, parameters: &[Value], sink: Sink) -> Result<()> {
        read::rows(self, sql, parameters, None, sink)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<()> {
        if parameters.is_empty() { self.run(sql).map(drop) } else { self.query(sql, parameters, &mut |_| Ok(())) }
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        self.execute(if access == Access::Read { "start transaction read only" } else { "start transaction" }, &[])
    }

    /// Locking every row is slow, and needless if the server catches both a changed row and a doubled key.
    fn guard(&mut self, table: &Table, key_is_unique: bool) -> Result<()> {
        if !(self.detects_conflicts && key_is_unique) {
            self.locked.push(table.name.clone());
        }
        Ok(())
    }

    fn claim(&mut self, number: i64) -> Result<()> {
        if !self.lock(number, LOCK_TIMEOUT.as_secs())? {
            bail!("another run with this name has not ended within {} seconds", LOCK_TIMEOUT.as_secs());
        }
        self.claims.push(number);
        Ok(())
    }

    fn pin_snapshot(&mut self) -> Result<()> {
        self.execute("start transaction with consistent snapshot, read only", &[])
    }

    fn try_hold(&mut self, number: i64) -> Result<bool> {
        self.lock(number, 0)
    }

    fn release(&mut self, number: i64) -> Result<()> {
        self.execute(&format!("do release_lock({})", lock_name(number)), &[])
    }

    fn commit(&mut self) -> Result<()> {
        self.cancel.clone().shielded(|| self.end("commit"))
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("rollback")
    }

    fn write(&mut self, write: &Write, rows: &Spool) -> Result<usize> {
        write::write(self, write, rows)
    }

    fn insert_returning(&mut self, write: &Write, rows: &Spool, returned: &[usize]) -> Result<Spool> {
        write::insert_returning(self, write, rows, returned)
    }

    fn normalize(&mut self, field: &Field, values: &Column) -> Result<Column> {
        write::normalize(self, field, values)
    }
}
