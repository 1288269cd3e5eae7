//! Conditions, as our operators take them.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::Planner;
use super::formulas::place_of;
use crate::lazy::is_integral;
use crate::operators::{Condition, Term};

/// Past this many, DataFusion's hash set and its short cuts are quicker than trying each.
const MOST_CHOICES: usize = 6;

/// The column that a term compares with a whole number, and the least and the greatest value that pass.
pub(super) fn range_of(term: &Expr, schema: &DFSchema) -> Option<(usize, i64, i64)> {
    let Expr::BinaryExpr(comparison) = term else {
        return None;
    };
    let (place, value) = (
        place_of(&comparison.left, schema)?,
        comparison.right.as_literal()?,
    );
    let number = match *value {
        _ if value.data_type() != *schema.field(place).data_type() => return None,
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => number?.into(),
        ScalarValue::Int64(number) | ScalarValue::TimestampMicrosecond(number, _) => number?,
        ScalarValue::UInt64(number) => number?.try_into().ok()?,
        ScalarValue::Decimal128(number, ..) => number?.try_into().ok()?,
        _ => return None,
    };
    Some(match comparison.op {
        Operator::Eq => (place, number, number),
        Operator::Lt => (place, i64::MIN, number.checked_sub(1)?),
        Operator::LtEq => (place, i64::MIN, number),
        Operator::Gt => (place, number.checked_add(1)?, i64::MAX),
        Operator::GtEq => (place, number, i64::MAX),
        _ => return None,
    })
}

fn text_term(term: &Expr, logical: &DFSchema, physical: &Schema) -> Option<Term> {
    let (column, values) = match term {
        Expr::BinaryExpr(comparison) if comparison.op == Operator::Eq => {
            (&comparison.left, std::slice::from_ref(&*comparison.right))
        }
        Expr::InList(list) if !list.negated && list.list.len() <= MOST_CHOICES => {
            (&list.expr, &list.list[..])
        }
        _ => return None,
    };
    let place = place_of(column, logical)
        .filter(|&place| *physical.field(place).data_type() == DataType::Utf8View)?;
    let texts = values
        .iter()
        .map(|value| value.as_literal()?.try_as_str()?.map(Some))
        .collect::<Option<_>>()?;
    Some(Term::Among {
        place,
        name: logical.field(place).name().clone(),
        texts,
    })
}

/// The terms of an AND that have quick forms, with ranges first, and the others.
fn quick_terms<'e>(
    predicate: &'e Expr,
    logical: &DFSchema,
    physical: &Schema,
) -> (Vec<Term>, Vec<&'e Expr>) {
    let (mut ranges, mut quick, mut others) =
        (Vec::<(usize, i64, i64)>::new(), Vec::new(), Vec::new());
    for term in split_conjunction(predicate) {
        if let Some((place, least, most)) = range_of(term, logical)
            .filter(|&(place, ..)| is_integral(physical.field(place).data_type()))
        {
            match ranges.iter_mut().find(|range| range.0 == place) {
                Some(range) => *range = (place, range.1.max(least), range.2.min(most)),
                None => ranges.push((place, least, most)),
            }
        } else if let Some(term) =
            text_term(term, logical, physical).or_else(|| choice_term(term, logical, physical))
        {
            quick.push(term);
        } else {
            others.push(term);
        }
    }
    let ranges = ranges.into_iter().map(|(place, least, most)| Term::Within {
        place,
        name: logical.field(place).name().clone(),
        least,
        most,
    });
    (ranges.chain(quick).collect(), others)
}

fn choice_term(term: &Expr, logical: &DFSchema, physical: &Schema) -> Option<Term> {
    let choices = Some(split_binary(term, Operator::Or))
        .filter(|choices| (2..=MOST_CHOICES).contains(&choices.len()))?;
    let quick = |choice| {
        Some(quick_terms(choice, logical, physical))
            .filter(|(_, others)| others.is_empty())
            .map(|(terms, _)| Condition(terms))
    };
    choices
        .into_iter()
        .map(quick)
        .collect::<Option<_>>()
        .map(Term::Any)
}

impl Planner<'_> {
    /// The quick terms come first, since they cannot fail.
    pub(super) fn condition(
        &self,
        predicate: &Expr,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<Condition> {
        let (quick, others) = quick_terms(predicate, logical, physical);
        let others = others
            .into_iter()
            .map(|term| Ok(Term::Other(self.formula(term, logical, physical)?.0)));
        quick
            .into_iter()
            .map(Ok)
            .chain(others)
            .try_collect()
            .map(Condition)
    }
}
