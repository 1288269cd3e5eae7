//! Spatial columns in tables and in results.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use terrane_spatial::{SpatialType, as_text, holds_spatial};

use super::type_name;
use crate::Result;

/// A column's type in SQL, as `DESCRIBE` shows it. Unlike [`type_name`], it knows a geometry from bytes.
pub fn column_type_name(field: &Field) -> String {
    SpatialType::of(field).map_or_else(|| type_name(field.data_type()), |found| found.to_string())
}

/// The batch with its geometries as WKT, ready for [`super::formatter`].
pub fn with_geometries_as_text(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields();
    if !fields.iter().any(|field| holds_spatial(field)) {
        return Ok(batch.clone());
    }
    let columns = fields
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| as_text(column, field));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let fields = fields
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    let (schema, rows) = (
        Schema::new(fields.collect::<Vec<_>>()),
        Some(batch.num_rows()),
    );
    Ok(RecordBatch::try_new_with_options(
        Arc::new(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(rows),
    )?)
}

/// Checks and converts values for a spatial column, or a list of such. Also gives the SRID that they
/// have. `None` if the column is another kind, or cannot take them.
pub(super) fn fit(values: &ArrayRef, from: &Field, to: &Field) -> Result<Option<(ArrayRef, i32)>> {
    Ok(
        match (SpatialType::of(to), values.data_type(), to.data_type()) {
            (Some(to), ..) if SpatialType::can_convert(from) => {
                Some(to.convert(values, from, false)?)
            }
            (None, DataType::List(from), DataType::List(to)) => {
                let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
                let Some((items, _)) = fit(&items, from, to)? else {
                    return Ok(None);
                };
                Some((
                    Arc::new(ListArray::try_new(to.clone(), offsets, items, nulls)?),
                    0,
                ))
            }
            _ => None,
        },
    )
}
