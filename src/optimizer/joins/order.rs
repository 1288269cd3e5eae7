//! Reorders each run of inner joins, and puts the smaller input of every join first, which is the side that
//! DataFusion keeps in memory.
//!
//! The order is Fegaras's greedy operator ordering: always join the two parts whose result is least. Key filters
//! spare a large scan most of what a better order would, so the search is not worth more planning time.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};
use itertools::Itertools;

use super::estimate::{Domain, Estimate, Estimator, UNKNOWN_SHARE, matching_share};

/// A set of inputs is a bit for each.
const MOST_INPUTS: usize = 64;

fn is_inner(join: &Join) -> bool {
    join.join_type == JoinType::Inner
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.filter.as_ref().is_some_and(Expr::is_volatile)
}

/// The join under projections that only choose columns.
pub(super) fn inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) if is_inner(join) => Some(join),
        LogicalPlan::Projection(projection)
            if projection
                .expr
                .iter()
                .all(|column| matches!(column, Expr::Column(_))) =>
        {
            inner_join(&projection.input)
        }
        _ => None,
    }
}

/// The plan with just these columns, in this order.
fn projected(plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Ok(plan);
    }
    Projection::try_new(
        columns.into_iter().map(Expr::Column).collect(),
        Arc::new(plan),
    )
    .map(LogicalPlan::Projection)
}

#[derive(Default)]
struct Run<'a> {
    inputs: Vec<&'a LogicalPlan>,
    equalities: Vec<&'a (Expr, Expr)>,
    conditions: Vec<&'a Expr>,
}

impl<'a> Run<'a> {
    fn add(&mut self, plan: &'a LogicalPlan) {
        let Some(join) = inner_join(plan) else {
            return self.inputs.push(plan);
        };
        self.add(&join.left);
        self.add(&join.right);
        self.equalities.extend(&join.on);
        self.conditions
            .extend(join.filter.iter().flat_map(split_conjunction));
    }

    /// `None` if a name does not say which input it is of, as when a projection has hidden another of that name.
    fn inputs_of(&self, expression: &Expr) -> Option<u64> {
        let input_of = |column| {
            self.inputs
                .iter()
                .positions(|input| input.schema().has_column(column))
                .exactly_one()
                .ok()
        };
        expression
            .column_refs()
            .into_iter()
            .try_fold(0, |inputs, column| Some(inputs | 1 << input_of(column)?))
    }
}

/// One of some expressions that the joins make equal.
struct Member<'a> {
    expression: &'a Expr,
    inputs: u64,
    domain: Domain,
}

/// Some of a run's inputs, joined.
struct Part {
    inputs: u64,
    plan: LogicalPlan,
    rows: f64,
}

struct Ordering<'a> {
    /// Each class has one member in each of its inputs, and one equality joins any two parts that have members.
    classes: Vec<Vec<Member<'a>>>,
    /// Those that are yet to be applied, with their inputs.
    conditions: Vec<(Expr, u64)>,
    output: Vec<Column>,
}

impl<'a> Ordering<'a> {
    fn new(run: &Run<'a>, estimates: &[Estimate], output: Vec<Column>) -> Option<Self> {
        let mut ordering = Self {
            classes: Vec::new(),
            conditions: Vec::new(),
            output,
        };
        for (left, right) in &run.equalities {
            let member = |expression: &'a Expr| {
                let inputs = run
                    .inputs_of(expression)
                    .filter(|inputs| inputs.is_power_of_two())?;
                let place = inputs.ilog2() as usize;
                Some(Member {
                    expression,
                    inputs,
                    domain: estimates[place].domain(expression, run.inputs[place].schema()),
                })
            };
            let (a, b) = (member(left)?, member(right)?);
            let is_related = |class: &Vec<Member>| {
                class
                    .iter()
                    .any(|member| member.expression == left || member.expression == right)
            };
            let members = ordering
                .classes
                .iter()
                .filter(|class| is_related(class))
                .flatten()
                .chain([&a, &b]);
            // Two members in one input would need a filter there, so such an equality stays apart.
            if members
                .unique_by(|member| member.expression)
                .map(|member| member.inputs)
                .all_unique()
            {
                let merged = ordering
                    .classes
                    .extract_if(.., |class| is_related(class))
                    .flatten()
                    .chain([a, b]);
                let merged = merged.unique_by(|member| member.expression).collect();
                ordering.classes.push(merged);
            } else {
                ordering.classes.push(vec![a, b]);
            }
        }
        for &condition in &run.conditions {
            ordering
                .conditions
                .push((condition.clone(), run.inputs_of(condition)?));
        }
        ordering
            .output
            .iter()
            .all(|column| run.inputs_of(&Expr::Column(column.clone())).is_some())
            .then_some(ordering)
    }

    /// For each class that both have, the member of each that has most values.
    fn keys(&self, a: &Part, b: &Part) -> impl Iterator<Item = [&Member<'a>; 2]> {
        let [a, b] = [a.inputs, b.inputs];
        self.classes.iter().filter_map(move |class| {
            let member = |inputs: u64| {
                class
                    .iter()
                    .filter(|member| member.inputs & inputs != 0)
                    .max_by(|x, y| x.domain.distinct.total_cmp(&y.domain.distinct))
            };
            Some([member(a)?, member(b)?])
        })
    }

    /// Whether they have no key in common, and the rows of their join.
    fn cost(&self, a: &Part, b: &Part) -> (bool, f64) {
        let conditions = self
            .conditions
            .iter()
            .filter(|(_, inputs)| inputs & !(a.inputs | b.inputs) == 0)
            .count();
        let share = matching_share(self.keys(a, b).map(|keys| keys.map(|key| key.domain)))
            * UNKNOWN_SHARE.powi(conditions as i32);
        (
            self.keys(a, b).next().is_none(),
            (a.rows * b.rows * share).max(1.0),
        )
    }

    fn join(&mut self, a: Part, b: Part) -> Result<Part> {
        let (first, second) = if a.rows <= b.rows { (a, b) } else { (b, a) };
        let (inputs, (_, rows)) = (first.inputs | second.inputs, self.cost(&first, &second));
        let on = self
            .keys(&first, &second)
            .map(|[a, b]| (a.expression.clone(), b.expression.clone()))
            .collect();
        let filter = conjunction(
            self.conditions
                .extract_if(.., |(_, needed)| *needed & !inputs == 0)
                .map(|(condition, _)| condition),
        );
        let join = Join::try_new(
            first.plan.into(),
            second.plan.into(),
            on,
            filter,
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;

        // Of a class that reaches other inputs, one member serves for all that are joined.
        let mut needed: HashSet<_> = self
            .output
            .iter()
            .chain(
                self.conditions
                    .iter()
                    .flat_map(|(condition, _)| condition.column_refs()),
            )
            .collect();
        for class in &mut self.classes {
            let joined = class.iter().filter(|member| member.inputs & inputs != 0);
            let kept = joined
                .max_by(|x, y| x.domain.distinct.total_cmp(&y.domain.distinct))
                .map(|member| member.inputs);
            class.retain(|member| member.inputs & inputs == 0 || Some(member.inputs) == kept);
        }
        self.classes.retain(|class| class.len() > 1);
        needed.extend(
            self.classes
                .iter()
                .flatten()
                .flat_map(|member| member.expression.column_refs()),
        );
        let columns = join
            .schema
            .columns()
            .into_iter()
            .filter(|column| needed.contains(column))
            .collect();
        Ok(Part {
            inputs,
            plan: projected(LogicalPlan::Join(join), columns)?,
            rows,
        })
    }

    fn join_all(mut self, mut parts: Vec<Part>) -> Result<Part> {
        while parts.len() > 1 {
            let pairs = (0..parts.len())
                .array_combinations()
                .map(|[a, b]| (self.cost(&parts[a], &parts[b]), a, b));
            let (_, a, b) = pairs
                .min_by(|(x, ..), (y, ..)| x.0.cmp(&y.0).then(x.1.total_cmp(&y.1)))
                .expect("there are two");
            let (b, a) = (parts.remove(b), parts.remove(a));
            parts.push(self.join(a, b)?);
        }
        let part = parts.swap_remove(0);
        Ok(Part {
            plan: projected(part.plan, self.output)?,
            ..part
        })
    }
}

impl Estimator<'_> {
    pub(super) fn order_joins(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.ordered(plan)?.0)
    }

    fn ordered(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Estimate)> {
        if let Some(ordered) = self.ordered_run(&plan)? {
            return Ok(ordered);
        }
        let plan = plan
            .map_subqueries(|subquery| self.order_joins(subquery).map(Transformed::yes))?
            .data;
        let mut inputs = Vec::new();
        let plan = plan.map_children(|input| {
            let (input, estimate) = self.ordered(input)?;
            inputs.push(estimate);
            Ok(Transformed::yes(input))
        })?;
        let is_backwards = matches!(&inputs[..], [first, second] if first.rows > second.rows);
        let estimate = self.node(&plan.data, inputs);
        match plan.data {
            LogicalPlan::Join(join)
                if is_backwards
                    && !join.null_aware
                    && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) =>
            {
                let (columns, on) = (
                    join.schema.columns(),
                    join.on.into_iter().map(|(a, b)| (b, a)).collect(),
                );
                let swapped = Join::try_new(
                    join.right,
                    join.left,
                    on,
                    join.filter,
                    join.join_type.swap(),
                    JoinConstraint::On,
                    join.null_equality,
                    false,
                )?;
                Ok((projected(LogicalPlan::Join(swapped), columns)?, estimate))
            }
            plan => Ok((plan, estimate)),
        }
    }

    /// `None` unless the plan is a run of inner joins that can be taken apart.
    fn ordered_run(&self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Estimate)>> {
        let mut run = Run::default();
        run.add(plan);
        let names = run.inputs.iter().flat_map(|input| input.schema().columns());
        let placeholders = run.inputs.iter().map(|input| Estimate {
            rows: 1.0,
            columns: vec![
                Domain {
                    distinct: 1.0,
                    most: 1.0
                };
                input.schema().fields().len()
            ],
        });
        if !(2..=MOST_INPUTS).contains(&run.inputs.len())
            || !{ names }.all_unique()
            || Ordering::new(&run, &placeholders.collect_vec(), plan.schema().columns()).is_none()
        {
            return Ok(None);
        }
        let (plans, estimates): (Vec<_>, Vec<_>) = run
            .inputs
            .iter()
            .map(|&input| self.ordered(input.clone()))
            .process_results(|ordered| ordered.unzip())?;
        let ordering =
            Ordering::new(&run, &estimates, plan.schema().columns()).expect("it was tried");
        let parts =
            plans
                .into_iter()
                .zip(&estimates)
                .enumerate()
                .map(|(place, (plan, estimate))| Part {
                    inputs: 1 << place,
                    plan,
                    rows: estimate.rows,
                });
        let joined = ordering.join_all(parts.collect())?;
        let domain = |column: Column| {
            let mut inputs = run.inputs.iter().zip(&estimates);
            inputs
                .find_map(|(input, estimate)| {
                    Some(estimate.columns[input.schema().maybe_index_of_column(&column)?])
                })
                .expect("it is of an input")
        };
        Ok(Some((
            joined.plan,
            Estimate {
                rows: joined.rows,
                columns: plan.schema().columns().into_iter().map(domain).collect(),
            },
        )))
    }
}
