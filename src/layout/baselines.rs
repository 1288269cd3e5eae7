//! Two published methods, which the benchmarks compare with. No table's layout comes from them.

use itertools::Itertools;

use super::matching::{affinity, best_place, matching_order};
use super::{Groups, Pattern, Workload};

/// The weight of an interfered access. The paper says only that it is above 1.
const INTERFERENCE: f64 = 2.0;

/// VPA-RTSBD as published: the Matching order, with the one cut that best balances the load of the two
/// sides. A statement across the cut counts on neither, so this can part columns that are read together.
pub fn paper_split(workload: &Workload) -> Groups {
    let columns = (0..workload.chunk_bytes.len()).collect();
    let mut order = matching_order(&affinity(workload), columns);
    match imbalances(workload, &order)
        .into_iter()
        .position_min_by(f64::total_cmp)
    {
        Some(cut) => {
            let right = order.split_off(cut + 1);
            vec![order, right]
        }
        None => vec![order],
    }
}

/// The paper's cost of each cut of `order`.
fn imbalances(workload: &Workload, order: &[usize]) -> Vec<f64> {
    let load = |side: &[usize]| {
        let patterns = workload.patterns.iter();
        let within = patterns
            .clone()
            .filter(|p| p.columns().all(|c| side.contains(&c)));
        let costs = within.map(|pattern| {
            let interferes = |other: &&Pattern| {
                other.columns().any(|column| side.contains(&column))
                    && !other
                        .columns()
                        .any(|column| pattern.columns().contains(&column))
            };
            let interfered: f64 = patterns.clone().filter(interferes).map(|p| p.count).sum();
            pattern.count + INTERFERENCE * interfered
        });
        side.len() as f64 * costs.sum::<f64>()
    };
    let cuts = (1..order.len()).map(|cut| order.split_at(cut));
    cuts.map(|(left, right)| (load(left) - load(right)).abs())
        .collect()
}

/// Jindal and Dittrich's O2P, given terrane's cost: place columns one at a time by bond energy, then
/// add the best cut for as long as one helps.
pub fn o2p(workload: &Workload) -> Groups {
    let affinity = affinity(workload);
    let bond = |a: &Vec<f64>, b: &Vec<f64>| a.iter().zip(b).map(|(a, b)| a * b).sum();
    let bonds = affinity
        .iter()
        .map(|a| affinity.iter().map(|b| bond(a, b)).collect());
    let bonds = bonds.collect_vec();
    let mut order = Vec::new();
    for column in 0..affinity.len() {
        order.insert(best_place(&bonds, &order, column).0, column);
    }

    let mut groups = vec![order];
    loop {
        let cuts = (0..groups.len()).flat_map(|g| (1..groups[g].len()).map(move |at| (g, at)));
        let candidates = cuts.map(|(group, at)| {
            let mut candidate = groups.clone();
            let right = candidate[group].split_off(at);
            candidate.insert(group + 1, right);
            (workload.cost(&candidate), candidate)
        });
        match candidates.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((cost, better)) if cost < workload.cost(&groups) => groups = better,
            _ => return groups,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::cost::tests::{MIB, columns, groups, scans, worked_example};
    use super::*;

    #[test]
    fn the_papers_cuts_cost_what_the_paper_works_out() {
        let published = scans(&["a", "bf", "cd", "f", "e"], 1.0);
        assert_eq!(
            imbalances(&published, &columns("dcfbae")),
            [160.0, 94.0, 6.0, 32.0, 119.0]
        );
        let corrected = scans(&["a", "bf", "acd", "f", "e"], 1.0);
        assert_eq!(
            imbalances(&corrected, &columns("efbdca")),
            [99.0, 8.0, 27.0, 66.0, 84.0]
        );
        assert_eq!(paper_split(&corrected), groups("ef|bdca"));
    }

    #[test]
    fn o2p_lands_between_one_file_and_the_optimum() {
        let workload = worked_example();
        assert!((419.0..699.0).contains(&(workload.cost(&o2p(&workload)) / MIB)));
    }
}
