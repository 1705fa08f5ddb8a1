//! Reads rows from SQLite.
//!
//! A scan that cannot be read from the table's pages goes through an aggregate function that is handed each row: that spares the return from
//! `sqlite3_step` for every row and the checks of `sqlite3_column_*` for every value.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement, ffi};

use super::dialect::Sqlite;
use super::link::SqliteLink;
use super::pages::TableReader;
use crate::backend::{Link, Scan};
use crate::model::{Batcher, Error, Result, Sink, Value, failure};

/// SQLite's limit on the arguments of a function.
const MAX_ARGUMENTS: usize = 1000;

struct Collector<'a> {
    batcher: Batcher,
    sink: Sink<'a>,
    scan: &'a Scan,
    error: Option<Error>,
}

/// Points at the collector of the scan that is running, if one is.
pub(super) struct Emitter(Arc<AtomicPtr<c_void>>);

impl Emitter {
    /// The result must outlive every statement of the connection.
    pub fn register(connection: &Connection) -> Result<Self> {
        let slot = Arc::new(AtomicPtr::default());
        // SAFETY: the callbacks have the signatures of an aggregate, and the link keeps `slot` alive.
        let code = unsafe {
            ffi::sqlite3_create_function_v2(
                connection.handle(),
                c"syncql_emit".as_ptr(),
                -1,
                ffi::SQLITE_UTF8 | ffi::SQLITE_DIRECTONLY,
                Arc::as_ptr(&slot).cast_mut().cast(),
                None,
                Some(emit),
                Some(finish),
                None,
            )
        };
        if code == ffi::SQLITE_OK { Ok(Self(slot)) } else { Err(Error::new(ffi::code_to_str(code))) }
    }
}

unsafe extern "C" fn finish(_: *mut ffi::sqlite3_context) {}

unsafe extern "C" fn emit(context: *mut ffi::sqlite3_context, count: c_int, values: *mut *mut ffi::sqlite3_value) {
    // SAFETY: the user data is the emitter's slot. It is set only by `scan`, to a collector that outlives the
    // statement, and SQLite passes `count` valid values.
    unsafe {
        let slot = &*ffi::sqlite3_user_data(context).cast::<AtomicPtr<c_void>>();
        if let Some(collector) = slot.load(Ordering::Relaxed).cast::<Collector>().as_mut() {
            match collector.push(std::slice::from_raw_parts(values, count as usize)) {
                Ok(()) => return,
                Err(error) => collector.error = Some(error),
            }
        }
        ffi::sqlite3_result_error_code(context, ffi::SQLITE_ABORT);
    }
}

impl Collector<'_> {
    /// # Safety
    /// `values` must be the arguments of the running function call.
    #[inline(always)]
    unsafe fn push(&mut self, values: &[*mut ffi::sqlite3_value]) -> Result<()> {
        for (i, (column, &value)) in self.batcher.columns.iter_mut().zip(values).enumerate() {
            // SAFETY: the pointers that SQLite returns are valid for the stated length until the call returns.
            unsafe {
                let bytes = |start: *const u8| match start.is_null() {
                    true => &[][..],
                    false => std::slice::from_raw_parts(start, ffi::sqlite3_value_bytes(value) as usize),
                };
                match ffi::sqlite3_value_type(value) {
                    ffi::SQLITE_INTEGER => column.push(Value::Int(ffi::sqlite3_value_int64(value))),
                    ffi::SQLITE_FLOAT => column.push(Value::Double(ffi::sqlite3_value_double(value))),
                    ffi::SQLITE_TEXT => match Value::utf8(bytes(ffi::sqlite3_value_text(value))) {
                        Some(text) => column.push(Value::Text(text)),
                        None => {
                            return Err(not_utf8(
                                &self.scan.table.fields[self.scan.columns[i]].name,
                                bytes(ffi::sqlite3_value_text(value)),
                            ));
                        }
                    },
                    ffi::SQLITE_BLOB => column.push(Value::Bytes(bytes(ffi::sqlite3_value_blob(value).cast()))),
                    _ => column.push(Value::Null),
                }
            }
        }
        self.batcher.end_row().map_or(Ok(()), &mut *self.sink)
    }
}

#[cold]
pub(super) fn not_utf8(column: &str, bytes: &[u8]) -> Error {
    let shown = Value::Text(&String::from_utf8_lossy(bytes)).quoted();
    failure!("column \"{column}\" holds text that is not UTF-8: {shown}")
        .with_hint("read it as bytes: native@…($$ select cast(… as blob) … $$)")
}

pub(super) fn scan(link: &mut SqliteLink, scan: &Scan, sink: Sink) -> Result<()> {
    if let Some(reader) = TableReader::new(&link.connection, scan)? {
        return reader.read(&link.cancel, sink);
    }
    // With its table's name in front, a column that was dropped is an error and not a string.
    let table = crate::backend::Dialect::quote(&Sqlite, &scan.table.name.name);
    let select = scan.sql(&Sqlite, |i, _, column| format!("{table}.{column} as c{i}"));
    if scan.columns.len() > MAX_ARGUMENTS {
        return link.query(&select, &[], sink);
    }
    let arguments: Vec<_> = (0..scan.columns.len()).map(|i| format!("c{i}")).collect();
    let sql = format!("select syncql_emit({}) from ({select})", arguments.join(", "));
    let mut collector = Collector { batcher: Batcher::new(scan.columns.len()), sink, scan, error: None };
    link.emitter.0.store((&raw mut collector).cast(), Ordering::Relaxed);
    let outcome = link.connection.query_row(&sql, [], |_| Ok(()));
    link.emitter.0.store(std::ptr::null_mut(), Ordering::Relaxed);
    collector.error.map_or(Ok(()), Err)?;
    outcome?;
    collector.batcher.finish().map_or(Ok(()), collector.sink)
}

/// Steps through a statement whose parameters are bound.
pub(super) fn rows(statement: &mut Statement, sink: Sink) -> Result<()> {
    let mut batcher = Batcher::new(statement.column_count());
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        for (i, column) in batcher.columns.iter_mut().enumerate() {
            column.push(match row.get_ref(i)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(n) => Value::Int(n),
                ValueRef::Real(x) => Value::Double(x),
                ValueRef::Blob(bytes) => Value::Bytes(bytes),
                ValueRef::Text(bytes) => match Value::utf8(bytes) {
                    Some(text) => Value::Text(text),
                    None => return Err(not_utf8(row.as_ref().column_name(i)?, bytes)),
                },
            });
        }
        batcher.end_row().map_or(Ok(()), &mut *sink)?;
    }
    batcher.finish().map_or(Ok(()), sink)
}
