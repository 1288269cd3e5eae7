//! The terms of an AND, each tried only on the rows that those before it have kept.

use std::fmt;

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use itertools::Itertools;

use super::Formula;
use crate::lazy::{self, LazyBatch, Picks, within};

#[derive(Clone, Debug)]
pub(crate) enum Term {
    /// An integral column lies between these, which count.
    Within {
        place: usize,
        name: String,
        least: i64,
        most: i64,
    },
    Other(Formula),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition(pub Vec<Term>);

impl Term {
    fn test(&self, batch: &mut LazyBatch) -> Result<BooleanBuffer> {
        let (passes, array) = match self {
            Self::Within {
                place, least, most, ..
            } => {
                let array = batch.array(*place)?;
                (within(&array, *least, *most), array)
            }
            Self::Other(formula) => {
                let array = formula.evaluate(batch)?.gathered()?;
                // A bare NULL is not of the type boolean.
                (
                    array.as_boolean_opt().map_or_else(
                        || BooleanBuffer::new_unset(array.len()),
                        |passes| passes.values().clone(),
                    ),
                    array,
                )
            }
        };
        Ok(match array.nulls() {
            Some(nulls) => &passes & nulls.inner(),
            None => passes,
        })
    }
}

impl Condition {
    /// The rows that pass, and their positions unless all do.
    pub fn apply(&self, mut batch: LazyBatch) -> Result<(LazyBatch, Option<Picks>)> {
        let mut positions = None::<Picks>;
        for term in &self.0 {
            if batch.rows == 0 {
                break;
            }
            let passes = term.test(&mut batch)?;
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
            Term::Other(formula) => formula.to_string(),
        };
        write!(f, "{}", self.0.iter().map(text).join(", "))
    }
}
