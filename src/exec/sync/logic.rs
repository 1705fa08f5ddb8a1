//! `before`, `after` and `instead`: statements that run for each row.

use super::rules::side_column;
use crate::exec::catalog::Connection;
use crate::exec::output::Discard;
use crate::exec::{Context, plain};
use crate::model::{Batch, Operation, Result, Scalar, Value, json};
use crate::plan::Plan;
use crate::syntax::ast::{Block, Statement, Timing};
use crate::syntax::{Bound, Scope};

/// The session's placeholders, and the columns of one change as `source.x` and `target.x`.
pub(super) struct RowScope<'a> {
    pub cx: &'a Context,
    pub plan: &'a Plan,
    pub operation: Operation,
    pub batch: &'a Batch,
    pub row: usize,
    /// Whether a name alone may be a column of the source, as in `match by`.
    pub bare_is_source: bool,
}

impl RowScope<'_> {
    /// `name` is a column, or a path into one that holds JSON.
    fn column(&self, is_source: bool, name: &str) -> Result<Scalar> {
        let value = |name| {
            side_column(self.plan, self.operation, is_source, name)
                .map(|(place, _)| place.map_or(Value::Null, |place| self.batch.get(self.row, place)))
        };
        value(name).map(Scalar::new).or_else(|error| {
            let (column, path) = name.split_once('.').ok_or(error)?;
            Ok(json::member(value(column)?.as_text().unwrap_or("null"), &path.split('.').collect::<Vec<_>>()))
        })
    }
}

impl Scope for RowScope<'_> {
    fn value(&self, name: &str) -> Result<Scalar> {
        match name.split_once('.') {
            Some((side, column)) if side.eq_ignore_ascii_case("source") => self.column(true, column),
            Some((side, column)) if side.eq_ignore_ascii_case("target") => self.column(false, column),
            _ if self.bare_is_source => self.column(true, name).or_else(|error| self.cx.value(name).map_err(|_| error)),
            _ => self.cx.value(name),
        }
    }
}

enum Compiled<'a> {
    /// Prepared once in its backend.
    Bound(Connection, Bound),
    /// Run as the session would run it, with the placeholders of the row that its block names.
    General(&'a Statement, Vec<String>),
}

/// The blocks of one action.
#[derive(Default)]
pub(super) struct Logic<'a>(Vec<(Timing, Compiled<'a>)>);

impl<'a> Logic<'a> {
    pub fn compile(cx: &mut Context, blocks: &'a [(Timing, Block)]) -> Result<Self> {
        let mut all = Vec::new();
        for (timing, block) in blocks {
            let mut names = block.sql.placeholders();
            names.retain(|name| name.starts_with("source.") || name.starts_with("target."));
            for statement in &block.statements {
                let bound = if let Statement::Plain(sql) = statement { plain::bind(cx, sql)? } else { None };
                all.push((
                    *timing,
                    bound.map_or_else(
                        || Compiled::General(statement, names.clone()),
                        |(connection, bound)| Compiled::Bound(connection, bound),
                    ),
                ));
            }
        }
        Ok(Self(all))
    }

    pub fn run(
        &self,
        cx: &mut Context,
        timing: Timing,
        plan: &Plan,
        operation: Operation,
        (batch, row): (&Batch, usize),
    ) -> Result<()> {
        for (_, compiled) in self.0.iter().filter(|(own, _)| *own == timing) {
            cx.cancel().check()?;
            let scope = RowScope { cx, plan, operation, batch, row, bare_is_source: false };
            match compiled {
                Compiled::Bound(connection, bound) => {
                    let values = bound.values(&scope)?;
                    connection
                        .database
                        .link()?
                        .execute(&bound.sql, &values.iter().map(Scalar::get).collect::<Vec<_>>())?;
                }
                Compiled::General(statement, names) => {
                    let locals =
                        names.iter().map(|name| Ok((name.clone(), scope.value(name)?))).collect::<Result<_>>()?;
                    cx.with_locals(locals, |cx| cx.dispatch(statement, &mut Discard))?;
                }
            }
        }
        Ok(())
    }
}
