//! `match by`: finds each source row's partners, by a stored pair or by the user's query.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::duplicates::many_matches;
use super::job::Job;
use super::leg::Leg;
use super::logic::RowScope;
use super::tally::describe_key;
use crate::diff::{Difference, diff, key};
use crate::model::{Batch, ErrorKind, Operation, Result, Scalar, Value, bail, failure};
use crate::plan::Plan;
use crate::spill::{Spool, SpoolWriter};
use crate::state::tables::IDS;
use crate::state::{Memory, Store, key_text};
use crate::syntax::Renderer;
use crate::syntax::ast::OnMatch;

/// Source keys and target keys, as text.
type Ids = BTreeSet<(String, String)>;

pub(super) struct Pairs {
    store: Store,
    memory: Memory,
    stored: Ids,
    /// Those that hold before any row is written.
    current: Ids,
}

fn target_id(plan: &Plan, values: impl Iterator<Item = Scalar>) -> String {
    let values: Vec<_> = values.collect();
    key_text(
        plan.identity
            .iter()
            .map(|column| plan.target.fields[*column].name.as_str())
            .zip(values.iter().map(Scalar::get)),
    )
}

/// The primary key of an old row that starts at `start`.
fn id_of_old(plan: &Plan, batch: &Batch, row: usize, start: usize) -> String {
    target_id(
        plan,
        plan.identity
            .iter()
            .filter_map(|column| plan.place_in_old(*column))
            .map(|place| Scalar::new(batch.get(row, start + place))),
    )
}

impl Job<'_> {
    /// Both spools are sorted: `new` by the source's key and `old` by the target's primary key.
    pub(super) fn pair_with_partners(&mut self, leg: &mut Leg, new: &Spool, old: &Spool) -> Result<Difference> {
        let (mut store, mut stored) = (Store::open(leg.target.database().clone())?, Ids::new());
        let memory = self.remembers().then(|| self.memory(leg, &mut store)).transpose()?.map(|(memory, _)| memory);
        if let Some(memory) = &memory {
            store.read(&IDS, Some(memory.id))?.each_row(|batch, row| {
                Ok(_ = stored.insert((batch.get(row, 1).to_string(), batch.get(row, 2).to_string())))
            })?;
        }
        let (plan, tally, database) = (&leg.plan, &mut leg.tally, leg.target.database());
        let clauses = &plan.statement.clauses;
        // By its encoded key, each target row's id; and by source key, the rows that are still there of stored pairs.
        let (mut ids, mut remembered) = (HashMap::new(), HashMap::<&str, Vec<Vec<u8>>>::new());
        let owners: HashMap<_, _> = stored.iter().map(|(source, target)| (target.as_str(), source.as_str())).collect();
        old.each_row(|batch, row| {
            let (id, key) = (id_of_old(plan, batch, row, 0), batch.columns[0].bytes(row).to_vec());
            owners
                .get(id.as_str())
                .into_iter()
                .for_each(|source| remembered.entry(source).or_default().push(key.clone()));
            ids.insert(key, id);
            Ok(())
        })?;

        let (query, dialect) = (clauses.match_by.clone().unwrap_or_default(), database.dialect());
        let (tokens, quote) = (query.tokens(), |name: &str| dialect.quote(name));
        let bound = Renderer::new(&tokens, self.cx, &quote).with_parameters(
            &|number| dialect.parameter(number),
            &|value| dialect.literal(value),
            true,
        )?;
        let (mut keyed, mut claims, mut current, mut spared) =
            (SpoolWriter::default(), HashMap::new(), Ids::new(), HashSet::new());
        new.each_row(|batch, row| {
            self.cx.cancel().check()?;
            let source_id = key_text(plan.key_of(batch, row));
            let is_flagged =
                !batch.columns[plan.flag_place()].is_null(row) || !batch.columns[plan.filtered_place()].is_null(row);
            let (mut partners, mut rule) =
                (remembered.remove(source_id.as_str()).unwrap_or_default(), OnMatch::UpdateAll);
            if partners.is_empty() && !is_flagged {
                let values = bound.values(&RowScope {
                    cx: self.cx,
                    plan,
                    operation: Operation::Insert,
                    batch,
                    row,
                    bare_is_source: true,
                })?;
                let found = database.link()?.fetch(&bound.sql, &values.iter().map(Scalar::get).collect::<Vec<_>>());
                let found = found.map_err(|error| {
                    error.context(format!("match by, for {}", describe_key(plan.key_of(batch, row)))).at(&query.span)
                })?;
                if found.rows > 0 && found.columns.len() != plan.identity.len() {
                    bail!(
                        "match by has to return the target's primary key: {}",
                        plan.target.names_of(&plan.identity).join(", ")
                    );
                }
                partners =
                    BTreeSet::from_iter((0..found.rows).map(|row| key::of(found.row(row)))).into_iter().collect();
                if plan.within.is_empty() && partners.iter().any(|key| !ids.contains_key(key)) {
                    bail!("match by returned something that is not the primary key of a row of the target");
                }
                partners.retain(|key| ids.contains_key(key));
                rule = if partners.len() > 1 {
                    clauses.on_many_matches.unwrap_or(OnMatch::Error)
                } else {
                    clauses.on_one_match.unwrap_or(rule)
                };
            }
            match rule {
                _ if partners.is_empty() => {}
                OnMatch::Skip | OnMatch::Error => {
                    let error = if partners.len() > 1 {
                        many_matches(partners.len())
                    } else {
                        failure!("it has a match in the target").of_kind(ErrorKind::Row)
                    };
                    spared.extend(partners);
                    tally.skipped += usize::from(rule == OnMatch::Skip);
                    return if rule == OnMatch::Skip {
                        Ok(())
                    } else {
                        tally.reject(plan, Operation::Update, batch, row, error)
                    };
                }
                OnMatch::Insert => partners.clear(),
                OnMatch::UpdateFirst => partners.truncate(1),
                OnMatch::UpdateAll => {}
            }
            let own = [&[key::UNUSED], batch.columns[0].bytes(row)].concat();
            for partner in partners.iter().chain(partners.is_empty().then_some(&own)) {
                if let Some(id) = ids.get(partner) {
                    if let Some(other) = claims.insert(partner.clone(), source_id.clone()) {
                        bail!("the source rows {other} and {source_id} have the same partner in the target: {id}");
                    }
                    current.insert((source_id.clone(), id.clone()));
                }
                keyed
                    .push_row(&[Value::Bytes(partner)].into_iter().chain(batch.row(row).skip(1)).collect::<Vec<_>>())?;
            }
            Ok(())
        })?;

        // What is left of the stored pairs has lost its source row.
        let orphans = remembered
            .iter()
            .flat_map(|(source, keys)| keys.iter().map(move |key| (key, *source)))
            .filter(|(key, _)| !claims.contains_key(*key));
        let orphans: HashMap<_, _> = orphans.collect();
        current.extend(orphans.iter().map(|(key, source)| ((*source).to_owned(), ids[*key].clone())));
        let found = diff(&mut keyed.finish()?.batches(), &mut old.batches(), &plan.comparison(false))?;
        let by_source_key = |batch: Batch| {
            Ok(key::prepend(&batch, &plan.key_places()).project([0].into_iter().chain(2..=batch.columns.len())))
        };
        let is_orphan = |key: &[u8]| orphans.contains_key(&key.to_vec()) && !spared.contains(key);
        let difference = Difference {
            source_only: found.source_only.sorted(by_source_key)?,
            unequal: found.unequal.sorted(by_source_key)?,
            target_only: found.target_only.filter(|batch, row, _| is_orphan(batch.columns[0].bytes(row)))?,
            equal: found.equal,
        };
        self.pairs = memory.map(|memory| Pairs { store, memory, stored, current });
        Ok(difference)
    }

    /// Stores the pairs as they are after the writes.
    pub(super) fn save_pairs(&mut self) -> Result<()> {
        let (Some(Pairs { mut store, memory, stored, mut current }), Some(leg)) =
            (self.pairs.take(), self.legs.first())
        else {
            return Ok(());
        };
        let (plan, mut gone) = (&leg.plan, HashSet::new());
        if plan.removes_rows() {
            leg.changes[Operation::Delete as usize]
                .each_row(|batch, row| Ok(_ = gone.insert(id_of_old(plan, batch, row, plan.new_width()))))?;
        }
        current.retain(|(_, target)| !gone.contains(target));
        for rows in &leg.inserted {
            rows.each_row(|batch, row| {
                let target = target_id(plan, batch.row(row).skip(plan.new_width()).map(Scalar::new));
                Ok(_ = current.insert((key_text(plan.key_of(&batch.project(0..plan.new_width()), row)), target)))
            })?;
        }
        let rows = |these: &Ids, not: &Ids| {
            let mut rows = SpoolWriter::default();
            these.difference(not).try_for_each(|(source, target)| {
                rows.push_row(&[Value::Int(memory.id), Value::Text(source), Value::Text(target)])
            })?;
            rows.finish()
        };
        memory.save(&mut store)?;
        store.delete(&IDS, &rows(&stored, &current)?)?;
        store.insert(&IDS, &rows(&current, &stored)?)
    }
}
