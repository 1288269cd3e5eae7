//! INSERT, UPDATE, DELETE and COPY.
//!
//! Each is a query and a consumer of its rows. The query reads the snapshot from before the statement,
//! so a statement never sees its own changes.

mod adoptions;
mod copy;
mod insert;
mod literals;
mod on_conflict;
mod returning;
pub(super) mod select;
mod target;
mod update;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use sqlparser::ast::{Statement, With};

pub(super) use self::adoptions::Adoptions;
pub(super) use self::target::{Target, columns_in, evaluate};
use super::dispatch::Execution;
use crate::Result;
use crate::error::refuse;
use crate::plan::Planned;

impl Execution<'_> {
    /// The query under a write, for EXPLAIN.
    pub(super) async fn plan_source_of(
        &self,
        write: &Statement,
        with: Option<&With>,
    ) -> Result<Planned> {
        let query = match write {
            Statement::Insert(insert) => insert::source_of(insert, with)?,
            Statement::Update(update) => self.plan_update(update, with)?.query,
            Statement::Delete(delete) => self.plan_delete(delete, with)?.query,
            Statement::CreateTable(create) if create.query.is_some() => {
                *create.query.clone().expect("it was checked")
            }
            _ => refuse!(Unsupported, "this statement has no plan to explain"),
        };
        self.planner().query(query).await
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
