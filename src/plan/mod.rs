//! From a statement and the descriptions of its tables to a [`Plan`]. Reads no rows.

mod checks;
mod columns;
mod explain;
mod keys;
mod many;
mod names;
mod planner;
pub mod pushdown;
mod structure;

pub use checks::check_clauses;
pub use many::{check_table_names, narrow};
pub use names::{count, find_column};
pub use planner::{Inputs, Row, plan};
pub use structure::{ActionPlan, Limit, Mark, Origin, Pair, Pairing, Plan, Uniqueness};
