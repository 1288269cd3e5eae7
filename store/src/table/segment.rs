//! A segment: a run of rows that keep their positions until a commit replaces it.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::deletions::Deletions;
use super::tail::{Tail, array_bytes};
use crate::format::file::{DataFile, StoredColumn};
use crate::{ChunkStatistics, ColumnId, Definition};

/// Names a segment within its table. Later segments have greater ids, and none is used twice.
pub type SegmentId = u32;

/// Where a row is: its segment in the high half, and its position there in the low.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowAddress(pub u64);

impl RowAddress {
    pub(crate) fn new(segment: SegmentId, position: usize) -> Self {
        Self(u64::from(segment) << 32 | position as u64)
    }

    pub(crate) fn segment(self) -> SegmentId {
        (self.0 >> 32) as u32
    }

    pub(crate) fn position(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn plus(self, rows: usize) -> Self {
        Self(self.0 + rows as u64)
    }
}

/// The files of a stored segment. All have the same rows, in the same order and row groups.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Files {
    /// The number of rows in each row group.
    pub row_groups: Vec<u32>,
    /// About how much memory the rows take when decoded.
    pub decoded_bytes: usize,
    /// Whether the rows are in the order that the table asks for, or else in order of place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clustered: bool,
    /// Its last tile, if a worker wrote it, and so it has only neighbouring ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<u32>,
    pub files: Vec<DataFile>,
}

impl Files {
    /// `None` if the column was added to the table after the segment was written.
    pub fn column(&self, id: ColumnId) -> Option<(&DataFile, &Arc<StoredColumn>)> {
        self.files.iter().find_map(|file| {
            let column = file.columns.iter().find(|column| column.id == id)?;
            Some((file, column))
        })
    }

    /// Whether it has all of a table's columns, and no others.
    pub fn has_columns_of(&self, definition: &Definition) -> bool {
        let stored = self.files.iter().flat_map(DataFile::column_ids);
        stored
            .sorted_unstable()
            .eq(definition.column_ids().into_iter().sorted_unstable())
    }

    /// The same rows in other files.
    pub fn with_files(&self, files: Vec<DataFile>) -> Self {
        Self {
            row_groups: self.row_groups.clone(),
            decoded_bytes: self.decoded_bytes,
            clustered: self.clustered,
            tile: self.tile,
            files,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Stored(Arc<Files>),
    Tail(Arc<Tail>),
}

/// A segment as one snapshot sees it.
#[derive(Clone, Debug)]
pub struct Segment {
    pub(crate) id: SegmentId,
    pub(crate) rows: Rows,
    pub(crate) row_count: usize,
    pub(crate) deletions: Deletions,
    pub(crate) lineage: Arc<Lineage>,
    /// The rows that the last UPDATE in place changed, which also gave it its lineage.
    pub(crate) updated: Option<Arc<RoaringBitmap>>,
}

/// What later became of a segment's rows. It points forward in time, so an open transaction keeps
/// alive just the history that its commit will need, and no one else keeps any.
#[derive(Debug, Default)]
pub(crate) struct Lineage(pub OnceLock<Fate>);

#[derive(Debug)]
pub(crate) enum Fate {
    /// An UPDATE gave these rows new values where they stand.
    Updated {
        rows: Arc<RoaringBitmap>,
        next: Arc<Lineage>,
    },
    /// A rewrite moved the rows. `destinations` has an entry for each old position.
    Moved {
        destinations: Vec<Destination>,
        targets: Vec<(SegmentId, Arc<Lineage>)>,
        /// The old positions that commits have deleted, of which the first to ask for a dropped row wins.
        deleted: Mutex<Deletions>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Destination {
    /// A position in one of the rewrite's new segments.
    Row { target: u16, position: u32 },
    /// It was deleted, or had expired.
    Gone,
}

impl Drop for Lineage {
    /// Unlinks a long chain of updates in a loop, where recursion would overflow the stack.
    fn drop(&mut self) {
        let mut fate = self.0.take();
        while let Some(Fate::Updated { next, .. }) = fate {
            fate = Arc::into_inner(next).and_then(|mut next| next.0.take());
        }
    }
}

impl Segment {
    pub(crate) fn new(id: SegmentId, rows: Rows) -> Self {
        let row_count = match &rows {
            Rows::Stored(files) => files.row_groups.iter().map(|&rows| rows as usize).sum(),
            Rows::Tail(tail) => tail.rows(),
        };
        Self {
            id,
            rows,
            row_count,
            deletions: Deletions::default(),
            lineage: Arc::default(),
            updated: None,
        }
    }

    /// The rows that are not deleted. Some may have expired.
    pub fn undeleted_rows(&self) -> usize {
        self.row_count - self.deletions.count()
    }

    /// Whether its rows are in Parquet files, and not only in memory and the log.
    pub fn is_stored(&self) -> bool {
        self.files().is_some()
    }

    /// Its id, which it has for as long as its rows keep their positions.
    pub fn id(&self) -> SegmentId {
        self.id
    }

    /// One of its tiles, if it has only neighbouring ones.
    pub fn tile(&self) -> Option<u32> {
        self.files()?.tile
    }

    pub(crate) fn files(&self) -> Option<&Arc<Files>> {
        match &self.rows {
            Rows::Stored(files) => Some(files),
            Rows::Tail(_) => None,
        }
    }

    pub(crate) fn has_column(&self, id: ColumnId) -> bool {
        match &self.rows {
            Rows::Stored(files) => files.column(id).is_some(),
            Rows::Tail(tail) => tail.columns.contains(&id),
        }
    }

    pub(crate) fn is_live(&self, position: u32) -> bool {
        (position as usize) < self.row_count && !self.deletions.contains(position)
    }

    pub(crate) fn decoded_bytes(&self) -> usize {
        match &self.rows {
            Rows::Stored(files) => files.decoded_bytes,
            Rows::Tail(tail) => tail.bytes(),
        }
    }

    /// How many row groups it has.
    pub fn row_group_count(&self) -> usize {
        match &self.rows {
            Rows::Stored(files) => files.row_groups.len(),
            Rows::Tail(tail) => tail.batches.len(),
        }
    }

    /// The first position and the number of rows of a row group.
    pub(crate) fn row_group(&self, index: usize) -> (usize, usize) {
        match &self.rows {
            Rows::Stored(files) => {
                let start: u32 = files.row_groups[..index].iter().sum();
                (start as usize, files.row_groups[index] as usize)
            }
            Rows::Tail(tail) => {
                let batch = &tail.batches[index];
                (batch.start, batch.rows.num_rows())
            }
        }
    }

    pub(crate) fn row_group_of(&self, position: u32) -> usize {
        let position = position as usize;
        let after = match &self.rows {
            Rows::Tail(tail) => tail.batches.partition_point(|b| b.start <= position),
            Rows::Stored(files) => (0..files.row_groups.len())
                .take_while(|&index| self.row_group(index).0 <= position)
                .count(),
        };
        after - 1
    }

    /// What is known of a column in a row group. A tail keeps no statistics.
    pub fn statistics(&self, column: ColumnId, row_group: usize) -> Option<&ChunkStatistics> {
        Some(&self.files()?.column(column)?.1.chunks[row_group].statistics)
    }

    /// The bytes that a column takes: in its file, or for a tail in memory.
    pub fn column_bytes(&self, column: ColumnId) -> u64 {
        match &self.rows {
            Rows::Stored(files) => files.column(column).map_or(0, |(_, stored)| stored.bytes()),
            Rows::Tail(tail) => (tail.batches.iter())
                .filter_map(|batch| Some(array_bytes(tail.column(batch, column)?) as u64))
                .sum(),
        }
    }
}
