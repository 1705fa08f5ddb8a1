//! Frees a unique value that another row is about to take.

use std::collections::HashSet;
use std::sync::Arc;

use super::Changes;
use super::constraints::{contested_uniques, has_no_null};
use super::step::Step;
use crate::backend::Database;
use crate::convert::{Conversion, format_uuid};
use crate::model::time::{DAY, SECOND, parse_timestamp};
use crate::model::{Batch, Column, Family, Field, ForeignKey, Length, Number, Operation, Result, Type, Value, failure};
use crate::plan::Plan;
use crate::spill::Spool;

/// From this many updates on, DuckDB is faster at replacing rows.
const REPLACED_ROWS: usize = 100;

/// The ways to free values, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// A row whose value is wanted first gets a temporary one.
    Wanted,
    /// So does every row that gives up a value, as the index may take more values for equal than we do.
    All,
    /// A row whose value is wanted is deleted and inserted again, as no temporary value was accepted.
    Reinsert,
}

/// Takes values for the same if a collation is likely to.
fn folded(batch: &Batch, row: usize, places: &[usize]) -> u64 {
    let text: Vec<_> =
        places.iter().map(|place| batch.get(row, *place).to_string().trim_end().to_lowercase()).collect();
    xxhash_rust::xxh3::xxh3_64(text.join("\0").as_bytes())
}

impl Release {
    /// Returns the steps that come before all others, and adjusts `updates` and `late_delete` to follow them.
    pub(super) fn steps(
        self,
        database: &Database,
        changes: &Changes,
        updates: &mut Vec<Step>,
        late_delete: Option<&mut Step>,
        is_late: &dyn Fn(&Step) -> bool,
    ) -> Result<Vec<Step>> {
        let (plan, mut steps, mut reinserts) = (changes.plan, Vec::new(), Vec::new());
        let mut givers: Vec<_> = updates
            .iter_mut()
            .chain(late_delete)
            .filter(|step| step.write.is_some() && !step.rows.is_empty())
            .collect();
        for columns in contested_uniques(plan) {
            let gives = |step: &Step| {
                step.operation == Operation::Delete || step.columns.iter().any(|(column, _)| columns.contains(column))
            };
            let Some(before) = plan.places_before(&columns).filter(|_| givers.iter().any(|step| gives(step))) else {
                continue;
            };
            let mut wanted = [HashSet::new(), HashSet::new()];
            changes.each_taking(&columns, |operation, _, batch, row, places| {
                let is_own =
                    operation != Operation::Insert && folded(batch, row, &before) == folded(batch, row, places);
                wanted[usize::from(operation == Operation::Insert)]
                    .extend((!is_own).then(|| folded(batch, row, places)));
            })?;
            let mut spare = None;
            for step in givers.iter_mut().filter(|step| gives(step)) {
                // An early update has given its value up by the time that an insert wants it.
                let takers = &wanted[..if step.operation == Operation::Delete || is_late(step) { 2 } else { 1 }];
                let is_wanted = |batch: &Batch, row| {
                    has_no_null(batch, row, &before)
                        && (self == Self::All
                            || takers.iter().any(|values| values.contains(&folded(batch, row, &before))))
                };
                let rows = step.rows.filter(|batch, row, _| is_wanted(batch, row))?;
                if rows.is_empty() {
                    continue;
                }
                if self == Self::Reinsert && step.operation == Operation::Update && is_unseen(database, changes)? {
                    let (delete, insert) =
                        reinsertion(plan, step, rows).ok_or_else(|| failure!("the row cannot be inserted again"))?;
                    steps.push(delete);
                    reinserts.push(insert);
                    step.rows = step.rows.filter(|batch, row, _| !is_wanted(batch, row))?;
                    continue;
                }
                let changed = |column: &&usize| {
                    step.operation == Operation::Delete || step.columns.iter().any(|(own, _)| own == *column)
                };
                let candidates = columns.iter().filter(changed).filter(|column| !plan.identity.contains(column));
                let Some(&column) = candidates.min_by_key(|column| suitability(&plan.target.fields[**column])) else {
                    continue;
                };
                if spare.as_ref().is_none_or(|spare: &Spare| spare.column != column) {
                    spare = Some(Spare::new(database, changes, column)?);
                }
                steps.extend(spare.as_mut().map(|spare| spare.park(step, &rows)).transpose()?);
                step.is_revisit = true;
            }
        }
        updates.extend(reinserts);
        Ok(steps)
    }
}

/// An update as a delete and an insert, if the whole row is known.
fn reinsertion(plan: &Plan, update: &Step, rows: Spool) -> Option<(Step, Step)> {
    let is_written = |column: &usize| !plan.target.fields[*column].generated && !update.defaults.contains(column);
    let all: Vec<_> = plan.target.visible().filter(is_written).collect();
    let columns = all.iter().copied().zip(plan.places_after(Operation::Update, &all)?).collect();
    let delete = Step {
        write: Some(Operation::Delete),
        is_revisit: update.is_revisit,
        ..update.auxiliary(Vec::new(), rows.clone())
    };
    Some((delete, Step { write: Some(Operation::Insert), columns, rows, ..update.clone() }))
}

/// DuckDB compresses all of a column anew wherever it was updated, so many rows are replaced instead.
/// Returns the deletes, and turns the updates into inserts.
pub(super) fn replace_rows(database: &Database, changes: &Changes, updates: &mut [Step]) -> Result<Option<Step>> {
    let plan = changes.plan;
    let writes_all = |column| {
        plan.identity.contains(&column) || plan.written(Operation::Update).iter().any(|(own, _)| *own == column)
    };
    let is_free = plan.target.foreign_keys.is_empty()
        && contested_uniques(plan).is_empty()
        && plan.target.visible().all(writes_all)
        && plan.statement.action(Operation::Update).is_some_and(|update| update.logic.is_empty());
    let is_worth_it = database.dialect().family() == Family::Duckdb
        && !plan.statement.compare
        && changes.of(Operation::Update).rows() >= REPLACED_ROWS;
    let [update] = updates else { return Ok(None) };
    if !(is_worth_it && is_free && is_unseen(database, changes)?) {
        return Ok(None);
    }
    Ok(reinsertion(plan, update, update.rows.clone()).map(|(delete, insert)| {
        *update = insert;
        delete
    }))
}

/// Whether no trigger or foreign key could notice that a row was gone for a moment.
fn is_unseen(database: &Database, changes: &Changes) -> Result<bool> {
    let target = &changes.plan.target;
    Ok(!target.has_triggers && database.link()?.referrers(&target.name)?.is_empty())
}

/// Lower for a column that is more sure to have a value to spare.
fn suitability(field: &Field) -> u8 {
    match field.ty {
        _ if field.nullable => 0,
        Type::Text(_) | Type::Uuid | Type::Bytes(_) | Type::Any => 1,
        _ if field.ty.is_number() || field.ty.is_moment() => 2,
        _ => 3,
    }
}

/// Makes values that no row of a column has or will have.
struct Spare {
    column: usize,
    field: Field,
    /// The last number or moment in use.
    highest: i128,
}

impl Spare {
    fn new(database: &Database, changes: &Changes, column: usize) -> Result<Self> {
        let (target, dialect) = (&changes.plan.target, database.dialect());
        let mut spare = Self { column, field: target.fields[column].clone(), highest: 0 };
        // A NULL would cascade into the rows that refer to this one, and never come back.
        let is_referred_to =
            |key: &ForeignKey| target.positions(&key.parent_columns).is_none_or(|columns| columns.contains(&column));
        spare.field.nullable &=
            !(database.driver.exists() && database.link()?.referrers(&target.name)?.iter().any(is_referred_to));
        if suitability(&spare.field) == 2 {
            let highest = database.link()?.fetch(
                &format!("select max({}) from {}", dialect.quote(&spare.field.name), dialect.table(&target.name)),
                &[],
            )?;
            spare.see(highest.get(0, 0));
            changes.each_taking(&[column], |_, _, batch, row, places| spare.see(batch.get(row, places[0])))?;
        }
        Ok(spare)
    }

    fn see(&mut self, value: Value) {
        let whole = match value {
            Value::Date(days) => Some(i128::from(days) * i128::from(DAY)),
            Value::Timestamp(micros) => Some(micros.into()),
            Value::Text(text) => parse_timestamp(text).map(|moment| moment.micros.into()),
            _ => Number::of(value).and_then(|mut number| {
                number.rescale(0);
                number.units()
            }),
        };
        self.highest = self.highest.max(whole.unwrap_or(0));
    }

    fn push_next(&mut self, values: &mut Column) {
        let (random, mut buffer) = (fastrand::u128(..).to_be_bytes(), String::new());
        let room = |length| {
            if let Length::AtMost(n) | Length::AtMostBytes(n) | Length::Fixed(n) = length {
                (n as usize).min(16)
            } else {
                16
            }
        };
        let step = match self.field.ty {
            Type::Date => DAY,
            Type::Timestamp(_) | Type::Instant(_) => SECOND,
            _ => 1,
        };
        self.highest = self.highest.saturating_add(step.into());
        match self.field.ty {
            _ if self.field.nullable => values.push(Value::Null),
            Type::Uuid | Type::Any => values.push(Value::Text(format_uuid(&random, &mut buffer))),
            Type::Bytes(length) => values.push(Value::Bytes(&random[..room(length)])),
            Type::Text(length) => values.push(Value::Text(
                &"~".chars()
                    .chain(std::iter::repeat_with(fastrand::alphanumeric))
                    .take(room(length))
                    .collect::<String>(),
            )),
            _ if self.field.ty.is_moment() => values.push(Value::Timestamp(self.highest as i64)),
            _ => values.push(Value::exact(self.highest, 0, &mut buffer)),
        }
    }

    fn park(&mut self, step: &Step, rows: &Spool) -> Result<Step> {
        let (conversion, mut place) = (Conversion::new(&Field::new("", Type::Any), &self.field), 0);
        let rows = rows.map(|mut batch| {
            let mut values = Column::default();
            (0..batch.rows).for_each(|_| self.push_next(&mut values));
            place = batch.columns.len();
            // A value that does not fit becomes NULL, which the table refuses, and another way is tried.
            batch.columns.push(conversion.apply(&Arc::new(values), |_, _| {}));
            Ok(batch)
        })?;
        Ok(step.auxiliary(vec![(self.column, place)], rows))
    }
}
