//! `once`: notes the keys that were transferred, and deals with repeats.

use super::job::Job;
use super::leg::Leg;
use super::tally::describe_key;
use crate::model::{Batch, Column, Operation, Result, Value, failure};
use crate::plan::Plan;
use crate::spill::{Cursor, Spool};
use crate::state::{Ledger, ids};
use crate::syntax::ast::{OnRepeat, Once};

/// The label of a partner's ledger starts with this.
pub const PROCESSED: &str = "processed for ";
const EXCEEDED: &str = "Permitted record frequency is exceeded";
const TRANSFERS: [Operation; 2] = [Operation::Insert, Operation::Update];

fn ledger_keys(plan: &Plan, batch: &Batch) -> Batch {
    Batch::new([Ledger::keys(&ids::of_keys(&plan.key_names(), &batch.project(plan.key_places())))])
}

impl Job<'_> {
    fn partner(&self, once: &Once, leg: &Leg) -> Result<String> {
        once.partner
            .as_ref()
            .map_or(Ok(self.memory_of(&leg.target).table_name().to_string()), |partner| partner.resolve(self.cx))
    }

    /// Skips the repeats among a leg's changes, or fails on the first.
    pub(super) fn check_repeats(&mut self, leg: &mut Leg) -> Result<()> {
        let Some(once) = self.sync.clauses.once.as_ref().filter(|_| !leg.plan.creates) else { return Ok(()) };
        let (partner, id) = (self.partner(once, leg)?, self.memory_of(&leg.target).id);
        let (store, plan) = (self.store(&leg.target)?, &leg.plan);
        let (ledger, mut repeats) = (Ledger::open(store, id, &format!("{PROCESSED}{partner}"))?, Vec::new());
        for operation in TRANSFERS.into_iter().filter(|_| !ledger.is_empty()) {
            let keyed = leg.changes[operation as usize]
                .sorted(|batch| Ok(ledger_keys(plan, &batch).beside(&batch.project([0]))))?;
            repeats.push(ledger.look_up(store, &keyed)?.sorted(|batch| Ok(batch.project([1])))?);
        }
        leg.repeats = Spool::merge(&repeats)?;
        let Some(first) = Cursor::new(&leg.repeats)?.key().map(<[u8]>::to_vec) else { return Ok(()) };
        let message = format!("{EXCEEDED} for the partner {partner}");
        if once.on_repeat == OnRepeat::Error {
            let mut key = String::new();
            for (operation, changes) in Operation::ALL.into_iter().zip(&leg.changes) {
                changes.each_row(|batch, row| match batch.columns[0].bytes(row).cmp(&first) {
                    std::cmp::Ordering::Less => leg.tally.list(plan, "rolled back", (operation, batch, row), &message),
                    std::cmp::Ordering::Equal => {
                        key = describe_key(plan.key_of(batch, row));
                        leg.tally.list(plan, "rejected", (operation, batch, row), &message)
                    }
                    std::cmp::Ordering::Greater => Ok(()),
                })?;
            }
            let error = failure!(
                "{}: {message} by {} rows, the first being {key}; nothing was written",
                leg.tally.label,
                leg.repeats.rows()
            );
            return Err(error.at(self.sync.clause("once").unwrap_or(&self.sync.target.sql.span)));
        }
        if once.on_repeat != OnRepeat::WarnAndProcess {
            let skipped = self.list_repeats(leg, "skipped")?;
            for operation in TRANSFERS {
                leg.changes[operation as usize] = leg.changes[operation as usize].sieve(&leg.repeats, false)?;
            }
            leg.tally.skipped += skipped;
        }
        Ok(())
    }

    /// Lists the repeats that are among the changes, and returns how many those are.
    pub(super) fn list_repeats(&mut self, leg: &mut Leg, status: &'static str) -> Result<usize> {
        let Some(once) = self.sync.clauses.once.as_ref().filter(|_| !leg.repeats.is_empty()) else { return Ok(0) };
        let (message, mut count) = (format!("{EXCEEDED} for the partner {}", self.partner(once, leg)?), 0);
        for operation in TRANSFERS {
            let repeats = leg.changes[operation as usize].sieve(&leg.repeats, true)?;
            repeats.each_row(|batch, row| leg.tally.list(&leg.plan, status, (operation, batch, row), &message))?;
            count += repeats.rows();
        }
        self.repeats += if once.on_repeat == OnRepeat::Skip { 0 } else { count };
        Ok(count)
    }

    pub(super) fn warn_of_repeats(&mut self) {
        let warning = format!("{EXCEEDED} by {} rows, which are listed in entries@syncql", self.repeats);
        self.cx.warnings.extend((self.repeats > 0).then_some(warning));
    }

    /// Returns a part of the journal.
    pub(super) fn note_processed(&mut self, once: &Once, leg: &Leg, memory: i64) -> Result<(String, Spool)> {
        let label = format!("{PROCESSED}{}", self.partner(once, leg)?);
        let entries = |operation: &Operation| {
            leg.changes[*operation as usize]
                .sorted(|batch| Ok(ledger_keys(&leg.plan, &batch).with(Column::repeat(Value::Bytes(&[]), batch.rows))))
        };
        let (entries, store) =
            (Spool::merge(&TRANSFERS.iter().map(entries).collect::<Result<Vec<_>>>()?)?, self.store(&leg.target)?);
        Ledger::open(store, memory, &label)?.change(store, &entries).map(|reverse| (label, reverse))
    }
}
