//! Turns a logical plan on stored tables straight into operators.
//!
//! The logical plan has already settled the order of joins and their sides, and our operators take rows however
//! they are divided, so there is nothing for DataFusion's physical rules to do, and they are not run.

mod aggregates;
mod arithmetic;
mod conditions;
mod explain;
mod formulas;
mod joins;
mod sideways;
mod stock;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::physical_planning_context::{
    PhysicalPlanningContext, ScalarSubqueryResults, SubqueryIndex,
};
use datafusion::logical_expr::{
    Expr, FetchType, Limit, LogicalPlan, Projection, SkipType, Sort, TableScan,
};
use datafusion::physical_expr::{LexOrdering, create_physical_sort_exprs};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::scalar_subquery::{ScalarSubqueryExec, ScalarSubqueryLink};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;

use self::sideways::Sideways;
use super::Switches;
use super::repeats::Repeat;
use crate::operators::{Filter, OperatorExec, Plan, Select, Shared};
use crate::table::StoredTable;

pub(super) async fn create_plan(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    let planning = Planning {
        state,
        switches: Switches::of(state.config_options()),
        shared: Mutex::default(),
    };
    match plan {
        LogicalPlan::Explain(explain) => planning.explain(plan, explain).await,
        LogicalPlan::Analyze(analyze) => planning.analyze(analyze).await,
        _ => planning.query(plan).await,
    }
}

/// What all of a statement's plan shares.
struct Planning<'a> {
    state: &'a SessionState,
    switches: Switches,
    shared: Mutex<HashMap<usize, Shared>>,
}

/// Plans the nodes of one query or scalar subquery.
struct Planner<'a> {
    all: &'a Planning<'a>,
    /// Where its scalar subqueries' values will be.
    subqueries: PhysicalPlanningContext,
}

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

fn in_one_partition(plan: Plan) -> Plan {
    if partitions(&plan) > 1 {
        Arc::new(CoalescePartitionsExec::new(plan))
    } else {
        plan
    }
}

impl Planning<'_> {
    fn query<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Plan>> {
        async move {
            let (mut indexes, mut links) = (datafusion::common::HashMap::new(), Vec::new());
            let mut subqueries = Vec::new();
            plan.apply(|node| {
                node.apply_expressions(|root| {
                    root.apply(|part| {
                        if let Expr::ScalarSubquery(subquery) = part
                            && subquery.outer_ref_columns.is_empty()
                        {
                            subqueries.push(subquery.clone());
                        }
                        Ok(TreeNodeRecursion::Continue)
                    })
                })
            })?;
            for subquery in subqueries {
                if !indexes.contains_key(&subquery) {
                    let index = SubqueryIndex::new(links.len());
                    links.push(ScalarSubqueryLink {
                        plan: self.query(&subquery.subquery).await?,
                        index,
                    });
                    indexes.insert(subquery, index);
                }
            }
            let results = ScalarSubqueryResults::new(links.len());
            let planner = Planner {
                all: self,
                subqueries: PhysicalPlanningContext::new(indexes, results.clone()),
            };
            let plan = planner.node(plan, Sideways::default()).await?;
            Ok(if links.is_empty() {
                plan
            } else {
                Arc::new(ScalarSubqueryExec::new(plan, links, results))
            })
        }
        .boxed()
    }

    async fn repeat(&self, repeat: &Repeat) -> Result<Plan> {
        let known = self.shared.lock().get(&repeat.number).cloned();
        let (shared, shown) = match known {
            Some(shared) => (shared, Vec::new()),
            None => {
                let plan = self.query(&repeat.plan).await?;
                let shared = Shared::new(plan.clone(), repeat.number);
                self.shared.lock().insert(repeat.number, shared.clone());
                (shared, vec![plan])
            }
        };
        let (schema, partitions) = (shared.plan().schema(), partitions(shared.plan()));
        Ok(OperatorExec::plan(shared, shown, schema, partitions))
    }
}

impl Planner<'_> {
    fn threads(&self) -> usize {
        self.all.state.config().target_partitions()
    }

    /// `sideways` says which of the node's rows the joins above it can do without.
    fn node<'a>(
        &'a self,
        plan: &'a LogicalPlan,
        sideways: Sideways,
    ) -> BoxFuture<'a, Result<Plan>> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(plan, scan, sideways).boxed(),
            LogicalPlan::SubqueryAlias(alias) => self.node(&alias.input, sideways),
            LogicalPlan::Filter(filter) => self.filter(filter, sideways).boxed(),
            LogicalPlan::Projection(projection) => {
                self.projection(projection, None, sideways).boxed()
            }
            LogicalPlan::Join(join) => self.join(plan, join, None, sideways).boxed(),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(plan, aggregate, sideways).boxed(),
            LogicalPlan::Window(window) => self.window(plan, window, None).boxed(),
            LogicalPlan::Union(union) => self.union(&union.inputs, sideways).boxed(),
            LogicalPlan::Sort(sort) => self.sort(sort).boxed(),
            LogicalPlan::Limit(limit) => self.limit(plan, limit).boxed(),
            _ => self.stock_node(plan).boxed(),
        }
    }

    async fn scan(&self, plan: &LogicalPlan, scan: &TableScan, sideways: Sideways) -> Result<Plan> {
        let provider = source_as_provider(&scan.source)?;
        if let Some(repeat) = provider.downcast_ref::<Repeat>() {
            return self.all.repeat(repeat).await;
        }
        let Some(table) = provider.downcast_ref::<StoredTable>() else {
            return self.stock_plan(plan).await;
        };
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let exec = table
            .exec(
                self.all.state,
                scan.projection.as_ref(),
                &filters,
                scan.fetch,
            )
            .await?;
        Ok(Arc::new(if scan.fetch.is_some() {
            exec
        } else {
            exec.in_any_order(self.threads(), sideways.into_keys())
        }))
    }

    async fn filter(
        &self,
        filter: &datafusion::logical_expr::Filter,
        sideways: Sideways,
    ) -> Result<Plan> {
        let input = match &*filter.input {
            LogicalPlan::Window(window) => {
                self.window(&filter.input, window, Some(&filter.predicate))
                    .await?
            }
            LogicalPlan::Projection(projection) => {
                self.projection(projection, Some(&filter.predicate), sideways)
                    .await?
            }
            input => self.node(input, sideways).await?,
        };
        let (schema, partitions) = (input.schema(), partitions(&input));
        let condition = self.condition(&filter.predicate, filter.input.schema(), &schema)?;
        Ok(OperatorExec::plan(
            Filter(condition),
            vec![input],
            schema,
            partitions,
        ))
    }

    /// `predicate` is that of a filter on the result.
    async fn projection(
        &self,
        projection: &Projection,
        predicate: Option<&Expr>,
        sideways: Sideways,
    ) -> Result<Plan> {
        let places = projection
            .expr
            .iter()
            .map(|column| formulas::place_of(column, projection.input.schema()))
            .collect_vec();
        let sideways = sideways.moved(|place| places[place]);
        let places = places.into_iter().collect::<Option<Vec<_>>>();
        let input = match (&*projection.input, &places) {
            (LogicalPlan::Join(join), Some(places)) if joins::is_supported(join) => {
                return self
                    .join(
                        &projection.input,
                        join,
                        Some((places, &projection.schema)),
                        sideways,
                    )
                    .await;
            }
            (input @ LogicalPlan::Window(window), _)
                if projection
                    .expr
                    .iter()
                    .all(|column| matches!(column, Expr::Column(_))) =>
            {
                self.window(input, window, predicate).await?
            }
            (input, _) => self.node(input, sideways).await?,
        };
        let (formulas, schema) =
            self.formulas(&projection.expr, projection.input.schema(), &input.schema())?;
        let (schema, partitions) = (
            formulas::named_as(&projection.schema, schema),
            partitions(&input),
        );
        Ok(
            match schema == input.schema()
                && places.is_some_and(|places| places.into_iter().eq(0..formulas.len()))
            {
                true => input,
                false => OperatorExec::plan(Select(formulas), vec![input], schema, partitions),
            },
        )
    }

    async fn union(&self, inputs: &[Arc<LogicalPlan>], sideways: Sideways) -> Result<Plan> {
        let mut planned = Vec::new();
        for input in inputs {
            planned.push(self.node(input, sideways.clone()).await?);
        }
        UnionExec::try_new(planned)
    }

    async fn sort(&self, sort: &Sort) -> Result<Plan> {
        let input = self.node(&sort.input, Sideways::default()).await?;
        let order = create_physical_sort_exprs(
            &sort.expr,
            sort.input.schema(),
            self.all.state.execution_props(),
            &self.subqueries,
        )?;
        let Some(order) = LexOrdering::new(order) else {
            return Ok(input);
        };
        let is_divided = partitions(&input) > 1;
        let sorted = Arc::new(
            SortExec::new(order.clone(), input)
                .with_preserve_partitioning(is_divided)
                .with_fetch(sort.fetch),
        );
        Ok(match is_divided {
            true => Arc::new(SortPreservingMergeExec::new(order, sorted).with_fetch(sort.fetch)),
            false => sorted,
        })
    }

    async fn limit(&self, plan: &LogicalPlan, limit: &Limit) -> Result<Plan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return self.stock_node(plan).await;
        };
        let input = self.node(&limit.input, Sideways::default()).await?;
        Ok(Arc::new(GlobalLimitExec::new(
            in_one_partition(input),
            skip,
            fetch,
        )))
    }
}
