//! A stage's logical plan as a flat list of nodes, each with the very columns that it had.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use bytes::Bytes;
use datafusion::common::{
    DFSchema, DFSchemaRef, JoinConstraint, JoinType, NullEquality, TableReference, internal_err,
};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, Join, Limit, LogicalPlan, Projection, Sort,
    SubqueryAlias, TableScan, Union, Unnest, Values, Window,
};
use datafusion_proto::protobuf;
use itertools::Itertools;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Expressions;
use super::errors::garbled;
use crate::cluster::plan::input::Input;

const JOIN_TYPES: [JoinType; 10] = {
    use JoinType::*;
    [
        Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
    ]
};

/// Its inputs, and the plans of its subqueries, come before it in the list.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Node {
    kind: Kind,
    inputs: Vec<usize>,
    /// Lists of expressions, by their places among the parcel's blobs.
    lists: Vec<Vec<usize>>,
    /// Each with the parts of its table's name.
    columns: Vec<(Vec<String>, FieldRef)>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Kind {
    /// By its place among the plan's scans of stored tables.
    Scan(usize),
    Input(Input),
    Empty {
        has_row: bool,
    },
    Values,
    Projection,
    Filter,
    Alias(Vec<String>),
    Join {
        kind: usize,
        null_equals_null: bool,
        null_aware: bool,
    },
    Aggregate,
    Window,
    Union,
    /// With whether each key ascends, and has its NULLs first.
    Sort(Vec<(bool, bool)>, Option<usize>),
    Limit,
    Unnest(Vec<u8>),
}

fn reference(parts: Vec<String>) -> Option<TableReference> {
    Some(match &parts[..] {
        [table] => TableReference::bare(&**table),
        [schema, table] => TableReference::partial(&**schema, &**table),
        [catalog, schema, table] => TableReference::full(&**catalog, &**schema, &**table),
        _ => return None,
    })
}

pub(super) struct Packer<'a> {
    pub expressions: &'a Expressions,
    pub nodes: Vec<Node>,
    pub blobs: Vec<Bytes>,
    pub scans: Vec<TableScan>,
}

impl Packer<'_> {
    pub fn list<'e>(&mut self, list: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<usize>> {
        let pack = |expression| {
            let bytes = self
                .expressions
                .encode(expression, &mut |plan| self.plan(plan))?;
            self.blobs.push(bytes.into());
            Ok(self.blobs.len() - 1)
        };
        list.into_iter().map(pack).collect()
    }

    /// Returns the place of its root.
    pub fn plan(&mut self, plan: &LogicalPlan) -> Result<usize> {
        let inputs = plan
            .inputs()
            .into_iter()
            .map(|input| self.plan(input))
            .try_collect()?;
        let (kind, lists) = match plan {
            LogicalPlan::TableScan(scan) => match Input::of(scan) {
                Some(input) => (Kind::Input(input), Vec::new()),
                None => {
                    self.scans.push(scan.clone());
                    (Kind::Scan(self.scans.len() - 1), Vec::new())
                }
            },
            LogicalPlan::EmptyRelation(empty) => (
                Kind::Empty {
                    has_row: empty.produce_one_row,
                },
                Vec::new(),
            ),
            LogicalPlan::Values(values) => (
                Kind::Values,
                values
                    .values
                    .iter()
                    .map(|row| self.list(row))
                    .try_collect()?,
            ),
            LogicalPlan::Projection(projection) => {
                (Kind::Projection, vec![self.list(&projection.expr)?])
            }
            LogicalPlan::Filter(filter) => (Kind::Filter, vec![self.list([&filter.predicate])?]),
            LogicalPlan::SubqueryAlias(alias) => (Kind::Alias(alias.alias.to_vec()), Vec::new()),
            LogicalPlan::Join(join) => (
                Kind::Join {
                    kind: JOIN_TYPES
                        .iter()
                        .position(|&kind| kind == join.join_type)
                        .expect("they are all there"),
                    null_equals_null: join.null_equality == NullEquality::NullEqualsNull,
                    null_aware: join.null_aware,
                },
                vec![
                    self.list(join.on.iter().flat_map(|(left, right)| [left, right]))?,
                    self.list(&join.filter)?,
                ],
            ),
            LogicalPlan::Aggregate(aggregate) => (
                Kind::Aggregate,
                vec![
                    self.list(&aggregate.group_expr)?,
                    self.list(&aggregate.aggr_expr)?,
                ],
            ),
            LogicalPlan::Window(window) => (Kind::Window, vec![self.list(&window.window_expr)?]),
            LogicalPlan::Union(_) => (Kind::Union, Vec::new()),
            LogicalPlan::Sort(sort) => (
                Kind::Sort(
                    sort.expr
                        .iter()
                        .map(|key| (key.asc, key.nulls_first))
                        .collect(),
                    sort.fetch,
                ),
                vec![self.list(sort.expr.iter().map(|key| &key.expr))?],
            ),
            LogicalPlan::Limit(limit) => (
                Kind::Limit,
                vec![
                    self.list(limit.skip.as_deref())?,
                    self.list(limit.fetch.as_deref())?,
                ],
            ),
            LogicalPlan::Unnest(unnest) => (
                Kind::Unnest(protobuf::UnnestOptions::from(&unnest.options).encode_to_vec()),
                vec![
                    self.list(
                        &unnest
                            .exec_columns
                            .iter()
                            .cloned()
                            .map(Expr::Column)
                            .collect_vec(),
                    )?,
                ],
            ),
            other => return internal_err!("{} cannot be sent to a worker", other.display()),
        };
        let columns = plan.schema().iter().map(|(table, field)| {
            (
                table.map(TableReference::to_vec).unwrap_or_default(),
                field.clone(),
            )
        });
        self.nodes.push(Node {
            kind,
            inputs,
            lists,
            columns: columns.collect(),
        });
        Ok(self.nodes.len() - 1)
    }
}

/// `scan` makes a scan of a stored table, given its place among those and its columns.
pub(super) fn unpack(
    nodes: Vec<Node>,
    blobs: &[Bytes],
    expressions: &Expressions,
    mut scan: impl FnMut(usize, DFSchemaRef) -> Result<LogicalPlan>,
) -> Result<Arc<LogicalPlan>> {
    let mut plans = Vec::<Arc<LogicalPlan>>::new();
    for Node {
        kind,
        inputs,
        lists,
        columns,
    } in nodes
    {
        let columns = columns
            .into_iter()
            .map(|(table, field)| (reference(table), field));
        let schema = Arc::new(DFSchema::new_with_metadata(
            columns.collect(),
            Default::default(),
        )?);
        let decoded = |list: Vec<usize>| {
            list.into_iter()
                .map(|blob| expressions.decode(&blobs[blob], &plans))
                .collect::<Result<Vec<_>>>()
        };
        let mut lists = lists
            .into_iter()
            .map(decoded)
            .collect::<Result<Vec<_>>>()?
            .into_iter();
        let (mut list, input) = (
            || lists.next().unwrap_or_default(),
            |place: usize| plans[inputs[place]].clone(),
        );
        let plan = match kind {
            Kind::Scan(place) => scan(place, schema)?,
            Kind::Input(input) => input.into_scan()?,
            Kind::Empty { has_row } => LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: has_row,
                schema,
            }),
            Kind::Values => LogicalPlan::Values(Values {
                schema,
                values: lists.collect(),
            }),
            Kind::Projection => {
                LogicalPlan::Projection(Projection::try_new_with_schema(list(), input(0), schema)?)
            }
            Kind::Filter => LogicalPlan::Filter(Filter::new(list().swap_remove(0), input(0))),
            Kind::Alias(name) => {
                let mut alias = SubqueryAlias::try_new(
                    input(0),
                    reference(name).ok_or_else(|| garbled("an alias has no name"))?,
                )?;
                (alias.input, alias.schema) = (input(0), schema);
                LogicalPlan::SubqueryAlias(alias)
            }
            Kind::Join {
                kind,
                null_equals_null,
                null_aware,
            } => LogicalPlan::Join(Join {
                left: input(0),
                right: input(1),
                on: list().into_iter().tuples().collect(),
                filter: list().pop(),
                join_type: JOIN_TYPES[kind],
                join_constraint: JoinConstraint::On,
                schema,
                null_equality: if null_equals_null {
                    NullEquality::NullEqualsNull
                } else {
                    NullEquality::NullEqualsNothing
                },
                null_aware,
            }),
            Kind::Aggregate => LogicalPlan::Aggregate(Aggregate::try_new_with_schema(
                input(0),
                list(),
                list(),
                schema,
            )?),
            Kind::Window => LogicalPlan::Window(Window {
                input: input(0),
                window_expr: list(),
                schema,
            }),
            Kind::Union => LogicalPlan::Union(Union {
                inputs: (0..inputs.len()).map(input).collect(),
                schema,
            }),
            Kind::Sort(options, fetch) => {
                let keys = list()
                    .into_iter()
                    .zip(options)
                    .map(|(key, (ascends, nulls_first))| key.sort(ascends, nulls_first));
                LogicalPlan::Sort(Sort {
                    expr: keys.collect(),
                    input: input(0),
                    fetch,
                })
            }
            Kind::Limit => LogicalPlan::Limit(Limit {
                skip: list().pop().map(Box::new),
                fetch: list().pop().map(Box::new),
                input: input(0),
            }),
            Kind::Unnest(options) => {
                let options = protobuf::UnnestOptions::decode(&*options).map_err(garbled)?;
                let columns = list()
                    .iter()
                    .filter_map(Expr::try_as_col)
                    .cloned()
                    .collect();
                LogicalPlan::Unnest(Unnest {
                    schema,
                    ..Unnest::try_new(input(0), columns, (&options).into())?
                })
            }
        };
        plans.push(Arc::new(plan));
    }
    Ok(plans.pop().ok_or_else(|| garbled("a plan is empty"))?)
}
