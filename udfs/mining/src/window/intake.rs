//! From changes to the input's rows, to the baskets that came and went.

use arrow::array::ArrayRef;
use datafusion::error::Result;
use hashbrown::HashMap;

use crate::input::{NO_ITEM, Reader, Shape};
use crate::sets::{Sets, extend_mapped, sort};

/// Baskets, with their items in order, and how many copies of each came or, if negative, went.
#[derive(Default)]
pub(super) struct Moves {
    pub baskets: Sets,
    pub weights: Vec<i64>,
}

pub(super) struct Intake {
    shape: Shape,
    pub reader: Reader,
    /// If the input is pairs: for each basket, how many rows it has for each item, in order.
    rows: Vec<Vec<(u32, i64)>>,
    distinct_rows: usize,
}

fn items_of(rows: &[(u32, i64)]) -> impl Iterator<Item = u32> {
    rows.iter()
        .map(|&(item, _)| item)
        .filter(|&item| item != NO_ITEM)
}

impl Intake {
    pub fn new(shape: Shape) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(&shape)?,
            shape,
            rows: Vec::new(),
            distinct_rows: 0,
        })
    }

    pub fn moves(&mut self, columns: &[ArrayRef], weights: &[i64]) -> Result<Moves> {
        let (mut moves, mut basket) = (Moves::default(), Vec::new());
        if let [lists] = columns {
            self.reader.lists(lists, |row, items, _| {
                basket.extend(items.iter().filter(|&&item| item != NO_ITEM));
                basket.sort_unstable();
                basket.dedup();
                moves.baskets.push(basket.drain(..));
                moves.weights.push(weights[row]);
            })?;
            return Ok(moves);
        }
        let mut changes = HashMap::<u32, Vec<(u32, i64)>>::new();
        self.reader.pairs(columns, |row, key, item| {
            changes.entry(key).or_default().push((item, weights[row]))
        })?;
        self.rows.resize_with(
            self.reader.keys.as_ref().map_or(0, |keys| keys.len()),
            Vec::new,
        );
        for (key, mut changed) in changes {
            let before = &mut self.rows[key as usize];
            changed.extend(&*before);
            changed.sort_by_key(|&(item, _)| item);
            let sums = changed
                .chunk_by(|a, b| a.0 == b.0)
                .map(|same| (same[0].0, same.iter().map(|(_, weight)| weight).sum()));
            let after: Vec<_> = sums.filter(|&(_, rows)| rows != 0).collect();
            if before.is_empty() != after.is_empty() || !items_of(before).eq(items_of(&after)) {
                for (rows, weight) in [(&*before, -1), (&after, 1)]
                    .into_iter()
                    .filter(|(rows, _)| !rows.is_empty())
                {
                    moves.baskets.push(items_of(rows));
                    moves.weights.push(weight);
                }
            }
            self.distinct_rows = self.distinct_rows + after.len() - before.len();
            *before = after;
        }
        Ok(moves)
    }

    /// Forgets all items but these, numbers them in this order, and forgets the baskets that are gone.
    /// Returns the new number of each old one.
    pub fn renumber(&mut self, items: &[u32]) -> Result<Vec<u32>> {
        let mut old = std::mem::replace(&mut self.reader, Reader::new(&self.shape)?);
        let mut numbers = vec![NO_ITEM; old.items.len()];
        for (&item, number) in items
            .iter()
            .zip(self.reader.items.number(&old.items.values_of(items)?)?)
        {
            numbers[item as usize] = number as u32;
        }
        if let (Some(old_keys), Some(keys)) = (&mut old.keys, &mut self.reader.keys) {
            let live: Vec<_> = (0..self.rows.len() as u32)
                .filter(|&key| !self.rows[key as usize].is_empty())
                .collect();
            let mut rows = vec![Vec::new(); live.len()];
            for (&old_key, key) in live.iter().zip(keys.number(&old_keys.values_of(&live)?)?) {
                rows[key] = std::mem::take(&mut self.rows[old_key as usize]);
                rows[key].iter_mut().for_each(|(item, _)| {
                    *item = numbers.get(*item as usize).copied().unwrap_or(NO_ITEM)
                });
                rows[key].sort_unstable();
            }
            self.rows = rows;
        }
        Ok(numbers)
    }

    pub fn bytes(&self) -> usize {
        self.reader.bytes() + 24 * (self.rows.capacity() + self.distinct_rows)
    }
}

/// Gives baskets their items' new numbers.
pub(super) fn renumbered<'a>(baskets: impl Iterator<Item = &'a [u32]>, numbers: &[u32]) -> Sets {
    let mut sets = Sets::default();
    for basket in baskets {
        extend_mapped(&mut sets.items, basket, numbers);
        sort(sets.open());
        sets.close();
    }
    sets
}
