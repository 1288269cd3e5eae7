//! terrane's table store.
//!
//! Files never change once written, one log decides what is committed, and a [`Snapshot`] is an
//! immutable value, so readers take no lock. A table is a list of segments. A stored segment is one
//! Parquet file for each column group, matched by position; a tail is a segment that is still in
//! memory, and durable through the log.
//!
//! Start at [`Store`], and [`Transaction`] for writes. Nothing here knows SQL or DataFusion.

mod background;
mod backup;
mod cache;
mod change;
mod claims;
mod commit;
mod difference;
mod error;
mod format;
mod freshness;
mod garbage;
mod holds;
mod keys;
mod load;
mod log;
mod lookup;
mod maintain;
mod manifest;
mod migrate;
mod narrow;
mod options;
mod read;
mod remote;
mod rewrite;
mod savepoint;
mod snapshot;
mod storage;
mod store;
mod table;
mod transaction;
mod turns;
mod update;
mod urgency;
mod write;

pub use background::Background;
pub use backup::Inventory;
pub use cache::Loan;
pub use commit::{Derivation, Deriver};
pub use difference::Difference;
pub use error::{Error, Result};
pub use format::statistics::{Bound, ChunkStatistics, bounds_to_array};
pub use format::{FORMAT_VERSION, is_storable};
pub use keys::OnConflict;
pub use load::{Loader, Staged};
pub use migrate::{AddressedRows, Conversion, ConvertedSegments, Migration};
pub use options::{Clock, Extent, Locator, Meter, Options, Pacer, Sizes};
pub use read::{MERGE_DISTANCE, Piece, SegmentReader, TableReader};
pub use remote::{Delivery, Outwork, WorkerStore};
pub use rewrite::Rewrite;
pub use savepoint::Savepoint;
pub use snapshot::{Continuous, HIDDEN, Snapshot, View};
pub use storage::disk::{Disk, DiskFile, LocalDisk};
pub use storage::{IoCounters, Location};
pub use store::Store;
pub use table::definition::{
    Check, ClockKind, Column, ColumnId, Definition, EventTime, Layout, SortKey, TableId, Tiling,
};
pub use table::origin::{Constant, Origin};
pub use table::segment::{RowAddress, Segment, SegmentId};
pub use table::tail::{array_bytes, batch_bytes, compacted, compacted_array};
pub use table::{RowGroup, Table};
pub use transaction::{Admitted, Transaction};
pub use urgency::Urgency;
