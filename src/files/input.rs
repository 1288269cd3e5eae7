//! Files as tables.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::{Buf, Bytes};
use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use terrane_store::Column;
use tokio::runtime::Handle;

use super::csv_profile::Profile;
use super::{FileOptions, Format, locate};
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
            Format::Parquet => {
                let options = self.state.table_options().parquet.clone();
                self.described(Arc::new(ParquetFormat::new().with_options(options)))
                    .await
            }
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
        self.described(Arc::new(format)).await
    }

    /// A table in a format that can tell its own schema.
    async fn described(&self, format: Arc<dyn FileFormat>) -> Result<Arc<dyn TableProvider>> {
        let schema = format
            .infer_schema(self.state, &self.store, &self.files)
            .await?;
        if schema.fields().is_empty() {
            refuse!(BadFile, "it has no columns");
        }
        self.listing(format, schema)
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
            && types::cast(&text, &column.data_type, false).is_err()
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
