//! Finds the header among the first rows of a CSV file or a sheet, and what each column shows of its notation.

use super::Options;
use crate::convert::{day_first_evidence, decimal_evidence};
use crate::model::{Notation, Result, bail};

/// A header is looked for among this many rows that are not blank.
const MAX_TITLE_ROWS: usize = 20;

pub(super) type Row = Vec<String>;

fn filled(row: &Row) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The position of the first row that is neither blank nor a title, in a table of `width` columns.
///
/// A title is a lone cell, or a row that is narrower than the table and has a blank row between itself and the
/// table. Any other row is the header even if the rest disagrees with it, as skipping it could hide a broken file.
pub(super) fn first_table_row(rows: &[Row], width: usize, options: &Options) -> Option<usize> {
    let mut candidates = (0..rows.len()).filter(|i| filled(&rows[*i]) > 0);
    if options.skip.is_some() || options.has_no_header || width < 2 {
        return candidates.next();
    }
    let first_wide = candidates.clone().take(MAX_TITLE_ROWS).find(|i| filled(&rows[*i]) >= width);
    let last_blank = first_wide.and_then(|wide| rows[..wide].iter().rposition(|row| filled(row) == 0));
    let is_title = |i: usize| {
        // `,name` is the header of a table whose first column has none.
        let is_lone = filled(&rows[i]) == 1 && (width > 2 || !rows[i][0].trim().is_empty());
        is_lone || last_blank.is_some_and(|blank| i < blank && (rows[i].len() < width || 2 * filled(&rows[i]) <= width))
    };
    let first = candidates.clone().next();
    candidates.take(MAX_TITLE_ROWS).find(|i| !is_title(*i)).or(first)
}

/// The name of each column. One that has neither a name nor a value in `sample` is no column.
pub(super) fn names(header: Option<&Row>, width: usize, sample: &[Row]) -> Result<Vec<Option<String>>> {
    let mut names = Vec::new();
    for i in 0..width {
        let name = header.and_then(|header| header.get(i)).map_or("", |name| name.trim());
        let is_used =
            || header.is_none() || sample.iter().any(|row| row.get(i).is_some_and(|cell| !cell.trim().is_empty()));
        let name = if name.is_empty() { is_used().then(|| format!("column{}", i + 1)) } else { Some(name.into()) };
        if name.is_some() && names.contains(&name) {
            bail!("the header names the column \"{}\" twice", name.unwrap_or_default());
        }
        names.push(name);
    }
    Ok(names)
}

fn unanimous<T: PartialEq>(mut evidence: impl Iterator<Item = T>) -> Option<T> {
    let first = evidence.next()?;
    evidence.all(|other| other == first).then_some(first)
}

/// What the options say, and else what the column's values leave no doubt about.
pub(super) fn notation(sample: &[Row], column: usize, options: &Options) -> Notation {
    let cells = || sample.iter().filter_map(|row| row.get(column));
    Notation {
        decimal: options.notation.decimal.or_else(|| unanimous(cells().filter_map(|cell| decimal_evidence(cell)))),
        day_first: unanimous(cells().filter_map(|cell| day_first_evidence(cell))),
        ..options.notation.clone()
    }
}

/// The decimal sign of the file as a whole, if its numbers agree on one.
pub(super) fn decimal_sign(notations: &[Notation]) -> Option<char> {
    unanimous(notations.iter().filter_map(|notation| notation.decimal))
}

/// The format in which new dates should be written to match the column's.
pub(super) fn date_format(sample: &[Row], column: usize, notation: &Notation) -> Option<String> {
    notation.date_format.clone().or_else(|| {
        let (first, second) = if notation.day_first? { ('d', 'm') } else { ('m', 'd') };
        let example =
            sample.iter().filter_map(|row| row.get(column)).find(|cell| day_first_evidence(cell).is_some())?;
        let separator = example.chars().find(char::is_ascii_punctuation)?;
        Some(format!("%{first}{separator}%{second}{separator}%Y"))
    })
}
