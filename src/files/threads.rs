//! Work on files that would block the runtime, or that several threads can share.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, StreamExt, stream};

use crate::{ErrorKind, Result};

/// Work on less than this takes no longer than handing it to another thread.
const LIGHT_BYTES: usize = 8 << 10;

/// Does `work` on a thread that may block.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let task = SpawnedTask::spawn_blocking(work).join_unwind();
    (task.await).map_err(|cause| ErrorKind::Internal.because(cause.to_string()))?
}

/// Takes each item on a thread that may block, so that dropping the stream stops the reading.
pub(super) fn one_by_one<T: Send + 'static>(
    items: impl Iterator<Item = Result<T>> + Send + 'static,
) -> impl Stream<Item = Result<T>> + Send {
    stream::try_unfold(items, |mut items| {
        blocking(move || Ok(items.next().transpose()?.map(|item| (item, items))))
    })
}

/// Gives each item and its number to `work`, several at once, and keeps their order.
pub(super) fn side_by_side<T: Send + 'static, U: Send + 'static>(
    items: impl Stream<Item = Result<T>> + Send,
    threads: usize,
    bytes_of: fn(&T) -> usize,
    work: impl Fn(usize, T) -> Result<U> + Send + Sync + 'static,
) -> impl Stream<Item = Result<U>> + Send {
    let work = Arc::new(work);
    let tasks = items.enumerate().map(move |(number, item)| {
        let work = work.clone();
        async move {
            match item? {
                item if bytes_of(&item) < LIGHT_BYTES => work(number, item),
                item => blocking(move || work(number, item)).await,
            }
        }
    });
    tasks.buffered(threads + 1)
}
