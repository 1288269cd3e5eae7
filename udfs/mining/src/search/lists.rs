//! The search on sparse baskets, as lists of items, with a list of the baskets that have each item
//! (occurrence delivery, from Uno et al.'s LCM). It hands a subtree to a faster search as soon as one fits.

use super::ledger::Ledger;
use super::trail::{Mark, Trail};
use super::{Narrow, mask_of};
use crate::question::Kind;
use crate::sets::{Sets, bytes_of};

/// Each pair of columns is tested, so they pay only while there are few for each item that a basket has.
const COLUMNS_PER_BASKET_ITEM: usize = 16;
/// Likewise for masks, each of whose bits is counted.
const BITS_PER_BASKET_ITEM: usize = 16;
const ABSENT: u32 = u32::MAX;

/// The baskets that have an itemset, cut down to the items that are frequent among them. Those are numbered
/// from 0: first the tail, which may be added to the itemset, and then the excluded items, whose itemsets
/// belong to other branches.
#[derive(Default)]
pub(super) struct Projection {
    /// Each in order.
    pub baskets: Sets,
    /// The baskets of each item of the tail.
    pub occurrences: Sets,
    /// The rank of each item.
    pub ranks: Vec<u32>,
}

impl Projection {
    pub fn bytes(&self) -> usize {
        self.baskets.bytes() + self.occurrences.bytes() + bytes_of(&self.ranks)
    }
}

#[derive(Default)]
struct Level {
    projection: Projection,
    /// How much of the tail is yet to be visited.
    remaining: u32,
    mark: Mark,
}

/// What visiting a node needs, kept to save allocating it.
#[derive(Default)]
struct Visitor {
    /// By the parent's numbers, and all zero between visits.
    counts: Vec<u32>,
    /// From the parent's numbers to the child's, and all absent between visits.
    numbers: Vec<u32>,
    /// The parent's numbers for the child's items.
    kept: Vec<u32>,
    /// Their counts.
    kept_counts: Vec<u32>,
    touched: Vec<u32>,
}

#[derive(Default)]
pub(super) struct ListSearch {
    levels: Vec<Level>,
    depth: usize,
    visitor: Visitor,
}

impl ListSearch {
    /// Visits the itemset of one item. Returns whether the search of masks took its whole subtree.
    pub fn start(
        &mut self,
        root: &Projection,
        item: u32,
        ledger: &Ledger,
        narrow: &mut Narrow,
        trail: &mut Trail,
    ) -> bool {
        self.visitor.counts.resize(root.ranks.len(), 0);
        self.visitor.numbers.resize(root.ranks.len(), ABSENT);
        self.levels
            .resize_with(self.levels.len().max(1), Level::default);
        let next = self
            .visitor
            .visit(root, item, &mut self.levels[0], ledger, narrow, trail);
        self.depth = usize::from(next == Next::Lists);
        next == Next::Masks
    }

    /// Visits one more node. Returns false if none is left.
    pub fn step(&mut self, narrow: &mut Narrow, trail: &mut Trail) -> bool {
        while self.depth > 0 && self.levels[self.depth - 1].remaining == 0 {
            self.depth -= 1;
        }
        if self.depth == 0 {
            return false;
        }
        self.levels
            .resize_with(self.levels.len().max(self.depth + 1), Level::default);
        let [parent, child] = self
            .levels
            .get_disjoint_mut([self.depth - 1, self.depth])
            .expect("they differ");
        parent.remaining -= 1;
        trail.branch(
            parent.mark,
            parent.projection.ranks[parent.remaining as usize],
        );
        let next = self.visitor.visit(
            &parent.projection,
            parent.remaining,
            child,
            &Ledger::default(),
            narrow,
            trail,
        );
        self.depth += usize::from(next == Next::Lists);
        true
    }

    pub fn bytes(&self) -> usize {
        self.levels
            .iter()
            .map(|level| level.projection.bytes())
            .sum::<usize>()
            + 4 * bytes_of(&self.visitor.counts)
    }
}

/// What searches a node's children.
#[derive(PartialEq)]
enum Next {
    Nothing,
    Columns,
    Masks,
    Lists,
}

/// The baskets of the node that adds `item` to a parent. Only closed and maximal sets need the excluded items.
fn baskets_with(
    parent: &Projection,
    item: u32,
    kind: Kind,
) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
    parent
        .occurrences
        .get(item as usize)
        .iter()
        .map(move |&basket| {
            let basket = parent.baskets.get(basket as usize);
            match kind {
                Kind::All => &basket[..basket.iter().filter(|&&other| other < item).count()],
                _ => basket,
            }
        })
}

impl Visitor {
    /// Leaves in `kept` the items that are in at least `min_count` baskets, in order.
    fn count<'a>(
        &mut self,
        baskets: impl Iterator<Item = &'a [u32]>,
        items: usize,
        trail: &mut Trail,
    ) {
        let (mut touched, mut seen) = (0, 0);
        self.touched.resize(self.touched.len().max(items + 1), 0);
        for basket in baskets {
            seen += basket.len();
            for &item in basket {
                let count = &mut self.counts[item as usize];
                self.touched[touched] = item;
                touched += usize::from(*count == 0);
                *count += 1;
            }
        }
        trail.work += 64 + 4 * seen;
        let touched = &self.touched[..touched];
        self.kept.clear();
        self.kept.extend(
            touched
                .iter()
                .filter(|&&item| self.counts[item as usize] >= trail.goal.min_count),
        );
        self.kept.sort_unstable();
        self.kept_counts.clear();
        self.kept_counts
            .extend(self.kept.iter().map(|&item| self.counts[item as usize]));
        touched
            .iter()
            .for_each(|&item| self.counts[item as usize] = 0);
    }

    /// Drops items from `kept`, given each one's number and count.
    fn retain(&mut self, mut keep: impl FnMut(u32, u32) -> bool) {
        let mut length = 0;
        for place in 0..self.kept.len() {
            let (item, count) = (self.kept[place], self.kept_counts[place]);
            (self.kept[length], self.kept_counts[length]) = (item, count);
            length += usize::from(keep(item, count));
        }
        self.kept.truncate(length);
        self.kept_counts.truncate(length);
    }

    /// Visits the trail's itemset, which adds `item` to that of `parent`.
    fn visit(
        &mut self,
        parent: &Projection,
        item: u32,
        child: &mut Level,
        ledger: &Ledger,
        narrow: &mut Narrow,
        trail: &mut Trail,
    ) -> Next {
        let goal = trail.goal;
        let baskets = baskets_with(parent, item, goal.kind);
        let count = baskets.len() as u32;
        if goal.kind == Kind::All && !trail.has_room() {
            trail.report(count);
            return Next::Nothing;
        }
        self.count(baskets.clone(), parent.ranks.len(), trail);
        if self
            .kept
            .iter()
            .zip(&self.kept_counts)
            .any(|(&other, &with)| other > item && with == count)
        {
            // Its itemsets all have the same baskets as one with that excluded item.
            return Next::Nothing;
        }
        let (frequent, listed) = (
            self.kept.len(),
            self.kept_counts
                .iter()
                .map(|&count| count as usize)
                .sum::<usize>(),
        );
        let is_dense =
            |per_basket_item: usize| frequent * count as usize <= per_basket_item * listed;
        let fits_columns = count <= u64::BITS && is_dense(COLUMNS_PER_BASKET_ITEM);
        let is_recorded = |other: u32| other > item && ledger.has(other);
        let needed = self
            .kept
            .iter()
            .filter(|&&other| other != item && !is_recorded(other))
            .count();
        if !fits_columns && needed <= 64 && needed > 0 && is_dense(BITS_PER_BASKET_ITEM) {
            // Recorded items only prune sooner, so they get the bits that are to spare.
            let mut spare = 64 - needed;
            self.retain(|other, _| {
                other != item
                    && (!is_recorded(other)
                        || spare.checked_sub(1).map(|left| spare = left).is_some())
            });
            self.start_masks(parent, item, ledger, narrow, trail);
            return Next::Masks;
        }

        self.retain(|other, with| {
            if with == count && other != item {
                trail.implied.push(parent.ranks[other as usize]);
            }
            with < count
        });
        let tail = self.kept.partition_point(|&other| other < item);
        if goal.kind != Kind::Maximal || self.kept.is_empty() {
            trail.report(count);
        }
        if tail == 0 || !trail.has_room() {
            return Next::Nothing;
        }
        let ranks = self.kept.iter().map(|&other| parent.ranks[other as usize]);
        if fits_columns {
            let columns = narrow.columns.load(ranks);
            self.with_numbers(|numbers| {
                for (bit, basket) in baskets.enumerate() {
                    for &other in basket {
                        if let Some(column) = columns.get_mut(numbers[other as usize] as usize) {
                            column.baskets |= 1 << bit;
                        }
                    }
                }
            });
            narrow.columns.start(tail, trail);
            return Next::Columns;
        }
        let projection = &mut child.projection;
        projection.ranks.clear();
        projection.ranks.extend(ranks);
        projection.baskets.clear();
        self.with_numbers(|numbers| {
            for basket in baskets {
                projection.baskets.extend_mapped(basket, numbers);
                projection.baskets.close();
            }
        });
        projection
            .occurrences
            .invert(&projection.baskets, &self.kept_counts[..tail]);
        if goal.kind == Kind::Maximal && self.report_whole_tail(projection, tail, trail) {
            return Next::Nothing;
        }
        (child.remaining, child.mark) = (tail as u32, trail.mark());
        Next::Lists
    }

    fn with_numbers(&mut self, run: impl FnOnce(&[u32])) {
        self.kept
            .iter()
            .zip(0..)
            .for_each(|(&item, number)| self.numbers[item as usize] = number);
        run(&self.numbers);
        self.kept
            .iter()
            .for_each(|&item| self.numbers[item as usize] = ABSENT);
    }

    fn start_masks(
        &mut self,
        parent: &Projection,
        item: u32,
        ledger: &Ledger,
        narrow: &mut Narrow,
        trail: &mut Trail,
    ) {
        let masks = &mut narrow.masks;
        masks.load(self.kept.iter().map(|&other| parent.ranks[other as usize]));
        self.with_numbers(|numbers| {
            for basket in baskets_with(parent, item, trail.goal.kind) {
                masks.rows.push(mask_of(basket, numbers), 1);
            }
        });
        let tail = self.kept.partition_point(|&other| other < item);
        ledger.start(item, tail, masks, trail);
    }

    /// If the whole tail is frequent together, it makes the only itemset below that may be maximal.
    fn report_whole_tail(
        &mut self,
        projection: &Projection,
        tail: usize,
        trail: &mut Trail,
    ) -> bool {
        let baskets = projection
            .baskets
            .iter()
            .filter(|basket| basket.get(tail - 1) == Some(&(tail as u32 - 1)));
        let count = baskets.clone().count() as u32;
        if count < trail.goal.min_count {
            return false;
        }
        self.count(
            baskets.map(|basket| &basket[tail..]),
            projection.ranks.len(),
            trail,
        );
        if self.kept.is_empty() {
            trail.implied.extend(&projection.ranks[..tail]);
            trail.report(count);
        }
        true
    }
}
