//! A web service's JSON collections as tables.

mod auth;
mod client;
mod driver;
mod options;
mod paging;
mod recount;

pub use driver::{Request, WebDriver, segment};
pub use options::{Given, Options};
pub use recount::Recount;
