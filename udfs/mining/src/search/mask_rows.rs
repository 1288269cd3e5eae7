//! Baskets of at most 64 items, as one word each. Equal baskets are one row, with a weight.

use multiversion::multiversion;

use crate::sets::bytes_of;

/// The places of a word's ones, from the lowest.
#[derive(Clone, Copy)]
pub(super) struct Bits(pub u64);

impl Iterator for Bits {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let ones = self.0.count_ones() as usize;
        (ones, Some(ones))
    }
}

impl ExactSizeIterator for Bits {}

#[derive(Default)]
pub(super) struct MaskRows {
    pub masks: Vec<u64>,
    pub weights: Vec<u32>,
}

impl MaskRows {
    pub fn len(&self) -> usize {
        self.masks.len()
    }

    pub fn clear(&mut self) {
        self.masks.clear();
        self.weights.clear();
    }

    #[inline]
    pub fn push(&mut self, mask: u64, weight: u32) {
        self.masks.push(mask);
        self.weights.push(weight);
    }

    /// Becomes the rows of `from` that have all these items.
    pub fn select(&mut self, from: &Self, items: u64) {
        self.masks.resize(from.len(), 0);
        self.weights.resize(from.len(), 0);
        let mut kept = 0;
        for (&mask, &weight) in from.masks.iter().zip(&from.weights) {
            (self.masks[kept], self.weights[kept]) = (mask, weight);
            kept += usize::from(mask & items == items);
        }
        self.masks.truncate(kept);
        self.weights.truncate(kept);
    }

    /// Becomes `from` with one row for those that agree on `key`. Of the other items it has those that all
    /// of them have, which is enough to find what every basket of an itemset shares.
    pub fn merge(&mut self, from: &Self, key: u64, slots: &mut Vec<u32>) {
        let size = (4 * from.len()).max(2).next_power_of_two();
        slots.clear();
        slots.resize(size, u32::MAX);
        self.clear();
        for (&mask, &weight) in from.masks.iter().zip(&from.weights) {
            let product = u128::from(mask & key) * 0x9e37_79b9_7f4a_7c15;
            let mut slot = ((product >> 64) as u64 ^ product as u64)
                .wrapping_mul(0xd6e8_feb8_6659_fd93)
                .rotate_left(32) as usize;
            loop {
                slot &= size - 1;
                let row = slots[slot] as usize;
                match self.masks.get_mut(row) {
                    Some(known) if (*known ^ mask) & key != 0 => slot += 1,
                    Some(known) => {
                        *known &= mask;
                        self.weights[row] += weight;
                        break;
                    }
                    None => {
                        slots[slot] = self.len() as u32;
                        break self.push(mask, weight);
                    }
                }
            }
        }
    }

    /// The items that every basket has.
    #[inline]
    pub fn common(&self) -> u64 {
        self.masks.iter().fold(!0, |common, mask| common & mask)
    }

    /// How many baskets have all these items.
    #[inline]
    pub fn count(&self, items: u64) -> u32 {
        count(&self.masks, &self.weights, items)
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.masks) + bytes_of(&self.weights)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn count(masks: &[u64], weights: &[u32], items: u64) -> u32 {
    let weighed = masks.iter().zip(weights).map(|(mask, &weight)| {
        if mask & items == items {
            u64::from(weight)
        } else {
            0
        }
    });
    weighed.sum::<u64>() as u32
}
