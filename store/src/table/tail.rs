//! The rows of a segment that is still in memory.

use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema};

use crate::options::BATCH_ROWS;
use crate::{ColumnId, Error, Result};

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
    /// A column of times, and its least and greatest, once they have been asked for.
    pub times: Arc<OnceLock<(ColumnId, i128, i128)>>,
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

    pub fn column<'a>(&self, batch: &'a TailBatch, id: ColumnId) -> Option<&'a ArrayRef> {
        Some(
            batch
                .rows
                .column(self.columns.iter().position(|&column| column == id)?),
        )
    }

    /// The same rows, with only the columns that pass `keep`.
    pub fn narrowed(&self, keep: impl Fn(ColumnId) -> bool) -> Result<Self> {
        let places: Vec<_> = (0..self.columns.len())
            .filter(|&place| keep(self.columns[place]))
            .collect();
        let mut narrowed = self.clone();
        narrowed.columns = places.iter().map(|&place| self.columns[place]).collect();
        for batch in &mut narrowed.batches {
            batch.rows = Arc::new(batch.rows.project(&places)?);
        }
        Ok(narrowed)
    }

    /// Adds columns. `rows` has a row for each of the tail's, cut anywhere.
    pub fn extend(&mut self, columns: &[ColumnId], rows: &[RecordBatch]) -> Result<()> {
        let added = concat_batches(rows[0].schema_ref(), rows)?;
        if added.num_rows() != self.rows() {
            return Err(Error::Encoding(
                "a tail's new columns have another length".to_owned(),
            ));
        }
        for batch in &mut self.batches {
            let added = compacted(&added.slice(batch.start, batch.rows.num_rows()))?;
            let fields = [
                &batch.rows.schema_ref().fields()[..],
                added.schema_ref().fields(),
            ]
            .concat();
            batch.bytes += batch_bytes(&added);
            batch.rows = Arc::new(RecordBatch::try_new(
                Arc::new(Schema::new(fields)),
                [batch.rows.columns(), added.columns()].concat(),
            )?);
        }
        self.columns = [&self.columns, columns].concat().into();
        Ok(())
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
pub fn array_bytes(array: &ArrayRef) -> usize {
    if let Some(width) = array.data_type().primitive_width() {
        return array.len() * width;
    }
    if let Some(lists) = array.as_list_opt() {
        return lists.len() * 4 + array_bytes(&items_of(lists));
    } else if let Some(structs) = array.as_struct_opt() {
        return structs.columns().iter().map(array_bytes).sum();
    }
    match array.as_string_view_opt() {
        Some(text) => text.len() * 16 + text.total_buffer_bytes_used(),
        None => (array.to_data().get_slice_memory_size())
            .unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// A slice of lists still has the items of all the others.
fn items_of(lists: &ListArray) -> ArrayRef {
    let offsets = lists.value_offsets();
    lists.values().slice(
        offsets[0] as usize,
        (offsets[lists.len()] - offsets[0]) as usize,
    )
}

/// The bytes that a batch's values take, not counting the rest of any buffer that they are a slice of.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

/// Copies text out of buffers that mostly hold other rows' text, which would otherwise be kept in
/// memory and written to the log with it.
pub fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compacted_array);
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        batch.schema(),
        columns.collect(),
        &options,
    )?)
}

/// As [`compacted`], for one column.
pub fn compacted_array(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::List(item) => {
            let lists = array.as_list();
            let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
            Arc::new(ListArray::new(
                item.clone(),
                offsets,
                compacted_array(&items_of(lists)),
                lists.nulls().cloned(),
            ))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let columns = array.as_struct().columns().iter().map(compacted_array);
            Arc::new(StructArray::new(
                fields.clone(),
                columns.collect(),
                array.nulls().cloned(),
            ))
        }
        DataType::Utf8View => {
            let (text, buffers) = (
                array.as_string_view(),
                array.as_string_view().data_buffers(),
            );
            let held: usize = buffers.iter().map(|buffer| buffer.capacity()).sum();
            match buffers.len() > 16 || held > text.total_buffer_bytes_used() * 5 / 4 {
                true => Arc::new(text.gc()),
                false => array.clone(),
            }
        }
        _ => array.clone(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ListBuilder, StringViewBuilder};

    use super::*;

    #[test]
    fn a_slice_of_lists_counts_and_keeps_only_its_own_items() {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        (0..1000).for_each(|row| lists.append_value([Some(format!("{row:020}"))]));
        let slice: ArrayRef = Arc::new(lists.finish().slice(500, 2));
        assert_eq!(array_bytes(&slice), 2 * (4 + 16 + 20));
        let compacted = compacted_array(&slice);
        assert!(*compacted == *slice && compacted.get_buffer_memory_size() < 400);
    }
}
