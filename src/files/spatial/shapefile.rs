//! Shapefiles: the shapes, with the attributes and the coordinate system from the files beside them.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, RecordBatch,
    StringViewArray, TimestampMicrosecondArray,
};
use arrow::compute::filter;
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
    let (mut shapes, mut attributes): (ArrayRef, _) = (Arc::new(shapes_of_shp(shp)?), Vec::new());
    if let Some(dbf) = dbf {
        let is_kept;
        (attributes, is_kept) =
            read_dbf(dbf, cpg).map_err(|error| error.within("its .dbf file"))?;
        if is_kept.len() != shapes.len() {
            return Err(bad_file(format!(
                "it has {} shapes, and its .dbf file {} records",
                shapes.len(),
                is_kept.len()
            )));
        }
        shapes = filter(&shapes, &is_kept)?;
    }
    features(
        attributes,
        shapes,
        prj.map_or(0, |prj| crs::srid_of_text(&String::from_utf8_lossy(prj))),
    )
}

/// The columns, and for each record whether it is among them: a deleted one only has a mark.
fn read_dbf(dbf: &[u8], cpg: Option<&[u8]>) -> Result<(Vec<(String, ArrayRef)>, BooleanArray)> {
    let mut builder = ReaderBuilder::new();
    if let Some(name) = cpg.map(String::from_utf8_lossy) {
        // The library does not know this name, though it means to.
        let encoding = DynEncoding::from_name(&name.to_uppercase().replace("LATIN1", "1252"));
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
    let header = reader.header();
    let body = dbf
        .get(header.offset_to_first_record.into()..)
        .unwrap_or_default();
    let rows = body
        .chunks_exact(header.size_of_record.max(1).into())
        .take(header.num_records as usize);
    let is_kept = |row: &&[u8]| row[0] != b'*';
    let (mut columns, mut end) = (Vec::new(), 1);
    for (place, field) in reader.fields().iter().enumerate() {
        let cell = end..end + usize::from(field.length());
        end = cell.end;
        // The library reads these as doubles, which have too few digits.
        let whole_numbers = || {
            let exact = |(row, record): (&[u8], &Record)| match record.get(field.name()) {
                Some(FieldValue::Numeric(Some(_))) => str::from_utf8(row.get(cell.clone())?)
                    .ok()?
                    .trim()
                    .parse()
                    .ok()
                    .map(Some),
                _ => Some(None),
            };
            let numbers: Vec<Option<i64>> = rows
                .clone()
                .filter(is_kept)
                .zip(&records)
                .map(exact)
                .collect::<Option<_>>()?;
            Some(Arc::new(Int64Array::from(numbers)) as ArrayRef)
        };
        let values = (field.field_type() == FieldType::Numeric && is_whole(place))
            .then(whole_numbers)
            .flatten();
        columns.push((
            field.name().to_owned(),
            values.unwrap_or_else(|| column(field, &records)),
        ));
    }
    Ok((columns, rows.map(|row| Some(is_kept(&row))).collect()))
}

fn column(field: &FieldInfo, records: &[Record]) -> ArrayRef {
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
        _ => {
            gather!(Float64Array, Numeric(number) => *number, Float(number) => number.map(f64::from), Currency(number) | Double(number) => Some(*number))
        }
    }
}
