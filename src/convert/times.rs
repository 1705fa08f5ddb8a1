//! Conversions to dates and times.

use super::conversion::{Conversion, Fitted, Misfit, misfit};
use crate::model::time::{self, DATE_INFINITY, DAY, INFINITY, Moment, SECOND};
use crate::model::{Notation, Storage, Value};

const FORMAT_HINT: &str = "say how the file writes dates, such as (dateformat = '%d/%m/%Y')";
const NAMED_MONTHS: [&str; 8] =
    ["%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%Y%m%d"];

/// A moment in whole seconds, of a value that is one or is spelled in the plainest way.
#[inline(always)]
pub(super) fn quick_moment(conversion: &Conversion, value: Value) -> Option<i64> {
    match value {
        Value::Timestamp(micros) => Some(micros).filter(|micros| micros % SECOND == 0),
        Value::Date(days) => i64::from(days).checked_mul(DAY),
        Value::Text(text) if conversion.notation().is_none_or(|notation| notation.date_format.is_none()) => {
            time::parse_plainest(text.as_bytes())
        }
        _ => None,
    }
}

fn read(conversion: &Conversion, value: Value) -> Result<Moment, Box<Misfit>> {
    let micros = match value {
        Value::Timestamp(micros) => Some(micros),
        Value::Date(days) if !value.is_finite() => Some(INFINITY * i64::from(days.signum())),
        Value::Date(days) => i64::from(days).checked_mul(DAY),
        Value::Text(text) => return read_text(text, conversion.notation()),
        _ => return misfit("is not a date"),
    };
    micros.map_or_else(|| misfit("is out of range"), |micros| Ok(Moment { micros, nanos: 0 }))
}

pub(super) fn read_text(text: &str, notation: Option<&Notation>) -> Result<Moment, Box<Misfit>> {
    let format = notation.and_then(|notation| notation.date_format.as_deref());
    let read = format.and_then(|format| read_formatted(text.trim(), format)).or_else(|| time::parse_timestamp(text));
    match (read, notation) {
        (Some(moment), _) => Ok(moment),
        (None, Some(notation)) if format.is_none() => read_spelled(text.trim(), notation.day_first),
        (None, Some(_)) => misfit("does not match the dateformat"),
        (None, None) => time::parse_timestamp(text.trim()).map_or_else(|| misfit("is not a date"), Ok),
    }
}

/// A format for the date alone also serves a date that a time follows.
fn read_formatted(text: &str, format: &str) -> Option<Moment> {
    let (parts, length) = jiff::fmt::strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
    let at = parts.to_datetime().ok()?;
    if length < text.len() {
        return time::parse_timestamp(&format!("{}{}", at.date(), text.get(length..)?))
            .filter(|_| parts.hour().is_none());
    }
    let offset = parts.offset().map_or(0, |offset| offset.seconds());
    let moment = time::parse_timestamp(&at.to_string())?;
    Some(Moment { micros: moment.micros - i64::from(offset) * SECOND, ..moment })
}

/// A date or timestamp in a file's own format, if it can be read back from that.
pub fn format_moment(value: Value, format: &str) -> Option<String> {
    let iso = value.to_string();
    let moment = time::parse_timestamp(&iso)?;
    let zoned = jiff::Timestamp::from_microsecond(moment.micros).ok()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let text = jiff::fmt::strtime::format(format, &zoned).ok()?;
    let with_time = format!("{text}{}", iso.get(10..)?);
    [text, with_time].into_iter().find(|text| read_formatted(text, format) == Some(moment))
}

/// The two small numbers of a date that ends in its year, and the text from the year on.
fn year_last(text: &str) -> Option<(u8, u8, &str)> {
    let separator = text.chars().find(|c| !c.is_ascii_digit()).filter(|c| "/.-".contains(*c))?;
    let mut parts = text.splitn(3, separator);
    let (first, second, rest) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?);
    (rest.bytes().take_while(u8::is_ascii_digit).count() == 4).then_some((first, second, rest))
}

/// Whether the day comes first, if this date can be read in only one way.
pub fn day_first_evidence(text: &str) -> Option<bool> {
    match year_last(text.trim())? {
        (13..=31, 1..=12, _) => Some(true),
        (1..=12, 13..=31, _) => Some(false),
        _ => None,
    }
}

fn read_spelled(text: &str, day_first: Option<bool>) -> Result<Moment, Box<Misfit>> {
    let day_first = day_first.or_else(|| day_first_evidence(text));
    let read = match (year_last(text), day_first) {
        (Some((a, b, _)), None) if a != b => {
            let reason = "is ambiguous: the file does not show whether the day or the month comes first";
            return Err(Misfit::new(reason).with_hint(FORMAT_HINT).into());
        }
        (Some((a, b, rest)), _) => {
            let (day, month) = if day_first == Some(true) { (a, b) } else { (b, a) };
            time::parse_timestamp(&format!("{}-{month}-{day}{}", &rest[..4], &rest[4..]))
        }
        (None, _) => time::parse_timestamp(text).or_else(|| {
            let has_century = text.as_bytes().windows(4).any(|four| four.iter().all(u8::is_ascii_digit));
            let whole = has_century && (text.len() == 8 || !text.bytes().all(|byte| byte.is_ascii_digit()));
            NAMED_MONTHS.iter().filter(|_| whole).find_map(|format| read_formatted(text, format))
        }),
    };
    read.ok_or_else(|| Misfit::new("is not a date").with_hint(FORMAT_HINT).into())
}

/// Rounds the fraction of the second to `digits`, half up.
#[inline(always)]
fn round(conversion: &Conversion, moment: Moment, digits: u8) -> Result<i64, Box<Misfit>> {
    let step = [1_000_000, 100_000, 10_000, 1000, 100, 10, 1][usize::from(digits.min(6))];
    let excess = if step == 1 { 0 } else { moment.micros.rem_euclid(step) };
    if (excess == 0 && moment.nanos == 0) || moment.micros.unsigned_abs() >= INFINITY.unsigned_abs() {
        return Ok(moment.micros);
    }
    if !conversion.may_round() {
        return misfit("has more digits than the column keeps");
    }
    let up = 2 * (excess * 1000 + i64::from(moment.nanos)) >= step * 1000;
    Ok((moment.micros - excess).saturating_add(if up { step } else { 0 }))
}

/// MySQL stores dates such as `0000-00-00`, which travel as text.
fn is_mysql_only(conversion: &Conversion, value: Value) -> bool {
    let shaped = |text: &str| text.len() >= 10 && (text.starts_with("0000-") || text.contains("-00"));
    conversion.to.storage == Storage::Mysql
        && matches!(value, Value::Text(text) if shaped(text) && time::parse_timestamp(text).is_none())
}

pub(super) fn to_timestamp<'a>(conversion: &Conversion, value: Value<'a>, digits: u8) -> Fitted<'a> {
    match read(conversion, value) {
        Ok(moment) => round(conversion, moment, digits).map(Value::Timestamp),
        Err(_) if is_mysql_only(conversion, value) => Ok(value),
        Err(misfit) => Err(misfit),
    }
}

pub(super) fn to_date<'a>(conversion: &Conversion, value: Value<'a>) -> Fitted<'a> {
    if matches!(value, Value::Date(_)) {
        return Ok(value);
    }
    match read(conversion, value) {
        Ok(Moment { micros, nanos: 0 }) if micros % DAY == 0 => Ok(Value::Date((micros / DAY) as i32)),
        Ok(Moment { micros, .. }) if !Value::Timestamp(micros).is_finite() => {
            Ok(Value::Date(DATE_INFINITY * micros.signum() as i32))
        }
        Ok(_) => misfit("has a time of day"),
        Err(_) if is_mysql_only(conversion, value) => Ok(value),
        Err(misfit) => Err(misfit),
    }
}

pub(super) fn to_time(conversion: &Conversion, value: Value, digits: u8) -> Fitted<'static> {
    let moment = match value {
        Value::Time(micros) => Moment { micros, nanos: 0 },
        Value::Text(text) if let Some(moment) = time::parse_time(text.trim()) => moment,
        _ => return misfit("is not a time"),
    };
    let size = round(conversion, Moment { micros: moment.micros.abs(), ..moment }, digits)?;
    let fits = match conversion.to.storage {
        Storage::Mysql => size < 839 * 3600 * SECOND,
        Storage::Typed | Storage::Postgres => moment.micros >= 0 && size <= DAY,
        _ => true,
    };
    if fits { Ok(Value::Time(if moment.micros < 0 { -size } else { size })) } else { misfit("is out of range") }
}
