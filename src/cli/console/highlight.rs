//! Colours a statement.

use console::Style;

use super::completion::QUERY_WORDS;
use crate::syntax::expected::{first_words, own_keywords};
use crate::syntax::{Kind, Lexer};

fn is_keyword(word: &str) -> bool {
    own_keywords().chain(first_words()).chain(QUERY_WORDS.split(' ')).any(|known| known.eq_ignore_ascii_case(word))
}

/// `line` in colour. What stands `above` it may have opened a quote or a comment.
pub(super) fn highlight(above: &str, line: &str) -> String {
    let (text, mut out, mut copied) = (format!("{above}{line}"), String::new(), above.len());
    for token in Lexer::new(&text, 0).filter(|token| token.span.end > above.len()) {
        let is_qualified =
            text[..token.span.start].ends_with(['@', '.']) || text[token.span.end..].starts_with(['@', '.']);
        let style = match token.kind {
            Kind::Word if !is_qualified && is_keyword(&text[token.span.clone()]) => Style::new().blue().bold(),
            Kind::Text | Kind::EscapedText | Kind::Dollars | Kind::Unclosed => Style::new().green(),
            Kind::Number => Style::new().yellow(),
            Kind::Placeholder => Style::new().magenta(),
            Kind::Comment => Style::new().dim(),
            _ => continue,
        };
        let start = token.span.start.max(copied);
        out += &format!("{}{}", &text[copied..start], style.apply_to(&text[start..token.span.end]));
        copied = token.span.end;
    }
    out + &text[copied..]
}
