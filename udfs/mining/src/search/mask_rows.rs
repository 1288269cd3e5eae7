//! Baskets of few items, as one word each. Equal baskets are one row, with a weight.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use multiversion::multiversion;

use super::word::Word;
use crate::sets::bytes_of;

#[derive(Default)]
pub(super) struct MaskRows<W> {
    pub masks: Vec<W>,
    pub weights: Vec<u32>,
}

impl<W: Word> MaskRows<W> {
    pub fn len(&self) -> usize {
        self.masks.len()
    }

    pub fn clear(&mut self) {
        self.masks.clear();
        self.weights.clear();
    }

    #[inline]
    pub fn push(&mut self, mask: W, weight: u32) {
        self.masks.push(mask);
        self.weights.push(weight);
    }

    /// Becomes the rows of `from` that have all these items.
    pub fn select(&mut self, from: &Self, items: W) {
        self.masks.resize(from.len(), W::zero());
        self.weights.resize(from.len(), 0);
        let mut kept = 0;
        for (&mask, &weight) in from.masks.iter().zip(&from.weights) {
            (self.masks[kept], self.weights[kept]) = (mask, weight);
            kept += usize::from(mask.has(items));
        }
        self.masks.truncate(kept);
        self.weights.truncate(kept);
    }

    /// Becomes `from` with one row for those that agree on `key`. Of the other items it has those that all
    /// of them have, which is enough to find what every basket of an itemset shares.
    pub fn merge(&mut self, from: &Self, key: W, slots: &mut Vec<u32>) {
        let size = (4 * from.len()).max(2).next_power_of_two();
        let hasher = DefaultHashBuilder::default();
        slots.clear();
        slots.resize(size, u32::MAX);
        self.clear();
        for (&mask, &weight) in from.masks.iter().zip(&from.weights) {
            let mut slot = hasher.hash_one(mask & key) as usize;
            loop {
                slot &= size - 1;
                let row = slots[slot] as usize;
                match self.masks.get_mut(row) {
                    Some(known) if *known & key != mask & key => slot += 1,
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
    pub fn common(&self) -> W {
        self.masks
            .iter()
            .fold(W::max_value(), |common, &mask| common & mask)
    }

    /// How many baskets have all these items.
    #[inline]
    pub fn count(&self, items: W) -> u32 {
        count(&self.masks, &self.weights, items)
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.masks) + bytes_of(&self.weights)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn count<W: Word>(masks: &[W], weights: &[u32], items: W) -> u32 {
    let weighed = masks.iter().zip(weights).map(|(mask, &weight)| {
        if mask.has(items) {
            u64::from(weight)
        } else {
            0
        }
    });
    weighed.sum::<u64>() as u32
}
