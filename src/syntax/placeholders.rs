//! Puts the values of placeholders into a statement, in such a way that a value is never read as SQL.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::lexer::{Kind, Sql, Tokens, hash_length, is_hash_name, unquote};
use crate::model::{Number, Result, Scalar, Span, Value, bail, failure, time};

/// Knows the values of placeholders.
pub trait Scope {
    fn value(&self, name: &str) -> Result<Scalar>;
}

enum Piece<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

/// Cuts the content of a quoted token at its placeholders. `#name#` counts only for the names that `hash` accepts.
fn pieces(mut text: &str, hash: fn(&str) -> bool) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some(at) = text.find(['$', '#']) {
        pieces.push(Piece::Text(&text[..at]));
        let rest = &text[at..];
        let (piece, length) = match (hash_length(rest), rest.starts_with("${").then(|| rest.find('}'))) {
            _ if rest.starts_with("$${") => (Piece::Text("${"), 3),
            _ if rest.starts_with("${#}") => (Piece::Text("#"), 4),
            (_, Some(Some(end))) => (Piece::Placeholder(&rest[2..end]), end + 1),
            (_, Some(None)) => {
                return Err(failure!("a placeholder has no closing brace").with_hint("write $${ for the characters ${"));
            }
            (Some(length), _) if hash(&rest[1..length - 1]) => (Piece::Placeholder(&rest[1..length - 1]), length),
            _ => (Piece::Text(&rest[..1]), 1),
        };
        pieces.push(piece);
        text = &rest[length..];
    }
    pieces.push(Piece::Text(text));
    Ok(pieces)
}

fn has_placeholders(text: &str, hash: fn(&str) -> bool) -> bool {
    text.contains("${")
        || pieces(text, hash).is_ok_and(|pieces| pieces.iter().any(|piece| matches!(piece, Piece::Placeholder(_))))
}

/// A quoted name or text that the user did not write, spelled so that no part of it is taken for a placeholder.
pub fn without_placeholders(quoted: &str) -> String {
    let text = quoted.replace("${", "$${");
    let has_hash_name = text.split('#').any(is_hash_name);
    // A `#` after `$` cannot close a placeholder.
    if has_hash_name {
        text.split("$#").map(|part| part.replace('#', "${#}")).collect::<Vec<_>>().join("$#")
    } else {
        text
    }
}

fn interpolate(text: &str, scope: &dyn Scope, hash: fn(&str) -> bool) -> Result<String> {
    let piece = |piece| match piece {
        Piece::Text(text) => Ok(text.to_owned()),
        Piece::Placeholder(name) => Ok(scope.value(name.trim())?.get().to_string()),
    };
    pieces(text, hash)?.into_iter().map(piece).collect()
}

fn placeholder_name(token: &str) -> &str {
    token.strip_prefix("${").unwrap_or(&token[1..]).strip_suffix(['}', '#']).unwrap_or(token).trim()
}

impl Sql {
    /// The value of a lone name, text, number or placeholder. None for anything longer.
    pub fn constant(&self, scope: &dyn Scope) -> Result<Option<Scalar>> {
        let tokens = self.tokens();
        let value = match tokens.kind(0).filter(|_| tokens.len() == 1) {
            Some(Kind::Placeholder) => scope.value(placeholder_name(tokens.text(0))),
            Some(Kind::Text) => self.resolve(scope).map(|text| Scalar::new(text.as_str())),
            Some(Kind::Number) if let Some((units, scale)) = Number::parse_short(tokens.text(0).as_bytes()) => {
                Ok(Scalar::new(Value::exact(units.into(), scale, &mut String::new())))
            }
            Some(Kind::Word) if tokens.is(0, "true false") => Ok(Scalar::new(Value::Bool(tokens.is(0, "true")))),
            Some(Kind::Word) if tokens.is(0, "null") => Ok(Scalar::new(Value::Null)),
            _ => return Ok(None),
        };
        value.map(Some).map_err(|error| error.at(&self.span))
    }

    /// What a lone token spells: a name, a text or a placeholder's value.
    pub fn resolve(&self, scope: &dyn Scope) -> Result<String> {
        let text = match self.text.starts_with(['$', '#']) {
            true => scope.value(placeholder_name(&self.text)).map(|value| value.get().to_string()),
            false => interpolate(&unquote(&self.text), scope, is_hash_name),
        };
        text.map_err(|error| error.at(&self.span))
    }

    /// Like `resolve`, but a value in the user, the password or the query of a URL is percent-encoded.
    pub fn resolve_url(&self, scope: &dyn Scope) -> Result<String> {
        let text = unquote(&self.text);
        if !self.text.starts_with('\'') {
            return self.resolve(scope);
        }
        let pieces = pieces(&text, is_hash_name).map_err(|error| error.at(&self.span))?;
        let has = |pieces: &[Piece], part: &str| {
            pieces.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains(part)))
        };
        let piece = |(i, piece): (usize, &Piece)| match piece {
            Piece::Text(text) => Ok((*text).to_owned()),
            Piece::Placeholder(name) => {
                let value = scope.value(name.trim()).map_err(|error| error.at(&self.span))?.get().to_string();
                let is_encoded = has(&pieces[..i], "://") && (has(&pieces[i..], "@") || has(&pieces[..i], "?"));
                Ok(if is_encoded { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value })
            }
        };
        pieces.iter().enumerate().map(piece).collect()
    }

    /// The names and the expressions of `{name: expression, …}`. None for anything else.
    pub fn members(&self) -> Result<Option<Vec<(Sql, Sql)>>> {
        let tokens = self.tokens();
        if !tokens.is_symbol(0, '{') || tokens.after(0) != tokens.len() {
            return Ok(None);
        }
        let member = |part: Span| match part.len() > 2 && tokens.is_symbol(part.start + 1, ':') {
            true => Ok((tokens.part(part.start..part.start + 1), tokens.part(part.start + 2..part.end))),
            false => Err(failure!("syntax error: expected name: value")
                .with_hint("a name with - or $ stands in quotes")
                .at(&tokens.part(part).span)),
        };
        tokens.listed(0).into_iter().filter(|part| !part.is_empty()).map(member).collect::<Result<_>>().map(Some)
    }

    /// The names of its placeholders, in lower case.
    pub fn placeholders(&self) -> Vec<String> {
        let tokens = self.tokens();
        let mut names = Vec::new();
        for i in 0..tokens.len() {
            let text = tokens.text(i);
            match tokens.kind(i) {
                Some(Kind::Placeholder) => names.push(placeholder_name(text).to_lowercase()),
                Some(Kind::Dollars) => names.extend(tokens.part(i..i + 1).between_dollars().placeholders()),
                Some(Kind::Text | Kind::Name) => {
                    names.extend(pieces(text, |_| true).into_iter().flatten().filter_map(|piece| match piece {
                        Piece::Placeholder(name) => Some(name.trim().to_lowercase()),
                        Piece::Text(_) => None,
                    }))
                }
                _ => {}
            }
        }
        names
    }
}

/// SQL whose placeholders have become parameters, to be run with the values of any scope.
#[derive(Clone, Debug)]
pub struct Bound {
    pub sql: String,
    /// Each is a placeholder, or a text with some in it.
    parameters: Vec<Sql>,
    hash: fn(&str) -> bool,
}

impl Bound {
    pub fn values(&self, scope: &dyn Scope) -> Result<Vec<Scalar>> {
        let value = |parameter: &Sql| {
            let text = unquote(&parameter.text);
            let value = match pieces(&text, self.hash)?.as_slice() {
                [Piece::Text(""), Piece::Placeholder(name), Piece::Text("")]
                    if parameter.text.starts_with(['$', '#']) || text.starts_with('#') =>
                {
                    scope.value(name.trim())
                }
                _ => interpolate(&text, scope, self.hash).map(|text| Scalar::new(text.as_str())),
            };
            value.map_err(|error| error.at(&parameter.span))
        };
        self.parameters.iter().map(value).collect()
    }
}

/// Writes tokens back as text for one backend, some of them replaced.
pub struct Renderer<'a> {
    tokens: &'a Tokens<'a>,
    scope: &'a dyn Scope,
    quote: &'a dyn Fn(&str) -> String,
    /// By first token: the end of the replaced tokens, and their new text.
    replacements: BTreeMap<usize, (usize, String)>,
}

impl<'a> Renderer<'a> {
    pub fn new(tokens: &'a Tokens<'a>, scope: &'a dyn Scope, quote: &'a dyn Fn(&str) -> String) -> Self {
        Self { tokens, scope, quote, replacements: BTreeMap::new() }
    }

    pub fn replace(&mut self, tokens: Span, text: String) {
        self.replacements.insert(tokens.start, (tokens.end, text));
    }

    /// With each value written by `literal`.
    pub fn with_literals(&self, literal: &dyn Fn(Value) -> String) -> Result<String> {
        self.render(
            is_hash_name,
            &mut |token| Ok(literal(token.constant(self.scope)?.unwrap_or(Scalar::new(Value::Null)).get())),
            literal,
        )
    }

    /// With a marker for each value. With `any_hash`, `#name#` is a placeholder whatever the name.
    pub fn with_parameters(
        &self,
        marker: &dyn Fn(usize) -> String,
        literal: &dyn Fn(Value) -> String,
        any_hash: bool,
    ) -> Result<Bound> {
        let (hash, mut parameters): (fn(&str) -> bool, _) =
            (if any_hash { |_| true } else { is_hash_name }, Vec::new());
        let mut parameter = |token| {
            parameters.push(token);
            Ok(marker(parameters.len()))
        };
        Ok(Bound { sql: self.render(hash, &mut parameter, literal)?, parameters, hash })
    }

    fn render(
        &self,
        hash: fn(&str) -> bool,
        value: &mut dyn FnMut(Sql) -> Result<String>,
        literal: &dyn Fn(Value) -> String,
    ) -> Result<String> {
        let (tokens, mut out, mut i) = (self.tokens, String::new(), 0);
        let mut copied = tokens.bytes(0..0).start;
        while i < tokens.len() {
            let (text, token) = (tokens.text(i), || tokens.part(i..i + 1));
            let is_column = tokens.is_symbol(i.wrapping_sub(1), '.') || tokens.is(i.wrapping_sub(1), "as");
            let (end, new) = match (self.replacements.get(&i), tokens.kind(i)) {
                (Some((end, new)), _) => (*end, new.clone()),
                // The spaces keep a value from running into its neighbours, as in `x${n}`.
                (_, Some(Kind::Placeholder)) if text.starts_with('$') || hash(placeholder_name(text)) => {
                    (i + 1, format!(" {} ", value(token())?))
                }
                (_, Some(Kind::Text)) if has_placeholders(text, hash) => (i + 1, format!(" {}", value(token())?)),
                (_, Some(Kind::Name)) if has_placeholders(text, is_hash_name) => {
                    (i + 1, (self.quote)(&token().resolve(self.scope)?))
                }
                (_, Some(Kind::EscapedText)) if text.contains("${") => {
                    bail!("a placeholder cannot stand in an e'…' string")
                }
                (_, Some(Kind::Word))
                    if tokens.is(i, "sysdate sysdateutc") && !is_column && !tokens.is_symbol(i + 1, '(') =>
                {
                    let now = if tokens.is(i, "sysdate") { time::local_now() } else { time::now() };
                    (
                        i + 1,
                        if tokens.is(i.wrapping_sub(1), "default") {
                            "current_timestamp".into()
                        } else {
                            literal(Value::Timestamp(now))
                        },
                    )
                }
                _ => {
                    i += 1;
                    continue;
                }
            };
            let bytes = tokens.bytes(i..end);
            out.extend([&tokens.sql.text[copied..bytes.start], &new]);
            (copied, i) = (bytes.end, end);
        }
        Ok(out + &tokens.sql.text[copied..tokens.bytes(0..tokens.len()).end.max(copied)])
    }
}
