//! Finds where statements end, in text that may arrive a piece at a time.

use super::StatementText;
use super::lexer::{Kind, Lexer, may_grow};
use crate::model::{Result, bail};

/// The longest statement.
pub(super) const MAX_BYTES: usize = 64 << 20;

/// A `;` ends a statement unless it stands between `begin` and `end`.
#[derive(Default)]
struct Nesting {
    /// For each open `begin` or `case`, whether it is a `begin`.
    open: Vec<bool>,
    first: String,
    previous: String,
    words: usize,
    /// Whether the statement defines a backend's trigger or routine, whose body starts at any `begin`.
    is_routine: bool,
    /// What the last `end` closed, in case it turns out to be MySQL's `end if`.
    closed: Option<bool>,
}

impl Nesting {
    fn see(&mut self, token: &str) {
        let word = if token.len() <= 12 { token.to_ascii_lowercase() } else { String::new() };
        let closed = self.closed.take();
        let has_blocks = matches!(self.first.as_str(), "sync" | "synchronize" | "compare" | "explain" | "create");
        match (self.previous.as_str(), word.as_str()) {
            (".", _) => {}
            ("end", "if" | "loop" | "while" | "repeat") if self.is_routine => self.open.extend(closed),
            ("end", "case") => {}
            (_, "trigger" | "procedure" | "function" | "event")
                if self.first == "create" && self.words < 5 && self.previous != "table" =>
            {
                self.is_routine = true;
            }
            ("before" | "after" | "instead" | "as", "begin") if has_blocks => self.open.push(true),
            (_, "begin") if self.is_routine => self.open.push(true),
            (_, "case") => self.open.push(false),
            (_, "end") => self.closed = self.open.pop(),
            _ => {}
        }
        if self.words == 0 {
            self.first.clone_from(&word);
        }
        (self.previous, self.words) = (word, self.words + 1);
    }
}

pub struct Splitter {
    origin: String,
    text: String,
    /// All before this has been handed out.
    start: usize,
    /// The start of the present statement's first token.
    first: Option<usize>,
    /// The end of its last token so far.
    last: usize,
    /// All before this has been seen by `nesting`.
    scanned: usize,
    nesting: Nesting,
    /// Where `start` is in the input, from 1.
    line: usize,
    column: usize,
}

impl Splitter {
    /// `origin` names the input in messages.
    pub fn new(origin: &str) -> Self {
        let nesting = Nesting::default();
        Self {
            origin: origin.into(),
            text: String::new(),
            start: 0,
            first: None,
            last: 0,
            scanned: 0,
            nesting,
            line: 1,
            column: 1,
        }
    }

    /// All statements of a complete text.
    pub fn split(origin: &str, text: &str) -> Vec<StatementText> {
        let mut splitter = Self::new(origin);
        splitter.text = text.strip_prefix('\u{feff}').unwrap_or(text).into();
        std::iter::from_fn(|| splitter.next_statement(true)).collect()
    }

    pub fn push(&mut self, more: &str) -> Result<()> {
        self.text.drain(..self.start);
        (self.first, self.scanned) = (self.first.map(|first| first - self.start), self.scanned - self.start);
        (self.last, self.start) = (self.last.saturating_sub(self.start), 0);
        if self.text.len() + more.len() > MAX_BYTES {
            bail!("{}:{}: a statement is longer than {} MB", self.origin, self.line, MAX_BYTES >> 20);
        }
        let is_first = self.text.is_empty() && (self.line, self.column) == (1, 1);
        self.text.push_str(more.strip_prefix('\u{feff}').filter(|_| is_first).unwrap_or(more));
        Ok(())
    }

    /// What has arrived of the present statement.
    pub fn unfinished(&self) -> &str {
        &self.text[self.start..]
    }

    /// Whether a statement, a quote or a comment has been begun.
    pub fn is_pending(&self) -> bool {
        self.first.is_some() || Lexer::new(&self.text, self.scanned).any(|token| token.kind != Kind::Comment)
    }

    /// The next statement whose `;` has arrived or, at the end of the input, whatever is left.
    pub fn next_statement(&mut self, is_end: bool) -> Option<StatementText> {
        loop {
            let Some(token) = Lexer::new(&self.text, self.scanned).next() else {
                return if is_end { self.take(self.last, self.text.len()) } else { None };
            };
            let is_semicolon = token.kind == Kind::Symbol(';');
            if !is_end && !is_semicolon && may_grow(&token, &self.text[token.span.end..]) {
                return None;
            }
            self.scanned = token.span.end;
            if is_semicolon && !self.nesting.open.contains(&true) {
                match self.take(self.last, token.span.end) {
                    Some(statement) => return Some(statement),
                    None => continue,
                }
            }
            if token.kind != Kind::Comment {
                self.first.get_or_insert(token.span.start);
                self.last = token.span.end;
                self.nesting.see(&self.text[token.span]);
            }
        }
    }

    /// Hands out the statement that ends at `end`, and goes on at `next`.
    fn take(&mut self, end: usize, next: usize) -> Option<StatementText> {
        let statement = self.first.take().map(|first| {
            self.advance_to(first);
            StatementText {
                origin: self.origin.clone(),
                line: self.line,
                column: self.column,
                text: self.text[first..end].into(),
            }
        });
        self.advance_to(next);
        (self.scanned, self.nesting) = (next, Nesting::default());
        statement
    }

    fn advance_to(&mut self, position: usize) {
        for c in self.text[self.start..position].chars() {
            (self.line, self.column) = if c == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        self.start = position;
    }
}

/// The statements of a block's body, with where each starts in it.
pub(super) fn split_body(body: &str) -> Vec<(usize, String)> {
    let mut splitter = Splitter::new("");
    splitter.text = body.into();
    let mut searched = 0;
    let place = |statement: StatementText| {
        let start = searched + body[searched..].find(&statement.text).unwrap_or(0);
        searched = start + statement.text.len();
        (start, statement.text)
    };
    std::iter::from_fn(|| splitter.next_statement(true)).map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATEMENTS: [&str; 7] = [
        "select 'a;b', \"c;\", $$;$$, $x$ $$; $x$, e'\\';' /* ; /* ; */ ; */ + 1",
        "begin",
        "sync a to b with insert after begin select case when x then 1 end; select t.end from t; end",
        "select ${a;b} -- ;\n, 2",
        "create trigger x after insert on t for each row begin if 1 then select 1; end if; end",
        "select 1 as begin",
        "commit",
    ];

    #[test]
    fn splits_alike_however_the_text_arrives() {
        let text = STATEMENTS.join(";\n;") + " -- the last one needs no semicolon";
        for size in [1, 2, 3, 7, text.len()] {
            let (mut splitter, mut found) = (Splitter::new(""), Vec::new());
            for piece in text.as_bytes().chunks(size) {
                splitter.push(str::from_utf8(piece).unwrap()).unwrap();
                found.extend(std::iter::from_fn(|| splitter.next_statement(false)));
            }
            assert_eq!(found.len(), STATEMENTS.len() - 1, "pieces of {size}");
            found.extend(splitter.next_statement(true));
            assert_eq!(
                found.iter().map(|found| found.text.as_str()).collect::<Vec<_>>(),
                STATEMENTS,
                "pieces of {size}"
            );
        }
    }
}
