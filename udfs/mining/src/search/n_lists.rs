//! PrePost+'s search for all itemsets, on N-lists. It serves dense baskets, which share long prefixes,
//! until few enough items can extend an itemset for its baskets to be masks.

use std::ops::Range;

use super::masks::MaskSearch;
use super::ppc_tree::{Code, PpcTree, join};
use super::trail::{Mark, Trail};
use crate::sets::bytes_of;

/// An item that may be added to a node's itemset, and their N-list together.
struct Extension {
    item: u32,
    count: u32,
    n_list: Range<usize>,
}

#[derive(Default)]
struct Level {
    /// Those not yet visited, by rank.
    tail: Vec<Extension>,
    codes: Vec<Code>,
    mark: Mark,
}

#[derive(Default)]
pub(super) struct NListSearch {
    levels: Vec<Level>,
    /// By rank, and all zero between visits.
    bits: Vec<u64>,
}

impl NListSearch {
    /// Visits the itemset of one item.
    pub fn start(
        &mut self,
        tree: &PpcTree,
        item: u32,
        masks: &mut MaskSearch<u64>,
        trail: &mut Trail,
    ) {
        self.bits.resize(tree.n_lists.len(), 0);
        let own = &tree.n_lists[item as usize];
        // Counting the pairs on the way to the root spares the joins that would come to nothing.
        let mut pairs = vec![0; item as usize];
        for &node in own.iter().take_while(|_| trail.has_room()) {
            tree.ancestors(node)
                .for_each(|other| pairs[other as usize] += node.count);
        }
        let others = (0..item).filter(|&other| pairs[other as usize] >= trail.goal.min_count);
        let others: Vec<_> = others
            .map(|other| (other, &tree.n_lists[other as usize][..]))
            .collect();
        let count = own.iter().map(|node| node.count).sum();
        let level = visit(
            tree,
            own,
            count,
            others.into_iter(),
            &mut self.bits,
            masks,
            trail,
        );
        self.levels.extend(level);
    }

    /// Visits one more node. Returns false if none is left.
    pub fn step(&mut self, tree: &PpcTree, masks: &mut MaskSearch<u64>, trail: &mut Trail) -> bool {
        let Some(parent) = self.levels.last_mut() else {
            return false;
        };
        let Some(own) = parent.tail.pop() else {
            self.levels.pop();
            return true;
        };
        trail.branch(parent.mark, own.item);
        let others = parent
            .tail
            .iter()
            .map(|other| (other.item, &parent.codes[other.n_list.clone()]));
        let level = visit(
            tree,
            &parent.codes[own.n_list],
            own.count,
            others,
            &mut self.bits,
            masks,
            trail,
        );
        self.levels.extend(level);
        true
    }

    pub fn bytes(&self) -> usize {
        self.levels
            .iter()
            .map(|level| bytes_of(&level.codes) + bytes_of(&level.tail))
            .sum()
    }
}

/// Visits the trail's itemset, given its N-list and those of its siblings.
fn visit<'a>(
    tree: &PpcTree,
    own: &[Code],
    count: u32,
    others: impl ExactSizeIterator<Item = (u32, &'a [Code])>,
    bits: &mut [u64],
    masks: &mut MaskSearch<u64>,
    trail: &mut Trail,
) -> Option<Level> {
    trail.work += 64;
    if !trail.has_room() {
        trail.report(count);
        return None;
    }
    if others.len() <= 64 {
        // The paths above an itemset's nodes are its baskets, with those that start alike already merged.
        masks.load(others.map(|(item, _)| item));
        masks
            .items
            .iter()
            .enumerate()
            .for_each(|(bit, &item)| bits[item as usize] = 1 << bit);
        for &node in own {
            masks.rows.push(
                tree.ancestors(node)
                    .fold(0, |mask, item| mask | bits[item as usize]),
                node.count,
            );
        }
        masks.items.iter().for_each(|&item| bits[item as usize] = 0);
        trail.work += 32 * own.len();
        masks.start(masks.items.len(), 0, trail);
        return None;
    }
    let mut level = Level::default();
    for (item, upper) in others {
        let start = level.codes.len();
        let together = join(upper, own, count, trail.goal.min_count, &mut level.codes);
        trail.work += 4 * (upper.len() + own.len());
        if (trail.goal.min_count..count).contains(&together) {
            level.tail.push(Extension {
                item,
                count: together,
                n_list: start..level.codes.len(),
            });
        } else {
            level.codes.truncate(start);
            trail.implied.extend((together == count).then_some(item));
        }
    }
    trail.report(count);
    Some(Level {
        mark: trail.mark(),
        ..level
    })
}
