//! Firm deadlines, after FCSA-RTSBD: the earliest runs first, what cannot be on time is refused, and feedback
//! corrects for wrong estimates. While no session has a deadline, statements go round all of it.

mod admission;
mod control;
mod gate;
mod statement;
mod task;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use terrane_store::{Pacer, Urgency};

pub(crate) use self::admission::shape_of;
use self::admission::{Costs, Demand};
use self::control::Control;
pub(crate) use self::control::Window;
pub(crate) use self::gate::Class;
use self::gate::Gate;
pub use self::statement::Canceller;
pub(crate) use self::statement::Scheduled;
use self::task::Task;
use crate::error::refuse;
use crate::{Clock, Result};

/// How statements with deadlines share the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduling {
    /// The earliest deadline runs first, and a statement that is not expected to be on time is refused.
    #[default]
    Feedback,
    /// The earliest deadline runs first, and nothing is refused.
    EarliestDeadline,
    /// The earliest arrival runs first, and nothing is refused.
    FirstCome,
}

/// A session's deadline. The scheduler is in use while there is any.
#[derive(Debug)]
pub(crate) struct Deadline {
    pub after: Duration,
    _use: Arc<()>,
}

pub(crate) struct Scheduler {
    policy: Scheduling,
    cores: usize,
    uses: Arc<()>,
    gate: Mutex<Gate>,
    /// The time that statements with a deadline have run in the open window.
    busy_nanos: AtomicU64,
    books: Mutex<Books>,
}

struct Books {
    costs: Costs,
    control: Control,
    opened: Instant,
    /// The admitted statements that have not ended, by deadline and address, with what each is expected to cost.
    pending: BTreeMap<(Instant, usize), (Arc<Job>, f64)>,
}

/// A statement, or a thread of housekeeping.
struct Job {
    scheduler: Arc<Scheduler>,
    urgency: Arc<Urgency>,
    class: Class,
    arrived: Instant,
    used_nanos: AtomicU64,
    /// Set when it is asked to stop, which wakes its owner.
    stopped: OnceLock<()>,
    owner: AtomicWaker,
}

impl Job {
    fn new(
        scheduler: &Arc<Scheduler>,
        urgency: Arc<Urgency>,
        class: Class,
        arrived: Instant,
    ) -> Arc<Self> {
        Arc::new(Self {
            scheduler: scheduler.clone(),
            class: urgency.deadline().map_or(class, |_| Class::Urgent),
            urgency,
            arrived,
            used_nanos: 0.into(),
            stopped: OnceLock::new(),
            owner: AtomicWaker::new(),
        })
    }

    fn priority(&self) -> (Class, Option<Instant>) {
        match self.urgency.due() {
            None => (self.class, None),
            Some(_) if self.scheduler.policy == Scheduling::FirstCome => {
                (Class::Urgent, Some(self.arrived))
            }
            due => (Class::Urgent, due),
        }
    }

    fn charge(&self, elapsed: Duration) {
        // Others do not count, or one long report would shut out every deadline.
        if self.class == Class::Urgent {
            self.used_nanos
                .fetch_add(elapsed.as_nanos() as u64, Relaxed);
            self.scheduler
                .busy_nanos
                .fetch_add(elapsed.as_nanos() as u64, Relaxed);
        }
    }

    fn used(&self) -> f64 {
        self.used_nanos.load(Relaxed) as f64 / 1e9
    }

    fn key(self: &Arc<Self>) -> Option<(Instant, usize)> {
        Some((self.urgency.deadline()?, Arc::as_ptr(self).addr()))
    }
}

impl Scheduler {
    pub fn new(policy: Scheduling, cores: usize, clock: &dyn Clock) -> Arc<Self> {
        let books = Books {
            costs: Costs::default(),
            control: Control::new(clock.now_micros()),
            opened: Instant::now(),
            pending: BTreeMap::new(),
        };
        Arc::new(Self {
            policy,
            cores,
            uses: Arc::default(),
            gate: Gate::new(cores).into(),
            busy_nanos: 0.into(),
            books: books.into(),
        })
    }

    pub fn deadline(&self, after: Duration) -> Deadline {
        task::follow_spawned_tasks();
        drop(self.books());
        Deadline {
            after,
            _use: self.uses.clone(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.uses) > 1
    }

    /// The books, brought up to now.
    fn books(&self) -> MutexGuard<'_, Books> {
        let (mut books, now, busy) = (
            self.books.lock(),
            Instant::now(),
            self.busy_nanos.load(Relaxed),
        );
        let seconds = (now - books.opened).as_secs_f64();
        if books
            .control
            .observe(seconds, busy as f64 / 1e9 / self.cores as f64)
        {
            self.busy_nanos.fetch_sub(busy, Relaxed);
            books.opened = now;
        }
        books
    }

    /// The recent windows, with the open one last.
    pub fn windows(&self) -> Vec<Window> {
        let control = &self.books().control;
        control
            .closed
            .iter()
            .chain([&control.open])
            .cloned()
            .collect()
    }

    pub fn note_freshness(&self, freshness: f64) {
        self.books().control.open.freshness = Some(freshness);
    }

    /// Lists a job that has a deadline, or refuses it.
    fn admit(&self, job: &Arc<Job>, shape: u64, may_refuse: bool) -> Result<()> {
        let Some(key) = job.key() else {
            return Ok(());
        };
        let (books, now) = (&mut *self.books(), Instant::now());
        let time_left = |deadline: Instant| deadline.saturating_duration_since(now).as_secs_f64();
        let expected = books.costs.expected(shape, time_left(key.0));
        let newcomer = Demand {
            time_left: time_left(key.0),
            expected,
            used: 0.0,
        };
        let pending = books
            .pending
            .iter()
            .map(|(&(deadline, _), (job, expected))| Demand {
                time_left: time_left(deadline),
                expected: *expected,
                used: job.used(),
            });
        let window = &mut books.control.open;
        if may_refuse
            && self.policy == Scheduling::Feedback
            && !admission::fits(newcomer, pending, window.bound * self.cores as f64)
        {
            window.refused += 1;
            books.costs.note_refusal(shape);
            refuse!(
                Cancelled,
                "the statement was refused: it is expected to need {:.1} ms, which does not fit before its deadline beside {} others",
                expected * 1e3,
                books.pending.len()
            );
        }
        window.admitted += 1;
        books.pending.insert(key, (job.clone(), expected));
        Ok(())
    }

    /// `has_finished` tells that it did all of its work.
    fn close(&self, job: &Arc<Job>, shape: u64, has_finished: bool, is_late: bool) {
        let Some(key) = job.key() else {
            return;
        };
        let mut books = self.books();
        books.pending.remove(&key);
        if has_finished || is_late {
            books.costs.learn(shape, job.used(), has_finished);
        }
        match is_late {
            true => books.control.open.missed += 1,
            false => books.control.open.on_time += 1,
        }
    }
}

/// Has housekeeping give way to statements.
#[derive(Clone)]
pub(crate) struct Housekeeping(pub Arc<Scheduler>);

impl std::fmt::Debug for Housekeeping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Housekeeping")
    }
}

impl Pacer for Housekeeping {
    fn paced<'a>(&self, mut work: BoxFuture<'a, ()>) -> BoxFuture<'a, ()> {
        let mut task = Task::new(Job::new(
            &self.0,
            Arc::default(),
            Class::Optional,
            Instant::now(),
        ));
        poll_fn(move |context| task.poll(context, |context| work.poll_unpin(context))).boxed()
    }
}
