//! A subplan that a query has several times, computed once.

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};

use super::exec::{Awaited, Operator, Plan, Run, coalesced};
use crate::lazy::{LazyBatch, LazyStream, Settler};

type Rows = (Vec<LazyBatch>, Arc<MemoryReservation>);

/// One of its readers. The rows live as long as the statement.
#[derive(Clone)]
pub(crate) struct Shared {
    plan: Plan,
    number: usize,
    rows: Arc<OnceLock<Awaited<Rows>>>,
}

impl Shared {
    pub fn new(plan: Plan, number: usize) -> Self {
        Self {
            plan,
            number,
            rows: Arc::default(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

async fn compute(run: Run) -> Result<Rows> {
    let memory = Arc::new(MemoryConsumer::new("SharedExec").register(run.context.memory_pool()));
    let settler = Settler::default();
    let collect = |batches| {
        let (memory, settler) = (memory.clone(), settler.clone());
        let keep = move |batch: LazyBatch| {
            let (batch, bytes) = settler.settle(batch)?;
            memory.try_grow(bytes).map(|()| batch)
        };
        coalesced(batches)
            .and_then(move |batch| future::ready(keep(batch)))
            .try_collect::<Vec<_>>()
    };
    Ok((run.for_each_partition(0, collect).await?.concat(), memory))
}

impl Operator for Shared {
    fn name(&self) -> &'static str {
        "SharedExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("number", self.number.to_string())]
    }

    fn start(self: Arc<Self>, mut run: Run) -> Result<LazyStream> {
        // Only the first reader has the plan for an input, so that EXPLAIN shows it once.
        run.inputs = vec![self.plan.clone()];
        let (partition, partitions) = (run.partition, run.partitions);
        let own = move |rows: Arc<Rows>| {
            stream::iter(
                (partition..rows.0.len())
                    .step_by(partitions)
                    .map(move |place| Ok(rows.0[place].clone())),
            )
        };
        Ok(self
            .rows
            .get_or_init(|| Awaited::new(compute(run)))
            .clone()
            .get()
            .map_ok(own)
            .try_flatten_stream()
            .boxed())
    }
}
