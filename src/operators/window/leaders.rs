//! For `rank() <= n`, drops the rows that n others of their partition are already known to beat.

use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::lazy::{Integers, LazyBatch, LazyColumn, LazyStream};
use crate::operators::Formula;
use crate::operators::exec::{Operator, Run, coalesced};
use crate::operators::keys::Keys;

/// Batches wait until so many have been scored. Where later rows are better, as with the newest first, each would
/// otherwise lead when it came.
const WAITING_BATCHES: usize = 16;

/// It lets more rows pass than the window will keep, so that it need hold few back.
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
    /// Each with its rows' partitions and scores.
    waiting: Vec<(LazyBatch, Vec<u32>, Vec<i64>)>,
}

impl Board {
    fn bytes(&self) -> usize {
        self.partitions.bytes() + 64 * self.best.len() + 16 * self.scores
    }

    /// Takes the waiting rows that may lead.
    fn release(&mut self) -> Vec<LazyBatch> {
        let last = |best: &BinaryHeap<i64>| best.peek().copied();
        let thinned = self.waiting.drain(..).map(|(batch, numbers, scores)| {
            let may_lead = |&row: &u32| {
                Some(scores[row as usize]) <= last(&self.best[numbers[row as usize] as usize])
            };
            let rows = (0..batch.rows as u32).filter(may_lead).collect();
            batch.keeping(rows)
        });
        thinned.collect()
    }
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

    /// Puts the batch on the board, or gives it back if it has no scores.
    fn enter(&self, mut batch: LazyBatch, board: &mut Option<Board>) -> Result<Option<LazyBatch>> {
        let Some(scores) = self.scores(&self.key.evaluate(&mut batch)?)? else {
            return Ok(Some(batch));
        };
        let keys = Formula::evaluate_all(&self.partition_by, &mut batch)?;
        let board = match board {
            Some(board) => board,
            None => board.insert(Board {
                partitions: Keys::new(&keys)?,
                best: Vec::new(),
                scores: 0,
                waiting: Vec::new(),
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
        board.waiting.push((batch, numbers, scores));
        Ok(None)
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
        let memory = MemoryConsumer::new(self.name()).register(run.context.memory_pool());
        let (mut batches, mut board) = (coalesced(run.input(0)?), None);
        let batches = async_try_stream(|mut output| async move {
            while let Some(batch) = batches.try_next().await? {
                let mut passing = Vec::from_iter(run.timed(|| self.enter(batch, &mut board))?);
                let fits = memory
                    .try_resize(board.as_ref().map_or(0, Board::bytes))
                    .is_ok();
                let is_due = |board: &&mut Board| !fits || board.waiting.len() == WAITING_BATCHES;
                if let Some(board) = board.as_mut().filter(is_due) {
                    passing.extend(run.timed(|| board.release()));
                }
                // Forgetting only lets more rows pass.
                if !fits {
                    board = None;
                    memory.free();
                }
                for batch in passing {
                    output.emit(batch).await;
                }
            }
            for batch in board.as_mut().map(Board::release).unwrap_or_default() {
                output.emit(batch).await;
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}
