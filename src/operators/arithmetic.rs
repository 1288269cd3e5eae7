//! Sums, products and choices of integers and decimals, in 64 bits.
//!
//! Arrow spends 128 bits and a test for overflow on each decimal, and DataFusion's CASE copies the rows of each
//! branch. Here the largest value of a batch shows that nothing can overflow, and so every branch can be computed
//! for every row.

use arrow::buffer::{BooleanBuffer, NullBuffer};
use multiversion::multiversion;

use super::{Formula, Term};
use crate::lazy::{Integers, LazyBatch};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sign {
    Plus,
    Minus,
    Times,
}

/// A decimal is its digits, without the point.
#[derive(Clone, Debug)]
pub(crate) enum Arithmetic {
    Input(Formula),
    Constant(Option<i64>),
    /// With the greatest magnitude that its type holds.
    Binary(Box<[Self; 2]>, Sign, u64),
    /// A cast, to a type that holds this magnitude.
    Fitted(Box<Self>, u64),
    /// The first if the terms all hold, or else the second.
    Choice(Vec<Term>, Box<[Self; 2]>),
    /// The first that is not NULL.
    Either(Box<[Self; 2]>),
}

/// No value is of a greater magnitude.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn bound_of(values: &[i64]) -> u64 {
    values
        .iter()
        .fold(0, |all, value| all | value.unsigned_abs())
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
fn combine(values: &mut [i64], others: &[i64], sign: Sign) {
    let pairs = values.iter_mut().zip(others);
    match sign {
        Sign::Plus => pairs.for_each(|(a, b)| *a = a.wrapping_add(*b)),
        Sign::Minus => pairs.for_each(|(a, b)| *a = a.wrapping_sub(*b)),
        Sign::Times => pairs.for_each(|(a, b)| *a = a.wrapping_mul(*b)),
    }
}

fn chosen(
    rows: &BooleanBuffer,
    [(first, a), (mut second, b)]: [(Integers, u64); 2],
) -> (Integers, u64) {
    rows.set_indices()
        .for_each(|row| second.values[row] = first.values[row]);
    let valid = match (first.nulls, second.nulls) {
        (None, None) => None,
        (None, Some(second)) => Some(rows | second.inner()),
        (Some(first), None) => Some(&!rows | first.inner()),
        (Some(first), Some(second)) => Some(&(rows & first.inner()) | &(&!rows & second.inner())),
    };
    (
        Integers {
            values: second.values,
            nulls: valid
                .map(NullBuffer::new)
                .filter(|nulls| nulls.null_count() > 0),
        },
        a.max(b),
    )
}

impl Arithmetic {
    /// The values and a bound on them. `None` if a part fails or might not fit, perhaps only in a row that does not
    /// take its branch.
    pub(super) fn evaluate(&self, batch: &mut LazyBatch) -> Option<(Integers, u64)> {
        let both = |[first, second]: &[Self; 2], batch: &mut LazyBatch| {
            Some([first.evaluate(batch)?, second.evaluate(batch)?])
        };
        match self {
            Self::Input(formula) => {
                let integers = formula.evaluate(batch).ok()?.narrowed()?;
                let bound = bound_of(&integers.values);
                Some((integers, bound))
            }
            Self::Constant(value) => {
                let (nulls, value) = (
                    value.is_none().then(|| NullBuffer::new_null(batch.rows)),
                    value.unwrap_or(0),
                );
                Some((
                    Integers {
                        values: vec![value; batch.rows],
                        nulls,
                    },
                    value.unsigned_abs(),
                ))
            }
            Self::Binary(operands, sign, most) => {
                let [(mut first, a), (second, b)] = both(operands, batch)?;
                let bound = if matches!(sign, Sign::Times) {
                    a.checked_mul(b)
                } else {
                    a.checked_add(b)
                }
                .filter(|bound| bound <= most)?;
                combine(&mut first.values, &second.values, *sign);
                first.nulls = NullBuffer::union(first.nulls.as_ref(), second.nulls.as_ref());
                Some((first, bound))
            }
            Self::Fitted(operand, most) => {
                operand.evaluate(batch).filter(|(_, bound)| bound <= most)
            }
            Self::Choice(terms, branches) => {
                let rows = terms
                    .iter()
                    .map(|term| term.test(batch).ok())
                    .reduce(|all, one| Some(&all? & &one?))??;
                Some(chosen(&rows, both(branches, batch)?))
            }
            Self::Either(branches) => {
                let first = branches[0].evaluate(batch)?;
                match first.0.nulls.clone() {
                    Some(nulls) => Some(chosen(
                        &!nulls.inner(),
                        [branches[1].evaluate(batch)?, first],
                    )),
                    None => Some(first),
                }
            }
        }
    }
}
