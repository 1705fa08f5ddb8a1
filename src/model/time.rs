//! Dates and times as counts since 1970, over the whole range that databases store, and their ISO text.

use std::fmt;

use super::Value;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The timestamp `infinity`; its negation is `-infinity`.
pub const INFINITY: i64 = i64::MAX;
/// The date `infinity`; its negation is `-infinity`.
pub const DATE_INFINITY: i32 = i32::MAX;

/// The calendar repeats every 400 years, which brings any year into the range that `jiff` knows.
const DAYS_PER_CYCLE: i64 = 146_097;
const DAYS_BEFORE_MONTH: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
const DAYS_TO_1970: i64 = 719_162;

/// The day number of a date, if it exists. The year 0 is 1 BC.
#[inline(always)]
pub fn days_of(year: i64, month: i64, day: i64) -> Option<i32> {
    let leap = i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    let before = |month: i64| DAYS_BEFORE_MONTH[month as usize - 1] + if month > 2 { leap } else { 0 };
    if !(1..=12).contains(&month) || day < 1 || day > before(month + 1) - before(month) {
        return None;
    }
    let past = year - 1;
    let leap_days = past.div_euclid(4) - past.div_euclid(100) + past.div_euclid(400);
    i32::try_from(past * 365 + leap_days + before(month) + day - 1 - DAYS_TO_1970).ok()
}

/// Year, month and day.
#[inline]
pub fn civil(days: i64) -> (i64, i64, i64) {
    let second = days.rem_euclid(DAYS_PER_CYCLE) * (DAY / SECOND);
    let date = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::constant(second, 0));
    (i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE), date.month().into(), date.day().into())
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// The time on this machine's clock, in its own zone.
pub fn local_now() -> i64 {
    let now = jiff::ZonedDateTime::now();
    now.timestamp().as_microsecond() + i64::from(now.offset().seconds()) * SECOND
}

fn write_infinity(f: &mut impl fmt::Write, positive: bool) -> fmt::Result {
    f.write_str(if positive { "infinity" } else { "-infinity" })
}

#[inline(always)]
fn write_ascii(f: &mut impl fmt::Write, bytes: &[u8]) -> fmt::Result {
    f.write_str(Value::utf8(bytes).ok_or(fmt::Error)?)
}

fn two_digits(n: i64) -> [u8; 2] {
    [b'0' + (n / 10) as u8, b'0' + (n % 10) as u8]
}

#[inline(always)]
fn write_moment(f: &mut impl fmt::Write, days: i64, time: Option<i64>) -> fmt::Result {
    let (year, month, day) = civil(days);
    let shown = if year > 0 { year } else { 1 - year };
    if shown > 9999 {
        write!(f, "{}", shown / 10_000)?;
    }
    let [[a, b], [c, d], [e, g], [h, i]] = [shown / 100 % 100, shown % 100, month, day].map(two_digits);
    write_ascii(f, &[a, b, c, d, b'-', e, g, b'-', h, i])?;
    if let Some(micros) = time {
        f.write_str(" ")?;
        write_time(f, micros)?;
    }
    if year > 0 { Ok(()) } else { f.write_str(" BC") }
}

#[inline(always)]
fn write_date(f: &mut impl fmt::Write, days: i32) -> fmt::Result {
    if days.unsigned_abs() >= DATE_INFINITY.unsigned_abs() {
        return write_infinity(f, days > 0);
    }
    write_moment(f, days.into(), None)
}

#[inline(always)]
fn write_timestamp(f: &mut impl fmt::Write, micros: i64) -> fmt::Result {
    if micros.unsigned_abs() >= INFINITY.unsigned_abs() {
        return write_infinity(f, micros > 0);
    }
    write_moment(f, micros.div_euclid(DAY), Some(micros.rem_euclid(DAY)))
}

/// MySQL's times are durations too: negative, or longer than a day.
#[inline(always)]
fn write_time(f: &mut impl fmt::Write, micros: i64) -> fmt::Result {
    let (seconds, fraction) = ((micros / SECOND).abs(), (micros % SECOND).abs());
    if micros < 0 {
        f.write_str("-")?;
    }
    if seconds >= 360_000 {
        write!(f, "{}", seconds / 360_000)?;
    }
    let [[a, b], [c, d], [e, g]] = [seconds / 3600 % 100, seconds / 60 % 60, seconds % 60].map(two_digits);
    write_ascii(f, &[a, b, b':', c, d, b':', e, g])?;
    if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:06}") }
}

/// Writes a date, a time or a timestamp, and nothing for any other value.
#[inline]
pub fn write(f: &mut impl fmt::Write, value: Value) -> fmt::Result {
    match value {
        Value::Date(days) => write_date(f, days),
        Value::Time(micros) => write_time(f, micros),
        Value::Timestamp(micros) => write_timestamp(f, micros),
        _ => Ok(()),
    }
}

/// A time as it was written, before it is rounded to a column's precision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub micros: i64,
    /// What follows the sixth digit of the fraction, from 0 to 999.
    pub nanos: u16,
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn word(&mut self, word: &str) -> bool {
        let rest = self.0.trim_ascii_start();
        let found = rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &rest[word.len()..];
        }
        found
    }

    #[inline]
    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let (mut n, mut count) = (0, 0);
        while count < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(count)
        {
            n = n * 10 + i64::from(digit - b'0');
            count += 1;
        }
        self.0 = &self.0[count..];
        (count >= least).then_some(n)
    }

    #[inline]
    fn time(&mut self) -> Option<Moment> {
        let mut hour = self.number(1, 3)?;
        let minute = self.take(b':').then(|| self.number(2, 2))??;
        let second = if self.take(b':') { self.number(2, 2)? } else { 0 };
        let mut nanos = 0;
        if self.take(b'.') || self.take(b',') {
            let before = self.0.len();
            nanos = self.number(1, 9)?;
            nanos *= 10i64.pow((9 - (before - self.0.len())) as u32);
            self.number(0, 18);
        }
        if !self.0.is_empty() && (1..=12).contains(&hour) {
            if self.word("pm") {
                hour = hour % 12 + 12;
            } else if self.word("am") {
                hour %= 12;
            }
        }
        let micros = (hour * 3600 + minute * 60 + second) * SECOND + nanos / 1000;
        (minute < 60 && second < 60).then_some(Moment { micros, nanos: (nanos % 1000) as u16 })
    }

    /// Seconds east of UTC.
    fn offset(&mut self) -> Option<i64> {
        let sign = if self.word("+") {
            1
        } else if self.word("-") {
            -1
        } else {
            let _ = self.word("z") || self.word("utc");
            return Some(0);
        };
        let hours = self.number(2, 2)?;
        let [minutes, seconds] = [(); 2].map(|()| {
            self.take(b':');
            self.number(0, 2).unwrap_or(0)
        });
        (hours < 24 && minutes < 60 && seconds < 60).then_some(sign * (hours * 3600 + minutes * 60 + seconds))
    }
}

/// Reads `10:00`, `10:00:00.5`, `9:30 PM` or `-100:00:00`.
pub fn parse_time(text: &str) -> Option<Moment> {
    let mut cursor = Cursor(text.as_bytes());
    let negative = cursor.take(b'-');
    let time = cursor.time().filter(|_| cursor.0.is_empty())?;
    Some(if negative { Moment { micros: -time.micros, ..time } } else { time })
}

/// Reads a date that starts with its year, with or without a time and an offset. The result is in UTC.
pub fn parse_timestamp(text: &str) -> Option<Moment> {
    parse_plainest(text.as_bytes()).map(|micros| Moment { micros, nanos: 0 }).or_else(|| parse_any_spelling(text))
}

/// `2026-01-31` and `2026-01-31 10:00:00`, which nearly all are.
#[inline(always)]
pub fn parse_plainest(text: &[u8]) -> Option<i64> {
    let two =
        |a: u8, b: u8| (a.is_ascii_digit() && b.is_ascii_digit()).then(|| i64::from((a - b'0') * 10 + (b - b'0')));
    let (&[a, b, c, d, b'-', e, f, b'-', g, h], rest) = text.split_first_chunk()? else { return None };
    let seconds = match *rest {
        [] => 0,
        [b' ' | b'T', a, b, b':', c @ ..=b'5', d, b':', e @ ..=b'5', f] => {
            two(a, b).filter(|hour| *hour < 24)? * 3600 + two(c, d)? * 60 + two(e, f)?
        }
        _ => return None,
    };
    let year = Some(two(a, b)? * 100 + two(c, d)?).filter(|year| *year > 0)?;
    Some(i64::from(days_of(year, two(e, f)?, two(g, h)?)?) * DAY + seconds * SECOND)
}

fn parse_any_spelling(text: &str) -> Option<Moment> {
    let mut cursor = Cursor(text.as_bytes());
    let Some(mut year) = cursor.number(4, 7) else {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let micros = if text.starts_with('-') { -INFINITY } else { INFINITY };
        return unsigned.eq_ignore_ascii_case("infinity").then_some(Moment { micros, nanos: 0 });
    };
    let separator = *cursor.0.first().filter(|byte| b"-/.".contains(byte))?;
    let mut part = || cursor.take(separator).then(|| cursor.number(1, 2))?;
    let (month, day) = (part()?, part()?);
    let mut before_christ = cursor.0.starts_with(b" (") && cursor.word("(bc)");
    let mut time = Moment::default();
    if matches!(cursor.0, [b' ' | b'T' | b't', b'0'..=b'9', ..]) {
        cursor.0 = &cursor.0[1..];
        time = cursor.time().filter(|time| time.micros <= DAY)?;
        if !cursor.0.is_empty() {
            time.micros -= cursor.offset()? * SECOND;
        }
    }
    before_christ |= !cursor.0.is_empty() && cursor.word("bc");
    if year == 0 || !cursor.0.is_empty() {
        return None;
    }
    if before_christ {
        year = 1 - year;
    }
    let midnight = i64::from(days_of(year, month, day)?).checked_mul(DAY)?;
    Some(Moment { micros: midnight.checked_add(time.micros)?, ..time })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Value;

    #[test]
    fn days_and_dates_agree() {
        for days in (-3_000_000..3_000_000).step_by(97) {
            let (year, month, day) = civil(days);
            assert_eq!(days_of(year, month, day), Some(days as i32));
        }
    }

    #[test]
    fn reads_what_databases_and_people_write() {
        for (text, shown) in [
            ("2026-01-31", Some("2026-01-31 00:00:00")),
            ("2026-01-31T10:00:00.5+02:00", Some("2026-01-31 08:00:00.500000")),
            ("2026/1/5 9:30 PM", Some("2026-01-05 21:30:00")),
            ("0044-03-15 (BC) 12:00:00", Some("0044-03-15 12:00:00 BC")),
            ("12026-01-01 00:00:00Z", Some("12026-01-01 00:00:00")),
            ("-infinity", Some("-infinity")),
            ("2026-02-29", None),
            ("0000-00-00", None),
            ("2026-01-31 25:00", None),
            ("03/04/2026", None),
        ] {
            let read = parse_timestamp(text).map(|moment| Value::Timestamp(moment.micros).to_string());
            assert_eq!(read.as_deref(), shown, "{text}");
        }
    }
}
