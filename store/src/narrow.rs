//! Decimals as their digits, in 4 or 8 bytes and not Arrow's 16. The cache keeps them so, and scans can work on them so.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};

/// How a reader takes decimals.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Decimals {
    Wide,
    /// Any array may be of `Int32` or `Int64` instead.
    MaybeNarrow,
}

impl Decimals {
    /// `arrays` are of a column of `data_type`, as the cache has them.
    pub fn given(self, arrays: Arc<[ArrayRef]>, data_type: &DataType) -> Arc<[ArrayRef]> {
        if self == Self::MaybeNarrow || !is_decimal(data_type) {
            return arrays;
        }
        let widen = |array: &ArrayRef| -> ArrayRef {
            let decimals: Decimal128Array = match array.data_type() {
                DataType::Int32 => array.as_primitive::<Int32Type>().unary(Into::into),
                DataType::Int64 => array.as_primitive::<Int64Type>().unary(Into::into),
                _ => return array.clone(),
            };
            Arc::new(decimals.with_data_type(data_type.clone()))
        };
        arrays.iter().map(widen).collect()
    }
}

pub(crate) fn is_decimal(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Decimal128(..))
}

/// A decimal's digits, which come in any width, in the narrowest that they all fit.
pub(crate) fn narrowed(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Int64 => {
            let digits = array.as_primitive::<Int64Type>();
            let magnitudes = digits.values().iter().map(|digits| digits.unsigned_abs());
            match magnitudes.fold(0, |bits, one| bits | one).bit_width() {
                ..32 => Arc::new(digits.unary::<_, Int32Type>(|digits| digits as i32)),
                _ => array.clone(),
            }
        }
        DataType::Decimal128(..) => {
            let digits = array.as_primitive::<Decimal128Type>();
            let magnitudes = digits.values().iter().map(|digits| digits.unsigned_abs());
            match magnitudes.fold(0, |bits, one| bits | one).bit_width() {
                ..32 => Arc::new(digits.unary::<_, Int32Type>(|digits| digits as i32)),
                32..64 => Arc::new(digits.unary::<_, Int64Type>(|digits| digits as i64)),
                _ => array.clone(),
            }
        }
        _ => array.clone(),
    }
}

/// Arrow's `interleave`, for decimals of any mix of widths.
pub(crate) fn interleaved(
    arrays: &[&dyn Array],
    places: &[(usize, usize)],
    decimal: &DataType,
) -> ArrayRef {
    let digits = |&(array, row): &(usize, usize)| {
        let array = arrays[array];
        array.is_valid(row).then(|| match array.data_type() {
            DataType::Int32 => i128::from(array.as_primitive::<Int32Type>().value(row)),
            DataType::Int64 => i128::from(array.as_primitive::<Int64Type>().value(row)),
            _ => array.as_primitive::<Decimal128Type>().value(row),
        })
    };
    let decimals: Decimal128Array = places.iter().map(digits).collect();
    Arc::new(decimals.with_data_type(decimal.clone()))
}

#[cfg(test)]
mod tests {
    use arrow::compute::interleave;
    use itertools::Itertools;

    use super::*;

    #[test]
    fn decimals_come_back_as_they_were() {
        let decimal = DataType::Decimal128(30, 2);
        let wide = [i32::MAX.into(), 1 << 31, 1 << 63].map(|most: i128| {
            let decimals = Decimal128Array::from(vec![Some(-most), None, Some(most), Some(-1)]);
            Arc::new(decimals.with_data_type(decimal.clone())) as ArrayRef
        });
        let narrow = wide.each_ref().map(narrowed);
        let widths = narrow.each_ref().map(|a| a.data_type().primitive_width());
        assert_eq!(widths, [4, 8, 16].map(Some));
        assert_eq!(narrow.each_ref().map(narrowed), narrow);
        assert_eq!(*Decimals::Wide.given(narrow.clone().into(), &decimal), wide);

        let places = (0..3).cartesian_product((0..4).rev()).collect_vec();
        assert_eq!(
            &interleaved(&narrow.each_ref().map(Arc::as_ref), &places, &decimal),
            &interleave(&wide.each_ref().map(Arc::as_ref), &places).unwrap()
        );
    }
}
