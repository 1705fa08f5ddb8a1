//! Builds a plan step by step, and decides what each action does and what has to be read.

use std::sync::Arc;

use super::names::{amount, column_name, count, find_column, position};
use super::{ActionPlan, Limit, Mark, Pairing, Plan, Uniqueness};
use crate::backend::Dialect;
use crate::convert::Conversion;
use crate::model::{
    Column, Error, Family, Field, Operation, Result, Scalar, Table, TableKind, TableName, Type, bail, failure,
};
use crate::syntax::ast::{Action, Ids, OnMatch, Path, Resolve, Sync, TableKind as Written, Timing};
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
        notes_regions: false,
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
    planner.check_memory()?;
    Ok(planner.plan)
}

pub(super) struct Planner<'a> {
    pub inputs: &'a Inputs<'a>,
    pub sync: &'a Sync,
    pub scope: &'a dyn Scope,
    pub plan: Plan,
}

/// Whether an expression or a placeholder in it may refer to the column.
pub(super) fn refers_to(sql: &Sql, column: &str) -> bool {
    let column = column.to_lowercase();
    sql.tokens().mentions(&column)
        || sql
            .placeholders()
            .iter()
            .any(|name| name.split('.').take(2).any(|part| part == column) || name.ends_with(&column))
}

pub(super) fn constant_for(value: &Scalar, field: &Field) -> Result<Scalar> {
    let conversion = Conversion::new(&Field::new("", Type::Any), field);
    Ok(Scalar::new(conversion.apply_all(&Arc::new(Column::repeat(value.get(), 1)))?.get(0)))
}

impl Planner<'_> {
    pub fn is_many(&self) -> bool {
        matches!(self.sync.source.kind, Written::All { .. })
    }

    pub fn names(&self, paths: &[Path], name: &str) -> bool {
        paths
            .iter()
            .any(|path| column_name(path, self.scope).is_ok_and(|own| own.to_lowercase() == name.to_lowercase()))
    }

    pub fn is_within(&self, name: &str) -> bool {
        self.sync.clauses.within.iter().any(|assignment| self.names(std::slice::from_ref(&assignment.name), name))
    }

    /// Whether the action exists and does not leave the column out.
    pub fn takes(&self, operation: Operation, name: &str) -> bool {
        self.sync.action(operation).is_some_and(|action| !self.names(&action.all_except, name))
    }

    /// The SQL that is run or evaluated after rows are paired.
    pub fn late_sql(&self) -> impl Iterator<Item = &Sql> {
        let of_actions = self.sync.actions.iter().flatten().flat_map(|Action { when, set, logic, .. }| {
            when.iter()
                .chain(set.iter().map(|assignment| &assignment.value))
                .chain(logic.iter().map(|(_, block)| &block.sql))
        });
        of_actions.chain(&self.sync.clauses.match_by)
    }

    fn check_target(&mut self) -> Result<()> {
        let (clauses, target) = (&self.sync.clauses, &self.plan.target);
        if clauses.has_partners() {
            self.plan.pairing = Pairing::Partner;
        }
        if self.plan.creates && !self.sync.has(Operation::Insert) {
            return Err(failure!("the target {} does not exist", target.name)
                .with_hint("it is created if insert is one of the actions"));
        }
        if self.plan.creates && clauses.apply_to.is_some() {
            bail!("the target {} does not exist, so there is nothing to compare with", target.name);
        }
        if target.is_collection() && clauses.keep_undo.is_some() {
            bail!("\"keep undo\" needs a transaction, and a web service has none");
        }
        if target.kind == TableKind::WithoutTransactions && !self.sync.compare && clauses.apply_to.is_none() {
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

    fn check_memory(&self) -> Result<()> {
        let (plan, clauses, name) = (&self.plan, &self.sync.clauses, &self.plan.target.name);
        if clauses.ids.is_some()
            && (plan.target.primary_key.is_empty() || (self.inputs.dialect.family() == Family::File && plan.creates))
        {
            bail!("\"keep ids\" records the target's primary key, and {name} has none");
        }
        let has_twins = plan.pairing == Pairing::WholeRow
            || (clauses.on_many_matches.is_some()
                && plan.stable_address() == plan.identity
                && plan.pairing == Pairing::Key);
        if clauses.keep_undo.is_some() && has_twins {
            bail!("\"keep undo\" has to find each row again, and {name} has no primary key");
        }
        Ok(())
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

    fn choose_reads(&mut self) -> Result<()> {
        let (row, clauses, target) = (&self.inputs.row.table, &self.sync.clauses, &self.plan.target);
        if let Some(Resolve::Column { column, .. }) = &clauses.resolve {
            self.plan.resolve_by = Some(find_column(column, &row.fields, "the source", self.scope)?);
        }
        let late: Vec<_> = self.late_sql().collect();
        let is_used = |field: &Field| late.iter().any(|sql| refers_to(sql, &field.name));
        let used =
            row.visible().filter(|column| is_used(&row.fields[*column]) && self.plan.source_place(*column).is_none());
        let carried: Vec<_> = used.chain(self.plan.resolve_by).chain(self.plan.tracked_column()).collect();

        // A row may have to be deleted and inserted again to free a unique value.
        let needs_whole_rows = (!target.uniques.is_empty() && self.sync.has(Operation::Update))
            || clauses.keeps_images()
            || clauses.apply_to.is_some()
            || target.is_collection();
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
        // Undo gives a text file its values back as it spelled them, and so does a request to a service.
        let is_spelled = clauses.keep_undo.is_some() || plan.target.is_collection();
        let spelled = plan.pairs.iter().filter(|pair| pair.reading.is_some() && is_spelled);
        plan.extras.extend(spelled.map(|pair| pair.target));
        plan.notes_regions =
            self.inputs.dialect.family() == Family::Postgres && plan.pairing == Pairing::Key && !self.sync.both_ways;
        let deletes_the_missing = self.sync.has(Operation::Delete) && clauses.deleted_when.is_none();
        let has_percent =
            plan.actions.iter().flatten().any(|action| action.limit.as_ref().is_some_and(|limit| limit.is_percent));
        let is_indexed = plan.target_uniqueness != Uniqueness::Unknown && self.inputs.dialect.family() != Family::File;
        let is_by_key = (plan.pairing == Pairing::Key && is_indexed) || clauses.ids == Some(Ids::Generate);
        plan.probes = is_by_key
            && !deletes_the_missing
            && !has_percent
            && !self.sync.both_ways
            && clauses.track_changes.is_none();
        if matches!(clauses.on_many_matches, Some(OnMatch::UpdateFirst))
            && plan.target.primary_key.is_empty()
            && plan.target.address.is_empty()
        {
            bail!("\"update first\" needs a primary key to tell which row is the first");
        }
        Ok(())
    }
}
