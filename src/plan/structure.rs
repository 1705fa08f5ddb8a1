//! The plan for one target table, and the layout of the rows that follow from it.
//!
//! ```text
//! new row (from the source):  key | pairs | carried | filtered | flag
//! old row (from the target):  key | pairs | extras | region
//! insert:                     new row | set values
//! update, delete:             new row | old row | set values
//! ```

use crate::convert::Conversion;
use crate::diff::{Check, Comparison};
use crate::model::{Batch, Family, Field, Operation, Scalar, Span, Table, Type, Value, json};
use crate::syntax::ast::Sync;

pub struct Plan {
    /// The statement as it applies to this table.
    pub statement: Sync,
    /// The source's columns after `map`.
    pub row: Vec<Field>,
    /// As it will be once it is created or has its new columns.
    pub target: Table,
    pub creates: bool,
    pub added: Vec<usize>,
    pub pairs: Vec<Pair>,
    /// Columns of `row` that later stages need as they are.
    pub carried: Vec<usize>,
    /// Target columns that are read although they are in no pair.
    pub extras: Vec<usize>,
    /// Whether an old row ends in the number of the stretch of the table's file where the scan met it.
    pub notes_regions: bool,
    pub pairing: Pairing,
    /// The key's names, and its places in a new row.
    pub key: Vec<(String, usize)>,
    /// The target columns that tell its rows apart.
    pub identity: Vec<usize>,
    pub within: Vec<(usize, Scalar)>,
    pub actions: [Option<ActionPlan>; 3],
    pub mark: Option<Mark>,
    /// The column of `row` that `resolve by` names.
    pub resolve_by: Option<usize>,
    pub source_uniqueness: Uniqueness,
    pub target_uniqueness: Uniqueness,
    /// Whether a small source may look its keys up instead of having the target read whole.
    pub probes: bool,
    pub warnings: Vec<String>,
}

/// A target column and where its values come from.
pub struct Pair {
    pub origin: Origin,
    pub target: usize,
    pub conversion: Conversion,
    /// For a file, which holds text: how its own values are read.
    pub reading: Option<Conversion>,
    pub inserted: bool,
    pub updated: bool,
    pub compared: bool,
}

pub enum Origin {
    /// A column of the row after `map`.
    Column(usize),
    Constant(Scalar),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Key,
    /// By all columns, and one to one where rows repeat.
    WholeRow,
    /// By the target's primary key, which `match by` or a stored pair gives for each source row.
    Partner,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Uniqueness {
    Proven,
    /// Only keys that hold NULL can repeat.
    UnlessNull,
    Unknown,
}

#[derive(Default)]
pub struct ActionPlan {
    /// The target columns of its `set`.
    pub set: Vec<usize>,
    pub limit: Option<Limit>,
    /// False if `instead` takes the place of the write.
    pub writes: bool,
}

#[derive(Clone)]
pub struct Limit {
    pub is_error: bool,
    pub amount: f64,
    pub is_percent: bool,
    pub span: Span,
}

impl Limit {
    pub fn rows(&self, target_rows: usize) -> usize {
        // In whole ten-thousandths, so that 29 percent of 100 is not 28.999….
        let share = || (target_rows as u128 * (self.amount * 1e4).round() as u128 / 1_000_000) as usize;
        if self.is_percent { share() } else { self.amount as usize }
    }
}

/// How a soft delete marks a row.
pub struct Mark {
    pub column: usize,
    /// Without one, any value but NULL is the mark.
    pub constant: Option<Scalar>,
    /// Whether a row whose key comes back gets the column's default, as the source has no value for it.
    pub resets: bool,
}

impl Plan {
    pub fn action(&self, operation: Operation) -> Option<&ActionPlan> {
        self.actions[operation as usize].as_ref()
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.action(operation).is_some()
    }

    /// For each action, how many changes its `exit after` lets through.
    pub fn quotas(&self, target_rows: usize) -> [Option<usize>; 3] {
        let limits =
            Operation::ALL.map(|operation| self.action(operation)?.limit.as_ref().filter(|limit| !limit.is_error));
        limits.map(|limit| limit.map(|limit| limit.rows(target_rows)))
    }

    /// Whether its deletes remove rows.
    pub fn removes_rows(&self) -> bool {
        self.mark.is_none() && self.action(Operation::Delete).is_some_and(|delete| delete.writes)
    }

    /// Columns that find a row even after it was written, which a physical address may not.
    pub fn stable_address(&self) -> &[usize] {
        let is_updated = |column: &usize| self.written(Operation::Update).iter().any(|(own, _)| own == column);
        let key = &self.target.primary_key;
        if key.is_empty() || key.iter().any(is_updated) { &self.identity } else { key }
    }

    /// The hidden column of `row` that holds the value by which the source is tracked.
    pub fn tracked_column(&self) -> Option<usize> {
        self.row.iter().position(|field| field.hidden)
    }

    pub fn tracked_place(&self) -> Option<usize> {
        self.carried_place(self.tracked_column()?)
    }

    /// True in a new row that failed `where`, else NULL.
    pub fn filtered_place(&self) -> usize {
        1 + self.pairs.len() + self.carried.len()
    }

    /// In a new row: true for a tombstone, the cause for a row that failed, else NULL.
    pub fn flag_place(&self) -> usize {
        self.filtered_place() + 1
    }

    pub fn new_width(&self) -> usize {
        self.flag_place() + 1
    }

    /// The target columns of an old row, after its key.
    pub fn old_columns(&self) -> impl Iterator<Item = usize> + Clone {
        self.pairs.iter().map(|pair| pair.target).chain(self.extras.iter().copied())
    }

    pub fn old_width(&self) -> usize {
        1 + self.pairs.len() + self.extras.len() + usize::from(self.notes_regions)
    }

    /// The places in an update or delete of the values that sort as its row is stored, if that is not by the key.
    pub fn storage_places(&self) -> Option<Vec<usize>> {
        match self.target.address[..] {
            _ if self.notes_regions => Some(vec![self.new_width() + self.old_width() - 1]),
            [rowid] if self.target.fields[rowid].hidden => self.places_before(&[rowid]),
            _ => None,
        }
    }

    /// The place of a target column in an old row.
    pub fn place_in_old(&self, column: usize) -> Option<usize> {
        self.old_columns().position(|own| own == column).map(|place| place + 1)
    }

    /// The place in an update or delete of what a target column held before.
    pub fn old_place(&self, column: usize) -> Option<usize> {
        self.place_in_old(column).map(|place| self.new_width() + place)
    }

    /// Like `old_place`, but for a text file's own spelling, where that was read too.
    pub fn spelled_place(&self, column: usize) -> Option<usize> {
        let extra = self.extras.iter().position(|own| *own == column);
        extra.map(|place| self.new_width() + 1 + self.pairs.len() + place).or(self.old_place(column))
    }

    pub fn carried_place(&self, column: usize) -> Option<usize> {
        self.carried.iter().position(|own| *own == column).map(|place| 1 + self.pairs.len() + place)
    }

    /// The place in a new row of a source column, and the field that describes its values there.
    pub fn source_place(&self, column: usize) -> Option<(usize, &Field)> {
        let paired = self.pairs.iter().position(|pair| matches!(pair.origin, Origin::Column(own) if own == column));
        let carried = self.carried_place(column).map(|place| (place, &self.row[column]));
        paired.map(|pair| (pair + 1, self.pairs[pair].conversion.target())).or(carried)
    }

    /// The place in a change of the first `set` value.
    pub fn set_place(&self, operation: Operation) -> usize {
        self.new_width() + if operation == Operation::Insert { 0 } else { self.old_width() }
    }

    /// The target columns that a change writes, each with the place of its value.
    pub fn written(&self, operation: Operation) -> Vec<(usize, usize)> {
        let set = self.action(operation).map_or(&[][..], |action| &action.set);
        let is_written =
            |pair: &Pair| [pair.inserted, pair.updated, false][operation as usize] && !set.contains(&pair.target);
        let pairs =
            self.pairs.iter().zip(1..).filter(|(pair, _)| is_written(pair)).map(|(pair, place)| (pair.target, place));
        pairs.chain(set.iter().copied().zip(self.set_place(operation)..)).collect()
    }

    /// The places in a change of what these target columns hold after it, if that is known.
    pub fn places_after(&self, operation: Operation, columns: &[usize]) -> Option<Vec<usize>> {
        let written = self.written(operation);
        let place = |column: &usize| {
            let before = self.old_place(*column).filter(|_| operation != Operation::Insert);
            written.iter().find(|(own, _)| own == column).map(|(_, place)| *place).or(before)
        };
        columns.iter().map(place).collect()
    }

    pub fn places_before(&self, columns: &[usize]) -> Option<Vec<usize>> {
        columns.iter().map(|column| self.old_place(*column)).collect()
    }

    /// The columns of `row` that the key comes from, other than those that only `map` gives.
    pub fn source_key(&self, source_width: usize) -> Vec<usize> {
        let origin = |(_, place): &(String, usize)| match self.pairs.get(place - 1)?.origin {
            Origin::Column(column) => Some(column).filter(|column| *column < source_width),
            Origin::Constant(_) => None,
        };
        self.key.iter().filter_map(origin).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn key_places(&self) -> Vec<usize> {
        self.key.iter().map(|(_, place)| *place).collect()
    }

    /// The check for one pair, counted from 0.
    pub fn check(&self, index: usize, ignore_null: bool) -> Check {
        let conversion = &self.pairs[index].conversion;
        Check::Same {
            column: index + 1,
            json: conversion.target().ty == Type::Json || conversion.source().ty == Type::Json,
            // DuckDB drops an update from 0.0 to -0.0, so that difference would never go away.
            zeros_alike: conversion.target().native_in(Family::Duckdb).is_some(),
            ignore_null,
        }
    }

    /// What makes a new row and an old one equal.
    pub fn comparison(&self, ignore_nulls: bool) -> Comparison {
        let compared = (0..self.pairs.len())
            .filter(|index| self.pairs[*index].compared)
            .map(|index| self.check(index, ignore_nulls));
        let mark = self.mark.as_ref().filter(|mark| mark.resets);
        let unmarked = mark.and_then(|mark| {
            Some(Check::Unmarked { column: self.place_in_old(mark.column)?, mark: mark.constant.clone() })
        });
        Comparison {
            checks: compared.chain(unmarked).chain([Check::Unflagged { column: self.flag_place() }]).collect(),
        }
    }

    /// The key of a new row or a change, as names and values.
    pub fn key_of<'a>(&'a self, batch: &'a Batch, row: usize) -> Vec<(&'a str, Value<'a>)> {
        let key: Vec<_> = self.key.iter().map(|(name, place)| (name.as_str(), batch.get(row, *place))).collect();
        // A row that only the target has, found by a stored pair, is known by its own primary key.
        let is_target_only = self.pairing == Pairing::Partner
            && batch.columns.len() >= self.set_place(Operation::Delete)
            && key.iter().all(|(_, value)| value.is_null());
        let own = |column: &usize| {
            Some((self.target.fields[*column].name.as_str(), batch.get(row, self.old_place(*column)?)))
        };
        if is_target_only { self.identity.iter().filter_map(own).collect() } else { key }
    }

    /// The values of a change as a JSON object, as they are after `map`.
    pub fn row_as_json(&self, operation: Operation, batch: &Batch, row: usize) -> String {
        let start = if operation == Operation::Delete { self.new_width() + 1 } else { 1 };
        json::object(
            self.pairs
                .iter()
                .zip(start..)
                .map(|(pair, place)| (self.target.fields[pair.target].name.as_str(), batch.get(row, place))),
        )
    }
}
