//! Finds the words that fit at the cursor.

use super::{commands, help};
use crate::exec::Context;
use crate::syntax::expected::{A_COLUMN, A_TABLE, AN_EXPRESSION, expected_after, first_words};
use crate::syntax::{Kind, Splitter, Sql, Tokens, without_placeholders};

pub(super) const QUERY_WORDS: &str = "select from where group by having order limit offset join left right full inner on using \
    union all distinct as and or not null is in like between case when then else end asc desc into values set table qualify true false";

pub(super) enum Completion {
    File,
    /// Each replaces the `typed` bytes before the cursor.
    Words {
        typed: usize,
        words: Vec<String>,
    },
}

fn spelled(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_alphanumeric() || c == '_') && !name.starts_with(char::is_numeric);
    if is_bare { name.into() } else { without_placeholders(&format!("\"{}\"", name.replace('"', "\"\""))) }
}

/// The tables whose names `is_wanted` accepts, as a statement has them.
fn tables(cx: &Context, is_wanted: impl Fn(&str, Option<&str>) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for alias in cx.connection_names().iter().filter(|alias| is_wanted(alias, None)) {
        let suffix = if alias == cx.default_connection() { String::new() } else { format!("@{}", spelled(alias)) };
        let names = cx.table_names(alias).into_iter().filter(|name| is_wanted(alias, Some(name)));
        found.extend(names.map(|name| spelled(&name) + &suffix));
    }
    found
}

/// Of the tables and files that the statement names.
fn columns(cx: &mut Context, tokens: &Tokens) -> Vec<String> {
    let is_named = |alias: &str, table: Option<&str>| {
        (alias == cx.default_connection() || tokens.mentions(alias)) && table.is_none_or(|table| tokens.mentions(table))
    };
    let is_file = |i: &usize| {
        tokens.kind(*i) == Some(Kind::Text) && tokens.is(i.wrapping_sub(1), "sync compare to into from join")
    };
    let named = [tables(cx, is_named), (0..tokens.len()).filter(is_file).map(|i| tokens.text(i).into()).collect()];
    named.concat().iter().flat_map(|table| cx.column_names(table)).map(|name| spelled(&name)).collect()
}

/// `start` is the statement up to the word that is being typed, and `whole` all of it.
fn fitting(cx: &mut Context, start: &str, whole: &Tokens) -> Vec<String> {
    let (sql, owned) = (Sql::new(start, 0), |words: &str| words.split(' ').map(str::to_owned).collect::<Vec<_>>());
    let (tokens, expected) = (sql.tokens(), expected_after(start));
    let (last, expects) = (tokens.len().wrapping_sub(1), |thing: &str| expected.iter().any(|own| own == thing));
    let after = |words| tokens.is(last, words);
    match start.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return first_words().chain(commands::NAMES).chain(["help", "execute"]).map(str::to_owned).collect(),
        ["help" | ".help" | "\\h"] => return help::topics().map(str::to_owned).collect(),
        [".mode"] => return owned("table csv json markdown"),
        [".schema" | "\\d"] => return tables(cx, |_, _| true),
        [".tables" | "\\dt" | "\\c" | "use" | "detach"] | ["show", "tables", "from"] => return cx.connection_names(),
        _ => {}
    }
    let mut words: Vec<_> =
        expected.iter().filter(|word| word.chars().all(|c| c.is_ascii_lowercase())).cloned().collect();
    let is_sql = expected.is_empty();
    if expects(A_TABLE) || (is_sql && after("from join into update table describe")) {
        words.extend(tables(cx, |_, _| true));
    } else if is_sql || expects(A_COLUMN) || expects(AN_EXPRESSION) || after("by except and not") {
        words.extend(columns(cx, whole));
        words.extend(owned(if is_sql { QUERY_WORDS } else { "" }).into_iter().filter(|word| !word.is_empty()));
    }
    words
}

pub(super) fn complete(cx: &mut Context, before: &str, after: &str) -> Completion {
    let mut splitter = Splitter::new("");
    let _ = splitter.push(before);
    std::iter::from_fn(|| splitter.next_statement(false)).for_each(drop);
    let before = splitter.unfinished().trim_start();
    let (sql, whole) = (Sql::new(before, 0), Sql::new(&format!("{before}{after}"), 0));
    let (tokens, whole) = (sql.tokens(), whole.tokens());
    if tokens.kind(tokens.len().wrapping_sub(1)) == Some(Kind::Unclosed)
        || [".read ", "\\i "].iter().any(|command| before.starts_with(command))
    {
        return Completion::File;
    }
    let start = before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
    let start = if start == "." { "" } else { start };
    let mut words = match start.chars().next_back() {
        Some('@') => cx.connection_names().iter().map(|alias| spelled(alias)).collect(),
        Some('.') => {
            let qualifier = start.rsplit(|c: char| !c.is_alphanumeric() && c != '_').nth(1).unwrap_or("");
            [cx.table_names(qualifier).iter().map(|name| spelled(name)).collect(), columns(cx, &whole)].concat()
        }
        _ => fitting(cx, start, &whole),
    };
    let typed = before[start.len()..].to_lowercase();
    words.retain(|word| word.trim_start_matches('"').to_lowercase().starts_with(&typed));
    words.sort();
    words.dedup();
    Completion::Words { typed: before.len() - start.len(), words }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_what_fits_the_place() {
        let mut session = crate::Session::default();
        let setup = "attach 'sqlite::memory:' as crm; create table clients@crm (id int, \"first name\" text); create table cars (plate text)";
        session.execute(setup).unwrap();
        for (line, expected) in [
            ("sy|", "sync synchronize"),
            ("select 1; sync c|", "cars clients@crm"),
            ("sync cars |", "and from into to"),
            ("sync cars to clients@|", "crm memory"),
            ("sync cars to x with |", "delete insert update"),
            ("sync cars to x with insert or delete e|", "error exit"),
            ("sync cars to x identified |", "by"),
            ("sync cars to clients@crm identified by |", "\"first name\" id plate"),
            ("sync cars to x named n track |", "changes datetime version"),
            ("sync cars to x where plate > 1 na|", "named"),
            ("sync cars to x with update when source.|", "plate"),
            ("select f| from clients@crm", "\"first name\" false from full"),
            ("select * from crm.|", "clients"),
            ("use |", "crm memory"),
            (".ta|", ".tables"),
            ("help sy|", "sync synchronize"),
        ] {
            let (before, after) = line.split_once('|').unwrap();
            let Completion::Words { words, .. } = complete(session.context(), before, after) else { panic!("{line}") };
            assert_eq!(words.join(" "), expected, "{line}");
        }
    }
}
