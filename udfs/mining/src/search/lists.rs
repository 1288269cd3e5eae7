//! The search on sparse baskets, as lists of items, with a list of the baskets that have each item
//! (occurrence delivery, from Uno et al.'s LCM). It hands a subtree to a faster search as soon as one fits.

use super::Narrow;
use super::columns::Column;
use super::ledger::Ledger;
use super::masks::MaskSearch;
use super::projection::Projection;
use super::tally::{Frequent, Tally};
use super::trail::{Mark, Trail};
use super::word::Word;
use crate::question::Kind;
use crate::sets::{bytes_of, extend_mapped};

/// Each pair of columns is tested, so they pay only while there are few for each item that a basket has.
const COLUMNS_PER_BASKET_ITEM: usize = 16;
/// Likewise for masks, each of whose bits is counted.
const BITS_PER_BASKET_ITEM: usize = 8;
const ABSENT: u32 = u32::MAX;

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
    baskets: Vec<u32>,
    tally: Tally,
    /// The child's items, by the parent's numbers.
    kept: Vec<Frequent>,
    /// From the parent's numbers to the child's, and all absent between visits.
    numbers: Vec<u32>,
    tail_counts: Vec<u32>,
}

#[derive(Default)]
pub(super) struct ListSearch {
    levels: Vec<Level>,
    depth: usize,
    visitor: Visitor,
}

impl ListSearch {
    /// Visits the itemset of one item.
    pub fn start(
        &mut self,
        root: &Projection,
        item: u32,
        ledger: &Ledger,
        narrow: &mut Narrow,
        trail: &mut Trail,
    ) -> Next {
        self.visitor.numbers.resize(root.ranks.len() + 1, ABSENT);
        self.levels
            .resize_with(self.levels.len().max(1), Level::default);
        let next = self
            .visitor
            .visit(root, item, &mut self.levels[0], ledger, narrow, trail);
        self.depth = usize::from(next == Next::Lists);
        next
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
            + bytes_of(&self.visitor.baskets)
            + 2 * self.visitor.tally.bytes()
    }
}

/// What searches a node's children.
#[derive(PartialEq)]
pub(super) enum Next {
    Nothing,
    Columns,
    Masks,
    WideMasks,
    Lists,
}

impl Visitor {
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
        let (goal, count, end_mark) = (trail.goal, parent.count(item), parent.end_mark());
        if goal.kind == Kind::All && !trail.has_room() {
            trail.report(count);
            return Next::Nothing;
        }
        let (baskets, kept) = (parent.gather(item, &mut self.baskets), &mut self.kept);
        self.tally
            .count(baskets, count, end_mark, goal.min_count, kept);
        trail.work += 64 + 4 * baskets.len();
        if kept
            .iter()
            .any(|other| (other.count == count) & (other.item > item))
        {
            // Its itemsets all have the same baskets as one with that excluded item.
            return Next::Nothing;
        }
        let rank = |other: &Frequent| parent.ranks[other.item as usize];
        let (frequent, listed) = (
            kept.len(),
            kept.iter().map(|other| other.count as usize).sum::<usize>(),
        );
        let is_dense =
            |per_basket_item: usize| frequent * count as usize <= per_basket_item * listed;
        if count > u64::BITS && is_dense(BITS_PER_BASKET_ITEM) {
            let mut handover = Handover {
                parent,
                item,
                baskets,
                kept,
                numbers: &mut self.numbers,
                ledger,
            };
            if handover.give_to(&mut narrow.masks, trail) {
                return Next::Masks;
            } else if handover.give_to(&mut narrow.wide_masks, trail) {
                return Next::WideMasks;
            }
        }

        kept.retain(|other| {
            if other.count == count && other.item != item {
                trail.implied.push(rank(other));
            }
            other.count < count
        });
        let tail = kept.partition_point(|other| other.item < item);
        if goal.kind != Kind::Maximal || kept.is_empty() {
            trail.report(count);
        }
        if tail == 0 || !trail.has_room() {
            return Next::Nothing;
        } else if count <= u64::BITS && is_dense(COLUMNS_PER_BASKET_ITEM) {
            narrow.columns.start(
                kept.iter().map(|other| Column {
                    baskets: other.baskets,
                    item: rank(other),
                }),
                tail,
                trail,
            );
            return Next::Columns;
        }
        let projection = &mut child.projection;
        projection.ranks.clear();
        projection.ranks.extend(kept.iter().map(rank));
        projection.baskets.clear();
        kept.push(Frequent {
            item: end_mark,
            ..Frequent::default()
        });
        with_numbers(&mut self.numbers, kept, |numbers| {
            extend_mapped(&mut projection.baskets, baskets, numbers)
        });
        self.tail_counts.clear();
        self.tail_counts
            .extend(kept[..tail].iter().map(|other| other.count));
        if goal.kind == Kind::Maximal && self.report_whole_tail(projection, trail) {
            return Next::Nothing;
        }
        projection.index(count as usize, &self.tail_counts, goal.kind);
        (child.remaining, child.mark) = (tail as u32, trail.mark());
        Next::Lists
    }

    /// If the whole tail is frequent together, it makes the only itemset below that may be maximal.
    fn report_whole_tail(&mut self, projection: &Projection, trail: &mut Trail) -> bool {
        let (tail, end_mark, min_count) = (
            self.tail_counts.len(),
            projection.end_mark(),
            trail.goal.min_count,
        );
        // Items are in order, so a basket has the whole tail if it has the first and the last that far apart.
        let items = &projection.baskets;
        let starts = (0..items.len().saturating_sub(tail))
            .filter(|&start| (items[start] == 0) & (items[start + tail - 1] == tail as u32 - 1));
        let starts = starts.filter(|&start| !items[start..start + tail].contains(&end_mark));
        let mut count = 0;
        self.baskets.clear();
        for start in starts {
            self.baskets.extend(
                items[start + tail..]
                    .iter()
                    .take_while(|&&item| item != end_mark)
                    .chain([&end_mark]),
            );
            count += 1;
        }
        if count < min_count {
            return false;
        }
        self.tally
            .count(&self.baskets, count, end_mark, min_count, &mut self.kept);
        if self.kept.is_empty() {
            trail.implied.extend(&projection.ranks[..tail]);
            trail.report(count);
        }
        true
    }
}

/// A node whose frequent items are counted, for a search of masks to take over.
struct Handover<'a> {
    parent: &'a Projection,
    item: u32,
    baskets: &'a [u32],
    kept: &'a mut Vec<Frequent>,
    numbers: &'a mut [u32],
    ledger: &'a Ledger,
}

impl Handover<'_> {
    /// Returns false if the search's words have too few bits.
    fn give_to<W: Word>(&mut self, search: &mut MaskSearch<W>, trail: &mut Trail) -> bool {
        let Self {
            parent,
            item,
            baskets,
            ledger,
            ..
        } = *self;
        // Items that the ledger has only help to prune sooner, so they get the bits that are to spare.
        let is_needed =
            |other: &Frequent| other.item < item || other.item > item && !ledger.has(other.item);
        let Some(mut spare) =
            W::BITS.checked_sub(self.kept.iter().filter(|other| is_needed(other)).count())
        else {
            return false;
        };
        self.kept.retain(|other| {
            is_needed(other)
                || other.item != item && spare.checked_sub(1).map(|left| spare = left).is_some()
        });
        search.load(
            self.kept
                .iter()
                .map(|other| parent.ranks[other.item as usize]),
        );
        let (rows, end_mark) = (&mut search.rows, parent.end_mark());
        rows.masks.resize(parent.count(item) as usize, W::zero());
        rows.weights.resize(rows.masks.len(), 1);
        with_numbers(self.numbers, self.kept, |numbers| {
            let (mut row, mut mask) = (0, W::zero());
            for &other in baskets {
                mask |= W::bit(numbers[other as usize] as usize);
                rows.masks[row] = mask;
                row += usize::from(other == end_mark);
                mask = std::hint::select_unpredictable(other == end_mark, W::zero(), mask);
            }
        });
        ledger.start(
            item,
            self.kept.partition_point(|other| other.item < item),
            search,
            trail,
        );
        true
    }
}

fn with_numbers(numbers: &mut [u32], kept: &[Frequent], run: impl FnOnce(&[u32])) {
    kept.iter()
        .zip(0..)
        .for_each(|(other, number)| numbers[other.item as usize] = number);
    run(numbers);
    kept.iter()
        .for_each(|other| numbers[other.item as usize] = ABSENT);
}
