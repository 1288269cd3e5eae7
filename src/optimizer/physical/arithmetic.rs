//! Finds the expressions that can be computed in 64-bit integers.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::scalar::ScalarValue;

use super::Planner;
use crate::operators::{Arithmetic, Sign};
use crate::optimizer::checked::unchecked;

const MOST_DEPTH: usize = 16;

/// The digits after the point, and the greatest magnitude that both the type and 64 bits hold.
fn scale_and_limit(data_type: &DataType) -> Option<(i8, u64)> {
    let widest = i64::MAX as u64;
    match *data_type {
        DataType::Int32 => Some((0, i32::MAX as u64)),
        DataType::Int64 => Some((0, widest)),
        DataType::Decimal128(digits, scale @ 0..) => Some((
            scale,
            10_u64
                .checked_pow(digits.into())
                .map_or(widest, |power| widest.min(power - 1)),
        )),
        _ => None,
    }
}

fn times(value: Arithmetic, factor: i64, limit: u64) -> Arithmetic {
    Arithmetic::Binary(
        Box::new([value, Arithmetic::Constant(Some(factor))]),
        Sign::Times,
        limit,
    )
}

pub(super) struct Translator<'a> {
    pub planner: &'a Planner<'a>,
    pub logical: &'a DFSchema,
    pub physical: &'a Schema,
}

impl Translator<'_> {
    /// `None` unless it computes something.
    pub fn whole(&self, expression: &Expr) -> Option<Arithmetic> {
        let tree = self
            .computed(expression, 0)
            .filter(|tree| !matches!(tree, Arithmetic::Constant(_)))?;
        (!expression.is_volatile()).then_some(tree)
    }

    /// Its digits, if it had `scale` of them after the point.
    fn part(&self, expression: &Expr, scale: Option<i8>, depth: usize) -> Option<Arithmetic> {
        let data_type = expression.get_type(self.logical).ok()?;
        let (own, _) = scale_and_limit(&data_type)?;
        let tree = self.computed(expression, depth + 1).or_else(|| {
            let (formula, found) = self
                .planner
                .general_formula(expression, self.logical, self.physical)
                .ok()?;
            (found == data_type).then_some(Arithmetic::Input(formula))
        })?;
        match u32::try_from(scale.unwrap_or(own) - own).ok()? {
            0 => Some(tree),
            shift => Some(times(tree, 10_i64.checked_pow(shift)?, i64::MAX as u64)),
        }
    }

    fn computed(&self, expression: &Expr, depth: usize) -> Option<Arithmetic> {
        if depth > MOST_DEPTH
            || !matches!(
                expression,
                Expr::Alias(_)
                    | Expr::Literal(..)
                    | Expr::BinaryExpr(_)
                    | Expr::Cast(_)
                    | Expr::Case(_)
                    | Expr::ScalarFunction(_)
            )
        {
            return None;
        }
        let (scale, limit) = scale_and_limit(&expression.get_type(self.logical).ok()?)?;
        let aligned = |operand: &Expr| self.part(operand, Some(scale), depth);
        match expression {
            Expr::Alias(alias) => self.computed(&alias.expr, depth),
            Expr::Literal(value, _) => Some(Arithmetic::Constant(match *value {
                _ if value.is_null() => None,
                ScalarValue::Int32(number) => number.map(i64::from),
                ScalarValue::Int64(number) => number,
                ScalarValue::Decimal128(digits, ..) => Some(digits?.try_into().ok()?),
                _ => return None,
            })),
            Expr::BinaryExpr(binary) => {
                let (operands, sign) = match binary.op {
                    Operator::Plus => (
                        [aligned(&binary.left)?, aligned(&binary.right)?],
                        Sign::Plus,
                    ),
                    Operator::Minus => (
                        [aligned(&binary.left)?, aligned(&binary.right)?],
                        Sign::Minus,
                    ),
                    Operator::Multiply => (
                        [
                            self.part(&binary.left, None, depth)?,
                            self.part(&binary.right, None, depth)?,
                        ],
                        Sign::Times,
                    ),
                    _ => return None,
                };
                Some(Arithmetic::Binary(Box::new(operands), sign, limit))
            }
            Expr::Cast(cast) => Some(Arithmetic::Fitted(aligned(&cast.expr)?.into(), limit)),
            Expr::Case(case)
                if case.expr.is_none() && depth + case.when_then_expr.len() <= MOST_DEPTH =>
            {
                let last = case
                    .else_expr
                    .as_deref()
                    .map_or(Some(Arithmetic::Constant(None)), aligned)?;
                case.when_then_expr
                    .iter()
                    .try_rfold(last, |otherwise, (when, then)| {
                        let branches = Box::new([aligned(then)?, otherwise]);
                        Some(match &**when {
                            Expr::IsNotNull(tested) if tested == then => {
                                Arithmetic::Either(branches)
                            }
                            _ => Arithmetic::Choice(
                                self.planner
                                    .condition(when, self.logical, self.physical)
                                    .ok()?
                                    .0,
                                branches,
                            ),
                        })
                    })
            }
            Expr::ScalarFunction(call) if call.args.len() <= MOST_DEPTH => {
                self.computed(&unchecked(call)?, depth)
            }
            _ => None,
        }
    }
}
