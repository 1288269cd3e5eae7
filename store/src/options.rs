//! What a caller chooses when it opens a store.

use std::fmt::Debug;
use std::sync::Arc;

/// Tells the time. The store never reads the system clock for a table, so tests can move time.
pub trait Clock: Debug + Send + Sync {
    /// Microseconds since 1970-01-01 00:00 UTC.
    fn now_micros(&self) -> i64;
}

/// How a store runs. None of it is saved, and none of it changes an answer.
#[derive(Clone, Debug)]
pub struct Options {
    /// The time for tables on the wall clock.
    pub clock: Arc<dyn Clock>,
    /// The most bytes of decoded arrays to keep. Zero turns the cache off.
    pub cache_bytes: u64,
    /// The largest key index to keep for one table. Past it, keys are found by reading them.
    pub index_bytes: u64,
    /// Whether a thread flushes, compacts and checkpoints. Without one, call `Store::maintain`.
    pub background: bool,
    /// Where rows are cut into row groups and segments.
    pub sizes: Sizes,
}

/// Sizes at which the store cuts, flushes and checkpoints. Tests shrink them to reach those paths.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// The most rows in a segment. A statement with a quarter as many writes its own segments.
    pub segment_rows: usize,
    /// The length of log after which a checkpoint is due.
    pub log_bytes: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            row_group_rows: 1 << 17,
            segment_rows: 1 << 20,
            log_bytes: 64 << 20,
        }
    }
}

/// Rows in a decoded array: DataFusion's batch size, so that a scan hands arrays on whole.
pub(crate) const BATCH_ROWS: usize = 8192;
/// Decoded sizes at which wide rows are cut before they reach the limits in [`Sizes`].
pub(crate) const ROW_GROUP_BYTES: usize = 128 << 20;
pub(crate) const SEGMENT_BYTES: usize = 512 << 20;
pub(crate) const TAIL_BYTES: usize = 64 << 20;
