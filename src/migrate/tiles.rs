//! DIVIDE BY: cuts space into tiles with about equal numbers of rows, and gives the rows tile by tile.
//!
//! It works on a segment's worth of rows at a time, so it never spills, and the next run is read while the last
//! is written. The tiles come from a sample of the first run. That misleads only if the input is in order of place, and then the rows are
//! stored beside their neighbours anyway.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use terrane_spatial::Tiles;

use super::Plan;
use super::operator::{Batches, Operator, plan_of, spawned};
use crate::Result;
use crate::lazy::portions;

const RUN_ROWS: usize = 1 << 20;
/// In one run.
const ROWS_PER_TILE: usize = 32_768;
/// A small table has up to this many smaller tiles, of at least so many rows.
const SMALL_TILES: [usize; 2] = [16, 1024];
const SAMPLED_PER_TILE: usize = 128;
/// Rows are shuffled in blocks that stay in the processor's cache.
const BATCHES_PER_BLOCK: usize = 8;

pub(crate) struct Divide {
    column: String,
    place: usize,
    most_bytes: usize,
    tiles: OnceLock<Tiles>,
}

/// The columns, and then that of the tiles.
fn with_tile(schema: &Schema) -> SchemaRef {
    let tile = Arc::new(Field::new("terrane tile", DataType::UInt32, false));
    Arc::new(Schema::new(
        schema.fields().iter().cloned().chain([tile]).collect_vec(),
    ))
}

struct Labels {
    place: usize,
    tiles: Tiles,
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TileExec")
    }
}

impl Operator for Labels {
    fn run(
        self: Arc<Self>,
        inputs: &[Plan],
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        let labelled = execute_stream(inputs[0].clone(), context)?.map(move |rows| {
            let rows = rows?;
            let tiles = UInt32Array::from(self.tiles.of(rows.column(self.place).as_binary()));
            Ok(RecordBatch::try_new(
                schema.clone(),
                [rows.columns(), &[Arc::new(tiles)]].concat(),
            )?)
        });
        Ok(labelled.boxed())
    }
}

impl Divide {
    /// The plan has one more column, last, with each row's tile. Without `tiles`, it chooses some.
    pub fn plan(
        rows: Plan,
        place: usize,
        tiles: Option<Tiles>,
        most_bytes: usize,
    ) -> (Arc<Self>, Plan) {
        let schema = rows.schema();
        let divide = Arc::new(Self {
            column: schema.field(place).name().clone(),
            place,
            most_bytes,
            tiles: tiles.map_or_else(OnceLock::new, OnceLock::from),
        });
        (
            divide.clone(),
            plan_of(divide, vec![rows], with_tile(&schema)),
        )
    }

    /// The same columns, with the rows left in their order.
    pub fn labelling(rows: Plan, place: usize, tiles: Tiles) -> Plan {
        let schema = with_tile(&rows.schema());
        plan_of(Arc::new(Labels { place, tiles }), vec![rows], schema)
    }

    /// How many tiles one writer of so many rows has.
    pub fn tile_count(rows: usize) -> usize {
        let rows = rows.min(RUN_ROWS);
        rows.div_ceil(ROWS_PER_TILE)
            .max(SMALL_TILES[0].min(rows / SMALL_TILES[1]))
            .max(1)
    }

    /// Once the plan has run.
    pub fn tiles(&self) -> Tiles {
        self.tiles_of(&[]).clone()
    }

    fn tiles_of(&self, run: &[RecordBatch]) -> &Tiles {
        self.tiles.get_or_init(|| {
            let rows: usize = run.iter().map(RecordBatch::num_rows).sum();
            let count = Self::tile_count(rows);
            // Odd, so that it does not fall into step with a grid of even size.
            let step = (rows / (count * SAMPLED_PER_TILE)) | 1;
            let columns = run
                .iter()
                .map(|batch| batch.column(self.place).as_binary::<i32>());
            let sample = columns.flat_map(|values| {
                (0..values.len())
                    .step_by(step)
                    .map(|row| values.is_valid(row).then(|| values.value(row)))
            });
            Tiles::of_sample(sample, count)
        })
    }

    /// A batch for each tile.
    fn shuffle(&self, block: Vec<RecordBatch>, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
        let (rows, tiles) = (
            concat_batches(block[0].schema_ref(), &block)?,
            self.tiles_of(&[]),
        );
        let numbers = tiles.of(rows.column(self.place).as_binary());
        let mut starts = vec![0; tiles.cuts.len() + 2];
        numbers
            .iter()
            .for_each(|&tile| starts[tile as usize + 1] += 1);
        (1..starts.len()).for_each(|tile| starts[tile] += starts[tile - 1]);
        let (mut order, mut next) = (vec![0; numbers.len()], starts.clone());
        for (&tile, row) in numbers.iter().zip(0..) {
            order[next[tile as usize]] = row;
            next[tile as usize] += 1;
        }
        let columns = [rows.columns(), &[Arc::new(UInt32Array::from(numbers))]].concat();
        let rows = RecordBatch::try_new(
            schema,
            take_arrays(&columns, &UInt32Array::from(order), None)?,
        )?;
        Ok(starts
            .windows(2)
            .map(|ends| rows.slice(ends[0], ends[1] - ends[0]))
            .collect())
    }
}

impl fmt::Display for Divide {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DivideExec: by={}", self.column)
    }
}

impl Operator for Divide {
    fn run(
        self: Arc<Self>,
        inputs: &[Plan],
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        let (threads, most_bytes) = (
            context.session_config().target_partitions(),
            self.most_bytes,
        );
        let runs = portions(
            execute_stream(inputs[0].clone(), context)?,
            move |rows, bytes| rows >= RUN_ROWS || bytes >= most_bytes,
        );
        let output = schema.clone();
        let divided = runs.and_then(move |run| {
            let (divide, schema) = (self.clone(), schema.clone());
            async move {
                let tiles = divide.tiles_of(&run).cuts.len() + 1;
                let blocks = run
                    .into_iter()
                    .chunks(BATCHES_PER_BLOCK)
                    .into_iter()
                    .map(Vec::from_iter)
                    .collect_vec();
                let shuffles = stream::iter(blocks).map(|block| {
                    let (divide, schema) = (divide.clone(), schema.clone());
                    spawned(move || divide.shuffle(block, schema))
                });
                let blocks: Vec<_> = shuffles.buffered(threads).try_collect().await?;
                // Joined, since the slices of one tile are small, and each holds on to its whole block.
                let joins = stream::iter(0..tiles).flat_map(move |tile| {
                    let slices = blocks
                        .iter()
                        .map(|block| block[tile].clone())
                        .filter(|slice| slice.num_rows() > 0);
                    let mut rows = 0;
                    let groups = slices.chunk_by(|slice| {
                        rows += slice.num_rows();
                        rows / (2 * ROWS_PER_TILE)
                    });
                    stream::iter(
                        groups
                            .into_iter()
                            .map(|(_, slices)| slices.collect_vec())
                            .collect_vec(),
                    )
                });
                Ok(joins
                    .map(|slices| {
                        spawned(move || Ok(concat_batches(slices[0].schema_ref(), &slices)?))
                    })
                    .buffered(threads))
            }
        });
        let (mut divided, mut ahead) = (
            divided.try_flatten().boxed(),
            RecordBatchReceiverStreamBuilder::new(output, RUN_ROWS / ROWS_PER_TILE),
        );
        let sender = ahead.tx();
        ahead.spawn(async move {
            while let Some(batch) = divided.try_next().await?
                && sender.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        });
        Ok(ahead.build().map_err(crate::Error::from).boxed())
    }
}
