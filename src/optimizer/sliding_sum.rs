//! `sum` and `avg` of floats over a sliding frame.
//!
//! DataFusion subtracts the rows that leave, which leaves their rounding behind: after a 1e20, every
//! later sum is wrong. This is a queue of two stacks, whose total only ever adds rows in the frame.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;

#[derive(Debug, Default)]
pub(super) struct SlidingFloats {
    average: bool,
    newer: Vec<f64>,
    newer_sum: f64,
    /// For each older value, the oldest last, the sum of it and the older values after it in time.
    older_sums: Vec<f64>,
}

impl SlidingFloats {
    pub fn new(average: bool) -> Self {
        Self {
            average,
            ..Self::default()
        }
    }
}

impl Accumulator for SlidingFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() - values[0].null_count() {
            if self.older_sums.is_empty() {
                let mut sum = 0.0;
                for value in self.newer.drain(..).rev() {
                    sum += value;
                    self.older_sums.push(sum);
                }
                self.newer_sum = 0.0;
            }
            self.older_sums.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.newer.len() + self.older_sums.len();
        let sum = self.older_sums.last().unwrap_or(&0.0) + self.newer_sum;
        let result = if self.average {
            sum / count as f64
        } else {
            sum
        };
        Ok(ScalarValue::Float64((count > 0).then_some(result)))
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.newer.capacity() + self.older_sums.capacity()) * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame is not computed in stages")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame is not computed in stages")
    }
}
