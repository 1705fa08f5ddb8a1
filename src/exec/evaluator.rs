//! Evaluates a sync's expressions on batches of rows, in the query engine.

use std::sync::Arc;

use super::Context;
use super::query::Host;
use crate::backend::duckdb::{Duckdb, DuckdbLink, Engine, Published};
use crate::backend::{Dialect, Link};
use crate::convert::Conversion;
use crate::model::{Batch, Column, Error, ErrorKind, Field, Result, Type, Value, failure};
use crate::spill::Spool;
use crate::syntax::Sql;

/// The rows that the expressions see, and the column that numbers them.
pub(super) const INPUT: &str = "syncql_input";
pub(super) const ROW: &str = "syncql_row";
/// Each call of the engine has a fixed cost, so this much is evaluated at once.
pub(super) const BYTES_AT_ONCE: usize = 12 * Batch::TARGET_BYTES;

/// The values of the expressions for a batch. Those of a row that failed mean nothing.
#[derive(Default)]
pub(super) struct Evaluated {
    pub values: Batch,
    pub failures: Vec<(usize, Error)>,
}

pub(super) struct Evaluator {
    link: DuckdbLink,
    engine: Engine,
    /// To the engine's types, under the names that the expressions use.
    inputs: Vec<Conversion>,
    sql: String,
    outputs: Vec<Field>,
    /// Whether an input that defies its type means that the type was presumed wrongly.
    pub is_presuming: bool,
    _subqueries: Vec<Arc<Published>>,
}

/// An expression with `source.x` and `target.x` replaced by the names that `rename` gives them; true is the source.
pub(super) fn with_plain_names(expression: &Sql, rename: &dyn Fn(bool, &str) -> Result<String>) -> Result<String> {
    let tokens = expression.tokens();
    if let Some(window) = (0..tokens.len())
        .find(|i| tokens.is(*i, "over") && tokens.is_symbol(i.wrapping_sub(1), ')') && !tokens.has("select"))
    {
        return Err(failure!("an expression sees one row, so it cannot have a window")
            .with_hint("use it in a query as the source")
            .at(&tokens.part(window..window + 1).span));
    }
    let is_side = |i: &usize| {
        tokens.is(*i, "source target") && tokens.is_symbol(i + 1, '.') && !tokens.is_symbol(i.wrapping_sub(1), '.')
    };
    let mut text = expression.text.clone();
    for (i, column) in (0..tokens.len()).rev().filter(is_side).filter_map(|i| Some((i, tokens.name(i + 2)?))) {
        let name = rename(tokens.is(i, "source"), &column).map_err(|error| error.at(&tokens.part(i..i + 3).span))?;
        text.replace_range(tokens.bytes(i..i + 3), &Duckdb.quote(&name));
    }
    Ok(format!("({text}\n)"))
}

impl Evaluator {
    /// `select` lists the expressions. `from` is [`INPUT`], or a subquery of it that keeps [`ROW`].
    pub fn new(cx: &mut Context, inputs: Vec<Conversion>, select: &[String], from: &str, loads: bool) -> Result<Self> {
        let text = Sql { text: format!("select {ROW}, {} from {from}", select.join(", ")), span: 0..0 };
        // The engine turns a subquery or a long `in` list into a join, which need not keep the rows in order.
        let tokens = text.tokens();
        let may_reorder = tokens.has("in exists any target_id")
            || (0..tokens.len()).filter(|i| tokens.is(*i, "select from")).count() > if from == INPUT { 2 } else { 4 };
        let (prepared, engine) =
            (cx.prepare(&text, None, Host::Apart, loads).map_err(Error::unplaced)?, cx.environment.engine.clone());
        let sql = prepared.sql + if may_reorder { " order by 1" } else { "" };
        let mut evaluator = Self {
            link: engine.link()?,
            engine,
            inputs,
            sql,
            outputs: Vec::new(),
            is_presuming: false,
            _subqueries: prepared.inputs,
        };
        let (sql, _rows) = evaluator.over(Spool::default());
        evaluator.outputs = evaluator.link.query_fields(&sql, &[])?;
        // In one transaction, `now()` is the same for every row.
        evaluator.link.execute("begin", &[])?;
        Ok(evaluator)
    }

    pub fn fields(&self) -> &[Field] {
        &self.outputs[1..]
    }

    pub fn input_types(&self) -> Vec<String> {
        self.inputs.iter().map(|input| input.target().type_name()).collect()
    }

    fn over(&self, rows: Spool) -> (String, Published) {
        let fields = self
            .inputs
            .iter()
            .map(|input| input.target().clone())
            .chain([Duckdb.adopt(&Field::new(ROW, Type::BIGINT), 0)]);
        let published = self.engine.publish(fields.collect(), rows);
        (format!("with {INPUT} as not materialized {} {}", published.sql(), self.sql), published)
    }

    /// Each batch has the input columns. No more failed rows are told apart than `tolerance` and one.
    pub fn evaluate(&mut self, batches: &[Batch], tolerance: usize) -> Result<Vec<Evaluated>> {
        let (mut results, mut converted) = (Vec::new(), Vec::new());
        for batch in batches {
            let mut failures = Vec::new();
            let columns = self
                .inputs
                .iter()
                .zip(&batch.columns)
                .map(|(input, column)| input.apply(column, |row, error| failures.push((row, error))));
            converted.push(Batch { columns: columns.collect(), rows: batch.rows });
            if let Some((_, error)) = failures.first().filter(|_| self.is_presuming) {
                return Err(error.clone().of_kind(ErrorKind::Replan));
            }
            results.push(Evaluated { failures, ..Evaluated::default() });
        }
        let mut tolerance = tolerance.saturating_add(1);
        match self.run(&converted) {
            Ok(all) => results.iter_mut().zip(all).for_each(|(result, values)| result.values = values),
            Err(error) if error.kind() != ErrorKind::Row => return Err(error),
            Err(_) => {
                for (result, batch) in results.iter_mut().zip(&converted) {
                    result.values = self.bisect(batch, 0, &mut result.failures, &mut tolerance)?;
                }
            }
        }
        Ok(results)
    }

    fn bisect(
        &mut self,
        batch: &Batch,
        start: usize,
        failures: &mut Vec<(usize, Error)>,
        tolerance: &mut usize,
    ) -> Result<Batch> {
        let error = match self.run(std::slice::from_ref(batch)) {
            Ok(mut values) => return Ok(values.remove(0)),
            Err(error) if error.kind() != ErrorKind::Row => return Err(error),
            Err(error) => error,
        };
        if batch.rows == 1 || *tolerance == 0 {
            *tolerance = tolerance.saturating_sub(1);
            failures.extend((start..start + batch.rows).map(|row| (row, error.clone())));
            return Ok(Batch::nulls(self.fields().len(), batch.rows));
        }
        let half = batch.rows / 2;
        let first = self.bisect(&batch.slice(0..half), start, failures, tolerance)?;
        Ok(Batch::concat(&[first, self.bisect(&batch.slice(half..batch.rows), start + half, failures, tolerance)?]))
    }

    fn run(&mut self, batches: &[Batch]) -> Result<Vec<Batch>> {
        let mut total = 0;
        let number = |batch: &Batch| {
            total += batch.rows;
            Ok(batch.clone().with(Column::of_fixed((total - batch.rows..total).map(Value::from))))
        };
        let (sql, _rows) = self.over(Spool::collect(batches.iter().map(number))?);
        let not_one_value = || failure!("an expression has to give one value for each row");
        let (mut chunks, mut seen) = (Vec::new(), 0);
        let outcome = self.link.query_as(&sql, &[], &self.outputs, &mut |chunk| {
            let is_aligned =
                chunk.columns[0].iter().zip(seen..).all(|(number, expected)| number == Value::from(expected));
            seen += chunk.rows;
            chunks.push(chunk.project(1..chunk.columns.len()));
            if is_aligned { Ok(()) } else { Err(not_one_value()) }
        });
        if outcome.is_err() {
            self.link.execute("rollback; begin", &[])?;
        }
        outcome.and(if seen == total { Ok(()) } else { Err(not_one_value()) })?;
        let (all, mut start) = (Spool::collect(chunks.into_iter().map(Ok))?, 0);
        let values_of = |batch: &Batch| {
            start += batch.rows;
            all.slice(start - batch.rows..start).to_batch()
        };
        batches.iter().map(values_of).collect()
    }
}

/// Adds to the engine's complaint about an unknown name the column that was probably meant.
pub(super) fn explain_unknown<'a>(error: Error, columns: impl IntoIterator<Item = &'a str>) -> Error {
    match error.message().strip_prefix("Referenced column \"").and_then(|rest| rest.split('"').next()) {
        Some(name) => failure!("there is no column \"{name}\"").suggesting(name, columns),
        None => error,
    }
}
