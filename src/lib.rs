//! rsync for tables, in SQL. A [`Session`] runs the statements that the command runs.
//!
//! ```
//! let mut session = syncql::Session::default();
//! let results = session.execute(
//!     "create table wanted as select * from (values (1, 'Ada'), (2, 'Bo')) t (id, name);
//!      sync wanted to people identified by id",
//! )?;
//! assert_eq!(results[0].get(0, "inserted"), Some(syncql::Value::Int(2)));
//! # Ok::<(), syncql::Error>(())
//! ```

#![warn(missing_docs)]

mod apply;
mod backend;
#[doc(hidden)]
pub mod cli;
mod convert;
mod diff;
mod exec;
mod mail;
mod model;
mod plan;
mod session;
mod spill;
mod state;
mod syntax;
mod worker;

#[cfg(feature = "faults")]
pub use backend::faults::Fault;
pub use exec::{Output, ResultKind};
pub use model::{Batch, Cancel, Error, ErrorKind, Field, Result, Type, Value};
pub use session::{Options, ResultSet, Session};
