//! Arranges writes that need no order so that SQLite, whose cache is small, visits each page once.

use super::step::Step;
use crate::diff::key;
use crate::model::{Operation, Result};
use crate::plan::{Pairing, Plan};

const ROWS_PER_TURN: usize = 20_000;

pub(super) fn arrange(plan: &Plan, steps: Vec<Step>) -> Result<Vec<Step>> {
    let target = &plan.target;
    let has_logic = plan.statement.actions.iter().flatten().any(|action| !action.logic.is_empty());
    let is_free = (plan.pairing == Pairing::Key && !has_logic && !plan.statement.compare && !target.has_triggers)
        && (target.uniques.is_empty() && target.foreign_keys.is_empty())
        && target.primary_key.iter().all(|column| plan.identity.contains(column));
    if !is_free || turns(&steps) <= 1 {
        return Ok(steps);
    }
    if matches!(plan.identity[..], [only] if target.fields[only].automatic) {
        return Ok(interleave(&steps));
    }
    let has_rowid = matches!(target.address[..], [only] if target.fields[only].hidden);
    let Some(rowid) = plan.places_before(&target.address).filter(|_| has_rowid) else { return Ok(steps) };
    // Inserts stay last: under a collation, a new key may clash with one that is deleted.
    let (inserts, mut others): (Vec<_>, Vec<_>) =
        steps.into_iter().partition(|step| step.operation == Operation::Insert);
    for step in &mut others {
        let sorted = step.rows.sorted(|batch| Ok(key::prepend(&batch, &rowid)))?;
        step.rows = sorted.view(|batch| batch.project(1..batch.columns.len()));
    }
    Ok([interleave(&others), inserts].concat())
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
