//! `track datetime` and `track version`: reads from the mark on, and moves it only past rows that are dealt with.

use super::job::Job;
use super::leg::Leg;
use crate::backend::{Filter, Test};
use crate::convert::Conversion;
use crate::diff::key;
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::exec::source::Source;
use crate::model::time::{self, DAY};
use crate::model::{Batch, Error, Family, Field, Result, Scalar, Type, Value, bail, failure, json};
use crate::plan::find_column;
use crate::spill::SpoolWriter;
use crate::state::{Marks, Record};
use crate::syntax::Sql;
use crate::syntax::ast::{Sync, Track};

/// 0001-01-01.
const FIRST_DATETIME: i64 = -719_162 * DAY;

/// Where an incremental sync stands when a run starts.
#[derive(Clone)]
pub(super) struct Progress {
    track: Track,
    pub marks: Marks,
    /// The mark less the lookback. None at first.
    start: Option<Scalar>,
    /// Whether the source leaves it to us to apply that.
    pub needs_filter: bool,
    /// What the connection's `version` query gave.
    version: Option<Scalar>,
}

impl Progress {
    fn is_datetime(&self) -> bool {
        matches!(self.track, Track::Datetime { .. })
    }

    /// As if no run had been.
    pub fn at_first(&self) -> Self {
        Self { start: None, ..self.clone() }
    }

    pub fn placeholder(&self) -> (String, Scalar) {
        let (name, first) = if self.is_datetime() {
            ("lastdatetime", Value::Timestamp(FIRST_DATETIME))
        } else {
            ("lastversion", Value::Int(0))
        };
        (name.into(), self.start.clone().unwrap_or(Scalar::new(first)))
    }

    /// Narrows the source, if there is a column to track.
    pub fn tracker(&self, cx: &Context, source: &mut Source) -> Result<Option<Tracker>> {
        let Some(path) = self.track.column().filter(|_| !source.table.fields.is_empty()) else { return Ok(None) };
        let column = find_column(path, &source.table.fields, "the source", cx)?;
        let field = &mut source.table.fields[column];
        let (ty, fits, kind) = match self.is_datetime() {
            true => (Type::TIMESTAMP, field.ty.is_moment(), "dates or timestamps"),
            false => (Type::Numeric, field.ty.is_number(), "numbers"),
        };
        if !fits && !matches!(field.ty, Type::Any | Type::Text(_)) {
            return Err(failure!("the tracked column has to hold {kind}, and is of type {}", field.type_name())
                .with_hint("\"track datetime\" takes a time, and \"track version\" a number")
                .at(&path.span));
        }
        let (conversion, start) =
            (Conversion::new(field, &Field::new(&field.name, ty)), self.start.clone().filter(|_| self.needs_filter));
        // SQLite has no type for times, so a column of text may be just as good.
        let is_time_as_text = self.is_datetime() && !fits && field.native_in(Family::Sqlite).is_some();
        let filter =
            |start: &Scalar| Filter { column, test: Test::Order(">=", start.clone()), or_null: true, is_time_as_text };
        source.filters.extend(start.as_ref().map(filter));
        Ok(Some(Tracker {
            column,
            conversion,
            start: start.map(|start| key::of([start.get()])),
            seen: SpoolWriter::default(),
            unreadable: None,
        }))
    }

    /// The marks after a run that has written its changes.
    pub fn after(&self, leg: &mut Leg, warnings: &mut Vec<String>) -> Result<Marks> {
        let (mut marks, tally) = (self.marks.clone(), &leg.tally);
        let old = json::scalar(&marks.last_version.clone().unwrap_or_default());
        let Some(tracker) = leg.transform.tracker.take() else {
            let is_back =
                |new: Value| new.is_number() && old.get().is_number() && key::of([new]) < key::of([old.get()]);
            let new = self
                .version
                .as_ref()
                .map(Scalar::get)
                .filter(|new| tally.is_complete() && !new.is_null() && !is_back(*new));
            marks.last_version = new.map(json::of).or(marks.last_version);
            return Ok(marks);
        };
        warnings.extend(tracker.unreadable.map(|error| format!("{error}; such a row does not move the mark")));
        let mut best = Scalar::new(marks.last_datetime.map_or(old.get(), Value::Timestamp));
        let (mut best_key, mut key, latest) = (key::of([best.get()]), Vec::new(), time::now() + DAY);
        for batch in tracker.seen.finish()?.batches() {
            let (batch, mut found) = (batch?, None);
            for value in batch.columns[0]
                .iter()
                .filter(|value| value.is_finite() && !matches!(value, Value::Timestamp(at) if *at > latest))
            {
                key.clear();
                key::push(&mut key, value);
                if key > best_key && tally.held_back.as_ref().is_none_or(|lowest| key < *lowest) {
                    std::mem::swap(&mut key, &mut best_key);
                    found = Some(value);
                }
            }
            best = found.map_or(best, Scalar::new);
        }
        match best.get() {
            Value::Null => {}
            Value::Timestamp(at) => marks.last_datetime = Some(at),
            version => marks.last_version = Some(json::of(version)),
        }
        Ok(marks)
    }
}

/// Reads the tracked column as the source's rows pass.
pub(super) struct Tracker {
    pub column: usize,
    conversion: Conversion,
    start: Option<Vec<u8>>,
    seen: SpoolWriter,
    unreadable: Option<Error>,
}

impl Tracker {
    pub fn field(&self) -> Field {
        Field { hidden: true, ..self.conversion.target().clone().named("") }
    }

    /// The rows that are not behind the mark, each followed by its tracked value. `place` is that column's.
    pub fn admit(&mut self, batch: &Batch, place: usize) -> Result<Batch> {
        let values = self.conversion.apply(&batch.columns[place], |_, error| _ = self.unreadable.get_or_insert(error));
        let (mut batch, mut key) = (batch.clone(), Vec::new());
        batch.columns.push(values.clone());
        if let Some(start) = &self.start {
            batch = batch.filter(|row| {
                key.clear();
                key::push(&mut key, values.get(row));
                values.is_null(row) || key >= *start
            });
        }
        self.seen.push(batch.project([batch.columns.len() - 1]))?;
        Ok(batch)
    }
}

impl Job<'_> {
    /// Has to be called before the source is read.
    pub(super) fn progress(&mut self, statement: &Sync, target: &Located) -> Result<Option<Progress>> {
        let Some(track) = statement.clauses.track.clone() else { return Ok(None) };
        let existing = target.find()?;
        let id = self
            .memory_of(&Located {
                name: existing.as_ref().map_or(&target.name, |table| &table.name).clone(),
                ..target.clone()
            })
            .id;
        let tracked =
            track.column().map(|path| path.last().resolve(self.cx)).transpose()?.map(|name| name.to_lowercase());
        let is_datetime = matches!(track, Track::Datetime { .. });
        let is_valid = |marks: &Marks| {
            existing.is_some() && marks.tracked == tracked && marks.last_datetime.is_some() == is_datetime
        };
        let stored = Marks::find(self.store(target)?, &[id])?.filter(is_valid);
        let marks = stored.unwrap_or(Marks { sync: id, tracked, ..Marks::default() });
        let start = match &track {
            Track::Datetime { lookback, .. } => {
                let lookback = lookback.as_ref().map_or(Ok(0), |interval| self.microseconds(interval))?;
                marks
                    .last_datetime
                    .map(|at| Scalar::new(Value::Timestamp(at.saturating_sub(lookback).max(FIRST_DATETIME))))
            }
            Track::Version(_) => marks.last_version.as_ref().map(json::scalar),
        };
        let mut progress = Progress { track, marks, start, needs_filter: true, version: None };
        progress.needs_filter = !statement.source.sql.placeholders().contains(&progress.placeholder().0);
        if progress.track.column().is_none() {
            let span = statement.clause("track").unwrap_or(&statement.source.sql.span);
            progress.version = Some(self.version(progress.needs_filter).map_err(|error| error.at(span))?);
        }
        Ok(Some(progress))
    }

    fn microseconds(&mut self, interval: &Sql) -> Result<i64> {
        let sql = Sql {
            text: format!("(epoch(({}\n)::interval) * 1e6)::bigint", interval.text),
            span: interval.span.clone(),
        };
        let length = self.cx.value_of(&sql)?.get().as_int().filter(|length| *length >= 0);
        length.ok_or_else(|| failure!("lookback takes an interval that is not negative").at(&interval.span))
    }

    fn version(&mut self, is_unused: bool) -> Result<Scalar> {
        let connections = self.cx.connections_of(&self.sync.source);
        let Some((database, query)) =
            connections.iter().find_map(|own| Some((own.database.clone(), own.version.clone()?)))
        else {
            return Err(failure!("the source's connection has no version query")
                .with_hint("attach it with (version = 'select …'), or name a column: track version <column>"));
        };
        if is_unused {
            bail!("without a column, the source itself has to use ${{LastVersion}}");
        }
        if self.sync.explain {
            return Ok(Scalar::new(Value::Null));
        }
        self.transactions.begin(&database, crate::backend::Access::Read)?;
        let found = database.link()?.fetch(&query, &[]).map_err(|error| error.context("the version query"))?;
        match (found.rows, found.columns.len()) {
            (1, 1) => Ok(Scalar::new(found.get(0, 0))),
            _ => bail!("the version query has to return one value"),
        }
    }
}
