//! Has each worker aggregate its own rows, so that only states travel.

use std::sync::Arc;

use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use itertools::Itertools;

use super::phases::Phased;
use super::{Cutter, Part, Place, hashable, with_inputs};
use crate::Result;

/// `None` unless its states can be merged in any order.
fn mergeable(call: &Expr) -> Option<&AggregateFunction> {
    match call {
        Expr::Alias(alias) => mergeable(&alias.expr),
        Expr::AggregateFunction(call)
            if call.params.order_by.is_empty() && !call.params.args.is_empty() =>
        {
            Some(call)
        }
        _ => None,
    }
}

/// The grouping with each key replaced.
fn regrouped(grouping: &Expr, column_of: &impl Fn(&Expr) -> Expr) -> Expr {
    let all = |keys: &Vec<Expr>| keys.iter().map(column_of).collect();
    match grouping {
        Expr::GroupingSet(GroupingSet::Rollup(keys)) => {
            Expr::GroupingSet(GroupingSet::Rollup(all(keys)))
        }
        Expr::GroupingSet(GroupingSet::Cube(keys)) => {
            Expr::GroupingSet(GroupingSet::Cube(all(keys)))
        }
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => {
            Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(all).collect()))
        }
        key => column_of(key),
    }
}

/// The keys that every group has a value of.
fn shuffle_keys(aggregate: &Aggregate) -> Vec<Expr> {
    let keys = aggregate
        .group_expr
        .iter()
        .filter(|key| !matches!(key, Expr::GroupingSet(_)) && hashable(key, &aggregate.input));
    keys.map(|key| key.clone().unalias()).collect()
}

impl Cutter<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, input: Part) -> Result<Part> {
        let node = LogicalPlan::Aggregate(aggregate.clone());
        let calls = aggregate
            .aggr_expr
            .iter()
            .map(mergeable)
            .collect::<Option<Vec<_>>>();
        let counts_rows = |call: &&AggregateFunction| {
            call.func.name() == "count"
                && call.params.filter.is_none()
                && call
                    .params
                    .args
                    .iter()
                    .all(|argument| argument.as_literal().is_some())
        };
        let is_known = aggregate.group_expr.is_empty()
            && calls
                .as_ref()
                .is_some_and(|calls| calls.iter().all(counts_rows));
        if let Some(whole) = input.undivided.clone().filter(|_| is_known) {
            // The table's statistics have the answer.
            return Ok(Part {
                place: Place::One,
                ..input.with(with_inputs(&node, [whole])?)
            });
        }
        let Some(calls) = calls.filter(|_| input.place == Place::Divided) else {
            return self.by_keys(&node, input, shuffle_keys(aggregate));
        };

        let (keys, mut partial_calls, mut final_calls) = (
            grouping_set_to_exprlist(&aggregate.group_expr)?,
            Vec::new(),
            Vec::new(),
        );
        let names = aggregate
            .schema
            .fields()
            .iter()
            .rev()
            .take(calls.len())
            .rev()
            .map(|field| field.name());
        for (place, (call, name)) in calls.into_iter().zip(names).enumerate() {
            let state = format!("terrane state {place}");
            let [partial, merged] = Phased::calls(call, aggregate.input.schema(), &state)?;
            partial_calls.push(partial.alias(state));
            final_calls.push(merged.alias(name));
        }
        let partial = Aggregate::try_new(
            Arc::new(input.plan.clone()),
            keys.iter().copied().cloned().collect(),
            partial_calls,
        )?;
        let column_of = |key: &Expr| {
            Expr::from(
                partial.schema.qualified_field(
                    keys.iter()
                        .position(|&other| other == key)
                        .expect("it is among them"),
                ),
            )
        };
        let grouping = aggregate
            .group_expr
            .iter()
            .map(|grouping| regrouped(grouping, &column_of))
            .collect_vec();
        let partial = LogicalPlan::Aggregate(partial);
        let last = Aggregate::try_new_with_schema(
            Arc::new(partial.clone()),
            grouping,
            final_calls,
            aggregate.schema.clone(),
        )?;
        let keys = shuffle_keys(&last);
        self.by_keys(&LogicalPlan::Aggregate(last), input.with(partial), keys)
    }
}
