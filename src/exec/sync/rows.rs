//! Reads the two sides of a leg into new rows and old rows, laid out as the plan says.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Normalizer;
use super::pairing::stream;
use super::tally::{Tally, describe_key};
use super::transform::{Transform, Transformed};
use crate::backend::{Database, Filter, Scan};
use crate::diff::{Census, key};
use crate::exec::evaluator::BYTES_AT_ONCE;
use crate::exec::source::Source;
use crate::model::{Batch, Cancel, Column, Error, Operation, Result, Sink, Table, Value, failure};
use crate::plan::{Origin, Pairing, Plan, Uniqueness};
use crate::spill::SpoolWriter;

/// Refuses a key that a side has twice, looking only where no constraint rules that out.
pub(super) struct KeyCheck<'a> {
    plan: &'a Plan,
    uniqueness: Uniqueness,
    census: Census,
}

impl<'a> KeyCheck<'a> {
    pub fn new(plan: &'a Plan, uniqueness: Uniqueness, may_repeat: bool) -> Self {
        let uniqueness = if may_repeat || plan.pairing == Pairing::WholeRow { Uniqueness::Proven } else { uniqueness };
        Self { plan, uniqueness, census: Census::new(plan.key_places()) }
    }

    fn count(&mut self, batch: &Batch) -> Result<()> {
        let keys = || self.plan.key.iter().map(|(_, place)| &batch.columns[*place]);
        match self.uniqueness {
            Uniqueness::Unknown => self.census.count(batch),
            Uniqueness::UnlessNull if keys().any(|column| column.has_nulls()) => {
                self.census.count(&batch.filter(|row| keys().any(|column| column.is_null(row))))
            }
            _ => Ok(()),
        }
    }

    fn finish(self, side: &str, clause: &str) -> Result<()> {
        let Some(twice) = self.census.duplicate()? else { return Ok(()) };
        let key = describe_key(self.plan.key.iter().map(|(name, _)| name.as_str()).zip(twice.row(0)));
        Err(failure!("the key {key} occurs more than once in the {side}")
            .with_hint(format!("name a key that is unique, or add: {clause}")))
    }
}

fn has_key(plan: &Plan, batch: &Batch, row: usize) -> bool {
    plan.key.iter().any(|(_, place)| !batch.columns[*place].is_null(row))
}

pub(super) struct NewRows<'a> {
    pub plan: &'a Plan,
    pub source: &'a Source,
    pub transform: &'a mut Transform,
    pub tally: &'a mut Tally,
    pub normalizer: Normalizer,
    /// Takes the values of the target's identity.
    pub keys: Option<&'a mut SpoolWriter>,
    pub cancel: &'a Cancel,
}

impl NewRows<'_> {
    pub fn read(mut self, sink: Sink) -> Result<()> {
        let (plan, reads) = (self.plan, self.transform.reads(self.plan));
        let mut check =
            KeyCheck::new(plan, plan.source_uniqueness, plan.resolve_by.is_some() && !plan.statement.both_ways);
        let (source, group, mut waiting) =
            (self.source, if self.transform.has_expressions() { BYTES_AT_ONCE } else { 0 }, Vec::new());
        let mut flush = |waiting: Vec<Batch>| {
            self.cancel.check()?;
            for transformed in self.transform.apply(&waiting, &reads, self.tally.allowance.limit)? {
                let batch = self.lay_out(transformed)?;
                self.tally.source_rows += batch.rows;
                self.tally.meter.advance(batch.rows);
                check.count(&batch)?;
                if let Some(keys) = &mut self.keys {
                    keys.push(batch.project((1..=plan.within.len()).chain(plan.key_places())))?;
                }
                sink(batch)?;
            }
            Ok(())
        };
        let mut take = |batch: Batch| {
            waiting.extend((batch.rows > 0).then_some(batch));
            let bytes: usize = waiting.iter().map(Batch::footprint).sum();
            if bytes <= group { Ok(()) } else { flush(std::mem::take(&mut waiting)) }
        };
        // Where converting or evaluating costs as much as reading, each gets a thread.
        if group > 0 || source.table.fields.iter().any(|field| field.storage.notation().is_some()) {
            std::thread::scope(|scope| {
                stream(scope, |sink| source.read(&reads, sink)).try_for_each(|batch| take(batch?))
            })?;
        } else {
            source.read(&reads, &mut take)?;
        }
        flush(waiting)?;
        check.finish("source", "resolve by <column> prefer maximum value")
    }

    fn lay_out(&mut self, source: Transformed) -> Result<Batch> {
        let (plan, rows, key_places) = (self.plan, source.rows, self.plan.key_places());
        let nulls = Arc::new(Column::of_fixed((0..rows).map(|_| Value::Null)));
        let raw = |column: usize| source.columns[column].clone().unwrap_or(nulls.clone());
        let has_mapped_key = self
            .transform
            .mapped
            .iter()
            .filter_map(|column| plan.source_place(*column))
            .any(|(place, _)| key_places.contains(&place))
            || self
                .transform
                .mapped
                .iter()
                .filter_map(|column| plan.carried_place(*column))
                .any(|place| key_places.contains(&place));
        // For each row that failed: why, whether its key is lost, and whether its conditions are.
        let mut failed: BTreeMap<usize, (Error, bool, bool)> =
            source.failures.iter().map(|(row, error)| (*row, (error.clone(), has_mapped_key, true))).collect();

        let mut columns = vec![nulls.clone()];
        for pair in &plan.pairs {
            let is_key = key_places.contains(&columns.len());
            let mut report = |row, error| failed.entry(row).or_insert((error, false, false)).1 |= is_key;
            columns.push(match &pair.origin {
                Origin::Constant(value) => Arc::new(Column::repeat(value.get(), rows)),
                Origin::Column(column) => self.normalizer.column(
                    &pair.conversion,
                    pair.conversion.apply(&raw(*column), &mut report),
                    &mut report,
                )?,
            });
        }
        columns.extend(plan.carried.iter().map(|column| raw(*column)));
        columns[0] = Arc::new(key::encode(key_places.iter().map(|place| &columns[*place]), rows));

        let [filter, tombstone] = &source.conditions;
        let is_judged = |row: usize| failed.get(&row).is_none_or(|(.., lost_conditions)| !lost_conditions);
        let is_filtered = |row| filter.as_ref().is_some_and(|passes| !passes.get(row).is_true()) && is_judged(row);
        let is_tombstone = |row| tombstone.as_ref().is_some_and(|is_gone| is_gone.get(row).is_true()) && is_judged(row);
        let messages: BTreeMap<_, _> = failed.iter().map(|(row, (error, ..))| (*row, error.with_its_hint())).collect();
        let flag =
            |row| if is_tombstone(row) { Value::Bool(true) } else { messages.get(&row).map(String::as_str).into() };
        columns.push(if filter.is_some() {
            Arc::new(Column::of_fixed((0..rows).map(|row| is_filtered(row).then_some(Value::Bool(true)).into())))
        } else {
            nulls.clone()
        });
        columns.push(if tombstone.is_some() || !failed.is_empty() {
            Arc::new((0..rows).map(flag).collect())
        } else {
            nulls.clone()
        });
        let batch = Batch { columns, rows };

        // Where every failed row would have been written, there is no need to read on to know that the sync fails.
        let fails_now = self.tally.allowance.limit == 0 && plan.has(Operation::Insert) && plan.has(Operation::Update);
        for (&row, (error, lost_key, _)) in &failed {
            if is_filtered(row) {
                self.tally.skipped += usize::from(*lost_key);
            } else if *lost_key || (fails_now && !is_tombstone(row)) {
                let mut shown = batch.clone();
                for (pair, place) in plan.pairs.iter().zip(1..).filter(|(_, place)| key_places.contains(place)) {
                    if let Origin::Column(column) = pair.origin {
                        shown.columns[place] = raw(column);
                    }
                }
                self.tally.has_unknown_key = true;
                self.tally.reject(plan, Operation::Insert, &shown, row, error.clone())?;
            }
        }
        let batch = if failed.is_empty() {
            batch
        } else {
            batch.filter(|row| failed.get(&row).is_none_or(|(_, lost_key, _)| !lost_key))
        };
        let kept = if plan.statement.clauses.ignore_null_keys {
            batch.filter(|row| has_key(plan, &batch, row))
        } else {
            batch.clone()
        };
        self.tally.skipped += batch.rows - kept.rows;
        Ok(kept)
    }
}

/// PostgreSQL logs a whole page at its first change after a checkpoint. By default, so much fits between two of those.
const REGION_BYTES: usize = 256 << 20;

pub(super) struct OldRows<'a> {
    pub plan: &'a Plan,
    pub database: &'a Database,
    /// None if it has yet to be created.
    pub table: Option<&'a Table>,
    pub cancel: &'a Cancel,
}

impl OldRows<'_> {
    /// Where the table, as it is now, has a column of the plan's.
    fn stored(&self, column: usize) -> Option<usize> {
        let wanted = &self.plan.target.fields[column];
        self.table?.fields.iter().position(|field| field.name == wanted.name && field.hidden == wanted.hidden)
    }

    /// `keys` are new rows whose partners are all that is needed.
    pub fn scan(&self, keys: Option<Batch>) -> Option<Scan> {
        let (plan, mut scan) =
            (self.plan, Scan::new(self.table?, self.plan.old_columns().filter_map(|column| self.stored(column))));
        scan.filters = plan
            .within
            .iter()
            .filter_map(|(column, value)| Some(Filter::equal(self.stored(*column)?, value.get())))
            .collect();
        let key_columns: Option<Vec<_>> = plan.identity
            [if plan.pairing == Pairing::Partner { 0 } else { plan.within.len() }..]
            .iter()
            .map(|column| self.stored(*column))
            .collect();
        Some(match keys.zip(key_columns) {
            Some((keys, columns)) => scan.probing(&columns, keys),
            None => scan,
        })
    }

    /// Returns how many rows there were.
    pub fn read(&self, keys: Option<Batch>, sink: Sink) -> Result<usize> {
        let (plan, clauses, mut count, mut bytes) = (self.plan, &self.plan.statement.clauses, 0, 0);
        let Some(scan) = self.scan(keys) else { return Ok(0) };
        let is_stored: Vec<_> = plan.old_columns().map(|column| self.stored(column).is_some()).collect();
        let is_partner = plan.pairing == Pairing::Partner;
        let key_places = if is_partner {
            plan.identity.iter().filter_map(|column| plan.place_in_old(*column)).collect()
        } else {
            plan.key_places()
        };
        let mut check = KeyCheck::new(plan, plan.target_uniqueness, is_partner || clauses.on_many_matches.is_some());
        self.database.link()?.scan(&scan, &mut |read| {
            self.cancel.check()?;
            let mut stored = read.columns.iter().cloned();
            let column = |is_stored: &bool| {
                is_stored
                    .then(|| stored.next())
                    .flatten()
                    .unwrap_or_else(|| Arc::new(Column::repeat(Value::Null, read.rows)))
            };
            let mut batch = Batch { columns: is_stored.iter().map(column).collect(), rows: read.rows };
            for (pair, column) in plan.pairs.iter().zip(&mut batch.columns) {
                pair.reading.iter().for_each(|reading| *column = reading.apply(column, |_, _| {}));
            }
            batch = key::prepend(&batch, &key_places.iter().map(|place| place - 1).collect::<Vec<_>>());
            if !plan.within.is_empty() {
                batch = batch.filter(|row| {
                    plan.within.iter().zip(1..).all(|((_, value), place)| batch.get(row, place) == value.get())
                });
            }
            if clauses.ignore_null_keys && !is_partner {
                batch = batch.filter(|row| has_key(plan, &batch, row));
            }
            if plan.notes_regions {
                bytes += read.bytes();
                let region = Column::repeat((bytes / REGION_BYTES).into(), batch.rows);
                batch = batch.with(region);
            }
            count += batch.rows;
            check.count(&batch)?;
            sink(batch)
        })?;
        check.finish("target", "on many matches update all").map(|()| count)
    }
}
