//! Runs DataFusion's logical rules. Its own driver walks the plan with each of its 25 rules, three times over; this
//! one runs a rule only if the plan has what the rule is about, and again only if the first round may have uncovered more.

use std::sync::Arc;

use datafusion::common::display::{PlanType, StringifiedPlan, ToStringifiedPlan};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Explain, Expr, InvariantLevel, JoinType, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerRule};

use super::lookups::with_lookups;

const MOST_ROUNDS: usize = 4;

/// What a plan has.
#[derive(Clone, Copy, Default)]
struct Census {
    subqueries: bool,
    /// A subquery that no operator runs, so that it must become a join.
    unjoined_subqueries: bool,
    derived_tables: bool,
    unions: bool,
    joins: bool,
    keyless_joins: bool,
    outer_joins: bool,
    limits: bool,
    unnests: bool,
    summaries: bool,
    constant_terms: bool,
    struct_fields: bool,
}

impl Census {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut has = Self::default();
        plan.apply_with_subqueries(|node| {
            let mut condition = None;
            match node {
                LogicalPlan::Subquery(_) => has.subqueries = true,
                LogicalPlan::SubqueryAlias(alias) => {
                    has.derived_tables |= !matches!(*alias.input, LogicalPlan::TableScan(_))
                }
                LogicalPlan::Projection(_) => has.derived_tables |= has.joins || has.summaries,
                LogicalPlan::Union(_) => has.unions = true,
                LogicalPlan::Limit(_) => has.limits = true,
                LogicalPlan::Unnest(_) => has.unnests = true,
                LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Sort(_) => {
                    has.summaries = true
                }
                LogicalPlan::Filter(filter) => condition = Some(&filter.predicate),
                LogicalPlan::Join(join) => {
                    (has.joins, condition) = (true, join.filter.as_ref());
                    has.keyless_joins |= join.on.is_empty() && join.join_type == JoinType::Inner;
                    has.outer_joins |= join.join_type.is_outer();
                }
                _ => {}
            }
            has.constant_terms |= condition.is_some_and(|condition| {
                split_conjunction(condition)
                    .iter()
                    .any(|term| !term.any_column_refs())
            });
            node.apply_expressions(|root| {
                root.apply(|part| {
                    match part {
                        Expr::Exists(_)
                        | Expr::InSubquery(_)
                        | Expr::SetComparison(_)
                        | Expr::OuterReferenceColumn(..) => has.unjoined_subqueries = true,
                        Expr::ScalarFunction(call) => {
                            has.struct_fields |= call.name() == "get_field"
                        }
                        _ => {}
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(has)
    }

    /// Whether a rule can do anything. One that is not known here always runs.
    fn needs(self, rule: &str, round: usize) -> bool {
        match rule {
            "rewrite_set_comparison" => self.unjoined_subqueries && round == 0,
            "decorrelate_predicate_subquery"
            | "scalar_subquery_to_join"
            | "decorrelate_lateral_join" => self.subqueries,
            "optimize_unions" | "unions_to_filter" => self.unions,
            "replace_distinct_aggregate" | "eliminate_duplicated_expr" => {
                self.summaries && round == 0
            }
            "single_distinct_aggregation_to_group_by" | "eliminate_group_by_constant" => {
                self.summaries
            }
            "eliminate_join"
            | "extract_equijoin_predicate"
            | "filter_null_join_keys"
            | "eliminate_outer_join" => self.joins || self.subqueries,
            "unnest_keys" => self.unnests,
            "eliminate_cross_join" => self.keyless_joins,
            "eliminate_limit" | "push_down_limit" => self.limits,
            "extract_leaf_expressions" | "push_down_leaf_projections" => false,
            _ => true,
        }
    }
}

/// Whether a node has more than columns to simplify. Only conditions move, and so need it twice.
fn needs_simplifying(node: &LogicalPlan, round: usize) -> bool {
    match node {
        LogicalPlan::Filter(_) => true,
        LogicalPlan::Join(join) if round > 0 => join.filter.is_some(),
        _ if round > 0 => false,
        _ => node
            .apply_expressions(|root| {
                Ok(if matches!(root, Expr::Column(_)) {
                    TreeNodeRecursion::Continue
                } else {
                    TreeNodeRecursion::Stop
                })
            })
            .is_ok_and(|end| end == TreeNodeRecursion::Stop),
    }
}

struct Driver<'a> {
    state: &'a SessionState,
    has: Census,
    round: usize,
    /// The plan after each rule, for EXPLAIN VERBOSE.
    steps: Option<Vec<StringifiedPlan>>,
}

impl Driver<'_> {
    fn apply(
        &mut self,
        plan: LogicalPlan,
        rule: &Arc<dyn OptimizerRule + Send + Sync>,
    ) -> Result<LogicalPlan> {
        if !self.has.needs(rule.name(), self.round) {
            return Ok(plan);
        }
        let simplifies = rule.name() == "simplify_expressions";
        let rewrite = |node| match simplifies && !needs_simplifying(&node, self.round) {
            true => Ok(Transformed::no(node)),
            false => rule.rewrite(node, self.state),
        };
        let rewritten = match (rule.apply_order(), self.has.subqueries) {
            (None, _) => rewrite(plan),
            (Some(ApplyOrder::TopDown), false) => plan.transform_down(rewrite),
            (Some(ApplyOrder::TopDown), true) => plan.transform_down_with_subqueries(rewrite),
            (Some(ApplyOrder::BottomUp), false) => plan.transform_up(rewrite),
            (Some(ApplyOrder::BottomUp), true) => plan.transform_up_with_subqueries(rewrite),
        };
        let plan = rewritten
            .map_err(|error| error.context(format!("Optimizer rule '{}' failed", rule.name())))?
            .data;
        if let Some(steps) = &mut self.steps {
            steps.push(plan.to_stringified(PlanType::OptimizedLogicalPlan {
                optimizer_name: rule.name().to_owned(),
            }));
        }
        Ok(plan)
    }

    fn run(&mut self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        self.round = 0;
        let rules = &self.state.optimizer().rules;
        // Those after it only tidy up.
        let last_mover = rules
            .iter()
            .position(|rule| rule.name() == "push_down_filter")
            .map_or(rules.len(), |place| place + 1);
        let (moving, tidying) = rules.split_at(last_mover);
        self.has = Census::of(&plan)?;
        if self.has.struct_fields {
            // The rules that move those need its driver, which mends the schemas above them.
            return self.state.optimizer().optimize(plan, self.state, |_, _| {});
        }
        let had_subqueries = self.has.subqueries;
        loop {
            plan = moving
                .iter()
                .try_fold(plan, |plan, rule| self.apply(plan, rule))?;
            let before = std::mem::replace(&mut self.has, Census::of(&plan)?);
            let has_moved_far = self.round == 0
                && (before.derived_tables
                    || before.unions
                    || before.outer_joins
                    || before.subqueries);
            self.round += 1;
            if self.round == MOST_ROUNDS
                || !(has_moved_far || self.has.unjoined_subqueries || self.has.constant_terms)
            {
                break;
            }
        }
        // What the filters' last moves have made possible.
        let following = [
            "extract_equijoin_predicate",
            "unnest_keys",
            "eliminate_join",
            "push_down_limit",
        ]
        .map(|name| moving.iter().find(|rule| rule.name() == name));
        plan = following
            .into_iter()
            .flatten()
            .chain(tidying)
            .try_fold(plan, |plan, rule| self.apply(plan, rule))?;
        if had_subqueries || cfg!(debug_assertions) {
            plan.check_invariants(InvariantLevel::Executable)?;
        }
        Ok(plan)
    }
}

pub(super) fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let mut driver = Driver {
        state,
        has: Census::default(),
        round: 0,
        steps: None,
    };
    let LogicalPlan::Explain(mut explain) = plan else {
        return with_lookups(plan, state, |plan| driver.run(plan));
    };
    driver.steps = explain.verbose.then(Vec::new);
    let plan = with_lookups(Arc::unwrap_or_clone(explain.plan), state, |plan| {
        driver.run(plan)
    })?
    .into();
    explain
        .stringified_plans
        .extend(driver.steps.into_iter().flatten());
    Ok(LogicalPlan::Explain(Explain {
        plan,
        logical_optimization_succeeded: true,
        ..explain
    }))
}
