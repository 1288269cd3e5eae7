//! Keeps a SELECT list from being computed on rows that a filter or a limit is about to drop.
//!
//! DataFusion moves a projection below them whenever it has fewer columns than its input. Then
//! `SELECT id, a / b FROM t WHERE id = 1` fails on another row's zero, and a costly function runs on all
//! the rows. So while its rule runs, such operators wear a cover that lets only plain columns pass.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, all_columns, try_embed_projection};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// Takes the place of DataFusion's `ProjectionPushdown`.
#[derive(Debug)]
pub(super) struct LateProjections;

impl PhysicalOptimizerRule for LateProjections {
    fn name(&self) -> &str {
        "ProjectionPushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let cover = |plan: Plan| {
            Ok(
                match plan.is::<FilterExec>()
                    || plan.fetch().is_some() && !plan.children().is_empty()
                {
                    true => Transformed::yes(Arc::new(Covered(plan)) as Plan),
                    false => Transformed::no(plan),
                },
            )
        };
        let uncover = |plan: Plan| {
            Ok(plan
                .downcast_ref()
                .map(|Covered(inner)| inner.clone())
                .map_or(Transformed::no(plan), Transformed::yes))
        };
        let pushed = ProjectionPushdown::new().optimize(plan.transform_up(cover)?.data, options)?;
        Ok(pushed.transform_up(uncover)?.data)
    }
}

#[derive(Debug)]
struct Covered(Plan);

impl DisplayAs for Covered {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for Covered {
    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let direct = ProjectionExec::try_new(projection.expr().to_vec(), self.0.clone())?;
        match self.0.downcast_ref::<FilterExec>() {
            _ if all_columns(direct.expr()) => self.0.try_swapping_with_projection(&direct),
            Some(filter) => try_embed_projection(&direct, filter),
            None => Ok(None),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let mut children = children.into_iter();
        let replace = |_| {
            Ok(Transformed::yes(
                children.next().expect("there are as many as before"),
            ))
        };
        Ok(Arc::new(Self(self.0.clone().map_children(replace)?.data)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
