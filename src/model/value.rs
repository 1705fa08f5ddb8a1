//! One value, borrowed from the column that holds it.

use std::fmt;

use super::{number, time};

/// Each value has one form, so that equal values have equal bytes: an exact number is an `Int` if it
/// has no scale, a `Decimal` if its digits fit 64 bits, and else a `Numeric`.
// Stored pages number the variants in this order, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs, reason = "most variants say all in their names")]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Digits, and how many of them stand after the point.
    Decimal(i64, u8),
    /// Plain decimal digits of any length, or `NaN`, `Infinity` or `-Infinity`.
    Numeric(&'a str),
    Real(f32),
    Double(f64),
    Text(&'a str),
    Json(&'a str),
    Bytes(#[serde(serialize_with = "all_at_once")] &'a [u8]),
    /// Days since 1970; see [`time::DATE_INFINITY`].
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970, in UTC where the column has a zone; see [`time::INFINITY`].
    Timestamp(i64),
}

fn all_at_once<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Value<'a> {
    /// The most digits that a `Decimal` has after its point.
    pub(crate) const MAX_SCALE: u8 = 38;

    /// The number `units / 10^scale`. One that is too long is written to `buffer`.
    #[inline]
    pub(crate) fn exact(units: i128, scale: u8, buffer: &'a mut String) -> Self {
        match i64::try_from(units) {
            Ok(units) if scale == 0 => Self::Int(units),
            Ok(units) if scale <= Self::MAX_SCALE => Self::Decimal(units, scale),
            _ => {
                buffer.clear();
                let _ = number::write_scaled(buffer, units, scale);
                Self::Numeric(buffer)
            }
        }
    }

    /// `bytes` as text, if they are UTF-8.
    #[inline(always)]
    pub(crate) fn utf8(bytes: &[u8]) -> Option<&str> {
        // SAFETY: ASCII is UTF-8. Most values are, and for short ones this test is several times as fast.
        if bytes.is_ascii() {
            Some(unsafe { str::from_utf8_unchecked(bytes) })
        } else {
            simdutf8::basic::from_utf8(bytes).ok()
        }
    }

    /// Whether it is NULL.
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// None unless it is text or JSON. `to_string` prints any value.
    pub fn as_text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Json(text) => Some(text),
            _ => None,
        }
    }

    /// None unless it is a whole number of 64 bits.
    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(n),
            Self::Bool(flag) => Some(flag.into()),
            _ => None,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.as_int().is_some_and(|n| n != 0)
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Int(_) | Self::Decimal(..) | Self::Numeric(_) | Self::Real(_) | Self::Double(_))
    }

    /// False for NaN and for the infinities of numbers and times.
    pub(crate) fn is_finite(self) -> bool {
        match self {
            Self::Real(x) => x.is_finite(),
            Self::Double(x) => x.is_finite(),
            Self::Numeric(text) => text.ends_with(|c: char| c.is_ascii_digit()),
            Self::Date(days) => days.unsigned_abs() < time::DATE_INFINITY.unsigned_abs(),
            Self::Timestamp(micros) => micros.unsigned_abs() < time::INFINITY.unsigned_abs(),
            _ => true,
        }
    }

    /// As a message shows it: text in quotes, and long values cut short.
    pub(crate) fn quoted(self) -> String {
        const SHOWN: usize = 80;
        let mut text = match self {
            Self::Null => return "NULL".into(),
            Self::Bytes(bytes) => hex::encode(&bytes[..bytes.len().min(SHOWN)]),
            Self::Text(text) | Self::Json(text) => text.chars().take(SHOWN + 1).collect(),
            _ => self.to_string(),
        };
        if let Some((end, _)) = text.char_indices().nth(SHOWN) {
            text.replace_range(end.., "…");
        }
        if self.is_number() || matches!(self, Self::Bool(_)) { text } else { format!("'{text}'") }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Null => Ok(()),
            Self::Bool(flag) => f.write_str(if flag { "true" } else { "false" }),
            Self::Int(n) => f.write_str(itoa::Buffer::new().format(n)),
            Self::Decimal(units, scale) => number::write_scaled(f, units.into(), scale),
            Self::Real(x) if x.is_finite() => write!(f, "{x:?}"),
            Self::Real(x) => Self::Double(x.into()).fmt(f),
            Self::Double(x) if x.is_infinite() => f.write_str(if x > 0.0 { "Infinity" } else { "-Infinity" }),
            Self::Double(x) => write!(f, "{x:?}"),
            Self::Numeric(text) | Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&hex::encode(bytes)),
            Self::Date(_) | Self::Time(_) | Self::Timestamp(_) => time::write(f, *self),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
