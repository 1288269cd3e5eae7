//! The depth-first search of the set-enumeration tree.
//!
//! Frequent items are ranked by falling count. An item's subtree has the itemsets in which it is the rarest,
//! and is the unit of work for a thread. Below that, each node takes the representation that suits its
//! baskets. Every search keeps its own stack, so it can pause anywhere, and no itemset is too long for it.

mod columns;
mod expand;
mod ledger;
mod lists;
mod mask_rows;
mod masks;
mod n_lists;
mod ppc_tree;
mod projection;
mod subsets;
mod tally;
mod trail;
mod word;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use self::columns::ColumnSearch;
use self::expand::Expansion;
use self::ledger::Ledger;
use self::lists::{ListSearch, Next};
use self::mask_rows::MaskRows;
use self::masks::MaskSearch;
use self::n_lists::NListSearch;
use self::ppc_tree::PpcTree;
use self::projection::Projection;
use self::trail::{Mark, Trail};
use crate::Error;
use crate::error::{FEWER_ITEMSETS, refuse};
use crate::question::{Goal, Kind};
use crate::sets::{Itemsets, extend_mapped, sort};

const MOST_ITEMSETS: u64 = 1_000_000_000;
/// This many are given even if there are known to be too many, so that LIMIT can show what they look like.
const ITEMSETS_ALWAYS_GIVEN: u64 = 1_000_000;
/// Baskets are dense if the average one has at least one in this many of the frequent items.
const ITEMS_PER_DENSE_ITEM: usize = 8;

enum Root {
    Masks(MaskRows<u64>),
    Tree(PpcTree),
    Lists(Projection),
}

/// Baskets made ready to search, and what the threads that search them share.
pub(crate) struct Mine {
    pub goal: Goal,
    /// The item of each rank.
    pub items: Vec<u32>,
    /// The count of each rank.
    pub counts: Vec<u32>,
    root: Root,
    ledger: Ledger,
    claimed: AtomicUsize,
    found: AtomicU64,
    given: AtomicU64,
}

/// Items by falling count, as far as they have `min_count`, and the rank of each item or else `u32::MAX`.
pub(crate) fn ranked(counts: &[u32], min_count: u32) -> (Vec<u32>, Vec<u32>) {
    let mut items: Vec<_> = (0..counts.len() as u32)
        .filter(|&item| counts[item as usize] >= min_count)
        .collect();
    items.sort_by_key(|&item| std::cmp::Reverse(counts[item as usize]));
    let mut ranks = vec![u32::MAX; counts.len()];
    items
        .iter()
        .zip(0..)
        .for_each(|(&item, rank)| ranks[item as usize] = rank);
    (items, ranks)
}

impl Mine {
    /// No basket has an item twice, and `counts` says how many have each.
    pub fn new<'a>(baskets: impl Iterator<Item = &'a [u32]>, counts: &[u32], goal: Goal) -> Self {
        let (items, ranks) = ranked(counts, goal.min_count);
        let counts: Vec<_> = items.iter().map(|&item| counts[item as usize]).collect();
        let root = if items.len() <= 64 {
            let (mut rows, mut merged) = (MaskRows::default(), MaskRows::default());
            baskets.for_each(|basket| rows.push(mask_of(basket, &ranks), 1));
            merged.merge(&rows, !0, &mut Vec::new());
            Root::Masks(merged)
        } else {
            let mut root = Projection::default();
            root.ranks.extend(0..items.len() as u32);
            let (listed, mut count) =
                (counts.iter().map(|&count| count as usize).sum::<usize>(), 0);
            root.baskets.reserve(listed + baskets.size_hint().0 + 64);
            for basket in baskets {
                let start = root.baskets.len();
                extend_mapped(&mut root.baskets, basket, &ranks);
                sort(&mut root.baskets[start..]);
                root.baskets.push(items.len() as u32);
                count += 1;
            }
            if goal.kind == Kind::All && items.len() * count <= ITEMS_PER_DENSE_ITEM * listed {
                Root::Tree(PpcTree::new(
                    root.baskets.split(|&item| item == root.end_mark()),
                    items.len(),
                ))
            } else {
                root.index(count, &counts, goal.kind);
                Root::Lists(root)
            }
        };
        let ledger = Ledger::new(if goal.kind == Kind::Maximal {
            items.len()
        } else {
            0
        });
        Self {
            goal,
            items,
            counts,
            root,
            ledger,
            claimed: 0.into(),
            found: 0.into(),
            given: 0.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.ledger.bytes()
            + match &self.root {
                Root::Masks(rows) => rows.bytes(),
                Root::Tree(tree) => tree.bytes(),
                Root::Lists(lists) => lists.bytes(),
            }
    }

    /// An item whose subtree no thread has taken. The ledger needs the rarest first. Otherwise the commonest
    /// go first, whose subtrees are large if the baskets are sparse and small if they are dense.
    fn claim(&self) -> Option<u32> {
        let claimed = self.claimed.fetch_add(1, Relaxed);
        let from_rarest = self.items.len().checked_sub(claimed + 1)?;
        let is_sparse = matches!(self.root, Root::Lists(_)) && self.ledger.is_unused();
        Some(if is_sparse { claimed } else { from_rarest } as u32)
    }
}

/// A basket as a bit for each item whose number is under 64.
#[inline]
fn mask_of(basket: &[u32], numbers: &[u32]) -> u64 {
    basket.iter().fold(0, |mask, &item| {
        mask | 1_u64.unbounded_shl(numbers[item as usize])
    })
}

/// The searches that the others hand subtrees to.
#[derive(Default)]
struct Narrow {
    masks: MaskSearch<u64>,
    wide_masks: MaskSearch<u128>,
    columns: ColumnSearch,
}

/// One thread's search. Its itemsets hold ranks, in no order.
pub(crate) struct Search {
    mine: Arc<Mine>,
    /// The subtrees to search, unless they are claimed one by one.
    subtrees: Option<std::ops::Range<u32>>,
    trail: Trail,
    narrow: Narrow,
    lists: ListSearch,
    n_lists: NListSearch,
    expansion: Expansion,
    /// The item whose subtree is being searched, and by what.
    unrecorded: Option<(u32, Next)>,
    is_over: bool,
    /// About how many simple steps it has taken.
    pub work: usize,
}

impl Search {
    pub fn new(mine: Arc<Mine>, keeps_items: bool) -> Self {
        Self {
            trail: Trail::new(mine.goal, keeps_items),
            mine,
            subtrees: None,
            narrow: Narrow::default(),
            lists: ListSearch::default(),
            n_lists: NListSearch::default(),
            expansion: Expansion::default(),
            unrecorded: None,
            is_over: false,
            work: 0,
        }
    }

    pub fn of_subtrees(mine: Arc<Mine>, subtrees: std::ops::Range<u32>) -> Self {
        Self {
            subtrees: Some(subtrees),
            ..Self::new(mine, true)
        }
    }

    /// Works for a moment, and adds to `into` until it has `rows`. Returns whether there is more to come.
    pub fn advance(&mut self, into: &mut Itemsets, rows: usize) -> Result<bool, Error> {
        if self.trail.families.is_empty() {
            self.is_over = self.run();
            self.work += std::mem::take(&mut self.trail.work);
            let sizes = self
                .trail
                .families
                .iter()
                .map(|family| family.len(self.mine.goal.max_size));
            self.mine.found.fetch_add(
                sizes.fold(0, u64::saturating_add).min(MOST_ITEMSETS + 1),
                Relaxed,
            );
        }
        if self.mine.found.load(Relaxed) > MOST_ITEMSETS
            && self.mine.given.load(Relaxed) > 2 * ITEMSETS_ALWAYS_GIVEN
        {
            refuse!(
                TooLarge,
                "more than {MOST_ITEMSETS} itemsets are frequent; {FEWER_ITEMSETS}"
            );
        }
        let before = into.len();
        let is_drained = self.expansion.drain(&mut self.trail, into, rows);
        self.mine
            .given
            .fetch_add((into.len() - before) as u64, Relaxed);
        Ok(!(is_drained && self.is_over))
    }

    /// Returns whether the search is over.
    fn run(&mut self) -> bool {
        let Self {
            mine,
            trail,
            narrow,
            ..
        } = self;
        while narrow.masks.run(trail) && narrow.wide_masks.run(trail) && narrow.columns.run(trail) {
            match self.unrecorded.take() {
                Some((item, Next::Masks)) => mine.ledger.record(item, &mut narrow.masks),
                Some((item, Next::WideMasks)) => mine.ledger.record(item, &mut narrow.wide_masks),
                _ => {}
            }
            if trail.should_pause() {
                break;
            }
            let has_stepped = match &mine.root {
                Root::Masks(_) => false,
                Root::Tree(tree) => self.n_lists.step(tree, &mut narrow.masks, trail),
                Root::Lists(_) => self.lists.step(narrow, trail),
            };
            if has_stepped {
                continue;
            }
            let Some(item) = self
                .subtrees
                .as_mut()
                .map_or_else(|| mine.claim(), Iterator::next)
            else {
                return true;
            };
            trail.branch(Mark::default(), item);
            match &mine.root {
                Root::Masks(rows) => {
                    narrow.masks.load(0..mine.items.len() as u32);
                    narrow.masks.rows.select(rows, 1 << item);
                    narrow
                        .masks
                        .rows
                        .masks
                        .iter_mut()
                        .for_each(|mask| *mask &= !(1 << item));
                    mine.ledger
                        .start(item, item as usize, &mut narrow.masks, trail);
                    self.unrecorded = Some((item, Next::Masks));
                }
                Root::Tree(tree) => self.n_lists.start(tree, item, &mut narrow.masks, trail),
                Root::Lists(root) => {
                    self.unrecorded = Some((
                        item,
                        self.lists.start(root, item, &mine.ledger, narrow, trail),
                    ));
                }
            }
        }
        false
    }

    pub fn bytes(&self) -> usize {
        self.trail.bytes()
            + self.narrow.masks.bytes()
            + self.narrow.wide_masks.bytes()
            + self.narrow.columns.bytes()
            + self.lists.bytes()
            + self.n_lists.bytes()
    }
}
