//! Affinity, and Bhat and Haupt's Matching order.
//!
//! A statement needs one byte range for each run of neighbouring columns, so the order that puts the
//! most affinity between neighbours needs the fewest ranges.

use super::Workload;

/// For each pair of columns, how many accesses use both.
pub(super) type Affinity = Vec<Vec<f64>>;

pub(super) fn affinity(workload: &Workload) -> Affinity {
    let columns = workload.chunk_bytes.len();
    let mut affinity = vec![vec![0.0; columns]; columns];
    for pattern in &workload.patterns {
        let used: Vec<_> = pattern.columns().collect();
        for &a in &used {
            used.iter().for_each(|&b| affinity[a][b] += pattern.count);
        }
    }
    affinity
}

/// The place in `order` at which `column` adds the most affinity between neighbours, and how much.
/// Ties go to the leftmost.
pub(super) fn best_place(affinity: &Affinity, order: &[usize], column: usize) -> (usize, f64) {
    let between =
        |a: Option<&usize>, b: Option<&usize>| a.zip(b).map_or(0.0, |(&a, &b)| affinity[a][b]);
    let gains = (0..=order.len()).map(|place| {
        let (left, right) = (order[..place].last(), order.get(place));
        let gain = between(left, Some(&column)) + between(Some(&column), right);
        (place, gain - between(left, right))
    });
    gains.fold(
        (0, f64::MIN),
        |best, next| if next.1 > best.1 { next } else { best },
    )
}

/// Starts with the first column, then keeps placing whichever column gains the most.
pub(super) fn matching_order(affinity: &Affinity, mut unplaced: Vec<usize>) -> Vec<usize> {
    let mut order = Vec::new();
    while !unplaced.is_empty() {
        let choices = unplaced
            .iter()
            .map(|&column| best_place(affinity, &order, column));
        let best = (choices.enumerate())
            .reduce(|best, next| if next.1.1 > best.1.1 { next } else { best });
        let (index, (place, _)) = best.expect("a column is unplaced");
        order.insert(place, unplaced.remove(index));
    }
    order
}

#[cfg(test)]
mod tests {
    use super::super::cost::tests::{columns, scans};
    use super::*;

    fn neighbour_affinity(affinity: &Affinity, order: &str) -> f64 {
        (columns(order).windows(2))
            .map(|pair| affinity[pair[0]][pair[1]])
            .sum()
    }

    #[test]
    fn the_papers_example_reaches_the_papers_affinity() {
        let affinity = affinity(&scans(&["a", "bf", "cd", "f", "e"], 1.0));
        let diagonal: Vec<_> = (0..6).map(|column| affinity[column][column]).collect();
        assert_eq!(diagonal, [1.0, 1.0, 1.0, 1.0, 1.0, 2.0]);
        assert_eq!(neighbour_affinity(&affinity, "abcdef"), 1.0);
        assert_eq!(neighbour_affinity(&affinity, "dcfbae"), 2.0);
        assert_eq!(
            matching_order(&affinity, columns("abcdef")),
            columns("edcfba")
        );
        assert_eq!(neighbour_affinity(&affinity, "edcfba"), 2.0);
    }

    /// The paper's third statement also filters on `a`, which its matrix leaves out.
    #[test]
    fn the_corrected_example_reaches_the_maximum() {
        let affinity = affinity(&scans(&["a", "bf", "acd", "f", "e"], 1.0));
        assert_eq!(
            matching_order(&affinity, columns("abcdef")),
            columns("efbdca")
        );
        assert_eq!(neighbour_affinity(&affinity, "efbdca"), 3.0);
    }
}
