//! The search below an itemset that at most 128 items can extend, on baskets as bit masks.
//!
//! A node's baskets are merged on the items that can still be added, so they shrink quickly with depth.
//! An itemset is closed if its baskets share no other item (Uno et al., LCM). It is maximal if no set found
//! earlier contains it (Grahne and Zhu, FPmax), and no *watched* item is frequent with it: those are the
//! items whose own sets this search cannot know.

use multiversion::multiversion;

use super::mask_rows::MaskRows;
use super::subsets::Subsets;
use super::trail::Trail;
use super::word::{Bits, Word};
use crate::question::Kind;
use crate::sets::bytes_of;

/// A node is finished by a table of subsets once that has at most this many cells for each row,
const CELLS_PER_ROW: usize = 8;
/// and few enough to stay in the processor's cache.
const MOST_TABLE_ITEMS: u32 = 14;

/// A node of the search, in bits.
#[derive(Clone, Copy, Default)]
struct Node<W> {
    chosen: W,
    implied: W,
    /// The items that may still be added.
    tail: W,
    watched: W,
}

impl<W: Word> Node<W> {
    fn items(self) -> W {
        self.chosen | self.implied
    }
}

#[derive(Default)]
struct Level<W> {
    node: Node<W>,
    rows: MaskRows<W>,
    /// The tail with its counts, rarest last.
    order: Vec<(u32, u8)>,
    /// Frequent sets that contain the node's items and were found earlier.
    known: Vec<W>,
    /// How many of those came from the level above.
    inherited: usize,
}

#[derive(Default)]
pub(super) struct MaskSearch<W> {
    /// The item of each bit.
    pub items: Vec<u32>,
    /// The baskets of the node that is about to be visited.
    pub rows: MaskRows<W>,
    /// Before the search, sets that make their subsets not maximal. After it, those that it added.
    pub known: Vec<W>,
    levels: Vec<Level<W>>,
    depth: usize,
    subsets: Subsets<W>,
    slots: Vec<u32>,
}

fn report<W: Word>(trail: &mut Trail, items: &[u32], count: u32, chosen: W, implied: W) {
    let item = |bit: usize| items[bit];
    trail.report_with(count, Bits(chosen).map(item), Bits(implied).map(item));
}

#[inline(always)]
fn is_within<W: Word>(known: &[W], items: W) -> bool {
    // The latest are the likeliest, and a whole chunk is tested with no branch.
    known
        .rchunks(32)
        .any(|sets| sets.iter().fold(false, |found, set| found | set.has(items)))
}

impl<W: Word> MaskSearch<W> {
    /// Makes room for the baskets of the itemset to start from, given its tail and then its excluded items.
    pub fn load(&mut self, items: impl Iterator<Item = u32>) {
        self.items.clear();
        self.items.extend(items);
        self.rows.clear();
        self.known.clear();
    }

    /// Visits the trail's itemset, whose baskets are in `rows`.
    pub fn start(&mut self, tail: usize, watched: W, trail: &mut Trail) {
        let tail = W::of(0..tail);
        if self.levels.is_empty() {
            self.levels.push(Level::default());
        }
        let first = &mut self.levels[0];
        first.known = std::mem::take(&mut self.known);
        first.inherited = first.known.len();
        let watched = if trail.goal.kind == Kind::Maximal {
            watched
        } else {
            W::zero()
        };
        self.depth = 1;
        self.visit(
            Node {
                tail,
                watched,
                ..Node::default()
            },
            trail,
        );
    }

    /// Returns whether the search is over.
    #[inline]
    pub fn run(&mut self, trail: &mut Trail) -> bool {
        self.depth == 0 || run(self, trail)
    }

    /// Reports a node, and sets up the deepest level for its children. Its tail is empty if it has none.
    #[inline(always)]
    fn visit(&mut self, mut node: Node<W>, trail: &mut Trail) {
        let (level, rows, goal) = (&mut self.levels[self.depth - 1], &self.rows, trail.goal);
        level.node.tail = W::zero();
        trail.work += 64 + rows.len() * (4 + node.tail.count_ones() as usize / 4);
        let common = rows.common();
        if goal.kind != Kind::All && !(node.items() | node.tail).has(common) {
            return;
        }
        node.implied |= common & node.tail;
        let depth = trail.chosen.len() + node.chosen.count_ones() as usize;
        // Maximal sets go one deeper, since a set that is too large can still show that a smaller one is not maximal.
        let has_room = depth
            < goal
                .max_size
                .saturating_add((goal.kind == Kind::Maximal).into());
        let candidates = Bits(if has_room {
            node.tail & !common
        } else {
            W::zero()
        });
        level.order.clear();
        level.order.extend(
            candidates
                .map(|bit| (rows.count(W::bit(bit)), bit as u8))
                .filter(|&(count, _)| count >= goal.min_count),
        );
        node.tail = W::of(level.order.iter().map(|&(_, bit)| bit.into()));

        if goal.kind == Kind::Maximal {
            let count = rows.count(node.tail);
            let frequent_with = |items: W| {
                Bits(node.watched)
                    .filter(move |&bit| rows.count(items | W::bit(bit)) >= goal.min_count)
            };
            if count >= goal.min_count {
                let whole = node.items() | node.tail;
                if !is_within(&level.known, whole) && frequent_with(node.tail).next().is_none() {
                    level.known.push(whole);
                    report(trail, &self.items, count, whole, W::zero());
                }
                return;
            }
            node.watched = W::of(frequent_with(W::zero()));
        } else {
            report(
                trail,
                &self.items,
                rows.count(W::zero()),
                node.chosen,
                node.implied,
            );
        }
        level.node = node;
        if fits_table(node, rows.len() / 2) {
            std::mem::swap(&mut level.rows, &mut self.rows);
        } else if !node.tail.is_zero() {
            level.order.sort_unstable_by(|a, b| b.cmp(a));
            level
                .rows
                .merge(rows, node.tail | node.watched, &mut self.slots);
        }
    }

    /// Visits the child that adds the rarest item of the deepest level's tail.
    #[inline(always)]
    fn descend(&mut self, trail: &mut Trail) {
        if self.levels.len() == self.depth {
            self.levels.push(Level::default());
        }
        let [parent, child] = self
            .levels
            .get_disjoint_mut([self.depth - 1, self.depth])
            .expect("they differ");
        let item = W::bit(parent.order.pop().expect("the tail is not empty").1.into());
        parent.node.tail &= !item;
        let node = Node {
            chosen: parent.node.chosen | item,
            ..parent.node
        };
        trail.work += parent.rows.len() + parent.known.len();

        child.known.resize(parent.known.len(), W::zero());
        child.inherited = 0;
        for &set in &parent.known {
            child.known[child.inherited] = set;
            child.inherited += usize::from(set.has(item));
        }
        child.known.truncate(child.inherited);
        if is_within(&child.known, node.items() | node.tail) {
            // The later children have only some of these items.
            parent.node.tail = W::zero();
            return;
        }
        self.rows.select(&parent.rows, item);
        self.depth += 1;
        self.visit(node, trail);
    }

    /// Reports all that is left below the deepest level.
    #[inline(always)]
    fn finish_by_table(&mut self, trail: &mut Trail) {
        let Level {
            node, rows, known, ..
        } = &mut self.levels[self.depth - 1];
        let (goal, indexed, items) = (trail.goal, node.tail | node.watched, &self.items);
        self.subsets.fill(rows, indexed, goal.kind == Kind::Closed);
        let subsets = &self.subsets;
        trail.work += rows.len() * 4 + subsets.counts.len() * 2;
        match goal.kind {
            Kind::All => subsets.for_each_frequent(goal.min_count, |index, count| {
                report(
                    trail,
                    items,
                    count,
                    node.chosen | subsets.mask(index),
                    node.implied,
                );
            }),
            Kind::Closed => subsets.for_each_frequent(goal.min_count, |index, count| {
                let whole = node.items() | subsets.mask(index);
                if subsets.closures[index] == whole {
                    report(trail, items, count, whole, W::zero());
                }
            }),
            Kind::Maximal => subsets.for_each_frequent(goal.min_count, |index, count| {
                let mut absent = Bits(!index as u64 & (subsets.counts.len() as u64 - 1));
                if absent.all(|bit| subsets.counts[index | 1 << bit] < goal.min_count) {
                    let whole = node.items() | subsets.mask(index);
                    if (whole & node.watched).is_zero() && !is_within(known, whole) {
                        known.push(whole);
                        report(trail, items, count, whole, W::zero());
                    }
                }
            }),
        }
        node.tail = W::zero();
    }

    /// Leaves the deepest level, and hands up the sets that were found in it.
    fn ascend(&mut self) {
        self.depth -= 1;
        let (above, below) = self.levels.split_at_mut(self.depth);
        let known = above
            .last_mut()
            .map_or(&mut self.known, |parent| &mut parent.known);
        known.extend(&below[0].known[below[0].inherited..]);
    }

    pub fn bytes(&self) -> usize {
        let levels = self
            .levels
            .iter()
            .map(|level| level.rows.bytes() + bytes_of(&level.known));
        levels.sum::<usize>() + self.rows.bytes() + bytes_of(&self.slots)
    }
}

#[inline]
fn fits_table<W: Word>(node: Node<W>, rows: usize) -> bool {
    let items = (node.tail | node.watched).count_ones();
    items <= MOST_TABLE_ITEMS && 1 << items <= (CELLS_PER_ROW * rows).max(8)
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn run<W: Word>(search: &mut MaskSearch<W>, trail: &mut Trail) -> bool {
    while let Some(level) = search.levels[..search.depth].last() {
        if level.node.tail.is_zero() {
            search.ascend();
        } else if trail.should_pause() {
            return false;
        } else if fits_table(level.node, level.rows.len()) {
            search.finish_by_table(trail);
        } else {
            search.descend(trail);
        }
    }
    true
}
