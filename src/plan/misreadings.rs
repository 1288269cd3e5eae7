//! SQL that DataFusion would run with another meaning than PostgreSQL's, or with a clause dropped.
//! Each form is put another way or refused.

use sqlparser::ast::{
    BinaryOperator, Expr, Fetch, FunctionArg, FunctionArgExpr, FunctionArguments, LimitClause,
    Query, SelectItem, Value,
};

use super::row_values::{found_row, over_rows};
use crate::Result;
use crate::error::refuse;

pub(super) fn settle_query(query: &mut Query) -> Result<()> {
    if !query.locks.is_empty() {
        refuse!(
            Unsupported,
            "FOR UPDATE and FOR SHARE are not supported; update the row to claim it"
        );
    }
    let is_plain = |fetch: &mut Fetch| !fetch.with_ties && !fetch.percent;
    let unlimited = || LimitClause::LimitOffset {
        limit: None,
        offset: None,
        limit_by: Vec::new(),
    };
    if let Some(fetch) = query.fetch.take_if(is_plain) {
        let LimitClause::LimitOffset {
            limit: limit @ None,
            ..
        } = query.limit_clause.get_or_insert_with(unlimited)
        else {
            refuse!(Syntax, "a query has either LIMIT or FETCH");
        };
        *limit = fetch
            .quantity
            .or(Some(Expr::value(Value::Number("1".to_owned(), false))));
    }
    Ok(())
}

pub(super) fn settle_expression(expression: &mut Expr) -> Result<()> {
    match expression {
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
            if let Expr::Subquery(query) = &mut **right {
                hide_tables(query);
            }
        }
        // The parser gives it the precedence of an exclusive or.
        Expr::BinaryOp {
            op: BinaryOperator::BitwiseXor,
            ..
        } => {
            refuse!(
                Unsupported,
                "the operator ^ is not supported; use power(a, b)"
            )
        }
        Expr::BinaryOp { .. } => concatenate_last(expression),
        Expr::SimilarTo { .. } => {
            refuse!(Unsupported, "SIMILAR TO is not supported; use LIKE or ~")
        }
        Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("to_char") => {
            if let FunctionArguments::List(list) = &call.args
                && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(format)))) =
                    list.args.get(1)
                && matches!(&format.value, Value::SingleQuotedString(text) if text.contains(char::is_uppercase) && !text.contains('%'))
            {
                refuse!(
                    Unsupported,
                    "to_char takes a format such as '%Y-%m-%d %H:%M', not {format}"
                );
            }
        }
        _ => {}
    }
    Ok(())
}

/// The parser binds `||` as tightly as `*`, and PostgreSQL after all arithmetic. The operands are settled already.
fn concatenate_last(expression: &mut Expr) {
    use BinaryOperator::*;
    let Expr::BinaryOp {
        left,
        op: op @ (Plus | Minus | Multiply | Divide | Modulo),
        right,
    } = expression
    else {
        return;
    };
    let taken =
        |part: &mut Box<Expr>| Box::new(std::mem::replace(&mut **part, Expr::value(Value::Null)));
    let arithmetic = |left, right| {
        let mut inner = Expr::BinaryOp {
            left,
            op: op.clone(),
            right,
        };
        concatenate_last(&mut inner);
        Box::new(inner)
    };
    let (left, right) = if let Expr::BinaryOp {
        left: first,
        op: StringConcat,
        right: second,
    } = &mut **left
    {
        (taken(first), arithmetic(taken(second), taken(right)))
    } else if let Expr::BinaryOp {
        left: second,
        op: StringConcat,
        right: third,
    } = &mut **right
    {
        (arithmetic(taken(left), taken(second)), taken(third))
    } else {
        return;
    };
    *expression = Expr::BinaryOp {
        left,
        op: StringConcat,
        right,
    };
}

/// In `id >= ALL (SELECT id FROM t)` within a query on `t`, DataFusion would take both for the inner `id`.
fn hide_tables(query: &mut Box<Query>) {
    *query = over_rows(query, 1, |select| {
        select.projection = found_row(1)
            .into_iter()
            .map(SelectItem::UnnamedExpr)
            .collect();
    });
}
