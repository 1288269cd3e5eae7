//! Replaces a node's subqueries. EXISTS and IN become counts, and a correlated value becomes a column of its input.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Expr, Join, LogicalPlan, LogicalPlanBuilder, ident, lit, scalar_subquery, when,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::correlation::{applied, outer_columns, renamed};
use super::{Names, columns, filtered, projected};
use crate::optimizer::rewrite_expressions;

pub(super) fn rewrite(node: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let schema = node.schema().clone();
    let node = match node {
        LogicalPlan::Join(join) => match without_join_subqueries(&join, names)? {
            Some(plan) => return projected(plan, columns(&schema)),
            None => return Ok(LogicalPlan::Join(join)),
        },
        node if node.inputs().len() != 1 || !node.expressions().iter().any(has_subquery) => {
            return Ok(node);
        }
        // The plain terms first, so that the subqueries run for fewer rows.
        LogicalPlan::Filter(filter) => {
            let terms = split_conjunction_owned(filter.predicate).into_iter();
            let (later, first): (Vec<_>, Vec<_>) = terms.partition(has_subquery);
            filtered(filtered(Arc::unwrap_or_clone(filter.input), first)?, later)?
        }
        node => node,
    };
    let mut replacer = Replacer {
        input: node.inputs()[0].clone(),
        names,
    };
    let node = rewrite_expressions(node, |root| {
        root.transform_up(|part| replacer.replace(part))
    })?
    .data;
    let node = node.map_children(|_| Ok(Transformed::yes(replacer.input.clone())))?;
    match node.data.recompute_schema()? {
        node if node.schema().fields().len() == schema.fields().len() => Ok(node),
        node => projected(node, columns(&schema)),
    }
}

fn has_subquery(root: &Expr) -> bool {
    let is_one = |part: &Expr| {
        Ok(matches!(
            part,
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)
        ))
    };
    root.exists(is_one).unwrap_or(false)
}

/// The join done another way, if it is lateral or its condition has a subquery.
fn without_join_subqueries(join: &Join, names: &mut Names) -> Result<Option<LogicalPlan>> {
    let left = LogicalPlan::clone(&join.left);
    let equalities = join
        .on
        .iter()
        .map(|(left, right)| left.clone().eq(right.clone()));
    let terms = equalities.chain(join.filter.clone()).collect_vec();
    let joined = match (lateral(&join.right)?, join.join_type) {
        (Some(right), JoinType::Left) => {
            let terms = terms.into_iter().map(|term| as_outer(term, left.schema()));
            let right = filtered(right, terms.collect::<Result<Vec<_>>>()?)?;
            return applied(left, &rewrite(right, names)?, (false, true), names).map(Some);
        }
        (Some(right), JoinType::Inner) => applied(left, &right, (false, false), names)?,
        (None, JoinType::Inner) if terms.iter().any(has_subquery) => LogicalPlanBuilder::from(left)
            .cross_join(LogicalPlan::clone(&join.right))?
            .build()?,
        _ => return Ok(None),
    };
    rewrite(filtered(joined, terms)?, names).map(Some)
}

fn lateral(side: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    Ok(match side {
        LogicalPlan::Subquery(query) => Some(LogicalPlan::clone(&query.subquery)),
        LogicalPlan::SubqueryAlias(alias) => lateral(&alias.input)?
            .map(|input| projected(input, renamed(alias.input.schema(), &alias.schema)))
            .transpose()?,
        _ => None,
    })
}

/// The expression as a subquery of a node with this input would write it.
fn as_outer(root: Expr, input: &DFSchema) -> Result<Expr> {
    let rewritten = root.transform_up(|part| {
        Ok(
            match part
                .try_as_col()
                .and_then(|column| input.maybe_index_of_column(column))
            {
                Some(place) => {
                    let (table, field) = input.qualified_field(place);
                    Transformed::yes(Expr::OuterReferenceColumn(
                        field.clone(),
                        (table, field).into(),
                    ))
                }
                None => Transformed::no(part),
            },
        )
    });
    Ok(rewritten?.data)
}

struct Replacer<'a> {
    input: LogicalPlan,
    names: &'a mut Names,
}

impl Replacer<'_> {
    fn replace(&mut self, part: Expr) -> Result<Transformed<Expr>> {
        Ok(Transformed::yes(match part {
            Expr::ScalarSubquery(query) => self.value(Arc::unwrap_or_clone(query.subquery))?,
            Expr::Exists(Exists { subquery, negated }) => {
                self.exists(&subquery.subquery, None)?.not_eq(lit(negated))
            }
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated,
            }) if subquery.subquery.schema().fields().len() == 1 => {
                let (list, item) = (&*subquery.subquery, first_column(&subquery.subquery));
                let sought = as_outer(Expr::clone(&expr), self.input.schema())?;
                let is_found = self.exists(list, Some(item.clone().eq(sought)))?;
                let is_unknown = expr
                    .is_null()
                    .and(self.exists(list, None)?)
                    .or(self.exists(list, Some(item.is_null()))?);
                when(is_found, lit(!negated))
                    .when(is_unknown, lit(ScalarValue::Boolean(None)))
                    .otherwise(lit(negated))?
            }
            other => return Ok(Transformed::no(other)),
        }))
    }

    fn exists(&mut self, query: &LogicalPlan, condition: Option<Expr>) -> Result<Expr> {
        let total = count(lit(1i64)).alias(self.names.next("rows"));
        let counted = Aggregate::try_new(
            filtered(query.clone(), condition)?.into(),
            Vec::new(),
            vec![total],
        )?;
        Ok(self.value(LogicalPlan::Aggregate(counted))?.gt(lit(0i64)))
    }

    fn value(&mut self, query: LogicalPlan) -> Result<Expr> {
        if outer_columns(&query)?.is_empty() || query.schema().fields().len() != 1 {
            return Ok(scalar_subquery(query.into()));
        }
        let (name, value) = (self.names.next("subquery"), first_column(&query));
        let query = projected(query, [value.alias(&name)])?;
        self.input = applied(self.input.clone(), &query, (true, true), self.names)?;
        Ok(ident(name))
    }
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::Column(plan.schema().qualified_field(0).into())
}
