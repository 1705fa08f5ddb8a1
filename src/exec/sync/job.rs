//! One run of one statement: its transactions, its legs and its memory.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::leg::Leg;
use super::report;
use super::rules::empty_source;
use super::tally::Allowance;
use crate::apply::parents_first;
use crate::backend::web::Recount;
use crate::backend::{Access, Database, Hold, Transactions};
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::exec::output::Rows;
use crate::exec::services::Fetching;
use crate::exec::source::Source;
use crate::model::{Error, ErrorKind, Meter, Operation, Result, Scalar, TableKind, TableName, failure, time};
use crate::plan::{check_clauses, check_table_names, count, narrow};
use crate::spill::Spool;
use crate::state::{Memory, Store, TaskBatch};
use crate::syntax::ast::{self, OnRepeat, Sync};

/// Each query or request at a time takes a thread and a connection.
const MAX_PARALLEL: usize = 64;

pub(super) struct Job<'a> {
    pub cx: &'a mut Context,
    pub sync: &'a Sync,
    pub name: Option<String>,
    pub mandate: Option<String>,
    pub parallel: usize,
    pub started: i64,
    pub meter: Meter,
    /// Set once a presumption about the source's types has proved wrong.
    pub is_cautious: bool,
    /// Ended before the locks are released.
    pub transactions: Transactions,
    pub holds: Vec<Hold>,
    pub allowance: Allowance,
    pub legs: Vec<Leg>,
    /// For each target, once the run has succeeded.
    pub counts: Vec<(String, [usize; 7])>,
    pub has_installed_triggers: bool,
    /// What `apply to` names.
    pub outlet: Option<Located>,
    /// What ended the writes to a web service.
    pub failure: Option<Error>,
    pub store: Option<Store>,
    /// Under `for each record of`: the ledger entries for the pairs that were read.
    pub seen_pairs: Spool,
    /// How many repeats `once` has to warn of.
    pub repeats: usize,
    /// The tasks to run before the statement returns.
    pub queued: Vec<(Arc<Database>, TaskBatch)>,
}

#[derive(PartialEq)]
enum Found {
    Changes,
    /// The source is still unread.
    EmptyTarget,
}

pub fn run(cx: &mut Context, sync: &Sync) -> Result<Rows> {
    check_clauses(sync)?;
    let clauses = &sync.clauses;
    let mandate = cx.mandate_of(&sync.source)?.or(cx.mandate_of(&sync.target)?);
    let name = clauses.name.as_ref().map(|name| name.resolve(cx)).transpose()?;
    let allowed_errors = clauses.allowed_errors.as_ref().map_or(Ok(0), |errors| count(errors, 0, cx))?;
    let parallel = clauses.parallel.as_ref().map_or(Ok(1), |written| match count(written, 1, cx)? {
        number @ ..=MAX_PARALLEL => Ok(number),
        _ => Err(failure!("at most {MAX_PARALLEL} can run in parallel").at(&written.span)),
    })?;
    let (locals, started) =
        (mandate.iter().map(|mandate| ("mandate".into(), Scalar::new(mandate.as_str()))).collect(), time::now());
    let tables = [&sync.source, &sync.target].into_iter().chain(&clauses.apply_to);
    let has_service =
        tables.flat_map(|table| cx.connections_of(table)).any(|connection| connection.database.driver.web().is_some());
    if let Some(span) = sync.clause("parallel").filter(|_| clauses.for_each.is_none() && !has_service) {
        return Err(failure!("\"parallel\" applies to web services and to \"for each record of\"").at(span));
    }
    let fetching = std::mem::replace(&mut cx.fetching, Fetching { parallel, is_preview: sync.explain, recount: None });
    cx.running.push(name.clone().unwrap_or_default());
    // The syncs that logic runs for each row are not shown.
    let meter = std::mem::take(&mut cx.meter);
    let outcome = cx.with_locals(locals, |cx| {
        let warnings = cx.warnings.len();
        // Again after a wrong presumption, a load that failed, pages that moved, or tables that MySQL had to create.
        for attempt in 0.. {
            cx.fetching.recount = Some(Recount::default());
            let (name, mandate, allowance) = (name.clone(), mandate.clone(), Allowance::new(allowed_errors));
            let (meter, is_cautious) = (meter.clone(), attempt > 0);
            meter.start("reading", "the source", None);
            let mut job = Job { name, mandate, parallel, started, meter, is_cautious, allowance, ..Job::new(cx, sync) };
            let outcome = job
                .check_task()
                .and(job.kept_runs())
                .and_then(|_| if sync.both_ways { job.both_ways() } else { job.one_way() });
            (job.transactions, job.holds) = Default::default();
            let error = outcome.as_ref().err();
            let replans = attempt < 2 && error.is_some_and(|error| error.kind() == ErrorKind::Replan);
            if !(replans || job.cx.running.len() == 1 && job.cx.makes_room_after(error)) {
                report::record(&mut job, outcome.as_ref().err());
                return outcome.and_then(|rows| job.run_synchronous_tasks().map(|()| rows));
            }
            job.cx.warnings.truncate(warnings);
        }
        unreachable!("the last attempt returns")
    });
    cx.running.pop();
    meter.stop();
    (cx.fetching, cx.meter) = (fetching, meter);
    outcome
}

impl<'a> Job<'a> {
    pub fn new(cx: &'a mut Context, sync: &'a Sync) -> Self {
        let (name, mandate, transactions, holds, allowance, legs, store, seen_pairs, queued) = Default::default();
        let started = time::now();
        Self {
            cx,
            sync,
            name,
            mandate,
            parallel: 1,
            started,
            meter: Meter::default(),
            is_cautious: false,
            transactions,
            holds,
            allowance,
            legs,
            store,
            seen_pairs,
            repeats: 0,
            counts: Vec::new(),
            has_installed_triggers: false,
            outlet: None,
            failure: None,
            queued,
        }
    }
}

impl Job<'_> {
    pub fn is_many(&self) -> bool {
        matches!(self.sync.source.kind, ast::TableKind::All { .. })
    }

    pub fn writes(&self, target: &Located) -> bool {
        !self.sync.compare && !self.sync.explain && self.cx.may_write(self.outlet.as_ref().unwrap_or(target).database())
    }

    /// Starts the transaction in which a target is read and written. A missing file is not created yet.
    pub fn begin(&mut self, target: &Located) -> Result<()> {
        let (database, writes) = (target.database(), self.writes(target));
        if writes {
            self.cx.enlist(&self.outlet.as_ref().unwrap_or(target).connection)?;
        }
        if writes && target.holds_state() && database.dialect().commits_on_ddl() {
            self.state_tables().into_iter().try_for_each(|table| self.store(target)?.ensure(table).map(drop))?;
        }
        // What was known of the state may not hold once the lock is ours.
        self.store = None;
        let lock = self.name.as_ref().filter(|_| writes).map(|name| Memory::lock_of(name, self.mandate.clone()));
        if let Some(lock) = lock.filter(|_| !target.holds_state() && (self.holds.is_empty() || !self.sync.both_ways)) {
            let home = self.cx.home()?;
            home.create()?;
            // Not the number that a database is claimed by, as the home store may be the other side's database.
            self.holds.push(home.database.hold(!lock, "another run with this name", self.cx.cancel())?);
        }
        if database.driver.exists() {
            let writes = writes && !target.is_bypassed;
            self.transactions.begin(database, if writes { Access::Write } else { Access::Read })?;
            lock.filter(|_| writes).map_or(Ok(()), |lock| database.link()?.claim(lock))?;
        }
        Ok(())
    }

    /// The rows come first: state that lags behind them costs only a second look.
    pub fn commit(&mut self, target: &Located) -> Result<()> {
        self.meter.start("committing", &target.label(), None);
        self.transactions.commit(target.database())?;
        self.state_database(target).map_or(Ok(()), |database| self.transactions.commit(&database))
    }

    fn one_way(&mut self) -> Result<Rows> {
        let sync = self.sync;
        self.outlet = sync.clauses.apply_to.as_ref().map(|table| self.cx.locate(table)).transpose()?;
        let target = Located { is_bypassed: self.outlet.is_some(), ..self.cx.locate(&sync.target)? };
        if self.cx.transaction.is_some() && target.is_bypassed && !self.state_tables().is_empty() {
            self.cx.refuse_in_transaction("a sync that keeps its state in the home store")?;
        }
        self.begin(&target).map_err(|error| error.at(&sync.target.sql.span))?;
        let mut legs =
            match if self.is_many() { ControlFlow::Continue(self.open_all(&target)?) } else { self.open_one(&target)? }
            {
                ControlFlow::Continue(legs) => legs,
                ControlFlow::Break(counts) => return report::counted(self, &[(target.label(), counts)]),
            };
        if sync.explain {
            return report::explain(self, &mut legs);
        }
        if !std::mem::replace(&mut self.has_installed_triggers, true) && self.install_triggers(&legs)? {
            drop(legs);
            return self.one_way();
        }
        let mut loads = false;
        for mut leg in legs {
            self.cx.warnings.append(&mut leg.plan.warnings);
            let outcome = self.find_changes(&mut leg).map_err(|error| {
                if self.is_many() && !error.message().contains(&leg.tally.label) {
                    error.context(&leg.tally.label)
                } else {
                    error
                }
            });
            self.legs.push(leg);
            loads = outcome? == Found::EmptyTarget;
        }
        self.confirm_pages()?;
        if loads {
            self.load()?;
            self.transactions.end_reading();
        } else {
            self.check_and_write(&target)?;
        }
        if sync.clauses.once.as_ref().is_some_and(|once| once.on_repeat == OnRepeat::WarnAndProcess) {
            let mut legs = std::mem::take(&mut self.legs);
            legs.iter_mut().try_for_each(|leg| self.list_repeats(leg, "warned").map(drop))?;
            self.legs = legs;
        }
        if self.writes(&target) {
            self.remember()?;
            let acknowledgements = self.record_watches()?;
            self.commit(&target)?;
            acknowledgements.send(self);
        }
        self.warn_of_repeats();
        self.failure.take().map_or_else(|| report::result(self), Err)
    }

    /// Breaks off, with the counts, where there is plainly nothing to do.
    fn open_one(&mut self, target: &Located) -> Result<ControlFlow<[usize; 7], Vec<Leg>>> {
        let (sync, clauses) = (self.sync, &self.sync.clauses);
        let is_stored = matches!(sync.source.kind, ast::TableKind::Stored { .. } | ast::TableKind::File { .. });
        let is_tracked = clauses.track_changes.is_some()
            && is_stored
            && !self.cx.is_changes(&sync.source)
            && self.cx.own_table(&sync.source)?.is_none();
        let origin = is_tracked.then(|| self.cx.locate(&sync.source)).transpose()?;
        if let Some(file) = origin.as_ref().filter(|origin| origin.is_file() && !sync.explain && !sync.compare)
            && let Some([unchanged, skipped]) = self.at_rest(sync, file, target)?
        {
            return Ok(ControlFlow::Break([0, 0, 0, unchanged, skipped, 0, 0]));
        }
        let progress = self.progress(sync, target)?;
        self.cx.locals.extend(progress.as_ref().map(|progress| progress.placeholder()));
        let source = match &clauses.for_each {
            Some(name) => self.open_for_each(name, target, progress.as_ref())?,
            None => self.cx.open(&sync.source, !sync.explain)?,
        };
        let would_create = sync.has(Operation::Insert) && !sync.compare && !sync.explain;
        if source.table.fields.is_empty() && would_create && target.find()?.is_none() {
            self.cx
                .warnings
                .push(format!("{} is not created, as a source without rows shows no columns", target.label()));
            return Ok(ControlFlow::Break([0; 7]));
        }
        source.database().into_iter().try_for_each(|database| self.transactions.begin(database, Access::Read))?;
        Ok(ControlFlow::Continue(vec![Leg {
            origin,
            ..self.open_leg(sync.clone(), source, target.clone(), progress)?
        }]))
    }

    fn check_and_write(&mut self, target: &Located) -> Result<()> {
        let deletes = self.legs.iter().find(|leg| {
            !leg.changes[Operation::Delete as usize].is_empty() && !leg.plan.statement.clauses.allow_empty_source
        });
        if let Some(leg) =
            deletes.filter(|_| !self.sync.compare && self.legs.iter().all(|leg| leg.tally.source_rows == 0))
        {
            return Err(empty_source(&leg.tally.label));
        }
        self.check_limits()?;
        if self.writes(target) {
            self.transactions.end_reading();
            self.forget_created(target)?;
        }
        self.write(target, 0..self.legs.len())
    }

    fn find_changes(&mut self, leg: &mut Leg) -> Result<Found> {
        if self.remembers() {
            self.recall(leg)?;
        }
        self.sync.clauses.track_changes.map(|_| self.watch(leg)).transpose()?;
        let (loads, is_estimated) = (self.loads(leg)?, self.meter.is_watched() && leg.narrowed.is_none());
        let rows = if is_estimated { leg.source.estimate_rows()? } else { None };
        self.meter.start(if loads { "loading" } else { "comparing" }, &leg.tally.label, rows);
        if loads {
            return Ok(Found::EmptyTarget);
        }
        let difference = self.pair(leg)?;
        leg.narrowed.iter().for_each(|narrowed| narrowed.complete(&mut leg.tally));
        leg.watching.iter_mut().for_each(|watching| watching.difference = difference.clone());
        self.apply_rules(leg, difference)?;
        self.check_repeats(leg).map(|()| Found::Changes)
    }

    /// A leg for each table of `*`, parents first.
    fn open_all(&mut self, target: &Located) -> Result<Vec<Leg>> {
        let (sync, mut source) = (self.sync, self.cx.locate(&self.sync.source)?);
        self.transactions.begin(source.database(), Access::Read)?;
        if let Some(schema) = &source.name.schema {
            source.name.schema = Some(
                source
                    .database()
                    .find_schema(schema)?
                    .ok_or_else(|| failure!("there is no schema \"{schema}\"").at(&sync.source.sql.span))?,
            );
        }
        let tables = source
            .database()
            .tables(source.name.schema.as_deref())?
            .into_iter()
            .filter(|(_, kind)| *kind != TableKind::View);
        let names: Vec<_> = tables.map(|(name, _)| name).collect();
        if names.is_empty() {
            return Err(failure!("the source has no tables").at(&sync.source.sql.span));
        }
        check_table_names(sync, &names, self.cx)?;
        let excepted = sync
            .except
            .iter()
            .map(|path| Ok(path.last().resolve(self.cx)?.to_lowercase()))
            .collect::<Result<Vec<_>>>()?;
        let mut legs = Vec::new();
        for (index, name) in names.iter().enumerate().filter(|(_, name)| !excepted.contains(&name.to_lowercase())) {
            let at = |side: &Located| Located {
                name: TableName { name: name.clone(), ..side.name.clone() },
                ..side.clone()
            };
            let (statement, table) = (narrow(sync, &names, index, self.cx)?, at(&source).table()?);
            let progress = self.progress(&statement, &at(target))?;
            let leg = self.open_leg(statement, Source::of_table(source.database(), table), at(target), progress);
            let explained = |error: Error| match error.message().contains("has no column") {
                true if error.hint().is_none_or(|hint| !hint.starts_with("did you mean")) => {
                    error.with_hint("with *, a bare name applies to every table; for one, write table.column")
                }
                _ => error,
            };
            legs.push(Leg { origin: Some(at(&source)), ..leg.map_err(|error| explained(error).context(name))? });
        }
        super::write::inherit_foreign_keys(&mut legs);
        let order = parents_first(&legs.iter().map(|leg| &leg.plan.target).collect::<Vec<_>>());
        let mut legs: Vec<_> = legs.into_iter().map(Some).collect();
        Ok(order.into_iter().filter_map(|index| legs[index].take()).collect())
    }

    /// Makes sure that no row of a web service was skipped, where that would delete it, double it or leave it
    /// behind a mark. Anything else the next run mends.
    pub fn confirm_pages(&self) -> Result<()> {
        let is_lasting = |leg: &Leg| {
            let has = |operation: Operation| !leg.changes[operation as usize].is_empty();
            let is_service = leg.target.database().driver.web().is_some();
            self.writes(&leg.target)
                && (has(Operation::Delete) || leg.progress.is_some() || is_service && has(Operation::Insert))
        };
        self.cx.fetching.recount.as_ref().filter(|_| self.legs.iter().any(is_lasting)).map_or(Ok(()), Recount::confirm)
    }

    /// Fails if an action has more changes than its `error after` allows.
    pub fn check_limits(&self) -> Result<()> {
        for (leg, operation) in self.legs.iter().flat_map(|leg| Operation::ALL.map(|operation| (leg, operation))) {
            let Some(limit) =
                leg.plan.action(operation).and_then(|action| action.limit.as_ref()).filter(|limit| limit.is_error)
            else {
                continue;
            };
            let (rows, allowed) = (leg.changes[operation as usize].rows(), limit.rows(leg.tally.target_rows));
            if rows > allowed {
                let share = if limit.is_percent {
                    format!(" ({} percent of {})", limit.amount, leg.tally.target_rows)
                } else {
                    String::new()
                };
                let error = failure!(
                    "{}: {rows} rows to {operation}, and the limit is {allowed}{share}; nothing was written",
                    leg.tally.label
                );
                return Err(error.with_hint("to see them, run compare without the limit").at(&limit.span));
            }
        }
        Ok(())
    }
}
