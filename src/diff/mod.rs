//! Turns two streams of rows into the changes between them, sorted by key. Knows no backend.
//!
//! The first column of every batch here is the row's encoded [`key`].

mod census;
mod changes;
mod comparison;
pub mod key;
mod sieve;

pub use census::Census;
pub use changes::{Difference, diff};
pub use comparison::{Check, Comparison, is_marked};
