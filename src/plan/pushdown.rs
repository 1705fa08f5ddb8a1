//! Finds the columns and rows of a table that a query can do without.
//!
//! The query engine still applies the whole query, so all that matters here is never to leave out too much.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, GroupByExpr, InTarget, LimitClause, Query, Select, SelectItem, SetExpr,
    TableFactor, UnaryOperator, Value as Literal, Visit, Visitor, visit_expressions,
};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::Parser;

use crate::backend::{Filter, Scan, Test};
use crate::model::time::{DAY, parse_timestamp};
use crate::model::{Number, Scalar, Table, Type, Value};
use crate::syntax::{Sql, Tokens};

/// With these, a table's rows or columns matter in ways that its own `where` does not show.
const UNSAFE_WORDS: &str =
    "positional asof semi anti natural sample tablesample pivot unpivot lateral columns summarize describe";
/// The parser recurses on long chains of operators.
const MAX_TOKENS: usize = 2000;

/// The name under which the table with this number stands in the text given to [`narrow_scans`].
pub fn stand_in(number: usize) -> String {
    format!("syncql_table_{number}")
}

/// Narrows each scan, which is of the whole table that [`stand_in`] of its number names.
pub fn narrow_scans(query: &str, scans: &mut [(usize, &mut Scan)]) {
    let sql = Sql::new(query, 0);
    let tokens = sql.tokens();
    if tokens.len() > MAX_TOKENS || tokens.has(UNSAFE_WORDS) || (0..tokens.len()).any(|i| tokens.is_symbol(i, '#')) {
        return;
    }
    // What this parser does not understand is simply read whole.
    if let Ok(statements) = Parser::parse_sql(&DuckDbDialect {}, query) {
        let _ = statements.visit(&mut Narrower { tokens: &tokens, scans });
    }
}

struct Narrower<'a, 'b> {
    tokens: &'a Tokens<'a>,
    scans: &'a mut [(usize, &'b mut Scan)],
}

impl Visitor for Narrower<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.narrow_all(&query.body, plain_limit(query));
        ControlFlow::Continue(())
    }
}

/// The `limit` of a query that does nothing but pick columns.
fn plain_limit(query: &Query) -> Option<u64> {
    let (SetExpr::Select(select), Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. })) =
        (&*query.body, &query.limit_clause)
    else {
        return None;
    };
    let is_column =
        |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(_))) || item.to_string() == "*";
    let is_plain = query.order_by.is_none()
        && (select.distinct.is_none()
            && select.selection.is_none()
            && select.having.is_none()
            && select.qualify.is_none())
        && matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty())
        && select.projection.iter().all(is_column);
    limit.to_string().parse().ok().filter(|_| is_plain)
}

impl Narrower<'_, '_> {
    fn narrow_all(&mut self, body: &SetExpr, limit: Option<u64>) {
        match body {
            SetExpr::Select(select) => self.narrow(select, limit),
            SetExpr::SetOperation { left, right, .. } => {
                [left, right].into_iter().for_each(|side| self.narrow_all(side, None))
            }
            _ => {}
        }
    }

    fn narrow(&mut self, select: &Select, limit: Option<u64>) {
        let factors: Vec<_> = select
            .from
            .iter()
            .flat_map(|from| std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation)))
            .collect();
        for factor in &factors {
            let TableFactor::Table { name, alias, .. } = factor else { continue };
            let Some((_, scan)) = self.scans.iter_mut().find(|(number, _)| stand_in(*number) == name.to_string())
            else {
                continue;
            };
            if alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
                continue;
            }
            let alias = alias.as_ref().map_or("", |alias| &alias.name.value);
            let owner = Owner { table: &scan.table, alias, is_alone: factors.len() == 1 };
            let mut filters = Vec::new();
            select.selection.iter().for_each(|condition| owner.filters(condition, &mut filters));
            scan.filters = filters;
            scan.limit = limit.filter(|_| factors.len() == 1);
            if !takes_whole_rows(select, alias, self.tokens) {
                let first = scan.columns.first().copied();
                scan.columns.retain(|column| self.tokens.mentions(&scan.table.fields[*column].name));
                scan.columns.extend(first.filter(|_| scan.columns.is_empty()));
            }
        }
    }
}

fn takes_whole_rows(select: &Select, alias: &str, tokens: &Tokens) -> bool {
    let is_alias = |expression: &Expr| match expression {
        Expr::Identifier(name) if name.value.eq_ignore_ascii_case(alias) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    // A `*` that is neither a product nor `count(*)` stands for columns.
    let is_star = |i: usize| {
        let before = i.wrapping_sub(1);
        let starts_item = tokens.is(before, "select distinct all")
            || ['.', ',', '(', ')'].iter().any(|symbol| tokens.is_symbol(before, *symbol));
        tokens.is_symbol(i, '*') && starts_item && !tokens.is(i.wrapping_sub(2), "count")
    };
    select.projection.is_empty() || (0..tokens.len()).any(is_star) || visit_expressions(select, is_alias).is_break()
}

struct Owner<'a> {
    table: &'a Table,
    alias: &'a str,
    is_alone: bool,
}

impl Owner<'_> {
    fn column(&self, expression: &Expr) -> Option<usize> {
        match expression {
            Expr::Identifier(name) => self.table.position(&name.value),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value.eq_ignore_ascii_case(self.alias) => {
                self.table.position(&parts[1].value)
            }
            _ => None,
        }
    }

    /// Only conditions that NULL fails are taken from a join, so they hold on either side of an outer one.
    fn filters(&self, condition: &Expr, found: &mut Vec<Filter>) {
        let constant = |column: usize, expression: &Expr| constant(expression, &self.table.fields[column].ty);
        let compare = |left: &Expr, operator, right: &Expr| {
            let column = self.column(left)?;
            let value = constant(column, right)?;
            Some(Filter::new(
                column,
                if operator == "=" { Test::OneOf(vec![value]) } else { Test::Order(operator, value) },
            ))
        };
        match condition {
            Expr::Nested(inner) => self.filters(inner, found),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                [left, right].into_iter().for_each(|side| self.filters(side, found))
            }
            Expr::BinaryOp { left, op, right } => {
                let operators = [("=", "="), ("<", ">"), ("<=", ">="), (">", "<"), (">=", "<=")];
                if let Some((operator, mirrored)) =
                    operators.into_iter().find(|(operator, _)| *operator == op.to_string())
                {
                    found.extend(compare(left, operator, right).or_else(|| compare(right, mirrored, left)));
                }
            }
            Expr::Between { expr, negated: false, low, high } => {
                found.extend(compare(expr, ">=", low).into_iter().chain(compare(expr, "<=", high)))
            }
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                let values = |column| list.iter().map(|item| constant(column, item)).collect::<Option<_>>();
                found.extend(
                    self.column(expr).and_then(|column| Some(Filter::new(column, Test::OneOf(values(column)?)))),
                );
            }
            Expr::IsNotNull(inner) => found.extend(self.column(inner).map(|column| Filter::new(column, Test::NotNull))),
            Expr::IsNull(inner) if self.is_alone => {
                found.extend(self.column(inner).map(|column| Filter::new(column, Test::Null)))
            }
            _ => {}
        }
    }
}

/// The value that the engine will compare a column of type `ty` with, where that is beyond doubt.
fn constant(expression: &Expr, ty: &Type) -> Option<Scalar> {
    let number = |text: &str| {
        Number::parse_short(text.as_bytes())
            .map(|(units, scale)| Scalar::new(Value::exact(units.into(), scale, &mut String::new())))
    };
    // The engine drops an offset, a finer fraction or a time of day that the type has no room for.
    let moment = |text: &str, is_date: bool| {
        let moment = parse_timestamp(text)
            .filter(|moment| moment.nanos == 0 && text.get(10..).is_some_and(|time| !time.contains(['+', '-'])))?;
        (!is_date || moment.micros % DAY == 0).then(|| Scalar::new(Value::Timestamp(moment.micros)))
    };
    let typed = |text: &str, name: &DataType| match name {
        DataType::Date | DataType::Timestamp(None, _) if ty.is_moment() => moment(text, *name == DataType::Date),
        _ => None,
    };
    match expression {
        Expr::Nested(inner) => constant(inner, ty),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => number(&format!("-{expr}")),
        Expr::TypedString(literal) => typed(&literal.value.clone().into_string()?, &literal.data_type),
        Expr::Cast { expr, data_type, .. } if let Expr::Value(literal) = &**expr => {
            typed(&literal.clone().into_string()?, data_type)
        }
        Expr::Value(literal) => match (&literal.value, ty) {
            (Literal::Number(digits, _), _) => number(digits),
            (Literal::Boolean(flag), _) => Some(Scalar::new(Value::Bool(*flag))),
            (Literal::SingleQuotedString(text), Type::Text(_)) => Some(Scalar::new(text.as_str())),
            (Literal::SingleQuotedString(text), Type::Int { .. }) => {
                number(text).filter(|number| number.get().as_int().is_some())
            }
            (Literal::SingleQuotedString(text), _) if ty.is_moment() => moment(text, *ty == Type::Date),
            _ => None,
        },
        _ => None,
    }
}
