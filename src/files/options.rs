//! The options of COPY and of the `read_…` functions.

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use terrane_sql::Setting;

use crate::Result;
use crate::error::refuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Csv,
    Json,
    Parquet,
    GeoJson,
    Shapefile,
    FlatGeobuf,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "geoparquet" => Some(Self::Parquet),
            "geojson" | "geojsonl" => Some(Self::GeoJson),
            "shp" | "shapefile" => Some(Self::Shapefile),
            "fgb" | "flatgeobuf" => Some(Self::FlatGeobuf),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FileOptions {
    pub format: Format,
    pub compression: FileCompressionType,
    pub delimiter: u8,
    /// `None` leaves it to be worked out.
    pub header: Option<bool>,
}

impl FileOptions {
    /// Takes from the file's name what `settings` do not say.
    pub fn new(path: &str, settings: &[Setting]) -> Result<Self> {
        let name = path.to_lowercase();
        let (name, compression) = match name.rsplit_once('.') {
            Some((name, "gz")) => (name, FileCompressionType::GZIP),
            Some((name, "zst")) => (name, FileCompressionType::ZSTD),
            _ => (&*name, FileCompressionType::UNCOMPRESSED),
        };
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let mut format = Format::named(extension);
        let mut delimiter = if extension == "tsv" { b'\t' } else { b',' };
        let mut header = None;
        for (name, value) in settings {
            match (name.as_str(), value.as_str()) {
                ("format", _) if Format::named(value).is_some() => format = Format::named(value),
                ("header", "true" | "on" | "1") => header = Some(true),
                ("header", "false" | "off" | "0") => header = Some(false),
                ("delimiter" | "delim" | "sep", "\\t") => delimiter = b'\t',
                ("delimiter" | "delim" | "sep", _) if value.len() == 1 => {
                    delimiter = value.as_bytes()[0];
                }
                _ => refuse!(
                    BadOption,
                    "{name} = {value} is no option for a file; there are format (csv, json, parquet, geojson, shapefile or flatgeobuf), header (true or false) and delimiter (one character)"
                ),
            }
        }
        let Some(format) = format else {
            refuse!(
                BadOption,
                "the name '{path}' does not tell its format; use read_csv, read_json, read_parquet or read_geojson, or in COPY add (FORMAT csv)"
            );
        };
        Ok(Self {
            format,
            compression,
            delimiter,
            header,
        })
    }
}
