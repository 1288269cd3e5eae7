//! Sets of bits in one integer.

use std::hash::Hash;
use std::ops::{BitAndAssign, BitOrAssign};

use num_traits::{AsPrimitive, PrimInt};

/// `u64`, or where that has too few bits the slower `u128`.
pub(super) trait Word:
    PrimInt + Default + Hash + BitAndAssign + BitOrAssign + AsPrimitive<u64> + Into<u128>
{
    const BITS: usize = 8 * size_of::<Self>();

    /// No bit if the place is past the last.
    #[inline(always)]
    fn bit(place: usize) -> Self {
        Self::from(u8::from(place < Self::BITS)).unwrap_or_default() << (place % Self::BITS)
    }

    #[inline(always)]
    fn has(self, all: Self) -> bool {
        self & all == all
    }

    #[inline(always)]
    fn of(places: impl Iterator<Item = usize>) -> Self {
        places.fold(Self::zero(), |word, place| word | Self::bit(place))
    }
}

impl Word for u64 {}
impl Word for u128 {}

/// The places of a word's ones, from the lowest.
#[derive(Clone, Copy)]
pub(super) struct Bits<W>(pub W);

impl<W: Word> Iterator for Bits<W> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lowest = (!self.0.is_zero()).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - W::one();
        Some(lowest)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let ones = self.0.count_ones() as usize;
        (ones, Some(ones))
    }
}

impl<W: Word> ExactSizeIterator for Bits<W> {}
