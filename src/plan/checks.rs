//! Refuses the combinations of clauses that make no sense, before any table is looked at.

use crate::model::{Error, Operation, Result, failure};
use crate::syntax::ast::{Ids, OnMatch, Resolve, Sync, TableKind, Timing};

const MATCHING: [&str; 4] = ["match by", "on no match", "on one match", "on many matches"];
const ONE_WAY_ONLY: [&str; 7] =
    ["map", "where", "deleted when", "add columns", "as sql", "for each record of", "apply to"];
const REMEMBERING: [&str; 4] = ["track", "ids", "once", "keep undo"];

pub fn check_clauses(sync: &Sync) -> Result<()> {
    let clauses = &sync.clauses;
    let refuse = |words: &[&str], reason: &str| match words.iter().find_map(|words| Some((words, sync.clause(words)?)))
    {
        Some((words, span)) => Err(failure!("\"{words}\" {reason}").at(span)),
        None => Ok(()),
    };
    if !sync.compare {
        refuse(&["as sql"], "applies only to compare")?;
    }
    match (&sync.source.kind, &sync.target.kind) {
        (TableKind::All { .. }, TableKind::All { .. }) if sync.both_ways => {
            return Err(failure!("a sync both ways takes one table on each side").at(&sync.source.sql.span));
        }
        (TableKind::All { .. }, TableKind::All { .. }) => {
            refuse(&[MATCHING[0], "for each record of", "apply to"], "applies to one table, not to *")?;
            if clauses.has_partners() {
                refuse(&["ids"], "can be generated for one table, not for *")?;
            }
        }
        (TableKind::All { .. }, _) | (_, TableKind::All { .. }) => {
            return Err(failure!("* has to stand on both sides").at(&sync.target.sql.span));
        }
        _ if !sync.except.is_empty() => {
            return Err(failure!("\"except\" leaves tables out of *")
                .with_hint("to leave out columns: with insert all except …")
                .at(&sync.except[0].span));
        }
        _ => {}
    }
    let written = [Some(&sync.target), sync.both_ways.then_some(&sync.source)];
    if let Some(query) = written
        .into_iter()
        .flatten()
        .find(|side| matches!(side.kind, TableKind::Query(_) | TableKind::Native { .. } | TableKind::Compare(_)))
    {
        return Err(failure!("a query can only be a source").at(&query.sql.span));
    }
    if sync.both_ways {
        refuse(&[&ONE_WAY_ONLY[..], &MATCHING, &REMEMBERING].concat(), "makes sense in one direction only")?;
    } else if matches!(clauses.resolve, Some(Resolve::Left | Resolve::Right)) {
        refuse(&["resolve by"], "can prefer left or right only in a sync both ways")?;
    }
    if clauses.name.is_none() {
        refuse(&REMEMBERING, "needs a memory").map_err(|error| error.with_hint("give the sync a name: named …"))?;
    }
    if let Some(outlet) = &clauses.apply_to {
        refuse(&["add columns", "keep undo"], "cannot apply to a target that is written through another table")?;
        if !matches!(outlet.kind, TableKind::Stored { .. }) {
            refuse(&["apply to"], "takes a table of a connection")?;
        }
    }
    if clauses.ids == Some(Ids::Generate) {
        refuse(&[MATCHING[0], MATCHING[3]], "cannot apply: \"generate ids\" matches only by its own pairs")?;
    }
    if clauses.allow_cascade {
        refuse(&["keep undo"], "could not bring back the rows that \"allow cascade\" deletes")?;
    }
    if clauses.on_many_matches == Some(OnMatch::Insert) && clauses.match_by.is_none() {
        refuse(&["ids", "keep undo"], "could not tell the new row from the others with its key")?;
    }
    for (rule, words) in [
        (clauses.on_no_match, MATCHING[1]),
        (clauses.on_one_match, MATCHING[2]),
        (clauses.on_many_matches, MATCHING[3]),
    ] {
        match rule {
            Some(OnMatch::Insert) if !sync.has(Operation::Insert) => {
                refuse(&[words], "says insert, which is not one of the actions")?
            }
            Some(OnMatch::UpdateFirst | OnMatch::UpdateAll) if !sync.has(Operation::Update) => {
                refuse(&[words], "says update, which is not one of the actions")?
            }
            _ => {}
        }
    }
    check_actions(sync)
}

fn check_actions(sync: &Sync) -> Result<()> {
    let clauses = &sync.clauses;
    for action in sync.actions.iter().flatten() {
        let is_replaced = action.logic.iter().any(|(timing, _)| *timing == Timing::Instead);
        if let Some(assignment) = action.set.first().filter(|_| is_replaced) {
            return Err(
                failure!("\"set\" would never be written, as \"instead\" replaces the write").at(&assignment.name.span)
            );
        }
    }
    let Some(delete) = sync.action(Operation::Delete) else { return Ok(()) };
    let refusal = |reason: &str, hint: &str| {
        Err(Error::new(format!("delete is refused: {reason}")).with_hint(hint).at(&delete.span))
    };
    match () {
        () if clauses.for_each.is_some() => {
            refusal("\"for each record of\" reads only a part of the source", "delete in a sync of its own")
        }
        () if clauses.has_partial_source() && clauses.deleted_when.is_none() => refusal(
            "an incremental source lacks the rows that have not changed",
            "say which source rows stand for deleted ones: deleted when …",
        ),
        () if clauses.match_by.is_some() && clauses.name.is_none() => refusal(
            "\"match by\" cannot tell which target rows came from the source",
            "let the sync remember its pairs: named …",
        ),
        () if sync.both_ways && clauses.name.is_none() => refusal(
            "a row that one side lacks may be new or deleted",
            "let the sync remember what both sides had: named …",
        ),
        () if sync.both_ways && !delete.set.is_empty() => {
            refusal("a soft delete makes sense in one direction only", "sync the marking column like any other")
        }
        () => Ok(()),
    }
}
