//! A statement from its admission to its end, which may be that it is cancelled.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use futures::FutureExt;
use parking_lot::Mutex;
use terrane_store::Urgency;
use tokio::time::{Sleep, sleep_until};

use super::task::Task;
use super::{Class, Job, Scheduler};
use crate::{Error, ErrorKind, Result};

/// Stops a session's statement from another task.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<Mutex<Weak<Job>>>);

impl Canceller {
    /// Has the statement that began last fail with [`ErrorKind::Cancelled`], unless it is over or is committing.
    pub fn cancel(&self) {
        if let Some(job) = self.0.lock().upgrade() {
            let _ = job.stopped.set(());
            job.owner.wake();
        }
    }
}

pub(crate) struct Scheduled {
    task: Task,
    shape: u64,
    alarm: Option<Pin<Box<Sleep>>>,
    has_finished: bool,
}

impl Scheduled {
    /// `shape` is `None` for a statement that is never refused.
    pub fn admit(
        scheduler: &Arc<Scheduler>,
        urgency: &Arc<Urgency>,
        class: Class,
        arrived: Instant,
        shape: Option<u64>,
    ) -> Result<Self> {
        let job = Job::new(scheduler, urgency.clone(), class, arrived);
        scheduler.admit(&job, shape.unwrap_or(0), shape.is_some())?;
        Ok(Self {
            task: Task::new(job),
            shape: shape.unwrap_or(0),
            alarm: None,
            has_finished: false,
        })
    }

    pub fn obey(&self, canceller: &Canceller) {
        *canceller.0.lock() = Arc::downgrade(&self.task.job);
    }

    /// Does `work` in its turns, until it ends or must stop.
    pub async fn run<T>(
        &mut self,
        canceller: &Canceller,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.obey(canceller);
        let mut work = pin!(work);
        poll_fn(|context| self.poll(context, |context| work.poll_unpin(context))).await
    }

    /// Says that it has done all its work.
    pub fn finish(&mut self) {
        self.has_finished = true;
    }

    /// Why it must stop, if it must and still can.
    fn objection(&self) -> Option<Error> {
        let job = &self.task.job;
        let cause = match job.stopped.get() {
            Some(()) => "the statement was cancelled on request",
            None if job.urgency.is_late() => "the statement was cancelled at its deadline",
            None => return None,
        };
        job.urgency
            .cancel()
            .then(|| ErrorKind::Cancelled.because(cause))
    }

    /// Takes a step of the statement when it is its turn. What is ready only after the deadline is not given.
    pub fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        self.task.job.owner.register(context.waker());
        if let Some(error) = self.objection() {
            return Poll::Ready(Err(error));
        }
        let outcome = self.task.poll(context, work);
        match (&outcome, self.task.job.urgency.deadline()) {
            (Poll::Ready(Ok(_)), Some(_)) => {}
            (Poll::Pending, Some(deadline)) => {
                let alarm = self
                    .alarm
                    .get_or_insert_with(|| Box::pin(sleep_until(deadline.into())));
                if alarm.poll_unpin(context).is_pending() {
                    return outcome;
                }
            }
            _ => return outcome,
        }
        self.objection()
            .map_or(outcome, |error| Poll::Ready(Err(error)))
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        let job = &self.task.job;
        // A commit that is still queued is not wanted any more.
        job.urgency.cancel();
        job.scheduler
            .close(job, self.shape, self.has_finished, job.urgency.is_late());
    }
}
