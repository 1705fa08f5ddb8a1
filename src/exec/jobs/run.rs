//! One run of a job: its lock, its tries, its history and its mail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::definition::{find, with_row};
use crate::backend::{Database, Hold};
use crate::exec::Context;
use crate::exec::output::{Discard, Rows};
use crate::exec::sync::{result_rows, status};
use crate::mail;
use crate::model::{Error, ErrorKind, Result, failure, time};
use crate::spill::Spool;
use crate::state::{JobDefinition, Record, Run};
use crate::syntax::{Sql, StatementText, parse_block};

/// How often a running job checks that it still has its lock.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The server gives a silent client's locks away only after longer than this.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
/// Whoever began a run that never ended has had time to notice that its lock is gone.
const TAKEOVER_WAIT: Duration = Duration::from_secs(2);

pub enum Ending {
    Done,
    Failed(Error),
    /// It was stopped and rolled back, and is still due.
    Interrupted,
}

pub struct Report {
    pub ending: Ending,
    pub counts: [usize; 7],
    pub warnings: Vec<String>,
}

/// `run job`. In a dry run, the job's syncs only count.
pub fn run_now(cx: &mut Context, name: &Sql) -> Result<Rows> {
    cx.refuse_in_transaction("a job")?;
    let (job, started, locks) = (find(cx, name)?, time::now(), cx.home()?.database.fork());
    if cx.held.contains(&(String::new(), job.id)) {
        return Err(failure!("the job {} starts itself", job.name).at(&name.span));
    }
    let hold = (!cx.dry_run).then(|| locks.hold(job.id, "another run of this job", cx.cancel())).transpose()?;
    let mut report = cx.run_job(&job, hold.as_ref(), false)?;
    cx.warnings.append(&mut report.warnings);
    match report.ending {
        Ending::Done => result_rows("job", started, &[(job.name, report.counts)]),
        Ending::Failed(error) => Err(error.context(format!("the job {} failed", job.name))),
        Ending::Interrupted => Err(Error::interrupted()),
    }
}

impl Context {
    /// For a worker: runs a job unless it is not due or is running elsewhere. `locks` is a link to the home store
    /// that serves for nothing else. `announce` is called when the run starts.
    pub fn run_if_due(
        &mut self,
        id: i64,
        due_by: i64,
        locks: &Arc<Database>,
        announce: impl FnOnce(),
    ) -> Result<Option<Report>> {
        let Some(hold) = locks.try_hold(id)? else { return Ok(None) };
        let worker = self.worker.clone().unwrap_or_default();
        let found = JobDefinition::find(&mut self.home()?.read()?, &[id])?;
        let Some(job) = found.filter(|job| job.is_due(&worker, due_by)) else { return Ok(None) };
        if job.is_begun {
            self.cancel().sleep(TAKEOVER_WAIT)?;
        } else {
            with_row(self, id, |job, store| {
                job.map_or(Ok(()), |job| JobDefinition { is_begun: true, ..job }.save(store))
            })?;
        }
        announce();
        self.run_job(&job, Some(&hold), true).map(Some)
    }

    fn run_job(&mut self, job: &JobDefinition, hold: Option<&Hold>, is_scheduled: bool) -> Result<Report> {
        self.held.push((String::new(), job.id));
        let mut report = self.try_job(job, hold);
        if matches!(report.ending, Ending::Failed(_)) && job.on_error == "retry once" {
            report = self.try_job(job, hold);
        }
        self.held.pop();
        if self.dry_run || matches!(report.ending, Ending::Interrupted) {
            return Ok(report);
        }
        let stops = matches!(report.ending, Ending::Failed(_)) && job.on_error == "stop";
        let noted = with_row(self, job.id, |now, store| {
            let Some(mut now) = now.filter(|_| stops || is_scheduled) else { return Ok(()) };
            if is_scheduled && now.next_run == job.next_run {
                let next =
                    now.schedule.as_ref().zip(now.next_run).map(|(schedule, last)| schedule.after(last, time::now()));
                now.next_run = next.and_then(Result::ok);
            }
            let enabled = now.enabled && !stops;
            JobDefinition { enabled, next_run: now.next_run.filter(|_| enabled), is_begun: false, ..now }.save(store)
        });
        report.warnings.extend(noted.err().map(|error| format!("the end of the run could not be stored: {error}")));
        let mailed = self.notify(job, &report, stops);
        report.warnings.extend(mailed.err().map(|error| format!("no mail could be sent: {error}")));
        Ok(report)
    }

    fn try_job(&mut self, job: &JobDefinition, hold: Option<&Hold>) -> Report {
        let (started, mut counts, mut warnings) = (time::now(), [0; 7], Vec::new());
        let cancel = self.cancel().clone();
        let outcome = while_held(hold, &|| cancel.request(), || {
            let (mut session, body) = (self.child(&job.prelude)?, parse_block(Sql::new(&job.statement, 0))?);
            let outcome = body.statements.iter().try_for_each(|statement| session.dispatch(statement, &mut Discard));
            (counts, warnings) =
                (session.totals, session.warnings.iter().map(|warning| self.without_secrets(warning)).collect());
            self.found_differences |= session.found_differences;
            outcome
        });
        let ending = match outcome {
            Ok(()) => Ending::Done,
            Err(error) if error.kind() == ErrorKind::Interrupted || cancel.check().is_err() => Ending::Interrupted,
            Err(error) => {
                let text = StatementText {
                    origin: format!("job {}", job.name),
                    line: 1,
                    column: 1,
                    text: job.statement.clone(),
                };
                let message = if error.span().is_some() { text.report(&error) } else { error.with_its_hint() };
                Ending::Failed(Error::new(self.without_secrets(&message)))
            }
        };
        let error = match &ending {
            Ending::Done => None,
            Ending::Failed(error) => Some(error.message()),
            Ending::Interrupted => Some("interrupted"),
        };
        if !self.dry_run {
            cancel.reset();
            let run = Run { target: None, status: error.map_or(status(counts), |_| "failed"), error, counts };
            let names = [Some(job.name.as_str()), None, self.worker.as_deref()];
            let recorded = self
                .home()
                .and_then(|home| home.record(names, started, &[run], &Spool::default(), self.settings.horizon()));
            warnings.extend(recorded.err().map(|error| format!("the run could not be added to the history: {error}")));
        }
        Report { ending, counts, warnings }
    }

    fn notify(&self, job: &JobDefinition, report: &Report, stops: bool) -> Result<()> {
        let (what, details) = match (&report.ending, report.counts) {
            (Ending::Failed(error), _) => ("failed".into(), error.to_string()),
            (_, [.., rejected @ (1..)]) => (format!("rejected {rejected} rows"), report.warnings.join("\n")),
            _ => return Ok(()),
        };
        let lines = [
            Some(format!("The job {} {what}.", job.name)),
            job.description.clone(),
            Some(details),
            stops.then(|| format!("It is now disabled. To let it run again: alter job {} enable", job.name)),
            self.worker.as_ref().map(|worker| format!("Worker: {worker}")),
        ];
        let body = lines.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
        mail::send(job.notify.as_deref(), &format!("syncql: the job {} {what}", job.name), &body)
    }
}

/// Does `work`, and calls `stop` if the lock is lost meanwhile, as another run may then start.
fn while_held<T>(hold: Option<&Hold>, stop: &(dyn Fn() + Sync), work: impl FnOnce() -> T) -> T {
    let ((ended, has_ended), is_lost) = (channel::<()>(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let is_lost = &is_lost;
        scope.spawn(move || {
            while has_ended.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // A statement that starts just after a request would miss it, so it is repeated.
                if is_lost.load(Ordering::Relaxed) || hold.is_some_and(|hold| !hold.is_kept(CHECK_TIMEOUT)) {
                    is_lost.store(true, Ordering::Relaxed);
                    stop();
                }
            }
        });
        let outcome = work();
        std::mem::drop(ended);
        outcome
    })
}
