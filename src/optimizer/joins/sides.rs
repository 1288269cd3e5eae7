//! Keeps the sides that the join order chose, and shares one table of the first between all threads.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

/// With more threads than this, one building a large table while the others wait costs more than dividing both sides.
const MOST_WAITING_THREADS: usize = 4;

/// Takes the place of DataFusion's `JoinSelection`, and leaves to it the plans that were not ordered.
#[derive(Debug)]
pub(in crate::optimizer) struct ChosenSides;

impl PhysicalOptimizerRule for ChosenSides {
    fn name(&self) -> &str {
        "join_selection"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if options.optimizer.join_reordering
            || options.execution.target_partitions > MOST_WAITING_THREADS
        {
            return JoinSelection::new().optimize(plan, options);
        }
        let share = |plan: Arc<dyn ExecutionPlan>| {
            Ok(
                match plan
                    .downcast_ref::<HashJoinExec>()
                    .filter(|join| *join.partition_mode() == PartitionMode::Auto)
                {
                    Some(join) => Transformed::yes(Arc::new(
                        join.builder()
                            .with_partition_mode(PartitionMode::CollectLeft)
                            .build()?,
                    ) as _),
                    None => Transformed::no(plan),
                },
            )
        };
        Ok(plan.transform_up(share)?.data)
    }
}
