//! Cuts SQL of any backend into tokens. It refuses nothing: what it does not know is a symbol.

use crate::model::Span;

/// The placeholders that may also be written between `#` signs.
const HASH_NAMES: [&str; 5] = ["lastdatetime", "lastversion", "mandate", "sourceid", "targetid"];

const MAX_PLACEHOLDER_BYTES: usize = 1000;

/// A piece of a statement, with its placeholders still in it.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    pub text: String,
    pub span: Span,
}

impl Sql {
    pub fn new(text: &str, start: usize) -> Self {
        Self { text: text.into(), span: start..start + text.len() }
    }

    /// A part of it. Text that was rewritten can only point at the whole.
    pub fn part(&self, range: Span) -> Self {
        let is_original = self.span.len() == self.text.len();
        let span =
            if is_original { self.span.start + range.start..self.span.start + range.end } else { self.span.clone() };
        Self { text: self.text[range].into(), span }
    }

    /// What stands inside `$$ … $$` or `$tag$ … $tag$`.
    pub(super) fn between_dollars(&self) -> Self {
        let tag = word_length(&self.text[1..]) + 2;
        self.part(tag..self.text.len() - tag)
    }

    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { sql: self, list: Lexer::new(&self.text, 0).filter(|token| token.kind != Kind::Comment).collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Word,
    /// In double quotes or backticks.
    Name,
    /// In single quotes.
    Text,
    /// `e'…'`, in which a backslash escapes.
    EscapedText,
    Dollars,
    Number,
    Placeholder,
    Symbol(char),
    Comment,
    /// A quote or comment that the text ends in.
    Unclosed,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !(c.is_ascii() || c.is_whitespace())
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_char(c)).unwrap_or(text.len())
}

/// The length of a quoted token, in which the quote is doubled.
fn quoted_length(text: &str, quote: u8, has_escapes: bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        at += memchr::memchr2(quote, if has_escapes { b'\\' } else { quote }, bytes.get(at..)?)?;
        if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn comment_length(text: &str) -> Option<usize> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), 2, 1);
    while depth > 0 {
        (at, depth) = match bytes.get(at..at + 2)? {
            b"*/" => (at + 2, depth - 1),
            b"/*" => (at + 2, depth + 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// Where the brace of a `${` is closed, or where it is clear that it will not be.
fn placeholder_end(text: &str) -> Option<usize> {
    let near = &text.as_bytes()[..text.len().min(MAX_PLACEHOLDER_BYTES)];
    memchr::memchr2(b'}', b'\n', near).or((near.len() == MAX_PLACEHOLDER_BYTES).then_some(0))
}

/// Whether text that has yet to arrive after `rest` could make another token of this one.
pub(super) fn may_grow(token: &Token, rest: &str) -> bool {
    match token.kind {
        Kind::Symbol('$') if rest.starts_with('{') => placeholder_end(rest).is_none(),
        Kind::Symbol('$' | '#') => rest.chars().all(|c| is_word_char(c) || c == '.'),
        _ => rest.is_empty(),
    }
}

/// The length of `#name#` or `#name.part#` at the start of `text`.
pub(super) fn hash_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('#')?;
    let length = inside.find(|c| !is_word_char(c) && c != '.')?;
    (length > 0 && inside[length..].starts_with('#')).then_some(length + 2)
}

pub(super) fn is_hash_name(name: &str) -> bool {
    HASH_NAMES.iter().any(|known| name.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(known)))
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    /// The kind and length of the token at the start of `rest`; no length if it is not closed.
    fn classify(rest: &str, first: char) -> (Kind, Option<usize>) {
        let tag = || rest[1..].get(word_length(&rest[1..])..).is_some_and(|after| after.starts_with('$'));
        match first {
            '-' if rest.starts_with("--") => (Kind::Comment, Some(rest.find(['\n', '\r']).unwrap_or(rest.len()))),
            '/' if rest.starts_with("/*") => (Kind::Comment, comment_length(rest)),
            '\'' => (Kind::Text, quoted_length(rest, b'\'', false)),
            '"' | '`' => (Kind::Name, quoted_length(rest, first as u8, false)),
            'e' | 'E' if rest[1..].starts_with('\'') => {
                (Kind::EscapedText, quoted_length(&rest[1..], b'\'', true).map(|n| n + 1))
            }
            '$' if rest.starts_with("${")
                && let Some(end) = placeholder_end(rest).filter(|end| rest[*end..].starts_with('}')) =>
            {
                (Kind::Placeholder, Some(end + 1))
            }
            '$' if tag() && !rest[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                let tag = &rest[..word_length(&rest[1..]) + 2];
                (Kind::Dollars, rest[tag.len()..].find(tag).map(|inside| inside + 2 * tag.len()))
            }
            '#' if let Some(length) = hash_length(rest) => (Kind::Placeholder, Some(length)),
            '0'..='9' => (Kind::Number, Some(rest.find(|c| !is_word_char(c) && c != '.').unwrap_or(rest.len()))),
            _ if is_word_char(first) => (Kind::Word, Some(word_length(rest))),
            _ => (Kind::Symbol(first), Some(first.len_utf8())),
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let rest = self.text[self.at..].trim_start();
        let (kind, length) = Self::classify(rest, rest.chars().next()?);
        let start = self.text.len() - rest.len();
        self.at = start + length.unwrap_or(rest.len());
        Some(Token { kind: length.map_or(Kind::Unclosed, |_| kind), span: start..self.at })
    }
}

/// The tokens of some SQL, without comments. Asking past either end is no error.
pub struct Tokens<'a> {
    pub sql: &'a Sql,
    pub(super) list: Vec<Token>,
}

impl<'a> Tokens<'a> {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn kind(&self, i: usize) -> Option<Kind> {
        self.list.get(i).map(|token| token.kind)
    }

    pub fn text(&self, i: usize) -> &'a str {
        self.list.get(i).map_or("", |token| &self.sql.text[token.span.clone()])
    }

    /// Whether the token is one of the words, which are separated by spaces.
    pub fn is(&self, i: usize, words: &str) -> bool {
        self.kind(i) == Some(Kind::Word) && words.split(' ').any(|word| word.eq_ignore_ascii_case(self.text(i)))
    }

    pub fn is_symbol(&self, i: usize, symbol: char) -> bool {
        self.kind(i) == Some(Kind::Symbol(symbol))
    }

    pub fn is_name(&self, i: usize) -> bool {
        matches!(self.kind(i), Some(Kind::Word | Kind::Name))
    }

    pub fn has(&self, words: &str) -> bool {
        (0..self.len()).any(|i| self.is(i, words))
    }

    /// The name that the token spells, with any placeholders still in it.
    pub fn name(&self, i: usize) -> Option<String> {
        self.is_name(i).then(|| unquote(self.text(i)))
    }

    /// Whether some token spells this name, in any case.
    pub fn mentions(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        (0..self.len()).filter_map(|i| self.name(i)).any(|own| own.to_lowercase() == name || own.contains("${"))
    }

    /// The position after the token, or after the brackets that it opens.
    pub fn after(&self, i: usize) -> usize {
        let mut depth = 0;
        for next in i..self.len() {
            match self.list[next].kind {
                Kind::Symbol('(' | '[' | '{') => depth += 1,
                Kind::Symbol(')' | ']' | '}') => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                return next + 1;
            }
        }
        self.len().max(i + 1)
    }

    /// The positions in `range` that are not inside brackets.
    pub fn level(&self, range: Span) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |i| Some(self.after(*i))).take_while(move |i| *i < range.end)
    }

    /// What stands between the commas inside the bracket that opens at `open`.
    pub fn listed(&self, open: usize) -> Vec<Span> {
        let (mut start, end) = (open + 1, self.after(open) - 1);
        let commas = self.level(start..end).filter(|i| self.is_symbol(*i, ',')).chain([end]);
        commas.map(|comma| std::mem::replace(&mut start, comma + 1).min(comma)..comma).collect()
    }

    /// The bytes that a range of tokens covers.
    pub fn bytes(&self, range: Span) -> Span {
        let start = self.list.get(range.start).map_or(self.sql.text.len(), |token| token.span.start);
        start..self.list[..range.end.min(self.len())].last().map_or(start, |token| token.span.end.max(start))
    }

    pub fn part(&self, range: Span) -> Sql {
        self.sql.part(self.bytes(range))
    }
}

/// The content of a quoted token; any other token as it is.
pub(super) fn unquote(text: &str) -> String {
    match text.chars().next() {
        Some(quote @ ('\'' | '"' | '`')) if text.len() >= 2 => {
            text[1..text.len() - 1].replace(&format!("{quote}{quote}"), quote.encode_utf8(&mut [0; 4]))
        }
        _ => text.into(),
    }
}
