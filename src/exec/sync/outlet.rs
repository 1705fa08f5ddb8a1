//! Writes changes one row at a time: to a web service, or to the table that `apply to` names.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::job::Job;
use super::leg::Leg;
use super::logic::Logic;
use crate::apply::{Changes, within_limits};
use crate::backend::web::{Request, WebDriver};
use crate::backend::{Access, Write};
use crate::convert::Conversion;
use crate::diff::is_marked;
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::model::{
    Batch, Column, Error, ErrorKind, Field, Operation, Result, Scalar, Table, Type, Value, bail, failure, joined, json,
};
use crate::plan::{Pairing, Plan};
use crate::spill::{Spool, SpoolWriter};
use crate::syntax::ast::Timing;

/// A unique value is freed before it is taken.
const ORDER: [Operation; 3] = [Operation::Delete, Operation::Update, Operation::Insert];

/// What became of a row: None if it was not sent, else the key that an insert got.
type Outcome = Option<Result<Vec<Scalar>>>;

struct Outlet<'a> {
    located: &'a Located,
    /// None for a web service.
    table: Option<Table>,
    plan: &'a Plan,
    /// The target's columns that find a row there.
    address: Vec<usize>,
    returns_keys: bool,
}

impl<'a> Outlet<'a> {
    fn new(located: &'a Located, leg: &'a Leg) -> Result<Self> {
        let (plan, web) = (&leg.plan, located.database().driver.web());
        let table = web.is_none().then(|| located.table()).transpose()?;
        let address =
            web.map_or(plan.stable_address().into(), |web| Vec::from_iter(plan.target.position(&web.options.id)));
        if let Some(web) = web.filter(|_| address.is_empty() && leg.changes[1..].iter().any(|rows| !rows.is_empty())) {
            return Err(failure!(
                "{} has no column \"{}\" by which to address its rows",
                leg.tally.label,
                web.options.id
            )
            .with_hint("name the service's key: (id = '…')"));
        }
        let clauses = &plan.statement.clauses;
        let returns_keys = plan.pairing == Pairing::Partner && (clauses.name.is_some() || clauses.keeps_images());
        if web.is_some() && returns_keys && address != plan.identity {
            bail!("the service's id is not the primary key of {}, so new rows could not be paired", leg.tally.label);
        }
        Ok(Self { located, table, plan, address, returns_keys })
    }

    /// The columns that a change gives a value, with those values.
    fn values<'b>(&self, operation: Operation, batch: &'b Batch, row: usize) -> Vec<(usize, Value<'b>)> {
        let (plan, is_insert) = (self.plan, operation == Operation::Insert);
        let differs = |(column, place): &(usize, usize)| {
            is_insert
                || plan.old_place(*column).is_none_or(|old| !batch.columns[*place].same(row, &batch.columns[old], row))
        };
        let mut values: Vec<_> = plan
            .written(operation)
            .into_iter()
            .filter(differs)
            .map(|(column, place)| (column, batch.get(row, place)))
            .collect();
        let mark = plan.mark.as_ref().filter(|mark| {
            operation == Operation::Update && mark.resets && values.iter().all(|(own, _)| *own != mark.column)
        });
        let returns = mark.filter(|mark| {
            plan.old_place(mark.column).is_some_and(|old| is_marked(&batch.columns[old], row, mark.constant.as_ref()))
        });
        values.extend(returns.map(|mark| (mark.column, Value::Null)));
        values
    }

    fn send(&self, operation: Operation, batch: &Batch, row: usize) -> Result<Vec<Scalar>> {
        let (plan, values) = (self.plan, self.values(operation, batch, row));
        let write = if operation == Operation::Delete && plan.mark.is_some() { Operation::Update } else { operation };
        if !plan.action(operation).is_some_and(|action| action.writes)
            || (write == Operation::Update && values.is_empty())
        {
            return Ok(Vec::new());
        }
        let old = |column: usize| {
            plan.spelled_place(column)
                .filter(|_| write != Operation::Insert)
                .map(|place| (column, batch.get(row, place)))
        };
        match (self.located.database().driver.web(), &self.table) {
            (Some(web), _) => self.request(web, write, values, &old),
            (_, Some(table)) => {
                self.write(table, write, values, self.address.iter().filter_map(|column| old(*column)).collect())
            }
            _ => unreachable!("what is no service has a table"),
        }
    }

    fn request<'b>(
        &self,
        web: &WebDriver,
        operation: Operation,
        mut values: Vec<(usize, Value<'b>)>,
        old: &dyn Fn(usize) -> Option<(usize, Value<'b>)>,
    ) -> Result<Vec<Scalar>> {
        let fields = &self.plan.target.fields;
        if web.options.puts && operation == Operation::Update {
            let kept =
                self.plan.target.visible().filter(|column| values.iter().all(|(own, _)| own != column)).filter_map(old);
            values.extend(kept.collect::<Vec<_>>());
            values.sort_by_key(|(column, _)| *column);
        }
        // SQLite has no values of these types, so the column has to say what they are.
        let members = values.iter().map(|&(column, value)| match (&fields[column].ty, value) {
            (Type::Bool, Value::Int(flag @ (0 | 1))) => (fields[column].name.as_str(), Value::Bool(flag == 1)),
            (Type::Json, Value::Text(text)) if fields[column].storage.notation().is_none() => {
                (fields[column].name.as_str(), Value::Json(text))
            }
            _ => (fields[column].name.as_str(), value),
        });
        let body = if operation == Operation::Delete { String::new() } else { json::object(members) };
        let id = Scalar::new(self.address.first().and_then(|column| old(*column)).map(|(_, id)| id));
        let given = web.send(&Request { operation, id, body })?;
        if given.get().is_null() && operation == Operation::Insert && self.returns_keys {
            bail!("the service took the row, but did not say which \"{}\" it gave it", web.options.id);
        }
        Ok(vec![given])
    }

    fn write(
        &self,
        table: &Table,
        operation: Operation,
        values: Vec<(usize, Value)>,
        address: Vec<(usize, Value)>,
    ) -> Result<Vec<Scalar>> {
        let position = |column: usize| {
            let name = &self.plan.target.fields[column].name;
            table.position(name).ok_or_else(|| failure!("{} has no column \"{name}\"", self.located.label()))
        };
        let (mut columns, mut row) = (Vec::new(), Batch { columns: Vec::new(), rows: 1 });
        for (column, value) in values.iter().chain(&address) {
            let (own, from): (_, &Field) = (position(*column)?, &self.plan.target.fields[*column]);
            row.columns
                .push(Conversion::new(from, &table.fields[own]).apply_all(&Arc::new(Column::repeat(*value, 1)))?);
            columns.push(own);
        }
        let (columns, address) = columns.split_at(values.len());
        let table =
            Table { address: if table.is_unique(address) { address.into() } else { Vec::new() }, ..table.clone() };
        let (write, row) = (Write { table: &table, operation, columns, defaults: &[], address }, Spool::of(row)?);
        let mut link = self.located.database().link()?;
        link.savepoint(usize::MAX)?;
        let outcome = match operation == Operation::Insert && self.returns_keys {
            true => link.insert_returning(
                &write,
                &row,
                &self.plan.identity.iter().map(|column| position(*column)).collect::<Result<Vec<_>>>()?,
            ),
            false => link.write_all(&write, &row).map(|()| Spool::default()),
        };
        link.end_savepoint(usize::MAX, outcome.is_ok())?;
        Ok(outcome?.to_batch()?.row(0).map(Scalar::new).collect())
    }

    /// Sends no more once more than `tolerance` rows have failed.
    fn send_all(&self, operation: Operation, batch: &Batch, (parallel, tolerance): (usize, usize)) -> Vec<Outcome> {
        let (next, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            let rows = std::iter::from_fn(|| {
                (failures.load(Ordering::SeqCst) <= tolerance).then(|| next.fetch_add(1, Ordering::SeqCst))
            });
            let send = |row| {
                (
                    row,
                    self.send(operation, batch, row)
                        .inspect_err(|error| _ = failures.fetch_add(weight(error), Ordering::SeqCst)),
                )
            };
            rows.take_while(|row| *row < batch.rows).map(send).collect::<Vec<_>>()
        };
        let mut outcomes = vec![None; batch.rows];
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..parallel.min(batch.rows)).map(|_| scope.spawn(work)).collect();
            for (row, outcome) in threads.into_iter().flat_map(|thread| joined(thread.join())) {
                outcomes[row] = Some(outcome);
            }
        });
        outcomes
    }

    fn send_with_logic(
        &self,
        cx: &mut Context,
        logic: &Logic,
        operation: Operation,
        batch: &Batch,
        tolerance: usize,
    ) -> Vec<Outcome> {
        let mut failures = 0;
        let send = |row| {
            let mut run = |timing| logic.run(cx, timing, self.plan, operation, (batch, row));
            let sent = (failures <= tolerance).then(|| {
                let key = run(Timing::Before)
                    .and_then(|()| run(Timing::Instead))
                    .and_then(|()| self.send(operation, batch, row))?;
                run(Timing::After)
                    .map(|()| key)
                    .map_err(|error| error.context("after the row was written").of_kind(ErrorKind::Failed))
            });
            failures += sent.iter().filter_map(|sent| sent.as_ref().err()).map(weight).sum::<usize>();
            sent
        };
        (0..batch.rows).map(send).collect()
    }
}

/// An error that is not one row's exceeds any allowance.
fn weight(error: &Error) -> usize {
    if error.kind() == ErrorKind::Row { 1 } else { u32::MAX as usize }
}

impl Job<'_> {
    /// A service keeps what it has taken. So after a failure the rest is deferred and the error is put off, until
    /// the state says what was written.
    pub(super) fn write_through(&mut self, located: &Located, index: usize) -> Result<()> {
        let (database, is_web) = (located.database(), located.database().driver.web().is_some());
        let mut tally = std::mem::take(&mut self.legs[index].tally);
        let leg = &self.legs[index];
        let plan = &leg.plan;
        let limited = within_limits(&[Changes { plan, rows: leg.changes.clone() }], &[plan.quotas(tally.target_rows)])?;
        let (chosen, deferred) = &limited[0];
        self.announce_inserts(leg, chosen.of(Operation::Insert))?;
        // What was known of the home store's tables may no longer hold.
        self.store = None;
        self.transactions.begin(database, Access::Write)?;
        let outlet = Outlet::new(located, leg)?;
        deferred.iter().try_for_each(|rows| tally.defer(plan, rows))?;
        let [mut inserted, mut failed_inserts] = <[SpoolWriter; 2]>::default();
        let (mut made, mut failure) = (<[SpoolWriter; 3]>::default(), self.failure.take());
        for operation in ORDER.into_iter().filter(|operation| !chosen.of(*operation).is_empty()) {
            let blocks = plan.statement.action(operation).map_or(&[][..], |action| &action.logic);
            let logic =
                Logic::compile(self.cx, blocks).map_err(|error| _ = failure.get_or_insert(error)).unwrap_or_default();
            for batch in chosen.of(operation).batches() {
                let (batch, tolerance) = (batch?, tally.allowance.left().min(u32::MAX as usize - 1));
                let outcomes = match () {
                    () if failure.is_some() => vec![None; batch.rows],
                    () if blocks.is_empty() => {
                        outlet.send_all(operation, &batch, (if is_web { self.parallel } else { 1 }, tolerance))
                    }
                    () => outlet.send_with_logic(self.cx, &logic, operation, &batch, tolerance),
                };
                if operation == Operation::Insert {
                    failed_inserts.push(batch.filter(|row| matches!(outcomes[row], Some(Err(_)))))?;
                }
                let (mut done, mut left) = (Vec::new(), Vec::new());
                for (row, outcome) in outcomes.into_iter().enumerate() {
                    match outcome.map(|sent| sent.map_err(|error| tally.reject(plan, operation, &batch, row, error))) {
                        Some(Ok(key)) if operation == Operation::Insert && outlet.returns_keys && !key.is_empty() => {
                            inserted.push_row(
                                &batch
                                    .row(row)
                                    .take(plan.new_width())
                                    .chain(key.iter().map(Scalar::get))
                                    .collect::<Vec<_>>(),
                            )?;
                            done.push(row);
                        }
                        Some(Ok(_)) => done.push(row),
                        Some(Err(Ok(()))) => {}
                        Some(Err(Err(error))) => {
                            failure.get_or_insert(error);
                            left.push(row);
                        }
                        None => left.push(row),
                    }
                }
                made[operation as usize].push(batch.take(&done))?;
                tally.defer(plan, &Spool::of(batch.take(&left))?)?;
            }
        }
        let ([inserts, updates, deletes], leg) = (made.map(SpoolWriter::finish), &mut self.legs[index]);
        (leg.changes, leg.inserted, leg.tally) = ([inserts?, updates?, deletes?], vec![inserted.finish()?], tally);
        leg.pairs.failed = failed_inserts.finish()?;
        if !is_web {
            return failure.map_or_else(|| self.transactions.commit(database), Err);
        }
        // The collection is no longer as it was read.
        if leg.target.database().driver.web().is_some() {
            leg.target.connection.database = leg.target.database().fork();
        }
        let [inserts, updates, deletes] = leg.changes.each_ref().map(Spool::rows);
        self.failure = failure.map(|error| {
            let written = format!(
                "{} rows were written, and stay: {inserts} inserted, {updates} updated, {deletes} deleted",
                inserts + updates + deletes
            );
            Error::new(format!("{error}; {written}")).of_kind(error.kind())
        });
        // Ctrl-C has had its effect, and must not keep the state from being stored.
        if self.failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Interrupted) {
            self.cx.cancel().reset();
        }
        Ok(())
    }
}
