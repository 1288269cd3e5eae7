//! The baskets in a window, by their items and by which items they have.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use roaring::RoaringBitmap;

use crate::sets::bytes_of;

/// Each basket has a slot, and its items are in order.
#[derive(Default)]
pub(super) struct Contents {
    slots: Vec<Box<[u32]>>,
    free: Vec<u32>,
    /// For each distinct basket, the slot of its latest copy.
    latest: HashTable<u32>,
    /// For each slot, that of the copy before it, or its own if there is none.
    earlier: Vec<u32>,
    hasher: DefaultHashBuilder,
    /// The slots that have each item.
    pub holders: Vec<RoaringBitmap>,
    pub counts: Vec<u32>,
    listed_items: usize,
}

impl Contents {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn listed_items(&self) -> usize {
        self.listed_items
    }

    #[inline]
    pub fn basket(&self, slot: u32) -> &[u32] {
        &self.slots[slot as usize]
    }

    /// The baskets, and an empty one for each free slot.
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.slots.iter().map(|basket| &**basket)
    }

    /// How many baskets have no item.
    pub fn empty_baskets(&self) -> usize {
        self.iter().filter(|basket| basket.is_empty()).count() - self.free.len()
    }

    pub fn insert(&mut self, basket: &[u32]) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Box::default());
            self.earlier.push(0);
            self.slots.len() as u32 - 1
        });
        if let Some(&last) = basket
            .last()
            .filter(|&&last| last as usize >= self.counts.len())
        {
            self.counts.resize(last as usize + 1, 0);
            self.holders
                .resize_with(last as usize + 1, RoaringBitmap::new);
        }
        for &item in basket {
            self.holders[item as usize].insert(slot);
            self.counts[item as usize] += 1;
        }
        self.listed_items += basket.len();
        self.slots[slot as usize] = basket.into();
        let (slots, hasher) = (&self.slots, &self.hasher);
        let entry = self.latest.entry(
            hasher.hash_one(basket),
            |&other| *slots[other as usize] == *basket,
            |&other| hasher.hash_one(&slots[other as usize]),
        );
        self.earlier[slot as usize] = std::mem::replace(entry.or_insert(slot).get_mut(), slot);
    }

    /// Returns whether there was such a basket.
    pub fn remove(&mut self, basket: &[u32]) -> bool {
        let Ok(mut entry) = self
            .latest
            .find_entry(self.hasher.hash_one(basket), |&slot| {
                *self.slots[slot as usize] == *basket
            })
        else {
            return false;
        };
        let slot = *entry.get();
        match self.earlier[slot as usize] {
            earlier if earlier == slot => drop(entry.remove()),
            earlier => *entry.get_mut() = earlier,
        }
        for &item in basket {
            self.holders[item as usize].remove(slot);
            self.counts[item as usize] -= 1;
        }
        self.listed_items -= basket.len();
        self.slots[slot as usize] = Box::default();
        self.free.push(slot);
        true
    }

    /// An estimate, since adding up the bitmaps would take longer than a small slide.
    pub fn bytes(&self) -> usize {
        8 * self.listed_items
            + 2 * bytes_of(&self.slots)
            + self.latest.allocation_size()
            + 4 * bytes_of(&self.holders)
    }
}
