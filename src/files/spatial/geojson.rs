//! GeoJSON, in and out.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value, json};
use terrane_spatial::{SpatialType, as_geojson, crs};

use super::{bad_file, features, named_columns};
use crate::Result;
use crate::files::write_json;

/// A collection, a feature or a geometry.
#[derive(Deserialize)]
struct Object<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    features: Option<Vec<Object<'a>>>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    properties: Option<Map<String, Value>>,
    id: Option<Value>,
    crs: Option<Value>,
}

/// Reads a collection, or features or geometries one after another, with a column for each property.
pub(in crate::files) fn read(file: &[u8]) -> Result<RecordBatch> {
    let text = str::from_utf8(file)
        .map_err(bad_file)?
        // A GeoJSON text sequence has this before each feature, and JSON has no other use for it.
        .replace('\u{1e}', " ");
    let (mut objects, mut start) = (Deserializer::from_str(&text).into_iter::<Object>(), 0);
    let (mut geometries, mut properties, mut srid) = (Vec::new(), Vec::new(), crs::WGS84);
    while let Some(mut object) = objects.next().transpose().map_err(bad_file)? {
        let whole = &text[std::mem::replace(&mut start, objects.byte_offset())..start];
        srid = object.crs.as_ref().map_or(srid, crs::srid_of_json);
        let (members, bare) = match &*object.kind {
            "FeatureCollection" => (
                object
                    .features
                    .take()
                    .ok_or_else(|| bad_file("its FeatureCollection has no features"))?,
                None,
            ),
            "Feature" => (vec![object], None),
            _ => (vec![object], Some(whole)),
        };
        for Object {
            kind,
            geometry,
            properties: own,
            id,
            ..
        } in members
        {
            if bare.is_none() && kind != "Feature" {
                return Err(bad_file(format!(
                    "feature {} is a {kind}, not a Feature",
                    geometries.len() + 1
                )));
            }
            let own = own.unwrap_or_default();
            let id = id
                .filter(|_| !own.contains_key("id"))
                .map(|id| ("id".to_owned(), id));
            properties.push(if id.is_some() {
                id.into_iter().chain(own).collect()
            } else {
                own
            });
            geometries.push(bare.or(geometry.map(RawValue::get)));
        }
    }
    if start == 0 {
        return Err(bad_file("it is empty"));
    }
    let texts: ArrayRef = Arc::new(StringViewArray::from(geometries));
    let (geometries, _) = SpatialType::geometry(0).convert(
        &texts,
        &Field::new("", DataType::Utf8View, true),
        false,
    )?;

    let properties = with_mixed_values_as_text(properties);
    let attributes = decode_rows(&properties)?;
    features(named_columns(&attributes), geometries, srid)
}

/// A property that is, say, a list in one feature and an object in another becomes JSON text in all.
fn with_mixed_values_as_text(mut features: Vec<Map<String, Value>>) -> Vec<Value> {
    let is_nested = |value: &Value| value.is_array() || value.is_object();
    let nested = features
        .iter()
        .flatten()
        .filter(|(_, value)| is_nested(value));
    for name in nested.map(|(name, _)| name).unique().cloned().collect_vec() {
        let values = features
            .iter()
            .filter_map(|own| own.get(&name))
            .filter(|value| !value.is_null());
        let rows = values.map(|value| json!({ "value": value })).collect_vec();
        if decode_rows(&rows).is_err() {
            for value in features
                .iter_mut()
                .filter_map(|own| own.get_mut(&name))
                .filter(|value| is_nested(value))
            {
                *value = value.to_string().into();
            }
        }
    }
    features.into_iter().map(Value::Object).collect()
}

fn decode_rows(rows: &[Value]) -> Result<RecordBatch> {
    let schema = Arc::new(infer_json_schema_from_iterator(rows.iter().map(Ok))?);
    let mut decoder = ReaderBuilder::new(schema.clone())
        .with_coerce_primitive(true)
        .with_batch_size(rows.len().max(1))
        .build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder
        .flush()?
        .unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

/// Writes rows as one FeatureCollection. The first spatial column is the geometry, and the other columns
/// are properties.
#[derive(Debug)]
pub struct GeoJsonWriter {
    geometry: Option<usize>,
    has_features: bool,
}

impl GeoJsonWriter {
    /// Appends the start of the collection, which names the coordinate system unless that is 4326.
    pub fn start(schema: &Schema, out: &mut Vec<u8>) -> Result<Self> {
        let found = schema
            .fields()
            .iter()
            .enumerate()
            .find_map(|(place, field)| Some((place, SpatialType::of(field)?.srid)));
        out.extend(br#"{"type":"FeatureCollection","#);
        if let Some((_, srid)) = found.filter(|&(_, srid)| srid != 0 && srid != crs::WGS84) {
            write!(out, r#""crs":{},"#, crs::geojson_member(srid))?;
        }
        out.extend(br#""features":["#);
        Ok(Self {
            geometry: found.map(|(place, _)| place),
            has_features: false,
        })
    }

    /// Appends a feature for each row, one to a line.
    pub fn rows(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let geometries = self
            .geometry
            .map(|place| as_geojson(batch.column(place), batch.schema_ref().field(place)))
            .transpose()?;
        let others: Vec<_> = (0..batch.num_columns())
            .filter(|&place| Some(place) != self.geometry)
            .collect();
        let mut properties = Vec::new();
        write_json(&batch.project(&others)?, &mut properties)?;
        for (row, properties) in (0..batch.num_rows()).zip(properties.split(|&byte| byte == b'\n'))
        {
            out.extend(std::mem::replace(&mut self.has_features, true).then_some(b','));
            out.extend(b"\n{\"type\":\"Feature\",\"properties\":");
            out.extend(properties);
            let geometry = geometries
                .as_ref()
                .filter(|all| all.is_valid(row))
                .map_or("null", |all| all.value(row));
            write!(out, r#","geometry":{geometry}}}"#)?;
        }
        Ok(())
    }

    /// Appends the end of the collection.
    pub fn finish(&self, out: &mut Vec<u8>) {
        out.extend(b"\n]}\n");
    }
}
