//! What a database with workers does when it is asked for them.

use std::sync::{Arc, mpsc};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::collect;
use datafusion_distributed::DistributedExec;
use terrane_spatial::standing;
use terrane_store::Background;
use tokio::runtime::Handle;

use super::couriers::Couriers;
use super::members::{Crew, Members};
use super::plan::input::Input;
use super::plan::{self, Place, Route, Stage};
use super::stages::{Builder, Chore};
use super::wire::link::MOST_REQUEST_BYTES;
use super::wire::parcel::Manner;
use super::wire::{Expressions, errors};
use super::worker::report_schema;
use super::{Cluster, explain, query};
use crate::operators::Plan;
use crate::optimizer::Switches;
use crate::session::settings;
use crate::workers::{Errand, Job, Query, Report, WorkerRow, Workers};
use crate::{ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Coordinator {
    pub members: Arc<Members>,
    pub expressions: Arc<Expressions>,
    home: String,
    defaults: Arc<ConfigOptions>,
    runtime: Handle,
    /// Has the connections, so that they are answered however busy the application is, and while a commit waits.
    _thread: Arc<Background>,
}

impl std::fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Coordinator")
    }
}

impl Coordinator {
    pub async fn connect(cluster: &Cluster, home: &str, state: &SessionState) -> Result<Self> {
        let (sender, handle) = mpsc::channel();
        let thread = Background::spawn("terrane-workers", async move |stop| {
            let _ = sender.send(Handle::current());
            let _ = stop.await;
        })?;
        let runtime = handle
            .recv()
            .map_err(|_| ErrorKind::Internal.because("the workers' thread did not start"))?;
        let members = Arc::new(Members::new(cluster, runtime.clone())?);
        members.meet().await?;
        runtime.spawn(members.clone().keep_asking());
        Ok(Self {
            members,
            expressions: Arc::new(Expressions::new(state)),
            home: home.to_owned(),
            defaults: state.config_options().clone(),
            runtime,
            _thread: Arc::new(thread),
        })
    }

    pub fn manner(&self, state: &SessionState, query: Option<&Query>) -> Manner {
        Manner {
            home: self.home.clone(),
            settings: settings::changed(state.config_options(), &self.defaults),
            has_own_operators: query.is_some_and(|query| query.optimized.has_own_operators),
            in_order: query.is_some_and(|query| query.in_order),
        }
    }

    fn can_carry(&self, errand: &Errand) -> bool {
        errand
            .expressions
            .iter()
            .all(|expression| self.expressions.can_carry(expression))
            && errand
                .batches
                .iter()
                .map(terrane_store::batch_bytes)
                .sum::<usize>()
                < MOST_REQUEST_BYTES / 2
    }

    /// The stages of a query, and last one that leaves its rows divided, if they are.
    async fn divided(&self, query: &Query, crew: &Crew) -> Result<Option<Vec<Stage>>> {
        let cut = plan::cut(
            &query.optimized.plan,
            query,
            &self.expressions,
            crew.len(),
            false,
        )
        .await?;
        Ok(cut
            .filter(|cut| cut.last.place == Place::Divided)
            .map(|cut| [cut.stages, vec![reporting(cut.last.plan)]].concat()))
    }

    async fn try_job(
        &self,
        job: &Job<'_>,
        state: &SessionState,
        crew: &Crew,
    ) -> Result<Option<Vec<Report>>> {
        let chore = |errand| Chore {
            errand,
            columns: None,
            tiles: None,
        };
        let (query, stages, chores) = match job {
            Job::OnSegments(errand, columns) => {
                let stored = errand
                    .table
                    .table()
                    .segments()
                    .iter()
                    .filter(|segment| segment.is_stored());
                let is_large = stored
                    .map(|segment| segment.undeleted_rows())
                    .sum::<usize>()
                    > Switches::of(state.config_options()).local_rows;
                let stages = vec![reporting(LogicalPlanBuilder::empty(false).build()?)];
                (
                    None,
                    is_large.then_some(stages),
                    vec![Chore {
                        columns: Some(columns),
                        ..chore(errand)
                    }],
                )
            }
            Job::OnRows(query, errand) => (
                Some(*query),
                self.divided(query, crew).await?,
                vec![chore(errand)],
            ),
            Job::ByTile {
                query,
                tiling,
                columns,
                tiles,
                writing,
            } => {
                let stages = self
                    .divided(query, crew)
                    .await?
                    .map(|stages| shuffled_by_tile(stages, columns));
                (
                    Some(*query),
                    stages.transpose()?,
                    vec![
                        Chore {
                            tiles: Some(*tiles),
                            ..chore(tiling)
                        },
                        chore(writing),
                    ],
                )
            }
        };
        let Some(stages) =
            stages.filter(|_| chores.iter().all(|chore| self.can_carry(chore.errand)))
        else {
            return Ok(None);
        };
        let state = query.map_or(state, |query| &query.state);
        let mut manner = self.manner(state, query);
        // Tiles have an order of their own.
        manner.in_order &= !matches!(job, Job::ByTile { .. });
        let mut builder = Builder::new(self, crew, state, manner, &stages);
        builder.chores = (stages.len() - chores.len()..).zip(chores).collect();
        let plan = Arc::new(DistributedExec::new(Arc::new(CoalescePartitionsExec::new(
            builder.network(stages.len() - 1, 1)?,
        ))));
        let batches = tokio::select! {
            batches = collect(plan, builder.context(false)?) => batches.map_err(errors::received)?,
            loss = self.members.loss(crew) => return Err(loss),
        };
        Ok(Some(reports(&batches, crew.len())))
    }
}

fn reporting(plan: LogicalPlan) -> Stage {
    Stage {
        plan,
        is_divided: true,
        route: Route::Whole,
        schema: report_schema(),
    }
}

/// Has the last stage give these columns and a label, by which they are shuffled to one more.
fn shuffled_by_tile(mut stages: Vec<Stage>, columns: &Schema) -> Result<Vec<Stage>> {
    let fields = columns
        .fields()
        .iter()
        .map(|field| field.as_ref().clone())
        .chain([Field::new("", DataType::UInt32, true)]);
    let fields = fields.enumerate().map(|(place, field)| {
        field
            .with_name(Input::column_name(place))
            .with_nullable(true)
    });
    let input = Input {
        stage: stages.len() - 1,
        schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        rows: None,
    };
    let tiling = &mut stages[input.stage];
    (tiling.route, tiling.schema) = (
        Route::Shuffle(vec![columns.fields().len()]),
        input.schema.clone(),
    );
    stages.push(reporting(input.into_scan()?));
    Ok(stages)
}

fn reports(batches: &[RecordBatch], tasks: usize) -> Vec<Report> {
    let mut reports = vec![Report::new(); tasks];
    for batch in batches {
        let parts = batch.column(1).as_binary::<i64>().iter().flatten();
        for (&task, part) in batch
            .column(0)
            .as_primitive::<UInt32Type>()
            .values()
            .iter()
            .zip(parts)
        {
            reports[task as usize].push(Bytes::copy_from_slice(part));
        }
    }
    reports
}

#[async_trait]
impl Workers for Coordinator {
    async fn plan(&self, query: &Query) -> Result<Option<Plan>> {
        match &query.optimized.plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => explain::plan(self, query).await,
            _ => query::plan(self, query).await,
        }
    }

    async fn run(&self, job: Job<'_>, state: &SessionState) -> Result<Option<Vec<Report>>> {
        let Some(crew) = self.members.crew() else {
            return Ok(None);
        };
        match self.try_job(&job, state, &crew).await {
            Err(error) => Err(self.members.explain(&crew, error).await),
            outcome => outcome,
        }
    }

    fn couriers(&self) -> Box<dyn standing::Couriers> {
        Box::new(Couriers::new(self.members.clone(), self.runtime.clone()))
    }

    async fn refresh(&self) {
        self.members.refresh().await;
    }

    fn listing(&self) -> Vec<WorkerRow> {
        self.members.listing()
    }
}
