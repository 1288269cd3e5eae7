//! Keeps one statement from taking the process down, by overflowing the stack or by a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use futures::{Stream, StreamExt, stream};

use crate::{Error, ErrorKind, Result};

/// Runs `work` with at least `stack_bytes` of stack, which costs nothing if there is that much left.
/// DataFusion guards only some of its walks over a tree, and the application chose the thread.
pub(crate) fn guarded<T>(stack_bytes: usize, work: impl FnOnce() -> T) -> Result<T> {
    let work = || stacker::maybe_grow(stack_bytes, stack_bytes * 2, work);
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or_else(|| panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("a panic");
        ErrorKind::Internal.because(format!("internal error: {cause}"))
    })
}

/// As [`guarded`], for each step of a future.
pub(crate) async fn guarded_future<T>(
    stack_bytes: usize,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        guarded(stack_bytes, || work.as_mut().poll(context))
            .unwrap_or_else(|error| Poll::Ready(Err(error)))
    })
    .await
}

/// As [`guarded`], for each step of a stream.
pub(crate) fn guarded_stream<T, E: From<Error>>(
    stack_bytes: usize,
    mut items: impl Stream<Item = std::result::Result<T, E>> + Unpin,
) -> impl Stream<Item = std::result::Result<T, E>> {
    stream::poll_fn(move |context| {
        guarded(stack_bytes, || items.poll_next_unpin(context))
            .unwrap_or_else(|error| Poll::Ready(Some(Err(error.into()))))
    })
}
