//! What a caller chooses when it opens a store.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::future::BoxFuture;

use crate::{Column, Definition, Deriver, HIDDEN, Loan, Tiling};

/// Tells the time. The store never reads the system clock for a table, so tests can move time.
pub trait Clock: Debug + Send + Sync {
    /// Microseconds since 1970-01-01 00:00 UTC.
    fn now_micros(&self) -> i64;
}

/// A box, as its [`Locator`] encodes it.
pub type Extent = [u64; 6];

/// Tells where the values of some columns lie. The store keeps their boxes, and keeps neighbours together.
pub trait Locator: Debug + Send + Sync {
    /// Whether the column's values have places.
    fn locates(&self, column: &Column) -> bool;
    /// The box around the values, if they have places.
    fn extent(&self, column: &Column, arrays: &[ArrayRef]) -> Option<Extent>;
    /// The numbers of the values, counted across the arrays, in an order that keeps neighbours together.
    fn order(&self, arrays: &[ArrayRef]) -> Vec<u32>;
    /// The tile of each value.
    fn tiles(&self, tiling: &Tiling, arrays: &[ArrayRef]) -> Vec<u32>;
}

/// How a store runs. None of it is saved, and none of it changes an answer.
#[derive(Clone, Debug)]
pub struct Options {
    /// The time for tables on the wall clock.
    pub clock: Arc<dyn Clock>,
    /// The most bytes of decoded arrays to keep. Zero turns the cache off.
    pub cache_bytes: u64,
    /// What the cache may have besides.
    pub cache_loan: Option<Arc<Loan>>,
    /// The most bytes of key indexes to keep. A table whose index would pass that finds keys by reading them.
    pub index_bytes: u64,
    /// Is told how many bytes those are.
    pub index_meter: Option<Arc<dyn Meter>>,
    /// Whether a thread flushes, compacts and checkpoints. Without one, call `Store::maintain`.
    pub background: bool,
    /// Where rows are cut into row groups and segments.
    pub sizes: Sizes,
    /// Without one, no column has places.
    pub locator: Option<Arc<dyn Locator>>,
    /// Without one, a commit is only what its transaction wrote.
    pub deriver: Option<Arc<dyn Deriver>>,
    /// Tells the housekeeping thread when to give way.
    pub pacer: Option<Arc<dyn Pacer>>,
}

/// Counts memory that the store keeps.
pub trait Meter: Debug + Send + Sync {
    /// It is now so many bytes.
    fn set(&self, bytes: usize);
}

/// Decides when work that can wait takes its next step.
pub trait Pacer: Debug + Send + Sync {
    /// The same work, at that pace.
    fn paced<'a>(&self, work: BoxFuture<'a, ()>) -> BoxFuture<'a, ()>;
}

impl Options {
    /// The place of the column that a table's rows are clustered by: that of its tiles, or its first that has places.
    pub(crate) fn cluster_column(&self, definition: &Definition) -> Option<usize> {
        if let Some(tiling) = &definition.tiling {
            return Some(definition.position(tiling.column));
        }
        // A hidden table may rely on the order of its rows.
        let locator = self
            .locator
            .as_ref()
            .filter(|_| !definition.name.starts_with(HIDDEN))?;
        definition
            .columns
            .iter()
            .position(|column| locator.locates(column))
    }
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

impl Sizes {
    /// Clustered rows have smaller row groups, since a query of a small area reads whole ones.
    pub(crate) fn clustered_row_group_rows(&self) -> usize {
        self.row_group_rows.div_ceil(4)
    }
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
