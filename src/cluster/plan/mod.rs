//! Cuts an optimized logical plan into stages.
//!
//! Each stage is a logical plan too, which its workers turn into operators as one process would. So every
//! operator and rule of ours works there unchanged. A large scan is divided among the workers. A small table is
//! read whole by each worker that needs it, since they all have the storage.

mod aggregates;
pub(super) mod input;
mod joins;
pub(super) mod phases;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Limit, LogicalPlan, Projection, SkipType, Subquery, TableScan,
    Window, lit,
};
use itertools::Itertools;
use terrane_spatial::nearest_join;

use self::input::Input;
use super::wire::Expressions;
use crate::Result;
use crate::optimizer::{Estimate, Estimator, Switches, unshared};
use crate::table::{Scanned, TableRead};
use crate::workers::Query;

/// The schema in the name of a scan that the tasks of its stage divide among them.
const DIVIDED: &str = "divided among workers";

pub(super) fn is_divided(scan: &TableScan) -> bool {
    scan.table_name.schema() == Some(DIVIDED)
}

/// How a stage's rows reach the tasks of the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Route {
    /// Each gets them all.
    Whole,
    /// By a hash of the columns at these places.
    Shuffle(Vec<usize>),
}

#[derive(Clone)]
pub(super) struct Stage {
    pub plan: LogicalPlan,
    /// Whether it has a task on every worker, and not on one.
    pub is_divided: bool,
    pub route: Route,
    /// As the rows travel.
    pub schema: SchemaRef,
}

/// Where the rows of a plan can be made, from the freest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// They are few, and the same wherever and however often they are made.
    Anywhere,
    /// A share on each worker.
    Divided,
    /// In any one process.
    One,
    /// They need what only the coordinator has, such as a file or a system table.
    Coordinator,
}

/// A plan whose leaves may be [`Input`]s from earlier stages.
#[derive(Clone)]
pub(super) struct Part {
    pub plan: LogicalPlan,
    pub place: Place,
    /// If it only reads a table, the plan for reading it in one place, which costs less than sending the rows there.
    undivided: Option<LogicalPlan>,
    /// There is one if the query has a join.
    estimate: Option<Estimate>,
}

impl Part {
    fn rows(&self) -> f64 {
        self.estimate.as_ref().map_or(0.0, |estimate| estimate.rows)
    }

    fn with(self, plan: LogicalPlan) -> Self {
        Self {
            plan,
            undivided: None,
            ..self
        }
    }
}

/// A query in stages, each of which reads only earlier ones, and then its last part.
pub(super) struct Cut {
    pub stages: Vec<Stage>,
    pub last: Part,
}

struct Cutter<'a> {
    state: &'a SessionState,
    expressions: &'a Expressions,
    estimator: Option<Estimator<'a>>,
    local_rows: usize,
    workers: usize,
    in_order: bool,
    stages: Vec<Stage>,
}

fn is_large(read: &TableRead, local_rows: usize) -> bool {
    !read.is_by_key
        && read
            .row_groups
            .iter()
            .map(|group| group.undeleted_rows)
            .sum::<usize>()
            > local_rows
}

/// `None` if workers have nothing to do. With `gathers`, the last part is the coordinator's.
pub(super) async fn cut(
    plan: &LogicalPlan,
    query: &Query,
    expressions: &Expressions,
    workers: usize,
    gathers: bool,
) -> Result<Option<Cut>> {
    let (plan, local_rows) = (
        unshared(plan.clone())?,
        Switches::of(query.state.config_options()).local_rows,
    );
    let (mut scans, mut has_join) = (Vec::new(), false);
    let search = plan.apply_with_subqueries(|node| {
        has_join |= matches!(node, LogicalPlan::Join(_)) || nearest_join(node).is_some();
        if let LogicalPlan::TableScan(scan) = node {
            scans.extend(Scanned::with_reader(scan));
        }
        // A recursive query would run a stage again, and a correlated subquery is about to be refused.
        let is_beyond_us =
            matches!(node, LogicalPlan::RecursiveQuery(_)) || node.contains_outer_reference();
        Ok(if is_beyond_us {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    if search == TreeNodeRecursion::Stop
        || scans
            .iter()
            .all(|(_, reader)| reader.table().undeleted_rows() <= local_rows)
    {
        return Ok(None);
    }
    let mut cutter = Cutter {
        state: &query.state,
        expressions,
        estimator: match has_join {
            true => Some(Estimator::of(&scans, &query.state, &query.snapshot).await?),
            false => None,
        },
        local_rows,
        workers,
        in_order: query.in_order,
        stages: Vec::new(),
    };
    let mut last = cutter.part(&plan)?;
    if gathers {
        last = cutter.gathered(last)?;
    }
    let is_worthwhile =
        last.place == Place::Divided || cutter.stages.iter().any(|stage| stage.is_divided);
    Ok(is_worthwhile.then_some(Cut {
        stages: cutter.stages,
        last,
    }))
}

fn with_inputs(
    node: &LogicalPlan,
    inputs: impl IntoIterator<Item = LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(node
        .clone()
        .map_children(|_| {
            Ok(Transformed::yes(
                inputs.next().expect("there are as many as before"),
            ))
        })?
        .data)
}

/// Those by which equal rows can be sent to one worker. Floats are left out, since -0 equals 0 and hashes otherwise.
fn hashable(key: &Expr, input: &LogicalPlan) -> bool {
    !key.is_volatile()
        && key
            .get_type(input.schema())
            .is_ok_and(|found| !found.is_floating() && !found.is_nested() && !found.is_null())
}

/// The keys that all of a window's functions partition by.
fn partition_keys(window: &Window) -> Vec<Expr> {
    let keys = window
        .window_expr
        .iter()
        .map(|call| match call.clone().unalias_nested().data {
            Expr::WindowFunction(call) => call.params.partition_by,
            _ => Vec::new(),
        });
    let common = keys.reduce(|all, own| all.into_iter().filter(|key| own.contains(key)).collect());
    common
        .into_iter()
        .flatten()
        .filter(|key| hashable(key, &window.input))
        .collect()
}

impl Cutter<'_> {
    fn part(&mut self, node: &LogicalPlan) -> Result<Part> {
        if let LogicalPlan::TableScan(scan) = node {
            return self.scan(node, scan);
        }
        let mut inputs: Vec<_> = node
            .inputs()
            .into_iter()
            .map(|input| self.part(input))
            .try_collect()?;
        let original = nearest_join(node)
            .cloned()
            .map_or_else(|| node.clone(), LogicalPlan::Join);
        let estimate = self.estimator.as_ref().map(|estimator| {
            let mut estimate = estimator.node(&original, inputs.iter().filter_map(|input| input.estimate.clone()).collect());
            // A spatial join finds about one partner a row, and not a share of all pairs.
            if matches!(&original, LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_some()) {
                estimate.rows = estimate.rows.min(inputs[0].rows() + inputs[1].rows());
            }
            estimate
        });
        let (is_nearest, (node, least)) = (
            nearest_join(node).is_some(),
            self.with_subqueries(original)?,
        );
        let part = match &node {
            _ if least == Place::Coordinator
                || inputs.iter().any(|input| input.place == Place::Coordinator) =>
            {
                self.in_one_place(&node, inputs, Place::Coordinator)?
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_) => {
                let input = inputs.swap_remove(0);
                let only_names = match &node {
                    LogicalPlan::Projection(projection) => projection
                        .expr
                        .iter()
                        .all(|column| matches!(column.clone().unalias(), Expr::Column(_))),
                    other => matches!(other, LogicalPlan::SubqueryAlias(_)),
                };
                Part {
                    undivided: input
                        .undivided
                        .filter(|_| only_names)
                        .map(|plan| with_inputs(&node, [plan]))
                        .transpose()?,
                    plan: with_inputs(&node, [input.plan])?,
                    ..input
                }
            }
            LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                self.in_one_place(&node, inputs, Place::Anywhere)?
            }
            LogicalPlan::Join(join) => self.join(join, inputs, is_nearest)?,
            LogicalPlan::Aggregate(aggregate) => {
                self.aggregate(aggregate, inputs.swap_remove(0))?
            }
            LogicalPlan::Union(_) => self.union(&node, inputs)?,
            LogicalPlan::Window(window) => {
                self.by_keys(&node, inputs.swap_remove(0), partition_keys(window))?
            }
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
                self.first_rows(&node, inputs.swap_remove(0))?
            }
            _ => self.in_one_place(&node, inputs, Place::Coordinator)?,
        };
        Ok(Part {
            place: if part.place == Place::Anywhere {
                least
            } else {
                part.place
            },
            estimate,
            ..part
        })
    }

    fn scan(&self, node: &LogicalPlan, scan: &TableScan) -> Result<Part> {
        let mut part = Part {
            plan: node.clone(),
            place: Place::Anywhere,
            undivided: None,
            estimate: self
                .estimator
                .as_ref()
                .map(|estimator| estimator.node(node, Vec::new())),
        };
        match TableRead::of(scan, self.state)? {
            None => part.place = Place::Coordinator,
            // Which rows are the first depends on how it is read.
            Some(_) if scan.fetch.is_some() && scan.filters.is_empty() => part.place = Place::One,
            Some(read) if is_large(&read, self.local_rows) => {
                let table_name = TableReference::partial(DIVIDED, scan.table_name.table());
                let divided = LogicalPlan::TableScan(TableScan {
                    table_name,
                    ..scan.clone()
                });
                (part.undivided, part.plan, part.place) =
                    (Some(part.plan), divided, Place::Divided);
            }
            Some(_) => {}
        }
        Ok(part)
    }

    /// The node with each scalar subquery as a stage, and the freest place that its expressions allow.
    fn with_subqueries(&mut self, node: LogicalPlan) -> Result<(LogicalPlan, Place)> {
        let mut least = Place::Anywhere;
        node.apply_expressions(|root| {
            least = least.max(match self.expressions.can_carry(root) {
                false => Place::Coordinator,
                true if root.is_volatile() => Place::One,
                true => Place::Anywhere,
            });
            Ok(TreeNodeRecursion::Continue)
        })?;
        let staged = node.map_subqueries(|subquery| {
            let LogicalPlan::Subquery(subquery) = subquery else {
                return Ok(Transformed::no(subquery));
            };
            let part = self.part(&subquery.subquery)?;
            let part = match part.place {
                Place::Coordinator => {
                    least = Place::Coordinator;
                    part
                }
                _ => self.sent(part, None)?,
            };
            Ok(Transformed::yes(LogicalPlan::Subquery(Subquery {
                subquery: Arc::new(part.plan),
                ..subquery
            })))
        })?;
        Ok((staged.data, least))
    }

    /// Ends a stage. With `keys`, its rows are shuffled by them; without, every reader gets them all.
    fn sent(&mut self, part: Part, keys: Option<Vec<Expr>>) -> Result<Part> {
        let (schema, mut columns) = (
            part.plan.schema().clone(),
            part.plan
                .schema()
                .columns()
                .into_iter()
                .map(Expr::Column)
                .collect_vec(),
        );
        let mut place_of = |key: Expr| {
            columns
                .iter()
                .position(|column| *column == key)
                .unwrap_or_else(|| {
                    columns.push(key);
                    columns.len() - 1
                })
        };
        let route = match keys {
            Some(keys) => Route::Shuffle(keys.into_iter().map(&mut place_of).collect()),
            None => Route::Whole,
        };
        // Rows with no columns do not travel.
        columns.extend(columns.is_empty().then(|| lit(true)));
        let named = columns
            .into_iter()
            .enumerate()
            .map(|(place, column)| column.alias(Input::column_name(place)));
        let plan = LogicalPlan::Projection(Projection::try_new(
            named.collect(),
            Arc::new(part.plan.clone()),
        )?);
        let fields = plan
            .schema()
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        let input = Input {
            stage: self.stages.len(),
            schema: Arc::new(Schema::new(fields.collect_vec())),
            rows: part.estimate.as_ref().map(|estimate| {
                (estimate.rows
                    / if route == Route::Whole {
                        1.0
                    } else {
                        self.workers as f64
                    }) as usize
            }),
        };
        let place = if route == Route::Whole {
            Place::Anywhere
        } else {
            Place::Divided
        };
        self.stages.push(Stage {
            plan,
            is_divided: part.place == Place::Divided,
            route,
            schema: input.schema.clone(),
        });
        let restored = schema.iter().enumerate().map(|(place, (table, field))| {
            Expr::Column(Column::new_unqualified(Input::column_name(place)))
                .alias_qualified(table.cloned(), field.name())
        });
        let plan = LogicalPlan::Projection(Projection::try_new_with_schema(
            restored.collect(),
            Arc::new(input.into_scan()?),
            schema,
        )?);
        Ok(Part {
            place,
            ..part.with(plan)
        })
    }

    /// The same rows, all in one process.
    fn gathered(&mut self, mut part: Part) -> Result<Part> {
        if part.place != Place::Divided {
            return Ok(part);
        }
        let part = match part.undivided.take() {
            Some(plan) => part.with(plan),
            None => self.sent(part, None)?,
        };
        Ok(Part {
            place: Place::One,
            ..part
        })
    }

    fn in_one_place(
        &mut self,
        node: &LogicalPlan,
        inputs: Vec<Part>,
        least: Place,
    ) -> Result<Part> {
        let inputs: Vec<_> = inputs
            .into_iter()
            .map(|input| self.gathered(input))
            .try_collect()?;
        let place = inputs
            .iter()
            .map(|input| input.place)
            .fold(least, Place::max);
        Self::joined(node, inputs, place)
    }

    fn joined(
        node: &LogicalPlan,
        inputs: impl IntoIterator<Item = Part>,
        place: Place,
    ) -> Result<Part> {
        Ok(Part {
            plan: with_inputs(node, inputs.into_iter().map(|input| input.plan))?,
            place,
            undivided: None,
            estimate: None,
        })
    }

    /// A node that needs together only the rows that agree on some keys.
    fn by_keys(&mut self, node: &LogicalPlan, input: Part, keys: Vec<Expr>) -> Result<Part> {
        match input.place == Place::Divided && !keys.is_empty() {
            true => Self::joined(node, [self.sent(input, Some(keys))?], Place::Divided),
            false => self.in_one_place(node, vec![input], Place::One),
        }
    }

    fn union(&mut self, node: &LogicalPlan, inputs: Vec<Part>) -> Result<Part> {
        if self.in_order || inputs.iter().all(|input| input.place != Place::Divided) {
            return self.in_one_place(node, inputs, Place::Anywhere);
        }
        // A constant key sends all rows to one worker, and so makes them count once.
        let divided = |input: Part| {
            if input.place == Place::Divided {
                Ok(input)
            } else {
                self.sent(input, Some(vec![lit(true)]))
            }
        };
        let inputs: Vec<_> = inputs.into_iter().map(divided).try_collect()?;
        Self::joined(node, inputs, Place::Divided)
    }

    /// A sort or a limit. Each worker sends only the rows that could be among the first.
    fn first_rows(&mut self, node: &LogicalPlan, mut input: Part) -> Result<Part> {
        let own = match node {
            _ if input.place != Place::Divided => None,
            LogicalPlan::Sort(sort)
                if sort.fetch.is_some() && !sort.expr.iter().any(|key| key.expr.is_volatile()) =>
            {
                Some(with_inputs(node, [input.plan.clone()])?)
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) => {
                    Some(LogicalPlan::Limit(Limit {
                        skip: None,
                        fetch: Some(Box::new(lit(
                            i64::try_from(skip.saturating_add(fetch)).unwrap_or(i64::MAX)
                        ))),
                        input: Arc::new(input.plan.clone()),
                    }))
                }
                _ => None,
            },
            _ => None,
        };
        if let Some(plan) = own {
            input = input.with(plan);
        }
        self.in_one_place(node, vec![input], Place::One)
    }
}
