//! Divides rows among several tables, so that equal keys meet in one.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use itertools::Itertools;

use crate::lazy::{LazyBatch, LazyColumn, is_integral};

const SAMPLED_ROWS: usize = 256;

/// A hash of each row, the same for rows that are equal in SQL.
pub(in crate::operators) fn hashes(
    columns: &[LazyColumn],
    rows: usize,
    seed: u64,
) -> Result<Vec<u64>> {
    let arrays: Vec<_> = columns
        .iter()
        .map(|column| Result::<_>::Ok(normalize_float_zero(&column.gathered()?)))
        .try_collect()?;
    let mut hashes = vec![0; rows];
    create_hashes(&arrays, &RandomState::with_seed(seed), &mut hashes)?;
    Ok(hashes)
}

/// Which of the first `keys` columns has most values in a sample. Integers, being cheaper, count double.
pub(super) fn most_varied(example: &LazyBatch, keys: usize) -> Result<usize> {
    let sample = example.picked(
        &(0..example.rows as u32)
            .step_by(example.rows.div_ceil(SAMPLED_ROWS).max(1))
            .collect(),
    );
    let merit = |column: &LazyColumn| {
        let values = hashes(std::slice::from_ref(column), sample.rows, 0)?
            .into_iter()
            .unique()
            .count();
        Result::<_>::Ok(
            values
                * if is_integral(column.data_type()) {
                    2
                } else {
                    1
                },
        )
    };
    let merits: Vec<_> = sample.columns[..keys].iter().map(merit).try_collect()?;
    Ok(merits.into_iter().position_max().unwrap_or(0))
}

/// Goes by one column of the key, which is cheaper than all and spreads as well if it has many values.
#[derive(Clone)]
pub(in crate::operators) struct Router {
    column: usize,
    routes: usize,
    rows_met: usize,
    /// A lasting array, and the route of each of its values.
    memo: Option<(ArrayRef, Vec<u16>)>,
}

impl Router {
    /// Chooses among the first `keys` columns of `example`, of which there must be one.
    pub fn new(example: &LazyBatch, keys: usize, routes: usize) -> Result<Self> {
        Ok(Self {
            column: most_varied(example, keys)?,
            rows_met: 0,
            routes: routes.min(u16::MAX.into()),
            memo: None,
        })
    }

    fn routes_of(&self, column: &LazyColumn) -> Result<Vec<u16>> {
        let route = |hash: u64| {
            (((hash.wrapping_mul(0xc2b2_ae3d_27d4_eb4f) >> 32) * self.routes as u64) >> 32) as u16
        };
        if !is_integral(column.data_type()) {
            return Ok(hashes(std::slice::from_ref(column), column.len(), 1)?
                .into_iter()
                .map(route)
                .collect());
        }
        let integers = column.integers();
        let mut routes = integers
            .values
            .iter()
            .map(|&value| route(value as u64))
            .collect_vec();
        integers
            .null_rows()
            .into_iter()
            .for_each(|row| routes[row] = 0);
        Ok(routes)
    }

    /// The rows for each route that has any.
    pub fn split(&mut self, batch: &LazyBatch) -> Result<Vec<(usize, LazyBatch)>> {
        let column = &batch.columns[self.column];
        // A lasting array is hashed whole once as many rows have been hashed one by one.
        self.rows_met += batch.rows;
        let is_known = |values: &ArrayRef| {
            self.memo
                .as_ref()
                .is_some_and(|(known, _)| Arc::ptr_eq(known, values))
        };
        let routes = match column.source() {
            Some((values, picks)) if is_known(values) || values.len() <= self.rows_met => {
                if !is_known(values) {
                    self.rows_met = 0;
                    self.memo = Some((values.clone(), self.routes_of(&values.clone().into())?));
                }
                let (_, memo) = self.memo.as_ref().expect("it was made");
                picks.iter().map(|&row| memo[row as usize]).collect()
            }
            _ => self.routes_of(column)?,
        };
        let numbers = routes.iter().map(|&route| route.into());
        Ok(super::divided(batch, numbers, self.routes))
    }
}
