//! The rows of a window in order: by partition, and within each by ORDER BY.

use std::ops::Range;

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use itertools::Itertools;

use crate::lazy::{LazyBatch, LazyColumn, Picks};
use crate::operators::keys::{Keys, by_number};

pub(super) struct Order {
    pub rows: Picks,
    /// Where each partition starts, and the end.
    starts: Vec<u32>,
    /// For each row in order, a number that is the same for its peers.
    pub keys: Vec<u64>,
}

/// Numbers in the order of the column's values, and how many bits they have, if it is of whole numbers.
pub(super) fn ordinals(column: &LazyColumn, options: SortOptions) -> Option<(Vec<u64>, u32)> {
    let integers = column.narrowed()?;
    let valid = |row: &usize| {
        integers
            .nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(*row))
    };
    let (least, most) = (0..integers.values.len())
        .filter(valid)
        .map(|row| integers.values[row])
        .minmax()
        .into_option()
        .unwrap_or_default();
    // One at each end is left for NULL.
    let last = most.abs_diff(least).checked_add(2)?;
    let ordinal = |value: &i64| {
        value
            .abs_diff(if options.descending { most } else { least })
            .wrapping_add(1)
    };
    let mut ordinals = integers.values.iter().map(ordinal).collect_vec();
    integers
        .null_rows()
        .into_iter()
        .for_each(|row| ordinals[row] = if options.nulls_first { 0 } else { last });
    Some((ordinals, u64::BITS - last.leading_zeros()))
}

fn packed(batch: &LazyBatch, options: &[SortOptions]) -> Option<Vec<u64>> {
    let (mut keys, mut used) = (vec![0_u64; batch.rows], 0);
    for (column, &options) in batch.columns.iter().zip(options) {
        let (ordinals, bits) = ordinals(column, options).filter(|(_, bits)| used + bits <= 64)?;
        keys.iter_mut()
            .zip(ordinals)
            .for_each(|(key, ordinal)| *key = key.unbounded_shl(bits) | ordinal);
        used += bits;
    }
    Some(keys)
}

impl Order {
    pub fn new(
        partition_by: &LazyBatch,
        order_by: &LazyBatch,
        options: &[SortOptions],
    ) -> Result<Self> {
        let (mut partitions, mut numbers) = (
            Keys::new(partition_by)?,
            Vec::with_capacity(partition_by.rows),
        );
        for batch in partition_by.clone().slices() {
            numbers.extend(partitions.number(&batch)?);
        }
        let (starts, rows) = by_number(numbers.into_iter(), partitions.len());
        let mut order = Self {
            rows: Vec::new().into(),
            starts,
            keys: Vec::new(),
        };
        (order.keys, order.rows) = match packed(order_by, options) {
            Some(keys) => order.sorted(&rows, |row| keys[row]),
            None => {
                let fields = order_by
                    .columns
                    .iter()
                    .zip(options)
                    .map(|(column, &options)| {
                        SortField::new_with_options(column.data_type().clone(), options)
                    });
                let arrays: Vec<_> = order_by
                    .columns
                    .iter()
                    .map(|column| Result::<_>::Ok(normalize_float_zero(&column.gathered()?)))
                    .try_collect()?;
                let keys = RowConverter::new(fields.collect())?.convert_columns(&arrays)?;
                order.sorted(&rows, |row| keys.row(row))
            }
        };
        Ok(order)
    }

    fn sorted<K: Ord + Copy>(&self, rows: &[u32], key: impl Fn(usize) -> K) -> (Vec<u64>, Picks) {
        let mut keyed = rows
            .iter()
            .map(|&row| (key(row as usize), row))
            .collect_vec();
        self.partitions()
            .for_each(|partition| keyed[partition].sort_unstable_by_key(|&(key, _)| key));
        let mut peers = 0;
        let keys = (0..keyed.len()).map(|place| {
            peers += u64::from(keyed[place.saturating_sub(1)].0 != keyed[place].0);
            peers
        });
        (keys.collect(), keyed.iter().map(|&(_, row)| row).collect())
    }

    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts
            .windows(2)
            .map(|ends| ends[0] as usize..ends[1] as usize)
    }
}
