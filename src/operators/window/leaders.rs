//! For `rank() <= n`, drops the rows that n others of their partition are already known to beat.

use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::StreamExt;
use itertools::Itertools;

use crate::lazy::{Integers, LazyBatch, LazyColumn, LazyStream};
use crate::operators::Formula;
use crate::operators::exec::{Operator, Run, coalesced};
use crate::operators::keys::Keys;

/// It lets more rows pass than the window will keep, so that it need hold none back.
pub(crate) struct Leaders {
    pub partition_by: Vec<Formula>,
    /// The first term of ORDER BY.
    pub key: Formula,
    pub options: SortOptions,
    pub count: usize,
}

/// One thread's best scores, for each partition.
struct Board {
    partitions: Keys,
    best: Vec<BinaryHeap<i64>>,
    scores: usize,
}

impl Leaders {
    /// Numbers that are less only for a row that comes earlier. `None` if the values have none.
    fn scores(&self, key: &LazyColumn) -> Result<Option<Vec<i64>>> {
        let integers = match key.data_type() {
            DataType::Float64 => {
                let ordered = |value: &f64| {
                    value.to_bits() as i64 ^ ((value.to_bits() as i64 >> 63) as u64 >> 1) as i64
                };
                let values = normalize_float_zero(&key.gathered()?)
                    .as_primitive::<Float64Type>()
                    .values()
                    .iter()
                    .map(ordered)
                    .collect();
                Some(Integers {
                    values,
                    nulls: key.nulls(),
                })
            }
            _ => key.narrowed(),
        };
        Ok(integers.map(|integers| {
            let (nulls, mut scores) = (integers.null_rows(), integers.values);
            if self.options.descending {
                scores.iter_mut().for_each(|score| *score = !*score);
            }
            nulls.into_iter().for_each(|row| {
                scores[row] = if self.options.nulls_first {
                    i64::MIN
                } else {
                    i64::MAX
                }
            });
            scores
        }))
    }

    fn thinned(&self, mut batch: LazyBatch, board: &mut Option<Board>) -> Result<LazyBatch> {
        let Some(scores) = self.scores(&self.key.evaluate(&mut batch)?)? else {
            return Ok(batch);
        };
        let keys = Formula::evaluate_all(&self.partition_by, &mut batch)?;
        let board = match board {
            Some(board) => board,
            None => board.insert(Board {
                partitions: Keys::new(&keys)?,
                best: Vec::new(),
                scores: 0,
            }),
        };
        let numbers = board.partitions.number(&keys)?;
        board.best.resize(board.partitions.len(), BinaryHeap::new());
        for (&number, &score) in numbers.iter().zip(&scores) {
            let best = &mut board.best[number as usize];
            if best.len() < self.count {
                best.push(score);
                board.scores += 1;
            } else if let Some(mut worst) = best.peek_mut().filter(|worst| score < **worst) {
                *worst = score;
            }
        }
        let may_lead = |&row: &u32| {
            board.best[numbers[row as usize] as usize]
                .peek()
                .is_some_and(|&worst| scores[row as usize] <= worst)
        };
        let rows = (0..batch.rows as u32).filter(may_lead).collect();
        Ok(batch.keeping(rows))
    }
}

impl Operator for Leaders {
    fn name(&self) -> &'static str {
        "LeadersExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![
            ("count", self.count.to_string()),
            ("partition_by", self.partition_by.iter().join(", ")),
            ("by", format!("{} {}", self.key, self.options)),
        ]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let (memory, mut board) = (
            MemoryConsumer::new(self.name()).register(run.context.memory_pool()),
            None,
        );
        let batches = coalesced(run.input(0)?).map(move |batch| {
            let batch = run.timed(|| self.thinned(batch?, &mut board))?;
            let bytes = |board: &Board| {
                board.partitions.bytes() + 64 * board.best.len() + 16 * board.scores
            };
            // Forgetting only lets more rows pass.
            if memory.try_resize(board.as_ref().map_or(0, bytes)).is_err() {
                board = None;
                memory.free();
            }
            Ok(batch)
        });
        Ok(batches.boxed())
    }
}
