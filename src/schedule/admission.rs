//! Learns what statements cost, and tells whether one more can meet its deadline. Times are in seconds.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use itertools::Itertools;

const LEARNING_RATE: f64 = 0.2;
const FIRST_GUESS: f64 = 0.001;
/// An unknown statement is not expected to need more of its time than this, or it might never get to run.
const MOST_GUESSED_SHARE: f64 = 0.1;
/// A cancelled run shows that it needs at least this many times what it got.
const UNFINISHED_FACTOR: f64 = 1.5;
/// So that one bad run cannot bar a shape for ever.
const REFUSAL_FACTOR: f64 = 0.99;
/// The share of its estimate that a statement which has overrun it is still taken to need.
const LEAST_REMAINING_SHARE: f64 = 0.1;
const MOST_SHAPES: usize = 10_000;
const SHAPES_IN_MEDIAN: usize = 63;

/// The same for texts that differ only in their numbers and strings.
pub(crate) fn shape_of(sql: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    let outside_strings = sql.split('\'').step_by(2);
    let words =
        outside_strings.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words
        .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
        .for_each(|word| hasher.write(word.as_bytes()));
    // A list of rows costs by its length.
    hasher.write_u32(sql.len().leading_zeros() / 2);
    hasher.finish()
}

/// The processor time of each shape of statement.
#[derive(Default)]
pub(super) struct Costs(HashMap<u64, f64>);

impl Costs {
    pub fn expected(&self, shape: u64, time_allowed: f64) -> f64 {
        self.0.get(&shape).copied().unwrap_or_else(|| {
            let known = self
                .0
                .values()
                .take(SHAPES_IN_MEDIAN)
                .sorted_by(|a, b| a.total_cmp(b))
                .collect_vec();
            known
                .get(known.len() / 2)
                .map_or(FIRST_GUESS, |median| **median)
                .min(time_allowed * MOST_GUESSED_SHARE)
        })
    }

    pub fn learn(&mut self, shape: u64, used: f64, has_finished: bool) {
        if self.0.len() >= MOST_SHAPES {
            self.0.retain(|shape, _| shape % 2 == used.to_bits() % 2);
        }
        let cost = self.0.entry(shape).or_insert(used);
        *cost = match has_finished {
            true => *cost + LEARNING_RATE * (used - *cost),
            false => cost.max(UNFINISHED_FACTOR * used),
        };
    }

    pub fn note_refusal(&mut self, shape: u64) {
        self.0
            .entry(shape)
            .and_modify(|cost| *cost *= REFUSAL_FACTOR);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub time_left: f64,
    pub expected: f64,
    pub used: f64,
}

/// Whether the newcomer, and all that are due after it, would be on time if `capacity` cores worked in order of
/// deadline. `pending` is in that order.
pub(super) fn fits(newcomer: Demand, pending: impl Iterator<Item = Demand>, capacity: f64) -> bool {
    let (mut pending, mut work) = (
        pending.filter(|demand| demand.time_left > 0.0).peekable(),
        0.0,
    );
    pending.peek().is_none()
        || pending
            .merge_by([newcomer], |a, b| a.time_left <= b.time_left)
            .all(|demand| {
                work +=
                    (demand.expected - demand.used).max(LEAST_REMAINING_SHARE * demand.expected);
                demand.time_left < newcomer.time_left || work <= capacity * demand.time_left
            })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_may_make_neither_itself_nor_a_later_statement_late() {
        let demand = |time_left, expected| Demand {
            time_left,
            expected,
            used: 0.0,
        };
        let pending = [demand(1.0, 2.0), demand(10.0, 5.0)];
        let admits = |newcomer, capacity| fits(newcomer, pending.into_iter(), capacity);
        // That the first is late already is not the newcomer's doing.
        assert!(admits(demand(5.0, 3.0), 1.0));
        assert!(!admits(demand(4.0, 3.0), 1.0));
        assert!(!admits(demand(9.0, 4.0), 1.0));
        assert!(admits(demand(9.0, 4.0), 2.0));
        assert!(fits(demand(1.0, 50.0), [].into_iter(), 0.1));
    }

    #[test]
    fn costs_follow_what_was_measured() {
        let mut costs = Costs::default();
        (0..40).for_each(|run| costs.learn(1, if run < 5 { 0.5 } else { 0.01 }, true));
        assert!((costs.expected(1, 1.0) - 0.01).abs() < 0.001);
        costs.learn(1, 0.1, false);
        assert!(costs.expected(1, 1.0) > 0.149);
        assert_eq!(costs.expected(2, 0.02), 0.002);
    }
}
