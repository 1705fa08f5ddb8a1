//! Looks up what a clause names.

use crate::model::{Field, Result, failure, find_name};
use crate::syntax::ast::Path;
use crate::syntax::{Scope, Sql};

pub(super) fn position(name: &str, fields: &[Field]) -> Option<usize> {
    find_name(name, fields.iter().map(|field| field.name.as_str())).filter(|i| !fields[*i].hidden)
}

pub(super) fn column_name(path: &Path, scope: &dyn Scope) -> Result<String> {
    match path.parts.as_slice() {
        [name] => name.resolve(scope),
        _ => Err(failure!("a column is named here without its table").at(&path.span)),
    }
}

/// The position of a column among `fields`, which are those of `owner`.
pub fn find_column(path: &Path, fields: &[Field], owner: &str, scope: &dyn Scope) -> Result<usize> {
    let name = column_name(path, scope)?;
    position(&name, fields).ok_or_else(|| {
        let names: Vec<_> = fields.iter().filter(|field| !field.hidden).map(|field| field.name.as_str()).collect();
        let listed = names.iter().take(20).copied().collect::<Vec<_>>().join(", ");
        failure!("{owner} has no column \"{name}\"")
            .with_hint(format!("its columns are {listed}"))
            .suggesting(&name, names)
            .at(&path.span)
    })
}

pub(super) fn amount(sql: &Sql, scope: &dyn Scope) -> Result<f64> {
    let text = sql.resolve(scope)?;
    let amount = text.trim().parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| failure!("'{text}' is not a number of 0 or more").at(&sql.span))
}

/// A whole number of at least `least`.
pub fn count(sql: &Sql, least: usize, scope: &dyn Scope) -> Result<usize> {
    match amount(sql, scope)? {
        amount if amount.fract() == 0.0 && amount >= least as f64 => Ok(amount as usize),
        amount => Err(failure!("{amount} is not a whole number of {least} or more").at(&sql.span)),
    }
}
