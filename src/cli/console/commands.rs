//! The short commands of `psql` and `sqlite3`, which people type by habit.

use clap::ValueEnum;

use super::help;
use crate::cli::printer::Format;
use crate::cli::runner::{Runner, read_script};
use crate::cli::terminal::complain;
use crate::model::{Result, failure};
use crate::session::Parsed;

pub(super) const NAMES: [&str; 7] = [".tables", ".schema", ".databases", ".read", ".mode", ".help", ".quit"];

pub(super) enum Command<'a> {
    Quit,
    Help(&'a str),
    Read(&'a str),
    Mode(&'a str),
    Statement(String),
    Unknown(&'a str),
}

impl<'a> Command<'a> {
    pub fn of(line: &'a str) -> Option<Self> {
        let line = line.trim().trim_end_matches(';').trim_end();
        let (name, argument) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
        Some(match (name.to_lowercase().as_str(), argument) {
            ("exit" | "quit" | ".exit" | ".quit" | ".q" | "\\q", _) => Self::Quit,
            ("help" | ".help" | "\\h" | "\\?", _) => Self::Help(argument),
            (".read" | "\\i", _) => Self::Read(argument.trim_matches(['\'', '"'])),
            (".mode", _) => Self::Mode(argument),
            (".tables" | ".schema" | "\\d" | "\\dt", "") => Self::Statement("show tables".into()),
            (".tables" | "\\dt", _) => Self::Statement(format!("show tables from {argument}")),
            (".schema" | "\\d", _) => Self::Statement(format!("describe {argument}")),
            (".databases" | "\\l", _) => Self::Statement("show connections".into()),
            ("\\c", _) => Self::Statement(format!("use {argument}")),
            _ if name.starts_with(['.', '\\']) => Self::Unknown(name),
            _ => return None,
        })
    }
}

/// Stops at the first error, as a script does.
fn run_script(runner: &mut Runner, origin: &str, text: &str) -> Result<()> {
    let statements = Parsed::all(origin, text)?;
    runner.keep_going = false;
    let _ = runner.run_all(&statements);
    runner.keep_going = true;
    Ok(())
}

pub(super) fn run(command: Command, runner: &mut Runner) {
    let outcome = match command {
        Command::Quit => Ok(()),
        Command::Help(topic) => help::page(topic).map(|text| {
            let _ = (runner.printer.screen.write(&text), runner.printer.screen.end());
        }),
        Command::Read(path) => read_script(path).and_then(|text| run_script(runner, path, &text)),
        Command::Statement(text) => run_script(runner, "<console>", &text),
        Command::Mode(name) => Format::from_str(name, true)
            .map(|format| runner.printer.format = format)
            .map_err(|_| failure!("the modes are table, csv, json and markdown")),
        Command::Unknown(name) => {
            Err(failure!("there is no command {name}").with_hint("help lists them").suggesting(name, NAMES))
        }
    };
    outcome.inspect_err(|error| complain("error", &error.with_its_hint())).ok();
}
