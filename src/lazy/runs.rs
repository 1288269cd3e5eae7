//! What the partitions of an operator share while it runs.

use parking_lot::Mutex;

/// The first partition to start makes the value. It is forgotten once all have theirs, so it is freed when they
/// end, and a plan can run again.
pub(crate) struct PerRun<T>(Mutex<Option<(T, usize)>>);

impl<T> Default for PerRun<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> PerRun<T> {
    pub fn get(&self, partitions: usize, make: impl FnOnce() -> T) -> T {
        let mut slot = self.0.lock();
        let (value, unstarted) = slot.take().unwrap_or_else(|| (make(), partitions));
        *slot = (unstarted > 1).then(|| (value.clone(), unstarted - 1));
        value
    }
}
