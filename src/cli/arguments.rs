//! The command line, and the man page and shell completions that are made from it.

use std::io::Write;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use super::printer::Format;
use super::worker;
use crate::model::Result;

const AFTER_HELP: &str = "Example:
  syncql -c \"attach 'shop.db' as shop; sync 'prices.csv' to prices@shop identified by id\"

Exit status: 0 success, 1 a statement failed, 2 wrong usage, 3 differences under --check, 130 interrupted.
In the console, help explains the statements.";

/// rsync for tables, in SQL. Without scripts or -c, statements are read from the console or standard input.
#[derive(Parser)]
#[command(version, disable_help_subcommand = true, after_help = AFTER_HELP)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub service: Option<Service>,
    /// Scripts to run in one session; - is standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub scripts: Vec<String>,
    /// Run this text, after any scripts
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub command: Vec<String>,
    /// Define a placeholder
    #[arg(short = 'D', long, value_name = "NAME=VALUE", value_parser = definition)]
    pub define: Vec<(String, String)>,
    /// How results are printed
    #[arg(long, value_enum, global = true, default_value = "table")]
    pub format: Format,
    /// Report what each sync would do, and write only to memory
    #[arg(long)]
    pub dry_run: bool,
    /// Like --dry-run, and exit with 3 if there are differences
    #[arg(long)]
    pub check: bool,
    /// Go on after a failed statement, and exit with 1 at the end
    #[arg(long)]
    pub keep_going: bool,
    /// The home store, for jobs, tasks and the history of named syncs
    #[arg(long, global = true, env = "SYNCQL_HOME", hide_env_values = true, value_name = "PATH|URL")]
    pub home: Option<String>,
    /// Print the man page, or the completions for a shell
    #[arg(long, value_name = "WHAT", exclusive = true, value_parser = ["man", "bash", "zsh", "fish", "powershell"])]
    pub generate: Option<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum Service {
    /// Run due jobs and queued tasks. With --format json, the log is JSON
    Worker(worker::Arguments),
}

fn definition(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

pub(super) fn generate(what: &str) -> std::io::Result<()> {
    let (mut command, mut text) = (Arguments::command(), Vec::new());
    match what.parse::<Shell>() {
        Ok(shell) => clap_complete::generate(shell, &mut command, "syncql", &mut text),
        Err(_) => clap_mangen::Man::new(command).render(&mut text)?,
    }
    std::io::stdout().write_all(&text)
}
