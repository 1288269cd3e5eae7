//! Has DataFusion plan the nodes that we have no operator for.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Planner;
use super::sideways::Sideways;
use crate::operators::Plan;
use crate::optimizer::scan_of;

impl Planner<'_> {
    /// The node and all that is under it.
    pub(super) async fn stock_plan(&self, plan: &LogicalPlan) -> Result<Plan> {
        let plan = plan
            .clone()
            .transform_up(|node| node.map_subqueries(|query| self.read_from_plan(query)))?
            .data;
        let planned = self
            .all
            .state
            .query_planner()
            .create_physical_plan(&plan, self.all.state)
            .await?;
        let unseal = |plan: Plan| {
            Ok(plan
                .downcast_ref()
                .map(|Sealed(inner)| inner.clone())
                .map_or(Transformed::no(plan), Transformed::yes))
        };
        Ok(planned.transform_up(unseal)?.data)
    }

    /// The node, on inputs of our planning.
    pub(super) async fn stock_node(&self, plan: &LogicalPlan) -> Result<Plan> {
        let mut inputs = Vec::new();
        for input in plan.inputs() {
            let planned = Sealed(self.node(input, Sideways::default()).await?);
            inputs.push(scan_of(
                provider_as_source(Arc::new(planned)),
                input.schema().clone(),
            ));
        }
        let mut inputs = inputs.into_iter();
        let node = plan.clone().map_children(|_| {
            Ok(Transformed::yes(
                inputs.next().expect("there are as many as before"),
            ))
        })?;
        self.stock_plan(&node.data).await
    }

    /// A scalar subquery that only gives the value that we have planned for, so that it does not run twice.
    fn read_from_plan(&self, query: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Subquery(query) = query else {
            return Ok(Transformed::no(query));
        };
        let (schema, nothing) = (query.subquery.schema().clone(), DFSchema::empty());
        let (value, properties) = (
            Expr::ScalarSubquery(query.clone()),
            self.all.state.execution_props(),
        );
        let value = create_physical_expr(&value, &nothing, properties, &self.subqueries)?;
        let row = Arc::new(PlaceholderRowExec::new(nothing.inner().clone()));
        let row = ProjectionExec::try_new([(value, schema.field(0).name().clone())], row)?;
        let subquery = scan_of(provider_as_source(Arc::new(Sealed(Arc::new(row)))), schema).into();
        Ok(Transformed::yes(LogicalPlan::Subquery(Subquery {
            subquery,
            ..query
        })))
    }
}

/// A finished plan, as a table and as a leaf, so that no rule looks into it.
#[derive(Clone, Debug)]
pub(super) struct Sealed(pub Plan);

#[async_trait]
impl TableProvider for Sealed {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(Arc::new(self.clone()))
    }
}

impl DisplayAs for Sealed {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for Sealed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
