//! Tells whether a plan needs lookups. DataFusion's joins are quicker, but are right only for some subqueries.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::as_of::is_marker;
use super::correlation::outer_columns;
use crate::optimizer::visible_columns;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    None,
    /// Only if DataFusion's rules refuse or leave a subquery.
    Perhaps,
    Surely,
}

impl Need {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut need = Self::None;
        plan.apply_with_subqueries(|node| {
            if matches!(node, LogicalPlan::Join(join) if is_lateral(&join.right)) {
                need = Self::Surely;
            }
            node.apply_expressions(|root| {
                root.apply(|part| {
                    need = need.max(Self::of_part(node, root, part)?);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(need)
    }

    fn of_part(node: &LogicalPlan, root: &Expr, part: &Expr) -> Result<Self> {
        let (query, least) = match part {
            Expr::ScalarSubquery(query) => (query, Self::None),
            Expr::Exists(test) => (&test.subquery, Self::Perhaps),
            Expr::InSubquery(test) => (&test.subquery, Self::Perhaps),
            Expr::SetComparison(test) => (&test.subquery, Self::Perhaps),
            Expr::OuterReferenceColumn(..) => return Ok(Self::Perhaps),
            _ if is_marker(part) => return Ok(Self::Surely),
            _ => return Ok(Self::None),
        };
        let (visible, read) = (visible_columns(node)?, outer_columns(&query.subquery)?);
        let is_joinable = read.iter().all(|(_, column)| visible.has_column(column))
            && (read.is_empty()
                || is_plain(if least == Self::None {
                    under_total(&query.subquery)
                } else {
                    &query.subquery
                })?);
        Ok(if is_joinable && !loses_nulls(node, root, part)? {
            least
        } else {
            Self::Surely
        })
    }
}

fn is_lateral(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        _ => matches!(side, LogicalPlan::Subquery(_)),
    }
}

/// Whether its outer columns are only in filters that can be moved to its top without changing what it means.
fn is_plain(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        _ if outer_columns(plan)?.is_empty() => true,
        LogicalPlan::Filter(filter) => is_plain(&filter.input)?,
        _ if plan.contains_outer_reference() => false,
        LogicalPlan::Projection(projection) => is_plain(&projection.input)?,
        LogicalPlan::SubqueryAlias(alias) => is_plain(&alias.input)?,
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            outer_columns(&join.right)?.is_empty() && is_plain(&join.left)?
        }
        _ => false,
    })
}

/// What it sums up, if it is arithmetic on aggregates with no GROUP BY, and otherwise itself.
fn under_total(plan: &LogicalPlan) -> &LogicalPlan {
    fn is_arithmetic(value: &Expr) -> bool {
        match value {
            Expr::Column(_) | Expr::Literal(..) => true,
            Expr::Alias(alias) => is_arithmetic(&alias.expr),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                op.is_numerical_operators() && is_arithmetic(left) && is_arithmetic(right)
            }
            _ => false,
        }
    }
    match plan {
        LogicalPlan::Projection(projection)
            if projection
                .expr
                .iter()
                .all(|value| value.any_column_refs() && is_arithmetic(value))
                && let LogicalPlan::Aggregate(total) = &*projection.input
                && total.group_expr.is_empty()
                && !projection.input.contains_outer_reference() =>
        {
            &total.input
        }
        _ => plan,
    }
}

/// DataFusion's joins give false for an IN that is NULL. That is right only where both drop the row, and in the one
/// NOT IN that it has a join for.
fn loses_nulls(node: &LogicalPlan, root: &Expr, part: &Expr) -> Result<bool> {
    fn only_keeps_rows(condition: &Expr, part: &Expr) -> bool {
        match condition {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::And | Operator::Or,
                right,
            }) => only_keeps_rows(left, part) || only_keeps_rows(right, part),
            _ => std::ptr::eq(condition, part),
        }
    }
    let Expr::InSubquery(test) = part else {
        return Ok(false);
    };
    let is_safe = matches!(node, LogicalPlan::Filter(_))
        && match test.negated {
            false => only_keeps_rows(root, part),
            true => {
                matches!(*test.expr, Expr::Column(_))
                    && test.subquery.outer_ref_columns.is_empty()
                    && split_conjunction(root)
                        .into_iter()
                        .any(|term| std::ptr::eq(term, part))
            }
        };
    let mut listed = test.subquery.subquery.schema().fields().iter();
    Ok(!is_safe
        && (listed.any(|field| field.is_nullable())
            || test.expr.nullable(&*visible_columns(node)?).unwrap_or(true)))
}
