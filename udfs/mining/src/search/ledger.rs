//! The maximal sets of finished subtrees, which spare later subtrees from counting their items.

use std::sync::OnceLock;

use super::mask_rows::Bits;
use super::masks::MaskSearch;
use super::trail::Trail;

/// Each subtree looks through all the earlier ones, which pays only if they are few.
const MOST_ITEMS: usize = 512;

struct Entry {
    /// The item of each bit.
    items: Vec<u32>,
    sets: Vec<u64>,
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
    pub fn record(&self, item: u32, search: &mut MaskSearch) {
        if let Some(entry) = self.0.get(item as usize) {
            entry.get_or_init(|| Entry {
                items: search.items.clone(),
                sets: std::mem::take(&mut search.known),
            });
        }
    }

    /// Starts a loaded search of the item's subtree, which knows the earlier sets that have the item.
    pub fn start(&self, item: u32, tail: usize, search: &mut MaskSearch, trail: &mut Trail) {
        // Before the sets are read, since entries may appear in between.
        let unrecorded = (tail..search.items.len()).filter(|&bit| !self.has(search.items[bit]));
        let watched = unrecorded.fold(0, |watched, bit| watched | 1 << bit);
        for entry in self
            .0
            .iter()
            .skip(item as usize + 1)
            .filter_map(OnceLock::get)
        {
            let Some(own_bit) = entry.items.iter().position(|&other| other == item) else {
                continue;
            };
            let moved = |bit: usize| {
                search
                    .items
                    .iter()
                    .position(|other| Some(other) == entry.items.get(bit))
                    .map_or(0, |place| 1_u64 << place)
            };
            let moved: [u64; 64] = std::array::from_fn(moved);
            let nibbles: [[u64; 16]; 16] = std::array::from_fn(|nibble| {
                std::array::from_fn(|value| {
                    Bits(value as u64).fold(0, |mask, bit| mask | moved[4 * nibble + bit])
                })
            });
            let sets = entry.sets.iter().filter(|&set| set >> own_bit & 1 == 1);
            search.known.extend(sets.map(|set| {
                (0..16).fold(0, |mask, nibble| {
                    mask | nibbles[nibble][(set >> (4 * nibble) & 15) as usize]
                })
            }));
        }
        search.start(tail, watched, trail);
    }

    pub fn bytes(&self) -> usize {
        self.0
            .iter()
            .filter_map(OnceLock::get)
            .map(|entry| 8 * entry.sets.capacity())
            .sum()
    }
}
