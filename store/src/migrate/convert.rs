//! Computes a conversion's columns for each segment, at the positions of its rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Schema, UInt64Type};
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::{AddressedRows, Conversion};
use crate::background::joined;
use crate::change::TableChange;
use crate::format::file::DataFile;
use crate::options::BATCH_ROWS;
use crate::table::segment::Lineage;
use crate::table::tail::{batch_bytes, compacted};
use crate::write::{ColumnEncoder, write_groups};
use crate::{Definition, Error, Result, RowAddress, Segment, SegmentId, TableReader};

/// One change of one table, and the segments that it has converted so far.
pub(crate) struct Step {
    before: Arc<Definition>,
    after: Arc<Definition>,
    conversion: Conversion,
    done: HashMap<SegmentId, Converted>,
}

#[derive(Default)]
struct Converted {
    /// A segment has the same values for as long as it has the same lineage.
    lineage: Arc<Lineage>,
    /// How many of its positions are converted. A tail may have grown since.
    rows: usize,
    /// Rows that the conversion left out, or that had expired.
    dropped: RoaringBitmap,
    /// The new columns of a stored segment,
    files: Vec<DataFile>,
    decoded_bytes: usize,
    /// or of a tail.
    batches: Vec<RecordBatch>,
}

/// What a worker made of some segments: for each, the rows left out, the new files and their decoded size.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConvertedSegments(Vec<(SegmentId, Vec<u8>, Vec<DataFile>, usize)>);

impl Step {
    pub fn new(before: Arc<Definition>, after: Arc<Definition>, conversion: Conversion) -> Self {
        Self {
            before,
            after,
            conversion,
            done: HashMap::new(),
        }
    }

    pub fn into_converted(self) -> ConvertedSegments {
        let described = self.done.into_iter().map(|(id, converted)| {
            let mut dropped = Vec::new();
            converted
                .dropped
                .serialize_into(&mut dropped)
                .expect("memory takes any bytes");
            (id, dropped, converted.files, converted.decoded_bytes)
        });
        ConvertedSegments(described.collect())
    }

    /// Takes what a worker made of an excerpt of `table`.
    pub async fn accept(
        &mut self,
        table: &TableReader,
        converted: ConvertedSegments,
    ) -> Result<()> {
        for (id, dropped, files, decoded_bytes) in converted.0 {
            let (Some(segment), Ok(dropped)) = (
                table.table.segment(id),
                RoaringBitmap::deserialize_from(&*dropped),
            ) else {
                return Err(Error::Encoding(format!(
                    "a worker's account of segment {id} makes no sense"
                )));
            };
            table.adopt(&files).await?;
            self.conversion
                .progress
                .fetch_add(segment.undeleted_rows() as u64, Ordering::Relaxed);
            let converted = Converted {
                lineage: segment.lineage.clone(),
                rows: segment.row_count,
                dropped,
                files,
                decoded_bytes,
                batches: Vec::new(),
            };
            self.done.insert(id, converted);
        }
        Ok(())
    }

    /// The rows of a segment that it has deleted.
    pub fn dropped(&self, segment: SegmentId) -> Option<&RoaringBitmap> {
        self.done.get(&segment).map(|converted| &converted.dropped)
    }

    /// Converts what it has not yet of `table`. Returns the changes that give all of the table the new
    /// columns, and how many rows were converted this time. Segments that `are_replaced` need no columns.
    pub async fn run(
        &mut self,
        table: &TableReader,
        are_replaced: impl Fn(SegmentId) -> bool,
    ) -> Result<(Vec<TableChange>, usize)> {
        let (source, target) = (
            table.redefined(self.before.clone()),
            table.redefined(self.after.clone()),
        );
        // Rows go on expiring by the old rule until the switch, and must not come back under the new.
        let is_repeated =
            self.conversion.outputs.is_empty() && self.before.event_time != self.after.event_time;
        let (mut tasks, mut rows) = (JoinSet::new(), 0);
        for segment in table
            .table
            .segments
            .iter()
            .filter(|segment| !are_replaced(segment.id))
        {
            let known = self
                .done
                .remove(&segment.id)
                .filter(|known| Arc::ptr_eq(&known.lineage, &segment.lineage) && !is_repeated);
            let known = known.unwrap_or_else(|| Converted {
                lineage: segment.lineage.clone(),
                ..Converted::default()
            });
            if known.rows == segment.row_count {
                self.done.insert(segment.id, known);
                continue;
            }
            rows += segment.row_count - known.rows;
            if tasks.len() >= self.conversion.threads {
                self.done
                    .extend(tasks.join_next().await.map(joined).transpose()?);
            }
            tasks.spawn(convert(
                self.conversion.clone(),
                source.clone(),
                target.clone(),
                segment.clone(),
                known,
            ));
        }
        while let Some(done) = tasks.join_next().await {
            self.done.extend([joined(done)?]);
        }

        let mut changes = Vec::new();
        for segment in &table.table.segments {
            let Some(converted) = self.done.get(&segment.id) else {
                continue;
            };
            if !self.conversion.outputs.is_empty() && !are_replaced(segment.id) {
                changes.push(self.extending(segment, converted));
            }
            if !converted.dropped.is_empty() {
                changes.push(TableChange::Delete {
                    segment: segment.id,
                    positions: converted.dropped.clone(),
                });
            }
        }
        Ok((changes, if is_repeated { 0 } else { rows }))
    }

    fn extending(&self, segment: &Segment, converted: &Converted) -> TableChange {
        let Some(stored) = segment.files() else {
            return TableChange::Extend {
                segment: segment.id,
                columns: self.conversion.outputs.clone(),
                rows: converted.batches.clone(),
            };
        };
        let read = self
            .after
            .columns
            .iter()
            .flat_map(|column| column.ancestry())
            .map(|column| column.id)
            .collect_vec();
        let kept = stored
            .files
            .iter()
            .filter(|file| file.column_ids().any(|id| read.contains(&id)));
        let mut files = stored.with_files(kept.chain(&converted.files).cloned().collect());
        files.decoded_bytes += converted.decoded_bytes;
        TableChange::Store {
            segment: segment.id,
            files: Arc::new(files),
            before: None,
        }
    }
}

fn addresses(columns: &[ArrayRef]) -> &[u64] {
    columns[columns.len() - 1]
        .as_primitive::<UInt64Type>()
        .values()
}

/// Takes the rows before an address from the front of some columns.
fn split_before(columns: &mut [ArrayRef], address: RowAddress) -> Vec<ArrayRef> {
    let rows = addresses(columns).partition_point(|&row| row < address.0);
    let front = columns.iter().map(|column| column.slice(0, rows)).collect();
    columns
        .iter_mut()
        .for_each(|column| *column = column.slice(rows, column.len() - rows));
    front
}

async fn convert(
    conversion: Conversion,
    source: TableReader,
    target: TableReader,
    segment: Segment,
    mut converted: Converted,
) -> Result<(SegmentId, Converted)> {
    let Conversion {
        inputs,
        outputs,
        convert,
        progress,
        ..
    } = conversion;
    let (first, row_groups) = (
        converted.rows,
        segment.row_group_of(converted.rows as u32)..segment.row_group_count(),
    );
    let (reader, start) = (
        Arc::new(source.reader_of(segment.clone(), &inputs, row_groups.clone().collect())),
        RowAddress::new(segment.id, first),
    );
    let pieces = stream::iter(row_groups.clone()).then(move |index| {
        let reader = reader.clone();
        async move { Result::<_>::Ok(stream::iter(reader.read(index).await?).map(Ok::<_, Error>)) }
    });
    let rows = pieces.try_flatten().map(move |piece| {
        let (_, mut columns) = piece?.with_addresses().into_live()?;
        split_before(&mut columns, start);
        progress.fetch_add(columns[0].len() as u64, Ordering::Relaxed);
        Ok(columns)
    });
    let fields = outputs.iter().map(|&id| {
        target
            .table
            .definition
            .column(id)
            .field()
            .with_nullable(true)
    });
    let mut results = Results {
        rows: convert(rows.boxed()).fuse().boxed(),
        held: None,
        schema: Arc::new(Schema::new(fields.collect_vec())),
    };

    let mut encoder = ColumnEncoder::new(&target, &outputs);
    for index in row_groups {
        let ((start, rows), mut batches) = (segment.row_group(index), Vec::new());
        for piece in (start.max(first)..start + rows).step_by(BATCH_ROWS) {
            let positions = piece..(piece + BATCH_ROWS).min(start + rows);
            batches.extend(
                results
                    .at(&segment, positions, &mut converted.dropped)
                    .await?,
            );
            tokio::task::consume_budget().await;
        }
        if !segment.is_stored() {
            converted.batches.extend(batches);
        } else if !outputs.is_empty() {
            converted.decoded_bytes += batches.iter().map(batch_bytes).sum::<usize>();
            let column = |place| {
                batches
                    .iter()
                    .map(|batch| batch.column(place).clone())
                    .collect()
            };
            encoder
                .push((0..outputs.len()).map(column).collect())
                .await?;
        }
    }
    if let Some(stored) = segment.files().filter(|_| !outputs.is_empty()) {
        converted.files = write_groups(
            &target,
            &stored.row_groups,
            &[outputs],
            encoder.finish().await?,
        )
        .await?;
    }
    converted.rows = segment.row_count;
    Ok((segment.id, converted))
}

/// The output of a conversion, as it is taken apart by position.
struct Results {
    rows: AddressedRows,
    held: Option<Vec<ArrayRef>>,
    schema: Arc<Schema>,
}

impl Results {
    /// The next positions' values, with NULL where there is no row. `None` if there are no columns.
    async fn at(
        &mut self,
        segment: &Segment,
        positions: Range<usize>,
        dropped: &mut RoaringBitmap,
    ) -> Result<Option<RecordBatch>> {
        let mut parts = Vec::new();
        loop {
            let next = match self.held.take() {
                None => self.rows.try_next().await?,
                held => held,
            };
            let Some(mut columns) = next else { break };
            parts.push(split_before(
                &mut columns,
                RowAddress::new(segment.id, positions.end),
            ));
            if !columns[0].is_empty() {
                self.held = Some(columns);
                break;
            }
        }
        parts.retain(|part| !part[0].is_empty());

        let found = parts.iter().map(|part| part[0].len()).sum::<usize>();
        let gaps = (found < positions.len()).then(|| {
            let mut rows = vec![None; positions.len()];
            let found = parts.iter().flat_map(|part| addresses(part)).zip(0..);
            found.for_each(|(&address, row)| {
                rows[RowAddress(address).position() as usize - positions.start] = Some(row)
            });
            let missing = rows
                .iter()
                .positions(Option::is_none)
                .map(|row| (positions.start + row) as u32);
            dropped.extend(missing.filter(|&position| segment.is_live(position)));
            UInt32Array::from(rows)
        });
        let column = |(place, field): (usize, &arrow::datatypes::FieldRef)| {
            let values = match &parts[..] {
                [] => return Ok(new_null_array(field.data_type(), positions.len())),
                [part] => part[place].clone(),
                _ => concat(&parts.iter().map(|part| part[place].as_ref()).collect_vec())?,
            };
            gaps.as_ref()
                .map_or(Ok(values.clone()), |rows| take(&values, rows, None))
        };
        let columns: Vec<_> = self
            .schema
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .try_collect()?;
        (!columns.is_empty())
            .then(|| compacted(&RecordBatch::try_new(self.schema.clone(), columns)?))
            .transpose()
    }
}
