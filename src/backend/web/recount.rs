//! Paging by number or offset skips a row if an earlier one goes away meanwhile. Only a second read can tell.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use url::Url;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Options;
use super::client::{Client, shown};
use super::paging::{Pager, Visit, find};
use crate::model::{ErrorKind, Result, failure};

/// Stands for the ids of some rows, in their order.
#[derive(Default, PartialEq)]
struct Sequence {
    rows: usize,
    hash: u64,
}

impl Sequence {
    /// A row without an id counts as a whole.
    fn add(&mut self, row: &str, id: &str) {
        let id = serde_json::from_str(row).ok().and_then(|row| find(row, id)).map_or(row, RawValue::get);
        *self = Self { rows: self.rows + 1, hash: xxh3_64_with_seed(id.as_bytes(), self.hash) };
    }
}

struct CountedRead {
    client: Arc<Client>,
    options: Options,
    url: Url,
    sequence: Sequence,
}

/// The reads of one statement that may have skipped a row.
#[derive(Clone, Default)]
pub struct Recount(Arc<Mutex<Vec<CountedRead>>>);

impl Recount {
    /// Reads a collection, and notes it if it took several counted pages.
    pub(super) fn read(&self, client: &Arc<Client>, options: &Options, url: &Url, visit: Visit) -> Result<()> {
        let (is_counted, mut sequence) = (options.counter().is_some(), Sequence::default());
        let pages = Pager::read(client, options, url.clone(), &mut |row| {
            is_counted.then(|| sequence.add(row, &options.id));
            visit(row)
        })?;
        // The last page is the empty one.
        if is_counted && pages > 2 {
            self.0.lock().push(CountedRead {
                client: client.clone(),
                options: options.clone(),
                url: url.clone(),
                sequence,
            });
        }
        Ok(())
    }

    /// Reads each again. Rows that have come at the end have moved none.
    pub fn confirm(&self) -> Result<()> {
        for CountedRead { client, options, url, sequence } in std::mem::take(&mut *self.0.lock()) {
            let mut again = Sequence::default();
            Pager::read(&client, &options, url.clone(), &mut |row| {
                (again.rows < sequence.rows).then(|| again.add(row, &options.id));
                Ok(())
            })?;
            if again != sequence {
                return Err(failure!(
                    "the rows of {} keep moving between its pages, so some may be missing",
                    shown(&url)
                )
                .with_hint("have the service sort them by id, in params, or page by a cursor")
                .of_kind(ErrorKind::Replan));
            }
        }
        Ok(())
    }
}
