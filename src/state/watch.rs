//! What `track changes` remembers: with the target, how both sides stood after the last run; and beside each log,
//! who reads it.

use serde::{Deserialize, Serialize};

use super::book::number_for;
use super::tables::{READERS, StateTable, WATCHES};
use super::{Book, Record};
use crate::backend::Horizon;
use crate::model::TableName;

/// Sorted ranges of ids, with both ends.
pub type Ranges = Vec<(i64, i64)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// The print has its content.
    File,
    Versions(Horizon),
    /// The entries that were in the log.
    Log {
        seen: Ranges,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SideWatch {
    /// A hash of all that has to be the same for the position to mean anything.
    pub print: i64,
    /// The columns of the key.
    pub columns: Vec<usize>,
    pub position: Position,
    pub rows: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub sync: i64,
    /// Hashes of the statement and of its plan.
    pub statement: i64,
    pub plan: i64,
    /// Also stored beside each log. If the two differ, one of the databases was restored.
    pub token: i64,
    pub source: SideWatch,
    pub target: SideWatch,
    /// How many keys are on its tape, to be compared again.
    pub pending: usize,
    /// Of the keys in its ledger, which differ but are left alone: how many have a target row, and how many count as skipped.
    pub left_alone: [usize; 2],
    /// Whether the last run met updates or deletes, so that counting rows is unlikely to do.
    pub was_busy: bool,
}

impl Record for Watch {
    fn table() -> &'static StateTable {
        &WATCHES
    }
}

impl Watch {
    pub const LEFT_ALONE: &str = "left alone";

    pub fn tape(memory: i64) -> Book {
        Book { owner: memory, number: -1 }
    }

    pub fn hash(parts: &impl Serialize) -> i64 {
        number_for(parts)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    /// The hash of the log's name.
    pub log_id: i64,
    pub reader: i64,
    pub log: String,
    /// The sync's.
    pub name: String,
    pub table_schema: Option<String>,
    pub table_name: String,
    pub token: i64,
    pub seen: Ranges,
    pub last_run: i64,
}

impl Record for Reader {
    fn table() -> &'static StateTable {
        &READERS
    }
}

impl Reader {
    pub fn logged_table(&self) -> TableName {
        TableName { schema: self.table_schema.clone(), name: self.table_name.clone() }
    }
}

/// Adds a range that starts after the others.
pub fn extend(ranges: &mut Ranges, (first, last): (i64, i64)) {
    match ranges.last_mut() {
        Some((_, end)) if *end + 1 >= first => *end = last.max(*end),
        _ => ranges.push((first, last)),
    }
}

pub fn contains(ranges: &Ranges, id: i64) -> bool {
    ranges.get(ranges.partition_point(|(_, last)| *last < id)).is_some_and(|(first, _)| *first <= id)
}

pub fn intersection(ours: &Ranges, theirs: &Ranges) -> Ranges {
    let overlaps = |&(first, last): &(i64, i64)| {
        let from = theirs[theirs.partition_point(|(_, end)| *end < first)..].iter();
        from.take_while(move |(start, _)| *start <= last).map(move |(start, end)| (first.max(*start), last.min(*end)))
    };
    ours.iter().flat_map(overlaps).collect()
}
