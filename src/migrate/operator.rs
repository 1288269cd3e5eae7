//! What this room's operators share as `ExecutionPlan`s. Each has one partition, and they are put together
//! after DataFusion's optimizers have run.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{Expression, Plan};

pub(super) type Batches = BoxStream<'static, crate::Result<RecordBatch>>;

/// It displays as its line of EXPLAIN.
pub(super) trait Operator: fmt::Display + Send + Sync + 'static {
    fn run(
        self: Arc<Self>,
        inputs: &[Plan],
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches>;
}

#[derive(Clone)]
pub(super) struct OperatorExec {
    operator: Arc<dyn Operator>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl OperatorExec {
    pub fn plan(operator: Arc<dyn Operator>, inputs: Vec<Plan>, schema: SchemaRef) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self {
            operator,
            inputs,
            properties: Arc::new(properties),
        })
    }
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt(f)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt(f)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            inputs,
            ..Self::clone(&self)
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self
            .operator
            .clone()
            .run(&self.inputs, self.schema(), context)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map_err(DataFusionError::from),
        )))
    }
}

/// Does `work` on any thread.
pub(super) fn spawned<T: Send + 'static>(
    work: impl FnOnce() -> crate::Result<T> + Send + 'static,
) -> impl Future<Output = crate::Result<T>> {
    let task = datafusion::common::runtime::SpawnedTask::spawn(async { work() });
    async {
        task.join_unwind()
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}

/// Cuts a stream into runs of batches, each of which ends once it `is_full` of so many rows and bytes.
pub(super) fn runs(
    input: SendableRecordBatchStream,
    is_full: impl Fn(usize, usize) -> bool + Copy + Send + 'static,
) -> BoxStream<'static, crate::Result<Vec<RecordBatch>>> {
    Box::pin(futures::stream::try_unfold(
        futures::StreamExt::fuse(input),
        move |mut input| async move {
            let (mut run, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while (run.is_empty() || !is_full(rows, bytes))
                && let Some(batch) = input.try_next().await?
            {
                (rows, bytes) = (
                    rows + batch.num_rows(),
                    bytes + terrane_store::batch_bytes(&batch),
                );
                run.extend((batch.num_rows() > 0).then_some(batch));
            }
            Ok((!run.is_empty()).then_some((run, input)))
        },
    ))
}
