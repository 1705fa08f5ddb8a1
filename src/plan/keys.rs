//! Chooses the key by which rows are paired.

use super::names::{column_name, find_column};
use super::planner::Planner;
use super::{Origin, Pairing, Uniqueness};
use crate::model::{Family, Operation, Result, Table, bail, failure};

impl Planner<'_> {
    /// The key as columns of the source. Empty if rows are compared whole.
    pub(super) fn source_key(&mut self) -> Result<Vec<usize>> {
        let (row, target) = (&self.inputs.row.table, &self.plan.target);
        let mut key = Vec::new();
        for path in &self.sync.clauses.key {
            let name = column_name(path, self.scope)?;
            if !self.is_within(&name) {
                if !self.plan.creates && self.plan.pairing != Pairing::Partner && !self.adds_columns() {
                    find_column(path, &target.fields, "the target", self.scope)?;
                }
                key.push(find_column(path, &row.fields, "the source", self.scope)?);
            }
        }
        // A file cannot keep the key that it was created with.
        let is_file = self.inputs.dialect.family() == Family::File && target.primary_key.is_empty();
        let from_source = is_file
            || self.plan.creates
            || self.plan.pairing == Pairing::Partner
            || (self.is_many() && target.primary_key.is_empty());
        if self.sync.clauses.key.is_empty() {
            let table = if from_source { row } else { target };
            for name in table.names_of(&table.primary_key).iter().filter(|name| !self.is_within(name)) {
                let missing = || {
                    failure!("the source has no column \"{name}\", which is the target's primary key")
                        .with_hint("name the key: identified by …")
                };
                key.push(row.position(name).ok_or_else(missing)?);
            }
        }
        match key.is_empty() {
            true if self.is_many() => self.plan.pairing = Pairing::WholeRow,
            true => {
                let side = if from_source { "source" } else { "target" };
                return Err(failure!("the {side} has no primary key to pair the rows by")
                    .with_hint("name the key: identified by …"));
            }
            false => {}
        }
        Ok(key
            .iter()
            .enumerate()
            .filter(|(i, column)| !key[..*i].contains(column))
            .map(|(_, column)| *column)
            .collect())
    }

    pub(super) fn choose_key(&mut self, key: &[usize]) -> Result<()> {
        let (row, plan) = (&self.inputs.row.table, &mut self.plan);
        if plan.pairing == Pairing::Partner {
            plan.carried = key.to_vec();
            plan.key = key
                .iter()
                .filter_map(|column| Some((row.fields[*column].name.clone(), plan.carried_place(*column)?)))
                .collect();
            plan.identity = plan.target.primary_key.clone();
            return Ok(());
        }
        let pair_of = |column: &usize| {
            plan.pairs.iter().position(|pair| matches!(pair.origin, Origin::Column(own) if own == *column))
        };
        let pairs: Vec<_> = if plan.pairing == Pairing::WholeRow {
            row.visible().filter_map(|i| pair_of(&i)).collect()
        } else {
            key.iter().filter_map(pair_of).collect()
        };
        if pairs.len() < key.len() {
            bail!("the key does not name one column on each side");
        }
        for pair in pairs.iter().map(|index| &plan.pairs[*index]) {
            let field = &plan.target.fields[pair.target];
            let is_set = plan.actions.iter().flatten().any(|action| action.set.contains(&pair.target));
            if is_set || (plan.has(Operation::Insert) && !pair.inserted && !field.generated) {
                bail!(
                    "the key column \"{}\" has to be written as it is, or the row would not be found again",
                    field.name
                );
            }
        }
        plan.key =
            pairs.iter().map(|index| (plan.target.fields[plan.pairs[*index].target].name.clone(), index + 1)).collect();
        plan.identity = plan
            .within
            .iter()
            .map(|(column, _)| *column)
            .chain(pairs.iter().map(|index| plan.pairs[*index].target))
            .collect();
        // A service's pages may overlap.
        if !plan.target.is_collection() {
            plan.target_uniqueness = uniqueness(&plan.target, &plan.identity);
        }
        if pairs.iter().all(|index| plan.pairs[*index].conversion.keeps_distinct())
            && !row.is_collection()
            && !key.iter().any(|column| self.inputs.row.mapped[*column])
        {
            plan.source_uniqueness = uniqueness(row, key);
        }
        Ok(())
    }
}

fn uniqueness(table: &Table, columns: &[usize]) -> Uniqueness {
    match table.unique_keys().any(|key| key.iter().all(|column| columns.contains(column))) {
        _ if table.is_unique(columns) => Uniqueness::Proven,
        true => Uniqueness::UnlessNull,
        false => Uniqueness::Unknown,
    }
}
