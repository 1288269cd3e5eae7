//! Operators that do to changes just what they do to rows.

use arrow::compute::cast;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Node, Operator};
use crate::Result;
use crate::continuous::delta::{Delta, Expression};

/// With the number of its delta.
pub(in crate::continuous) struct Scan(pub usize);

impl Operator for Scan {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        Ok(std::mem::take(&mut tables[self.0]))
    }
}

/// Rows that are there from the first step on.
pub(in crate::continuous) struct Constant(pub Delta);

impl Operator for Constant {
    fn step(&mut self, _: &mut [Delta]) -> Result<Delta> {
        Ok(std::mem::take(&mut self.0))
    }
}

pub(in crate::continuous) struct Filter(pub Node, pub Expression);

impl Operator for Filter {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let input = self.0.step(tables)?;
        if input.is_empty() {
            Ok(input)
        } else {
            input.filter(&input.test(&self.1)?)
        }
    }
}

pub(in crate::continuous) struct Projection(pub Node, pub Vec<Expression>);

impl Operator for Projection {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let input = self.0.step(tables)?;
        if input.is_empty() {
            Ok(Delta::default())
        } else {
            Ok(Delta {
                columns: input.evaluate(&self.1)?,
                ..input
            })
        }
    }
}

/// `UNION ALL`, with its columns' types.
pub(in crate::continuous) struct Union(pub Vec<Node>, pub Vec<DataType>);

impl Operator for Union {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let parts = self.0.iter_mut().map(|input| {
            let part = input.step(tables)?;
            let columns = part
                .columns
                .iter()
                .zip(&self.1)
                .map(|(column, to)| cast(column, to))
                .try_collect()?;
            Result::<_>::Ok(Delta { columns, ..part })
        });
        Delta::concat(parts.try_collect()?)
    }
}
