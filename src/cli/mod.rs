//! The command: arguments, the console and the output formats. The only code that prints.

mod arguments;
mod console;
mod grid;
mod printer;
mod progress;
mod runner;
mod screen;
mod terminal;
mod worker;

pub use runner::main;
