//! A call as an operator.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder, UserDefinedLogicalNodeCore};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};

use super::Mining;
use super::streams::{Job, Prepared};
use crate::error::refuse;
use crate::question::Question;

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

/// Turns calls into scans for the planner that it wraps, which need know nothing of them.
#[derive(Debug)]
pub(crate) struct MiningPlanner(pub Planner);

#[async_trait]
impl QueryPlanner for MiningPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let search = plan.apply_with_subqueries(|node| {
            Ok(Mining::of(node).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
        });
        if search? != TreeNodeRecursion::Stop {
            return self.0.create_physical_plan(plan, session).await;
        }
        let mut numbers = 1..;
        let as_scan = |node: LogicalPlan| {
            let Some(mining) = Mining::of(&node) else {
                return Ok(Transformed::no(node));
            };
            let table = Arc::new(Mined {
                mining: mining.clone(),
                planner: self.0.clone(),
            });
            // DataFusion takes scans of one name for the same, and would run only one of two such subqueries.
            let name = format!("mined_{}", numbers.next().expect("they never end"));
            let mut scan = TableScanBuilder::new(name, provider_as_source(table)).build()?;
            scan.projected_schema = mining.schema().clone();
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        };
        let plan = plan.clone().transform_down_with_subqueries(as_scan)?.data;
        // A scan learns which of its columns are read, and listing the items is most of the work.
        let pruning = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
        let plan =
            pruning.optimize(plan, &OptimizerContext::new().with_max_passes(1), |_, _| {})?;
        self.0.create_physical_plan(&plan, session).await
    }
}

#[derive(Debug)]
struct Mined {
    mining: Mining,
    planner: Planner,
}

#[async_trait]
impl TableProvider for Mined {
    fn schema(&self) -> SchemaRef {
        self.mining.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let question = self.mining.question()?;
        // The input is optimized later, with the plan around it. Some rules cannot run twice.
        let unoptimized = session
            .as_any()
            .downcast_ref::<SessionState>()
            .map(|state| {
                SessionStateBuilder::new_from_existing(state.clone())
                    .with_physical_optimizer_rules(Vec::new())
                    .build()
            });
        let unoptimized = unoptimized.map(|mut state| {
            *state.execution_props_mut() = session.execution_props().clone();
            state
        });
        let input = MiningPlanner(self.planner.clone())
            .create_physical_plan(
                self.mining.input(),
                unoptimized.as_ref().map_or(session, |state| state),
            )
            .await?;
        if input.boundedness().is_unbounded() {
            refuse!(BadCall, "a query that never ends cannot be mined");
        }
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let threads = session.config().target_partitions();
        // Rules need each other's counts, so one stream divides their work among the threads.
        let partitions = if question.min_confidence.is_some() {
            1
        } else {
            threads
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema().project(&columns)?)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(MiningExec {
            input,
            call: Arc::new(Call {
                mining: self.mining.clone(),
                question,
                columns,
                threads,
            }),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            preparing: OnceLock::new(),
        }))
    }
}

#[derive(Debug)]
pub(super) struct Call {
    pub mining: Mining,
    pub question: Question,
    pub columns: Vec<usize>,
    pub threads: usize,
}

type Preparing = Shared<BoxFuture<'static, Result<Arc<Prepared>, Arc<DataFusionError>>>>;

/// Mines its whole input. Its partitions share the baskets, and each takes the next subtree when it is free.
#[derive(Debug)]
struct MiningExec {
    input: Arc<dyn ExecutionPlan>,
    call: Arc<Call>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    preparing: OnceLock<Preparing>,
}

impl DisplayAs for MiningExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let start = if format == DisplayFormatType::TreeRender {
            ""
        } else {
            "MiningExec: "
        };
        let columns = itertools::join(
            self.schema().fields().iter().map(|field| field.name()),
            ", ",
        );
        write!(f, "{start}{}, projection=[{columns}]", self.call.mining)
    }
}

impl ExecutionPlan for MiningExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: inputs.swap_remove(0),
            call: self.call.clone(),
            properties: self.properties.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
            preparing: OnceLock::new(),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let job = Job {
            call: self.call.clone(),
            schema: self.schema(),
            context,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        let preparing = self.preparing.get_or_init(|| {
            job.clone()
                .prepare(self.input.clone())
                .map_err(Arc::new)
                .boxed()
                .shared()
        });
        let batches = preparing
            .clone()
            .map_err(DataFusionError::Shared)
            .map_ok(|prepared| job.answer(prepared));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.try_flatten_stream(),
        )))
    }
}
