//! From a query to the operators that keep it current.

mod joins;

use std::sync::Arc;

use arrow::compute::{SortOptions, concat};
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::{
    self as logical, Expr, FetchType, LogicalPlan, SkipType, Volatility,
};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;
use terrane_mining::Mining;

use super::delta::{Codec, Delta, Expression};
use super::operators::{
    Aggregate, Call, Constant, Filter, Kind, Node, Projection, Scan, SlidingMiner, Top, Union,
};
use crate::error::refuse;
use crate::plan::Planned;
use crate::table::Scanned;
use crate::{ErrorKind, Result};

/// How a continuous query is kept current.
pub(crate) struct Program {
    pub(super) sources: Vec<Scanned>,
    /// `None` if the query is run again instead.
    pub(super) root: Option<Node>,
    /// For EXPLAIN.
    pub method: String,
}

impl Program {
    /// Refuses a query whose answer could change without any commit.
    pub fn new(planned: &Planned, state: &SessionState) -> Result<Self> {
        if let Some(outside) = &planned.outside {
            refuse!(
                Unsupported,
                "a continuous query reads only tables, and not {outside}; load that into a table first"
            );
        }
        let mut sources = Vec::new();
        planned.plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                sources.extend(Scanned::of(scan).map(|source| Scanned {
                    columns: Vec::new(),
                    ..source
                }));
            }
            node.apply_expressions(|root| root.apply(refuse_changing))
        })?;
        let mut compiler = Compiler {
            state,
            sources: Vec::new(),
            lines: Vec::new(),
            depth: 0,
        };
        let plan = crate::optimizer::optimize_plainly(&planned.plan, state)?;
        Ok(
            match compiler.compile(&plan, &vec![true; plan.schema().fields().len()]) {
                Ok(root) => Self {
                    sources: compiler.sources,
                    root: Some(root),
                    method: format!("incremental\n{}", compiler.lines.join("\n")),
                },
                Err(error) => {
                    // What cannot be run at all fails the first time that it is.
                    Self {
                        sources,
                        root: None,
                        method: format!(
                            "recomputed whenever a table that it reads changes: {error}"
                        ),
                    }
                }
            },
        )
    }
}

fn refuse_changing(expression: &Expr) -> datafusion::error::Result<TreeNodeRecursion> {
    match expression {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            refuse!(
                Unsupported,
                "a continuous query cannot call {}(), whose value changes by itself; for a window of time use recent()",
                call.name()
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

fn not_incremental<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(ErrorKind::Unsupported.because(format!("{what} is not incremental")))
}

fn types_of(plan: &LogicalPlan) -> Vec<DataType> {
    plan.schema()
        .fields()
        .iter()
        .map(|field| field.data_type().clone())
        .collect()
}

/// Marks the columns that the expressions read.
fn mark<'a>(
    mut is_read: Vec<bool>,
    expressions: impl IntoIterator<Item = &'a Expression>,
) -> Vec<bool> {
    expressions
        .into_iter()
        .flat_map(collect_columns)
        .for_each(|column| is_read[column.index()] = true);
    is_read
}

fn none_of(plan: &LogicalPlan) -> Vec<bool> {
    vec![false; plan.schema().fields().len()]
}

struct Compiler<'a> {
    state: &'a SessionState,
    sources: Vec<Scanned>,
    lines: Vec<String>,
    depth: usize,
}

impl Compiler<'_> {
    fn expression(&self, expression: &Expr, schema: &DFSchema) -> Result<Expression> {
        if expression.exists(|part| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)
            ))
        })? {
            return not_incremental("a subquery that stays an expression");
        }
        Ok(self
            .state
            .create_physical_expr(expression.clone(), schema)?)
    }

    fn expressions<'a>(
        &self,
        all: impl IntoIterator<Item = &'a Expr>,
        schema: &DFSchema,
    ) -> Result<Vec<Expression>> {
        all.into_iter()
            .map(|expression| self.expression(expression, schema))
            .collect()
    }

    fn note(&mut self, line: impl std::fmt::Display) {
        self.lines
            .push(format!("{}{line}", "  ".repeat(self.depth)));
    }

    fn input(&mut self, plan: &LogicalPlan, is_read: &[bool]) -> Result<Node> {
        self.depth += 1;
        let node = self.compile(plan, is_read);
        self.depth -= 1;
        node
    }

    /// Columns that are not read may come out as anything.
    fn compile(&mut self, plan: &LogicalPlan, is_read: &[bool]) -> Result<Node> {
        if let Some(join) = terrane_spatial::nearest_join(plan) {
            return self.join(join, is_read);
        } else if let Some(call) = Mining::of(plan) {
            return self.mining(call, is_read);
        }
        Ok(match plan {
            LogicalPlan::SubqueryAlias(alias) => self.compile(&alias.input, is_read)?,
            LogicalPlan::TableScan(scan) => {
                let Some(source) = Scanned::of(scan).filter(|_| scan.fetch.is_none()) else {
                    return not_incremental("a table function, or LIMIT without ORDER BY,");
                };
                self.note(format_args!("Changes: {}", source.name));
                self.sources.push(source);
                Box::new(Scan(self.sources.len() - 1))
            }
            LogicalPlan::EmptyRelation(empty) => Box::new(Constant(Delta {
                columns: Vec::new(),
                weights: vec![1; empty.produce_one_row.into()],
            })),
            LogicalPlan::Values(values) => {
                let one_row = Delta {
                    columns: Vec::new(),
                    weights: vec![1],
                };
                let rows = values
                    .values
                    .iter()
                    .map(|row| one_row.evaluate(&self.expressions(row, &DFSchema::empty())?));
                let rows: Vec<_> = rows.try_collect()?;
                let columns = (0..is_read.len())
                    .map(|place| concat(&rows.iter().map(|row| row[place].as_ref()).collect_vec()));
                Box::new(Constant(Delta {
                    columns: columns.try_collect()?,
                    weights: vec![1; rows.len()],
                }))
            }
            LogicalPlan::Filter(filter) => {
                self.note(plan.display());
                let condition = self.expression(&filter.predicate, filter.input.schema())?;
                Box::new(Filter(
                    self.input(&filter.input, &mark(is_read.to_vec(), [&condition]))?,
                    condition,
                ))
            }
            LogicalPlan::Projection(projection) => {
                self.note(plan.display());
                let expressions = self.expressions(&projection.expr, projection.input.schema())?;
                Box::new(Projection(
                    self.input(
                        &projection.input,
                        &mark(none_of(&projection.input), &expressions),
                    )?,
                    expressions,
                ))
            }
            LogicalPlan::Union(union) => {
                self.note("Union");
                let inputs = union
                    .inputs
                    .iter()
                    .map(|input| self.input(input, &vec![true; is_read.len()]));
                Box::new(Union(inputs.try_collect()?, types_of(plan)))
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.note(plan.display());
                self.aggregate(aggregate)?
            }
            LogicalPlan::Join(join) => self.join(join, is_read)?,
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(fetch) => self.top(sort, [0, fetch])?,
                None => self.compile(&sort.input, is_read)?,
            },
            LogicalPlan::Limit(limit) => match (
                &*limit.input,
                limit.get_skip_type()?,
                limit.get_fetch_type()?,
            ) {
                (
                    LogicalPlan::Sort(sort),
                    SkipType::Literal(skip),
                    FetchType::Literal(Some(fetch)),
                ) => self.top(sort, [skip, fetch])?,
                _ => return not_incremental("LIMIT without ORDER BY, or OFFSET without LIMIT,"),
            },
            LogicalPlan::Window(_) => return not_incremental("a window function"),
            other => {
                return not_incremental(
                    other
                        .display()
                        .to_string()
                        .split(':')
                        .next()
                        .unwrap_or_default(),
                );
            }
        })
    }

    fn mining(&mut self, call: &Mining, is_read: &[bool]) -> Result<Node> {
        self.note(format_args!("Sliding window: {call}"));
        let memory =
            MemoryConsumer::new("Sliding window").register(&self.state.runtime_env().memory_pool);
        let window = call.window(
            is_read.iter().positions(|&is_read| is_read).collect(),
            self.state.config().target_partitions(),
            memory,
        )?;
        Ok(Box::new(SlidingMiner {
            input: self.input(
                call.input(),
                &vec![true; call.input().schema().fields().len()],
            )?,
            window: window.into(),
            is_read: is_read.to_vec(),
        }))
    }

    fn top(&mut self, sort: &logical::Sort, range: [usize; 2]) -> Result<Node> {
        self.note(format_args!(
            "Top {}: {}",
            range[1],
            sort.expr.iter().format(", ")
        ));
        let (schema, types) = (sort.input.schema(), types_of(&sort.input));
        let keys = self.expressions(sort.expr.iter().map(|key| &key.expr), schema)?;
        let order = |(key, order): (&Expression, &logical::SortExpr)| {
            Result::<_>::Ok((
                key.data_type(schema.as_arrow())?,
                SortOptions::new(!order.asc, order.nulls_first),
            ))
        };
        let fields: Vec<_> = keys.iter().zip(&sort.expr).map(order).try_collect()?;
        let input = self.input(&sort.input, &vec![true; types.len()])?;
        let codec = Codec::sorted(
            fields.into_iter().chain(
                types
                    .into_iter()
                    .map(|found| (found, SortOptions::default())),
            ),
        )?;
        Ok(Box::new(Top::new(input, keys, codec, range)))
    }

    fn aggregate(&mut self, aggregate: &logical::Aggregate) -> Result<Node> {
        if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            return not_incremental("a grouping set");
        }
        let (schema, mut types) = (
            aggregate.input.schema(),
            aggregate
                .schema
                .fields()
                .iter()
                .map(|field| field.data_type().clone()),
        );
        let keys = self.expressions(&aggregate.group_expr, schema)?;
        let codec = Codec::new(types.by_ref().take(keys.len()))?;
        let calls: Vec<_> = aggregate
            .aggr_expr
            .iter()
            .zip(types)
            .map(|(call, result)| self.call(call, result, schema))
            .try_collect()?;
        let read = calls
            .iter()
            .flat_map(|call| call.filter.iter().chain([&call.argument]))
            .chain(&keys);
        let input = self.input(&aggregate.input, &mark(none_of(&aggregate.input), read))?;
        Ok(Box::new(Aggregate::new(input, keys, codec, calls)))
    }

    fn call(&self, call: &Expr, result: DataType, schema: &Arc<DFSchema>) -> Result<Call> {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
            return not_incremental(call);
        };
        let argument = match &call.params.args[..] {
            [] => lit(true),
            [argument] => self.expression(argument, schema)?,
            _ => return not_incremental(call.func.name()),
        };
        let input = argument.data_type(schema.as_arrow())?;
        let is_number =
            input.is_integer() || input.is_floating() || matches!(input, DataType::Decimal128(..));
        let kind = match (call.func.name(), call.params.distinct) {
            ("count", false) => Kind::Count,
            ("count", true) => Kind::CountDistinct,
            ("sum", false) if is_number => Kind::Sum,
            ("avg", false) if is_number => Kind::Average,
            ("min", _) | ("bool_and", _) if !input.is_nested() => Kind::Min,
            ("max", _) | ("bool_or", _) if !input.is_nested() => Kind::Max,
            ("first_value", _) => {
                return not_incremental(
                    "DISTINCT ON, first_value, or min or max of intervals or structs,",
                );
            }
            (name, _) => return not_incremental(format_args!("this use of {name}")),
        };
        let filter = call
            .params
            .filter
            .map(|filter| self.expression(&filter, schema))
            .transpose()?;
        Ok(Call {
            kind,
            argument,
            filter,
            input,
            result,
        })
    }
}
