//! The rows of a join's first side, found by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::{BooleanArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;

use super::intake::Kept;
use super::{JoinRules, NullKeys};
use crate::lazy::{Integers, LazyBatch, LazyColumn, is_integral};
use crate::operators::Formula;
use crate::operators::keys::{IntegerKeys, by_number, hashes};
use crate::table::{KeyPromise, KeySet};

/// Some rows' keys as integers. Those of other types are one hash, so rows that agree must still be compared.
pub(super) struct RowKeys {
    pub integers: Vec<Integers>,
    pub hashed: LazyBatch,
}

impl JoinRules {
    pub(super) fn keys_of(&self, side: usize, batch: &mut LazyBatch) -> Result<RowKeys> {
        RowKeys::new(Formula::evaluate_all(&self.keys[side], batch)?)
    }
}

impl RowKeys {
    fn new(keys: LazyBatch) -> Result<Self> {
        let (integral, columns): (Vec<_>, Vec<_>) = keys
            .columns
            .into_iter()
            .partition(|key| is_integral(key.data_type()));
        let (mut integers, mut hashed) = (
            integral.iter().map(LazyColumn::integers).collect_vec(),
            LazyBatch {
                rows: keys.rows,
                columns,
            },
        );
        if !hashed.columns.is_empty() {
            for place in 0..hashed.columns.len() {
                hashed.columns[place] = hashed.array(place)?.into();
            }
            let values = hashes(&hashed.columns, hashed.rows, 0)?
                .into_iter()
                .map(|hash| (hash >> 24) as i64);
            integers.push(Integers {
                values: values.collect(),
                nulls: None,
            });
        }
        Ok(Self { integers, hashed })
    }

    /// Marks the rows that have a NULL in any key.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let nulls = self.integers.iter().map(|key| key.nulls.clone()).chain(
            self.hashed
                .columns
                .iter()
                .map(|key| key.parts().0.logical_nulls()),
        );
        nulls
            .fold(None, |all, one| {
                NullBuffer::union(all.as_ref(), one.as_ref())
            })
            .filter(|nulls| nulls.null_count() > 0)
    }
}

pub(super) struct JoinTable {
    pub len: usize,
    /// If the second side's unmatched rows are kept, a row of NULLs comes after the `len` others.
    pub rows: LazyBatch,
    pub keys: IntegerKeys,
    pub hashed: LazyBatch,
    /// Where each key's rows start, and the rows. `None` if keys are unique: a key's number is then its row.
    pub lists: Option<(Vec<u32>, Vec<u32>)>,
    nulls: Option<NullBuffer>,
    /// Empty unless the result depends on which of its rows have matched.
    pub matched: Vec<AtomicBool>,
    pub has_met_row: AtomicBool,
    pub has_met_null: AtomicBool,
    /// The partitions that still read the second side.
    pub unfinished: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

pub(super) fn null_rows(schema: &Schema, rows: usize) -> LazyBatch {
    LazyBatch::of(
        rows,
        schema
            .fields()
            .iter()
            .map(|field| new_null_array(field.data_type(), rows)),
    )
}

pub(super) fn with_marks(mut batch: LazyBatch, marks: BooleanBuffer) -> LazyBatch {
    batch.columns.push(LazyColumn::from(
        Arc::new(BooleanArray::new(marks, None)) as Arc<_>
    ));
    batch
}

impl JoinTable {
    pub fn new(
        Kept { mut batches, bytes }: Kept,
        rules: &JoinRules,
        promises: &[(usize, KeyPromise)],
        memory: Arc<MemoryReservation>,
        partitions: usize,
    ) -> Result<Self> {
        use JoinType::*;
        let (len, is_padded) = (
            batches.iter().map(|batch| batch.rows).sum(),
            matches!(rules.kind, Right | Full),
        );
        if is_padded || batches.is_empty() {
            batches.push(null_rows(&rules.schemas[0], is_padded.into()));
        }
        let rows = LazyBatch::concatenated(batches)?;
        let keys = rules.keys_of(0, &mut rows.slice(0, len))?;
        let (
            nulls,
            RowKeys {
                mut integers,
                hashed,
            },
        ) = (keys.nulls(), keys);
        for (place, promise) in promises {
            let keys = KeySet::new(&integers[*place]);
            promise.send_replace(Some(
                memory
                    .try_grow(keys.bytes())
                    .is_ok()
                    .then(|| Arc::new(keys)),
            ));
        }

        let mut keys = IntegerKeys::new(integers.len());
        let numbers = keys.number(&mut integers, len)?;
        let lists = (keys.len() < len).then(|| by_number(numbers.iter().copied(), keys.len()));
        let tracked = if matches!(rules.kind, Left | Full | LeftSemi | LeftAnti | LeftMark) {
            len
        } else {
            0
        };
        let list_bytes = lists
            .as_ref()
            .map_or(0, |(starts, rows)| 4 * (starts.len() + rows.len()));
        let promised_bytes: usize = promises
            .iter()
            .filter_map(|(_, promise)| Some(promise.borrow().as_ref()?.as_ref()?.bytes()))
            .sum();
        let hashed_bytes: usize = hashed
            .columns
            .iter()
            .map(|key| terrane_store::array_bytes(key.parts().0))
            .sum();
        memory.resize(bytes + hashed_bytes + keys.bytes() + list_bytes + tracked + promised_bytes);
        Ok(Self {
            len,
            rows: rows.into_lasting(),
            keys,
            hashed,
            lists,
            nulls,
            matched: (0..tracked).map(|_| AtomicBool::new(false)).collect(),
            has_met_row: false.into(),
            has_met_null: false.into(),
            unfinished: partitions.into(),
            _memory: memory,
        })
    }

    pub fn mark(&self, row: u32) {
        // Writing only once keeps threads from taking the line from each other's caches.
        if !self.matched[row as usize].load(Relaxed) {
            self.matched[row as usize].store(true, Relaxed);
        }
    }

    /// What the first side adds to the result once all of the second has been read.
    pub fn rest(&self, rules: &JoinRules) -> Option<LazyBatch> {
        use JoinType::*;
        let matched =
            BooleanBuffer::collect_bool(self.matched.len(), |row| self.matched[row].load(Relaxed));
        let only = |rows: &BooleanBuffer| self.rows.picked(&rows.set_indices_u32().collect());
        let rest = match rules.kind {
            LeftMark => with_marks(self.rows.clone(), matched),
            LeftSemi => only(&matched),
            LeftAnti if rules.null_keys == NullKeys::Unknown && self.has_met_row.load(Relaxed) => {
                match &self.nulls {
                    _ if self.has_met_null.load(Relaxed) => return None,
                    Some(nulls) => only(&(&!&matched & nulls.inner())),
                    None => only(&!&matched),
                }
            }
            LeftAnti => only(&!&matched),
            Left | Full => {
                let mut rest = only(&!&matched);
                rest.columns.extend(
                    null_rows(&rules.schemas[1], 1)
                        .into_lasting()
                        .picked(&vec![0; rest.rows].into())
                        .columns,
                );
                rest
            }
            _ => return None,
        };
        Some(rules.shown(rest))
    }
}
