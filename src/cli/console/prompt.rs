//! Reads lines, keeps their history, and runs them.

use std::borrow::Cow;
use std::cell::RefCell;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use super::commands::{self, Command};
use super::completion::{Completion, complete};
use super::highlight::highlight;
use crate::cli::runner::Runner;
use crate::cli::terminal::{complain, harmless};
use crate::model::{Error, Result};
use crate::syntax::{Splitter, mask_secrets};

const ORIGIN: &str = "<console>";
const HISTORY_ENTRIES: usize = 1000;

impl From<ReadlineError> for Error {
    fn from(error: ReadlineError) -> Self {
        Self::new(error.to_string())
    }
}

struct Helper<'a> {
    runner: &'a RefCell<&'a mut Runner>,
    /// The lines above, of a statement that has not ended.
    unfinished: String,
}

impl Completer for Helper<'_> {
    type Candidate = Pair;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = format!("{}{}", self.unfinished, &line[..at]);
        match complete(self.runner.borrow_mut().session.context(), &before, &line[at..]) {
            Completion::File => FilenameCompleter::new().complete_path(line, at),
            Completion::Words { typed, mut words } => {
                words.retain(|word| harmless(word, "") == *word);
                let pairs = words.into_iter().map(|word| Pair { display: word.clone(), replacement: word });
                Ok((at - typed, pairs.collect()))
            }
        }
    }
}

impl Highlighter for Helper<'_> {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        highlight(&self.unfinished, line).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor && console::colors_enabled()
    }
}

impl rustyline::hint::Hinter for Helper<'_> {
    type Hint = String;
}

impl rustyline::validate::Validator for Helper<'_> {}

impl rustyline::Helper for Helper<'_> {}

pub fn run(runner: &mut Runner) -> Result<()> {
    (runner.keep_going, runner.printer.screen.may_page) = (true, true);
    let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.completion_type(CompletionType::List).build();
    let (runner, mut editor) = (RefCell::new(runner), Editor::<Helper, DefaultHistory>::with_config(config)?);
    let folder = directories::ProjectDirs::from("", "", "syncql").map(|folders| folders.data_dir().to_owned());
    // A console without a history still works.
    let history = folder.filter(|folder| std::fs::create_dir_all(folder).is_ok()).map(|folder| folder.join("history"));
    history.iter().for_each(|path| _ = editor.load_history(path));
    println!("syncql {}. End a statement with ; and leave with Ctrl-D. Try help.", env!("CARGO_PKG_VERSION"));
    let (mut splitter, mut typed) = (Splitter::new(ORIGIN), String::new());
    loop {
        editor.set_helper(Some(Helper { runner: &runner, unfinished: splitter.unfinished().into() }));
        let first = if runner.borrow_mut().session.context().is_in_transaction() { "syncql*> " } else { "syncql> " };
        let (line, mut runner) =
            (editor.readline(if typed.is_empty() { first } else { "   ...> " }), runner.borrow_mut());
        runner.session.canceller().reset();
        match line {
            Ok(line) => {
                match typed.is_empty().then(|| Command::of(&line)).flatten() {
                    Some(Command::Quit) => break,
                    Some(command) => commands::run(command, &mut runner),
                    None => splitter.push(&format!("{line}\n"))?,
                }
                typed.extend([&line, "\n"]);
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
    if runner.borrow_mut().session.context().abandon_transaction() {
        complain("warning", "the open transaction was rolled back");
    }
    Ok(())
}
