//! Runs statements.

mod catalog;
mod context;
mod evaluator;
mod fill;
mod listings;
mod memories;
mod output;
mod own_tables;
mod plain;
mod query;
mod recipe;
mod settings;
mod settle;
mod source;
mod statement;
mod sync;
mod tasks;

pub use context::Context;
pub use output::{Output, ResultKind};
