//! A subplan that a query has several times, computed once.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::TableType;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    displayable, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

/// Each scan of it reads the one result of its optimized plan, which lives as long as the statement.
#[derive(Debug)]
pub(crate) struct SharedTable {
    plan: LogicalPlan,
    number: usize,
    computed: OnceCell<Arc<Computed>>,
}

type Rows = Arc<(Vec<RecordBatch>, MemoryReservation)>;

type Computing = Shared<BoxFuture<'static, Result<Rows, Arc<DataFusionError>>>>;

#[derive(Debug)]
struct Computed {
    plan: Arc<dyn ExecutionPlan>,
    rows: OnceLock<Computing>,
}

impl SharedTable {
    pub fn new(plan: LogicalPlan, number: usize) -> Self {
        Self {
            plan,
            number,
            computed: OnceCell::new(),
        }
    }
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut is_first = false;
        let plan = async {
            is_first = true;
            let plan = session
                .query_planner()
                .create_physical_plan(&self.plan, session)
                .await?;
            Result::<_>::Ok(Arc::new(Computed {
                plan,
                rows: OnceLock::new(),
            }))
        };
        let computed = self.computed.get_or_try_init(|| plan).await?.clone();
        let partitions = Partitioning::UnknownPartitioning(
            computed.plan.output_partitioning().partition_count(),
        );
        let properties = PlanProperties::new(
            EquivalenceProperties::new(computed.plan.schema()),
            partitions,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SharedExec {
            computed,
            number: self.number,
            is_first,
            properties: Arc::new(properties),
        }))
    }
}

/// A leaf, so that no rule fits the shared plan to one of its readers.
#[derive(Debug)]
struct SharedExec {
    computed: Arc<Computed>,
    number: usize,
    /// Whether EXPLAIN shows the plan here.
    is_first: bool,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return write!(f, "number={}", self.number);
        }
        write!(f, "SharedExec: number={}", self.number)?;
        let plan = self.is_first.then(|| {
            displayable(self.computed.plan.as_ref())
                .indent(false)
                .to_string()
        });
        plan.iter()
            .flat_map(|plan| plan.lines())
            .try_for_each(|line| write!(f, "\n| {line}"))
    }
}

async fn compute(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Rows> {
    let (mut batches, memory) = (
        Vec::new(),
        MemoryConsumer::new("SharedExec").register(context.memory_pool()),
    );
    let mut input = execute_stream(plan, context)?;
    while let Some(batch) = input.try_next().await? {
        memory.try_grow(terrane_store::batch_bytes(&batch))?;
        batches.push(batch);
    }
    Ok(Arc::new((batches, memory)))
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.computed.rows.get_or_init(|| {
            compute(self.computed.plan.clone(), context)
                .map_err(Arc::new)
                .boxed()
                .shared()
        });
        let partitions = self.properties.partitioning.partition_count();
        let own = move |rows: Rows| {
            stream::iter(
                (partition..rows.0.len())
                    .step_by(partitions)
                    .map(move |place| Ok(rows.0[place].clone())),
            )
        };
        let batches = rows
            .clone()
            .map_err(DataFusionError::Shared)
            .map_ok(own)
            .try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
