//! Turns values of one column type into another, exactly or not at all, and finds a type for untyped values.

mod arrays;
mod conversion;
mod numbers;
mod profile;
mod shape;
mod storage;
mod texts;
mod times;

pub use conversion::Conversion;
pub use numbers::decimal_evidence;
pub use profile::Profile;
pub use texts::{format_uuid, parse_uuid};
pub use times::{day_first_evidence, format_moment};
