//! Casts as PostgreSQL makes them: numbers round, and a value that does not fit is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, StringViewBuilder};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, Field, Float64Type, IntervalMonthDayNanoType,
};
use terrane_spatial::SpatialType;
use terrane_store::Column;

use super::{DAY_MICROS, DURATION, INTERVAL, column_type_name, formatter, list_text, spatial};
use crate::Result;
use crate::error::refuse;

/// Whether [`cast`] gives another answer than Arrow's cast, which DataFusion uses.
pub(crate) fn differs_from_arrow(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => {
            differs_from_arrow(from.data_type(), to.data_type())
        }
        (DataType::Timestamp(..) | DataType::List(_), to) => to.is_string(),
        (from, DataType::List(_) | DataType::Timestamp(..)) => from.is_string(),
        (&INTERVAL, &DURATION) => true,
        (from, &INTERVAL) => from.is_string(),
        (from, to) => (from.is_floating() || from.is_decimal()) && to.is_integer(),
    }
}

/// With `or_null`, a value that cannot be cast becomes NULL, as in TRY_CAST.
pub(crate) fn cast(array: &ArrayRef, to: &DataType, or_null: bool) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: or_null,
        ..CastOptions::default()
    };
    let arrow_cast = |array: &dyn Array, to: &DataType| cast_with_options(array, to, &options);
    let prepared: ArrayRef = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        (from, to) if from.is_floating() && to.is_integer() => {
            let floats = arrow_cast(array, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(f64::round_ties_even))
        }
        // Arrow rounds from one decimal to another, though not to an integer.
        (from, to) if from.is_decimal() && to.is_integer() => {
            arrow_cast(array, &DataType::Decimal128(38, 0))?
        }
        (DataType::Decimal128(_, scale), to) if to.is_floating() => {
            let decimals = array.as_primitive::<Decimal128Type>();
            Arc::new(decimals.unary::<_, Float64Type>(|digits| nearest_float(digits, *scale)))
        }
        (DataType::Timestamp(..) | DataType::List(_), to) if to.is_string() => as_text(array)?,
        (from, DataType::Timestamp(..)) if from.is_string() => {
            with_seconds(arrow_cast(array, &DataType::Utf8View)?)
        }
        // Arrow takes a bare number for months.
        (from, &INTERVAL) if from.is_string() => {
            let texts = arrow_cast(array, &DataType::Utf8View)?;
            let with_unit = |text: &str| match text.trim().parse::<f64>() {
                Ok(_) => format!("{text} seconds"),
                Err(_) => text.to_owned(),
            };
            let texts = texts
                .as_string_view()
                .iter()
                .map(|text| text.map(with_unit));
            Arc::new(texts.collect::<StringViewArray>())
        }
        (&INTERVAL, &DURATION) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, DurationMicrosecondType>(|interval| {
                let days = i64::from(interval.months) * 30 + i64::from(interval.days);
                days.saturating_mul(DAY_MICROS)
                    .saturating_add(interval.nanoseconds / 1000)
            }))
        }
        (from, DataType::List(_)) if from.is_string() => {
            let text = arrow_cast(array, &DataType::Utf8View)?;
            return cast(
                &list_text::parse(text.as_string_view(), or_null)?,
                to,
                or_null,
            );
        }
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = cast(&values, item.data_type(), or_null)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?)
        }
        _ => array.clone(),
    };
    Ok(arrow_cast(&prepared, to)?)
}

/// Dividing is exact only while both numbers are. Past that, the parser finds the nearest float.
fn nearest_float(digits: i128, scale: i8) -> f64 {
    match i64::try_from(digits) {
        Ok(digits) if digits.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) => {
            digits as f64 / 10i64.pow(scale as u32) as f64
        }
        _ => format!("{digits}e{}", -i16::from(scale))
            .parse()
            .expect("it is a number"),
    }
}

/// Arrow takes `2024-03-01 08:15` only with its seconds.
fn with_seconds(array: ArrayRef) -> ArrayRef {
    let (texts, short) = (array.as_string_view(), "2024-03-01 08:15".len());
    if !texts.lengths().any(|length| length as usize == short) {
        return array;
    }
    let completed = |text: &str| format!("{text}{}", if text.len() == short { ":00" } else { "" });
    Arc::new(
        texts
            .iter()
            .map(|text| text.map(completed))
            .collect::<StringViewArray>(),
    )
}

fn as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let formatter = formatter(array)?;
    let mut text = StringViewBuilder::with_capacity(array.len());
    for row in 0..array.len() {
        let value = array
            .is_valid(row)
            .then(|| formatter.value(row).try_to_string());
        text.append_option(value.transpose()?);
    }
    Ok(Arc::new(text.finish()))
}

/// Fits values to a column of `table`: its type, its length and its NOT NULL. Also gives the SRID of
/// geometries, and otherwise 0.
pub(crate) fn assign(
    values: &ArrayRef,
    from: &Field,
    (column, to): (&Column, &Field),
    table: &str,
) -> Result<(ArrayRef, i32)> {
    let place = || format!("column \"{}\" of table \"{table}\"", column.name);
    let keeps_meaning = match SpatialType::of(to).is_some() || SpatialType::of(from).is_some() {
        true => to.data_type().is_binary() && from.data_type().is_binary(),
        false => is_assignable(values.data_type(), to.data_type()),
    };
    let (values, srid) =
        match spatial::fit(values, from, to).map_err(|error| error.within(place()))? {
            Some(fitted) => fitted,
            None if keeps_meaning => (
                cast(values, to.data_type(), false).map_err(|error| error.within(place()))?,
                0,
            ),
            None => refuse!(
                Invalid,
                "{} has type {}, and cannot take {}",
                place(),
                column_type_name(to),
                column_type_name(from)
            ),
        };
    if !column.nullable && values.null_count() > 0 {
        refuse!(NotNull, "{} cannot be NULL", place());
    }
    if let Some(most) = column.max_length.map(|length| length as usize) {
        let mut texts = values.as_string_view().iter().flatten();
        if let Some(text) = texts.find(|text| text.len() > most && text.chars().count() > most) {
            let shown = &text[..text.floor_char_boundary(60)];
            refuse!(
                TooLong,
                "'{shown}' is too long for {}, a varchar({most})",
                place()
            );
        }
    }
    Ok((values, srid))
}

/// Arrow would take a number for a time, or any value for a list of one.
fn is_assignable(from: &DataType, to: &DataType) -> bool {
    let free_form = *from == DataType::Null || from.is_string() || to.is_string();
    let confused = from.is_numeric() && to.is_temporal()
        || from.is_temporal() && to.is_numeric()
        || from.is_nested() != to.is_nested();
    from == to || can_cast_types(from, to) && (free_form || !confused)
}
