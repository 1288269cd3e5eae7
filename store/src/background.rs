//! Threads that belong to a database.

use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;
use tokio::task::JoinError;

use crate::{Error, Result};

/// A thread with a small runtime of its own, so that it works whatever runtime the application has,
/// and however busy that is. Dropping it asks the task to stop, and waits until it has.
#[derive(Debug)]
pub struct Background {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// Runs the future that `task` makes. It must end soon after the receiver resolves.
    pub fn spawn<F: Future<Output = ()>>(
        name: &str,
        task: impl FnOnce(oneshot::Receiver<()>) -> F + Send + 'static,
    ) -> Result<Self> {
        let failed = |error| Error::io("start", format!("the thread {name}"), &error);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || runtime.block_on(task(stopped)))
            .map_err(failed)?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.take();
        if let Some(thread) = self.thread.take()
            && thread.join().is_err()
        {
            tracing::error!("a background thread panicked");
        }
    }
}

/// Starts `work` at once on a blocking thread. Awaiting it passes a panic on.
pub(crate) fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = tokio::task::spawn_blocking(work);
    async move { joined(task.await) }
}

/// What a task gave. A panic is passed on.
pub(crate) fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    match outcome {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::Closed),
    }
}
