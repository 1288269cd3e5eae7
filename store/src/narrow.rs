//! Decimals in fewer bytes than Arrow's 16, for the cache. Widening them costs a tenth of what decoding does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int32Type, Int64Type};

/// The digits as integers, if the arrays are of decimals that all fit in those.
pub(crate) fn narrowed(arrays: &[ArrayRef]) -> Option<Arc<[ArrayRef]>> {
    let narrow = |array: &ArrayRef| {
        let decimals = array.as_primitive_opt::<Decimal128Type>()?;
        let magnitudes = decimals.values().iter().map(|digits| digits.unsigned_abs());
        Some(
            match magnitudes
                .fold(0, |bits, magnitude| bits | magnitude)
                .bit_width()
            {
                ..32 => {
                    Arc::new(decimals.unary::<_, Int32Type>(|digits| digits as i32)) as ArrayRef
                }
                32..64 => Arc::new(decimals.unary::<_, Int64Type>(|digits| digits as i64)),
                _ => return None,
            },
        )
    };
    arrays.iter().map(narrow).collect()
}

pub(crate) fn widened(arrays: &[ArrayRef], decimal: &DataType) -> Arc<[ArrayRef]> {
    fn wide<T: ArrowPrimitiveType<Native: Into<i128>>>(
        array: &dyn Array,
    ) -> PrimitiveArray<Decimal128Type> {
        array.as_primitive::<T>().unary(Into::into)
    }
    let widen = |array: &ArrayRef| {
        let decimals = match array.data_type() {
            DataType::Int32 => wide::<Int32Type>(array),
            _ => wide::<Int64Type>(array),
        };
        Arc::new(decimals.with_data_type(decimal.clone())) as ArrayRef
    };
    arrays.iter().map(widen).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal128Array;

    use super::*;

    #[test]
    fn decimals_come_back_as_they_were() {
        for (most, bytes) in [
            (i32::MAX.into(), Some(4)),
            (1 << 31, Some(8)),
            (1 << 63, None),
        ] {
            let decimals = Decimal128Array::from(vec![Some(-most), None, Some(most), Some(-1)]);
            let arrays = [Arc::new(decimals.with_precision_and_scale(30, 2).unwrap()) as ArrayRef];
            let narrow = narrowed(&arrays);
            let width = narrow
                .as_ref()
                .and_then(|all| all[0].data_type().primitive_width());
            assert_eq!(width, bytes);
            assert!(narrow.is_none_or(|all| *widened(&all, arrays[0].data_type()) == arrays));
        }
    }
}
