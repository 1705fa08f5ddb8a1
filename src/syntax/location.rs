//! A statement's place in its input, and how an error is shown there.

use super::lexer::{Kind, Sql};
use crate::model::{Error, Span, is_secret_name};

/// How much of a long line is shown on each side of the marker.
const CONTEXT_CHARS: usize = 80;
/// How much is kept of each end of a message that quotes a long value.
const MESSAGE_BYTES: usize = 2000;

/// The text of one statement, without its `;`.
#[derive(Clone, Debug)]
pub struct StatementText {
    pub origin: String,
    pub line: usize,
    pub column: usize,
    pub text: String,
}

impl StatementText {
    /// The cause, the place, the line with a marker, and the hint.
    pub fn report(&self, error: &Error) -> String {
        let is_inside = |span: &Span| self.text.get(span.clone()).is_some();
        let span =
            error.span().filter(is_inside).unwrap_or(0..self.text.find(char::is_whitespace).unwrap_or(self.text.len()));
        let masked = mask_secrets(&self.text);
        let (whole, mut cause) = (error.message(), error.message().to_owned());
        if whole.len() > 2 * MESSAGE_BYTES {
            let (head, tail) =
                (whole.floor_char_boundary(MESSAGE_BYTES), whole.floor_char_boundary(whole.len() - MESSAGE_BYTES));
            cause.replace_range(head..tail, "…");
        }
        let line_start = masked[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = masked[span.start..].find(['\n', '\r']).map_or(masked.len(), |length| span.start + length);
        let line = self.line + masked[..span.start].matches('\n').count();
        let column = self.text[line_start..span.start].chars().count() + if line_start == 0 { self.column } else { 1 };

        let shown = |text: &str| text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect::<Vec<_>>();
        let (before, after) = (shown(&masked[line_start..span.start]), shown(&masked[span.start..line_end]));
        let before = String::from_iter(&before[before.len().saturating_sub(CONTEXT_CHARS)..]);
        let after = String::from_iter(&after[..after.len().min(2 * CONTEXT_CHARS)]);
        let marker = "^".repeat(masked[span.start..span.end.min(line_end)].chars().count().clamp(1, CONTEXT_CHARS));
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(before.chars().count()));
        let hint = error.hint().map_or(String::new(), |hint| format!("\n{margin} = hint: {hint}"));
        format!(
            "{cause}\n{margin}--> {}:{line}:{column}\n{line} | {before}{after}\n{margin} | {indent}{marker}{hint}",
            self.origin
        )
    }
}

/// The same text, byte for byte as long, with `*` for whatever may be a password.
pub fn mask_secrets(text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    let mut mask = |range: Span| {
        let value = ["Bearer ", "Basic ", "Token "]
            .iter()
            .fold(&text[range.clone()], |value, scheme| value.trim_start_matches(scheme));
        let is_placeholder = value.starts_with("${") && value.ends_with('}');
        if !is_placeholder {
            bytes[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b'*');
        }
    };
    // A malformed URL may have its password anywhere before the last `@`.
    let mut end = 0;
    for (at, _) in text.match_indices("://") {
        if at < end {
            continue;
        }
        let is_name = text[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric()).ends_with('"');
        let (start, closing) = (at + 3, if is_name { "\" " } else { "' " });
        let is_end = |(i, c): &(usize, char)| *c == '\n' || text[start + i..].starts_with(closing);
        end = text[start..].char_indices().find(is_end).map_or(text.len(), |(length, _)| start + length);
        let url = &text[start..end];
        if let Some((colon, sign)) = url.find(':').zip(url.rfind('@')).filter(|(colon, sign)| colon < sign) {
            let colon = if url.starts_with("${") { url.find("}:").map_or(sign - 1, |brace| brace + 1) } else { colon };
            mask(start + (colon + 1).min(sign)..start + sign);
        }
    }
    end = 0;
    for (at, _) in text.match_indices('=').filter(|(at, _)| !text[at + 1..].starts_with(['\'', '"', ' '])) {
        let name = text[..at].rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or("");
        if at >= end && is_secret_name(name) {
            end = text[at..].find(['&', '\'', '\n']).map_or(text.len(), |length| at + length);
            mask(at + 1..end);
        }
    }
    let sql = Sql::new(text, 0);
    let tokens = sql.tokens();
    for i in (0..tokens.len()).filter(|i| matches!(tokens.kind(*i), Some(Kind::Text | Kind::Name | Kind::Unclosed))) {
        let (is_member, is_option) =
            (tokens.is_symbol(i.wrapping_sub(1), ':'), tokens.is_symbol(i.wrapping_sub(1), '='));
        let name = i.wrapping_sub(if is_member || is_option { 2 } else { 1 });
        let is_secret = is_secret_name(tokens.text(name))
            || (is_member
                && tokens
                    .text(name)
                    .to_lowercase()
                    .trim_matches(['\'', '"'])
                    .rsplit('-')
                    .next()
                    .is_some_and(|last| ["key", "auth"].contains(&last)));
        if (tokens.kind(name) == Some(Kind::Word) || is_member) && is_secret {
            let span = tokens.bytes(i..i + 1);
            mask(span.start + 1..if tokens.kind(i) == Some(Kind::Unclosed) { span.end } else { span.end - 1 });
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_passwords_wherever_they_are_written() {
        for text in [
            "attach 'postgres://app:hunter2@db/crm' as crm",
            "attach 'postgres://app:hun/ter2@x@db/crm' as crm",
            "attach 'postgres://app:hunter2@db/crm",
            "attach 'postgres://${user}:hunter2@db/crm' as crm",
            "attach 'postgres://db/crm?user=app&password=hunter2' as crm",
            "attach 'https://h' as h (headers = {'X-Api-Key': 'hunter2'})",
            "from t@h (headers = {Authorization: 'Bearer hunter2'}, params = {key: 'hunter2'})",
            "define db_password = 'hunter2'",
            "local define TOKEN \"hunter2\"",
        ] {
            let masked = mask_secrets(text);
            assert!(!masked.contains("ter2") && masked.len() == text.len(), "{masked}");
        }
        let harmless = "attach 'postgres://app:${env:PASSWORD}@db:5432/crm' as crm; sync a@crm to b@crm";
        assert_eq!(mask_secrets(harmless), harmless);
    }
}
