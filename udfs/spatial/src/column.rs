//! Whole columns of geometries: building, converting, printing and bounding them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, NullBufferBuilder, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::scalar::ScalarValue;

use crate::encoding::{geojson, read_text, wkb, wkt};
use crate::error::refuse;
use crate::geometry::{Coord, Dims, Geometry, Kind, Shape};
use crate::index::Bounds;
use crate::relation::Slot;
use crate::sphere::earth;
use crate::types::{NAME_KEY, WKB, common_srid};
use crate::{Error, Result, SpatialType, holds_spatial};

const SAMPLED_ROWS: usize = 32;
const MOST_RESERVED_BYTES: usize = 16 << 20;

/// Builds a column in which `write` appends each row's bytes, or returns false for NULL.
#[inline]
pub(crate) fn bytes_column(
    rows: usize,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>,
) -> Result<BinaryArray> {
    let mut bytes = Vec::with_capacity(rows * wkb::POINT_BYTES);
    let (mut offsets, mut nulls) = (Vec::with_capacity(rows + 1), NullBufferBuilder::new(rows));
    offsets.push(0);
    for row in 0..rows {
        nulls.append(write(row, &mut bytes)?);
        // Rows are mostly of a size, so the first few tell what room to make.
        if row == SAMPLED_ROWS {
            bytes.reserve((bytes.len() / SAMPLED_ROWS * (rows - row)).min(MOST_RESERVED_BYTES));
        }
        let Ok(end) = i32::try_from(bytes.len()) else {
            refuse!(
                TooLarge,
                "the geometries of {row} rows take over 2 GiB; lower datafusion.execution.batch_size"
            );
        };
        offsets.push(end);
    }
    Ok(BinaryArray::try_new(
        OffsetBuffer::new(offsets.into()),
        bytes.into(),
        nulls.finish(),
    )?)
}

#[inline]
pub(crate) fn value_at(column: &BinaryArray, row: usize) -> Option<&[u8]> {
    column.is_valid(row).then(|| column.value(row))
}

/// The values as WKB, unchecked, from bytes of any Arrow type or from a native GeoArrow encoding.
pub(crate) fn as_wkb(values: &ArrayRef, field: &Field) -> Result<BinaryArray> {
    let is_native = field
        .metadata()
        .get(NAME_KEY)
        .is_some_and(|name| name != WKB)
        && values.data_type().is_nested();
    if is_native {
        let native = geoarrow_array::array::from_arrow_array(values, field);
        let converted = native.and_then(|native| geoarrow_array::cast::to_wkb::<i32>(&*native));
        let converted = converted.map_err(|cause| Error::Malformed {
            format: "GeoArrow",
            cause: cause.to_string(),
        })?;
        return Ok(geoarrow_array::IntoArrow::into_arrow(converted));
    }
    Ok(cast(values, &DataType::Binary)?.as_binary().clone())
}

pub(crate) fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_binary() || *data_type == DataType::Null
}

impl SpatialType {
    /// Whether [`Self::convert`] takes values of this field.
    pub fn can_convert(from: &Field) -> bool {
        let data_type = match from.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        is_bytes(data_type) || data_type.is_string() || Self::of(from).is_some()
    }

    /// Checks values, and gives them this type. They may be text in any form that PostGIS reads, (E)WKB,
    /// or any GeoArrow encoding. With `or_null`, one that does not fit becomes NULL. Also returns their SRID,
    /// which is news only if this type has none.
    pub fn convert(
        self,
        values: &ArrayRef,
        from: &Field,
        or_null: bool,
    ) -> Result<(ArrayRef, i32)> {
        let mut srid = common_srid(self.srid, Self::of(from).map_or(0, |from| from.srid))?;
        let (texts, bytes) = match values.data_type() {
            DataType::Dictionary(_, plain) => {
                return self.convert(&cast(values, plain)?, from, or_null);
            }
            text if text.is_string() => (Some(cast(values, &DataType::Utf8View)?), None),
            _ => (None, Some(as_wkb(values, from)?)),
        };
        if let Some(bytes) = bytes
            .as_ref()
            .filter(|bytes| self.are_fitting_points(bytes))
        {
            return Ok((Arc::new(bytes.clone()), srid));
        }
        let (texts, nulls) = (
            texts.as_ref().map(|texts| texts.as_string_view()),
            values.logical_nulls(),
        );
        let mut geometry = Geometry::default();
        let mut convert_one = |row: usize, out: &mut Vec<u8>| {
            let named = match (texts, &bytes) {
                (Some(texts), _) => read_text(texts.value(row), &mut geometry)?,
                (_, bytes) => wkb::read(
                    bytes.as_ref().expect("it is not text").value(row),
                    &mut geometry,
                )?,
            };
            srid = common_srid(srid, named)?;
            self.write(&mut geometry, out)
        };
        let converted = bytes_column(values.len(), |row, out| {
            match nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                true if or_null => Ok(convert_one(row, out).is_ok()),
                true => convert_one(row, out).map(|()| true),
                false => Ok(false),
            }
        });
        Ok((Arc::new(converted?), srid))
    }

    /// As [`Self::convert`], where the type is settled already. An SRID that it lacks would be lost, and the values
    /// would then pass for those of any system.
    pub(crate) fn convert_in_plan(
        self,
        values: &ArrayRef,
        from: &Field,
        or_null: bool,
    ) -> Result<ArrayRef> {
        match self.convert(values, from, or_null)? {
            (converted, srid) if srid == self.srid => Ok(converted),
            (_, srid) => refuse!(
                BadValue,
                "a value has SRID {srid}, which its column must name too: cast it to geometry(Geometry, {srid}), or wrap it in ST_SetSRID"
            ),
        }
    }

    /// The SRID that a constant names, as EWKT, EWKB and GeoJSON can; or 0.
    pub(crate) fn named_srid(constant: &ScalarValue) -> i32 {
        let named = match (constant.try_as_str(), constant) {
            (Some(Some(text)), _) => read_text(text, &mut Geometry::default()),
            (_, ScalarValue::Binary(Some(bytes))) => wkb::read(bytes, &mut Geometry::default()),
            _ => Ok(0),
        };
        named.unwrap_or(0)
    }

    fn are_fitting_points(self, values: &BinaryArray) -> bool {
        let is_in_range = |[x, y]: Coord| !self.is_geography || x.abs() <= 180.0 && y.abs() <= 90.0;
        matches!(
            self.subtype,
            None | Some((None | Some(Kind::Point), Dims::XY))
        ) && values
            .iter()
            .flatten()
            .all(|value| wkb::as_point(value).is_some_and(is_in_range))
    }

    fn write(self, geometry: &mut Geometry, out: &mut Vec<u8>) -> Result<()> {
        if self.is_geography {
            earth::wrap(geometry);
        }
        let shape = geometry.shape();
        match self.subtype {
            Some((kind, dims))
                if dims != shape.dims() || kind.is_some_and(|kind| kind != shape.kind()) =>
            {
                if dims != shape.dims()
                    || shape.kind().is_collection()
                    || kind != Some(shape.kind().multi())
                {
                    refuse!(
                        BadValue,
                        "a {}{} does not fit {self}",
                        shape.kind().name(),
                        shape.dims().suffix()
                    );
                }
                let mut multi = Geometry::default();
                multi.set_to_multi(shape);
                wkb::write(multi.shape(), out);
            }
            _ => wkb::write(shape, out),
        }
        Ok(())
    }

    /// The box around all the values. For geography it is around their unit vectors. `None` if one is malformed.
    pub fn extent(self, values: &BinaryArray) -> Option<Bounds<3>> {
        let (mut extent, mut slot) = (Bounds::EMPTY, Slot::default());
        for value in values.iter().flatten() {
            extent = extent.union(&slot.load(value).ok()?.bounds_in(self.is_geography));
        }
        Some(extent)
    }
}

fn texts_of(
    values: &ArrayRef,
    field: &Field,
    write: impl Fn(Shape, &mut Vec<u8>),
) -> Result<StringArray> {
    let (values, mut geometry) = (as_wkb(values, field)?, Geometry::default());
    let texts = bytes_column(values.len(), |row, out| {
        let Some(value) = value_at(&values, row) else {
            return Ok(false);
        };
        wkb::read(value, &mut geometry)?;
        write(geometry.shape(), out);
        Ok(true)
    });
    Ok(StringArray::try_from_binary(texts?)?)
}

/// The values with every geometry as `ST_AsText` gives it, those in lists and structs too.
pub fn as_text(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let retyped = |field: &FieldRef, values: &ArrayRef| {
        Arc::new(Field::new(field.name(), values.data_type().clone(), true))
    };
    Ok(match values.data_type() {
        _ if !holds_spatial(field) => values.clone(),
        _ if SpatialType::of(field).is_some() => {
            Arc::new(texts_of(values, field, |shape, out| {
                wkt::Style::PLAIN.write(shape, out)
            })?)
        }
        DataType::List(_) => {
            let (item, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = as_text(&items, &item)?;
            Arc::new(ListArray::try_new(
                retyped(&item, &items),
                offsets,
                items,
                nulls,
            )?)
        }
        _ => {
            let (fields, columns, nulls) = values.as_struct().clone().into_parts();
            let columns = fields
                .iter()
                .zip(&columns)
                .map(|(field, column)| as_text(column, field));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let fields = fields
                .iter()
                .zip(&columns)
                .map(|(field, column)| retyped(field, column));
            Arc::new(StructArray::try_new(fields.collect(), columns, nulls)?)
        }
    })
}

/// The values as GeoJSON geometry objects, with every digit that they have.
pub fn as_geojson(values: &ArrayRef, field: &Field) -> Result<StringArray> {
    const ALL_DECIMALS: usize = 30;
    texts_of(values, field, |shape, out| {
        geojson::write(shape, 0, ALL_DECIMALS, out)
    })
}

/// The values as EWKB, which has their SRID. It is what PostGIS sends its clients.
pub fn as_ewkb(values: &ArrayRef, field: &Field) -> Result<BinaryArray> {
    let (column, mut geometry) = (as_wkb(values, field)?, Geometry::default());
    let srid = SpatialType::of(field).map_or(0, |found| found.srid);
    bytes_column(column.len(), |row, out| {
        let Some(bytes) = value_at(&column, row) else {
            return Ok(false);
        };
        wkb::read(bytes, &mut geometry)?;
        wkb::write_extended(geometry.shape(), srid, out);
        Ok(true)
    })
}
