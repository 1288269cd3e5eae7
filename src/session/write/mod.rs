//! INSERT, UPDATE, DELETE and COPY.
//!
//! Each is a query and a consumer of its rows. The query reads the snapshot from before the statement,
//! so a statement never sees its own changes.

mod adoptions;
mod copy;
mod insert;
mod keyed;
mod literals;
mod on_conflict;
mod returning;
pub(super) mod select;
mod signature;
mod target;
mod update;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use sqlparser::ast::{Query, Statement, With};

pub(super) use self::adoptions::Adoptions;
pub(super) use self::target::{Target, columns_in, evaluate};
use super::dispatch::Execution;
use crate::Result;
use crate::error::refuse;

impl Execution<'_> {
    /// The query under a write.
    pub(super) fn source_of(&self, write: &Statement, with: Option<&With>) -> Result<Query> {
        Ok(match write {
            Statement::Insert(insert) => insert::source_of(insert, with)?,
            Statement::Update(update) => self.plan_update(update, with)?.query,
            Statement::Delete(delete) => self.plan_delete(delete, with)?.query,
            Statement::CreateTable(create) if create.query.is_some() => {
                *create.query.clone().expect("it was checked")
            }
            _ => refuse!(Unsupported, "this statement has no plan to explain"),
        })
    }
}

/// The next rows of a stream as one batch, of about `bytes` unless the stream ends first.
async fn next_chunk(
    rows: &mut SendableRecordBatchStream,
    bytes: usize,
) -> Result<Option<RecordBatch>> {
    let (mut batches, mut gathered) = (Vec::new(), 0);
    while gathered < bytes
        && let Some(batch) = rows.try_next().await?
    {
        gathered += batch.get_array_memory_size();
        batches.push(batch);
    }
    let chunk = batches
        .first()
        .map(|first| concat_batches(&first.schema(), &batches));
    Ok(chunk.transpose()?)
}

/// There is at least one batch.
fn stream_of(batches: Vec<RecordBatch>) -> SendableRecordBatchStream {
    let schema = batches[0].schema();
    let batches = futures::stream::iter(batches.into_iter().map(Ok));
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}
