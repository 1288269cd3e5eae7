//! The options of COPY and of the `read_…` functions.

use chrono::format::StrftimeItems;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::Encoding;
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
    /// What a file of this name has, unless its rows say otherwise.
    pub usual_delimiter: u8,
    pub trims: bool,
    pub is_all_text: bool,
    /// What stands for NULL, besides an empty field.
    pub null: Option<String>,
    // `None` leaves each of these to be worked out.
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub skip: Option<usize>,
    pub encoding: Option<&'static Encoding>,
    pub decimal_separator: Option<u8>,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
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
        let named = settings.iter().rfind(|(name, _)| name == "format");
        let Some(format) = Format::named(named.map_or(extension, |(_, format)| format)) else {
            match named {
                Some((_, format)) => refuse!(
                    BadOption,
                    "format = {format} is none of csv, json, parquet, geojson, shapefile and flatgeobuf"
                ),
                None => refuse!(
                    BadOption,
                    "the name '{path}' does not tell its format; use read_csv, read_json, read_parquet or read_geojson, or in COPY add (FORMAT csv)"
                ),
            }
        };
        let mut options = Self {
            format,
            compression,
            usual_delimiter: if extension == "tsv" { b'\t' } else { b',' },
            trims: true,
            is_all_text: false,
            null: None,
            delimiter: None,
            header: None,
            skip: None,
            encoding: None,
            decimal_separator: None,
            date_format: None,
            timestamp_format: None,
        };
        for (name, value) in settings {
            if let Err(wanted) = options.set(name, value) {
                refuse!(
                    BadOption,
                    "{name} = {value} is no option for a file; {wanted}"
                );
            }
        }
        Ok(options)
    }

    /// As [`Self::new`], for a file that is to be written.
    pub fn for_writing(path: &str, settings: &[Setting]) -> Result<Self> {
        let is_for_writing =
            |name: &str| ["format", "header", "delimiter", "delim", "sep"].contains(&name);
        if let Some((name, _)) = settings.iter().find(|(name, _)| !is_for_writing(name)) {
            refuse!(
                BadOption,
                "{name} is no option for writing a file; there are format, header and delimiter"
            );
        }
        Self::new(path, settings)
    }

    /// Fails with what it wanted.
    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let switch = || match value {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err("it takes true or false"),
        };
        let pattern = || match StrftimeItems::new(value).parse() {
            Ok(_) if value.contains('%') => Ok(Some(value.to_owned())),
            _ => Err("it takes a pattern such as '%d/%m/%Y %H:%M'"),
        };
        match (name, value.as_bytes()) {
            ("format", _) => {}
            ("header", _) => self.header = Some(switch()?),
            ("all_varchar", _) => self.is_all_text = switch()?,
            ("trim", _) => self.trims = switch()?,
            ("nullstr" | "null", _) => self.null = Some(value.to_owned()),
            ("delimiter" | "delim" | "sep", b"\\t") => self.delimiter = Some(b'\t'),
            ("delimiter" | "delim" | "sep", &[byte]) if !b"\"\r\n".contains(&byte) => {
                self.delimiter = Some(byte)
            }
            ("delimiter" | "delim" | "sep", _) => return Err("it takes one ASCII character"),
            ("skip", _) => {
                self.skip = Some(value.parse().map_err(|_| "it takes a number of lines")?)
            }
            ("decimal_separator", &[byte @ (b'.' | b',')]) => self.decimal_separator = Some(byte),
            ("decimal_separator", _) => return Err("it takes '.' or ','"),
            ("dateformat", _) => self.date_format = pattern()?,
            ("timestampformat", _) => self.timestamp_format = pattern()?,
            ("encoding", label) => {
                // DuckDB's `latin-1` is the web's `latin1`.
                let encoding = Encoding::for_label_no_replacement(label).or_else(|| {
                    Encoding::for_label_no_replacement(value.replace('-', "").as_bytes())
                });
                self.encoding = Some(
                    encoding
                        .ok_or("it takes a name such as utf-8, utf-16, latin-1 or windows-1250")?,
                );
            }
            _ => {
                return Err(
                    "there are format, header, delim, skip, encoding, decimal_separator, dateformat, timestampformat, nullstr, trim and all_varchar",
                );
            }
        }
        Ok(())
    }
}
