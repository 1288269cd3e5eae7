//! Computes once an aggregate that a query has several times, as when it names a WITH query twice.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::joins::Estimator;
use super::scan_of;
use crate::operators::Plan;

/// What a value is taken to need in memory.
const VALUE_BYTES: f64 = 32.0;

/// An optimized plan, all scans of which our planner lets read one result.
#[derive(Debug)]
pub(super) struct Repeat {
    pub plan: LogicalPlan,
    pub number: usize,
}

#[async_trait]
impl TableProvider for Repeat {
    fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Under a node that DataFusion plans, it is computed again.
    async fn scan(
        &self,
        session: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        session
            .query_planner()
            .create_physical_plan(&self.plan, session)
            .await
    }
}

/// The plan with each repeat in all its places again.
pub(crate) fn unshared(plan: LogicalPlan) -> Result<LogicalPlan> {
    let restored = plan.transform_down_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else {
            return Ok(Transformed::no(node));
        };
        Ok(
            match source_as_provider(&scan.source)?.downcast_ref::<Repeat>() {
                Some(repeat) => Transformed::yes(repeat.plan.clone()),
                None => Transformed::no(node),
            },
        )
    });
    Ok(restored?.data)
}

/// Those that give fewer rows than they read. Others gain more from the filters of their readers.
fn is_worth_keeping(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Window(_) | LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            is_worth_keeping(plan.inputs()[0])
        }
        _ => matches!(plan, LogicalPlan::Aggregate(_)),
    }
}

fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|root| {
            Ok(if root.is_volatile() || root.contains_outer() {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })
    });
    Ok(search? != TreeNodeRecursion::Stop)
}

/// `most_bytes` is the largest result to keep.
pub(super) fn share_repeats(
    plan: LogicalPlan,
    estimator: &Estimator,
    most_bytes: f64,
) -> Result<LogicalPlan> {
    // A repeat is not looked into, so what it holds counts once.
    let mut seen = Vec::<(LogicalPlan, usize)>::new();
    plan.apply_with_subqueries(|node| {
        if is_worth_keeping(node) {
            if let Some((_, count)) = seen.iter_mut().find(|(other, _)| other == node) {
                *count += 1;
                return Ok(TreeNodeRecursion::Jump);
            }
            seen.push((node.clone(), 1));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let fits = |plan: &LogicalPlan| {
        estimator.plan(plan).rows * plan.schema().fields().len() as f64 * VALUE_BYTES <= most_bytes
    };
    let repeats = seen
        .into_iter()
        .filter(|(plan, count)| *count > 1 && fits(plan) && is_repeatable(plan).unwrap_or(false));
    let mut repeats: Vec<_> = repeats.map(|(plan, _)| (plan, None)).collect();
    match repeats.is_empty() {
        true => Ok(plan),
        false => Ok(plan
            .transform_down_with_subqueries(|node| shared(node, &mut repeats))?
            .data),
    }
}

/// `repeats` has the scan for each, once that is made.
fn shared(
    node: LogicalPlan,
    repeats: &mut Vec<(LogicalPlan, Option<LogicalPlan>)>,
) -> Result<Transformed<LogicalPlan>> {
    let Some(place) = repeats.iter().position(|(repeat, _)| *repeat == node) else {
        return Ok(Transformed::no(node));
    };
    if repeats[place].1.is_none() {
        let schema = node.schema().clone();
        let plan = node
            .map_children(|input| {
                input.transform_down_with_subqueries(|node| shared(node, repeats))
            })?
            .data;
        repeats[place].1 = Some(scan_of(
            provider_as_source(Arc::new(Repeat {
                plan,
                number: place + 1,
            })),
            schema,
        ));
    }
    Ok(Transformed::yes(
        repeats[place].1.clone().expect("it was made"),
    ))
}
