//! Shapefiles: the shapes, with the attributes and the coordinate system from the files beside them.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, RecordBatch,
    StringViewArray, TimestampMicrosecondArray,
};
use dbase::encoding::DynEncoding;
use dbase::{FieldInfo, FieldType, FieldValue, ReaderBuilder, Record};
use terrane_spatial::{crs, shapes_of_shp};

use super::{bad_file, features};
use crate::Result;

/// The endings of the files that [`read`] takes after the `.shp`, any of which may be missing.
pub(in crate::files) const COMPANIONS: [&str; 3] = ["dbf", "cpg", "prj"];
/// Where a `.dbf` file describes its columns, and where each description has its decimal places.
const FIRST_DESCRIPTION: usize = 32;
const DESCRIPTION_BYTES: usize = 32;
const DECIMALS_AT: usize = 17;

pub(in crate::files) fn read(
    shp: &[u8],
    [dbf, cpg, prj]: [Option<&[u8]>; 3],
) -> Result<RecordBatch> {
    let shapes = shapes_of_shp(shp)?;
    let attributes = dbf
        .map(|dbf| attributes(dbf, cpg))
        .transpose()
        .map_err(|error| error.within("its .dbf file"))?;
    let attributes = attributes.unwrap_or_default();
    if let Some((_, column)) = attributes
        .first()
        .filter(|(_, column)| column.len() != shapes.len())
    {
        return Err(bad_file(format!(
            "it has {} shapes, and its .dbf file {} records",
            shapes.len(),
            column.len()
        )));
    }
    features(
        attributes,
        Arc::new(shapes),
        prj.map_or(0, |prj| crs::srid_of_text(&String::from_utf8_lossy(prj))),
    )
}

fn attributes(dbf: &[u8], cpg: Option<&[u8]>) -> Result<Vec<(String, ArrayRef)>> {
    let mut builder = ReaderBuilder::new();
    if let Some(name) = cpg.map(String::from_utf8_lossy) {
        let encoding = DynEncoding::from_name(name.trim());
        builder = builder.with_encoding(encoding.ok_or_else(|| {
            bad_file(format!(
                "the encoding '{}' of its .cpg file is unknown",
                name.trim()
            ))
        })?);
    }
    let mut reader = builder.build(Cursor::new(dbf)).map_err(bad_file)?;
    let records: Vec<Record> = reader
        .iter_records()
        .collect::<Result<_, _>>()
        .map_err(bad_file)?;
    let is_whole =
        |place| dbf.get(FIRST_DESCRIPTION + place * DESCRIPTION_BYTES + DECIMALS_AT) == Some(&0);
    let fields = reader.fields().iter().enumerate();
    Ok(fields
        .map(|(place, field)| {
            (
                field.name().to_owned(),
                column(field, is_whole(place), &records),
            )
        })
        .collect())
}

fn column(field: &FieldInfo, is_whole: bool, records: &[Record]) -> ArrayRef {
    let values = records.iter().map(|record| record.get(field.name()));
    macro_rules! gather {
        ($array:ty, $($pattern:pat => $value:expr),+) => {
            Arc::new(values.map(|value| match value? { $($pattern => $value,)+ _ => None }).collect::<$array>())
        };
    }
    use FieldValue::*;
    match field.field_type() {
        FieldType::Character | FieldType::Memo => {
            gather!(StringViewArray, Character(text) => text.as_ref(), Memo(text) => Some(text))
        }
        FieldType::Logical => gather!(BooleanArray, Logical(truth) => *truth),
        FieldType::Date => gather!(Date32Array, Date(date) => date.map(|date| date.to_unix_days())),
        FieldType::DateTime => {
            gather!(TimestampMicrosecondArray, DateTime(time) => time.to_unix_timestamp().checked_mul(1_000_000))
        }
        FieldType::Integer => gather!(Int64Array, Integer(number) => Some(i64::from(*number))),
        FieldType::Numeric if is_whole && field.length() <= 18 => {
            gather!(Int64Array, Numeric(number) => number.map(|number| number as i64))
        }
        _ => {
            gather!(Float64Array, Numeric(number) => *number, Float(number) => number.map(f64::from), Currency(number) | Double(number) => Some(*number))
        }
    }
}
