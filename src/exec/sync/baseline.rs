//! What a named sync both ways remembers.
//!
//! The baseline holds a hash of each side's row as last agreed, and is committed with the right side. The left
//! side commits first, with the part of the baseline that its own writes change. That part counts only while
//! the right side has not committed since, so a crash between the two commits loses nothing.

use std::sync::Arc;

use super::job::Job;
use super::leg::Leg;
use super::two_way::{LEFT, RIGHT};
use crate::backend::Access;
use crate::diff::{Check, Comparison, diff};
use crate::model::{Batch, Column, Result, Value};
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::state::tables::BASELINE;
use crate::state::{Memory, Store};

pub(super) struct Baseline {
    stores: [Store; 2],
    memories: [Memory; 2],
    /// As the right side has it, and the left side's part if that counts: key, left hash, right hash.
    stored: [Spool; 2],
    /// The two together.
    pub rows: Spool,
    has_left_part: bool,
    is_new: bool,
}

impl Baseline {
    pub fn load(job: &mut Job, legs: &[Leg]) -> Result<Self> {
        // A file's baseline is in the home store, and a file on the left keeps no part of its own.
        let database_of = |leg: &Leg| Some(leg.target.database().clone()).filter(|_| leg.target.holds_state());
        let right = database_of(&legs[RIGHT]).map_or_else(|| job.cx.home().map(|home| home.database), Ok)?;
        let mut stores = [Store::open(database_of(&legs[LEFT]).unwrap_or(right.clone()))?, Store::open(right)?];
        let (right, is_known) = job.recall(&legs[RIGHT])?;
        let left = Memory {
            id: right.id ^ 1,
            target_schema: legs[LEFT].target.name.schema.clone(),
            target: legs[LEFT].target.name.name.clone(),
            ..right.clone()
        };
        let is_fresh = legs.iter().any(|leg| leg.plan.creates);
        let has_left_part =
            !is_fresh && left.stored(&mut stores[LEFT])?.is_some_and(|stored| stored.generation == right.generation);
        let mut read = |side: usize, id, counts: bool| {
            if counts {
                stores[side].read(&BASELINE, &[id])?.sorted(|batch| Ok(batch.project(1..4)))
            } else {
                Ok(Spool::default())
            }
        };
        let stored = [read(LEFT, left.id, has_left_part)?, read(RIGHT, right.id, is_known && !is_fresh)?];
        let mut last = None::<Vec<u8>>;
        let is_first = |batch: &Batch, row, _| {
            last.replace(batch.columns[0].bytes(row).to_vec()).is_none_or(|last| last != batch.columns[0].bytes(row))
                && !batch.columns[1].is_null(row)
        };
        let rows = if has_left_part { Spool::merge(&stored)?.filter(is_first)? } else { stored[RIGHT].clone() };
        Ok(Self { stores, memories: [left, right], stored, rows, has_left_part, is_new: is_fresh || !is_known })
    }

    /// `is_open` tells the keys whose change has not been made, and `received` lists those written on the left.
    pub fn save(
        &mut self,
        hashes: &[Spool; 2],
        is_open: &dyn Fn(&[u8]) -> bool,
        mut received: Vec<Vec<u8>>,
        generation: i64,
    ) -> Result<()> {
        let (mut agreed, mut right) = (SpoolWriter::default(), Cursor::new(&hashes[RIGHT])?);
        hashes[LEFT].each_row(|batch, row| match right.seek(batch.columns[0].bytes(row))? {
            Some((other, at)) if !is_open(batch.columns[0].bytes(row)) => {
                agreed.push_row(&[batch.get(row, 0), batch.get(row, 1), other.get(at, 1)])
            }
            _ => Ok(()),
        })?;
        let rows =
            Spool::merge(&[agreed.finish()?, self.rows.filter(|batch, row, _| is_open(batch.columns[0].bytes(row)))?])?;
        let of_sync = |id: i64, rows: &Spool| {
            rows.map(|batch| Ok(Batch::new([Column::repeat(Value::Int(id), batch.rows)]).beside(&batch.project(0..3))))
        };

        let ([left_store, right_store], [left, right]) = (&mut self.stores, &mut self.memories);
        if !received.is_empty() && !Arc::ptr_eq(&left_store.database, &right_store.database) {
            received.sort();
            received.dedup();
            let (mut part, mut cursor) = (SpoolWriter::default(), Cursor::new(&rows)?);
            for key in &received {
                cursor
                    .seek(key)?
                    .map_or_else(
                        || Ok([Value::Bytes(key), Value::Null, Value::Null].into()),
                        |(batch, row)| Ok(batch.row(row).collect::<Vec<_>>()),
                    )
                    .and_then(|row| part.push_row(&row))?;
            }
            // What an earlier run left there still holds, as this run's right side may be lost too.
            let earlier = self.stored[LEFT].filter(|batch, row, _| {
                received.binary_search_by(|key| key[..].cmp(batch.columns[0].bytes(row))).is_err()
            })?;
            earlier.batches().try_for_each(|batch| part.push(batch?))?;
            left.forget(left_store)?;
            left.keep(left_store)?;
            left_store.insert(&BASELINE, &of_sync(left.id, &part.finish()?)?)?;
            self.has_left_part = true;
        }
        let comparison = Comparison {
            checks: [1, 2]
                .map(|column| Check::Same { column, json: false, zeros_alike: false, ignore_null: false })
                .into(),
        };
        let changed = diff(&mut rows.batches(), &mut self.stored[RIGHT].batches(), &comparison)?;
        if self.is_new {
            right.forget(right_store)?;
        }
        [&changed.unequal, &changed.target_only]
            .into_iter()
            .try_for_each(|rows| right_store.delete(&BASELINE, &of_sync(right.id, rows)?))?;
        [&changed.unequal, &changed.source_only]
            .into_iter()
            .try_for_each(|rows| right_store.insert(&BASELINE, &of_sync(right.id, rows)?))?;
        if self.has_left_part || self.is_new {
            right.generation = generation.max(right.generation + 1);
        }
        right.keep(right_store)
    }

    /// Called once both sides have committed. If this fails, the part stays behind, and no longer counts.
    pub fn drop_left_part(&mut self) {
        if self.has_left_part {
            let database = self.stores[LEFT].database.clone();
            let _ = database.within(Access::Write, || self.memories[LEFT].forget(&mut self.stores[LEFT]));
        }
    }
}
