//! From a key to the one row that has it.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Result;

/// Integer keys index an array if they fill at least one in this many of its slots.
const SLOTS_PER_KEY: u64 = 8;
const NO_ROW: u32 = u32::MAX;

/// Its keys have no NULL, and a key with one finds nothing.
pub(super) enum Lookup {
    Dense {
        first: i64,
        rows: Vec<u32>,
    },
    Hashed {
        converter: RowConverter,
        keys: Rows,
        rows: HashTable<u32>,
        hasher: DefaultHashBuilder,
    },
}

pub(super) fn converter_of(keys: &[ArrayRef]) -> Result<RowConverter> {
    Ok(RowConverter::new(
        keys.iter()
            .map(|key| SortField::new(key.data_type().clone()))
            .collect(),
    )?)
}

impl Lookup {
    /// Gives a row whose key repeats, if there is one.
    pub fn new(keys: &[ArrayRef]) -> Result<std::result::Result<Self, usize>> {
        if let [key] = keys
            && key.data_type() == &DataType::Int64
            && let integers = key.as_primitive::<Int64Type>()
            && let Some((first, last)) = min(integers).zip(max(integers))
            && last.abs_diff(first) / SLOTS_PER_KEY < integers.len() as u64
        {
            let mut rows = vec![NO_ROW; last.abs_diff(first) as usize + 1];
            let mut numbered = integers.values().iter().zip(0..);
            let repeat = numbered.position(|(key, row)| {
                std::mem::replace(&mut rows[key.abs_diff(first) as usize], row) != NO_ROW
            });
            return Ok(repeat.map_or(Ok(Self::Dense { first, rows }), Err));
        }
        let (converter, hasher) = (converter_of(keys)?, DefaultHashBuilder::default());
        let keys = converter.convert_columns(keys)?;
        let mut rows = HashTable::with_capacity(keys.num_rows());
        let hash = |&row: &u32| hasher.hash_one(keys.row(row as usize).data());
        for (key, row) in keys.iter().zip(0..) {
            match rows.entry(hash(&row), |&other| keys.row(other as usize) == key, hash) {
                Entry::Occupied(_) => return Ok(Err(row as usize)),
                Entry::Vacant(vacant) => drop(vacant.insert(row)),
            }
        }
        Ok(Ok(Self::Hashed {
            converter,
            keys,
            rows,
            hasher,
        }))
    }

    /// The row of each key, or NULL.
    pub fn find(&self, wanted: &[ArrayRef]) -> Result<UInt32Array> {
        let mut found: Vec<_> = match self {
            Self::Dense { first, rows } => {
                let keys = wanted[0].as_primitive::<Int64Type>().values().iter();
                keys.map(|key| {
                    rows.get(key.wrapping_sub(*first) as usize)
                        .copied()
                        .unwrap_or(NO_ROW)
                })
                .collect()
            }
            Self::Hashed {
                converter,
                keys,
                rows,
                hasher,
            } => {
                let find = |key: arrow::row::Row| {
                    rows.find(hasher.hash_one(key.data()), |&row| {
                        keys.row(row as usize).data() == key.data()
                    })
                };
                converter
                    .convert_columns(wanted)?
                    .iter()
                    .map(|key| find(key).copied().unwrap_or(NO_ROW))
                    .collect()
            }
        };
        let is_found = NullBuffer::new(BooleanBuffer::collect_bool(found.len(), |row| {
            found[row] != NO_ROW
        }));
        found
            .iter_mut()
            .for_each(|row| *row = if *row == NO_ROW { 0 } else { *row });
        let is_found = NullBuffer::union(Some(&is_found), wanted[0].nulls());
        Ok(UInt32Array::new(
            found.into(),
            is_found.filter(|nulls| nulls.null_count() > 0),
        ))
    }
}
