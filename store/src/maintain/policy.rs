//! Decides what is worth rewriting.

use std::ops::Range;
use std::sync::Arc;

use crate::format::file::DataFile;
use crate::options::SEGMENT_BYTES;
use crate::table::segment::Files;
use crate::{ColumnId, Layout, Options, Segment, SegmentId, Sizes, Table};

/// One rewrite. Places are in [`Table::segments`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Job {
    /// Writes the live rows of a tail as they stand, or by tile, since it must keep up with the writers.
    Flush(usize),
    /// Writes the live rows of neighbouring segments as new ones, clustered if they have places.
    Compact(Range<usize>),
    /// Copies a segment's columns into the table's layout.
    Rearrange(usize),
}

/// Tails that take no more rows.
pub(crate) fn sealed_tails(table: &Table, sizes: &Sizes) -> impl Iterator<Item = usize> {
    let open = table.open_tail(sizes).map(|tail| tail.id);
    let places = table.segments.iter().enumerate();
    places.filter_map(move |(place, s)| (!s.is_stored() && Some(s.id) != open).then_some(place))
}

/// What to do unasked, the most urgent first.
pub(crate) fn routine_jobs(table: &Table, sizes: &Sizes) -> Vec<Job> {
    let alone = |place| Job::Compact(place..place + 1);
    let stored = |place: &usize| table.segments[*place].is_stored();
    let places = 0..table.segments.len();

    let mut jobs: Vec<Job> = sealed_tails(table, sizes).map(Job::Flush).collect();
    let wasteful = |place: &usize| is_dead(table, *place, 3);
    jobs.extend(places.clone().filter(stored).filter(wasteful).map(alone));
    // Four of like size, so that a row is merged a logarithmic number of times.
    for start in places.clone() {
        let run = fitting_run(table, sizes, start, Segment::is_stored);
        let rows = |end| {
            table.segments[start..end]
                .iter()
                .map(Segment::undeleted_rows)
        };
        let balanced = |&end: &usize| rows(end).max() <= Some(rows(end).sum::<usize>() / 2);
        let end = (start + 4..=run.end).rev().find(balanced);
        jobs.extend(end.map(|end| Job::Compact(start..end)));
    }
    // A bulk load, or an UPDATE of the places, has left rows outside their tiles.
    let is_untiled = |place: &usize| {
        table.definition.tiling.is_some()
            && is_out_of_order(&table.segments[*place], sizes.clustered_row_group_rows())
    };
    jobs.extend(places.clone().filter(is_untiled).map(alone));
    jobs.extend(misarranged(table, places));
    jobs
}

/// What OPTIMIZE does to the segments older than `before`.
pub(crate) fn thorough_jobs(table: &Table, options: &Options, before: SegmentId) -> Vec<Job> {
    let sizes = &options.sizes;
    let old = |place: &usize| table.segments[*place].id < before;
    let places = (0..table.segments.len()).filter(old);
    let mut jobs = Vec::new();
    for start in places.clone() {
        let run = fitting_run(table, sizes, start, |segment| segment.id < before);
        if run.len() > 1 {
            jobs.push(Job::Compact(run));
        } else if !table.segments[start].is_stored()
            || is_dead(table, start, 10)
            || is_scattered(table, start, options)
            || table.segments[start]
                .files()
                .is_some_and(|files| !files.has_columns_of(&table.definition))
        {
            jobs.push(Job::Compact(start..start + 1));
        }
    }
    jobs.extend(misarranged(table, places));
    jobs
}

/// Whether a segment's rows are not in the table's order, or clustering them would let scans skip some.
fn is_scattered(table: &Table, place: usize, options: &Options) -> bool {
    let segment = &table.segments[place];
    table.definition.is_arranged() && is_out_of_order(segment, 1)
        || is_out_of_order(segment, options.sizes.clustered_row_group_rows())
            && options.cluster_column(&table.definition).is_some()
}

fn is_out_of_order(segment: &Segment, with_over_rows: usize) -> bool {
    segment.files().is_some_and(|files| !files.clustered)
        && segment.undeleted_rows() > with_over_rows
}

fn misarranged(table: &Table, places: impl Iterator<Item = usize>) -> impl Iterator<Item = Job> {
    let (definition, layout) = (&table.definition, &table.layout);
    let differs = |files: &Arc<Files>| {
        if files.has_columns_of(definition) {
            return layout.groups_to_write(files).next().is_some();
        }
        // A schema change alone is no reason to write: only the columns that it left count.
        layout.groups.iter().any(|group| {
            let mut stored = group
                .iter()
                .copied()
                .filter_map(|id| Some((id, files.column(id)?.0)))
                .peekable();
            let Some(&(_, file)) = stored.peek() else {
                return false;
            };
            !stored
                .map(|(id, _)| id)
                .eq(file.column_ids().filter(|&id| definition.has_column(id)))
        })
    };
    places
        .filter(move |&place| table.segments[place].files().is_some_and(differs))
        .map(Job::Rearrange)
}

/// Whether at least one row in `one_in` is deleted, or in a row group that has expired.
fn is_dead(table: &Table, place: usize, one_in: usize) -> bool {
    let segment = &table.segments[place];
    let live = match table.horizon() {
        Some(_) => table.row_groups_of(place).map(|g| g.undeleted_rows).sum(),
        None => segment.undeleted_rows(),
    };
    (segment.row_count - live) * one_in >= segment.row_count
}

/// The eligible segments from `start` on whose undeleted rows fit in one segment.
fn fitting_run(
    table: &Table,
    sizes: &Sizes,
    start: usize,
    eligible: impl Fn(&Segment) -> bool,
) -> Range<usize> {
    let (mut rows, mut bytes) = (0, 0);
    let fitting = table.segments[start..].iter().take_while(|segment| {
        rows += segment.undeleted_rows();
        bytes += segment.decoded_bytes() / segment.row_count * segment.undeleted_rows();
        eligible(segment) && rows <= sizes.segment_rows && bytes <= SEGMENT_BYTES / 2
    });
    start..start + fitting.count()
}

impl Layout {
    /// The file that can serve as `group` without being written again.
    pub(crate) fn file_for(&self, files: &Files, group: &[ColumnId]) -> Option<DataFile> {
        let (file, _) = files.column(group[0])?;
        let file = match file.columns.len() == group.len() {
            true => file.clone(),
            false => file.narrowed(|id| group.contains(&id)),
        };
        let fits = file.column_ids().eq(group.iter().copied())
            && (file.is_whole() || !self.fixed && file.is_worth_keeping());
        fits.then_some(file)
    }

    pub(crate) fn groups_to_write(&self, files: &Files) -> impl Iterator<Item = &Vec<ColumnId>> {
        (self.groups.iter()).filter(|group| self.file_for(files, group).is_none())
    }
}

impl Table {
    /// The size of each file that taking `layout` would write.
    pub fn files_to_write(&self, layout: &Layout) -> Vec<u64> {
        let stored = self.segments.iter().filter_map(|segment| segment.files());
        let sizes = stored.flat_map(|files| {
            let groups = layout.groups_to_write(files);
            groups.map(|group| {
                group
                    .iter()
                    .filter_map(|&id| Some(files.column(id)?.1.bytes()))
                    .sum()
            })
        });
        sizes.collect()
    }
}
