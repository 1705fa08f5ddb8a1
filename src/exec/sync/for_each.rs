//! `for each record of`: runs the source once for each pair of another sync, and takes all the rows as one source.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::job::Job;
use super::tracking::Progress;
use crate::backend::{Access, Transactions};
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::exec::source::Source;
use crate::model::{Batch, Column, Field, Result, Scalar, Type, Value, bail, failure, joined};
use crate::spill::{Cursor, Spool, SpoolWriter};
use crate::state::{Ledger, ids};
use crate::syntax::Sql;
use crate::syntax::ast::TableRef;

/// The ledger of the pairs whose rows have been read up to the mark.
pub(super) const SEEN_PAIRS: &str = "seen pairs";
const NAMES: [&str; 2] = ["sourceid", "targetid"];

/// The placeholders for a pair.
fn locals(ids: [Value; 2]) -> Vec<(String, Scalar)> {
    let mut locals = Vec::new();
    for (name, id) in NAMES.into_iter().zip(ids) {
        let members = ids::members(id).into_iter().flatten();
        locals.extend(members.map(|(column, value)| (format!("{name}.{}", column.to_lowercase()), value)));
        locals.push((name.into(), Scalar::new(id)));
    }
    locals
}

/// The rows of many queries. A column whose type differs between them has none.
#[derive(Default)]
struct Union {
    fields: Vec<Field>,
    has_rows: bool,
    rows: SpoolWriter,
}

impl Union {
    fn add(&mut self, fields: &[Field], rows: &Spool) -> Result<()> {
        if !self.has_rows && !fields.is_empty() {
            (self.fields, self.has_rows) = (fields.into(), !rows.is_empty());
        }
        if rows.is_empty() {
            return Ok(());
        }
        if self.fields.len() != fields.len()
            || self.fields.iter().zip(fields).any(|(own, other)| own.name != other.name)
        {
            bail!("the source has other columns for this pair than for an earlier one");
        }
        for (own, _) in
            self.fields.iter_mut().zip(fields).filter(|(own, other)| own.ty != other.ty || own.native != other.native)
        {
            *own = Field::new(&own.name, Type::Any);
        }
        rows.each_row(|batch, row| self.rows.push_from(&[(batch, row)]))
    }
}

struct Reader<'a> {
    source: &'a TableRef,
    progress: Option<&'a Progress>,
    /// Rows of a ledger key, the two ids, and whether the pair is new.
    pairs: Mutex<Cursor>,
    union: Mutex<Union>,
    has_failed: AtomicBool,
}

impl Reader<'_> {
    fn next(&self) -> Result<Option<Batch>> {
        let mut pairs = self.pairs.lock();
        if pairs.key().is_none() || self.has_failed.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let (batch, row) = pairs.row();
        let pair = batch.take(&[row]);
        pairs.advance().map(|()| Some(pair))
    }

    fn read(&self, cx: &mut Context) -> Result<()> {
        while let Some(pair) = self.next()? {
            cx.cancel().check()?;
            let progress = self
                .progress
                .map(|progress| if pair.get(0, 3).is_true() { progress.at_first() } else { progress.clone() });
            let locals = locals([pair.get(0, 1), pair.get(0, 2)])
                .into_iter()
                .chain(progress.as_ref().map(Progress::placeholder));
            let outcome = cx.with_locals(locals.collect(), |cx| {
                let mut source = cx.open(self.source, true)?;
                let tracker =
                    progress.as_ref().map(|progress| progress.tracker(cx, &mut source)).transpose()?.flatten();
                let (mut rows, width) = (source.spool()?, source.table.fields.len());
                if let Some(mut tracker) = tracker {
                    rows = rows.map(|batch| Ok(tracker.admit(&batch, tracker.column)?.project(0..width)))?;
                }
                self.union.lock().add(&source.table.fields, &rows)
            });
            self.has_failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
            outcome.map_err(|error| error.context(format!("for the record {}", pair.get(0, 1).quoted())))?;
        }
        Ok(())
    }
}

impl Job<'_> {
    pub(super) fn open_for_each(
        &mut self,
        name: &Sql,
        target: &Located,
        progress: Option<&Progress>,
    ) -> Result<Source> {
        let source = &self.sync.source;
        let mut used = source.sql.placeholders();
        used.retain(|used| NAMES.iter().any(|name| used.split('.').next() == Some(name)));
        if used.is_empty() {
            return Err(failure!("the source would be the same for each record")
                .with_hint("use ${SourceId} or ${TargetId} in it")
                .at(&source.sql.span));
        }
        let pairs = self.cx.pairs_of(name)?;
        let pairs = if self.sync.explain { Spool::default() } else { self.mark_new_pairs(&pairs, target, progress)? };
        let reader = Reader {
            source,
            progress,
            pairs: Cursor::new(&pairs)?.into(),
            union: Mutex::default(),
            has_failed: false.into(),
        };
        // All snapshots are taken before any row is read, so that no change falls behind the mark between two queries.
        let (mut sessions, mut snapshots) = (Vec::new(), Transactions::default());
        let databases: Vec<_> =
            self.cx.connections_of(source).iter().map(|connection| connection.database.clone()).collect();
        for number in 0..self.parallel.min(pairs.rows()) {
            let mut session = self.cx.copy();
            for (index, connection) in session.catalog.connections.iter_mut().enumerate() {
                let database = &mut connection.database;
                let is_read = databases.iter().any(|own| Arc::ptr_eq(own, database));
                if number > 0
                    && (is_read || index == 0)
                    && database.is_shareable()
                    && database.transaction() != Some(Access::Write)
                {
                    *database = database.fork();
                }
                if is_read && index > 0 && database.driver.exists() && database.transaction().is_none() {
                    snapshots.begin(database, Access::Read)?;
                    database.link()?.pin_snapshot()?;
                }
            }
            sessions.push(session);
        }
        std::thread::scope(|scope| {
            let threads: Vec<_> = sessions.iter_mut().map(|session| scope.spawn(|| reader.read(session))).collect();
            threads.into_iter().try_for_each(|thread| joined(thread.join()))
        })?;
        let Union { mut fields, rows, .. } = reader.union.into_inner();
        if pairs.is_empty() {
            let locals = used.into_iter().map(|name| (name, Scalar::new(Value::Null))).collect();
            fields = self.cx.with_locals(locals, |cx| cx.open(source, false))?.table.fields;
        }
        Ok(Source::of_rows(fields, rows.finish()?))
    }

    /// Notes which pairs have no rows behind the mark yet.
    fn mark_new_pairs(&mut self, pairs: &Spool, target: &Located, progress: Option<&Progress>) -> Result<Spool> {
        let pairs = pairs.sorted(|batch| {
            let texts: Vec<_> =
                (0..batch.rows).map(|row| format!("{}\0{}", batch.get(row, 1), batch.get(row, 2))).collect();
            let keys = Ledger::keys(&texts.iter().map(|text| Value::Text(text)).collect());
            Ok(Batch::new([keys]).beside(&batch.project(1..3)))
        })?;
        let mut seen = Spool::default();
        if let Some(progress) = progress {
            let store = self.store(target)?;
            seen = Ledger::open(store, progress.marks.sync, SEEN_PAIRS)?.look_up(store, &pairs)?;
            self.seen_pairs =
                pairs.map(|batch| Ok(batch.project([0]).with(Column::repeat(Value::Bytes(&[]), batch.rows))))?;
        }
        let mut seen = Cursor::new(&seen)?;
        pairs.map(|batch| {
            let is_new = (0..batch.rows).map(|row| Ok(Value::Bool(seen.seek(batch.columns[0].bytes(row))?.is_none())));
            let flags = is_new.collect::<Result<_>>()?;
            Ok(batch.with(flags))
        })
    }
}
