//! All that a standing join asks of a row, as one run of bytes: a distance, a geometry, then keywords.

use std::hash::BuildHasher;

use arrow::array::{Array, AsArray, BinaryArray, Float64Array, ListArray};

use crate::Result;
use crate::column::{bytes_column, value_at};
use crate::relation::Slot;

/// In place of a keyword's length. In a list, NULL equals NULL.
const NULL: u32 = u32::MAX;

/// A key for each row, which is NULL if any part is. `keywords` are lists of `Binary`.
pub fn keys(
    geometries: &BinaryArray,
    distances: Option<&Float64Array>,
    keywords: Option<&ListArray>,
) -> Result<BinaryArray> {
    let (mut slot, words) = (
        Slot::default(),
        keywords.map(|lists| (lists, lists.values().as_binary::<i32>())),
    );
    bytes_column(geometries.len(), |row, out| {
        let has_null = distances.is_some_and(|all| all.is_null(row))
            || keywords.is_some_and(|all| all.is_null(row));
        let Some(geometry) = value_at(geometries, row).filter(|_| !has_null) else {
            return Ok(false);
        };
        slot.load(geometry)?;
        out.extend_from_slice(&distances.map_or(0.0, |all| all.value(row)).to_le_bytes());
        let mut push = |part: Option<&[u8]>| {
            out.extend_from_slice(&part.map_or(NULL, |part| part.len() as u32).to_le_bytes());
            out.extend_from_slice(part.unwrap_or_default());
        };
        push(Some(geometry));
        if let Some((lists, words)) = words {
            (lists.value_offsets()[row]..lists.value_offsets()[row + 1])
                .for_each(|word| push(value_at(words, word as usize)));
        }
        Ok(true)
    })
}

#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub distance: f64,
    pub geometry: &'a [u8],
    keywords: &'a [u8],
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (distance, mut rest) = bytes
            .split_first_chunk()
            .expect("a key starts with a distance");
        let geometry = &next_part(&mut rest).expect("a key has a geometry")[4..];
        Self {
            distance: f64::from_le_bytes(*distance),
            geometry,
            keywords: rest,
        }
    }

    #[inline]
    pub fn keywords(mut self) -> impl Iterator<Item = &'a [u8]> + Clone {
        std::iter::from_fn(move || next_part(&mut self.keywords))
    }

    /// Words with one hash are filed together, and told apart only by the exact test.
    #[inline]
    pub fn hashes(self, hasher: &impl BuildHasher) -> impl Iterator<Item = u32> + Clone {
        self.keywords()
            .map(move |word| (hasher.hash_one(word) >> 32) as u32)
    }
}

/// With its length before it.
#[inline]
fn next_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(*bytes.first_chunk()?);
    bytes.split_off(..4 + if length == NULL { 0 } else { length as usize })
}
