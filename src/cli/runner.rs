//! Runs scripts, text or standard input.

use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;

use super::arguments::{Arguments, Service, generate};
use super::printer::{Format, Printer};
use super::screen::IS_PAGING;
use super::terminal::complain;
use super::{console, worker};
use crate::model::{Error, ErrorKind, Result, Value, failure};
use crate::session::{Options, Parsed, Session};
use crate::syntax::{Splitter, StatementText};

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const DIFFERENT: u8 = 3;
const INTERRUPTED: u8 = 130;
/// A script is held in memory, to be checked before it runs.
const MAX_SCRIPT_BYTES: u64 = 256 << 20;

/// Whether Ctrl-C has nothing to cancel, because standard input is being waited for.
static IS_WAITING: AtomicBool = AtomicBool::new(false);

pub(super) fn read_script(path: &str) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_string(&mut text));
    match read.map_err(|error| failure!("cannot read {path}: {error}"))? as u64 {
        ..=MAX_SCRIPT_BYTES => Ok(text),
        _ => Err(failure!("{path} is longer than {} MB; give it on standard input", MAX_SCRIPT_BYTES >> 20)),
    }
}

pub(super) struct Runner {
    pub session: Session,
    pub printer: Printer,
    pub keep_going: bool,
    has_failed: bool,
}

impl Runner {
    /// Shows an error, and returns the exit status if nothing more is to run.
    fn settle(&mut self, outcome: Result<()>) -> Result<(), u8> {
        outcome.is_err().then(|| self.printer.abandon());
        let has_left_pager = self.printer.screen.end();
        let Some(error) = outcome.err().filter(|_| !has_left_pager) else { return Ok(()) };
        self.session.context().fail_transaction();
        self.has_failed = true;
        if self.printer.screen.is_closed {
            return Err(FAILED);
        }
        complain("error", error.message());
        match error.kind() {
            ErrorKind::Interrupted => Err(INTERRUPTED),
            _ if self.keep_going => Ok(()),
            _ => Err(FAILED),
        }
    }

    fn run_one(&mut self, statement: &Parsed) -> Result<(), u8> {
        self.printer.screen.outlasts_pager = self.session.context().is_in_transaction();
        let outcome = self.session.run(statement, &mut self.printer);
        self.settle(outcome)
    }

    pub fn run_text(&mut self, text: StatementText) -> Result<(), u8> {
        match Parsed::new(text) {
            Ok(statement) => self.run_one(&statement),
            Err(error) => self.settle(Err(error)),
        }
    }

    pub fn run_all(&mut self, statements: &[Parsed]) -> Result<(), u8> {
        statements.iter().try_for_each(|statement| self.run_one(statement))
    }

    /// Runs each statement as soon as its `;` has arrived.
    fn run_stdin(&mut self) -> Result<(), u8> {
        let mut input = BufReader::with_capacity(1 << 20, std::io::stdin().lock());
        let (mut splitter, mut pending) = (Splitter::new("<stdin>"), Vec::new());
        loop {
            IS_WAITING.store(true, Ordering::SeqCst);
            let read = input.fill_buf().inspect(|bytes| pending.extend(*bytes)).map(<[u8]>::len).map_err(Error::from);
            IS_WAITING.store(false, Ordering::SeqCst);
            let count = *read.as_ref().unwrap_or(&0);
            input.consume(count);
            // The rest of a character may be in the next read.
            let (whole, is_broken) = str::from_utf8(&pending).map_or_else(
                |error| (error.valid_up_to(), error.error_len().is_some() || count == 0),
                |text| (text.len(), false),
            );
            let pushed = read.and_then(|_| splitter.push(&String::from_utf8_lossy(&pending[..whole])));
            // Looking again at each piece of a long quoted text would take time in the square of its length.
            let may_end = count == 0 || pending.contains(&b';');
            pending.drain(..whole);
            while may_end && let Some(text) = splitter.next_statement(count == 0 && !is_broken && pushed.is_ok()) {
                self.run_text(text)?;
            }
            if let Err(error) =
                pushed.and(if is_broken { Err(failure!("standard input is not UTF-8")) } else { Ok(()) })
            {
                return self.settle(Err(error)).and(Err(FAILED));
            }
            if count == 0 {
                return Ok(());
            }
        }
    }

    fn run(&mut self, arguments: &Arguments) -> Result<(), u8> {
        let refuse = |status| {
            move |error: Error| {
                complain("error", error.message());
                status
            }
        };
        // None stands for standard input.
        let mut scripts = Vec::new();
        for path in &arguments.scripts {
            let read = || read_script(path).map_err(refuse(USAGE));
            scripts.push(if path == "-" { None } else { Some(Parsed::all(path, &read()?).map_err(refuse(FAILED))?) });
        }
        for text in &arguments.command {
            scripts.push(Some(Parsed::all("<command>", text).map_err(refuse(FAILED))?));
        }
        if scripts.is_empty() && std::io::stdin().is_terminal() {
            return console::run(self).map_err(refuse(FAILED));
        }
        scripts.extend(scripts.is_empty().then_some(None));
        for script in scripts {
            match script {
                Some(statements) => self.run_all(&statements)?,
                None => self.run_stdin()?,
            }
        }
        if self.session.context().abandon_transaction() {
            return Err(refuse(FAILED)(failure!("the input ended inside a transaction, which was rolled back")));
        }
        match () {
            () if self.has_failed => Err(FAILED),
            () if arguments.check && self.session.found_differences() => Err(DIFFERENT),
            () => Ok(()),
        }
    }
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(what) = &arguments.generate {
        return generate(what).map_or(FAILED.into(), |()| ExitCode::SUCCESS);
    }
    let home = arguments.home.clone().filter(|home| !home.is_empty());
    if let Some(Service::Worker(own)) = &arguments.service {
        let has_others = arguments.dry_run
            || arguments.check
            || arguments.keep_going
            || arguments.command.len() + arguments.define.len() + arguments.scripts.len() > 0;
        let outcome = match has_others {
            true => {
                Err((USAGE, failure!("a worker takes no scripts, and of the other options only --home and --format")))
            }
            false => worker::run(own, home, matches!(arguments.format, Format::Json)).map_err(|error| (FAILED, error)),
        };
        return outcome
            .inspect_err(|(_, error)| complain("error", &error.with_its_hint()))
            .map_or_else(|(status, _)| status.into(), |()| ExitCode::SUCCESS);
    }
    let mut session = Session::new(Options { dry_run: arguments.dry_run || arguments.check, home });
    arguments.define.iter().for_each(|(name, value)| session.define(name, Value::Text(value)));
    let cancel = session.canceller();
    // Without the handler, Ctrl-C ends the process, and the databases roll back by themselves.
    let _ = ctrlc::set_handler(move || {
        if IS_PAGING.load(Ordering::SeqCst) {
            return;
        }
        if IS_WAITING.load(Ordering::SeqCst) || cancel.check().is_err() {
            std::process::exit(INTERRUPTED.into());
        }
        cancel.request();
    });
    let printer = Printer::new(arguments.format);
    session.context().meter = printer.progress.meter.clone();
    let mut runner = Runner { session, printer, keep_going: arguments.keep_going, has_failed: false };
    runner.run(&arguments).map_or_else(ExitCode::from, |()| ExitCode::SUCCESS)
}
