//! Tests whether integers lie in a range, with the widest instructions that the processor has.

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

use super::column::bytes_of;

/// A bit for each value. It is a macro so that each version of a function gets its own copy.
macro_rules! bits {
    ($values:expr, $passes:expr) => {{
        let (blocks, rest) = $values.as_chunks::<64>();
        let mut words = vec![0_u64; $values.len().div_ceil(64)];
        for (word, block) in words.iter_mut().zip(blocks) {
            let mut bytes = [0_u8; 64];
            for place in 0..64 {
                bytes[place] = u8::from($passes(block[place]));
            }
            // The product moves the lowest bit of each of eight bytes into its highest byte.
            for (place, eight) in bytes.as_chunks::<8>().0.iter().enumerate() {
                *word |= (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56)
                    << (8 * place);
            }
        }
        for (place, &value) in rest.iter().enumerate() {
            words[blocks.len()] |= u64::from($passes(value)) << place;
        }
        words.iter_mut().for_each(|word| *word = word.to_le());
        words
    }};
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn narrow_within(values: &[i32], least: i32, span: u32) -> Vec<u64> {
    bits!(values, |value: i32| value.wrapping_sub(least) as u32
        <= span)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn wide_within(values: &[i64], least: i64, span: u64) -> Vec<u64> {
    bits!(values, |value: i64| value.wrapping_sub(least) as u64
        <= span)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn decimals_within(values: &[i128], least: i64, span: u64) -> Vec<u64> {
    bits!(values, |value: i128| (value as i64).wrapping_sub(least)
        as u64
        <= span)
}

/// Which values of an integral array are from `least` to `most`. It also tests what NULLs hide.
pub(crate) fn within(array: &ArrayRef, least: i64, most: i64) -> BooleanBuffer {
    let (bytes, width) = (bytes_of(array), array.data_type().primitive_width());
    let (least, most) = match width {
        Some(4) => (least.max(i32::MIN.into()), most.min(i32::MAX.into())),
        _ => (least, most),
    };
    let words = match width {
        _ if least > most => return BooleanBuffer::new_unset(array.len()),
        Some(4) => narrow_within(
            bytes.typed_data(),
            least as i32,
            most.abs_diff(least) as u32,
        ),
        Some(8) => wide_within(bytes.typed_data(), least, most.abs_diff(least)),
        _ => decimals_within(bytes.typed_data(), least, most.abs_diff(least)),
    };
    BooleanBuffer::new(Buffer::from_vec(words), 0, array.len())
}

/// The positions of the set bits.
pub(crate) fn positions(bits: &BooleanBuffer) -> Vec<u32> {
    let mut positions = Vec::with_capacity(bits.count_set_bits());
    for (mut word, start) in bits.bit_chunks().iter_padded().zip((0..).step_by(64)) {
        positions.extend((0..word.count_ones()).map(|_| {
            let position = start + word.trailing_zeros();
            word &= word - 1;
            position
        }));
    }
    positions
}
