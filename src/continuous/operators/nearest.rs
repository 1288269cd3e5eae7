//! A join on `ST_KNN`. Only probes that a change comes near search again.

use itertools::Itertools;
use terrane_spatial::standing::{NearestTest, Neighbours};

use super::join::{changes_of, in_order};
use super::row_set::{Changes, Input, Record, RowSet};
use super::{KeyColumns, Operator};
use crate::Result;
use crate::continuous::delta::Delta;

pub(in crate::continuous) struct NearestJoin {
    inputs: [Input; 2],
    keys: [KeyColumns; 2],
    /// The side of the probes.
    side: usize,
    k: i64,
    index: Neighbours,
    probes: RowSet,
    rows: RowSet,
    /// For each probe's slot, the slots of its neighbours, and how many pairs each makes.
    pairs: Vec<Vec<(u32, i64)>>,
}

impl NearestJoin {
    pub fn new(inputs: [Input; 2], keys: [KeyColumns; 2], side: usize, test: &NearestTest) -> Self {
        let (probes, rows) = Default::default();
        Self {
            inputs,
            keys,
            side,
            k: test.k as i64,
            index: Neighbours::new(test),
            probes,
            rows,
            pairs: Vec::new(),
        }
    }
}

/// The changes to rows that have keys, those that go first, each with its slot if it has one.
fn located<'a>(changes: &'a Changes, rows: &RowSet) -> Vec<((Record<'a>, i64), Option<u32>)> {
    let mut changes = [-1, 1].map(|sign| changes.with_sign(sign)).concat();
    changes.retain(|(record, _)| record.key().is_some());
    let slots = rows.find(changes.iter().map(|change| change.0));
    changes.into_iter().zip(slots).collect()
}

impl Operator for NearestJoin {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let (side, mut touched, mut gone) = (self.side, Vec::new(), Vec::new());
        let [probes, rows] =
            [side, 1 - side].map(|side| changes_of(&mut self.inputs, &self.keys, side, tables));
        let (probes, rows) = (probes?, rows?);
        for ((record, weight), slot) in located(&rows, &self.rows) {
            let slot = self.rows.add(record, slot, weight);
            let (key, count) = (self.rows.key(slot), self.rows.count(slot));
            self.index.watchers(key, &mut touched);
            if count == 0 || count == weight {
                self.index.set(slot, key, count > 0);
            }
            gone.extend((count == 0).then_some(slot));
            if touched.len() > 4 * self.pairs.len() {
                touched = touched.into_iter().sorted_unstable().dedup().collect();
            }
        }
        for ((record, weight), slot) in located(&probes, &self.probes) {
            touched.push(self.probes.add(record, slot, weight));
        }

        let (touched, mut out) = (
            touched.into_iter().sorted_unstable().dedup().collect_vec(),
            Vec::new(),
        );
        self.pairs.resize(
            self.pairs
                .len()
                .max(touched.last().map_or(0, |&last| last as usize + 1)),
            Vec::new(),
        );
        for &probe in &touched {
            let (copies, mut wanted, mut pairs) = (self.probes.count(probe), self.k, Vec::new());
            self.index.unwatch(probe);
            if copies > 0 {
                for slot in self
                    .index
                    .watch(probe, self.probes.key(probe), &|slot| self.rows.key(slot))
                {
                    let taken = self.rows.count(slot).min(wanted);
                    pairs.extend((taken > 0).then_some((slot, taken * copies)));
                    wanted -= taken;
                }
            }
            let before = std::mem::replace(&mut self.pairs[probe as usize], pairs);
            out.extend(
                before
                    .into_iter()
                    .map(|(slot, count)| (probe, slot, -count)),
            );
            out.extend(
                self.pairs[probe as usize]
                    .iter()
                    .map(|&(slot, count)| (probe, slot, count)),
            );
        }

        let own = self.inputs[side].columns(out.iter().map(|pair| self.probes.record(pair.0)))?;
        let theirs =
            self.inputs[1 - side].columns(out.iter().map(|pair| self.rows.record(pair.1)))?;
        gone.into_iter().for_each(|slot| self.rows.release(slot));
        touched.into_iter().for_each(|probe| {
            if self.probes.count(probe) == 0 {
                self.probes.release(probe)
            }
        });
        Delta {
            columns: in_order(side, own, theirs),
            weights: out.iter().map(|pair| pair.2).collect(),
        }
        .consolidated()
    }
}
