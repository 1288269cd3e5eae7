//! The terms of an AND, each tried only on the rows that those before it have kept.

use std::fmt;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use itertools::Itertools;

use super::Formula;
use crate::lazy::{self, INLINE_BYTES, LazyBatch, LazyColumn, Picks, picked_bits, within};

/// While more than one row in so many passes, a quick term tests all the rows sooner than those are picked.
const DENSE_ROWS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) enum Term {
    /// An integral column lies between these, which count.
    Within {
        place: usize,
        name: String,
        least: i64,
        most: i64,
    },
    /// A column of text is one of these.
    Among {
        place: usize,
        name: String,
        texts: StringViewArray,
    },
    /// An OR of ANDs of the terms above, which are quick and cannot fail.
    Any(Vec<Condition>),
    Other(Formula),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition(pub Vec<Term>);

fn among(column: &LazyColumn, texts: &StringViewArray) -> BooleanBuffer {
    let (values, picks) = column.parts();
    let (values, rows) = (values.as_string_view(), column.len());
    let (views, picks) = (&values.views()[..], picks.map(|picks| &picks[..]));
    let matches = texts
        .iter()
        .flatten()
        .zip(texts.views())
        .map(|(text, &wanted)| {
            // The lower half of a view is the length and the first four bytes.
            let is_long_match =
                |row: usize| views[row] as u64 == wanted as u64 && values.value(row) == text;
            match (picks, text.len() <= INLINE_BYTES) {
                (None, true) => BooleanBuffer::collect_bool(rows, |row| views[row] == wanted),
                (Some(picks), true) => {
                    BooleanBuffer::collect_bool(rows, |row| views[picks[row] as usize] == wanted)
                }
                (_, false) => BooleanBuffer::collect_bool(rows, |row| {
                    is_long_match(picks.map_or(row, |picks| picks[row] as usize))
                }),
            }
        });
    matches
        .reduce(|all, one| &all | &one)
        .unwrap_or_else(|| BooleanBuffer::new_unset(rows))
}

impl Term {
    pub fn is_quick(&self) -> bool {
        !matches!(self, Self::Other(_))
    }

    pub(super) fn test(&self, batch: &mut LazyBatch) -> Result<BooleanBuffer> {
        let (passes, nulls) = match self {
            Self::Within {
                place, least, most, ..
            } => {
                let array = batch.digits(*place)?;
                (within(&array, *least, *most), array.nulls().cloned())
            }
            Self::Among { place, texts, .. } => (
                among(&batch.columns[*place], texts),
                batch.columns[*place].nulls(),
            ),
            Self::Any(choices) => {
                let mut any = BooleanBuffer::new_unset(batch.rows);
                for Condition(terms) in choices {
                    let all = terms
                        .iter()
                        .map(|term| term.test(batch))
                        .process_results(|tests| tests.reduce(|all, one| &all & &one))?;
                    any = all.map_or_else(|| BooleanBuffer::new_set(batch.rows), |all| &any | &all);
                }
                (any, None)
            }
            Self::Other(formula) => {
                let column = formula.evaluate(batch)?;
                let (values, picks) = column.parts();
                // A bare NULL is not of the type boolean.
                let passes = values.as_boolean_opt().map(|passes| {
                    picks.map_or_else(
                        || passes.values().clone(),
                        |picks| picked_bits(passes.values(), picks),
                    )
                });
                (
                    passes.unwrap_or_else(|| BooleanBuffer::new_unset(batch.rows)),
                    column.nulls(),
                )
            }
        };
        Ok(match nulls {
            Some(nulls) => &passes & nulls.inner(),
            None => passes,
        })
    }
}

impl Condition {
    /// The rows that pass, and their positions unless all do.
    pub fn apply(&self, mut batch: LazyBatch) -> Result<(LazyBatch, Option<Picks>)> {
        let (mut positions, mut terms) = (None::<Picks>, self.0.iter().peekable());
        while let Some(term) = terms.next().filter(|_| batch.rows > 0) {
            let mut passes = term.test(&mut batch)?;
            while let Some(term) = terms.next_if(|term| {
                term.is_quick() && passes.count_set_bits() * DENSE_ROWS > passes.len()
            }) {
                passes = &passes & &term.test(&mut batch)?;
            }
            if passes.count_set_bits() < batch.rows {
                let kept = Picks::from(lazy::positions(&passes));
                batch = batch.picked(&kept);
                positions = Some(match positions {
                    Some(before) => kept.iter().map(|&row| before[row as usize]).collect(),
                    None => kept,
                });
            }
        }
        Ok((batch, positions))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |term: &Term| match term {
            Term::Within {
                name,
                least: i64::MIN,
                most,
                ..
            } => format!("{name} in ..={most}"),
            Term::Within {
                name,
                least,
                most: i64::MAX,
                ..
            } => format!("{name} in {least}.."),
            Term::Within {
                name, least, most, ..
            } => format!("{name} in {least}..={most}"),
            Term::Among { name, texts, .. } => {
                format!("{name} in ({})", texts.iter().flatten().join(", "))
            }
            Term::Any(choices) => format!("({})", choices.iter().join(") or (")),
            Term::Other(formula) => formula.to_string(),
        };
        write!(f, "{}", self.0.iter().map(text).join(", "))
    }
}
