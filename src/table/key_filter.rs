//! The keys that one side of a join has, by which a scan on the other side drops rows before it gathers them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max, min, take_arrays};
use arrow::datatypes::{DataType, Int64Type};
use terrane_store::ChunkStatistics;
use tokio::sync::watch;

use crate::Result;

/// Keys in a range of up to this many have a bit each. Others are hashed, to this many bits a key.
const EXACT_BITS: u64 = 1 << 23;
const BITS_PER_HASHED_KEY: u64 = 16;
/// A filter is judged by so many rows, and set aside if it keeps over this share of them.
const TRIAL_ROWS: usize = 30_000;
const USELESS_SHARE: f64 = 0.8;

/// Whether a column of this type can be filtered by keys.
pub(crate) fn is_key_type(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Int32 | DataType::Int64 | DataType::Date32
    )
}

/// A set of integers that may claim some that it does not have.
#[derive(Debug)]
pub(crate) struct KeySet {
    least: i64,
    /// The greatest key less the least.
    span: u64,
    /// A key's bit is its distance from the least, times this, shifted right by that.
    multiplier: u64,
    shift: u32,
    words: Vec<u64>,
}

impl KeySet {
    /// The arrays are of `Int64`.
    pub fn new(keys: &[ArrayRef]) -> Self {
        let arrays = keys.iter().map(|keys| keys.as_primitive::<Int64Type>());
        let (least, most) = arrays
            .clone()
            .filter_map(min)
            .min()
            .zip(arrays.clone().filter_map(max).max())
            .unwrap_or_default();
        let hashed_bits = (arrays.clone().map(Array::len).sum::<usize>() as u64
            * BITS_PER_HASHED_KEY)
            .max(64)
            .next_power_of_two();
        let span = most.abs_diff(least);
        let (multiplier, shift, bits) = match span < EXACT_BITS.max(hashed_bits) {
            true => (1, 0, span + 1),
            false => (0x9e37_79b9_7f4a_7c15, 64 - hashed_bits.ilog2(), hashed_bits),
        };
        let mut set = Self {
            least,
            span,
            multiplier,
            shift,
            words: vec![0; bits.div_ceil(64) as usize],
        };
        for key in arrays.flatten().flatten() {
            let bit = set.bit_of(key.abs_diff(least));
            set.words[bit / 64] |= 1 << (bit % 64);
        }
        set
    }

    #[inline(always)]
    fn bit_of(&self, distance: u64) -> usize {
        (distance.wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    #[inline(always)]
    fn may_have(&self, key: i64) -> bool {
        let distance = key.wrapping_sub(self.least) as u64;
        let bit = self.bit_of(distance.min(self.span));
        (distance <= self.span) & (self.words[bit / 64] >> (bit % 64) & 1 == 1)
    }

    fn may_overlap(&self, (low, high): (i128, i128)) -> bool {
        let (low, high) = (
            (low - i128::from(self.least)).max(0),
            (high - i128::from(self.least)).min(self.span.into()),
        );
        low <= high
            && (self.multiplier != 1
                || self.words[low as usize / 64..=high as usize / 64]
                    .iter()
                    .any(|&word| word != 0))
    }

    /// Keeps the rows whose keys it may have; with no `rows` yet, it tests all. What a NULL hides is tested
    /// like a key, since the join drops such a row anyway.
    fn select<T: Copy + Into<i64>>(&self, keys: &[T], rows: Option<Vec<u32>>) -> Vec<u32> {
        let mut kept = 0;
        let mut rows = match rows {
            Some(mut rows) => {
                for place in 0..rows.len() {
                    rows[kept] = rows[place];
                    kept += usize::from(self.may_have(keys[rows[kept] as usize].into()));
                }
                rows
            }
            None => {
                let mut rows = vec![0; keys.len()];
                for (&key, row) in keys.iter().zip(0..) {
                    rows[kept] = row;
                    kept += usize::from(self.may_have(key.into()));
                }
                rows
            }
        };
        rows.truncate(kept);
        rows
    }

    pub fn bytes(&self) -> usize {
        8 * self.words.len()
    }
}

/// Set once the join has read its first side. It is `Some(None)` if the keys did not fit in memory.
pub(crate) type PromisedKeys = watch::Receiver<Option<Option<Arc<KeySet>>>>;

struct Tried {
    /// Of the column, among those of the scan.
    place: usize,
    keys: Arc<KeySet>,
    tested: usize,
    kept: usize,
}

impl Tried {
    fn share(&self) -> f64 {
        self.kept as f64 / self.tested.max(1) as f64
    }
}

/// One partition's filters, the one that has dropped most first.
pub(super) struct KeyFilters(Vec<Tried>);

impl KeyFilters {
    /// Waits for the keys. A join reads all of its first side before any of its second, so that holds nothing up.
    pub async fn new(promised: Vec<(usize, PromisedKeys)>) -> Self {
        let mut filters = Vec::new();
        for (place, mut promised) in promised {
            let keys = promised
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|keys| keys.clone().flatten());
            filters.extend(keys.map(|keys| Tried {
                place,
                keys,
                tested: 0,
                kept: 0,
            }));
        }
        Self(filters)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `statistics` takes the place of a column.
    pub fn may_match<'a>(&self, statistics: impl Fn(usize) -> Option<&'a ChunkStatistics>) -> bool {
        self.0.iter().all(|filter| {
            statistics(filter.place)
                .and_then(ChunkStatistics::integer_range)
                .is_none_or(|range| filter.keys.may_overlap(range))
        })
    }

    /// The live rows that pass.
    pub fn apply(
        &mut self,
        columns: Vec<ArrayRef>,
        live: Option<BooleanBuffer>,
    ) -> Result<Vec<ArrayRef>> {
        let mut rows = live.map(|live| live.set_indices_u32().collect::<Vec<_>>());
        for filter in &mut self.0 {
            // Rows often come in order of a key, so one that seems useless gets another try now and then.
            if filter.tested > TRIAL_ROWS && filter.share() > USELESS_SHARE {
                (filter.tested, filter.kept) = (
                    filter.tested - filter.tested / 16,
                    filter.kept - filter.kept / 16,
                );
                continue;
            }
            let keys = columns[filter.place].to_data();
            filter.tested += rows.as_ref().map_or(keys.len(), Vec::len);
            let kept = match keys.data_type() {
                DataType::Int64 => filter
                    .keys
                    .select(&keys.buffer::<i64>(0)[..keys.len()], rows),
                _ => filter
                    .keys
                    .select(&keys.buffer::<i32>(0)[..keys.len()], rows),
            };
            filter.kept += kept.len();
            rows = Some(kept);
        }
        self.0.sort_by(|a, b| a.share().total_cmp(&b.share()));
        Ok(match rows.filter(|rows| rows.len() < columns[0].len()) {
            Some(rows) if rows.is_empty() => {
                columns.iter().map(|column| column.slice(0, 0)).collect()
            }
            Some(rows) => take_arrays(&columns, &UInt32Array::from(rows), None)?,
            None => columns,
        })
    }
}
