//! The interactive console.

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use super::printer::complain;
use super::runner::Runner;
use crate::model::{Error, Result};
use crate::syntax::{Splitter, mask_secrets};

const ORIGIN: &str = "<console>";
const HISTORY_ENTRIES: usize = 1000;

impl From<ReadlineError> for Error {
    fn from(error: ReadlineError) -> Self {
        Self::new(error.to_string())
    }
}

pub(super) fn run(runner: &mut Runner) -> Result<()> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(HISTORY_ENTRIES)?.build())?;
    let folder = directories::ProjectDirs::from("", "", "syncql").map(|folders| folders.data_dir().to_owned());
    // A console without a history still works.
    let history = folder.filter(|folder| std::fs::create_dir_all(folder).is_ok()).map(|folder| folder.join("history"));
    history.iter().for_each(|path| _ = editor.load_history(path));
    println!("syncql {}. End a statement with ; and leave with Ctrl-D.", env!("CARGO_PKG_VERSION"));
    runner.keep_going = true;
    let (mut splitter, mut typed) = (Splitter::new(ORIGIN), String::new());
    loop {
        match editor.readline(if typed.is_empty() { "syncql> " } else { "   ...> " }) {
            Ok(line) if typed.is_empty() && matches!(line.trim().trim_end_matches(';'), "exit" | "quit") => break,
            Ok(line) => {
                typed.extend([&line, "\n"]);
                splitter.push(&(line + "\n"))?;
                runner.session.canceller().reset();
                let statements: Vec<_> = std::iter::from_fn(|| splitter.next_statement(false)).collect();
                // Ctrl-C also drops the statements that were typed after the running one.
                let _ = statements.into_iter().try_for_each(|text| runner.run_text(text));
                if splitter.is_pending() {
                    continue;
                }
                editor.add_history_entry(mask_secrets(typed.trim_end()))?;
                history.iter().for_each(|path| _ = editor.append_history(path));
            }
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        }
        (splitter, typed) = (Splitter::new(ORIGIN), String::new());
    }
    if runner.session.context().abandon_transaction() {
        complain("warning", "the open transaction was rolled back");
    }
    Ok(())
}
