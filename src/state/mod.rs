//! What syncs remember: in `_syncql_` tables beside the target's rows, and in the home store.

mod book;
mod definitions;
mod home;
pub mod ids;
mod job;
mod ledger;
mod memory;
mod queue;
mod record;
mod store;
pub mod tables;
mod tape;
mod undo;
pub mod watch;

pub use book::Book;
pub use definitions::{Prelude, QueueAddress, TaskDefinition};
pub use home::{Entry, Home, Run};
pub use job::{JobDefinition, Schedule, WorkerSign};
pub use ledger::Ledger;
pub use memory::{Marks, Memory, key_text};
pub use queue::{Retry, TaskBatch};
pub use record::Record;
pub use store::Store;
pub use tape::Layout;
pub use undo::{Journal, UndoRun};
pub use watch::{Position, Ranges, Reader, SideWatch, Watch};
