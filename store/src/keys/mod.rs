//! Primary keys: their comparable form, the index from key to row, and the rule for new rows.

mod admit;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;
use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

pub use self::admit::OnConflict;
pub(crate) use self::admit::{Admission, Undo};
use crate::{ColumnId, Definition, Piece, Result, RowAddress, Segment, Table, TableReader};

/// A column of keys. One integer is its own key; anything else takes Arrow's row form.
pub(crate) enum Keys {
    Integers(ScalarBuffer<i64>),
    Bytes(Rows),
}

impl Keys {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        if let [column] = columns
            && column.data_type().is_signed_integer()
        {
            let integers = cast(column, &DataType::Int64)?;
            let values = integers.as_primitive::<Int64Type>().values();
            return Ok(Self::Integers(values.clone()));
        }
        let columns: Vec<_> = columns.iter().map(canonical).try_collect()?;
        let fields = columns
            .iter()
            .map(|c| SortField::new(c.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
        Ok(Self::Bytes(rows))
    }
}

/// Gives floats that SQL calls equal the same bits: both zeros, and all NaNs.
fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_floating() {
        return Ok(column.clone());
    }
    let floats = cast(column, &DataType::Float64)?;
    let canonical = |value: f64| {
        if value.is_nan() {
            f64::NAN
        } else {
            value + 0.0
        }
    };
    let floats = floats.as_primitive::<Float64Type>();
    Ok(std::sync::Arc::new(
        floats.unary::<_, Float64Type>(canonical),
    ))
}

/// The last row that was given a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub address: RowAddress,
    pub time: i64,
}

impl Entry {
    /// In no segment, and so never live.
    pub const VACANT: Self = Self {
        address: RowAddress(u64::MAX),
        time: i64::MIN,
    };
}

/// A hash table from key to row. Deleting a row leaves its entry, so a delete needs no key: an entry
/// counts only while the table has a live row at its address.
#[derive(Debug, Default)]
pub(crate) struct KeyIndex {
    integers: HashMap<i64, Entry>,
    bytes: HashMap<SmallVec<u8, 24>, Entry>,
}

impl KeyIndex {
    /// About what a key takes, in a hash table that is half to seven eighths full.
    pub const BYTES_PER_KEY: usize = 48;

    pub fn len(&self) -> usize {
        self.integers.len() + self.bytes.len()
    }

    pub fn get(&self, keys: &Keys, row: usize) -> Option<Entry> {
        match keys {
            Keys::Integers(keys) => self.integers.get(&keys[row]),
            Keys::Bytes(keys) => self.bytes.get(keys.row(row).data()),
        }
        .copied()
    }

    /// Brings the entries of some keys into the processor's cache. These lookups depend on nothing, so
    /// their misses overlap, which those of a loop that decides about each row cannot.
    pub fn warm(&self, keys: &Keys, rows: std::ops::Range<usize>) {
        if let Keys::Integers(keys) = keys {
            let entries = keys[rows].iter().filter_map(|key| self.integers.get(key));
            std::hint::black_box(entries.fold(0, |all, entry| all ^ entry.time));
        }
    }

    /// The key's entry, made vacant if it had none.
    #[inline]
    pub fn slot(&mut self, keys: &Keys, row: usize) -> &mut Entry {
        match keys {
            Keys::Integers(keys) => self.integers.entry(keys[row]).or_insert(Entry::VACANT),
            Keys::Bytes(keys) => (self.bytes)
                .entry(SmallVec::from(keys.row(row).data()))
                .or_insert(Entry::VACANT),
        }
    }

    /// Points each live row's key at that row.
    pub fn absorb(&mut self, rows: &KeyedRows) {
        let Some(keys) = &rows.keys else { return };
        for row in rows.live_rows() {
            *self.slot(keys, row) = rows.entry(row);
        }
    }

    /// Drops the entries of deleted rows.
    pub fn sweep(&mut self, table: &Table) {
        let live = table.liveness();
        (self.integers).retain(|_, entry| live.contains(entry.address));
        self.bytes.retain(|_, entry| live.contains(entry.address));
        self.integers.shrink_to(self.integers.len() * 2);
        self.bytes.shrink_to(self.bytes.len() * 2);
    }
}

/// The keys and event times of a piece: all that it takes to admit or index its rows.
pub(crate) struct KeyedRows {
    /// Its columns are the key's.
    pub piece: Piece,
    pub keys: Option<Keys>,
    times: Option<ScalarBuffer<i64>>,
}

impl KeyedRows {
    /// The columns that [`Self::new`] needs.
    pub fn columns(definition: &Definition) -> Vec<ColumnId> {
        let time = definition.event_time.map(|event_time| event_time.column);
        definition.key.iter().copied().chain(time).collect()
    }

    pub fn new(definition: &Definition, mut piece: Piece) -> Result<Self> {
        let times = definition.event_time.and_then(|_| piece.columns.pop());
        let keys = (!piece.columns.is_empty()).then(|| Keys::new(&piece.columns));
        Ok(Self {
            keys: keys.transpose()?,
            times: times.map(|t| {
                t.as_primitive::<TimestampMicrosecondType>()
                    .values()
                    .clone()
            }),
            piece,
        })
    }

    /// Says that the segment that these rows came from now starts at `start` of `segment`.
    pub fn relocate(&mut self, segment: &Segment, start: usize) {
        let position = start + self.piece.first.position() as usize;
        self.piece.first = RowAddress::new(segment.id, position);
        self.piece.live = segment.deletions.live(position, self.piece.rows);
    }

    pub fn live_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.piece.rows).filter(|&row| self.piece.is_live(row))
    }

    #[inline]
    pub fn entry(&self, row: usize) -> Entry {
        Entry {
            address: self.piece.first.plus(row),
            time: self.times.as_ref().map_or(0, |times| times[row]),
        }
    }

    /// A key for a message, such as `(id, day) = (7, 2024-03-01)`.
    pub fn describe_key(&self, definition: &Definition, row: usize) -> String {
        let mut names = definition.key.iter().map(|&id| &definition.column(id).name);
        let mut values = (self.piece.columns.iter())
            .map(|column| array_value_to_string(column, row).unwrap_or_default());
        format!("({}) = ({})", names.join(", "), values.join(", "))
    }
}

impl TableReader {
    /// The keys and event times of a whole segment; nothing if the table has neither.
    pub(crate) async fn keyed_rows(&self, segment: &Segment) -> Result<Vec<KeyedRows>> {
        let definition = &self.table.definition;
        let columns = KeyedRows::columns(definition);
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let pieces = self.undeleted(segment, &columns).await?.into_iter();
        pieces
            .map(|piece| KeyedRows::new(definition, piece))
            .collect()
    }
}
