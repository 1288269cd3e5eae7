//! A scan as the coordinator sees it, and a part of it as a worker is told of it.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::TableScan;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use terrane_store::{ColumnId, RowGroup, TableReader};

use super::scan::Selection;
use super::{ScanExec, StoredTable};
use crate::Result;
use crate::history::Trace;

/// What a scan of a stored table reads.
pub(crate) struct TableRead {
    provider: Arc<dyn TableProvider>,
    projection: Vec<usize>,
    /// Those that its filters do not rule out.
    pub row_groups: Vec<RowGroup>,
    /// Whether it asks for rows by their keys, and so for few.
    pub is_by_key: bool,
}

/// Some row groups of a [`TableRead`]. With it goes an excerpt of the table.
#[derive(Serialize, Deserialize)]
pub(crate) struct Share {
    columns: Vec<ColumnId>,
    /// Of the columns, and then perhaps of the address.
    schema: SchemaRef,
    projection: Vec<usize>,
    /// The places of each in the excerpt, and in its segment.
    row_groups: Vec<(usize, usize)>,
}

impl TableRead {
    /// `None` for a scan of anything else.
    pub fn of(scan: &TableScan, session: &dyn Session) -> Result<Option<Self>> {
        let provider = source_as_provider(&scan.source)?;
        let Some(table) = provider.downcast_ref::<StoredTable>() else {
            return Ok(None);
        };
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let (keys, row_groups) = table.choose(session, &filters, scan.fetch)?;
        let row_groups = row_groups();
        Ok(Some(Self {
            projection: scan
                .projection
                .clone()
                .unwrap_or_else(|| (0..table.schema.fields().len()).collect()),
            is_by_key: keys.is_some(),
            row_groups,
            provider,
        }))
    }

    fn stored(&self) -> &StoredTable {
        self.provider.downcast_ref().expect("it was checked")
    }

    pub fn reader(&self) -> &TableReader {
        &self.stored().reader
    }

    /// Tells the query log of it, as running it here would.
    pub fn note(&self) -> Result<()> {
        ScanExec::try_new(
            self.stored(),
            &self.projection,
            Selection::RowGroups(self.row_groups.clone()),
            1,
        )?
        .note_once();
        Ok(())
    }

    /// The share of these row groups, and its excerpt.
    pub fn share(&self, row_groups: &[RowGroup]) -> Result<(Share, Vec<u8>)> {
        let table = self.stored();
        let read = self
            .projection
            .iter()
            .copied()
            .sorted()
            .dedup()
            .collect_vec();
        let columns = read
            .iter()
            .filter_map(|&place| table.columns.get(place).copied())
            .collect_vec();
        let segments = row_groups
            .iter()
            .map(|group| group.segment)
            .dedup()
            .collect_vec();
        let excerpt = table.reader.excerpt(&columns, &segments)?;
        let place_in = |all: &[usize], one: usize| all.partition_point(|&other| other < one);
        let share = Share {
            columns,
            schema: Arc::new(Schema::project(&table.schema, &read)?),
            projection: self
                .projection
                .iter()
                .map(|&place| place_in(&read, place))
                .collect(),
            row_groups: row_groups
                .iter()
                .map(|group| (place_in(&segments, group.segment), group.index))
                .collect(),
        };
        Ok((share, excerpt))
    }
}

impl Share {
    /// The table to scan, given the reader of the excerpt, the columns to take of it, and its number of rows.
    pub fn open(&self, reader: TableReader) -> (StoredTable, Vec<usize>, usize) {
        let mut row_groups = reader.table().row_groups();
        row_groups.retain(|group| {
            self.row_groups
                .binary_search(&(group.segment, group.index))
                .is_ok()
        });
        let rows = row_groups.iter().map(|group| group.undeleted_rows).sum();
        let table = StoredTable {
            reader,
            columns: self.columns.clone(),
            schema: self.schema.clone(),
            constraints: Default::default(),
            trace: Trace::new(Arc::default()),
            window: None,
            share: Some(row_groups),
        };
        (table, self.projection.clone(), rows)
    }
}
