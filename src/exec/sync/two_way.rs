//! `sync a and b`: two legs, each left with only the differences that its source has the say in.

use std::collections::HashMap;
use std::sync::Arc;

use super::baseline::Baseline;
use super::duplicates::{rank, ranking};
use super::job::Job;
use super::leg::Leg;
use super::pairing::sorted;
use super::report;
use super::rows::OldRows;
use super::tally::describe_key;
use crate::diff::{Difference, key};
use crate::exec::catalog::Located;
use crate::exec::output::Rows;
use crate::exec::source::Source;
use crate::model::{Batch, Column, Operation, Result, Value, failure};
use crate::plan::Plan;
use crate::spill::{Cursor, Spool};
use crate::syntax::ast::{Path, Resolve};

pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;

/// What is known of one key on which the sides disagree.
#[derive(Default)]
struct Disagreement {
    key: String,
    /// For each side that has the row: its rank under `resolve by`.
    present: [Option<Option<Vec<u8>>>; 2],
    /// Whether each side's row is another than was last agreed; None if nothing was.
    changed: Option<[bool; 2]>,
    /// The side whose state the other is to get.
    winner: Option<usize>,
}

/// The column of `other` that is the same as a pair of `plan`, as a place in its rows.
fn counterpart(plan: &Plan, pair: usize, other: &Plan) -> Option<usize> {
    let name = &plan.pairs[pair].conversion.source().name;
    other.pairs.iter().position(|own| own.conversion.target().name == *name)
}

/// Each is the plan that writes to that side.
fn plans(legs: &[Leg]) -> [&Plan; 2] {
    [&legs[LEFT].plan, &legs[RIGHT].plan]
}

/// Keys in the right side's types, which is how both sides know a row.
fn common_keys([left, right]: [&Plan; 2], side: usize, batch: &Batch) -> Arc<Column> {
    let convert = |place: usize| {
        Some(
            right.pairs[place - 1]
                .conversion
                .apply(&batch.columns[counterpart(right, place - 1, left)? + 1], |_, _| {}),
        )
    };
    if side == RIGHT {
        batch.columns[0].clone()
    } else {
        Arc::new(key::encode(&right.key_places().into_iter().filter_map(convert).collect::<Vec<_>>(), batch.rows))
    }
}

/// Keeps the finer side's value where the coarser side cannot tell it from its own.
fn keep_finer(plan: &Plan, other: &Plan, mut batch: Batch) -> Batch {
    for pair in 0..plan.pairs.len() {
        if let Some(back) =
            counterpart(plan, pair, other).map(|index| &other.pairs[index].conversion).filter(|back| !back.is_copy())
        {
            let (new, old) = (&batch.columns[pair + 1], &batch.columns[plan.new_width() + pair + 1]);
            let [new_there, old_there] = [new, old].map(|column| back.apply(column, |_, _| {}));
            let is_alike = |row| !old_there.is_null(row) && new_there.same(row, &old_there, row);
            batch.columns[pair + 1] =
                Arc::new((0..batch.rows).map(|row| if is_alike(row) { old.get(row) } else { new.get(row) }).collect());
        }
    }
    batch
}

impl Job<'_> {
    /// A side that does not exist yet is a source without rows.
    fn open_both(&mut self, sides: &[Located; 2]) -> Result<Vec<Leg>> {
        let mut sources = Vec::new();
        for (own, other) in [(&sides[RIGHT], &sides[LEFT]), (&sides[LEFT], &sides[RIGHT])] {
            sources.push(match own.find()? {
                Some(table) => Source::of_table(own.database(), table),
                None => {
                    Source::of_rows(Source::of_table(other.database(), other.table()?).table.fields, Spool::default())
                }
            });
        }
        let mut statement = self.sync.clone();
        if statement.clauses.key.is_empty() {
            let table = sides[RIGHT]
                .find()?
                .filter(|table| !table.primary_key.is_empty())
                .map_or_else(|| sides[LEFT].table(), Ok)?;
            statement.clauses.key = table.names_of(&table.primary_key).iter().map(|name| Path::of(name)).collect();
        }
        sources
            .into_iter()
            .zip(sides)
            .map(|(source, side)| self.open_leg(statement.clone(), source, side.clone(), None))
            .collect()
    }

    /// The key and the hash of each row of one side, sorted.
    fn hashes(&self, legs: &[Leg], side: usize) -> Result<Spool> {
        let (leg, plans, mut bytes) = (&legs[side], plans(legs), Vec::new());
        let mut places: Vec<_> = leg
            .plan
            .pairs
            .iter()
            .zip(1..)
            .filter(|(pair, _)| pair.compared)
            .map(|(pair, place)| (&pair.conversion.target().name, place))
            .collect();
        places.sort();
        let old = OldRows {
            plan: &leg.plan,
            database: leg.target.database(),
            table: leg.existing.as_ref(),
            cancel: self.cx.cancel(),
        };
        sorted(|sink| {
            let hashed = old.read(None, &mut |batch| {
                let hash = |row| {
                    bytes.clear();
                    places.iter().for_each(|(_, place)| key::push(&mut bytes, batch.get(row, *place)));
                    Value::Int(xxhash_rust::xxh3::xxh3_64(&bytes) as i64)
                };
                sink(Batch {
                    columns: vec![
                        common_keys(plans, side, &batch),
                        Arc::new(Column::of_fixed((0..batch.rows).map(hash))),
                    ],
                    rows: batch.rows,
                })
            });
            hashed.map(drop)
        })
    }

    pub(super) fn both_ways(&mut self) -> Result<Rows> {
        let sides = [self.cx.locate(&self.sync.source)?, self.cx.locate(&self.sync.target)?];
        sides.iter().try_for_each(|side| self.begin(side))?;
        let mut legs = self.open_both(&sides)?;
        if self.sync.explain {
            return report::explain(self, &mut legs);
        }
        let mut differences = Vec::new();
        for side in [LEFT, RIGHT] {
            self.cx.warnings.append(&mut legs[side].plan.warnings);
            let mut found = self.pair(&mut legs[side])?;
            let (plan, before) = (&legs[side].plan, found.unequal.rows());
            let comparison = plan.comparison(false);
            found.unequal = found.unequal.map(|batch| {
                let batch = keep_finer(plan, &legs[1 - side].plan, batch);
                let old = batch.project(plan.new_width()..batch.columns.len());
                Ok(batch.filter(|row| !comparison.is_equal((&batch, row), (&old, row))))
            })?;
            found.equal += before - found.unequal.rows();
            differences.push(found);
        }
        let mut baseline = self.remembers().then(|| Baseline::load(self, &legs)).transpose()?;
        let mut disagreements = self.disagreements(&legs, &differences, baseline.as_ref())?;

        for (side, found) in differences.into_iter().enumerate() {
            let mut agreed = 0;
            let mut select = |rows: &Spool, counts: bool| {
                rows.map(|batch| {
                    let keys = common_keys(plans(&legs), side, &batch);
                    let winner = |row| disagreements.get(keys.bytes(row)).and_then(|disagreement| disagreement.winner);
                    agreed += (0..batch.rows).filter(|row| counts && winner(*row).is_none()).count();
                    Ok(batch.filter(|row| winner(row) == Some(1 - side)))
                })
            };
            let (source_only, unequal, target_only) =
                (select(&found.source_only, false)?, select(&found.unequal, true)?, select(&found.target_only, false)?);
            self.apply_rules(
                &mut legs[side],
                Difference { source_only, unequal, target_only, equal: found.equal + agreed },
            )?;
        }
        self.legs = legs;
        self.confirm_pages()?;
        self.check_limits()?;
        [LEFT, RIGHT].into_iter().try_for_each(|side| self.write(&sides[side], side..side + 1))?;
        if sides.iter().all(|side| self.writes(side)) {
            self.remember()?;
        }
        if let Some(baseline) = baseline.as_mut().filter(|_| sides.iter().all(|side| self.writes(side))) {
            let mut received = Vec::new();
            for (side, rows) in
                self.legs.iter().enumerate().flat_map(|(side, leg)| leg.changes.iter().map(move |rows| (side, rows)))
            {
                for batch in rows.batches() {
                    let keys = common_keys(plans(&self.legs), side, &batch?);
                    (0..keys.len()).for_each(|row| drop(disagreements.remove(keys.bytes(row))));
                    received.extend((0..keys.len()).filter(|_| side == LEFT).map(|row| keys.bytes(row).to_vec()));
                }
            }
            // A file shows its new rows only once it is committed and opened again.
            let mut written = sides.clone();
            for file in written.iter_mut().filter(|side| !side.holds_state()) {
                self.transactions.commit(file.database())?;
                file.connection.database = file.database().fork();
            }
            if !sides[RIGHT].holds_state() {
                self.begin_state(&sides[RIGHT])?;
            }
            let legs = self.open_both(&written)?;
            let is_open = |key: &[u8]| disagreements.get(key).is_some_and(|disagreement| disagreement.winner.is_some());
            baseline.save(
                &[self.hashes(&legs, LEFT)?, self.hashes(&legs, RIGHT)?],
                &is_open,
                received,
                self.started,
            )?;
        }
        sides.iter().try_for_each(|side| self.transactions.commit(side.database()))?;
        sides.iter().try_for_each(|side| self.commit(side))?;
        baseline.iter_mut().filter(|_| sides.iter().all(|side| self.writes(side))).for_each(Baseline::drop_left_part);
        self.failure.take().map_or_else(|| report::result(self), Err)
    }

    fn disagreements(
        &self,
        legs: &[Leg],
        differences: &[Difference],
        baseline: Option<&Baseline>,
    ) -> Result<HashMap<Vec<u8>, Disagreement>> {
        let mut all = HashMap::<Vec<u8>, Disagreement>::new();
        // The new rows of the leg that writes to one side are the rows of the other.
        for (side, rows, is_paired) in [LEFT, RIGHT]
            .into_iter()
            .flat_map(|side| [(side, &differences[side].source_only, false), (side, &differences[side].unequal, true)])
        {
            let plan = &legs[side].plan;
            let place = plan.resolve_by.and_then(|column| Some((column, plan.carried_place(column)?)));
            let ranking = place
                .map(|(column, place)| ranking(&plan.row[column], place, rows).map(|ranking| (ranking, place)))
                .transpose()?;
            for batch in rows.batches() {
                let batch = batch?;
                let keys = common_keys(plans(legs), side, &batch);
                for row in 0..batch.rows {
                    let entry = all.entry(keys.bytes(row).to_vec()).or_default();
                    entry.key = describe_key(plan.key_of(&batch, row));
                    entry.present[1 - side] =
                        Some(ranking.as_ref().and_then(|(ranking, place)| rank(ranking, &batch, row, *place)));
                    entry.present[side] = entry.present[side].take().or(is_paired.then_some(None));
                }
            }
        }
        if let Some(baseline) = baseline {
            let mut cursors = [Cursor::new(&self.hashes(legs, LEFT)?)?, Cursor::new(&self.hashes(legs, RIGHT)?)?];
            baseline.rows.each_row(|batch, row| {
                let key = batch.columns[0].bytes(row);
                if let Some(entry) = all.get_mut(key) {
                    let mut has_changed = |side: usize| {
                        cursors[side]
                            .seek(key)
                            .map(|now| now.is_none_or(|(now, at)| now.get(at, 1) != batch.get(row, side + 1)))
                    };
                    entry.changed = Some([has_changed(LEFT)?, has_changed(RIGHT)?]);
                }
                Ok(())
            })?;
        }
        let conflicts: Vec<_> =
            all.iter_mut().filter_map(|(key, entry)| (!self.decide(entry)).then_some((key, &entry.key))).collect();
        match conflicts.iter().min() {
            Some((_, key)) => Err(failure!(
                "conflict: {} rows differ with no side to prefer, the first being {key}; nothing was written",
                conflicts.len()
            )
            .with_hint("add: resolve by <column> prefer maximum value, or resolve by prefer left or right")),
            None => Ok(all),
        }
    }

    /// False for a conflict that the statement does not settle.
    fn decide(&self, entry: &mut Disagreement) -> bool {
        let only = entry.present.iter().position(Option::is_none).map(|missing| 1 - missing);
        entry.winner = match (only, entry.changed, &self.sync.clauses.resolve) {
            (Some(_), None, _) => only,
            (Some(_), ..) if !self.sync.has(Operation::Delete) => only,
            (_, Some([false, false]), _) => return true,
            (_, Some([left, right]), _) if left != right => Some(usize::from(right)),
            (_, _, Some(Resolve::Left)) => Some(LEFT),
            (_, _, Some(Resolve::Right)) => Some(RIGHT),
            (Some(_), _, Some(_)) => only,
            (None, _, Some(Resolve::Column { prefers_maximum, .. })) => {
                match entry.present.each_ref().map(|rank| rank.clone().flatten()) {
                    [left, right] if left == right => None,
                    [Some(left), Some(right)] => Some(usize::from((right > left) == *prefers_maximum)),
                    [left, _] => Some(usize::from(left.is_none())),
                }
            }
            (None, ..) if !self.sync.has(Operation::Update) => Some(LEFT),
            _ => None,
        };
        entry.winner.is_some()
    }
}
