//! Rewrites `a union distinct on key b` as SQL that the query engine knows.

use super::lexer::{Sql, Tokens};
use crate::model::{Result, Span, failure};

const SET_OPERATORS: &str = "union intersect except";
/// Each link of a chain nests the query two levels deeper.
const MAX_UNIONS: usize = 40;

pub fn expand_unions(sql: &Sql) -> Result<Sql> {
    let mut sql = sql.clone();
    for _ in 0..=MAX_UNIONS {
        let tokens = sql.tokens();
        let is_union = |i: &usize| tokens.is(*i, "union") && tokens.is(i + 1, "distinct") && tokens.is(i + 2, "on");
        let Some(union) = (0..tokens.len()).find(is_union) else { return Ok(sql) };
        sql.text = expand(&tokens, union)?;
    }
    Err(failure!("a query may have {MAX_UNIONS} of \"union distinct on\"").at(&sql.span))
}

/// The tokens inside the innermost brackets round `inner`.
fn enclosing(tokens: &Tokens, inner: usize) -> Span {
    let open = (0..inner).rev().find(|i| tokens.is_symbol(*i, '(') && tokens.after(*i) > inner);
    open.map_or(0..tokens.len(), |open| open + 1..tokens.after(open) - 1)
}

fn expand(tokens: &Tokens, union: usize) -> Result<String> {
    let malformed = || {
        failure!("syntax error: expected a query, key columns and another query")
            .at(&tokens.part(union..union + 3).span)
    };
    let whole = enclosing(tokens, union);
    let level: Vec<_> = tokens.level(whole.clone()).collect();
    // What precedes the first query, such as `with` or `insert into`, stays outside.
    let first_operator = level.iter().position(|i| tokens.is(*i, SET_OPERATORS)).ok_or_else(malformed)?;
    let start = match level[..first_operator].iter().find(|i| tokens.is(**i, "select from values")) {
        Some(start) => *start,
        None if tokens.is_symbol(level[first_operator].wrapping_sub(1), ')') => level[first_operator - 1],
        None => whole.start,
    };
    let mut right = union + 4;
    if tokens.is_symbol(union + 3, '(') {
        right = tokens.after(union + 3);
    }
    while tokens.is_symbol(right, ',') {
        right += 2;
    }
    let is_end = |i: &usize| *i > right && (tokens.is(*i, SET_OPERATORS) || tokens.is(*i, "order limit offset"));
    let end = level.iter().copied().find(is_end).unwrap_or(whole.end);
    let keys: Vec<_> = (union + 3..right).filter(|i| tokens.is_name(*i)).map(|i| tokens.text(i)).collect();
    if start >= union || right >= end || keys.is_empty() || tokens.is(union + 3, "select") {
        return Err(malformed());
    }
    let query = |range: Span| {
        let is_table = !tokens.is(range.start, "select from values") && !tokens.is_symbol(range.start, '(');
        format!("{}{}", if is_table { "from " } else { "" }, tokens.part(range).text)
    };
    let (text, bytes) = (&tokens.sql.text, tokens.bytes(start..end));
    Ok(format!(
        "{}select * exclude (syncql_side) from (select *, 0 as syncql_side from ({}) union all select *, 1 from ({})) \
        qualify syncql_side = min(syncql_side) over (partition by {}){}",
        &text[..bytes.start],
        query(start..union),
        query(right..end),
        keys.join(", "),
        &text[bytes.end..]
    ))
}
