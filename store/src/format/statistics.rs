//! The minimum, maximum, box and null count of a column chunk.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, PrimitiveArray,
    StringViewArray, new_null_array,
};
use arrow::compute::{cast, max, max_boolean, max_string_view, min, min_boolean, min_string_view};
use arrow::datatypes::*;
use serde::{Deserialize, Serialize};

/// Longer text is cut, so that a few long values cannot swell the manifest.
const LONGEST_TEXT_BOUND: usize = 48;

/// One end of a range of values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    /// An integer, a boolean, or the integer behind a decimal, date or time.
    #[serde(rename = "i")]
    Integer(i128),
    /// The bits of an `f64`, since JSON has no infinity or NaN.
    #[serde(rename = "f")]
    Float(u64),
    /// Text that is no greater, or no less, than any value. It need not be a value itself.
    #[serde(rename = "t")]
    Text(String),
}

/// What is known of one column in one row group, deleted rows included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkStatistics {
    /// How many values are NULL.
    pub nulls: u64,
    /// No value is less. `None` if all are NULL or the type has no order.
    pub min: Option<Bound>,
    /// No value is greater.
    pub max: Option<Bound>,
    /// The box around the values, for a column that has places.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<crate::Extent>,
}

/// Calls `$integer::<T>` for the Arrow types that an integer of up to 128 bits represents.
macro_rules! for_integer_type {
    ($data_type:expr, $integer:ident $arguments:tt, $other:expr) => {
        match $data_type {
            DataType::Int8 => $integer::<Int8Type> $arguments,
            DataType::Int16 => $integer::<Int16Type> $arguments,
            DataType::Int32 => $integer::<Int32Type> $arguments,
            DataType::Int64 => $integer::<Int64Type> $arguments,
            DataType::UInt8 => $integer::<UInt8Type> $arguments,
            DataType::UInt16 => $integer::<UInt16Type> $arguments,
            DataType::UInt32 => $integer::<UInt32Type> $arguments,
            DataType::UInt64 => $integer::<UInt64Type> $arguments,
            DataType::Date32 => $integer::<Date32Type> $arguments,
            DataType::Decimal128(..) => $integer::<Decimal128Type> $arguments,
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                $integer::<TimestampMicrosecondType> $arguments
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                $integer::<TimestampNanosecondType> $arguments
            }
            _ => $other,
        }
    };
}

type Bounds = (Option<Bound>, Option<Bound>);

impl ChunkStatistics {
    /// Summarises the arrays of a chunk, of which there is at least one.
    pub(crate) fn of(arrays: &[ArrayRef]) -> Self {
        let data_type = arrays[0].data_type();
        let (min, max) = for_integer_type!(
            data_type,
            integer_bounds(arrays),
            match data_type {
                DataType::Float32 => float_bounds::<Float32Type>(arrays),
                DataType::Float64 => float_bounds::<Float64Type>(arrays),
                DataType::Boolean => boolean_bounds(arrays),
                DataType::Utf8View => text_bounds(arrays),
                _ => (None, None),
            }
        );
        let nulls = arrays.iter().map(|array| array.null_count() as u64).sum();
        Self {
            nulls,
            min,
            max,
            extent: None,
        }
    }

    /// The least and greatest value, for a type that an integer represents.
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        match (&self.min, &self.max) {
            (Some(Bound::Integer(min)), Some(Bound::Integer(max))) => Some((*min, *max)),
            _ => None,
        }
    }
}

fn integer_bounds<T: ArrowPrimitiveType<Native: Into<i128>>>(arrays: &[ArrayRef]) -> Bounds {
    let arrays = arrays.iter().map(|array| array.as_primitive::<T>());
    let least = arrays.clone().filter_map(min).map(Into::into).min();
    let greatest = arrays.filter_map(max).map(Into::into).max();
    (least.map(Bound::Integer), greatest.map(Bound::Integer))
}

/// In IEEE total order, which is how DataFusion compares: NaN is the greatest value.
fn float_bounds<T: ArrowPrimitiveType<Native: Into<f64>>>(arrays: &[ArrayRef]) -> Bounds {
    let arrays = arrays.iter().map(|array| array.as_primitive::<T>());
    let least = arrays.clone().filter_map(min).map(Into::into);
    let greatest = arrays.filter_map(max).map(Into::into);
    let bound = |value: f64| Bound::Float(value.to_bits());
    (
        least.min_by(f64::total_cmp).map(bound),
        greatest.max_by(f64::total_cmp).map(bound),
    )
}

fn boolean_bounds(arrays: &[ArrayRef]) -> Bounds {
    let arrays = arrays.iter().map(|array| array.as_boolean());
    let bound = |value: bool| Bound::Integer(value.into());
    (
        arrays.clone().filter_map(min_boolean).min().map(bound),
        arrays.filter_map(max_boolean).max().map(bound),
    )
}

fn text_bounds(arrays: &[ArrayRef]) -> Bounds {
    let arrays = arrays.iter().map(|array| array.as_string_view());
    let cut = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT_BOUND)].to_owned();
    let least = arrays.clone().filter_map(min_string_view).min().map(cut);
    let greatest = arrays.filter_map(max_string_view).max().and_then(|text| {
        let mut bound = cut(text);
        if bound.len() < text.len() {
            // A prefix sorts before its text, so raise the prefix's last character.
            let last = bound.pop()?;
            bound.push(char::from_u32(last as u32 + 1)?);
        }
        Some(bound)
    });
    (least.map(Bound::Text), greatest.map(Bound::Text))
}

/// The bounds as an array of the column's type, with NULL for those that are unknown.
pub fn bounds_to_array(bounds: &[Option<&Bound>], data_type: &DataType) -> ArrayRef {
    let integers: Decimal128Array = (bounds.iter())
        .map(|bound| match bound {
            Some(Bound::Integer(value)) => Some(*value),
            _ => None,
        })
        .collect();
    let floats = bounds.iter().map(|bound| match bound {
        Some(Bound::Float(bits)) => Some(f64::from_bits(*bits)),
        _ => None,
    });
    let texts = bounds.iter().map(|bound| match bound {
        Some(Bound::Text(text)) => Some(text),
        _ => None,
    });
    for_integer_type!(
        data_type,
        narrowed(&integers, data_type),
        match data_type {
            DataType::Float32 | DataType::Float64 =>
                cast(&floats.collect::<Float64Array>(), data_type).expect("floats cast to floats"),
            DataType::Boolean => Arc::new(BooleanArray::from_unary(&integers, |value| value != 0)),
            DataType::Utf8View => Arc::new(texts.collect::<StringViewArray>()),
            _ => new_null_array(data_type, bounds.len()),
        }
    )
}

fn narrowed<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
    integers: &Decimal128Array,
    data_type: &DataType,
) -> ArrayRef {
    let values: PrimitiveArray<T> = integers.unary_opt(|value| value.try_into().ok());
    Arc::new(values.with_data_type(data_type.clone()))
}
