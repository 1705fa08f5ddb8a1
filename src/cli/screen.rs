//! Standard output, or a pager for what does not fit the console.

use std::io::{self, IsTerminal, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

/// Ctrl-C then belongs to the pager.
pub(super) static IS_PAGING: AtomicBool = AtomicBool::new(false);

pub(super) struct Screen {
    pub is_terminal: bool,
    pub may_page: bool,
    /// Whether a statement has to run to its end even if the pager is left, as an error would end its transaction.
    pub outlasts_pager: bool,
    /// Whether the reader has gone.
    pub is_closed: bool,
    pager: Option<Child>,
    /// Whether some of the present result has been written.
    has_begun: bool,
}

fn start_pager() -> Option<Child> {
    let line = std::env::var("PAGER").unwrap_or("less".into());
    let mut words = line.split_whitespace();
    let mut pager = Command::new(words.next()?);
    // Colours pass, and the text stays on the screen.
    pager.env("LESS", std::env::var("LESS").unwrap_or_default() + " -RFX");
    pager.args(words).stdin(Stdio::piped()).spawn().ok()
}

impl Screen {
    pub fn new() -> Self {
        Self {
            is_terminal: io::stdout().is_terminal(),
            may_page: false,
            outlasts_pager: false,
            is_closed: false,
            pager: None,
            has_begun: false,
        }
    }

    /// Lines and columns. A terminal that was never given a size has none.
    pub fn size(&self) -> Option<(u16, u16)> {
        console::Term::stdout().size_checked().filter(|_| self.is_terminal)
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        let is_long = |(lines, _): (u16, u16)| text.lines().count() >= lines.into();
        if self.may_page && !self.has_begun && self.size().is_some_and(is_long) {
            self.pager = start_pager();
            IS_PAGING.store(self.pager.is_some(), Ordering::SeqCst);
        }
        self.has_begun |= !text.is_empty();
        let send = |out: &mut dyn Write| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        let written = match self.pager.as_mut().and_then(|pager| pager.stdin.as_mut()) {
            Some(pipe) => send(pipe).or_else(|error| if self.outlasts_pager { Ok(()) } else { Err(error) }),
            None => send(&mut io::stdout().lock()),
        };
        self.is_closed |= written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written
    }

    /// Waits until the pager is left, and says whether that was before it had all of the text.
    pub fn end(&mut self) -> bool {
        self.has_begun = false;
        let Some(mut pager) = self.pager.take() else { return false };
        let _ = pager.wait();
        IS_PAGING.store(false, Ordering::SeqCst);
        std::mem::take(&mut self.is_closed)
    }
}
