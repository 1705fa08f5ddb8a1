//! Puts the writes in an order in which the target's constraints hold after each.
//!
//! 1. Unique values that are wanted elsewhere are released.
//! 2. Rows are deleted, children first, unless a row has yet to be pointed away from them.
//! 3. Table by table, parents first: the updates that leave foreign keys alone, then the inserts.
//! 4. The updates of foreign keys, and the foreign keys that an insert had to leave NULL.
//! 5. The remaining deletes.

use super::constraints::{Reference, references};
use super::hierarchy::{Places, by_rank, depths};
use super::locality::arrange;
use super::release::replace_rows;
use super::step::{Step, update_steps};
use super::{Changes, Release};
use crate::backend::Database;
use crate::model::{Family, Operation, Result};
use crate::spill::Spool;

/// Parents come first in `tables`.
pub fn order(database: &Database, tables: &[Changes], release: Release) -> Result<Vec<Step>> {
    let orderer = Orderer { tables, references: references(tables), family: database.dialect().family() };
    let updates =
        tables.iter().enumerate().map(|(table, changes)| update_steps(table, changes)).collect::<Result<Vec<_>>>()?;
    let deletes_late = orderer.deletes_late(&updates);
    let [mut releases, mut early_deletes, mut main, mut repointing, mut late_deletes] = <[Vec<Step>; 5]>::default();
    for ((table, changes), mut updates) in tables.iter().enumerate().zip(updates) {
        releases.extend(replace_rows(database, changes, &mut updates)?);
        let mut deletes = Step::new(table, changes.plan, Operation::Delete, changes.of(Operation::Delete).clone());
        let late_delete = (deletes_late[table] && changes.plan.removes_rows()).then_some(&mut deletes);
        releases
            .extend(release.steps(database, changes, &mut updates, late_delete, &|step| {
                orderer.repoints(step).next().is_some()
            })?);
        let (late, early): (Vec<_>, Vec<_>) =
            updates.into_iter().partition(|step| orderer.repoints(step).next().is_some());
        main.extend(early);
        orderer.inserts(table, &mut main, &mut repointing)?;
        repointing.extend(late);
        orderer.deletes(deletes, if deletes_late[table] { &mut late_deletes } else { &mut early_deletes })?;
    }
    // Rows in a cycle are cut loose before any of their tables is deleted from.
    [&mut early_deletes, &mut late_deletes].into_iter().for_each(|steps| steps.sort_by_key(|step| !step.is_auxiliary));
    let steps = [releases, early_deletes, main, repointing, late_deletes].into_iter().flatten();
    let steps: Vec<_> = steps.filter(|step| !step.rows.is_empty()).collect();
    if let [changes] = tables { arrange(changes.plan, orderer.family, steps) } else { Ok(steps) }
}

struct Orderer<'a> {
    tables: &'a [Changes<'a>],
    references: Vec<Reference>,
    family: Family,
}

impl Orderer<'_> {
    /// The foreign keys that an update changes.
    fn repoints(&self, step: &Step) -> impl Iterator<Item = &Reference> {
        self.references.iter().filter(|key| {
            key.child == step.table && step.columns.iter().any(|(column, _)| key.columns.contains(column))
        })
    }

    fn deletes_late(&self, updates: &[Vec<Step>]) -> Vec<bool> {
        let mut late = vec![false; self.tables.len()];
        let mut reached: Vec<_> =
            updates.iter().flatten().flat_map(|step| self.repoints(step)).map(|key| key.parent).collect();
        while let Some(table) = reached.pop() {
            if !std::mem::replace(&mut late[table], true) {
                reached.extend(self.references.iter().filter(|key| key.child == table).map(|key| key.parent));
            }
        }
        late
    }

    /// The columns of the table's foreign keys that may be NULL, of those keys that `chosen` accepts.
    fn nullable(&self, table: usize, chosen: impl Fn(&Reference) -> bool) -> Vec<usize> {
        let keys = self.references.iter().filter(|key| key.child == table && chosen(key));
        let plan = self.tables[table].plan;
        keys.flat_map(|key| key.columns.clone())
            .filter(|column| plan.target.fields[*column].nullable && !plan.identity.contains(column))
            .collect()
    }

    /// The rows by their depth in the table's own hierarchy, and those in cycles.
    fn layers(&self, step: &Step, places: impl Fn(&[usize]) -> Option<Vec<usize>>) -> Result<(Vec<Spool>, Spool)> {
        let own = self.references.iter().filter(|key| key.child == step.table && key.parent == step.table);
        let keys: Vec<Places> = own.filter_map(|key| places(&key.columns).zip(places(&key.parent_columns))).collect();
        if keys.is_empty() || step.rows.is_empty() || step.write != Some(step.operation) {
            return Ok((vec![step.rows.clone()], Spool::default()));
        }
        let is_delete = step.operation == Operation::Delete;
        let depths =
            depths(&step.rows, &keys, self.family == Family::Duckdb || (is_delete && self.family == Family::Mysql))?;
        let ranks: Vec<_> = depths
            .iter()
            .map(|depth| depth.map(|depth| if is_delete { -i64::from(depth) } else { depth.into() }))
            .collect();
        let ((sorted, sizes), mut start) = (by_rank(&step.rows, &ranks)?, 0);
        let layer = |size: &usize| {
            start += size;
            sorted.slice(start - size..start)
        };
        // DuckDB does not see a parent that comes in the same statement.
        let layers =
            if self.family == Family::Duckdb { sizes.iter().map(layer).collect() } else { vec![sorted.clone()] };
        Ok((layers, step.rows.filter(|_, _, position| depths[position].is_none())?))
    }

    fn inserts(&self, table: usize, steps: &mut Vec<Step>, completions: &mut Vec<Step>) -> Result<()> {
        let changes = &self.tables[table];
        let whole = Step::new(table, changes.plan, Operation::Insert, changes.of(Operation::Insert).clone());
        let (layers, cyclic) = self.layers(&whole, |columns| changes.plan.places_after(Operation::Insert, columns))?;
        let is_ahead =
            |key: &Reference| key.parent > table && !self.tables[key.parent].of(Operation::Insert).is_empty();
        for (rows, is_cyclic) in layers.into_iter().map(|rows| (rows, false)).chain([(cyclic, true)]) {
            let postponed = self.nullable(table, |key| is_ahead(key) || (is_cyclic && key.parent == table));
            let later: Vec<_> = whole
                .columns
                .iter()
                .copied()
                .filter(|(column, _)| postponed.contains(column) && whole.write.is_some())
                .collect();
            if later.is_empty() {
                steps.push(Step { rows, ..whole.clone() });
                continue;
            }
            completions.push(whole.auxiliary(
                later.clone(),
                rows.filter(|batch, row, _| later.iter().any(|(_, place)| !batch.columns[*place].is_null(row)))?,
            ));
            let (rows, null) = Step::with_nulls(&rows)?;
            let columns = whole
                .columns
                .iter()
                .map(|&(column, place)| (column, if postponed.contains(&column) { null } else { place }))
                .collect();
            steps.push(Step { rows, columns, ..whole.clone() });
        }
        Ok(())
    }

    /// Puts the table's deletes before those that are in `steps`, which are of its parents.
    fn deletes(&self, mut whole: Step, steps: &mut Vec<Step>) -> Result<()> {
        let (table, plan) = (whole.table, self.tables[whole.table].plan);
        let (layers, cyclic) = self.layers(&whole, |columns| plan.places_before(columns))?;
        let is_ahead =
            |key: &Reference| key.parent > table && !self.tables[key.parent].of(Operation::Delete).is_empty();
        let mut own = Vec::new();
        for (rows, columns) in
            [(&whole.rows, self.nullable(table, is_ahead)), (&cyclic, self.nullable(table, |key| key.parent == table))]
        {
            if !columns.is_empty() && !rows.is_empty() && plan.removes_rows() {
                let (rows, null) = Step::with_nulls(rows)?;
                own.push(whole.auxiliary(columns.into_iter().map(|column| (column, null)).collect(), rows));
            }
        }
        whole.is_revisit |= !own.is_empty();
        own.extend([cyclic].into_iter().chain(layers).map(|rows| Step { rows, ..whole.clone() }));
        steps.splice(..0, own);
        Ok(())
    }
}
