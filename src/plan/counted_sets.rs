//! `EXCEPT ALL` and `INTERSECT ALL`. DataFusion plans them as joins that do not count repeats, so each side's repeats
//! are numbered here, and the numbers are compared too.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, cast, ident,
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

/// Different texts can be one number or date, and different numbers one float.
fn as_compared(column: Expr, own: &DataType, other: &DataType) -> Expr {
    if own.is_decimal() && other.is_floating() {
        cast(column, DataType::Float64)
    } else if own.is_integer() && other.is_floating()
        || own.is_string() && (other.is_numeric() || other.is_temporal())
    {
        cast(column, other.clone())
    } else {
        column
    }
}

fn by_numbers(join: &Join) -> Result<LogicalPlan> {
    let numbered = |side: &Arc<LogicalPlan>, other: &LogicalPlan, name| {
        let columns = (side.schema().iter().zip(other.schema().fields()))
            .map(|(own, theirs)| as_compared(own.into(), own.1.data_type(), theirs.data_type()));
        let number = row_number().partition_by(columns.collect()).build()?;
        let numbered = LogicalPlanBuilder::from(side.clone()).window([number.alias(name)])?;
        numbered.build().map(Arc::new)
    };
    let mut on = join.on.clone();
    on.push(NUMBERS.map(ident).into());
    let counted = Join::try_new(
        numbered(&join.left, &join.right, NUMBERS[0])?,
        numbered(&join.right, &join.left, NUMBERS[1])?,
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
