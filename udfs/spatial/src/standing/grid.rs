//! A grid of boxes that takes additions and removals, and needs no bounds or training.
//!
//! A box is filed at the level whose cells are just wider than it, so it touches at most two cells along
//! each axis. Small boxes all go to the *floor* level, which the grid chooses from their density: looking a
//! cell up costs as much as scanning several entries. Levels are two apart for the same reason.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use itertools::{Itertools, iproduct};
use smallvec::SmallVec;

use crate::index::Bounds;

/// A grid with no more entries than this is one list.
const FEW: usize = 24;
/// The entries that should share a cell at the floor level.
const CROWD: f64 = 8.0;
const LEVELS: std::ops::Range<i32> = -60..130;

/// Rounded outwards. In the plane, the third axis is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub min: [f32; 3],
    pub max: [f32; 3],
}

impl Window {
    #[inline]
    pub fn around(bounds: Bounds<3>) -> Self {
        let down = |n: f64| {
            if f64::from(n as f32) > n {
                (n as f32).next_down()
            } else {
                n as f32
            }
        };
        Self {
            min: bounds.min.map(|n| down(n).max(f32::MIN)),
            max: bounds.max.map(|n| -down(-n).max(f32::MIN)),
        }
    }

    #[inline]
    fn meets(&self, other: &Self) -> bool {
        (0..3).fold(true, |all, i| {
            all & (self.min[i] <= other.max[i]) & (other.min[i] <= self.max[i])
        })
    }

    fn level(&self) -> i32 {
        let widest = (0..3)
            .map(|i| f64::from(self.max[i]) - f64::from(self.min[i]))
            .fold(0.0, f64::max);
        // The exponent, rounded up.
        ((widest.to_bits().saturating_sub(1) >> 52) as i32 - 1022).max(LEVELS.start)
    }

    #[inline]
    fn cells(&self, level: i32) -> impl Iterator<Item = Cell> + use<> {
        let ([x, y, z], [right, top, front]) =
            (cell_of(self.min, level).1, cell_of(self.max, level).1);
        iproduct!(z..=front, y..=top, x..=right).map(move |(z, y, x)| (level, [x, y, z]))
    }
}

type Cell = (i32, [i32; 3]);

#[inline]
fn cell_of(corner: [f32; 3], level: i32) -> Cell {
    let per_unit = f64::from_bits(((1023 - level) as u64) << 52);
    // Rounds down. `floor` is a call on processors without an instruction for it.
    let floor = |n: f64| (n as i32).saturating_sub(i32::from(f64::from(n as i32) > n));
    (level, corner.map(|n| floor(f64::from(n) * per_unit)))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub window: Window,
    /// One bit for each keyword, by its hash.
    pub signature: u32,
    pub slot: u32,
}

#[derive(Debug, Default)]
pub(super) struct Grid {
    /// All the entries, while there is no floor.
    few: Vec<Entry>,
    floor: Option<i32>,
    /// Those in use, each with its number of entries.
    levels: SmallVec<(i32, u32), 3>,
    cells: HashTable<(Cell, Vec<Entry>)>,
    hasher: DefaultHashBuilder,
    count: usize,
    /// How many more may be added before the floor is chosen again.
    patience: usize,
}

/// Brings into the cache the entries that lie at these windows' corners. A search waits for memory at
/// each step, while here the waits of many overlap.
pub(super) fn warm<'a>(searches: impl Iterator<Item = (&'a Grid, &'a Window)>) {
    // No loop branches on what it has just asked memory for.
    let (mut lists, mut lookups) = (Vec::new(), Vec::with_capacity(searches.size_hint().0 * 2));
    for (grid, window) in searches {
        lists.extend(grid.floor.is_none().then_some(&grid.few[..]));
        for &(level, _) in &grid.levels {
            lookups.push(
                grid.cells
                    .iter_hash(grid.hasher.hash_one(cell_of(window.min, level))),
            );
        }
    }
    let cells = lookups.iter_mut().filter_map(Iterator::next).collect_vec();
    lists.extend(cells.into_iter().map(|(_, entries)| &entries[..]));
    let mut sum = 0;
    for entries in lists {
        // Two to a line of the cache. The processor sees a longer run coming.
        entries
            .iter()
            .take(32)
            .step_by(2)
            .for_each(|entry| sum ^= entry.slot);
    }
    std::hint::black_box(sum);
}

impl Grid {
    pub fn len(&self) -> usize {
        self.count
    }

    /// A distance within which there are likely to be a few entries.
    pub fn spacing(&self) -> Option<f64> {
        self.floor.map(|floor| f64::from(floor).exp2())
    }

    pub fn insert(&mut self, entry: Entry) {
        self.count += 1;
        self.file(entry);
        self.patience = self.patience.saturating_sub(1);
        if self.patience == 0 && self.count > FEW {
            self.choose_floor();
        }
    }

    fn level_of(&self, window: &Window) -> Option<i32> {
        let floor = self.floor?;
        Some(floor + ((window.level() - floor).max(0) + 1) / 2 * 2)
    }

    fn file(&mut self, entry: Entry) {
        let Some(level) = self.level_of(&entry.window) else {
            return self.few.push(entry);
        };
        match self.levels.iter_mut().find(|(used, _)| *used == level) {
            Some((_, count)) => *count += 1,
            None => self.levels.push((level, 1)),
        }
        for cell in entry.window.cells(level) {
            let hash = |cell: &Cell| self.hasher.hash_one(cell);
            let found =
                self.cells
                    .entry(hash(&cell), |(own, _)| *own == cell, |(own, _)| hash(own));
            found.or_insert((cell, Vec::new())).get_mut().1.push(entry);
        }
    }

    /// The window must be the one that the slot was added with.
    pub fn remove(&mut self, window: &Window, slot: u32) {
        let remove = |entries: &mut Vec<Entry>| {
            let place = entries.iter().position(|entry| entry.slot == slot);
            entries.swap_remove(place.expect("it was filed here"));
            entries.is_empty()
        };
        self.count -= 1;
        let Some(level) = self.level_of(window) else {
            remove(&mut self.few);
            return;
        };
        self.levels.retain_mut(|(used, count)| {
            *count -= u32::from(*used == level);
            *count > 0
        });
        for cell in window.cells(level) {
            if let Ok(mut found) = self
                .cells
                .find_entry(self.hasher.hash_one(cell), |(own, _)| *own == cell)
                && remove(&mut found.get_mut().1)
            {
                found.remove();
            }
        }
    }

    #[inline]
    fn find(&self, cell: Cell) -> Option<&(Cell, Vec<Entry>)> {
        self.cells
            .find(self.hasher.hash_one(cell), |(own, _)| *own == cell)
    }

    /// Each entry once.
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let filed = self.cells.iter().flat_map(|&(cell, ref entries)| {
            entries
                .iter()
                .filter(move |entry| cell_of(entry.window.min, cell.0) == cell)
        });
        self.few.iter().chain(filed)
    }

    /// Takes the widest cells in which a typical entry has about [`CROWD`] others, judging by a sample.
    fn choose_floor(&mut self) {
        self.patience = self.count * 2;
        let share = (8.0 / (self.count as f64).sqrt()).min(1.0);
        let is_sampled = |entry: &&Entry| {
            f64::from(
                entry
                    .slot
                    .wrapping_mul(0x9E37_79B9)
                    .rotate_left(13)
                    .wrapping_mul(0x85EB_CA6B),
            ) <= share * f64::from(u32::MAX)
        };
        let sample = self
            .entries()
            .filter(is_sampled)
            .map(|entry| entry.window.min)
            .collect_vec();
        let crowding = |level: i32| {
            let cells = sample
                .iter()
                .map(|&corner| cell_of(corner, level))
                .sorted_unstable();
            let pairs: usize = cells
                .dedup_with_count()
                .map(|(count, _)| count * (count - 1))
                .sum();
            pairs as f64 / (share * share) / self.count as f64
        };
        // Entries in one place share a cell however small it is. Finer cells than these could not be numbered.
        let largest = sample
            .as_flattened()
            .iter()
            .fold(0f32, |most, n| most.max(n.abs()));
        let levels =
            ((largest.log2().max(-99.0) as i32 - 26).max(LEVELS.start)..LEVELS.end).collect_vec();
        let most = crowding(levels[0]) + CROWD;
        let floor = levels[levels.partition_point(|&level| crowding(level) <= most) - 1];
        if self.floor != Some(floor) {
            let entries = self.entries().copied().collect_vec();
            *self = Self {
                floor: Some(floor),
                count: self.count,
                patience: self.patience,
                ..Self::default()
            };
            entries.into_iter().for_each(|entry| self.file(entry));
        }
    }

    /// Visits once each entry that meets the window.
    #[inline]
    pub fn search(&self, window: &Window, mut visit: impl FnMut(&Entry)) {
        self.few
            .iter()
            .filter(|entry| entry.window.meets(window))
            .for_each(&mut visit);
        for &(level, _) in &self.levels {
            let (first, last) = (cell_of(window.min, level), cell_of(window.max, level));
            if first == last {
                let entries = self.find(first).map_or(&[][..], |(_, entries)| entries);
                entries
                    .iter()
                    .filter(|entry| entry.window.meets(window))
                    .for_each(&mut visit);
                continue;
            }
            // A pair belongs to the cell that has the lowest corner of what their boxes share.
            let mut scan = |(cell, entries): &(Cell, Vec<Entry>)| {
                let is_here = |entry: &Entry| {
                    cell_of(
                        std::array::from_fn(|i| entry.window.min[i].max(window.min[i])),
                        level,
                    ) == *cell
                };
                entries
                    .iter()
                    .filter(|entry| entry.window.meets(window) && is_here(entry))
                    .for_each(&mut visit);
            };
            let span = |axis: usize| f64::from(last.1[axis]) - f64::from(first.1[axis]) + 1.0;
            match span(0) * span(1) * span(2) > self.cells.len() as f64 {
                true => self
                    .cells
                    .iter()
                    .filter(|(cell, _)| cell.0 == level)
                    .for_each(&mut scan),
                false => window
                    .cells(level)
                    .filter_map(|cell| self.find(cell))
                    .for_each(&mut scan),
            }
        }
    }
}
