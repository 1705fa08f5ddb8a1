//! Orders the rows of a table that refers to itself.

use std::collections::HashMap;

use super::constraints::{fingerprint, has_no_null};
use crate::diff::key;
use crate::model::{Batch, Column, Result, Value};
use crate::spill::Spool;

/// A foreign key as places in the rows: those of the referring columns, and of those referred to.
pub(super) type Places = (Vec<usize>, Vec<usize>);

/// For each row, how many of the rows it refers to in a chain; None if it is in a cycle or refers to one.
pub(super) fn depths(rows: &Spool, keys: &[Places], self_reference_is_cycle: bool) -> Result<Vec<Option<u32>>> {
    let mut children = vec![Vec::new(); rows.rows()];
    let mut missing = vec![0u32; rows.rows()];
    for (referring, referred) in keys {
        let (mut parents, mut position) = (HashMap::new(), 0);
        rows.each_row(|batch, row| {
            parents.insert(fingerprint(batch, row, referred), position);
            position += 1;
            Ok(())
        })?;
        position = 0;
        rows.each_row(|batch, row| {
            let parent =
                parents.get(&fingerprint(batch, row, referring)).filter(|_| has_no_null(batch, row, referring));
            if let Some(&parent) = parent.filter(|parent| **parent != position || self_reference_is_cycle) {
                children[parent].push(position);
                missing[position] += 1;
            }
            position += 1;
            Ok(())
        })?;
    }
    let mut depths = vec![None; rows.rows()];
    let mut level: Vec<_> = (0..rows.rows()).filter(|row| missing[*row] == 0).collect();
    for depth in 0.. {
        level.iter().for_each(|row| depths[*row] = Some(depth));
        let is_ready = |child: &usize| {
            missing[*child] -= 1;
            missing[*child] == 0
        };
        level = level.iter().flat_map(|row| &children[*row]).copied().filter(is_ready).collect();
        if level.is_empty() {
            break;
        }
    }
    Ok(depths)
}

/// The rows that have a rank, in its order, and how many have each rank.
pub(super) fn by_rank(rows: &Spool, ranks: &[Option<i64>]) -> Result<(Spool, Vec<usize>)> {
    let mut left = ranks.iter();
    let sorted = rows.sorted(|batch| {
        let own = Batch::new([left
            .by_ref()
            .take(batch.rows)
            .map(|rank| rank.map_or(Value::Null, Value::Int))
            .collect::<Column>()]);
        Ok(key::prepend(&own, &[0]).project([0]).beside(&batch).filter(|row| !own.columns[0].is_null(row)))
    })?;
    let mut present: Vec<_> = ranks.iter().flatten().collect();
    present.sort_unstable();
    let sizes = present.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    Ok((sorted.map(|batch| Ok(batch.project(1..batch.columns.len())))?, sizes))
}
