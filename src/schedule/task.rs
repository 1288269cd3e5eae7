//! Takes each poll of a statement's tasks through the gate, times it, and keeps it short.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::coop::poll_proceed;
use tokio::time::{Sleep, sleep};

use super::gate::{Class, INVITATION, Place};
use super::{Job, Scheduler};

/// Every operator gives way when tokio's budget of so many steps runs out. So using most of it up beforehand
/// shortens a poll, whoever wrote the operator.
const TOKIO_STEPS: u32 = 128;
const USUAL_STEPS: u32 = 16;
const LEAST_STEPS: u32 = 2;
/// The steps are doubled after a poll shorter than the first, and halved after one longer than the second.
const POLL_TIME: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(1));

thread_local! {
    /// The job that this thread is polling, which the tasks that it spawns belong to.
    static CURRENT: RefCell<Option<Arc<Job>>> = const { RefCell::new(None) };
}

/// One of a job's tasks.
pub(super) struct Task {
    pub job: Arc<Job>,
    queued: Option<Place>,
    /// Has the gate looked at again, in case a task that it invited never comes.
    reminder: Option<Pin<Box<Sleep>>>,
    steps: u32,
    short_polls: u32,
}

/// Held during a poll, so that a panic too gives everything back.
struct Polling<'a> {
    scheduler: &'a Scheduler,
    permit: Option<Class>,
    outer: Option<Arc<Job>>,
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        if let Some(permit) = self.permit {
            let wakers = self.scheduler.gate.lock().leave(permit);
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

impl Task {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            queued: None,
            reminder: None,
            steps: USUAL_STEPS,
            short_polls: 0,
        }
    }

    pub fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let job = self.job.clone();
        let mut polling = Polling {
            scheduler: &job.scheduler,
            permit: None,
            outer: CURRENT.replace(Some(job.clone())),
        };
        // A poll within another has that one's permit, and a commit under way waits for nothing.
        if !job.scheduler.is_in_use()
            || polling.outer.is_some()
            || job.urgency.is_committing() && job.class == Class::Urgent
        {
            self.withdraw();
            return work(context);
        }
        let (class, due) = job.priority();
        let (permit, wakers) =
            job.scheduler
                .gate
                .lock()
                .enter(&mut self.queued, class, due, context.waker());
        polling.permit = permit;
        wakers.into_iter().for_each(Waker::wake);
        if permit.is_none() {
            let _ = self
                .reminder
                .insert(Box::pin(sleep(2 * INVITATION)))
                .poll_unpin(context);
            return Poll::Pending;
        }
        self.reminder = None;
        for _ in self.steps..TOKIO_STEPS {
            match poll_proceed(context) {
                Poll::Ready(step) => step.made_progress(),
                Poll::Pending => break,
            }
        }
        let started = Instant::now();
        let outcome = work(context);
        let elapsed = started.elapsed();
        job.charge(elapsed);
        self.pace(elapsed);
        outcome
    }

    fn pace(&mut self, elapsed: Duration) {
        // Some work needs many steps at once to get anywhere, and has them after a run of short polls.
        self.short_polls = if elapsed < POLL_TIME.0 {
            self.short_polls.saturating_add(1)
        } else {
            0
        };
        let most = (USUAL_STEPS + self.short_polls / 8).min(TOKIO_STEPS);
        self.steps = match elapsed {
            _ if elapsed < POLL_TIME.0 => self.steps * 2,
            _ if elapsed > POLL_TIME.1 => self.steps / 2,
            _ => self.steps,
        }
        .clamp(LEAST_STEPS, most);
    }

    pub fn withdraw(&mut self) {
        if let Some(place) = self.queued.take() {
            let wakers = self.job.scheduler.gate.lock().withdraw(place);
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.withdraw();
    }
}

type Erased = Box<dyn Any + Send>;

struct Tracer;

impl JoinSetTracer for Tracer {
    fn trace_future(&self, mut work: BoxFuture<'static, Erased>) -> BoxFuture<'static, Erased> {
        let Some(mut task) = CURRENT.with_borrow(Option::clone).map(Task::new) else {
            return work;
        };
        let gated = poll_fn(move |context| {
            // It is aborted as soon as the statement's owner next looks.
            if task.job.urgency.is_late() && task.job.urgency.cancel() {
                task.withdraw();
                return Poll::Pending;
            }
            task.poll(context, |context| work.poll_unpin(context))
        });
        gated.boxed()
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Erased + Send>,
    ) -> Box<dyn FnOnce() -> Erased + Send> {
        work
    }
}

/// A process has one tracer. If the application has set its own, spawned tasks go round the gate.
pub(super) fn follow_spawned_tasks() {
    let _ = set_join_set_tracer(&Tracer);
}
