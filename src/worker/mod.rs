//! `syncql worker`: runs due jobs and queued tasks, several at once.
//!
//! Workers share nothing but the home store. Whoever runs a job holds its lock there, which the database releases
//! when that worker dies; the job is then still due.

mod board;
mod service;

pub use service::{Settings, Worker};
