//! Writing rows into stored segments.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use futures::future::{BoxFuture, FutureExt};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::background::unblock;
use crate::format::chunk::{self, EncodedChunk};
use crate::format::file::{self, DataFile, EncodedColumn};
use crate::options::{BATCH_ROWS, ROW_GROUP_BYTES, SEGMENT_BYTES};
use crate::table::segment::Files;
use crate::table::tail::{batch_bytes, compacted};
use crate::{ColumnId, Result, TableReader};

/// Row groups being encoded on other threads while the next one gathers.
const ROW_GROUPS_IN_FLIGHT: usize = 2;
const CONCURRENT_PUTS: usize = 8;
/// Tiles share a row group until it has one in this many of a full one's rows.
const LEAST_TILE_SHARE: usize = 512;

/// Cuts a stream of rows into row groups and segments, and writes each segment in the table's
/// layout. It holds one segment's encoded bytes and a few row groups, however many rows there are.
pub(crate) struct SegmentWriter {
    target: TableReader,
    /// Whether the rows come in the table's order, or in order of place.
    pub clustered: bool,
    /// The tile of the last row.
    tile: u32,
    /// Whether it is given only neighbouring tiles.
    pub is_regional: bool,
    /// Rows that do not yet fill a batch.
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    /// The full batches of the row group being gathered.
    batches: Vec<RecordBatch>,
    /// Of `pending` and `batches` together.
    gathered: Size,
    encoder: ColumnEncoder,
    row_groups: Vec<u32>,
    segment: Size,
    written: Vec<Files>,
}

#[derive(Default)]
struct Size {
    rows: usize,
    bytes: usize,
}

impl SegmentWriter {
    pub fn new(target: TableReader) -> Self {
        Self {
            encoder: ColumnEncoder::new(&target, &target.table.definition.column_ids()),
            target,
            clustered: false,
            tile: 0,
            is_regional: false,
            pending: Vec::new(),
            pending_rows: 0,
            batches: Vec::new(),
            gathered: Size::default(),
            row_groups: Vec::new(),
            segment: Size::default(),
            written: Vec::new(),
        }
    }

    pub async fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        let sizes = self.target.shared.options.sizes;
        let row_group_rows = if self.clustered {
            sizes.clustered_row_group_rows()
        } else {
            sizes.row_group_rows
        };
        while batch.num_rows() > 0 {
            let room = (BATCH_ROWS - self.pending_rows).min(row_group_rows - self.gathered.rows);
            let rows = batch.num_rows().min(room);
            let head = batch.slice(0, rows);
            batch = batch.slice(rows, batch.num_rows() - rows);
            self.pending_rows += rows;
            self.gathered.rows += rows;
            self.gathered.bytes += batch_bytes(&head);
            self.pending.push(head);
            if self.gathered.rows == row_group_rows || self.gathered.bytes >= ROW_GROUP_BYTES {
                self.end_row_group().await?;
            } else if self.pending_rows == BATCH_ROWS {
                self.end_batch()?;
            }
        }
        Ok(())
    }

    /// Pushes rows that come tile by tile. A tile starts a new row group, unless the last would be tiny.
    pub async fn push_tiled(&mut self, batch: RecordBatch, tiles: Option<&[u32]>) -> Result<()> {
        let Some(tiles) = tiles else {
            return self.push(batch).await;
        };
        let (least, mut start) = (
            self.target.shared.options.sizes.row_group_rows / LEAST_TILE_SHARE,
            0,
        );
        for run in tiles.chunk_by(|a, b| a == b) {
            if self.tile != run[0] && self.gathered.rows > least {
                self.end_row_group().await?;
            }
            self.tile = run[0];
            self.push(batch.slice(start, run.len())).await?;
            start += run.len();
        }
        Ok(())
    }

    /// Writes what is left, and returns every segment written.
    pub async fn finish(mut self) -> Result<Vec<Files>> {
        if self.gathered.rows > 0 {
            self.end_row_group().await?;
        }
        if self.segment.rows > 0 {
            self.end_segment().await?;
        }
        Ok(self.written)
    }

    fn end_batch(&mut self) -> Result<()> {
        if take(&mut self.pending_rows) > 0 {
            let schema = self.target.table.definition.schema();
            let batch = concat_batches(schema, &take(&mut self.pending))?;
            self.batches.push(compacted(&batch)?);
        }
        Ok(())
    }

    async fn end_row_group(&mut self) -> Result<()> {
        self.end_batch()?;
        let batches = take(&mut self.batches);
        let columns = (0..batches[0].num_columns())
            .map(|column| batches.iter().map(|b| b.column(column).clone()).collect());
        self.encoder.push(columns.collect()).await?;

        let gathered = take(&mut self.gathered);
        self.row_groups.push(gathered.rows as u32);
        self.segment.rows += gathered.rows;
        self.segment.bytes += gathered.bytes;
        if self.segment.rows >= self.target.shared.options.sizes.segment_rows
            || self.segment.bytes >= SEGMENT_BYTES
        {
            self.end_segment().await?;
        }
        Ok(())
    }

    async fn end_segment(&mut self) -> Result<()> {
        let table = &self.target.table;
        let next = ColumnEncoder::new(&self.target, &table.definition.column_ids());
        let columns = std::mem::replace(&mut self.encoder, next).finish().await?;
        let row_groups = take(&mut self.row_groups);
        let files = write_groups(&self.target, &row_groups, &table.layout.groups, columns).await?;
        self.written.push(Files {
            row_groups,
            decoded_bytes: take(&mut self.segment).bytes,
            clustered: self.clustered,
            tile: self.is_regional.then_some(self.tile),
            files,
        });
        Ok(())
    }
}

/// Encodes some columns of one segment, a row group at a time, and leaves them in the cache.
pub(crate) struct ColumnEncoder {
    target: TableReader,
    columns: Vec<EncodedColumn>,
    row_groups: usize,
    in_flight: InFlight,
}

/// In a mutex only so that a writer can be shared between threads.
type InFlight = parking_lot::Mutex<VecDeque<BoxFuture<'static, Result<Vec<EncodedChunk>>>>>;

impl ColumnEncoder {
    pub fn new(target: &TableReader, ids: &[ColumnId]) -> Self {
        let columns = ids.iter().map(|&id| EncodedColumn {
            id,
            data_type: target.table.definition.column(id).data_type.clone(),
            chunks: Vec::new(),
            identity: Arc::default(),
        });
        Self {
            target: target.clone(),
            columns: columns.collect(),
            row_groups: 0,
            in_flight: InFlight::default(),
        }
    }

    /// Takes each column's arrays, which are cut at [`BATCH_ROWS`] as decoding would cut them.
    pub async fn push(&mut self, columns: Vec<Arc<[ArrayRef]>>) -> Result<()> {
        self.wait_until(ROW_GROUPS_IN_FLIGHT - 1).await?;
        for (column, arrays) in self.columns.iter().zip(&columns) {
            (self.target.shared.cache).insert(
                &column.identity,
                (column.id, self.row_groups),
                &column.data_type,
                arrays,
            );
        }
        self.row_groups += 1;
        let ids = self.columns.iter().map(|column| column.id).collect_vec();
        let (definition, locator) = (
            self.target.table.definition.clone(),
            self.target.shared.options.locator.clone(),
        );
        let encode_one = move |(id, arrays): (ColumnId, Arc<[ArrayRef]>)| {
            let mut encoded = chunk::encode(id, &arrays)?;
            if let Some(locator) = locator
                .as_ref()
                .filter(|_| arrays[0].data_type().is_binary())
            {
                encoded.chunk.statistics.extent = locator.extent(definition.column(id), &arrays);
            }
            Ok(encoded)
        };
        let encode = move || ids.into_iter().zip(columns).map(encode_one).collect();
        self.in_flight.get_mut().push_back(unblock(encode).boxed());
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<EncodedColumn>> {
        self.wait_until(0).await?;
        Ok(self.columns)
    }

    async fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.get_mut().len() > in_flight {
            let oldest = self.in_flight.get_mut().pop_front();
            let chunks = oldest.expect("the queue is not empty").await?;
            for (column, chunk) in self.columns.iter_mut().zip(chunks) {
                column.chunks.push(chunk);
            }
        }
        Ok(())
    }
}

/// Writes one durable file for each group, from `columns`.
pub(crate) async fn write_groups(
    target: &TableReader,
    row_groups: &[u32],
    groups: &[Vec<ColumnId>],
    columns: Vec<EncodedColumn>,
) -> Result<Vec<DataFile>> {
    let mut by_id: hashbrown::HashMap<_, _> = columns.into_iter().map(|c| (c.id, c)).collect();
    let mut puts = Vec::new();
    for group in groups {
        let columns = group.iter().map(|id| by_id.remove(id));
        let columns = columns.collect::<Option<Vec<_>>>();
        let columns = columns.expect("every column of the groups was encoded");
        puts.push(write_file(target, row_groups.to_vec(), columns));
    }
    let puts = stream::iter(puts).buffered(CONCURRENT_PUTS);
    puts.try_collect().await
}

async fn write_file(
    target: &TableReader,
    row_groups: Vec<u32>,
    columns: Vec<EncodedColumn>,
) -> Result<DataFile> {
    let path = target.shared.garbage.new_path();
    let (file, bytes) = unblock(move || file::assemble(path, &row_groups, columns)).await?;
    target.io.count_write(bytes.len());
    target.shared.storage.put(&file.path, bytes).await?;
    Ok(file)
}
