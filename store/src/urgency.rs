//! How soon a statement is wanted, and whether it can still be called off.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Among writers, one with no deadline goes as if it had this one, so that it cannot starve.
const PATIENCE: Duration = Duration::from_secs(1);

const OPEN: u8 = 0;
const CANCELLED: u8 = 1;
const COMMITTING: u8 = 2;

/// Shared by a statement and its transaction. Either it is cancelled or it commits, and never both.
#[derive(Debug, Default)]
pub struct Urgency {
    deadline: Option<Instant>,
    /// The earliest deadline of the writers that it has kept waiting.
    inherited: Mutex<Option<Instant>>,
    state: AtomicU8,
}

impl Urgency {
    /// With a deadline, it does not start to commit any later.
    pub fn new(deadline: Option<Instant>) -> Self {
        Self {
            deadline,
            ..Self::default()
        }
    }

    /// Its own deadline.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The earliest deadline that depends on it.
    pub fn due(&self) -> Option<Instant> {
        self.deadline
            .into_iter()
            .chain(*self.inherited.lock())
            .min()
    }

    /// Whether its deadline has passed.
    pub fn is_late(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Keeps it from committing. Returns false if it is too late for that.
    pub fn cancel(&self) -> bool {
        self.state.compare_exchange(OPEN, CANCELLED, SeqCst, SeqCst) != Err(COMMITTING)
    }

    /// Whether it has passed the point of no return.
    pub fn is_committing(&self) -> bool {
        self.state.load(SeqCst) == COMMITTING
    }

    /// The point of no return, which it passes unless it is cancelled or late.
    pub fn start_committing(&self) -> Result<()> {
        let next = if self.is_late() {
            CANCELLED
        } else {
            COMMITTING
        };
        match self
            .state
            .compare_exchange(OPEN, next, SeqCst, SeqCst)
            .map_or_else(|state| state, |_| next)
        {
            COMMITTING => Ok(()),
            _ => Err(Error::Cancelled),
        }
    }

    /// Its commit was refused, and it may try again.
    pub(crate) fn reopen(&self) {
        let _ = self
            .state
            .compare_exchange(COMMITTING, OPEN, SeqCst, SeqCst);
    }

    pub(crate) fn inherit(&self, deadline: Instant) {
        let mut inherited = self.inherited.lock();
        *inherited = Some(inherited.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// Where it goes among writers if it starts to wait now.
    pub(crate) fn place(&self) -> Instant {
        self.due().unwrap_or_else(|| Instant::now() + PATIENCE)
    }
}
