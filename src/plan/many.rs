//! Shares out the clauses of `sync *` among the tables, by the `table.column` names in them.

use crate::model::{Result, failure, find_name};
use crate::syntax::ast::{Assignment, Path, Resolve, Sync, Track};
use crate::syntax::{Scope, Sql};

fn paths(sync: &Sync) -> Vec<&Path> {
    let clauses = &sync.clauses;
    let actions = || sync.actions.iter().flatten();
    let assignments = actions().flat_map(|action| &action.set).chain(&clauses.map).chain(&clauses.within);
    let listed =
        actions().flat_map(|action| action.all_except.iter().chain(&action.ignore_changes)).chain(&clauses.key);
    let resolved = if let Some(Resolve::Column { column, .. }) = &clauses.resolve { Some(column) } else { None };
    listed
        .chain(assignments.map(|assignment| &assignment.name))
        .chain(resolved)
        .chain(clauses.track.as_ref().and_then(Track::column))
        .collect()
}

/// Fails for a table that a clause names and the source lacks, as its clause would silently not apply.
pub fn check_table_names(sync: &Sync, tables: &[String], scope: &dyn Scope) -> Result<()> {
    let qualifiers = paths(sync).into_iter().filter(|path| path.parts.len() > 1).map(|path| &path.parts[0]);
    for written in qualifiers.chain(sync.except.iter().map(Path::last)) {
        let name = written.resolve(scope)?;
        if find_name(&name, tables.iter().map(String::as_str)).is_none() {
            return Err(failure!("the source has no table \"{name}\"")
                .suggesting(&name, tables.iter().map(String::as_str))
                .at(&written.span));
        }
    }
    Ok(())
}

/// The statement for `tables[index]`. What names no table applies to every one.
pub fn narrow(sync: &Sync, tables: &[String], index: usize, scope: &dyn Scope) -> Result<Sync> {
    let which = |name: &str| find_name(name, tables.iter().map(String::as_str));
    let keeps = |path: &mut Path| {
        path.parts.len() == 1 || path.parts.remove(0).resolve(scope).is_ok_and(|name| which(&name) == Some(index))
    };
    // Turns `table.column` into `column`, and says whether the expression is for this table.
    let strip = |sql: &mut Sql| {
        let tokens = sql.tokens();
        let is_qualifier = |i: &usize| {
            tokens.is_symbol(i + 1, '.') && !tokens.is_symbol(i.wrapping_sub(1), '.') && !tokens.is(*i, "source target")
        };
        let named: Vec<_> =
            (0..tokens.len()).filter(is_qualifier).filter_map(|i| Some((i, which(&tokens.name(i)?)?))).collect();
        let mut text = sql.text.clone();
        for bytes in named.iter().filter(|(_, table)| *table == index).map(|(i, _)| tokens.bytes(*i..i + 2)) {
            text.replace_range(bytes.clone(), &" ".repeat(bytes.len()));
        }
        let applies = named.is_empty() || text != sql.text;
        sql.text = text;
        applies
    };
    let assigns = |assignment: &mut Assignment| {
        strip(&mut assignment.value);
        keeps(&mut assignment.name)
    };
    let mut own = sync.clone();
    for action in own.actions.iter_mut().flatten() {
        action.all_except.retain_mut(keeps);
        action.ignore_changes.retain_mut(keeps);
        action.set.retain_mut(assigns);
        action.when.take_if(|condition| !strip(condition));
    }
    let clauses = &mut own.clauses;
    clauses.key.retain_mut(keeps);
    clauses.map.retain_mut(assigns);
    clauses.within.retain_mut(assigns);
    clauses.filter.take_if(|condition| !strip(condition));
    clauses.deleted_when.take_if(|condition| !strip(condition));
    clauses
        .resolve
        .take_if(|resolve| if let Resolve::Column { column, .. } = resolve { !keeps(column) } else { false });
    clauses.track.take_if(|track| match track {
        Track::Datetime { column, .. } | Track::Version(Some(column)) => !keeps(column),
        Track::Version(None) => false,
    });
    super::check_clauses(&own).map(|()| own)
}
