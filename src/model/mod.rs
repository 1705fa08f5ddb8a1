//! Values, columns, schemas and errors: the vocabulary of every other stage. No I/O.

mod batch;
mod cancel;
mod column;
mod error;
pub mod json;
mod meter;
mod number;
mod schema;
mod secrets;
mod threads;
pub mod time;
mod types;
mod value;

pub use batch::{Batch, Batcher, Sink};
pub use cancel::{Cancel, Interrupter};
pub use column::{Column, Scalar};
pub use error::{Error, ErrorKind, Result, Span, closest};
pub(crate) use error::{bail, failure};
pub use meter::{Meter, Phase};
pub use number::{Number, POWERS_OF_TEN};
pub use schema::{ForeignKey, OnDelete, Operation, Table, TableKind, TableName, Unique, find_name};
pub use secrets::is_secret_name;
pub use threads::joined;
pub use types::{Affinity, Family, Field, Length, Notation, Storage, Type};
pub use value::Value;
