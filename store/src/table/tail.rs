//! The rows of a segment that is still in memory.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;

use crate::options::BATCH_ROWS;
use crate::{ColumnId, Result};

/// A list of batches, which only grows. Each counts as a row group.
#[derive(Clone, Debug)]
pub(crate) struct Tail {
    pub columns: Arc<[ColumnId]>,
    pub batches: Vec<TailBatch>,
}

#[derive(Clone, Debug)]
pub(crate) struct TailBatch {
    pub start: usize,
    pub rows: Arc<RecordBatch>,
    bytes: usize,
    /// Its least and greatest event time, once they have been asked for.
    pub times: Arc<OnceLock<(i128, i128)>>,
}

impl Tail {
    pub fn new(columns: Arc<[ColumnId]>) -> Self {
        Self {
            columns,
            batches: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        (self.batches.last()).map_or(0, |last| last.start + last.rows.num_rows())
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes).sum()
    }

    pub fn column<'a>(&self, batch: &'a TailBatch, id: ColumnId) -> &'a ArrayRef {
        let position = self.columns.iter().position(|&column| column == id);
        batch
            .rows
            .column(position.expect("a tail has every column"))
    }

    /// Small batches are joined as in a binary counter, so that a row is copied a logarithmic number
    /// of times and the list stays short enough to copy at each commit.
    pub fn push(&mut self, mut rows: RecordBatch) -> Result<()> {
        while let Some(last) = self.batches.last()
            && last.rows.num_rows() <= rows.num_rows() * 2
            && last.rows.num_rows() + rows.num_rows() <= BATCH_ROWS
        {
            rows = compacted(&concat_batches(rows.schema_ref(), [&*last.rows, &rows])?)?;
            self.batches.pop();
        }
        self.batches.push(TailBatch {
            start: self.rows(),
            bytes: batch_bytes(&rows),
            rows: Arc::new(rows),
            times: Arc::default(),
        });
        Ok(())
    }
}

/// The bytes that the values take, not counting the rest of any buffer that they are a slice of.
pub(crate) fn array_bytes(array: &ArrayRef) -> usize {
    if let Some(width) = array.data_type().primitive_width() {
        return array.len() * width;
    }
    match array.as_string_view_opt() {
        Some(text) => text.len() * 16 + text.total_buffer_bytes_used(),
        None => (array.to_data().get_slice_memory_size())
            .unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

/// Copies text out of buffers that mostly hold other rows' text, which would otherwise be kept in
/// memory and written to the log with it.
pub(crate) fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| {
        let wasteful = column.as_string_view_opt().filter(|text| {
            let buffers = text.data_buffers();
            let held: usize = buffers.iter().map(|buffer| buffer.capacity()).sum();
            buffers.len() > 16 || held > text.total_buffer_bytes_used() * 5 / 4
        });
        wasteful.map_or_else(|| column.clone(), |text| Arc::new(text.gc()))
    });
    Ok(RecordBatch::try_new(batch.schema(), columns.collect())?)
}
