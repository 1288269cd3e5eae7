//! Moves categories between workers, to even out their work and to do without one that is lost.

use itertools::Itertools;

use super::{MOST, RtCluster, around, meet};

/// Balancing starts when a worker has this many times the mean load, and ends when none has more than the second.
const OVERLOADED: f32 = 1.12;
const EVEN: f32 = 1.04;
/// A category with more than this share of a worker's load is too large a thing to move.
const HOT_SHARE: f32 = 1.0 / 16.0;
/// Each takes a fusion too, which compares all pairs of categories.
const MOST_SPLITS: usize = 32;

impl RtCluster {
    /// The categories that the rectangle meets and that share a keyword with it, each with its worker.
    pub fn route(
        &self,
        rectangle: [f32; 4],
        keywords: &[u32],
    ) -> impl Iterator<Item = (usize, usize)> {
        // First the boxes, in a loop with no branch.
        let mut met = [false; MOST + 1];
        met.iter_mut()
            .zip(&self.rectangles)
            .for_each(|(is_met, &own)| *is_met = meet(own, rectangle));
        let shares = move |&place: &usize| {
            let mut keywords = keywords.iter().copied().map(Some).chain([None]);
            met[place]
                && keywords.any(|keyword| self.categories[place].counts.contains_key(&keyword))
        };
        (0..=MOST)
            .filter(shares)
            .map(|place| (place, self.categories[place].worker))
    }

    /// Counts work that a category has caused its worker.
    pub fn charge(&mut self, category: usize, work: f32) {
        self.categories[category].load += work;
    }

    /// The workers that may be given categories.
    pub fn live_workers(&self) -> Vec<usize> {
        self.is_live.iter().positions(|&is_live| is_live).collect()
    }

    /// Lets a worker be given categories again.
    pub fn enlist(&mut self, worker: usize) {
        self.is_live[worker] = true;
    }

    /// Deals a worker's categories to the others, if there are any.
    pub fn retire(&mut self, worker: usize) {
        self.is_live[worker] = false;
        let own = self
            .in_use()
            .filter(|&place| self.categories[place].worker == worker);
        self.deal(&mut own.collect_vec(), &self.live_workers());
    }

    /// The most load that a category should have.
    pub(super) fn largest_load(&self) -> f32 {
        let total: f32 = self.in_use().map(|place| self.categories[place].load).sum();
        total / self.live_workers().len().max(1) as f32 * HOT_SHARE
    }

    /// If the work charged since the last call was uneven, moves categories from the busiest workers: first those that
    /// have most in common with other workers' and least with their own, each to where it has most in common.
    pub fn balance(&mut self) {
        let (live, mut loads) = (self.live_workers(), vec![0.0; self.is_live.len()]);
        for place in self.in_use() {
            loads[self.categories[place].worker] += self.categories[place].load;
        }
        let mean = loads.iter().sum::<f32>() / live.len() as f32;
        if loads.iter().any(|&load| load > OVERLOADED * mean) {
            self.split_hot_categories();
            self.correlate();
            for &worker in live
                .iter()
                .sorted_by(|&&a, &&b| loads[b].total_cmp(&loads[a]))
            {
                while loads[worker] > EVEN * mean
                    && let Some((place, to)) = self.best_move(worker, |to, load| {
                        self.is_live[to] && loads[to] + load <= EVEN * mean
                    })
                {
                    let load = self.categories[place].load;
                    (loads[worker], loads[to]) = (loads[worker] - load, loads[to] + load);
                    self.assign(place, to);
                }
            }
        }
        self.categories
            .iter_mut()
            .for_each(|category| category.load = 0.0);
    }

    fn split_hot_categories(&mut self) {
        let largest = self.largest_load();
        for _ in 0..MOST_SPLITS {
            let load = |place: &usize| self.categories[*place].load;
            let hot = self
                .in_use()
                .filter(|place| load(place) > largest && self.sizes[*place] > 1.0);
            let Some(hottest) = hot.max_by(|a, b| load(a).total_cmp(&load(b))) else {
                return;
            };
            self.split(hottest);
            if self.occupied > MOST {
                self.fuse_on_its_worker();
            }
        }
    }

    /// A category of the worker, and another worker that `has_room` for its load.
    fn best_move(
        &self,
        worker: usize,
        has_room: impl Fn(usize, f32) -> bool,
    ) -> Option<(usize, usize)> {
        let own = self.in_use().filter(|&place| {
            self.categories[place].worker == worker && self.categories[place].load > 0.0
        });
        let moves = own.filter_map(|place| {
            // Its best neighbour on each worker, and not the paper's sum, which favours those with many categories.
            let mut ties = vec![0.0_f32; self.is_live.len()];
            for other in self.in_use().filter(|&other| other != place) {
                let tie = &mut ties[self.categories[other].worker];
                *tie = tie.max(self.correlations[place * (MOST + 1) + other]);
            }
            let others = (0..ties.len())
                .filter(|&to| to != worker && has_room(to, self.categories[place].load));
            let to = others.max_by(|&a, &b| ties[a].total_cmp(&ties[b]))?;
            Some((ties[to] - ties[worker], place, to))
        });
        moves
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, place, to)| (place, to))
    }

    pub(super) fn assign(&mut self, place: usize, worker: usize) {
        if std::mem::replace(&mut self.categories[place].worker, worker) != worker {
            self.moved.extend(&self.categories[place].members);
        }
        self.hulls[worker] = around(self.hulls[worker], self.rectangles[place]);
    }
}
