//! Operators that find each left row's partners among all the right rows, and keep the left rows' order.

mod apply;
mod as_of;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{TryStreamExt, future};

pub(crate) use self::apply::{Apply, DomainRows};
pub(crate) use self::as_of::AsOf;
use super::exec::{Run, coalesced};
use crate::Error;
use crate::lazy::{LazyBatch, LazyStream};

/// Marks a left row that has no partner.
const NO_ROW: u32 = u32::MAX;

/// All of an input's rows. Their size is counted twice over, for the copy or the index that is made of them.
async fn gather(
    run: &Run,
    place: usize,
    memory: &Arc<MemoryReservation>,
) -> Result<Vec<RecordBatch>> {
    let collect = |batches: LazyStream| {
        let (schema, memory) = (run.inputs[place].schema(), memory.clone());
        let keep = move |batch: LazyBatch| {
            let batch = terrane_store::compacted(&batch.gathered(&schema)?).map_err(Error::from)?;
            memory
                .try_grow(2 * terrane_store::batch_bytes(&batch))
                .map(|()| batch)
        };
        let kept = coalesced(batches).and_then(move |batch| future::ready(keep(batch)));
        kept.try_collect::<Vec<_>>()
    };
    Ok(run.for_each_partition(place, collect).await?.concat())
}

async fn right_rows(run: &Run, memory: &Arc<MemoryReservation>) -> Result<RecordBatch> {
    Ok(concat_batches(
        &run.inputs[1].schema(),
        &gather(run, 1, memory).await?,
    )?)
}

fn converter(schema: &Schema, places: &[usize]) -> Result<RowConverter> {
    let fields = places
        .iter()
        .map(|&place| SortField::new(schema.field(place).data_type().clone()));
    Ok(RowConverter::new(fields.collect())?)
}

fn columns_at(batch: &RecordBatch, places: &[usize]) -> Vec<ArrayRef> {
    places
        .iter()
        .map(|&place| batch.column(place).clone())
        .collect()
}

/// A row for each pair of positions.
fn paired(left: &RecordBatch, right: &RecordBatch, pairs: &[(u32, u32)]) -> Result<LazyBatch> {
    let (lefts, rights): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let nulls = NullBuffer::from_iter(rights.iter().map(|&row| row != NO_ROW));
    let rights = rights
        .into_iter()
        .map(|row| if row == NO_ROW { 0 } else { row });
    let rights = UInt32Array::new(rights.collect(), Some(nulls));
    let mut columns = take_arrays(left.columns(), &UInt32Array::from(lefts), None)?;
    columns.extend(match right.num_rows() {
        0 => (right.columns().iter())
            .map(|column| arrow::array::new_null_array(column.data_type(), pairs.len()))
            .collect(),
        _ => take_arrays(right.columns(), &rights, None)?,
    });
    let named = columns.into_iter().map(|column| ("", column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(named)?.into())
}
