//! The scan of a stored table.

use std::fmt;
use std::sync::{Arc, Once};

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;

use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};

use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use terrane_store::{RowAddress, RowGroup};

use super::source::{Queue, Source, Task, tasks};
use super::{PromisedKeys, StoredTable, statistics};
use crate::history::{Access, Extent, Trace};
use crate::lazy::{LazyStream, PerRun};

/// A partition is not worth a thread below this.
const PARTITION_ROWS: usize = 16_384;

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
    partitions: Vec<Vec<Task>>,
    /// If set, there is one list of tasks, and all partitions take from it.
    common_queue: Option<Arc<PerRun<Arc<Queue>>>>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    trace: Arc<Trace>,
    noted: Arc<Once>,
}

impl ScanExec {
    pub(super) fn try_new(
        table: &StoredTable,
        projection: &[usize],
        selection: Selection,
        most_partitions: usize,
    ) -> Result<Self> {
        let stored = table.reader.table();
        let columns = &table.columns;
        let source = Source {
            reader: table.reader.clone(),
            bounds: Vec::new(),
            keys: Vec::new(),
            schema: Arc::new(table.schema.project(projection)?),
            columns: (projection
                .iter()
                .filter_map(|&place| columns.get(place).copied()))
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
            common_queue: None,
            statistics: Arc::new(statistics),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
            trace: table.trace.clone(),
            noted: Arc::new(Once::new()),
        })
    }

    /// The scan for a reader that needs no order: threads take pieces as they are ready for more, and drop the
    /// rows whose columns at these places are not among the keys.
    pub fn in_any_order(mut self, threads: usize, mut keys: Vec<(usize, PromisedKeys)>) -> Self {
        if let Selection::RowGroups(_) = self.selection {
            self.partitions = vec![self.partitions.concat()];
            let threads = threads
                .min(rows_in(&self.partitions[0]) / (3 * PARTITION_ROWS))
                .max(1);
            Arc::make_mut(&mut self.properties).partitioning =
                Partitioning::UnknownPartitioning(threads);
            keys.retain(|&(place, _)| place < self.source.leading_columns().len());
            Arc::make_mut(&mut self.source).keys = keys;
            self.statistics = Arc::new(Statistics::clone(&self.statistics).to_inexact());
            self.common_queue = Some(Arc::default());
        }
        self
    }

    pub fn lazily(&self, partition: usize) -> LazyStream {
        self.note_once();
        let source = self.source.clone();
        let batches = match (&self.selection, &self.common_queue) {
            (Selection::Rows(rows), _) => stream::once(source.look_up(rows.clone()))
                .err_into()
                .try_filter(|batch| future::ready(batch.rows > 0))
                .boxed(),
            (_, Some(queue)) => source.scan(
                queue.get(self.properties.partitioning.partition_count(), || {
                    Queue::new(&self.partitions[0])
                }),
            ),
            (_, None) => source.scan(Queue::new(&self.partitions[partition])),
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        batches
            .inspect_ok(move |batch| metrics.record_output(batch.rows))
            .boxed()
    }

    pub(super) fn note_once(&self) {
        self.noted.call_once(|| self.note_access());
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

fn rows_in(tasks: &[Task]) -> usize {
    tasks.iter().map(|(_, group)| group.undeleted_rows).sum()
}

/// Cuts the row groups into runs with about equal numbers of rows.
fn partition(row_groups: &[RowGroup], most: usize) -> Vec<Vec<Task>> {
    let tasks = tasks(row_groups);
    let (total, mut before) = (rows_in(&tasks), 0);
    let count = most.min(total / PARTITION_ROWS).max(1);
    let runs = tasks.into_iter().chunk_by(|(_, group)| {
        before += group.undeleted_rows;
        (before - group.undeleted_rows.div_ceil(2)) * count / total
    });
    let mut partitions = runs.into_iter().map(|(_, run)| run.collect()).collect_vec();
    partitions.resize(partitions.len().max(1), Vec::new());
    partitions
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
        let rows = Precision::Inexact(rows_in(&self.partitions[partition]));
        Ok(Arc::new(statistics::of_rows(&self.source.schema, rows)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = self
            .lazily(partition)
            .map(move |batch| batch?.gathered(&schema));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
