//! Tells what a statement of plain SQL does: whether it writes, and to which table.

use super::lexer::{Kind, Sql, Tokens};
use super::references::{Reference, extent, reference};
use crate::model::Result;

pub enum Plain {
    Query,
    /// Asks the query engine something that is no query, such as `explain select …`.
    Inspection,
    /// Changes a setting of the query engine.
    Setting,
    /// `copy … to 'file'`.
    Export,
    /// `insert into t select …` and `create table t as select …`, which work across connections.
    Fill {
        table: Reference,
        written: Written,
        query: Sql,
    },
    /// Anything else, with the object that it names first, if that could be found.
    Change(Option<Reference>),
}

pub enum Written {
    Insert { columns: Vec<Sql> },
    Create { replace: bool, if_absent: bool },
}

fn starts_query(tokens: &Tokens, mut i: usize) -> bool {
    while tokens.is_symbol(i, '(') {
        i += 1;
    }
    tokens.is(i, "select from with table pivot unpivot")
}

impl Plain {
    pub fn of(tokens: &Tokens) -> Result<Self> {
        let top: Vec<_> = tokens.level(0..tokens.len()).collect();
        let is_verb =
            |i: &usize| tokens.is(*i, "select from values insert update delete merge") && tokens.is_symbol(i - 1, ')');
        let verb = if tokens.is(0, "with") { top[1..].iter().copied().find(is_verb).unwrap_or(0) } else { 0 };
        let is_run = tokens.is(0, "explain")
            && tokens.has("analyze analyse")
            && tokens.has("insert update delete merge create copy");
        Ok(match () {
            () if tokens.is(verb, "select with from values table pivot unpivot summarize show")
                || tokens.is_symbol(0, '(') =>
            {
                Self::Query
            }
            () if tokens.is(0, "set reset") => Self::Setting,
            () if tokens.is(0, "explain pragma call") && !is_run => Self::Inspection,
            () if tokens.is(0, "copy") && top.iter().any(|i| tokens.is(*i, "to")) => Self::Export,
            () => {
                let table = object(tokens, verb, &top).map(|range| reference(tokens, range)).transpose()?;
                match table.as_ref().and_then(|table| fill(tokens, table, &top)).zip(table.clone()) {
                    Some(((written, query), table)) => Self::Fill { table, written, query },
                    None => Self::Change(table),
                }
            }
        })
    }
}

/// The tokens of the table, view or index that the statement starting at `verb` changes.
fn object(tokens: &Tokens, verb: usize, top: &[usize]) -> Option<crate::model::Span> {
    let first_after = |words: &str| top.iter().find(|i| **i >= verb && tokens.is(**i, words)).map(|i| i + 1);
    let mut at = match () {
        () if tokens.is(verb, "insert replace merge") => first_after("into")?,
        () if tokens.is(verb, "delete") => first_after("from")?,
        () if tokens.is(verb, "update") => verb + if tokens.is(verb + 1, "or") { 3 } else { 1 },
        () if tokens.is(verb, "create")
            && (1..4).any(|i| tokens.is(i, "index trigger") && !tokens.is(i - 1, "table view")) =>
        {
            first_after("on")?
        }
        () if tokens.is(verb, "create drop alter comment") => {
            first_after("table view index sequence schema type trigger").filter(|at| *at <= 6)?
        }
        () => verb + if tokens.is(verb + 1, "table") { 2 } else { 1 },
    };
    while tokens.is(at, "if not exists only") && tokens.is_name(at + 1) {
        at += 1;
    }
    extent(tokens, at).filter(|_| tokens.is_name(at) || tokens.kind(at) == Some(Kind::Text))
}

/// Only the plain forms count: with `on conflict` or `returning`, a statement is in its backend's dialect.
fn fill(tokens: &Tokens, table: &Reference, top: &[usize]) -> Option<(Written, Sql)> {
    let (start, mut at) = (table.tokens.start, table.tokens.end);
    let written = if tokens.is(0, "insert") && start == 2 {
        let mut columns = Vec::new();
        if tokens.is_symbol(at, '(') && !starts_query(tokens, at) {
            columns = (at..tokens.after(at)).filter(|i| tokens.is_name(*i)).map(|i| tokens.part(i..i + 1)).collect();
            at = tokens.after(at);
        }
        Written::Insert { columns }
    } else if tokens.is(0, "create")
        && tokens.is(at, "as")
        && (1..start).all(|i| tokens.is(i, "or replace table if not exists"))
    {
        at += 1;
        Written::Create { replace: tokens.is(2, "replace"), if_absent: tokens.is(start - 1, "exists") }
    } else {
        return None;
    };
    let has_tail = top
        .iter()
        .any(|i| tokens.is(*i, "returning") || (tokens.is(*i, "on") && tokens.is(i + 1, "conflict duplicate")));
    (starts_query(tokens, at) && !has_tail).then(|| (written, tokens.part(at..tokens.len())))
}
