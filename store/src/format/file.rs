//! A data file: one column group of one segment, as an ordinary Parquet file.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, EncodedChunk, parquet_field};
use crate::{ColumnId, MERGE_DISTANCE, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// The file is garbage once no copy of this `Arc` is left.
    pub path: Arc<str>,
    /// The size of all the chunks that were written to it.
    pub chunk_bytes: u64,
    /// The columns that are read from it, in order. It may also hold ones that have moved out.
    pub columns: Vec<Arc<StoredColumn>>,
}

/// One column of one segment.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredColumn {
    pub id: ColumnId,
    pub data_type: DataType,
    /// One for each row group.
    pub chunks: Vec<Chunk>,
    /// Names these values in the cache. It follows them to a new file, so that a change of layout
    /// keeps the cache warm.
    #[serde(skip)]
    pub identity: Arc<()>,
}

impl StoredColumn {
    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(Chunk::bytes).sum()
    }
}

impl DataFile {
    pub fn column_ids(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().map(|column| column.id)
    }

    /// The same file, read only for the columns that pass `keep`.
    pub fn narrowed(&self, keep: impl Fn(ColumnId) -> bool) -> Self {
        let mut file = self.clone();
        file.columns.retain(|column| keep(column.id));
        file
    }

    /// Whether every column written to it is still read from it.
    pub fn is_whole(&self) -> bool {
        self.bytes_in_use() == self.chunk_bytes
    }

    /// Whether it is large, and so little has moved out that rewriting it would cost more than the
    /// gaps do.
    pub fn is_worth_keeping(&self) -> bool {
        self.chunk_bytes >= MERGE_DISTANCE && self.bytes_in_use() * 5 >= self.chunk_bytes * 4
    }

    fn bytes_in_use(&self) -> u64 {
        self.columns.iter().map(|column| column.bytes()).sum()
    }
}

/// One column of one segment, on its way into a file.
pub(crate) struct EncodedColumn {
    pub id: ColumnId,
    pub data_type: DataType,
    pub chunks: Vec<EncodedChunk>,
    pub identity: Arc<()>,
}

/// Puts columns side by side in a Parquet file.
pub(crate) fn assemble(
    path: Arc<str>,
    row_groups: &[u32],
    mut columns: Vec<EncodedColumn>,
) -> Result<(DataFile, Bytes)> {
    let fields = columns.iter().map(|c| parquet_field(c.id, &c.data_type));
    let schema = Schema::new(fields.collect::<Vec<_>>());
    let descriptor = ArrowSchemaConverter::new().convert(&schema)?;
    let mut properties = WriterProperties::builder()
        .set_offset_index_disabled(true)
        .build();
    add_encoded_arrow_schema_to_metadata(&schema, &mut properties);

    let chunks = columns.iter().flat_map(|column| &column.chunks);
    let size: usize = chunks.map(|encoded| encoded.bytes.len() + 256).sum();
    let buffer = Vec::with_capacity(size + 4096);
    let mut writer =
        SerializedFileWriter::new(buffer, descriptor.root_schema_ptr(), Arc::new(properties))?;
    for (index, &rows) in row_groups.iter().enumerate() {
        let mut position = writer.bytes_written() as u64;
        let mut row_group = writer.next_row_group()?;
        let mut leaf_columns = descriptor.columns().iter();
        for column in &mut columns {
            let EncodedChunk { chunk, bytes } = &mut column.chunks[index];
            chunk.offset = position;
            for (leaf, leaf_column) in chunk.leaves.iter().zip(&mut leaf_columns) {
                let spliced = ColumnCloseResult {
                    bytes_written: leaf.bytes,
                    rows_written: rows.into(),
                    metadata: leaf.metadata(leaf_column.clone(), position - chunk.offset)?,
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                row_group.append_column(bytes, spliced)?;
                position += leaf.bytes;
            }
        }
        row_group.close()?;
    }
    let bytes = Bytes::from(writer.into_inner()?);

    let columns = columns.into_iter().map(|column| {
        Arc::new(StoredColumn {
            id: column.id,
            data_type: column.data_type,
            chunks: column.chunks.into_iter().map(|e| e.chunk).collect(),
            identity: column.identity,
        })
    });
    let columns: Vec<_> = columns.collect();
    let file = DataFile {
        path,
        chunk_bytes: columns.iter().map(|column| column.bytes()).sum(),
        columns,
    };
    Ok((file, bytes))
}
