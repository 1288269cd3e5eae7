//! Tells from the boxes of a run of rows that a filter matches none of them.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, DynamicFilterPhysicalExpr};
use datafusion::scalar::ScalarValue;

use crate::functions::casts::BoxHint;
use crate::index::Bounds;
use crate::join::{Test, constant_of};
use crate::relation::Slot;

/// What a filter asks of where its rows lie. It says nothing of `NOT` or `ST_Disjoint`.
#[derive(Debug)]
pub struct BoxFilter(Node);

#[derive(Debug)]
enum Node {
    Meets {
        column: Column,
        on_earth: bool,
        window: Bounds<3>,
    },
    Both(Box<[Node; 2]>),
    Either(Box<[Node; 2]>),
}

impl BoxFilter {
    /// `None` if the filter can match rows anywhere. A bound that a running join has learnt counts.
    pub fn new(filter: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        Node::of(filter).map(Self)
    }

    /// `extent_of` gives a column's [`crate::SpatialType::extent`], if it is known and, as the flag
    /// asks, that of a geography or of a geometry.
    pub fn may_match(&self, extent_of: &impl Fn(&Column, bool) -> Option<Bounds<3>>) -> bool {
        self.0.may_match(extent_of)
    }
}

impl Node {
    fn of(filter: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        if let Some(changing) = filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
            return Self::of(&changing.current().ok()?);
        } else if let Some(call) = filter.downcast_ref::<ScalarFunctionExpr>()
            && let Some(hint) = call.fun().inner().downcast_ref::<BoxHint>()
        {
            let column = call.args()[0].downcast_ref::<Column>()?.clone();
            return Some(Self::Meets {
                column,
                on_earth: hint.on_earth,
                window: hint.window(),
            });
        }
        match filter
            .downcast_ref::<BinaryExpr>()
            .map(|both| (both.op(), both.left(), both.right()))
        {
            Some((Operator::Or, a, b)) => {
                Some(Self::Either(Box::new([Self::of(a)?, Self::of(b)?])))
            }
            Some((Operator::And, a, b)) => match (Self::of(a), Self::of(b)) {
                (Some(a), Some(b)) => Some(Self::Both(Box::new([a, b]))),
                (a, b) => a.or(b),
            },
            _ => Self::of_test(Test::of(filter)?),
        }
    }

    fn of_test(
        Test {
            relation,
            operands: [a, b],
            distance,
        }: Test,
    ) -> Option<Self> {
        let (column, constant) = if a.is::<Column>() { (a, b) } else { (b, a) };
        let ScalarValue::Binary(Some(constant)) = constant_of(constant)? else {
            return None;
        };
        let distance = match distance {
            Some(distance) => constant_of(distance)?
                .cast_to(&arrow::datatypes::DataType::Float64)
                .ok()?
                .try_into()
                .ok()?,
            None => 0.0,
        };
        let (mut slot, on_earth) = (Slot::default(), relation.is_on_earth());
        // An empty geometry has no box, and still equals another.
        let constant = slot
            .load(constant)
            .ok()
            .filter(|constant| !constant.bounds().is_empty())?;
        let window = constant.bounds_in(on_earth).grown(relation.reach(distance));
        Some(Self::Meets {
            column: column.downcast_ref::<Column>()?.clone(),
            on_earth,
            window,
        })
    }

    fn may_match(&self, extent_of: &impl Fn(&Column, bool) -> Option<Bounds<3>>) -> bool {
        match self {
            Self::Meets {
                column,
                on_earth,
                window,
            } => extent_of(column, *on_earth).is_none_or(|extent| extent.meets(window)),
            Self::Both(both) => both.iter().all(|node| node.may_match(extent_of)),
            Self::Either(both) => both.iter().any(|node| node.may_match(extent_of)),
        }
    }
}
