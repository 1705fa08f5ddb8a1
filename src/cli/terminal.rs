//! Messages on standard error, and text that is safe to show.

use std::io::Write;

use console::{Style, style};

/// Text in which no character can command the terminal, but for those in `kept`.
pub(super) fn harmless(text: &str, kept: &str) -> String {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let is_command = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')) && !kept.contains(c)
    };
    text.chars().fold(String::with_capacity(text.len()), |mut out, c| {
        if is_command(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
        out
    })
}

/// `level` is `error` or `warning`.
pub(super) fn complain(level: &str, message: &str) {
    let accent = if level == "error" { Style::new().red() } else { Style::new().yellow() }.bold().for_stderr();
    let decorate = |(i, line): (usize, &str)| match line.trim_start() {
        _ if i == 0 => format!("{}: {line}\n", accent.apply_to(level)),
        rest if rest.starts_with("| ")
            && let Some(at) = line.find('^') =>
        {
            format!("{}{}\n", &line[..at], accent.apply_to(&line[at..]))
        }
        rest if rest.starts_with("= hint: ") => format!("{}\n", style(line).cyan().for_stderr()),
        _ => format!("{line}\n"),
    };
    let text: String = harmless(message, "\n").split('\n').enumerate().map(decorate).collect();
    let _ = std::io::stderr().write_all(text.as_bytes());
}
