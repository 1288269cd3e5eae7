//! A few thousand of each table's rows, kept for planning joins.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_store::{ColumnId, Snapshot, Table, TableId, TableReader};

use super::statistics;
use crate::Result;

const SAMPLED_ROWS: usize = 4096;
const SAMPLED_ROW_GROUPS: usize = 8;
/// A table is sampled again once its size has changed by this share, or after so many commits.
const STALE_SHARE: f64 = 0.2;
const STALE_COMMITS: u64 = 10_000;
/// A column of integers with this many values is taken to use all of its range, as keys do.
const MANY_VALUES: f64 = 64.0;

#[derive(Clone, Debug)]
pub(crate) struct SampledColumn {
    /// `None` for geometries and nested values, which may be large and are slow to test.
    pub values: Option<ArrayRef>,
    /// An estimate for the whole table.
    pub distinct: f64,
}

/// Its columns are of the same rows.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    of: Weak<Table>,
    commit: u64,
    table_rows: usize,
    pub columns: HashMap<ColumnId, SampledColumn>,
}

/// A stale sample can make a plan slow, and never wrong.
#[derive(Debug, Default)]
pub(crate) struct Samples(Mutex<HashMap<TableId, Arc<Sample>>>);

impl Samples {
    /// A sample with at least these columns.
    pub async fn of(
        &self,
        reader: &TableReader,
        columns: &[ColumnId],
        snapshot: &Snapshot,
    ) -> Result<Arc<Sample>> {
        let (table, commit) = (reader.table(), snapshot.commit());
        let table_rows = table.undeleted_rows();
        let known = self.0.lock().get(&table.id()).cloned().filter(|known| {
            let is_recent = commit.abs_diff(known.commit) < STALE_COMMITS;
            is_recent
                && table_rows.abs_diff(known.table_rows) as f64 <= STALE_SHARE * table_rows as f64
        });
        let lacks = |sample: &Sample, id: &ColumnId| !sample.columns.contains_key(id);
        let mut sample = match known {
            Some(known) if !columns.iter().any(|id| lacks(&known, id)) => return Ok(known),
            // Only the same table has the same rows at the same addresses.
            Some(known) if std::ptr::eq(known.of.as_ptr(), Arc::as_ptr(table)) => {
                Sample::clone(&known)
            }
            _ => Sample {
                of: Arc::downgrade(table),
                commit,
                table_rows,
                columns: HashMap::new(),
            },
        };
        let addresses = reader.sample(SAMPLED_ROWS, SAMPLED_ROW_GROUPS);
        for id in columns
            .iter()
            .copied()
            .filter(|id| lacks(&sample, id))
            .collect_vec()
        {
            let data_type = &table.definition().column(id).data_type;
            let mut column = SampledColumn {
                values: None,
                distinct: table_rows as f64,
            };
            if !data_type.is_nested() && !data_type.is_binary() {
                let values =
                    super::rows_of(reader.take(&addresses, &[id]).await?, addresses.len())?;
                let values = terrane_store::compacted(&values)?.column(0).clone();
                column = SampledColumn {
                    distinct: distinct(table, id, &values)?,
                    values: Some(values),
                };
            }
            sample.columns.insert(id, column);
        }
        let (sample, mut samples) = (Arc::new(sample), self.0.lock());
        samples.retain(|&id, _| snapshot.table_by_id(id).is_some());
        samples.insert(table.id(), sample.clone());
        Ok(sample)
    }
}

/// By Chao's estimator, from how many values the sample has once and twice.
fn distinct(table: &Table, id: ColumnId, values: &ArrayRef) -> Result<f64> {
    let rows = RowConverter::new(vec![SortField::new(values.data_type().clone())])?
        .convert_columns(std::slice::from_ref(values))?;
    let (counts, table_rows) = (rows.iter().counts(), table.undeleted_rows() as f64);
    let [once, twice] =
        [1, 2].map(|times| counts.values().filter(|&&count| count == times).count() as f64);
    let estimate = match values.len() as f64 {
        sampled if sampled >= table_rows => counts.len() as f64,
        sampled if once == sampled => table_rows,
        _ => counts.len() as f64 + once * (once - 1.0) / (2.0 * (twice + 1.0)),
    };
    let range = statistics::integer_range(table, id, &table.row_groups())
        .filter(|_| values.data_type().is_integer());
    Ok(match range.map(|(least, most)| (most - least + 1) as f64) {
        Some(range) if range <= table_rows && estimate >= MANY_VALUES => range,
        range => estimate.min(range.unwrap_or(f64::MAX)),
    }
    .clamp(1.0, table_rows.max(1.0)))
}
