//! The conversion from one column to another.

use std::sync::Arc;

use super::{arrays, numbers, storage, texts, times};
use crate::model::time::DAY;
use crate::model::{Affinity, Column, Error, ErrorKind, Field, Length, Notation, Storage, Type, Value};

/// Why a value does not fit, worded to follow the value.
#[derive(Clone, Debug)]
pub struct Misfit {
    reason: String,
    hint: Option<&'static str>,
}

impl Misfit {
    #[cold]
    pub(super) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: None }
    }

    pub(super) fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub fn into_error(self, field: &Field, value: Value) -> Error {
        let message = format!("column \"{}\" ({}): {} {}", field.name, field.type_name(), value.quoted(), self.reason);
        let error = Error::new(message).of_kind(ErrorKind::Row);
        match self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

pub(super) type Fitted<'a> = Result<Value<'a>, Box<Misfit>>;

pub(super) fn misfit<T>(reason: impl Into<String>) -> Result<T, Box<Misfit>> {
    Err(Box::new(Misfit::new(reason)))
}

/// Room for a converted value that cannot borrow from the original.
#[derive(Default)]
pub(super) struct Scratch {
    pub text: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Every value fits as it is.
    Copy,
    /// Fractions are rounded; anything else must fit.
    Round,
    /// Nothing may be lost.
    Exact,
    /// Like `Round`, but what does not fit is kept as it is.
    RoundOrKeep,
    /// Like `Exact`, but what does not fit is kept as it is.
    ExactOrKeep,
}

#[derive(Clone, Debug)]
pub struct Conversion {
    pub(super) from: Field,
    pub(super) to: Field,
    mode: Mode,
}

impl Conversion {
    /// For writing to `to`.
    pub fn new(from: &Field, to: &Field) -> Self {
        let mode = match (&from.storage, &to.storage) {
            (Storage::Sqlite { affinity: a, .. }, Storage::Sqlite { affinity: b, strict: false }) if a == b => {
                if from.ty == to.ty || *b == Affinity::Text { Mode::Copy } else { Mode::RoundOrKeep }
            }
            // A file has no types to enforce: it borrows the source's, only to read its own text by.
            (_, storage) if storage.notation().is_some() => Mode::ExactOrKeep,
            _ if holds_as_is(from, to) => Mode::Copy,
            _ => Mode::Round,
        };
        Self { from: from.clone(), to: to.clone(), mode }
    }

    /// For handing values on as another type, where rounding would be damage.
    pub fn exact(from: &Field, to: &Field) -> Self {
        Self { from: from.clone(), to: to.clone(), mode: if holds_as_is(from, to) { Mode::Copy } else { Mode::Exact } }
    }

    pub fn is_copy(&self) -> bool {
        self.mode == Mode::Copy
    }

    /// Whether values that differ still differ afterwards.
    pub fn keeps_distinct(&self) -> bool {
        match (&self.from.ty, &self.to.ty) {
            _ if self.is_copy() => true,
            _ if self.from.storage.notation().is_some() => false,
            (Type::Text(_), Type::Text(length)) => !matches!(length, Length::Fixed(_)),
            (Type::Int { .. }, Type::Int { .. }) => !self.from.is_loose() || self.from.automatic,
            _ => false,
        }
    }

    pub fn source(&self) -> &Field {
        &self.from
    }

    pub fn target(&self) -> &Field {
        &self.to
    }

    pub(super) fn may_round(&self) -> bool {
        matches!(self.mode, Mode::Round | Mode::RoundOrKeep)
    }

    pub(super) fn notation(&self) -> Option<&Notation> {
        self.from.storage.notation()
    }

    /// Converts a column. A value that does not fit is reported with its row and becomes NULL.
    pub fn apply(&self, column: &Arc<Column>, mut report: impl FnMut(usize, Error)) -> Arc<Column> {
        if self.is_copy() || self.is_already_done(column) {
            return column.clone();
        }
        let report = &mut report;
        Arc::new(match self.to.ty {
            Type::Int { bits, signed } => {
                self.each(column, report, |value| numbers::quick_int(self, value, bits, signed).map(Value::Int))
            }
            Type::Decimal { precision, scale: scale @ 1..=18 } => self.each(column, report, |value| {
                numbers::quick_decimal(self, value, precision, scale as u8)
                    .map(|units| Value::Decimal(units, scale as u8))
            }),
            Type::Double => self.each(column, report, |value| numbers::quick_double(self, value).map(Value::Double)),
            Type::Bool => self.each(column, report, |value| texts::quick_bool(value).map(Value::Bool)),
            Type::Date => self.each(column, report, |value| {
                times::quick_moment(self, value)
                    .filter(|micros| micros % DAY == 0)
                    .map(|micros| Value::Date((micros / DAY) as i32))
            }),
            Type::Timestamp(_) | Type::Instant(_) => {
                self.each(column, report, |value| times::quick_moment(self, value).map(Value::Timestamp))
            }
            _ => self.each(column, report, |_| None),
        })
    }

    /// `quick` takes the common values of one type, so that each type has a tight loop of its own.
    #[inline(never)]
    fn each(
        &self,
        column: &Column,
        report: &mut dyn FnMut(usize, Error),
        quick: impl Fn(Value) -> Option<Value<'static>>,
    ) -> Column {
        let is_spelled = self.to.ty.is_moment() && matches!(self.to.storage, Storage::Sqlite { .. });
        let heap = if matches!(self.to.ty, Type::Text(_)) {
            column.heap_bytes()
        } else {
            usize::from(is_spelled) * 23 * column.len()
        };
        let mut converted = Column::with_capacity(column.len(), heap);
        let (mut typed, mut stored) = (Scratch::default(), String::new());
        for row in 0..column.len() {
            let value = column.get(row);
            if value.is_null() {
                converted.push(Value::Null);
            } else if let Some(typed) = quick(value)
                && let Ok(fitted) = storage::fit(self, value, typed, &mut stored)
            {
                converted.push(fitted);
            } else if let Err(misfit) = self.push(column.get(row), &mut typed, &mut stored, &mut converted) {
                report(row, misfit.into_error(&self.to, column.get(row)));
                converted.push(Value::Null);
            }
        }
        converted
    }

    /// Converts a column whose values must all fit.
    pub fn apply_all(&self, column: &Arc<Column>) -> Result<Arc<Column>, Error> {
        let mut first = None;
        let converted = self.apply(column, |_, error| _ = first.get_or_insert(error));
        first.map_or(Ok(converted), Err)
    }

    /// Looking is cheaper than copying, and most loosely typed columns hold just what they declare.
    fn is_already_done(&self, column: &Column) -> bool {
        let (has_ints, has_texts) = (|| column.holds_only(Value::Int(0)), || column.holds_only(Value::Text("")));
        match (&self.to.ty, &self.to.storage) {
            (&Type::BIGINT, _) => has_ints(),
            (&Type::Int { bits: 32, signed: true }, _) => {
                has_ints() && column.iter().all(|value| value.as_int().is_none_or(|n| i32::try_from(n).is_ok()))
            }
            (Type::Double, Storage::Postgres | Storage::Typed) => column.holds_only(Value::Double(0.0)),
            (&Type::TEXT, Storage::Postgres) => {
                has_texts() && column.iter().all(|value| !value.as_text().is_some_and(has_nul))
            }
            (&Type::TEXT, _) => has_texts(),
            _ => false,
        }
    }

    #[inline(never)]
    fn push(
        &self,
        value: Value,
        scratch: &mut Scratch,
        stored: &mut String,
        to: &mut Column,
    ) -> Result<(), Box<Misfit>> {
        match self.fit(value, scratch).and_then(|typed| storage::fit(self, value, typed, stored)) {
            Ok(fitted) => to.push(fitted),
            Err(_) if matches!(self.mode, Mode::RoundOrKeep | Mode::ExactOrKeep) => {
                to.push(storage::keep(self, value, stored))
            }
            // Programs that quote every field write NULL so, and in such a column it can mean nothing else.
            Err(_)
                if value == Value::Text("")
                    && self.mode == Mode::Round
                    && matches!(self.from.storage, Storage::Text(_)) =>
            {
                to.push(Value::Null)
            }
            Err(misfit) => return Err(misfit),
        }
        Ok(())
    }

    fn fit<'a>(&'a self, value: Value<'a>, scratch: &'a mut Scratch) -> Fitted<'a> {
        match &self.to.ty {
            Type::Any => Ok(value),
            Type::Int { bits, signed } => numbers::to_int(self, value, *bits, *signed, &mut scratch.text),
            Type::Decimal { precision, scale } => {
                numbers::to_decimal(self, value, *precision, *scale, &mut scratch.text)
            }
            Type::Numeric => numbers::to_numeric(self, value, &mut scratch.text),
            Type::Real => numbers::to_real(self, value),
            Type::Double => numbers::to_double(self, value),
            Type::Bool => texts::to_bool(value),
            Type::Text(length) => texts::to_text(self, value, *length, &mut scratch.text),
            Type::Other => texts::to_text(self, value, Length::Unlimited, &mut scratch.text),
            Type::Bytes(length) => texts::to_bytes(self, value, *length, &mut scratch.bytes),
            Type::Uuid => texts::to_uuid(value, &mut scratch.text),
            Type::Json => texts::to_json(self, value, &mut scratch.text),
            Type::Enum(labels) => texts::to_label(value, labels),
            Type::Set(labels) => texts::to_labels(value, labels, &mut scratch.text),
            Type::Array(_) => arrays::to_array(value, &mut scratch.text),
            Type::Date => times::to_date(self, value),
            Type::Time(digits) => times::to_time(self, value, *digits),
            Type::Timestamp(digits) | Type::Instant(digits) => times::to_timestamp(self, value, *digits),
        }
    }
}

pub(super) fn has_nul(text: &str) -> bool {
    memchr::memchr(0, text.as_bytes()).is_some()
}

/// Whether the types alone prove that every value of `from` is, unchanged, a value of `to`.
fn holds_as_is(from: &Field, to: &Field) -> bool {
    let same_storage = from.storage == to.storage;
    if from.is_loose() || !matches!(to.storage, Storage::Typed | Storage::Postgres | Storage::Mysql) {
        return same_storage && from.ty == to.ty;
    }
    let unlimited = same_storage || to.storage == Storage::Typed;
    match (&from.ty, &to.ty) {
        (Type::Int { bits: a, signed: a_signed }, Type::Int { bits: b, signed: b_signed }) => {
            if a_signed == b_signed {
                a <= b
            } else {
                *b_signed && a < b
            }
        }
        // PostgreSQL's decimals may be NaN.
        (Type::Decimal { precision: a, scale: s }, Type::Decimal { precision: b, scale: t }) => {
            a <= b && s == t && (same_storage || from.storage != Storage::Postgres)
        }
        (Type::Timestamp(a) | Type::Instant(a), Type::Timestamp(b) | Type::Instant(b)) => a <= b && unlimited,
        (Type::Text(_) | Type::Uuid | Type::Enum(_), &Type::TEXT) => unlimited,
        (Type::Bool, Type::Bool) | (Type::Bytes(_), &Type::BYTES) => true,
        (Type::Real, Type::Real) | (Type::Double, Type::Double) => same_storage || to.storage != Storage::Mysql,
        (a, b) => a == b && unlimited,
    }
}
