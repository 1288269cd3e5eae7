//! Numbers for the values of a column, from 0 in the order that they first appear.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

pub(crate) struct Dictionary {
    numbers: Box<dyn GroupValues>,
    /// The values in the order of their numbers, in pieces.
    values: Vec<ArrayRef>,
    value_bytes: usize,
}

impl Dictionary {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![Field::new("", data_type.clone(), true)]));
        Ok(Self {
            numbers: new_group_values(schema, &GroupOrdering::None)?,
            values: vec![new_empty_array(data_type)],
            value_bytes: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// NULL gets a number too.
    pub fn number(&mut self, column: &ArrayRef) -> Result<Vec<usize>> {
        let (column, mut numbers, known) = (
            cast(column, self.values[0].data_type())?,
            Vec::new(),
            self.len(),
        );
        self.numbers
            .intern(std::slice::from_ref(&column), &mut numbers)?;
        if known < self.len() {
            let mut rows = vec![0; self.len() - known];
            for (&number, row) in numbers
                .iter()
                .zip(0..)
                .filter(|&(&number, _)| number >= known)
            {
                rows[number - known] = row;
            }
            let new = take(&column, &UInt32Array::from(rows), None)?;
            self.value_bytes += new.to_data().get_slice_memory_size()?;
            self.values.push(new);
        }
        Ok(numbers)
    }

    pub fn values_of(&mut self, numbers: &[u32]) -> Result<ArrayRef> {
        if self.values.len() > 1 {
            self.values = vec![concat(
                &self.values.iter().map(AsRef::as_ref).collect_vec(),
            )?];
        }
        Ok(take(
            &self.values[0],
            &UInt32Array::from(numbers.to_vec()),
            None,
        )?)
    }

    pub fn bytes(&self) -> usize {
        self.numbers.size() + self.value_bytes
    }
}
