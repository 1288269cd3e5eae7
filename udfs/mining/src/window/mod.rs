//! Keeps a call's answer current while baskets come and go.
//!
//! The answer is always exact. It comes from the [`tree`] while that is cheaper than mining the window
//! afresh, which it is not for a slide that replaces much of the window, or on dense baskets.

mod contents;
mod intake;
mod tree;

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use self::contents::Contents;
use self::intake::{Intake, Moves, renumbered};
use self::tree::{Move, Tree};
use crate::counted::{Counted, Rules};
use crate::error::{FEWER_ITEMSETS, refuse, reserve};
use crate::input::{MOST_VALUES, Shape};
use crate::output::Legend;
use crate::question::{Goal, Kind, Question};
use crate::search::{Mine, Search, ranked};
use crate::sets::Itemsets;

/// The most itemsets in a window. Each slide goes through them all, while its writer waits.
const MOST_ITEMSETS: usize = 10_000_000;
/// A slide that moves more than one basket for this many in the window mines afresh.
const BASKETS_PER_MOVE: usize = 4;
/// How many times the steps of mining afresh the tree may take to be built, and then to slide.
const MOST_WORK: [usize; 2] = [32, 2];
/// The tree may always take this many steps, which are too few to notice.
const FREE_WORK: usize = 1 << 18;
/// A slide mines afresh on one thread if the last took fewer steps than this.
const WORK_FOR_THREADS: usize = 1 << 20;

/// Rows of an answer.
#[derive(Debug, Default)]
pub struct Rows {
    /// How many there are.
    pub len: usize,
    /// The columns that the window was asked for.
    pub columns: Vec<ArrayRef>,
}

/// The answer that was last given.
struct Shown {
    /// For rules, all the frequent itemsets.
    itemsets: Counted,
    legend: Legend,
}

/// The baskets of a sliding window and the answer about them. [`Mining::window`](crate::Mining::window)
/// makes one.
pub struct Window {
    question: Question,
    columns: Vec<usize>,
    threads: usize,
    memory: MemoryReservation,
    intake: Intake,
    contents: Contents,
    /// Items are ranked again after this many more arrivals, and those that are gone are forgotten.
    arrivals_until_ranking: usize,
    tree: Option<Tree>,
    /// Whether the tree has cost too much since the items were ranked.
    is_tree_costly: bool,
    /// The steps that mining afresh last took.
    fresh_work: usize,
    shown: Option<Shown>,
}

impl Window {
    pub(crate) fn new(
        question: Question,
        shape: Shape,
        columns: Vec<usize>,
        threads: usize,
        memory: MemoryReservation,
    ) -> Result<Self> {
        Ok(Self {
            question,
            columns,
            threads,
            memory,
            intake: Intake::new(shape)?,
            contents: Contents::default(),
            arrivals_until_ranking: 0,
            tree: None,
            is_tree_costly: false,
            fresh_work: 0,
            shown: None,
        })
    }

    /// Takes changes to the rows of the call's query: a weight says how many copies of a row came, or if it is
    /// negative, went. Returns the rows that left the answer and those that entered it; a row may be in both.
    /// After an error the window is unfit for use.
    pub fn slide(&mut self, columns: &[ArrayRef], weights: &[i64]) -> Result<[Rows; 2]> {
        let moves = self.intake.moves(columns, weights)?;
        if moves.weights.is_empty() {
            return Ok(Default::default());
        }
        let arrivals = moves
            .weights
            .iter()
            .map(|&weight| weight.max(0) as usize)
            .fold(0, usize::saturating_add);
        let arriving_items = moves
            .baskets
            .iter()
            .zip(&moves.weights)
            .map(|(basket, &weight)| basket.len().saturating_mul(weight.max(0) as usize));
        let arriving = arriving_items.fold(arrivals, usize::saturating_add);
        if arriving.saturating_add(self.contents.values()) > MOST_VALUES {
            refuse!(
                TooLarge,
                "a window holds at most {MOST_VALUES} baskets and items together"
            );
        }
        reserve(&self.memory, self.bytes() + 8 * arriving + 40 * arrivals)?;
        self.store(&moves)?;

        let is_ranked = arrivals >= self.arrivals_until_ranking
            || self.contents.departed() > 8 * self.contents.len();
        match is_ranked {
            true => self.rank()?,
            false => self.arrivals_until_ranking -= arrivals,
        }
        let goal = self.question.goal(self.contents.len() as u32);
        let itemsets = match self.slide_tree(&moves, goal, is_ranked) {
            Some(itemsets) => itemsets,
            None => self.mine_afresh(goal)?,
        };
        let frequent: Vec<_> = (0..self.contents.counts.len() as u32)
            .filter(|&item| self.contents.counts[item as usize] >= goal.min_count)
            .collect();
        let counts: Vec<_> = frequent
            .iter()
            .map(|&item| self.contents.counts[item as usize])
            .collect();
        let legend = Legend::new(
            &self.intake.reader.items.values_of(&frequent)?,
            &frequent,
            &counts,
            self.contents.len() as u32,
        )?;
        let after = Shown {
            itemsets: Counted::new(itemsets),
            legend,
        };
        let before = self.shown.replace(after);
        reserve(&self.memory, self.bytes())?;

        let after = self.shown.as_ref().expect("it was just set");
        let Some(before) = before else {
            return Ok([Rows::default(), self.rows(after, None)?]);
        };
        // A row whose count stays is the same row, unless it shows its support.
        let is_comparable = !is_ranked
            && (before.legend.baskets == after.legend.baskets || !self.columns.contains(&3));
        Ok([
            self.rows(&before, is_comparable.then_some(after))?,
            self.rows(after, is_comparable.then_some(&before))?,
        ])
    }

    fn store(&mut self, moves: &Moves) -> Result<()> {
        // Arrivals first, since a basket may come and go in one slide.
        let moved = || moves.baskets.iter().zip(&moves.weights);
        moved()
            .for_each(|(basket, &weight)| (0..weight).for_each(|_| self.contents.insert(basket)));
        match moved().all(|(basket, &weight)| (weight..0).all(|_| self.contents.remove(basket))) {
            true => Ok(()),
            false => internal_err!("a basket left the window that was not in it"),
        }
    }

    /// Numbers the items by falling count, which keeps the tree's nodes small.
    fn rank(&mut self) -> Result<()> {
        let numbers = self.intake.renumber(&ranked(&self.contents.counts, 1).0)?;
        let old = std::mem::take(&mut self.contents);
        renumbered(old.iter(), &numbers)
            .iter()
            .for_each(|basket| self.contents.insert(basket));
        (self.tree, self.is_tree_costly) = (None, false);
        self.arrivals_until_ranking = 4 * self.contents.len();
        Ok(())
    }

    /// `None` if the window should be mined afresh.
    fn slide_tree(&mut self, moves: &Moves, goal: Goal, is_ranked: bool) -> Option<Itemsets> {
        let moved = moves
            .weights
            .iter()
            .map(|weight| weight.unsigned_abs() as usize)
            .sum::<usize>();
        let tree = self.tree.take();
        if is_ranked || self.is_tree_costly || moved * BASKETS_PER_MOVE > self.contents.len() {
            return None;
        }
        let most_work = FREE_WORK + MOST_WORK[usize::from(tree.is_some())] * self.fresh_work;
        // Whether a set is closed or maximal shows in those with one more item.
        let mut tree = tree.unwrap_or_else(|| {
            Tree::new(
                goal.max_size
                    .saturating_add((goal.kind != Kind::All).into()),
            )
        });
        let moves: Vec<Move> = moves
            .baskets
            .iter()
            .zip(&moves.weights)
            .map(|(basket, &weight)| (basket, weight as i32))
            .collect();
        let all = tree
            .slide(&self.contents, &moves, goal.min_count, most_work)
            .ok()
            .filter(|all| all.len() <= MOST_ITEMSETS);
        self.is_tree_costly = all.is_none();
        let all = all?;
        self.tree = Some(tree);
        Some(if goal.kind == Kind::All {
            all
        } else {
            Counted::new(all).of_kind(goal.kind, goal.max_size)
        })
    }

    fn mine_afresh(&mut self, goal: Goal) -> Result<Itemsets> {
        let mine = Arc::new(Mine::new(self.contents.iter(), &self.contents.counts, goal));
        let found = std::sync::atomic::AtomicUsize::new(0);
        let search = |memory: MemoryReservation| {
            let (mut search, mut itemsets, mut has_more) =
                (Search::new(mine.clone(), true), Itemsets::default(), true);
            while has_more {
                let before = itemsets.len();
                has_more = search.advance(&mut itemsets, before + 8192)?;
                reserve(&memory, search.bytes() + itemsets.bytes())?;
                let new = itemsets.len() - before;
                if found.fetch_add(new, std::sync::atomic::Ordering::Relaxed) + new > MOST_ITEMSETS
                {
                    refuse!(
                        TooLarge,
                        "a continuous query keeps at most {MOST_ITEMSETS} itemsets; {FEWER_ITEMSETS}"
                    );
                }
            }
            Result::<_>::Ok((itemsets, search.work))
        };
        let setup_work = 8 * self
            .contents
            .counts
            .iter()
            .map(|&count| count as usize)
            .sum::<usize>();
        let threads = if self.fresh_work.max(setup_work) < WORK_FOR_THREADS {
            1
        } else {
            self.threads
        };
        let parts = std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads)
                .map(|_| self.memory.new_empty())
                .map(|memory| scope.spawn(|| search(memory)))
                .collect();
            let own = search(self.memory.new_empty());
            let others = others.into_iter().map(|other| {
                other
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            others.chain([own]).collect::<Result<Vec<_>>>()
        })?;
        self.fresh_work = setup_work + parts.iter().map(|(_, work)| work).sum::<usize>();
        let mut itemsets: Itemsets = parts
            .iter()
            .flat_map(|(itemsets, _)| itemsets.iter())
            .collect();
        itemsets
            .sets
            .items
            .iter_mut()
            .for_each(|item| *item = mine.items[*item as usize]);
        Ok(itemsets)
    }

    /// An answer's rows, less the itemsets that have the same count in another.
    fn rows(&self, shown: &Shown, other: Option<&Shown>) -> Result<Rows> {
        let all = shown.itemsets.itemsets.iter();
        if let Some(min_confidence) = self.question.min_confidence {
            let rules = Rules::of(all, min_confidence, |set| shown.itemsets.count_of(set));
            return Ok(Rows {
                len: rules.consequents.len(),
                columns: shown.legend.rules(rules, &self.columns)?,
            });
        }
        // If the count is not shown, only an itemset's coming or going is a change.
        let shows_count = self.columns.iter().any(|&column| column >= 2);
        let is_same = |set, count| {
            other
                .and_then(|other| other.itemsets.count_of(set))
                .is_some_and(|other| other == count || !shows_count)
        };
        let changed: Itemsets = all.filter(|&(set, count)| !is_same(set, count)).collect();
        Ok(Rows {
            len: changed.len(),
            columns: shown.legend.itemsets(changed, &self.columns)?,
        })
    }

    /// The tree is taken to be a few times the size of its itemsets.
    fn bytes(&self) -> usize {
        self.intake.bytes()
            + self.contents.bytes()
            + self
                .shown
                .as_ref()
                .map_or(0, |shown| 4 * shown.itemsets.bytes())
    }
}
