//! Runs `sync` and `compare`. A [`leg`] is one source and one target; a [`job`] is all the legs of a statement.
//!
//! ```text
//! source ─ transform ─ rows ─┐
//!                            ├─ pairing ─ rules ─ write ─ memory ─ report
//! target ─────────────  rows ┘
//! ```

mod baseline;
mod duplicates;
mod for_each;
mod images;
mod in_place;
mod job;
mod leg;
mod load;
mod logic;
mod memory;
mod normalizer;
mod once;
mod outlet;
mod pairing;
mod partners;
mod report;
mod rows;
mod rules;
mod tally;
mod tracking;
mod transform;
mod two_way;
mod unconfirmed;
mod undo;
mod watch;
mod write;

pub(super) use images::Image;
pub(super) use job::run;
pub(super) use normalizer::Normalizer;
pub(super) use once::PROCESSED;
pub(super) use report::{result_rows, status};
pub(super) use tally::describe_key;
pub(super) use undo::undo;
pub(super) use watch::remove_readers;
