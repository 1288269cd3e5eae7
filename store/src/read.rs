//! Reading rows: by row group for scans, and by address for lookups and updates.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, interleave};
use arrow::datatypes::TimestampMicrosecondType;
use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use parking_lot::RwLock;
use tokio::sync::OnceCell;

use crate::format::chunk::{self, EncodedChunk};
use crate::format::file::{EncodedColumn, StoredColumn};
use crate::keys::KeyIndex;
use crate::narrow::{self, Decimals};
use crate::options::BATCH_ROWS;
use crate::store::Shared;
use crate::table::Expiry;
use crate::table::segment::{Files, Rows};
use crate::{Column, ColumnId, Definition, Error, IoCounters, Result, RowAddress, Segment, Table};

/// Wanted chunks of a file that lie no further apart than this are fetched in one request. It is
/// object_store's own figure.
pub const MERGE_DISTANCE: u64 = 1 << 20;

/// A table as one statement sees it: a snapshot, plus its transaction's own changes.
#[derive(Clone)]
pub struct TableReader {
    pub(crate) shared: Arc<Shared>,
    pub(crate) table: Arc<Table>,
    /// The committed table under it, unless the table is new.
    pub(crate) base: Option<Arc<Table>>,
    /// The keys that the transaction has written.
    pub(crate) own_keys: Option<Arc<RwLock<KeyIndex>>>,
    pub(crate) io: Arc<IoCounters>,
}

impl std::fmt::Debug for TableReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TableReader({})", self.table.definition.name)
    }
}

/// Up to 8,192 neighbouring rows.
pub struct Piece {
    pub(crate) first: RowAddress,
    pub(crate) rows: usize,
    pub(crate) columns: Vec<ArrayRef>,
    /// The rows that are neither deleted nor expired; `None` if that is all of them.
    pub(crate) live: Option<BooleanBuffer>,
}

impl Piece {
    /// Adds a last column with each row's [`RowAddress`].
    pub fn with_addresses(mut self) -> Self {
        let addresses = self.first.0..self.first.plus(self.rows).0;
        (self.columns).push(Arc::new(UInt64Array::from_iter_values(addresses)));
        self
    }

    /// The number and the values of all its rows, and which of those exist, unless all do.
    pub fn into_parts(self) -> (usize, Vec<ArrayRef>, Option<BooleanBuffer>) {
        (self.rows, self.columns, self.live)
    }

    /// The number of rows that exist, and their values. Nothing is copied if all exist.
    pub fn into_live(self) -> Result<(usize, Vec<ArrayRef>)> {
        let Some(live) = self.live else {
            return Ok((self.rows, self.columns));
        };
        let mut filter = FilterBuilder::new(&BooleanArray::new(live, None));
        if self.columns.len() > 1 {
            filter = filter.optimize();
        }
        let filter = filter.build();
        let columns = self.columns.iter().map(|column| filter.filter(column));
        Ok((filter.count(), columns.try_collect()?))
    }

    pub(crate) fn is_live(&self, row: usize) -> bool {
        self.live.as_ref().is_none_or(|live| live.value(row))
    }
}

impl TableReader {
    /// A reader of `table` alone, for the store's own work.
    pub(crate) fn plain(shared: &Arc<Shared>, table: Arc<Table>, io: &Arc<IoCounters>) -> Self {
        Self {
            shared: shared.clone(),
            table,
            base: None,
            own_keys: None,
            io: io.clone(),
        }
    }

    /// The same rows under another definition.
    pub(crate) fn redefined(&self, definition: Arc<Definition>) -> Self {
        let mut reader = self.clone();
        Arc::make_mut(&mut reader.table).definition = definition;
        reader
    }

    /// The table.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Prepares to read some row groups, in ascending order, of the segment at `place`.
    pub fn segment(
        &self,
        place: usize,
        columns: &[ColumnId],
        row_groups: Vec<usize>,
    ) -> SegmentReader {
        self.reader_of(self.table.segments[place].clone(), columns, row_groups)
    }

    pub(crate) fn reader_of(
        &self,
        segment: Segment,
        columns: &[ColumnId],
        row_groups: Vec<usize>,
    ) -> SegmentReader {
        SegmentReader {
            source: self.clone(),
            segment,
            columns: columns.to_vec(),
            row_groups,
            decimals: Decimals::Wide,
            requests: OnceLock::new(),
        }
    }

    /// Some columns of a whole segment, with only its deleted rows marked as not live.
    pub(crate) async fn undeleted(
        &self,
        segment: &Segment,
        columns: &[ColumnId],
    ) -> Result<Vec<Piece>> {
        let row_groups = 0..segment.row_group_count();
        let reader = self.reader_of(segment.clone(), columns, row_groups.clone().collect());
        let mut pieces = Vec::new();
        for index in row_groups {
            pieces.extend(reader.pieces(index, columns).await?);
        }
        Ok(pieces)
    }

    /// About `count` undeleted rows, spread evenly over a few row groups that are themselves spread evenly.
    pub fn sample(&self, count: usize, most_row_groups: usize) -> Vec<RowAddress> {
        let (all, mut sample) = (self.table.row_groups(), Vec::new());
        let stored = all
            .iter()
            .filter(|group| self.table.segments[group.segment].is_stored())
            .count();
        let chosen = all.iter().step_by(stored.div_ceil(most_row_groups).max(1));
        // Odd, so that it does not fall into step with a pattern of even length.
        let (step, mut next) = (
            (chosen
                .clone()
                .map(|group| group.undeleted_rows)
                .sum::<usize>()
                / count)
                | 1,
            0,
        );
        for group in chosen {
            let segment = &self.table.segments[group.segment];
            let (start, rows) = segment.row_group(group.index);
            while next < rows {
                // A little off the stride, for patterns of odd length.
                let position =
                    start + (next + sample.len() * sample.len() * 7 % step).min(rows - 1);
                sample.extend(
                    segment
                        .is_live(position as u32)
                        .then(|| RowAddress::new(segment.id, position)),
                );
                next += step;
            }
            next -= rows;
        }
        sample
    }

    /// The values of `columns` at each address, in the order given.
    pub async fn take(
        &self,
        addresses: &[RowAddress],
        columns: &[ColumnId],
    ) -> Result<Vec<ArrayRef>> {
        if addresses.is_empty() {
            let types = columns.iter().map(|&id| self.table.definition.column(id));
            return Ok(types.map(|c| new_empty_array(&c.data_type)).collect());
        }
        let mut sorted = addresses.to_vec();
        sorted.sort_unstable();
        let mut pieces = Vec::new();
        for run in sorted.chunk_by(|a, b| a.segment() == b.segment()) {
            let segment = self.table.segment(run[0].segment());
            let segment = segment.expect("addresses come from this snapshot");
            let (mut row_groups, mut rest) = (Vec::new(), run);
            while let Some(first) = rest.first() {
                let index = segment.row_group_of(first.position());
                let (start, rows) = segment.row_group(index);
                rest = &rest[rest.partition_point(|a| (a.position() as usize) < start + rows)..];
                row_groups.push(index);
            }
            let reader = self.reader_of(segment.clone(), columns, row_groups.clone());
            let reader = reader.with_narrow_decimals();
            for index in row_groups {
                let arrays = reader.arrays(index, columns).await?;
                pieces.extend(split(segment, index, &arrays));
            }
        }
        let places: Vec<(usize, usize)> = (addresses.iter())
            .map(|address| {
                let piece = pieces.partition_point(|piece| piece.first <= *address) - 1;
                (piece, (address.0 - pieces[piece].first.0) as usize)
            })
            .collect();
        let taken = columns.iter().enumerate().map(|(column, &id)| {
            let arrays = pieces.iter().map(|piece| piece.columns[column].as_ref());
            let arrays: Vec<&dyn Array> = arrays.collect();
            match &self.table.definition.column(id).data_type {
                decimal if narrow::is_decimal(decimal) => {
                    Ok(narrow::interleaved(&arrays, &places, decimal))
                }
                _ => interleave(&arrays, &places),
            }
        });
        Ok(taken.try_collect()?)
    }
}

/// Reads chosen columns of chosen row groups of one segment, in as few requests as it can.
///
/// At the first chunk that the cache lacks, it plans requests for all that the cache lacks, merging
/// across row groups. Each is made when first needed, and its bytes are kept until the reader is
/// dropped, so threads that share a reader share its requests.
pub struct SegmentReader {
    source: TableReader,
    segment: Segment,
    columns: Vec<ColumnId>,
    row_groups: Vec<usize>,
    decimals: Decimals,
    requests: OnceLock<Vec<Request>>,
}

struct Request {
    path: Arc<str>,
    range: Range<u64>,
    bytes: OnceCell<Bytes>,
}

impl SegmentReader {
    /// Lets any piece have a decimal column as its digits, in `Int32` or `Int64`.
    pub fn with_narrow_decimals(mut self) -> Self {
        self.decimals = Decimals::MaybeNarrow;
        self
    }

    /// Reads one of the row groups.
    pub async fn read(&self, row_group: usize) -> Result<Vec<Piece>> {
        let (Some(time), Some(horizon)) =
            (self.expiry_column(row_group), self.source.table.horizon())
        else {
            return self.pieces(row_group, &self.columns).await;
        };
        let columns = [&self.columns[..], &[time]].concat();
        let mut pieces = self.pieces(row_group, &columns).await?;
        for piece in &mut pieces {
            let times = piece.columns.pop().expect("the event time was added");
            let times = times.as_primitive::<TimestampMicrosecondType>().values();
            let fresh = BooleanBuffer::collect_bool(piece.rows, |row| times[row] > horizon);
            if fresh.count_set_bits() < piece.rows {
                piece.live = Some(piece.live.as_ref().map_or(fresh.clone(), |l| l & &fresh));
            }
        }
        Ok(pieces)
    }

    /// The event time, if it must be read to tell which rows of the row group have expired.
    fn expiry_column(&self, row_group: usize) -> Option<ColumnId> {
        let table = &self.source.table;
        let event_time = table.definition.event_time?;
        (table.expiry(&self.segment, row_group) != Expiry::None).then_some(event_time.column)
    }

    pub(crate) async fn pieces(&self, row_group: usize, ids: &[ColumnId]) -> Result<Vec<Piece>> {
        let arrays = self.arrays(row_group, ids).await?;
        let mut pieces = split(&self.segment, row_group, &arrays);
        for piece in &mut pieces {
            piece.live = (self.segment.deletions).live(piece.first.position() as usize, piece.rows);
        }
        Ok(pieces)
    }

    /// For each column, the arrays of a row group.
    pub(crate) async fn arrays(
        &self,
        row_group: usize,
        ids: &[ColumnId],
    ) -> Result<Vec<Arc<[ArrayRef]>>> {
        try_join_all(ids.iter().map(|&id| self.column(id, row_group))).await
    }

    async fn column(&self, id: ColumnId, row_group: usize) -> Result<Arc<[ArrayRef]>> {
        if let Some(arrays) = self.held(id, row_group, self.decimals).await? {
            return Ok(arrays);
        }
        // The column is newer than the segment.
        let (column, cache) = (
            self.source.table.definition.column(id),
            &self.source.shared.cache,
        );
        let (mut casts, source) = self.source_of(column);
        let identity = self
            .segment
            .files()
            .and_then(|files| Some(&files.column(source.id)?.1.identity));
        if let Some(arrays) = identity.and_then(|identity| cache.get(identity, (id, row_group))) {
            return Ok(self.decimals.given(arrays, &column.data_type));
        }
        let mut arrays = match self.held(source.id, row_group, Decimals::Wide).await? {
            Some(arrays) => arrays,
            None => {
                let (_, rows) = self.segment.row_group(row_group);
                let filler = source.filler(rows.min(BATCH_ROWS))?;
                (0..rows)
                    .step_by(BATCH_ROWS)
                    .map(|start| filler.slice(0, BATCH_ROWS.min(rows - start)))
                    .collect()
            }
        };
        while let Some(column) = casts.pop() {
            arrays = arrays
                .iter()
                .map(|values| column.cast(values))
                .try_collect()?;
        }
        if let Some(identity) = identity {
            cache.insert(identity, (id, row_group), &column.data_type, &arrays);
        }
        Ok(arrays)
    }

    /// The column that a column's values come from in this segment, and before that the casts, from the last.
    fn source_of<'a>(&self, column: &'a Column) -> (Vec<&'a Column>, &'a Column) {
        let mut casts = column
            .ancestry()
            .take_while_inclusive(|column| !self.segment.has_column(column.id))
            .collect_vec();
        let source = casts.pop().expect("it has the column itself");
        (casts, source)
    }

    /// `None` if the segment does not have the column.
    async fn held(
        &self,
        id: ColumnId,
        row_group: usize,
        decimals: Decimals,
    ) -> Result<Option<Arc<[ArrayRef]>>> {
        let files = match &self.segment.rows {
            Rows::Tail(tail) => {
                return Ok(tail
                    .column(&tail.batches[row_group], id)
                    .map(|values| [values.clone()].into()));
            }
            Rows::Stored(files) => files,
        };
        let Some((file, column)) = files.column(id) else {
            return Ok(None);
        };
        let cache = &self.source.shared.cache;
        if let Some(arrays) = cache.get(&column.identity, (id, row_group)) {
            return Ok(Some(decimals.given(arrays, &column.data_type)));
        }
        let requests = self.requests.get_or_init(|| {
            let wanted = self
                .columns
                .iter()
                .map(|&id| self.source_of(self.source.table.definition.column(id)).1.id)
                .collect_vec();
            self.plan(files, |column, index| {
                (wanted.contains(&column.id) || self.expiry_column(index) == Some(column.id))
                    && !cache.contains(&column.identity, (column.id, index))
            })
        });
        let encoded = self.fetch(requests, &file.path, column, row_group).await?;
        let rows = files.row_groups[row_group] as usize;
        let arrays = chunk::decode(id, &column.data_type, encoded, rows)
            .map_err(|cause| self.damaged(&file.path, cause))?;
        let kept = cache.insert(
            &column.identity,
            (id, row_group),
            &column.data_type,
            &arrays,
        );
        Ok(Some(decimals.given(kept, &column.data_type)))
    }

    /// The reader's columns as they are stored, for copying to another file.
    pub(crate) async fn encoded(&self, files: &Files) -> Result<Vec<EncodedColumn>> {
        let requests = self.plan(files, |column, _| self.columns.contains(&column.id));
        let mut encoded = Vec::new();
        for &id in &self.columns {
            let (file, column) = files.column(id).expect("only stored columns are copied");
            let chunks = (self.row_groups.iter())
                .map(|&index| self.fetch(&requests, &file.path, column, index));
            encoded.push(EncodedColumn {
                id,
                data_type: column.data_type.clone(),
                chunks: try_join_all(chunks).await?,
                identity: column.identity.clone(),
            });
        }
        Ok(encoded)
    }

    fn plan(&self, files: &Files, wanted: impl Fn(&StoredColumn, usize) -> bool) -> Vec<Request> {
        let mut requests: Vec<Request> = Vec::new();
        for file in &files.files {
            for (&index, column) in self.row_groups.iter().cartesian_product(&file.columns) {
                if !wanted(column, index) {
                    continue;
                }
                let chunk = &column.chunks[index];
                let range = chunk.offset..chunk.offset + chunk.bytes();
                match requests.last_mut() {
                    Some(last)
                        if last.path == file.path
                            && range.start <= last.range.end + MERGE_DISTANCE =>
                    {
                        last.range.end = range.end;
                    }
                    _ => requests.push(Request {
                        path: file.path.clone(),
                        range,
                        bytes: OnceCell::new(),
                    }),
                }
            }
        }
        requests
    }

    async fn fetch(
        &self,
        requests: &[Request],
        path: &str,
        column: &StoredColumn,
        row_group: usize,
    ) -> Result<EncodedChunk> {
        let chunk = &column.chunks[row_group];
        let range = chunk.offset..chunk.offset + chunk.bytes();
        let planned = requests.iter().find(|request| {
            *request.path == *path
                && request.range.start <= range.start
                && range.end <= request.range.end
        });
        let bytes = match planned {
            Some(request) => {
                let get = || self.get(path, request.range.clone());
                let start = (range.start - request.range.start) as usize;
                let bytes = request.bytes.get_or_try_init(get).await?;
                bytes.slice(start..start + chunk.bytes() as usize)
            }
            // It was in the cache when the requests were planned.
            None => self.get(path, range).await?,
        };
        (chunk.verify(&bytes)).map_err(|cause| self.damaged(path, cause))?;
        Ok(EncodedChunk {
            chunk: chunk.clone(),
            bytes,
        })
    }

    async fn get(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        let bytes = self.source.shared.storage.get(path, Some(range)).await?;
        self.source.io.count_read(bytes.len());
        if bytes.len() as u64 != length {
            return Err(self.damaged(path, "it is shorter than when it was written"));
        }
        Ok(bytes)
    }

    fn damaged(&self, path: &str, cause: impl ToString) -> Error {
        Error::damaged(&self.source.shared.storage.describe(path), cause)
    }
}

/// Turns each column's arrays into pieces, with every row live.
fn split(segment: &Segment, row_group: usize, arrays: &[Arc<[ArrayRef]>]) -> Vec<Piece> {
    let (start, rows) = segment.row_group(row_group);
    let pieces = (0..rows.div_ceil(BATCH_ROWS)).map(|index| Piece {
        first: RowAddress::new(segment.id, start + index * BATCH_ROWS),
        rows: BATCH_ROWS.min(rows - index * BATCH_ROWS),
        columns: arrays.iter().map(|column| column[index].clone()).collect(),
        live: None,
    });
    pieces.collect()
}
