//! ASOF JOIN, which the parser gives as a join whose condition starts with a marker.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, Volatility, create_udf,
    ident,
};
use terrane_sql::AS_OF_MARKER;

use super::node::{Lookup, Method};
use super::{Names, columns, projected};
use crate::error::refuse;

const FORM: &str = "the condition of ASOF JOIN is any number of equalities, and one of <, <=, > and >=, each between the two sides and joined by AND";

/// It is called only if it was not found where it belongs.
pub(in crate::optimizer) fn marker() -> ScalarUDF {
    let call = Arc::new(|_: &[_]| refuse!(Invalid, "{FORM}"));
    create_udf(
        AS_OF_MARKER,
        Vec::new(),
        DataType::Boolean,
        Volatility::Immutable,
        call,
    )
}

pub(super) fn is_marker(term: &Expr) -> bool {
    matches!(term, Expr::ScalarFunction(call) if call.name() == AS_OF_MARKER)
}

pub(super) fn rewrite(node: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &node else {
        return Ok(node);
    };
    let terms = join
        .filter
        .as_ref()
        .map(split_conjunction)
        .unwrap_or_default();
    if !terms.iter().copied().any(is_marker) {
        return Ok(node);
    }
    let is_of = |value: &Expr, side: &LogicalPlan| {
        let read = value.column_refs();
        !read.is_empty() && read.iter().all(|column| side.schema().has_column(column))
    };
    let (mut pairs, mut times) = (Vec::new(), Vec::new());
    for term in terms.into_iter().filter(|term| !is_marker(term)) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else {
            refuse!(Invalid, "{FORM}");
        };
        let (pair, comparison) = match is_of(left, &join.left) {
            true => ([&**left, right], Some(*op)),
            false => ([&**right, left], op.swap()),
        };
        match comparison.filter(|_| is_of(pair[0], &join.left) && is_of(pair[1], &join.right)) {
            Some(Operator::Eq) => pairs.push(pair),
            Some(order @ (Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)) => {
                times.push((pair, order))
            }
            _ => refuse!(Invalid, "{FORM}"),
        }
    }
    let [(time, comparison)] = times[..] else {
        refuse!(Invalid, "{FORM}");
    };
    let width = time[0].get_type(join.left.schema())?.primitive_width();
    if width.is_none_or(|bytes| bytes > size_of::<u128>()) {
        refuse!(Invalid, "ASOF JOIN orders by a number, a date or a time");
    }
    pairs.push(time);

    let mut keyed = |side: usize, plan: &LogicalPlan| {
        let keys: Vec<_> = pairs
            .iter()
            .map(|pair| (pair[side], names.next("key")))
            .collect();
        let computed = keys
            .iter()
            .map(|&(value, ref name)| value.clone().alias(name));
        let plan = projected(plan.clone(), columns(plan.schema()).chain(computed))?;
        Result::<_>::Ok((
            plan,
            keys.into_iter().map(|(_, name)| ident(name)).collect(),
        ))
    };
    let ((left, left_keys), (right, right_keys)) = (keyed(0, &join.left)?, keyed(1, &join.right)?);
    let keeps_unmatched = join.join_type == JoinType::Left;
    let lookup = Lookup::new(
        [left, right],
        [left_keys, right_keys],
        Method::AsOf(comparison),
        keeps_unmatched,
    )?;
    projected(lookup.into_plan(), columns(&join.schema))
}
