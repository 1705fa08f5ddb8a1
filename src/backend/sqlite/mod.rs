//! SQLite, through `rusqlite`.

mod catalog;
mod dialect;
mod link;
mod read;
mod write;

pub use link::SqliteDriver;
