//! Runs statements.

mod catalog;
mod context;
mod evaluator;
mod fill;
mod jobs;
mod listings;
mod memories;
mod names;
mod output;
mod own_tables;
mod plain;
mod query;
mod recipe;
mod services;
mod settings;
mod settle;
mod source;
mod statement;
mod sync;
mod tasks;

pub use context::Context;
pub use jobs::Ending;
pub use output::{Output, ResultKind};
