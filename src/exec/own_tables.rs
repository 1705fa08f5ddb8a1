//! The tables of the connection `syncql`.

use super::Context;
use super::catalog::OWN;
use super::memories::target_label;
use super::output::Rows;
use super::sync::PROCESSED;
use crate::model::{Result, Type, Value, failure, json};
use crate::spill::SpoolWriter;
use crate::state::tables::{ENTRIES, RUNS, StateTable, WORKERS};
use crate::state::{JobDefinition, Ledger, Marks, Memory, Record, Schedule, Store, TaskBatch, ids};

pub(super) const NAMES: [&str; 8] = ["entries", "ids", "jobs", "marks", "processed", "runs", "tasks", "workers"];
pub(super) const COUNTS: [&str; 7] = ["inserted", "updated", "deleted", "unchanged", "skipped", "deferred", "rejected"];

type Columns = Vec<(&'static str, Type)>;

fn texts(names: &[&'static str]) -> Columns {
    names.iter().map(|name| (*name, Type::TEXT)).collect()
}

pub(super) fn read(cx: &Context, name: &str) -> Result<Rows> {
    let mut rows = SpoolWriter::default();
    let list = match name.to_lowercase().as_str() {
        "entries" => entries,
        "ids" => pairs,
        "jobs" => jobs,
        "workers" => workers,
        "marks" => marks,
        "processed" => processed,
        "runs" => runs,
        "tasks" => tasks,
        _ => {
            return Err(
                failure!("there is no table {name}@{OWN}").with_hint(format!("its tables are {}", NAMES.join(", ")))
            );
        }
    };
    Ok(Rows::new(&list(cx, &mut rows)?, rows.finish()?))
}

fn from_home(cx: &Context, table: &StateTable, columns: &[&str], rows: &mut SpoolWriter) -> Result<()> {
    cx.home()?.read()?.read(table, &[])?.each_row(|batch, row| {
        let cell = |column: &&str| match (*column, batch.get(row, table.position(column))) {
            ("started" | "last_seen", Value::Int(micros)) => Value::Timestamp(micros),
            ("microseconds", Value::Int(micros)) => Value::Double(micros as f64 / 1e6),
            (_, value) => value,
        };
        rows.push_row(&columns.iter().map(cell).collect::<Vec<_>>())
    })
}

fn runs(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    let names = ["name", "mandate", "target", "status", "error", "worker"];
    from_home(cx, &RUNS, &[&names[..], &["started"], &COUNTS, &["microseconds"]].concat(), rows)?;
    let counts = COUNTS.map(|name| (name, Type::BIGINT)).into();
    Ok([texts(&names), vec![("started", Type::TIMESTAMP)], counts, vec![("seconds", Type::Double)]].concat())
}

fn entries(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    from_home(cx, &ENTRIES, &["name", "target", "status", "row_key", "row_values", "message", "started"], rows)?;
    for unnamed in &cx.entries {
        unnamed.each_row(|batch, row| {
            rows.push_row(&[Value::Null].into_iter().chain(batch.row(row)).chain([Value::Null]).collect::<Vec<_>>())
        })?;
    }
    Ok([texts(&["name", "target", "status", "key", "row", "message"]), vec![("started", Type::TIMESTAMP)]].concat())
}

fn workers(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    from_home(cx, &WORKERS, &["name", "last_seen", "running"], rows)?;
    Ok(vec![("name", Type::TEXT), ("last_seen", Type::TIMESTAMP), ("running", Type::BIGINT)])
}

fn jobs(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    let mut all = JobDefinition::load(&mut cx.home()?.read()?, &[])?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    for job in all {
        let zone = if let Some(Schedule::Cron { zone, .. }) = &job.schedule { Some(zone.clone()) } else { None };
        let schedule = job.schedule.map(|schedule| schedule.to_string());
        let texts = [
            Some(job.name),
            job.description,
            schedule,
            zone,
            job.worker,
            Some(job.on_error),
            job.notify,
            job.task_mode,
            Some(job.statement),
        ];
        let rest = [Value::Bool(job.enabled), job.next_run.map(Value::Timestamp).into()];
        rows.push_row(&texts.iter().map(|text| text.as_deref().into()).chain(rest).collect::<Vec<_>>())?;
    }
    let names =
        ["name", "description", "schedule", "time_zone", "worker", "on_error", "notify", "task_mode", "statement"];
    Ok([texts(&names), vec![("enabled", Type::Bool), ("next_run", Type::TIMESTAMP)]].concat())
}

type Push<'a> = &'a mut dyn FnMut(&[Value]) -> Result<()>;

/// Rows that start with the name, the mandate and the target of a memory.
fn of_memories(
    cx: &Context,
    rows: &mut SpoolWriter,
    columns: Columns,
    list: impl Fn(&mut Store, &Memory, Push) -> Result<()>,
) -> Result<Columns> {
    for (connection, memory) in cx.memories(None)? {
        let target = target_label(&connection, memory.table_name());
        let sync = [Value::Text(&memory.name), memory.mandate.as_deref().into(), Value::Text(&target)];
        list(&mut Store::open(connection.database)?, &memory, &mut |row| rows.push_row(&[&sync[..], row].concat()))?;
    }
    Ok([texts(&["name", "mandate", "target"]), columns].concat())
}

fn pairs(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    of_memories(cx, rows, texts(&["source_id", "target_id"]), |store, memory, push| {
        ids::read(store, memory.id, None)?.each_row(|batch, row| {
            push(&[Value::Text(&batch.get(row, 1).to_string()), Value::Text(&batch.get(row, 2).to_string())])
        })
    })
}

fn marks(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    let columns = vec![("last_datetime", Type::TIMESTAMP), ("last_version", Type::Any)];
    of_memories(cx, rows, columns, |store, memory, push| {
        Marks::find(store, &[memory.id])?.map_or(Ok(()), |marks| {
            let version = json::scalar(&marks.last_version.unwrap_or_default());
            push(&[marks.last_datetime.map(Value::Timestamp).into(), version.get()])
        })
    })
}

fn processed(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    of_memories(cx, rows, texts(&["partner", "key"]), |store, memory, push| {
        for label in Ledger::labels(store, memory.id)? {
            let Some(partner) = label.strip_prefix(PROCESSED) else { continue };
            Ledger::open(store, memory.id, &label)?.all(store)?.each_row(|batch, row| {
                push(&[Value::Text(partner), Value::Text(Ledger::text_of(batch.columns[0].bytes(row)))])
            })?;
        }
        Ok(())
    })
}

fn tasks(cx: &Context, rows: &mut SpoolWriter) -> Result<Columns> {
    for connection in cx.with_state()? {
        let store = &mut Store::open(connection.database.clone())?;
        for batch in TaskBatch::all(store, false)? {
            let (retries, target) = (batch.retries(store)?, target_label(&connection, batch.table_name()));
            for first_row in (0..batch.row_count).step_by(batch.rows_per_task) {
                let retry =
                    retries.binary_search_by_key(&first_row, |retry| retry.first_row).ok().map(|at| &retries[at]);
                let status = match retry {
                    Some(retry) if retry.due.is_none() => "failed",
                    None if first_row < batch.next_row => "done",
                    _ => "queued",
                };
                rows.push_row(&[
                    Value::Text(&batch.task),
                    Value::Text(&batch.mode),
                    batch.name.as_deref().into(),
                    Value::Text(&target),
                    Value::Text(status),
                    retry.and_then(|retry| retry.error.as_deref()).into(),
                    batch.rows_from(first_row).len().into(),
                    retry.map_or(0, |retry| retry.attempts).into(),
                    Value::Timestamp(batch.batch),
                    retry.and_then(|retry| retry.due).map(Value::Timestamp).into(),
                ])?;
            }
        }
    }
    let rest = [
        ("rows", Type::BIGINT),
        ("failures", Type::BIGINT),
        ("queued", Type::TIMESTAMP),
        ("next_try", Type::TIMESTAMP),
    ];
    Ok([texts(&["task", "mode", "name", "target", "status", "error"]), rest.into()].concat())
}
