//! Writes some segments' rows again, in any order, and remembers where each went.

use std::sync::Arc;

use arrow::array::RecordBatch;
use roaring::RoaringBitmap;

use crate::change::bitmap_of;
use crate::claims::Claim;
use crate::commit::{Insert, Replacement, Swap};
use crate::keys::KeyIndex;
use crate::store::Shared;
use crate::table::segment::{Destination, Rows};
use crate::write::SegmentWriter;
use crate::{Delivery, Result, RowAddress, Segment, SegmentId, TableReader};

/// A large rewrite's segments take ids this far ahead, which leaves the others for those that writers add.
const SPARE_IDS: SegmentId = 1024;

/// The replacement of claimed segments. Writers go on meanwhile, and what they delete is deleted where it went.
pub struct Rewrite {
    /// The table with only those segments.
    reader: TableReader,
    claims: Vec<Claim>,
    pub(crate) writer: SegmentWriter,
    /// What workers wrote, which comes first.
    delivered: Vec<Segment>,
    /// The old address of each row written.
    order: Vec<RowAddress>,
}

impl Rewrite {
    pub(crate) fn new(reader: TableReader, claims: Vec<Claim>) -> Self {
        let mut writer = SegmentWriter::new(reader.clone());
        writer.clustered = true;
        Self {
            reader,
            claims,
            writer,
            delivered: Vec::new(),
            order: Vec::new(),
        }
    }

    /// For reading the rows, all of which must be pushed.
    pub fn reader(&self) -> &TableReader {
        &self.reader
    }

    /// Takes the next rows, with their old addresses. With `tiles`, a row group holds only one tile.
    pub async fn push(
        &mut self,
        rows: RecordBatch,
        addresses: &[u64],
        tiles: Option<&[u32]>,
    ) -> Result<()> {
        self.order.extend(addresses.iter().copied().map(RowAddress));
        self.writer.push_tiled(rows, tiles).await
    }

    /// Takes the next rows as a worker wrote them, with their old addresses. None must have been pushed.
    pub async fn accept(
        &mut self,
        delivery: Delivery,
        addresses: impl Iterator<Item = u64>,
    ) -> Result<()> {
        self.order.extend(addresses.map(RowAddress));
        let staged = self.reader.accept(vec![delivery]).await?;
        self.delivered.extend(staged.segments);
        Ok(())
    }

    pub(crate) async fn finish(self) -> Result<Swap> {
        let (table, mut targets) = (&self.reader.table, Vec::new());
        let written = self.writer.finish().await?.into_iter();
        let written = written.map(|files| Segment::new(0, Rows::Stored(Arc::new(files))));
        for segment in self.delivered.into_iter().chain(written) {
            let keys = match table.definition.key.is_empty() {
                true => Vec::new(),
                false => self.reader.keyed_rows(&segment).await?,
            };
            targets.push(Insert { segment, keys });
        }
        let mut sources: Vec<_> = table
            .segments
            .iter()
            .map(|segment| (segment.clone(), vec![Destination::Gone; segment.row_count]))
            .collect();
        let places: hashbrown::HashMap<_, _> = table
            .segments
            .iter()
            .map(|segment| segment.id)
            .zip(0..)
            .collect();
        let new_rows = (0..).zip(&targets).flat_map(|(target, insert)| {
            (0..insert.segment.row_count as u32)
                .map(move |position| Destination::Row { target, position })
        });
        for (old, new) in self.order.into_iter().zip(new_rows) {
            let place: usize = places[&old.segment()];
            sources[place].1[old.position() as usize] = new;
        }
        let index = match targets.len() > 1 && self.reader.shared.indexes.get(table.id).is_some() {
            true => Some(NextIndex::new(&mut targets, table.next_segment + SPARE_IDS).await),
            false => None,
        };
        Ok(Swap {
            table: table.id,
            definition: table.definition.clone(),
            replacement: Replacement::Segments {
                sources,
                targets,
                index,
                clock: table.clock,
            },
            _claims: self.claims,
        })
    }
}

/// The key index as it is to be after a large rewrite, made beforehand so that writers need not wait for it.
pub(crate) struct NextIndex {
    /// The id that it takes the first new segment to have.
    pub first_id: SegmentId,
    pub keys: KeyIndex,
    /// The table's other segments, as they were when their keys were added.
    known: Vec<Segment>,
}

impl NextIndex {
    async fn new(targets: &mut [Insert], first_id: SegmentId) -> Box<Self> {
        let mut keys = KeyIndex::default();
        for (target, id) in targets.iter_mut().zip(first_id..) {
            target.segment.id = id;
            for rows in &mut target.keys {
                rows.relocate(&target.segment, 0);
                keys.absorb(rows);
                tokio::task::consume_budget().await;
            }
        }
        Box::new(Self {
            first_id,
            keys,
            known: Vec::new(),
        })
    }

    /// Adds the rows of these segments that it does not know.
    pub async fn catch_up(
        &mut self,
        reader: &TableReader,
        segments: impl Iterator<Item = &Segment>,
    ) -> Result<()> {
        let known = std::mem::take(&mut self.known);
        for segment in segments {
            let same = known
                .iter()
                .find(|known| Arc::ptr_eq(&known.lineage, &segment.lineage));
            let first = RowAddress::new(segment.id, same.map_or(0, |same| same.row_count));
            if (first.position() as usize) < segment.row_count {
                let all = reader.keyed_rows(segment).await?;
                all.iter()
                    .filter(|rows| rows.piece.first.plus(rows.piece.rows) > first)
                    .for_each(|rows| self.keys.absorb(rows));
            }
            self.known.push(segment.clone());
        }
        Ok(())
    }
}

impl Swap {
    /// Does for what has been written since a large rewrite began what the committer would otherwise have to.
    pub async fn approach(&mut self, shared: &Arc<Shared>) -> Result<()> {
        let Replacement::Segments {
            sources,
            targets,
            index: Some(index),
            ..
        } = &mut self.replacement
        else {
            return Ok(());
        };
        // Twice, since more is written during the first.
        for _ in 0..2 {
            let newest = shared.snapshot().tables.get(&self.table).cloned();
            let Some(newest) =
                newest.filter(|newest| newest.definition.has_keys_of(&self.definition))
            else {
                break;
            };
            for (source, destinations) in &mut *sources {
                let deleted = newest
                    .segment(source.id)
                    .map(|now| now.deletions.since(&source.deletions))
                    .unwrap_or_default();
                for (target, positions) in targets.iter_mut().zip(moved(&deleted, destinations)) {
                    target.segment.deletions.add(&positions);
                }
                source.deletions.add(&deleted);
            }
            let others = newest
                .segments
                .iter()
                .filter(|segment| sources.iter().all(|(source, _)| source.id != segment.id))
                .collect::<Vec<_>>();
            index
                .catch_up(
                    &TableReader::plain(shared, newest.clone(), &Arc::default()),
                    others.into_iter(),
                )
                .await?;
        }
        Ok(())
    }
}

/// For each new segment, where these old positions went.
pub(crate) fn moved(positions: &RoaringBitmap, destinations: &[Destination]) -> Vec<RoaringBitmap> {
    let mut moved = Vec::<Vec<u32>>::new();
    for old in positions {
        if let Destination::Row { target, position } = destinations[old as usize] {
            moved.resize_with(moved.len().max(usize::from(target) + 1), Vec::new);
            moved[usize::from(target)].push(position);
        }
    }
    moved.into_iter().map(bitmap_of).collect()
}
