//! One source and one target, from their descriptions to the changes between them.

use super::job::Job;
use super::partners::Pairs;
use super::tally::Tally;
use super::tracking::Progress;
use super::transform::Transform;
use super::watch::{Narrowed, Watching};
use crate::exec::catalog::Located;
use crate::exec::evaluator::{Evaluator, INPUT, with_plain_names};
use crate::exec::settle::{Settling, into_engine, unread};
use crate::exec::source::Source;
use crate::model::{Error, Family, Field, Result, Table, TableName, Type};
use crate::plan::{self, Inputs, Plan, Row};
use crate::spill::{Spool, SpoolWriter};
use crate::syntax::ast::Sync;

pub(super) struct Leg {
    pub source: Source,
    pub transform: Transform,
    pub target: Located,
    /// The target as it is before the sync.
    pub existing: Option<Table>,
    pub plan: Plan,
    pub tally: Tally,
    /// The changes by operation: after the rules, and in the end those that were made.
    pub changes: [Spool; 3],
    /// Under `match by`: the rows that were inserted, each with its new primary key.
    pub inserted: Vec<Spool>,
    pub pairs: Pairs,
    pub progress: Option<Progress>,
    /// Under `keep ids`: what the target's identity holds for each source row.
    pub source_keys: Option<SpoolWriter>,
    /// Under `once`: the sorted keys of the changes that are repeats.
    pub repeats: Spool,
    /// Under `track changes`: the source, if it is a table or a file; both sides as they stood; and the keys to compare.
    pub origin: Option<Located>,
    pub watching: Option<Watching>,
    pub narrowed: Option<Narrowed>,
}

impl Job<'_> {
    pub(super) fn open_leg(
        &mut self,
        mut statement: Sync,
        mut source: Source,
        mut target: Located,
        progress: Option<Progress>,
    ) -> Result<Leg> {
        let target_span = statement.target.sql.span.clone();
        let at_target = |error: Error| error.at(&target_span);
        let existing = target.find().map_err(at_target)?;
        target.name = existing.as_ref().map_or(target.name.clone(), |table| table.name.clone());
        let dialect = target.database().dialect();
        let has_no_columns = source.table.fields.is_empty();
        if has_no_columns {
            // An empty list of documents has whatever columns it is asked for, and no row to evaluate.
            statement = statement.for_no_rows();
            let key =
                statement.clauses.key.iter().map(|path| path.last().resolve(self.cx)).collect::<Result<Vec<_>>>()?;
            let mut table = Table::new(TableName::default(), Vec::new());
            for name in existing.iter().flat_map(|table| table.names()).chain(key.iter().map(String::as_str)) {
                table.fields.extend(table.position(name).is_none().then(|| Field::new(name, Type::Any)));
            }
            table.primary_key = existing.as_ref().map_or(Vec::new(), |existing| existing.primary_key.clone());
            source = Source::of_rows(table.fields, Spool::default());
            source.table.primary_key = table.primary_key;
        }
        let tracker = match progress.as_ref().filter(|_| !has_no_columns) {
            // Each of its queries was filtered by itself.
            Some(progress) if statement.clauses.for_each.is_some() => {
                progress.at_first().tracker(self.cx, &mut source)?
            }
            Some(progress) => progress.tracker(self.cx, &mut source)?,
            None => None,
        };
        let transform = Transform::new(self.cx, &statement, &mut source, !self.is_cautious)?.tracking(tracker);

        let is_text_file = dialect.adopt(&Field::new("", Type::Any), 0).storage.notation().is_some();
        let needs_type = |column: &usize| {
            let field = &transform.row.fields[*column];
            let is_new = existing.as_ref().is_none_or(|table| {
                (statement.clauses.add_columns || table.is_blank()) && table.position(&field.name).is_none()
            });
            let has_none = if is_text_file {
                field.ty == Type::Any
            } else {
                is_new && field.native_in(dialect.family()).is_none()
            };
            has_none && !statement.explain && !transform.mapped.contains(column)
        };
        let untyped: Vec<_> = source.table.visible().filter(needs_type).collect();
        let settling =
            if is_text_file || dialect.family() == Family::Sqlite { Settling::MixedTable } else { Settling::Table };
        let mut settled = transform.row.fields.clone();
        untyped.iter().zip(source.settle(&untyped, settling)?).for_each(|(column, field)| settled[*column] = field);

        let inputs = Inputs {
            within: statement
                .clauses
                .within
                .iter()
                .map(|assignment| self.cx.value_of(&assignment.value))
                .collect::<Result<_>>()?,
            set_fields: if existing.is_none() { self.set_fields(&statement, &settled)? } else { Vec::new() },
            row: Row {
                table: transform.row.clone(),
                mapped: (0..settled.len()).map(|column| transform.mapped.contains(&column)).collect(),
                settled,
            },
            statement: statement.clone(),
            target_name: target.name.clone(),
            target: existing.clone(),
            dialect,
            scope: self.cx,
        };
        let plan = plan::plan(inputs).map_err(at_target)?;
        if let Some(table) = existing.as_ref().filter(|_| self.writes(&target) && !target.is_bypassed) {
            target.database().link()?.guard(table, plan.target_uniqueness == plan::Uniqueness::Proven)?;
        }
        let tally = Tally {
            label: target.label(),
            allowance: self.allowance.clone(),
            meter: self.meter.clone(),
            ..Tally::default()
        };
        let source_keys =
            (statement.clauses.ids.is_some() && plan.pairing != plan::Pairing::Partner).then(SpoolWriter::default);
        let (changes, inserted, pairs, repeats, origin, watching, narrowed) = Default::default();
        Ok(Leg {
            source,
            transform,
            target,
            existing,
            plan,
            tally,
            changes,
            inserted,
            pairs,
            progress,
            source_keys,
            repeats,
            origin,
            watching,
            narrowed,
        })
    }

    /// The columns that `set` needs in a table that is yet to be created from these.
    fn set_fields(&mut self, statement: &Sync, row: &[Field]) -> Result<Vec<Field>> {
        let mut fields: Vec<Field> = Vec::new();
        for assignment in statement.actions.iter().flatten().flat_map(|action| &action.set) {
            let name = assignment.name.last().resolve(self.cx)?;
            let known = || row.iter().chain(&fields);
            if known().all(|field| field.name.to_lowercase() != name.to_lowercase()) {
                let text = with_plain_names(&assignment.value, &|_, name| Ok(name.into()))?;
                let inputs = known().map(|field| into_engine(field, &unread(field))).collect();
                let evaluator = Evaluator::new(self.cx, inputs, &[text], INPUT, false)
                    .map_err(|error| error.at(&assignment.value.span))?;
                fields.push(evaluator.fields()[0].clone().named(name));
            }
        }
        Ok(fields)
    }
}
