//! Numbers the distinct rows of some columns of a join's table by one of those columns, such as a customer's code,
//! for as long as that tells them apart. No value is copied: each number has a row of the table for its example.

use std::sync::Arc;

use arrow::array::{ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use datafusion::error::Result;
use itertools::Itertools;

use super::router::most_varied;
use super::{IntegerKeys, hashes};
use crate::lazy::{Integers, LazyBatch, Picks, is_integral};

pub(super) struct Examples {
    table: LazyBatch,
    comparators: Vec<DynComparator>,
    column: usize,
    hashes: IntegerKeys,
    rows: Vec<u32>,
}

impl Examples {
    /// `None` unless the batch is of such columns, with types that are equal only if they look it.
    pub fn new(batch: &LazyBatch) -> Option<Self> {
        let (arrays, _) = batch.common_source().filter(|(arrays, _)| {
            arrays
                .iter()
                .all(|array| array.data_type().is_string() || is_integral(array.data_type()))
        })?;
        Some(Self {
            comparators: arrays
                .iter()
                .map(|array| make_comparator(array, array, SortOptions::default()))
                .try_collect()
                .ok()?,
            column: most_varied(batch, arrays.len()).ok()?,
            table: LazyBatch::of(arrays[0].len(), arrays.into_iter().cloned()).into_lasting(),
            hashes: IntegerKeys::new(1),
            rows: Vec::new(),
        })
    }

    pub fn bytes(&self) -> usize {
        self.hashes.bytes() + 4 * self.rows.capacity()
    }

    /// `None` if the batch is of another table, or has rows that differ only in other columns. It is then of no
    /// more use, but for the examples that it had before.
    pub fn number(&mut self, batch: &LazyBatch) -> Result<Option<Vec<usize>>> {
        let is_own = |arrays: &[&ArrayRef]| {
            arrays
                .iter()
                .zip(&self.table.columns)
                .all(|(array, own)| Arc::ptr_eq(array, own.parts().0))
        };
        let Some((_, picks)) = batch.common_source().filter(|(arrays, _)| is_own(arrays)) else {
            return Ok(None);
        };
        let values = hashes(&batch.columns[self.column..=self.column], batch.rows, 0)?
            .into_iter()
            .map(|hash| hash as i64)
            .collect();
        let (numbers, known) = (
            self.hashes.number(
                &mut [Integers {
                    values,
                    nulls: None,
                }],
                batch.rows,
            )?,
            self.rows.len(),
        );
        for (&number, &row) in numbers.iter().zip(picks) {
            match self.rows.get(number as usize) {
                None => self.rows.push(row),
                Some(&example)
                    if self
                        .comparators
                        .iter()
                        .all(|compare| compare(example as usize, row as usize).is_eq()) => {}
                Some(_) => {
                    self.rows.truncate(known);
                    return Ok(None);
                }
            }
        }
        Ok(Some(
            numbers.into_iter().map(|number| number as usize).collect(),
        ))
    }

    /// The distinct rows, in order of number.
    pub fn into_batch(self) -> LazyBatch {
        self.table.picked(&Picks::from(self.rows))
    }
}
