//! The pages of `help`, which are the sections of `help.md`.

use super::highlight::highlight;
use crate::model::{Result, failure};

/// Each section's heading lists the words that lead to it.
fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("help.md").split("\n## ").filter_map(|section| section.split_once('\n'))
}

pub(super) fn topics() -> impl Iterator<Item = &'static str> {
    sections().skip(1).flat_map(|(heading, _)| heading.split(", "))
}

pub(super) fn page(topic: &str) -> Result<String> {
    let topic = topic.split_whitespace().next().unwrap_or("").to_lowercase();
    let found = sections().find(|(heading, _)| topic.is_empty() || heading.split(", ").any(|word| word == topic));
    let unknown = || failure!("there is no help on \"{topic}\"").with_hint("help lists the topics");
    let (_, text) = found.ok_or_else(|| unknown().suggesting(&topic, topics()))?;
    let show = |part: &str| match part.split_once('\n').unwrap_or_default() {
        ("", prose) => prose.into(),
        (language, code) => {
            let code = if language == "sql" { highlight("", code) } else { code.into() };
            code.lines().map(|line| format!("  {line}\n")).collect::<String>()
        }
    };
    Ok(text.split("```").map(show).collect())
}
