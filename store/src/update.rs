//! UPDATE. Few changed rows are deleted and appended again. When many rows of a segment change, only
//! the changed columns are encoded again, and the rows keep their positions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{interleave, max, take_arrays};
use arrow::datatypes::TimestampMicrosecondType;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::change::TableChange;
use crate::options::BATCH_ROWS;
use crate::table::segment::Files;
use crate::write::{ColumnEncoder, write_groups};
use crate::{
    ClockKind, ColumnId, Layout, OnConflict, Result, RowAddress, Segment, TableId, TableReader,
    Transaction,
};

/// A segment is updated in place when at least one row in this many changes.
const IN_PLACE_FROM_ONE_IN: usize = 10;

/// New values for some columns of some rows.
struct Assignments<'a> {
    columns: &'a [ColumnId],
    values: &'a [ArrayRef],
    /// Each row's address and its place in `values`, by address.
    rows: &'a [(RowAddress, u32)],
}

impl Transaction {
    /// Gives `columns` new `values` in the rows at `addresses`, which do not repeat. If the key is
    /// among the columns, it need only be unique once all these rows have changed.
    ///
    /// Returns the number of segments in which enough rows changed for the layout to matter.
    pub async fn update(
        &mut self,
        table: TableId,
        addresses: &[RowAddress],
        columns: &[ColumnId],
        values: &[ArrayRef],
    ) -> Result<usize> {
        let before = self.reader(table);
        let mut rows: Vec<_> = addresses.iter().copied().zip(0..).collect();
        rows.sort_unstable();
        let changes_key = (columns.iter()).any(|id| before.table.definition.key.contains(id));

        let mut loader = before.loader();
        let (mut moved, mut rewritten) = (Vec::new(), 0);
        for rows in rows.chunk_by(|a, b| a.0.segment() == b.0.segment()) {
            let assignments = Assignments {
                columns,
                values,
                rows,
            };
            let segment = before.table.segment(rows[0].0.segment());
            let segment = segment.expect("addresses come from this snapshot");
            let many = !changes_key && rows.len() * IN_PLACE_FROM_ONE_IN >= segment.row_count;
            rewritten += usize::from(many);
            if many && self.claim(table, segment) {
                self.update_in_place(&before, segment, &assignments).await?;
                continue;
            }
            for rows in rows.chunks(BATCH_ROWS * 8) {
                let assignments = Assignments {
                    rows,
                    ..assignments
                };
                loader
                    .push(whole_rows(&before, &assignments).await?)
                    .await?;
            }
            moved.extend(rows.iter().map(|(address, _)| *address));
        }
        self.delete(table, moved)?;
        self.insert(loader.finish().await?, OnConflict::Fail)
            .await?;
        Ok(rewritten)
    }

    /// Whether this transaction may replace the segment's files, now and at its commit.
    fn claim(&mut self, table: TableId, segment: &Segment) -> bool {
        let Some(files) = segment.files() else {
            return false;
        };
        let claimed =
            (self.written.get(&table)).is_some_and(|w| w.updated.contains_key(&segment.id));
        if claimed || self.is_own(table, segment.id) {
            return true;
        }
        let is_migrating = self.shared.holds.level(table).is_some();
        let Some(claim) = self
            .shared
            .claims
            .try_claim(table, segment.id)
            .filter(|_| !is_migrating)
        else {
            return false;
        };
        let newest = self.shared.snapshot();
        let newest = (newest.tables.get(&table)).and_then(|t| t.segment(segment.id)?.files());
        let unchanged = newest.is_some_and(|newest| Arc::ptr_eq(newest, files));
        if unchanged {
            let updated = &mut self.written.entry(table).or_default().updated;
            updated.insert(segment.id, (RoaringBitmap::new(), claim.into()));
        }
        unchanged
    }

    async fn update_in_place(
        &mut self,
        reader: &TableReader,
        segment: &Segment,
        assignments: &Assignments<'_>,
    ) -> Result<()> {
        let table = &reader.table;
        let (files, split) = updated_files(reader, segment, assignments).await?;
        let change = TableChange::Store {
            segment: segment.id,
            files: Arc::new(files),
            before: None,
        };
        self.apply(table.id, change)?;

        let written = self.written.entry(table.id).or_default();
        if let Some((rows, _)) = written.updated.get_mut(&segment.id) {
            rows.extend(assignments.rows.iter().map(|(row, _)| row.position()));
        }
        if split {
            written.split_off.push(assignments.columns.to_vec());
        }
        let event_time = table.definition.event_time.map(|time| time.column);
        if let Some(place) = (assignments.columns.iter()).position(|&id| Some(id) == event_time) {
            written.updated_event_time = true;
            let times = assignments.values[place].as_primitive::<TimestampMicrosecondType>();
            if let Some(latest) = max(times).filter(|_| table.has_clock(ClockKind::Event)) {
                self.apply(table.id, TableChange::Clock(latest))?;
            }
        }
        Ok(())
    }
}

/// The changed rows with all their columns.
async fn whole_rows(reader: &TableReader, assignments: &Assignments<'_>) -> Result<RecordBatch> {
    let definition = &reader.table.definition;
    let (addresses, places): (Vec<_>, Vec<_>) = assignments.rows.iter().copied().unzip();
    let mut others = definition.column_ids();
    others.retain(|id| !assignments.columns.contains(id));
    let kept = reader.take(&addresses, &others).await?;
    let changed = take_arrays(assignments.values, &UInt32Array::from(places), None)?;

    let ids = others.iter().chain(assignments.columns);
    let columns = (ids.zip(kept.into_iter().chain(changed)))
        .sorted_by_cached_key(|(id, _)| definition.position(**id))
        .map(|(_, column)| column);
    let schema = definition.schema().clone();
    Ok(RecordBatch::try_new(schema, columns.collect())?)
}

/// Writes the files that change, and tells whether the updated columns left a file behind.
///
/// Unless the layout is fixed, a few updated columns leave a large file for one of their own, and the
/// large file stays as it is. So even the first UPDATE of a table writes only what it changes.
async fn updated_files(
    reader: &TableReader,
    segment: &Segment,
    assignments: &Assignments<'_>,
) -> Result<(Files, bool)> {
    let stored = segment.files().expect("only stored segments are claimed");
    let changes = |id| assignments.columns.contains(&id);
    let (mut files, mut groups, mut split) = (Vec::new(), Vec::<Vec<_>>::new(), false);
    for file in &stored.files {
        let rest = file.narrowed(|id| !changes(id));
        if rest.columns.len() == file.columns.len() {
            files.push(rest);
        } else if !reader.table.layout.fixed && rest.is_worth_keeping() {
            groups.push(file.column_ids().filter(|&id| changes(id)).collect());
            files.push(rest);
            split = true;
        } else {
            groups.push(file.column_ids().collect());
        }
    }

    let added = assignments
        .columns
        .iter()
        .copied()
        .filter(|&id| !segment.has_column(id))
        .collect_vec();
    groups.extend((!added.is_empty()).then_some(added));

    let row_groups = (0..stored.row_groups.len()).collect_vec();
    let copied = groups.iter().flatten().copied().filter(|&id| !changes(id));
    let copied = reader.reader_of(segment.clone(), &copied.collect_vec(), row_groups.clone());
    let mut columns = copied.encoded(stored).await?;

    let old = reader.reader_of(segment.clone(), assignments.columns, row_groups.clone());
    let mut encoder = ColumnEncoder::new(reader, assignments.columns);
    for index in row_groups {
        let (start, _) = segment.row_group(index);
        let arrays = old.arrays(index, assignments.columns).await?;
        let merged = arrays.iter().zip(assignments.values).map(|(old, new)| {
            let pieces = old.iter().enumerate().map(|(piece, old)| {
                overlaid(old, start + piece * BATCH_ROWS, new, assignments.rows)
            });
            pieces.collect::<Result<Arc<[ArrayRef]>>>()
        });
        let merged = merged.try_collect()?;
        encoder.push(merged).await?;
    }
    columns.extend(encoder.finish().await?);
    files.extend(write_groups(reader, &stored.row_groups, &groups, columns).await?);
    let definition = &reader.table.definition;
    let cluster_by = reader.shared.options.cluster_column(definition);
    let mut files = stored.with_files(files);
    files.clustered &= !cluster_by.is_some_and(|place| changes(definition.columns[place].id))
        && !definition.sort_by.iter().any(|key| changes(key.column));
    Ok((files, split))
}

/// `old`, which starts at position `start`, with the new values of the rows that it holds.
fn overlaid(
    old: &ArrayRef,
    start: usize,
    new: &ArrayRef,
    rows: &[(RowAddress, u32)],
) -> Result<ArrayRef> {
    let from = |position| rows.partition_point(|(row, _)| (row.position() as usize) < position);
    let rows = &rows[from(start)..from(start + old.len())];
    if rows.is_empty() {
        return Ok(old.clone());
    }
    let mut sources = (0..old.len()).map(|row| (0, row)).collect_vec();
    for (row, place) in rows {
        sources[row.position() as usize - start] = (1, *place as usize);
    }
    Ok(interleave(&[old.as_ref(), new.as_ref()], &sources)?)
}

impl Layout {
    /// The layout with `columns` taken out of each group that also has others.
    pub(crate) fn splitting_off(&self, columns: &[ColumnId]) -> Self {
        let groups = self.groups.iter().flat_map(|group| {
            let (taken, rest): (Vec<_>, Vec<_>) = group.iter().partition(|id| columns.contains(id));
            [taken, rest]
        });
        Self {
            groups: groups.filter(|group| !group.is_empty()).collect(),
            fixed: self.fixed,
        }
    }
}
