//! The changes of a table, and the constraints that tie changes to each other.

use crate::diff::key;
use crate::model::{Batch, ForeignKey, Operation, Result, Table};
use crate::plan::Plan;
use crate::spill::Spool;

#[derive(Clone)]
pub struct Changes<'a> {
    pub plan: &'a Plan,
    /// By [`Operation`], each in key order.
    pub rows: [Spool; 3],
}

impl Changes<'_> {
    pub fn of(&self, operation: Operation) -> &Spool {
        &self.rows[operation as usize]
    }

    /// Whether these changes write to the table at all: logic may stand in for them.
    pub(super) fn writes(&self, operation: Operation) -> bool {
        self.plan.action(operation).is_some_and(|action| action.writes)
    }

    /// Visits, with its position, each change that gives these columns a value that they did not have.
    pub(super) fn each_taking(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(Operation, usize, &Batch, usize, &[usize]),
    ) -> Result<()> {
        self.each_altering(columns, |operation, position, batch, row, _, after| {
            after
                .filter(|places| has_no_null(batch, row, places))
                .into_iter()
                .for_each(|places| visit(operation, position, batch, row, places));
        })
    }

    /// Visits each change that takes a value away from these columns.
    pub(super) fn each_freeing(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(Operation, usize, &Batch, usize, &[usize]),
    ) -> Result<()> {
        self.each_altering(columns, |operation, position, batch, row, before, _| {
            before
                .filter(|places| has_no_null(batch, row, places))
                .into_iter()
                .for_each(|places| visit(operation, position, batch, row, places));
        })
    }

    fn each_altering(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(Operation, usize, &Batch, usize, Option<&[usize]>, Option<&[usize]>),
    ) -> Result<()> {
        for operation in Operation::ALL.into_iter().filter(|operation| self.writes(*operation)) {
            let before = self.plan.places_before(columns).filter(|_| operation != Operation::Insert);
            let after = self
                .plan
                .places_after(operation, columns)
                .filter(|_| operation != Operation::Delete || !self.plan.removes_rows());
            let mut position = 0;
            self.of(operation).each_row(|batch, row| {
                let is_same = |(before, after): (&Vec<usize>, &Vec<usize>)| {
                    before.iter().zip(after).all(|(a, b)| batch.columns[*a].same(row, &batch.columns[*b], row))
                };
                if !before.as_ref().zip(after.as_ref()).is_some_and(is_same) {
                    visit(operation, position, batch, row, before.as_deref(), after.as_deref());
                }
                position += 1;
                Ok(())
            })?;
        }
        Ok(())
    }
}

pub(super) fn has_no_null(batch: &Batch, row: usize, places: &[usize]) -> bool {
    places.iter().all(|place| !batch.columns[*place].is_null(row))
}

/// Stands for the values in a table of changes.
pub(super) fn fingerprint(batch: &Batch, row: usize, places: &[usize]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(&key::of(places.iter().map(|place| batch.get(row, *place))))
}

/// A foreign key between two of the synced tables, which may be the same.
pub(super) struct Reference {
    pub child: usize,
    pub columns: Vec<usize>,
    pub parent: usize,
    pub parent_columns: Vec<usize>,
}

pub(super) fn references(tables: &[Changes]) -> Vec<Reference> {
    let reference = |child: usize, key: &ForeignKey| {
        let parent = tables.iter().position(|table| table.plan.target.name == key.parent)?;
        let (columns, parent_columns) = (
            tables[child].plan.target.positions(&key.columns)?,
            tables[parent].plan.target.positions(&key.parent_columns)?,
        );
        Some(Reference { child, columns, parent, parent_columns })
    };
    let keys = tables
        .iter()
        .enumerate()
        .flat_map(|(child, table)| table.plan.target.foreign_keys.iter().map(move |key| (child, key)));
    keys.filter_map(|(child, key)| reference(child, key)).collect()
}

/// The column lists in which a change can collide with another row. The sync's own key is never one.
pub(super) fn contested_uniques(plan: &Plan) -> Vec<Vec<usize>> {
    let all = plan.target.uniques.iter().map(|unique| &unique.columns).chain([&plan.target.primary_key]);
    all.filter(|columns| !columns.is_empty() && !plan.identity.iter().all(|column| columns.contains(column)))
        .cloned()
        .collect()
}

/// An order of the tables in which each comes after those that it refers to. A cycle is broken, if possible,
/// at a foreign key that may be NULL.
pub fn parents_first(tables: &[&Table]) -> Vec<usize> {
    let (mut order, mut left): (Vec<usize>, Vec<usize>) = (Vec::new(), (0..tables.len()).collect());
    while !left.is_empty() {
        let waits = |index: usize, only_if_required: bool| {
            tables[index].foreign_keys.iter().any(|key| {
                let is_required = || {
                    tables[index]
                        .positions(&key.columns)
                        .is_some_and(|columns| columns.iter().all(|i| !tables[index].fields[*i].nullable))
                };
                key.parent != key.child
                    && left.iter().any(|other| tables[*other].name == key.parent)
                    && (!only_if_required || is_required())
            })
        };
        let next = [false, true]
            .into_iter()
            .find_map(|only_if_required| left.iter().position(|index| !waits(*index, only_if_required)));
        order.push(left.remove(next.unwrap_or(0)));
    }
    order
}
