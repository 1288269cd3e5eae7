//! A table as one snapshot sees it.

pub(crate) mod definition;
pub(crate) mod deletions;
pub(crate) mod origin;
pub(crate) mod segment;
pub(crate) mod tail;

use std::sync::Arc;

use crate::options::TAIL_BYTES;
use crate::{
    ChunkStatistics, ClockKind, ColumnId, Definition, Error, Layout, RowAddress, Segment,
    SegmentId, Sizes, TableId,
};

/// A table's definition and rows at one moment.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) id: TableId,
    pub(crate) definition: Arc<Definition>,
    pub(crate) layout: Arc<Layout>,
    /// In the order that their rows arrived.
    pub(crate) segments: Vec<Segment>,
    pub(crate) next_segment: SegmentId,
    pub(crate) clock: i64,
    /// Counts the commits that wrote to it since the store was opened.
    pub(crate) writes: u64,
    /// Counts those, and the rewrites that may have dropped expired rows.
    pub(crate) version: u64,
}

/// A row group that may hold rows that exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowGroup {
    /// Its segment's place in [`Table::segments`].
    pub segment: usize,
    /// Its place in that segment.
    pub index: usize,
    /// All its rows, as its statistics count them.
    pub rows: usize,
    /// Those that are not deleted.
    pub undeleted_rows: usize,
    /// Whether some of those may have expired.
    pub may_have_expired: bool,
}

impl Table {
    /// The table's id.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// Its name, columns and rules.
    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    /// The layout that new segments take. Older ones may not have it yet.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its segments, in the order that their rows arrived.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The table's clock in microseconds; `i64::MIN` before an event clock's first row.
    pub fn clock(&self) -> i64 {
        self.clock
    }

    /// The latest event time that has expired.
    pub(crate) fn horizon(&self) -> Option<i64> {
        self.definition.event_time?.horizon(self.clock)
    }

    /// The table with its wall clock, if it has one, moved on to `now`.
    pub(crate) fn at(self: &Arc<Self>, now: i64) -> Arc<Self> {
        let mut table = self.clone();
        if self.has_clock(ClockKind::Wall) && now > self.clock {
            Arc::make_mut(&mut table).clock = now;
        }
        table
    }

    pub(crate) fn has_clock(&self, kind: ClockKind) -> bool {
        (self.definition.event_time).is_some_and(|event_time| event_time.clock == kind)
    }

    pub(crate) fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.iter().rev().find(|segment| segment.id == id)
    }

    /// Whether a segment is a tail with just the table's columns. One from before a schema change is not.
    pub(crate) fn fits_tail(&self, segment: &Segment) -> bool {
        let segment::Rows::Tail(tail) = &segment.rows else {
            return false;
        };
        tail.columns
            .iter()
            .eq(self.definition.columns.iter().map(|column| &column.id))
            && tail
                .batches
                .last()
                .is_none_or(|batch| batch.rows.schema_ref() == self.definition.schema())
    }

    /// What is known of a column in a row group. An integer keeps what was known when it was narrower.
    pub fn statistics(&self, group: &RowGroup, column: ColumnId) -> Option<&ChunkStatistics> {
        let segment = &self.segments[group.segment];
        segment.statistics(column, group.index).or_else(|| {
            let mut integers = self
                .definition
                .column(column)
                .ancestry()
                .take_while(|column| column.data_type.is_integer());
            integers.find_map(|column| segment.statistics(column.id, group.index))
        })
    }

    /// The last segment, if it is a tail with room for more rows.
    pub(crate) fn open_tail(&self, sizes: &Sizes) -> Option<&Segment> {
        self.segments.last().filter(|last| {
            self.fits_tail(last)
                && last.row_count < sizes.segment_rows
                && last.decoded_bytes() < TAIL_BYTES
        })
    }

    /// The rows that are not deleted. Some may have expired.
    pub fn undeleted_rows(&self) -> usize {
        self.segments.iter().map(Segment::undeleted_rows).sum()
    }

    /// The row groups in order, without those that are wholly deleted or known to have expired.
    pub fn row_groups(&self) -> Vec<RowGroup> {
        (0..self.segments.len())
            .flat_map(|segment| self.row_groups_of(segment))
            .collect()
    }

    pub(crate) fn row_groups_of(&self, place: usize) -> impl Iterator<Item = RowGroup> {
        let segment = &self.segments[place];
        (0..segment.row_group_count()).filter_map(move |index| {
            let (start, rows) = segment.row_group(index);
            let live = segment.deletions.live(start, rows);
            let undeleted_rows = live.map_or(rows, |live| live.count_set_bits());
            let expiry = self.expiry(segment, index);
            (undeleted_rows > 0 && expiry != Expiry::All).then_some(RowGroup {
                segment: place,
                index,
                rows,
                undeleted_rows,
                may_have_expired: expiry == Expiry::Some,
            })
        })
    }

    pub(crate) fn expiry(&self, segment: &Segment, row_group: usize) -> Expiry {
        let (Some(event_time), Some(horizon)) = (self.definition.event_time, self.horizon()) else {
            return Expiry::None;
        };
        let statistics = segment.statistics(event_time.column, row_group);
        match statistics.and_then(|statistics| statistics.integer_range()) {
            Some((oldest, _)) if oldest > horizon.into() => Expiry::None,
            Some((_, newest)) if newest <= horizon.into() => Expiry::All,
            _ => Expiry::Some,
        }
    }

    pub(crate) fn conflict(&self, cause: impl Into<String>) -> Error {
        Error::Conflict {
            name: self.definition.name.clone(),
            table: Some(self.id),
            cause: cause.into(),
        }
    }

    pub(crate) fn liveness(&self) -> Liveness<'_> {
        let mut segments: Vec<_> = self.segments.iter().map(|s| (s.id, s)).collect();
        segments.sort_unstable_by_key(|(id, _)| *id);
        Liveness(segments)
    }
}

/// Which rows of a row group have expired, as far as its statistics tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expiry {
    None,
    Some,
    All,
}

/// Tells quickly, for many addresses, whether a table has an undeleted row there.
pub(crate) struct Liveness<'a>(Vec<(SegmentId, &'a Segment)>);

impl Liveness<'_> {
    #[inline]
    pub fn contains(&self, address: RowAddress) -> bool {
        let found = (self.0).binary_search_by_key(&address.segment(), |(id, _)| *id);
        found.is_ok_and(|place| self.0[place].1.is_live(address.position()))
    }
}
