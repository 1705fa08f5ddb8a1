//! Runs `sync` and `compare`. A [`leg`] is one source and one target; a [`job`] is all the legs of a statement.
//!
//! ```text
//! source ─ transform ─ rows ─┐
//!                            ├─ pairing ─ rules ─ write ─ report
//! target ─────────────  rows ┘
//! ```

mod baseline;
mod duplicates;
mod in_place;
mod job;
mod leg;
mod logic;
mod normalizer;
mod pairing;
mod partners;
mod report;
mod rows;
mod rules;
mod tally;
mod transform;
mod two_way;
mod write;

pub(super) use job::{reset, run};
pub(super) use normalizer::Normalizer;
