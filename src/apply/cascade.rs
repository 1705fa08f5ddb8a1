//! Refuses deletes that would reach rows which the sync does not itself take care of.

use std::collections::HashSet;

use super::Changes;
use super::constraints::{fingerprint, has_no_null};
use crate::backend::{Link, Scan};
use crate::model::{ForeignKey, OnDelete, Operation, Result, failure};

pub fn check_cascades(link: &mut dyn Link, tables: &[Changes]) -> Result<()> {
    let deleting = tables.iter().filter(|table| table.plan.removes_rows() && !table.of(Operation::Delete).is_empty());
    for parent in deleting.filter(|table| !table.plan.statement.clauses.allow_cascade) {
        for key in link.referrers(&parent.plan.target.name)?.iter().filter(|key| key.on_delete != OnDelete::Refuse) {
            let reached = rows_reached(link, tables, parent, key)?;
            if reached > 0 {
                let effect = if key.on_delete == OnDelete::Cascade { "delete" } else { "change" };
                return Err(failure!(
                    "deleting from {} would cascade, and {effect} {reached} rows of {}",
                    key.parent,
                    key.child
                )
                .with_hint("if that is meant, add: allow cascade"));
            }
        }
    }
    Ok(())
}

fn rows_reached(link: &mut dyn Link, tables: &[Changes], parent: &Changes, key: &ForeignKey) -> Result<usize> {
    let unknown = || {
        failure!("the foreign key from {} cannot be followed", key.child)
            .with_hint("to delete all the same, add: allow cascade")
    };
    let child = link.describe(&key.child)?.ok_or_else(unknown)?;
    let columns = child.positions(&key.columns).ok_or_else(unknown)?;
    let places = parent
        .plan
        .target
        .positions(&key.parent_columns)
        .and_then(|columns| parent.plan.places_before(&columns))
        .ok_or_else(unknown)?;
    let synced = tables.iter().find(|table| table.plan.target.name == key.child);

    let (deletes, mut children, mut gone) = (parent.of(Operation::Delete).project(places), 0, HashSet::new());
    for batch in deletes.chunks(Scan::MAX_KEYS) {
        let (batch, places) = (batch?, Vec::from_iter(0..columns.len()));
        gone.extend((0..batch.rows).filter(|_| synced.is_some()).map(|row| fingerprint(&batch, row, &places)));
        let keys = batch.filter(|row| has_no_null(&batch, row, &places));
        let scan = Scan { keys: Some((columns.clone(), keys)), ..Scan::new(&child, columns.clone()) };
        link.scan(&scan, &mut |batch| {
            children += batch.rows;
            Ok(())
        })?;
    }
    if let Some(synced) = synced {
        let columns = synced.plan.target.positions(&key.columns).ok_or_else(unknown)?;
        synced.each_freeing(&columns, |_, _, batch, row, places| {
            children = children.saturating_sub(gone.contains(&fingerprint(batch, row, places)).into());
        })?;
        // A row that the sync attaches to a parent that it then deletes would go with it.
        synced.each_taking(&columns, |_, _, batch, row, places| {
            children += usize::from(gone.contains(&fingerprint(batch, row, places)))
        })?;
    }
    Ok(children)
}
