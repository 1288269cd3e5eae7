//! The scan of a stored table.

use std::fmt;
use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_store::{ColumnId, Piece, RowAddress, RowGroup, SegmentReader, TableReader};

use super::key_filter::{KeyFilters, PromisedKeys};
use super::{StoredTable, prune, statistics};
use crate::Error;
use crate::history::{Access, Extent, Trace};

/// A partition is not worth a thread below this.
const PARTITION_ROWS: usize = 16_384;
/// What key filters leave of a row group is joined into batches of about this many rows.
const FILTERED_BATCH_ROWS: usize = 4096;

/// The rows to read.
#[derive(Clone, Debug)]
pub(super) enum Selection {
    RowGroups(Vec<RowGroup>),
    /// Found by key, in order of address.
    Rows(Arc<[RowAddress]>),
}

/// Reads a table's columns. Each partition is a run of row groups, so the partitions in order are the
/// rows in order. It holds one segment's compressed chunks at a time, however large the table is.
#[derive(Clone)]
pub(crate) struct ScanExec {
    source: Arc<Source>,
    selection: Selection,
    partitions: Vec<Vec<Part>>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    trace: Arc<Trace>,
    noted: Arc<Once>,
}

#[derive(Clone)]
struct Source {
    reader: TableReader,
    schema: SchemaRef,
    columns: Vec<ColumnId>,
    /// Where among the columns the address goes, if it is wanted.
    address_place: Option<usize>,
    /// Bounds that joins and top-k sorts above the scan learn while the query runs.
    bounds: Vec<Arc<dyn PhysicalExpr>>,
    /// The keys that joins above the scan could match, with the places of their columns.
    keys: Vec<(usize, PromisedKeys)>,
}

/// One partition's share of one segment.
#[derive(Clone)]
struct Part {
    segment: Arc<SharedSegment>,
    row_groups: Vec<RowGroup>,
}

/// Lets the partitions that divide a segment use one reader, and so make its requests once.
struct SharedSegment {
    row_groups: Vec<RowGroup>,
    /// The reader, and the number of row groups that no partition has taken it for yet.
    reader: Mutex<Option<(Arc<SegmentReader>, usize)>>,
}

impl ScanExec {
    pub(super) fn try_new(
        table: &StoredTable,
        projection: &[usize],
        selection: Selection,
        most_partitions: usize,
    ) -> Result<Self> {
        let stored = table.reader.table();
        let columns = &stored.definition().columns;
        let source = Source {
            reader: table.reader.clone(),
            bounds: Vec::new(),
            keys: Vec::new(),
            schema: Arc::new(table.schema.project(projection)?),
            columns: (projection
                .iter()
                .filter_map(|&place| Some(columns.get(place)?.id)))
            .collect(),
            address_place: projection.iter().position(|&place| place == columns.len()),
        };
        let (statistics, partitions) = match &selection {
            Selection::Rows(rows) => (
                statistics::of_rows(&source.schema, Precision::Exact(rows.len())),
                vec![Vec::new()],
            ),
            Selection::RowGroups(all) => {
                let described = source.leading_columns();
                let statistics = statistics::of_row_groups(stored, &source.schema, described, all);
                (statistics, partition(all, most_partitions))
            }
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(source.schema.clone()),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            source: Arc::new(source),
            selection,
            partitions,
            statistics: Arc::new(statistics),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
            trace: table.trace.clone(),
            noted: Arc::new(Once::new()),
        })
    }

    /// The scan, dropping rows whose column at `place` is not among the keys. `None` if that would gain nothing.
    pub fn with_key_filter(&self, place: usize, keys: PromisedKeys) -> Option<Self> {
        let mut scan = (matches!(self.selection, Selection::RowGroups(_))
            && place < self.source.leading_columns().len())
        .then(|| self.clone())?;
        Arc::make_mut(&mut scan.source).keys.push((place, keys));
        scan.statistics = Arc::new(Statistics::clone(&self.statistics).to_inexact());
        Some(scan)
    }

    /// Tells the query log what this scan reads. That is done on running, so EXPLAIN does not count.
    fn note_access(&self) {
        let table = self.source.reader.table();
        let extent = match &self.selection {
            Selection::Rows(rows) => Some(Extent {
                segments: rows.len().min(1),
                row_groups: rows.len(),
                runs: rows.len(),
            }),
            Selection::RowGroups(read) if read.len() == table.row_groups().len() => None,
            Selection::RowGroups(read) => {
                // A tail's many small batches will be about one row group once it is flushed.
                let in_tail = |group: &RowGroup| !table.segments()[group.segment].is_stored();
                let runs = read.chunk_by(|a, b| a.segment == b.segment && a.index + 1 == b.index);
                let segments = read.chunk_by(|a, b| a.segment == b.segment);
                Some(Extent {
                    segments: segments.clone().count(),
                    row_groups: segments
                        .map(|s| if in_tail(&s[0]) { 1 } else { s.len() })
                        .sum(),
                    runs: runs.count(),
                })
            }
        };
        if !self.source.columns.is_empty() && extent != Some(Extent::default()) {
            let access = Access {
                reads: self.source.columns.clone(),
                writes: Vec::new(),
                extent,
            };
            self.trace.note(table, access);
        }
    }
}

/// Cuts the row groups into runs with about equal numbers of rows.
fn partition(row_groups: &[RowGroup], most: usize) -> Vec<Vec<Part>> {
    let total: usize = row_groups.iter().map(|group| group.undeleted_rows).sum();
    let count = most.min(total / PARTITION_ROWS).max(1);
    let mut partitions = vec![Vec::new(); count];
    let mut before = 0;
    for row_groups in row_groups.chunk_by(|a, b| a.segment == b.segment) {
        let segment = Arc::new(SharedSegment {
            row_groups: row_groups.to_vec(),
            reader: Mutex::default(),
        });
        let shares = row_groups.iter().copied().chunk_by(|group| {
            before += group.undeleted_rows;
            (before - group.undeleted_rows.div_ceil(2)) * count / total
        });
        for (index, row_groups) in &shares {
            partitions[index].push(Part {
                segment: segment.clone(),
                row_groups: row_groups.collect(),
            });
        }
    }
    partitions.retain(|parts| !parts.is_empty());
    partitions.resize(partitions.len().max(1), Vec::new());
    partitions
}

impl Source {
    fn batch(&self, rows: usize, mut columns: Vec<ArrayRef>) -> Result<RecordBatch, Error> {
        if let Some(place) = self.address_place {
            columns[place..].rotate_right(1);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &options,
        )?)
    }

    /// The columns that are the first fields of the schema.
    fn leading_columns(&self) -> &[ColumnId] {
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
        let columns = (&self.schema, self.leading_columns());
        prune::row_groups(self.reader.table(), columns, bounds, row_groups)
    }

    fn reader_for(&self, part: &Part, filters: &KeyFilters) -> Arc<SegmentReader> {
        let all = &part.segment.row_groups;
        let mut slot = part.segment.reader.lock();
        let (reader, untaken) = slot.take().unwrap_or_else(|| {
            let indexes = self
                .within_bounds(all, filters)
                .iter()
                .map(|group| group.index)
                .collect();
            let reader = self.reader.segment(all[0].segment, &self.columns, indexes);
            (Arc::new(reader), all.len())
        });
        let untaken = untaken.saturating_sub(part.row_groups.len());
        *slot = (untaken > 0).then(|| (reader.clone(), untaken));
        reader
    }

    fn scan(
        self: Arc<Self>,
        parts: Vec<Part>,
        filters: KeyFilters,
    ) -> BoxStream<'static, Result<RecordBatch, Error>> {
        let (source, filters) = (self.clone(), Arc::new(Mutex::new(filters)));
        let pruning = filters.clone();
        let row_groups = stream::iter(parts).flat_map(move |part| {
            let filters = pruning.lock();
            let reader = source.reader_for(&part, &filters);
            stream::iter(source.within_bounds(&part.row_groups, &filters)).then(move |group| {
                let reader = reader.clone();
                async move { reader.read(group.index).await }
            })
        });
        let batches = row_groups.map(move |pieces| {
            let source = self.clone();
            let pieces = pieces?.into_iter().map(move |piece| {
                if source.address_place.is_some() {
                    piece.with_addresses()
                } else {
                    piece
                }
            });
            let (source, mut filters) = (self.clone(), filters.lock());
            Result::<_, Error>::Ok(match filters.is_empty() {
                true => stream::iter(pieces)
                    .map(move |piece| {
                        piece
                            .into_live()
                            .map_err(Error::from)
                            .and_then(|(rows, columns)| source.batch(rows, columns))
                    })
                    .boxed(),
                false => stream::iter(source.filtered(pieces, &mut filters)?)
                    .map(Ok)
                    .boxed(),
            })
        });
        batches.try_flatten().boxed()
    }

    fn filtered(
        &self,
        pieces: impl Iterator<Item = Piece>,
        filters: &mut KeyFilters,
    ) -> Result<Vec<RecordBatch>, Error> {
        let (mut batches, mut small, mut rows) = (Vec::new(), Vec::new(), 0);
        let mut pieces = pieces.peekable();
        while let Some(piece) = pieces.next() {
            let (columns, live) = piece.into_parts();
            let columns = filters.apply(columns, live)?;
            rows += columns[0].len();
            if !columns[0].is_empty() {
                small.push(self.batch(columns[0].len(), columns)?);
            }
            if rows >= FILTERED_BATCH_ROWS || pieces.peek().is_none() {
                batches.push(if small.len() == 1 {
                    small.swap_remove(0)
                } else {
                    concat_batches(&self.schema, &small)?
                });
                (small, rows) = (Vec::new(), 0);
            }
        }
        Ok(batches)
    }

    async fn look_up(self: Arc<Self>, rows: Arc<[RowAddress]>) -> Result<RecordBatch, Error> {
        let mut columns = self.reader.take(&rows, &self.columns).await?;
        if self.address_place.is_some() {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                rows.iter().map(|row| row.0),
            )));
        }
        self.batch(rows.len(), columns)
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let table = self.source.reader.table();
        let separator = match format {
            DisplayFormatType::TreeRender => "\n",
            _ => {
                write!(f, "ScanExec: ")?;
                ", "
            }
        };
        let columns = self
            .source
            .schema
            .fields()
            .iter()
            .map(|f| f.name())
            .join(", ");
        let name = &table.definition().name;
        write!(f, "table={name}{separator}columns=[{columns}]{separator}")?;
        match &self.selection {
            Selection::Rows(rows) => write!(f, "rows_by_key={}", rows.len()),
            Selection::RowGroups(read) => {
                write!(
                    f,
                    "row_groups={} of {}",
                    read.len(),
                    table.row_groups().len()
                )?;
                let filtered = self
                    .source
                    .keys
                    .iter()
                    .map(|&(place, _)| self.source.schema.field(place).name())
                    .join(", ");
                if !filtered.is_empty() {
                    write!(f, "{separator}by_keys=[{filtered}]")?;
                }
                Ok(())
            }
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.source.bounds.iter().apply_until_stop(visit)
    }

    /// Takes run-time bounds to skip row groups by. Whoever offers them still applies them to rows.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let filters = offered
            .parent_filters
            .iter()
            .map(|offer| offer.filter.clone());
        let bounds = filters
            .filter(|filter| filter.is::<DynamicFilterPhysicalExpr>())
            .collect_vec();
        let mut answer = FilterPushdownPropagation::all_unsupported(offered);
        let has_choice = matches!(&self.selection, Selection::RowGroups(all) if all.len() > 1);
        if matches!(phase, FilterPushdownPhase::Post) && has_choice && !bounds.is_empty() {
            let mut scan = self.clone();
            Arc::make_mut(&mut scan.source).bounds.extend(bounds);
            scan.statistics = Arc::new(Statistics::clone(&self.statistics).to_inexact());
            answer = answer.with_updated_node(Arc::new(scan) as _);
        }
        Ok(answer)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        request: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let Some(partition) = request.partition().filter(|_| self.partitions.len() > 1) else {
            return Ok(self.statistics.clone());
        };
        let row_groups = self.partitions[partition]
            .iter()
            .flat_map(|p| &p.row_groups);
        let rows = Precision::Inexact(row_groups.map(|group| group.undeleted_rows).sum());
        Ok(Arc::new(statistics::of_rows(&self.source.schema, rows)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.noted.call_once(|| self.note_access());
        let source = self.source.clone();
        let batches = match &self.selection {
            Selection::Rows(rows) => stream::once(source.look_up(rows.clone())).boxed(),
            Selection::RowGroups(_) => {
                let parts = self.partitions[partition].clone();
                KeyFilters::new(source.keys.clone())
                    .map(|filters| source.scan(parts, filters))
                    .flatten_stream()
                    .boxed()
            }
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = batches
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .map(move |batch| Ok(batch?.record_output(&metrics)));
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(make_cooperative(Box::pin(batches)))
    }
}
