//! Makes a correlated subquery answer for all its outer values at once, after Neumann and Kemper, "Unnesting
//! Arbitrary Queries". The table of those values is joined in where they are first read, and its columns are carried
//! up, so that every group, window and limit is kept apart by them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, SkipType, Union, Window, cast, ident, lit, when,
};
use itertools::Itertools;

use super::node::{Domain, Lookup, Method};
use super::{Names, columns, filtered, projected, unsupported};
use crate::optimizer::rewrite_expressions;

/// The outer columns that a plan reads.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Result<Vec<(FieldRef, Column)>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        node.apply_expressions(|root| {
            root.apply(|part| {
                if let Expr::OuterReferenceColumn(field, column) = part {
                    found.push((field.clone(), column.clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found
        .into_iter()
        .unique_by(|(_, column)| column.clone())
        .collect())
}

/// Each row of `outer` with the rows that `subquery` gives for it, and then one more column.
pub(super) fn applied(
    outer: LogicalPlan,
    subquery: &LogicalPlan,
    (is_scalar, keeps_unmatched): (bool, bool),
    names: &mut Names,
) -> Result<LogicalPlan> {
    let (read, number) = (outer_columns(subquery)?, names.next("outer row"));
    let (mut fields, mut keys) = (
        vec![Field::new(&number, DataType::UInt32, false)],
        Vec::new(),
    );
    for (field, column) in &read {
        let (field, key) = match outer.schema().maybe_index_of_column(column) {
            Some(place) => (outer.schema().field(place), Expr::Column(column.clone())),
            None => (
                field,
                Expr::OuterReferenceColumn(field.clone(), column.clone()),
            ),
        };
        fields.push(
            Field::clone(field)
                .with_name(names.next(&column.name))
                .with_nullable(true),
        );
        keys.push(key);
    }
    let carried = fields
        .iter()
        .map(|field| field.name().clone())
        .collect_vec();
    let table = provider_as_source(Arc::new(Domain(Arc::new(Schema::new(fields)))));
    let scan = LogicalPlanBuilder::scan(
        datafusion::common::TableReference::bare(names.next("domain")),
        table,
        None,
    )?
    .build()?;
    let unqualified = columns(scan.schema())
        .zip(&carried)
        .map(|(column, name)| column.alias(name));
    let mut correlation = Correlation {
        domain: projected(scan, unqualified)?,
        read: read.into_iter().map(|(_, column)| column).collect(),
        carried,
        names,
    };
    let answers = projected(
        correlation.joined_in(subquery)?,
        columns(subquery.schema()).chain([ident(&number)]),
    )?;
    let lookup = Lookup::new(
        [outer, answers],
        [keys, vec![ident(number)]],
        Method::Apply { is_scalar },
        keeps_unmatched,
    );
    Ok(lookup?.into_plan())
}

struct Correlation<'a> {
    domain: LogicalPlan,
    /// The domain's columns: the number, and then one for each of `read`.
    carried: Vec<String>,
    read: Vec<Column>,
    names: &'a mut Names,
}

impl Correlation<'_> {
    fn number(&self) -> Expr {
        ident(&self.carried[0])
    }

    /// With the domain's columns after these.
    fn carrying(
        &self,
        plan: LogicalPlan,
        items: impl IntoIterator<Item = Expr>,
    ) -> Result<LogicalPlan> {
        projected(
            plan,
            items.into_iter().chain(self.carried.iter().map(ident)),
        )
    }

    /// The plan's rows for every row of the domain: its own columns, and then the domain's.
    fn joined_in(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let joined = match outer_columns(plan)?.is_empty() {
            true => LogicalPlanBuilder::from(self.domain.clone())
                .cross_join(plan.clone())?
                .build()?,
            false => self.node(self.bound(plan.clone())?)?,
        };
        self.carrying(joined, columns(plan.schema()))
    }

    /// The node, reading the domain's columns in place of the outer ones.
    fn bound(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        let bind = |part| {
            let Expr::OuterReferenceColumn(_, column) = &part else {
                return Ok(Transformed::no(part));
            };
            let place = self
                .read
                .iter()
                .position(|read| read == column)
                .ok_or_else(unsupported)?;
            Ok(Transformed::yes(ident(&self.carried[place + 1])))
        };
        match Lookup::of(&node) {
            Some(_) => Ok(node.map_expressions(|key| key.transform_up(bind))?.data),
            None => Ok(rewrite_expressions(node, |root| root.transform_up(bind))?.data),
        }
    }

    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        if let Some(lookup) = Lookup::of(&node) {
            if !outer_columns(&lookup.sides[1])?.is_empty() {
                return Err(unsupported());
            }
            return lookup.with_left(self.joined_in(&lookup.sides[0])?);
        }
        match node {
            LogicalPlan::Filter(filter) => {
                filtered(self.joined_in(&filter.input)?, [filter.predicate])
            }
            LogicalPlan::Projection(projection) => {
                let input = self.joined_in(&projection.input)?;
                self.carrying(input, projection.expr)
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let input = self.joined_in(&alias.input)?;
                self.carrying(input, renamed(alias.input.schema(), &alias.schema))
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.joined_in(&sort.input),
            LogicalPlan::Distinct(Distinct::All(input)) => Ok(LogicalPlan::Distinct(
                Distinct::All(self.joined_in(&input)?.into()),
            )),
            LogicalPlan::Unnest(unnest) => unnest_with_options(
                self.joined_in(&unnest.input)?,
                unnest.exec_columns,
                unnest.options,
            ),
            LogicalPlan::Union(union) => {
                let inputs: Vec<_> = union
                    .inputs
                    .iter()
                    .map(|input| self.joined_in(input).map(Arc::new))
                    .try_collect()?;
                let schema = union.schema.join(self.domain.schema())?.into();
                Ok(LogicalPlan::Union(Union { inputs, schema }))
            }
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Join(join) => self.join(join),
            _ => Err(unsupported()),
        }
    }

    fn window(&mut self, window: Window) -> Result<LogicalPlan> {
        let input = self.joined_in(&window.input)?;
        let apart = |call: Expr| {
            let (name, mut call) = (call.qualified_name().1, call.unalias());
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by.insert(0, self.number());
            }
            call.alias(name)
        };
        let calls = window.window_expr.into_iter().map(apart).collect();
        Ok(LogicalPlan::Window(Window::try_new(calls, input.into())?))
    }

    fn limit(&mut self, limit: Limit) -> Result<LogicalPlan> {
        let (input, order) = match self.bound(LogicalPlan::clone(&limit.input))? {
            // It drops the columns that were only there to sort by.
            LogicalPlan::Projection(projection)
                if matches!(*projection.input, LogicalPlan::Sort(_)) =>
            {
                let input = self.limit(Limit {
                    input: projection.input,
                    ..limit
                })?;
                return self.carrying(input, projection.expr);
            }
            LogicalPlan::Sort(sort) => (sort.input, sort.expr),
            _ => (limit.input.clone(), Vec::new()),
        };
        let (input, name) = (self.joined_in(&input)?, self.names.next("place"));
        let call = row_number()
            .partition_by(vec![self.number()])
            .order_by(order)
            .build()?;
        let numbered = LogicalPlan::Window(Window::try_new(vec![call.alias(&name)], input.into())?);
        // In this form, the window need not sort the rows that come later.
        if let (SkipType::Literal(0), FetchType::Literal(Some(count))) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        {
            return filtered(numbered, [ident(name).lt_eq(lit(count as u64))]);
        }
        let (place, skipped) = (
            cast(ident(name), DataType::Int64),
            limit.skip.map_or(lit(0i64), |skip| *skip),
        );
        let last = limit
            .fetch
            .map(|fetch| (place.clone() - skipped.clone()).gt(*fetch).is_not_true());
        filtered(numbered, last.into_iter().chain([place.gt(skipped)]))
    }

    fn aggregate(&mut self, aggregate: Aggregate) -> Result<LogicalPlan> {
        let Aggregate {
            input,
            mut group_expr,
            aggr_expr,
            schema,
            ..
        } = aggregate;
        if group_expr
            .iter()
            .any(|key| matches!(key, Expr::GroupingSet(_)))
        {
            return Err(unsupported());
        }
        let (is_total, matched) = (group_expr.is_empty(), self.names.next("grouped row"));
        group_expr.push(self.number().alias(&matched));
        let groups = Aggregate::try_new(
            self.joined_in(&input)?.into(),
            group_expr,
            aggr_expr.clone(),
        )?;
        let kind = if is_total {
            JoinType::Left
        } else {
            JoinType::Inner
        };
        let joined = LogicalPlanBuilder::from(self.domain.clone())
            .join_on(
                LogicalPlan::Aggregate(groups),
                kind,
                [self.number().eq(ident(&matched))],
            )?
            .build()?;
        // With no GROUP BY, an outer row that has no rows still has a total: a count is 0.
        let mut items = columns(&schema).collect_vec();
        for (item, call) in items.iter_mut().zip(aggr_expr).filter(|_| is_total) {
            if let Expr::AggregateFunction(call) = call.unalias()
                && let empty = call.func.default_value(&item.get_type(&*schema)?)?
                && !empty.is_null()
            {
                let value = when(ident(&matched).is_null(), lit(empty)).otherwise(item.clone())?;
                *item = value.alias(item.qualified_name().1);
            }
        }
        self.carrying(joined, items)
    }

    fn join(&mut self, join: Join) -> Result<LogicalPlan> {
        use JoinType::*;
        let Join {
            mut left,
            mut right,
            mut on,
            filter,
            join_type,
            null_equality,
            null_aware,
            ..
        } = join;
        match (
            join_type,
            outer_columns(&left)?.is_empty(),
            outer_columns(&right)?.is_empty(),
        ) {
            (Inner, true, false) | (Right, true, _) => right = self.joined_in(&right)?.into(),
            (Inner | Left | LeftSemi | LeftAnti, _, right_is_plain) => {
                left = self.joined_in(&left)?.into();
                if !right_is_plain {
                    let matched = self.names.next("joined row");
                    let items = columns(right.schema()).chain([self.number().alias(&matched)]);
                    right = projected(self.joined_in(&right)?, items)?.into();
                    on.push((self.number(), ident(matched)));
                }
            }
            _ => return Err(unsupported()),
        }
        let join = Join::try_new(
            left,
            right,
            on,
            filter,
            join_type,
            JoinConstraint::On,
            null_equality,
            null_aware,
        );
        Ok(LogicalPlan::Join(join?))
    }
}

/// The columns of `from` under the names of `to`.
pub(super) fn renamed(from: &DFSchema, to: &DFSchema) -> Vec<Expr> {
    let pairs = columns(from).zip(to.columns());
    pairs
        .map(|(column, to)| column.alias_qualified(to.relation, to.name))
        .collect()
}
