//! The one error type: a cause in the user's terms, and where known a place and a hint.

use std::fmt;

/// A value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A range of bytes in the text of a statement.
pub type Span = std::ops::Range<usize>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Anything else.
    Failed,
    /// The values of a row caused it, so other rows may still succeed.
    Row,
    /// The statement was cancelled.
    Interrupted,
    /// The query engine reached its limit.
    OutOfMemory,
    /// Nothing was written yet and the plan rests on something untrue: plan again.
    Replan,
}

/// From a [`Session`](crate::Session), its message has the cause, the place in the script and any hint.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    span: Option<Span>,
}

impl Error {
    /// An error with this message, such as an [`Output`](crate::Output) returns to end a statement.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind: ErrorKind::Failed, message: message.into(), hint: None, span: None }))
    }

    pub(crate) fn interrupted() -> Self {
        Self::new("interrupted").of_kind(ErrorKind::Interrupted)
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Hints at the candidate that `word` is most likely a misspelling of.
    pub(crate) fn suggesting<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(word, candidates) {
            Some(name) => self.with_hint(format!("did you mean \"{name}\"?")),
            None => self,
        }
    }

    /// Places the error, unless it already has a more exact place.
    pub(crate) fn at(mut self, span: &Span) -> Self {
        self.0.span.get_or_insert_with(|| span.clone());
        self
    }

    /// For an error in a text other than the statement that is shown.
    pub(crate) fn unplaced(mut self) -> Self {
        self.0.span = None;
        self
    }

    /// Puts what was being done in front of the cause.
    pub(crate) fn context(mut self, doing: impl fmt::Display) -> Self {
        if self.0.kind != ErrorKind::Interrupted {
            self.0.message = format!("{doing}: {}", self.0.message);
        }
        self
    }

    /// What kind it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What `Display` prints.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub(crate) fn with_its_hint(&self) -> String {
        self.hint().map_or(self.to_string(), |hint| format!("{self} ({hint})"))
    }

    pub(crate) fn span(&self) -> Option<Span> {
        self.0.span.clone()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// The candidate within a few typing mistakes of `word`.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(200).flat_map(char::to_lowercase).collect();
    candidates
        .into_iter()
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(3).min(3) && *distance < word.len())
        .min()
        .map(|(_, name)| name)
}

macro_rules! failure {
    ($($format:tt)*) => { $crate::model::Error::new(format!($($format)*)) };
}

macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::model::failure!($($format)*)) };
}

pub(crate) use {bail, failure};
