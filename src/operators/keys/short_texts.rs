//! Remembers the numbers of a column's short texts, such as flags and codes, by the views that hold them whole.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use itertools::Itertools;

use crate::lazy::{INLINE_BYTES, LazyColumn, Picks};

const SLOTS: usize = 512;
const SAMPLED_ROWS: usize = 256;
const FEW_TEXTS: usize = 32;
/// No text has these views.
const NULL: u128 = u128::MAX - 1;
const FREE: u128 = u128::MAX;

pub(super) struct ShortTexts(Box<[(u128, i64); SLOTS]>);

fn view_of(column: &LazyColumn) -> impl Fn(usize) -> u128 {
    let ((values, picks), nulls) = (column.parts(), column.nulls());
    let (views, picks) = (
        &values.as_string_view().views()[..],
        picks.map(|picks| &picks[..]),
    );
    move |row| match &nulls {
        Some(nulls) if nulls.is_null(row) => NULL,
        _ => views[picks.map_or(row, |picks| picks[row] as usize)],
    }
}

fn is_whole(view: u128) -> bool {
    view == NULL || view as u32 as usize <= INLINE_BYTES
}

fn slot_of(view: u128) -> usize {
    ((view as u64 ^ ((view >> 64) as u64).rotate_left(3)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        >> (64 - SLOTS.ilog2())) as usize
}

impl ShortTexts {
    /// `None` unless the column seems to have only a few, all short.
    pub fn new(example: &LazyColumn) -> Option<Self> {
        let view = (*example.data_type() == DataType::Utf8View && example.len() >= SAMPLED_ROWS)
            .then(|| view_of(example))?;
        let views = (0..example.len())
            .step_by(example.len() / SAMPLED_ROWS)
            .map(view)
            .unique()
            .take(FEW_TEXTS + 1)
            .collect_vec();
        (views.len() <= FEW_TEXTS && views.into_iter().all(is_whole))
            .then(|| Self(Box::new([(FREE, 0); SLOTS])))
    }

    /// `others` numbers the rows that it does not know.
    pub fn number(
        &mut self,
        column: &LazyColumn,
        others: impl FnOnce(&Picks) -> Result<Vec<usize>>,
    ) -> Result<Vec<i64>> {
        let (view, mut unknown) = (view_of(column), Vec::new());
        let known = (0..column.len()).map(|row| {
            let view = view(row);
            let (kept, number) = self.0[slot_of(view)];
            if kept != view {
                unknown.push(row as u32);
            }
            number
        });
        let mut numbers = known.collect_vec();
        if !unknown.is_empty() {
            let unknown = Picks::from(unknown);
            for (&row, number) in unknown.iter().zip(others(&unknown)?) {
                let view = view(row as usize);
                numbers[row as usize] = number as i64;
                if is_whole(view) {
                    self.0[slot_of(view)] = (view, number as i64);
                }
            }
        }
        Ok(numbers)
    }
}
