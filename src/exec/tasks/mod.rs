//! Follow-up tasks: their definitions, the table `changes` that they see, and working off the queues.

mod changes;
mod definition;
mod drain;

pub(super) use changes::Changes;
pub(super) use definition::{create, drop, find, refresh};
pub(super) use drain::{Drain, run_all};
