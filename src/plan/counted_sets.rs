//! `EXCEPT ALL` and `INTERSECT ALL`. DataFusion plans them as joins that do not count repeats, so each side's repeats
//! are numbered here, and the numbers are compared too.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident,
};
use sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier};

const NUMBERS: [&str; 2] = ["left repeat", "right repeat"];

/// Whether it has one of those, outside any query in brackets.
pub(super) fn has_any(query: &Query) -> bool {
    let mut bodies = vec![&*query.body];
    while let Some(body) = bodies.pop() {
        if let SetExpr::SetOperation {
            left,
            op,
            set_quantifier,
            right,
        } = body
        {
            if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                return true;
            }
            bodies.extend([&**left, &**right]);
        }
    }
    false
}

/// `plan` is not optimized yet, so only a set operation has a join on which NULLs are equal.
pub(super) fn count_repeats(plan: LogicalPlan) -> Result<LogicalPlan> {
    let counted = plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Join(join) if needs_numbers(join) => by_numbers(join).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    });
    Ok(counted?.data)
}

/// A view's have theirs already.
fn needs_numbers(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        && !join.schema.has_column_with_unqualified_name(NUMBERS[0])
}

fn by_numbers(join: &Join) -> Result<LogicalPlan> {
    let numbered = |side: &Arc<LogicalPlan>, name| {
        let columns = side.schema().iter().map(Expr::from).collect();
        let number = row_number().partition_by(columns).build()?.alias(name);
        let numbered = LogicalPlanBuilder::from(side.clone()).window([number])?;
        numbered.build().map(Arc::new)
    };
    let mut on = join.on.clone();
    on.push(NUMBERS.map(ident).into());
    let counted = Join::try_new(
        numbered(&join.left, NUMBERS[0])?,
        numbered(&join.right, NUMBERS[1])?,
        on,
        None,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(counted))
        .project(join.schema.iter().map(Expr::from))?
        .build()
}
