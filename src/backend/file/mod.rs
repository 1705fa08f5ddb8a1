//! Files as tables. A target file is written anew beside the old one, which it then replaces.

mod csv;
mod csv_layout;
mod csv_records;
mod dialect;
mod format;
mod header;
mod json;
mod json_values;
mod link;
mod options;
mod parquet;
mod replacement;
mod rewrite;
mod streams;
mod xlsx;

pub use csv::write_field as write_csv_field;
pub(super) use dialect::of_documents;
pub use link::FileDriver;
pub use options::Options;
