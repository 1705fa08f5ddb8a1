//! From the changes of some tables to writes: which of them go ahead, in what order, and which row failed.

mod cascade;
mod constraints;
mod hierarchy;
mod limits;
mod locality;
mod order;
mod release;
mod script;
mod step;
mod writer;

pub use cascade::check_cascades;
pub use constraints::{Changes, parents_first};
pub use limits::{Quotas, within_limits};
pub use order::order;
pub use release::Release;
pub use script::script;
pub use writer::{Hooks, Place, Writer};
