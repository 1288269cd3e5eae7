//! What terrane adds to DataFusion's planning: better joins, and right answers where DataFusion's are not
//! a database's. Overflow is an error, casts round, and decimals mix with floats as floats.

mod checked;
mod coercion;
mod exact_sum;
mod float_extremes;
mod guards;
mod intervals;
mod joins;
mod late_projections;
mod list_tests;
mod repeats;
mod sliding_sum;

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, extensions_options};
use datafusion::config::{ConfigExtension, ConfigOptions};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use terrane_store::Snapshot;

use self::coercion::{Coercion, DecimalDivision};
use self::joins::{ChosenSides, Estimator, KeyFilters};
use self::late_projections::LateProjections;
use crate::table::Samples;

extensions_options! {
    /// `SET terrane.name = false` turns a rule off. No answer depends on any.
    pub(crate) struct Switches {
        /// Orders joins by samples of their tables.
        pub order_joins: bool, default = true
        /// Passes the keys of a join's smaller side to the scans on the other.
        pub filter_by_keys: bool, default = true
        /// Groups by a join's keys before fetching text by them.
        pub group_early: bool, default = true
        /// Computes a repeated aggregate once.
        pub share_repeats: bool, default = true
    }
}

impl ConfigExtension for Switches {
    const PREFIX: &'static str = "terrane";
}

impl Switches {
    fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().cloned().unwrap_or_default()
    }
}

/// Runs DataFusion's optimizer and then terrane's, and sets `state` up for the physical plan.
pub(crate) async fn optimize(
    plan: &LogicalPlan,
    state: &mut SessionState,
    snapshot: &Snapshot,
) -> crate::Result<LogicalPlan> {
    let (mut plan, switches) = (state.optimize(plan)?, Switches::of(state.config_options()));
    let samples = state
        .config()
        .get_extension::<Samples>()
        .unwrap_or_default();
    let Some(estimator) = Estimator::of(&plan, state, &samples, snapshot).await? else {
        return Ok(plan);
    };
    if switches.order_joins {
        plan = estimator.order_joins(plan)?;
    }
    if switches.group_early {
        plan = estimator.group_early(plan, state)?;
    }
    if switches.share_repeats {
        let limit = match state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        };
        plan = repeats::share_repeats(plan, &estimator, limit as f64 / 16.0)?;
    }
    let options = &mut state.config_mut().options_mut().optimizer;
    options.join_reordering &= !switches.order_joins;
    options.enable_join_dynamic_filter_pushdown &= !switches.filter_by_keys;
    Ok(plan)
}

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
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    for rule in rules.iter_mut() {
        if rule.name() == LateProjections.name() {
            *rule = Arc::new(LateProjections);
        } else if rule.name() == ChosenSides.name() {
            *rule = Arc::new(ChosenSides);
        }
    }
    rules.push(Arc::new(KeyFilters));
    let config = builder.config().get_or_insert_default();
    config.options_mut().extensions.insert(Switches::default());
    turn_off_unsound_rules(config.options_mut());
    config.set_extension(Arc::new(Samples::default()));
    let mut state = terrane_mining::extend(terrane_spatial::extend(builder)).build();
    for function in exact_sum::functions() {
        state.register_udaf(Arc::new(function))?;
    }
    Ok(state)
}

pub(crate) fn turn_off_unsound_rules(options: &mut ConfigOptions) {
    // For `max(a), max(b + 1)` it skips the rows that cannot raise the first, whatever they do to the second.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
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
