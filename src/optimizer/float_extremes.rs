//! `min` and `max` of floats by groups. DataFusion's start from the greatest finite number, so they miss
//! an infinity, and their answer with a NaN depends on the order of the rows.

use std::sync::Arc;

use arrow::array::ArrowNativeTypeOp;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct InTotalOrder(Arc<AggregateUDF>);

/// Replaces `min` or `max`, if it is called on floats.
pub(super) fn mend(function: &mut Arc<AggregateUDF>, input: &DataType) {
    if matches!(input, DataType::Float32 | DataType::Float64)
        && !function.inner().is::<InTotalOrder>()
    {
        *function = Arc::new(InTotalOrder(function.clone()).into());
    }
}

impl InTotalOrder {
    fn groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let is_max = self.name() == "max";
        let start = if is_max {
            T::Native::MIN_TOTAL_ORDER
        } else {
            T::Native::MAX_TOTAL_ORDER
        };
        let update = move |best: &mut T::Native, value: T::Native| {
            if value.is_gt(*best) == is_max {
                *best = value;
            }
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, update)
                .with_starting_value(start),
        )
    }
}

impl AggregateUDFImpl for InTotalOrder {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, inputs: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(inputs)
    }

    fn return_type(&self, inputs: &[DataType]) -> Result<DataType> {
        self.0.return_type(inputs)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(call)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match call.return_type() {
            DataType::Float32 => self.groups::<Float32Type>(),
            _ => self.groups::<Float64Type>(),
        })
    }
}
