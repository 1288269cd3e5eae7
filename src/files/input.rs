//! Files as tables.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::{Buf, Bytes};
use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::MemTable;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::execution::SessionState;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use terrane_spatial::SpatialType;
use terrane_store::Column;
use tokio::runtime::Handle;

use super::csv_profile::Profile;
use super::spatial::{flatgeobuf, geojson, geoparquet, shapefile};
use super::{FileAccess, FileOptions, Format, locate};
use crate::error::refuse;
use crate::{ErrorKind, Result, types};

/// The files that a path or glob names.
pub(crate) struct Input<'a> {
    state: &'a SessionState,
    path: &'a str,
    options: FileOptions,
    location: ListingTableUrl,
    store: Arc<dyn ObjectStore>,
    files: Vec<ObjectMeta>,
}

impl<'a> Input<'a> {
    pub async fn find(
        state: &'a SessionState,
        path: &'a str,
        options: FileOptions,
    ) -> Result<Self> {
        let (location, store) = locate(state, path, true)?;
        let listed = async {
            let files = location.list_all_files(state, store.as_ref(), "").await?;
            Result::<Vec<_>>::Ok(files.try_collect().await?)
        };
        let mut files = match listed.await {
            Err(error) if error.kind() == ErrorKind::MissingFile => Vec::new(),
            listed => listed.map_err(|error| error.within(path))?,
        };
        if files.is_empty() {
            refuse!(MissingFile, "there is no file '{path}'");
        }
        for file in &files {
            FileAccess::check(state, location.get_url(), &file.location, path)?;
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(Self {
            state,
            path,
            options,
            location,
            store,
            files,
        })
    }

    /// The files as a table, with the types that their values have.
    pub async fn table(&self) -> Result<Arc<dyn TableProvider>> {
        let table = match self.options.format {
            Format::Csv => self.csv_table().await,
            Format::Json => self.json_table().await,
            Format::Parquet => self.parquet_table().await,
            Format::GeoJson | Format::Shapefile | Format::FlatGeobuf => self.feature_table().await,
        };
        table.map_err(|error| error.within(format_args!("cannot read '{}'", self.path)))
    }

    /// The files as a source for `columns`, and whether their columns have names. CSV comes as text,
    /// so that each value is converted once, to the type that it is stored in.
    pub async fn source_for(&self, columns: &[&Column]) -> Result<(Arc<dyn TableProvider>, bool)> {
        if self.options.format != Format::Csv {
            return Ok((self.table().await?, true));
        }
        let profile = self.profile(false).await.map_err(|e| e.within(self.path))?;
        let header = (self.options.header).unwrap_or_else(|| is_header(&profile.first, columns));
        let count = if profile.first.is_empty() {
            columns.len()
        } else {
            profile.first.len()
        };
        let types = vec![DataType::Utf8View; count];
        Ok((self.csv(&profile, header, types)?, header))
    }

    async fn csv_table(&self) -> Result<Arc<dyn TableProvider>> {
        let mut profile = self.profile(true).await?;
        if profile.first.is_empty() {
            refuse!(BadFile, "it is empty");
        }
        let header = (self.options.header).unwrap_or_else(|| profile.starts_with_names());
        if !header {
            profile.include_first();
        }
        let types = profile.columns.iter().map(|column| column.data_type());
        self.csv(&profile, header, types.collect())
    }

    /// The profile of all the files together.
    async fn profile(&self, typed: bool) -> Result<Profile> {
        let delimiter = self.options.delimiter;
        let mut all = Profile::default();
        for file in &self.files {
            let read = move |bytes| Profile::read(bytes, delimiter, typed);
            let mut next = self.read(file, read).await?;
            if all.first.is_empty() {
                all = next;
                continue;
            }
            if !next.first.is_empty() && next.first != all.first {
                let has_header = (self.options.header).unwrap_or_else(|| next.starts_with_names());
                if has_header || next.first.len() != all.first.len() {
                    refuse!(
                        BadFile,
                        "{} has other columns than the files before it",
                        file.location
                    );
                }
                next.include_first();
            }
            all.multiline |= next.multiline;
            for (column, other) in all.columns.iter_mut().zip(next.columns) {
                *column = column.and(other);
            }
        }
        Ok(all)
    }

    fn csv(
        &self,
        profile: &Profile,
        header: bool,
        types: Vec<DataType>,
    ) -> Result<Arc<dyn TableProvider>> {
        let name = |place| {
            profile
                .first
                .get(place)
                .filter(|_| header)
                .map_or("", |n: &String| n.trim())
        };
        let names = unique_names((0..types.len()).map(name));
        let fields = names.into_iter().zip(types);
        let fields = fields.map(|(name, data_type)| Field::new(name, data_type, true));
        let format = CsvFormat::default()
            .with_has_header(header)
            .with_delimiter(self.options.delimiter)
            .with_newlines_in_values(profile.multiline)
            .with_file_compression_type(self.options.compression);
        self.listing(
            Arc::new(format),
            Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        )
    }

    async fn json_table(&self) -> Result<Arc<dyn TableProvider>> {
        let starts_an_array = |bytes| {
            let mut bytes = BufReader::new(bytes);
            Ok(bytes.fill_buf()?.trim_ascii_start().starts_with(b"["))
        };
        let format = JsonFormat::default()
            .with_newline_delimited(!self.read(&self.files[0], starts_an_array).await?)
            .with_schema_infer_max_rec(usize::MAX)
            .with_file_compression_type(self.options.compression);
        let schema = self.described(&format).await?;
        self.listing(Arc::new(format), schema)
    }

    async fn parquet_table(&self) -> Result<Arc<dyn TableProvider>> {
        let format = ParquetFormat::new().with_options(self.state.table_options().parquet.clone());
        let mut fields = self.described(&format).await?.fields().to_vec();
        let cache = self
            .state
            .runtime_env()
            .cache_manager
            .get_file_metadata_cache();
        for file in &self.files {
            let footer = DFParquetMetadata::new(self.store.as_ref(), file)
                .with_file_metadata_cache(Some(cache.clone()));
            for spatial in
                geoparquet::spatial_fields(footer.fetch_metadata().await?.file_metadata())?
            {
                let Some(field) = fields
                    .iter_mut()
                    .find(|field| field.name() == spatial.name())
                else {
                    continue;
                };
                if let Some((first, this)) = SpatialType::of(field).zip(SpatialType::of(&spatial))
                    && (first.srid, first.is_geography) != (this.srid, this.is_geography)
                {
                    refuse!(
                        BadFile,
                        "column \"{}\" is {this} in {}, and {first} in the files before it",
                        field.name(),
                        file.location
                    );
                }
                *field = Arc::new(spatial);
            }
        }
        geoparquet::as_wkb(self.listing(Arc::new(format), Arc::new(Schema::new(fields)))?)
    }

    /// Files of features, which are read whole.
    async fn feature_table(&self) -> Result<Arc<dyn TableProvider>> {
        let (format, mut batches) = (self.options.format, Vec::<RecordBatch>::new());
        for file in &self.files {
            let companions = if format == Format::Shapefile {
                self.companions(file).await?
            } else {
                Default::default()
            };
            let decode = move |mut source: Box<dyn Read + Send>| {
                let mut bytes = Vec::new();
                source.read_to_end(&mut bytes)?;
                match format {
                    Format::Shapefile => {
                        shapefile::read(&bytes, companions.each_ref().map(|bytes| bytes.as_deref()))
                    }
                    Format::FlatGeobuf => flatgeobuf::read(&bytes),
                    _ => geojson::read(&bytes),
                }
            };
            let rows = self.read(file, decode).await?;
            if batches
                .first()
                .is_some_and(|first| first.schema_ref() != rows.schema_ref())
            {
                refuse!(
                    BadFile,
                    "{} has other columns, or another SRID, than the files before it",
                    file.location
                );
            }
            let (count, at_once) = (rows.num_rows(), self.state.config().batch_size());
            batches.extend(
                (0..count.max(1))
                    .step_by(at_once)
                    .map(|start| rows.slice(start, at_once.min(count - start))),
            );
        }
        Ok(Arc::new(MemTable::try_new(
            batches[0].schema(),
            vec![batches],
        )?))
    }

    /// The files beside a `.shp` that belong to it, whose endings have the same letter case.
    async fn companions(&self, shp: &ObjectMeta) -> Result<[Option<Bytes>; 3]> {
        let (stem, ending) = shp
            .location
            .as_ref()
            .rsplit_once('.')
            .unwrap_or((shp.location.as_ref(), ""));
        let mut found = [None, None, None];
        for (found, other) in found.iter_mut().zip(shapefile::COMPANIONS) {
            let other = if ending == "SHP" {
                other.to_uppercase()
            } else {
                other.to_owned()
            };
            let path = object_store::path::Path::parse(format!("{stem}.{other}"))
                .map_err(object_store::Error::from)?;
            FileAccess::check(self.state, self.location.get_url(), &path, self.path)?;
            *found = match self.store.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => None,
                file => Some(file?.bytes().await?),
            };
        }
        Ok(found)
    }

    /// The columns of files in a format that can tell them.
    async fn described(&self, format: &dyn FileFormat) -> Result<SchemaRef> {
        let schema = format
            .infer_schema(self.state, &self.store, &self.files)
            .await?;
        if schema.fields().is_empty() {
            refuse!(BadFile, "it has no columns");
        }
        Ok(schema)
    }

    fn listing(
        &self,
        format: Arc<dyn FileFormat>,
        schema: SchemaRef,
    ) -> Result<Arc<dyn TableProvider>> {
        let config = ListingTableConfig::new(self.location.clone())
            .with_listing_options(ListingOptions::new(format).with_file_extension(""))
            .with_schema(schema);
        Ok(Arc::new(ListingTable::try_new(config)?))
    }

    /// Gives a file's uncompressed bytes to `consume`, on a thread that may block.
    async fn read<T: Send + 'static>(
        &self,
        file: &ObjectMeta,
        consume: impl FnOnce(Box<dyn Read + Send>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let bytes: Box<dyn Read + Send> = match self.store.get(&file.location).await?.payload {
            GetResultPayload::File(file, _) => Box::new(file),
            GetResultPayload::Stream(stream) => Box::new(Download {
                runtime: Handle::current(),
                stream,
                chunk: Bytes::new(),
            }),
        };
        let bytes = self.options.compression.convert_read(bytes)?;
        let task = SpawnedTask::spawn_blocking(|| consume(bytes)).join_unwind();
        (task.await).map_err(|cause| ErrorKind::Internal.because(cause.to_string()))?
    }
}

/// Whether a first row is names: those of the columns, or else words where every column that is not
/// text wants something else. One bad value among good ones is an error, and never a row skipped.
fn is_header(first: &[String], columns: &[&Column]) -> bool {
    let is_named = |value: &String| {
        let value = value.trim().to_lowercase();
        columns
            .iter()
            .any(|column| column.name.to_lowercase() == value)
    };
    let mut typed = (first.iter().zip(columns))
        .filter(|(_, column)| !column.data_type.is_string())
        .peekable();
    let is_word = |(value, column): (&String, &&Column)| {
        let text: ArrayRef = Arc::new(StringArray::from(vec![value.as_str()]));
        value.starts_with(|c: char| !c.is_ascii_digit())
            && types::assign(
                &text,
                &Field::new("", DataType::Utf8, true),
                (column, &column.field()),
                "",
            )
            .is_err()
    };
    first.iter().all(is_named) || typed.peek().is_some() && typed.all(is_word)
}

/// Names that differ in more than letter case: a missing one is `column3`, and a repeat gets `_1`.
pub(crate) fn unique_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let names = names.enumerate().map(|(place, name)| {
        let name = if name.is_empty() {
            format!("column{place}")
        } else {
            name.to_owned()
        };
        let mut candidates =
            std::iter::once(name.clone()).chain((1..).map(|n| format!("{name}_{n}")));
        let free = candidates.find(|candidate| taken.insert(candidate.to_lowercase()));
        free.expect("the candidates never end")
    });
    names.collect()
}

struct Download {
    runtime: Handle,
    stream: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.stream.next()) {
                Some(chunk) => self.chunk = chunk?,
                None => break,
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
