//! Numbers as people write them: with a decimal point or comma, and the other between thousands.

use std::borrow::Cow;

use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{Float64Type, Int64Type};

use super::spelling::Fits;

/// Any integer of so many digits is exact in a double.
const SAFE_DIGITS: usize = 15;

/// The ways in which a value is a number. Those with a decimal comma may be left out unless they are wanted.
#[inline]
pub(super) fn fits(value: &str, wants_comma: bool) -> Fits {
    let unsigned = value.strip_prefix('-').unwrap_or(value).as_bytes();
    let whole = count_digits(unsigned);
    match &unsigned[whole..] {
        // Leading zeros matter in a postal code, and so does the plus of a telephone number.
        _ if matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..] | []) => Fits::TEXT,
        [] if whole <= SAFE_DIGITS => Fits::NUMBER,
        [] => Int64Type::parse(value).map_or(Fits::TEXT, of_integer),
        [b'.', fraction @ ..]
            if whole > 0
                && (fraction.len() != 3 || !wants_comma)
                && count_digits(fraction) == fraction.len() =>
        {
            Fits::DOUBLE & Fits::POINT
        }
        _ => (fits_with(value, false) & Fits::POINT) | (fits_with(value, true) & Fits::COMMA),
    }
}

fn of_integer(integer: i64) -> Fits {
    match integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS {
        true => Fits::NUMBER,
        false => Fits::INTEGER,
    }
}

#[inline]
fn count_digits(bytes: &[u8]) -> usize {
    let end = bytes.iter().position(|byte| !byte.is_ascii_digit());
    end.unwrap_or(bytes.len())
}

fn fits_with(value: &str, has_decimal_comma: bool) -> Fits {
    let (decimal, thousands) = marks(has_decimal_comma);
    let is_label = negated(value).is_some() && !value.contains(['.', ',']);
    let value = &*in_ascii(value, thousands);
    let (whole, fraction) = value.split_once(decimal).unwrap_or((value, ""));
    let mut groups = whole.trim_start_matches('-').split(thousands);
    let first = groups.next().unwrap_or_default();
    let is_grouped = whole.contains(thousands);
    let is_well_grouped = matches!(first.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
        && groups.all(|group| group.len() == 3);
    if matches!(first.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
        || fraction.contains(thousands)
        || is_grouped && !is_well_grouped
    {
        return Fits::TEXT;
    }
    let plain = plain(value, has_decimal_comma);
    match Int64Type::parse(&plain) {
        Some(integer) if is_label => of_integer(integer) | Fits::LABEL,
        Some(integer) => of_integer(integer),
        // A double would round so many digits.
        None if plain
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit()) =>
        {
            Fits::TEXT
        }
        None if Float64Type::parse(&plain).is_some() => Fits::DOUBLE,
        None => Fits::TEXT,
    }
}

/// The 52 of `(52)` or `52-`.
fn negated(value: &str) -> Option<&str> {
    let bracketed = value
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let digits = bracketed.or_else(|| value.strip_suffix('-'));
    digits.filter(|digits| digits.starts_with(|first: char| first.is_ascii_digit()))
}

/// A minus is a hyphen and comes first, wide digits are narrow, and a space that does not break parts thousands.
fn in_ascii(value: &str, thousands: char) -> Cow<'_, str> {
    let typed = |character| match character {
        '\u{2212}' => '-',
        '\u{a0}' | '\u{202f}' => thousands,
        '\u{ff01}'..='\u{ff5e}' => char::from((character as u32 - 0xfee0) as u8),
        other => other,
    };
    match negated(value) {
        Some(digits) => "-".chars().chain(digits.chars().map(typed)).collect(),
        None if value.is_ascii() => value.into(),
        None => value.chars().map(typed).collect(),
    }
}

fn marks(has_decimal_comma: bool) -> (char, char) {
    if has_decimal_comma {
        (',', '.')
    } else {
        ('.', ',')
    }
}

/// The number as SQL spells it.
pub(super) fn plain(value: &str, has_decimal_comma: bool) -> Cow<'_, str> {
    let (decimal, thousands) = marks(has_decimal_comma);
    let value = in_ascii(value, thousands);
    if !has_decimal_comma && !value.contains(thousands) {
        return value;
    }
    let kept = value.chars().filter(|&c| c != thousands);
    kept.map(|c| if c == decimal { '.' } else { c }).collect()
}
