//! What terrane adds to DataFusion's planning. So far that is right answers where DataFusion's are not
//! a database's: overflow is an error, casts round, and decimals mix with floats as floats.

mod checked;
mod coercion;
mod exact_sum;
mod float_extremes;
mod guards;
mod intervals;
mod late_projections;
mod list_tests;
mod sliding_sum;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use self::coercion::{Coercion, DecimalDivision};
use self::late_projections::LateProjections;

/// Builds a session's state with terrane's rules and functions.
pub(crate) fn build_state(builder: SessionStateBuilder) -> Result<SessionState> {
    let mut builder = builder.with_default_features().with_analyzer_rules(vec![
        Arc::new(ResolveGroupingFunction::new()),
        Arc::new(Coercion),
        Arc::new(checked::CheckedArithmetic),
    ]);
    let planners = builder.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(intervals::IntervalScaling));
    planners.insert(1, Arc::new(DecimalDivision));
    let rules = builder
        .physical_optimizers()
        .get_or_insert_default()
        .rules
        .iter_mut();
    for rule in rules.filter(|rule| rule.name() == LateProjections.name()) {
        *rule = Arc::new(LateProjections);
    }
    let mut state = terrane_mining::extend(terrane_spatial::extend(builder)).build();
    for function in exact_sum::functions() {
        state.register_udaf(Arc::new(function))?;
    }
    Ok(state)
}

/// Does to one expression what the analyzer rules do to those of a plan.
pub(crate) fn analyze_expression(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let typed = terrane_spatial::analyze_expression(expression, schema)?;
    let coerced = coercion::coerce(typed, schema)?.data;
    Ok(checked::rewrite(coerced, schema)?.data)
}

/// The columns that a node's expressions can name.
fn visible_columns(plan: &LogicalPlan) -> Result<DFSchema> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        _ => Ok(merge_schema(&plan.inputs())),
    }
}

/// Rewrites a node's expressions, and keeps the names by which its parents know them.
fn rewrite_expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expression| {
        if matches!(expression, Expr::Column(_) | Expr::Literal(..)) {
            return Ok(Transformed::no(expression));
        }
        let name = names.save(&expression);
        Ok(rewrite(expression)?.update_data(|expression| name.restore(expression)))
    })
}
