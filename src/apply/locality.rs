//! Arranges writes that need no order so that the target, whose cache may be small, visits each page seldom.

use super::step::Step;
use crate::diff::key;
use crate::model::{Family, Operation, Result};
use crate::plan::{Pairing, Plan};
use crate::spill::Spool;

const ROWS_PER_TURN: usize = 20_000;

pub(super) fn arrange(plan: &Plan, family: Family, mut steps: Vec<Step>) -> Result<Vec<Step>> {
    let target = &plan.target;
    let has_logic = plan.statement.actions.iter().flatten().any(|action| !action.logic.is_empty());
    let is_free = (plan.pairing == Pairing::Key && !has_logic && !plan.statement.compare && !target.has_triggers)
        && (target.uniques.is_empty() && target.foreign_keys.is_empty())
        && target.primary_key.iter().all(|column| plan.identity.contains(column));
    if !matches!(family, Family::Sqlite | Family::Postgres) || !is_free || turns(&steps) <= 1 {
        return Ok(steps);
    }
    if family == Family::Sqlite && matches!(plan.identity[..], [only] if target.fields[only].automatic) {
        return Ok(interleave(&steps));
    }
    let Some(places) = plan.storage_places() else { return Ok(steps) };
    for step in steps.iter_mut().filter(|step| step.operation != Operation::Insert) {
        step.rows = in_order_of(&places, &step.rows)?;
    }
    // PostgreSQL may have constraints that we do not know of, such as `exclude`. So its deletes stay first.
    if family == Family::Postgres {
        return Ok(steps);
    }
    // Inserts stay last: under a collation, a new key may clash with one that is deleted.
    let (inserts, others): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.operation == Operation::Insert);
    Ok([interleave(&others), inserts].concat())
}

/// Rows that start out in that order are left as they are.
fn in_order_of(places: &[usize], rows: &Spool) -> Result<Spool> {
    let first = rows.batches().next().transpose()?;
    if first.is_none_or(|batch| key::looks_ascending(&key::prepend(&batch, places))) {
        return Ok(rows.clone());
    }
    let sorted = rows.sorted(|batch| Ok(key::prepend(&batch, places)))?;
    Ok(sorted.view(|batch| batch.project(1..batch.columns.len())))
}

fn turns(steps: &[Step]) -> usize {
    steps.iter().map(|step| step.rows.rows()).sum::<usize>().div_ceil(ROWS_PER_TURN)
}

/// A share of each step in turn.
fn interleave(steps: &[Step]) -> Vec<Step> {
    let turns = turns(steps);
    let share = |turn: usize, step: &Step| {
        let size = step.rows.rows().div_ceil(turns);
        Step { rows: step.rows.slice(turn * size..(turn + 1) * size), ..step.clone() }
    };
    (0..turns)
        .flat_map(|turn| steps.iter().map(move |step| share(turn, step)))
        .filter(|step| !step.rows.is_empty())
        .collect()
}
