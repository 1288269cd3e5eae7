//! Window functions, on rows in memory. It numbers the partitions instead of sorting by them, and divides them
//! among the threads. If the memory is refused, DataFusion's operators take over, since they can sort on disk.

mod functions;
mod leaders;
mod order;
mod sliding;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

pub(crate) use self::functions::{Frame, FrameEnd, WindowFunction};
pub(crate) use self::leaders::Leaders;
use self::order::Order;
pub(crate) use self::sliding::Reach;
use super::Formula;
use super::exec::{Awaited, Operator, OperatorExec, Plan, Run, coalesced};
use super::keys::Router;
use crate::lazy::{LazyBatch, LazyColumn, LazyStream, PerRun, Settler};

/// What a row needs while it is put in order, and for each function besides.
const ORDERING_BYTES: usize = 64;
const FUNCTION_BYTES: usize = 96;
const SPARE_SHARES: usize = 3;

pub(crate) struct WindowRules {
    pub partition_by: Vec<Formula>,
    pub order_by: Vec<Formula>,
    pub options: Vec<SortOptions>,
    pub arguments: Vec<Formula>,
    pub functions: Vec<WindowFunction>,
    /// The same functions, for DataFusion's operators.
    pub stock: Vec<Arc<dyn WindowExpr>>,
}

pub(crate) struct Window {
    rules: WindowRules,
    collected: PerRun<Awaited<Collected>>,
}

impl From<WindowRules> for Window {
    fn from(rules: WindowRules) -> Self {
        Self {
            rules,
            collected: PerRun::default(),
        }
    }
}

struct Collected {
    /// For each thread, its partitions' rows, with the keys as their first columns.
    routes: Vec<Mutex<Vec<LazyBatch>>>,
    /// What was left of the input when memory was refused.
    unread: Mutex<Vec<LazyStream>>,
    is_refused: AtomicBool,
    router: OnceLock<Router>,
    settler: Settler,
    memory: MemoryReservation,
}

impl Window {
    async fn collect(self: Arc<Self>, run: Run) -> Result<Collected> {
        let collected = Arc::new(Collected {
            routes: (0..run.partitions).map(|_| Mutex::default()).collect(),
            unread: Mutex::default(),
            is_refused: false.into(),
            router: OnceLock::new(),
            settler: Settler::default(),
            memory: MemoryConsumer::new("WindowExec")
                .with_can_spill(true)
                .register(run.context.memory_pool()),
        });
        let add = |batches| {
            let (window, collected, run) = (self.clone(), collected.clone(), run.clone());
            async move {
                let (mut batches, mut router) = (coalesced(batches), None);
                while let Some(batch) = batches.try_next().await? {
                    if !run.timed(|| window.keep(batch, &collected, &mut router))? {
                        collected.is_refused.store(true, Relaxed);
                        collected.unread.lock().push(batches);
                        break;
                    }
                }
                Ok(())
            }
        };
        run.for_each_partition(0, add).await?;
        Ok(Arc::into_inner(collected).expect("the readers have ended"))
    }

    /// Returns whether there was memory for the rows.
    fn keep(
        &self,
        mut batch: LazyBatch,
        collected: &Collected,
        router: &mut Option<Router>,
    ) -> Result<bool> {
        let mut keyed = Formula::evaluate_all(&self.rules.partition_by, &mut batch)?;
        // Text is copied for each row that is sorted by it, even if the rows share it.
        let order = Formula::evaluate_all(&self.rules.order_by, &mut batch)?.columns;
        let texts = order.iter().filter(|key| !key.data_type().is_primitive());
        let text_bytes = texts
            .map(|key| Ok(terrane_store::array_bytes(&key.gathered()?)))
            .sum::<Result<usize>>()?;
        keyed.columns.extend(batch.columns);
        let (keys, routes) = (self.rules.partition_by.len(), collected.routes.len());
        let parts = match router {
            _ if keys == 0 || routes == 1 => vec![(0, keyed)],
            Some(router) => router.split(&keyed)?,
            None => {
                let chosen = Router::new(&keyed, keys, routes)?;
                router
                    .insert(collected.router.get_or_init(|| chosen).clone())
                    .split(&keyed)?
            }
        };
        let mut bytes = text_bytes
            + batch.rows * (ORDERING_BYTES + FUNCTION_BYTES * self.rules.functions.len());
        for (route, part) in parts {
            let (part, own) = collected.settler.settle(part)?;
            // Twice, for the copy that joins the batches.
            bytes += 2 * own;
            collected.routes[route].lock().push(part);
        }
        Ok(collected.memory.try_grow(bytes).is_ok()
            && collected.memory.size() / ORDERING_BYTES < u32::MAX as usize / 4)
    }

    fn evaluate(&self, batches: Vec<LazyBatch>) -> Result<LazyBatch> {
        let (rules, mut batch) = (&self.rules, LazyBatch::concatenated(batches)?);
        let keys = LazyBatch {
            rows: batch.rows,
            columns: batch.columns.drain(..rules.partition_by.len()).collect(),
        };
        let order = Order::new(
            &keys,
            &Formula::evaluate_all(&rules.order_by, &mut batch)?,
            &rules.options,
        )?;
        let mut batch = batch.picked(&order.rows);
        let arguments: Vec<_> = Formula::evaluate_all(&rules.arguments, &mut batch)?
            .columns
            .iter()
            .map(LazyColumn::gathered)
            .try_collect()?;
        for function in &rules.functions {
            batch.columns.push(function.evaluate(&order, &arguments)?);
        }
        Ok(batch)
    }

    /// DataFusion's plan for all the rows, read and unread.
    fn on_disk(&self, collected: &Collected, schema: SchemaRef) -> Result<Plan> {
        let keys = self.rules.partition_by.len();
        let read = collected
            .routes
            .iter()
            .flat_map(|route| std::mem::take(&mut *route.lock()));
        let read = read
            .map(|mut batch| {
                Ok(LazyBatch {
                    rows: batch.rows,
                    columns: batch.columns.split_off(keys),
                })
            })
            .collect_vec();
        let rows = stream::iter(read).chain(stream::select_all(std::mem::take(
            &mut *collected.unread.lock(),
        )));
        collected.memory.free();

        let functions = self.rules.stock.clone();
        let partition_by = functions[0]
            .partition_by()
            .iter()
            .cloned()
            .map(PhysicalSortExpr::new_default);
        let mut plan = OperatorExec::plan(
            Resumed(Mutex::new(Some(rows.boxed()))),
            Vec::new(),
            schema,
            1,
        );
        if let Some(order) =
            LexOrdering::new(partition_by.chain(functions[0].order_by().iter().cloned()))
        {
            plan = Arc::new(SortExec::new(order, plan));
        }
        Ok(
            match functions
                .iter()
                .all(|function| function.uses_bounded_memory())
            {
                true => Arc::new(BoundedWindowAggExec::try_new(
                    functions,
                    plan,
                    InputOrderMode::Sorted,
                    false,
                )?),
                false => Arc::new(WindowAggExec::try_new(functions, plan, false)?),
            },
        )
    }
}

impl Operator for Window {
    fn name(&self) -> &'static str {
        "WindowExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![(
            "functions",
            self.rules
                .stock
                .iter()
                .map(|function| function.name())
                .join(", "),
        )]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let collected = self.collected.get(run.partitions, || {
            Awaited::new(self.clone().collect(run.clone()))
        });
        let batches = async_try_stream(|mut output| async move {
            let collected = collected.get().await?;
            if collected.is_refused.load(Relaxed) {
                if run.partition == 0 {
                    // Its merge needs room for every row's keys, which may be several times the rows. Idle consumers
                    // shrink its share of the pool.
                    let _spare = [(); SPARE_SHARES].map(|()| {
                        MemoryConsumer::new("spare")
                            .with_can_spill(true)
                            .register(run.context.memory_pool())
                    });
                    let mut batches = self
                        .on_disk(&collected, run.inputs[0].schema())?
                        .execute(0, run.context.clone())?;
                    drop(collected);
                    while let Some(batch) = batches.try_next().await? {
                        output.emit(batch.into()).await;
                    }
                }
                return Ok(());
            }
            let batches = std::mem::take(&mut *collected.routes[run.partition].lock());
            if !batches.is_empty() {
                for batch in run.timed(|| self.evaluate(batches))?.slices() {
                    output.emit(batch).await;
                }
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}

/// A stream that has been begun, as a plan.
struct Resumed(Mutex<Option<LazyStream>>);

impl Operator for Resumed {
    fn name(&self) -> &'static str {
        "ResumedExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn start(self: Arc<Self>, _: Run) -> Result<LazyStream> {
        Ok(self.0.lock().take().expect("its plan runs once"))
    }
}
