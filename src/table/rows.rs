//! Rows outside any plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{Field, Schema};
use itertools::Itertools;
use terrane_store::{ColumnId, TableReader};

use crate::Result;

/// A batch whose columns are known by their places alone.
pub(crate) fn rows_of(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = columns
        .iter()
        .map(|c| Field::new("", c.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}

/// How many rows a table has, and these of their columns.
pub(crate) async fn read_all(
    reader: &TableReader,
    ids: &[ColumnId],
) -> Result<(usize, Vec<ArrayRef>)> {
    let definition = reader.table().definition();
    let (mut count, mut parts) = (
        0,
        ids.iter()
            .map(|&id| vec![new_empty_array(&definition.column(id).data_type)])
            .collect_vec(),
    );
    for row_groups in reader
        .table()
        .row_groups()
        .chunk_by(|a, b| a.segment == b.segment)
    {
        let segment = reader.segment(
            row_groups[0].segment,
            ids,
            row_groups.iter().map(|group| group.index).collect(),
        );
        for group in row_groups {
            for piece in segment.read(group.index).await? {
                let (rows, columns) = piece.into_live()?;
                count += rows;
                parts
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(parts, column)| parts.push(column));
            }
        }
    }
    let columns = parts
        .into_iter()
        .map(|parts| concat(&parts.iter().map(AsRef::as_ref).collect_vec()));
    Ok((count, columns.try_collect()?))
}
