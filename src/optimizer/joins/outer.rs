//! Makes an outer join an inner one when a join above it has a key among its padded columns, and so drops the
//! padded rows. DataFusion does that only under a WHERE.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType::*, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The plan for a reader that drops the rows with NULL in the column at `place`. `None` if it is the same.
fn without_padding(plan: &LogicalPlan, place: usize) -> Option<LogicalPlan> {
    let under = |input: &LogicalPlan, place| without_padding(input, place).map(Arc::new);
    Some(match plan {
        LogicalPlan::Projection(projection) => {
            let place = projection
                .input
                .schema()
                .maybe_index_of_column(column_of(&projection.expr[place])?)?;
            let (input, mut projection) = (under(&projection.input, place)?, projection.clone());
            projection.input = input;
            LogicalPlan::Projection(projection)
        }
        LogicalPlan::SubqueryAlias(alias) => {
            let (input, mut alias) = (under(&alias.input, place)?, alias.clone());
            alias.input = input;
            LogicalPlan::SubqueryAlias(alias)
        }
        LogicalPlan::Filter(filter) => {
            let (input, mut filter) = (under(&filter.input, place)?, filter.clone());
            filter.input = input;
            LogicalPlan::Filter(filter)
        }
        LogicalPlan::Join(join) if matches!(join.join_type, Inner | Left | Right | Full) => {
            let right_place = place.checked_sub(join.left.schema().fields().len());
            let kind = match (join.join_type, right_place) {
                (Left, Some(_)) | (Right, None) => Inner,
                (Full, Some(_)) => Right,
                (Full, None) => Left,
                (same, _) => same,
            };
            let input = right_place.map_or_else(
                || under(&join.left, place),
                |place| under(&join.right, place),
            );
            let mut join = (kind != join.join_type || input.is_some()).then(|| join.clone())?;
            let side = if right_place.is_some() {
                &mut join.right
            } else {
                &mut join.left
            };
            (*side, join.join_type) = (input.unwrap_or_else(|| side.clone()), kind);
            LogicalPlan::Join(join)
        }
        _ => return None,
    })
}

fn column_of(expression: &Expr) -> Option<&Column> {
    match expression {
        Expr::Alias(alias) => column_of(&alias.expr),
        _ => expression.try_as_col(),
    }
}

pub(super) fn narrow_outer_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let narrowed = plan.transform_down_with_subqueries(|mut node| {
        if let LogicalPlan::Join(join) = &mut node
            && join.null_equality == NullEquality::NullEqualsNothing
            && !join.null_aware
        {
            let needs_match = [
                matches!(join.join_type, Inner | Right | LeftSemi | RightSemi),
                matches!(join.join_type, Inner | Left | LeftSemi | RightSemi),
            ];
            for (a, b) in &join.on {
                for ((key, side), _) in [(a, &mut join.left), (b, &mut join.right)]
                    .into_iter()
                    .zip(needs_match)
                    .filter(|(_, needs)| *needs)
                {
                    if let Some(plan) = column_of(key).and_then(|key| {
                        without_padding(side, side.schema().maybe_index_of_column(key)?)
                    }) {
                        *side = plan.into();
                    }
                }
            }
        }
        Ok(Transformed::yes(node))
    });
    Ok(narrowed?.data)
}
