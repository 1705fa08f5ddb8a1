//! Finds the type that holds every value of a loosely typed column without loss.

use std::sync::Arc;

use super::shape::Shape;
use super::{Conversion, numbers, times};
use crate::model::time::{DAY, parse_time};
use crate::model::{Column, Family, Field, Length, Notation, Number, Storage, Type, Value};

const BOOL: u16 = 1;
const INT: u16 = 2;
const DOUBLE: u16 = 4;
const DECIMAL: u16 = 8;
const DATE: u16 = 16;
const TIMESTAMP: u16 = 32;
const TIME: u16 = 64;

pub struct Profile {
    field: Field,
    /// To the declared type, for as long as every value fits it.
    declared: Option<Conversion>,
    /// The types that every value so far fits.
    candidates: u16,
    scale: Option<usize>,
    magnitude: i64,
    kinds: Vec<std::mem::Discriminant<Value<'static>>>,
    shape: Option<Shape>,
}

impl Profile {
    /// With `nested`, JSON gets a DuckDB type whose parts can be reached with dots.
    pub fn new(field: &Field, nested: bool) -> Self {
        let declared = Field::new(&field.name, field.ty.clone());
        Self {
            field: field.clone(),
            declared: (field.ty != Type::Any && !field.is_unbounded_number())
                .then(|| Conversion::exact(field, &declared)),
            candidates: u16::MAX,
            scale: None,
            magnitude: 0,
            kinds: Vec::new(),
            shape: nested.then_some(Shape::Unknown),
        }
    }

    pub fn observe(&mut self, column: &Arc<Column>) {
        if self.declared.as_ref().is_some_and(|declared| !holds(declared, column)) {
            self.declared = None;
        }
        for value in column.iter().filter(|value| !value.is_null()) {
            let kind = kind_of(value);
            if !self.kinds.contains(&kind) {
                self.kinds.push(kind);
            }
            if self.candidates != 0 {
                self.candidates &= self.types_of(value);
            }
            if let Some(shape) = &mut self.shape {
                shape.observe(value, self.field.ty == Type::Json || self.field.storage.notation().is_none());
            }
        }
    }

    fn types_of(&mut self, value: Value) -> u16 {
        match (value, &self.field.storage) {
            (Value::Bool(_), _) => BOOL,
            (Value::Int(n), _) => {
                self.widen(n.unsigned_abs().checked_ilog10().unwrap_or(0) as i64 + 1, 0);
                INT | DECIMAL | if n.unsigned_abs() <= 1 << 53 { DOUBLE } else { 0 }
            }
            (Value::Double(_) | Value::Real(_), _) | (Value::Numeric("NaN" | "Infinity" | "-Infinity"), _) => DOUBLE,
            (Value::Decimal(..) | Value::Numeric(_), _) => Number::of(value).map_or(0, |number| {
                self.widen(number.magnitude(), number.scale);
                let double = value.to_string().parse().ok().and_then(|x| Number::of(Value::Double(x)));
                DECIMAL | if double == Some(number.trimmed()) { DOUBLE } else { 0 }
            }),
            (Value::Date(_), _) => DATE | TIMESTAMP,
            (Value::Timestamp(_), _) => TIMESTAMP,
            (Value::Time(micros), _) if (0..=DAY).contains(&micros) => TIME,
            (Value::Text("true" | "false"), Storage::Text(_)) => BOOL,
            (Value::Text(text), Storage::Text(notation)) => {
                let notation = notation.clone();
                match self.number_types(text, &notation) {
                    0 => moment_types(text, &notation),
                    types => types,
                }
            }
            (Value::Text(text), Storage::Document(notation)) => moment_types(text, notation),
            _ => 0,
        }
    }

    fn widen(&mut self, magnitude: i64, scale: usize) {
        self.magnitude = self.magnitude.max(magnitude);
        self.scale = self.scale.max(Some(scale));
    }

    /// The number types that would print `text` just so.
    fn number_types(&mut self, text: &str, notation: &Notation) -> u16 {
        let pointed;
        let plain = if text.contains(',') || !notation.has_point() {
            pointed = text.replace(',', ".");
            if !numbers::plain(text, notation).is_ok_and(|plain| plain == pointed) {
                return 0;
            }
            &pointed
        } else {
            text
        };
        let unsigned = plain.strip_prefix('-').unwrap_or(plain);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let negative_zero = unsigned != plain && unsigned.bytes().all(|byte| matches!(byte, b'0' | b'.'));
        let padded = whole.is_empty() || (whole.len() > 1 && whole.starts_with('0')) || unsigned.ends_with('.');
        let prints_as_double =
            || plain.parse().is_ok_and(|x: f64| x.is_finite() && Value::Double(x).to_string() == plain);
        if !digits(whole) || !digits(fraction) || padded || negative_zero {
            return if self.candidates & DOUBLE != 0 && prints_as_double() { DOUBLE } else { 0 };
        }
        let same_scale = self.scale.is_none_or(|scale| scale == fraction.len());
        self.widen(whole.len() as i64, fraction.len());
        let short = whole.len() + fraction.len() <= 15 && (fraction == "0" || !fraction.ends_with('0'));
        let mut types = if same_scale { DECIMAL } else { 0 };
        types |= if fraction.is_empty() && plain.parse::<i64>().is_ok() { INT } else { 0 };
        types | if short || (self.candidates & DOUBLE != 0 && prints_as_double()) { DOUBLE } else { 0 }
    }

    /// The column with its type settled. It stays `Any` if its values are of kinds that no one type holds,
    /// and `mixed_is_fine`.
    pub fn finish(&self, mixed_is_fine: bool) -> Field {
        let field = |ty| Field { nullable: self.field.nullable, ..Field::new(&self.field.name, ty) };
        if let Some(native) = self.shape.as_ref().and_then(Shape::nested_type) {
            return field(Type::Json).stored(Storage::Typed, Family::Duckdb, native);
        }
        if self.declared.is_some() {
            return Field { native: self.field.native.clone(), ..field(self.field.ty.clone()) };
        }
        let has = |value| self.kinds.contains(&kind_of(value));
        let is = |candidate| self.candidates & candidate != 0;
        let scale = self.scale.unwrap_or(0) as i64;
        // Room for larger values than those seen, in a width that the backends keep cheaply.
        let precision = [15, 38].into_iter().find(|width| self.magnitude.max(0) + scale <= *width);
        field(match () {
            () if self.kinds.is_empty() => {
                if self.field.ty.is_number() {
                    Type::Double
                } else {
                    Type::TEXT
                }
            }
            () if is(BOOL) => Type::Bool,
            () if is(INT) => Type::BIGINT,
            () if is(DOUBLE) && !(is(DECIMAL) && (scale == 0 || self.field.ty.is_exact_number())) => Type::Double,
            () if is(DECIMAL) => precision
                .map_or(Type::Numeric, |precision| Type::Decimal { precision: precision as u16, scale: scale as i16 }),
            () if is(DATE) => Type::Date,
            () if is(TIMESTAMP) => Type::TIMESTAMP,
            () if is(TIME) => Type::Time(6),
            () if has(Value::Json("")) => Type::Json,
            () if self.kinds.len() > 1 && mixed_is_fine => Type::Any,
            () if has(Value::Bytes(&[])) && self.kinds.len() <= 1 + usize::from(has(Value::Text(""))) => Type::BYTES,
            () => Type::Text(Length::Unlimited),
        })
    }
}

fn kind_of(value: Value) -> std::mem::Discriminant<Value<'static>> {
    std::mem::discriminant(&match value {
        Value::Text(_) => Value::Text(""),
        Value::Json(_) => Value::Json(""),
        Value::Bytes(_) => Value::Bytes(&[]),
        Value::Bool(_) => Value::Bool(false),
        _ if value.is_number() => Value::Int(0),
        _ => Value::Timestamp(0),
    })
}

/// Whether the declared type takes every value as what it is: the text `007` is no number, whatever its column says.
fn holds(declared: &Conversion, column: &Arc<Column>) -> bool {
    let ty = &declared.target().ty;
    let changes_kind = |value: Value| match value {
        Value::Text(text) => (ty.is_number() && text != "NaN") || matches!(ty, Type::Bool | Type::Bytes(_)),
        Value::Bytes(_) => !matches!(ty, Type::Bytes(_) | Type::Uuid),
        _ => false,
    };
    !column.iter().any(changes_kind) && declared.apply_all(column).is_ok()
}

/// The date and time types that would print `text` just so, or that its file says how to read.
fn moment_types(text: &str, notation: &Notation) -> u16 {
    if !text.starts_with(|c: char| c.is_ascii_digit()) && notation.date_format.is_none() {
        return 0;
    }
    let Ok(moment) = times::read_text(text, Some(notation)) else {
        return parse_time(text)
            .filter(|time| time.micros <= DAY && Value::Time(time.micros).to_string() == text)
            .map_or(0, |_| TIME);
    };
    let is_date = moment.micros % DAY == 0;
    match () {
        () if notation.date_format.is_some() && moment.nanos == 0 => TIMESTAMP | if is_date { DATE } else { 0 },
        () if is_date && Value::Date((moment.micros / DAY) as i32).to_string() == text => DATE,
        () if Value::Timestamp(moment.micros).to_string() == text => TIMESTAMP,
        () => 0,
    }
}
