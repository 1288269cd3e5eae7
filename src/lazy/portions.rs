//! Batches gathered for work that is done on many at once.

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::{Error, Result};

/// Cuts a stream into runs of batches, each of which ends once it `is_full` of so many rows and bytes.
pub(crate) fn portions<E: Into<Error> + 'static>(
    input: impl Stream<Item = Result<RecordBatch, E>> + Send + Unpin + 'static,
    is_full: impl Fn(usize, usize) -> bool + Copy + Send + 'static,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let input = input.err_into::<Error>().fuse();
    let portions = stream::try_unfold(input, move |mut input| async move {
        let (mut run, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while (run.is_empty() || !is_full(rows, bytes))
            && let Some(batch) = input.try_next().await?
        {
            rows += batch.num_rows();
            bytes += terrane_store::batch_bytes(&batch);
            run.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok((!run.is_empty()).then_some((run, input)))
    });
    portions.boxed()
}
