//! Gathers the rows of one write, before they are given to a table.

use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::options::{BATCH_ROWS, TAIL_BYTES};
use crate::table::segment::Rows;
use crate::table::tail::{Tail, batch_bytes, compacted};
use crate::write::SegmentWriter;
use crate::{Delivery, Result, Segment, Table, TableReader};

/// Keeps a few rows in memory, to go through the log. Many go straight to data files, which the log
/// then only names.
pub struct Loader {
    target: TableReader,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    /// The number of rows from which it writes files.
    direct_rows: usize,
    writer: Option<SegmentWriter>,
}

/// Rows that are ready to be inserted. Dropping them discards any files written for them.
#[derive(Clone, Debug)]
pub struct Staged {
    /// The table as it was when the rows were fitted to it.
    pub(crate) table: Arc<Table>,
    pub(crate) segments: Vec<Segment>,
}

impl TableReader {
    /// A loader for rows that have this table's schema.
    pub fn loader(&self) -> Loader {
        Loader {
            target: self.clone(),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            direct_rows: self.shared.options.sizes.segment_rows / 4,
            writer: None,
        }
    }
}

impl Loader {
    /// Writes files for all but the smallest input. It suits rows that will stay, such as a file's.
    pub fn in_bulk(mut self) -> Self {
        self.direct_rows = self.direct_rows.min(1024);
        self
    }

    /// For a worker: it writes files however few the rows are, and has only neighbouring tiles if `is_tiled`.
    pub fn for_delivery(mut self, is_tiled: bool) -> Self {
        let writer = self.writer.insert(SegmentWriter::new(self.target.clone()));
        (writer.is_regional, self.direct_rows) = (is_tiled, 0);
        self
    }

    /// Ends the input of a loader that is [`Self::for_delivery`].
    pub async fn deliver(self) -> Result<Delivery> {
        let writer = self.writer.expect("it is for delivery");
        Ok(Delivery(writer.finish().await?))
    }

    /// Adds rows that are in the order that the table asks for, with their tiles if it has any. All the
    /// loader's rows must come this way.
    pub async fn push_arranged(&mut self, batch: RecordBatch, tiles: Option<&[u32]>) -> Result<()> {
        let writer = self
            .writer
            .get_or_insert_with(|| SegmentWriter::new(self.target.clone()));
        writer.clustered = true;
        writer.push_tiled(batch, tiles).await
    }

    /// Adds rows. Their types and NULLs must fit the table's columns.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let schema = self.target.table.definition.schema().clone();
        let batch = RecordBatch::try_new(schema, batch.columns().to_vec())?;
        self.rows += batch.num_rows();
        self.bytes += batch_bytes(&batch);
        self.batches.push(batch);
        if self.rows >= self.direct_rows || self.bytes >= TAIL_BYTES / 2 {
            let writer =
                (self.writer).get_or_insert_with(|| SegmentWriter::new(self.target.clone()));
            for batch in take(&mut self.batches) {
                writer.push(batch).await?;
            }
        }
        Ok(())
    }

    /// Ends the input.
    pub async fn finish(self) -> Result<Staged> {
        let table = self.target.table;
        let mut rows = Vec::new();
        if let Some(writer) = self.writer {
            let written = writer.finish().await?.into_iter();
            rows.extend(written.map(|files| Rows::Stored(Arc::new(files))));
        } else if self.rows > 0 {
            let mut tail = Tail::new(table.definition.column_ids().into());
            for batch in self.batches {
                for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                    let length = BATCH_ROWS.min(batch.num_rows() - start);
                    tail.push(compacted(&batch.slice(start, length))?)?;
                }
            }
            rows.push(Rows::Tail(Arc::new(tail)));
        }
        let segments = rows.into_iter().map(|rows| Segment::new(0, rows)).collect();
        Ok(Staged { table, segments })
    }
}
