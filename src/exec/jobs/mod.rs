//! Jobs: statements in the home store that run on a schedule, under rules for when they fail.

mod definition;
mod run;

pub(super) use definition::{create, drop, enable};
pub use run::Ending;
pub(super) use run::run_now;
