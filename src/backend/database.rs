//! A database and its link, which is opened when it is first needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::link::LOCK_TIMEOUT;
use super::{Access, Dialect, Driver, Link};
use crate::model::{Cancel, Result, Table, TableKind, TableName, bail, failure, find_name};

pub type LinkGuard<'a> = MappedMutexGuard<'a, dyn Link + 'static>;

pub struct Database {
    /// Dropped before the driver that opened it.
    link: Mutex<Option<Box<dyn Link>>>,
    pub driver: Arc<dyn Driver>,
    transaction: Mutex<Option<Access>>,
    /// Whether the user's own SQL may have left settings or temporary tables in the link.
    customized: AtomicBool,
}

impl Database {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, link: Mutex::default(), transaction: Mutex::default(), customized: AtomicBool::new(false) }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.driver.dialect()
    }

    pub fn link(&self) -> Result<LinkGuard<'_>> {
        let mut slot = self.link.lock();
        let link = match slot.take() {
            Some(link) if !link.is_broken() || self.transaction().is_some() => link,
            #[cfg(feature = "faults")]
            _ => super::faults::open(&*self.driver)?,
            #[cfg(not(feature = "faults"))]
            _ => self.driver.open()?,
        };
        Ok(MutexGuard::map(slot, |slot| &mut **slot.insert(link)))
    }

    pub fn mark_customized(&self) {
        self.customized.store(true, Ordering::Relaxed);
    }

    /// Whether another link would see just what this one sees.
    pub fn is_shareable(&self) -> bool {
        self.driver.is_shareable() && !self.customized.load(Ordering::Relaxed)
    }

    /// The same database through a link of its own.
    pub fn fork(&self) -> Arc<Self> {
        Arc::new(Self::new(self.driver.clone()))
    }

    pub fn transaction(&self) -> Option<Access> {
        *self.transaction.lock()
    }

    /// Returns false if a transaction is open already.
    pub fn begin(&self, access: Access) -> Result<bool> {
        if self.transaction().is_some() {
            return Ok(false);
        }
        if access == Access::Write {
            self.driver.make_writable()?;
        }
        let begun = self.link()?.begin(access);
        *self.transaction.lock() = Some(access);
        // One that was begun in spite of the error would swallow the next statement's writes.
        begun.map(|()| true).inspect_err(|_| self.rollback())
    }

    pub fn commit(&self) -> Result<()> {
        if self.transaction().is_some() {
            let mut link = self.link()?;
            let committed = link.commit().map_err(|error| match link.is_broken() {
                true => error.context("it is not known whether the commit was made").with_hint(
                    "either all was written or nothing; a sync that is run again writes only what is missing",
                ),
                false => error,
            });
            drop(link);
            if committed.is_err() {
                self.rollback();
            }
            *self.transaction.lock() = None;
            committed?;
        }
        Ok(())
    }

    pub fn rollback(&self) {
        if self.transaction.lock().take().is_some() {
            let mut link = self.link.lock();
            // Closing a link that cannot roll back has the same effect.
            if link.as_mut().is_some_and(|link| link.rollback().is_err()) {
                *link = None;
            }
        }
    }

    /// Does `work` in the open transaction, or else in one of its own.
    pub fn within<T>(&self, access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_own = self.begin(access)?;
        let outcome = work();
        match (is_own, access, &outcome) {
            (true, Access::Write, Ok(_)) => self.commit()?,
            (true, ..) => self.rollback(),
            _ => {}
        }
        outcome
    }

    /// None if another session has the lock.
    pub fn try_hold(self: &Arc<Self>, number: i64) -> Result<Option<Hold>> {
        Ok(self.link()?.try_hold(number)?.then(|| Hold { database: self.clone(), number }))
    }

    /// Waits for the lock. `holder` says who may have it.
    pub fn hold(self: &Arc<Self>, number: i64, holder: &str, cancel: &Cancel) -> Result<Hold> {
        let started = Instant::now();
        loop {
            match self.try_hold(number)? {
                Some(hold) => return Ok(hold),
                None if started.elapsed() > LOCK_TIMEOUT => {
                    bail!("{holder} has not ended within {} seconds", LOCK_TIMEOUT.as_secs())
                }
                None => cancel.sleep(Duration::from_millis(20))?,
            }
        }
    }

    /// The user's tables and views.
    pub fn tables(&self, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        let mut tables = self.link()?.tables(schema)?;
        tables.retain(|(name, _)| !name.starts_with("_syncql_"));
        tables.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(tables)
    }

    /// The schema's own spelling of its name.
    pub fn find_schema(&self, name: &str) -> Result<Option<String>> {
        let mut schemas = if self.driver.exists() { self.link()?.schemas()? } else { Vec::new() };
        Ok(find_name(name, schemas.iter().map(String::as_str)).map(|i| schemas.swap_remove(i)))
    }

    /// Finds a table whatever the case of its name; an exact match wins.
    pub fn find(&self, name: &TableName) -> Result<Option<Table>> {
        if !self.driver.exists() {
            return Ok(None);
        }
        if let Some(table) = self.link()?.describe(name)? {
            return Ok(Some(table));
        }
        let schema = match &name.schema {
            Some(schema) => Some(self.find_schema(schema)?.ok_or_else(|| failure!("there is no schema \"{schema}\""))?),
            None => None,
        };
        let mut link = self.link()?;
        let mut alike = link.tables(schema.as_deref())?;
        alike.retain(|(other, _)| other.to_lowercase() == name.name.to_lowercase());
        match find_name(&name.name, alike.iter().map(|(name, _)| name.as_str())) {
            Some(i) => link.describe(&TableName { schema, name: alike.swap_remove(i).0 }),
            None if alike.is_empty() => Ok(None),
            None => Err(failure!("\"{name}\" may be \"{}\" or \"{}\"", alike[0].0, alike[1].0)
                .with_hint("write its exact name")),
        }
    }
}

/// A lock that outlasts transactions.
pub struct Hold {
    database: Arc<Database>,
    number: i64,
}

impl Hold {
    /// False if the link that has it is lost, or does not answer in time.
    pub fn is_kept(&self, patience: Duration) -> bool {
        let (database, (sender, receiver)) = (self.database.clone(), std::sync::mpsc::channel());
        let is_alive = move || database.link.lock().as_mut().is_some_and(|link| link.execute("select 1", &[]).is_ok());
        std::thread::spawn(move || sender.send(is_alive()).ok());
        receiver.recv_timeout(patience) == Ok(true)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // A link that is lost has lost its locks.
        let _ = self.database.link.lock().as_mut().map(|link| link.release(self.number));
    }
}

/// The transactions that were begun for one statement. Those that it does not commit are rolled back.
#[derive(Default)]
pub struct Transactions(Vec<Arc<Database>>);

impl Transactions {
    /// Does nothing if a transaction is open there.
    pub fn begin(&mut self, database: &Arc<Database>, access: Access) -> Result<()> {
        if database.begin(access)? {
            self.0.push(database.clone());
        }
        Ok(())
    }

    pub fn owns(&self, database: &Arc<Database>) -> bool {
        self.0.iter().any(|own| Arc::ptr_eq(own, database))
    }

    /// Does nothing to a transaction that someone else began.
    pub fn commit(&mut self, database: &Arc<Database>) -> Result<()> {
        self.0.extract_if(.., |own| Arc::ptr_eq(own, database)).try_for_each(|own| own.commit())
    }

    pub fn end_reading(&mut self) {
        self.0.extract_if(.., |own| own.transaction() == Some(Access::Read)).for_each(|own| own.rollback());
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        self.0.iter().for_each(|database| database.rollback());
    }
}
