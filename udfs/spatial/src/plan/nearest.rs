//! Keeps the optimizer out of a nearest-neighbour join.
//!
//! A filter pushed below one would change who the neighbours are. So while the plan is optimized the
//! join is a node that DataFusion does not know, and it becomes a join again just before it is run.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Extension, Filter, Join, LogicalPlan, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use crate::error::refuse;
use crate::functions::{Function, Role};

/// The probe and the indexed geometry, if the expression is a call of ST_KNN.
fn operands(expression: &Expr) -> Option<[&Expr; 2]> {
    let Expr::ScalarFunction(call) = expression else {
        return None;
    };
    matches!(Function::of(&call.func)?.binding?.role, Role::Nearest(_))
        .then(|| [&call.args[0], &call.args[1]])
}

fn reads_only(expression: &Expr, input: &LogicalPlan) -> bool {
    expression.any_column_refs()
        && expression
            .column_refs()
            .iter()
            .all(|column| input.schema().has_column(column))
}

fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match conjunction(conditions) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(input))?),
        None => input,
    })
}

/// Makes a node of each join that has ST_KNN, in ON or in WHERE, and refuses it anywhere else.
pub(super) fn fix_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let has_call = |condition: &Expr| {
        split_conjunction_owned(condition.clone())
            .iter()
            .any(|part| operands(part).is_some())
    };
    let fixed = plan.transform_down_with_subqueries(|node| {
        let node = match node {
            LogicalPlan::Filter(Filter { predicate, input, .. }) if has_call(&predicate) || has_join(&input, &has_call) => {
                let mut conditions = split_conjunction_owned(predicate);
                let input = lower_conditions(Arc::unwrap_or_clone(input), &mut conditions)?;
                filtered(input, conditions)?
            }
            LogicalPlan::Join(ref join) if join.filter.as_ref().is_some_and(has_call) => lower_conditions(node, &mut Vec::new())?,
            other => other,
        };
        let allowed = usize::from(matches!(&node, LogicalPlan::Extension(found) if found.node.as_any().is::<NearestJoin>()));
        let mut calls = 0;
        node.apply_expressions(|root| {
            root.apply(|part| {
                calls += usize::from(operands(part).is_some());
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if calls > allowed {
            refuse!(BadCall, "ST_KNN must be a condition of a join, once, with a geometry from each side; for one point, use ORDER BY a <-> b LIMIT k");
        }
        Ok(Transformed::yes(node))
    });
    Ok(fixed?.data)
}

fn has_join(plan: &LogicalPlan, has_call: &impl Fn(&Expr) -> bool) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.filter.as_ref().is_some_and(has_call))
}

fn is_cross_product(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_none() || is_cross_product(&join.left))
}

/// Takes from the conditions of a WHERE those that the joins under it can use: ST_KNN itself, and
/// those on its probes alone, which spare searches and change no neighbours.
fn lower_conditions(plan: LogicalPlan, conditions: &mut Vec<Expr>) -> Result<LogicalPlan> {
    let LogicalPlan::Join(mut join) = plan else {
        return Ok(plan);
    };
    // Whether the probes are the left input, if the condition joins the two.
    let side_of_probes = |condition: &Expr, join: &Join| {
        let [probe, indexed] = operands(condition)?;
        [true, false].into_iter().find(|&left| {
            let (probes, others) = if left {
                (&join.left, &join.right)
            } else {
                (&join.right, &join.left)
            };
            reads_only(probe, probes) && reads_only(indexed, others)
        })
    };
    let mut own = join
        .filter
        .take()
        .map_or_else(Vec::new, split_conjunction_owned);
    if join.join_type == JoinType::Inner {
        own.extend(
            conditions.extract_if(.., |condition| side_of_probes(condition, &join).is_some()),
        );
        for input in [&mut join.left, &mut join.right] {
            *input = Arc::new(lower_conditions(input.as_ref().clone(), conditions)?);
        }
    }
    let Some(left) = own
        .iter()
        .find_map(|condition| side_of_probes(condition, &join))
    else {
        return Ok(LogicalPlan::Join(Join {
            filter: conjunction(own),
            ..join
        }));
    };
    if is_cross_product(if left { &join.right } else { &join.left }) {
        refuse!(
            BadCall,
            "ST_KNN would find neighbours among the pairs of a cross join; join its two tables first, or give the other join an ON"
        );
    }
    let (probes, keeps_probes) = if left {
        (&mut join.left, JoinType::Left)
    } else {
        (&mut join.right, JoinType::Right)
    };
    if join.join_type == JoinType::Inner || join.join_type == keeps_probes {
        let is_on_probes =
            |condition: &mut Expr| reads_only(condition, probes) && !condition.is_volatile();
        let on_probes = conditions.extract_if(.., is_on_probes).collect();
        *probes = Arc::new(filtered(probes.as_ref().clone(), on_probes)?);
    }
    own.extend(
        std::mem::take(&mut join.on)
            .into_iter()
            .map(|(left, right)| left.eq(right)),
    );
    let node = Arc::new(NearestJoin(Join {
        filter: conjunction(own),
        ..join
    }));
    Ok(LogicalPlan::Extension(Extension { node }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct NearestJoin(Join);

impl PartialOrd for NearestJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }
}

impl UserDefinedLogicalNodeCore for NearestJoin {
    fn name(&self) -> &str {
        "NearestJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0.left, &self.0.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.0.filter.iter().cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "NearestJoin: {} on {}",
            self.0.join_type,
            self.0.filter.iter().format("")
        )
    }

    fn with_exprs_and_inputs(
        &self,
        conditions: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let (left, right) = inputs
            .into_iter()
            .map(Arc::new)
            .collect_tuple()
            .expect("a join has two inputs");
        let filter = conjunction(conditions).map(|filter| filter.unalias_nested().data);
        Join::try_new(
            left,
            right,
            Vec::new(),
            filter,
            self.0.join_type,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )
        .map(Self)
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let places = |input: &LogicalPlan| {
            let wanted = wanted
                .iter()
                .map(|&place| self.0.schema.qualified_field(place).into());
            wanted
                .filter_map(|column| input.schema().maybe_index_of_column(&column))
                .collect()
        };
        Some(vec![places(&self.0.left), places(&self.0.right)])
    }
}

/// The join that a node of a logical plan stands for, if its condition has ST_KNN.
pub fn nearest_join(node: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Extension(found) = node else {
        return None;
    };
    found
        .node
        .as_any()
        .downcast_ref()
        .map(|NearestJoin(join)| join)
}

/// For a [`nearest_join`], whether it finds neighbours for the rows of its left input, among those of its right.
pub fn probes_are_left(join: &Join) -> bool {
    let mut conditions = join.filter.iter().flat_map(split_conjunction);
    conditions.any(|condition| {
        operands(condition).is_some_and(|[probe, _]| reads_only(probe, &join.left))
    })
}

/// Turns the nodes back into joins for the planner that it wraps.
#[derive(Debug)]
pub(crate) struct NearestPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for NearestPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let search = plan.apply_with_subqueries(|node| {
            Ok(nearest_join(node).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
        });
        if search? != TreeNodeRecursion::Stop {
            return self.0.create_physical_plan(plan, session).await;
        }
        let restore = |node| {
            Ok(nearest_join(&node)
                .cloned()
                .map_or(Transformed::no(node), |join| {
                    Transformed::yes(LogicalPlan::Join(join))
                }))
        };
        let plan = plan.clone().transform_up_with_subqueries(restore)?.data;
        self.0.create_physical_plan(&plan, session).await
    }
}
