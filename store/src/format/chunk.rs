//! A chunk: one column of one row group, as Parquet pages.
//!
//! Chunks are encoded on their own and only then put side by side in a file. So a change of layout
//! copies bytes without decoding them, and since the manifest describes every chunk, a scan never
//! fetches a footer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, EncodingMask};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnDescPtr;
use serde::{Deserialize, Serialize};

use super::statistics::ChunkStatistics;
use crate::options::BATCH_ROWS;
use crate::{ColumnId, Result};

const COMPRESSION: Compression = Compression::LZ4_RAW;
/// A column with more distinct values than fit here is quicker, and no larger, without a dictionary.
const DICTIONARY_BYTES: usize = 64 << 10;
const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// How to find, check and decode a chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    /// Where it starts in its file.
    pub offset: u64,
    /// Of all its bytes: the Parquet writer has no page checksums.
    pub crc: u32,
    /// One for a flat column, and one for each field of a nested one.
    pub leaves: Vec<Leaf>,
    pub statistics: ChunkStatistics,
}

/// The parts of Parquet's column chunk metadata that cannot be derived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Leaf {
    pub bytes: u64,
    dictionary_bytes: u64,
    uncompressed_bytes: u64,
    values: u64,
    encodings: i32,
}

impl Chunk {
    /// Fails with the cause if these are not its bytes.
    pub fn verify(&self, bytes: &[u8]) -> std::result::Result<(), String> {
        match crc32fast::hash(bytes) == self.crc {
            true => Ok(()),
            false => Err(format!(
                "the data at byte {} fails its checksum",
                self.offset
            )),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.leaves.iter().map(|leaf| leaf.bytes).sum()
    }
}

impl Leaf {
    /// Parquet's description of the leaf, were it to start at `offset`.
    pub fn metadata(&self, column: ColumnDescPtr, offset: u64) -> Result<ColumnChunkMetaData> {
        Ok(ColumnChunkMetaData::builder(column)
            .set_compression(COMPRESSION)
            .set_encodings_mask(EncodingMask::try_new(self.encodings)?)
            .set_num_values(self.values as i64)
            .set_total_compressed_size(self.bytes as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_dictionary_page_offset((self.dictionary_bytes > 0).then_some(offset as i64))
            .set_data_page_offset((offset + self.dictionary_bytes) as i64)
            .build()?)
    }
}

/// A chunk with its bytes.
#[derive(Clone)]
pub(crate) struct EncodedChunk {
    pub chunk: Chunk,
    pub bytes: Bytes,
}

/// Whether a column can have this type.
pub fn is_storable(data_type: &DataType) -> bool {
    fn fits_parquet(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(item) | DataType::FixedSizeList(item, _) | DataType::Map(item, _) => {
                fits_parquet(item.data_type())
            }
            DataType::Struct(fields) => {
                !fields.is_empty() && fields.iter().all(|field| fits_parquet(field.data_type()))
            }
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale >= 0,
            DataType::Null | DataType::Interval(_) | DataType::Dictionary(..) => false,
            other => !other.is_nested(),
        }
    }
    *data_type == INTERVAL || fits_parquet(data_type)
}

/// A column as Parquet holds it. It is named by id and always nullable, so that renaming it or
/// dropping NOT NULL touches no file. Parquet's own interval lacks nanoseconds.
pub(crate) fn parquet_field(id: ColumnId, data_type: &DataType) -> Field {
    let stored = match *data_type {
        INTERVAL => DataType::FixedSizeBinary(16),
        _ => data_type.clone(),
    };
    Field::new(id.to_string(), stored, true)
}

fn reinterpreted(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    let data = array.to_data().into_builder().data_type(data_type.clone());
    Ok(make_array(data.align_buffers(true).build()?))
}

/// Encodes the arrays of one column of one row group.
pub(crate) fn encode(id: ColumnId, arrays: &[ArrayRef]) -> Result<EncodedChunk> {
    let field = parquet_field(id, arrays[0].data_type());
    let data_type = field.data_type().clone();
    let schema = Arc::new(Schema::new(vec![field]));
    let mut properties = WriterProperties::builder()
        .set_compression(COMPRESSION)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_max_row_group_row_count(None);
    if data_type.is_integer()
        || matches!(
            data_type,
            DataType::Timestamp(..) | DataType::Date32 | DataType::Decimal128(..=18, _)
        )
    {
        properties = properties.set_encoding(Encoding::DELTA_BINARY_PACKED);
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);

    let mut file = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut file, schema.clone(), options)?;
    for array in arrays {
        let column = reinterpreted(array, &data_type)?;
        writer.write(&RecordBatch::try_new(schema.clone(), vec![column])?)?;
    }
    let metadata = writer.close()?;

    let columns = metadata.row_group(0).columns();
    let leaves = columns.iter().map(|column| Leaf {
        bytes: column.compressed_size() as u64,
        dictionary_bytes: column.data_page_offset() as u64 - column.byte_range().0,
        uncompressed_bytes: column.uncompressed_size() as u64,
        values: column.num_values() as u64,
        encodings: column.encodings_mask().as_i32(),
    });
    let mut chunk = Chunk {
        offset: 0,
        crc: 0,
        leaves: leaves.collect(),
        statistics: ChunkStatistics::of(arrays),
    };
    let start = columns[0].byte_range().0 as usize;
    let bytes = Bytes::from(file).slice(start..start + chunk.bytes() as usize);
    chunk.crc = crc32fast::hash(&bytes);
    Ok(EncodedChunk { chunk, bytes })
}

/// Decodes a chunk of `rows` rows into arrays of [`BATCH_ROWS`] rows, the last one aside. Decimals that Parquet
/// holds as integers stay [narrow](crate::narrow).
pub(crate) fn decode(
    id: ColumnId,
    data_type: &DataType,
    encoded: EncodedChunk,
    rows: usize,
) -> Result<Vec<ArrayRef>> {
    let data_type = match data_type {
        DataType::Decimal128(2..=9, _) => &DataType::Int32,
        DataType::Decimal128(..=18, _) => &DataType::Int64,
        other => other,
    };
    let schema = Arc::new(Schema::new(vec![parquet_field(id, data_type)]));
    let descriptor = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
    let mut row_group = RowGroupMetaData::builder(descriptor.clone()).set_num_rows(rows as i64);
    let mut offset = 0;
    for (leaf, column) in encoded.chunk.leaves.iter().zip(descriptor.columns()) {
        row_group = row_group.add_column_metadata(leaf.metadata(column.clone(), offset)?);
        offset += leaf.bytes;
    }
    let file = FileMetaData::new(1, rows as i64, None, None, descriptor, None);
    let metadata = Arc::new(ParquetMetaData::new(file, vec![row_group.build()?]));
    let options = ArrowReaderOptions::new().with_schema(schema);
    let metadata = ArrowReaderMetadata::try_new(metadata, options)?;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(encoded.bytes, metadata)
        .with_batch_size(BATCH_ROWS)
        .build()?;
    reader
        .map(|batch| reinterpreted(batch?.column(0), data_type))
        .collect()
}
