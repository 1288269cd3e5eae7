//! Flush, compaction and a change of layout are one operation: claim some segments, read them at a
//! snapshot, write replacements while writes go on, and commit the swap.

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::policy::Job;
use crate::commit::{Insert, Replacement, Request, Swap, Work};
use crate::store::Shared;
use crate::table::segment::{Destination, Rows};
use crate::write::{SegmentWriter, write_groups};
use crate::{IoCounters, Result, Segment, Table, TableReader};

/// Runs a job planned for `planned`. Returns false if a transaction has claimed one of its segments.
pub(super) async fn run(
    shared: &Arc<Shared>,
    planned: &Table,
    job: &Job,
    io: &Arc<IoCounters>,
) -> Result<bool> {
    let segments = match job {
        Job::Compact(places) => &planned.segments[places.clone()],
        Job::Rearrange(place) => &planned.segments[*place..=*place],
    };
    let claims = (segments.iter()).map(|segment| shared.claims.try_claim(planned.id, segment.id));
    let Some(claims) = claims.collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    // Through the committer, which may be adding rows to a tail that it saw unclaimed.
    let snapshot = shared.ask(Request::Snapshot).await?;
    let Some(table) = snapshot.tables.get(&planned.id) else {
        return Ok(true);
    };
    let table = table.at(shared.options.clock.now_micros());
    let places = (segments.iter()).map(|old| table.segments.iter().position(|s| s.id == old.id));
    let Some(places) = places.collect::<Option<Vec<_>>>() else {
        return Ok(true);
    };

    let reader = TableReader::plain(shared, table, io);
    let replacement = match job {
        Job::Compact(_) => compact(&reader, &places).await?,
        Job::Rearrange(_) => rearrange(&reader, places[0]).await?,
    };
    let swap = Swap {
        table: planned.id,
        replacement,
        _claims: claims,
    };
    shared.commit(Work::Swap(swap), io.clone()).await?;
    Ok(true)
}

async fn compact(reader: &TableReader, places: &[usize]) -> Result<Replacement> {
    let table = &reader.table;
    let (columns, schema) = (table.definition.column_ids(), table.definition.schema());
    let mut writer = SegmentWriter::new(reader.clone());
    let mut sources = Vec::new();
    for &place in places {
        let segment = &table.segments[place];
        let mut destinations = vec![Destination::Gone; segment.row_count];
        let row_groups = table.row_groups_of(place).map(|g| g.index).collect_vec();
        let source = reader.segment(place, &columns, row_groups.clone());
        for row_group in row_groups {
            for piece in source.read(row_group).await? {
                let first = piece.first.position() as usize;
                for row in (0..piece.rows).filter(|&row| piece.is_live(row)) {
                    // Numbered below, once it is known where the writer cut.
                    destinations[first + row] = Destination::Row {
                        target: 0,
                        position: 0,
                    };
                }
                let (_, live) = piece.into_live()?;
                writer
                    .push(RecordBatch::try_new(schema.clone(), live)?)
                    .await?;
            }
        }
        sources.push((segment.clone(), destinations));
    }

    let mut targets = Vec::new();
    for files in writer.finish().await? {
        let segment = Segment::new(0, Rows::Stored(Arc::new(files)));
        let keys = match table.definition.key.is_empty() {
            true => Vec::new(),
            false => reader.keyed_rows(&segment).await?,
        };
        targets.push(Insert { segment, keys });
    }
    let new_rows = (0..).zip(&targets).flat_map(|(target, insert)| {
        let positions = 0..insert.segment.row_count as u32;
        positions.map(move |position| Destination::Row { target, position })
    });
    let kept = sources
        .iter_mut()
        .flat_map(|(_, destinations)| destinations);
    for (old, new) in (kept.filter(|d| matches!(d, Destination::Row { .. }))).zip(new_rows) {
        *old = new;
    }
    Ok(Replacement::Segments {
        sources,
        targets,
        clock: table.clock,
    })
}

async fn rearrange(reader: &TableReader, place: usize) -> Result<Replacement> {
    let (segment, layout) = (&reader.table.segments[place], &reader.table.layout);
    let stored = segment
        .files()
        .expect("only stored segments are rearranged");
    let groups = layout.groups_to_write(stored).cloned().collect_vec();
    let row_groups = (0..stored.row_groups.len()).collect();
    let source = reader.segment(place, &groups.concat(), row_groups);
    let columns = source.encoded(stored).await?;

    let mut files = write_groups(reader, &stored.row_groups, &groups, columns).await?;
    files.extend((layout.groups.iter()).filter_map(|group| layout.file_for(stored, group)));
    let files = Arc::new(stored.with_files(files));
    Ok(Replacement::Files(segment.id, files))
}
