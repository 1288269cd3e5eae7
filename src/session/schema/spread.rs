//! Decides what of a schema change workers do, and sends them their errands.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use terrane_spatial::Tiles;
use terrane_sql::{Migrate, Mode};
use terrane_store::{Outwork, TableReader};

use super::errands::{Orders, Rows, Work, Written, tiles_of, unpacked};
use super::rewrite::Arrangement;
use crate::Result;
use crate::error::refuse;
use crate::migrate::{Merge, MergeRules, Plan};
use crate::plan::{Planned, Planner};
use crate::session::dispatch::Execution;
use crate::table::Scanned;
use crate::workers::{self, Job, Report, Workers};

/// The workers, as one statement uses them.
pub(super) struct Spread {
    workers: Arc<dyn Workers>,
    state: SessionState,
}

/// Rows to write.
pub(super) struct Source<'a> {
    pub planned: Planned,
    pub names: Vec<String>,
    pub merges: &'a [(Arc<Merge>, Plan)],
    pub rows: Rows,
}

/// What workers wrote, in order.
pub(super) struct Parts {
    pub parts: Vec<(Written, Report)>,
    pub tiles: Option<Tiles>,
    pub outwork: Outwork,
}

/// Whether each row of the query comes from one stored row, wherever that is.
fn is_row_by_row(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let search = plan.apply_with_subqueries(|node| {
        Ok(match node {
            Projection(_) | Filter(_) | SubqueryAlias(_) | Unnest(_) => TreeNodeRecursion::Continue,
            TableScan(scan) if Scanned::of(scan).is_some() => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Stop,
        })
    });
    Ok(search? != TreeNodeRecursion::Stop && !plan.exists(|node| Ok(node.inputs().len() > 1))?)
}

impl Spread {
    /// `None` without workers. A statement that names its mode uses them however few its rows are.
    pub fn of(execution: &Execution, mode: Option<Mode>) -> Result<Option<Self>> {
        let Some(workers) = workers::of(execution.state).filter(|_| {
            execution
                .planner()
                .may_use_workers(execution.request.stack_bytes)
        }) else {
            return Ok(None);
        };
        let mut state = execution.state.clone();
        if mode.is_some() {
            state
                .config_mut()
                .options_mut()
                .set("terrane.local_rows", "0")?;
        }
        Ok(Some(Self { workers, state }))
    }

    /// Refuses MODE LOCAL for a change that needs rows of other workers. `query` is that of FROM, unless the target's
    /// rows stay where they are.
    pub async fn check_mode(
        &self,
        execution: &Execution<'_>,
        migrate: &Migrate,
        query: Option<&Planned>,
    ) -> Result<()> {
        if migrate.mode != Some(Mode::Local) {
            return Ok(());
        }
        let query = match query {
            Some(query) => self.planner(execution).for_workers(query.clone()).await?,
            None => None,
        };
        let needs = [
            (!migrate.merges.is_empty(), "MERGE"),
            (migrate.divide_by.is_some(), "DIVIDE BY"),
            (!migrate.sort_by.is_empty(), "SORT BY"),
            (
                !query.map_or(Ok(true), |query| is_row_by_row(&query.optimized.plan))?,
                "the query after FROM",
            ),
        ];
        match needs.iter().find(|(moves_rows, _)| *moves_rows) {
            Some((_, part)) => refuse!(
                Invalid,
                "MODE LOCAL moves no rows between workers, and {part} must; use MODE DISTRIBUTED, or name no mode"
            ),
            None => Ok(()),
        }
    }

    fn planner<'a>(&'a self, execution: &'a Execution) -> Planner<'a> {
        Planner {
            state: &self.state,
            ..execution.planner()
        }
    }

    pub async fn run(&self, job: Job<'_>) -> Result<Option<Vec<Report>>> {
        self.workers.run(job, &self.state).await
    }

    /// Every worker is sent the merged inputs, which this process keeps for the rows that arrive meanwhile. `None` if
    /// one is too large for memory.
    pub async fn merged_inputs(
        &self,
        merges: &[(Arc<Merge>, Plan)],
    ) -> Result<Option<(Vec<MergeRules>, Vec<RecordBatch>)>> {
        let mut all = Vec::new();
        for (merge, input) in merges {
            all.push(
                merge
                    .for_workers(input.clone(), Arc::new(TaskContext::from(&self.state)))
                    .await?,
            );
        }
        Ok(all.into_iter().collect())
    }

    /// Has workers write rows as segments of `table`. `None` if they are to be written here, as they are when all must
    /// be in one order.
    pub async fn write(
        spread: Option<&Self>,
        execution: &Execution<'_>,
        source: Source<'_>,
        table: &TableReader,
        arrangement: &Arrangement,
    ) -> Result<Option<Parts>> {
        let Some(spread) =
            spread.filter(|_| arrangement.is_empty() || arrangement.divide_by.is_some())
        else {
            return Ok(None);
        };
        let (Some(query), Some((merges, batches))) = (
            spread
                .planner(execution)
                .for_workers(source.planned)
                .await?,
            spread.merged_inputs(source.merges).await?,
        ) else {
            return Ok(None);
        };
        let on_source = |work| {
            let orders = Orders {
                merges: merges.clone(),
                names: source.names.clone(),
                work,
            };
            orders.errand(table, &execution.transaction, Vec::new(), batches.clone())
        };
        let write = |tiles| Work::Write {
            arrangement: arrangement.clone(),
            tiles,
            rows: source.rows,
        };
        let (job, tiles) = match arrangement.divide_by {
            None => (Job::OnRows(&query, on_source(write(None))), None),
            Some(place) => {
                let Some(samples) = spread
                    .run(Job::OnRows(&query, on_source(Work::Sample(place))))
                    .await?
                else {
                    return Ok(None);
                };
                let tiles = tiles_of(&samples)?;
                let added = source
                    .merges
                    .iter()
                    .flat_map(|(merge, _)| merge.added())
                    .map(|column| Arc::new(column.field().with_name(column.name.to_lowercase())));
                let given = query.optimized.plan.schema().fields().iter().cloned();
                let columns = arrow::datatypes::Schema::new(given.chain(added).collect::<Vec<_>>());
                let orders = Orders {
                    merges: Vec::new(),
                    names: (0..columns.fields().len())
                        .map(|place| format!("c{place}"))
                        .collect(),
                    work: write(Some(tiles.clone())),
                };
                let job = Job::ByTile {
                    query: &query,
                    tiling: on_source(Work::Tile(place, tiles.clone())),
                    columns,
                    tiles: tiles.cuts.len(),
                    writing: orders.errand(table, &execution.transaction, Vec::new(), Vec::new()),
                };
                (job, Some(tiles))
            }
        };
        let outwork = table.begin_outwork();
        let Some(reports) = spread.run(job).await? else {
            outwork.finish();
            return Ok(None);
        };
        let parts = reports
            .into_iter()
            .map(|report| Ok((unpacked(report.first())?, report)));
        Ok(Some(Parts {
            parts: parts.collect::<Result<_>>()?,
            tiles,
            outwork,
        }))
    }
}
