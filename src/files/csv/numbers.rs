//! Numbers as people write them: with a decimal point or comma, and the other between thousands.

use std::borrow::Cow;

use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{Float64Type, Int64Type};

use super::spelling::Fits;

/// Any integer of so many digits is exact in a double.
const SAFE_DIGITS: usize = 15;

/// The ways in which a value is a number.
#[inline]
pub(super) fn fits(value: &str) -> Fits {
    let unsigned = value.strip_prefix('-').unwrap_or(value).as_bytes();
    let whole = count_digits(unsigned);
    match &unsigned[whole..] {
        // Leading zeros matter in a postal code, and so does the plus of a telephone number.
        _ if matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..] | []) => Fits::TEXT,
        [] if whole <= SAFE_DIGITS => Fits::NUMBER,
        [] => match Int64Type::parse(value) {
            Some(integer) if integer.unsigned_abs() <= 1 << 53 => Fits::NUMBER,
            Some(_) => Fits::INTEGER,
            None => Fits::TEXT,
        },
        [b'.', fraction @ ..]
            if whole > 0 && fraction.len() != 3 && count_digits(fraction) == fraction.len() =>
        {
            Fits::DOUBLE & Fits::POINT
        }
        _ => (fits_with(value, false) & Fits::POINT) | (fits_with(value, true) & Fits::COMMA),
    }
}

fn count_digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|b| b.is_ascii_digit()).count()
}

fn fits_with(value: &str, has_decimal_comma: bool) -> Fits {
    let (decimal, thousands) = marks(has_decimal_comma);
    let value = &*in_ascii(value, thousands);
    let (whole, fraction) = value.split_once(decimal).unwrap_or((value, ""));
    let mut groups = whole.trim_start_matches('-').split(thousands);
    let first = groups.next().unwrap_or_default();
    let is_grouped = whole.contains(thousands);
    let is_well_grouped = matches!(first.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
        && groups.all(|group| group.len() == 3);
    if matches!(first.as_bytes(), [b'0', b'0'..=b'9', ..])
        || fraction.contains(thousands)
        || is_grouped && !is_well_grouped
    {
        return Fits::TEXT;
    }
    let plain = plain(value, has_decimal_comma);
    match Int64Type::parse(&plain) {
        Some(integer) if integer.unsigned_abs() <= 1 << 53 => Fits::NUMBER,
        Some(_) => Fits::INTEGER,
        None if Float64Type::parse(&plain).is_some() => Fits::DOUBLE,
        None => Fits::TEXT,
    }
}

/// A typesetter's minus is a hyphen, and a space that does not break parts thousands.
fn in_ascii(value: &str, thousands: char) -> Cow<'_, str> {
    let typed = |character| match character {
        '\u{2212}' => '-',
        '\u{a0}' | '\u{202f}' => thousands,
        other => other,
    };
    match value.is_ascii() {
        true => value.into(),
        false => value.chars().map(typed).collect(),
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
