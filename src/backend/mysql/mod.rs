//! MySQL and MariaDB, through the `mysql` crate.

mod addresses;
mod bulk;
mod catalog;
mod connect;
mod dialect;
mod interrupt;
mod link;
mod read;
mod tracking;
mod write;

pub use connect::MysqlDriver;
