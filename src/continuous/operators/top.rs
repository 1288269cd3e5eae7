//! `ORDER BY … LIMIT`, which with `<->` is the nearest neighbours of one place.

use std::collections::BTreeMap;

use super::{Node, Operator};
use crate::Result;
use crate::continuous::delta::{Codec, Delta, Expression, net};

/// Keeps all its input in order, since any row may be next when one of the first leaves.
pub(in crate::continuous) struct Top {
    input: Node,
    keys: Vec<Expression>,
    /// Of the keys, then the row.
    codec: Codec,
    skip: i64,
    fetch: i64,
    counts: BTreeMap<Box<[u8]>, i64>,
    shown: Vec<(Box<[u8]>, i64)>,
}

impl Top {
    pub fn new(
        input: Node,
        keys: Vec<Expression>,
        codec: Codec,
        [skip, fetch]: [usize; 2],
    ) -> Self {
        let [skip, fetch] = [skip, fetch].map(|count| count.min(1 << 60) as i64);
        Self {
            input,
            keys,
            codec,
            skip,
            fetch,
            counts: BTreeMap::new(),
            shown: Vec::new(),
        }
    }
}

/// Changes how often a map has a value.
pub(super) fn tally(counts: &mut BTreeMap<Box<[u8]>, i64>, value: &[u8], weight: i64) {
    match counts.get_mut(value) {
        Some(count) if *count + weight == 0 => drop(counts.remove(value)),
        Some(count) => *count += weight,
        None => drop(counts.insert(value.into(), weight)),
    }
}

impl Operator for Top {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let input = self.input.step(tables)?;
        if input.is_empty() {
            return Ok(Delta::default());
        }
        let rows = self
            .codec
            .encode(&[input.evaluate_keys(&self.keys)?, input.columns].concat())?;
        for (row, &weight) in input.weights.iter().enumerate() {
            tally(&mut self.counts, rows.get(row), weight);
        }
        let (mut passed, end) = (0, self.skip + self.fetch);
        let first = self.counts.iter().map_while(|(row, count)| {
            let start = std::mem::replace(&mut passed, 0);
            passed = start + count;
            (start < end).then(|| (row, passed.min(end) - start.max(self.skip)))
        });
        let shown = first
            .filter(|&(_, count)| count > 0)
            .map(|(row, count)| (row.clone(), count))
            .collect();
        let before = std::mem::replace(&mut self.shown, shown);
        let both = before
            .iter()
            .map(|(row, count)| (&**row, -count))
            .chain(self.shown.iter().map(|(row, count)| (&**row, *count)));
        let (rows, weights): (Vec<_>, Vec<_>) = both.unzip();
        let (places, weights): (Vec<_>, _) =
            net(rows.iter().copied(), &weights).into_iter().unzip();
        let mut columns = self
            .codec
            .decode(places.into_iter().map(|place| rows[place as usize]))?;
        Ok(Delta {
            columns: columns.split_off(self.keys.len()),
            weights,
        })
    }
}
