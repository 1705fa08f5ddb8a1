//! `map`, `where` and `deleted when`: the expressions on a source row.

use std::sync::Arc;

use super::tracking::Tracker;
use crate::backend::Dialect;
use crate::backend::duckdb::Duckdb;
use crate::exec::Context;
use crate::exec::evaluator::{Evaluator, INPUT, ROW, explain_unknown, with_plain_names};
use crate::exec::settle::{Settling, into_engine, unread};
use crate::exec::source::Source;
use crate::model::{Batch, Column, Error, Field, Result, Table, Type, Value, failure};
use crate::plan::{Plan, find_column};
use crate::syntax::Sql;
use crate::syntax::ast::{Sync, TableKind};
use crate::syntax::without_placeholders;

pub(super) struct Transform {
    /// The source after `map`: its own columns, then the new ones.
    pub row: Table,
    /// For each assignment of `map`, the column of `row` that it gives.
    pub mapped: Vec<usize>,
    /// The source columns that the expressions read.
    inputs: Vec<usize>,
    evaluator: Option<Evaluator>,
    /// Whether there is a `where`, and a `deleted when`.
    conditions: [bool; 2],
    /// Its values are the last column of `row`.
    pub tracker: Option<Tracker>,
}

pub(super) struct Transformed {
    pub rows: usize,
    /// By column of the row; None for one that nothing needs.
    pub columns: Vec<Option<Arc<Column>>>,
    /// The values of `where` and of `deleted when`.
    pub conditions: [Option<Arc<Column>>; 2],
    pub failures: Vec<(usize, Error)>,
}

/// How a column has to be settled for these expressions.
pub(super) fn settling_for(name: &str, expressions: &[&Sql]) -> Settling {
    let is_dotted = |sql: &&Sql| {
        let tokens = sql.tokens();
        (0..tokens.len())
            .any(|i| tokens.is_symbol(i + 1, '.') && tokens.name(i).is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    if expressions.iter().any(is_dotted) { Settling::Dots } else { Settling::Query }
}

/// An error that no longer quotes a value, as `map` may be there to mask it.
fn without(error: Error, value: Value) -> Error {
    let text = value.to_string();
    let mut message = [value.quoted(), format!("\"{text}\"")].iter().filter(|_| !value.is_null()).fold(
        error.to_string(),
        |message, quoted| {
            if quoted.starts_with(['\'', '"']) { message.replace(quoted, "'…'") } else { message }
        },
    );
    // Anything shorter would be found in the message's own words.
    if text.len() > 3 {
        message = message.replace(&text, "…");
    }
    Error::new(message).of_kind(error.kind())
}

impl Transform {
    /// With `presumes`, a column that declares a type is taken to keep to it.
    pub fn new(cx: &mut Context, sync: &Sync, source: &mut Source, presumes: bool) -> Result<Self> {
        let clauses = &sync.clauses;
        let conditions = [&clauses.filter, &clauses.deleted_when];
        let expressions: Vec<_> =
            clauses.map.iter().map(|assignment| &assignment.value).chain(conditions.into_iter().flatten()).collect();
        let mut transform = Self {
            row: source.table.clone(),
            mapped: Vec::new(),
            inputs: Vec::new(),
            evaluator: None,
            conditions: conditions.map(Option::is_some),
            tracker: None,
        };
        let Some(first) = expressions.first() else { return Ok(transform) };

        let (fields, row) = (source.table.fields.clone(), &mut transform.row);
        transform.inputs =
            row.visible().filter(|i| expressions.iter().any(|sql| sql.tokens().mentions(&fields[*i].name))).collect();
        let (mut inputs, mut has_presumed) = (Vec::new(), false);
        for &column in &transform.inputs {
            let (field, settling) = (&fields[column], settling_for(&fields[column].name, &expressions));
            let settled = match () {
                () if sync.explain => unread(field),
                () if presumes
                    && settling == Settling::Query
                    && let Some(declared) = source.presume(column)? =>
                {
                    has_presumed = true;
                    declared
                }
                () => source.settle(&[column], settling)?.remove(0),
            };
            inputs.push(into_engine(field, &settled));
        }
        for assignment in &clauses.map {
            let name = assignment.name.last().resolve(cx)?;
            if matches!(sync.source.kind, TableKind::All { .. }) || assignment.name.parts.len() > 1 {
                find_column(&assignment.name, &fields, &format!("the table {}", row.name), cx)?;
            }
            let column = row.position(&name).unwrap_or(row.fields.len());
            if transform.mapped.contains(&column) {
                return Err(failure!("the column \"{name}\" is mapped twice").at(&assignment.name.span));
            }
            row.fields.extend((column == row.fields.len()).then(|| Field::new(name, Type::Any)));
            transform.mapped.push(column);
        }

        let rename = |is_source: bool, name: &str| match row.position(name) {
            Some(_) if is_source => Ok(name.to_owned()),
            _ if is_source => Err(failure!("the source has no column \"{name}\"").suggesting(name, row.names())),
            _ => Err(failure!("this clause sees only the source's row")
                .with_hint("a condition on the target belongs in an action's \"when\"")),
        };
        let texts = expressions.iter().map(|sql| with_plain_names(sql, &rename)).collect::<Result<Vec<_>>>()?;
        let name = |column: &usize| without_placeholders(&Duckdb.quote(&row.fields[*column].name));
        let kept = transform.inputs.iter().filter(|column| !transform.mapped.contains(column)).map(name);
        let computed = transform.mapped.iter().zip(&texts).map(|(column, text)| format!("{text} as {}", name(column)));
        let from = format!(
            "(select {} from {INPUT})",
            [ROW.to_owned()].into_iter().chain(kept).chain(computed).collect::<Vec<_>>().join(", ")
        );
        let select: Vec<_> = transform
            .mapped
            .iter()
            .map(name)
            .chain(texts[transform.mapped.len()..].iter().map(|text| format!("{text}::boolean")))
            .collect();
        let mut evaluator = Evaluator::new(cx, inputs, &select, &from, !sync.explain)
            .map_err(|error| explain_unknown(error, row.names()).at(&first.span))?;
        evaluator.is_presuming = has_presumed && clauses.allowed_errors.is_none();
        for (column, field) in transform.mapped.iter().zip(evaluator.fields()) {
            row.fields[*column] = field.clone().named(&row.fields[*column].name);
        }
        transform.evaluator = Some(evaluator);
        Ok(transform)
    }

    pub fn tracking(mut self, tracker: Option<Tracker>) -> Self {
        self.row.fields.extend(tracker.as_ref().map(Tracker::field));
        Self { tracker, ..self }
    }

    pub fn input_types(&self) -> Vec<String> {
        self.evaluator.as_ref().map_or(Vec::new(), Evaluator::input_types)
    }

    pub fn has_expressions(&self) -> bool {
        self.evaluator.is_some()
    }

    /// The source columns that have to be read.
    pub fn reads(&self, plan: &Plan) -> Vec<usize> {
        let is_needed = |column: &usize| {
            self.inputs.contains(column)
                || self.tracker.as_ref().is_some_and(|tracker| tracker.column == *column)
                || (plan.source_place(*column).is_some() && !self.mapped.contains(column))
        };
        let needed: Vec<_> = self.row.visible().filter(is_needed).collect();
        if needed.is_empty() { vec![0] } else { needed }
    }

    /// The batches have the columns `reads`.
    pub fn apply(&mut self, batches: &[Batch], reads: &[usize], tolerance: usize) -> Result<Vec<Transformed>> {
        let spread = |batch: &Batch| {
            let (mut columns, mut batch) = (vec![None; self.row.fields.len()], batch.clone());
            if let Some(tracker) = &mut self.tracker {
                batch = tracker.admit(&batch, reads.partition_point(|column| *column < tracker.column))?;
                columns[self.row.fields.len() - 1] = batch.columns.pop();
            }
            reads.iter().zip(&batch.columns).for_each(|(place, column)| columns[*place] = Some(column.clone()));
            Ok(Transformed { rows: batch.rows, columns, conditions: [None, None], failures: Vec::new() })
        };
        let mut all = batches.iter().map(spread).collect::<Result<Vec<_>>>()?;
        all.retain(|batch| batch.rows > 0);
        let Some(evaluator) = &mut self.evaluator else { return Ok(all) };
        let input = |batch: &Transformed| Batch {
            columns: self.inputs.iter().filter_map(|column| batch.columns[*column].clone()).collect(),
            rows: batch.rows,
        };
        let inputs: Vec<_> = all.iter().map(input).collect();
        for (batch, evaluated) in all.iter_mut().zip(evaluator.evaluate(&inputs, tolerance)?) {
            let replaced: Vec<_> = self.mapped.iter().filter_map(|column| batch.columns[*column].clone()).collect();
            let mask = |(row, error): (usize, Error)| {
                (row, replaced.iter().fold(error, |error, column| without(error, column.get(row))))
            };
            batch.failures = evaluated.failures.into_iter().map(mask).collect();
            let mut values = evaluated.values.columns.into_iter();
            self.mapped.iter().for_each(|column| batch.columns[*column] = values.next());
            batch.conditions = self.conditions.map(|is_given| is_given.then(|| values.next()).flatten());
        }
        Ok(all)
    }
}
