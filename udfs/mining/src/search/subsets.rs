//! Counts every subset of a few items at once, in a table indexed by the subset.
//!
//! Each row is added at its own subset, and the zeta transform then adds each cell to all its subsets'
//! cells. That is `k·2^k` additions in straight runs, far fewer steps than a search of the same subtree.

use multiversion::multiversion;

use super::mask_rows::MaskRows;
use super::word::{Bits, Word};

/// Cells come in blocks of this many, so that the lowest items are summed with fixed shuffles.
const BLOCK: usize = 8;
const LOW_BITS: usize = 6;

#[derive(Default)]
pub(super) struct Subsets<W> {
    pub counts: Vec<u32>,
    /// The items that all baskets with the subset have, if asked for.
    pub closures: Vec<W>,
    /// The subset as a mask, for the low and the high half of its index.
    halves: [Vec<W>; 2],
    cells: Vec<u64>,
}

impl<W: Word> Subsets<W> {
    pub fn fill(&mut self, rows: &MaskRows<W>, items: W, wants_closures: bool) {
        fill(self, rows, items, wants_closures);
    }

    /// The items of the subset with this index.
    #[inline]
    pub fn mask(&self, index: usize) -> W {
        self.halves[0][index & ((1 << LOW_BITS) - 1)] | self.halves[1][index >> LOW_BITS]
    }

    /// Calls `visit` with each subset that is frequent, the empty one apart, and its count.
    #[inline(always)]
    pub fn for_each_frequent(&self, min_count: u32, mut visit: impl FnMut(usize, u32)) {
        for (block, counts) in self.counts.chunks(64).enumerate() {
            // The block's first subset is part of all the others.
            if counts[0] >= min_count {
                let frequent = counts.iter().enumerate().fold(0, |bits, (cell, &count)| {
                    bits | u64::from(count >= min_count) << cell
                });
                Bits(frequent & !u64::from(block == 0))
                    .for_each(|cell| visit(block * 64 + cell, counts[cell]));
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn fill<W: Word>(subsets: &mut Subsets<W>, rows: &MaskRows<W>, items: W, wants_closures: bool) {
    let Subsets {
        counts,
        closures,
        halves,
        cells,
    } = subsets;
    cells.clear();
    cells.resize(rows.len(), 0);
    for half in &mut *halves {
        half.clear();
        half.push(W::zero());
    }
    for (place, bit) in Bits(items).enumerate() {
        for (cell, mask) in cells.iter_mut().zip(&rows.masks) {
            *cell |= (*mask >> (bit - place)).as_() & (1 << place);
        }
        let half = &mut halves[usize::from(place >= LOW_BITS)];
        let known = half.len();
        half.extend_from_within(..);
        half[known..]
            .iter_mut()
            .for_each(|mask| *mask |= W::bit(bit));
    }
    let size = BLOCK.max(1 << items.count_ones());
    gather(counts, size, 0, cells, &rows.weights, |a, b| a + b);
    if wants_closures {
        gather(
            closures,
            size,
            W::max_value(),
            cells,
            &rows.masks,
            |a, b| a & b,
        );
    }
}

/// Gives each cell the combined values of the rows whose cells are its supersets.
#[inline(always)]
fn gather<T: Copy>(
    table: &mut Vec<T>,
    size: usize,
    none: T,
    cells: &[u64],
    values: &[T],
    combine: impl Fn(T, T) -> T,
) {
    table.clear();
    table.resize(size, none);
    for (&cell, &value) in cells.iter().zip(values) {
        table[cell as usize] = combine(table[cell as usize], value);
    }
    let (blocks, _) = table.as_chunks_mut::<BLOCK>();
    for block in &mut *blocks {
        for bit in [1, 2, 4] {
            *block = std::array::from_fn(|cell| {
                combine(
                    block[cell],
                    if cell & bit == 0 {
                        block[cell | bit]
                    } else {
                        none
                    },
                )
            });
        }
    }
    for half in (0..blocks.len().ilog2()).map(|bit| 1 << bit) {
        for pair in blocks.chunks_exact_mut(2 * half) {
            let (without, with) = pair.split_at_mut(half);
            for (without, with) in without.iter_mut().zip(with) {
                *without = std::array::from_fn(|cell| combine(without[cell], with[cell]));
            }
        }
    }
}
