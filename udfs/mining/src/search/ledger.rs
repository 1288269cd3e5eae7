//! The maximal sets of finished subtrees, which spare later subtrees from counting their items.

use std::sync::OnceLock;

use super::masks::MaskSearch;
use super::trail::Trail;
use super::word::{Bits, Word};

/// Each subtree looks through all the earlier ones, which pays only if they are few.
const MOST_ITEMS: usize = 512;

struct Entry {
    /// The item of each bit.
    items: Vec<u32>,
    sets: Vec<u128>,
}

/// An entry for each item whose subtree was searched on masks. Threads never wait for one: an item that
/// has none yet is watched instead.
#[derive(Default)]
pub(super) struct Ledger(Vec<OnceLock<Entry>>);

impl Ledger {
    pub fn new(items: usize) -> Self {
        Self(
            (0..if items <= MOST_ITEMS { items } else { 0 })
                .map(|_| OnceLock::new())
                .collect(),
        )
    }

    pub fn is_unused(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, item: u32) -> bool {
        self.0
            .get(item as usize)
            .is_some_and(|entry| entry.get().is_some())
    }

    /// Takes the sets of a search that has just finished the item's subtree.
    pub fn record<W: Word>(&self, item: u32, search: &mut MaskSearch<W>) {
        if let Some(entry) = self.0.get(item as usize) {
            entry.get_or_init(|| Entry {
                items: search.items.clone(),
                sets: search.known.drain(..).map(Into::into).collect(),
            });
        }
    }

    /// Starts a loaded search of the item's subtree, which knows the earlier sets that have the item.
    pub fn start<W: Word>(
        &self,
        item: u32,
        tail: usize,
        search: &mut MaskSearch<W>,
        trail: &mut Trail,
    ) {
        // Before the sets are read, since entries may appear in between.
        let unrecorded = (tail..search.items.len()).filter(|&bit| !self.has(search.items[bit]));
        let watched = W::of(unrecorded);
        for entry in self
            .0
            .iter()
            .skip(item as usize + 1)
            .filter_map(OnceLock::get)
        {
            let Some(own_bit) = entry.items.iter().position(|&other| other == item) else {
                continue;
            };
            let place = |other: &u32| search.items.iter().position(|own| own == other);
            let moved: Vec<_> = entry
                .items
                .iter()
                .map(|other| place(other).unwrap_or(W::BITS))
                .collect();
            // A set moves to the search's own bits four at a time.
            let nibbles = moved.chunks(4).map(|moved| {
                std::array::from_fn(|value| {
                    W::of(Bits(value as u64).filter_map(|bit| moved.get(bit).copied()))
                })
            });
            let nibbles: Vec<[W; 16]> = nibbles.collect();
            for mut set in entry
                .sets
                .iter()
                .copied()
                .filter(|set| set >> own_bit & 1 == 1)
            {
                search
                    .known
                    .push(nibbles.iter().fold(W::zero(), |mask, nibble| {
                        let moved = nibble[set as usize % 16];
                        set >>= 4;
                        mask | moved
                    }));
            }
        }
        search.start(tail, watched, trail);
    }

    pub fn bytes(&self) -> usize {
        self.0
            .iter()
            .filter_map(OnceLock::get)
            .map(|entry| 16 * entry.sets.capacity())
            .sum()
    }
}
