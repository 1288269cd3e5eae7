//! Flush, compaction and a change of layout are one operation: claim some segments, read them at a
//! snapshot, write replacements while writes go on, and commit the swap.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use itertools::Itertools;

use super::policy::Job;
use crate::background::unblock;
use crate::commit::{Insert, Replacement, Request, Swap, Work};
use crate::options::BATCH_ROWS;
use crate::store::Shared;
use crate::table::segment::{Destination, Rows};
use crate::write::{SegmentWriter, write_groups};
use crate::{IoCounters, Locator, Result, Segment, Table, TableReader};

/// Runs a job planned for `planned`. Returns false if a transaction has claimed one of its segments.
pub(super) async fn run(
    shared: &Arc<Shared>,
    planned: &Table,
    job: &Job,
    io: &Arc<IoCounters>,
) -> Result<bool> {
    let segments = match job {
        Job::Compact(places) => &planned.segments[places.clone()],
        Job::Flush(place) | Job::Rearrange(place) => &planned.segments[*place..=*place],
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
        Job::Flush(_) => compact(&reader, &places, None).await?,
        Job::Compact(_) => {
            compact(
                &reader,
                &places,
                shared.options.cluster_column(&reader.table.definition),
            )
            .await?
        }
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

async fn compact(
    reader: &TableReader,
    places: &[usize],
    cluster_by: Option<usize>,
) -> Result<Replacement> {
    let table = &reader.table;
    let (columns, schema) = (table.definition.column_ids(), table.definition.schema());
    let mut writer = SegmentWriter::new(reader.clone());
    let (mut sources, mut unclustered) = (Vec::new(), Vec::new());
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
                let live = RecordBatch::try_new(schema.clone(), live)?;
                match cluster_by {
                    Some(_) => unclustered.push(live),
                    None => writer.push(live).await?,
                }
            }
        }
        sources.push((segment.clone(), destinations));
    }

    let mut order = None;
    if let Some((column, locator)) = cluster_by.zip(reader.shared.options.locator.clone()) {
        let (places, batches) = unblock(move || cluster(&unclustered, column, &*locator)).await?;
        (order, writer.clustered) = (Some(places), true);
        for batch in batches {
            writer.push(batch).await?;
        }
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
    let mut kept = kept
        .filter(|d| matches!(d, Destination::Row { .. }))
        .collect_vec();
    for (place, new) in new_rows.enumerate() {
        *kept[order.as_ref().map_or(place, |order| order[place] as usize)] = new;
    }
    Ok(Replacement::Segments {
        sources,
        targets,
        clock: table.clock,
    })
}

/// The rows in order of place, and the number that each had before.
fn cluster(
    batches: &[RecordBatch],
    column: usize,
    locator: &dyn Locator,
) -> Result<(Vec<u32>, Vec<RecordBatch>)> {
    let order = locator.order(
        &batches
            .iter()
            .map(|batch| batch.column(column).clone())
            .collect_vec(),
    );
    let rows = batches
        .iter()
        .enumerate()
        .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)));
    let (rows, batches) = (rows.collect_vec(), batches.iter().collect_vec());
    let gather = |places: &[u32]| {
        interleave_record_batch(
            &batches,
            &places
                .iter()
                .map(|&place| rows[place as usize])
                .collect_vec(),
        )
    };
    let clustered = order.chunks(BATCH_ROWS).map(gather).try_collect()?;
    Ok((order, clustered))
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
