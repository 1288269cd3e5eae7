//! Runs a query on workers, and again without one that is lost before it has given a row.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::DistributedExec;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::coordinator::Coordinator;
use super::members::Crew;
use super::plan::input::Input;
use super::plan::{self, Cut};
use super::stages::Builder;
use super::task::{Head, conformed, operators};
use crate::operators::Plan;
use crate::operators::plain::{Batches, Exec, Operation};
use crate::optimizer::Optimized;
use crate::plan::partitions_in_order;
use crate::workers::Query;
use crate::{Error, ErrorKind, Result};

/// Then it runs on the coordinator alone.
const MOST_TRIES: usize = 4;

/// A query, cut for the workers that are there.
pub(super) struct Attempt {
    pub coordinator: Coordinator,
    pub query: Query,
    pub crew: Crew,
    pub cut: Cut,
}

impl Attempt {
    /// `plan` is the query's, or that under its EXPLAIN.
    pub async fn new(
        coordinator: &Coordinator,
        query: &Query,
        plan: &LogicalPlan,
    ) -> Result<Option<Self>> {
        let Some(crew) = coordinator.members.crew() else {
            return Ok(None);
        };
        let cut = plan::cut(plan, query, &coordinator.expressions, crew.len(), true).await?;
        Ok(cut.map(|cut| Self {
            coordinator: coordinator.clone(),
            query: query.clone(),
            crew,
            cut,
        }))
    }

    pub fn optimized(&self, plan: &LogicalPlan) -> Optimized {
        Optimized {
            plan: plan.clone(),
            has_own_operators: self.query.optimized.has_own_operators,
        }
    }

    /// The operators of a stage, not connected to any other.
    pub async fn preview(&self, plan: &LogicalPlan) -> Result<Plan> {
        Ok(
            operators(&self.optimized(plan), self.query.state.clone(), None)
                .await?
                .0,
        )
    }

    pub async fn schema(&self) -> Result<SchemaRef> {
        let schema = self.preview(&self.cut.last.plan).await?.schema();
        let fields = schema
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        Ok(Arc::new(Schema::new(fields.collect_vec())))
    }

    /// The plan, and its rows.
    pub fn start(&self, schema: SchemaRef, collects_metrics: bool) -> Result<(Plan, Batches)> {
        let Self {
            coordinator,
            query,
            crew,
            cut,
        } = self;
        let mut builder = Builder::new(
            coordinator,
            crew,
            &query.state,
            coordinator.manner(&query.state, Some(query)),
            &cut.stages,
        );
        let stages = Input::stages_in(&cut.last.plan)?;
        let inputs = stages
            .iter()
            .map(|&stage| builder.network(stage, 1))
            .try_collect()?;
        builder.reads.iter().try_for_each(|read| read.note())?;
        let head = Head {
            plan: self.optimized(&cut.last.plan),
            state: query.state.clone(),
            stages,
            in_order: query.in_order,
        };
        let plan = Arc::new(
            DistributedExec::new(Exec::plan(head, inputs, schema, 1))
                .with_metrics_collection(collects_metrics),
        );
        let (mut batches, members, crew) = (
            plan.execute(0, builder.context(collects_metrics)?)?,
            coordinator.members.clone(),
            crew.clone(),
        );
        let watched = async_try_stream(|mut output| async move {
            let mut loss = std::pin::pin!(members.loss(&crew));
            loop {
                let error = tokio::select! {
                    biased;
                    batch = batches.try_next() => match batch {
                        Ok(Some(batch)) => {
                            output.emit(batch).await;
                            continue;
                        }
                        Ok(None) => return Ok(()),
                        Err(error) => error.into(),
                    },
                    loss = &mut loss => loss,
                };
                drop(batches);
                return Err(members.explain(&crew, error).await.into());
            }
        });
        Ok((plan, watched.boxed()))
    }
}

pub(super) async fn plan(coordinator: &Coordinator, query: &Query) -> Result<Option<Plan>> {
    let Some(attempt) = Attempt::new(coordinator, query, &query.optimized.plan).await? else {
        return Ok(None);
    };
    let schema = attempt.schema().await?;
    Ok(Some(Exec::plan(attempt, Vec::new(), schema, 1)))
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "ClusterExec: workers={}, stages={}",
            self.crew.len(),
            self.cut.stages.len()
        )
    }
}

impl Operation for Attempt {
    type Shared = ();

    fn run(exec: Exec<Self>, _: usize, _: Arc<TaskContext>) -> datafusion::error::Result<Batches> {
        let (first, schema) = (exec.operation.clone(), exec.schema());
        let batches = async_try_stream(|mut output| async move {
            let (query, mut attempt) = (&first.query, Some(first.clone()));
            for _ in 0..MOST_TRIES {
                let Some(current) = attempt else { break };
                let (mut batches, mut has_rows) = (current.start(schema.clone(), false)?.1, false);
                let error = loop {
                    match batches.try_next().await.map_err(Error::from) {
                        Ok(Some(batch)) => {
                            has_rows |= batch.num_rows() > 0;
                            output.emit(batch).await;
                        }
                        Ok(None) => return Ok(()),
                        Err(error) => break error,
                    }
                };
                if has_rows || error.kind() != ErrorKind::WorkerLost {
                    return Err(error.into());
                }
                attempt = Self::new(&first.coordinator, query, &query.optimized.plan)
                    .await?
                    .map(Arc::new);
            }
            let mut batches = partitions_in_order(
                &query.optimized.operators(&query.state).await?,
                &query.state.task_ctx(),
            )?;
            while let Some(batch) = batches.try_next().await? {
                output.emit(conformed(batch, &schema)?).await;
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}
