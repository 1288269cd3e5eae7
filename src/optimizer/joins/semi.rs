//! Moves an IN or EXISTS from the result of some inner joins to the one input that it is about, if that has no more rows.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinConstraint, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::{Join, LogicalPlan, Projection};

use super::estimate::Estimator;
use super::order::inner_join;

/// Estimates that are equal may differ by rounding.
const SLACK: f64 = 1.01;

/// `None` if no input has all its keys, or if `is_small` refuses the one that has.
fn moved(
    semi: &Join,
    plan: &LogicalPlan,
    is_small: &impl Fn(&LogicalPlan) -> bool,
) -> Option<LogicalPlan> {
    let has_keys = |side: &LogicalPlan| {
        semi.on
            .iter()
            .flat_map(|(key, _)| key.column_refs())
            .all(|column| side.schema().has_column(column))
    };
    match (inner_join(plan), plan) {
        (Some(_), LogicalPlan::Projection(projection)) => {
            let input = moved(semi, &projection.input, is_small)?;
            Projection::try_new_with_schema(
                projection.expr.clone(),
                input.into(),
                projection.schema.clone(),
            )
            .ok()
            .map(LogicalPlan::Projection)
        }
        (Some(join), _) => {
            let under = |side: &LogicalPlan| moved(semi, side, is_small).map(Arc::new);
            match (has_keys(&join.left), has_keys(&join.right)) {
                (true, false) => Some(LogicalPlan::Join(Join {
                    left: under(&join.left)?,
                    ..join.clone()
                })),
                (false, true) => Some(LogicalPlan::Join(Join {
                    right: under(&join.right)?,
                    ..join.clone()
                })),
                _ => None,
            }
        }
        (None, _) if is_small(plan) => Join::try_new(
            plan.clone().into(),
            semi.right.clone(),
            semi.on.clone(),
            None,
            JoinType::LeftSemi,
            JoinConstraint::On,
            semi.null_equality,
            false,
        )
        .ok()
        .map(LogicalPlan::Join),
        (None, _) => None,
    }
}

impl Estimator<'_> {
    pub(super) fn lower_semi_joins(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let lowered = plan.transform_up_with_subqueries(|node| {
            let LogicalPlan::Join(semi) = &node else {
                return Ok(Transformed::no(node));
            };
            // A computed key could fail in a row that the joins drop.
            let is_plain = semi.join_type == JoinType::LeftSemi
                && semi.filter.is_none()
                && semi.on.iter().all(|(key, _)| key.try_as_col().is_some());
            let is_small =
                |input: &LogicalPlan| self.plan(input).rows <= SLACK * self.plan(&semi.left).rows;
            let lowered = inner_join(&semi.left)
                .filter(|_| is_plain)
                .and_then(|_| moved(semi, &semi.left, &is_small));
            Ok(lowered.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(lowered?.data)
    }
}
