//! What terrane adds to DataFusion's planning: better joins, and right answers where DataFusion's are not
//! a database's. Overflow is an error, casts round, and decimals mix with floats as floats.

mod checked;
mod coercion;
mod distinct_xor;
mod exact_sum;
mod extremes;
mod guards;
mod interval_keys;
mod intervals;
mod joins;
mod late_projections;
mod list_tests;
mod lookups;
mod physical;
pub(crate) mod portable;
mod repeats;
mod sliding_sum;
mod stock_rules;
mod survey;
mod time_bucket;
mod unnest_keys;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, extensions_options};
use datafusion::config::{ConfigExtension, ConfigOptions};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableSource};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use terrane_store::Snapshot;

use self::coercion::{Coercion, DecimalDivision};
pub(crate) use self::joins::{Estimate, Estimator};
use self::late_projections::LateProjections;
pub(crate) use self::repeats::unshared;
use self::survey::Survey;
pub(crate) use self::unnest_keys::UnnestedRelations;
use crate::operators::Plan;
use crate::table::Samples;

extensions_options! {
    /// `SET terrane.name = false` turns a rule off. No answer depends on any.
    pub(crate) struct Switches {
        /// Joins, groups and ranks with terrane's operators, and not DataFusion's.
        pub own_operators: bool, default = true
        /// Orders joins by samples of their tables.
        pub order_joins: bool, default = true
        /// Passes the keys of a join's smaller side to the scans on the other.
        pub filter_by_keys: bool, default = true
        /// Groups by a join's keys before fetching text by them.
        pub group_early: bool, default = true
        /// Computes a repeated aggregate once.
        pub share_repeats: bool, default = true
        /// With workers, the most rows that a scan reads without them.
        pub local_rows: usize, default = 250_000
    }
}

impl ConfigExtension for Switches {
    const PREFIX: &'static str = "terrane";
}

impl Switches {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().cloned().unwrap_or_default()
    }
}

/// A plan that is ready to become operators.
#[derive(Clone)]
pub(crate) struct Optimized {
    pub plan: LogicalPlan,
    pub has_own_operators: bool,
}

/// Runs DataFusion's optimizer and then terrane's, and sets `state` up for the physical plan.
pub(crate) async fn optimize(
    plan: LogicalPlan,
    state: &mut SessionState,
    snapshot: &Snapshot,
) -> crate::Result<Optimized> {
    let (mut plan, switches) = (
        stock_rules::optimize(plan, state)?,
        Switches::of(state.config_options()),
    );
    let Some(survey) = Survey::of(&plan)? else {
        return Ok(Optimized {
            plan,
            has_own_operators: false,
        });
    };
    if survey.has_join {
        let estimator = Estimator::of(&survey.scans, state, snapshot).await?;
        if switches.order_joins {
            plan = estimator.rearrange_joins(plan, &survey)?;
        }
        if switches.group_early {
            plan = estimator.group_early(plan, state)?;
        }
        if switches.share_repeats && switches.own_operators {
            let limit = crate::operators::pool_bytes(&*state.runtime_env().memory_pool);
            plan = repeats::share_repeats(plan, &estimator, limit as f64 / 16.0)?;
        }
    }
    let options = state.config_mut().options_mut();
    options.optimizer.join_reordering &= !switches.order_joins;
    // Our operators do not promise that a column has no NULLs.
    options.execution.skip_physical_aggregate_schema_check = true;
    Ok(Optimized {
        plan,
        has_own_operators: switches.own_operators,
    })
}

/// Runs only DataFusion's optimizer, on a plan that it can take.
pub(crate) fn optimize_plainly(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    lookups::with_lookups(plan.clone(), state, |plan| {
        state.optimizer().optimize(plan, state, |_, _| {})
    })
}

impl Optimized {
    /// The plan for when memory has run out: it keeps no repeat, and its joins sort both sides, which spills, and merge
    /// them. `None` if it has no such join.
    pub fn spilling(&self, state: &mut SessionState) -> Result<Option<Self>> {
        let plan = unshared(self.plan.clone())?;
        let search = plan.apply_with_subqueries(|node| {
            Ok(match node {
                LogicalPlan::Join(join) if !join.on.is_empty() => TreeNodeRecursion::Stop,
                _ => TreeNodeRecursion::Continue,
            })
        })?;
        let options = state.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        options.optimizer.repartition_joins = true;
        // With one, DataFusion hashes all the same.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        Ok((search == TreeNodeRecursion::Stop).then_some(Self {
            plan,
            has_own_operators: false,
        }))
    }

    pub async fn operators(&self, state: &SessionState) -> Result<Plan> {
        match self.has_own_operators {
            true => physical::create_plan(&self.plan, state).await,
            false => {
                state
                    .query_planner()
                    .create_physical_plan(&self.plan, state)
                    .await
            }
        }
    }
}

/// A scan that stands for a plan with this schema.
pub(crate) fn scan_of(source: Arc<dyn TableSource>, projected_schema: DFSchemaRef) -> LogicalPlan {
    LogicalPlan::TableScan(TableScan {
        // Scans are told apart by name.
        table_name: format!("{:p}", Arc::as_ptr(&source).cast::<()>()).into(),
        source,
        projection: None,
        projected_schema,
        filters: Vec::new(),
        fetch: None,
        statistics_requests: Default::default(),
    })
}

/// Builds a session's state with terrane's rules and functions.
pub(crate) fn build_state(builder: SessionStateBuilder) -> Result<SessionState> {
    let mut builder = builder.with_default_features().with_analyzer_rules(vec![
        Arc::new(ResolveGroupingFunction::new()),
        Arc::new(Coercion),
        Arc::new(checked::CheckedArithmetic),
    ]);
    builder = builder.with_query_planner(Arc::new(lookups::LookupPlanner));
    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.extend([lookups::marker(), time_bucket::function()].map(Arc::new));
    let planners = builder.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(intervals::IntervalScaling));
    planners.insert(1, Arc::new(DecimalDivision));
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    for rule in std::mem::take(rules) {
        if unnest_keys::READERS.contains(&rule.name()) {
            rules.push(Arc::new(unnest_keys::UnnestKeys));
        }
        rules.push(rule);
    }
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    for rule in rules.iter_mut() {
        if rule.name() == LateProjections.name() {
            *rule = Arc::new(LateProjections);
        }
    }

    let config = builder.config().get_or_insert_default();
    config.options_mut().extensions.insert(Switches::default());
    turn_off_unsound_rules(config.options_mut());
    config.set_extension(Arc::new(Samples::default()));
    let mut state = terrane_mining::extend(terrane_spatial::extend(builder)).build();
    for function in exact_sum::functions()
        .into_iter()
        .chain([distinct_xor::function()])
    {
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
fn visible_columns(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
            Ok(scan.projected_schema.clone())
        }
        LogicalPlan::TableScan(scan) => Ok(DFSchema::try_from_qualified_schema(
            scan.table_name.clone(),
            &scan.source.schema(),
        )?
        .into()),
        LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_none() => {
            Ok(join.schema.clone())
        }
        _ => Ok(match plan.inputs()[..] {
            [input] => input.schema().clone(),
            ref inputs => merge_schema(inputs).into(),
        }),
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
