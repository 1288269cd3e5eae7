//! What a worker does with a task, and what it keeps between tasks: its cache, its shards and its counts.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion_distributed::DistributedTaskContext;
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use terrane_store::{IoCounters, Location, WorkerStore};

use super::shards::{LEASE, Shards};
use crate::cluster::plan::input::Connections;
use crate::cluster::task::{Started, operators};
use crate::cluster::wire::Expressions;
use crate::cluster::wire::parcel::{Opened, Parcel};
use crate::error::refuse;
use crate::operators::Plan;
use crate::operators::plain::{Batches, Exec, Operation};
use crate::optimizer::Optimized;
use crate::plan::partitions_in_order;
use crate::session::{Outcome, Resources, run_errand};
use crate::workers::{Load, Report};
use crate::{Clock, DatabaseBuilder, Result, SystemClock};

/// The parts of a report that travel together.
const PARTS_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Counts {
    tasks: AtomicU64,
    finished: AtomicU64,
    rows_scanned: AtomicU64,
    pub bytes_asked: AtomicU64,
    pub bytes_sent: AtomicU64,
}

pub(in crate::cluster) struct Workshop {
    pub(super) state: SessionState,
    pub(super) shards: Shards,
    pub(super) counts: Counts,
    expressions: Expressions,
    store: WorkerStore,
    /// By home, so that connections to a bucket are used again.
    locations: Mutex<HashMap<String, Location>>,
    io: Arc<IoCounters>,
    chunk_bytes: usize,
    version: String,
    started_at: i64,
}

/// Counts a task as running.
pub(in crate::cluster) struct Running(Arc<Workshop>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.counts.finished.fetch_add(1, Relaxed);
    }
}

/// Each row is a part of a task's report, with the task's number.
pub(in crate::cluster) fn report_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("task", DataType::UInt32, true),
        Field::new("part", DataType::LargeBinary, true),
    ]))
}

impl Workshop {
    pub(super) fn new(resources: &DatabaseBuilder, version: String) -> Result<Self> {
        let Resources {
            state,
            options,
            chunk_bytes,
        } = resources.resources()?;
        Ok(Self {
            shards: Shards::new(state.config().target_partitions()),
            counts: Counts::default(),
            expressions: Expressions::new(&state),
            state,
            store: WorkerStore::new(options),
            locations: Mutex::default(),
            io: Arc::default(),
            chunk_bytes,
            version,
            started_at: SystemClock.now_micros(),
        })
    }

    /// Never ends.
    pub(super) async fn drop_forsaken_shards(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            self.shards.drop_forsaken();
        }
    }

    fn location(&self, home: &str) -> Result<Location> {
        if let Some(location) = self.locations.lock().get(home) {
            return Ok(location.clone());
        }
        let location = DatabaseBuilder::default().locate(home.as_ref())?;
        if matches!(location, Location::Folder(_)) && !Path::new(home).join("manifest").is_dir() {
            refuse!(
                MissingFile,
                "a worker has no database at {home}; all must see the folder under that one path"
            );
        }
        self.locations
            .lock()
            .insert(home.to_owned(), location.clone());
        Ok(location)
    }

    /// Makes a task's operators, given its connections to the stages that it reads. An errand that reports is done.
    pub async fn start(
        self: Arc<Self>,
        parcel: &Parcel,
        stages: Vec<(usize, Plan)>,
        context: Arc<TaskContext>,
        schema: SchemaRef,
    ) -> Result<Started> {
        self.counts.tasks.fetch_add(1, Relaxed);
        let (running, task) = (
            Running(self.clone()),
            DistributedTaskContext::from_ctx(&context).task_index,
        );
        let Opened {
            manner,
            plan,
            rows,
            errand,
        } = parcel.open(&self.expressions, |home, excerpt| {
            Ok(self.store.open(&self.location(home)?, excerpt, &self.io)?)
        })?;
        self.counts.rows_scanned.fetch_add(rows as u64, Relaxed);
        let mut state = self.state.clone();
        for (name, value) in &manner.settings {
            state.config_mut().options_mut().set(name, value)?;
        }
        state.mark_start_execution();
        let (plan, connections) = (
            Optimized {
                plan,
                has_own_operators: manner.has_own_operators,
            },
            Connections {
                stages,
                context,
                in_order: manner.in_order,
            },
        );
        let (mut plan, state) = operators(&plan, state, Some(connections)).await?;
        if let Some((errand, transaction, labels)) = errand {
            if manner.in_order && plan.output_partitioning().partition_count() > 1 {
                plan = Exec::plan(InOrder, vec![plan.clone()], plan.schema(), 1);
            }
            plan = match run_errand(errand, transaction, plan, &state, self.chunk_bytes).await? {
                Outcome::Rows(tiled) => Exec::plan(
                    Relabel(labels.into()),
                    vec![tiled.clone()],
                    tiled.schema(),
                    1,
                ),
                Outcome::Report(report) => reported(task, &report, schema)?,
            };
        }
        Ok(Started {
            plan,
            context: state.task_ctx(),
            in_order: manner.in_order,
            _running: Some(running),
        })
    }

    pub(super) fn load(&self) -> Load {
        let process = || {
            let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
            system.refresh_processes_specifics(
                ProcessesToUpdate::Some(&[id]),
                false,
                ProcessRefreshKind::nothing().with_cpu().with_memory(),
            );
            system
                .process(id)
                .map(|process| (process.accumulated_cpu_time(), process.memory()))
        };
        let ((cpu_ms, memory_bytes), counts) = (process().unwrap_or_default(), &self.counts);
        let (finished, tasks) = (counts.finished.load(Relaxed), counts.tasks.load(Relaxed));
        Load {
            version: self.version.clone(),
            started_at: self.started_at,
            threads: self.state.config().target_partitions() as u64,
            running: tasks.saturating_sub(finished),
            tasks,
            cpu_ms,
            memory_bytes,
            rows_scanned: counts.rows_scanned.load(Relaxed),
            bytes_read: self.io.bytes_read(),
            bytes_written: self.io.bytes_written(),
            bytes_asked: counts.bytes_asked.load(Relaxed),
            bytes_sent: counts.bytes_sent.load(Relaxed),
            subscriptions: self.shards.subscriptions(),
            objects: self.shards.objects.load(Relaxed),
            examined: self.shards.examined.load(Relaxed),
        }
    }
}

fn reported(task: usize, report: &Report, schema: SchemaRef) -> Result<Plan> {
    let batch = |parts: &[_]| {
        let (tasks, parts) = (
            UInt32Array::from_value(task as u32, parts.len()),
            LargeBinaryArray::from_iter_values(parts),
        );
        RecordBatch::try_new(schema.clone(), vec![Arc::new(tasks), Arc::new(parts)])
    };
    let batches = report.chunks(PARTS_AT_ONCE).map(batch).try_collect()?;
    Ok(MemorySourceConfig::try_new_exec(&[batches], schema, None)?)
}

impl crate::server::Owner for Workshop {
    fn count_bytes(&self, received: usize, sent: usize) {
        self.counts.bytes_asked.fetch_add(received as u64, Relaxed);
        self.counts.bytes_sent.fetch_add(sent as u64, Relaxed);
    }
}

/// Its input's partitions, one after another.
struct InOrder;

impl std::fmt::Display for InOrder {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("InOrderExec")
    }
}

impl Operation for InOrder {
    type Shared = ();

    fn run(
        exec: Exec<Self>,
        _: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        Ok(partitions_in_order(&exec.inputs[0], &context)?.boxed())
    }
}

/// Puts the label of each row's tile in the place of the tile, which is its last column.
struct Relabel(UInt32Array);

impl std::fmt::Display for Relabel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("RelabelExec")
    }
}

impl Operation for Relabel {
    type Shared = ();

    fn run(
        exec: Exec<Self>,
        _: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        let labelled = execute_stream(exec.inputs[0].clone(), context)?.map(move |batch| {
            let (schema, mut columns, _) = batch?.into_parts();
            let tiles = columns.last_mut().expect("it has the tiles");
            *tiles = take(&exec.operation.0, tiles.as_primitive::<UInt32Type>(), None)?;
            Ok(RecordBatch::try_new(schema, columns)?)
        });
        Ok(labelled.boxed())
    }
}
