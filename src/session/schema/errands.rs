//! The parts of a schema change that workers do. Each is written here and done there, by the code that would
//! otherwise do it here. Workers write files under fresh names, and only this process commits them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use bytes::Bytes;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use terrane_spatial::Tiles;
use terrane_sql::Spellings;
use terrane_store::{ColumnId, ConvertedSegments, Definition, Delivery, TableReader, Transaction};

use super::in_place::InPlace;
use super::rewrite::Arrangement;
use crate::history::Trace;
use crate::migrate::{Divide, Merge, MergeRules, Plan};
use crate::plan::{Planner, with_names};
use crate::session::write::{Adoptions, Target};
use crate::workers::{Errand, Report};
use crate::{ErrorKind, Result};

/// The geometries that each worker gives for choosing tiles.
const SAMPLED: usize = 8192;

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    /// The errand's batches are their merged inputs.
    pub merges: Vec<MergeRules>,
    /// For the columns of the rows that it is given, before the merges.
    pub names: Vec<String>,
    pub work: Work,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// Of [`InPlace`]. The errand's expressions are the columns' values, and then the conditions.
    Convert {
        after: Box<Definition>,
        computed: Vec<ColumnId>,
        verified: Vec<ColumnId>,
        verifies_checks: bool,
    },
    /// Reports a [`Sampled`], and then the geometries of the column at this place.
    Sample(usize),
    /// Gives the rows, each with its tile.
    Tile(usize, Tiles),
    /// Reports a [`Written`], and then the old addresses if the rows came with any.
    Write {
        arrangement: Arrangement,
        tiles: Option<Tiles>,
        rows: Rows,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Rows {
    /// They must be fitted to the table's rules. So many columns at the end come from merges.
    New(usize),
    /// The table's own, with their addresses last.
    Own,
}

/// The SRID of each column, by place, that was declared with none and was given values with one.
pub(super) type Srids = BTreeMap<usize, i32>;

#[derive(Serialize, Deserialize)]
pub(super) struct Converted {
    pub segments: ConvertedSegments,
    pub srids: Srids,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    pub delivery: Delivery,
    pub rows: u64,
    pub srids: Srids,
}

#[derive(Serialize, Deserialize)]
struct Sampled {
    rows: usize,
    /// A random number for each geometry. The least of all workers' are a fair sample.
    ranks: Vec<u64>,
}

fn packed(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("it is plain data").into()
}

/// The first part of a report or of orders.
pub(super) fn unpacked<T: DeserializeOwned>(bytes: Option<&Bytes>) -> Result<T> {
    serde_json::from_slice(bytes.map_or(&[], |bytes| bytes)).map_err(|cause| {
        ErrorKind::Internal.because(format!("a message between workers makes no sense: {cause}"))
    })
}

impl Orders {
    pub fn errand(
        &self,
        table: &TableReader,
        transaction: &Transaction,
        expressions: Vec<Expr>,
        batches: Vec<RecordBatch>,
    ) -> Errand {
        Errand {
            orders: packed(self),
            expressions,
            batches,
            table: table.clone(),
            now: transaction.now(),
        }
    }
}

/// Tiles for all workers' rows, given their reports on [`Work::Sample`].
pub(super) fn tiles_of(reports: &[Report]) -> Result<Tiles> {
    let (mut rows, mut sample) = (0, Vec::new());
    for report in reports {
        let sampled: Sampled = unpacked(report.first())?;
        rows += sampled.rows;
        sample.extend(sampled.ranks.into_iter().zip(&report[1..]));
    }
    let sample = sample
        .into_iter()
        .k_smallest_by_key(SAMPLED, |(rank, _)| *rank);
    let count = reports.len() * Divide::tile_count(rows / reports.len());
    Ok(Tiles::of_sample(
        sample.map(|(_, geometry)| Some(&geometry[..])),
        count,
    ))
}

pub(super) fn addresses_in(report: &Report) -> impl Iterator<Item = u64> {
    report[1..]
        .iter()
        .flat_map(|part| part.as_chunks().0)
        .map(|address| u64::from_le_bytes(*address))
}

/// What an errand gives.
pub(crate) enum Outcome {
    Rows(Plan),
    Report(Report),
}

/// A worker's doing of an errand, on its share of the rows. `transaction` has the errand's table.
pub(crate) async fn run_errand(
    errand: Errand,
    transaction: Transaction,
    rows: Plan,
    state: &SessionState,
    chunk_bytes: usize,
) -> Result<Outcome> {
    let Orders {
        merges,
        names,
        work,
    } = unpacked(Some(&errand.orders))?;
    let planner = Planner {
        state,
        transaction: &transaction.begun_at(errand.now),
        trace: &Trace::new(Arc::default()),
        spellings: &Spellings::default(),
        parameters: &[],
        stack_bytes: 0,
        is_standing: false,
    };
    let (table, context) = (errand.table, Arc::new(TaskContext::from(state)));
    let merges = merges
        .into_iter()
        .zip(errand.batches)
        .map(|(rules, merged)| Merge::gathered(rules, merged, planner, &context));
    let merges: Vec<_> = merges.try_collect()?;
    let merged = |merges: Vec<(Merge, Plan)>| {
        let rows = with_names(rows, names)?;
        Result::<_>::Ok(merges.into_iter().fold(rows, |rows, (merge, input)| {
            Arc::new(merge).plan(input, rows)
        }))
    };
    Ok(Outcome::Report(match work {
        Work::Convert {
            after,
            computed,
            verified,
            verifies_checks,
        } => {
            let mut expressions = errand.expressions.into_iter();
            let change = InPlace {
                after: *after,
                values: computed.into_iter().zip(expressions.by_ref()).collect(),
                conditions: expressions.collect(),
                merges,
                verified,
                verifies_checks,
                ..InPlace::new(table.table().id(), table.table().definition().clone())
            };
            vec![packed(
                &change
                    .plan(planner, &Arc::default())?
                    .run_on_excerpt(&table, context)
                    .await?,
            )]
        }
        Work::Sample(place) => sample(merged(merges)?, place, context).await?,
        Work::Tile(place, tiles) => {
            return Ok(Outcome::Rows(Divide::labelling(
                merged(merges)?,
                place,
                tiles,
            )));
        }
        Work::Write {
            arrangement,
            tiles,
            rows,
        } => {
            let is_tiled = tiles.is_some();
            let (plan, _) = arrangement.plan_with(merged(merges)?, tiles, chunk_bytes);
            let adoptions = Arc::new(Adoptions::default());
            let target = Target::new(table, planner, &adoptions)?;
            let mut feed = target.feed(planner, target.all_columns())?;
            let (mut loader, mut report, mut count) = (
                target.reader.loader().for_delivery(is_tiled),
                vec![Bytes::new()],
                0,
            );
            let mut batches = execute_stream(plan, context)?;
            while let Some(mut batch) = batches.try_next().await? {
                count += batch.num_rows() as u64;
                let tiles = arrangement.take_tiles(&mut batch);
                let batch = match rows {
                    Rows::New(merged) => {
                        feed.fitted = merged;
                        feed.fit(&batch)?
                    }
                    Rows::Own => {
                        let addresses = batch.remove_column(batch.num_columns() - 1);
                        let addresses = addresses.as_primitive::<UInt64Type>().values();
                        report.push(
                            addresses
                                .iter()
                                .flat_map(|address| address.to_le_bytes())
                                .collect(),
                        );
                        RecordBatch::try_new(
                            target.definition().schema().clone(),
                            batch.columns().to_vec(),
                        )?
                    }
                };
                arrangement
                    .push(&mut loader, batch, tiles.as_deref())
                    .await?;
            }
            report[0] = packed(&Written {
                delivery: loader.deliver().await?,
                rows: count,
                srids: adoptions.srids(),
            });
            report
        }
    }))
}

async fn sample(rows: Plan, place: usize, context: Arc<TaskContext>) -> Result<Report> {
    let (mut batches, mut count) = (execute_stream(rows, context)?, 0_usize);
    let (mut least, random) = (BTreeMap::new(), RandomState::new());
    while let Some(batch) = batches.try_next().await? {
        for geometry in batch.column(place).as_binary::<i32>().iter().flatten() {
            count += 1;
            let rank = random.hash_one(count);
            if least.len() < SAMPLED || least.last_key_value().is_some_and(|(&last, _)| rank < last)
            {
                least.insert(rank, Bytes::copy_from_slice(geometry));
            }
            if least.len() > SAMPLED {
                least.pop_last();
            }
        }
    }
    let sampled = Sampled {
        rows: count,
        ranks: least.keys().copied().collect(),
    };
    Ok([packed(&sampled)]
        .into_iter()
        .chain(least.into_values())
        .collect())
}
