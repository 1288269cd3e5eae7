//! `n * INTERVAL '1 second'` and `INTERVAL '1 hour' / n`, which DataFusion cannot plan.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};
use sqlparser::ast::BinaryOperator;

use crate::types::INTERVAL;

/// Whether the operand is an interval in SQL. The difference of two timestamps is a duration in Arrow.
pub(super) fn is_span(operand: &Expr, schema: &DFSchema) -> bool {
    matches!(
        operand.get_type(schema),
        Ok(DataType::Interval(_) | DataType::Duration(_))
    )
}

#[derive(Debug)]
pub(super) struct IntervalScaling;

impl ExprPlanner for IntervalScaling {
    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_interval = |operand| is_span(operand, schema);
        let number = |operand| cast(operand, DataType::Float64);
        let (interval, factor) = match binary.op {
            BinaryOperator::Multiply if is_interval(&binary.left) => {
                (binary.left, number(binary.right))
            }
            BinaryOperator::Multiply if is_interval(&binary.right) => {
                (binary.right, number(binary.left))
            }
            BinaryOperator::Divide if is_interval(&binary.left) => {
                (binary.left, lit(1.0) / number(binary.right))
            }
            _ => return Ok(PlannerResult::Original(binary)),
        };
        let function = ScalarUDF::from(ScaleInterval::default());
        Ok(PlannerResult::Planned(
            function.call(vec![cast(interval, INTERVAL), factor]),
        ))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ScaleInterval(Signature);

impl Default for ScaleInterval {
    fn default() -> Self {
        Self(Signature::exact(
            vec![INTERVAL, DataType::Float64],
            Volatility::Immutable,
        ))
    }
}

impl ScalarUDFImpl for ScaleInterval {
    fn name(&self) -> &str {
        "scale_interval"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(INTERVAL)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let intervals = arrays[0].as_primitive::<IntervalMonthDayNanoType>();
        let factors = arrays[1].as_primitive::<Float64Type>();
        let scaled = try_binary::<_, _, _, IntervalMonthDayNanoType>(intervals, factors, scale)?;
        Ok(ColumnarValue::Array(Arc::new(scaled)))
    }
}

/// As in PostgreSQL, a fraction of a month becomes days, thirty to the month, a fraction of a day
/// becomes time, and the time is rounded to microseconds.
fn scale(interval: IntervalMonthDayNano, factor: f64) -> Result<IntervalMonthDayNano, ArrowError> {
    let months = f64::from(interval.months) * factor;
    let days = f64::from(interval.days) * factor + months.fract() * 30.0;
    let micros = interval.nanoseconds as f64 / 1e3 * factor + days.fract() * 86_400e6;
    let fits = months.abs().max(days.abs()) <= i32::MAX.into() && !factor.is_nan();
    match (micros.round() as i64).checked_mul(1000).filter(|_| fits) {
        Some(nanoseconds) => Ok(IntervalMonthDayNano::new(
            months as i32,
            days as i32,
            nanoseconds,
        )),
        None => Err(ArrowError::ArithmeticOverflow(format!(
            "an interval times {factor}"
        ))),
    }
}
