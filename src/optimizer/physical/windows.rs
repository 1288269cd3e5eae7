//! Windows.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{self, AggregateFunction, NullTreatment};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};
use datafusion::physical_planner::create_window_expr_with_name;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::aggregates::listed;
use super::conditions::range_of;
use super::formulas::{named_as, types_of};
use super::sideways::Sideways;
use super::{Planner, partitions};
use crate::operators::{
    self, Frame, FrameEnd, Leaders, OperatorExec, Plan, Reach, WindowFunction, WindowRules,
};

enum Kind {
    Ranking(WindowFunction),
    Aggregate(Frame),
    Extreme(Frame),
    Shifted(i64, ScalarValue),
}

fn call_of(expression: &Expr) -> Option<(&Expr, &expr::WindowFunction)> {
    match expression {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::WindowFunction(call) => Some((expression, call)),
        _ => None,
    }
}

/// `lag` or `lead`, if its offset and default are constants.
fn shift_of(params: &expr::WindowFunctionParams, sign: i64, schema: &DFSchema) -> Option<Kind> {
    let (value, constants) = params.args.split_first()?;
    let data_type = value.get_type(schema).ok()?;
    let constants: Vec<_> = constants
        .iter()
        .map(Expr::as_literal)
        .collect::<Option<_>>()?;
    let rows = match constants.first() {
        None => 1,
        Some(ScalarValue::Int64(rows)) => (*rows)?,
        Some(_) => return None,
    };
    let default = constants.get(1).copied().unwrap_or(&ScalarValue::Null);
    let is_plain = params.null_treatment != Some(NullTreatment::IgnoreNulls)
        && !data_type.is_nested()
        && !data_type.is_null();
    is_plain.then_some(Kind::Shifted(
        rows.checked_mul(sign)?,
        default.cast_to(&data_type).ok()?,
    ))
}

fn frame_of(frame: &WindowFrame) -> Option<Frame> {
    use WindowFrameBound::*;
    let offset = |bound: &WindowFrameBound| match *bound {
        CurrentRow => Some(0),
        Preceding(_) if bound.is_unbounded() => Some(i64::MIN),
        Following(_) if bound.is_unbounded() => Some(i64::MAX),
        Preceding(ScalarValue::UInt64(rows)) => i64::try_from(rows?).ok().map(|rows| -rows),
        Following(ScalarValue::UInt64(rows)) => i64::try_from(rows?).ok(),
        _ => None,
    };
    let (first, last) = (offset(&frame.start_bound)?, offset(&frame.end_bound)?);
    Some(match (first, last, frame.units) {
        (i64::MIN, i64::MAX, _) => Frame::Growing(FrameEnd::Partition),
        (i64::MIN, 0, WindowFrameUnits::Rows) => Frame::Growing(FrameEnd::Row),
        (i64::MIN, 0, _) => Frame::Growing(FrameEnd::Peers),
        (_, _, WindowFrameUnits::Rows) => Frame::Sliding(Reach { first, last }),
        _ => return None,
    })
}

/// `None` if our operator cannot compute it.
fn kind_of(call: &expr::WindowFunction, schema: &DFSchema) -> Option<Kind> {
    let params = &call.params;
    if let WindowFunctionDefinition::WindowUDF(function) = &call.fun {
        return Some(Kind::Ranking(match function.name() {
            "row_number" => WindowFunction::RowNumber,
            "rank" => WindowFunction::Rank,
            "dense_rank" => WindowFunction::DenseRank,
            "lag" => return shift_of(params, -1, schema),
            "lead" => return shift_of(params, 1, schema),
            _ => return None,
        }));
    }
    let frame = frame_of(&params.window_frame).filter(|_| !params.distinct)?;
    let input = params
        .args
        .iter()
        .exactly_one()
        .ok()?
        .get_type(schema)
        .ok()?;
    let is_summable = matches!(
        input,
        DataType::Int64 | DataType::UInt64 | DataType::Float64 | DataType::Decimal128(..)
    );
    match call.fun.name() {
        "count" => Some(Kind::Aggregate(frame)),
        "sum" | "avg" if is_summable => Some(Kind::Aggregate(frame)),
        "min" | "max"
            if params.filter.is_none()
                && !input.is_floating()
                && input != crate::types::INTERVAL
                && !input.is_nested()
                && !input.is_null() =>
        {
            Some(Kind::Extreme(frame))
        }
        _ => None,
    }
}

/// How many of each partition's first rows the filter may keep, if all the functions need only earlier rows.
fn leading_rows(window: &Window, kinds: &[Kind], predicate: &Expr) -> Option<usize> {
    kinds
        .iter()
        .all(|kind| matches!(kind, Kind::Ranking(_)))
        .then_some(())?;
    let bounds = split_conjunction(predicate).into_iter().filter_map(|term| {
        let (place, _, most) = range_of(term, &window.schema)?;
        let kind = &kinds[place.checked_sub(window.input.schema().fields().len())?];
        (most < i64::MAX && !matches!(kind, Kind::Ranking(WindowFunction::DenseRank)))
            .then_some(most.max(0) as usize)
    });
    bounds.min()
}

impl Planner<'_> {
    /// `predicate` is that of a filter on the result.
    pub(super) async fn window(
        &self,
        plan: &LogicalPlan,
        window: &Window,
        predicate: Option<&Expr>,
    ) -> Result<Plan> {
        let logical = window.input.schema();
        let calls = window
            .window_expr
            .iter()
            .map(call_of)
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        let kinds = calls
            .iter()
            .map(|(_, call)| kind_of(call, logical))
            .collect::<Option<Vec<_>>>();
        let has_one_order = calls
            .iter()
            .map(|(_, call)| (&call.params.partition_by, &call.params.order_by))
            .all_equal();
        // With neither, DataFusion's operator streams.
        let first = calls
            .first()
            .map(|(_, call)| &call.params)
            .filter(|first| first.partition_by.len() + first.order_by.len() > 0);
        let (Some(kinds), Some(first), true) = (kinds, first, has_one_order) else {
            return self.stock_node(plan).await;
        };

        let mut input = self.node(&window.input, Sideways::default()).await?;
        let (physical, threads) = (input.schema(), partitions(&input));
        let (partition_by, _) = self.formulas(&first.partition_by, logical, &physical)?;
        let (order_by, _) = self.formulas(
            first.order_by.iter().map(|key| &key.expr),
            logical,
            &physical,
        )?;
        let options = first
            .order_by
            .iter()
            .map(|key| SortOptions {
                descending: !key.asc,
                nulls_first: key.nulls_first,
            })
            .collect_vec();
        let is_volatile = first
            .partition_by
            .iter()
            .chain(first.order_by.iter().map(|key| &key.expr))
            .any(Expr::is_volatile);
        if let Some(count) = predicate
            .and_then(|predicate| leading_rows(window, &kinds, predicate))
            .filter(|_| !order_by.is_empty() && !is_volatile)
        {
            let leaders = Leaders {
                partition_by: partition_by.clone(),
                key: order_by[0].clone(),
                options: options[0],
                count,
            };
            input = OperatorExec::plan(leaders, vec![input], physical.clone(), threads);
        }

        let (mut arguments, mut functions, mut stock, mut types) =
            (Vec::new(), Vec::new(), Vec::new(), types_of(&physical));
        for (((whole, call), kind), field) in calls
            .into_iter()
            .zip(kinds)
            .zip(&window.schema.fields()[types.len()..])
        {
            let (args, filter) = (&call.params.args, &call.params.filter);
            functions.push(match (kind, &call.fun) {
                (Kind::Ranking(function), _) => function,
                (Kind::Shifted(rows, default), _) => WindowFunction::Shifted {
                    place: listed(&args[0], &mut arguments),
                    rows,
                    default: default.to_array()?,
                },
                (Kind::Aggregate(frame), WindowFunctionDefinition::AggregateUDF(function)) => {
                    let aggregate = Expr::AggregateFunction(AggregateFunction::new_udf(
                        function.clone(),
                        args.clone(),
                        false,
                        filter.clone(),
                        Vec::new(),
                        None,
                    ));
                    WindowFunction::Aggregate(
                        self.call(
                            &aggregate,
                            (args, filter.as_deref()),
                            &mut arguments,
                            (logical, &physical),
                            field.name(),
                        )?,
                        frame,
                    )
                }
                (Kind::Aggregate(frame) | Kind::Extreme(frame), function) => {
                    WindowFunction::Extreme {
                        place: listed(&args[0], &mut arguments),
                        is_greatest: function.name() == "max",
                        frame,
                    }
                }
            });
            let function = create_window_expr_with_name(
                whole,
                field.name(),
                &window.schema,
                self.all.state.execution_props(),
                &self.subqueries,
            )?;
            types.push(function.field()?.data_type().clone());
            stock.push(function);
        }
        let threads = if partition_by.is_empty() {
            1
        } else {
            threads.min(self.threads())
        };
        let rules = WindowRules {
            partition_by,
            order_by,
            options,
            arguments: self.formulas(arguments, logical, &physical)?.0,
            functions,
            stock,
        };
        Ok(OperatorExec::plan(
            operators::Window::from(rules),
            vec![input],
            named_as(&window.schema, types),
            threads,
        ))
    }
}
