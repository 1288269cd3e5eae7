//! Writes some segments' rows again, in any order, and remembers where each went.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::claims::Claim;
use crate::commit::{Insert, Replacement, Swap};
use crate::keys::KeyIndex;
use crate::table::segment::{Destination, Rows};
use crate::write::SegmentWriter;
use crate::{Result, RowAddress, Segment, SegmentId, TableReader};

/// A large rewrite's segments take ids this far ahead, which leaves the others for those that writers add.
const SPARE_IDS: SegmentId = 1024;

/// The replacement of claimed segments. Writers go on meanwhile, and what they delete is deleted where it went.
pub struct Rewrite {
    /// The table with only those segments.
    reader: TableReader,
    claims: Vec<Claim>,
    pub(crate) writer: SegmentWriter,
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

    pub(crate) async fn finish(self) -> Result<Swap> {
        let (table, mut targets) = (&self.reader.table, Vec::new());
        for files in self.writer.finish().await? {
            let segment = Segment::new(0, Rows::Stored(Arc::new(files)));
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
            true => Some(index_of(&mut targets, table.next_segment + SPARE_IDS).await),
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

async fn index_of(targets: &mut [Insert], first: SegmentId) -> (SegmentId, KeyIndex) {
    let mut index = KeyIndex::default();
    for (target, id) in targets.iter_mut().zip(first..) {
        target.segment.id = id;
        for rows in &mut target.keys {
            rows.relocate(&target.segment, 0);
            index.absorb(rows);
            tokio::task::consume_budget().await;
        }
    }
    (first, index)
}
