//! The keys that one side of a join has, as bits.

use arrow::array::ArrayRef;
use itertools::Itertools;
use multiversion::multiversion;

use crate::lazy::{Integers, bytes_of, positions, within};

/// Keys in a range of up to this many have a bit each. Others are hashed, to this many bits a key.
const EXACT_BITS: u64 = 1 << 23;
const BITS_PER_HASHED_KEY: u64 = 16;

/// A set of integers that may claim some that it does not have.
#[derive(Debug)]
pub(crate) struct KeySet {
    least: i64,
    /// The greatest key less the least.
    span: u64,
    /// If the keys are hashed, how far right a hash is shifted to give its bit.
    shift: Option<u32>,
    /// One more than is needed, so that its last bit is unset.
    words: Vec<u64>,
    /// Whether it has every key of its range.
    is_full: bool,
}

/// Those of `rows` for which `passes` holds, found without a branch.
#[inline(always)]
fn kept<T>(rows: impl ExactSizeIterator<Item = (u32, T)>, passes: impl Fn(T) -> bool) -> Vec<u32> {
    let (mut found, mut count) = (vec![0; rows.len().next_power_of_two()], 0);
    let mask = found.len() - 1;
    for (row, key) in rows {
        found[count & mask] = row;
        count += usize::from(passes(key));
    }
    found.truncate(count);
    found
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn select<T: Copy + Into<i64>>(set: &KeySet, keys: &[T], rows: Option<&[u32]>) -> Vec<u32> {
    let (words, least, span) = (&set.words[..], set.least, set.span);
    let Some(last) = words.len().checked_sub(1) else {
        return Vec::new();
    };
    let has = |bit: u64| words[((bit / 64) as usize).min(last)] >> (bit % 64) & 1 == 1;
    let exact = |key: T| has(key.into().wrapping_sub(least) as u64);
    match (set.shift, rows) {
        (None, None) => kept((0..keys.len() as u32).zip(keys.iter().copied()), exact),
        (None, Some(rows)) => kept(rows.iter().map(|&row| (row, keys[row as usize])), exact),
        (Some(shift), _) => {
            let hashed = |key: T| {
                let distance = key.into().wrapping_sub(least) as u64;
                (distance <= span) & has(hash(distance) >> shift)
            };
            match rows {
                None => kept((0..keys.len() as u32).zip(keys.iter().copied()), hashed),
                Some(rows) => kept(rows.iter().map(|&row| (row, keys[row as usize])), hashed),
            }
        }
    }
}

#[inline(always)]
fn hash(distance: u64) -> u64 {
    distance.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl KeySet {
    pub fn new(keys: &Integers) -> Self {
        let valid = keys.nulls.as_ref().map(|nulls| {
            nulls
                .valid_indices()
                .map(|row| keys.values[row])
                .collect_vec()
        });
        let keys = valid.as_ref().unwrap_or(&keys.values);
        let (least, most) = keys
            .iter()
            .copied()
            .minmax()
            .into_option()
            .unwrap_or_default();
        let (span, hashed_bits) = (
            most.abs_diff(least),
            (keys.len() as u64 * BITS_PER_HASHED_KEY)
                .max(64)
                .next_power_of_two(),
        );
        let shift = (span >= EXACT_BITS.max(hashed_bits)).then(|| 64 - hashed_bits.ilog2());
        let mut words =
            vec![0_u64; shift.map_or_else(|| span + 1, |_| hashed_bits).div_ceil(64) as usize + 1];
        for key in keys {
            let bit = shift.map_or(key.abs_diff(least), |shift| {
                hash(key.abs_diff(least)) >> shift
            });
            words[bit as usize / 64] |= 1 << (bit % 64);
        }
        let is_full = shift.is_none()
            && words
                .iter()
                .map(|word| u64::from(word.count_ones()))
                .sum::<u64>()
                > span;
        Self {
            least,
            span,
            shift,
            words,
            is_full,
        }
    }

    pub fn bytes(&self) -> usize {
        8 * self.words.len()
    }

    pub(super) fn may_overlap(&self, (low, high): (i128, i128)) -> bool {
        let (low, high) = (
            (low - i128::from(self.least)).max(0),
            (high - i128::from(self.least)).min(self.span.into()),
        );
        low <= high
            && (self.shift.is_some()
                || self.words[low as usize / 64..=high as usize / 64]
                    .iter()
                    .any(|&word| word != 0))
    }

    /// The rows whose keys are in its range, which is several times quicker to test than its bits, and whether
    /// that settles it.
    pub(super) fn in_range(&self, keys: &ArrayRef) -> (Vec<u32>, bool) {
        (
            positions(&within(
                keys,
                self.least,
                self.least.wrapping_add_unsigned(self.span),
            )),
            self.is_full,
        )
    }

    /// The rows whose keys it may have; with no `rows` yet, it tests all. What a NULL hides is tested like a key,
    /// since the join drops such a row anyway.
    pub(super) fn select(&self, keys: &ArrayRef, rows: Option<&[u32]>) -> Vec<u32> {
        match keys.data_type().primitive_width() {
            Some(4) => select::<i32>(self, bytes_of(keys).typed_data(), rows),
            _ => select::<i64>(self, bytes_of(keys).typed_data(), rows),
        }
    }
}
