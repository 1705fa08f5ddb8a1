//! Finds the tables in plain SQL, without needing to understand the rest of it.

use super::ast::TableRef;
use super::lexer::{Kind, Tokens};
use super::parse_table;
use crate::model::{Result, Span};

/// Words that may follow a table, and so are not its alias.
const AFTER_TABLE: &str = "where group having order limit offset window qualify union intersect except join inner left right full \
    cross natural positional asof semi anti on using set select returning values default pivot unpivot tablesample fetch for when from \
    by with overriding to";
const ENDS_FROM: &str =
    "where group having order limit offset window qualify union intersect except set select returning values";
/// Functions that have `from` among their arguments.
const TAKE_FROM: &str = "extract substring trim overlay position";

#[derive(Clone, Debug)]
pub struct Reference {
    pub table: TableRef,
    pub tokens: Span,
    pub has_alias: bool,
}

#[derive(Default)]
struct Level {
    in_from: bool,
    is_arguments: bool,
}

/// The tokens of the table that starts at `i`, if one does.
pub(super) fn extent(tokens: &Tokens, i: usize) -> Option<Span> {
    let has_options = |at: usize| tokens.is_symbol(at, '(') && tokens.is_symbol(at + 2, '=');
    let end = match tokens.kind(i)? {
        Kind::Text | Kind::Placeholder => {
            if has_options(i + 1) {
                tokens.after(i + 1)
            } else {
                i + 1
            }
        }
        Kind::Symbol('(') if tokens.is(i + 1, "compare") && !tokens.is(i + 2, AFTER_TABLE) && is_compare(tokens, i) => {
            tokens.after(i)
        }
        Kind::Word | Kind::Name => {
            let mut end = i + 1;
            while tokens.is_symbol(end, '.') && tokens.is_name(end + 1) {
                end += 2;
            }
            if tokens.is_symbol(end, '@') && tokens.is_name(end + 1) {
                end += 2;
                if tokens.is(i, "native") && tokens.kind(end + 1) == Some(Kind::Dollars) || has_options(end) {
                    end = tokens.after(end);
                }
            }
            end
        }
        _ => return None,
    };
    Some(i..end)
}

fn is_compare(tokens: &Tokens, open: usize) -> bool {
    tokens.level(open + 2..tokens.after(open)).any(|i| tokens.is(i, "to into from and"))
}

pub(super) fn reference(tokens: &Tokens, range: Span) -> Result<Reference> {
    let mut sql = tokens.part(range.clone());
    // MySQL's quotes are not in the grammar.
    if sql.text.contains('`')
        && (range.start..range.end).all(|i| tokens.kind(i) != Some(Kind::Dollars) && tokens.kind(i) != Some(Kind::Text))
    {
        sql.text = sql.text.replace('`', "\"");
    }
    Ok(Reference {
        table: parse_table(&sql)?,
        has_alias: tokens.is_name(range.end) && !tokens.is(range.end, AFTER_TABLE),
        tokens: range,
    })
}

/// The names that `with` defines.
fn common_tables(tokens: &Tokens) -> Vec<String> {
    let defines = |i: usize| {
        let after = if tokens.is_symbol(i + 1, '(') { tokens.after(i + 1) } else { i + 1 };
        tokens.is(after, "as") && (tokens.is_symbol(after + 1, '(') || tokens.is(after + 1, "materialized not"))
    };
    let starts = (1..tokens.len()).filter(|i| tokens.is(i - 1, "with recursive") || tokens.is_symbol(i - 1, ','));
    starts
        .filter(|i| tokens.is_name(*i) && defines(*i))
        .filter_map(|i| tokens.name(i))
        .map(|name| name.to_lowercase())
        .collect()
}

/// Every table that is read, and every name with a connection. Tokens before `start` are passed over.
pub fn find_references(tokens: &Tokens, start: usize) -> Result<Vec<Reference>> {
    let common = if tokens.has("with") { common_tables(tokens) } else { Vec::new() };
    let (mut found, mut outer, mut level) = (Vec::new(), Vec::new(), Level::default());
    let (mut i, mut expects_table) = (start, false);
    while i < tokens.len() {
        let is_keyword = !tokens.is_symbol(i.wrapping_sub(1), '.');
        let range = extent(tokens, i).filter(|range| {
            // `a @> b` and `select @x` are not tables: no space stands round a table's `@`.
            let has_connection = range.clone().any(|at| {
                tokens.is_symbol(at, '@') && tokens.bytes(at - 1..at).end + 1 == tokens.bytes(at + 1..at + 2).start
            });
            let is_call = tokens.is_name(i) && tokens.is_symbol(range.end, '(');
            let is_word = range.len() == 1
                && (tokens.is(i, "select from values with lateral only")
                    || tokens.name(i).is_some_and(|name| common.contains(&name.to_lowercase())));
            (has_connection && tokens.is_name(i)) || (expects_table && !is_call && !is_word)
        });
        if let Some(range) = range {
            (i, expects_table) = (range.end, false);
            found.push(reference(tokens, range)?);
            continue;
        }
        let was_expected = std::mem::take(&mut expects_table);
        match tokens.kind(i) {
            Some(Kind::Symbol('(' | '[' | '{')) => {
                let inner = Level { in_from: was_expected, is_arguments: tokens.is(i.wrapping_sub(1), TAKE_FROM) };
                outer.push(std::mem::replace(&mut level, inner));
                expects_table = was_expected;
            }
            Some(Kind::Symbol(')' | ']' | '}')) => level = outer.pop().unwrap_or_default(),
            Some(Kind::Symbol(',')) => expects_table = level.in_from,
            _ if !is_keyword || (outer.is_empty() && tokens.is(0, "copy")) => {}
            _ if tokens.is(i, "from") && !level.is_arguments && !tokens.is(i.wrapping_sub(1), "distinct") => {
                (level.in_from, expects_table) = (true, true)
            }
            _ if tokens.is(i, "join") => expects_table = true,
            _ if tokens.is(i, "using") && !tokens.is_symbol(i + 1, '(') && tokens.is(0, "delete merge") => {
                (level.in_from, expects_table) = (true, true)
            }
            _ if tokens.is(i, "table summarize pivot unpivot") && (i == 0 || tokens.is_symbol(i - 1, '(')) => {
                expects_table = true
            }
            _ if tokens.is(i, ENDS_FROM) || tokens.is(i, "with") => level.in_from = false,
            _ => expects_table = was_expected && tokens.is(i, "lateral only"),
        }
        i += 1;
    }
    Ok(found)
}
