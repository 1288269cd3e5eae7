//! Comparisons of rows, such as `(a, b) < (1, 2)`, as comparisons of their values. DataFusion would compare structs,
//! in which NULL is a value like any other, and takes no row before `IN (SELECT …)`.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectNamePart,
    Query, Select, SetExpr, TableAliasColumnDef, TableFactor, UnaryOperator, Value, VisitMut,
    VisitorMut,
};

use super::normalize::flow;
use crate::error::refuse;
use crate::{Error, Result};

/// Spelling out repeats some operands, which for subqueries inside each other would multiply.
const MOST_REPEATED_BYTES: usize = 4 << 20;
/// For a longer list, DataFusion's set of structs is quicker than trying each row.
const SHORT_LIST: usize = 64;

pub(super) fn is_row(expression: &Expr) -> bool {
    match expression {
        Expr::Function(call) => {
            matches!(&call.name.0[..], [ObjectNamePart::Identifier(name)] if name.value.eq_ignore_ascii_case("row"))
        }
        other => matches!(other, Expr::Tuple(_)),
    }
}

/// Comes after the names in the rows are settled, since some rows move into subqueries.
pub(super) fn spell_out(node: &mut impl VisitMut) -> Result<()> {
    let outcome = node.visit(&mut RowComparisons::default());
    outcome.break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct RowComparisons {
    repeated_bytes: usize,
    /// How many rows the walk is inside.
    depth: usize,
}

impl VisitorMut for RowComparisons {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut condition = select.selection.iter_mut();
        flow(condition.try_for_each(|condition| self.settle_condition(condition)))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        self.depth += usize::from(is_row(expression));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        self.depth -= usize::from(is_row(expression));
        flow(self.settle(expression))
    }
}

impl RowComparisons {
    /// A WHERE takes NULL as it does false, so an IN under only AND and OR needs no test for NULL.
    fn settle_condition(&mut self, condition: &mut Expr) -> Result<()> {
        use BinaryOperator::{And, Or};
        let mut parts = vec![condition];
        while let Some(part) = parts.pop() {
            match part {
                Expr::InSubquery {
                    expr,
                    subquery,
                    negated: false,
                } => {
                    if let Some(row) = values_of(expr) {
                        let width = row.len();
                        let is_match =
                            self.compare(&row, &BinaryOperator::Eq, &found_row(width))?;
                        *part = exists(subquery, width, is_match);
                    }
                }
                Expr::InList {
                    expr,
                    list,
                    negated: false,
                } if list.len() > SHORT_LIST => {
                    if let Some(row) = values_of(expr)
                        && let Some(structs) = list.iter().map(as_struct).collect()
                        && let Some(sought) = as_struct(expr)
                    {
                        self.repeat(expr, 1)?;
                        (**expr, *list) = (sought, structs);
                        let whole = std::mem::replace(part, Expr::value(Value::Null));
                        let known = row.into_iter().map(|value| Expr::IsNotNull(value.into()));
                        *part = joined(known.chain([whole]), And);
                    }
                }
                Expr::Nested(inner) => parts.push(inner),
                Expr::BinaryOp {
                    left,
                    op: And | Or,
                    right,
                } => parts.extend([&mut **left, &mut **right]),
                _ => {}
            }
        }
        Ok(())
    }

    fn settle(&mut self, expression: &mut Expr) -> Result<()> {
        use BinaryOperator::*;
        let (settled, is_negated) = match &*expression {
            Expr::BinaryOp {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq),
                right,
            } if let Some(left) = values_of(left)
                && let Some(right) = values_of(right) =>
            {
                (self.compare(&left, op, &right)?, false)
            }
            Expr::Between {
                expr,
                negated,
                low,
                high,
            } if let Some(row) = values_of(expr)
                && let (Some(low), Some(high)) = (values_of(low), values_of(high)) =>
            {
                self.repeat(expr, 1)?;
                let above = self.compare(&row, &GtEq, &low)?;
                (
                    binary(above, And, self.compare(&row, &LtEq, &high)?),
                    *negated,
                )
            }
            Expr::InList {
                expr,
                list,
                negated,
            } if let Some(row) = values_of(expr)
                && let Some(others) = list.iter().map(values_of).collect::<Option<Vec<_>>>()
                && !others.is_empty() =>
            {
                self.repeat(expr, others.len() - 1)?;
                let tests = others
                    .into_iter()
                    .map(|other| self.compare(&row, &Eq, &other));
                (tests.process_results(|tests| joined(tests, Or))?, *negated)
            }
            Expr::InSubquery {
                expr,
                subquery,
                negated,
            } if let Some(row) = values_of(expr) => {
                self.repeat(expression, 3)?;
                (self.among(row, subquery)?, *negated)
            }
            _ => return Ok(()),
        };
        *expression = match is_negated {
            true => Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: settled.into(),
            },
            false => settled,
        };
        Ok(())
    }

    /// True if a row is equal, and otherwise NULL if one might be. Only rows that have a NULL are tried in pairs.
    fn among(&mut self, row: Vec<Expr>, subquery: &Query) -> Result<Expr> {
        use BinaryOperator::{And, Eq, Or};
        let (width, found) = (row.len(), found_row(row.len()));
        let is_match = self.compare(&row, &Eq, &found)?;
        let is_null = |value: &Expr| Expr::IsNull(value.clone().into());
        let doubts = [&row, &found].map(|side| {
            let has_null = joined(side.iter().map(is_null), Or);
            exists(subquery, width, binary(has_null, And, is_null(&is_match)))
        });
        let doubt = binary(
            joined(doubts.into_iter(), Or),
            And,
            Expr::value(Value::Null),
        );
        Ok(binary(exists(subquery, width, is_match), Or, doubt))
    }

    /// A row inside one stays a struct, as in PostgreSQL. Halving keeps the tree shallow.
    fn compare(&mut self, left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Result<Expr> {
        use BinaryOperator::*;
        if left.len() != right.len() {
            refuse!(
                Syntax,
                "a row of {} values is compared with one of {}",
                left.len(),
                right.len()
            );
        } else if self.depth > 0 {
            refuse!(
                Unsupported,
                "comparisons of rows inside a row are not supported"
            );
        } else if let ([left], [right]) = (left, right) {
            return Ok(binary(left.clone(), op.clone(), right.clone()));
        }
        let [(left, left_rest), (right, right_rest)] =
            [left, right].map(|row| row.split_at(row.len() / 2));
        let rest = self.compare(left_rest, op, right_rest)?;
        if *op == NotEq {
            return Ok(binary(self.compare(left, op, right)?, Or, rest));
        }
        let by_rest = binary(self.compare(left, &Eq, right)?, And, rest);
        if *op == Eq {
            return Ok(by_rest);
        }
        (left.iter().chain(right)).try_for_each(|value| self.repeat(value, 1))?;
        let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
        Ok(binary(self.compare(left, &strict, right)?, Or, by_rest))
    }

    fn repeat(&mut self, operand: &Expr, times: usize) -> Result<()> {
        self.repeated_bytes += operand.to_string().len() * times;
        if self.repeated_bytes > MOST_REPEATED_BYTES {
            refuse!(
                TooComplex,
                "the comparisons of rows are too long; join a table of the rows instead"
            );
        }
        Ok(())
    }
}

/// Of `(a, b)` or `ROW(a, b)`.
fn values_of(row: &Expr) -> Option<Vec<Expr>> {
    let value = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    };
    let values = match row {
        Expr::Nested(inner) => return values_of(inner),
        Expr::Tuple(values) => values.clone(),
        Expr::Function(call)
            if let FunctionArguments::List(list) = &call.args
                && is_row(row) =>
        {
            list.args.iter().map(value).collect::<Option<_>>()?
        }
        _ => return None,
    };
    (!values.is_empty()).then_some(values)
}

/// `None` if the row has a parameter, which in a struct would not get the type of its column.
fn as_struct(row: &Expr) -> Option<Expr> {
    let is_parameter = |value: &Expr| matches!(value, Expr::Value(literal) if matches!(literal.value, Value::Placeholder(_)));
    Some(Expr::Struct {
        values: values_of(row).filter(|values| !values.iter().any(is_parameter))?,
        fields: Vec::new(),
    })
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: left.into(),
        op,
        right: right.into(),
    }
}

/// As a balanced tree, since there may be many.
fn joined(parts: impl Iterator<Item = Expr>, op: BinaryOperator) -> Expr {
    let whole = parts.tree_reduce(|left, right| binary(left, op.clone(), right));
    whole.expect("there is a part")
}

/// A name for a subquery's column, which hides none that the compared row has.
fn found_column(place: usize) -> Ident {
    Ident::with_quote('"', format!("compared value {place}"))
}

pub(super) fn found_row(width: usize) -> Vec<Expr> {
    (0..width).map(found_column).map(Expr::Identifier).collect()
}

/// A query of `rows`, whose columns are named as in [`found_row`]. `finish` gives it its other clauses.
pub(super) fn over_rows(
    rows: &Query,
    width: usize,
    finish: impl FnOnce(&mut Select),
) -> Box<Query> {
    let wrapper = r#"SELECT 1 FROM (SELECT 1) AS "compared rows""#;
    let (mut wrapper, _) = terrane_sql::parse_query(wrapper).expect("it is a query");
    if let SetExpr::Select(select) = &mut *wrapper.body
        && let TableFactor::Derived {
            subquery,
            alias: Some(alias),
            ..
        } = &mut select.from[0].relation
    {
        let named = (0..width).map(|place| TableAliasColumnDef {
            name: found_column(place),
            data_type: None,
        });
        (**subquery, alias.columns) = (rows.clone(), named.collect());
        finish(select);
    }
    wrapper
}

/// Whether the subquery has a row that meets the condition.
fn exists(rows: &Query, width: usize, condition: Expr) -> Expr {
    Expr::Exists {
        subquery: over_rows(rows, width, |select| select.selection = Some(condition)),
        negated: false,
    }
}
