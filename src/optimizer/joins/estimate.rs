//! How many rows a plan gives, and how many values its columns have.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Operator, TableScan};
use itertools::Itertools;
use terrane_store::TableId;

use crate::optimizer::lookups::is_lookup;
use crate::table::{Sample, Scanned};

/// The share of rows that a condition is taken to keep when it cannot be tried.
pub(super) const UNKNOWN_SHARE: f64 = 0.33;
const UNKNOWN_EQUAL_SHARE: f64 = 0.1;

/// The values that a column is drawn from. A join leaves them as they are, so that it takes each further
/// condition for independent of the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Domain {
    pub distinct: f64,
    /// The rows of its table, which no combination of that table's columns has more values than.
    pub most: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub rows: f64,
    pub(super) columns: Vec<Domain>,
}

impl Estimate {
    fn new(rows: f64, columns: usize) -> Self {
        Self {
            rows,
            columns: vec![
                Domain {
                    distinct: rows,
                    most: rows
                };
                columns
            ],
        }
    }

    pub(super) fn domain(&self, expression: &Expr, schema: &DFSchema) -> Domain {
        let read = expression
            .column_refs()
            .into_iter()
            .filter_map(|column| self.columns.get(schema.maybe_index_of_column(column)?));
        let product = |all: Domain, one: &Domain| Domain {
            distinct: all.distinct * one.distinct,
            most: all.most.max(one.most),
        };
        let all = read.fold(
            Domain {
                distinct: 1.0,
                most: 1.0,
            },
            product,
        );
        Domain {
            distinct: all.distinct.min(all.most),
            ..all
        }
    }

    fn keeping(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, self.rows.max(1.0));
        self.columns
            .iter_mut()
            .for_each(|column| column.distinct = column.distinct.min(self.rows));
        self
    }
}

/// The share of all pairs of rows that agree on some pairs of columns.
pub(super) fn matching_share(pairs: impl Iterator<Item = [Domain; 2]>) -> f64 {
    let (values, most) = pairs.fold((1.0, 1.0_f64), |(values, most), [a, b]| {
        (
            values * a.distinct.max(b.distinct),
            most.max(a.most).max(b.most),
        )
    });
    1.0 / most.min(values)
}

/// The column that a condition gives one value.
fn fixed_column(condition: &Expr) -> Option<&Column> {
    match condition {
        Expr::BinaryExpr(binary)
            if binary.op == Operator::Eq && binary.right.as_literal().is_some() =>
        {
            binary.left.try_as_col()
        }
        _ => None,
    }
}

fn guessed_share(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(binary) if binary.op == Operator::Eq => UNKNOWN_EQUAL_SHARE,
        Expr::BinaryExpr(binary) if binary.op == Operator::NotEq => 1.0 - UNKNOWN_EQUAL_SHARE,
        Expr::IsNotNull(_) => 1.0,
        _ => UNKNOWN_SHARE,
    }
}

pub(crate) struct Estimator<'a> {
    state: &'a SessionState,
    samples: HashMap<TableId, Arc<Sample>>,
}

impl<'a> Estimator<'a> {
    pub(super) fn new(state: &'a SessionState, samples: HashMap<TableId, Arc<Sample>>) -> Self {
        Self { state, samples }
    }

    /// The estimate for a node, given those of its inputs.
    pub fn node(&self, plan: &LogicalPlan, mut inputs: Vec<Estimate>) -> Estimate {
        let width = plan.schema().fields().len();
        let mut estimate = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Values(values) => Estimate::new(values.values.len() as f64, width),
            LogicalPlan::Filter(filter) => {
                let (mut input, conditions) =
                    (inputs.swap_remove(0), split_conjunction(&filter.predicate));
                let share = match &*filter.input {
                    LogicalPlan::TableScan(scan) => self.sampled_share(scan, &conditions, &input),
                    _ => conditions.iter().copied().map(guessed_share).product(),
                };
                let fixed = conditions.into_iter().filter_map(|condition| {
                    filter
                        .input
                        .schema()
                        .maybe_index_of_column(fixed_column(condition)?)
                });
                fixed.for_each(|place| input.columns[place].distinct = 1.0);
                let rows = input.rows * share;
                input.keeping(rows)
            }
            LogicalPlan::Projection(projection) => {
                let columns = projection
                    .expr
                    .iter()
                    .map(|column| inputs[0].domain(column, projection.input.schema()));
                Estimate {
                    rows: inputs[0].rows,
                    columns: columns.collect(),
                }
            }
            LogicalPlan::Aggregate(aggregate) => {
                let keys = aggregate
                    .group_expr
                    .iter()
                    .map(|key| inputs[0].domain(key, aggregate.input.schema()))
                    .collect_vec();
                // Keys from one table have no more combinations than it has rows.
                let tables = keys
                    .iter()
                    .into_group_map_by(|key| key.most.to_bits())
                    .into_values();
                let groups = tables.map(|keys| {
                    keys.iter()
                        .map(|key| key.distinct)
                        .product::<f64>()
                        .min(keys[0].most)
                });
                let rows = groups
                    .sorted_by(f64::total_cmp)
                    .product::<f64>()
                    .min(inputs[0].rows);
                Estimate {
                    rows,
                    columns: keys,
                }
            }
            LogicalPlan::Join(join) => {
                let [left, right] = [&inputs[0], &inputs[1]];
                let pairs = join.on.iter().map(|(a, b)| {
                    [
                        left.domain(a, join.left.schema()),
                        right.domain(b, join.right.schema()),
                    ]
                });
                let share =
                    matching_share(pairs) * join.filter.as_ref().map_or(1.0, |_| UNKNOWN_SHARE);
                let (inner, both) = (
                    left.rows * right.rows * share,
                    [&left.columns[..], &right.columns].concat(),
                );
                let (rows, columns) = match join.join_type {
                    JoinType::Inner => (inner, both),
                    JoinType::Left => (inner.max(left.rows), both),
                    JoinType::Right => (inner.max(right.rows), both),
                    JoinType::Full => (inner.max(left.rows).max(right.rows), both),
                    JoinType::LeftSemi => (inner.min(left.rows), left.columns.clone()),
                    JoinType::RightSemi => (inner.min(right.rows), right.columns.clone()),
                    JoinType::LeftAnti | JoinType::LeftMark => (left.rows, left.columns.clone()),
                    JoinType::RightAnti | JoinType::RightMark => {
                        (right.rows, right.columns.clone())
                    }
                };
                Estimate { rows, columns }
            }
            LogicalPlan::Union(_) => {
                let widest = |place: usize| Domain {
                    distinct: inputs
                        .iter()
                        .map(|input| input.columns[place].distinct)
                        .fold(1.0, f64::max),
                    most: inputs
                        .iter()
                        .map(|input| input.columns[place].most)
                        .fold(1.0, f64::max),
                };
                Estimate {
                    rows: inputs.iter().map(|input| input.rows).sum(),
                    columns: (0..width).map(widest).collect(),
                }
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(Some(fetch))) => inputs.swap_remove(0).keeping(fetch as f64),
                _ => inputs.swap_remove(0),
            },
            _ if is_lookup(plan) => Estimate {
                rows: inputs[0].rows,
                columns: inputs.into_iter().flat_map(|side| side.columns).collect(),
            },
            _ => inputs.pop().unwrap_or_else(|| Estimate::new(1.0, width)),
        };
        estimate.rows = estimate.rows.max(1.0);
        estimate.columns.resize(
            width,
            Domain {
                distinct: estimate.rows,
                most: estimate.rows,
            },
        );
        estimate
    }

    pub fn plan(&self, plan: &LogicalPlan) -> Estimate {
        self.node(
            plan,
            plan.inputs()
                .into_iter()
                .map(|input| self.plan(input))
                .collect(),
        )
    }

    fn scan(&self, scan: &TableScan) -> Estimate {
        let Some((scanned, reader)) = Scanned::with_reader(scan) else {
            return Estimate::new(1.0, 0);
        };
        // Row groups leave out most of what has expired.
        let rows = reader
            .table()
            .row_groups()
            .iter()
            .map(|group| group.undeleted_rows)
            .sum::<usize>()
            .max(1) as f64;
        let domain = |id| Domain {
            distinct: self.samples[&scanned.table].columns[id].distinct.min(rows),
            most: rows,
        };
        Estimate {
            rows,
            columns: scanned.columns.iter().map(domain).collect(),
        }
    }

    /// Tries the conditions on the table's sample, all together, so that it sees how they are correlated.
    fn sampled_share(&self, scan: &TableScan, conditions: &[&Expr], table: &Estimate) -> f64 {
        let schema = &scan.projected_schema;
        let sampled = Scanned::of(scan).map(|scanned| {
            scanned
                .columns
                .iter()
                .map(|id| self.samples[&scanned.table].columns[id].values.clone())
                .collect_vec()
        });
        let sampled = sampled.unwrap_or_default();
        let rows = sampled
            .iter()
            .flatten()
            .next()
            .map_or(0, |values| values.len());
        let columns = schema.fields().iter().enumerate().map(|(place, field)| {
            sampled
                .get(place)
                .cloned()
                .flatten()
                .unwrap_or_else(|| new_null_array(field.data_type(), rows))
        });
        let nullable = Schema::new(
            schema
                .fields()
                .iter()
                .map(|field| field.as_ref().clone().with_nullable(true))
                .collect_vec(),
        );
        let batch = RecordBatch::try_new(Arc::new(nullable), columns.collect())
            .ok()
            .filter(|_| rows > 0);
        let tried = |condition: &Expr| {
            let is_sampled = |column| {
                schema
                    .maybe_index_of_column(column)
                    .and_then(|place| sampled.get(place)?.as_ref())
                    .is_some()
            };
            let batch = batch
                .as_ref()
                .filter(|_| condition.column_refs().into_iter().all(is_sampled))?;
            let passes = self
                .state
                .create_physical_expr(condition.clone(), schema)
                .ok()?
                .evaluate(batch)
                .ok()?
                .into_array(rows)
                .ok()?;
            let passes = passes.as_boolean_opt()?;
            Some(
                arrow::array::Array::nulls(passes).map_or(passes.values().clone(), |nulls| {
                    nulls.inner() & passes.values()
                }),
            )
        };

        let (mut passing, mut guessed, mut independent) = (BooleanBuffer::new_set(rows), 1.0, 1.0);
        for &condition in conditions {
            match tried(condition) {
                Some(passes) => {
                    let is_equality =
                        matches!(condition, Expr::BinaryExpr(binary) if binary.op == Operator::Eq);
                    let unseen = if is_equality {
                        1.0 / table.domain(condition, schema).distinct
                    } else {
                        1.0
                    };
                    independent *= (passes.count_set_bits() as f64 / rows as f64)
                        .max(unseen.min(0.5 / rows as f64));
                    passing = &passing & &passes;
                }
                None => guessed *= guessed_share(condition),
            }
        }
        match passing.count_set_bits() {
            _ if rows == 0 => guessed,
            0 => guessed * independent.min(0.5 / rows as f64),
            passed => guessed * passed as f64 / rows as f64,
        }
    }
}
