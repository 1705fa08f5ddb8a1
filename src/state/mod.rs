//! What syncs remember: in `_syncql_` tables beside the target's rows, and in the home store.

mod home;
mod memory;
mod store;
pub mod tables;

pub use home::{Entry, Home, Run};
pub use memory::{Memory, key_text};
pub use store::Store;
