//! Files as tables.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use glob::MatchOptions;
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use terrane_spatial::SpatialType;
use terrane_store::Column;

use super::float_bounds::{UnboundedFloats, WithNanInMind};
use super::source::Source;
use super::spatial::{flatgeobuf, geojson, geoparquet, shapefile};
use super::threads::blocking;
use super::{FileAccess, FileOptions, Format, csv, json, locate};
use crate::error::refuse;
use crate::{ErrorKind, Result};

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
        let mut files = match list(state, &location, store.as_ref()).await {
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
            Format::Csv => self.csv_table(None).await.map(|(table, _)| table),
            Format::Json => json::table(self.sources(), self.threads()).await,
            Format::Parquet => self.parquet_table().await,
            Format::GeoJson | Format::Shapefile | Format::FlatGeobuf => self.feature_table().await,
        };
        table.map_err(|error| error.within(format_args!("cannot read '{}'", self.path)))
    }

    /// The files as a source for `columns`, and whether their columns have names.
    pub async fn source_for(&self, columns: &[&Column]) -> Result<(Arc<dyn TableProvider>, bool)> {
        if self.options.format != Format::Csv {
            return Ok((self.table().await?, true));
        }
        let table = self.csv_table(Some(columns)).await;
        table.map_err(|error| error.within(self.path))
    }

    async fn csv_table(
        &self,
        stored: Option<&[&Column]>,
    ) -> Result<(Arc<dyn TableProvider>, bool)> {
        csv::table(self.sources(), &self.options, stored, self.threads()).await
    }

    fn threads(&self) -> usize {
        self.state.config().target_partitions()
    }

    fn sources(&self) -> Vec<Source> {
        let source = |file: &ObjectMeta| Source {
            store: self.store.clone(),
            path: file.location.clone(),
            compression: self.options.compression,
            encoding: self.options.encoding,
        };
        self.files.iter().map(source).collect()
    }

    async fn parquet_table(&self) -> Result<Arc<dyn TableProvider>> {
        let format = ParquetFormat::new().with_options(self.state.table_options().parquet.clone());
        let mut fields = self.described(&format).await?.fields().to_vec();
        let cache = self
            .state
            .runtime_env()
            .cache_manager
            .get_file_metadata_cache();
        let mut big_endian = HashSet::new();
        for file in &self.files {
            let footer = DFParquetMetadata::new(self.store.as_ref(), file)
                .with_file_metadata_cache(Some(cache.clone()));
            let footer = footer.fetch_metadata().await?;
            for spatial in geoparquet::spatial_fields(footer.file_metadata())? {
                if geoparquet::may_be_big_endian(&footer, spatial.name()) {
                    big_endian.insert(spatial.name().clone());
                }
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
        geoparquet::as_wkb(&fields, &big_endian, |schema| {
            self.listing(format, Arc::new(schema))
        })
    }

    /// Files of features, which are read whole.
    async fn feature_table(&self) -> Result<Arc<dyn TableProvider>> {
        let (format, mut batches) = (self.options.format, Vec::<RecordBatch>::new());
        for (file, source) in self.files.iter().zip(self.sources()) {
            let companions = if format == Format::Shapefile {
                self.companions(file).await?
            } else {
                Default::default()
            };
            let mut source = match format {
                Format::GeoJson => source.text().await?,
                _ => source.bytes().await?,
            };
            let decode = move || {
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
            let rows = blocking(decode).await?;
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

    fn listing(&self, format: ParquetFormat, schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
        let own_url = |file: &ObjectMeta| {
            let mut url = self.location.get_url().clone();
            if let Ok(mut path) = url.path_segments_mut() {
                path.clear().extend(file.location.as_ref().split('/'));
            }
            ListingTableUrl::try_new(url, None)
        };
        let urls = self.files.iter().map(own_url).try_collect()?;
        let options = ListingOptions::new(Arc::new(UnboundedFloats(format)));
        let config = ListingTableConfig::new_with_multi_paths(urls)
            .with_listing_options(options.with_file_extension(""))
            .with_expr_adapter_factory(Arc::new(WithNanInMind))
            .with_schema(schema);
        Ok(Arc::new(ListingTable::try_new(config)?))
    }
}

/// As in a shell, `*` stays within a folder and `**` goes through any. DataFusion's own matching does neither.
async fn list(
    state: &SessionState,
    location: &ListingTableUrl,
    store: &dyn ObjectStore,
) -> Result<Vec<ObjectMeta>> {
    let Some(glob) = location.get_glob() else {
        let files = location.list_all_files(state, store, "").await?;
        return Ok(files.try_collect().await?);
    };
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    let mut files = match glob.as_str() {
        deep if deep.contains('/') || deep.contains("**") => {
            store.list(Some(location.prefix())).try_collect().await?
        }
        _ => {
            store
                .list_with_delimiter(Some(location.prefix()))
                .await?
                .objects
        }
    };
    files.retain(|file| {
        let names = location.strip_prefix(&file.location);
        names.is_some_and(|mut names| glob.matches_with(&names.join("/"), options))
    });
    Ok(files)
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
