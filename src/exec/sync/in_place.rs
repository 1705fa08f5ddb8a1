//! Pairs rows inside the query engine, when that holds both sides: a join there returns only what differs.
//!
//! The join compares a seeded 64-bit hash of each row, and returns no old values. So it serves only syncs in
//! which nothing looks at those.

use std::sync::Arc;

use super::leg::Leg;
use super::tally::Tally;
use crate::backend::duckdb::{Duckdb, as_read};
use crate::backend::{Access, Dialect, Link};
use crate::convert::Conversion;
use crate::diff::{Census, Difference, key};
use crate::model::{Batch, Column, ErrorKind, Family, Field, Result, Type, Value};
use crate::plan::{Pair, Pairing, Plan, Uniqueness};
use crate::spill::{Sorter, Spool};

/// Stands for an old value that was not read, and equals no value of a table.
const UNREAD: Value = Value::Numeric("unread");

/// The most rows that are joined at a time, as a join that spills is slower than the general pairing.
const JOINED_ROWS: usize = 1_200_000;
/// One key in this many is sampled.
const SAMPLE_STEP: usize = 1000;
const GLANCED_COLUMNS: usize = 4;

/// The source as the target's link can name it, if the leg can be paired in place.
pub(super) fn relation(leg: &Leg) -> Option<String> {
    let (plan, sync, clauses) = (&leg.plan, &leg.plan.statement, &leg.plan.statement.clauses);
    let reads_old_rows = sync.compare
        || sync.both_ways
        || clauses.ignore_null_values
        || clauses.keeps_images()
        || clauses.ids.is_some()
        || sync
            .actions
            .iter()
            .flatten()
            .any(|action| action.when.is_some() || !action.set.is_empty() || !action.logic.is_empty())
        || !(plan.target.uniques.is_empty() && plan.target.foreign_keys.is_empty());
    let is_plain = plan.pairing == Pairing::Key
        && plan.target_uniqueness == Uniqueness::Proven
        && !plan.probes
        && (plan.added.is_empty() && plan.carried.is_empty() && plan.within.is_empty())
        && [clauses.on_no_match, clauses.on_one_match, clauses.on_many_matches].iter().all(Option::is_none);
    same_types(leg).filter(|_| is_plain && !reads_old_rows)
}

/// The source as the target's link can name it, if its values can go to the target as they are.
pub(super) fn same_types(leg: &Leg) -> Option<String> {
    let (plan, target) = (&leg.plan, leg.target.database());
    let is_same_type = |from: &Field, to: &Field| from.native == to.native && !to.opaque && to.ty != Type::Json;
    let is_copy = !(leg.transform.has_expressions() || plan.statement.clauses.ignore_null_keys)
        && plan.pairs.iter().all(|pair| is_same_type(pair.conversion.source(), pair.conversion.target()))
        && (plan.creates || plan.target_uniqueness == Uniqueness::Proven);
    let source = leg
        .source
        .database()
        .filter(|source| source.transaction() != Some(Access::Write) || Arc::ptr_eq(source, target))?;
    let is_table = leg.source.scan([]).is_some() && source.is_shareable();
    source
        .driver
        .relation(&leg.source.table.name)
        .filter(|_| is_table && is_copy && target.dialect().family() == Family::Duckdb)
}

/// Fills an empty target, whose own key refuses one that comes twice.
pub(super) fn load(leg: &mut Leg, source: &str) -> Result<()> {
    let (plan, mut link, table) = (&leg.plan, leg.target.database().link()?, Duckdb.table(&leg.plan.target.name));
    let inserted = || plan.pairs.iter().filter(|pair| pair.inserted);
    let columns = Duckdb.names(&plan.target, &inserted().map(|pair| pair.target).collect::<Vec<_>>());
    let values: Vec<_> = inserted().map(|pair| Duckdb.quote(&pair.conversion.source().name)).collect();
    link.execute(&format!("insert into {table} ({columns}) select {} from {source}", values.join(", ")), &[])?;
    leg.tally.loaded =
        link.fetch(&format!("select count(*) from {table}"), &[])?.get(0, 0).as_int().unwrap_or(0) as usize;
    Ok(())
}

/// In a form whose equality and hash go by the exact value: not by a collation, and not by the halves of 128 bits.
fn exact(field: &Field, side: &str) -> String {
    let column = format!("{side}.{}", Duckdb.quote(&field.name));
    match field.ty {
        Type::Text(_) => format!("encode({column})"),
        Type::Int { bits: 65.., .. } | Type::Decimal { precision: 19.., .. } | Type::Uuid => {
            format!("{column}::varchar")
        }
        _ => column,
    }
}

/// The new row's values, whether there is a new row, then the old row's key and extras, and whether there is one.
fn query(plan: &Plan, source: &str, [in_source, in_target]: &[String; 2]) -> (String, Vec<Field>) {
    let new: Vec<_> = plan.pairs.iter().map(|pair| pair.conversion.source()).collect();
    let old: Vec<_> = plan.identity.iter().chain(&plan.extras).map(|column| &plan.target.fields[*column]).collect();
    let seed = fastrand::i64(0..);
    let compared = || plan.pairs.iter().filter(|pair| pair.compared).map(|pair| &pair.conversion);
    let new_hash: String = compared().map(|conversion| format!(", {}", exact(conversion.source(), "s"))).collect();
    let old_hash: String = compared().map(|conversion| format!(", {}", exact(conversion.target(), "t"))).collect();
    let kept: String =
        old.iter().enumerate().map(|(i, field)| format!("{} as o{i}, ", Duckdb.quote(&field.name))).collect();
    let matches = plan.key_places().into_iter().enumerate().map(|(i, place)| {
        format!("{} = {}", exact(new[place - 1], "s"), exact(&old[i].clone().named(format!("o{i}")), "t"))
    });
    let list = |fields: &[&Field], name: &dyn Fn(usize, &Field) -> String| {
        fields.iter().enumerate().map(|(i, field)| as_read(field, name(i, field))).collect::<Vec<_>>().join(", ")
    };
    let either = |(i, place): (usize, usize)| format!("coalesce(s.{}, t.o{i})", Duckdb.quote(&new[place - 1].name));
    let keys: Vec<_> = plan.key_places().into_iter().enumerate().map(either).collect();
    // With a sort at its end, the join runs on all threads; streamed, it would wait for us. This order is the one
    // in which the rows are kept.
    let sql = format!(
        "select {}, s.syncql_new, {}, t.h is not null
        from (select *, true as syncql_new from {source} {in_source}) s
        full join (select {kept} hash({seed}{old_hash}) as h from {} t {in_target}) t on {}
        where s.syncql_new is null or t.h is null or hash({seed}{new_hash}) <> t.h
        order by s.syncql_new, t.h is null, {}",
        list(&new, &|_, field| format!("s.{}", Duckdb.quote(&field.name))),
        list(&old, &|i, _| format!("t.o{i}")),
        Duckdb.table(&plan.target.name),
        matches.collect::<Vec<_>>().join(" and "),
        keys.join(", ")
    );
    let flag = Field::new("", Type::Bool);
    (sql, new.into_iter().chain([&flag]).chain(old).chain([&flag]).cloned().collect())
}

/// Whether the sides have the same rows. Adding up hashes needs no join.
///
/// A glance takes only the first rows, and of those the key and a few columns that are cheap to read.
fn have_same_sums(link: &mut dyn Link, plan: &Plan, source: &str, is_glance: bool) -> Result<bool> {
    let (seed, keys) = (fastrand::i64(0..), plan.key_places());
    let is_cheap = |pair: &&Pair| !matches!(pair.conversion.source().ty, Type::Text(_) | Type::Bytes(_));
    let values = plan.pairs.iter().filter(|pair| pair.compared && (!is_glance || is_cheap(pair)));
    let (columns, limit) = if is_glance { (GLANCED_COLUMNS, "limit 2048") } else { (usize::MAX, "") };
    let pairs: Vec<_> = keys.iter().map(|place| &plan.pairs[place - 1]).chain(values.rev().take(columns)).collect();
    let sum = |relation: &str, field: fn(&Conversion) -> &Field| {
        let values: String = pairs.iter().map(|pair| format!(", {}", exact(field(&pair.conversion), "r"))).collect();
        format!("(select sum(hash(hash({seed}{values}))) from (from {relation} {limit}) r)")
    };
    let sql = format!(
        "select {} = {}",
        sum(source, Conversion::source),
        sum(&Duckdb.table(&plan.target.name), Conversion::target)
    );
    let mut is_same = false;
    link.query_as(&sql, &[], &[Field::new("", Type::Bool)], &mut |batch| {
        is_same = batch.get(0, 0).is_true();
        Ok(())
    })?;
    Ok(is_same)
}

/// For each side, conditions that cut it into ranges of the key. None unless both are stored in about that order,
/// so that each range is read on its own.
fn slices(link: &mut dyn Link, plan: &Plan, source: &str) -> Result<Option<Vec<[String; 2]>>> {
    let key = &plan.pairs[plan.key_places()[0] - 1].conversion;
    if !matches!(key.source().ty, Type::Int { bits: ..=64, signed: true }) {
        return Ok(None);
    }
    let (names, mut samples) = ([key.source(), key.target()].map(|field| Duckdb.quote(&field.name)), Vec::new());
    for (name, table) in names.iter().zip([source, &Duckdb.table(&plan.target.name)]) {
        let found = link.fetch(&format!("select {name} from {table} where hash({name}) % {SAMPLE_STEP} = 0"), &[])?;
        let keys: Vec<_> = (0..found.rows).filter_map(|row| found.get(row, 0).as_int()).collect();
        if keys.windows(2).filter(|pair| pair[0] > pair[1]).count() > keys.len() / 10 {
            return Ok(None);
        }
        samples.extend(keys);
    }
    samples.sort_unstable();
    let mut starts: Vec<_> = samples.into_iter().step_by(JOINED_ROWS / SAMPLE_STEP).skip(1).collect();
    starts.insert(0, i64::MIN);
    starts.dedup();
    let lasts = starts.iter().skip(1).map(|next| next - 1).chain([i64::MAX]);
    let between = |(first, last)| names.each_ref().map(|name| format!("where {name} between {first} and {last}"));
    Ok(Some(starts.iter().zip(lasts).map(between).collect()))
}

/// None if the tables are better streamed, or if the source has a key twice, which the general pairing then reports.
pub(super) fn pair(leg: &mut Leg, source: &str) -> Result<Option<Difference>> {
    let mut link = leg.target.database().link()?;
    link.savepoint(usize::MAX)?;
    match join(&mut *link, &leg.plan, source, &mut leg.tally) {
        // Wide rows can be too much for the join, but not for streaming.
        Err(error) if error.kind() == ErrorKind::OutOfMemory => link.end_savepoint(usize::MAX, false).map(|()| None),
        joined => link.end_savepoint(usize::MAX, true).and(joined),
    }
}

fn join(link: &mut dyn Link, plan: &Plan, source: &str, tally: &mut Tally) -> Result<Option<Difference>> {
    let counts = link.fetch(
        &format!("select (select count(*) from {source}), (select count(*) from {})", Duckdb.table(&plan.target.name)),
        &[],
    )?;
    let [source_rows, target_rows] = [0, 1].map(|column| counts.get(0, column).as_int().unwrap_or(0) as usize);
    if target_rows == 0 {
        return Ok(None);
    }
    // A glance says whether it is worth a try.
    if source_rows == target_rows
        && have_same_sums(link, plan, source, true)?
        && have_same_sums(link, plan, source, false)?
    {
        (tally.source_rows, tally.target_rows) = (source_rows, target_rows);
        return Ok(Some(Difference { equal: target_rows, ..Difference::default() }));
    }
    let is_large = source_rows.max(target_rows) > JOINED_ROWS;
    let Some(slices) = (if is_large { slices(link, plan, source)? } else { Some(vec![Default::default()]) }) else {
        return Ok(None);
    };
    let (width, key_places) = (plan.pairs.len(), plan.key_places());
    let key_columns: Vec<_> = key_places.iter().map(|place| place - 1).collect();
    let [mut source_only, mut unequal, mut target_only] = <[Sorter; 3]>::default();
    let new = |batch: &Batch| key::prepend(&batch.project(0..width), &key_columns).beside(&Batch::nulls(2, batch.rows));
    let old = |batch: &Batch| {
        let mut old = Batch { columns: vec![Column::repeat(UNREAD, batch.rows).into(); width], rows: batch.rows };
        key_columns
            .iter()
            .zip(width + 1..)
            .for_each(|(column, place)| old.columns[*column] = batch.columns[place].clone());
        key::prepend(&old, &key_columns).beside(&batch.project(width + 1 + key_columns.len()..batch.columns.len() - 1))
    };
    let mut take = |batch: Batch| {
        let sides = |row| (batch.get(row, width).is_true(), batch.get(row, batch.columns.len() - 1).is_true());
        let [added, gone, both] =
            [(true, false), (false, true), (true, true)].map(|wanted| batch.filter(|row| sides(row) == wanted));
        source_only.push(new(&added))?;
        target_only.push(old(&gone))?;
        unequal.push(new(&both).beside(&old(&both)))
    };
    for (sql, fields) in slices.iter().map(|slice| query(plan, source, slice)) {
        link.query_as(&sql, &[], &fields, &mut take)?;
    }
    let (source_only, unequal, target_only) = (source_only.finish()?, unequal.finish()?, target_only.finish()?);
    let equal = target_rows.saturating_sub(unequal.rows() + target_only.rows());
    if source_rows != source_only.rows() + unequal.rows() + equal || repeats(&source_only)? || repeats(&unequal)? {
        return Ok(None);
    }
    (tally.source_rows, tally.target_rows) = (source_rows, target_rows);
    Ok(Some(Difference { source_only, unequal, target_only, equal }))
}

fn repeats(sorted: &Spool) -> Result<bool> {
    let mut keys = Census::new(Vec::new());
    sorted.batches().try_for_each(|batch| keys.count(&batch?))?;
    Ok(keys.duplicate()?.is_some())
}
