//! Aggregates, with groups and without.

use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use itertools::Itertools;

use super::formulas::{named_as, place_of};
use super::sideways::Sideways;
use super::{Planner, partitions};
use crate::operators::{Call, Formula, Group, OperatorExec, Plan, Total};
use crate::optimizer::exact_sum::takes_digits;

fn call_of(aggregate: &Expr) -> Option<&AggregateFunction> {
    match aggregate {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::AggregateFunction(call)
            if call.params.order_by.is_empty() && !call.params.args.is_empty() =>
        {
            Some(call)
        }
        _ => None,
    }
}

/// `sum(CASE WHEN test THEN column END)` is taken as `sum(column) FILTER (WHERE test)`, which copies nothing.
fn arguments_and_filter(call: &AggregateFunction) -> (&[Expr], Option<&Expr>) {
    if let ([Expr::Case(case)], None, "sum" | "avg" | "count") =
        (&call.params.args[..], &call.params.filter, call.func.name())
        && let (None, [(test, value)]) = (&case.expr, &case.when_then_expr[..])
        && case
            .else_expr
            .as_ref()
            .is_none_or(|other| other.as_literal().is_some_and(|other| other.is_null()))
        && matches!(**value, Expr::Column(_))
    {
        return (std::slice::from_ref(value), Some(test));
    }
    (&call.params.args, call.params.filter.as_deref())
}

/// The place of the expression in the list, to which it is added if need be.
pub(super) fn listed<'e>(expression: &'e Expr, list: &mut Vec<&'e Expr>) -> usize {
    list.iter()
        .position(|&known| known == expression && !expression.is_volatile())
        .unwrap_or_else(|| {
            list.push(expression);
            list.len() - 1
        })
}

/// The places in `keys` of each grouping set's keys.
fn sets_of(sets: &GroupingSet, keys: &[&Expr]) -> Vec<Vec<usize>> {
    let places = |set: Vec<&Expr>| keys.iter().positions(|key| set.contains(key)).collect();
    match sets {
        GroupingSet::Rollup(all) => (0..=all.len())
            .map(|count| places(all[..count].iter().collect()))
            .collect(),
        GroupingSet::Cube(all) => all.iter().powerset().map(places).collect(),
        GroupingSet::GroupingSets(sets) => sets
            .iter()
            .map(|set| places(set.iter().collect()))
            .collect(),
    }
}

impl Planner<'_> {
    /// Adds what the call reads to `arguments`.
    pub(super) fn call<'e>(
        &self,
        aggregate: &Expr,
        (args, filter): (&'e [Expr], Option<&'e Expr>),
        arguments: &mut Vec<&'e Expr>,
        (logical, physical): (&DFSchema, &Schema),
        name: &str,
    ) -> Result<Call> {
        let lowered = LoweredAggregateBuilder::new(
            aggregate,
            logical,
            physical,
            self.all.state.execution_props(),
            &self.subqueries,
        );
        Ok(Call {
            function: lowered
                .with_name(name)
                .with_human_display(name)
                .build()?
                .aggregate,
            arguments: args
                .iter()
                .map(|argument| listed(argument, arguments))
                .collect(),
            filter: filter.map(|filter| listed(filter, arguments)),
        })
    }

    pub(super) async fn aggregate(
        &self,
        plan: &LogicalPlan,
        aggregate: &Aggregate,
        sideways: Sideways,
    ) -> Result<Plan> {
        let (keys, logical) = (
            grouping_set_to_exprlist(&aggregate.group_expr)?,
            aggregate.input.schema(),
        );
        let sets = match &aggregate.group_expr[..] {
            [Expr::GroupingSet(sets)] => Some(sets_of(sets, &keys)),
            _ => None,
        };
        // DataFusion may answer from the table's statistics.
        if aggregate.group_expr.is_empty()
            && matches!(*aggregate.input, LogicalPlan::TableScan(ref scan) if crate::table::Scanned::of(scan).is_some())
        {
            return self.stock_plan(plan).await;
        }
        let written = aggregate
            .aggr_expr
            .iter()
            .map(call_of)
            .collect::<Option<Vec<_>>>();
        let Some(written) = written.filter(|_| {
            sets.as_ref()
                .is_none_or(|sets| keys.len() + sets.len().max(1).ilog2() as usize + 1 < 64)
        }) else {
            return self.stock_node(plan).await;
        };
        let sideways = sideways.moved(|place| {
            keys.get(place)
                .filter(|_| sets.is_none())
                .and_then(|key| place_of(key, logical))
        });
        let input = self.node(&aggregate.input, sideways).await?;

        let (physical, mut arguments, mut calls) = (input.schema(), Vec::new(), Vec::new());
        let fields = &aggregate.schema.fields()[keys.len() + usize::from(sets.is_some())..];
        for ((whole, call), field) in aggregate.aggr_expr.iter().zip(written).zip(fields) {
            calls.push(self.call(
                whole,
                arguments_and_filter(call),
                &mut arguments,
                (logical, &physical),
                field.name(),
            )?);
        }
        let (mut formulas, mut types) =
            self.formulas(keys.iter().copied().chain(arguments), logical, &physical)?;
        for (place, formula) in formulas[keys.len()..].iter_mut().enumerate() {
            if calls
                .iter()
                .filter(|call| call.arguments.contains(&place))
                .all(|call| takes_digits(call.function.fun(), &types[keys.len() + place]))
            {
                *formula = Formula::Digits(formula.clone().into());
            }
        }
        types.truncate(keys.len());
        types.extend(
            sets.iter()
                .map(|_| aggregate.schema.field(keys.len()).data_type().clone()),
        );
        types.extend(
            calls
                .iter()
                .map(|call| call.function.field().data_type().clone()),
        );
        let schema = named_as(&aggregate.schema, types);
        if aggregate.group_expr.is_empty() {
            return Ok(OperatorExec::plan(
                Total { formulas, calls },
                vec![input],
                schema,
                1,
            ));
        }
        let partitions = partitions(&input).min(self.threads());
        Ok(OperatorExec::plan(
            Group::new(keys.len(), formulas, calls, sets, schema.clone())?,
            vec![input],
            schema,
            partitions,
        ))
    }
}
