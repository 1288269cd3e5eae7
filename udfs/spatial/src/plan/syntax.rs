//! What must change in a syntax tree before DataFusion plans it. A host that parses SQL itself calls
//! these on every expression, the innermost first, and on every VALUES list.

use std::ops::ControlFlow;

use datafusion::logical_expr::AggregateUDFImpl;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value, Values, visit_expressions,
};

use super::sql::spatial_type;
use crate::functions::Aggregate;
use crate::functions::casts::Untag;

fn name_of(call: &Function) -> &str {
    call.name
        .0
        .last()
        .and_then(|part| part.as_ident())
        .map_or("", |name| &name.value)
}

fn only_argument(call: &mut Function) -> Option<&mut Expr> {
    let FunctionArguments::List(list) = &mut call.args else {
        return None;
    };
    match &mut list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] => Some(argument),
        _ => None,
    }
}

fn wrap(expression: &mut Expr, function: &str, other: Option<Expr>) {
    let arguments = [std::mem::replace(expression, Expr::value(Value::Null))]
        .into_iter()
        .chain(other);
    let arguments = arguments.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)));
    *expression = Expr::Function(Function {
        name: Ident::new(function).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    });
}

/// The first or the last operand of a comparison, and of any comparison in that place.
fn outermost_operand(expression: &mut Expr, is_first: bool) -> &mut Expr {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match (expression, is_first) {
        (
            Expr::BinaryOp {
                left: first,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq,
                right: last,
            }
            | Expr::Between {
                expr: first,
                high: last,
                ..
            },
            _,
        ) => outermost_operand(if is_first { first } else { last }, is_first),
        (Expr::InList { expr, .. } | Expr::IsNull(expr) | Expr::IsNotNull(expr), true) => {
            outermost_operand(expr, true)
        }
        (other, _) => other,
    }
}

/// The parser reads `a <-> b < 3` as `a <-> (b < 3)`.
fn bind_before_comparisons(distance: &mut Expr) {
    let take = |place: &mut Expr| std::mem::replace(place, Expr::value(Value::Null));
    let Expr::BinaryOp {
        left: mut before,
        op,
        right: mut after,
    } = take(distance)
    else {
        return;
    };
    let (left, right) = (
        outermost_operand(&mut before, false),
        outermost_operand(&mut after, true),
    );
    *right = Expr::BinaryOp {
        left: Box::new(take(left)),
        op,
        right: Box::new(take(right)),
    };
    *left = *after;
    *distance = *before;
}

/// Gives an aggregate the name under which no scalar function hides it, and makes `ST_Dump` give rows.
pub fn normalize_expression(expression: &mut Expr) {
    let is_call = |expression: &Expr, name: &str| matches!(expression, Expr::Function(call) if name_of(call).eq_ignore_ascii_case(name));
    let is_list = |argument: &Expr| {
        matches!(argument, Expr::Array(_))
            || ["array_agg", "make_array", "array"]
                .iter()
                .any(|name| is_call(argument, name))
    };
    if matches!(expression, Expr::BinaryOp { op: BinaryOperator::Custom(symbol), .. } if symbol == "<->")
    {
        return bind_before_comparisons(expression);
    }
    // DataFusion's own would take the geometry for text.
    if let Expr::Function(call) = expression
        && ["ifnull", "nvl"].contains(&&*name_of(call).to_lowercase())
        && matches!(&call.args, FunctionArguments::List(list) if list.args.len() == 2)
    {
        call.name = Ident::new("coalesce").into();
    }
    if is_call(expression, "st_dump") {
        return wrap(expression, "unnest", None);
    }
    if let Expr::CompoundFieldAccess { root, access_chain } = expression
        && let (Expr::Nested(_), [AccessExpr::Dot(field), ..]) = (&**root, &mut access_chain[..])
        && let Expr::Identifier(name) = field
    {
        // DataFusion takes `(ST_Dump(g)).geom` only with the name in quotes.
        *field = Expr::value(Value::SingleQuotedString(name.value.to_lowercase()));
    }
    let Expr::Function(call) = expression else {
        return;
    };
    let (aggregate, is_unnest) = (
        Aggregate::hidden_by(name_of(call)),
        name_of(call).eq_ignore_ascii_case("unnest"),
    );
    match (only_argument(call), aggregate) {
        (Some(argument), Some(aggregate)) if !is_list(argument) => {
            call.name = Ident::new(aggregate.name()).into()
        }
        // The user has written the `unnest` that was just put in.
        (Some(inner @ Expr::Function(_)), _) if is_unnest && is_call(inner, "unnest") => {
            if let Expr::Function(unnest) = inner
                && only_argument(unnest).is_some_and(|dump| is_call(dump, "st_dump"))
            {
                *expression = inner.clone();
            }
        }
        _ => {}
    }
}

/// Lets the rows of a VALUES list mix geometries with NULLs, with text, and with other SRIDs.
pub fn normalize_values(values: &mut Values) {
    let may_be_spatial = |part: &Expr| match part {
        Expr::Function(call)
            if name_of(call)
                .get(..3)
                .is_some_and(|start| start.eq_ignore_ascii_case("st_")) =>
        {
            ControlFlow::Break(())
        }
        Expr::Cast { data_type, .. } if !matches!(spatial_type(data_type), Ok(None)) => {
            ControlFlow::Break(())
        }
        Expr::Subquery(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let may_be_spatial = |cell: &Expr| visit_expressions(cell, may_be_spatial).is_break();
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        let mut cells = values.rows.iter().filter_map(|row| row.content.get(column));
        let Some(first) = cells.find(|cell| may_be_spatial(cell)).cloned() else {
            continue;
        };
        for cell in values
            .rows
            .iter_mut()
            .filter_map(|row| row.content.get_mut(column))
        {
            if may_be_spatial(cell) {
                wrap(cell, Untag::NAME, None);
            } else if matches!(cell, Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)))
            {
                wrap(cell, Untag::NAME, Some(first.clone()));
            }
        }
    }
}
