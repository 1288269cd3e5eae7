//! Gives each task of a stage its rows, and joins the stages with datafusion-distributed's network operators.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use bytes::Bytes;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion_distributed::{
    BroadcastExec, DistributedExt, DistributedLeafExec, NetworkBoundary, NetworkBroadcastExec,
    NetworkCoalesceExec, NetworkShuffleExec, RouteTasksEvent, RouteTasksEventResponse,
};
use itertools::Itertools;
use prost::Message;
use terrane_store::{ColumnId, RowGroup, Table};
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::members::Crew;
use super::plan::input::Input;
use super::plan::{Route, Stage, is_divided};
use super::task::{Codec, Task};
use super::wire::link::MOST_REQUEST_BYTES;
use super::wire::parcel::{Draft, Manner};
use crate::error::refuse;
use crate::operators::Plan;
use crate::operators::plain::Exec;
use crate::table::TableRead;
use crate::workers::Errand;
use crate::{Error, Result};

/// More streams than this between two workers only make their batches smaller.
const MOST_PARTITIONS: usize = 16;

/// What a stage's tasks do with their rows.
pub(super) struct Chore<'a> {
    pub errand: &'a Errand,
    /// If it goes through the stored segments of its table, the columns that it reads.
    pub columns: Option<&'a [ColumnId]>,
    /// If it gives rows with tiles, how many tiles there are.
    pub tiles: Option<usize>,
}

pub(super) struct Builder<'a> {
    coordinator: &'a Coordinator,
    crew: &'a Crew,
    state: &'a SessionState,
    manner: Manner,
    stages: &'a [Stage],
    /// By the numbers of their stages.
    pub chores: Vec<(usize, Chore<'a>)>,
    /// What the workers read, which the query log is to be told.
    pub reads: Vec<TableRead>,
    query: Uuid,
    built: usize,
}

/// The task that a segment belongs to, and stays with while the workers do.
fn task_of(crew: &Crew, table: &Table, place: usize) -> usize {
    let segment = &table.segments()[place];
    match (segment.tile(), &table.definition().tiling) {
        (Some(tile), Some(tiling)) => crew.task_of_tile(tile as usize, tiling.cuts.len()),
        _ => crew.task_of_segment(table.id() as usize + segment.id() as usize),
    }
}

impl<'a> Builder<'a> {
    pub fn new(
        coordinator: &'a Coordinator,
        crew: &'a Crew,
        state: &'a SessionState,
        manner: Manner,
        stages: &'a [Stage],
    ) -> Self {
        Self {
            coordinator,
            crew,
            state,
            manner,
            stages,
            chores: Vec::new(),
            reads: Vec::new(),
            query: Uuid::new_v4(),
            built: 0,
        }
    }

    /// What the network operators run with.
    pub fn context(&self, collects_metrics: bool) -> Result<Arc<TaskContext>> {
        let (urls, first) = (self.crew.urls.clone(), self.query.as_u64_pair().0 as usize);
        let route = move |stage: RouteTasksEvent| {
            let urls = if stage.task_count == urls.len() {
                urls.clone()
            } else {
                vec![urls[first % urls.len()].clone()]
            };
            Some(Ok(RouteTasksEventResponse::new(urls)))
        };
        let config = (self.state.config().clone())
            .with_distributed_channel_resolver(self.coordinator.members.links.clone())
            .with_distributed_user_codec(Codec)
            .with_distributed_route_tasks_handler(route)
            .with_distributed_metrics_collection(collects_metrics)?;
        Ok(Arc::new(
            TaskContext::default()
                .with_session_config(config)
                .with_runtime(self.state.runtime_env().clone()),
        ))
    }

    fn partitions(&self) -> usize {
        self.crew.threads.min(MOST_PARTITIONS)
    }

    /// The operator through which so many tasks read a stage.
    pub fn network(&mut self, number: usize, readers: usize) -> Result<Plan> {
        let stage = &self.stages[number];
        let tasks = if stage.is_divided { self.crew.len() } else { 1 };
        let (parcels, stages) = (self.parcels(number, tasks)?, Input::stages_in(&stage.plan)?);
        let mut inputs =
            vec![Arc::new(DistributedLeafExec::try_new(parcels[0].clone(), parcels)?) as Plan];
        for &input in &stages {
            inputs.push(self.network(input, tasks)?);
        }
        let has_one_stream = self.manner.in_order || self.chore(number).is_some();
        let task = Exec::plan(
            Task { number, stages },
            inputs,
            stage.schema.clone(),
            if has_one_stream { 1 } else { self.partitions() },
        );
        let boundary: Box<dyn NetworkBoundary> = match &stage.route {
            Route::Whole if readers == 1 => Box::new(NetworkCoalesceExec::try_new(task, tasks, 1)?),
            Route::Whole => Box::new(NetworkBroadcastExec::try_new(
                Arc::new(BroadcastExec::new(task, 1)),
                tasks,
            )?),
            Route::Shuffle(keys) => {
                let keys = keys.iter().map(|&place| {
                    Arc::new(Column::new(stage.schema.field(place).name(), place)) as _
                });
                let hashed = RepartitionExec::try_new(
                    task,
                    Partitioning::Hash(keys.collect(), self.partitions()),
                )?;
                Box::new(NetworkShuffleExec::try_new(Arc::new(hashed), tasks)?)
            }
        };
        // Its own planner would number the stages, but would also keep a lone worker's on the coordinator.
        let mut numbered = boundary.input_stage().clone();
        self.built += 1;
        if let datafusion_distributed::Stage::Local(local) = &mut numbered {
            (local.query_id, local.num) = (self.query, self.built);
        }
        Ok(boundary.with_input_stage(numbered)?)
    }

    fn chore(&self, number: usize) -> Option<&Chore<'a>> {
        Some(&self.chores.iter().find(|(stage, _)| *stage == number)?.1)
    }

    fn parcels(&mut self, number: usize, tasks: usize) -> Result<Vec<Plan>> {
        let (stage, chore) = (&self.stages[number], self.chore(number));
        let labels = chore
            .and_then(|chore| chore.tiles)
            .map_or(Ok(Vec::new()), |tiles| self.labels(tiles))?;
        let (draft, scans) = Draft::new(
            &self.manner,
            &stage.plan,
            chore.map(|chore| (chore.errand, labels)),
            &self.coordinator.expressions,
        )?;
        let (mut shares, mut reads) = (vec![Vec::new(); tasks], Vec::new());
        for scan in scans {
            let read =
                TableRead::of(&scan, self.state)?.expect("other scans stay with the coordinator");
            let share = |row_groups: &[RowGroup]| {
                read.share(row_groups)
                    .map(|(share, excerpt)| (Arc::new(share), Bytes::from(excerpt)))
            };
            if is_divided(&scan) {
                for (own, row_groups) in shares.iter_mut().zip(self.divide(&read)) {
                    own.push(share(&row_groups)?);
                }
            } else {
                let whole = share(&read.row_groups)?;
                shares.iter_mut().for_each(|own| own.push(whole.clone()));
            }
            reads.push(read);
        }
        let parcel = |(task, shares)| {
            let table = chore.map(
                |Chore {
                     errand, columns, ..
                 }| {
                    let table = errand.table.table();
                    let is_own = |&place: &usize| {
                        columns.is_some()
                            && table.segments()[place].is_stored()
                            && task_of(self.crew, table, place) == task
                    };
                    errand.table.excerpt(
                        columns.unwrap_or_default(),
                        &(0..table.segments().len()).filter(is_own).collect_vec(),
                    )
                },
            );
            let parcel = draft
                .clone()
                .finish(shares, table.transpose()?.map(Bytes::from))?;
            if parcel.encoded_len() > MOST_REQUEST_BYTES - (1 << 20) {
                refuse!(
                    TooComplex,
                    "a worker's task, with the unflushed rows that it reads, is over {MOST_REQUEST_BYTES} bytes; run OPTIMIZE first"
                );
            }
            Ok::<_, Error>(parcel.into_plan())
        };
        let parcels = shares.into_iter().enumerate().map(parcel).try_collect()?;
        self.reads.extend(reads);
        Ok(parcels)
    }

    /// The row groups of each task. Rows that are to stay in order are cut into runs of segments.
    fn divide(&self, read: &TableRead) -> Vec<Vec<RowGroup>> {
        let rows = |row_groups: &[RowGroup]| {
            row_groups
                .iter()
                .map(|group| group.undeleted_rows)
                .sum::<usize>()
        };
        let (mut shares, total, mut before) =
            (vec![Vec::new(); self.crew.len()], rows(&read.row_groups), 0);
        for segment in read.row_groups.chunk_by(|a, b| a.segment == b.segment) {
            let task = match self.manner.in_order {
                true => (before + rows(segment) / 2) * shares.len() / total,
                false => task_of(self.crew, read.reader().table(), segment[0].segment),
            };
            before += rows(segment);
            shares[task].extend(segment);
        }
        shares
    }

    /// A shuffle goes only by hash, so each tile gets a number whose hash leads to its worker.
    fn labels(&self, tiles: usize) -> Result<Vec<u32>> {
        let hash = Partitioning::Hash(
            vec![Arc::new(Column::new("label", 0))],
            self.partitions() * self.crew.len(),
        );
        let (mut partitioner, mut by_task) = (
            BatchPartitioner::try_new(hash, Time::new(), 0, 1)?,
            vec![None; self.crew.len()],
        );
        let mut numbers = 0..;
        while by_task.contains(&None) {
            let tried = UInt32Array::from_iter_values(numbers.by_ref().take(1024).collect_vec());
            partitioner.partition(
                RecordBatch::try_from_iter([("label", Arc::new(tried) as _)])?,
                |partition, labels| {
                    by_task[partition / self.partitions()] =
                        Some(labels.column(0).as_primitive::<UInt32Type>().value(0));
                    Ok(())
                },
            )?;
        }
        // One more tile has the rows with no place.
        Ok((0..=tiles)
            .filter_map(|tile| by_task[self.crew.task_of_tile(tile, tiles)])
            .collect())
    }
}
