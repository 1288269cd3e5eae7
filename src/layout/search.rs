//! Searches for the cheapest layout: order by Matching, cut the order exactly, then refine by moves.

use itertools::Itertools;

use super::cost::Pricer;
use super::matching::{affinity, matching_order};
use super::{Groups, Workload};

/// A layout is kept unless another is this much cheaper. Sizes and the window drift, and a steady
/// workload must leave the files alone.
const WORTH_CHANGING: f64 = 0.01;
/// Steps of pricing after which refining stops: about a third of a second. Only tables with hundreds
/// of columns, all used differently, come near it.
const WORK_LIMIT: u64 = 100_000_000;

/// Columns that move as one, because every statement treats them alike.
type Block = Vec<usize>;

/// The best layout found for `workload`, or `current` if that is nearly as good.
pub fn choose(workload: &Workload, current: &[Vec<usize>]) -> Groups {
    let mut search = Search(Pricer::new(workload));
    let mut blocks: Vec<Block> = Vec::new();
    for column in current.iter().flatten().copied().sorted() {
        match blocks
            .iter_mut()
            .find(|block| search.alike(block[0], column))
        {
            Some(block) => block.push(column),
            None => blocks.push(vec![column]),
        }
    }
    let (used, unused): (Vec<_>, Vec<_>) =
        (blocks.into_iter()).partition(|block| !search.0.users(block[0]).is_empty());
    let leaders = used.iter().map(|block| block[0]).collect();
    let order = matching_order(&affinity(workload), leaders).into_iter();
    let order = order.flat_map(|leader| used.iter().find(|block| block[0] == leader).cloned());
    let fresh = search.cut(order.chain(unused).collect());

    let adjusted = current.iter().map(|group| {
        let blocks = group.chunk_by(|&a, &b| search.alike(a, b));
        blocks.map(<[_]>::to_vec).collect()
    });
    let adjusted = adjusted.collect();
    let candidates = [search.refine(adjusted), search.refine(fresh)];
    // The first of equals, since it changes fewer files.
    let best =
        (candidates.into_iter()).min_by(|a, b| workload.cost(a).total_cmp(&workload.cost(b)));
    best.filter(|best| workload.cost(best) < workload.cost(current) * (1.0 - WORTH_CHANGING))
        .unwrap_or_else(|| current.to_vec())
}

struct Search<'a>(Pricer<'a>);

impl Search<'_> {
    fn alike(&self, a: usize, b: usize) -> bool {
        self.0.users(a) == self.0.users(b)
    }

    fn price(&mut self, group: &[Block]) -> f64 {
        self.0.price(&group.concat())
    }

    fn total(&mut self, groups: &[Vec<Block>]) -> f64 {
        groups.iter().map(|group| self.price(group)).sum()
    }

    /// The cheapest cuts of an order. Cost adds over files, so dynamic programming finds them exactly.
    fn cut(&mut self, mut order: Vec<Block>) -> Vec<Vec<Block>> {
        // For each length of prefix: its least cost, and where its last file starts.
        let mut best = vec![(f64::INFINITY, 0); order.len() + 1];
        best[0].0 = 0.0;
        for start in 0..order.len() {
            self.0.clear();
            for end in start + 1..=order.len() {
                order[end - 1]
                    .iter()
                    .for_each(|&column| self.0.push(column));
                let cost = best[start].0 + self.0.total();
                if cost < best[end].0 {
                    best[end] = (cost, start);
                }
            }
        }
        let mut groups = Vec::new();
        while !order.is_empty() {
            groups.push(order.split_off(best[order.len()].1));
        }
        groups.reverse();
        groups
    }

    fn refine(&mut self, mut groups: Vec<Vec<Block>>) -> Groups {
        self.0.work = 0;
        let mut cost = self.total(&groups);
        loop {
            for block in groups.concat() {
                if self.0.work < WORK_LIMIT {
                    self.move_to_best_place(&mut groups, block);
                }
            }
            groups = self.cut(groups.concat());
            let before = std::mem::replace(&mut cost, self.total(&groups));
            if cost > before - 1.0 {
                return groups.iter().map(|group| group.concat()).collect();
            }
        }
    }

    fn move_to_best_place(&mut self, groups: &mut Vec<Vec<Block>>, block: Block) {
        let found = groups.iter().enumerate().find_map(|(group, blocks)| {
            Some((group, blocks.iter().position(|other| *other == block)?))
        });
        let mut best = found.expect("the block is in a group");
        let with_it = self.price(&groups[best.0]);
        groups[best.0].remove(best.1);
        // A byte less, so that rounding moves nothing.
        let mut least = with_it - self.price(&groups[best.0]) - 1.0;
        groups.push(Vec::new());
        for (index, group) in groups.iter().enumerate() {
            let without = self.price(group);
            for place in 0..=group.len() {
                self.0.clear();
                let blocks = group[..place].iter().chain([&block]).chain(&group[place..]);
                blocks.flatten().for_each(|&column| self.0.push(column));
                let added = self.0.total() - without;
                if added < least {
                    (least, best) = (added, (index, place));
                }
            }
        }
        groups[best.0].insert(best.1, block);
        groups.retain(|group| !group.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::Pattern;
    use super::super::cost::tests::{MIB, groups, worked_example};
    use super::*;

    /// The best order of every subset, then the best partition into subsets.
    fn optimum(workload: &Workload) -> f64 {
        let (columns, mut pricer) = (workload.chunk_bytes.len(), Pricer::new(workload));
        let mut best = vec![0.0; 1 << columns];
        for set in 1..1usize << columns {
            let members = (0..columns).filter(|column| set >> column & 1 == 1);
            let orders = members.permutations(set.count_ones() as usize);
            let one_file = orders.map(|order| pricer.price(&order));
            let parts = (1..set).filter(|part| part & set == *part);
            let several = parts.map(|part| best[part] + best[set ^ part]);
            best[set] = one_file.chain(several).fold(f64::INFINITY, f64::min);
        }
        best[best.len() - 1]
    }

    #[test]
    fn finds_the_optimum_of_the_worked_example() {
        let workload = worked_example();
        assert_eq!(optimum(&workload) / MIB, 419.0);
        assert_eq!(
            workload.cost(&choose(&workload, &groups("abcdef"))) / MIB,
            419.0
        );
    }

    #[test]
    fn comes_near_the_optimum_and_then_stays_put() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..60 {
            let mut pattern = || {
                let (count, row_groups) = (random.random_range(1..30), random.random_range(1..=8));
                let reads = (0..6).filter(|_| random.random_bool(0.4)).collect_vec();
                Pattern {
                    writes: reads
                        .iter()
                        .copied()
                        .filter(|_| random.random_bool(0.1))
                        .collect(),
                    reads,
                    count: count.into(),
                    segments: count.into(),
                    row_groups: (count * row_groups).into(),
                    runs: count.into(),
                }
            };
            let workload = Workload {
                patterns: (0..5).map(|_| pattern()).collect(),
                chunk_bytes: (0..6)
                    .map(|_| random.random_range(0.02..1.5) * MIB)
                    .collect(),
                segments: 1.0,
                request_bytes: MIB,
            };
            let chosen = choose(&workload, &groups("abcdef"));
            assert_eq!(
                chosen.concat().into_iter().sorted().collect_vec(),
                [0, 1, 2, 3, 4, 5]
            );
            assert!(
                workload.cost(&chosen) <= optimum(&workload) * 1.05,
                "{workload:?}"
            );
            assert_eq!(choose(&workload, &chosen), chosen);
        }
    }
}
