//! Finds, in a join's filter, a condition that an index can answer.

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::utils::{collect_columns, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::Search;
use crate::error::refuse;
use crate::functions::{Binding, Function, Role, integer_of};
use crate::relation::{Metric, Relation};
use crate::sphere::Earth;

type Expression = Arc<dyn PhysicalExpr>;

pub(crate) fn constant_of(expression: &Expression) -> Option<&ScalarValue> {
    expression.downcast_ref::<Literal>().map(Literal::value)
}

/// A condition as a relation between two expressions.
pub(crate) struct Test<'a> {
    pub relation: Relation,
    pub operands: [&'a Expression; 2],
    pub distance: Option<&'a Expression>,
}

impl<'a> Test<'a> {
    /// Knows the predicates, and a distance that is less than something.
    pub fn of(condition: &'a Expression) -> Option<Self> {
        let (call, limit) = match condition
            .downcast_ref::<BinaryExpr>()
            .map(|b| (b.left(), b.op(), b.right()))
        {
            Some((less, op @ (Operator::Lt | Operator::LtEq), more))
            | Some((more, op @ (Operator::Gt | Operator::GtEq), less)) => (
                less,
                Some((more, matches!(op, Operator::Lt | Operator::Gt))),
            ),
            _ => (condition, None),
        };
        let (binding, [a, b, rest @ ..]) = Function::called_by(call)? else {
            return None;
        };
        let (mut relation, distance, use_spheroid) = match (binding.role, limit) {
            (Role::Relation(relation), None) => (relation, rest.first(), rest.get(1)),
            (Role::Distance(metric), Some((limit, strict))) => {
                (Relation::Near { metric, strict }, Some(limit), rest.first())
            }
            _ => return None,
        };
        if let (Relation::Near { metric, .. }, Some(choice)) = (&mut relation, use_spheroid) {
            let &ScalarValue::Boolean(choice @ Some(_)) = constant_of(choice)? else {
                return None;
            };
            *metric = Metric::Earth(Earth::new(choice));
        }
        Some(Self {
            relation,
            operands: [a, b],
            distance,
        })
    }
}

/// A join's condition. The left side is the indexed one.
#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub search: Search,
    /// Over the left input and the right.
    pub keys: [Expression; 2],
    /// Over the input that it names; over neither if it is a constant.
    pub distance: Option<(JoinSide, Expression)>,
    /// As the user wrote it.
    pub written: Expression,
    /// What is applied to the pairs that the index finds.
    pub rest: Option<JoinFilter>,
}

/// The only side whose columns an expression reads, which is `JoinSide::None` if it reads none.
fn side_of(expression: &Expression, filter: &JoinFilter) -> Option<JoinSide> {
    let columns = collect_columns(expression);
    match columns
        .iter()
        .map(|column| filter.column_indices()[column.index()].side)
        .all_equal_value()
    {
        _ if is_volatile(expression) => None,
        Ok(side) => Some(side),
        Err(differing) => differing.0.is_none().then_some(JoinSide::None),
    }
}

fn renumbered(expression: &Expression, place_of: impl Fn(usize) -> usize) -> Result<Expression> {
    let renumbered = expression.clone().transform(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::new(Column::new(
                column.name(),
                place_of(column.index()),
            )) as _),
            None => Transformed::no(part),
        })
    });
    Ok(renumbered?.data)
}

/// The side that ST_KNN wants indexed, if the filter has it as a condition.
pub(super) fn side_to_index(filter: &JoinFilter) -> Option<JoinSide> {
    let mut conditions = split_conjunction(filter.expression()).into_iter();
    side_of(
        conditions
            .find_map(|condition| nearest_arguments(condition).ok()?)?
            .2[1],
        filter,
    )
}

/// The metric, k and the two geometries, if the condition is a call of ST_KNN.
pub(crate) fn nearest_arguments(
    condition: &Expression,
) -> Result<Option<(Metric, usize, [&Expression; 2])>> {
    let Some((
        Binding {
            role: Role::Nearest(metric),
            ..
        },
        arguments,
    )) = Function::called_by(condition)
    else {
        return Ok(None);
    };
    let on_sphere = arguments
        .get(3)
        .map_or(Some(&ScalarValue::Boolean(Some(false))), constant_of);
    let (Some(k @ 1..), Some(&ScalarValue::Boolean(Some(on_sphere)))) =
        (constant_of(&arguments[2]).and_then(integer_of), on_sphere)
    else {
        refuse!(
            BadCall,
            "ST_KNN: k must be a constant above 0, and on_sphere a constant"
        );
    };
    let metric = if on_sphere {
        Metric::Earth(Earth::Sphere)
    } else {
        metric
    };
    Ok(Some((metric, k as usize, [&arguments[0], &arguments[1]])))
}

impl Condition {
    pub fn of(filter: &JoinFilter) -> Result<Option<Self>> {
        let conditions = split_conjunction(filter.expression());
        let side = |expression| side_of(expression, filter);
        let nearest = conditions
            .iter()
            .find_map(|&written| Some((written, nearest_arguments(written).transpose()?)));
        let (written, search, keys, distance) = if let Some((written, arguments)) = nearest {
            let (metric, k, [probe, indexed]) = arguments?;
            if (side(indexed), side(probe)) != (Some(JoinSide::Left), Some(JoinSide::Right)) {
                refuse!(
                    BadCall,
                    "ST_KNN: each geometry must come from one side of the join"
                );
            }
            (
                written,
                Search::Nearest { metric, k },
                [indexed, probe],
                None,
            )
        } else {
            let usable = |written| {
                let Test {
                    relation,
                    operands: [a, b],
                    distance,
                } = Test::of(written)?;
                let distance = distance.map_or(Some(None), |distance| {
                    Some(Some((side(distance)?, distance)))
                })?;
                match (side(a)?, side(b)?) {
                    (JoinSide::Left, JoinSide::Right) => {
                        Some((written, Search::Related(relation), [a, b], distance))
                    }
                    (JoinSide::Right, JoinSide::Left) => Some((
                        written,
                        Search::Related(relation.converse()),
                        [b, a],
                        distance,
                    )),
                    _ => None,
                }
            };
            // `a && b AND ST_Contains(a, b)` is a habit from PostGIS, and the second test is the sharper.
            let is_boxes =
                |search: &Search| matches!(search, Search::Related(Relation::BoxesMeet { .. }));
            let Some(found) = conditions
                .iter()
                .copied()
                .filter_map(usable)
                .min_by_key(|found| is_boxes(&found.1))
            else {
                return Ok(None);
            };
            found
        };
        let on_input =
            |expression| renumbered(expression, |place| filter.column_indices()[place].index);
        let rest = conjunction_opt(
            conditions
                .iter()
                .copied()
                .filter(|other| !Arc::ptr_eq(other, written))
                .cloned(),
        );
        Ok(Some(Self {
            search,
            keys: [on_input(keys[0])?, on_input(keys[1])?],
            distance: distance
                .map(|(side, distance)| on_input(distance).map(|distance| (side, distance)))
                .transpose()?,
            written: written.clone(),
            rest: rest.map(|rest| narrowed(&rest, filter)).transpose()?,
        }))
    }
}

/// A filter with only the columns that `expression` reads, so that no geometry is copied for nothing.
fn narrowed(expression: &Expression, filter: &JoinFilter) -> Result<JoinFilter> {
    let places = collect_columns(expression)
        .iter()
        .map(Column::index)
        .sorted()
        .dedup()
        .collect_vec();
    Ok(JoinFilter::new(
        renumbered(expression, |place| {
            places.partition_point(|&other| other < place)
        })?,
        places
            .iter()
            .map(|&place| filter.column_indices()[place].clone())
            .collect(),
        Arc::new(filter.schema().project(&places)?),
    ))
}
