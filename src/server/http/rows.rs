//! The forms in which rows are sent.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use terrane_spatial::{SpatialType, as_geojson};

use crate::error::refuse;
use crate::files::{Batches, FileOptions, Parts, encoded, lines};
use crate::{Cells, Result, column_type_name, with_geometries_as_text};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Format {
    name: &'static str,
    pub content_type: &'static str,
}

impl Format {
    const ALL: [(&str, &str); 4] = [
        ("json", "application/x-ndjson"),
        ("geojson", "application/geo+json"),
        ("csv", "text/csv; charset=utf-8"),
        ("cells", "application/x-ndjson"),
    ];

    pub fn named(wanted: Option<&str>) -> Result<Self> {
        let wanted = wanted.unwrap_or("json");
        match Self::ALL.into_iter().find(|(name, _)| *name == wanted) {
            Some((name, content_type)) => Ok(Self { name, content_type }),
            None => refuse!(
                BadOption,
                "format = {wanted} is none of json, geojson, csv and cells"
            ),
        }
    }

    pub fn encode(self, rows: Batches, schema: SchemaRef, threads: usize) -> Result<Parts> {
        // For showing: a line of columns, then a line for each row.
        if self.name == "cells" {
            let columns = schema.fields().iter().map(column).collect_vec();
            let start = format!("{}\n", json!({"columns": columns}));
            return Ok(lines(start.into(), rows, threads, write_cells));
        }
        let options = FileOptions::new("", &[("format".to_owned(), self.name.to_owned())])?;
        encoded(rows, schema, &options, threads)
    }
}

fn column(field: &FieldRef) -> Value {
    json!({
        "name": field.name(),
        "type": column_type_name(field),
        "numeric": field.data_type().is_numeric(),
        "srid": SpatialType::of(field).map(|spatial| spatial.srid),
    })
}

#[derive(serde::Serialize)]
struct Row<'a> {
    /// As text, since JavaScript would round a long integer.
    cells: Vec<Option<String>>,
    shapes: Vec<&'a RawValue>,
}

fn write_cells(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let spatial = batch.columns().iter().zip(batch.schema_ref().fields());
    let shapes: Vec<_> = spatial
        .filter(|(_, field)| SpatialType::of(field).is_some())
        .map(|(column, field)| as_geojson(column, field))
        .try_collect()?;
    let texts = with_geometries_as_text(batch)?;
    let texts = texts.columns().iter().map(|column| Cells::new(column));
    let texts: Vec<_> = texts.try_collect()?;
    for row in 0..batch.num_rows() {
        let cells = texts.iter().map(|cells| cells.text(row));
        let shapes = shapes.iter().filter(|column| column.is_valid(row));
        let row = Row {
            cells: cells.try_collect()?,
            shapes: shapes
                .filter_map(|column| serde_json::from_str(column.value(row)).ok())
                .collect(),
        };
        serde_json::to_writer(&mut *out, &row).expect("it is plain data");
        out.push(b'\n');
    }
    Ok(())
}
