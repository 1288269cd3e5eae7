//! Files of geometries. GeoParquet is scanned as Parquet is; the others are read whole into memory.

pub(super) mod flatgeobuf;
pub(super) mod geojson;
pub(super) mod geoparquet;
pub(super) mod shapefile;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use terrane_spatial::SpatialType;

use crate::Result;

const GEOMETRY_COLUMN: &str = "geometry";

/// The attributes, then the geometries. An attribute gives way if it has their name.
fn features(
    attributes: impl IntoIterator<Item = (String, ArrayRef)>,
    geometries: ArrayRef,
    srid: i32,
) -> Result<RecordBatch> {
    let (names, mut columns): (Vec<_>, Vec<_>) = attributes.into_iter().unzip();
    let names = super::unique_names(
        [GEOMETRY_COLUMN]
            .into_iter()
            .chain(names.iter().map(String::as_str)),
    );
    let fields = names[1..]
        .iter()
        .zip(&columns)
        .map(|(name, column)| Field::new(name, column.data_type().clone(), true));
    let fields: Vec<_> = fields
        .chain([SpatialType::geometry(srid).field(GEOMETRY_COLUMN)])
        .collect();
    columns.push(geometries);
    Ok(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        columns,
    )?)
}

fn named_columns(batch: &RecordBatch) -> impl Iterator<Item = (String, ArrayRef)> {
    let names = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().clone());
    names.zip(batch.columns().iter().cloned())
}

fn bad_file(cause: impl std::fmt::Display) -> crate::Error {
    crate::ErrorKind::BadFile.because(cause.to_string())
}
