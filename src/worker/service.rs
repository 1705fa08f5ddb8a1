//! A worker's threads: one that polls and gives signs of life, and a slot for each job that may run at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::{error, info, warn};

use super::board::{Board, POLL_INTERVAL, Work};
use crate::backend::Database;
use crate::exec::{Context, Ending};
use crate::model::{Cancel, Result, time};
use crate::state::{Home, JobDefinition, QueueAddress, Record, WorkerSign};

/// How long running work may go on after the first request to stop.
const GRACE: Duration = Duration::from_secs(10);
const SIGN_INTERVAL: Duration = Duration::from_secs(5);

pub struct Settings {
    pub name: String,
    pub slots: usize,
    /// Run what is due at the start, and the tasks, and then end.
    pub until_idle: bool,
    pub home: Option<String>,
}

pub struct Worker {
    settings: Settings,
    started: i64,
    board: Mutex<Board>,
    /// Signalled when the board has changed.
    changed: Condvar,
    /// How often it was asked to stop.
    stops: AtomicUsize,
    /// How many runs of jobs and tasks have ended.
    runs: AtomicUsize,
}

impl Worker {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            started: time::now(),
            board: Mutex::default(),
            changed: Condvar::new(),
            stops: 0.into(),
            runs: 0.into(),
        }
    }

    /// The first call lets running work finish for a while; the second rolls it back at once.
    pub fn stop(&self) {
        self.stops.fetch_add(1, Ordering::SeqCst);
        self.changed.notify_all();
    }

    fn is_stopping(&self) -> bool {
        self.stops.load(Ordering::SeqCst) > 0
    }

    fn session(&self) -> Context {
        Context::for_worker(&self.settings.name, self.settings.home.clone())
    }

    fn due_by(&self) -> i64 {
        if self.settings.until_idle { self.started } else { time::now() }
    }

    /// Fails only if the home store cannot be used at the start.
    pub fn run(&self) -> Result<()> {
        let home = self.session().home()?;
        self.sign(&home, 0)?;
        info!(
            worker = self.settings.name,
            slots = self.settings.slots,
            home = home.database.driver.location(),
            "started"
        );
        let sessions: Vec<_> = (0..self.settings.slots).map(|_| self.session()).collect();
        let cancels: Vec<Cancel> = sessions.iter().map(|session| session.cancel().clone()).collect();
        let outcome = std::thread::scope(|scope| {
            let slots: Vec<_> = sessions.into_iter().map(|session| scope.spawn(|| self.serve(session))).collect();
            let outcome = self.supervise(&home);
            let stopped = Instant::now();
            self.stops.fetch_max(1, Ordering::SeqCst);
            while !slots.iter().all(|slot| slot.is_finished()) {
                self.changed.notify_all();
                if stopped.elapsed() > GRACE || self.stops.load(Ordering::SeqCst) > 1 {
                    cancels.iter().for_each(Cancel::request);
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome
        });
        let _ = self.sign(&home, 0);
        info!(worker = self.settings.name, "stopped");
        outcome
    }

    fn sign(&self, home: &Home, running: usize) -> Result<()> {
        let sign = WorkerSign::new(&self.settings.name, time::now(), running);
        home.write(|store| {
            store.database.link()?.claim(sign.id)?;
            sign.save(store)
        })
    }

    fn supervise(&self, home: &Home) -> Result<()> {
        let (mut signed, mut signed_running, mut is_reachable, mut last_round) = (Instant::now(), 0, true, None);
        let mut board = self.board.lock();
        while !self.is_stopping() {
            let (until_idle, runs) = (self.settings.until_idle, self.runs.load(Ordering::SeqCst));
            // A round in which nothing ran has queued no new tasks either.
            if until_idle && board.is_idle() && last_round.replace(runs) == Some(runs) {
                break;
            }
            let mut outcome = Ok(());
            if if until_idle { board.is_idle() } else { board.wants_poll() } {
                outcome = board.poll(home, &self.settings.name, self.due_by(), until_idle);
                self.changed.notify_all();
            }
            let running = board.running();
            if outcome.is_ok()
                && signed.elapsed() > if running == signed_running { SIGN_INTERVAL } else { SIGN_INTERVAL / 10 }
            {
                outcome = parking_lot::MutexGuard::unlocked(&mut board, || self.sign(home, running));
                (signed, signed_running) = (Instant::now(), running);
            }
            match (&outcome, std::mem::replace(&mut is_reachable, outcome.is_ok())) {
                (Err(_), _) if until_idle => return outcome,
                (Err(cause), true) => error!(error = cause.message(), "the home store cannot be used; trying on"),
                (Ok(()), false) => info!("the home store is back"),
                _ => {}
            }
            self.changed.wait_for(&mut board, POLL_INTERVAL);
        }
        Ok(())
    }

    fn serve(&self, base: Context) {
        let Ok(locks) = base.home().map(|home| home.database.fork()) else { return };
        let mut board = self.board.lock();
        while !self.is_stopping() {
            let Some(work) = board.take() else {
                self.changed.wait(&mut board);
                continue;
            };
            let has_more = parking_lot::MutexGuard::unlocked(&mut board, || {
                base.cancel().reset();
                // Each run has a session of its own, so that nothing stays attached or in memory.
                let outcome = match &work {
                    Work::Job(job) => self.run_job(base.afresh(), job, &locks).map(|()| false),
                    Work::Queue(address) => self.run_tasks(base.afresh(), address.as_ref()),
                };
                outcome.unwrap_or(false)
            });
            board.give_back(&work, has_more);
            if board.is_idle() {
                self.changed.notify_all();
            }
        }
    }

    fn run_job(&self, mut session: Context, job: &JobDefinition, locks: &Arc<Database>) -> Result<()> {
        let (name, started) = (job.name.as_str(), Instant::now());
        let outcome = session.run_if_due(job.id, self.due_by(), locks, || info!(job = name, "job started"));
        let Some(report) =
            outcome.inspect_err(|cause| error!(job = name, error = cause.message(), "job not started"))?
        else {
            return Ok(());
        };
        self.runs.fetch_add(1, Ordering::SeqCst);
        report.warnings.iter().for_each(|warning| warn!(job = name, warning, "job warned"));
        let ([inserted, updated, deleted, _, skipped, deferred, rejected], seconds) =
            (report.counts, started.elapsed().as_secs_f64());
        match report.ending {
            Ending::Done => {
                info!(job = name, inserted, updated, deleted, skipped, deferred, rejected, seconds, "job done")
            }
            Ending::Failed(cause) => error!(job = name, error = cause.message(), seconds, "job failed"),
            Ending::Interrupted => warn!(job = name, seconds, "job interrupted; it is still due"),
        }
        Ok(())
    }

    /// Returns whether tasks are left.
    fn run_tasks(&self, session: Context, address: Option<&QueueAddress>) -> Result<bool> {
        let queue = address.map_or("home", |address| &address.alias);
        let drain = session
            .work_off(address)
            .inspect_err(|cause| error!(queue, error = cause.message(), "queue not worked off"))?;
        self.runs.fetch_add(drain.done, Ordering::SeqCst);
        match &drain.first_error {
            Some(cause) => {
                error!(queue, done = drain.done, failed = drain.failed, error = cause.message(), "tasks failed")
            }
            None if drain.done > 0 => info!(queue, done = drain.done, "tasks done"),
            None => {}
        }
        Ok(drain.has_more)
    }
}
