//! The interactive console.

mod commands;
mod completion;
mod help;
mod highlight;
mod prompt;

pub(super) use prompt::run;
