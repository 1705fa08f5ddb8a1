//! For tests: wraps the links of real backends, so that one chosen call fails.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Access, Dialect, Driver, Link, Scan, Write};
use crate::model::{Column, Field, ForeignKey, Result, Sink, Table, TableKind, TableName, Value, failure};
use crate::spill::{Batches, Spool};

static FAULTS: Mutex<Vec<Weak<Fault>>> = Mutex::new(Vec::new());

/// Counts the moments just before and just after each call to some databases, and makes one of them an error.
pub struct Fault {
    places: Vec<String>,
    countdown: Mutex<Countdown>,
}

#[derive(Default)]
struct Countdown {
    moments_left: Option<usize>,
    struck: Option<&'static str>,
}

impl Fault {
    /// Applies to the links that are opened from now on, to any database whose address holds one of `places`.
    pub fn at(places: Vec<String>) -> Arc<Self> {
        let fault = Arc::new(Self { places, countdown: Mutex::default() });
        FAULTS.lock().push(Arc::downgrade(&fault));
        fault
    }

    /// Lets this many moments pass, and then strikes once.
    pub fn arm(&self, moments: usize) {
        *self.countdown.lock() = Countdown { moments_left: Some(moments), struck: None };
    }

    /// Returns the name of the call that failed, if one did.
    pub fn disarm(&self) -> Option<&'static str> {
        std::mem::take(&mut *self.countdown.lock()).struck
    }

    fn moment(&self, call: &'static str) -> Result<()> {
        let mut countdown = self.countdown.lock();
        let strikes = countdown.moments_left == Some(0);
        countdown.moments_left = countdown.moments_left.and_then(|left| left.checked_sub(1));
        countdown.struck = countdown.struck.or(strikes.then_some(call));
        if strikes { Err(failure!("a fault was injected into {call}")) } else { Ok(()) }
    }

    fn around<T>(&self, call: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.moment(call)?;
        work().and_then(|done| self.moment(call).map(|()| done))
    }
}

pub(super) fn open(driver: &dyn Driver) -> Result<Box<dyn Link>> {
    let address = driver.identity();
    let applies = |fault: &Arc<Fault>| fault.places.iter().any(|place| address.contains(place));
    let Some(fault) = FAULTS.lock().iter().filter_map(Weak::upgrade).find(applies) else { return driver.open() };
    Ok(Box::new(FaultyLink { real: fault.around("open", || driver.open())?, fault }))
}

struct FaultyLink {
    real: Box<dyn Link>,
    fault: Arc<Fault>,
}

macro_rules! with_faults {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$returned> {
            self.fault.around(stringify!($name), || self.real.$name($($argument),*))
        }
    )*};
}

impl Link for FaultyLink {
    fn dialect(&self) -> &'static dyn Dialect {
        self.real.dialect()
    }

    fn is_broken(&self) -> bool {
        self.real.is_broken()
    }

    fn has_cheap_savepoints(&self) -> bool {
        self.real.has_cheap_savepoints()
    }

    with_faults! {
        fn schemas() -> Vec<String>;
        fn tables(schema: Option<&str>) -> Vec<(String, TableKind)>;
        fn describe(name: &TableName) -> Option<Table>;
        fn referrers(table: &TableName) -> Vec<ForeignKey>;
        fn scan(scan: &Scan, sink: Sink) -> ();
        fn query_fields(sql: &str, parameters: &[Value]) -> Vec<Field>;
        fn query(sql: &str, parameters: &[Value], sink: Sink) -> ();
        fn query_as(sql: &str, parameters: &[Value], fields: &[Field], sink: Sink) -> ();
        fn execute(sql: &str, parameters: &[Value]) -> ();
        fn begin(access: Access) -> ();
        fn pin_snapshot() -> ();
        fn guard(table: &Table, key_is_unique: bool) -> ();
        fn claim(number: i64) -> ();
        fn try_hold(number: i64) -> bool;
        fn release(number: i64) -> ();
        fn commit() -> ();
        fn rollback() -> ();
        fn savepoint(number: usize) -> ();
        fn end_savepoint(number: usize, keep: bool) -> ();
        fn create(table: &Table) -> ();
        fn add_column(table: &TableName, field: &Field) -> ();
        fn write(write: &Write, rows: &Spool) -> usize;
        fn load(write: &Write, batches: Batches) -> usize;
        fn insert_returning(write: &Write, rows: &Spool, returned: &[usize]) -> Spool;
        fn screen(write: &Write, rows: &Spool) -> Vec<(usize, String)>;
        fn normalize(field: &Field, values: &Column) -> Column;
        fn advance_sequence(table: &Table, column: usize) -> ();
    }
}
