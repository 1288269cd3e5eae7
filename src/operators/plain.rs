//! The `ExecutionPlan` of operations whose batches must pass as they are: those of a cluster and of schema changes.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::Plan;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// It displays as its line of EXPLAIN.
pub(crate) trait Operation: fmt::Display + Send + Sync + Sized + 'static {
    /// What its partitions share.
    type Shared: Default + Send + Sync;

    fn run(exec: Exec<Self>, partition: usize, context: Arc<TaskContext>) -> Result<Batches>;

    fn expected_rows(&self) -> Option<usize> {
        None
    }
}

pub(crate) struct Exec<O: Operation> {
    pub operation: Arc<O>,
    pub inputs: Vec<Plan>,
    pub shared: Arc<O::Shared>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl<O: Operation> Exec<O> {
    pub fn plan(operation: O, inputs: Vec<Plan>, schema: SchemaRef, partitions: usize) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self {
            operation: Arc::new(operation),
            inputs,
            shared: Arc::default(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

impl<O: Operation> Clone for Exec<O> {
    fn clone(&self) -> Self {
        Self {
            operation: self.operation.clone(),
            inputs: self.inputs.clone(),
            shared: self.shared.clone(),
            properties: self.properties.clone(),
            metrics: self.metrics.clone(),
        }
    }
}

impl<O: Operation> fmt::Debug for Exec<O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.operation.fmt(f)
    }
}

impl<O: Operation> DisplayAs for Exec<O> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operation.fmt(f)
    }
}

impl<O: Operation> ExecutionPlan for Exec<O> {
    fn name(&self) -> &str {
        std::any::type_name::<O>()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            inputs,
            shared: Arc::default(),
            ..Self::clone(&self)
        }))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = self
            .operation
            .expected_rows()
            .map_or(Precision::Absent, Precision::Inexact);
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(rows),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = O::run(self.clone(), partition, context)?
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
