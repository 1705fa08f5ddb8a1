//! From text to statements. The dialect's own statements are parsed by `grammar/sync.pest`; plain SQL stays
//! text, in which only the tables and placeholders are found.

pub mod ast;
pub mod expected;
mod lexer;
mod location;
mod parser;
mod placeholders;
mod plain;
mod references;
mod split;
mod sync_parser;
mod union;

pub use lexer::{Kind, Lexer, Sql, Tokens};
pub use location::{StatementText, mask_secrets};
pub use parser::{parse, parse_block, parse_table};
pub use placeholders::{Bound, Renderer, Scope, without_placeholders};
pub use plain::{Plain, Written};
pub use references::{Reference, find_references};
pub use split::Splitter;
pub use union::expand_unions;
