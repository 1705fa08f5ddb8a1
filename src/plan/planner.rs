//! Pairs the columns of a source and a target, and decides what each action does with them.

use std::sync::Arc;

use super::names::{amount, column_name, count, find_column, position};
use super::{ActionPlan, Limit, Mark, Origin, Pair, Pairing, Plan, Uniqueness};
use crate::backend::Dialect;
use crate::convert::{Conversion, Profile};
use crate::model::{
    Column, Error, Family, Field, Operation, Result, Scalar, Table, TableKind, TableName, Type, bail, failure,
};
use crate::syntax::ast::{Action, OnMatch, Path, Resolve, Sync, TableKind as Written, Timing};
use crate::syntax::{Scope, Sql};

/// The source after `map`.
pub struct Row {
    /// With the constraints that still hold.
    pub table: Table,
    /// For each column, the field that a new column should be like.
    pub settled: Vec<Field>,
    pub mapped: Vec<bool>,
}

pub struct Inputs<'a> {
    pub statement: Sync,
    pub row: Row,
    pub target_name: TableName,
    /// None if it has to be created.
    pub target: Option<Table>,
    pub dialect: &'static dyn Dialect,
    /// The values of `within`, in its order.
    pub within: Vec<Scalar>,
    /// The types of the `set` expressions, for a target that has to be created.
    pub set_fields: Vec<Field>,
    pub scope: &'a dyn Scope,
}

pub fn plan(inputs: Inputs) -> Result<Plan> {
    let target = inputs.target.clone().unwrap_or_else(|| Table::new(inputs.target_name.clone(), Vec::new()));
    let plan = Plan {
        statement: inputs.statement.clone(),
        row: inputs.row.table.fields.clone(),
        target,
        creates: inputs.target.is_none(),
        added: Vec::new(),
        pairs: Vec::new(),
        carried: Vec::new(),
        extras: Vec::new(),
        pairing: Pairing::Key,
        key: Vec::new(),
        identity: Vec::new(),
        within: Vec::new(),
        actions: Default::default(),
        mark: None,
        resolve_by: None,
        source_uniqueness: Uniqueness::Unknown,
        target_uniqueness: Uniqueness::Unknown,
        probes: false,
        warnings: Vec::new(),
    };
    let mut planner = Planner { sync: &inputs.statement, scope: inputs.scope, inputs: &inputs, plan };
    planner.check_target()?;
    let key = planner.source_key()?;
    planner.add_columns(&key)?;
    planner.pair_columns(&key)?;
    planner.plan_actions()?;
    planner.choose_key(&key)?;
    planner.choose_reads()?;
    Ok(planner.plan)
}

struct Planner<'a> {
    inputs: &'a Inputs<'a>,
    sync: &'a Sync,
    scope: &'a dyn Scope,
    plan: Plan,
}

/// Whether an expression or a placeholder in it may refer to the column.
fn refers_to(sql: &Sql, column: &str) -> bool {
    let column = column.to_lowercase();
    sql.tokens().mentions(&column)
        || sql
            .placeholders()
            .iter()
            .any(|name| name.split('.').take(2).any(|part| part == column) || name.ends_with(&column))
}

fn constant_for(value: &Scalar, field: &Field) -> Result<Scalar> {
    let conversion = Conversion::new(&Field::new("", Type::Any), field);
    Ok(Scalar::new(conversion.apply_all(&Arc::new(Column::repeat(value.get(), 1)))?.get(0)))
}

impl Planner<'_> {
    fn is_many(&self) -> bool {
        matches!(self.sync.source.kind, Written::All { .. })
    }

    fn names(&self, paths: &[Path], name: &str) -> bool {
        paths
            .iter()
            .any(|path| column_name(path, self.scope).is_ok_and(|own| own.to_lowercase() == name.to_lowercase()))
    }

    fn is_within(&self, name: &str) -> bool {
        self.sync.clauses.within.iter().any(|assignment| self.names(std::slice::from_ref(&assignment.name), name))
    }

    /// Whether the action exists and does not leave the column out.
    fn takes(&self, operation: Operation, name: &str) -> bool {
        self.sync.action(operation).is_some_and(|action| !self.names(&action.all_except, name))
    }

    /// The SQL that is run or evaluated after rows are paired.
    fn late_sql(&self) -> impl Iterator<Item = &Sql> {
        let of_actions = self.sync.actions.iter().flatten().flat_map(|Action { when, set, logic, .. }| {
            when.iter()
                .chain(set.iter().map(|assignment| &assignment.value))
                .chain(logic.iter().map(|(_, block)| &block.sql))
        });
        of_actions.chain(&self.sync.clauses.match_by)
    }

    fn check_target(&mut self) -> Result<()> {
        let (clauses, target) = (&self.sync.clauses, &self.plan.target);
        if clauses.match_by.is_some() {
            self.plan.pairing = Pairing::Partner;
        }
        if self.plan.creates && !self.sync.has(Operation::Insert) {
            return Err(failure!("the target {} does not exist", target.name)
                .with_hint("it is created if insert is one of the actions"));
        }
        if target.kind == TableKind::WithoutTransactions && !self.sync.compare {
            return Err(failure!(
                "{} is stored without transactions, so a failed sync could not be taken back",
                target.name
            )
            .with_hint("alter table … engine = InnoDB"));
        }
        if self.plan.pairing == Pairing::Partner && target.primary_key.is_empty() {
            bail!(
                "rows are paired by the target's primary key, and {} {}",
                target.name,
                if self.plan.creates { "does not exist" } else { "has none" }
            );
        }
        Ok(())
    }

    /// The key as columns of the source. Empty if rows are compared whole.
    fn source_key(&mut self) -> Result<Vec<usize>> {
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
        let from_source = self.plan.creates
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

    /// A blank file gets its columns as a new one does.
    fn adds_columns(&self) -> bool {
        self.plan.creates
            || self.sync.clauses.add_columns
            || self.inputs.target.iter().all(|target| target.visible().next().is_none())
    }

    fn add_columns(&mut self, key: &[usize]) -> Result<()> {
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

    fn pair_columns(&mut self, key: &[usize]) -> Result<()> {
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

    fn plan_actions(&mut self) -> Result<()> {
        let both = [&self.inputs.row.table.fields[..], &self.plan.target.fields].concat();
        for (operation, action) in
            Operation::ALL.into_iter().filter_map(|operation| Some((operation, self.sync.action(operation)?)))
        {
            for path in action.all_except.iter().chain(&action.ignore_changes) {
                let name = column_name(path, self.scope)?;
                if position(&name, &self.inputs.row.table.fields).or(self.plan.target.position(&name)).is_none() {
                    find_column(path, &both, "the source or the target", self.scope)?;
                }
            }
            let mut set = Vec::new();
            for assignment in &action.set {
                let column = find_column(&assignment.name, &self.plan.target.fields, "the target", self.scope)?;
                if set.contains(&column)
                    || self.plan.target.fields[column].generated
                    || self.plan.within.iter().any(|(own, _)| *own == column)
                {
                    return Err(failure!("this column cannot be set: it is generated, or already has a value")
                        .at(&assignment.name.span));
                }
                set.push(column);
            }
            let limit = action.limit.as_ref().map(|limit| {
                let amount = if limit.is_percent {
                    amount(&limit.count, self.scope)?
                } else {
                    count(&limit.count, 0, self.scope)? as f64
                };
                Ok::<_, Error>(Limit {
                    is_error: limit.is_error,
                    amount,
                    is_percent: limit.is_percent,
                    span: limit.span.clone(),
                })
            });
            if let (Operation::Delete, Some(&column)) = (operation, set.first()) {
                let (value, field) = (&action.set[0].value, &self.plan.target.fields[column]);
                let constant = value
                    .constant(self.scope)?
                    .map(|constant| constant_for(&constant, field).map_err(|error| error.at(&value.span)));
                let resets = !self.plan.pairs.iter().any(|pair| pair.target == column && pair.compared);
                self.plan.mark = Some(Mark { column, constant: constant.transpose()?, resets });
            }
            let writes = action.logic.iter().all(|(timing, _)| *timing != Timing::Instead);
            self.plan.actions[operation as usize] = Some(ActionPlan { set, limit: limit.transpose()?, writes });
        }
        Ok(())
    }

    fn choose_key(&mut self, key: &[usize]) -> Result<()> {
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
        plan.target_uniqueness = uniqueness(&plan.target, &plan.identity);
        if pairs.iter().all(|index| plan.pairs[*index].conversion.keeps_distinct())
            && !key.iter().any(|column| self.inputs.row.mapped[*column])
        {
            plan.source_uniqueness = uniqueness(row, key);
        }
        Ok(())
    }

    fn choose_reads(&mut self) -> Result<()> {
        let (row, clauses, target) = (&self.inputs.row.table, &self.sync.clauses, &self.plan.target);
        if let Some(Resolve::Column { column, .. }) = &clauses.resolve {
            self.plan.resolve_by = Some(find_column(column, &row.fields, "the source", self.scope)?);
        }
        let late: Vec<_> = self.late_sql().collect();
        let is_used = |field: &Field| late.iter().any(|sql| refers_to(sql, &field.name));
        let used =
            row.visible().filter(|column| is_used(&row.fields[*column]) && self.plan.source_place(*column).is_none());
        let carried: Vec<_> = used.chain(self.plan.resolve_by).collect();

        // A row may have to be deleted and inserted again to free a unique value.
        let needs_whole_rows = !target.uniques.is_empty() && self.sync.has(Operation::Update);
        let constrained = target
            .uniques
            .iter()
            .flat_map(|unique| unique.columns.clone())
            .chain(target.foreign_keys.iter().filter_map(|key| target.positions(&key.columns)).flatten());
        let set = self.plan.actions.iter().flatten().flat_map(|action| action.set.clone());
        let needed = target.visible().filter(|column| needs_whole_rows || is_used(&target.fields[*column]));
        let extras: Vec<_> = [&target.address[..], &target.primary_key]
            .concat()
            .into_iter()
            .chain(constrained)
            .chain(set)
            .chain(needed)
            .collect();

        let plan = &mut self.plan;
        for column in carried {
            plan.carried.extend(plan.carried_place(column).is_none().then_some(column));
        }
        for column in extras {
            plan.extras.extend(plan.place_in_old(column).is_none().then_some(column));
        }
        let deletes_the_missing = self.sync.has(Operation::Delete) && clauses.deleted_when.is_none();
        let has_percent =
            plan.actions.iter().flatten().any(|action| action.limit.as_ref().is_some_and(|limit| limit.is_percent));
        let is_indexed = plan.target_uniqueness != Uniqueness::Unknown && self.inputs.dialect.family() != Family::File;
        plan.probes =
            plan.pairing == Pairing::Key && is_indexed && !deletes_the_missing && !has_percent && !self.sync.both_ways;
        if matches!(clauses.on_many_matches, Some(OnMatch::UpdateFirst))
            && plan.target.primary_key.is_empty()
            && plan.target.address.is_empty()
        {
            bail!("\"update first\" needs a primary key to tell which row is the first");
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
