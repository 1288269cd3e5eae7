//! Optimizes a planned query and starts it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Planned, Planner};
use crate::workers::{self, Query};
use crate::{Result, optimizer, stack};

/// A query whose tree may take more stack than this runs on one thread, whose stack terrane can grow.
const STACK_BYTES_OF_ANY_THREAD: usize = 8 << 20;
/// How far a partition runs ahead of the one whose rows are being given out.
const BATCHES_AHEAD: usize = 64;
/// The tasks of a plan that was dropped end on other threads.
const TIME_TO_FREE_MEMORY: Duration = Duration::from_millis(50);

impl Planner<'_> {
    /// The stream may be polled again after its end.
    pub async fn execute(self, planned: Planned) -> Result<SendableRecordBatchStream> {
        let stack_bytes = self.stack_bytes + planned.stack_bytes;
        let started = stack::guarded_future(stack_bytes, self.start(planned.plan, stack_bytes));
        let batches = started.await?;

        // From the physical plan, since only that knows the types after coercion.
        let physical = batches.schema();
        let fields = (physical.fields().iter().zip(planned.names))
            .map(|(field, name)| field.as_ref().clone().with_name(name).with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let named = schema.clone();
        let batches = stack::guarded_stream(stack_bytes, batches);
        let batches = batches.fuse().map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(
                named.clone(),
                columns,
                &options,
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    /// The physical plan, with its columns under these names, for operators to be put on.
    pub async fn physical(
        self,
        planned: Planned,
        names: Vec<String>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stack_bytes = self.stack_bytes + planned.stack_bytes;
        let planning = async {
            self.operators(
                &self.optimized(planned.plan, stack_bytes).await?,
                stack_bytes,
            )
            .await
        };
        with_names(stack::guarded_future(stack_bytes, planning).await?, names)
    }

    /// The query as workers take it. `None` if it is too deep for their threads.
    pub async fn for_workers(self, planned: Planned) -> Result<Option<Query>> {
        let stack_bytes = self.stack_bytes + planned.stack_bytes;
        match self.may_use_workers(stack_bytes) {
            true => stack::guarded_future(stack_bytes, self.optimized(planned.plan, stack_bytes))
                .await
                .map(Some),
            false => Ok(None),
        }
    }

    /// A continuous query is run inside a commit, which waits for no worker's scan.
    pub fn may_use_workers(self, stack_bytes: usize) -> bool {
        !self.is_standing && stack_bytes <= STACK_BYTES_OF_ANY_THREAD
    }

    async fn start(
        self,
        plan: LogicalPlan,
        stack_bytes: usize,
    ) -> Result<SendableRecordBatchStream> {
        let query = self.optimized(plan, stack_bytes).await?;
        let (plan, context) = (
            self.operators(&query, stack_bytes).await?,
            task_context(&query.state),
        );
        match query.in_order {
            true => partitions_in_order(&plan, &context),
            false => Ok(spilling_if_needed(execute_stream(plan, context)?, query)),
        }
    }

    async fn operators(self, query: &Query, stack_bytes: usize) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(workers) = workers::of(self.state).filter(|_| self.may_use_workers(stack_bytes))
            && let Some(plan) = workers.plan(query).await?
        {
            return Ok(plan);
        }
        Ok(query.optimized.operators(&query.state).await?)
    }

    async fn optimized(self, plan: LogicalPlan, stack_bytes: usize) -> Result<Query> {
        let (mut state, snapshot) = (self.state.clone(), self.transaction.snapshot().clone());
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time = self.now();
        let optimized = optimizer::optimize(plan, &mut state, &snapshot).await?;

        let in_order = passes_rows_through(&optimized.plan)?;
        let options = state.config_mut().options_mut();
        if in_order {
            options.optimizer.enable_round_robin_repartition = false;
            options.execution.enable_file_stream_work_stealing = false;
        }
        if stack_bytes > STACK_BYTES_OF_ANY_THREAD {
            options.execution.target_partitions = 1;
        }
        Ok(Query {
            optimized,
            state,
            snapshot,
            in_order,
        })
    }
}

/// Without the functions, which a plan holds already and which are hundreds to copy.
fn task_context(state: &SessionState) -> Arc<TaskContext> {
    let context = TaskContext::new(
        None,
        state.session_id().to_owned(),
        state.config().clone(),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        state.runtime_env().clone(),
    );
    Arc::new(context)
}

/// DataFusion's hash join does not spill. If memory runs out before the first row, which is when it builds its table,
/// this starts again with joins that do.
fn spilling_if_needed(
    mut batches: SendableRecordBatchStream,
    mut query: Query,
) -> SendableRecordBatchStream {
    let schema = batches.schema();
    let chosen = async move {
        let first = batches.next().await;
        let spilling = match &first {
            Some(Err(error)) if is_out_of_memory(error) => {
                query.optimized.spilling(&mut query.state)?
            }
            _ => None,
        };
        let Some(spilling) = spilling else {
            return Ok::<_, DataFusionError>(stream::iter(first).chain(batches).boxed());
        };
        drop(batches);
        tokio::time::sleep(TIME_TO_FREE_MEMORY).await;
        let plan = spilling.operators(&query.state).await?;
        Ok(execute_stream(plan, task_context(&query.state))?.boxed())
    };
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        stream::once(chosen).try_flatten(),
    ))
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

/// The plan with its first columns under these names, and no others.
pub(crate) fn with_names(
    plan: Arc<dyn ExecutionPlan>,
    names: Vec<String>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = plan.schema();
    if schema.fields().iter().map(|field| field.name()).eq(&names) {
        return Ok(plan);
    }
    let columns =
        schema.fields().iter().enumerate().map(|(place, field)| {
            Arc::new(Column::new(field.name(), place)) as Arc<dyn PhysicalExpr>
        });
    Ok(Arc::new(ProjectionExec::try_new(columns.zip(names), plan)?))
}

/// Whether the plan only filters and computes. Its rows then keep the order of the table or file: a
/// loaded table stays sorted as its file was, and the last row for a key is the one that wins.
fn passes_rows_through(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let reorders = |node: &LogicalPlan| {
        Ok(!matches!(
            node,
            Projection(_)
                | Filter(_)
                | TableScan(_)
                | SubqueryAlias(_)
                | Limit(_)
                | Unnest(_)
                | Union(_)
                | Values(_)
                | EmptyRelation(_)
        ))
    };
    Ok(!plan.exists(reorders)?)
}

/// Runs all partitions at once, and gives out their rows one partition after another.
pub(crate) fn partitions_in_order(
    plan: &Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    if plan.output_partitioning().partition_count() <= 1 {
        return Ok(execute_stream(plan.clone(), context.clone())?);
    }
    let mut partitions = Vec::new();
    for partition in 0..plan.output_partitioning().partition_count() {
        let mut batches = plan.execute(partition, context.clone())?;
        let mut builder = RecordBatchReceiverStreamBuilder::new(plan.schema(), BATCHES_AHEAD);
        let sender = builder.tx();
        builder.spawn(async move {
            while let Some(batch) = batches.next().await {
                let failed = batch.is_err();
                if sender.send(batch).await.is_err() || failed {
                    break;
                }
            }
            Ok(())
        });
        partitions.push(builder.build());
    }
    let batches = stream::iter(partitions).flatten();
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        plan.schema(),
        batches,
    )))
}
