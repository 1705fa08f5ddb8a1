//! What a sync returns, and what it leaves in the history.

use super::in_place;
use super::job::Job;
use super::leg::Leg;
use super::rows::OldRows;
use super::write::definitions;
use crate::apply::{Changes, Release, order, script};
use crate::exec::ResultKind;
use crate::exec::output::Rows;
use crate::exec::own_tables::COUNTS;
use crate::exec::source::describe_scan;
use crate::model::{Batch, Error, Field, Operation, Result, Type, Value, json, time};
use crate::spill::{Spool, SpoolWriter};
use crate::state::{Entry, Run, key_text};
use crate::syntax::mask_secrets;

fn counts(leg: &Leg) -> [usize; 7] {
    let ([inserted, updated, deleted], tally) = (leg.changes.each_ref().map(Spool::rows), &leg.tally);
    [inserted + tally.loaded, updated, deleted, tally.unchanged, tally.skipped, tally.deferred, tally.rejected]
}

pub fn status(counts: [usize; 7]) -> &'static str {
    let [.., deferred, _] = counts;
    if deferred > 0 { "limited" } else { "complete" }
}

pub(super) fn result(job: &mut Job) -> Result<Rows> {
    // Staging in `memory` is carried out even in a dry run, and is no finding.
    let differs = |leg: &Leg| {
        !job.writes(&leg.target) && (leg.tally.deferred > 0 || leg.changes.iter().any(|rows| !rows.is_empty()))
    };
    job.cx.found_differences |= job.legs.iter().any(differs);
    for tally in job.legs.iter().map(|leg| &leg.tally) {
        let warning = |first: &Entry| {
            format!(
                "{}: {} rows were rejected, and are listed in entries@syncql; the first, {}: {}",
                tally.label, tally.rejected, first.key, first.message
            )
        };
        job.cx.warnings.extend(tally.first_rejected.as_ref().map(warning));
    }
    if job.sync.compare {
        return if job.sync.clauses.as_sql { statements(&job.legs) } else { changes(job) };
    }
    let targets: Vec<_> = job.legs.iter().map(|leg| (leg.tally.label.clone(), counts(leg))).collect();
    counted(job, &targets)
}

pub(super) fn counted(job: &mut Job, targets: &[(String, [usize; 7])]) -> Result<Rows> {
    job.counts = targets.into();
    for (_, counts) in targets {
        job.cx.totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    result_rows("target", job.started, targets)
}

/// A row for each target of a sync, or for a job.
pub fn result_rows(subject: &str, started: i64, counts: &[(String, [usize; 7])]) -> Result<Rows> {
    let seconds = Value::Decimal((time::now() - started) / 1000, 3);
    let columns = [
        &[(subject, Type::TEXT)][..],
        &COUNTS.map(|name| (name, Type::BIGINT)),
        &[("status", Type::TEXT), ("seconds", Type::Decimal { precision: 12, scale: 3 })],
    ];
    let rows = counts.iter().map(|(name, counts)| {
        [Value::Text(name)].into_iter().chain(counts.map(Value::from)).chain([status(*counts).into(), seconds])
    });
    Rows::of(&columns.concat(), rows)
}

/// `{"column": {"old": …, "new": …}}` for the columns that a change touches.
fn change_json(leg: &Leg, operation: Operation, batch: &Batch, row: usize) -> String {
    let (plan, keys) = (&leg.plan, leg.plan.key_places());
    let old = |column| {
        plan.old_place(column)
            .filter(|_| operation != Operation::Insert)
            .map_or(Value::Null, |place| batch.get(row, place))
    };
    let mut touched: Vec<_> = plan
        .written(operation)
        .into_iter()
        .filter(|(_, place)| !keys.contains(place))
        .map(|(column, place)| (column, batch.get(row, place)))
        .collect();
    match operation {
        Operation::Update => {
            touched.retain(|(column, new)| {
                *new != old(*column) && new.to_string() != old(*column).to_string()
                    || new.is_null() != old(*column).is_null()
            });
            touched.extend(
                plan.mark
                    .iter()
                    .filter(|mark| mark.resets && touched.is_empty())
                    .map(|mark| (mark.column, Value::Null))
                    .collect::<Vec<_>>(),
            );
        }
        Operation::Delete if plan.mark.is_none() => {
            touched = plan
                .pairs
                .iter()
                .zip(1..)
                .filter(|(_, place)| !keys.contains(place))
                .map(|(pair, _)| (pair.target, Value::Null))
                .collect()
        }
        _ => {}
    }
    let pairs: Vec<_> =
        touched.iter().map(|(column, new)| json::object([("old", old(*column)), ("new", *new)])).collect();
    json::object(
        touched
            .iter()
            .zip(&pairs)
            .map(|((column, _), pair)| (plan.target.fields[*column].name.as_str(), Value::Json(pair))),
    )
}

/// With several targets, each row names its own. The tables of `*` have different keys, which share one column.
fn changes(job: &Job) -> Result<Rows> {
    let (is_many, names_target) = (job.is_many(), job.is_many() || job.sync.both_ways);
    let mut parts = Vec::new();
    for leg in &job.legs {
        let describe = |operation: Operation| {
            let mut rows = SpoolWriter::default();
            leg.changes[operation as usize].each_row(|batch, row| {
                let (text, changes) =
                    (is_many.then(|| key_text(leg.plan.key_of(batch, row))), change_json(leg, operation, batch, row));
                let key = text.as_deref().map_or_else(
                    || leg.plan.key_places().into_iter().map(|place| batch.get(row, place)).collect(),
                    |text| vec![Value::Text(text)],
                );
                let start = [
                    Some(batch.get(row, 0)),
                    names_target.then_some(Value::Text(&leg.tally.label)),
                    Some(operation.name().into()),
                ];
                rows.push_row(
                    &start.into_iter().flatten().chain(key).chain([Value::Json(&changes)]).collect::<Vec<_>>(),
                )
            })?;
            rows.finish()
        };
        let merged = Spool::merge(&Operation::ALL.into_iter().map(describe).collect::<Result<Vec<_>>>()?)?;
        parts.push(merged.map(|batch| Ok(batch.project(1..batch.columns.len())))?);
    }
    let mut fields: Vec<_> = ["target", "operation"][usize::from(!names_target)..]
        .iter()
        .map(|name| Field::new(*name, Type::TEXT))
        .collect();
    match job.legs.first().map(|leg| &leg.plan).filter(|_| !is_many) {
        Some(plan) => fields.extend(plan.key.iter().map(|(name, place)| {
            match plan.pairs.get(place - 1).map(|pair| pair.conversion.target()) {
                Some(field) if !field.is_loose() && !job.sync.both_ways => field.clone(),
                _ => Field::new(name, Type::Any),
            }
        })),
        None => fields.push(Field::new("key", Type::TEXT)),
    }
    fields.push(Field::new("changes", Type::Json));
    Ok(Rows { fields, rows: Spool::chain(&parts)?, kind: ResultKind::Changes })
}

fn statements(legs: &[Leg]) -> Result<Rows> {
    let mut rows = SpoolWriter::default();
    if let Some(database) = legs.first().map(|leg| leg.target.database()) {
        let (dialect, (created, additions)) = (database.dialect(), definitions(legs, database.dialect()));
        let plans = legs.iter().map(|leg| &leg.plan).filter(|plan| !plan.creates);
        let columns = plans.flat_map(|plan| {
            plan.added.iter().map(|column| dialect.add_column(&plan.target.name, &plan.target.fields[*column]))
        });
        for sql in created.iter().map(|table| dialect.create_table(table)).chain(additions).chain(columns) {
            rows.push_row(&[Value::Text(&format!("{sql};"))])?;
        }
        let tables: Vec<_> = legs.iter().map(|leg| Changes { plan: &leg.plan, rows: leg.changes.clone() }).collect();
        script(dialect, &tables, &order(database, &tables, Release::Wanted)?, &mut rows)?;
    }
    Ok(Rows::new(&[("sql", Type::TEXT)], rows.finish()?))
}

pub(super) fn explain(job: &mut Job, legs: &mut [Leg]) -> Result<Rows> {
    let mut steps = Vec::new();
    for leg in legs {
        Operation::ALL
            .into_iter()
            .try_for_each(|operation| job.evaluate_action(leg, operation, Spool::default()).map(drop))?;
        job.cx.warnings.append(&mut leg.plan.warnings);
        let tracking = job.sync.clauses.track_changes.map(|_| job.watch(leg)).transpose()?;
        let (plan, database) = (&leg.plan, leg.target.database());
        let scan = OldRows { plan, database, table: leg.existing.as_ref(), cancel: job.cx.cancel() }.scan(None);
        let in_place =
            in_place::relation(leg).map(|_| "in place: a join in DuckDB returns only the rows that differ".into());
        let strategy = match (job.may_load(leg), in_place.unwrap_or_else(|| plan.strategy())) {
            (true, _) if plan.creates => "load: rows are written while the source is read".into(),
            (true, other) => format!("load while reading if the target is empty; else {other}"),
            (false, other) => other,
        };
        let mut own = vec![("source", leg.source.request(&leg.transform.reads(plan)))];
        own.extend(leg.source.reads.iter().map(|read| ("read", read.clone())));
        own.push((
            "target",
            scan.map_or("does not exist, and is created".into(), |scan| describe_scan(database, &scan)),
        ));
        own.extend(plan.explain().into_iter().chain([("strategy", strategy)]));
        own.extend(tracking.map(|how| ("tracking", how)));
        steps.extend(own.into_iter().map(|(step, detail)| (leg.tally.label.clone(), step, detail)));
    }
    let rows = steps.iter().map(|(target, step, detail)| [Value::Text(target), Value::Text(step), Value::Text(detail)]);
    Rows::of(&[("target", Type::TEXT), ("step", Type::TEXT), ("detail", Type::TEXT)], rows)
}

/// A named sync goes into the home store's history; of any other, the session keeps the rejected rows.
pub(super) fn record(job: &mut Job, error: Option<&Error>) {
    let listed = job.legs.iter_mut().map(|leg| std::mem::take(&mut leg.tally.entries).finish());
    let entries = listed.collect::<Result<Vec<_>>>().and_then(|entries| Spool::chain(&entries));
    let Some(name) = job.name.as_ref().filter(|_| !job.cx.dry_run && !job.sync.compare && !job.sync.explain) else {
        return job.cx.entries.extend(entries.ok().filter(|entries| !entries.is_empty()));
    };
    let target = mask_secrets(&job.sync.target.sql.text);
    let message = error.map(|error| job.cx.without_secrets(error.message()));
    let runs = match error {
        Some(_) => {
            vec![Run { target: Some(&target), status: "failed", error: message.as_deref(), counts: [0; 7] }]
        }
        None => job
            .counts
            .iter()
            .map(|(target, counts)| Run { target: Some(target), status: status(*counts), error: None, counts: *counts })
            .collect(),
    };
    let recorded = job.cx.home().and_then(|home| {
        home.record(
            [Some(name), job.mandate.as_deref(), job.cx.worker.as_deref()],
            job.started,
            &runs,
            &entries?,
            job.cx.settings.horizon(),
        )
    });
    job.cx.warnings.extend(recorded.err().map(|error| format!("the run could not be added to the history: {error}")));
}
