//! Dates and times as people write them.

use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime};

use super::spelling::Fits;

/// A date or a time, and which types can hold it.
pub(super) struct Moment {
    pub micros: i64,
    pub fits: Fits,
}

impl Moment {
    fn new(date: NaiveDate, time: Option<NaiveTime>) -> Self {
        Self {
            micros: (date.and_time(time.unwrap_or_default()).and_utc()).timestamp_micros(),
            fits: time.map_or(Fits::DATE | Fits::TIMESTAMP, |_| Fits::TIMESTAMP),
        }
    }
}

/// With the year first, as programs write it.
#[inline]
pub(super) fn iso(value: &str) -> Option<Moment> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = value.as_bytes() else {
        return None;
    };
    if let Some(moment) = to_the_second(value.as_bytes()) {
        return Some(moment);
    }
    let micros = TimestampMicrosecondType::parse(value)?;
    let fits = match time {
        [] => Fits::DATE | Fits::TIMESTAMP,
        _ if time.iter().any(|byte| matches!(byte, b'Z' | b'+' | b'-')) => Fits::ZONED,
        _ => Fits::TIMESTAMP,
    };
    Some(Moment { micros, fits })
}

/// The commonest form, without the search for others that Arrow's parser makes.
#[inline]
fn to_the_second(value: &[u8]) -> Option<Moment> {
    let [
        _,
        _,
        _,
        _,
        _,
        _,
        _,
        _,
        _,
        _,
        b' ' | b'T',
        _,
        _,
        b':',
        _,
        _,
        b':',
        _,
        _,
    ] = value
    else {
        return None;
    };
    let pair = |at: usize| match [value[at], value[at + 1]].map(|byte| byte.wrapping_sub(b'0')) {
        [tens @ ..10, ones @ ..10] => Some(u32::from(10 * tens + ones)),
        _ => None,
    };
    let date = NaiveDate::from_ymd_opt((100 * pair(0)? + pair(2)?) as i32, pair(5)?, pair(8)?)?;
    let time = NaiveTime::from_hms_opt(pair(11)?, pair(14)?, pair(17)?)?;
    Some(Moment::new(date, Some(time)))
}

/// Three parts with a year of four digits, and perhaps a time of day.
pub(super) fn written(value: &str, is_day_first: bool) -> Option<Moment> {
    let (first, rest) = word(value);
    let separator = rest.chars().next().filter(|c| "/.- ".contains(*c))?;
    let (second, rest) = word(&rest[1..]);
    let rest = rest.strip_prefix(',').unwrap_or(rest);
    let (third, rest) = word(rest.strip_prefix(separator)?);
    let named = |month: &str| Some(month.parse::<Month>().ok()?.number_from_month());
    let number = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
    let (year, month, day) = match (named(first), named(second)) {
        (Some(month), _) => (third, month, second),
        (_, Some(month)) if first.len() == 4 => (first, month, third),
        (_, Some(month)) => (third, month, first),
        _ if separator == ' ' => return None,
        _ if first.len() == 4 => (first, number(second)?, third),
        // Nobody puts the month first between dots.
        _ if is_day_first || separator == '.' => (third, number(second)?, first),
        _ => (third, number(first)?, second),
    };
    let year = year.parse().ok().filter(|_| year.len() == 4)?;
    with_time(NaiveDate::from_ymd_opt(year, month, number(day)?)?, rest)
}

/// A date in the user's format, and perhaps a time of day.
pub(super) fn by_date_format(value: &str, format: &str) -> Option<Moment> {
    let (date, rest) = NaiveDate::parse_and_remainder(value, format).ok()?;
    with_time(date, rest)
}

pub(super) fn by_timestamp_format(value: &str, format: &str) -> Option<Moment> {
    if let Ok(zoned) = DateTime::parse_from_str(value, format) {
        return Some(Moment {
            micros: zoned.timestamp_micros(),
            fits: Fits::ZONED,
        });
    }
    let moment = NaiveDateTime::parse_from_str(value, format).ok()?;
    Some(Moment::new(moment.date(), Some(moment.time())))
}

fn word(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_alphanumeric).count())
}

fn with_time(date: NaiveDate, rest: &str) -> Option<Moment> {
    if rest.is_empty() {
        return Some(Moment::new(date, None));
    }
    // Newer systems put a narrow space before AM and PM, which chrono takes as any other.
    let time = rest.strip_prefix([' ', 'T', ','])?.trim_start();
    let formats = match time.ends_with(['m', 'M']) {
        true => ["%I:%M:%S%.f %p", "%I:%M %p"],
        false => ["%H:%M:%S%.f", "%H:%M"],
    };
    let has_seconds = time.matches(':').count() > 1;
    let time = NaiveTime::parse_from_str(time, formats[usize::from(!has_seconds)]).ok()?;
    Some(Moment::new(date, Some(time)))
}
