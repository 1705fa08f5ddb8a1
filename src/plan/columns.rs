//! Pairs the source's columns with the target's, and adds those that the target is to get.

use std::sync::Arc;

use super::names::{column_name, find_column};
use super::planner::{Planner, constant_for, refers_to};
use super::{Origin, Pair, Pairing};
use crate::convert::{Conversion, Profile};
use crate::model::{Column, Field, Operation, Result, Table, Type, failure};
use crate::syntax::ast::{Action, Resolve};

impl Planner<'_> {
    /// A blank file gets its columns as a new one does.
    pub(super) fn adds_columns(&self) -> bool {
        self.plan.creates || self.sync.clauses.add_columns || self.inputs.target.iter().all(Table::is_blank)
    }

    pub(super) fn add_columns(&mut self, key: &[usize]) -> Result<()> {
        let (row, within) = (&self.inputs.row, &self.sync.clauses.within);
        if !self.adds_columns() {
            return Ok(());
        }
        let is_written = |i: &usize| {
            let name = &row.table.fields[*i].name;
            key.contains(i) || self.takes(Operation::Insert, name) || self.takes(Operation::Update, name)
        };
        let mut wanted: Vec<_> =
            row.table.visible().filter(is_written).map(|i| (row.settled[i].clone(), key.contains(&i))).collect();
        if self.plan.creates {
            for (assignment, value) in within.iter().zip(&self.inputs.within).rev() {
                let (name, mut profile) =
                    (column_name(&assignment.name, self.scope)?, Profile::new(&Field::new("", Type::Any), false));
                profile.observe(&Arc::new(Column::repeat(value.get(), 1)));
                wanted.retain(|(field, _)| field.name.to_lowercase() != name.to_lowercase());
                wanted.insert(0, (profile.finish(false).named(name), true));
            }
            wanted.extend(self.inputs.set_fields.iter().map(|field| (field.clone(), false)));
        }
        let indexed = row.table.foreign_keys.iter().flat_map(|key| &key.columns).cloned();
        let indexed: Vec<_> = indexed
            .chain(row.table.uniques.iter().flat_map(|unique| row.table.names_of(&unique.columns)))
            .filter(|_| self.is_many())
            .collect();
        for (source, is_key) in wanted {
            let is_known = |field: &Field| {
                field.name == source.name
                    || (!self.plan.creates && field.name.to_lowercase() == source.name.to_lowercase())
            };
            if self.plan.target.fields.iter().any(|field| !field.hidden && is_known(field)) {
                continue;
            }
            let key_width = if is_key { key.len() + within.len() } else { usize::from(indexed.contains(&source.name)) };
            let nullable = source.nullable || !self.plan.creates || !self.is_many();
            let target = &mut self.plan.target;
            if self.plan.creates && is_key {
                target.primary_key.push(target.fields.len());
            }
            // The hidden columns stay last, as they will be in the table itself.
            let place = target.visible().count();
            target.address.iter_mut().filter(|column| **column >= place).for_each(|column| *column += 1);
            target.fields.insert(place, Field { nullable, ..self.inputs.dialect.adopt(&source, key_width) });
            self.plan.added.push(place);
        }
        if self.plan.creates {
            let target = &mut self.plan.target;
            let rank =
                |column: &usize| key.iter().position(|i| row.table.fields[*i].name == target.fields[*column].name);
            let mut ordered = target.primary_key.clone();
            ordered.sort_by_key(rank);
            target.primary_key = ordered;
        }
        Ok(())
    }

    pub(super) fn pair_columns(&mut self, key: &[usize]) -> Result<()> {
        let (row, clauses) = (&self.inputs.row, &self.sync.clauses);
        for (assignment, value) in clauses.within.iter().zip(&self.inputs.within) {
            let target = find_column(&assignment.name, &self.plan.target.fields, "the target", self.scope)?;
            let field = &self.plan.target.fields[target];
            let value = constant_for(value, field).map_err(|error| error.at(&assignment.value.span))?;
            let conversion = Conversion::exact(field, field);
            self.plan.within.push((target, value.clone()));
            self.plan.pairs.push(Pair {
                origin: Origin::Constant(value),
                target,
                conversion,
                reading: None,
                inserted: true,
                updated: false,
                compared: false,
            });
        }
        let mut unpaired = Vec::new();
        for source in row.table.visible() {
            let name = &row.table.fields[source].name;
            // Of two source columns that differ only in case, the exact one wins.
            let target = self
                .plan
                .target
                .position(name)
                .filter(|target| row.table.position(&self.plan.target.fields[*target].name) == Some(source));
            match target {
                Some(_) if self.is_within(name) => {}
                Some(target) => {
                    let pair = self.pair(source, target, key.contains(&source));
                    self.plan.pairs.extend(pair);
                }
                None if key.contains(&source) || !self.would_be_lost(source) => {}
                None => unpaired.push(format!("\"{name}\"")),
            }
        }
        for assignment in &clauses.map {
            let name = column_name(&assignment.name, self.scope)?;
            let helps =
                self.late_sql().chain(&clauses.filter).chain(&clauses.deleted_when).any(|sql| refers_to(sql, &name));
            if !helps && !self.names(&clauses.key, &name) && !self.is_resolved_by(&name) {
                find_column(&assignment.name, &self.plan.target.fields, "the target", self.scope)?;
            }
        }
        if !row.table.names().any(|name| self.plan.target.position(name).is_some()) {
            let list = |table: &Table| table.names().take(8).collect::<Vec<_>>().join(", ");
            return Err(failure!("the source and the target have no column in common").with_hint(format!(
                "the source has {}; the target has {}",
                list(&row.table),
                list(&self.plan.target)
            )));
        }
        if !unpaired.is_empty() {
            self.plan.warnings.push(format!(
                "{} has no column {}, so that is not synced; see \"all except\" and \"add columns\"",
                self.plan.target.name,
                unpaired.join(", ")
            ));
        }
        Ok(())
    }

    fn is_resolved_by(&self, name: &str) -> bool {
        matches!(&self.sync.clauses.resolve, Some(Resolve::Column { column, .. }) if self.names(std::slice::from_ref(column), name))
    }

    /// Whether nothing in the statement shows that the user knows of a source column that the target lacks.
    fn would_be_lost(&self, source: usize) -> bool {
        let name = &self.inputs.row.table.fields[source].name;
        let is_excepted = self.sync.actions.iter().flatten().any(|action| self.names(&action.all_except, name));
        let is_mapped = self.inputs.row.mapped[source]
            || self.sync.clauses.map.iter().any(|assignment| refers_to(&assignment.value, name));
        !is_excepted && !is_mapped && (self.sync.has(Operation::Insert) || self.sync.has(Operation::Update))
    }

    fn pair(&mut self, source: usize, target: usize, is_source_key: bool) -> Option<Pair> {
        let (row, table) = (&self.inputs.row, &self.plan.target);
        let (name, stored) = (&table.fields[target].name, table.fields[target].clone());
        let is_key = (is_source_key && self.plan.pairing == Pairing::Key)
            || (self.plan.pairing == Pairing::WholeRow && !stored.generated);
        let is_own_id = table.primary_key.contains(&target) && !is_key && !row.mapped[source];
        let is_set = |action: &Action| {
            action.set.iter().any(|assignment| self.names(std::slice::from_ref(&assignment.name), name))
        };
        let is_ignored = self.sync.actions[..2]
            .iter()
            .flatten()
            .any(|action| self.names(&action.ignore_changes, name) || is_set(action));

        let inserted = !stored.generated
            && self.takes(Operation::Insert, name)
            && !(is_own_id && self.plan.pairing == Pairing::Partner);
        let is_updatable = !stored.generated && !is_key && !is_own_id;
        let updated = is_updatable && self.takes(Operation::Update, name);
        let compared = is_updatable
            && !is_ignored
            && if self.sync.has(Operation::Update) { updated } else { inserted || !self.sync.has(Operation::Insert) };
        if !(is_key || inserted || updated || compared)
            || (self.plan.pairing == Pairing::WholeRow && !inserted && self.sync.has(Operation::Insert))
        {
            return None;
        }
        // A text file takes the source's types.
        let is_untyped = stored.storage.notation().is_some();
        let mut field = stored.clone();
        if is_untyped {
            field.ty = self.inputs.dialect.adopt(&row.settled[source], 0).ty;
            if let Some(notation) = field.storage.notation_mut() {
                notation.point_by_default = true;
            }
        }
        let reading = is_untyped.then(|| Conversion::new(&Field { ty: stored.ty, ..field.clone() }, &field));
        let conversion = Conversion::new(&row.table.fields[source], &field);
        self.plan.target.fields[target] = field;
        Some(Pair { origin: Origin::Column(source), target, conversion, reading, inserted, updated, compared })
    }
}
