//! Flush, compaction and a change of layout are one operation: claim some segments, read them at a
//! snapshot, write replacements while writes go on, and commit the swap.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use itertools::Itertools;

use super::order::arranged;
use super::policy::Job;
use crate::background::unblock;
use crate::commit::{Replacement, Request, Swap, Work};
use crate::freshness::{self, Expired};
use crate::store::Shared;
use crate::write::{ColumnEncoder, write_groups};
use crate::{IoCounters, Result, Rewrite, Table, TableReader};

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
    let mut table = table.at(shared.options.clock.now_micros());
    let claimed = segments.iter().map(|old| table.segment(old.id).cloned());
    let Some(claimed) = claimed.collect() else {
        return Ok(true);
    };
    Arc::make_mut(&mut table).segments = claimed;

    let (definition, reader) = (
        table.definition.clone(),
        TableReader::plain(shared, table, io),
    );
    let (whole, expired) = match job {
        Job::Rearrange(_) => (reader.clone(), Expired::new()),
        _ => (reader.clone(), freshness::expired(&reader).await?),
    };
    let swap = match job {
        Job::Flush(_) => compact(Rewrite::new(reader, claims), definition.tiling.is_some()).await?,
        Job::Compact(_) => {
            compact(
                Rewrite::new(reader, claims),
                definition.is_arranged() || shared.options.cluster_column(&definition).is_some(),
            )
            .await?
        }
        Job::Rearrange(_) => Swap {
            table: planned.id,
            definition,
            replacement: rearrange(&reader).await?,
            _claims: claims,
        },
    };
    shared
        .commit(Work::Swap(swap), io.clone(), Arc::default())
        .await?;
    shared.dropped.add(&whole, expired);
    Ok(true)
}

async fn compact(mut rewrite: Rewrite, reorders: bool) -> Result<Swap> {
    let reader = rewrite.reader().clone();
    let (table, mut batches, mut addresses) = (reader.table.clone(), Vec::new(), Vec::new());
    rewrite.writer.clustered = reorders;
    for place in 0..table.segments.len() {
        let row_groups = table.row_groups_of(place).map(|g| g.index).collect_vec();
        let source = reader.segment(place, &table.definition.column_ids(), row_groups.clone());
        for row_group in row_groups {
            for piece in source.read(row_group).await? {
                let (_, mut columns) = piece.with_addresses().into_live()?;
                let old = columns.pop().expect("they were added");
                let (rows, old) = (
                    RecordBatch::try_new(table.definition.schema().clone(), columns)?,
                    old.as_primitive::<UInt64Type>().values(),
                );
                if reorders {
                    batches.push(rows);
                    addresses.extend_from_slice(old);
                } else {
                    rewrite.push(rows, old, None).await?;
                }
            }
        }
    }
    if reorders {
        let arrange = move || {
            arranged(
                &batches,
                &addresses,
                &table.definition,
                &reader.shared.options,
            )
        };
        for (rows, addresses, tiles) in unblock(arrange).await? {
            rewrite.push(rows, &addresses, tiles.as_deref()).await?;
        }
    }
    rewrite.finish().await
}

/// Copies the columns that are stored, and encodes those that are newer than the segment.
async fn rearrange(reader: &TableReader) -> Result<Replacement> {
    let (segment, layout) = (&reader.table.segments[0], &reader.table.layout);
    let stored = segment
        .files()
        .expect("only stored segments are rearranged");
    let groups = layout.groups_to_write(stored).cloned().collect_vec();
    let (copied, added): (Vec<_>, Vec<_>) = groups
        .iter()
        .flatten()
        .partition(|&&id| segment.has_column(id));
    let row_groups = (0..stored.row_groups.len()).collect_vec();
    let mut columns = reader
        .segment(0, &copied, row_groups.clone())
        .encoded(stored)
        .await?;
    let (source, mut encoder) = (
        reader.segment(0, &added, row_groups.clone()),
        ColumnEncoder::new(reader, &added),
    );
    for index in row_groups.into_iter().filter(|_| !added.is_empty()) {
        encoder.push(source.arrays(index, &added).await?).await?;
    }
    columns.extend(encoder.finish().await?);

    let mut files = write_groups(reader, &stored.row_groups, &groups, columns).await?;
    files.extend((layout.groups.iter()).filter_map(|group| layout.file_for(stored, group)));
    let files = Arc::new(stored.with_files(files));
    Ok(Replacement::Files(segment.id, files))
}
