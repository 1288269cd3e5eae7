//! Aggregates of all the rows, with no GROUP BY.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::filter;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Accumulator;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::exec::{Operator, Run, coalesced};
use super::{Call, Formula};
use crate::lazy::{LazyBatch, LazyColumn, LazyStream};

pub(crate) struct Total {
    /// What the calls read.
    pub formulas: Vec<Formula>,
    pub calls: Vec<Call>,
}

struct Running {
    accumulators: Vec<Box<dyn Accumulator>>,
    memory: MemoryReservation,
}

impl Running {
    fn account(&self) -> Result<()> {
        self.memory.try_resize(
            self.accumulators
                .iter()
                .map(|accumulator| accumulator.size())
                .sum(),
        )
    }
}

impl Total {
    fn add(&self, mut batch: LazyBatch, running: &mut Running) -> Result<()> {
        let columns: Vec<_> = Formula::evaluate_all(&self.formulas, &mut batch)?
            .columns
            .iter()
            .map(LazyColumn::gathered)
            .try_collect()?;
        for (call, accumulator) in self.calls.iter().zip(&mut running.accumulators) {
            let passing = |values: &ArrayRef| {
                call.filter.map_or(Ok(values.clone()), |place| {
                    filter(values, columns[place].as_boolean())
                })
            };
            accumulator.update_batch(
                &call
                    .arguments
                    .iter()
                    .map(|&place| passing(&columns[place]))
                    .collect::<Result<Vec<_>, _>>()?,
            )?;
        }
        running.account()
    }

    async fn of_partition(self: Arc<Self>, batches: LazyStream, run: Run) -> Result<Running> {
        let mut running = Running {
            accumulators: self
                .calls
                .iter()
                .map(|call| call.function.create_accumulator())
                .try_collect()?,
            memory: MemoryConsumer::new(self.name()).register(run.context.memory_pool()),
        };
        let mut batches = coalesced(batches);
        while let Some(batch) = batches.try_next().await? {
            run.timed(|| self.add(batch, &mut running))?;
        }
        Ok(running)
    }

    async fn compute(self: Arc<Self>, run: Run) -> Result<LazyBatch> {
        let mut parts = run
            .for_each_partition(0, |batches| self.clone().of_partition(batches, run.clone()))
            .await?;
        let mut whole = parts.pop().expect("a plan has a partition");
        for mut part in parts {
            for (whole, part) in whole.accumulators.iter_mut().zip(&mut part.accumulators) {
                whole.merge_batch(
                    &part
                        .state()?
                        .iter()
                        .map(|state| state.to_array())
                        .collect::<Result<Vec<_>>>()?,
                )?;
            }
            drop(part);
            whole.account()?;
        }
        let totals: Vec<_> = whole
            .accumulators
            .iter_mut()
            .map(|accumulator| accumulator.evaluate()?.to_array())
            .try_collect()?;
        Ok(LazyBatch::of(1, totals))
    }
}

impl Operator for Total {
    fn name(&self) -> &'static str {
        "TotalExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![(
            "aggregates",
            self.calls
                .iter()
                .map(|call| call.function.name())
                .join(", "),
        )]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        Ok(stream::once(self.compute(run)).boxed())
    }
}
