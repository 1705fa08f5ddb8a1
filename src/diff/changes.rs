//! Pairs what the sieve let through.

use std::cmp::Ordering;

use super::Comparison;
use super::sieve::{Batches, sift};
use crate::model::Result;
use crate::spill::{Cursor, Spool, SpoolWriter};

/// Each spool is sorted by key.
#[derive(Clone, Default)]
pub struct Difference {
    pub source_only: Spool,
    /// The source's columns, then the target's.
    pub unequal: Spool,
    pub target_only: Spool,
    pub equal: usize,
}

/// Where a key repeats, its rows are paired one to one.
pub fn diff(source: Batches, target: Batches, comparison: &Comparison) -> Result<Difference> {
    let rest = sift(source, target, comparison)?;
    let mut equal = rest.equal;
    if !have_a_key_in_common(&rest.source, &rest.target)? {
        return Ok(Difference { source_only: rest.source, unequal: rest.unequal, target_only: rest.target, equal });
    }
    let (mut source, mut target) = (Cursor::new(&rest.source)?, Cursor::new(&rest.target)?);
    let [mut source_only, mut unequal, mut target_only] = <[SpoolWriter; 3]>::default();
    loop {
        let order = match (source.key(), target.key()) {
            (Some(new), Some(old)) => new.cmp(old),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => break,
        };
        match order {
            Ordering::Less => source_only.push_from(&[source.row()])?,
            Ordering::Greater => target_only.push_from(&[target.row()])?,
            Ordering::Equal if comparison.is_equal(source.row(), target.row()) => equal += 1,
            Ordering::Equal => unequal.push_from(&[source.row(), target.row()])?,
        }
        if order.is_le() {
            source.advance()?;
        }
        if order.is_ge() {
            target.advance()?;
        }
    }
    Ok(Difference {
        source_only: source_only.finish()?,
        unequal: Spool::merge(&[rest.unequal, unequal.finish()?])?,
        target_only: target_only.finish()?,
        equal,
    })
}

fn have_a_key_in_common(source: &Spool, target: &Spool) -> Result<bool> {
    let (mut source, mut target) = (Cursor::new(source)?, Cursor::new(target)?);
    while let Some(key) = source.key().filter(|_| target.key().is_some()) {
        if target.seek(key)?.is_some() {
            return Ok(true);
        }
        source.advance()?;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::diff::{Check, key};
    use crate::model::{Batch, Value};

    type Rows = Vec<(i64, Option<String>)>;

    /// Unique keys, in key order, reversed, nearly in order or shuffled.
    fn side() -> impl Strategy<Value = Rows> {
        let rows = prop::collection::btree_map(0..400i64, prop::option::of("[ab]?"), 0..400);
        (rows, 0..4u8, any::<u64>()).prop_map(|(rows, order, seed)| {
            let (mut rows, mut random) = (Vec::from_iter(rows), fastrand::Rng::with_seed(seed));
            match order {
                1 => rows.reverse(),
                2 => rows.sort_by_cached_key(|(key, _)| if random.u8(..20) == 0 { random.i64(0..400) } else { *key }),
                3 => random.shuffle(&mut rows),
                _ => {}
            }
            rows
        })
    }

    fn batches(rows: &Rows, size: usize) -> impl Iterator<Item = Result<Batch>> {
        rows.chunks(size).map(|chunk| {
            let rows = chunk.iter().map(|(key, text)| [Value::Int(*key), text.as_deref().into()]);
            Ok(key::prepend(&Batch::of_rows(2, rows), &[0]))
        })
    }

    fn keys(spool: &Spool) -> Vec<i64> {
        let batches = spool.batches().map(Result::unwrap);
        batches.flat_map(|batch| batch.columns[1].iter().filter_map(Value::as_int).collect::<Vec<_>>()).collect()
    }

    #[test]
    fn changed_rows_of_large_batches_are_not_kept_one_to_a_batch() {
        let side = |step: usize, letter: &str| {
            let rows: Rows = (0..1000).step_by(step).map(|key| (key, Some(letter.repeat(10_000)))).collect();
            Vec::from_iter(batches(&rows, 1000)).into_iter()
        };
        let checks = vec![Check::Same { column: 2, json: false, zeros_alike: false, ignore_null: false }];
        let found = diff(&mut side(1, "a"), &mut side(2, "b"), &Comparison { checks }).unwrap();
        assert_eq!((found.unequal.rows(), found.unequal.batches().count()), (500, 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_two_maps(source in side(), target in side(), alike: bool, a in 1..90usize, b in 1..90usize) {
            let target = if alike { source.iter().filter(|(key, _)| key % 97 != 0).cloned().collect() } else { target };
            let comparison = Comparison { checks: vec![Check::Same { column: 2, json: false, zeros_alike: false, ignore_null: false }] };
            let found = diff(&mut batches(&source, a), &mut batches(&target, b), &comparison).unwrap();

            let (new, old) = (BTreeMap::from_iter(source), BTreeMap::from_iter(target));
            let only = |a: &BTreeMap<i64, _>, b: &BTreeMap<i64, _>| Vec::from_iter(a.keys().filter(|key| !b.contains_key(key)).copied());
            let unequal = new.iter().filter(|(key, value)| old.get(key).is_some_and(|old| old != *value));
            prop_assert_eq!(keys(&found.source_only), only(&new, &old));
            prop_assert_eq!(keys(&found.target_only), only(&old, &new));
            prop_assert_eq!(keys(&found.unequal), Vec::from_iter(unequal.map(|(key, _)| *key)));
            prop_assert_eq!(found.equal, new.iter().filter(|(key, value)| old.get(key) == Some(value)).count());
        }
    }
}
