//! Exact decimal numbers of any length, for the values that 64 bits do not hold.

use std::fmt;

use super::Value;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut i = 1;
    while i < powers.len() {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};

/// Past the longest number that any backend stores; keeps `1e999999999` from filling the memory.
const MAX_EXPONENT: i64 = 140_000;

/// `digits / 10^scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Number {
    pub negative: bool,
    /// ASCII digits without leading zeros: none for zero.
    pub digits: Vec<u8>,
    pub scale: usize,
}

impl Number {
    /// Reads `-12.5` or `1e-3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i64>().ok()?),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if all().next().is_none()
            || !all().all(|byte| byte.is_ascii_digit())
            || !(-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent)
        {
            return None;
        }
        let mut digits: Vec<u8> = all().skip_while(|byte| *byte == b'0').collect();
        let scale = fraction.len() as i64 - exponent;
        if scale < 0 && !digits.is_empty() {
            digits.resize(digits.len() + -scale as usize, b'0');
        }
        Some(Self { negative: mantissa.starts_with('-') && !digits.is_empty(), digits, scale: scale.max(0) as usize })
    }

    /// The common case of [`Self::parse`], without allocating: at most 18 digits and no exponent.
    #[inline]
    pub fn parse_short(text: &[u8]) -> Option<(i64, u8)> {
        let (negative, digits) = match text {
            [b'-', rest @ ..] => (true, rest),
            _ => (false, text),
        };
        if digits.len() > 18 || matches!(digits, [] | [b'.']) {
            return None;
        }
        let (mut units, mut scale) = (0, None);
        for (i, byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if scale.is_none() => scale = Some((digits.len() - i - 1) as u8),
                _ => return None,
            }
        }
        Some((if negative { -units } else { units }, scale.unwrap_or(0)))
    }

    /// A finite number; a float counts as the shortest decimal that names it.
    pub fn of(value: Value) -> Option<Self> {
        let number = value.is_number().then(|| Self::parse(&value.to_string()))??;
        Some(if matches!(value, Value::Real(_) | Value::Double(_)) { number.trimmed() } else { number })
    }

    /// Without the zeros at the end of its fraction.
    pub fn trimmed(mut self) -> Self {
        while self.scale > 0 && self.digits.last().is_none_or(|digit| *digit == b'0') {
            self.digits.pop();
            self.scale -= 1;
        }
        self
    }

    /// Rounds half away from zero, to tens or more if `scale` is negative. Says whether nothing was lost.
    pub fn rescale(&mut self, scale: i64) -> bool {
        let dropped = self.scale as i64 - scale;
        let mut exact = true;
        if dropped > 0 {
            let kept = self.digits.len().checked_sub(dropped as usize);
            let tail = self.digits.split_off(kept.unwrap_or(0));
            exact = tail.iter().all(|digit| *digit == b'0');
            if kept.is_some() && tail[0] >= b'5' {
                self.increment();
            }
        }
        if !self.digits.is_empty() {
            let zeros = (-dropped).max(0) + (-scale).max(0);
            self.digits.resize(self.digits.len() + zeros as usize, b'0');
        }
        self.negative &= !self.digits.is_empty();
        self.scale = scale.max(0) as usize;
        exact
    }

    fn increment(&mut self) {
        for digit in self.digits.iter_mut().rev() {
            if *digit < b'9' {
                *digit += 1;
                return;
            }
            *digit = b'0';
        }
        self.digits.insert(0, b'1');
    }

    /// How many digits stand before the point; negative for zeros after it.
    pub fn magnitude(&self) -> i64 {
        self.digits.len() as i64 - self.scale as i64
    }

    /// The digits as one integer, whatever the scale.
    pub fn units(&self) -> Option<i128> {
        let sign = if self.negative { -1 } else { 1 };
        self.digits.iter().try_fold(0i128, |n, digit| n.checked_mul(10)?.checked_add(sign * i128::from(digit - b'0')))
    }

    pub fn to_value<'a>(&self, buffer: &'a mut String) -> Value<'a> {
        match (self.units(), u8::try_from(self.scale)) {
            (Some(units), Ok(scale)) => Value::exact(units, scale, buffer),
            _ => {
                *buffer = self.to_string();
                Value::Numeric(buffer)
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_digits(f, self.negative, &String::from_utf8_lossy(&self.digits), self.scale)
    }
}

pub(super) fn write_scaled(out: &mut impl fmt::Write, units: i128, scale: u8) -> fmt::Result {
    write_digits(out, units < 0, itoa::Buffer::new().format(units.unsigned_abs()), scale.into())
}

fn write_digits(out: &mut impl fmt::Write, negative: bool, digits: &str, scale: usize) -> fmt::Result {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.write_str(if negative { "-" } else { "" })?;
    out.write_str(if whole.is_empty() { "0" } else { whole })?;
    if scale > 0 {
        out.write_char('.')?;
        (fraction.len()..scale).try_for_each(|_| out.write_char('0'))?;
        out.write_str(fraction)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_half_away_from_zero() {
        for (text, scale, rounded, exact) in [
            ("1.235", 2, "1.24", false),
            ("-1.235", 2, "-1.24", false),
            ("9.995", 2, "10.00", false),
            ("-0.004", 2, "0.00", false),
            ("0.0005", 2, "0.00", false),
            ("0.005", 2, "0.01", false),
            ("1.5e3", 1, "1500.0", true),
            ("1250", -2, "1300", false),
            ("0", 3, "0.000", true),
        ] {
            let mut number = Number::parse(text).unwrap();
            assert_eq!((number.rescale(scale), number.to_string().as_str()), (exact, rounded), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_number() {
        for text in ["", ".", "-", "1e", "1.2.3", "1e999999999", "0x10", "--1", "1e-9223372036854775808"] {
            assert_eq!((Number::parse(text), Number::parse_short(text.as_bytes())), (None, None), "{text}");
        }
    }
}
