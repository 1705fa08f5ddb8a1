//! Runs statements.

mod catalog;
mod context;
mod evaluator;
mod fill;
mod listings;
mod output;
mod plain;
mod query;
mod settle;
mod source;
mod statement;
mod sync;

pub use context::Context;
pub use output::{Output, ResultKind};
