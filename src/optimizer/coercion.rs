//! DataFusion's type coercion, with PostgreSQL's choice wherever DataFusion's would lose values.
//!
//! | values that meet | DataFusion | here |
//! |---|---|---|
//! | a float and a decimal | `DECIMAL(30,15)`, which 1e20 and NaN do not fit | a double |
//! | a timestamp and text or a date | nanoseconds, which end in 2262 | the timestamp's type |
//! | decimals divided | four more digits, cut | a double, as in DuckDB |

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::datetime::to_local_time;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, Union, WindowFunctionDefinition, cast,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::scalar::ScalarValue;
use sqlparser::ast::BinaryOperator;

use super::intervals::is_span;
use super::{rewrite_expressions, visible_columns};
use crate::types;

/// Takes the place of DataFusion's `TypeCoercion`. It has to be one pass with it, because an
/// expression's type is known only once everything under it is coerced.
#[derive(Debug)]
pub(super) struct Coercion;

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let coerced = plan.transform_up_with_subqueries(|mut plan| {
            let schema = visible_columns(&plan)?;
            match &mut plan {
                LogicalPlan::Filter(filter) => {
                    let predicate = std::mem::take(&mut filter.predicate);
                    filter.predicate = predicate.cast_to(&DataType::Boolean, &schema)?;
                }
                LogicalPlan::Union(union) => {
                    harmonize_inputs(&mut union.inputs)?;
                    // Its own types date from before its inputs were coerced.
                    *union = Union::try_new_with_loose_types(std::mem::take(&mut union.inputs))?;
                }
                LogicalPlan::Sort(sort) => sort_spans_by_length(&mut sort.expr, &schema)?,
                LogicalPlan::Join(join) => {
                    for (left, right) in &mut join.on {
                        harmonize_compared(vec![left, right], &schema)?;
                    }
                }
                _ => {}
            }
            rewrite_expressions(plan, |expression| coerce(expression, &schema))?
                .map_data(|plan| TypeCoercionRewriter::new(&schema).coerce_plan(plan))?
                .map_data(|plan| {
                    if has_its_inputs_fields(&plan) {
                        Ok(plan)
                    } else {
                        super::interval_keys::grouped_by_length(plan.recompute_schema()?)
                    }
                })
        });
        Ok(coerced?.data)
    }
}

/// Then its schema need not be made again, which for a join of many tables is most of this rule's work.
fn has_its_inputs_fields(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_))
        && plan
            .inputs()
            .into_iter()
            .flat_map(|input| input.schema().fields())
            .eq(plan.schema().fields())
}

pub(super) fn coerce(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut stock = TypeCoercionRewriter::new(schema);
    expression.transform_up(|mut expression| {
        harmonize_operands(&mut expression, schema)?;
        // Always "changed", since harmonizing may have.
        Ok(Transformed::yes(stock.f_up(expression)?.data))
    })
}

fn harmonize_operands(expression: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expression {
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::And | Operator::Or | Operator::StringConcat => Ok(()),
            Operator::Divide => divide_as_doubles([&mut binary.left, &mut binary.right], schema),
            Operator::Plus | Operator::Minus => {
                keep_time_of_day([&mut binary.left, &mut binary.right], schema)?;
                harmonize(vec![&mut binary.left, &mut binary.right], schema)
            }
            _ => harmonize_compared(vec![&mut binary.left, &mut binary.right], schema),
        },
        Expr::Between(between) => {
            let operands = vec![&mut *between.expr, &mut between.low, &mut between.high];
            harmonize_compared(operands, schema)
        }
        Expr::InList(list) => {
            let operands = std::iter::once(&mut *list.expr).chain(&mut list.list);
            harmonize_compared(operands.collect(), schema)
        }
        // AT TIME ZONE, which for a timestamp with a zone gives the local time there.
        Expr::Cast(zoned)
            if matches!(
                zoned.field.data_type(),
                DataType::Timestamp(TimeUnit::Nanosecond, Some(_))
            ) =>
        {
            if matches!(
                zoned.expr.get_type(schema)?,
                DataType::Timestamp(_, Some(_))
            ) {
                *expression = to_local_time().call(vec![std::mem::take(expression)]);
            }
            Ok(())
        }
        Expr::Case(case) => {
            let branches = case.when_then_expr.iter_mut();
            let (mut tests, mut results): (Vec<_>, Vec<_>) = branches
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            results.extend(case.else_expr.as_deref_mut());
            if let Some(operand) = case.expr.as_deref_mut() {
                tests.push(operand);
                harmonize(tests, schema)?;
            }
            harmonize(results, schema)
        }
        Expr::InSubquery(test) => {
            let query = &mut test.subquery.subquery;
            let types = [
                test.expr.get_type(schema)?,
                query.schema().field(0).data_type().clone(),
            ];
            let Some(common) = common_type(&types) else {
                return Ok(());
            };
            retype(&mut test.expr, &types[0], &common);
            retype_column(query, 0, &common)
        }
        Expr::AggregateFunction(call) => {
            if call.params.distinct && call.func.name() == "count" {
                by_length(&mut call.params.args, schema)?;
            }
            if let (name @ ("min" | "max"), [value]) = (call.func.name(), &call.params.args[..]) {
                let (is_min, input) = (name == "min", value.get_type(schema)?);
                super::extremes::mend(&mut call.func, &input);
                // DataFusion's choice among structs with NULL fields depends on the order of the rows.
                if input == types::INTERVAL || matches!(input, DataType::Struct(_)) {
                    call.params.order_by = vec![value.clone().sort(is_min, false)];
                    (call.func, call.params.distinct) = (first_value_udaf(), false);
                }
            }
            sort_spans_by_length(&mut call.params.order_by, schema)
        }
        Expr::WindowFunction(call) => {
            sort_spans_by_length(&mut call.params.order_by, schema)?;
            by_length(&mut call.params.partition_by, schema)?;
            if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
                && let ("min" | "max", [value]) = (function.name(), &call.params.args[..])
                && value.get_type(schema)? == types::INTERVAL
            {
                super::extremes::mend(function, &types::INTERVAL);
            }
            // The default would be cast to the value's type, and 0.5 cut to 0.
            if let ("lag" | "lead", [value, _, default]) =
                (call.fun.name(), &mut call.params.args[..])
            {
                let fallback = default.get_type(schema)?;
                if value.get_type(schema)?.is_integer()
                    && (fallback.is_decimal() || fallback.is_floating())
                {
                    *value = cast(std::mem::take(value), DataType::Float64);
                }
            }
            Ok(())
        }
        Expr::ScalarFunction(call) => {
            super::list_tests::mend(&mut call.func);
            // Text given to a function may be a unit or a format, and not a timestamp.
            let pools_values = [
                "coalesce",
                "nullif",
                "nvl",
                "greatest",
                "least",
                "make_array",
            ];
            let pools_values = pools_values.contains(&call.name());
            let operands = call.args.iter_mut().filter(|argument| {
                let data_type = argument.get_type(schema);
                pools_values || data_type.is_ok_and(|found| !found.is_temporal())
            });
            harmonize(operands.collect(), schema)
        }
        _ => Ok(()),
    }
}

/// The type that values of these types should meet in, where it is not DataFusion's choice.
fn common_type(types: &[DataType]) -> Option<DataType> {
    let is_float = |data_type: &DataType| match data_type {
        DataType::List(item) => item.data_type().is_floating(),
        other => other.is_floating(),
    };
    if types.iter().any(is_float) {
        return Some(DataType::Float64);
    }
    let mut types = types.iter();
    (types.find(|found| matches!(found, DataType::Timestamp(TimeUnit::Microsecond, _)))).cloned()
}

fn gives_way(data_type: &DataType, common: &DataType) -> bool {
    match common {
        DataType::Float64 => data_type.is_decimal(),
        _ => data_type.is_string() || matches!(data_type, DataType::Date32 | DataType::Date64),
    }
}

fn retype(operand: &mut Expr, data_type: &DataType, common: &DataType) {
    // A constant in nanoseconds, such as `now() - INTERVAL '1 minute'`, must not convert a column.
    let finer_constant = matches!(common, DataType::Timestamp(..))
        && matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
        && !operand.any_column_refs();
    if finer_constant || gives_way(data_type, common) {
        *operand = cast(std::mem::take(operand), common.clone());
    }
}

fn harmonize(operands: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    let types = operands.iter().map(|operand| operand.get_type(schema));
    let types = types.collect::<Result<Vec<_>>>()?;
    if let Some(common) = common_type(&types) {
        for (operand, data_type) in operands.into_iter().zip(&types) {
            retype(operand, data_type, &common);
        }
    }
    Ok(())
}

/// Intervals compare by their length. Arrow compares months, then days, so that 25 hours is under a day.
fn harmonize_compared(operands: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    if !operands.iter().any(|operand| is_span(operand, schema)) {
        return harmonize(operands, schema);
    }
    for operand in operands {
        let value = std::mem::take(operand);
        let value = match value.get_type(schema)? {
            DataType::Duration(_) => value,
            _ => cast(value, types::INTERVAL),
        };
        *operand = cast(value, types::DURATION);
    }
    Ok(())
}

fn by_length(values: &mut [Expr], schema: &DFSchema) -> Result<()> {
    (values.iter_mut()).try_for_each(|value| harmonize_compared(vec![value], schema))
}

fn sort_spans_by_length(keys: &mut [SortExpr], schema: &DFSchema) -> Result<()> {
    for key in keys {
        harmonize_compared(vec![&mut key.expr], schema)?;
        // As a number, since a window cannot be ordered by a duration.
        if key.expr.get_type(schema)? == types::DURATION {
            key.expr = cast(std::mem::take(&mut key.expr), DataType::Int64);
        }
    }
    Ok(())
}

/// A date plus an interval is a timestamp, unless the interval is plainly whole days.
fn keep_time_of_day(operands: [&mut Expr; 2], schema: &DFSchema) -> Result<()> {
    let may_have_time = |operand: &&mut Expr| match operand {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => {
            interval.nanoseconds != 0
        }
        other => is_span(other, schema),
    };
    if operands.iter().any(may_have_time) {
        for operand in operands {
            if operand.get_type(schema)? == DataType::Date32 {
                *operand = cast(std::mem::take(operand), types::TIMESTAMP);
            }
        }
    }
    Ok(())
}

fn harmonize_inputs(inputs: &mut [Arc<LogicalPlan>]) -> Result<()> {
    for column in 0..inputs[0].schema().fields().len() {
        let types = inputs
            .iter()
            .map(|input| input.schema().field(column).data_type().clone());
        if let Some(common) = common_type(&types.collect::<Vec<_>>()) {
            (inputs.iter_mut()).try_for_each(|input| retype_column(input, column, &common))?;
        }
    }
    Ok(())
}

fn retype_column(plan: &mut Arc<LogicalPlan>, column: usize, common: &DataType) -> Result<()> {
    if gives_way(plan.schema().field(column).data_type(), common) {
        let fields = plan
            .schema()
            .iter()
            .enumerate()
            .map(|(index, (table, field))| {
                let retyped = || Arc::new(field.as_ref().clone().with_data_type(common.clone()));
                (
                    table.cloned(),
                    if index == column {
                        retyped()
                    } else {
                        field.clone()
                    },
                )
            });
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        *plan = Arc::new(coerce_plan_expr_for_schema(plan.as_ref().clone(), &schema)?);
    }
    Ok(())
}

fn divide_as_doubles(operands: [&mut Expr; 2], schema: &DFSchema) -> Result<()> {
    let types = [operands[0].get_type(schema)?, operands[1].get_type(schema)?];
    if types.iter().any(DataType::is_decimal) {
        for (operand, data_type) in operands.into_iter().zip(types) {
            if data_type.is_numeric() {
                *operand = cast(std::mem::take(operand), DataType::Float64);
            }
        }
    }
    Ok(())
}

/// Gives a quotient its type while SQL is still being planned, for the parts of a plan that keep the
/// types they saw then, such as VALUES and references to an outer query.
#[derive(Debug)]
pub(super) struct DecimalDivision;

impl ExprPlanner for DecimalDivision {
    fn plan_binary_op(
        &self,
        mut binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if binary.op == BinaryOperator::Divide {
            // An operand may name an alias, whose type is not known yet. The analyzer comes back to it.
            let _ = divide_as_doubles([&mut binary.left, &mut binary.right], schema);
        }
        Ok(PlannerResult::Original(binary))
    }
}
