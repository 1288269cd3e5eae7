//! How two geometries lie to each other.

use std::io::Write;

use super::{Call, Definition, Role, function};
use crate::error::refuse;
use crate::planar::Predicate::{self, *};
use crate::relation::{Metric, Relation};
use crate::sphere::Earth;

const ON_GEOMETRY: &str = "(geometry, geometry) → boolean";
const ON_GEOGRAPHY: &str = "(geography, geography) → boolean";

pub(super) fn functions() -> Vec<Definition> {
    let near = |metric| Relation::Near {
        metric,
        strict: false,
    };
    let only_in_joins = |_: &Call| {
        refuse!(
            BadCall,
            "it must be a condition of a join, with a geometry from each side and a constant k above 0"
        )
    };
    vec![
        function("ST_Intersects", "Whether they share a point.").planar(Intersects).spherical(Intersects),
        function("ST_Disjoint", "Whether they share no point. No index helps with it.")
            .form(ON_GEOMETRY, |call| call.pairs(|a, b, _| !Relation::Planar(Intersects).holds(a, b, 0.0))),
        function("ST_Contains", "Whether the first covers the second, and not with its boundary alone.").planar(Contains),
        function("ST_Within", "Whether the second contains the first.").planar(Within),
        function("ST_Covers", "Whether no point of the second is outside the first.").unlike_postgis("A geography covers its own boundary, where PostGIS's answer depends on rounding.").planar(Covers).spherical(Covers),
        function("ST_CoveredBy", "Whether the second covers the first.").planar(CoveredBy).spherical(CoveredBy),
        function("ST_Touches", "Whether they share a point, and their interiors do not.").planar(Touches),
        function("ST_Crosses", "Whether one passes through the other, sharing less than the dimension of the greater.").planar(Crosses),
        function("ST_Overlaps", "Whether they share a part of their own dimension, and neither covers the other.").planar(Overlaps),
        function("ST_Equals", "Whether they cover the same points, whatever their vertices.").planar(Equals),
        function("ST_DWithin", "Whether they are at most a distance apart; for geography, in metres.")
            .unlike_postgis("A negative distance gives false, not an error.")
            .relation("(geometry, geometry, distance double) → boolean", near(Metric::Plane))
            .form_in(Role::Relation(near(Metric::Earth(Earth::Spheroid))), "(geography, geography, metres double, [use_spheroid boolean]) → boolean", move |call| {
                call.pairs(|a, b, row| near(Metric::Earth(Earth::new(row.boolean(3)))).holds(a, b, row.double(2)))
            }),
        function("ST_BoxesIntersect", "Whether their bounding boxes meet. It is the operator `&&`.")
            .unlike_postgis("The boxes are exact, not rounded outwards to single precision.")
            .relation(ON_GEOMETRY, Relation::BoxesMeet { on_earth: false })
            .relation(ON_GEOGRAPHY, Relation::BoxesMeet { on_earth: true }),
        function("ST_Relate", "Their DE-9IM matrix, or whether it matches a pattern such as `T*F**F***`.")
            .unlike_postgis("PostGIS 3.6 can miss a boundary of a multi-line that has a closed part.").form("(geometry, geometry) → text", |call| {
                let mut slots = <[crate::relation::Slot; 2]>::default();
                call.texts(|[], row, out| -> crate::Result<()> {
                    let [first, second] = &mut slots;
                    let matrix = first.load(row.bytes(0))?.matrix(second.load(row.bytes(1))?);
                    write!(out, "{matrix}").expect("a Vec takes every write");
                    Ok(())
                })
            })
            .form("(geometry, geometry, pattern text) → boolean", |call| {
                call.pairs(|a, b, row| a.matrix(b).matches(row.text(2).unwrap_or_default()).map(Some))
            }),
        function("ST_KNN", "As a join's condition, pairs each `probe` with its k nearest among `indexed`. With `on_sphere`, geometries are longitudes and latitudes.")
            .unlike_postgis("PostGIS has `LATERAL (… ORDER BY a <-> b LIMIT k)` instead.")
            .form_in(Role::Nearest(Metric::Plane), "(probe geometry, indexed geometry, k integer, [on_sphere boolean]) → boolean", only_in_joins)
            .form_in(Role::Nearest(Metric::Earth(Earth::Sphere)), "(probe geography, indexed geography, k integer) → boolean", only_in_joins),
    ]
}

impl Definition {
    fn relation(self, signature: &'static str, relation: Relation) -> Self {
        self.form_in(Role::Relation(relation), signature, move |call| {
            call.pairs(|a, b, row| relation.holds(a, b, row.double(2)))
        })
    }

    fn planar(self, predicate: Predicate) -> Self {
        self.relation(ON_GEOMETRY, Relation::Planar(predicate))
    }

    fn spherical(self, predicate: Predicate) -> Self {
        self.relation(ON_GEOGRAPHY, Relation::Spherical(predicate))
    }
}
