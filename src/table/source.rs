//! The reading that a scan does.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::conjunction_opt;
use futures::StreamExt;
use parking_lot::Mutex;
use terrane_store::{ColumnId, Piece, RowAddress, RowGroup, SegmentReader, TableReader};
use tokio::sync::RwLock;
use tokio::task::coop::consume_budget;

use super::key_filter::{KeyFilters, PromisedKeys};
use super::prune;
use crate::Result;
use crate::lazy::{LazyBatch, LazyColumn, LazyStream, positions};

#[derive(Clone)]
pub(super) struct Source {
    pub reader: TableReader,
    pub schema: SchemaRef,
    pub columns: Vec<ColumnId>,
    /// Where among the columns the address goes, if it is wanted.
    pub address_place: Option<usize>,
    /// Bounds that joins and top-k sorts above the scan learn while the query runs.
    pub bounds: Vec<Arc<dyn PhysicalExpr>>,
    /// The keys that joins above the scan could match, with the places of their columns.
    pub keys: Vec<(usize, PromisedKeys)>,
}

/// Lets the threads that divide a segment use one reader, and so make its requests once.
pub(super) struct SharedSegment {
    row_groups: Vec<RowGroup>,
    /// The reader, and the number of row groups that it has not been taken for yet.
    reader: Mutex<Option<(Arc<SegmentReader>, usize)>>,
}

/// A row group to read.
pub(super) type Task = (Arc<SharedSegment>, RowGroup);

pub(super) fn tasks(row_groups: &[RowGroup]) -> Vec<Task> {
    let segments = row_groups
        .chunk_by(|a, b| a.segment == b.segment)
        .flat_map(|row_groups| {
            let segment = Arc::new(SharedSegment {
                row_groups: row_groups.to_vec(),
                reader: Mutex::default(),
            });
            row_groups
                .iter()
                .map(move |&group| (segment.clone(), group))
        });
    segments.collect()
}

/// What is left to do, for one thread in order or for several in none.
pub(super) struct Queue {
    tasks: Mutex<VecDeque<Task>>,
    pieces: Mutex<VecDeque<Piece>>,
    /// Shared by the threads that are reading, so that one with nothing to do can wait for their pieces.
    reading: RwLock<()>,
}

impl Queue {
    pub fn new(tasks: &[Task]) -> Arc<Self> {
        Arc::new(Self {
            tasks: Mutex::new(tasks.iter().cloned().collect()),
            pieces: Mutex::default(),
            reading: RwLock::new(()),
        })
    }

    /// A few pieces, or none at the end.
    async fn take(&self, source: &Source, filters: &KeyFilters) -> Result<Vec<Piece>> {
        let some = || {
            let mut pieces = self.pieces.lock();
            let count = pieces.len().div_ceil(2);
            pieces.drain(..count).collect::<Vec<_>>()
        };
        loop {
            let pieces = some();
            if !pieces.is_empty() {
                return Ok(pieces);
            }
            let reading = self.reading.read().await;
            let Some((segment, group)) = self.tasks.lock().pop_front() else {
                drop(reading);
                let _all_read = self.reading.write().await;
                return Ok(some());
            };
            let reader = source.reader_for(&segment, filters);
            if !source.within_bounds(&[group], filters).is_empty() {
                let pieces = reader.read(group.index).await?;
                self.pieces.lock().extend(pieces);
            }
        }
    }
}

impl Source {
    /// The columns that are the first fields of the schema.
    pub fn leading_columns(&self) -> &[ColumnId] {
        &self.columns[..self.address_place.unwrap_or(self.columns.len())]
    }

    /// Those of `row_groups` that the bounds, as they are now, do not rule out.
    fn within_bounds(&self, row_groups: &[RowGroup], filters: &KeyFilters) -> Vec<RowGroup> {
        let may_match = |group: &RowGroup| {
            filters.may_match(|place| self.reader.table().statistics(group, self.columns[place]))
        };
        let row_groups = row_groups.iter().copied().filter(may_match).collect();
        let Some(bounds) = conjunction_opt(self.bounds.iter().cloned()) else {
            return row_groups;
        };
        prune::row_groups(
            self.reader.table(),
            (&self.schema, self.leading_columns()),
            bounds,
            row_groups,
        )
    }

    fn reader_for(&self, segment: &SharedSegment, filters: &KeyFilters) -> Arc<SegmentReader> {
        let (all, mut slot) = (&segment.row_groups, segment.reader.lock());
        let (reader, untaken) = slot.take().unwrap_or_else(|| {
            let indexes = self
                .within_bounds(all, filters)
                .iter()
                .map(|group| group.index)
                .collect();
            let reader = self.reader.segment(all[0].segment, &self.columns, indexes);
            (Arc::new(reader.with_narrow_decimals()), all.len())
        });
        *slot = (untaken > 1).then(|| (reader.clone(), untaken - 1));
        reader
    }

    /// The address, if it is wanted, is the last of `columns`.
    fn batch(&self, rows: usize, mut columns: Vec<ArrayRef>) -> LazyBatch {
        if let Some(place) = self.address_place {
            columns[place..].rotate_right(1);
        }
        let columns = (columns.into_iter().zip(self.schema.fields()))
            .map(|(values, field)| LazyColumn::typed(values, field.data_type()));
        LazyBatch {
            rows,
            columns: columns.collect(),
        }
    }

    pub fn scan(self: Arc<Self>, queue: Arc<Queue>) -> LazyStream {
        let batches = async_try_stream(|mut output| async move {
            let mut filters = KeyFilters::new(self.keys.clone()).await;
            loop {
                let pieces = queue.take(&self, &filters).await?;
                if pieces.is_empty() {
                    return Ok(());
                }
                for piece in pieces {
                    let (rows, columns, live) = if self.address_place.is_some() {
                        piece.with_addresses()
                    } else {
                        piece
                    }
                    .into_parts();
                    match filters.apply(&columns, live.as_ref().map(positions)) {
                        None => output.emit(self.batch(rows, columns)).await,
                        Some(kept) if kept.is_empty() => {}
                        Some(kept) => output.emit(self.batch(rows, columns).keeping(kept)).await,
                    }
                    consume_budget().await;
                }
            }
        });
        batches.boxed()
    }

    pub async fn look_up(self: Arc<Self>, rows: Arc<[RowAddress]>) -> Result<LazyBatch> {
        let mut columns = self.reader.take(&rows, &self.columns).await?;
        if self.address_place.is_some() {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                rows.iter().map(|row| row.0),
            )));
        }
        Ok(self.batch(rows.len(), columns))
    }
}
