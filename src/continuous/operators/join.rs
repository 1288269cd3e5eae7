//! A join of any type, with an index on each side.
//!
//! Rows leave both sides before any come. So the condition meets only pairs that existed before the commit
//! or exist after it, and cannot fail on one that never did.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use datafusion::common::JoinType;
use hashbrown::HashMap;
use itertools::Itertools;

use super::row_set::{Changes, Input, Record, RowSet};
use super::{Index, KeyColumns, Operator};
use crate::Result;
use crate::continuous::delta::{Delta, Expression, unread_column};

/// The rows that are searched for at once. Their candidates are in memory together.
const PROBES_AT_ONCE: usize = 1 << 15;

pub(in crate::continuous) struct Join {
    inputs: [Input; 2],
    keys: [KeyColumns; 2],
    index: Index,
    /// What the index does not test, over both sides' columns.
    rest: Option<Expression>,
    join_type: JoinType,
    rows: [RowSet; 2],
    /// For a side whose rows also come out alone, the partners of the row in each slot.
    partners: [Vec<i64>; 2],
}

/// One side's changes, with keys from expressions that see both sides' columns.
pub(super) fn changes_of(
    inputs: &mut [Input; 2],
    keys: &[KeyColumns; 2],
    side: usize,
    tables: &mut [Delta],
) -> Result<Changes> {
    let delta = inputs[side].node.step(tables)?;
    let others = vec![unread_column(delta.len()); inputs[1 - side].width()];
    let both = || Delta {
        columns: in_order(side, delta.columns.clone(), others),
        weights: delta.weights.clone(),
    };
    inputs[side].changes(&delta, || keys[side].keys(&both()))
}

pub(super) fn in_order(side: usize, own: Vec<ArrayRef>, other: Vec<ArrayRef>) -> Vec<ArrayRef> {
    if side == 0 {
        [own, other]
    } else {
        [other, own]
    }
    .concat()
}

impl Join {
    pub fn new(
        inputs: [Input; 2],
        keys: [KeyColumns; 2],
        index: Index,
        rest: Option<Expression>,
        join_type: JoinType,
    ) -> Self {
        Self {
            inputs,
            keys,
            index,
            rest,
            join_type,
            rows: Default::default(),
            partners: Default::default(),
        }
    }

    /// The type of the join if `side` were its left.
    fn seen_from(&self, side: usize) -> JoinType {
        if side == 0 {
            self.join_type
        } else {
            self.join_type.swap()
        }
    }

    /// Whether a side's rows come out alone, without a partner and with one.
    fn lone_rows(&self, side: usize) -> Option<[bool; 2]> {
        match self.seen_from(side) {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => Some([true, false]),
            JoinType::LeftSemi => Some([false, true]),
            JoinType::LeftMark => Some([true, true]),
            _ => None,
        }
    }

    /// `rows` have their weights, and whether they have a partner.
    fn lone(&self, side: usize, mut rows: Vec<(Record, i64, bool)>) -> Result<Delta> {
        let wanted = self.lone_rows(side).unwrap_or_default();
        rows.retain(|&(.., is_matched)| wanted[usize::from(is_matched)]);
        let mut columns = self.inputs[side].columns(rows.iter().map(|row| row.0))?;
        match self.seen_from(side) {
            JoinType::Left | JoinType::Full => {
                columns = in_order(side, columns, self.inputs[1 - side].nulls(rows.len()))
            }
            JoinType::LeftMark => columns.push(Arc::new(BooleanArray::from(
                rows.iter().map(|row| row.2).collect_vec(),
            ))),
            _ => {}
        }
        Ok(Delta {
            columns,
            weights: rows.iter().map(|row| row.1).collect(),
        })
    }

    fn apply(
        &mut self,
        side: usize,
        changes: &[(Record, i64)],
        out: &mut Vec<Delta>,
    ) -> Result<()> {
        let other = 1 - side;
        let (places, keys): (Vec<u32>, Vec<_>) = (0..)
            .zip(changes)
            .filter_map(|(place, (record, _))| Some((place, record.key()?)))
            .unzip();
        let records = places.iter().map(|&place| changes[place as usize].0);
        let slots = self.rows[side].find(records);
        let found = self.index.probe(side, &keys, &slots, &self.rows[other]);
        let mut pairs = found.clone();
        pairs
            .iter_mut()
            .for_each(|(own, _)| *own = places[*own as usize]);

        let wants_pairs = matches!(
            self.join_type,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
        );
        if !pairs.is_empty() && (wants_pairs || self.rest.is_some()) {
            let own = self.inputs[side].repeated(changes, pairs.iter().map(|pair| pair.0))?;
            let theirs = self.inputs[other]
                .columns(pairs.iter().map(|pair| self.rows[other].record(pair.1)))?;
            let weights = pairs
                .iter()
                .map(|&(own, slot)| changes[own as usize].1 * self.rows[other].count(slot));
            let mut joined = Delta {
                columns: in_order(side, own, theirs),
                weights: weights.collect(),
            };
            if let Some(rest) = &self.rest {
                let passes = joined.test(rest)?;
                (joined, pairs) = (
                    joined.filter(&passes)?,
                    passes
                        .values()
                        .set_indices()
                        .map(|pair| pairs[pair])
                        .collect(),
                );
            }
            out.extend(wants_pairs.then_some(joined));
        }

        if self.lone_rows(other).is_some() {
            let mut was_matched = HashMap::new();
            for &(own, slot) in &pairs {
                let partners = &mut self.partners[other][slot as usize];
                was_matched.entry(slot).or_insert(*partners > 0);
                *partners += changes[own as usize].1;
            }
            let flipped = was_matched
                .into_iter()
                .filter(|&(slot, was)| was != (self.partners[other][slot as usize] > 0));
            let rows = flipped.flat_map(|(slot, was)| {
                let (record, count) = (self.rows[other].record(slot), self.rows[other].count(slot));
                [(record, -count, was), (record, count, !was)]
            });
            out.push(self.lone(other, rows.collect())?);
        }
        let mut partners = vec![0; self.lone_rows(side).map_or(0, |_| changes.len())];
        if !partners.is_empty() {
            pairs
                .iter()
                .for_each(|&(own, slot)| partners[own as usize] += self.rows[other].count(slot));
            let rows = changes
                .iter()
                .zip(&partners)
                .map(|(&(record, weight), &partners)| (record, weight, partners > 0));
            out.push(self.lone(side, rows.collect())?);
        }
        let kept = places.iter().zip(slots).map(|(&place, slot)| {
            (
                changes[place as usize],
                slot,
                partners.get(place as usize).copied(),
            )
        });
        let slots = self.keep(side, kept);
        self.index.remember(side, &slots, &found);
        Ok(())
    }

    /// Notes the changes to rows that have keys, each with its slot if it has one, and its number of
    /// partners if those are counted. Returns the slots of the rows that remain.
    fn keep<'a>(
        &mut self,
        side: usize,
        changes: impl Iterator<Item = ((Record<'a>, i64), Option<u32>, Option<i64>)>,
    ) -> Vec<Option<u32>> {
        let mut remaining = Vec::new();
        let (rows, mut added, mut removed) = (&mut self.rows[side], Vec::new(), Vec::new());
        for ((record, weight), slot, partners) in changes {
            let slot = rows.add(record, slot, weight);
            remaining.push((rows.count(slot) != 0).then_some(slot));
            match rows.count(slot) {
                0 => removed.push(slot),
                count if count == weight => added.push(slot),
                _ => {}
            }
            if let (Some(partners), all) = (partners, &mut self.partners[side]) {
                all.resize(all.len().max(slot as usize + 1), 0);
                all[slot as usize] = partners;
            }
        }
        self.index.remove(side, &removed, rows);
        self.index.insert(side, &added, rows);
        removed.into_iter().for_each(|slot| rows.release(slot));
        remaining
    }
}

impl Operator for Join {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let mut changes_of = |side| changes_of(&mut self.inputs, &self.keys, side, tables);
        let (changes, first, mut out) = (
            [changes_of(0)?, changes_of(1)?],
            self.index.first_side(),
            Vec::new(),
        );
        for (side, sign) in [(1 - first, -1), (first, -1), (first, 1), (1 - first, 1)] {
            for changes in changes[side].with_sign(sign).chunks(PROBES_AT_ONCE) {
                self.apply(side, changes, &mut out)?;
            }
        }
        // A row that was alone only for a moment must reach no expression above.
        let out = Delta::concat(out)?;
        if self.join_type == JoinType::Inner {
            Ok(out)
        } else {
            out.consolidated()
        }
    }
}
