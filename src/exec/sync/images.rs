//! The changed rows, whole, as they were and as they now are: what tasks see and what undo restores.
//!
//! ```text
//! image:  operation | effect | the row after | the row before
//! ```

use super::leg::Leg;
use crate::backend::{Database, Scan};
use crate::diff::key;
use crate::model::{Batch, Column, Operation, Result, Table, Value};
use crate::plan::{Pairing, Plan};
use crate::spill::{Cursor, Sorter, Spool, SpoolWriter};

/// Up to this many rows are looked up by their keys. For more, the table is read whole.
const MAX_PROBED: usize = 20 * Scan::MAX_KEYS;

#[derive(Clone, Copy)]
pub struct Image<'a> {
    batch: &'a Batch,
    row: usize,
    width: usize,
}

impl<'a> Image<'a> {
    pub fn new(batch: &'a Batch, row: usize) -> Self {
        Self { batch, row, width: batch.columns.len() / 2 - 1 }
    }

    fn operation_at(self, place: usize) -> Option<Operation> {
        Operation::ALL.get(self.batch.get(self.row, place).as_int()? as usize).copied()
    }

    pub fn operation(self) -> Operation {
        self.operation_at(0).unwrap_or(Operation::Update)
    }

    /// What the sync did to the table: a soft delete is an update, and `instead` does nothing.
    pub fn effect(self) -> Option<Operation> {
        self.operation_at(1)
    }

    pub fn after(self, column: usize) -> Value<'a> {
        self.batch.get(self.row, 2 + column)
    }

    pub fn before(self, column: usize) -> Value<'a> {
        self.batch.get(self.row, 2 + self.width + column)
    }

    /// As written or, for a delete, as it was.
    pub fn latest(self, column: usize) -> Value<'a> {
        if self.operation() == Operation::Delete { self.before(column) } else { self.after(column) }
    }

    pub fn differs(self, column: usize) -> bool {
        !self.batch.columns[2 + column].same(self.row, &self.batch.columns[2 + self.width + column], self.row)
    }
}

/// Reads `columns` of the table's rows whose `address` columns hold what `rows` have at `places`. Hands on each of
/// `rows`, behind its encoded address, with the table's row, behind the same, if there is one.
pub(super) fn look_up(
    (plan, database, table): (&Plan, &Database, &Table),
    (address, columns): (&[usize], &[usize]),
    (rows, places): (&Spool, &[usize]),
    mut visit: impl FnMut((&Batch, usize), Option<(&Batch, usize)>) -> Result<()>,
) -> Result<()> {
    let rows = rows.sorted(|batch| Ok(key::prepend(&batch, places)))?;
    let (whole, mut probes) = (Scan::new(table, address.iter().chain(columns).copied()), Vec::new());
    let is_indexed = table.unique_keys().any(|key| key.iter().all(|column| address.contains(column)));
    if rows.rows() <= if is_indexed { MAX_PROBED } else { Scan::MAX_KEYS } {
        for keys in rows.project(places.iter().map(|place| place + 1)).chunks(Scan::MAX_KEYS) {
            probes.push(whole.clone().probing(address, keys?));
        }
    }
    if !rows.is_empty() && (probes.is_empty() || probes.iter().any(|probe| probe.keys.is_none())) {
        probes = vec![whole];
    }
    let (mut found, read) = (Sorter::default(), Vec::from_iter(0..address.len()));
    for scan in &probes {
        database.link()?.scan(scan, &mut |mut batch| {
            for (column, values) in address.iter().zip(&mut batch.columns) {
                let reading =
                    plan.pairs.iter().find(|pair| pair.target == *column).and_then(|pair| pair.reading.as_ref());
                reading.into_iter().for_each(|reading| *values = reading.apply(values, |_, _| {}));
            }
            found.push(
                key::prepend(&batch, &read).project([0].into_iter().chain(address.len() + 1..=batch.columns.len())),
            )
        })?;
    }
    let mut found = Cursor::new(&found.finish()?)?;
    rows.each_row(|batch, row| visit((batch, row), found.seek(batch.columns[0].bytes(row))?))
}

/// The deletes come first, as an insert may reuse a deleted row's primary key. With `as_spelled`, what a
/// text file held before is its own text, but for the key.
pub(super) fn images(leg: &Leg, as_spelled: bool) -> Result<Spool> {
    let table = leg.target.holds_state().then(|| leg.target.table()).transpose()?;
    let parts = [Operation::Delete, Operation::Update, Operation::Insert]
        .map(|operation| images_of(leg, table.as_ref(), operation, as_spelled));
    Spool::chain(&parts.into_iter().collect::<Result<Vec<_>>>()?)
}

fn images_of(leg: &Leg, table: Option<&Table>, operation: Operation, as_spelled: bool) -> Result<Spool> {
    let (plan, is_insert) = (&leg.plan, operation == Operation::Insert);
    let (visible, writes) =
        (Vec::from_iter(plan.target.visible()), plan.action(operation).is_some_and(|action| action.writes));
    let is_removed = operation == Operation::Delete && plan.mark.is_none();
    let effect =
        writes.then_some(if operation == Operation::Delete && !is_removed { Operation::Update } else { operation });
    let has_new_keys = is_insert && writes && plan.pairing == Pairing::Partner;
    let rows = if has_new_keys { Spool::chain(&leg.inserted)? } else { leg.changes[operation as usize].clone() };
    let after = |column: &usize| match () {
        () if is_removed => None,
        () if has_new_keys => {
            let paired = plan
                .places_after(operation, &[*column])
                .map(|places| places[0])
                .filter(|place| *place < plan.new_width());
            plan.identity.iter().position(|own| own == column).map(|place| plan.new_width() + place).or(paired)
        }
        () => plan.places_after(operation, &[*column]).map(|places| places[0]),
    };
    let before = visible.iter().map(|column| match () {
        () if is_insert => None,
        () if as_spelled && !plan.identity.contains(column) => plan.spelled_place(*column),
        () => plan.old_place(*column),
    });
    let places: Vec<_> = visible.iter().map(after).chain(before).collect();
    let known = rows.map(|batch| {
        let (code, nulls) = (
            |operation: Option<Operation>| Column::repeat(operation.map(|own| own as usize).into(), batch.rows),
            Batch::nulls(1, batch.rows),
        );
        let columns = places.iter().map(|place| place.map_or(&nulls.columns[0], |place| &batch.columns[place]).clone());
        Ok(Batch::new([code(Some(operation)), code(effect)])
            .beside(&Batch { columns: columns.collect(), rows: batch.rows }))
    })?;

    // Defaults, generated columns and triggers put values into a row that only the table can tell.
    let is_known = is_insert && places[..visible.len()].iter().all(Option::is_some) && !plan.target.has_triggers;
    let Some(table) = table.filter(|_| writes && !is_removed && !is_known && plan.pairing != Pairing::WholeRow) else {
        return Ok(known);
    };
    let address = if is_insert { &plan.identity[..] } else { plan.stable_address() };
    let (address_places, mut images): (Vec<_>, _) =
        (address.iter().map(|column| 2 + column).collect(), SpoolWriter::default());
    look_up(
        (plan, leg.target.database(), table),
        (address, &visible),
        (&known, &address_places),
        |(batch, row), found| {
            let mut image: Vec<_> = batch.row(row).skip(1).collect();
            match found {
                Some((now, at)) => {
                    image[2..].iter_mut().zip(now.row(at).skip(1)).for_each(|(value, stored)| *value = stored)
                }
                None => image[1] = Value::Null,
            }
            images.push_row(&image)
        },
    )?;
    images.finish()
}
