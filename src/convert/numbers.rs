//! Conversions to numbers.

use std::borrow::Cow;

use super::conversion::{Conversion, Fitted, Misfit, misfit};
use crate::model::{Notation, Number, POWERS_OF_TEN, Storage, Value};

const DECIMAL_HINT: &str = "say how the file writes numbers: (decimal = ',') or (decimal = '.')";
const TOO_LARGE: &str = "is out of range";
const TOO_FINE: &str = "has more digits than the column keeps";

/// A number as it was read.
enum Read {
    Short(i64, u8),
    Long(Number),
    /// NaN or an infinity.
    Special(f64),
}

/// The digits and the scale of a number that is short and leaves no doubt.
#[inline(always)]
fn read_short(conversion: &Conversion, value: Value) -> Option<(i64, u8)> {
    match value {
        Value::Int(n) => Some((n, 0)),
        Value::Decimal(units, scale) => Some((units, scale)),
        Value::Bool(flag) => Some((flag.into(), 0)),
        Value::Text(text) => Number::parse_short(text.as_bytes())
            .filter(|(_, scale)| *scale != 3 || conversion.notation().is_none_or(Notation::has_point)),
        Value::Double(x) => short_decimal(x),
        _ => None,
    }
}

fn read(conversion: &Conversion, value: Value) -> Result<Read, Box<Misfit>> {
    match (read_short(conversion, value), value, conversion.notation()) {
        (Some((units, scale)), ..) => Ok(Read::Short(units, scale)),
        (_, Value::Text(text), None) => read_text(text.trim()),
        (_, Value::Text(text), Some(notation)) => read_text(&plain(text, notation)?),
        _ => read_other(value),
    }
}

/// The shortest decimal that names `x`, if that has few digits.
#[inline]
fn short_decimal(x: f64) -> Option<(i64, u8)> {
    (0..=4).find_map(|scale| {
        let power = POWERS_OF_TEN[scale] as i64 as f64;
        let units = (x * power + 0.5f64.copysign(x)) as i64;
        (units.unsigned_abs() < 10u64.pow(15) && units as f64 / power == x).then_some((units, scale as u8))
    })
}

fn read_other(value: Value) -> Result<Read, Box<Misfit>> {
    match (value, Number::of(value)) {
        (_, Some(number)) => Ok(Read::Long(number)),
        (Value::Real(_) | Value::Double(_) | Value::Numeric(_) | Value::Json(_), _) => read_text(&value.to_string()),
        _ => misfit("is not a number"),
    }
}

fn read_text(text: &str) -> Result<Read, Box<Misfit>> {
    match (Number::parse(text), text.parse::<f64>()) {
        (Some(number), _) => Ok(Read::Long(number)),
        (None, Ok(x)) if !text.contains(|c: char| c.is_ascii_digit()) => Ok(Read::Special(x)),
        (None, Ok(_)) => misfit(TOO_LARGE),
        _ => misfit("is not a number"),
    }
}

/// Which of `.` and `,` is the decimal sign, if the spelling of this number leaves no doubt.
pub fn decimal_evidence(text: &str) -> Option<char> {
    let digits = text.trim().strip_prefix(['-', '+']).unwrap_or(text.trim());
    digits.contains(['.', ',']).then_some(())?;
    let reads_with = |sign| ungrouped(digits, sign).is_some_and(|plain| Number::parse(&plain).is_some());
    match (reads_with('.'), reads_with(',')) {
        (true, false) => Some('.'),
        (false, true) => Some(','),
        _ => None,
    }
}

/// `text` with a decimal point and without the marks between thousands, if those stand where they should.
fn ungrouped(text: &str, decimal: char) -> Option<String> {
    let (whole, fraction) = text.split_once(decimal).map_or((text, None), |(a, b)| (a, Some(b)));
    let digits = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    let groups: Vec<_> = digits.split(['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}']).collect();
    let grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let sign = &whole[..whole.len() - digits.len()];
    (groups.len() == 1 || grouped)
        .then(|| format!("{sign}{}{}{}", groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or("")))
}

/// A number from a file, in the plain spelling.
pub(super) fn plain<'a>(text: &'a str, notation: &Notation) -> Result<Cow<'a, str>, Box<Misfit>> {
    let text = text.trim();
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(text.into());
    }
    let sign = match decimal_evidence(text).or(notation.decimal) {
        Some(known) => known,
        None if notation.point_by_default && !text.contains(',') => '.',
        None if !text.contains(['.', ',']) || Number::parse(&text.replace(',', ".")).is_none() => '.',
        None => {
            return Err(Misfit::new("is ambiguous: its mark may stand for thousands or decimals")
                .with_hint(DECIMAL_HINT)
                .into());
        }
    };
    Ok(ungrouped(text, sign).map_or(text.into(), Cow::Owned))
}

impl Read {
    fn long(self) -> Result<Number, Box<Misfit>> {
        match self {
            Self::Short(units, scale) => Number::of(Value::Decimal(units, scale)).map_or_else(|| misfit(TOO_LARGE), Ok),
            Self::Long(number) => Ok(number),
            Self::Special(_) => misfit("is not a finite number"),
        }
    }
}

#[inline(always)]
fn fits_bits(n: i128, bits: u8, signed: bool) -> bool {
    match signed {
        true => matches!(n >> (bits - 1), 0 | -1),
        false => n >= 0 && (bits >= 127 || n >> bits == 0),
    }
}

/// Like the other `quick_` functions, it takes the common values and leaves the rest, with any error, to `to_…`.
#[inline(always)]
pub(super) fn quick_int(conversion: &Conversion, value: Value, bits: u8, signed: bool) -> Option<i64> {
    read_short(conversion, value).filter(|&(n, scale)| scale == 0 && fits_bits(n.into(), bits, signed)).map(|(n, _)| n)
}

/// The digits, for a scale above 0.
#[inline(always)]
pub(super) fn quick_decimal(conversion: &Conversion, value: Value, precision: u16, scale: u8) -> Option<i64> {
    let (units, own_scale) = read_short(conversion, value)?;
    let units = units.checked_mul(POWERS_OF_TEN[usize::from(scale.checked_sub(own_scale)?)] as i64)?;
    POWERS_OF_TEN.get(usize::from(precision)).is_none_or(|limit| i128::from(units).abs() < *limit).then_some(units)
}

#[inline(always)]
pub(super) fn quick_double(conversion: &Conversion, value: Value) -> Option<f64> {
    if let Value::Double(x) = value {
        return Some(x);
    }
    let (units, scale) = read_short(conversion, value)?;
    (units != 0 && units.unsigned_abs() <= 1 << 53 && scale <= 18)
        .then(|| units as f64 / POWERS_OF_TEN[usize::from(scale)] as i64 as f64)
}

pub(super) fn to_int<'a>(
    conversion: &Conversion,
    value: Value,
    bits: u8,
    signed: bool,
    out: &'a mut String,
) -> Fitted<'a> {
    let mut number = match read(conversion, value) {
        Ok(other) => other.long()?,
        Err(_) if let Some(flag) = value.as_text().and_then(super::texts::parse_true_or_false) => {
            return Ok(Value::Int(flag.into()));
        }
        Err(misfit) => return Err(misfit),
    };
    if !number.rescale(0) {
        return misfit("is not an integer");
    }
    let widest = bits == 128 && !signed && number.to_string().parse::<u128>().is_ok();
    if widest || number.units().is_some_and(|n| fits_bits(n, bits, signed)) {
        Ok(number.to_value(out))
    } else {
        misfit(TOO_LARGE)
    }
}

pub(super) fn to_decimal<'a>(
    conversion: &Conversion,
    value: Value,
    precision: u16,
    scale: i16,
    out: &'a mut String,
) -> Fitted<'a> {
    let number = read(conversion, value)?;
    if let Read::Short(units, own_scale) = number
        && let Some(zeros @ 0..=18) = scale.checked_sub(own_scale.into())
        && scale <= Value::MAX_SCALE.into()
    {
        let units = i128::from(units) * POWERS_OF_TEN[zeros as usize];
        let fits = POWERS_OF_TEN.get(usize::from(precision)).is_none_or(|limit| units.abs() < *limit);
        return if fits { Ok(Value::exact(units, scale as u8, out)) } else { misfit(TOO_LARGE) };
    }
    if matches!(number, Read::Special(x) if x.is_nan()) && conversion.to.storage == Storage::Postgres {
        return Ok(Value::Numeric("NaN"));
    }
    let mut number = number.long()?;
    if !number.rescale(scale.into()) && !conversion.may_round() {
        return misfit(TOO_FINE);
    }
    let fits = number.digits.is_empty() || number.magnitude() <= i64::from(precision) - i64::from(scale);
    if fits { Ok(number.to_value(out)) } else { misfit(TOO_LARGE) }
}

pub(super) fn to_numeric<'a>(conversion: &Conversion, value: Value, out: &'a mut String) -> Fitted<'a> {
    Ok(match read(conversion, value)? {
        Read::Short(units, scale) => Value::exact(units.into(), scale, out),
        Read::Long(number) => number.to_value(out),
        Read::Special(x) if x.is_nan() => Value::Numeric("NaN"),
        Read::Special(x) => Value::Numeric(if x > 0.0 { "Infinity" } else { "-Infinity" }),
    })
}

pub(super) fn to_double(conversion: &Conversion, value: Value) -> Fitted<'static> {
    // By its shortest decimal: the real 0.1 is the double 0.1, as its owner sees it.
    if let Value::Real(x) = value {
        return Ok(Value::Double(x.to_string().parse().unwrap_or(x.into())));
    }
    match read(conversion, value)? {
        Read::Special(x) => Ok(Value::Double(x)),
        number => nearest_float(conversion, value, &number.long()?, Value::Double, f64::DIGITS),
    }
}

pub(super) fn to_real(conversion: &Conversion, value: Value) -> Fitted<'static> {
    match value {
        Value::Real(x) => Ok(Value::Real(x)),
        Value::Double(x) if x == 0.0 => Ok(Value::Real(x as f32)),
        _ => match read(conversion, value)? {
            Read::Special(x) => Ok(Value::Real(x as f32)),
            number => nearest_float(conversion, value, &number.long()?, Value::Real, f32::DIGITS),
        },
    }
}

/// A float may round a fraction or another float, but not the digits of an exact whole number.
fn nearest_float<F: std::str::FromStr + Into<f64> + Copy>(
    conversion: &Conversion,
    value: Value,
    number: &Number,
    wrap: fn(F) -> Value<'static>,
    safe_digits: u32,
) -> Fitted<'static> {
    let negative_zero = number.digits.is_empty() && value.as_text().is_some_and(|text| text.starts_with('-'));
    let text = if negative_zero { "-0".into() } else { number.to_string() };
    let Some(float) = text.parse::<F>().ok().filter(|x| (*x).into().is_finite()) else {
        return misfit(TOO_LARGE);
    };
    let was_float = matches!(value, Value::Double(_)) || value.as_text().is_some_and(|text| text.contains(['e', 'E']));
    let rounds_fraction = || {
        let whole = text.split('.').next().unwrap_or(&text);
        number.magnitude() <= safe_digits.into()
            || whole.parse::<F>().is_ok_and(|x| format!("{:.0}", x.into()) == whole)
    };
    let fits = (conversion.may_round() && (was_float || rounds_fraction()))
        || Number::of(wrap(float)) == Some(number.clone().trimmed());
    if fits { Ok(wrap(float)) } else { misfit(TOO_FINE) }
}
