//! Values as text, spelled one way everywhere.

use std::fmt::Write;

use arrow::array::{Array, AsArray, Float64Array, TimestampMicrosecondArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::util::display::{
    ArrayFormatter, DisplayIndex, DurationFormat, FormatOptions, FormatResult, ValueFormatter,
};
use chrono::{Datelike, NaiveDate};

use super::DAY_MICROS;
use super::list_text::QuoteItems;
use crate::Result;

pub(crate) const TIMESTAMP_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.f";
pub(crate) const TIMESTAMP_TZ_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.f%:z";
const NULL: &str = "NULL";
const UTC: &str = "+00:00";

/// Spells an array's values as terrane does everywhere. NULL in a list is `NULL`.
pub fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>> {
    const OPTIONS: FormatOptions = FormatOptions::new()
        .with_null(NULL)
        .with_formatter_factory(Some(&QuoteItems))
        .with_display_error(false)
        .with_duration_format(DurationFormat::Pretty)
        .with_timestamp_format(Some(TIMESTAMP_FORMAT))
        .with_timestamp_tz_format(Some(TIMESTAMP_TZ_FORMAT));
    if let Some(timestamps) = UsualTimestamps::of(array) {
        return Ok(ArrayFormatter::new(Box::new(timestamps), false));
    }
    let stock = ArrayFormatter::try_new(array, &OPTIONS)?;
    Ok(match array.as_primitive_opt() {
        Some(values) => ArrayFormatter::new(Box::new(Doubles { values, stock }), false),
        None => stock,
    })
}

/// As [`formatter`], for those who show NULL in a way of their own.
pub struct Cells<'a> {
    nulls: Option<NullBuffer>,
    values: ArrayFormatter<'a>,
}

impl<'a> Cells<'a> {
    /// Those of one column.
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(Self {
            nulls: array.logical_nulls(),
            values: formatter(array)?,
        })
    }

    /// `None` for NULL.
    pub fn get(&self, row: usize) -> Option<ValueFormatter<'_>> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.values.value(row))
    }

    /// As [`Self::get`], in a string of its own.
    pub fn text(&self, row: usize) -> Result<Option<String>> {
        Ok(self.get(row).map(|cell| cell.try_to_string()).transpose()?)
    }
}

/// Timestamps in UTC with years of four digits. Arrow would parse the format again for each.
pub(crate) struct UsualTimestamps<'a>(&'a TimestampMicrosecondArray);

impl<'a> UsualTimestamps<'a> {
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        let years_1_to_9999 = -719_162 * DAY_MICROS..2_932_897 * DAY_MICROS;
        let array = array.as_primitive_opt::<TimestampMicrosecondType>()?;
        let is_usual = array.timezone().is_none_or(|zone| zone == UTC)
            && (array.values().iter()).all(|micros| years_1_to_9999.contains(micros));
        is_usual.then_some(Self(array))
    }

    /// Gives `take` the text of a value that is not NULL.
    pub fn spell<T>(&self, row: usize, take: impl FnOnce(&[u8]) -> T) -> T {
        let micros = self.0.value(row);
        let date = NaiveDate::from_epoch_days(micros.div_euclid(DAY_MICROS) as i32);
        let (date, micros) = (date.unwrap_or_default(), micros.rem_euclid(DAY_MICROS));
        let (seconds, fraction) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32);
        let mut text = *b"0000-00-00 00:00:00.000000+00:00";
        let year = date.year() as u32;
        for (place, pair) in [
            (0, year / 100),
            (2, year % 100),
            (5, date.month()),
            (8, date.day()),
            (11, seconds / 3600),
            (14, seconds / 60 % 60),
            (17, seconds % 60),
            (20, fraction / 10_000),
            (22, fraction / 100 % 100),
            (24, fraction % 100),
        ] {
            text[place] += (pair / 10) as u8;
            text[place + 1] += (pair % 10) as u8;
        }
        let mut end = match fraction {
            0 => 19,
            _ if fraction.is_multiple_of(1000) => 23,
            _ => 26,
        };
        if self.0.timezone().is_some() {
            text[end..end + UTC.len()].copy_from_slice(UTC.as_bytes());
            end += UTC.len();
        }
        take(&text[..end])
    }
}

impl DisplayIndex for UsualTimestamps<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        let mut write = |text: &[u8]| out.write_str(str::from_utf8(text).unwrap_or_default());
        match self.0.is_null(row) {
            true => write(NULL.as_bytes())?,
            false => self.spell(row, write)?,
        }
        Ok(())
    }
}

/// Żmij is quicker than the Ryū that Arrow has, and spells a double alike where it needs no exponent.
struct Doubles<'a> {
    values: &'a Float64Array,
    stock: ArrayFormatter<'a>,
}

impl DisplayIndex for Doubles<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        let value = self.values.value(row);
        match self.values.is_valid(row) && (1e-4..1e15).contains(&value.abs()) {
            true => out.write_str(zmij::Buffer::new().format_finite(value))?,
            false => self.stock.value(row).write(out)?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn doubles_are_spelled_as_arrow_spells_them() {
        let random = &mut StdRng::seed_from_u64(2);
        let drawn = (-8..20).flat_map(|power| [10_f64.powi(power); 500]);
        let drawn = drawn.flat_map(|unit| {
            let share: f64 = random.random_range(-1.0..1.0);
            [unit, unit * share, (unit * share * 100.0).round() / 100.0]
        });
        let odd = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE];
        let array: Float64Array = drawn.chain(odd).map(Some).chain([None]).collect();
        let options = FormatOptions::new().with_null(NULL);
        let stock = ArrayFormatter::try_new(&array, &options).unwrap();
        let ours = formatter(&array).unwrap();
        for row in 0..array.len() {
            assert_eq!(ours.value(row).to_string(), stock.value(row).to_string());
        }
    }

    #[test]
    fn timestamps_are_spelled_as_arrow_spells_them() {
        let random = &mut StdRng::seed_from_u64(1);
        let options = FormatOptions::new()
            .with_timestamp_format(Some(TIMESTAMP_FORMAT))
            .with_timestamp_tz_format(Some(TIMESTAMP_TZ_FORMAT));
        let (first, last) = (-719_162 * DAY_MICROS, 2_932_897 * DAY_MICROS - 1);
        let drawn = [1, 1000, 1_000_000].repeat(500).into_iter();
        let drawn = drawn.map(|unit| random.random_range(first..last) / unit * unit);
        for micros in drawn.chain([first - 1, first, -1, 0, last, last + 1]) {
            for zone in [None, Some(UTC), Some("+02:00")] {
                let array = TimestampMicrosecondArray::from(vec![micros]).with_timezone_opt(zone);
                let stock = ArrayFormatter::try_new(&array, &options).unwrap();
                let ours = formatter(&array).unwrap();
                assert_eq!(ours.value(0).to_string(), stock.value(0).to_string());
            }
        }
    }
}
