//! Changes: the only way in which a snapshot becomes the next one.
//!
//! The log holds results, never SQL, so recovery needs no planner and no clock. It applies changes
//! with the code that commits use, and a manifest is just the changes that build a snapshot from nothing.
//!
//! A record is a length-prefixed JSON header, then a length-prefixed block for each change that has
//! rows (Arrow IPC) or positions (a Roaring bitmap).

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::snapshot::Relation;
use crate::table::segment::{Files, Rows};
use crate::table::tail::{Tail, batch_bytes};
use crate::{
    ColumnId, Definition, Error, Layout, Migration, Result, RowAddress, Segment, SegmentId,
    Snapshot, Table, TableId, View,
};

/// The history keeps the latest so many, since every manifest has it.
const MOST_MIGRATIONS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Change {
    /// Creates a table, or gives it a new definition.
    Define(TableId, Arc<Definition>),
    Drop(TableId),
    /// Creates, replaces or drops a view.
    View(String, Option<Arc<View>>),
    Table(TableId, TableChange),
    /// Keeps the ids of dropped tables from being used again.
    NextTable(TableId),
    Migrated(Arc<Migration>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum TableChange {
    Arrange(Arc<Layout>),
    /// Adds rows to a tail, and makes the tail if it is new.
    Append {
        segment: SegmentId,
        columns: Arc<[ColumnId]>,
        #[serde(skip)]
        rows: Vec<RecordBatch>,
    },
    /// Adds columns to a tail.
    Extend {
        segment: SegmentId,
        columns: Vec<ColumnId>,
        #[serde(skip)]
        rows: Vec<RecordBatch>,
    },
    /// Adds a stored segment before another or at the end. If the segment exists, it gets these
    /// files and keeps its positions and deletions.
    Store {
        segment: SegmentId,
        files: Arc<Files>,
        before: Option<SegmentId>,
    },
    Remove(Vec<SegmentId>),
    Delete {
        segment: SegmentId,
        #[serde(skip)]
        positions: RoaringBitmap,
    },
    Clock(i64),
}

impl TableChange {
    pub fn deleting(addresses: Vec<RowAddress>) -> Vec<Self> {
        let mut by_segment = hashbrown::HashMap::<_, Vec<_>>::new();
        for address in addresses {
            by_segment
                .entry(address.segment())
                .or_default()
                .push(address.position());
        }
        let segments = by_segment
            .into_iter()
            .sorted_by_key(|(segment, _)| *segment);
        let deletion = |(segment, positions)| Self::Delete {
            segment,
            positions: bitmap_of(positions),
        };
        segments.map(deletion).collect()
    }

    /// The change that gives a table these rows as `segment`.
    pub fn adding(segment: SegmentId, rows: &Rows) -> Self {
        match rows {
            Rows::Stored(files) => Self::Store {
                segment,
                files: files.clone(),
                before: None,
            },
            Rows::Tail(tail) => Self::Append {
                segment,
                columns: tail.columns.clone(),
                rows: tail.batches.iter().map(|b| (*b.rows).clone()).collect(),
            },
        }
    }
}

pub(crate) fn bitmap_of(mut positions: Vec<u32>) -> RoaringBitmap {
    // Setting bits beats sorting once there is a position for every few words.
    if positions.len() < 4096 {
        positions.sort_unstable();
        return positions.into_iter().collect();
    }
    let mut bits = vec![
        0u8;
        positions
            .iter()
            .max()
            .map_or(0, |&last| last as usize / 8 + 1)
    ];
    for position in positions {
        bits[position as usize / 8] |= 1 << (position % 8);
    }
    RoaringBitmap::from_lsb0_bytes(0, &bits)
}

fn inconsistent(what: &str) -> Error {
    Error::Encoding(format!("a change names {what} that does not exist"))
}

impl Snapshot {
    pub(crate) fn apply(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Define(id, definition) => {
                if !self.tables.contains_key(id) {
                    let table = Table {
                        id: *id,
                        definition: definition.clone(),
                        layout: Arc::new(Layout {
                            groups: vec![definition.column_ids()],
                            fixed: false,
                        }),
                        segments: Vec::new(),
                        next_segment: 0,
                        clock: i64::MIN,
                        writes: 0,
                        version: 0,
                    };
                    self.tables.insert_mut(*id, Arc::new(table));
                }
                let table = Arc::make_mut(self.tables.get_mut(id).expect("it is there now"));
                if table.definition.column_ids() != definition.column_ids() {
                    table.layout = Arc::new(table.layout.redefined(&table.definition, definition));
                }
                let former = std::mem::replace(&mut table.definition, definition.clone());
                let names = Arc::make_mut(&mut self.names);
                if names.get(former.name.as_str()) == Some(&Relation::Table(*id)) {
                    names.remove_mut(former.name.as_str());
                }
                names.insert_mut(definition.name.as_str().into(), Relation::Table(*id));
                self.next_table = self.next_table.max(id + 1);
            }
            Change::Drop(id) => {
                let table = self.tables.get(id).ok_or_else(|| inconsistent("a table"))?;
                Arc::make_mut(&mut self.names).remove_mut(table.definition.name.as_str());
                self.tables.remove_mut(id);
            }
            Change::View(name, view) => {
                let names = Arc::make_mut(&mut self.names);
                match view {
                    Some(view) => {
                        names.insert_mut(name.as_str().into(), Relation::View(view.clone()))
                    }
                    None => _ = names.remove_mut(name.as_str()),
                }
            }
            Change::Table(id, change) => {
                let table = self.tables.get_mut(id);
                Arc::make_mut(table.ok_or_else(|| inconsistent("a table"))?).apply(change)?;
            }
            Change::NextTable(id) => self.next_table = self.next_table.max(*id),
            Change::Migrated(migration) => {
                let history = Arc::make_mut(&mut self.migrations);
                history.push(migration.clone());
                history.drain(..history.len().saturating_sub(MOST_MIGRATIONS));
            }
        }
        Ok(())
    }
}

impl Table {
    fn place_of(&self, id: SegmentId) -> Option<usize> {
        self.segments.iter().rposition(|segment| segment.id == id)
    }

    fn insert_segment(&mut self, segment: Segment, before: Option<SegmentId>) -> usize {
        self.next_segment = self.next_segment.max(segment.id + 1);
        let place = before.and_then(|id| self.place_of(id));
        let place = place.unwrap_or(self.segments.len());
        self.segments.insert(place, segment);
        place
    }

    pub(crate) fn apply(&mut self, change: &TableChange) -> Result<()> {
        match change {
            TableChange::Arrange(layout) => self.layout = layout.clone(),
            TableChange::Append {
                segment,
                columns,
                rows,
            } => {
                let place = self.place_of(*segment).unwrap_or_else(|| {
                    let tail = Rows::Tail(Arc::new(Tail::new(columns.clone())));
                    self.insert_segment(Segment::new(*segment, tail), None)
                });
                let segment = &mut self.segments[place];
                let Rows::Tail(tail) = &mut segment.rows else {
                    return Err(inconsistent("a tail"));
                };
                let tail = Arc::make_mut(tail);
                rows.iter().try_for_each(|batch| tail.push(batch.clone()))?;
                segment.row_count = tail.rows();
            }
            TableChange::Extend {
                segment,
                columns,
                rows,
            } => {
                let segment = self
                    .place_of(*segment)
                    .map(|place| &mut self.segments[place].rows);
                let Some(Rows::Tail(tail)) = segment else {
                    return Err(inconsistent("a tail"));
                };
                Arc::make_mut(tail).extend(columns, rows)?;
            }
            TableChange::Store {
                segment,
                files,
                before,
            } => {
                let rows = Rows::Stored(files.clone());
                match self.place_of(*segment) {
                    Some(place) => self.segments[place].rows = rows,
                    None => _ = self.insert_segment(Segment::new(*segment, rows), *before),
                }
            }
            TableChange::Remove(ids) => self.segments.retain(|segment| !ids.contains(&segment.id)),
            TableChange::Delete { segment, positions } => {
                let place = self.place_of(*segment);
                let place = place.ok_or_else(|| inconsistent("a segment"))?;
                self.segments[place].deletions.add(positions);
            }
            TableChange::Clock(clock) => self.clock = self.clock.max(*clock),
        }
        Ok(())
    }
}

/// The changes of one commit.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub commit: u64,
    pub changes: Vec<Change>,
}

impl Record {
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let unencodable = |error: &dyn std::error::Error| Error::Encoding(error.to_string());
        write_block(out, |out| {
            serde_json::to_writer(out, self).map_err(|error| unencodable(&error))
        })?;
        for change in &self.changes {
            match change {
                Change::Table(
                    _,
                    TableChange::Append { rows, .. } | TableChange::Extend { rows, .. },
                ) => {
                    write_block(out, |out| write_rows(out, rows))?;
                }
                Change::Table(_, TableChange::Delete { positions, .. }) => {
                    write_block(out, |out| {
                        (positions.serialize_into(out)).map_err(|error| unencodable(&error))
                    })?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Decodes every record in a frame's payload.
    pub fn decode_all(file: &str, mut payload: &[u8]) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        while !payload.is_empty() {
            records.push(Self::decode(&mut payload).map_err(|cause| Error::damaged(file, cause))?);
        }
        Ok(records)
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut record: Self = serde_json::from_slice(read_block(input)?)?;
        for change in &mut record.changes {
            match change {
                Change::Table(
                    _,
                    TableChange::Append { rows, .. } | TableChange::Extend { rows, .. },
                ) => {
                    let batches = StreamReader::try_new(read_block(input)?, None)?;
                    *rows = batches.collect::<Result<_, _>>()?;
                }
                Change::Table(_, TableChange::Delete { positions, .. }) => {
                    *positions = RoaringBitmap::deserialize_from(read_block(input)?)?;
                }
                _ => {}
            }
        }
        Ok(record)
    }
}

fn write_rows(out: &mut Vec<u8>, rows: &[RecordBatch]) -> Result<()> {
    // At once, since growing by doubling would copy a large record several times.
    out.reserve(
        rows.iter()
            .map(|batch| batch_bytes(batch) * 17 / 16 + 4096)
            .sum(),
    );
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(out, rows[0].schema_ref(), options)?;
    rows.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.finish()?)
}

fn write_block(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend(0u64.to_le_bytes());
    write(out)?;
    let length = (out.len() - start - 8) as u64;
    out[start..start + 8].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

fn read_block<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], &'static str> {
    let block = input
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u64::from_le_bytes(*length) as usize));
    let (block, rest) = block.ok_or("a record ends early")?;
    *input = rest;
    Ok(block)
}
