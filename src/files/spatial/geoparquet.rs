//! GeoParquet: what a Parquet file's footer says of its geometries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Cast, Expr, LogicalPlanBuilder};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use serde_json::{Map, Value, json};
use terrane_spatial::{SpatialType, crs};

use super::bad_file;
use crate::Result;

const KEY: &str = "geo";
const ENCODING_KEY: &str = "ARROW:extension:name";

/// The file's spatial columns, as fields with their tags.
pub(in crate::files) fn spatial_fields(footer: &FileMetaData) -> Result<Vec<Field>> {
    let entry = |key: &str| {
        let mut entries = footer.key_value_metadata()?.iter();
        entries.find(|entry| entry.key == key)?.value.as_deref()
    };
    let geo: Option<Value> = entry(KEY)
        .map(serde_json::from_str)
        .transpose()
        .map_err(|cause| bad_file(format!("its GeoParquet metadata is not JSON: {cause}")))?;
    let schema = parquet_to_arrow_schema(footer.schema_descr(), footer.key_value_metadata())?;
    let columns = schema
        .fields()
        .iter()
        .zip(footer.schema_descr().root_schema().get_fields());
    let tagged = columns.filter_map(|(field, column)| {
        let described = geo
            .as_ref()
            .and_then(|geo| geo["columns"].get(field.name()));
        let of_parquet = |crs: &Option<String>, edges: &str| {
            let crs = crs.as_ref().map_or(json!("OGC:CRS84"), |text| {
                let text = text
                    .strip_prefix("projjson:")
                    .and_then(entry)
                    .unwrap_or(text);
                let parsed = serde_json::from_str(text).ok();
                parsed
                    .filter(|crs: &Value| !crs.is_number())
                    .unwrap_or_else(|| json!(text))
            });
            SpatialType::described(&json!({"crs": crs, "edges": edges}))
        };
        let own = SpatialType::of(field);
        let found = match (described, column.get_basic_info().logical_type_ref()) {
            (Some(described), _) if let Some(own) = own.filter(|own| own.srid != 0) => {
                SpatialType {
                    is_geography: own.is_geography || described["edges"] == "spherical",
                    ..own
                }
            }
            _ if own.is_some_and(|own| own.srid != 0) => own?,
            (Some(described), _) if described.get("crs").is_some() => {
                SpatialType::described(described)
            }
            (Some(described), _) => {
                of_parquet(&None, described["edges"].as_str().unwrap_or("planar"))
            }
            (None, Some(LogicalType::Geometry(details))) => of_parquet(&details.crs, "planar"),
            (None, Some(LogicalType::Geography(details))) => of_parquet(&details.crs, "spherical"),
            (None, _) => own?,
        };
        let mut metadata: HashMap<_, _> = found.metadata();
        if !field.data_type().is_nested() {
            return Some(found.field(field.name()));
        }
        let encoding = described
            .and_then(|described| described["encoding"].as_str())
            .map(|name| format!("geoarrow.{name}"));
        metadata.insert(
            ENCODING_KEY.to_owned(),
            encoding.or_else(|| field.metadata().get(ENCODING_KEY).cloned())?,
        );
        Some(field.as_ref().clone().with_metadata(metadata))
    });
    Ok(tagged.collect())
}

/// Whether the column may have big-endian WKB, which starts with a zero. Only its statistics can rule that out.
pub(in crate::files) fn may_be_big_endian(footer: &ParquetMetaData, column: &str) -> bool {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let mut own = chunks.filter(|chunk| chunk.column_path().parts() == [column]);
    own.any(|chunk| {
        !chunk.statistics().is_some_and(|known| {
            known.null_count_opt() == Some(chunk.num_values() as u64)
                || known
                    .min_bytes_opt()
                    .is_some_and(|least| least.starts_with(&[1]))
        })
    })
}

/// A table of these fields with its geometries as little-endian WKB, which is the only form that plans have. `listing`
/// makes the table of the files.
pub(in crate::files) fn as_wkb(
    fields: &[FieldRef],
    big_endian: &HashSet<String>,
    listing: impl FnOnce(Schema) -> Result<Arc<dyn TableProvider>>,
) -> Result<Arc<dyn TableProvider>> {
    let (mut read, mut columns) = (fields.to_vec(), Vec::new());
    for field in &mut read {
        let column = Expr::Column(Column::new_unqualified(field.name()));
        let is_swapped = big_endian.contains(field.name()) && !field.data_type().is_nested();
        let Some(found) =
            SpatialType::of(field).filter(|_| is_swapped || field.data_type().is_nested())
        else {
            columns.push(column);
            continue;
        };
        let cast = Cast::new_from_field(Box::new(column), Arc::new(found.field("")));
        columns.push(Expr::Cast(cast).alias(field.name()));
        // A cast leaves alone what is a geometry already, and writes plain bytes anew.
        if is_swapped {
            Arc::make_mut(field).metadata_mut().clear();
        }
    }
    let table = listing(Schema::new(read))?;
    if columns
        .iter()
        .all(|column| matches!(column, Expr::Column(_)))
    {
        return Ok(table);
    }
    let scan = LogicalPlanBuilder::scan(
        TableReference::bare("native"),
        provider_as_source(table),
        None,
    )?;
    Ok(Arc::new(ViewTable::new(
        scan.project(columns)?.build()?,
        None,
    )))
}

/// What makes a Parquet file with these columns a GeoParquet file, if any of them is spatial.
pub(in crate::files) fn footer_entry(schema: &Schema) -> Option<KeyValue> {
    let described = |field: &Field| {
        let found = SpatialType::of(field)?;
        let edges = if found.is_geography {
            "spherical"
        } else {
            "planar"
        };
        Some((
            field.name().clone(),
            json!({"encoding": "WKB", "geometry_types": [], "crs": crs::projjson(found.srid), "edges": edges}),
        ))
    };
    let columns: Map<_, _> = schema
        .fields()
        .iter()
        .filter_map(|field| described(field))
        .collect();
    let geo =
        json!({"version": "1.1.0", "primary_column": columns.keys().next()?, "columns": columns});
    Some(KeyValue::new(KEY.to_owned(), geo.to_string()))
}
