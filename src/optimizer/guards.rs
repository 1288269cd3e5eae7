//! Makes `hours <> 0 AND miles / hours > 60` safe, and `GeometryType(g) = 'POINT' AND ST_X(g) > 0`.
//!
//! DataFusion computes both sides of AND and OR for a whole batch, so the division would meet the very
//! rows that its author excluded. Here such an operand becomes NULL in the rows where an earlier term
//! about its columns has already settled the answer.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::utils::{conjunction, split_binary};
use datafusion::logical_expr::{Expr, Operator};

pub(super) fn guard_operands(expression: Expr) -> Result<Transformed<Expr>> {
    expression.transform_up(|expression| {
        let Expr::BinaryExpr(mut logic) = expression else {
            return Ok(Transformed::no(expression));
        };
        let mut changed = false;
        if matches!(logic.op, Operator::And | Operator::Or) {
            let later = std::mem::take(&mut *logic.right);
            let later = later.transform_up(|term| Ok(guard(term, &logic.left, logic.op)))?;
            (changed, *logic.right) = (later.transformed, later.data);
        }
        Ok(Transformed::new_transformed(
            Expr::BinaryExpr(logic),
            changed,
        ))
    })
}

fn guard(mut term: Expr, earlier: &Expr, joined_by: Operator) -> Transformed<Expr> {
    let is_call = is_picky(&term);
    let operands = match &mut term {
        Expr::BinaryExpr(division)
            if matches!(division.op, Operator::Divide | Operator::Modulo)
                && may_be_zero(&division.right) =>
        {
            vec![&mut *division.right]
        }
        Expr::ScalarFunction(call) if is_call => call.args.iter_mut().collect(),
        _ => Vec::new(),
    };
    let mut changed = false;
    for operand in operands {
        // Only terms about the operand's own columns, so that the filter can still be pushed down. One
        // that is as picky itself guards nothing.
        let columns = operand.column_refs();
        let unsettled = (split_binary(earlier, joined_by).into_iter())
            .filter(|test| test.any_column_refs() && test.column_refs().is_subset(&columns))
            .filter(|test| !test.is_volatile() && !has_subquery(test))
            .filter(|test| !is_call || !test.exists(|part| Ok(is_picky(part))).unwrap_or(true))
            .map(|test| match joined_by {
                Operator::And => test.clone().is_not_false(),
                _ => test.clone().is_not_true(),
            });
        if let Some(unsettled) = conjunction(unsettled) {
            let branch = (Box::new(unsettled), Box::new(std::mem::take(operand)));
            (*operand, changed) = (Expr::Case(Case::new(None, vec![branch], None)), true);
        }
    }
    Transformed::new_transformed(term, changed)
}

fn is_picky(expression: &Expr) -> bool {
    matches!(expression, Expr::ScalarFunction(call) if terrane_spatial::refuses_some_values(&call.func))
}

fn has_subquery(expression: &Expr) -> bool {
    let is_subquery = |part: &Expr| {
        Ok(matches!(
            part,
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)
        ))
    };
    expression.exists(is_subquery).unwrap_or(true)
}

/// False for a constant that is plainly not zero.
pub(super) fn may_be_zero(divisor: &Expr) -> bool {
    let Expr::Literal(value, _) = divisor else {
        return true;
    };
    let value = value.cast_to(&arrow::datatypes::DataType::Float64);
    !matches!(value, Ok(datafusion::scalar::ScalarValue::Float64(Some(value))) if value != 0.0)
}
