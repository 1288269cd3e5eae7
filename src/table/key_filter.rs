//! Drops the rows of a scan whose keys the joins above it cannot match, before any other column is read.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use terrane_store::ChunkStatistics;
use tokio::sync::watch;

use super::KeySet;

/// A filter is judged by so many rows, and set aside if it keeps over this share of them.
const TRIAL_ROWS: f64 = 16_000.0;
const USELESS_SHARE: f64 = 0.8;
/// Testing the range first pays if no more than this share of the rows are in it.
const NARROW_SHARE: f64 = 0.4;

/// Whether a column of this type can be filtered by keys.
pub(crate) fn is_key_type(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Int32 | DataType::Int64 | DataType::Date32
    )
}

/// Kept once the join has read its first side. It is `Some(None)` if the keys did not fit in memory.
pub(crate) type KeyPromise = watch::Sender<Option<Option<Arc<KeySet>>>>;
pub(crate) type PromisedKeys = watch::Receiver<Option<Option<Arc<KeySet>>>>;

/// How a test has done.
#[derive(Default)]
struct Record {
    tested: f64,
    kept: f64,
}

impl Record {
    fn share(&self) -> f64 {
        self.kept / self.tested.max(1.0)
    }

    fn note(&mut self, tested: usize, kept: usize) {
        (self.tested, self.kept) = (self.tested + tested as f64, self.kept + kept as f64);
    }

    /// Rows often come in order of a key, so a test that keeps too much gets another try now and then.
    fn is_worth_trying(&mut self, most_share: f64) -> bool {
        let is_poor = self.tested > TRIAL_ROWS && self.share() > most_share;
        if is_poor {
            (self.tested, self.kept) = (self.tested * 0.98, self.kept * 0.98);
        }
        !is_poor
    }
}

struct Tried {
    /// Of the column, among those of the scan.
    place: usize,
    keys: Arc<KeySet>,
    whole: Record,
    range: Record,
}

impl Tried {
    fn select(&mut self, keys: &ArrayRef, rows: Option<&[u32]>) -> Vec<u32> {
        if rows.is_some() || !self.range.is_worth_trying(NARROW_SHARE) {
            return self.keys.select(keys, rows);
        }
        let (rows, is_settled) = self.keys.in_range(keys);
        self.range
            .note(keys.len(), if is_settled { 0 } else { rows.len() });
        if is_settled {
            rows
        } else {
            self.keys.select(keys, Some(&rows))
        }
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
                whole: Record::default(),
                range: Record::default(),
            }));
        }
        Self(filters)
    }

    /// `statistics` takes the place of a column.
    pub fn may_match<'a>(&self, statistics: impl Fn(usize) -> Option<&'a ChunkStatistics>) -> bool {
        self.0.iter().all(|filter| {
            statistics(filter.place)
                .and_then(ChunkStatistics::integer_range)
                .is_none_or(|range| filter.keys.may_overlap(range))
        })
    }

    /// Those of `rows` that pass. `None` stands for all.
    pub fn apply(&mut self, columns: &[ArrayRef], mut rows: Option<Vec<u32>>) -> Option<Vec<u32>> {
        for filter in &mut self.0 {
            let keys = &columns[filter.place];
            let tested = rows.as_ref().map_or(keys.len(), Vec::len);
            if tested > 0 && filter.whole.is_worth_trying(USELESS_SHARE) {
                let kept = filter.select(keys, rows.as_deref());
                filter.whole.note(tested, kept.len());
                rows = Some(kept);
            }
        }
        self.0
            .sort_by(|a, b| a.whole.share().total_cmp(&b.whole.share()));
        rows
    }
}
