//! `min` and `max` in SQL's order. For floats by groups, DataFusion's start from the greatest finite number, so they
//! miss an infinity, and their answer with a NaN depends on the order of the rows. They put 25 hours under a day.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal256Type, Float32Type, Float64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, i256,
};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{
    MaxAccumulator, MinAccumulator, SlidingMaxAccumulator, SlidingMinAccumulator,
};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::scalar::ScalarValue;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::types::INTERVAL;

const NANOS_A_DAY: i128 = 86_400_000_000_000;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct InTotalOrder(Arc<AggregateUDF>);

/// Replaces `min` or `max`, if it is called on floats or intervals.
pub(super) fn mend(function: &mut Arc<AggregateUDF>, input: &DataType) {
    if matches!(*input, DataType::Float32 | DataType::Float64 | INTERVAL)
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
        let key = &Decimal256Type::DATA_TYPE;
        Ok(Box::new(ByLength(match self.name() {
            _ if *call.return_type() != INTERVAL => return self.0.accumulator(call),
            "max" => Box::new(MaxAccumulator::try_new(key)?),
            _ => Box::new(MinAccumulator::try_new(key)?),
        })))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let key = &Decimal256Type::DATA_TYPE;
        Ok(Box::new(ByLength(match self.name() {
            _ if *call.return_type() != INTERVAL => return self.0.create_sliding_accumulator(call),
            "max" => Box::new(SlidingMaxAccumulator::try_new(key)?),
            _ => Box::new(SlidingMinAccumulator::try_new(key)?),
        })))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        call.return_type().is_floating()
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

/// Compares intervals as numbers that have the length above, and below it the months and days to make them again from.
#[derive(Debug)]
struct ByLength(Box<dyn Accumulator>);

fn nanos_in(months: i32, days: i32) -> i128 {
    (30 * i128::from(months) + i128::from(days)) * NANOS_A_DAY
}

fn keys_of(values: &[ArrayRef]) -> [ArrayRef; 1] {
    let key = |IntervalMonthDayNano {
                   months,
                   days,
                   nanoseconds,
               }| {
        let parts = u128::from(months as u32) << 32 | u128::from(days as u32);
        i256::from_parts(parts, nanos_in(months, days) + i128::from(nanoseconds))
    };
    let intervals = values[0].as_primitive::<IntervalMonthDayNanoType>();
    [Arc::new(intervals.unary::<_, Decimal256Type>(key))]
}

impl Accumulator for ByLength {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&keys_of(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&keys_of(values))
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let ScalarValue::Decimal256(Some(key), ..) = self.0.evaluate()? else {
            return Ok(ScalarValue::IntervalMonthDayNano(None));
        };
        let (parts, length) = key.to_parts();
        let (months, days) = ((parts >> 32) as i32, parts as i32);
        let nanos = (length - nanos_in(months, days)) as i64;
        Ok(ScalarValue::new_interval_mdn(months, days, nanos))
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
