//! The conditions that a standing join can index.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

use crate::join::{Test, nearest_arguments};
use crate::relation::{Metric, Relation};

/// A predicate, or a distance that is less than something.
#[derive(Clone, Debug)]
pub struct SpatialTest {
    pub(super) relation: Relation,
    /// The two geometries.
    pub operands: [Arc<dyn PhysicalExpr>; 2],
    /// The distance, if the test has one.
    pub distance: Option<Arc<dyn PhysicalExpr>>,
}

impl SpatialTest {
    /// `None` if the condition is of another kind.
    pub fn of(condition: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let Test {
            relation,
            operands,
            distance,
        } = Test::of(condition)?;
        Some(Self {
            relation,
            operands: operands.map(Arc::clone),
            distance: distance.cloned(),
        })
    }

    /// The same test, with its operands in the other order.
    pub fn swapped(self) -> Self {
        let [first, second] = self.operands;
        Self {
            relation: self.relation.converse(),
            operands: [second, first],
            ..self
        }
    }
}

/// A call of `ST_KNN`.
#[derive(Clone, Debug)]
pub struct NearestTest {
    pub(super) metric: Metric,
    /// How many neighbours a probe gets.
    pub k: usize,
    /// The probe, and the geometry that may be its neighbour.
    pub operands: [Arc<dyn PhysicalExpr>; 2],
}

impl NearestTest {
    /// `None` if the condition is of another kind.
    pub fn of(condition: &Arc<dyn PhysicalExpr>) -> Result<Option<Self>> {
        let found = nearest_arguments(condition)?;
        Ok(found.map(|(metric, k, operands)| Self {
            metric,
            k,
            operands: operands.map(Arc::clone),
        }))
    }
}
