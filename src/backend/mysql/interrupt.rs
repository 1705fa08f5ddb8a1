//! Breaks off what a session is running, through another session.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, Opts};

const PATIENCE: Duration = Duration::from_millis(500);

/// Counts each start and each end of a wait for the answers to a packet of statements.
#[derive(Clone, Default)]
pub(super) struct Waits(Arc<AtomicU64>);

impl Waits {
    pub fn around<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Ordering::SeqCst);
        let outcome = wait();
        self.0.fetch_add(1, Ordering::SeqCst);
        outcome
    }

    fn present(&self) -> Option<u64> {
        Some(self.0.load(Ordering::SeqCst)).filter(|count| count % 2 == 1)
    }
}

pub(super) fn interrupt(options: &Opts, session: u32, waits: &Waits) -> mysql::Result<()> {
    let mut other = Conn::new(options.clone())?;
    other.query_drop(format!("kill query {session}"))?;
    if let Some(wait) = waits.present() {
        let waits = waits.clone();
        std::thread::spawn(move || end_if_stranded(other, session, || waits.present() == Some(wait)));
    }
    Ok(())
}

/// Killed between two statements of a packet, the server promises more results and never sends them.
fn end_if_stranded(mut other: Conn, session: u32, still_waits: impl Fn() -> bool) -> mysql::Result<()> {
    let is_idle = format!("select 1 from information_schema.processlist where id = {session} and info is null");
    while still_waits() {
        let was_idle = other.query_first::<u8, _>(&is_idle)?.is_some();
        std::thread::sleep(PATIENCE);
        if was_idle && still_waits() {
            return other.query_drop(format!("kill connection {session}"));
        }
    }
    Ok(())
}
