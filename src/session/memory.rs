//! How queries, key indexes and the cache share the memory.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;
use sysinfo::System;
use terrane_store::{Loan, Meter};

/// A pool that lends the cache some of its memory, less what it has given out itself.
#[derive(Debug)]
pub(super) struct Lender<P> {
    pool: P,
    loan: Arc<Loan>,
    /// Locked while the loan is set, so that an older reading of the pool cannot come last.
    most_lent: Mutex<u64>,
}

impl<P: MemoryPool> Lender<P> {
    pub fn new(pool: P, loan: Arc<Loan>, most_lent: u64) -> Self {
        loan.set(most_lent);
        Self {
            pool,
            loan,
            most_lent: most_lent.into(),
        }
    }

    fn settle(&self) {
        let most_lent = self.most_lent.lock();
        self.loan
            .set(most_lent.saturating_sub(self.reserved() as u64));
    }
}

impl<P: MemoryPool> fmt::Display for Lender<P> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}

impl<P: MemoryPool> MemoryPool for Lender<P> {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.pool.grow(reservation, more);
        self.settle();
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.pool.shrink(reservation, less);
        self.settle();
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        self.pool
            .try_grow(reservation, more)
            .map(|()| self.settle())
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

/// Memory that the store keeps, which queries then cannot have.
#[derive(Debug)]
pub(super) struct Reserved(pub MemoryReservation);

impl Meter for Reserved {
    fn set(&self, bytes: usize) {
        self.0.resize(bytes);
    }
}

/// The machine's memory, or the container's if that is less. A system that does not tell is taken to have 4 GiB.
pub(super) fn machine_memory() -> u64 {
    let Ok(mut system) = System::new() else {
        return 4 << 30;
    };
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    container.unwrap_or(u64::MAX).min(system.total_memory())
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    #[test]
    fn queries_have_their_whole_pool_whatever_was_lent() {
        let loan = Arc::<Loan>::default();
        let pool: Arc<dyn MemoryPool> =
            Arc::new(Lender::new(GreedyMemoryPool::new(300), loan.clone(), 100));
        let memory = MemoryConsumer::new("a query").register(&pool);
        for (used, lent) in [(0, 100), (30, 70), (300, 0), (90, 10)] {
            memory.try_resize(used).unwrap();
            assert_eq!(loan.bytes(), lent);
        }
        assert!(memory.try_resize(301).is_err());
        drop(memory);
        assert_eq!(loan.bytes(), 100);
    }
}
