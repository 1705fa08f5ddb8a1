//! `match by` and `generate ids`: finds each source row's partners, by a stored pair or by the user's query.
//!
//! Rows are paired here by the ledger key of the target's id.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::duplicates::many_matches;
use super::job::Job;
use super::leg::Leg;
use super::logic::RowScope;
use super::pairing::sorted;
use super::rows::OldRows;
use super::tally::describe_key;
use super::unconfirmed::Unconfirmed;
use crate::backend::Scan;
use crate::diff::{Difference, diff, key};
use crate::model::{Batch, Column, ErrorKind, Operation, Result, Scalar, Type, Value, bail, failure};
use crate::plan::Plan;
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::state::{Ledger, Memory, ids};
use crate::syntax::ast::OnMatch;
use crate::syntax::{Bound, Renderer};

#[derive(Default)]
pub(super) struct Pairs {
    stored: Spool,
    /// Those that hold before any row is written, each behind the ledger key of its target's id, and sorted by that.
    current: Spool,
    /// The old rows for which the source had no row.
    target_only: Spool,
    /// None unless the pairs are committed apart from the rows.
    apart: Option<Memory>,
    /// The inserts that failed at an outlet.
    pub failed: Spool,
}

/// The ids of the primary keys at these places.
fn target_ids(plan: &Plan, batch: &Batch, places: impl IntoIterator<Item = usize>) -> Arc<Column> {
    ids::of_keys(&plan.target.names_of(&plan.identity), &batch.project(places))
}

pub(super) fn old_ids(plan: &Plan, old: &Batch) -> Arc<Column> {
    target_ids(plan, old, plan.identity.iter().filter_map(|column| plan.place_in_old(*column)))
}

pub(super) fn source_ids(plan: &Plan, batch: &Batch) -> Arc<Column> {
    ids::of_keys(&plan.key_names(), &batch.project(plan.key_places()))
}

/// Rows behind the ledger key of an id of theirs.
pub(super) fn behind(ids: &Column, batch: &Batch) -> Batch {
    Batch::new([Ledger::keys(ids)]).beside(batch)
}

pub(super) fn without_first(batch: &Batch) -> Batch {
    batch.project(1..batch.columns.len())
}

/// The user's query, and the target's rows that it may return.
struct Matcher {
    query: Bound,
    known: HashSet<u128>,
}

impl Job<'_> {
    /// `new` is sorted by the source's key.
    pub(super) fn pair_with_partners(&mut self, leg: &mut Leg, new: &Spool) -> Result<Difference> {
        let memory = self.remembers().then(|| self.recall(leg)).transpose()?.map(|(memory, _)| memory);
        let apart = memory.clone().filter(|_| !leg.target.holds_state());
        let unconfirmed = apart.as_ref().map(|memory| Unconfirmed::open(self.store(&leg.target)?, memory.id));
        let unconfirmed = unconfirmed.transpose()?.filter(|unconfirmed| !unconfirmed.is_empty());
        let new = new.sorted(|batch| Ok(behind(&source_ids(&leg.plan, &batch), &batch)))?;
        let wanted = Some(&new).filter(|new| leg.plan.probes && new.rows() <= Scan::MAX_KEYS && unconfirmed.is_none());
        let stored = match memory {
            Some(memory) => ids::read(self.store(&leg.target)?, memory.id, wanted)?,
            None => Spool::default(),
        };
        // An insert that may have to be found again needs to know which rows were there before it.
        let needs_all = apart.is_some() && stored.rows() < new.rows();
        let old = self.partners_side(leg, wanted.filter(|_| !needs_all).map(|_| &stored))?;
        let by_target = |pairs: &Spool| pairs.sorted(|batch| Ok(behind(&batch.columns[2], &batch)));
        let by_source = |pairs: &Spool| pairs.sorted(|batch| Ok(without_first(&batch)));
        let mut alive = by_target(&stored)?.sieve(&old, true)?;
        if let Some(unconfirmed) = unconfirmed {
            let (store, unpaired) = (self.store(&leg.target)?, old.sieve(&alive, false)?);
            let recovered = unconfirmed.recover(store, &leg.plan, &by_source(&alive)?, &unpaired)?;
            alive = Spool::merge(&[alive, by_target(&recovered)?])?;
        }
        let (paired, claims, spared) = self.claim_partners(leg, &new, &by_source(&alive)?, &old)?;

        // What is left of the stored pairs has lost its source row.
        let (plan, orphans) = (&leg.plan, alive.sieve(&claims, false)?);
        let found = diff(&mut paired.sorted(Ok)?.batches(), &mut old.batches(), &plan.comparison(false))?;
        let keyed = |rows: &Spool, places: Vec<usize>| {
            rows.sorted(|batch| {
                Ok(key::prepend(&batch, &places).project([0].into_iter().chain(2..=batch.columns.len())))
            })
        };
        let missing = found.target_only.sieve(&orphans, true)?.sieve(&spared, false)?;
        let difference = Difference {
            source_only: keyed(&found.source_only, plan.key_places())?,
            unequal: keyed(&found.unequal, plan.key_places())?,
            target_only: keyed(
                &missing,
                plan.identity.iter().filter_map(|column| plan.place_in_old(*column)).collect(),
            )?,
            equal: found.equal,
        };
        let current = Spool::merge(&[claims, orphans])?;
        leg.pairs = Pairs { stored, current, target_only: found.target_only, apart, failed: Spool::default() };
        Ok(difference)
    }

    /// Commits a note of the rows that are about to be inserted at an outlet.
    pub(super) fn announce_inserts(&self, leg: &Leg, inserts: &Spool) -> Result<()> {
        let Some(memory) = leg.pairs.apart.as_ref().filter(|_| !inserts.is_empty()) else { return Ok(()) };
        let unpaired = leg.pairs.target_only.sieve(&leg.pairs.current, false)?;
        self.cx.home()?.write(|store| {
            memory.keep(store)?;
            Unconfirmed::open(store, memory.id)?.add(store, &leg.plan, inserts, &unpaired)
        })
    }

    /// The old rows: all, or at least those of some pairs.
    fn partners_side(&self, leg: &mut Leg, pairs: Option<&Spool>) -> Result<Spool> {
        let (plan, mut count) = (&leg.plan, 0);
        let keys = pairs.map(|pairs| pairs.map(|batch| Ok(batch.project([2])))?.to_batch()).transpose()?;
        let is_plain = |keys: &Batch| match (plan.identity.as_slice(), keys.columns.first()) {
            (_, None) => true,
            ([column], Some(ids)) => ids.iter().all(|id| match plan.target.fields[*column].ty {
                Type::Text(_) | Type::Uuid => id.as_text().is_some_and(|text| !text.starts_with('{')),
                _ => id.as_int().is_some(),
            }),
            _ => false,
        };
        let old =
            OldRows { plan, database: leg.target.database(), table: leg.existing.as_ref(), cancel: self.cx.cancel() };
        let rows = sorted(|sink| {
            let mut rekey = |batch: Batch| sink(behind(&old_ids(plan, &batch), &without_first(&batch)));
            old.read(keys.filter(is_plain), &mut rekey).map(|rows| count = rows)
        })?;
        leg.tally.target_rows = count;
        Ok(rows)
    }

    fn matcher(&self, leg: &Leg, old: &Spool) -> Result<Option<Matcher>> {
        let Some(query) = &leg.plan.statement.clauses.match_by else { return Ok(None) };
        let (tokens, dialect, mut known) = (query.tokens(), leg.target.database().dialect(), HashSet::new());
        let quote = |name: &str| dialect.quote(name);
        let query = Renderer::new(&tokens, self.cx, &quote).with_parameters(
            &|number| dialect.parameter(number),
            &|value| dialect.literal(value),
            true,
        )?;
        old.each_row(|batch, row| Ok(_ = known.insert(xxhash_rust::xxh3::xxh3_128(batch.columns[0].bytes(row)))))?;
        Ok(Some(Matcher { query, known }))
    }

    /// The ids of the rows that the query finds, in the order of their primary keys.
    fn matches(&self, leg: &Leg, matcher: &Matcher, batch: &Batch, row: usize) -> Result<Vec<Scalar>> {
        let plan = &leg.plan;
        let values = matcher.query.values(&RowScope {
            cx: self.cx,
            plan,
            operation: Operation::Insert,
            batch,
            row,
            bare_is_source: true,
        })?;
        let found = leg
            .target
            .database()
            .link()?
            .fetch(&matcher.query.sql, &values.iter().map(Scalar::get).collect::<Vec<_>>());
        let found = found.map_err(|error| {
            let span = plan.statement.clauses.match_by.as_ref().map_or(0..0, |query| query.span.clone());
            error.context(format!("match by, for {}", describe_key(plan.key_of(batch, row)))).at(&span)
        })?;
        if found.rows == 0 {
            return Ok(Vec::new());
        }
        if found.columns.len() != plan.identity.len() {
            bail!(
                "match by has to return the target's primary key: {}",
                plan.target.names_of(&plan.identity).join(", ")
            );
        }
        let ids = target_ids(plan, &found, 0..found.columns.len());
        let keys = Ledger::keys(&ids);
        let is_known = |row: &usize| matcher.known.contains(&xxhash_rust::xxh3::xxh3_128(keys.bytes(*row)));
        if plan.within.is_empty() && !(0..found.rows).all(|row| is_known(&row)) {
            bail!("match by returned something that is not the primary key of a row of the target");
        }
        let by_key: BTreeMap<_, _> =
            (0..found.rows).filter(is_known).map(|row| (key::of(found.row(row)), Scalar::new(ids.get(row)))).collect();
        Ok(by_key.into_values().collect())
    }

    /// Gives the new rows their partners' keys. Returns those rows, the sorted pairs behind those keys, and the
    /// sorted keys of the rows that were matched and left alone.
    fn claim_partners(&self, leg: &mut Leg, new: &Spool, stored: &Spool, old: &Spool) -> Result<(Spool, Spool, Spool)> {
        let (matcher, mut stored) = (self.matcher(leg, old)?, Cursor::new(stored)?);
        let [mut paired, mut claims, mut spared] = <[SpoolWriter; 3]>::default();
        for keyed in new.batches() {
            let keyed = keyed?;
            let (batch, mut partners, mut rows, mut unpaired) =
                (without_first(&keyed), Column::default(), Vec::new(), Vec::new());
            for row in 0..batch.rows {
                self.cx.cancel().check()?;
                let (plan, before) = (&leg.plan, partners.len());
                while let Some((pair, at)) = stored.seek(keyed.columns[0].bytes(row))? {
                    partners.push(pair.get(at, 2));
                    stored.advance()?;
                }
                let is_flagged = !batch.columns[plan.flag_place()].is_null(row)
                    || !batch.columns[plan.filtered_place()].is_null(row);
                let clauses = &plan.statement.clauses;
                let mut found = match matcher.as_ref().filter(|_| partners.len() == before && !is_flagged) {
                    Some(matcher) => self.matches(leg, matcher, &batch, row)?,
                    None => Vec::new(),
                };
                match if found.len() > 1 {
                    clauses.on_many_matches.or(Some(OnMatch::Error))
                } else {
                    clauses.on_one_match
                } {
                    Some(rule @ (OnMatch::Skip | OnMatch::Error)) if !found.is_empty() => {
                        found.iter().try_for_each(|id| spared.push_row(&[id.get()]))?;
                        let error = match found.len() {
                            1 => failure!("it has a match in the target").of_kind(ErrorKind::Row),
                            count => many_matches(count),
                        };
                        match rule {
                            OnMatch::Skip => leg.tally.skipped += 1,
                            _ => leg.tally.reject(plan, Operation::Update, &batch, row, error)?,
                        }
                        continue;
                    }
                    Some(OnMatch::Insert) => found.clear(),
                    Some(OnMatch::UpdateFirst) => found.truncate(1),
                    _ => {}
                }
                found.iter().for_each(|id| partners.push(id.get()));
                rows.resize(partners.len(), row);
                unpaired.extend((partners.len() == before).then_some(row));
            }
            let (partners, taken) = (Arc::new(partners), batch.take(&rows));
            claims.push(behind(&partners, &ids::pairs(source_ids(&leg.plan, &taken), partners.clone())))?;
            paired.push(behind(&partners, &without_first(&taken)))?;
            // No ledger key starts with these two bytes, as the second is not UTF-8.
            let own: Vec<_> =
                unpaired.iter().map(|row| [&[key::UNUSED; 2], batch.columns[0].bytes(*row)].concat()).collect();
            let keys = Batch::new([own.iter().map(|key| Value::Bytes(key)).collect()]);
            paired.push(keys.beside(&without_first(&batch).take(&unpaired)))?;
        }
        let claims = claims.finish()?.sorted(Ok)?;
        let mut previous = None::<(Vec<u8>, String)>;
        claims.each_row(|batch, row| {
            match previous.replace((batch.columns[0].bytes(row).into(), batch.get(row, 2).to_string())) {
                Some((key, other)) if key == batch.columns[0].bytes(row) => {
                    bail!(
                        "the source rows {other} and {} have the same partner in the target: {}",
                        batch.get(row, 2),
                        batch.get(row, 3)
                    )
                }
                _ => Ok(()),
            }
        })?;
        Ok((
            paired.finish()?,
            claims,
            spared.finish()?.sorted(|batch| Ok(Batch::new([Ledger::keys(&batch.columns[0])])))?,
        ))
    }

    /// Stores the pairs as they are after the writes, and returns a part of the journal.
    pub(super) fn save_pairs(&mut self, leg: &mut Leg, memory: i64) -> Result<(String, Spool)> {
        let (Pairs { mut stored, current, apart, failed, .. }, plan) = (std::mem::take(&mut leg.pairs), &leg.plan);
        let deleted =
            if plan.removes_rows() { leg.changes[Operation::Delete as usize].clone() } else { Spool::default() };
        let places = plan.places_before(&plan.identity).unwrap_or_default();
        let gone = deleted.sorted(|batch| Ok(Batch::new([Ledger::keys(&target_ids(plan, &batch, places.clone()))])))?;
        let inserted = Spool::chain(&leg.inserted)?.sorted(|batch| {
            Ok(ids::pairs(source_ids(plan, &batch), target_ids(plan, &batch, plan.new_width()..batch.columns.len())))
        })?;
        let (kept, store) =
            (current.sieve(&gone, false)?.sorted(|batch| Ok(without_first(&batch)))?, self.store(&leg.target)?);
        if apart.is_some() {
            Unconfirmed::open(store, memory)?.settle(store, plan, &failed)?;
        }
        // Where only some pairs were read, another may still name a deleted row whose key the target has just reused.
        if plan.probes && (1..=Scan::MAX_KEYS).contains(&inserted.rows()) {
            let taken = inserted.sorted(|batch| Ok(Batch::new([Ledger::keys(&batch.columns[2])])))?;
            stored = Spool::merge(&[stored, ids::owners(store, memory, &taken)?])?;
        }
        ids::write(store, memory, &Spool::merge(&[kept, inserted])?, &stored)
    }
}
