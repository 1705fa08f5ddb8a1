//! Holds and sorts any number of rows in bounded memory, with the rest in temporary files.

mod sorter;
mod spool;

pub use sorter::{Cursor, OrderCheck, Sorter};
pub use spool::{Batches, Spool, SpoolWriter};
