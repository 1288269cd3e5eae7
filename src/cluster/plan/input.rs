//! An earlier stage's rows, as a table of a later stage's plan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{TableReference, internal_err};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::cluster::wire::errors;
use crate::operators::Plan;
use crate::operators::plain::{Batches, Exec, Operation};
use crate::plan::partitions_in_order;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Input {
    pub stage: usize,
    pub schema: SchemaRef,
    /// How many one task is expected to get.
    pub rows: Option<usize>,
}

/// A task's connections to the stages that it reads, by their numbers. It is put among the task's settings.
pub(in crate::cluster) struct Connections {
    pub stages: Vec<(usize, Plan)>,
    /// It tells them which task they serve.
    pub context: Arc<TaskContext>,
    pub in_order: bool,
}

impl Input {
    pub fn column_name(place: usize) -> String {
        format!("c{place}")
    }

    pub fn into_scan(self) -> Result<LogicalPlan> {
        let name = TableReference::bare(format!("stage {}", self.stage + 1));
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(self)), None)?.build()
    }

    pub fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source)
            .ok()?
            .downcast_ref()
            .cloned()
    }

    /// The stages that a plan reads, each once.
    pub fn stages_in(plan: &LogicalPlan) -> Result<Vec<usize>> {
        let mut stages = Vec::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                stages.extend(Self::of(scan).map(|input| input.stage));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        stages.sort_unstable();
        stages.dedup();
        Ok(stages)
    }
}

#[async_trait]
impl TableProvider for Input {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Without connections, the plan is only for its columns or for EXPLAIN.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let receiver = Receiver {
            input: self.clone(),
            projection: projection
                .cloned()
                .unwrap_or_else(|| (0..self.schema.fields().len()).collect()),
            connections: session.config().get_extension(),
        };
        let partitions = match receiver.connection() {
            Some((plan, connections)) if !connections.in_order => {
                plan.output_partitioning().partition_count()
            }
            _ => 1,
        };
        let schema = Arc::new(self.schema.project(&receiver.projection)?);
        Ok(Exec::plan(receiver, Vec::new(), schema, partitions))
    }
}

/// A leaf, so that no rule moves anything across the network.
struct Receiver {
    input: Input,
    projection: Vec<usize>,
    connections: Option<Arc<Connections>>,
}

impl Receiver {
    fn connection(&self) -> Option<(&Plan, &Connections)> {
        let connections = self.connections.as_deref()?;
        let (_, plan) = connections
            .stages
            .iter()
            .find(|(stage, _)| *stage == self.input.stage)?;
        Some((plan, connections))
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ReceiveExec: stage={}", self.input.stage + 1)
    }
}

impl Operation for Receiver {
    type Shared = ();

    fn expected_rows(&self) -> Option<usize> {
        self.input.rows
    }

    fn run(exec: Exec<Self>, partition: usize, _: Arc<TaskContext>) -> Result<Batches> {
        let Some((plan, connections)) = exec.operation.connection() else {
            return internal_err!("a stage is not connected");
        };
        let batches = match connections.in_order {
            true => partitions_in_order(plan, &connections.context)?,
            false => plan.execute(partition, connections.context.clone())?,
        };
        Ok(batches
            .map(move |batch| {
                Ok(batch
                    .map_err(errors::received)?
                    .project(&exec.operation.projection)?)
            })
            .boxed())
    }
}
