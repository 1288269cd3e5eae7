//! Groups the rows of a join's larger side by its keys before the join, when the groups above it have text from the
//! smaller side. The text is then fetched, hashed and compared once for each group, and not for each row (Yan and
//! Larson, "Eager Aggregation and Lazy Aggregation").

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, LogicalPlan, Operator, Projection, cast, lit, when,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::estimate::Estimator;
use super::order::inner_join;
use crate::optimizer::checked::unchecked;

/// It pays if there are expected to be at least this many rows in a group.
const LEAST_ROWS_PER_GROUP: f64 = 2.0;

/// Whether it gives a value for any row. It will meet rows that the join would have dropped.
fn cannot_fail(expression: &Expr, schema: &DFSchema) -> bool {
    let has_room = || {
        matches!(
            expression.get_type(schema),
            Ok(DataType::Float64 | DataType::Decimal128(..38, _))
        )
    };
    match expression {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Alias(alias) => cannot_fail(&alias.expr, schema),
        Expr::Cast(cast) => {
            cast.field.data_type() == &DataType::Float64
                && cast
                    .expr
                    .get_type(schema)
                    .is_ok_and(|from| from.is_numeric())
                && cannot_fail(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => {
            unchecked(call).is_some_and(|plain| cannot_fail(&plain, schema))
        }
        Expr::BinaryExpr(binary) if binary.op == Operator::Divide => {
            matches!(*binary.right, Expr::Literal(ScalarValue::Float64(Some(divisor)), _) if divisor != 0.0)
                && cannot_fail(&binary.left, schema)
        }
        Expr::BinaryExpr(binary) => {
            matches!(
                binary.op,
                Operator::Plus | Operator::Minus | Operator::Multiply
            ) && has_room()
                && cannot_fail(&binary.left, schema)
                && cannot_fail(&binary.right, schema)
        }
        _ => false,
    }
}

/// The aggregates below the join, and those that combine them above it.
struct Stages<'a> {
    functions: &'a dyn FunctionRegistry,
    early: Vec<Expr>,
    late: Vec<Expr>,
}

impl Stages<'_> {
    /// Returns the late one's column.
    fn add(&mut self, early: &str, late: &str, arguments: &[Expr]) -> Option<Expr> {
        let [part, whole] =
            ["part", "whole"].map(|stage| format!("terrane {stage} {}", self.early.len()));
        self.early.push(
            self.functions
                .udaf(early)
                .ok()?
                .call(arguments.to_vec())
                .alias(&part),
        );
        self.late.push(
            self.functions
                .udaf(late)
                .ok()?
                .call(vec![Column::new_unqualified(part).into()])
                .alias(&whole),
        );
        Some(Column::new_unqualified(whole).into())
    }

    /// The value of an aggregate of the larger side, from the late ones. `None` if it cannot be split.
    fn split(&mut self, aggregate: &Expr, larger: &DFSchema) -> Option<Expr> {
        let Expr::AggregateFunction(call) = aggregate.clone().unalias_nested().data else {
            return None;
        };
        let arguments = &call.params.args;
        let [argument] = &arguments[..] else {
            return None;
        };
        let is_plain = !call.params.distinct
            && call.params.filter.is_none()
            && call.params.order_by.is_empty();
        let input = argument
            .get_type(larger)
            .ok()
            .filter(|_| is_plain && cannot_fail(argument, larger))?;
        match (call.func.name(), input) {
            ("count", _) => {
                let count = self.add("count", "sum", arguments)?;
                when(count.clone().is_not_null(), count)
                    .otherwise(lit(0_i64))
                    .ok()
            }
            // A part of a sum of wider numbers could overflow where the whole does not.
            ("sum", DataType::Float64 | DataType::Decimal128(..=18, _)) => {
                self.add("sum", "sum", arguments)
            }
            ("avg", DataType::Float64) => Some(
                self.add("sum", "sum", arguments)?
                    / cast(self.add("count", "sum", arguments)?, DataType::Float64),
            ),
            _ => None,
        }
    }
}

impl Estimator<'_> {
    pub fn group_early(
        &self,
        plan: LogicalPlan,
        functions: &dyn FunctionRegistry,
    ) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let LogicalPlan::Aggregate(aggregate) = &node else {
                return Ok(Transformed::no(node));
            };
            Ok(self
                .grouped_early(aggregate, functions)?
                .map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(rewritten?.data)
    }

    fn grouped_early(
        &self,
        aggregate: &Aggregate,
        functions: &dyn FunctionRegistry,
    ) -> Result<Option<LogicalPlan>> {
        let Some(join) = inner_join(&aggregate.input)
            .filter(|join| join.filter.is_none() && !join.on.is_empty())
        else {
            return Ok(None);
        };
        let (smaller, larger, groups) = (
            join.left.schema(),
            join.right.schema(),
            grouping_set_to_exprlist(&aggregate.group_expr)?,
        );
        let keys = groups
            .iter()
            .copied()
            .chain(join.on.iter().map(|(_, key)| key));
        let Some(keys) = keys.map(Expr::try_as_col).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let has_text = groups
            .iter()
            .any(|group| group.get_type(smaller).is_ok_and(|found| found.is_string()));
        let mut stages = Stages {
            functions,
            early: Vec::new(),
            late: Vec::new(),
        };
        let values = aggregate
            .aggr_expr
            .iter()
            .map(|call| stages.split(call, larger))
            .collect::<Option<Vec<_>>>();
        let Some(values) = values.filter(|_| has_text) else {
            return Ok(None);
        };
        let keys = keys
            .into_iter()
            .filter(|key| larger.has_column(key))
            .unique()
            .cloned()
            .map(Expr::Column)
            .collect();
        let early =
            LogicalPlan::Aggregate(Aggregate::try_new(join.right.clone(), keys, stages.early)?);
        let rows = self.plan(&join.right);
        if self.node(&early, vec![rows.clone()]).rows * LEAST_ROWS_PER_GROUP > rows.rows {
            return Ok(None);
        }

        let join = Join::try_new(
            join.left.clone(),
            early.into(),
            join.on.clone(),
            None,
            join.join_type,
            join.join_constraint,
            join.null_equality,
            false,
        )?;
        let late = Aggregate::try_new(
            LogicalPlan::Join(join).into(),
            aggregate.group_expr.clone(),
            stages.late,
        )?;
        let mut columns = aggregate
            .schema
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect_vec();
        let first = columns.len() - values.len();
        for (place, value) in (first..).zip(values) {
            let (qualifier, field) = aggregate.schema.qualified_field(place);
            columns[place] = value
                .cast_to(field.data_type(), &late.schema)?
                .alias_qualified(qualifier.cloned(), field.name());
        }
        Ok(Some(LogicalPlan::Projection(Projection::try_new(
            columns,
            Arc::new(LogicalPlan::Aggregate(late)),
        )?)))
    }
}
