//! A column as some array, and positions in it.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{
    ArrowNativeType, DataType, Date32Type, Decimal128Type, Int32Type, Int64Type,
};
use datafusion::error::Result;
use itertools::Itertools;
use multiversion::multiversion;

/// Positions of rows.
pub(crate) type Picks = ScalarBuffer<u32>;

/// With fewer picks than one in so many bits, copying those into words would be most of the work.
const SPARSE_PICKS: usize = 32;
/// The longest text that is within its view.
pub(crate) const INLINE_BYTES: usize = 12;

/// Whether the type's values are whole numbers that fit 64 bits, in the same order.
pub(crate) fn is_integral(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..=18, _)
    )
}

/// The values of an integral column. What a NULL hides is arbitrary.
#[derive(Clone, Debug, Default)]
pub(crate) struct Integers {
    pub values: Vec<i64>,
    pub nulls: Option<NullBuffer>,
}

impl Integers {
    pub fn into_array(self, data_type: &DataType) -> Result<ArrayRef> {
        let (rows, values) = (self.values.len(), self.values);
        let values = match data_type.primitive_width() {
            Some(4) => Buffer::from_vec(values.iter().map(|&value| value as i32).collect_vec()),
            Some(16) => {
                Buffer::from_vec(values.iter().map(|&value| i128::from(value)).collect_vec())
            }
            _ => Buffer::from_vec(values),
        };
        primitive_array(data_type, rows, values, self.nulls)
    }

    /// As [`Self::into_array`], but decimals stay narrow.
    pub fn into_column(self, data_type: &DataType) -> Result<LazyColumn> {
        let stored = match data_type {
            DataType::Decimal128(..) => &DataType::Int64,
            other => other,
        };
        Ok(LazyColumn::typed(self.into_array(stored)?, data_type))
    }

    pub fn null_rows(&self) -> Vec<usize> {
        self.nulls
            .as_ref()
            .map_or(Vec::new(), |nulls| (!nulls.inner()).set_indices().collect())
    }
}

fn primitive_array(
    data_type: &DataType,
    rows: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(make_array(
        ArrayData::builder(data_type.clone())
            .len(rows)
            .add_buffer(values)
            .nulls(nulls)
            .build()?,
    ))
}

/// The bytes of a primitive array's values.
pub(crate) fn bytes_of(array: &dyn Array) -> Buffer {
    match array.data_type() {
        DataType::Int32 => array.as_primitive::<Int32Type>().values().inner().clone(),
        DataType::Int64 => array.as_primitive::<Int64Type>().values().inner().clone(),
        DataType::Date32 => array.as_primitive::<Date32Type>().values().inner().clone(),
        DataType::Decimal128(..) => array
            .as_primitive::<Decimal128Type>()
            .values()
            .inner()
            .clone(),
        _ => array.to_data().buffers()[0].clone(),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LazyColumn {
    pub(super) values: ArrayRef,
    /// `None` for all the values, in order.
    pub(super) picks: Option<Picks>,
    /// Whether many batches pick from these values.
    pub(super) is_lasting: bool,
    /// Its type, if the values are a decimal's digits as `Int32` or `Int64`. Such a column is never lasting.
    pub(super) decimal: Option<DataType>,
}

impl From<ArrayRef> for LazyColumn {
    fn from(values: ArrayRef) -> Self {
        Self {
            values,
            picks: None,
            is_lasting: false,
            decimal: None,
        }
    }
}

impl LazyColumn {
    pub fn lasting(values: ArrayRef, picks: Picks) -> Self {
        Self {
            values,
            picks: Some(picks),
            is_lasting: true,
            decimal: None,
        }
    }

    /// A column of `data_type`. If that is a decimal, the values may be its digits.
    pub fn typed(values: ArrayRef, data_type: &DataType) -> Self {
        let is_narrow =
            matches!(data_type, DataType::Decimal128(..)) && values.data_type().is_integer();
        Self {
            decimal: is_narrow.then(|| data_type.clone()),
            ..values.into()
        }
    }

    /// For a reader that takes a decimal's digits in any width.
    pub fn into_digits(mut self) -> Self {
        self.decimal = None;
        self
    }

    pub fn len(&self) -> usize {
        self.picks
            .as_ref()
            .map_or(self.values.len(), |picks| picks.len())
    }

    pub fn data_type(&self) -> &DataType {
        (self.decimal.as_ref()).unwrap_or_else(|| self.values.data_type())
    }

    /// The array that many batches pick from, and this one's picks.
    pub fn source(&self) -> Option<(&ArrayRef, &Picks)> {
        Some((
            &self.values,
            self.picks.as_ref().filter(|_| self.is_lasting)?,
        ))
    }

    /// The array that it picks from, which for decimals may be of digits, and its picks unless it has all.
    pub fn parts(&self) -> (&ArrayRef, Option<&Picks>) {
        (&self.values, self.picks.as_ref())
    }

    pub fn gathered(&self) -> Result<ArrayRef> {
        if (self.picks.is_some() || self.decimal.is_some())
            && let Some(values) = Self::numbers(&[self])
        {
            return primitive_array(self.data_type(), self.len(), values, self.nulls());
        }
        Ok(match (&self.picks, self.data_type()) {
            (None, _) => self.values.clone(),
            // Arrow is slow to take bits.
            (Some(picks), DataType::Boolean) => Arc::new(BooleanArray::new(
                picked_bits(self.values.as_boolean().values(), picks),
                self.nulls(),
            )),
            (Some(picks), _) => take(&self.values, &UInt32Array::new(picks.clone(), None), None)?,
        })
    }

    pub fn nulls(&self) -> Option<NullBuffer> {
        let nulls = self.values.nulls().filter(|nulls| nulls.null_count() > 0)?;
        let Some(picks) = &self.picks else {
            return Some(nulls.clone());
        };
        Some(NullBuffer::new(picked_bits(nulls.inner(), picks)))
            .filter(|nulls| nulls.null_count() > 0)
    }

    /// The type must be integral.
    pub fn integers(&self) -> Integers {
        let mut values = Vec::with_capacity(self.len());
        match self.values.data_type().primitive_width() {
            Some(4) => self.append_to(&mut values, |value: i32| value.into()),
            Some(8) => self.append_to(&mut values, |value: i64| value),
            _ => self.append_to(&mut values, |value: i128| value as i64),
        }
        Integers {
            values,
            nulls: self.nulls(),
        }
    }

    /// As [`Self::integers`], for any column whose values happen to fit, such as wide decimals and counts.
    pub fn narrowed(&self) -> Option<Integers> {
        let (mut values, fits) = (Vec::with_capacity(self.len()), std::cell::Cell::new(true));
        let narrow = |value: i128| {
            fits.set(fits.get() & (i128::from(value as i64) == value));
            value as i64
        };
        match self.values.data_type() {
            data_type if is_integral(data_type) => return Some(self.integers()),
            DataType::Decimal128(..) => self.append_to(&mut values, narrow),
            DataType::UInt64 => self.append_to(&mut values, |value: u64| narrow(value.into())),
            _ => return None,
        }
        fits.get().then(|| Integers {
            values,
            nulls: self.nulls(),
        })
    }

    fn append_to<T: ArrowNativeType, U>(&self, out: &mut Vec<U>, convert: impl Fn(T) -> U) {
        let bytes = bytes_of(&self.values);
        let values = bytes.typed_data::<T>();
        match &self.picks {
            Some(picks) => out.extend(picks.iter().map(|&row| convert(values[row as usize]))),
            None => out.extend(values.iter().map(|&value| convert(value))),
        }
    }

    /// The bytes of all the parts' values, if those are of the usual kinds of number.
    fn numbers(parts: &[&Self]) -> Option<Buffer> {
        fn copied<T: ArrowNativeType>(parts: &[&LazyColumn]) -> Buffer {
            let mut values = Vec::<T>::with_capacity(parts.iter().map(|part| part.len()).sum());
            parts
                .iter()
                .for_each(|part| part.append_to(&mut values, |value: T| value));
            Buffer::from_vec(values)
        }
        match parts[0].data_type() {
            DataType::Int32 | DataType::Date32 => Some(copied::<i32>(parts)),
            DataType::Int64 | DataType::Float64 | DataType::Timestamp(..) => {
                Some(copied::<i64>(parts))
            }
            DataType::Decimal128(..) => {
                let mut values = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
                for part in parts {
                    match part.values.data_type() {
                        DataType::Int32 => part.append_to::<i32, _>(&mut values, i128::from),
                        DataType::Int64 => part.append_to::<i64, _>(&mut values, i128::from),
                        _ => part.append_to(&mut values, |value: i128| value),
                    }
                }
                Some(Buffer::from_vec(values))
            }
            _ => None,
        }
    }

    /// The values of all the parts in one array. Numbers are copied once.
    pub(super) fn concatenated(parts: &[&Self]) -> Result<ArrayRef> {
        let (data_type, rows) = (
            parts[0].data_type(),
            parts.iter().map(|part| part.len()).sum(),
        );
        if let [only] = parts {
            return only.gathered();
        }
        let Some(values) = Self::numbers(parts) else {
            let arrays: Vec<_> = parts.iter().map(|part| part.gathered()).try_collect()?;
            return Ok(concat(&arrays.iter().map(Arc::as_ref).collect_vec())?);
        };
        let mut nulls = NullBufferBuilder::new(rows);
        for part in parts {
            match part.nulls() {
                Some(part) => nulls.append_buffer(&part),
                None => nulls.append_n_non_nulls(part.len()),
            }
        }
        primitive_array(data_type, rows, values, nulls.finish())
    }
}

/// Whole words of the result have no branch, and no step waits for the one before.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn picked_words(bits: &[u32], picks: &[u32]) -> Vec<u64> {
    let Some(last) = bits.len().checked_sub(1) else {
        return Vec::new();
    };
    let (blocks, rest) = picks.as_chunks::<32>();
    let bit = |row: u32| bits[(row as usize / 32).min(last)] >> (row % 32) & 1;
    let mut words = vec![0_u64; picks.len().div_ceil(64)];
    for (half, block) in blocks.iter().enumerate() {
        let mut word = 0;
        for (place, &row) in block.iter().enumerate() {
            word |= bit(row) << place;
        }
        words[half / 2] |= u64::from(word) << (half % 2 * 32);
    }
    for (place, &row) in (32 * blocks.len()..).zip(rest) {
        words[place / 64] |= u64::from(bit(row)) << (place % 64);
    }
    words.iter_mut().for_each(|word| *word = word.to_le());
    words
}

pub(crate) fn picked_bits(bits: &BooleanBuffer, picks: &[u32]) -> BooleanBuffer {
    if picks.len() * SPARSE_PICKS < bits.len() {
        return BooleanBuffer::collect_bool(picks.len(), |row| bits.value(picks[row] as usize));
    }
    let halves = |word: u64| [word as u32, (word >> 32) as u32];
    let words = bits.bit_chunks().iter_padded().map(halves).collect_vec();
    BooleanBuffer::new(
        Buffer::from_vec(picked_words(words.as_flattened(), picks)),
        0,
        picks.len(),
    )
}
