//! PostgreSQL. Messages are built by `postgres-protocol`; rows are decoded straight from the socket's buffer.

mod catalog;
mod codec;
mod connect;
mod dialect;
mod exchange;
mod link;
mod settings;
mod tls;
mod tracking;
mod wire;
mod write;

pub use link::PostgresDriver;
pub use tracking::Horizon;
