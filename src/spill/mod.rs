//! Holds and sorts any number of rows in bounded memory, with the rest in temporary files.

mod budget;
mod leftovers;
mod sorter;
mod spool;

pub use budget::Budget;
pub use leftovers::abandoned;
pub use sorter::{Cursor, OrderCheck, Sorter};
pub use spool::{Batches, Spool, SpoolWriter};
