//! Packs a row's integers into as few words as their ranges allow, which is mostly one.

use arrow::buffer::{BooleanBuffer, NullBuffer};
use multiversion::multiversion;

use crate::lazy::Integers;

/// Keys, as a column for each of their words.
pub(super) type Words = Vec<Vec<u64>>;

/// Where some bits go.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    bits: u32,
    word: usize,
    shift: u32,
}

impl Place {
    fn mask(self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }
}

/// A value is kept as its distance from `origin`, and NULL as a flag and the distance 0.
#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    seen: Option<(i64, i64)>,
    origin: i64,
    value: Place,
    /// It has no bit until a NULL is met.
    null: Place,
}

#[derive(Clone, Debug)]
pub(super) struct Packing {
    lanes: Vec<Lane>,
    pub words: usize,
    pub bits: u32,
}

#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn range_of(values: &[i64]) -> (i64, i64) {
    values
        .iter()
        .fold((i64::MAX, i64::MIN), |(least, most), &value| {
            (least.min(value), most.max(value))
        })
}

/// Returns whether any value is outside the lane.
#[multiversion(targets("x86_64+avx2"))]
fn pack_values(values: &[i64], origin: i64, place: Place, words: &mut [u64]) -> bool {
    let (mask, mut all) = (place.mask(), 0);
    for (word, value) in words.iter_mut().zip(values) {
        let distance = value.wrapping_sub(origin) as u64;
        all |= distance;
        *word |= (distance & mask) << place.shift;
    }
    all > mask
}

impl Packing {
    pub fn new(columns: usize) -> Self {
        Self {
            lanes: vec![Lane::default(); columns],
            words: 1,
            bits: 0,
        }
    }

    /// Notes the columns' ranges. If they do not fit, it returns a wider packing, with room to grow.
    pub fn widened_for(&mut self, columns: &mut [Integers]) -> Option<Self> {
        let mut wider = None::<Self>;
        for (place, column) in columns.iter_mut().enumerate() {
            let first = match &column.nulls {
                Some(nulls) => nulls.valid_indices().next(),
                None => (!column.values.is_empty()).then_some(0),
            };
            let (before, nulls) = (self.lanes[place].seen, column.null_rows());
            if let Some(first) = first.map(|row| column.values[row]) {
                nulls.iter().for_each(|&row| column.values[row] = first);
                let (least, most) = range_of(&column.values);
                self.lanes[place].seen =
                    Some(before.map_or((least, most), |(a, b)| (a.min(least), b.max(most))));
            }
            let mut lane = self.lanes[place];
            let is_inside = |value: i64| {
                value >= lane.origin && value.abs_diff(lane.origin) <= lane.value.mask()
            };
            let outgrown = lane
                .seen
                .filter(|&(least, most)| !is_inside(least) || !is_inside(most));
            let needs_flag = !nulls.is_empty() && lane.null.bits == 0;
            if let Some((least, most)) = outgrown {
                let span = most.abs_diff(least);
                // A bit more each time, so that values which keep rising cause few changes.
                let bits = (u64::BITS - span.leading_zeros())
                    .max(before.map_or(0, |_| lane.value.bits + 1));
                lane.value.bits = bits.min(64);
                lane.origin = least.saturating_sub_unsigned((lane.value.mask() - span) / 2);
            }
            lane.null.bits |= u32::from(needs_flag);
            if outgrown.is_some() || needs_flag || wider.is_some() {
                wider.get_or_insert_with(|| self.clone()).lanes[place] = lane;
            }
        }
        wider.map(Self::laid_out)
    }

    fn laid_out(mut self) -> Self {
        let (mut word, mut used, mut bits) = (0, 0, 0);
        for place in self
            .lanes
            .iter_mut()
            .flat_map(|lane| [&mut lane.value, &mut lane.null])
        {
            if used + place.bits > 64 {
                (word, used) = (word + 1, 0);
            }
            (place.word, place.shift) = (word, used % 64);
            (used, bits) = (used + place.bits, bits + place.bits);
        }
        Self {
            words: word + 1,
            bits,
            ..self
        }
    }

    /// Also gives the rows that do not fit, whose words mean nothing.
    pub fn pack(&self, columns: &mut [Integers], rows: usize) -> (Words, Vec<usize>) {
        let (mut words, mut misfits) = (vec![vec![0; rows]; self.words], Vec::new());
        for (lane, column) in self.lanes.iter().zip(columns) {
            for row in column.null_rows() {
                column.values[row] = lane.origin;
                match lane.null.bits {
                    0 => misfits.push(row),
                    _ => words[lane.null.word][row] |= 1 << lane.null.shift,
                }
            }
            if pack_values(
                &column.values,
                lane.origin,
                lane.value,
                &mut words[lane.value.word],
            ) {
                let is_outside = |&row: &usize| {
                    column.values[row].wrapping_sub(lane.origin) as u64 > lane.value.mask()
                };
                misfits.extend((0..rows).filter(is_outside));
            }
        }
        (words, misfits)
    }

    pub fn unpack(&self, words: &Words, column: usize) -> Integers {
        let Lane {
            origin,
            value,
            null,
            ..
        } = self.lanes[column];
        let (mask, flags) = (value.mask(), &words[null.word]);
        let values = words[value.word]
            .iter()
            .map(|word| origin.wrapping_add((word >> value.shift & mask) as i64));
        let valid =
            || BooleanBuffer::collect_bool(flags.len(), |row| flags[row] >> null.shift & 1 == 0);
        Integers {
            values: values.collect(),
            nulls: (null.bits > 0).then(|| NullBuffer::new(valid())),
        }
    }
}
