//! Decides whether two rows with the same key are equal.

use crate::model::{Batch, Column, Scalar, Value, json};

#[derive(Clone, Debug)]
pub enum Check {
    /// This column, at the same position on both sides, must hold the same value.
    Same { column: usize, json: bool, zeros_alike: bool, ignore_null: bool },
    /// This source column must be NULL: it flags the rows that the rules have to see.
    Unflagged { column: usize },
    /// This target column must not carry the mark of a soft delete: the given value, or else any value.
    Unmarked { column: usize, mark: Option<Scalar> },
}

impl Check {
    #[inline]
    pub fn passes(&self, (source, source_row): (&Batch, usize), (target, target_row): (&Batch, usize)) -> bool {
        match self {
            &Self::Same { column, json, zeros_alike, ignore_null } => {
                let (new, old) = (&source.columns[column], &target.columns[column]);
                new.same(source_row, old, target_row)
                    || (ignore_null && new.is_null(source_row))
                    || (zeros_alike && new.get(source_row) == old.get(target_row))
                    || (json && same_json(new.get(source_row), old.get(target_row)))
            }
            Self::Unflagged { column } => source.columns[*column].is_null(source_row),
            Self::Unmarked { column, mark } => !is_marked(&target.columns[*column], target_row, mark.as_ref()),
        }
    }
}

pub fn is_marked(column: &Column, row: usize, mark: Option<&Scalar>) -> bool {
    mark.map_or(!column.is_null(row), |mark| column.get(row) == mark.get())
}

fn same_json(new: Value, old: Value) -> bool {
    new.as_text().zip(old.as_text()).is_some_and(|(new, old)| json::same(new, old))
}

#[derive(Clone, Debug, Default)]
pub struct Comparison {
    pub checks: Vec<Check>,
}

impl Comparison {
    pub fn is_equal(&self, source: (&Batch, usize), target: (&Batch, usize)) -> bool {
        self.checks.iter().all(|check| check.passes(source, target))
    }

    /// Compares `length` rows from the given ones on, a column at a time, and reports the offsets of unequal pairs.
    pub(super) fn compare_run(
        &self,
        (source, source_start): (&Batch, usize),
        (target, target_start): (&Batch, usize),
        length: usize,
        mut unequal: impl FnMut(usize),
    ) {
        for check in &self.checks {
            let rows = source_start..source_start + length;
            let holds_for_all = match *check {
                Check::Same { column, .. } => {
                    source.columns[column].same_run(rows, &target.columns[column], target_start)
                }
                Check::Unflagged { column } => source.columns[column].are_null(rows),
                Check::Unmarked { column, .. } => {
                    target.columns[column].are_null(target_start..target_start + length)
                        && matches!(check, Check::Unmarked { mark: None, .. })
                }
            };
            if holds_for_all {
                continue;
            }
            (0..length)
                .filter(|offset| !check.passes((source, source_start + offset), (target, target_start + offset)))
                .for_each(&mut unequal);
        }
    }
}
