//! The rows of one side of a join, each as one run of bytes: its key, then the columns that are read later.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, BinaryArray, BinaryBuilder, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use hashbrown::{DefaultHashBuilder, HashTable};
use itertools::Itertools;

use super::Node;
use crate::Result;
use crate::continuous::delta::{Codec, Delta, net, unread_column};

/// In place of a key's length: the row matches nothing.
const NO_KEY: u32 = u32::MAX;
const FOUND_AT_ONCE: usize = 64;

/// A row as it is kept.
#[derive(Clone, Copy)]
pub(super) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    #[inline]
    fn parts(self) -> (Option<&'a [u8]>, &'a [u8]) {
        let (length, rest) = self
            .0
            .split_first_chunk()
            .expect("a record starts with a length");
        match u32::from_le_bytes(*length) {
            NO_KEY => (None, rest),
            length => (Some(&rest[..length as usize]), &rest[length as usize..]),
        }
    }

    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        self.parts().0
    }
}

/// One input of a join, and which of its columns the join keeps.
pub(in crate::continuous) struct Input {
    pub(super) node: Node,
    types: Vec<DataType>,
    kept: Vec<usize>,
    codec: Codec,
}

/// A side's changes as records, without those that cancel.
pub(super) struct Changes {
    records: BinaryArray,
    /// Each with its weight.
    rows: Vec<(u32, i64)>,
}

impl Changes {
    /// Those that come, or those that go.
    pub fn with_sign(&self, sign: i64) -> Vec<(Record<'_>, i64)> {
        let rows = self
            .rows
            .iter()
            .filter(|(_, weight)| weight.signum() == sign);
        rows.map(|&(row, weight)| (Record(self.records.value(row as usize)), weight))
            .collect()
    }
}

impl Input {
    pub fn new(node: Node, types: Vec<DataType>, is_kept: &[bool]) -> Result<Self> {
        let kept = is_kept.iter().positions(|&kept| kept).collect_vec();
        Ok(Self {
            codec: Codec::new(kept.iter().map(|&place| types[place].clone()))?,
            node,
            types,
            kept,
        })
    }

    pub(super) fn width(&self) -> usize {
        self.types.len()
    }

    /// Rows that differ only in columns that are neither kept nor in the key cancel here.
    pub(super) fn changes(
        &self,
        delta: &Delta,
        keys: impl FnOnce() -> Result<BinaryArray>,
    ) -> Result<Changes> {
        if delta.is_empty() {
            return Ok(Changes {
                records: BinaryArray::new_null(0),
                rows: Vec::new(),
            });
        }
        let (keys, kept) = (
            keys()?,
            self.codec.encode(
                &self
                    .kept
                    .iter()
                    .map(|&place| delta.columns[place].clone())
                    .collect_vec(),
            )?,
        );
        let (mut records, mut record) = (
            BinaryBuilder::with_capacity(delta.len(), keys.value_data().len() + delta.len() * 24),
            Vec::new(),
        );
        for (row, key) in keys.iter().enumerate() {
            record.clear();
            record.extend_from_slice(&key.map_or(NO_KEY, |key| key.len() as u32).to_le_bytes());
            record.extend_from_slice(key.unwrap_or_default());
            record.extend_from_slice(kept.get(row));
            records.append_value(&record);
        }
        let records = records.finish();
        Ok(Changes {
            rows: net(
                (0..records.len()).map(|row| records.value(row)),
                &delta.weights,
            ),
            records,
        })
    }

    /// All the side's columns for these rows.
    pub(super) fn columns<'a>(
        &self,
        records: impl ExactSizeIterator<Item = Record<'a>>,
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = vec![unread_column(records.len()); self.width()];
        for (&place, column) in self
            .kept
            .iter()
            .zip(self.codec.decode(records.map(|record| record.parts().1))?)
        {
            columns[place] = column;
        }
        Ok(columns)
    }

    /// As [`Self::columns`], for rows that many pairs share.
    pub(super) fn repeated(
        &self,
        records: &[(Record, i64)],
        places: impl Iterator<Item = u32>,
    ) -> Result<Vec<ArrayRef>> {
        let (columns, places) = (
            self.columns(records.iter().map(|(record, _)| *record))?,
            UInt32Array::from_iter_values(places),
        );
        Ok(columns
            .iter()
            .map(|column| take(column, &places, None))
            .try_collect()?)
    }

    pub(super) fn nulls(&self, rows: usize) -> Vec<ArrayRef> {
        let column = |(place, data_type)| {
            if self.kept.contains(&place) {
                new_null_array(data_type, rows)
            } else {
                unread_column(rows)
            }
        };
        self.types.iter().enumerate().map(column).collect()
    }
}

#[derive(Default)]
struct Slot {
    bytes: Box<[u8]>,
    /// How many copies there are.
    count: i64,
}

/// Distinct records, each in a slot that is its own for as long as it is there.
#[derive(Default)]
pub(super) struct RowSet {
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// Slots, each with half of its record's hash, so that growing reads no record.
    by_record: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl RowSet {
    #[inline]
    pub fn record(&self, slot: u32) -> Record<'_> {
        Record(&self.slots[slot as usize].bytes)
    }

    /// Of a row that has one.
    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.record(slot).key().unwrap_or_default()
    }

    #[inline]
    pub fn count(&self, slot: u32) -> i64 {
        self.slots[slot as usize].count
    }

    /// The slot of each record that is there. In loops of their own, the waits for memory overlap.
    pub fn find<'a>(&self, records: impl Iterator<Item = Record<'a>>) -> Vec<Option<u32>> {
        let mut slots = Vec::new();
        for block in &records.chunks(FOUND_AT_ONCE) {
            let hashed = block
                .map(|Record(bytes)| (bytes, self.hasher.hash_one(bytes) as u32))
                .collect_vec();
            let alike = hashed.iter().filter_map(|&(_, hash)| {
                self.by_record
                    .find(spread(hash), |&(_, other)| other == hash)
            });
            let kept = alike
                .collect_vec()
                .into_iter()
                .map(|&(slot, _)| &*self.slots[slot as usize].bytes);
            std::hint::black_box(
                kept.fold(0, |sum, bytes| sum ^ bytes[0] ^ bytes[bytes.len() - 1]),
            );
            let slot = |(bytes, hash): (&[u8], u32)| {
                Some(
                    self.by_record
                        .find(spread(hash), |entry| {
                            entry.1 == hash && *self.slots[entry.0 as usize].bytes == *bytes
                        })?
                        .0,
                )
            };
            slots.extend(hashed.into_iter().map(slot));
        }
        slots
    }

    /// Changes a record's count, given what [`Self::find`] gave for it, and returns its slot. At a count
    /// of 0 it stays until it is released.
    pub fn add(&mut self, record: Record, slot: Option<u32>, weight: i64) -> u32 {
        let Some(slot) = slot else {
            return self.insert(record, weight);
        };
        let own = &mut self.slots[slot as usize];
        own.count += weight;
        if own.count == 0 {
            let hash = spread(self.hasher.hash_one(&*own.bytes) as u32);
            drop(
                self.by_record
                    .find_entry(hash, |&(other, _)| other == slot)
                    .map(|found| found.remove()),
            );
        }
        slot
    }

    fn insert(&mut self, Record(bytes): Record, count: i64) -> u32 {
        let (slot, hash) = (
            self.free.pop().unwrap_or(self.slots.len() as u32),
            self.hasher.hash_one(bytes) as u32,
        );
        self.slots
            .resize_with(self.slots.len().max(slot as usize + 1), Slot::default);
        self.slots[slot as usize] = Slot {
            bytes: bytes.into(),
            count,
        };
        self.by_record
            .insert_unique(spread(hash), (slot, hash), |&(_, hash)| spread(hash));
        slot
    }

    pub fn release(&mut self, slot: u32) {
        self.slots[slot as usize] = Slot::default();
        self.free.push(slot);
    }
}
