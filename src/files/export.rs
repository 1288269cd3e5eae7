//! COPY TO. The file appears only when it is whole, so a failure leaves an existing one as it was.

use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, WriteMultipart};
use terrane_store::Urgency;

use super::spatial::geoparquet;
use super::{CsvWriter, FileAccess, FileOptions, Format, GeoJsonWriter, locate, write_json};
use crate::error::refuse;
use crate::{Error, Result};

const PARQUET_ROW_GROUP_ROWS: usize = 1 << 17;
const CONCURRENT_UPLOADS: usize = 4;

/// Writes the rows to `path`.
pub(crate) async fn export(
    state: &SessionState,
    path: &str,
    options: FileOptions,
    rows: SendableRecordBatchStream,
    urgency: &Urgency,
) -> Result<()> {
    let failed = |error: object_store::Error| {
        Error::from(error).within(format_args!("cannot write '{path}'"))
    };
    let mut encoder = Encoder::new(&options, rows.schema())?;
    let batches = rows.map_ok(Some).chain(stream::iter([Ok(None)]));
    let chunks = batches.map(move |batch| Ok(encoder.encode(batch?)?));
    let mut chunks = options
        .compression
        .convert_to_compress_stream(chunks.boxed())?;

    let (location, store) = locate(state, path, false)?;
    // The file is made beside its final name, and then takes the place of whatever has that.
    let folder = location.prefix().parent().unwrap_or_default();
    FileAccess::check(state, location.get_url(), &folder, path)?;
    let upload = store.put_multipart(location.prefix()).await;
    let mut upload = WriteMultipart::new(upload.map_err(failed)?);
    let written = async {
        while let Some(chunk) = chunks.try_next().await? {
            (upload.wait_for_capacity(CONCURRENT_UPLOADS).await).map_err(failed)?;
            upload.put(chunk);
        }
        Ok(urgency.start_committing()?)
    };
    match written.await {
        Ok(()) => upload.finish().await.map(drop).map_err(failed),
        Err(error) => {
            // The error that matters is the first.
            let _ = upload.abort().await;
            Err(error)
        }
    }
}

pub(crate) enum Encoder {
    /// With the header, until that is sent.
    Csv(CsvWriter, Vec<u8>),
    Json,
    /// With its start, until that is sent.
    GeoJson(GeoJsonWriter, Vec<u8>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Encoder {
    pub fn new(options: &FileOptions, schema: SchemaRef) -> Result<Self> {
        Ok(match options.format {
            Format::Csv => {
                let (writer, mut header) = (
                    CsvWriter::new(options.delimiter.unwrap_or(options.usual_delimiter))
                        .without_blank_lines(),
                    Vec::new(),
                );
                if options.header != Some(false) {
                    writer.header(&schema, &mut header);
                }
                Self::Csv(writer, header)
            }
            Format::Json => Self::Json,
            Format::GeoJson => {
                let mut start = Vec::new();
                Self::GeoJson(GeoJsonWriter::start(&schema, &mut start)?, start)
            }
            Format::Shapefile | Format::FlatGeobuf => {
                refuse!(
                    Unsupported,
                    "Shapefiles and FlatGeobuf are only read; write .parquet or .geojson"
                )
            }
            Format::Parquet if options.compression.is_compressed() => {
                refuse!(
                    BadOption,
                    "Parquet is compressed inside; end the name in .parquet"
                )
            }
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_key_value_metadata(
                        geoparquet::footer_entry(&schema).map(|entry| vec![entry]),
                    )
                    .set_max_row_group_row_count(Some(PARQUET_ROW_GROUP_ROWS));
                let writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
                Self::Parquet(Box::new(writer?))
            }
        })
    }

    /// The next bytes of the file. `None` ends it.
    pub fn encode(&mut self, batch: Option<RecordBatch>) -> Result<Bytes> {
        let mut out = Vec::new();
        match self {
            Self::Csv(writer, header) => {
                out = take(header);
                batch.map_or(Ok(()), |batch| writer.rows(&batch, &mut out))?;
            }
            Self::Json => batch.map_or(Ok(()), |batch| write_json(&batch, &mut out))?,
            Self::GeoJson(writer, start) => {
                out = take(start);
                match batch {
                    Some(batch) => writer.rows(&batch, &mut out)?,
                    None => writer.finish(&mut out),
                }
            }
            Self::Parquet(writer) => {
                match batch {
                    Some(batch) => writer.write(&batch)?,
                    None => drop(writer.finish()?),
                }
                out = take(writer.inner_mut());
            }
        }
        Ok(out.into())
    }
}
