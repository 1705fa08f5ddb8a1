//! `track changes`: narrows a leg down to the keys that may need a change, and then runs it like any other.
//!
//! After each run, a key that is neither pending nor changed on a side since needs nothing done. Whenever that
//! cannot be proved, the leg is compared in full.

mod log;
mod narrow;
mod record;
mod side;
mod statement;

pub use log::remove_readers;
pub(super) use narrow::{Narrowed, Watching};
