//! Distances, lengths, areas and directions.

use std::f64::consts::TAU;

use arrow::array::ArrayRef;

use super::{Call, Definition, Role, function};
use crate::Result;
use crate::error::refuse;
use crate::geometry::{Coord, Kind, Shape};
use crate::planar::linear;
use crate::planar::measure::{area, length, signed_rings, total};
use crate::relation::Metric;
use crate::sphere::{Earth, earth};

const SPHERE: Metric = Metric::Earth(Earth::Sphere);
const OF_GEOMETRY: &str = "(geometry) → double";
const OF_GEOGRAPHY: &str = "(geography, [use_spheroid boolean]) → double";
const BETWEEN_GEOMETRIES: &str = "(geometry, geometry) → double";

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_Distance", "The least distance between them; for geography, in metres. NULL if one is empty.")
            .distance(BETWEEN_GEOMETRIES, Metric::Plane)
            .form_in(Role::Distance(Metric::Earth(Earth::Spheroid)), "(geography, geography, [use_spheroid boolean]) → double", |call| {
                call.pairs(|a, b, row| Metric::Earth(Earth::new(row.boolean(2))).distance(a, b, f64::INFINITY))
            }),
        function("ST_DistanceSphere", "The metres on a sphere between geometries whose coordinates are longitudes and latitudes.")
            .distance(BETWEEN_GEOMETRIES, SPHERE),
        function("ST_DistanceKNN", "The distance to order neighbours by, which for geography is on a sphere. It is the operator `<->`.")
            .distance(BETWEEN_GEOMETRIES, Metric::Plane)
            .distance("(geography, geography) → double", SPHERE),
        function("ST_Length", "The length of its lines; for geography, in metres.")
            .form(OF_GEOMETRY, |call| call.values(|[shape], _| total(lines(shape).map(length))))
            .form(OF_GEOGRAPHY, |call| call.values(|[shape], row| total(lines(shape).map(|line| Earth::new(row.boolean(1)).length(line))))),
        function("ST_Perimeter", "The length of its polygons' rings; for geography, in metres.")
            .form(OF_GEOMETRY, |call| call.values(|[shape], _| total(signed_rings(shape).map(|(_, ring)| length(ring)))))
            .form(OF_GEOGRAPHY, |call| {
                call.values(|[shape], row| total(signed_rings(shape).map(|(_, ring)| Earth::new(row.boolean(1)).length(ring))))
            }),
        function("ST_Area", "The area of its polygons; for geography, in square metres.")
            .form(OF_GEOMETRY, |call| call.values(|[shape], _| area(shape)))
            .form(OF_GEOGRAPHY, |call| call.values(|[shape], row| Earth::new(row.boolean(1)).area(shape))),
        function("ST_Azimuth", "The direction from one point to another, in radians clockwise from north. NULL if they are the same.").picky()
            .form(BETWEEN_GEOMETRIES, |call| azimuth(call, |a, b| (b[0] - a[0]).atan2(b[1] - a[1]).rem_euclid(TAU)))
            .form("(geography, geography) → double", |call| azimuth(call, |a, b| earth::course(a, b).0)),
        function("ST_LineLocatePoint", "How far along a line, from 0 to 1, it comes closest to a point.").picky()
            .unlike_postgis("It is NULL if one is empty.").form("(line geometry, point geometry) → double", |call| {
                call.values(|[line, point], _| -> Result<_> {
                    let (line, point) = (of_kind(line, Kind::LineString)?, of_kind(point, Kind::Point)?);
                    Ok(point.as_point().filter(|_| !line.is_empty()).map(|point| linear::locate(line.xy(), point)))
                })
            }),
    ]
}

impl Definition {
    fn distance(self, signature: &'static str, metric: Metric) -> Self {
        self.form_in(Role::Distance(metric), signature, move |call| {
            call.pairs(|a, b, _| metric.distance(a, b, f64::INFINITY))
        })
    }
}

fn lines<'a>(shape: Shape<'a>) -> impl Iterator<Item = &'a [Coord]> {
    shape.parts_of(Kind::LineString).map(Shape::xy)
}

pub(super) fn of_kind(shape: Shape, kind: Kind) -> Result<Shape> {
    if shape.kind() != kind {
        refuse!(
            BadValue,
            "it takes a {}, not a {}",
            kind.name(),
            shape.kind().name()
        );
    }
    Ok(shape)
}

fn azimuth(call: &Call, measure: impl Fn(Coord, Coord) -> f64) -> Result<ArrayRef> {
    call.values(|[a, b], _| -> Result<_> {
        let both = of_kind(a, Kind::Point)?
            .as_point()
            .zip(of_kind(b, Kind::Point)?.as_point());
        Ok(both.filter(|(a, b)| a != b).map(|(a, b)| measure(a, b)))
    })
}
