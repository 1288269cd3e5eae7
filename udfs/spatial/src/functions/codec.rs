//! Text and bytes, in and out, and coordinate systems.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use super::call::Row;
use super::{Call, Definition, Role, function};
use crate::crs::{Transformation, WGS84};
use crate::encoding::{geohash, geojson, wkb, wkt};
use crate::{Result, SpatialType};

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_GeomFromText", "Reads WKT, or EWKT such as `SRID=4326;POINT(1 2)`.")
            .also(&["ST_GeomFromEWKT", "ST_GeometryFromText"])
            .form_in(Role::Read(0), "(text, [srid]) → geometry", read),
        function("ST_GeomFromWKB", "Reads WKB or EWKB, in either byte order.")
            .also(&["ST_GeomFromEWKB"])
            .form_in(Role::Read(0), "(bytea, [srid]) → geometry", read),
        function("ST_GeomFromGeoJSON", "Reads a GeoJSON geometry object. Its SRID is 4326 unless it names another.")
            .form_in(Role::Read(WGS84), "(text) → geometry", read),
        function("ST_GeogFromText", "Reads WKT or EWKT as a geography.")
            .also(&["ST_GeographyFromText"])
            .form_in(Role::Read(0), "(text) → geography", read),
        function("ST_GeogFromWKB", "Reads WKB or EWKB as a geography.").form_in(Role::Read(0), "(bytea) → geography", read),
        function("ST_AsText", "WKT, with at most 15 decimals unless told otherwise.")
            .form("(spatial, [decimals integer]) → text", |call| write_text(call, None)),
        function("ST_AsEWKT", "WKT after its SRID, as in `SRID=4326;POINT(1 2)`.")
            .form("(spatial, [decimals integer]) → text", |call| write_text(call, Some(call.binding.operands.srid))),
        function("ST_AsBinary", "Little-endian ISO WKB.").form("(spatial) → bytea", |call| Ok(call.first())),
        function("ST_AsEWKB", "Little-endian WKB with its SRID, as PostGIS extends it.").form("(spatial) → bytea", |call| {
            call.bytes(|[shape], _, out| wkb::write_extended(shape, call.binding.operands.srid, out))
        }),
        function("ST_AsHexEWKB", "EWKB as hex digits, which is also what a cast to text gives.").form("(spatial) → text", |call| {
            let mut bytes = Vec::new();
            call.texts(|[shape], _, out| {
                wkb::write_extended(shape, call.binding.operands.srid, &mut bytes);
                out.extend(bytes.drain(..).flat_map(|byte| [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])));
            })
        }),
        function("ST_AsGeoJSON", "A GeoJSON geometry object, with at most 9 decimals unless told otherwise.")
            .form("(spatial, [decimals integer]) → text", |call| {
                call.texts(|[shape], row, out| geojson::write(shape, call.binding.operands.srid, decimals(row, geojson::DECIMALS), out))
            }),
        function("ST_GeoHash", "The geohash of the centre of its box. Without a length, that of the smallest cell around it.")
            .form("(spatial, [length integer]) → text", |call| {
                call.texts(|[shape], row, out| {
                    let length = row.integer(1).unwrap_or(0).max(0) as usize;
                    (!shape.is_empty()).then(|| geohash::write(shape.bounds(), length, out)).transpose()
                })
            }),
        function("ST_SRID", "The EPSG code of its coordinate system, or 0 if that is unknown.")
            .form_in(Role::Srid, "(spatial) → integer", |call| call.each(|_| call.binding.operands.srid)),
        function("ST_SetSRID", "The same coordinates, said to be in another system.").form("(spatial, srid) → spatial", |call| Ok(call.first())),
        function("ST_Transform", "The geometry converted to another coordinate system.")
            .unlike_postgis("No grid files are used, so a change of datum, such as from NAD27 or OSGB36, can be off by metres. Z is unchanged.")
            .form("(geometry, srid) → geometry", |call| {
                let mut transformation = None;
                call.geometries(|[shape], _, out| {
                    let transformation = match &mut transformation {
                        Some(made) => made,
                        none => none.insert(Transformation::new(call.binding.operands.srid, call.binding.result.srid)?),
                    };
                    out.set(shape);
                    transformation.apply(out)
                })
            }),
    ]
}

fn read(call: &Call) -> Result<ArrayRef> {
    let (values, result) = (call.first(), call.binding.result);
    let from = Field::new("", values.data_type().clone(), true);
    // An SRID that is given wins over the one that a value names.
    match call.has(1) {
        true => Ok(SpatialType::geometry(0).convert(&values, &from, false)?.0),
        false => result.convert_in_plan(&values, &from, false),
    }
}

fn decimals(row: Row, default: usize) -> usize {
    row.integer(1)
        .map_or(default, |decimals| decimals.clamp(0, 30) as usize)
}

fn write_text(call: &Call, extended: Option<i32>) -> Result<ArrayRef> {
    call.texts(|[shape], row, out| {
        wkt::Style {
            decimals: decimals(row, wkt::DECIMALS),
            extended,
        }
        .write(shape, out)
    })
}
