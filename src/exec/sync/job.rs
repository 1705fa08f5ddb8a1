//! One run of one statement: its transactions, its legs and its memory.

use super::leg::Leg;
use super::partners::Pairs;
use super::report;
use super::rules::empty_source;
use super::tally::Allowance;
use crate::apply::parents_first;
use crate::backend::{Access, Transactions};
use crate::exec::catalog::{Connection, Located, OWN};
use crate::exec::output::Rows;
use crate::exec::source::Source;
use crate::exec::{Context, listings, plain};
use crate::model::{ErrorKind, Operation, Result, Scalar, TableKind, TableName, bail, failure, time};
use crate::plan::{check_clauses, check_table_names, count, narrow};
use crate::state::tables::{BASELINE, IDS, SYNCS};
use crate::state::{Memory, Store};
use crate::syntax::Sql;
use crate::syntax::ast::{self, Sync};

pub(super) struct Job<'a> {
    pub cx: &'a mut Context,
    pub sync: &'a Sync,
    pub name: Option<String>,
    pub mandate: Option<String>,
    pub started: i64,
    /// Set once a presumption about the source's types has proved wrong.
    pub is_cautious: bool,
    pub transactions: Transactions,
    pub allowance: Allowance,
    pub legs: Vec<Leg>,
    /// Under a named `match by`.
    pub pairs: Option<Pairs>,
}

pub fn run(cx: &mut Context, sync: &Sync) -> Result<Rows> {
    check_clauses(sync)?;
    let clauses = &sync.clauses;
    let mandate = cx.mandate_of(&sync.source)?.or(cx.mandate_of(&sync.target)?);
    let name = clauses.name.as_ref().map(|name| name.resolve(cx)).transpose()?;
    let allowed_errors = clauses.allowed_errors.as_ref().map_or(Ok(0), |errors| count(errors, 0, cx))?;
    let locals = mandate.iter().map(|mandate| ("mandate".into(), Scalar::new(mandate.as_str()))).collect();
    cx.with_locals(locals, |cx| {
        let (transactions, allowance) = (Transactions::default(), Allowance::default());
        let mut job = Job {
            cx,
            sync,
            name,
            mandate,
            started: time::now(),
            is_cautious: false,
            transactions,
            allowance,
            legs: Vec::new(),
            pairs: None,
        };
        let mut outcome = Err(failure!("not run").of_kind(ErrorKind::Replan));
        // Once for a wrong presumption, and once for tables that had to be created outside the transaction.
        for _ in 0..3 {
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Replan) {
                (job.legs, job.allowance) = (Vec::new(), Allowance::new(allowed_errors));
                outcome = if sync.both_ways { job.both_ways() } else { job.one_way() };
                (job.transactions, job.is_cautious) = (Transactions::default(), true);
            }
        }
        report::record(&mut job, outcome.as_ref().err());
        outcome
    })
}

impl Job<'_> {
    pub fn is_many(&self) -> bool {
        matches!(self.sync.source.kind, ast::TableKind::All { .. })
    }

    pub fn writes(&self, target: &Located) -> bool {
        !self.sync.compare && !self.sync.explain && self.cx.may_write(target.database())
    }

    /// Whether the statement keeps something beside its target's rows.
    pub fn remembers(&self) -> bool {
        self.name.is_some() && (self.sync.both_ways || self.sync.clauses.match_by.is_some())
    }

    /// Starts the transaction in which a target is read and written. A missing file is not created yet.
    pub fn begin(&mut self, target: &Located) -> Result<()> {
        let (database, writes) = (target.database(), self.writes(target));
        if writes {
            self.cx.enlist(&target.connection)?;
        }
        if writes && self.remembers() && database.dialect().commits_on_ddl() {
            let mut store = Store::open(database.clone())?;
            [&SYNCS, if self.sync.both_ways { &BASELINE } else { &IDS }]
                .into_iter()
                .try_for_each(|table| store.ensure(table).map(drop))?;
        }
        if database.driver.exists() {
            self.transactions.begin(database, if writes { Access::Write } else { Access::Read })?;
            if let Some(name) = self.name.as_ref().filter(|_| writes) {
                database.link()?.claim(Memory::new(name, self.mandate.clone(), TableName::default()).id)?;
            }
        }
        Ok(())
    }

    /// What the sync remembers of a leg's target. It starts afresh if that has to be created.
    pub fn memory(&self, leg: &Leg, store: &mut Store) -> Result<(Memory, bool)> {
        let key = leg.plan.key.iter().map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>().join(", ");
        let target = match leg.target.is_file() {
            true => TableName::new(leg.target.database().driver.identity()),
            false => leg.target.name.clone(),
        };
        let fresh = Memory {
            key_columns: Some(key),
            ..Memory::new(self.name.as_deref().unwrap_or(""), self.mandate.clone(), target)
        };
        match fresh.stored(store)?.filter(|_| !leg.plan.creates) {
            Some(stored) if stored.key_columns != fresh.key_columns => Err(failure!(
                "the sync {} was last identified by {}",
                fresh.name,
                stored.key_columns.unwrap_or_default()
            )
            .with_hint(format!("to start afresh with another key: reset sync {} all", fresh.name))),
            Some(stored) => Ok((stored, true)),
            None => Ok((fresh, false)),
        }
    }

    fn one_way(&mut self) -> Result<Rows> {
        let sync = self.sync;
        let target = self.cx.locate(&sync.target)?;
        self.begin(&target).map_err(|error| error.at(&sync.target.sql.span))?;
        let mut legs = if self.is_many() {
            self.open_all(&target)?
        } else {
            let source = self.cx.open(&sync.source, !sync.explain)?;
            source.database().into_iter().try_for_each(|database| self.transactions.begin(database, Access::Read))?;
            vec![self.open_leg(sync.clone(), source, target.clone())?]
        };
        if sync.explain {
            return report::explain(self, &mut legs);
        }
        for mut leg in legs {
            self.cx.warnings.append(&mut leg.plan.warnings);
            let outcome = self.pair(&mut leg).and_then(|difference| self.apply_rules(&mut leg, difference));
            let outcome = outcome.map_err(|error| {
                if self.is_many() && !error.message().contains(&leg.tally.label) {
                    error.context(&leg.tally.label)
                } else {
                    error
                }
            });
            self.legs.push(leg);
            outcome?;
        }
        let deletes = self.legs.iter().find(|leg| {
            !leg.changes[Operation::Delete as usize].is_empty() && !leg.plan.statement.clauses.allow_empty_source
        });
        if let Some(leg) = deletes.filter(|_| !sync.compare && self.legs.iter().all(|leg| leg.tally.source_rows == 0)) {
            return Err(empty_source(&leg.tally.label));
        }
        let legs = 0..self.legs.len();
        self.check_limits()?;
        if self.writes(&target) {
            self.transactions.end_reading();
        }
        self.write(&target, legs)?;
        if self.writes(&target) {
            self.save_pairs()?;
            self.transactions.commit(target.database())?;
        }
        report::result(self)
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
            legs.push(
                self.open_leg(statement, Source::of_table(source.database(), table), at(target))
                    .map_err(|error| error.context(name))?,
            );
        }
        super::write::inherit_foreign_keys(&mut legs);
        let order = parents_first(&legs.iter().map(|leg| &leg.plan.target).collect::<Vec<_>>());
        let mut legs: Vec<_> = legs.into_iter().map(Some).collect();
        Ok(order.into_iter().filter_map(|index| legs[index].take()).collect())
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

/// No sync keeps marks yet, so only `reset sync … all` has anything to forget.
pub fn reset(cx: &mut Context, name: &Sql, everything: bool) -> Result<()> {
    if !everything {
        bail!("this version of syncql keeps no marks; \"reset sync … all\" forgets pairs and baselines");
    }
    let (wanted, mut found) = (name.resolve(cx)?, false);
    let home = Connection::new(OWN, cx.home()?.database.driver.clone());
    for connection in listings::with_state(cx).into_iter().chain([home]) {
        let mut store = Store::open(connection.database.clone())?;
        for memory in
            Memory::all(&mut store)?.iter().filter(|memory| memory.name.to_lowercase() == wanted.to_lowercase())
        {
            found = true;
            if cx.may_write(&connection.database) {
                cx.enlist(&connection)?;
                connection.database.within(Access::Write, || memory.forget(&mut store))?;
            } else {
                plain::skip(cx)?;
            }
        }
    }
    cx.warnings.extend((!found).then(|| format!("no attached connection remembers a sync \"{wanted}\"")));
    Ok(())
}
