//! The command: arguments, the console and the output formats. The only code that prints.

mod console;
mod printer;
mod runner;
mod worker;

pub use runner::main;
