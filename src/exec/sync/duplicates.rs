//! Settles keys that occur more than once: in the source by `resolve by`, in the target by `on many matches`.

use super::tally::{Tally, describe_key};
use crate::convert::Conversion;
use crate::diff::key;
use crate::exec::settle::Settling;
use crate::model::{Batch, Error, ErrorKind, Field, Operation, Result, failure};
use crate::plan::Plan;
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::syntax::ast::{OnMatch, Resolve};

type Row = (Batch, usize);

/// The rows at the cursor that have this key.
fn take_group(cursor: &mut Cursor, key: &[u8]) -> Result<Vec<Row>> {
    let mut group = Vec::new();
    while cursor.key() == Some(key) {
        group.push((cursor.row().0.clone(), cursor.row().1));
        cursor.advance()?;
    }
    Ok(group)
}

/// How the values of `resolve by` are to be read, so that `10` in a file is more than `9`.
pub(super) fn ranking(field: &Field, place: usize, rows: &Spool) -> Result<Conversion> {
    let settled = Settling::MixedTable.apply(&[(place, field)], rows)?.remove(0);
    Ok(Conversion::exact(field, &Field::new("", settled.ty)))
}

/// Orders as the value does; NULL has no rank.
pub(super) fn rank(ranking: &Conversion, batch: &Batch, row: usize, place: usize) -> Option<Vec<u8>> {
    let value = ranking.apply(&batch.columns[place].take(&[row]).into(), |_, _| {});
    (!value.is_null(0)).then(|| key::of(value.iter()))
}

/// Keeps one new row for each key.
pub(super) fn resolve(plan: &Plan, rows: &Spool) -> Result<Spool> {
    let (Some(Resolve::Column { prefers_maximum, .. }), Some((column, place))) = (
        &plan.statement.clauses.resolve,
        plan.resolve_by.and_then(|column| Some((column, plan.carried_place(column)?))),
    ) else {
        return Ok(rows.clone());
    };
    let (ranking, mut cursor, mut kept) =
        (ranking(&plan.row[column], place, rows)?, Cursor::new(rows)?, SpoolWriter::default());
    while let Some(key) = cursor.key().map(<[u8]>::to_vec) {
        let mut group = take_group(&mut cursor, &key)?;
        if group.len() > 1 {
            let ranks: Vec<_> = group.iter().map(|(batch, row)| rank(&ranking, batch, *row, place)).collect();
            let best = if *prefers_maximum { ranks.iter().flatten().max() } else { ranks.iter().flatten().min() };
            group =
                group.into_iter().zip(&ranks).filter(|(_, rank)| rank.as_ref() == best).map(|(row, _)| row).collect();
        }
        let (batch, row) = &group[0];
        let places = || (1..=plan.pairs.len()).chain([plan.filtered_place(), plan.flag_place()]);
        if !group[1..]
            .iter()
            .all(|(other, at)| places().all(|place| batch.columns[place].same(*row, &other.columns[place], *at)))
        {
            return Err(failure!(
                "rows of the source with the key {} differ, and tie in \"{}\"",
                describe_key(plan.key_of(batch, *row)),
                plan.row[column].name
            ));
        }
        kept.push_from(&[(batch, *row)])?;
    }
    kept.finish()
}

pub(super) fn many_matches(count: usize) -> Error {
    failure!("it has {count} matches in the target")
        .with_hint("say what to do: on many matches update first, update all, insert or skip")
        .of_kind(ErrorKind::Row)
}

/// Makes the new and old rows pair one to one as the rule says.
pub(super) fn settle_many(
    plan: &Plan,
    rule: OnMatch,
    new: &Spool,
    old: &Spool,
    tally: &mut Tally,
) -> Result<(Spool, Spool)> {
    let order = if plan.target.primary_key.is_empty() { &plan.target.address } else { &plan.target.primary_key };
    let order: Vec<_> = order.iter().filter_map(|column| plan.place_in_old(*column)).collect();
    let (mut old, [mut new_rows, mut old_rows]) = (Cursor::new(old)?, <[SpoolWriter; 2]>::default());
    let copy_until = |old: &mut Cursor, key: Option<&[u8]>, out: &mut SpoolWriter| {
        while old.key().is_some_and(|own| key.is_none_or(|key| own < key)) {
            out.push_from(&[old.row()])?;
            old.advance()?;
        }
        Ok::<_, Error>(())
    };
    new.each_row(|batch, row| {
        let key = batch.columns[0].bytes(row);
        copy_until(&mut old, Some(key), &mut old_rows)?;
        let mut partners = take_group(&mut old, key)?;
        let is_left_alone = !batch.columns[plan.filtered_place()].is_null(row);
        let copies = match rule {
            _ if partners.len() < 2 => 1,
            _ if is_left_alone || rule == OnMatch::Skip => {
                tally.skipped += 1;
                return Ok(());
            }
            OnMatch::UpdateAll => partners.len(),
            OnMatch::UpdateFirst | OnMatch::Insert => {
                partners.sort_by_cached_key(|(batch, row)| key::of(order.iter().map(|place| batch.get(*row, *place))));
                partners.truncate(usize::from(rule == OnMatch::UpdateFirst));
                1
            }
            _ => return tally.reject(plan, Operation::Update, batch, row, many_matches(partners.len())),
        };
        partners.iter().try_for_each(|(batch, row)| old_rows.push_from(&[(batch, *row)]))?;
        (0..copies).try_for_each(|_| new_rows.push_from(&[(batch, row)]))
    })?;
    copy_until(&mut old, None, &mut old_rows)?;
    Ok((new_rows.finish()?, old_rows.finish()?))
}
