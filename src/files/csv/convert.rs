//! Makes columns of a chunk's fields.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, PrimitiveArray, PrimitiveBuilder, RecordBatch, RecordBatchOptions,
    StringViewBuilder,
};
use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int64Type, SchemaRef,
    TimestampMicrosecondType,
};
use itertools::Itertools;

use super::numbers;
use super::spelling::{Fits, Reading, Spellings};
use super::split::Field;
use crate::{Error, ErrorKind, Result};

const MICROS_A_DAY: i64 = 86_400_000_000;

pub(super) fn changed() -> Error {
    ErrorKind::BadFile.because("a file changed while it was read")
}

/// How a column is made from the rows.
pub(super) struct Wanted {
    pub place: usize,
    pub reading: Reading,
    pub has_empty_strings: bool,
}

impl Wanted {
    #[inline]
    fn value<'a>(&self, row: &[Field<'a>], spellings: &Spellings) -> Option<Field<'a>> {
        let value = row[self.place];
        let is_empty_string = || value.is_quoted && value.raw.is_empty() && !is_all_null(row);
        (!spellings.is_null(value.raw) || self.has_empty_strings && is_empty_string())
            .then_some(value)
    }
}

/// Such a row starts with `""` only so as not to be blank.
fn is_all_null(row: &[Field]) -> bool {
    row[0].raw.is_empty()
        && row[1..]
            .iter()
            .all(|field| field.raw.is_empty() && !field.is_quoted)
}

/// `fields` are rows of `width`, one after another. `wanted` has an item for each column of `schema`.
pub(super) fn batch(
    (fields, width): (&[Field], usize),
    wanted: impl Iterator<Item = Wanted>,
    schema: &SchemaRef,
    spellings: &Spellings,
) -> Result<RecordBatch> {
    let columns = wanted.zip(schema.fields()).map(|(wanted, field)| {
        let values = fields
            .chunks_exact(width)
            .map(|row| wanted.value(row, spellings));
        column(values, wanted.reading, field.data_type(), spellings).ok_or_else(changed)
    });
    let options = RecordBatchOptions::new().with_row_count(Some(fields.len() / width));
    let batch = RecordBatch::try_new_with_options(schema.clone(), columns.try_collect()?, &options);
    Ok(batch?)
}

fn column<'a>(
    values: impl ExactSizeIterator<Item = Option<Field<'a>>>,
    Reading(reading): Reading,
    data_type: &DataType,
    spellings: &Spellings,
) -> Option<ArrayRef> {
    let has_comma = reading.has(Fits::COMMA);
    let micros = |value: &str| {
        Some(
            spellings
                .moment(value, reading.has(Fits::DAY_FIRST))?
                .micros,
        )
    };
    Some(match data_type {
        DataType::Boolean => {
            let values = values.map(|value| Some(value?.raw.eq_ignore_ascii_case("true")));
            Arc::new(values.collect::<BooleanArray>())
        }
        DataType::Int64 => Arc::new(parsed::<Int64Type>(values, |v| {
            number::<Int64Type>(v, has_comma)
        })?),
        DataType::Float64 => Arc::new(parsed::<Float64Type>(values, |v| {
            number::<Float64Type>(v, has_comma)
        })?),
        DataType::Date32 => {
            let days = |value: &str| Some(micros(value)?.div_euclid(MICROS_A_DAY) as i32);
            Arc::new(parsed::<Date32Type>(values, days)?)
        }
        DataType::Timestamp(_, zone) => {
            let moments = parsed::<TimestampMicrosecondType>(values, micros)?;
            Arc::new(moments.with_timezone_opt(zone.clone()))
        }
        _ => {
            let mut texts = StringViewBuilder::with_capacity(values.len());
            for value in values {
                texts.append_option(value.map(|value| match reading.has(Fits::NUMBER) {
                    true => numbers::plain(value.raw, has_comma),
                    false => value.text(),
                }));
            }
            Arc::new(texts.finish())
        }
    })
}

fn number<T: Parser>(value: &str, has_decimal_comma: bool) -> Option<T::Native> {
    let as_it_is = (!has_decimal_comma).then(|| T::parse(value)).flatten();
    as_it_is.or_else(|| T::parse(&numbers::plain(value, has_decimal_comma)))
}

fn parsed<'a, T: ArrowPrimitiveType>(
    values: impl ExactSizeIterator<Item = Option<Field<'a>>>,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Option<PrimitiveArray<T>> {
    let mut column = PrimitiveBuilder::<T>::with_capacity(values.len());
    for value in values {
        match value {
            Some(value) => column.append_value(parse(value.raw)?),
            None => column.append_null(),
        }
    }
    Some(column.finish())
}
