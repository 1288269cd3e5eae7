//! The one `ExecutionPlan` through which DataFusion sees each of our operators.
//!
//! Among themselves they pass lazy batches. Only a reader of another kind has the columns gathered.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, Time,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future};
use itertools::Itertools;
use tokio::task::JoinError;
use tokio::task::coop::consume_budget;

use crate::lazy::{BATCH_ROWS, LazyBatch, LazyStream};
use crate::table::ScanExec;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Small batches are joined, but no more than this many, since each holds on to the rows that it picks from.
const MOST_JOINED_BATCHES: usize = 64;

pub(crate) trait Operator: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// What EXPLAIN shows, as names and values.
    fn details(&self) -> Vec<(&'static str, String)>;

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream>;
}

/// What one partition of an operator runs with.
#[derive(Clone)]
pub(crate) struct Run {
    pub inputs: Vec<Plan>,
    pub partition: usize,
    pub partitions: usize,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
    /// Takes the time that the operator itself works.
    busy: Time,
}

impl Run {
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let _timer = self.busy.timer();
        work()
    }

    /// This partition of an input.
    pub fn input(&self, place: usize) -> Result<LazyStream> {
        lazily(&self.inputs[place], self.partition, &self.context)
    }

    /// Gives each partition of an input to `work`, all at once.
    pub async fn for_each_partition<
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    >(
        &self,
        place: usize,
        work: impl Fn(LazyStream) -> F,
    ) -> Result<Vec<T>> {
        let input = &self.inputs[place];
        let start = |partition| Result::<_>::Ok(work(lazily(input, partition, &self.context)?));
        let partitions = input.output_partitioning().partition_count();
        if partitions == 1 {
            return Ok(vec![start(0)?.await?]);
        }
        let (mut tasks, mut results) = (JoinSet::new(), Vec::new());
        for partition in 0..partitions {
            tasks.spawn(start(partition)?);
        }
        while let Some(ended) = tasks.join_next().await {
            results.push(outcome(ended)?);
        }
        Ok(results)
    }
}

fn outcome<T>(ended: Result<Result<T>, JoinError>) -> Result<T> {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(stopped)) => Err(DataFusionError::ExecutionJoin(Box::new(stopped))),
    }
}

/// Work that every partition waits for.
pub(super) struct Awaited<T>(Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>);

impl<T> Clone for Awaited<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Awaited<T> {
    pub fn new(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(work.map_ok(Arc::new).map_err(Arc::new).boxed().shared())
    }

    /// Starts it now, beside other work, if the statement may use several threads.
    pub fn started(work: impl Future<Output = Result<T>> + Send + 'static, run: &Run) -> Self {
        if run.context.session_config().target_partitions() == 1 {
            return Self::new(work);
        }
        let mut task = JoinSet::new();
        task.spawn(work);
        Self::new(async move { outcome(task.join_next().await.expect("it has one")) })
    }

    pub async fn get(self) -> Result<Arc<T>> {
        self.0.await.map_err(DataFusionError::Shared)
    }
}

fn lazily(plan: &Plan, partition: usize, context: &Arc<TaskContext>) -> Result<LazyStream> {
    if let Some(own) = plan.downcast_ref::<OperatorExec>() {
        own.lazily(partition, context.clone())
    } else if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        Ok(scan.lazily(partition))
    } else {
        Ok(plan
            .execute(partition, context.clone())?
            .map_ok(LazyBatch::from)
            .boxed())
    }
}

/// Joins small batches, since each costs an operator as much as hundreds of rows.
pub(super) fn coalesced(mut batches: LazyStream) -> LazyStream {
    let joined = async_try_stream(|mut output| async move {
        let (mut small, mut rows) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let is_large = batch.rows >= BATCH_ROWS / 4;
            rows += batch.rows;
            if batch.rows > 0 {
                small.push(batch);
            }
            if is_large || rows >= BATCH_ROWS / 2 || small.len() == MOST_JOINED_BATCHES {
                output
                    .emit(LazyBatch::concatenated(std::mem::take(&mut small))?)
                    .await;
                rows = 0;
            }
        }
        if !small.is_empty() {
            output.emit(LazyBatch::concatenated(small)?).await;
        }
        Ok(())
    });
    joined.boxed()
}

pub(crate) struct OperatorExec {
    operator: Arc<dyn Operator>,
    inputs: Vec<Plan>,
    fixed_partitions: Option<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    pub fn plan(
        operator: impl Operator,
        inputs: Vec<Plan>,
        schema: SchemaRef,
        partitions: usize,
    ) -> Plan {
        Self::new(Arc::new(operator), inputs, schema, Some(partitions))
    }

    /// With a partition for each of its first input's, however many DataFusion's rules make those.
    pub fn following_first_input(
        operator: impl Operator,
        inputs: Vec<Plan>,
        schema: SchemaRef,
    ) -> Plan {
        Self::new(Arc::new(operator), inputs, schema, None)
    }

    #[expect(clippy::new_ret_no_self, reason = "it is only ever used as a plan")]
    fn new(
        operator: Arc<dyn Operator>,
        inputs: Vec<Plan>,
        schema: SchemaRef,
        fixed_partitions: Option<usize>,
    ) -> Plan {
        let partitions =
            fixed_partitions.unwrap_or_else(|| inputs[0].output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self {
            operator,
            fixed_partitions,
            inputs,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn lazily(&self, partition: usize, context: Arc<TaskContext>) -> Result<LazyStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = self.operator.clone().start(Run {
            inputs: self.inputs.clone(),
            partition,
            partitions: self.properties.partitioning.partition_count(),
            context,
            metrics: self.metrics.clone(),
            busy: metrics.elapsed_compute().clone(),
        })?;
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.rows));
        // Lets a statement be cancelled between any two batches, empty ones too.
        let batches = batches.then(|batch| consume_budget().map(|()| batch));
        Ok(batches
            .try_filter(|batch| future::ready(batch.rows > 0))
            .boxed())
    }
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let details = self
            .operator
            .details()
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        match format {
            DisplayFormatType::TreeRender => write!(
                f,
                "{}",
                details
                    .map(|(name, value)| format!("{name}={value}"))
                    .join("\n")
            ),
            _ => write!(
                f,
                "{}: {}",
                self.name(),
                details
                    .map(|(name, value)| format!("{name}=[{value}]"))
                    .join(", ")
            ),
        }
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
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

    /// Its expressions are not of its inputs' schemas, so no rule could read them.
    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Self::new(
            self.operator.clone(),
            inputs,
            self.schema(),
            self.fixed_partitions,
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (schema, batches) = (self.schema(), coalesced(self.lazily(partition, context)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| batch?.gathered(&schema)),
        )))
    }
}

/// The memory that all queries together may take.
pub(crate) fn pool_bytes(pool: &dyn MemoryPool) -> usize {
    match pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        _ => usize::MAX,
    }
}
