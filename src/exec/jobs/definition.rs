//! `create job`, `alter job` and `drop job`.

use crate::exec::{Context, plain};
use crate::mail;
use crate::model::{Result, failure, time};
use crate::plan::count;
use crate::state::{JobDefinition, Record, Schedule, Store};
use crate::syntax::Sql;
use crate::syntax::ast::{CreateJob, Statement, When};

/// A hundred years.
const LONGEST_INTERVAL: usize = 36_500 * 86_400;

pub(super) fn find(cx: &Context, name: &Sql) -> Result<JobDefinition> {
    let (wanted, store) = (name.resolve(cx)?, &mut cx.home()?.read()?);
    JobDefinition::find(store, &[JobDefinition::id_of(&wanted)])?.ok_or_else(|| {
        let known = JobDefinition::load(store, &[]).unwrap_or_default();
        failure!("there is no job \"{wanted}\"")
            .suggesting(&wanted, known.iter().map(|job| job.name.as_str()))
            .at(&name.span)
    })
}

/// Does `work` on a job's row, which no one else changes meanwhile.
pub(super) fn with_row(
    cx: &Context,
    id: i64,
    work: impl FnOnce(Option<JobDefinition>, &mut Store) -> Result<()>,
) -> Result<()> {
    cx.home()?.write(|store| {
        store.database.link()?.claim(!id)?;
        work(JobDefinition::find(store, &[id])?, store)
    })
}

fn schedule(cx: &Context, when: &When) -> Result<(Schedule, i64)> {
    let (schedule, span) = match when {
        When::Cron { pattern, zone } => {
            let zone = zone.as_ref().map_or(Ok("UTC".into()), |zone| zone.resolve(cx))?;
            (Schedule::Cron { pattern: pattern.resolve(cx)?, zone }, &pattern.span)
        }
        When::Every { number, seconds } => match count(number, 1, cx)?.saturating_mul(*seconds) {
            seconds @ ..=LONGEST_INTERVAL => (Schedule::Every { seconds: seconds as i64 }, &number.span),
            _ => return Err(failure!("an interval is at most a hundred years").at(&number.span)),
        },
    };
    let first = schedule.first(time::now()).map_err(|error| error.at(span))?;
    Ok((schedule, first))
}

pub fn create(cx: &mut Context, statement: &CreateJob) -> Result<()> {
    let text = |sql: &Option<Sql>| sql.as_ref().map(|sql| sql.resolve(cx)).transpose();
    let (name, notify) = (statement.name.resolve(cx)?, text(&statement.notify)?);
    for (list, written) in notify.iter().zip(&statement.notify) {
        mail::addresses(list).map_err(|error| error.at(&written.span))?;
    }
    let task_mode = statement.body.statements.iter().find_map(|statement| match statement {
        Statement::Sync(sync) => sync.clauses.task.as_ref().map(|task| task.mode.name()),
        _ => None,
    });
    let (schedule, next_run) = statement.when.as_ref().map(|when| schedule(cx, when)).transpose()?.unzip();
    let mut job = JobDefinition {
        id: JobDefinition::id_of(&name),
        description: text(&statement.description)?,
        schedule,
        worker: text(&statement.worker)?,
        on_error: statement.on_error.into(),
        notify,
        task_mode: Some(task_mode.unwrap_or("none").into()),
        prelude: cx.prelude_of(&statement.body, "the job")?,
        statement: statement.body.sql.text.trim().into(),
        enabled: true,
        next_run,
        is_begun: false,
        name,
    };
    if cx.dry_run {
        return plain::skip(cx);
    }
    with_row(cx, job.id, |old, store| {
        if old.is_some() && !statement.replaces {
            return Err(failure!("the job \"{}\" exists already", job.name).with_hint("create or replace job …"));
        }
        // Deploying a script again must neither repeat a run nor skip one.
        if let Some(old) = old.filter(|old| old.enabled && old.schedule == job.schedule) {
            (job.next_run, job.is_begun) = (old.next_run, old.is_begun);
        }
        job.save(store)
    })
}

pub fn enable(cx: &mut Context, name: &Sql, enabled: bool) -> Result<()> {
    let id = find(cx, name)?.id;
    if cx.dry_run {
        return plain::skip(cx);
    }
    with_row(cx, id, |job, store| {
        let Some(job) = job.filter(|job| job.enabled != enabled) else { return Ok(()) };
        let next_run =
            job.schedule.as_ref().filter(|_| enabled).map(|schedule| schedule.first(time::now())).transpose()?;
        JobDefinition { enabled, next_run, ..job }.save(store)
    })
}

pub fn drop(cx: &mut Context, name: &Sql) -> Result<()> {
    let job = find(cx, name)?;
    if cx.dry_run { plain::skip(cx) } else { with_row(cx, job.id, |_, store| job.remove(store)) }
}
