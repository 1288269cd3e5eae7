//! Replaces nested loops by the indexed join wherever their condition allows.

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;

use super::SpatialJoinExec;
use super::condition::{Condition, side_to_index};

/// It runs after DataFusion has put the smaller input on the left.
#[derive(Debug)]
pub(crate) struct IndexedJoins;

impl PhysicalOptimizerRule for IndexedJoins {
    fn name(&self) -> &str {
        "spatial_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(plan.transform_up(replace)?.data)
    }
}

fn replace(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some((join, filter)) = plan
        .downcast_ref::<NestedLoopJoinExec>()
        .and_then(|join| Some((join, join.filter()?)))
    else {
        return Ok(Transformed::no(plan));
    };
    if side_to_index(filter) == Some(JoinSide::Right) {
        return join.swap_inputs()?.transform_up(replace);
    }
    Ok(match Condition::of(filter)? {
        Some(condition) => {
            let (inputs, projection) = (
                [join.left().clone(), join.right().clone()],
                join.projection().as_deref().map(<[_]>::to_vec),
            );
            Transformed::yes(Arc::new(SpatialJoinExec::try_new(
                inputs,
                condition,
                *join.join_type(),
                projection,
            )?))
        }
        None => Transformed::no(plan),
    })
}
