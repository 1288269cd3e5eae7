//! Replaces the operators and casts that can give a wrong number with functions that give an error, or
//! the right one. As an analyzer rule it runs before constants are folded, so it covers those too.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;
use datafusion::scalar::ScalarValue;

use super::{guards, rewrite_expressions, visible_columns};
use crate::types;

#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let checked = plan.transform_up_with_subqueries(|plan| {
            let schema = visible_columns(&plan)?;
            rewrite_expressions(plan, |expression| rewrite(expression, &schema))
        });
        Ok(checked?.data)
    }
}

/// Rewrites an expression whose types are already coerced.
pub(super) fn rewrite(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    guards::guard_divisors(expression)?.transform_data(|expression| {
        expression.transform_up(|expression| {
            if let Some(literal) = float_literal(&expression)? {
                return Ok(Transformed::yes(literal));
            }
            let Some(operation) = operation(&expression, schema)? else {
                return Ok(Transformed::no(expression));
            };
            let function = Checked {
                operation,
                result: expression.get_type(schema)?,
                signature: Signature::variadic_any(Volatility::Immutable),
            };
            let operands = match expression {
                Expr::BinaryExpr(binary) => vec![*binary.left, *binary.right],
                Expr::Negative(operand) => vec![*operand],
                Expr::Cast(cast) => vec![*cast.expr],
                Expr::TryCast(cast) => vec![*cast.expr],
                _ => unreachable!("no other expression has an operation"),
            };
            Ok(Transformed::yes(ScalarUDF::from(function).call(operands)))
        })
    })
}

/// A decimal literal that is cast to a float, as the nearest float. Arrow's can be one off, and then
/// a double would not equal its own text.
fn float_literal(expression: &Expr) -> Result<Option<Expr>> {
    if let Expr::Cast(cast) = expression
        && let Expr::Literal(value @ ScalarValue::Decimal128(..), _) = &*cast.expr
        && cast.field.data_type().is_floating()
    {
        let float = types::cast(&value.to_array()?, cast.field.data_type(), false)?;
        let float = ScalarValue::try_from_array(&float, 0)?;
        return Ok(Some(Expr::Literal(float, None)));
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Negate,
    Cast { or_null: bool },
}

fn operation(expression: &Expr, schema: &DFSchema) -> Result<Option<Operation>> {
    // A decimal result with fewer than 38 digits was given as many as it can need.
    let can_overflow = || {
        let result = expression.get_type(schema)?;
        Result::<_>::Ok(result.is_integer() || matches!(result, DataType::Decimal128(38, _)))
    };
    let divides_floats = |divisor: &Expr| {
        Result::<_>::Ok(guards::may_be_zero(divisor) && divisor.get_type(schema)?.is_floating())
    };
    let casts_otherwise = |operand: &Expr, to: &FieldRef| {
        let from = operand.get_type(schema)?;
        Result::<_>::Ok(types::differs_from_arrow(&from, to.data_type()))
    };
    Ok(match expression {
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Plus | Operator::Minus | Operator::Multiply
                if !binary.left.get_type(schema)?.is_numeric() || !can_overflow()? =>
            {
                None
            }
            Operator::Plus => Some(Operation::Add),
            Operator::Minus => Some(Operation::Subtract),
            Operator::Multiply => Some(Operation::Multiply),
            Operator::Divide if divides_floats(&binary.right)? => Some(Operation::Divide),
            Operator::Modulo if divides_floats(&binary.right)? => Some(Operation::Remainder),
            _ => None,
        },
        Expr::Negative(_) if can_overflow()? => Some(Operation::Negate),
        Expr::Cast(cast) if casts_otherwise(&cast.expr, &cast.field)? => {
            Some(Operation::Cast { or_null: false })
        }
        Expr::TryCast(cast) if casts_otherwise(&cast.expr, &cast.field)? => {
            Some(Operation::Cast { or_null: true })
        }
        _ => None,
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "checked_add",
            Operation::Subtract => "checked_subtract",
            Operation::Multiply => "checked_multiply",
            Operation::Divide => "checked_divide",
            Operation::Remainder => "checked_remainder",
            Operation::Negate => "checked_negate",
            Operation::Cast { or_null: false } => "checked_cast",
            Operation::Cast { or_null: true } => "checked_try_cast",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = self.operation == Operation::Cast { or_null: true }
            || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name(),
            self.result.clone(),
            nullable,
        )))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (first, last) = (&call.args[0], &call.args[call.args.len() - 1]);
        // `apply` takes two operands. An operation with one is given it twice.
        apply(first, last, |left, right| {
            let result = match self.operation {
                Operation::Add => numeric::add(left, right)?,
                Operation::Subtract => numeric::sub(left, right)?,
                Operation::Multiply => numeric::mul(left, right)?,
                Operation::Divide => without_zeros(numeric::div(left, right)?, right)?,
                Operation::Remainder => without_zeros(numeric::rem(left, right)?, right)?,
                Operation::Negate => numeric::neg(left.get().0)?,
                Operation::Cast { or_null } => {
                    let values = left.get().0;
                    types::cast(&values.slice(0, values.len()), &self.result, or_null)
                        .map_err(|error| ArrowError::ExternalError(Box::new(error)))?
                }
            };
            if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
                decimals.validate_decimal_precision(decimals.precision())?;
            }
            Ok(result)
        })
    }
}

/// The quotients, unless one that is not NULL had a zero divisor.
fn without_zeros(quotients: ArrayRef, divisors: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let (divisors, is_constant) = divisors.get();
    let divisors = arrow::compute::cast(divisors, &DataType::Float64)?;
    let divisors = divisors.as_primitive::<Float64Type>().values();
    let by_zero =
        |row| divisors[if is_constant { 0 } else { row }] == 0.0 && quotients.is_valid(row);
    match divisors.contains(&0.0) && (0..quotients.len()).any(by_zero) {
        true => Err(ArrowError::DivideByZero),
        false => Ok(quotients),
    }
}
