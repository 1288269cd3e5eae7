//! The baskets that have an itemset, as lists of items.
//!
//! Baskets are short and differ in length, so a loop over one spends most of its time on mispredicting its end.
//! They therefore lie end to end, each closed by a mark, and every loop runs over them all with no branch.

use crate::question::Kind;
use crate::sets::bytes_of;

/// Baskets are copied this many items at a time, whatever their length.
const STRIDE: usize = 16;

/// Baskets cut down to the items that are frequent among them. Those are numbered from 0: first the tail,
/// which may be added to the itemset, and then the excluded items, whose itemsets belong to other branches.
/// The number after the last is the mark that ends a basket.
#[derive(Default)]
pub(super) struct Projection {
    /// The rank of each item.
    pub ranks: Vec<u32>,
    /// Each basket's items are in order.
    pub baskets: Vec<u32>,
    /// For each item of the tail in turn, where its baskets start and end.
    spans: Vec<[u32; 2]>,
    /// Where each item's spans start, and last where they all end.
    firsts: Vec<u32>,
    /// Where each basket ends.
    ends: Vec<u32>,
}

impl Projection {
    pub fn end_mark(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// Finds the baskets of each item of the tail, given how many it has. Only closed and maximal sets need
    /// the excluded items, so for the other kind a span stops at its item.
    pub fn index(&mut self, baskets: usize, tail_counts: &[u32], kind: Kind) {
        let (tail, end_mark) = (tail_counts.len(), self.end_mark());
        self.ends.resize(baskets + 1, 0);
        let mut basket = 0;
        for (&item, place) in self
            .baskets
            .iter()
            .zip(0..)
            .take_while(|_| kind != Kind::All)
        {
            self.ends[basket] = place;
            basket += usize::from(item == end_mark);
        }
        // Each item's end starts as its start, and moves up. What is not in the tail goes to a spare span.
        let mut total = 0;
        self.firsts.clear();
        self.firsts.push(0);
        self.firsts
            .extend(tail_counts.iter().chain([&0]).map(|count| {
                total += count;
                total - count
            }));
        self.spans.resize(total as usize + 1, [0; 2]);
        let (mut basket, mut start) = (0, 0);
        for (&item, place) in self.baskets.iter().zip(0..) {
            let next = &mut self.firsts[tail.min(item as usize) + 1];
            self.spans[*next as usize] = [
                start,
                if kind == Kind::All {
                    place
                } else {
                    self.ends[basket]
                },
            ];
            *next += u32::from((item as usize) < tail);
            basket += usize::from(item == end_mark);
            start = std::hint::select_unpredictable(item == end_mark, place + 1, start);
        }
        self.baskets.extend([end_mark; STRIDE]);
    }

    fn spans(&self, item: u32) -> &[[u32; 2]] {
        &self.spans[self.firsts[item as usize] as usize..self.firsts[item as usize + 1] as usize]
    }

    pub fn count(&self, item: u32) -> u32 {
        self.spans(item).len() as u32
    }

    /// Copies the baskets that have an item of the tail.
    pub fn gather<'a>(&self, item: u32, room: &'a mut Vec<u32>) -> &'a [u32] {
        let spans = self.spans(item);
        let length: usize = spans
            .iter()
            .map(|[start, end]| (end - start) as usize + 1)
            .sum();
        room.resize(room.len().max(length + STRIDE), 0);
        let (mut filled, end_mark) = (0, self.end_mark());
        for &[start, end] in spans {
            let (from, to, length) = (
                &self.baskets[start as usize..],
                &mut room[filled..],
                (end - start) as usize,
            );
            match length <= STRIDE {
                true => to[..STRIDE].copy_from_slice(&from[..STRIDE]),
                false => to[..length].copy_from_slice(&from[..length]),
            }
            to[length] = end_mark;
            filled += length + 1;
        }
        &room[..length]
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.baskets)
            + bytes_of(&self.spans)
            + 2 * bytes_of(&self.ranks)
            + bytes_of(&self.ends)
    }
}
