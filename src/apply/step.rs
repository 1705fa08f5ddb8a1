//! One bulk write to one table.

use std::collections::BTreeMap;

use super::Changes;
use crate::diff::is_marked;
use crate::model::{Batch, Operation, Result, Table};
use crate::plan::Plan;
use crate::spill::{Spool, SpoolWriter};

#[derive(Clone)]
pub struct Step {
    pub table: usize,
    /// What the rows are changes of.
    pub operation: Operation,
    /// What is sent to the table: a soft delete is an update. None if logic stands in for it.
    pub write: Option<Operation>,
    /// Each target column with the place of its value in `rows`.
    pub columns: Vec<(usize, usize)>,
    pub defaults: Vec<usize>,
    /// Whether the rows are found by [`Plan::stable_address`] and not by the table's own address.
    pub is_revisit: bool,
    /// Whether this only prepares or completes a change that another step makes.
    pub is_auxiliary: bool,
    pub rows: Spool,
}

impl Step {
    pub(super) fn new(table: usize, plan: &Plan, operation: Operation, rows: Spool) -> Self {
        let write = if operation == Operation::Delete && plan.mark.is_some() { Operation::Update } else { operation };
        let writes = plan.action(operation).is_some_and(|action| action.writes);
        Self {
            table,
            operation,
            write: writes.then_some(write),
            columns: plan.written(operation),
            defaults: Vec::new(),
            is_revisit: false,
            is_auxiliary: false,
            rows,
        }
    }

    /// An update of some columns of the same rows.
    pub(super) fn auxiliary(&self, columns: Vec<(usize, usize)>, rows: Spool) -> Self {
        Self {
            write: Some(Operation::Update),
            columns,
            defaults: Vec::new(),
            is_revisit: true,
            is_auxiliary: true,
            rows,
            ..*self
        }
    }

    /// The same rows with a column of NULL added, and its place.
    pub(super) fn with_nulls(rows: &Spool) -> Result<(Spool, usize)> {
        let mut place = 0;
        let rows = rows.map(|batch| {
            place = batch.columns.len();
            Ok(batch.clone().beside(&Batch::nulls(1, batch.rows)))
        })?;
        Ok((rows, place))
    }

    /// The table as the backend is to address it, and the address columns with their places in `rows`.
    pub(super) fn address(&self, plan: &Plan, table: &Table) -> Option<(Table, Vec<(usize, usize)>)> {
        let all = Vec::from_iter(plan.old_columns());
        let columns = match self.write {
            Some(Operation::Insert) | None => &[][..],
            // Rows that share their key can be told apart only by their other columns.
            _ if table.address.is_empty() && !self.is_revisit && plan.statement.clauses.on_many_matches.is_some() => {
                &all
            }
            _ if self.is_revisit || table.address.is_empty() => plan.stable_address(),
            _ => &table.address,
        };
        let places = if self.operation == Operation::Insert {
            plan.places_after(Operation::Insert, columns)
        } else {
            plan.places_before(columns)
        }?;
        let is_unique = columns == table.address
            || (table.is_unique(columns)
                || columns == table.primary_key && !columns.iter().any(|i| table.fields[*i].nullable));
        let table = Table { address: if is_unique { columns.to_vec() } else { Vec::new() }, ..table.clone() };
        Some((table, columns.iter().copied().zip(places).collect()))
    }
}

/// The updates of a table, as steps that each set only columns that changed in one of their rows.
///
/// A column in a constraint is set only in the rows where it changes: writing it for nothing takes locks, and in
/// DuckDB fails.
pub(super) fn update_steps(table: usize, changes: &Changes) -> Result<Vec<Step>> {
    let (plan, target) = (changes.plan, &changes.plan.target);
    let whole = Step::new(table, plan, Operation::Update, changes.of(Operation::Update).clone());
    if whole.write.is_none() {
        return Ok(vec![whole]);
    }
    let is_constrained = |column: usize| {
        let refers = target
            .foreign_keys
            .iter()
            .any(|key| target.positions(&key.columns).is_some_and(|columns| columns.contains(&column)));
        refers
            || target.primary_key.contains(&column)
            || target.uniques.iter().any(|unique| unique.columns.contains(&column))
    };
    let columns: Vec<_> = whole
        .columns
        .iter()
        .map(|(column, place)| (*place, plan.old_place(*column), is_constrained(*column)))
        .collect();
    let mark =
        plan.mark.as_ref().filter(|mark| mark.resets && whole.columns.iter().all(|(column, _)| *column != mark.column));
    if mark.is_none() && columns.iter().all(|(.., is_constrained)| !is_constrained) {
        let (mut changed, mut batches) = (vec![false; columns.len()], whole.rows.batches());
        while changed.contains(&false)
            && let Some(batch) = batches.next().transpose()?
        {
            for (changed, (new, old, _)) in changed.iter_mut().zip(&columns).filter(|(changed, _)| !**changed) {
                *changed = old.is_none_or(|old| !batch.columns[*new].same_run(0..batch.rows, &batch.columns[old], 0));
            }
        }
        let columns =
            whole.columns.iter().zip(changed).filter(|(_, changed)| *changed).map(|(column, _)| *column).collect();
        return Ok(if whole.rows.is_empty() { Vec::new() } else { vec![Step { columns, ..whole }] });
    }
    let mut groups = BTreeMap::<Vec<bool>, (Vec<bool>, SpoolWriter)>::new();
    whole.rows.each_row(|batch, row| {
        let changes = |&(new, old, _): &(usize, Option<usize>, bool)| {
            old.is_none_or(|old| !batch.columns[new].same(row, &batch.columns[old], row))
        };
        let returns = mark.and_then(|mark| {
            Some(is_marked(&batch.columns[plan.old_place(mark.column)?], row, mark.constant.as_ref()))
        });
        let signature =
            columns.iter().filter(|(.., is_constrained)| *is_constrained).map(changes).chain(returns).collect();
        let (changed, rows) =
            groups.entry(signature).or_insert_with(|| (vec![false; columns.len()], SpoolWriter::default()));
        changed.iter_mut().zip(&columns).for_each(|(changed, column)| *changed = *changed || changes(column));
        rows.push_from(&[(batch, row)])
    })?;
    let step = |(signature, (changed, rows)): (Vec<bool>, (Vec<bool>, SpoolWriter))| {
        let columns =
            whole.columns.iter().zip(changed).filter(|(_, changed)| *changed).map(|(column, _)| *column).collect();
        let defaults = mark.filter(|_| signature.last() == Some(&true)).map(|mark| mark.column).into_iter().collect();
        Ok(Step { columns, defaults, rows: rows.finish()?, ..whole })
    };
    groups.into_iter().map(step).collect()
}
