//! The places where tables live, each behind the same three traits: [`Driver`], [`Link`] and [`Dialect`].

mod database;
mod dialect;
pub mod duckdb;
#[cfg(feature = "faults")]
pub mod faults;
pub mod file;
mod link;
mod mysql;
mod objects;
mod postgres;
mod registry;
mod scan;
mod server_url;
mod sqlite;
mod tracking;
pub mod web;

pub use database::{Database, Hold, Transactions};
pub use dialect::Dialect;
pub use link::{Access, Driver, Link, Write};
pub use postgres::Horizon;
pub use registry::{Environment, driver_for};
pub use scan::{Filter, Scan, Test};
pub use tracking::{ChangeLog, Standing, Tracking, in_ranges};
