//! Turns a window of the query log into a [`Workload`] on a table as it is now.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use terrane_store::{ColumnId, Table};

use super::cost::REQUEST_BYTES;
use super::{Pattern, Workload};
use crate::history::{Access, Extent};

impl Workload {
    /// Columns are numbered by their place in the table.
    pub(crate) fn of<'a>(
        table: &Table,
        statements: impl Iterator<Item = &'a Arc<[Access]>>,
    ) -> Self {
        let (columns, segments) = (&table.definition().columns, table.segments());
        // A tail counts as one row group of its size in memory.
        let row_groups = segments.iter().map(|s| {
            if s.is_stored() {
                s.row_group_count()
            } else {
                1
            }
        });
        let whole = Extent {
            segments: segments.len(),
            row_groups: row_groups.sum(),
            runs: segments.len(),
        };
        let chunk_bytes = columns.iter().map(|column| {
            let bytes: u64 = segments.iter().map(|s| s.column_bytes(column.id)).sum();
            bytes as f64 / whole.row_groups.max(1) as f64
        });

        let place_of: BTreeMap<_, _> = columns.iter().map(|column| column.id).zip(0..).collect();
        let places = |ids: &[ColumnId]| {
            let places = ids.iter().filter_map(|id| place_of.get(id).copied());
            places.sorted().dedup().collect_vec()
        };
        let mut patterns = BTreeMap::new();
        for access in statements.flat_map(|accesses| accesses.iter()) {
            let key = (places(&access.reads), places(&access.writes));
            let pattern = patterns
                .entry(key)
                .or_insert_with_key(|(reads, writes)| Pattern {
                    reads: reads.clone(),
                    writes: writes.clone(),
                    ..Pattern::default()
                });
            let extent = access.extent.unwrap_or(whole);
            let row_groups = extent.row_groups.min(whole.row_groups);
            pattern.count += 1.0;
            pattern.segments += extent.segments.min(whole.segments) as f64;
            pattern.row_groups += row_groups as f64;
            pattern.runs += extent.runs.min(row_groups) as f64;
        }
        Self {
            chunk_bytes: chunk_bytes.collect(),
            segments: whole.segments as f64,
            request_bytes: REQUEST_BYTES,
            patterns: patterns.into_values().collect(),
        }
    }
}
