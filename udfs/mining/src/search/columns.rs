//! The search below an itemset that at most 64 baskets have: each item is one word, a bit a basket.

use multiversion::multiversion;

use super::trail::{Mark, Trail};
use crate::question::Kind;
use crate::sets::bytes_of;

#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub baskets: u64,
    pub item: u32,
}

/// A node's columns are `start..end`. Those before `tail_end` may still be added, and the rest are excluded:
/// the itemsets that have them belong to other branches.
#[derive(Clone, Copy)]
struct Level {
    start: usize,
    tail_end: usize,
    end: usize,
    mark: Mark,
}

#[derive(Default)]
pub(super) struct ColumnSearch {
    /// The columns of all levels, as a stack.
    columns: Vec<Column>,
    levels: Vec<Level>,
}

impl ColumnSearch {
    /// The columns are the tail and then the excluded items. All are frequent, and none is in every basket.
    /// The itemset itself is already dealt with.
    pub fn start(&mut self, columns: impl Iterator<Item = Column>, tail: usize, trail: &Trail) {
        self.columns.clear();
        self.columns.extend(columns);
        self.levels.push(Level {
            start: 0,
            tail_end: tail,
            end: self.columns.len(),
            mark: trail.mark(),
        });
    }

    /// Returns whether the search is over.
    #[inline]
    pub fn run(&mut self, trail: &mut Trail) -> bool {
        self.levels.is_empty() || run(self, trail)
    }

    /// Visits the child that adds the column at `level.tail_end`.
    #[inline(always)]
    fn visit(&mut self, level: Level, trail: &mut Trail) {
        let (Column { baskets, item }, goal) = (self.columns[level.tail_end], trail.goal);
        let count = baskets.count_ones();
        trail.branch(level.mark, item);
        trail.work += 16 + level.end - level.start;

        let room = 2 * level.end - level.start;
        if self.columns.len() < room {
            self.columns.resize(room, Column::default());
        }
        let (parent, child) = self.columns.split_at_mut(level.end);
        let excluded = &parent[level.tail_end + 1..];
        if goal.kind != Kind::All
            && excluded
                .iter()
                .any(|other| other.baskets & baskets == baskets)
        {
            return;
        }
        let (mut tail, mut with_whole_tail) = (0, baskets);
        for other in &parent[level.start..level.tail_end] {
            let both = other.baskets & baskets;
            if both == baskets {
                trail.implied.push(other.item);
                continue;
            }
            child[tail] = Column {
                baskets: both,
                item: other.item,
            };
            let is_frequent = both.count_ones() >= goal.min_count;
            with_whole_tail &= if is_frequent { both } else { !0 };
            tail += usize::from(is_frequent);
        }
        if goal.kind != Kind::Maximal {
            trail.report(count);
        } else if with_whole_tail.count_ones() >= goal.min_count {
            if excluded
                .iter()
                .all(|other| (other.baskets & with_whole_tail).count_ones() < goal.min_count)
            {
                trail
                    .implied
                    .extend(child[..tail].iter().map(|column| column.item));
                trail.report(with_whole_tail.count_ones());
            }
            return;
        }
        if tail == 0 || !trail.has_room() {
            return;
        }
        let mut end = tail;
        for other in excluded.iter().take_while(|_| goal.kind != Kind::All) {
            child[end] = Column {
                baskets: other.baskets & baskets,
                item: other.item,
            };
            end += usize::from(child[end].baskets.count_ones() >= goal.min_count);
        }
        self.levels.push(Level {
            start: level.end,
            tail_end: level.end + tail,
            end: level.end + end,
            mark: trail.mark(),
        });
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.columns)
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn run(search: &mut ColumnSearch, trail: &mut Trail) -> bool {
    while let Some(level) = search.levels.last_mut() {
        if level.tail_end == level.start {
            search.levels.pop();
        } else if trail.should_pause() {
            return false;
        } else {
            level.tail_end -= 1;
            let level = *level;
            search.visit(level, trail);
        }
    }
    true
}
