//! DuckDB: a backend, and the engine that runs every `select` and expression.

mod catalog;
mod dialect;
mod engine;
mod link;
mod publish;
mod read;
mod room;
mod strings;
mod tenancy;
mod warden;
mod write;

pub use dialect::{Duckdb, UNKNOWN_TYPE, as_read, as_stored};
pub use engine::{DuckdbDriver, Engine};
pub use link::DuckdbLink;
pub use publish::Published;
