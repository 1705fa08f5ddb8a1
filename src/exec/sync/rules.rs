//! Decides which differences become changes: the actions, `where`, tombstones, `when` and `set`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Normalizer;
use super::job::Job;
use super::leg::Leg;
use super::tally::Tally;
use super::transform::settling_for;
use crate::convert::Conversion;
use crate::diff::{Difference, is_marked};
use crate::exec::evaluator::{BYTES_AT_ONCE, Evaluator, INPUT, explain_unknown, with_plain_names};
use crate::exec::settle::{into_engine, unread};
use crate::model::Operation::{self, Delete, Insert, Update};
use crate::model::{Batch, Column, Error, ErrorKind, Field, Result, Value, failure, find_name};
use crate::plan::{Pairing, Plan};
use crate::spill::{Spool, SpoolWriter};
use crate::syntax::ast::{OnMatch, TableKind};

/// The place in a change of a column of one side, if that side is there, with the field of its values.
pub(super) fn side_column<'a>(
    plan: &'a Plan,
    operation: Operation,
    is_source: bool,
    name: &str,
) -> Result<(Option<usize>, &'a Field)> {
    let (side, fields) = if is_source { ("source", &plan.row) } else { ("target", &plan.target.fields) };
    let names = fields.iter().filter(|field| !field.hidden).map(|field| field.name.as_str());
    let column = find_name(name, names.clone())
        .ok_or_else(|| failure!("the {side} has no column \"{name}\"").suggesting(name, names))?;
    Ok(match is_source {
        true => plan.source_place(column).map_or((None, &fields[column]), |(place, field)| (Some(place), field)),
        false => (plan.old_place(column).filter(|_| operation != Insert), &fields[column]),
    })
}

/// Whether a new row, or a change that starts with one, may go ahead. If not, it is counted.
fn admits(plan: &Plan, operation: Operation, batch: &Batch, row: usize, tally: &mut Tally) -> Result<bool> {
    let clauses = &plan.statement.clauses;
    let rule = if operation == Insert {
        clauses.on_no_match
    } else {
        clauses.on_one_match.filter(|_| clauses.match_by.is_none())
    };
    let (flag, is_filtered) = (batch.get(row, plan.flag_place()), batch.get(row, plan.filtered_place()).is_true());
    let cause = match (flag, rule) {
        (Value::Bool(_), _) if operation == Insert => return Ok(false),
        (_, Some(OnMatch::Error)) if !is_filtered && operation != Delete => {
            if operation == Insert {
                "it has no match in the target"
            } else {
                "it has a match in the target"
            }
        }
        _ if is_filtered || !plan.has(operation) || (rule == Some(OnMatch::Skip) && operation != Delete) => {
            tally.skipped += 1;
            return Ok(false);
        }
        (Value::Text(cause), _) => cause,
        _ => return Ok(true),
    };
    tally.reject(plan, operation, batch, row, Error::new(cause).of_kind(ErrorKind::Row)).map(|()| false)
}

/// Keeps the rows for which `keep` holds.
fn sift(rows: &Spool, mut keep: impl FnMut(&Batch, usize) -> Result<bool>) -> Result<Spool> {
    rows.map(|batch| {
        let kept = (0..batch.rows).map(|row| keep(&batch, row)).collect::<Result<Vec<_>>>()?;
        Ok(batch.filter(|row| kept[row]))
    })
}

/// Whether `admits` lets every row of an action go ahead.
fn admits_all(plan: &Plan, operation: Operation, tally: &Tally) -> bool {
    let clauses = &plan.statement.clauses;
    let has_flags = clauses.filter.is_some() || clauses.deleted_when.is_some() || tally.allowance.limit > 0;
    plan.has(Insert)
        && plan.has(Update)
        && !has_flags
        && if operation == Insert { clauses.on_no_match } else { clauses.on_one_match }.is_none()
}

fn inserts(plan: &Plan, rows: &Spool, tally: &mut Tally) -> Result<Spool> {
    if admits_all(plan, Insert, tally) {
        Ok(rows.clone())
    } else {
        sift(rows, |batch, row| admits(plan, Insert, batch, row, tally))
    }
}

/// The updates, and the deletes that tombstones ask for.
fn updates(plan: &Plan, rows: &Spool, tally: &mut Tally) -> Result<(Spool, Spool)> {
    let ignores_nulls = plan.statement.clauses.ignore_null_values;
    if admits_all(plan, Update, tally) && !ignores_nulls {
        return Ok((rows.clone(), Spool::default()));
    }
    let (lenient, mut tombstones) = (plan.comparison(true), SpoolWriter::default());
    let updates = rows.map(|mut batch| {
        let (old, mut kept) = (batch.project(plan.new_width()..batch.columns.len()), Vec::new());
        for row in 0..batch.rows {
            if batch.get(row, plan.flag_place()) == Value::Bool(true) {
                admits(plan, Delete, &batch, row, tally)?
                    .then(|| tombstones.push_from(&[(&batch, row)]))
                    .transpose()?;
            } else if ignores_nulls && lenient.is_equal((&batch, row), (&old, row)) {
                tally.skipped += 1;
            } else if admits(plan, Update, &batch, row, tally)? {
                kept.push(row);
            }
        }
        for place in (1..=plan.pairs.len()).filter(|_| ignores_nulls) {
            let values = batch.columns[place].iter().zip(old.columns[place].iter());
            batch.columns[place] = Arc::new(values.map(|(new, old)| if new.is_null() { old } else { new }).collect());
        }
        Ok(if kept.len() == batch.rows { batch } else { batch.take(&kept) })
    })?;
    Ok((updates, tombstones.finish()?))
}

fn deletes(plan: &Plan, missing: &Spool, tombstones: Spool, tally: &mut Tally) -> Result<Spool> {
    let clauses = &plan.statement.clauses;
    let mut rows = tombstones;
    if plan.has(Delete) && clauses.deleted_when.is_none() {
        let source_is_whole = !plan.statement.compare
            && tally.rejected == 0
            && !matches!(plan.statement.source.kind, TableKind::All { .. });
        if source_is_whole && tally.source_rows == 0 && !missing.is_empty() && !clauses.allow_empty_source {
            return Err(empty_source(&tally.label));
        }
        let (width, shared) =
            (plan.new_width(), if plan.pairing == Pairing::Partner { Vec::new() } else { plan.key_places() });
        rows = missing.view(move |old| {
            let mut new = Batch::nulls(width, old.rows);
            shared.iter().chain(&[0]).for_each(|place| new.columns[*place] = old.columns[*place].clone());
            new.beside(&old)
        });
    }
    if let Some((mark, place)) = plan.mark.as_ref().and_then(|mark| Some((mark, plan.old_place(mark.column)?))) {
        rows = rows.filter(|batch, row, _| !is_marked(&batch.columns[place], row, mark.constant.as_ref()))?;
    }
    Ok(rows)
}

pub(super) fn empty_source(target: &str) -> Error {
    failure!("the source has no rows, so all rows of {target} would be deleted")
        .with_hint("if that is meant, add: allow empty source")
}

/// Rejects a NULL that the target would replace by a number of its own, or refuse without naming the column.
fn refuse_nulls(plan: &Plan, operation: Operation, rows: Spool, tally: &mut Tally) -> Result<Spool> {
    let is_required = |(column, _): &(usize, usize)| {
        let field = &plan.target.fields[*column];
        let is_read_back =
            plan.identity.contains(column) || plan.pairs.iter().any(|pair| pair.target == *column && pair.compared);
        !field.nullable && field.automatic && is_read_back
    };
    let required: Vec<_> = plan.written(operation).into_iter().filter(is_required).collect();
    let has_nulls = |batch: Result<Batch>| {
        batch.map_or(true, |batch| required.iter().any(|(_, place)| batch.columns[*place].has_nulls()))
    };
    if required.is_empty() || !rows.batches().any(has_nulls) {
        return Ok(rows);
    }
    sift(&rows, |batch, row| match required.iter().find(|(_, place)| batch.columns[*place].is_null(row)) {
        Some((column, _)) => {
            let error =
                failure!("column \"{}\" cannot hold NULL", plan.target.fields[*column].name).of_kind(ErrorKind::Row);
            tally.reject(plan, operation, batch, row, error).map(|()| false)
        }
        None => Ok(true),
    })
}

impl Job<'_> {
    pub(super) fn apply_rules(&mut self, leg: &mut Leg, difference: Difference) -> Result<()> {
        let (plan, tally) = (&leg.plan, &mut leg.tally);
        tally.unchanged += difference.equal;
        let inserts = inserts(plan, &difference.source_only, tally)?;
        let (updates, tombstones) = updates(plan, &difference.unequal, tally)?;
        let deletes = deletes(plan, &difference.target_only, tombstones, tally)?;
        for (operation, rows) in Operation::ALL.into_iter().zip([inserts, updates, deletes]) {
            let rows = self.evaluate_action(leg, operation, rows)?;
            leg.changes[operation as usize] = refuse_nulls(&leg.plan, operation, rows, &mut leg.tally)?;
        }
        if leg.tally.has_unknown_key && leg.plan.statement.clauses.deleted_when.is_none() {
            leg.tally.defer(&leg.plan, &std::mem::take(&mut leg.changes[Delete as usize]))?;
        }
        Ok(())
    }

    /// Drops the changes that fail `when`, and adds the values of `set` to the others.
    pub(super) fn evaluate_action(&mut self, leg: &mut Leg, operation: Operation, rows: Spool) -> Result<Spool> {
        let (plan, tally) = (&leg.plan, &mut leg.tally);
        let (Some(written), Some(action)) = (plan.statement.action(operation), plan.action(operation)) else {
            return Ok(rows);
        };
        let expressions: Vec<_> = written.set.iter().map(|assignment| &assignment.value).chain(&written.when).collect();
        let Some(first) = expressions.first() else { return Ok(rows) };

        // A bare name is the source's, but in a delete the target's.
        let name_of = |is_source: bool, name: &str| {
            if is_source == (operation == Delete) { format!("other side.{name}") } else { name.into() }
        };
        let (mut places, mut inputs) = (Vec::new(), Vec::new());
        for (is_source, field) in
            plan.row.iter().map(|field| (true, field)).chain(plan.target.fields.iter().map(|field| (false, field)))
        {
            if !field.hidden && expressions.iter().any(|sql| sql.tokens().mentions(&field.name)) {
                let (place, stored) = side_column(plan, operation, is_source, &field.name)?;
                let settle = |place| settling_for(&field.name, &expressions).apply(&[(place, stored)], &rows);
                let settled = place
                    .filter(|_| !rows.is_empty())
                    .map(settle)
                    .transpose()?
                    .map_or_else(|| unread(stored), |mut fields| fields.remove(0));
                inputs.push(into_engine(stored, &settled.named(name_of(is_source, &field.name))));
                places.push(place);
            }
        }
        let rename =
            |is_source, name: &str| side_column(plan, operation, is_source, name).map(|_| name_of(is_source, name));
        let mut select = expressions.iter().map(|sql| with_plain_names(sql, &rename)).collect::<Result<Vec<_>>>()?;
        if let Some(condition) =
            select.last().filter(|_| written.when.is_some()).map(|condition| format!("{condition}::boolean"))
        {
            // What `set` makes of a row that `when` leaves alone must not fail it.
            select = select[..action.set.len()]
                .iter()
                .map(|value| format!("case when {condition} then {value} end"))
                .chain([condition.clone()])
                .collect();
        }
        let bare = if operation == Delete { &plan.target.fields } else { &plan.row };
        let mut evaluator = match Evaluator::new(self.cx, inputs, &select, INPUT, !rows.is_empty()) {
            Ok(evaluator) => evaluator,
            // Without rows, the types of untyped columns are guesses.
            Err(error) if rows.is_empty() && error.message().contains("type") => return Ok(rows),
            Err(error) => {
                return Err(explain_unknown(error, bare.iter().map(|field| field.name.as_str())).at(&first.span));
            }
        };
        let conversions: Vec<_> = evaluator
            .fields()
            .iter()
            .zip(&action.set)
            .map(|(value, column)| Conversion::new(value, &plan.target.fields[*column]))
            .collect();
        let (mut normalizer, mut kept) =
            (Normalizer::new(leg.target.database(), &self.cx.environment), SpoolWriter::default());
        for group in rows.parts(BYTES_AT_ONCE) {
            let group = group?;
            let column = |batch: &Batch, place: &Option<usize>| {
                place.map_or_else(
                    || Arc::new(Column::repeat(Value::Null, batch.rows)),
                    |place| batch.columns[place].clone(),
                )
            };
            let inputs: Vec<_> = group
                .iter()
                .map(|batch| Batch {
                    columns: places.iter().map(|place| column(batch, place)).collect(),
                    rows: batch.rows,
                })
                .collect();
            for (mut batch, evaluated) in group.into_iter().zip(evaluator.evaluate(&inputs, tally.allowance.limit)?) {
                let mut failed = BTreeMap::from_iter(evaluated.failures);
                for (conversion, values) in conversions.iter().zip(&evaluated.values.columns) {
                    let mut report = |row, error| _ = failed.entry(row).or_insert(error);
                    batch.columns.push(normalizer.column(
                        conversion,
                        conversion.apply(values, &mut report),
                        &mut report,
                    )?);
                }
                failed
                    .iter()
                    .try_for_each(|(row, error)| tally.reject(plan, operation, &batch, *row, error.clone()))?;
                let passed = batch.filter(|row| {
                    !failed.contains_key(&row)
                        && (written.when.is_none() || evaluated.values.get(row, action.set.len()).is_true())
                });
                let is_of_source = operation != Delete || plan.statement.clauses.deleted_when.is_some();
                tally.skipped += if is_of_source { batch.rows - passed.rows - failed.len() } else { 0 };
                kept.push(passed)?;
            }
        }
        kept.finish()
    }
}
