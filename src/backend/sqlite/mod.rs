//! SQLite, through `rusqlite`.

mod catalog;
mod dialect;
mod link;
mod lock_file;
mod pages;
mod read;
mod tracking;
mod write;
mod writeback;

pub use link::SqliteDriver;
