//! Runs a call: reads the baskets, and gives out the answer as it is asked for.

use std::sync::{Arc, OnceLock, Weak};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::exec::Call;
use crate::counted::{Counted, Rules};
use crate::error::reserve;
use crate::input::Gatherer;
use crate::output::Legend;
use crate::search::{Mine, Search};
use crate::sets::Itemsets;

/// For rules, the subtrees are searched in about this many runs.
const RUNS_OF_SUBTREES: usize = 256;

/// The baskets, ready to search.
pub(super) struct Prepared {
    mine: Arc<Mine>,
    legend: Legend,
    memory: MemoryReservation,
}

/// One partition's run of a call.
#[derive(Clone)]
pub(super) struct Job {
    pub call: Arc<Call>,
    pub schema: SchemaRef,
    pub context: Arc<TaskContext>,
    pub metrics: BaselineMetrics,
}

impl Job {
    fn memory(&self) -> MemoryReservation {
        MemoryConsumer::new("MiningExec").register(self.context.memory_pool())
    }

    pub async fn prepare(self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<Prepared>> {
        let (mut gatherer, memory) = (Gatherer::new(&self.call.mining.shape)?, self.memory());
        let mut batches = input.execute(0, self.context.clone())?;
        while let Some(batch) = batches.try_next().await? {
            let _timer = self.metrics.elapsed_compute().timer();
            gatherer.add(batch.columns())?;
            reserve(&memory, gatherer.bytes())?;
        }
        let _timer = self.metrics.elapsed_compute().timer();
        let (baskets, mut items) = gatherer.finish();
        let count = baskets.sets.len() as u32;
        let mine = Mine::new(
            baskets.sets.iter(),
            &baskets.counts,
            self.call.question.goal(count),
        );
        reserve(&memory, mine.bytes())?;
        let ranks: Vec<_> = (0..mine.items.len() as u32).collect();
        let legend = Legend::new(&items.values_of(&mine.items)?, &ranks, &mine.counts, count)?;
        Ok(Arc::new(Prepared {
            mine: Arc::new(mine),
            legend,
            memory,
        }))
    }

    pub fn answer(self, prepared: Arc<Prepared>) -> BoxStream<'static, Result<RecordBatch>> {
        let (mut held, metrics) = (
            Held {
                columns: Vec::new(),
                sweep_at: 0,
                memory: self.memory(),
            },
            self.metrics.clone(),
        );
        let batches = match self.call.question.min_confidence {
            Some(min_confidence) => self.rules(prepared, min_confidence),
            None => self.itemsets(prepared),
        };
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        batches
            .map(move |batch| Ok(held.add(batch?)?.record_output(&metrics)))
            .boxed()
    }

    fn batch(&self, rows: usize, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }

    /// One moment of a search, after which other tasks get their turn and a cancelled one ends.
    async fn advance(
        &self,
        search: &mut Search,
        into: &mut Itemsets,
        rows: usize,
        memory: &MemoryReservation,
    ) -> Result<bool> {
        let (timer, work) = (self.metrics.elapsed_compute().timer(), search.work);
        let has_more = search.advance(into, rows)?;
        timer.done();
        reserve(memory, search.bytes() + into.bytes())?;
        match search.work >> 21 == work >> 21 {
            true => tokio::task::consume_budget().await,
            false => tokio::task::yield_now().await,
        }
        Ok(has_more)
    }

    fn itemsets(self, prepared: Arc<Prepared>) -> BoxStream<'static, Result<RecordBatch>> {
        let search = Search::new(prepared.mine.clone(), self.call.columns.contains(&0));
        let first = Some((Box::new(search), self.memory(), self, prepared));
        let batches = stream::try_unfold(first, |state| async move {
            let Some((mut search, memory, job, prepared)) = state else {
                return Ok(None);
            };
            let (mut itemsets, rows) = (
                Itemsets::default(),
                job.context.session_config().batch_size(),
            );
            let mut has_more = true;
            // What was found goes out at once, so that a LIMIT need not wait for a full batch.
            while has_more && itemsets.len() == 0 {
                has_more = job
                    .advance(&mut search, &mut itemsets, rows, &memory)
                    .await?;
                reserve(&prepared.memory, prepared.mine.bytes())?;
            }
            let timer = job.metrics.elapsed_compute().timer();
            let batch = job.batch(
                itemsets.len(),
                prepared.legend.itemsets(itemsets, &job.call.columns)?,
            )?;
            timer.done();
            Ok(Some((
                batch,
                has_more.then_some((search, memory, job, prepared)),
            )))
        });
        batches.boxed()
    }

    /// A subset of an itemset is in the same subtree or in that of a commoner item. So subtrees are searched
    /// from the commonest, and each run of them gives its rules as soon as the earlier ones are counted.
    fn rules(
        self,
        prepared: Arc<Prepared>,
        min_confidence: f64,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (items, threads) = (prepared.mine.items.len(), self.call.threads);
        let (run_length, rows) = (
            items.div_ceil(RUNS_OF_SUBTREES).max(1),
            self.context.session_config().batch_size(),
        );
        let runs: Arc<[OnceLock<(Counted, MemoryReservation)>]> = (0..items.div_ceil(run_length))
            .map(|_| OnceLock::new())
            .collect();

        let (job, mine, counted) = (self.clone(), prepared.mine.clone(), runs.clone());
        let count_run = move |run: usize| {
            let subtrees = (run * run_length) as u32..items.min((run + 1) * run_length) as u32;
            let (job, mut search, runs) = (
                job.clone(),
                Search::of_subtrees(mine.clone(), subtrees),
                counted.clone(),
            );
            spawned(async move {
                let (mut itemsets, memory, mut has_more) =
                    (Itemsets::default(), job.memory(), true);
                while has_more {
                    let rows = itemsets.len() + rows;
                    has_more = job
                        .advance(&mut search, &mut itemsets, rows, &memory)
                        .await?;
                }
                let counted = Counted::new(itemsets);
                reserve(&memory, counted.bytes())?;
                let length = runs[run].get_or_init(|| (counted, memory)).0.itemsets.len();
                Ok(stream::iter((0..length).step_by(rows).map(move |start| {
                    Ok((run, start..length.min(start + rows)))
                })))
            })
        };
        let parts = stream::iter(0..runs.len())
            .map(count_run)
            .buffered(threads)
            .try_flatten();
        let rules_of_part = move |(run, part): (usize, std::ops::Range<usize>)| {
            let (job, prepared, runs) = (self.clone(), prepared.clone(), runs.clone());
            spawned(async move {
                let _timer = job.metrics.elapsed_compute().timer();
                let counted = |run: usize| &runs[run].get().expect("the runs come in order").0;
                let Itemsets { sets, counts, .. } = &counted(run).itemsets;
                let count_of =
                    |set: &[u32]| counted(*set.last()? as usize / run_length).count_of(set);
                let rules = Rules::of(
                    part.map(|place| (sets.get(place), counts[place])),
                    min_confidence,
                    count_of,
                );
                job.batch(
                    rules.consequents.len(),
                    prepared.legend.rules(rules, &job.call.columns)?,
                )
            })
        };
        parts.map_ok(rules_of_part).try_buffered(threads).boxed()
    }
}

/// Runs on any thread, and stops if it is dropped.
fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async {
        task.join_unwind()
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}

/// Counts the columns that were given out against the memory limit for as long as anything holds them. So an
/// answer of any size can stream, and one that is collected ends in an error before it fills the memory.
struct Held {
    columns: Vec<(Weak<dyn Array>, usize)>,
    sweep_at: usize,
    memory: MemoryReservation,
}

impl Held {
    fn add(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let before = self.columns.len();
        self.columns.extend(
            batch
                .columns()
                .iter()
                .map(|column| (Arc::downgrade(column), column.get_array_memory_size())),
        );
        let bytes = |columns: &[(_, usize)]| columns.iter().map(|(_, bytes)| bytes).sum::<usize>();
        if self.columns.len() >= self.sweep_at
            || self
                .memory
                .try_grow(bytes(&self.columns[before..]))
                .is_err()
        {
            self.columns.retain(|(column, _)| column.strong_count() > 0);
            self.sweep_at = 2 * self.columns.len();
            reserve(&self.memory, bytes(&self.columns))?;
        }
        Ok(batch)
    }
}
