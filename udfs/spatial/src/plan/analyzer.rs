//! Carries spatial types through a whole plan, from its scans up.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, Expr, Join, LogicalPlan, Projection, Subquery, Union, Unnest, Values,
};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;

use super::expressions::{Typing, innermost_type, is_spatial, tagged};
use super::nearest;
use crate::functions::casts::{Retag, Untag};
use crate::{SpatialType, holds_spatial};

/// Gives spatial expressions their types, turns their casts into functions, and fixes which form of a
/// function is called. It must run before type coercion.
#[derive(Debug)]
pub struct SpatialAnalyzer;

impl AnalyzerRule for SpatialAnalyzer {
    fn name(&self) -> &str {
        "spatial_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let search = plan.apply_with_subqueries(|node| {
            if matches!(node, LogicalPlan::TableScan(scan) if scan.projected_schema.fields().iter().any(|field| holds_spatial(field))) {
                return Ok(TreeNodeRecursion::Stop);
            }
            node.apply_expressions(|root| Ok(if root.exists(|part| Ok(is_spatial(part)))? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }))
        });
        match search? {
            TreeNodeRecursion::Stop => nearest::fix_joins(analyze(plan, &[])?),
            _ => Ok(plan),
        }
    }
}

/// `outer` has the columns of the queries around this one, the nearest last.
fn analyze(plan: LogicalPlan, outer: &[&DFSchema]) -> Result<LogicalPlan> {
    // A lateral subquery can name the columns of the input before it.
    let mut before: Option<Arc<DFSchema>> = None;
    let plan = plan.map_children(|input| {
        let lateral = before.take();
        let input = analyze(
            input,
            &outer
                .iter()
                .copied()
                .chain(lateral.as_deref())
                .collect_vec(),
        )?;
        before = Some(input.schema().clone());
        Ok(Transformed::yes(input))
    });
    let plan = plan?.data;
    let schema = match &plan {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
        }
        _ => merge_schema(&plan.inputs()),
    };
    let (names, inner) = (NamePreserver::new(&plan), [outer, &[&schema]].concat());
    let is_values = matches!(plan, LogicalPlan::Values(_));
    let plan = plan.map_expressions(|root| {
        let name = (!is_values).then(|| names.save(&root));
        let rewritten =
            (if is_values { bare_cell(root) } else { root }).transform_up(|mut part| {
                if let Expr::OuterReferenceColumn(field, column) = &mut part
                    && let Some((_, found)) = outer
                        .iter()
                        .rev()
                        .find_map(|schema| schema.qualified_field_from_column(column).ok())
                {
                    *field = found.clone();
                } else if let Some(Subquery { subquery, .. }) = subquery_of(&mut part) {
                    *subquery = Arc::new(analyze(subquery.as_ref().clone(), &inner)?);
                }
                if let Expr::InSubquery(InSubquery { expr, subquery, .. })
                | Expr::SetComparison(SetComparison { expr, subquery, .. }) = &mut part
                {
                    unify_with_rows(expr, &schema, &mut subquery.subquery)?;
                }
                Typing(&schema).rewrite(part).map(Transformed::yes)
            });
        Ok(rewritten?.update_data(|root| match name {
            Some(name) => name.restore(root),
            None => root,
        }))
    });
    match plan?.data {
        LogicalPlan::Values(values) => unify_values(values),
        LogicalPlan::Union(union) => unify_inputs(union),
        LogicalPlan::Join(join) => unify_keys(join)?.recompute_schema(),
        LogicalPlan::RecursiveQuery(mut query) => {
            let (wanted, columns) = (
                query.static_term.schema().clone(),
                query.recursive_term.schema().clone(),
            );
            let retype = |place: usize, value| {
                SpatialType::of(wanted.field(place))
                    .map(|to| Typing(&columns).cast_exactly(value, to))
                    .transpose()
            };
            query.recursive_term = Arc::new(with_columns(
                Arc::unwrap_or_clone(query.recursive_term),
                retype,
            )?);
            LogicalPlan::RecursiveQuery(query).recompute_schema()
        }
        other => restore_tags(other.recompute_schema()?),
    }
}

fn subquery_of(expression: &mut Expr) -> Option<&mut Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

/// A cell of VALUES without what was put around it so that DataFusion would take it.
fn bare_cell(cell: Expr) -> Expr {
    match cell {
        Expr::ScalarFunction(mut call) if call.name() == Untag::NAME => call.args.swap_remove(0),
        Expr::Cast(Cast { expr, field }) if field.metadata().is_empty() => Expr::Cast(Cast {
            expr: Box::new(bare_cell(*expr)),
            field,
        }),
        other => other,
    }
}

fn unify_values(Values { schema, mut values }: Values) -> Result<LogicalPlan> {
    let (no_columns, mut fields) = (DFSchema::empty(), schema.fields().to_vec());
    let typing = Typing(&no_columns);
    for (column, field) in fields.iter_mut().enumerate() {
        if !values
            .iter()
            .any(|row| SpatialType::of(&typing.field(&row[column])).is_some())
        {
            continue;
        }
        let cells = values
            .iter_mut()
            .map(|row| &mut row[column])
            .update(|cell| {
                // DataFusion has cast the text among the geometries to bytes.
                if let Expr::Cast(Cast { expr, field }) = cell
                    && field.data_type().is_binary()
                {
                    **cell = std::mem::take(expr);
                }
            });
        if let Some(common) = typing.unify(cells.collect())? {
            *field = Arc::new(common.field(field.name()));
        }
    }
    let schema = Arc::new(DFSchema::from_unqualified_fields(
        fields.into(),
        Default::default(),
    )?);
    Ok(LogicalPlan::Values(Values { schema, values }))
}

/// Makes a geometry of a value that is compared with one. Returns whether it was anything else.
fn make_comparable(value: &mut Expr, columns: &DFSchema, other: &Field) -> Result<bool> {
    let (typing, Some(other)) = (Typing(columns), SpatialType::of(other)) else {
        return Ok(false);
    };
    if let Some(own) = SpatialType::of(&typing.field(value)) {
        own.common(other)?;
        return Ok(false);
    }
    *value = typing.cast(
        std::mem::take(value),
        SpatialType {
            subtype: None,
            ..other
        },
        false,
    )?;
    Ok(true)
}

/// The keys of `USING`, `INTERSECT` and `EXCEPT`.
fn unify_keys(mut join: Join) -> Result<LogicalPlan> {
    let (left_columns, right_columns) = (join.left.schema(), join.right.schema());
    for (left, right) in &mut join.on {
        if make_comparable(left, left_columns, &Typing(right_columns).field(right))?
            || make_comparable(right, right_columns, &Typing(left_columns).field(left))?
        {
            // The keys of `USING` must be bare columns.
            join.join_constraint = JoinConstraint::On;
        }
    }
    Ok(LogicalPlan::Join(join))
}

/// A value, and the one column of the subquery that it is looked for in.
fn unify_with_rows(
    value: &mut Expr,
    columns: &DFSchema,
    rows: &mut Arc<LogicalPlan>,
) -> Result<()> {
    let (inner, own) = (rows.schema().clone(), Typing(columns).field(value));
    if inner.fields().len() == 1 && !make_comparable(value, columns, inner.field(0))? {
        let retype =
            |_, mut column| Ok(make_comparable(&mut column, &inner, &own)?.then_some(column));
        *rows = Arc::new(with_columns(rows.as_ref().clone(), retype)?);
    }
    Ok(())
}

fn unify_inputs(Union { mut inputs, schema }: Union) -> Result<LogicalPlan> {
    let mut common = vec![None; schema.fields().len()];
    for input in &inputs {
        for (common, found) in common.iter_mut().zip(
            input
                .schema()
                .fields()
                .iter()
                .map(|field| SpatialType::of(field)),
        ) {
            *common = match (*common, found) {
                (Some(so_far), Some(found)) => Some(found.common(so_far)?),
                (so_far, found) => so_far.or(found),
            };
        }
    }
    if common.iter().all(Option::is_none) {
        return Ok(LogicalPlan::Union(Union { inputs, schema }));
    }
    for input in &mut inputs {
        let columns = input.schema().clone();
        let retyped = with_columns(input.as_ref().clone(), |place, value| {
            let Some(common) = common[place] else {
                return Ok(None);
            };
            // Another input may bring other kinds, so the subtype must go too.
            let common = SpatialType {
                subtype: None,
                ..common
            };
            Typing(&columns).cast_exactly(value, common).map(Some)
        });
        *input = Arc::new(retyped?);
    }
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?))
}

/// The plan, with other expressions in place of some of its columns.
fn with_columns(
    plan: LogicalPlan,
    replace: impl Fn(usize, Expr) -> Result<Option<Expr>>,
) -> Result<LogicalPlan> {
    let (mut columns, mut is_changed) = (Vec::new(), false);
    for (place, column) in plan.schema().columns().into_iter().enumerate() {
        let Column { relation, name, .. } = column.clone();
        let replaced = replace(place, Expr::Column(column.clone()))?;
        is_changed |= replaced.is_some();
        columns.push(replaced.map_or(Expr::Column(column), |replaced| {
            replaced.alias_qualified(relation, name)
        }));
    }
    Ok(if is_changed {
        LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?)
    } else {
        plan
    })
}

/// Tags the columns that aggregates, windows and `unnest` make of geometries.
fn restore_tags(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, count) = (plan.schema().clone(), plan.schema().fields().len());
    let mut wanted: Vec<Option<Field>> = vec![None; count];
    match &plan {
        LogicalPlan::Aggregate(datafusion::logical_expr::Aggregate {
            input,
            aggr_expr: calls,
            ..
        })
        | LogicalPlan::Window(datafusion::logical_expr::Window {
            input,
            window_expr: calls,
            ..
        }) => {
            for (place, call) in (count - calls.len()..).zip(calls) {
                let arguments = match call.clone().unalias_nested().data {
                    call if is_spatial(&call) => continue,
                    Expr::AggregateFunction(call) => call.params.args,
                    Expr::WindowFunction(call) => call.params.args,
                    _ => continue,
                };
                let source = arguments
                    .first()
                    .and_then(|first| innermost_type(&Typing(input.schema()).field(first)));
                wanted[place] =
                    source.and_then(|source| tagged(schema.field(place).data_type(), source));
            }
        }
        LogicalPlan::Unnest(Unnest {
            input,
            dependency_indices,
            struct_type_columns,
            ..
        }) => {
            for (place, &source) in dependency_indices.iter().enumerate() {
                let mut field = input.schema().field(source);
                if let (true, DataType::Struct(fields)) =
                    (struct_type_columns.contains(&source), field.data_type())
                {
                    field = &fields[dependency_indices[..place]
                        .iter()
                        .filter(|&&other| other == source)
                        .count()];
                }
                wanted[place] = innermost_type(field)
                    .and_then(|source| tagged(schema.field(place).data_type(), source));
            }
        }
        _ => return Ok(plan),
    }
    with_columns(plan, |place, column| {
        let is_lost =
            |wanted: &&Field| innermost_type(wanted) != innermost_type(schema.field(place));
        Ok(wanted[place]
            .as_ref()
            .filter(is_lost)
            .map(|wanted| Retag::call(wanted.clone(), column)))
    })
}
