//! The baskets in a window, by their items and by which items they have.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::sets::{Sets, bytes_of};

/// Each basket takes the next slot, and its items are in order. One that leaves is only marked, so that a
/// slide moves nothing in memory. The window starts new contents before those are too many.
#[derive(Default)]
pub(super) struct Contents {
    slots: Sets,
    is_live: Vec<bool>,
    live: usize,
    /// For each distinct basket, the slot of its latest copy, and the high half of its hash.
    latest: HashTable<(u32, u32)>,
    /// For each slot, that of the copy before it, or its own if there is none.
    earlier: Vec<u32>,
    hasher: DefaultHashBuilder,
    /// The slots that have each item, in order, with some that have left.
    holders: Vec<Vec<u32>>,
    pub counts: Vec<u32>,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Contents {
    pub fn len(&self) -> usize {
        self.live
    }

    /// How many baskets have left.
    pub fn departed(&self) -> usize {
        self.slots.len() - self.live
    }

    /// The slots and the items in them, those that have left included.
    pub fn values(&self) -> usize {
        self.slots.len() + self.slots.items.len()
    }

    /// `None` if it has left.
    #[inline]
    pub fn basket(&self, slot: u32) -> Option<&[u32]> {
        self.is_live[slot as usize].then(|| self.slots.get(slot as usize))
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.slots
            .iter()
            .zip(&self.is_live)
            .filter_map(|(basket, is_live)| is_live.then_some(basket))
    }

    pub fn holders(&self, item: u32) -> &[u32] {
        &self.holders[item as usize]
    }

    fn hash(&self, basket: &[u32]) -> u32 {
        (self.hasher.hash_one(basket) >> 32) as u32
    }

    pub fn insert(&mut self, basket: &[u32]) {
        let (slot, hash) = (self.slots.len() as u32, self.hash(basket));
        if let Some(&last) = basket
            .last()
            .filter(|&&last| last as usize >= self.counts.len())
        {
            self.counts.resize(last as usize + 1, 0);
            self.holders.resize_with(last as usize + 1, Vec::new);
        }
        for &item in basket {
            let (holders, count) = (
                &mut self.holders[item as usize],
                &mut self.counts[item as usize],
            );
            if holders.len() > (*count + *count / 4) as usize + 8 {
                holders.retain(|&slot| self.is_live[slot as usize]);
            }
            holders.push(slot);
            *count += 1;
        }
        self.slots.push(basket.iter().copied());
        self.is_live.push(true);
        self.live += 1;
        let is_copy = |&(other, its_hash): &(u32, u32)| {
            its_hash == hash && self.slots.get(other as usize) == basket
        };
        let mut entry = self
            .latest
            .entry(spread(hash), is_copy, |&(_, hash)| spread(hash))
            .or_insert((slot, hash));
        self.earlier
            .push(std::mem::replace(&mut entry.get_mut().0, slot));
    }

    /// Returns whether there was such a basket.
    pub fn remove(&mut self, basket: &[u32]) -> bool {
        let hash = self.hash(basket);
        let is_copy = |&(other, its_hash): &(u32, u32)| {
            its_hash == hash && self.slots.get(other as usize) == basket
        };
        let Ok(mut entry) = self.latest.find_entry(spread(hash), is_copy) else {
            return false;
        };
        let slot = entry.get().0;
        match self.earlier[slot as usize] {
            earlier if earlier == slot => drop(entry.remove()),
            earlier => entry.get_mut().0 = earlier,
        }
        basket
            .iter()
            .for_each(|&item| self.counts[item as usize] -= 1);
        self.is_live[slot as usize] = false;
        self.live -= 1;
        true
    }

    /// The lists of holders are taken to be as large as the baskets.
    pub fn bytes(&self) -> usize {
        2 * self.slots.bytes()
            + self.latest.allocation_size()
            + bytes_of(&self.earlier)
            + bytes_of(&self.holders)
    }
}

/// The slots that are in both lists, of which the first is likely the shorter.
pub(super) fn intersection(few: &[u32], many: &[u32]) -> Vec<u32> {
    if many.len() > 16 * few.len() {
        return few
            .iter()
            .copied()
            .filter(|slot| many.binary_search(slot).is_ok())
            .collect();
    }
    // A block of each is compared whole, which vectorises and has no branch to mispredict.
    let (mut both, mut rest) = (Vec::new(), many);
    for &slot in few {
        while rest.get(15).is_some_and(|&last| last < slot) {
            rest = &rest[16..];
        }
        let is_there = rest.first_chunk::<16>().map_or_else(
            || rest.contains(&slot),
            |block| {
                block
                    .iter()
                    .fold(false, |found, &other| found | (other == slot))
            },
        );
        if is_there {
            both.push(slot);
        }
    }
    both
}
