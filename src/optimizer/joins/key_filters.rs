//! Passes the keys of each hash join's first side to the scans that its second side's keys come from.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use crate::operators::CollectKeysExec;
use crate::optimizer::Switches;
use crate::table::{PromisedKeys, ScanExec, is_key_type};

type Plan = Arc<dyn ExecutionPlan>;

/// It runs last, since the two ends of a filter must stay where they are.
#[derive(Debug)]
pub(in crate::optimizer) struct KeyFilters;

impl PhysicalOptimizerRule for KeyFilters {
    fn name(&self) -> &str {
        "key_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        // A recursive query runs its plan again, and the keys are collected once.
        if !Switches::of(options).filter_by_keys
            || plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))?
        {
            return Ok(plan);
        }
        Ok(plan.transform_up(pass_keys)?.data)
    }
}

fn place_of(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}

/// Whether a row of the second side that matches nothing makes no difference.
fn ignores_unmatched_probes(join: &HashJoinExec) -> bool {
    use JoinType::*;
    matches!(
        join.join_type(),
        Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi
    ) && !join.null_aware
        && join.null_equality() == NullEquality::NullEqualsNothing
}

fn pass_keys(plan: Plan) -> Result<Transformed<Plan>> {
    let Some(join) = plan
        .downcast_ref::<HashJoinExec>()
        .filter(|join| ignores_unmatched_probes(join))
    else {
        return Ok(Transformed::no(plan));
    };
    let (mut first, mut second) = (join.left().clone(), join.right().clone());
    for (key, other) in join.on() {
        if let Some(place) =
            place_of(other).filter(|&place| is_key_type(second.schema().field(place).data_type()))
        {
            let (collecting, keys) = CollectKeysExec::new(first.clone(), key.clone());
            let filtered = filtered(&second, place, &keys)?;
            if !Arc::ptr_eq(&filtered, &second) {
                (first, second) = (Arc::new(collecting), filtered);
            }
        }
    }
    replace_children_if_necessary(plan.clone(), vec![first, second]).map(Transformed::yes)
}

/// The plan, less some rows whose column at `place` is NULL or not among the keys.
fn filtered(plan: &Plan, place: usize, keys: &PromisedKeys) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(scan
            .with_key_filter(place, keys.clone())
            .map_or(plan.clone(), |scan| Arc::new(scan)));
    }
    let mut inputs: Vec<_> = plan.children().into_iter().cloned().collect();
    for (input, place) in sources(plan, place) {
        inputs[input] = filtered(&inputs[input], place, keys)?;
    }
    replace_children_if_necessary(plan.clone(), inputs)
}

/// The inputs and their columns whose values a column has, where leaving out the rows with some value changes
/// only the rows with that value, or with NULL.
fn sources(plan: &Plan, place: usize) -> Vec<(usize, usize)> {
    if plan.fetch().is_some() {
        Vec::new()
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Vec::from_iter(place_of(&projection.expr()[place].expr).map(|place| (0, place)))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        vec![(
            0,
            filter
                .projection()
                .as_ref()
                .map_or(place, |places| places[place]),
        )]
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let key =
            aggregate.group_expr().expr().get(place).filter(|_| {
                aggregate.group_expr().is_single() && aggregate.limit_options().is_none()
            });
        Vec::from_iter(
            key.and_then(|(key, _)| place_of(key))
                .map(|place| (0, place)),
        )
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        join_sources(
            join,
            join.projection
                .as_ref()
                .map_or(place, |places| places[place]),
        )
    } else if plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<CollectKeysExec>()
        || plan.is::<UnionExec>()
        || plan.is::<InterleaveExec>()
    {
        (0..plan.children().len())
            .map(|input| (input, place))
            .collect()
    } else {
        Vec::new()
    }
}

fn join_sources(join: &HashJoinExec, place: usize) -> Vec<(usize, usize)> {
    use JoinType::*;
    let [left, right] = [join.left(), join.right()].map(|input| input.schema().fields().len());
    let (input, place) = match join.join_type() {
        RightSemi | RightAnti | RightMark if place < right => (1, place),
        Inner | Left | Right | Full if place >= left => (1, place - left),
        RightMark => return Vec::new(),
        _ if place < left => (0, place),
        _ => return Vec::new(),
    };
    // Rows of the other input that have another key could only match rows that are left out.
    let matters_only_if_matched = matches!(
        (join.join_type(), input),
        (Inner | LeftSemi | RightSemi, _) | (Left, 0) | (Right, 1)
    );
    let pairs = join
        .on()
        .iter()
        .filter(|_| matters_only_if_matched)
        .map(|(left, right)| [place_of(left), place_of(right)]);
    let equal = pairs
        .filter(|pair| pair[input] == Some(place))
        .filter_map(|pair| Some((1 - input, pair[1 - input]?)));
    equal.chain([(input, place)]).collect()
}
