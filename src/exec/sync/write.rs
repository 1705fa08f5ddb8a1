//! Creates what is missing, and writes the changes of the legs that share a target database.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use super::job::Job;
use super::leg::Leg;
use super::logic::Logic;
use super::tally::Tally;
use crate::apply::{Changes, Hooks, Place, Quotas, Release, Writer, check_cascades, order, within_limits};
use crate::backend::{Access, Dialect};
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::exec::plain::ddl_would_commit;
use crate::model::{Error, ErrorKind, Family, ForeignKey, Operation, Result, Table, Unique, failure};
use crate::plan::Plan;
use crate::spill::Spool;
use crate::syntax::ast::Timing;

/// Gives the tables that `*` creates their sources' foreign keys, and the unique keys that those point at.
pub(super) fn inherit_foreign_keys(legs: &mut [Leg]) {
    for child in (0..legs.len()).filter(|index| legs[*index].plan.creates).collect::<Vec<_>>() {
        for key in legs[child].source.table.foreign_keys.clone() {
            let Some(parent) = legs.iter().position(|leg| leg.source.table.name == key.parent) else { continue };
            let (own, other) = (&legs[child].plan.target, &legs[parent].plan.target);
            let Some((columns, referred)) = own.positions(&key.columns).zip(other.positions(&key.parent_columns))
            else {
                continue;
            };
            let is_unique = other.unique_keys().any(|unique| unique == referred);
            if is_unique || legs[parent].plan.creates {
                let key = ForeignKey {
                    child: own.name.clone(),
                    columns: own.names_of(&columns),
                    parent: other.name.clone(),
                    parent_columns: other.names_of(&referred),
                    ..key
                };
                legs[child].plan.target.foreign_keys.push(key);
                legs[parent]
                    .plan
                    .target
                    .uniques
                    .extend((!is_unique).then_some(Unique { columns: referred, plain: true }));
            }
        }
    }
}

/// Makes the key of a new table its primary key or, if a key holds NULL, a unique index.
fn settle_key(leg: &mut Leg) -> Result<()> {
    let (plan, mut has_nulls) = (&mut leg.plan, false);
    let places = plan.places_after(Operation::Insert, &plan.target.primary_key).unwrap_or_default();
    for batch in leg.changes[Operation::Insert as usize].batches() {
        let batch = batch?;
        has_nulls |= places.iter().any(|place| batch.columns[*place].has_nulls());
    }
    let target = &mut plan.target;
    if has_nulls {
        target.uniques.push(Unique { columns: std::mem::take(&mut target.primary_key), plain: true });
    }
    target.primary_key.iter().for_each(|column| target.fields[*column].nullable = false);
    Ok(())
}

/// The tables to create, without the foreign keys that point at a later one; and the statements that add those.
pub(super) fn definitions(legs: &[Leg], dialect: &dyn Dialect) -> (Vec<Table>, Vec<String>) {
    let (mut tables, mut additions) = (Vec::new(), Vec::new());
    for (index, leg) in legs.iter().enumerate().filter(|(_, leg)| leg.plan.creates) {
        let mut table = leg.plan.target.clone();
        let is_ahead = |key: &mut ForeignKey| {
            dialect.family() != Family::Sqlite
                && legs[index + 1..].iter().any(|later| later.plan.creates && later.plan.target.name == key.parent)
        };
        let ahead = table.foreign_keys.extract_if(.., is_ahead).filter(|_| dialect.adds_foreign_keys());
        additions.extend(
            ahead.map(|key| format!("alter table {} add {}", dialect.table(&key.child), dialect.foreign_key(&key))),
        );
        tables.push(table);
    }
    (tables, additions)
}

struct JobHooks<'a> {
    cx: &'a mut Context,
    plans: Vec<&'a Plan>,
    tallies: Vec<&'a mut Tally>,
    logic: Vec<[Logic<'a>; 3]>,
    /// By table and key, the changes that failed since the last attempt began.
    rejected: &'a RefCell<HashSet<(usize, Vec<u8>)>>,
}

impl Hooks for JobHooks<'_> {
    fn run_logic(&mut self, timing: Timing, place: &Place) -> Result<()> {
        self.logic[place.table][place.operation as usize].run(
            self.cx,
            timing,
            self.plans[place.table],
            place.operation,
            (place.batch, place.row),
        )
    }

    fn reject(&mut self, place: &Place, error: Error) -> Result<()> {
        let is_new = self.rejected.borrow_mut().insert((place.table, place.batch.columns[0].bytes(place.row).to_vec()));
        if is_new || error.kind() != ErrorKind::Row {
            self.tallies[place.table].reject(self.plans[place.table], place.operation, place.batch, place.row, error)
        } else {
            Ok(())
        }
    }
}

impl Leg {
    /// After inserts. `table` is the target as it now is.
    pub(super) fn advance_sequences(&self, table: &Table) -> Result<()> {
        let mut numbered =
            self.plan.written(Operation::Insert).into_iter().filter(|(column, _)| table.fields[*column].automatic);
        numbered.try_for_each(|(column, _)| self.target.database().link()?.advance_sequence(table, column))
    }
}

impl Job<'_> {
    /// Returns each target as it now is.
    pub(super) fn define_targets(&mut self, target: &Located, range: Range<usize>) -> Result<Vec<Table>> {
        let (database, dialect, legs) = (target.database(), target.database().dialect(), &self.legs[range]);
        self.transactions.begin(database, Access::Write)?;
        let is_changed = |leg: &Leg| leg.plan.creates || !leg.plan.added.is_empty();
        let commits = dialect.commits_on_ddl() && legs.iter().any(is_changed);
        if commits && !self.transactions.owns(database) {
            return Err(ddl_would_commit());
        }
        let (tables, additions) = definitions(legs, dialect);
        tables.iter().try_for_each(|table| {
            database.link()?.create(table).map_err(|error| error.context(format!("cannot create {}", table.name)))
        })?;
        additions.iter().try_for_each(|sql| database.link()?.execute(sql, &[]))?;
        for plan in legs.iter().map(|leg| &leg.plan).filter(|plan| !plan.creates) {
            plan.added
                .iter()
                .try_for_each(|column| database.link()?.add_column(&plan.target.name, &plan.target.fields[*column]))?;
        }
        if commits && legs.iter().any(|leg| !leg.plan.creates) {
            return Err(failure!("the target's tables keep changing").of_kind(ErrorKind::Replan));
        } else if commits {
            self.watch_created(legs)?;
            database.link()?.begin(Access::Write)?;
        }
        let describe = |leg: &Leg| {
            if is_changed(leg) && !target.is_file() { leg.target.table() } else { Ok(leg.plan.target.clone()) }
        };
        legs.iter().map(describe).collect()
    }

    /// Leaves in each leg the changes that were made or, if nothing may be written, would be.
    pub(super) fn write(&mut self, target: &Located, range: Range<usize>) -> Result<()> {
        let (database, writes) = (target.database(), self.writes(target));
        let outlet = self.outlet.clone().or(database.driver.web().map(|_| target.clone()));
        if let Some(outlet) = outlet.filter(|_| writes) {
            return self.write_through(&outlet, range.start);
        }
        self.legs[range.clone()].iter_mut().filter(|leg| leg.plan.creates).try_for_each(settle_key)?;
        let targets = if writes { self.define_targets(target, range.clone())? } else { Vec::new() };
        let quotas: Vec<Quotas> =
            self.legs[range.clone()].iter().map(|leg| leg.plan.quotas(leg.tally.target_rows)).collect();

        let runs_logic = writes && !self.cx.dry_run;
        let (rejected, mut tables) = (RefCell::default(), Vec::new());
        let mut hooks =
            JobHooks { cx: self.cx, plans: Vec::new(), tallies: Vec::new(), logic: Vec::new(), rejected: &rejected };
        for Leg { plan, tally, changes, .. } in &mut self.legs[range.clone()] {
            let (plan, mut logic) = (&*plan, <[Logic; 3]>::default());
            for (index, action) in
                plan.statement.actions.iter().enumerate().filter(|(index, _)| runs_logic && !changes[*index].is_empty())
            {
                logic[index] = Logic::compile(hooks.cx, action.as_ref().map_or(&[], |action| &action.logic))?;
            }
            tables.push(Changes { plan, rows: changes.clone() });
            hooks.plans.push(plan);
            hooks.tallies.push(tally);
            hooks.logic.push(logic);
        }
        let without_rejected = |tables: &mut [Changes]| {
            let rejected = rejected.borrow();
            for (index, rows) in tables
                .iter_mut()
                .enumerate()
                .filter(|_| !rejected.is_empty())
                .flat_map(|(index, table)| table.rows.iter_mut().map(move |rows| (index, rows)))
            {
                *rows =
                    rows.filter(|batch, row, _| !rejected.contains(&(index, batch.columns[0].bytes(row).to_vec())))?;
            }
            Ok::<_, Error>(())
        };

        let (mut release, mut is_first) = (Release::Wanted, true);
        let (made, deferred, inserted) = loop {
            let (mut chosen, deferred): (Vec<_>, Vec<[Spool; 3]>) =
                within_limits(&tables, &quotas)?.into_iter().unzip();
            if database.driver.exists() && !self.sync.compare && !target.is_bypassed {
                check_cascades(&mut *database.link()?, &chosen)?;
            }
            if !writes {
                break (chosen, deferred, Vec::new());
            }
            let steps = order(database, &chosen, release)?;
            self.meter.start("writing", &target.label(), Some(steps.iter().map(|step| step.rows.rows()).sum()));
            // Leaving a row out may free a place under a limit, strand a temporary value or let a delete cascade.
            let is_entangled = deferred.iter().flatten().any(|rows| !rows.is_empty())
                || steps.iter().any(|step| step.is_auxiliary)
                || (steps.iter().any(|step| step.operation == Operation::Delete)
                    && targets.iter().any(|table| !table.foreign_keys.is_empty()));
            let (is_tolerant, inserted, before) =
                (self.allowance.limit > 0, vec![Vec::new(); chosen.len()], rejected.borrow().len());
            let mut writer = Writer {
                database,
                tables: &chosen,
                targets: &targets,
                hooks: &mut hooks,
                meter: &self.meter,
                is_tolerant,
                release,
                retry_with: None,
                inserted,
            };
            let again = || Err(failure!("rows were rejected").of_kind(ErrorKind::Row));
            let at_one_go = std::mem::take(&mut is_first) && writer.may_run_at_one_go(&steps)?;
            let outcome = writer.attempt(|writer| {
                if at_one_go { writer.run_at_one_go(&steps) } else { writer.run(&steps) }?;
                if is_entangled && rejected.borrow().len() > before { again() } else { Ok(()) }
            })?;
            let (retry_with, inserted) = (writer.retry_with, writer.inserted);
            match outcome {
                Ok(()) => break without_rejected(&mut chosen).map(|()| (chosen, deferred, inserted))?,
                Err(_) if at_one_go => {}
                Err(error) if retry_with.is_none() && rejected.borrow().len() == before => return Err(error),
                Err(_) => release = retry_with.unwrap_or(release),
            }
            without_rejected(&mut tables)?;
        };

        let (made, mut inserted): (Vec<_>, _) =
            (made.into_iter().map(|changes| changes.rows).collect(), inserted.into_iter());
        for ((index, leg), (made, deferred)) in
            self.legs[range].iter_mut().enumerate().zip(made.into_iter().zip(deferred))
        {
            (leg.changes, leg.inserted) = (made, inserted.next().unwrap_or_default());
            deferred.iter().try_for_each(|rows| leg.tally.defer(&leg.plan, rows))?;
            if let Some(table) = targets.get(index).filter(|_| !leg.changes[Operation::Insert as usize].is_empty()) {
                leg.advance_sequences(table)?;
            }
        }
        Ok(())
    }
}
