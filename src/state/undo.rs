//! What is needed to take back one run on one target.

use serde::{Deserialize, Serialize};

use super::tables::{StateTable, UNDO};
use super::{Book, Layout, Ledger, Marks, Record, Store};
use crate::model::Result;
use crate::spill::Spool;

/// For each ledger that a run changed: its label, and the changes that take that back.
pub type Journal = Vec<(String, Spool)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoRun {
    pub sync: i64,
    /// The same for all targets of one statement, and greater for each later one.
    pub run: i64,
    pub row_count: usize,
    pub layout: Layout,
    /// The options of a target that is a file.
    pub options: Option<Vec<(String, String)>>,
    pub marks: Option<Marks>,
    /// The label and the length of each part of the journal.
    pub journal: Vec<(String, usize)>,
    /// The tasks that the run queued.
    pub batch: Option<i64>,
}

impl Record for UndoRun {
    fn table() -> &'static StateTable {
        &UNDO
    }
}

impl UndoRun {
    /// The images come first, then the parts of the journal.
    fn tape(&self, part: usize) -> Book {
        Book { owner: self.sync, number: -(self.run * 8 + part as i64) }
    }

    /// Oldest first.
    pub fn of(store: &mut Store, memory: i64) -> Result<Vec<Self>> {
        let mut runs = Self::load(store, &[memory])?;
        runs.sort_by_key(|run| run.run);
        Ok(runs)
    }

    /// Stores the run, and drops all but the `kept` latest.
    pub fn keep(mut self, store: &mut Store, images: &Spool, journal: &Journal, kept: usize) -> Result<()> {
        self.row_count = images.rows();
        self.journal = journal.iter().map(|(label, changes)| (label.clone(), changes.rows())).collect();
        let tapes = [images].into_iter().chain(journal.iter().map(|(_, changes)| changes));
        tapes.enumerate().try_for_each(|(part, rows)| self.tape(part).write_tape(store, rows))?;
        self.save(store)?;
        Self::of(store, self.sync)?.iter().rev().skip(kept).try_for_each(|old| old.discard(store))
    }

    pub fn images(&self, store: &mut Store) -> Result<Spool> {
        self.tape(0).read_tape(store, self.row_count)
    }

    /// Puts the marks and the ledgers back as they were before the run, and forgets it.
    pub fn restore_state(&self, store: &mut Store) -> Result<()> {
        for (part, (label, rows)) in self.journal.iter().enumerate() {
            let changes = self.tape(part + 1).read_tape(store, *rows)?;
            Ledger::open(store, self.sync, label)?.change(store, &changes)?;
        }
        // Marks that were reset since stay forgotten.
        if let (Some(marks), Some(_)) = (&self.marks, Marks::find(store, &[self.sync])?) {
            marks.save(store)?;
        }
        self.discard(store)
    }

    fn discard(&self, store: &mut Store) -> Result<()> {
        (0..=self.journal.len()).try_for_each(|part| self.tape(part).remove(store))?;
        self.remove(store)
    }
}
