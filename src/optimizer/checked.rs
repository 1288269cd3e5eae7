//! Replaces the operators and casts that can give a wrong number with functions that give an error, or
//! the right one. As an analyzer rule it runs before constants are folded, so it covers those too.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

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
    guards::guard_operands(expression)?.transform_data(|expression| {
        expression.transform_up(|expression| {
            if let Some(literal) = float_literal(&expression)? {
                return Ok(Transformed::yes(literal));
            }
            let Some(operation) = operation(&expression, schema)? else {
                return Ok(Transformed::no(expression));
            };
            let result = expression.get_type(schema)?;
            let (first, second) = match expression {
                Expr::BinaryExpr(binary) => (*binary.left, Some(*binary.right)),
                Expr::Negative(operand) => (*operand, None),
                Expr::Cast(cast) => (*cast.expr, None),
                Expr::TryCast(cast) => (*cast.expr, None),
                _ => unreachable!("no other expression has an operation"),
            };
            let (mut operations, mut operands) = into_chain(first);
            operations.push(operation);
            operands.extend(second);
            let function = Checked::new(operations, result);
            Ok(Transformed::yes(ScalarUDF::from(function).call(operands)))
        })
    })
}

/// The operations that give `first`, and their operands. `a + b + c` is one call and not two, because
/// DataFusion takes cubic time over deeply nested calls.
fn into_chain(first: Expr) -> (Vec<Operation>, Vec<Expr>) {
    match first {
        Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<Checked>() {
            Some(chain) => (chain.operations.clone(), call.args),
            None => (Vec::new(), vec![Expr::ScalarFunction(call)]),
        },
        other => (Vec::new(), vec![other]),
    }
}

/// The plain expression that a call stands for, if it is one of these with only `+`, `-`, `*` and `/`.
pub(super) fn unchecked(call: &ScalarFunction) -> Option<Expr> {
    let (chain, mut operands) = (
        call.func.inner().downcast_ref::<Checked>()?,
        call.args.iter().cloned(),
    );
    chain
        .operations
        .iter()
        .try_fold(operands.next()?, |left, operation| match operation {
            Operation::Add => Some(left + operands.next()?),
            Operation::Subtract => Some(left - operands.next()?),
            Operation::Multiply => Some(left * operands.next()?),
            Operation::Divide => Some(left / operands.next()?),
            _ => None,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Negate,
    Cast { to: DataType, or_null: bool },
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::Negate => "negate",
            Self::Cast { to, or_null: false } => return write!(f, "cast({to})"),
            Self::Cast { to, or_null: true } => return write!(f, "try_cast({to})"),
        })
    }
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
        Expr::Cast(cast) if casts_otherwise(&cast.expr, &cast.field)? => Some(Operation::Cast {
            to: cast.field.data_type().clone(),
            or_null: false,
        }),
        Expr::TryCast(cast) if casts_otherwise(&cast.expr, &cast.field)? => Some(Operation::Cast {
            to: cast.field.data_type().clone(),
            or_null: true,
        }),
        _ => None,
    })
}

/// Applies operations in turn to its first operand. Those that need another take the next.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    name: String,
    pub operations: Vec<Operation>,
    pub result: DataType,
    signature: Signature,
}

impl Checked {
    pub fn new(operations: Vec<Operation>, result: DataType) -> Self {
        Self {
            name: format!("checked[{}]", operations.iter().join(" ")),
            operations,
            result,
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_try_cast = |step: &Operation| matches!(step, Operation::Cast { or_null: true, .. });
        let nullable = self.operations.iter().any(is_try_cast)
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
        let mut operands = call.args.into_iter();
        let mut next = || operands.next().expect("each operation has its operands");
        let mut value = next();
        for operation in &self.operations {
            let other = match operation {
                Operation::Negate | Operation::Cast { .. } => value.clone(),
                _ => next(),
            };
            value = apply(&value, &other, |left, right| operation.compute(left, right))?;
        }
        Ok(value)
    }
}

impl Operation {
    fn compute(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self {
            Self::Add => numeric::add(left, right)?,
            Self::Subtract => numeric::sub(left, right)?,
            Self::Multiply => numeric::mul(left, right)?,
            Self::Divide => without_zeros(numeric::div(left, right)?, right)?,
            Self::Remainder => without_zeros(numeric::rem(left, right)?, right)?,
            Self::Negate => numeric::neg(left.get().0)?,
            Self::Cast { to, or_null } => {
                let values = left.get().0;
                types::cast(&values.slice(0, values.len()), to, *or_null)
                    .map_err(|error| ArrowError::ExternalError(Box::new(error)))?
            }
        };
        if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
            let most = 10_u128.pow(decimals.precision().into());
            if decimals
                .values()
                .iter()
                .any(|digits| digits.unsigned_abs() >= most)
            {
                decimals.validate_decimal_precision(decimals.precision())?;
            }
        }
        Ok(result)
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
