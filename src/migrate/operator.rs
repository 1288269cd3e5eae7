//! What this room's operators share as `ExecutionPlan`s. Each has one partition, and they are put together
//! after DataFusion's optimizers have run.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::Plan;
use crate::operators::plain::{self, Exec, Operation};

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

pub(super) fn plan_of(operator: Arc<dyn Operator>, inputs: Vec<Plan>, schema: SchemaRef) -> Plan {
    Exec::plan(operator, inputs, schema, 1)
}

impl Operation for Arc<dyn Operator> {
    type Shared = ();

    fn run(exec: Exec<Self>, _: usize, context: Arc<TaskContext>) -> Result<plain::Batches> {
        let batches = Self::clone(&exec.operation).run(&exec.inputs, exec.schema(), context)?;
        Ok(batches.err_into().boxed())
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
