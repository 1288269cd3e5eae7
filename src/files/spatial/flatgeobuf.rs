//! FlatGeobuf.

use std::io::Cursor;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use flatgeobuf::FgbReader;
use geoarrow_flatgeobuf::reader::schema::FlatGeobufSchemaScanner;
use geoarrow_flatgeobuf::reader::{
    FlatGeobufHeaderExt, FlatGeobufReaderOptions, FlatGeobufRecordBatchIterator,
};
use terrane_spatial::{SpatialType, crs};

use super::{bad_file, features, named_columns};
use crate::Result;

pub(in crate::files) fn read(file: &[u8]) -> Result<RecordBatch> {
    // The libraries panic at some kinds of damage.
    std::panic::catch_unwind(|| decode(file))
        .unwrap_or_else(|_| Err(bad_file("a feature in it is damaged")))
}

fn decode(file: &[u8]) -> Result<RecordBatch> {
    let open = || FgbReader::open(Cursor::new(file)).map_err(bad_file);
    let reader = open()?;
    let header = reader.header();
    if header.features_count() > file.len() as u64 {
        return Err(bad_file("it is shorter than it declares"));
    }
    let srid = header.crs().map_or(0, |system| match system.code() {
        0 => system
            .wkt()
            .or(system.code_string())
            .map_or(0, crs::srid_of_text),
        code => crs::srid_of_text(&format!("{}:{code}", system.org().unwrap_or("EPSG"))),
    });
    let properties = match header.properties_schema(false) {
        Some(declared) => declared,
        None => {
            let mut scanner = FlatGeobufSchemaScanner::new(false);
            scanner
                .process(open()?.select_all().map_err(bad_file)?, None)
                .map_err(bad_file)?;
            scanner.finish()
        }
    };
    let options = FlatGeobufReaderOptions::new(
        properties,
        header.geoarrow_type(Default::default()).map_err(bad_file)?,
    );
    let batches =
        FlatGeobufRecordBatchIterator::try_new(reader.select_all().map_err(bad_file)?, options)
            .map_err(bad_file)?;
    let schema = batches.schema();
    let mut rows = concat_batches(
        &schema,
        &batches.collect::<Result<Vec<_>, _>>().map_err(bad_file)?,
    )?;

    let last = rows.num_columns() - 1;
    let (geometries, _) =
        SpatialType::geometry(0).convert(&rows.remove_column(last), schema.field(last), false)?;
    features(named_columns(&rows), geometries, srid)
}
