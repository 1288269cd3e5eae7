//! `unnest` repeats rows, so its input's keys are none of its own. DataFusion passes them on all the same, and then
//! drops a DISTINCT, or terms of GROUP BY and ORDER BY, that a key seems to make needless.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use sqlparser::ast::TableFactor;

/// The rules that read keys. Any rule may bring the false ones back, so they are taken off before each of these.
pub(super) const READERS: [&str; 4] = [
    "replace_distinct_aggregate",
    "eliminate_duplicated_expr",
    "eliminate_join",
    "optimize_projections",
];

pub(super) fn without_false_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_false_key = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Unnest(_))
            && !node.schema().functional_dependencies().is_empty()
    };
    let search = plan.apply_with_subqueries(|node| match has_false_key(node) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    })?;
    if search != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(plan));
    }
    let mut is_above_one = false;
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Unnest(mut unnest) => {
            is_above_one = true;
            let keyless = DFSchema::clone(&unnest.schema)
                .with_functional_dependencies(FunctionalDependencies::empty())?;
            unnest.schema = Arc::new(keyless);
            Ok(Transformed::yes(LogicalPlan::Unnest(unnest)))
        }
        _ if is_above_one => node.recompute_schema().map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })
}

#[derive(Debug)]
pub(super) struct UnnestKeys;

impl OptimizerRule for UnnestKeys {
    fn name(&self) -> &str {
        "unnest_keys"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        without_false_keys(plan)
    }
}

/// Does the same to each table in FROM, since planning adds to GROUP BY every column that a key seems to fix.
#[derive(Debug, Default)]
pub(crate) struct UnnestedRelations {
    /// Set when the next call is for the relation that this planner has itself passed on.
    is_passed_on: AtomicBool,
}

impl RelationPlanner for UnnestedRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_passed_on.fetch_not(Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = without_false_keys(context.plan(relation)?)?.data;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, None,
        ))))
    }
}
