//! What the grammar would take at some point: for syntax errors, and for completion.

use std::sync::LazyLock;

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use super::lexer::{Kind, Lexer, Sql};
use super::parser::{Grammar, OWN_WORDS, Rule, SQL_WORDS, check_shape, without_comments};
use crate::model::{Error, closest, failure};

pub const A_TABLE: &str = "a table";
pub const A_NAME: &str = "a name";
pub const A_COLUMN: &str = "a column";
pub const AN_EXPRESSION: &str = "an expression";

pub fn first_words() -> impl Iterator<Item = &'static str> {
    OWN_WORDS.split(' ').chain(SQL_WORDS.split(' '))
}

/// Those of the grammar.
pub fn own_keywords() -> impl Iterator<Item = &'static str> {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let quoted = include_str!("../../grammar/sync.pest").split("= @{ ^\"").skip(1);
        quoted.filter_map(|rest| rest.split_once("\" ~ !word_char")).map(|(word, _)| word).collect()
    });
    WORDS.iter().copied()
}

/// The keywords, and the other things in words, that may follow the start of one of the dialect's own statements.
pub fn expected_after(start: &str) -> Vec<String> {
    // No rule but `rest` takes a semicolon.
    let text = without_comments(start) + ";";
    let is_shallow = check_shape(&Sql::new(start, 0).tokens()).is_ok();
    let error = is_shallow.then(|| Grammar::parse(Rule::statement, &text).err()).flatten();
    error.map(|error| expected_at(&error)).filter(|(at, _)| *at == start.len()).unwrap_or_default().1
}

fn expected_at(error: &pest::error::Error<Rule>) -> (usize, Vec<String>) {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let rules =
        if let ErrorVariant::ParsingError { positives, .. } = &error.variant { positives.as_slice() } else { &[] };
    let mut expected: Vec<_> = rules.iter().flat_map(|rule| expectation(*rule)).collect();
    expected.sort();
    expected.dedup();
    (at, expected)
}

pub(super) fn syntax_error(sql: &Sql, error: &pest::error::Error<Rule>) -> Error {
    let (at, expected) = expected_at(error);
    let found = Lexer::new(&sql.text, at).find(|token| token.kind != Kind::Comment);
    let span = found.as_ref().map_or(sql.text.len()..sql.text.len(), |token| token.span.clone());
    let word = found.filter(|token| token.kind == Kind::Word).map(|token| &sql.text[token.span]);
    let list = match expected.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => expected.concat(),
    };
    let error = match expected.len() {
        ..=8 => failure!("syntax error: expected {list}"),
        _ => failure!("syntax error: this cannot stand here").with_hint(format!("expected {list}")),
    };
    match word.and_then(|word| closest(word, expected.iter().map(String::as_str))) {
        Some(keyword) => error.with_hint(format!("did you mean \"{keyword}\"?")),
        None => error,
    }
    .at(&sql.part(span).span)
}

fn expectation(rule: Rule) -> Vec<String> {
    let words = match rule {
        Rule::EOI => "the end of the statement",
        Rule::table | Rule::lone_table => A_TABLE,
        Rule::name | Rule::bare | Rule::path | Rule::quoted | Rule::option => A_NAME,
        Rule::columns | Rule::assignment | Rule::assignments => A_COLUMN,
        Rule::count | Rule::number => "a number",
        Rule::text | Rule::string => "a quoted text",
        Rule::dollars => "$$ … $$",
        Rule::expression | Rule::rest | Rule::case => AN_EXPRESSION,
        Rule::options | Rule::group => "(",
        Rule::action => "insert,update,delete",
        Rule::limit => "exit,error",
        Rule::logic => "before,after,instead",
        Rule::ids => "keep,generate",
        Rule::schedule => "schedule,every",
        Rule::jobs => "alter,run,drop",
        Rule::filter => "where",
        Rule::remembering => "reset,undo",
        Rule::block => "begin",
        _ => return vec![format!("{rule:?}").to_lowercase().split('_').next().unwrap_or("").into()],
    };
    words.split(',').map(str::to_owned).collect()
}
