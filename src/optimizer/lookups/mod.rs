//! What DataFusion's joins cannot do: ASOF JOIN, the subqueries that its rules leave, and an IN whose NULLs they
//! would lose. Each becomes a [`node::Lookup`].

mod as_of;
mod correlation;
mod need;
mod node;
mod subqueries;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::{Analyzer, AnalyzerRule, OptimizerContext, OptimizerRule};

pub(super) use self::as_of::marker;
use self::need::Need;
use self::node::Lookup;
pub(super) use self::node::{LookupPlanner, is_domain, is_lookup};
use crate::ErrorKind;

/// Analyzes a plan and gives it to `rules`. DataFusion's joins are tried first, since they are the quicker.
pub(super) fn with_lookups(
    plan: LogicalPlan,
    state: &SessionState,
    mut rules: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut run = |analyzer: &Analyzer, plan| {
        rules(analyzer.execute_and_check(plan, state.config_options(), |_, _| {})?)
    };
    match Need::of(&plan)? {
        Need::None => return run(state.analyzer(), plan),
        Need::Perhaps => match run(state.analyzer(), plan.clone()) {
            Ok(joined) if Need::of(&joined)? == Need::None => return Ok(joined),
            _ => {}
        },
        Need::Surely => {}
    }
    let mut analyzer = state.analyzer().clone();
    analyzer.rules.push(Arc::new(Lookups));
    run(&analyzer, plan)
}

#[derive(Debug)]
struct Lookups;

impl AnalyzerRule for Lookups {
    fn name(&self) -> &str {
        "lookups"
    }

    /// Inner queries come first, so that a lookup's right side never reads an outer query's columns.
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = RewriteSetComparison::new()
            .rewrite(plan, &OptimizerContext::new())?
            .data;
        let mut names = Names(0);
        let rewrite = |node: LogicalPlan| {
            let node = as_of::rewrite(node.recompute_schema()?, &mut names)?;
            Ok(Transformed::yes(filtered_early(subqueries::rewrite(
                node, &mut names,
            )?)?))
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// Gives names that no other column has.
struct Names(usize);

impl Names {
    fn next(&mut self, kind: &str) -> String {
        self.0 += 1;
        format!("{kind} #{}", self.0)
    }
}

/// Moves a filter's terms on a lookup's left columns below it, which DataFusion would do to both sides or neither.
fn filtered_early(node: LogicalPlan) -> Result<LogicalPlan> {
    fn below(plan: &LogicalPlan, term: &Expr) -> Result<Option<LogicalPlan>> {
        let is_about = |schema: &DFSchema| {
            term.column_refs()
                .iter()
                .all(|column| schema.has_column(column))
        };
        Ok(match (plan, Lookup::of(plan)) {
            (_, Some(lookup)) if is_about(lookup.sides[0].schema()) => {
                let left = &lookup.sides[0];
                let left = below(left, term)?
                    .map_or_else(|| filtered(left.clone(), [term.clone()]), Ok)?;
                Some(lookup.with_left(left)?)
            }
            (LogicalPlan::Projection(projection), _)
                if projection
                    .expr
                    .iter()
                    .all(|item| matches!(item, Expr::Column(_))) =>
            {
                let input = below(&projection.input, term)?;
                input
                    .map(|input| projected(input, projection.expr.clone()))
                    .transpose()?
            }
            _ => None,
        })
    }
    let LogicalPlan::Filter(filter) = &node else {
        return Ok(node);
    };
    let (mut input, mut kept) = (LogicalPlan::clone(&filter.input), Vec::new());
    for term in split_conjunction(&filter.predicate) {
        match below(&input, term)?.filter(|_| !term.is_volatile()) {
            Some(moved) => input = moved,
            None => kept.push(term.clone()),
        }
    }
    filtered(input, kept)
}

fn filtered(plan: LogicalPlan, terms: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(match conjunction(terms) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, plan.into())?),
        None => plan,
    })
}

fn projected(plan: LogicalPlan, items: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(
        items.into_iter().collect(),
        plan.into(),
    )?))
}

fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

fn unsupported() -> DataFusionError {
    let message =
        "a subquery in this place, or correlated in this way, is not supported; write it as a join";
    ErrorKind::Unsupported.because(message).into()
}
