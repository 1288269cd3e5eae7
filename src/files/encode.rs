//! Rows as the bytes of a file. Several threads encode at once.

use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, compute_leaves,
};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use terrane_store::{batch_bytes, compacted};

use super::spatial::geoparquet;
use super::threads::side_by_side;
use super::{CsvWriter, FileOptions, Format, GeoJsonWriter, write_json};
use crate::Result;
use crate::error::refuse;
use crate::lazy::portions;

const ROW_GROUP_ROWS: usize = 1 << 17;
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A column with more distinct values than this holds gains nothing from a dictionary, which is slow to make.
const DICTIONARY_BYTES: usize = 256 << 10;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;
pub(crate) type Parts = BoxStream<'static, Result<Bytes>>;

/// The first part has the first rows, so an error in those comes before any bytes.
pub(crate) fn encoded(
    rows: Batches,
    schema: SchemaRef,
    options: &FileOptions,
    threads: usize,
) -> Result<Parts> {
    let mut start = Vec::new();
    Ok(match options.format {
        Format::Csv => {
            let delimiter = options.delimiter.unwrap_or(options.usual_delimiter);
            let writer = CsvWriter::new(delimiter).without_blank_lines();
            if options.header != Some(false) {
                writer.header(&schema, &mut start);
            }
            lines(start, rows, threads, move |batch, out| {
                writer.rows(batch, out)
            })
        }
        Format::Json => lines(start, rows, threads, write_json),
        Format::GeoJson => {
            let mut writer = GeoJsonWriter::start(&schema, &mut start)?;
            let parts = with_end(rows).map(move |batch| {
                let mut out = take(&mut start);
                match batch? {
                    Some(batch) => writer.rows(&batch, &mut out)?,
                    None => writer.finish(&mut out),
                }
                Ok(out.into())
            });
            parts.boxed()
        }
        Format::Shapefile | Format::FlatGeobuf => refuse!(
            Unsupported,
            "Shapefiles and FlatGeobuf are only read; write .parquet or .geojson"
        ),
        Format::Parquet if options.compression.is_compressed() => refuse!(
            BadOption,
            "Parquet is compressed inside; end the name in .parquet"
        ),
        Format::Parquet => parquet(rows, schema, threads)?,
    })
}

/// The items, and then `None`.
fn with_end<T>(items: impl Stream<Item = Result<T>>) -> impl Stream<Item = Result<Option<T>>> {
    items.map_ok(Some).chain(stream::iter([Ok(None)]))
}

/// A format that has `start`, and then a line for each row.
pub(crate) fn lines(
    mut start: Vec<u8>,
    rows: Batches,
    threads: usize,
    write: impl Fn(&RecordBatch, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
) -> Parts {
    let parts = side_by_side(rows, threads, batch_bytes, move |_, batch| {
        let mut out = Vec::with_capacity(2 * batch_bytes(&batch));
        write(&batch, &mut out).map(|()| out)
    });
    let parts = with_end(parts).map_ok(move |part| match (take(&mut start), part) {
        (start, Some(part)) if start.is_empty() => part.into(),
        (start, part) => [start, part.unwrap_or_default()].concat().into(),
    });
    parts.boxed()
}

fn parquet(rows: Batches, schema: SchemaRef, threads: usize) -> Result<Parts> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_key_value_metadata(geoparquet::footer_entry(&schema).map(|entry| vec![entry]));
    let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?;
    let (mut file, factory) = writer.into_serialized_writer()?;
    // A few rows of a scan's batch would keep all of its text in memory.
    let rows = rows.map(|batch| Result::<_>::Ok(compacted(&batch?)?));
    let is_full = |rows, bytes| rows >= ROW_GROUP_ROWS || bytes >= ROW_GROUP_BYTES;
    let bytes_of = |batches: &Vec<_>| batches.iter().map(batch_bytes).sum();
    let groups = side_by_side(
        portions(rows, is_full),
        threads,
        bytes_of,
        move |number, batches| {
            column_chunks(factory.create_column_writers(number)?, &schema, &batches)
        },
    );
    let parts = with_end(groups).map(move |chunks| {
        if let Some(chunks) = chunks? {
            let mut group = file.next_row_group()?;
            for chunk in chunks {
                chunk.append_to_row_group(&mut group)?;
            }
            group.close()?;
        } else {
            file.finish()?;
        }
        Ok(take(file.inner_mut()).into())
    });
    Ok(parts.boxed())
}

fn column_chunks(
    mut writers: Vec<ArrowColumnWriter>,
    schema: &SchemaRef,
    batches: &[RecordBatch],
) -> Result<Vec<ArrowColumnChunk>> {
    for batch in batches {
        let columns = schema.fields().iter().zip(batch.columns());
        let leaves = columns.map(|(field, column)| compute_leaves(field, column));
        for (leaf, writer) in leaves.flatten_ok().zip(&mut writers) {
            writer.write(&leaf?)?;
        }
    }
    Ok(writers
        .into_iter()
        .map(ArrowColumnWriter::close)
        .try_collect()?)
}
