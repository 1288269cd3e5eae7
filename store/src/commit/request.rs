//! What the committer can be asked to do.

use std::sync::Arc;
use std::time::Instant;

use roaring::RoaringBitmap;
use tokio::sync::oneshot;

use crate::change::{Change, TableChange};
use crate::claims::Claim;
use crate::holds::Hold;
use crate::keys::KeyedRows;
use crate::rewrite::NextIndex;
use crate::table::segment::{Destination, Files};
use crate::turns::Turn;
use crate::{
    ColumnId, Definition, IoCounters, OnConflict, Result, Segment, SegmentId, Snapshot, Table,
    TableId, Urgency,
};

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

pub(crate) enum Request {
    Commit(Commit),
    /// The snapshot after every earlier request.
    Snapshot(Reply<Arc<Snapshot>>),
    /// Starts a new log file, and gives its number and the snapshot that it follows.
    Rotate(Reply<(u64, Arc<Snapshot>)>),
    BuildIndex(TableId),
}

pub(crate) struct Commit {
    pub work: Work,
    pub io: Arc<IoCounters>,
    pub urgency: Arc<Urgency>,
    /// Commits that wait together go in this order.
    pub place: Instant,
    /// The number of new rows that were stored.
    pub reply: Reply<usize>,
}

pub(crate) enum Work {
    Write(Write),
    Swap(Swap),
    /// Nothing but what the deriver adds.
    Derive,
}

impl From<Write> for Work {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}

/// A transaction's changes.
pub(crate) struct Write {
    pub base: Arc<Snapshot>,
    pub catalog: Vec<Change>,
    pub tables: Vec<TableWrite>,
    pub _turns: Vec<Turn>,
}

pub(crate) struct TableWrite {
    pub id: TableId,
    /// The table in the transaction's snapshot, unless the transaction created it.
    pub base: Option<Arc<Table>>,
    pub truncate: bool,
    /// Segments of `base`, and the positions to delete there.
    pub deletes: Vec<(Segment, RoaringBitmap)>,
    pub updates: Vec<InPlace>,
    pub inserts: Vec<Insert>,
    /// `None` if the transaction resolved keys itself, so that a taken key is a conflict.
    pub on_conflict: Option<OnConflict>,
    pub clock: i64,
    pub split_off: Vec<Vec<ColumnId>>,
    pub switch: Option<Switch>,
    /// A rewrite that follows the write.
    pub swap: Option<Swap>,
}

/// What a schema change does to the rows that are committed.
pub(crate) struct Switch {
    /// The table's count of writes when these were worked out.
    pub writes: u64,
    pub changes: Vec<TableChange>,
    pub _frozen: Option<Hold>,
}

impl TableWrite {
    pub fn new(id: TableId, base: Option<Arc<Table>>) -> Self {
        Self {
            id,
            base,
            truncate: false,
            deletes: Vec::new(),
            updates: Vec::new(),
            inserts: Vec::new(),
            on_conflict: None,
            clock: i64::MIN,
            split_off: Vec::new(),
            switch: None,
            swap: None,
        }
    }
}

/// New rows. Their keys are read beforehand, to keep that work off the committer.
pub(crate) struct Insert {
    pub segment: Segment,
    pub keys: Vec<KeyedRows>,
}

/// A segment with new files, in which `rows` changed.
pub(crate) struct InPlace {
    pub segment: Segment,
    pub rows: RoaringBitmap,
    /// Empty unless event times changed, which the index must learn.
    pub keys: Vec<KeyedRows>,
    pub _claim: Arc<Claim>,
}

/// The end of a rewrite: the same rows, in other files.
pub(crate) struct Swap {
    pub table: TableId,
    /// The one that the files were written for.
    pub definition: Arc<Definition>,
    pub replacement: Replacement,
    pub _claims: Vec<Claim>,
}

pub(crate) enum Replacement {
    /// The rows keep their positions.
    Files(SegmentId, Arc<Files>),
    Segments {
        /// Each segment as the rewrite read it, and where each of its rows went.
        sources: Vec<(Segment, Vec<Destination>)>,
        targets: Vec<Insert>,
        index: Option<Box<NextIndex>>,
        /// The clock by which rows were dropped as expired.
        clock: i64,
    },
}
