//! A stage's task as datafusion-distributed sees it: one operator, whose inputs are the network. It becomes our
//! operators only where it runs.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::plan::input::Connections;
use super::wire::errors::{self, garbled};
use super::wire::parcel::Parcel;
use super::worker::{Running, Workshop};
use crate::lazy::PerRun;
use crate::operators::Plan;
use crate::operators::plain::{Batches, Exec, Operation};
use crate::optimizer::Optimized;
use crate::plan::partitions_in_order;
use crate::{Error, ErrorKind};

/// Turns a stage's plan into operators.
pub(super) async fn operators(
    plan: &Optimized,
    mut state: SessionState,
    connections: Option<Connections>,
) -> Result<(Plan, SessionState)> {
    // Any column that has travelled may have NULLs.
    state
        .config_mut()
        .options_mut()
        .execution
        .skip_physical_aggregate_schema_check = true;
    if let Some(connections) = connections {
        state.config_mut().set_extension(Arc::new(connections));
    }
    Ok((plan.operators(&state).await?, state))
}

/// A task's operators, and what they run with.
pub(super) struct Started {
    pub plan: Plan,
    pub context: Arc<TaskContext>,
    pub in_order: bool,
    pub _running: Option<Running>,
}

impl Started {
    /// One of so many partitions, however many the operators have.
    fn partition(&self, partition: usize, partitions: usize) -> Result<Batches> {
        if self.in_order {
            return Ok(partitions_in_order(&self.plan, &self.context)?.boxed());
        } else if partitions == 1 {
            return Ok(execute_stream(self.plan.clone(), self.context.clone())?.boxed());
        }
        let own =
            (partition..self.plan.output_partitioning().partition_count()).step_by(partitions);
        let streams: Vec<_> = own
            .map(|partition| self.plan.execute(partition, self.context.clone()))
            .try_collect()?;
        Ok(stream::select_all(streams).boxed())
    }
}

/// The rows under the names and types that their readers were promised.
pub(super) fn conformed(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strictly = CastOptions {
        safe: false,
        ..Default::default()
    };
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.try_collect()?,
        &options,
    )?)
}

/// The coordinator's part. Its inputs are the stages with these numbers.
pub(super) struct Head {
    pub plan: Optimized,
    pub state: SessionState,
    pub stages: Vec<usize>,
    pub in_order: bool,
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CoordinatorExec")
    }
}

impl Operation for Head {
    type Shared = ();

    fn run(exec: Exec<Self>, _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let start = async move {
            let (head, schema) = (&exec.operation, exec.schema());
            let stages = head
                .stages
                .iter()
                .copied()
                .zip(exec.inputs.clone())
                .collect();
            let connections = Connections {
                stages,
                context,
                in_order: head.in_order,
            };
            let (plan, state) =
                operators(&head.plan, head.state.clone(), Some(connections)).await?;
            let started = Started {
                plan,
                context: state.task_ctx(),
                in_order: head.in_order,
                _running: None,
            };
            Result::<_>::Ok(
                started
                    .partition(0, 1)?
                    .map(move |batch| conformed(batch?, &schema)),
            )
        };
        Ok(start.try_flatten_stream().boxed())
    }
}

/// A worker's part. Its inputs are its parcel, and then the stages with these numbers.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    pub number: usize,
    pub stages: Vec<usize>,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TaskExec: stage={}", self.number + 1)
    }
}

impl Operation for Task {
    /// The engine keeps a task long after its end, so only its streams hold its operators.
    type Shared = PerRun<Arc<OnceCell<Result<Started, Error>>>>;

    fn run(exec: Exec<Self>, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let (Some(workshop), Some(parcel)) = (
            context.session_config().get_extension::<Workshop>(),
            exec.inputs[0].downcast_ref::<Exec<Parcel>>(),
        ) else {
            return internal_err!("a task can run only on a worker");
        };
        let (parcel, shared) = (
            parcel.operation.clone(),
            exec.shared.get(exec.partitions(), Arc::default),
        );
        let start = async move {
            let stages = exec
                .operation
                .stages
                .iter()
                .copied()
                .zip(exec.inputs[1..].iter().cloned())
                .collect();
            let started = shared
                .get_or_init(|| workshop.start(&parcel, stages, context, exec.schema()))
                .await;
            let batches = started
                .as_ref()
                .map_err(Error::clone)?
                .partition(partition, exec.partitions())?;
            Result::<_>::Ok(batches.map(move |batch| {
                let _held = &shared;
                conformed(batch?, &exec.schema())
            }))
        };
        // The transport would take a panic for the end of the rows.
        let batches = AssertUnwindSafe(start.try_flatten_stream())
            .catch_unwind()
            .map(|outcome| {
                outcome.unwrap_or_else(|_| {
                    Err(ErrorKind::Internal
                        .because("a worker's task failed; its standard error says where")
                        .into())
                })
            });
        Ok(batches.map_err(errors::sent).boxed())
    }
}

impl fmt::Display for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ParcelExec: bytes={}", self.encoded_len())
    }
}

impl Operation for Parcel {
    type Shared = ();

    fn run(_: Exec<Self>, _: usize, _: Arc<TaskContext>) -> Result<Batches> {
        internal_err!("a parcel has no rows")
    }
}

impl Parcel {
    pub fn into_plan(self) -> Plan {
        Exec::plan(
            self,
            Vec::new(),
            Arc::new(arrow::datatypes::Schema::empty()),
            1,
        )
    }
}

/// A parcel has no inputs, and a task has at least that.
#[derive(Debug)]
pub(super) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(parcel) = node.downcast_ref::<Exec<Parcel>>() {
            Ok(parcel.operation.encode(bytes).map_err(garbled)?)
        } else if let Some(task) = node.downcast_ref::<Exec<Task>>() {
            Ok(
                serde_json::to_writer(bytes, &(&*task.operation, task.schema(), task.partitions()))
                    .map_err(garbled)?,
            )
        } else {
            not_impl_err!("{} cannot be sent to a worker", node.name())
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        if inputs.is_empty() {
            return Ok(Parcel::decode(Bytes::copy_from_slice(bytes))
                .map_err(garbled)?
                .into_plan());
        }
        let (task, schema, partitions): (Task, _, _) =
            serde_json::from_slice(bytes).map_err(garbled)?;
        Ok(Exec::plan(task, inputs.to_vec(), schema, partitions))
    }
}
