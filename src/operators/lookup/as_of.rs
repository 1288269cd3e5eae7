//! ASOF JOIN: of the right rows with a left row's keys, the one whose time is nearest on one side of its own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Operator as Comparison;
use futures::{StreamExt, TryStreamExt};
use hashbrown::HashMap;
use itertools::Itertools;

use super::{NO_ROW, columns_at, converter, paired, right_rows};
use crate::lazy::{BATCH_ROWS, LazyStream, PerRun};
use crate::operators::exec::{Awaited, Operator, Run, coalesced};

pub(crate) struct AsOf {
    /// Of each side: the columns that must be equal, and last the time.
    keys: [Vec<usize>; 2],
    /// Of the left time with the right.
    comparison: Comparison,
    keeps_unmatched: bool,
    table: PerRun<Awaited<Table>>,
}

struct Table {
    rows: RecordBatch,
    series: HashMap<Vec<u8>, Series>,
    _memory: Arc<MemoryReservation>,
}

/// The times and positions of the rows with one key, in order. A time is in halves, which pack tighter than one number.
type Series = Vec<([u64; 2], u32)>;

impl AsOf {
    pub fn new(keys: [Vec<usize>; 2], comparison: Comparison, keeps_unmatched: bool) -> Self {
        Self {
            keys,
            comparison,
            keeps_unmatched,
            table: PerRun::default(),
        }
    }

    /// Visits each row with its keys as bytes, and a time that sorts as its own does. A NULL in either matches nothing.
    fn visit(
        &self,
        batch: &RecordBatch,
        side: usize,
        mut visit: impl FnMut(u32, Option<(&[u8], [u64; 2])>),
    ) -> Result<()> {
        let columns = columns_at(batch, &self.keys[side])
            .into_iter()
            .map(without_negative_zero)
            .collect_vec();
        let rows = converter(batch.schema_ref(), &self.keys[side])?.convert_columns(&columns)?;
        let nulls = columns.iter().fold(None, |all, column| {
            NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref())
        });
        let width = columns
            .last()
            .and_then(|time| time.data_type().primitive_width());
        for (position, row) in rows.iter().enumerate() {
            let (key, time) = row.data().split_at(row.data().len() - width.unwrap_or(0));
            let time = time
                .iter()
                .fold(0u128, |number, &byte| number << 8 | u128::from(byte));
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(position));
            visit(
                position as u32,
                is_valid.then_some((key, [(time >> 64) as u64, time as u64])),
            );
        }
        Ok(())
    }

    async fn build(self: Arc<Self>, run: Run) -> Result<Table> {
        let memory = Arc::new(MemoryConsumer::new(self.name()).register(run.context.memory_pool()));
        let (rows, mut series) = (
            right_rows(&run, &memory).await?,
            HashMap::<Vec<u8>, Series>::new(),
        );
        for start in (0..rows.num_rows()).step_by(BATCH_ROWS) {
            let part = rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start));
            self.visit(&part, 1, |position, found| {
                if let Some((key, time)) = found {
                    series
                        .entry_ref(key)
                        .or_default()
                        .push((time, start as u32 + position));
                }
            })?;
            tokio::task::coop::consume_budget().await;
        }
        // This sort is quick on rows that came nearly in order.
        run.timed(|| series.values_mut().for_each(|series| series.sort()));
        Ok(Table {
            rows,
            series,
            _memory: memory,
        })
    }

    fn nearest(&self, series: &Series, time: [u64; 2]) -> Option<u32> {
        let before = || series.partition_point(|(other, _)| *other < time);
        let up_to = || series.partition_point(|(other, _)| *other <= time);
        let place = match self.comparison {
            Comparison::GtEq => up_to().checked_sub(1)?,
            Comparison::Gt => before().checked_sub(1)?,
            Comparison::LtEq => before(),
            _ => up_to(),
        };
        series.get(place).map(|&(_, position)| position)
    }
}

/// As bytes, it would come before zero.
fn without_negative_zero(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float64 => Arc::new(
            column
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| x + 0.0),
        ),
        DataType::Float32 => Arc::new(
            column
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| x + 0.0),
        ),
        _ => column,
    }
}

impl Operator for AsOf {
    fn name(&self) -> &'static str {
        "AsOfJoinExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let [left, right] = self.keys.each_ref().map(|keys| keys.iter().join(", "));
        vec![
            ("left", left),
            ("right", right),
            ("time", self.comparison.to_string()),
        ]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let build = || Awaited::started(self.clone().build(run.clone()), &run);
        let table = self.table.get(run.partitions, build);
        let (mut batches, schema) = (coalesced(run.input(0)?), run.inputs[0].schema());
        let batches = async_try_stream(|mut output| async move {
            let table = table.get().await?;
            while let Some(batch) = batches.try_next().await? {
                let (batch, mut pairs) = (batch.gathered(&schema)?, Vec::new());
                let joined = run.timed(|| {
                    self.visit(&batch, 0, |position, found| {
                        let partner = found
                            .and_then(|(key, time)| self.nearest(table.series.get(key)?, time));
                        let partner = partner.or(self.keeps_unmatched.then_some(NO_ROW));
                        pairs.extend(partner.map(|partner| (position, partner)));
                    })?;
                    paired(&batch, &table.rows, &pairs)
                });
                output.emit(joined?).await;
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}
