//! Groups intervals by their length, as they are compared. Arrow tells `1 day` from `24 hours`.

use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, Projection, cast, ident,
};
use itertools::Itertools;

use crate::error::refuse;
use crate::types::{DURATION, INTERVAL};

/// Each group shows one of its own values.
pub(super) fn grouped_by_length(plan: LogicalPlan) -> Result<LogicalPlan> {
    let fields = plan.schema().fields();
    if !fields.iter().any(|field| *field.data_type() == INTERVAL) {
        return Ok(plan);
    }
    let mut items = plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect_vec();
    let (input, mut keys, mut calls) = match &plan {
        LogicalPlan::Aggregate(groups) => (
            groups.input.clone(),
            groups.group_expr.clone(),
            groups.aggr_expr.clone(),
        ),
        LogicalPlan::Distinct(Distinct::All(input)) => (input.clone(), items.clone(), Vec::new()),
        _ => return Ok(plan),
    };
    let known_calls = calls.len();
    for (place, key) in keys.iter_mut().enumerate() {
        if let Expr::GroupingSet(sets) = key {
            let is_interval = |key: &&Expr| {
                key.get_type(input.schema())
                    .is_ok_and(|found| found == INTERVAL)
            };
            if sets.distinct_expr().iter().any(is_interval) {
                refuse!(
                    Unsupported,
                    "an interval cannot be a key of ROLLUP, CUBE or GROUPING SETS; use extract(epoch FROM …)"
                );
            }
        } else if key.get_type(input.schema())? == INTERVAL {
            let (value, name) = (key.clone().unalias(), format!("interval #{place}"));
            let first = first_value_udaf().call(vec![value.clone()]);
            let first = first
                .order_by(vec![value.clone().sort(false, false)])
                .build()?;
            calls.push(first.alias(&name));
            *key = cast(value, DURATION).alias(format!("length #{place}"));
            let (table, field) = plan.schema().qualified_field(place);
            items[place] = ident(name).alias_qualified(table.cloned(), field.name());
        }
    }
    if calls.len() == known_calls {
        return Ok(plan);
    }
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(input, keys, calls)?);
    Projection::try_new(items, groups.into()).map(LogicalPlan::Projection)
}
