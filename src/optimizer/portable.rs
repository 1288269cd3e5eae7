//! The functions that our rules put in a plan, in a form that a worker can make them again from.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use serde::{Deserialize, Serialize};
use terrane_spatial::PortableFunction;

use super::checked::{Checked, Operation};
use super::extremes::{self, InTotalOrder};
use super::intervals::ScaleInterval;
use super::list_tests::{self, NullIfAListIs};

/// What a name does not tell of a scalar function.
#[derive(Serialize, Deserialize)]
pub(crate) struct PortableScalar(Made);

#[derive(Serialize, Deserialize)]
enum Made {
    Spatial(PortableFunction),
    Checked(Vec<Operation>, DataType),
    ScaleInterval,
    ListTest,
}

impl PortableScalar {
    /// `None` if its name is enough.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let inner = function.inner();
        Some(Self(match inner.downcast_ref::<Checked>() {
            Some(checked) => Made::Checked(checked.operations.clone(), checked.result.clone()),
            None if inner.is::<ScaleInterval>() => Made::ScaleInterval,
            None if inner.is::<NullIfAListIs>() => Made::ListTest,
            None => Made::Spatial(PortableFunction::of(function)?),
        }))
    }

    pub fn into_function(
        self,
        name: &str,
        registry: &dyn FunctionRegistry,
    ) -> Option<Arc<ScalarUDF>> {
        match self.0 {
            Made::Spatial(function) => function.into_function(name),
            Made::Checked(operations, result) => {
                Some(Arc::new(Checked::new(operations, result).into()))
            }
            Made::ScaleInterval => Some(Arc::new(ScaleInterval::default().into())),
            Made::ListTest => {
                let mut function = registry.udf(name).ok()?;
                list_tests::mend(&mut function);
                Some(function)
            }
        }
    }
}

/// Whether it is our `min` or `max`, which is the one aggregate whose name is not enough.
pub(crate) fn is_own_extreme(function: &AggregateUDF) -> bool {
    function.inner().is::<InTotalOrder>()
}

pub(crate) fn own_extreme(mut stock: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    extremes::mend(&mut stock, &DataType::Float64);
    stock
}
