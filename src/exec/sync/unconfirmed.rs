//! A service gives a new row its key before the pair can be stored. If the answer is lost or the run is killed, the
//! next run knows the row by its values, and so does not insert it again.

use xxhash_rust::xxh3::Xxh3;

use super::partners::{behind, old_ids, source_ids, without_first};
use crate::diff::key;
use crate::model::{Batch, Column, Result, Value};
use crate::plan::Plan;
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::state::{Ledger, Store, ids};

/// By the source's id: whether that is a number, and the print of a row that may have been inserted.
const SENT: &str = "sent";
/// By the target's id: the rows that had such a print before, and so are someone else's.
const LOOKALIKES: &str = "lookalikes";

/// For new rows and old ones alike: a hash of what an insert writes and the target should hand back.
fn prints(plan: &Plan, batch: &Batch) -> Column {
    let (mut prints, mut encoded) = (Column::default(), Vec::new());
    for row in 0..batch.rows {
        let mut print = Xxh3::new();
        let pairs = plan.pairs.iter().zip(1..).filter(|(pair, _)| pair.inserted && pair.compared);
        // A service may leave out a member that is NULL.
        for (pair, place) in pairs.filter(|(_, place)| !batch.columns[*place].is_null(row)) {
            encoded.clear();
            key::push(&mut encoded, Value::Text(&plan.target.fields[pair.target].name));
            key::push(&mut encoded, batch.get(row, place));
            print.update(&encoded);
        }
        prints.push(Value::Bytes(&print.digest128().to_be_bytes()));
    }
    prints
}

fn by_print(plan: &Plan, rows: &Spool) -> Result<Spool> {
    rows.sorted(|batch| Ok(Batch::new([prints(plan, &batch)]).beside(&batch)))
}

/// What one memory knows of inserts whose keys it never learnt.
pub(super) struct Unconfirmed {
    sent: Ledger,
    lookalikes: Ledger,
}

impl Unconfirmed {
    pub fn open(store: &mut Store, memory: i64) -> Result<Self> {
        Ok(Self { sent: Ledger::open(store, memory, SENT)?, lookalikes: Ledger::open(store, memory, LOOKALIKES)? })
    }

    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    /// Comes before the first write. `unpaired` are the target's rows that have no pair.
    pub fn add(&mut self, store: &mut Store, plan: &Plan, inserts: &Spool, unpaired: &Spool) -> Result<()> {
        let inserts = by_print(plan, inserts)?;
        let sent = inserts.sorted(|batch| {
            let sources = source_ids(plan, &without_first(&batch));
            let is_number = |row| u8::from(matches!(sources.get(row), Value::Int(_)));
            let values: Vec<_> =
                (0..batch.rows).map(|row| [&[is_number(row)], batch.columns[0].bytes(row)].concat()).collect();
            Ok(behind(&sources, &Batch::new([values.iter().map(|value| Value::Bytes(value)).collect()])))
        })?;
        let lookalikes = by_print(plan, unpaired)?.sieve(&inserts, true)?.sorted(|batch| Ok(batch.project([1, 0])))?;
        self.sent.change(store, &sent)?;
        self.lookalikes.change(store, &lookalikes).map(drop)
    }

    /// The sorted pairs for those of the `unpaired` rows that were inserted. `paired` are the pairs that hold.
    pub fn recover(&self, store: &mut Store, plan: &Plan, paired: &Spool, unpaired: &Spool) -> Result<Spool> {
        let sent = self.sent.all(store)?.sieve(paired, false)?.sorted(|batch| {
            let entry = |row| {
                let (is_number, print) = batch.columns[1].bytes(row).split_first().unwrap_or((&0, &[]));
                [Value::Bytes(print), ids::of_ledger_key(batch.columns[0].bytes(row), *is_number == 1)]
            };
            Ok(Batch::of_rows(2, (0..batch.rows).map(entry)))
        })?;
        let found = by_print(plan, &unpaired.sieve(&self.lookalikes.all(store)?, false)?)?.map(|batch| {
            Ok(Batch { columns: vec![batch.columns[0].clone(), old_ids(plan, &without_first(&batch))], ..batch })
        })?;
        let (mut found, mut pairs) = (Cursor::new(&found)?, SpoolWriter::default());
        sent.each_row(|batch, row| {
            if let Some((partner, at)) = found.seek(batch.columns[0].bytes(row))? {
                pairs.push_row(&[batch.get(row, 1), partner.get(at, 1)])?;
                found.advance()?;
            }
            Ok(())
        })?;
        pairs.finish()?.sorted(|batch| Ok(ids::pairs(batch.columns[0].clone(), batch.columns[1].clone())))
    }

    /// Forgets all but the inserts that `failed`, as the service may have taken those all the same.
    pub fn settle(&mut self, store: &mut Store, plan: &Plan, failed: &Spool) -> Result<()> {
        let failed = failed.sorted(|batch| Ok(Batch::new([Ledger::keys(&source_ids(plan, &batch))])))?;
        let settled = Ledger::removals(&self.sent.all(store)?.sieve(&failed, false)?);
        self.sent.change(store, &settled)?;
        if self.sent.is_empty() {
            let all = Ledger::removals(&self.lookalikes.all(store)?);
            self.lookalikes.change(store, &all)?;
        }
        Ok(())
    }
}
