//! Keeps housekeeping from moving the rows that a schema change is converting.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::TableId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// Only flushes run, and no UPDATE works in place. That merely spares converting rows twice.
    Calm,
    /// No rewrite is committed. The switch relies on it.
    Frozen,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Holds(Arc<Mutex<Vec<(TableId, Level)>>>);

/// Released on drop.
#[derive(Debug)]
pub(crate) struct Hold(Holds, (TableId, Level));

impl Holds {
    pub fn hold(&self, table: TableId, level: Level) -> Hold {
        self.0.lock().push((table, level));
        Hold(self.clone(), (table, level))
    }

    pub fn level(&self, table: TableId) -> Option<Level> {
        self.0
            .lock()
            .iter()
            .filter(|(held, _)| *held == table)
            .map(|&(_, level)| level)
            .max()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.0.0.lock();
        let place = holds.iter().position(|hold| *hold == self.1);
        holds.swap_remove(place.expect("it was added"));
    }
}
