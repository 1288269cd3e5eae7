//! From the pairs that an index finds to the rows of each type of join.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, RecordBatch,
    RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{cast, concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, async_try_stream};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput, Time};
use futures::{Stream, TryStreamExt};

use super::condition::Condition;
use super::{Distances, Index, Pairs};
use crate::column::as_wkb;
use crate::error::refuse;
use crate::functions::casts::BoxHint;

/// A batch has fewer rows if large geometries could take it past this.
const BATCH_BYTES: usize = 64 << 20;

pub(super) struct Join {
    pub condition: Condition,
    pub join_type: JoinType,
    pub schema: SchemaRef,
    pub columns: Vec<ColumnIndex>,
}

/// The left input, which all partitions share.
pub(super) struct Indexed {
    rows: RecordBatch,
    widest_row: usize,
    index: Index,
    /// Empty unless the join ends with the rows that were matched, or were not.
    is_matched: Vec<AtomicBool>,
    partitions_running: AtomicUsize,
    _memory: MemoryReservation,
}

fn geometries(key: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<BinaryArray> {
    let values = key.evaluate(rows)?.into_array(rows.num_rows())?;
    Ok(as_wkb(&values, &*key.return_field(rows.schema_ref())?)?)
}

fn doubles(expression: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<Float64Array> {
    let values = expression.evaluate(rows)?.into_array(rows.num_rows())?;
    Ok(cast(&values, &DataType::Float64)?.as_primitive().clone())
}

fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// The most bytes of geometry that a row has, in the columns that a join copies from this side.
fn widest_row(join: &Join, side: JoinSide, rows: &RecordBatch) -> usize {
    let copied = join.columns.iter().chain(
        join.condition
            .rest
            .iter()
            .flat_map(|rest| rest.column_indices()),
    );
    let columns = copied
        .filter(|column| column.side == side)
        .filter_map(|column| rows.column(column.index).as_binary_opt::<i32>());
    columns
        .filter_map(|column| column.offsets().lengths().max())
        .sum()
}

impl Indexed {
    pub async fn gather(
        join: &Join,
        mut input: SendableRecordBatchStream,
        partitions: usize,
        memory: MemoryReservation,
        time: Time,
    ) -> Result<Self> {
        let mut batches = Vec::new();
        while let Some(batch) = input.try_next().await? {
            // By the slice, since batches often share their buffers.
            let sizes = batch
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size());
            memory.try_grow(sizes.sum::<Result<usize, _>>()?)?;
            batches.push(batch);
        }
        let _timer = time.timer();
        let rows = concat_batches(&input.schema(), &batches)?;
        drop(batches);
        if u32::try_from(rows.num_rows()).is_err() {
            refuse!(
                TooLarge,
                "the indexed side of a spatial join has over {} rows",
                u32::MAX
            );
        }
        let Condition {
            search,
            keys,
            distance,
            ..
        } = &join.condition;
        let distances = match distance {
            None => Distances::Constant(0.0),
            Some((JoinSide::Left, distance)) => Distances::Indexed(doubles(distance, &rows)?),
            Some((JoinSide::Right, _)) => Distances::Probed,
            Some((JoinSide::None, distance)) => {
                let constant = doubles(
                    distance,
                    &batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?,
                )?;
                Distances::Constant(constant.iter().flatten().next().unwrap_or(-1.0))
            }
        };
        let values = geometries(&keys[0], &rows)?;
        memory.try_grow(Index::bytes_for(&values))?;
        let tracked = if join.ends_with_indexed_rows() {
            rows.num_rows()
        } else {
            0
        };
        Ok(Self {
            index: Index::new(values, *search, distances)?,
            widest_row: widest_row(join, JoinSide::Left, &rows),
            is_matched: (0..tracked).map(|_| AtomicBool::new(false)).collect(),
            partitions_running: AtomicUsize::new(partitions),
            rows,
            _memory: memory,
        })
    }

    /// Lets the right input skip what lies outside the index.
    pub fn tell(&self, join: &Join, hint: &DynamicFilterPhysicalExpr) -> Result<()> {
        let Some(window) = self.index.window() else {
            return Ok(());
        };
        let function = Arc::new(BoxHint::new(window, join.condition.search.is_on_earth()).into());
        let (key, result) = (
            join.condition.keys[1].clone(),
            Arc::new(Field::new("", DataType::Boolean, false)),
        );
        hint.update(Arc::new(ScalarFunctionExpr::new(
            "spatial_box_hint",
            function,
            vec![key],
            result,
            Arc::default(),
        )))
    }
}

/// Some rows of one side, which go into a batch.
type Taken<'a> = Option<(&'a RecordBatch, &'a UInt32Array)>;

/// A side that is not given is NULL.
fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    sides: [Taken; 2],
    marks: Option<BooleanArray>,
) -> Result<RecordBatch> {
    let rows = sides
        .iter()
        .flatten()
        .next()
        .map_or(0, |(_, places)| places.len());
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
        Ok(match (column.side, sides, &marks) {
            (JoinSide::Left, [Some((batch, places)), _], _)
            | (JoinSide::Right, [_, Some((batch, places))], _) => {
                take(batch.column(column.index), places, None)?
            }
            (JoinSide::None, _, Some(marks)) => Arc::new(marks.clone()),
            _ => new_null_array(field.data_type(), rows),
        })
    });
    batch_of(schema.clone(), columns.collect::<Result<_>>()?, rows)
}

impl Join {
    /// Which rows of a side come out by themselves, given whether they were matched.
    fn lone_rows(&self, side: JoinSide) -> Option<[bool; 2]> {
        match if side == JoinSide::Left {
            self.join_type
        } else {
            self.join_type.swap()
        } {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => Some([true, false]),
            JoinType::LeftSemi => Some([false, true]),
            JoinType::LeftMark => Some([true, true]),
            _ => None,
        }
    }

    pub fn ends_with_indexed_rows(&self) -> bool {
        self.lone_rows(JoinSide::Left).is_some()
    }

    pub fn keeps_unmatched_probes(&self) -> bool {
        self.lone_rows(JoinSide::Right)
            .is_some_and(|[unmatched, _]| unmatched)
    }

    pub fn run(
        self: Arc<Self>,
        indexed: impl Future<Output = Result<Arc<Indexed>>> + Send,
        mut right: SendableRecordBatchStream,
        batch_rows: usize,
        metrics: BaselineMetrics,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send {
        async_try_stream(move |mut output| async move {
            let (indexed, mut pairs) = (indexed.await?, Pairs::default());
            while let Some(batch) = right.try_next().await? {
                let timer = metrics.elapsed_compute().timer();
                let values = geometries(&self.condition.keys[1], &batch)?;
                let distances = self
                    .condition
                    .distance
                    .as_ref()
                    .filter(|(side, _)| *side == JoinSide::Right);
                let distances = distances
                    .map(|(_, distance)| doubles(distance, &batch))
                    .transpose()?;
                let widest = indexed.widest_row + widest_row(&self, JoinSide::Right, &batch);
                let at_once = (BATCH_BYTES / widest.max(1)).clamp(1, batch_rows);
                let mut is_matched = vec![
                    false;
                    self.lone_rows(JoinSide::Right)
                        .map_or(0, |_| batch.num_rows())
                ];
                timer.done();

                let mut rows = 0..batch.num_rows();
                while !rows.is_empty() {
                    pairs.clear();
                    let timer = metrics.elapsed_compute().timer();
                    indexed
                        .index
                        .probe(&values, distances.as_ref(), &mut rows, &mut pairs)?;
                    timer.done();
                    for (left, right) in pairs
                        .indexed
                        .chunks(at_once)
                        .zip(pairs.probed.chunks(at_once))
                    {
                        let timer = metrics.elapsed_compute().timer();
                        let joined =
                            self.matches(&indexed, &batch, [left, right], &mut is_matched)?;
                        timer.done();
                        if let Some(joined) = joined {
                            output.emit(joined.record_output(&metrics)).await;
                        }
                    }
                }
                if let Some(lone) = self.lone(JoinSide::Right, &batch, (0..).zip(is_matched))? {
                    output.emit(lone.record_output(&metrics)).await;
                }
            }
            if indexed.partitions_running.fetch_sub(1, Ordering::AcqRel) == 1 {
                for (first, flags) in (0..)
                    .step_by(batch_rows)
                    .zip(indexed.is_matched.chunks(batch_rows))
                {
                    let flags =
                        (first..).zip(flags.iter().map(|flag| flag.load(Ordering::Relaxed)));
                    if let Some(lone) = self.lone(JoinSide::Left, &indexed.rows, flags)? {
                        output.emit(lone.record_output(&metrics)).await;
                    }
                }
            }
            Ok(())
        })
    }

    /// Applies the rest of the condition to pairs, notes those that pass, and joins them if pairs are wanted.
    fn matches(
        &self,
        indexed: &Indexed,
        batch: &RecordBatch,
        pairs: [&[u32]; 2],
        is_matched: &mut [bool],
    ) -> Result<Option<RecordBatch>> {
        let mut places = pairs.map(|places| UInt32Array::from(places.to_vec()));
        let join = |schema, columns, [left, right]: &[UInt32Array; 2]| {
            assemble(
                schema,
                columns,
                [Some((&indexed.rows, left)), Some((batch, right))],
                None,
            )
        };
        if let Some(rest) = &self.condition.rest {
            let candidates = join(rest.schema(), rest.column_indices(), &places)?;
            let passes = rest
                .expression()
                .evaluate(&candidates)?
                .into_array(candidates.num_rows())?;
            let passes = cast(&passes, &DataType::Boolean)?;
            for places in &mut places {
                *places = arrow::compute::filter(places, passes.as_boolean())?
                    .as_primitive()
                    .clone();
            }
        }
        if !indexed.is_matched.is_empty() {
            // Reading first keeps the cores from fighting over a popular row's cache line.
            let flags = places[0]
                .values()
                .iter()
                .map(|&row| &indexed.is_matched[row as usize]);
            flags
                .filter(|flag| !flag.load(Ordering::Relaxed))
                .for_each(|flag| flag.store(true, Ordering::Relaxed));
        }
        if !is_matched.is_empty() {
            places[1]
                .values()
                .iter()
                .for_each(|&row| is_matched[row as usize] = true);
        }
        let wants_pairs = matches!(
            self.join_type,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
        );
        (wants_pairs && !places[0].is_empty())
            .then(|| join(&self.schema, &self.columns, &places))
            .transpose()
    }

    fn lone(
        &self,
        side: JoinSide,
        batch: &RecordBatch,
        is_matched: impl Iterator<Item = (u32, bool)>,
    ) -> Result<Option<RecordBatch>> {
        let Some(wanted) = self.lone_rows(side) else {
            return Ok(None);
        };
        let (places, marks): (Vec<_>, Vec<_>) = is_matched
            .filter(|&(_, matched)| wanted[usize::from(matched)])
            .unzip();
        let places = UInt32Array::from(places);
        let sides = [JoinSide::Left, JoinSide::Right]
            .map(|each| (each == side).then_some((batch, &places)));
        (!places.is_empty())
            .then(|| assemble(&self.schema, &self.columns, sides, Some(marks.into())))
            .transpose()
    }
}
