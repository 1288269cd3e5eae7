//! The types and operators, as DataFusion's SQL planner meets them.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable};
use sqlparser::ast::{BinaryOperator, DataType};

use super::expressions::Typing;
use crate::SpatialType;
use crate::functions::scalar;

/// Plans `GEOMETRY` and `GEOGRAPHY`, and leaves other types to another planner, if there is one.
#[derive(Debug)]
pub struct SpatialTypes(pub Option<Arc<dyn TypePlanner>>);

pub(super) fn spatial_type(sql: &DataType) -> crate::Result<Option<SpatialType>> {
    match sql {
        DataType::Custom(name, modifiers) => SpatialType::named(&name.to_string(), modifiers),
        _ => Ok(None),
    }
}

impl TypePlanner for SpatialTypes {
    fn plan_type_field(&self, sql: &DataType) -> Result<Option<FieldRef>> {
        match (spatial_type(sql)?, &self.0) {
            (None, Some(other)) => other.plan_type_field(sql),
            (found, _) => Ok(found.map(|found| Arc::new(found.field("")))),
        }
    }
}

/// Plans `&&`, `<->` and lists.
#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_array_literal(
        &self,
        mut items: Vec<Expr>,
        schema: &DFSchema,
    ) -> Result<PlannerResult<Vec<Expr>>> {
        // DataFusion finds no common type for bytes and a NULL or text.
        if items
            .iter()
            .any(|item| SpatialType::of(&Typing(schema).field(item)).is_some())
        {
            for item in items
                .iter_mut()
                .filter(|item| matches!(item, Expr::Literal(..)))
            {
                *item = Typing(schema).cast(std::mem::take(item), SpatialType::default(), false)?;
            }
        }
        Ok(PlannerResult::Original(items))
    }

    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_list = || {
            binary
                .left
                .get_type(schema)
                .is_ok_and(|found| found.is_nested())
        };
        let function = match &binary.op {
            BinaryOperator::PGOverlap if !is_list() => "st_boxesintersect",
            BinaryOperator::LtDashGt => "st_distanceknn",
            BinaryOperator::Custom(symbol) if symbol == "<->" => "st_distanceknn",
            _ => return Ok(PlannerResult::Original(binary)),
        };
        Ok(PlannerResult::Planned(
            scalar(function).call(vec![binary.left, binary.right]),
        ))
    }
}
