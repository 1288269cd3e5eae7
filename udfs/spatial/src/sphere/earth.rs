//! Measures and constructions in metres.

use std::f64::consts::{PI, TAU};
use std::sync::LazyLock;

use geographiclib_rs::{DirectGeodesic, Geodesic, InverseGeodesic, PolygonArea, Winding};

use super::Vector;
use super::arc::Arc;
use crate::Result;
use crate::geometry::{Coord, Geometry, Kind, Shape, Vertex};
use crate::planar::buffer::{self, Style};
use crate::planar::measure::{signed_rings, total};
use crate::planar::{edit, linear};

/// The mean radius of WGS 84, as PostGIS takes it.
pub(super) const RADIUS: f64 = 6_371_008.771_415_06;
/// No distance on the spheroid differs from that on the sphere by this share.
const SPHEROID_MARGIN: f64 = 0.01;

static SPHEROID: LazyLock<Geodesic> = LazyLock::new(Geodesic::wgs84);
static SPHERE: LazyLock<Geodesic> = LazyLock::new(|| Geodesic::new(RADIUS, 0.0));

/// What to measure on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Earth {
    Spheroid,
    Sphere,
}

impl Earth {
    pub fn new(use_spheroid: Option<bool>) -> Self {
        if use_spheroid == Some(false) {
            Self::Sphere
        } else {
            Self::Spheroid
        }
    }

    #[inline]
    pub fn distance(self, a: Coord, b: Coord) -> f64 {
        match self {
            Self::Spheroid => SPHEROID.inverse(a[1], a[0], b[1], b[0]),
            Self::Sphere => self.between(Vector::at(a), Vector::at(b)),
        }
    }

    pub fn between(self, a: Vector, b: Vector) -> f64 {
        match self {
            Self::Spheroid if a != b => self.distance(a.position(), b.position()),
            _ => a.angle_to(b) * RADIUS,
        }
    }

    pub fn length(self, line: &[Coord]) -> f64 {
        total(line.windows(2).map(|pair| self.distance(pair[0], pair[1])))
    }

    pub fn area(self, shape: Shape) -> f64 {
        let geodesic = if self == Self::Spheroid {
            &SPHEROID
        } else {
            &SPHERE
        };
        total(signed_rings(shape).map(|(sign, ring)| {
            let mut polygon = PolygonArea::new(geodesic, Winding::CounterClockwise);
            ring.iter()
                .skip(1)
                .for_each(|&[x, y]| polygon.add_point(y, x));
            sign * polygon.compute(true).1.abs()
        }))
    }
}

/// A chord of the unit sphere that is no shorter than that between any points `metres` apart.
#[inline]
pub(crate) fn longest_chord(metres: f64) -> f64 {
    metres * (1.0 + SPHEROID_MARGIN) / RADIUS + 1e-14
}

/// Whether points with this chord between them are within `metres`, unless that takes measuring.
#[inline]
pub(crate) fn is_within(chord: f64, metres: f64) -> Option<bool> {
    // An arc is longer than its chord by less than this factor.
    let longest = chord * (1.0 + chord * chord / 6.0) * RADIUS * (1.0 + SPHEROID_MARGIN) + 1e-7;
    (longest < metres || chord > longest_chord(metres)).then_some(longest < metres)
}

/// Radians clockwise from north, and metres.
pub(crate) fn course(from: Coord, to: Coord) -> (f64, f64) {
    let (metres, azimuth, _, _): (f64, f64, f64, f64) =
        SPHEROID.inverse(from[1], from[0], to[1], to[0]);
    (azimuth.to_radians().rem_euclid(TAU), metres)
}

pub(crate) fn project(from: Coord, azimuth: f64, metres: f64) -> Coord {
    let (latitude, longitude) = SPHEROID.direct(from[1], from[0], azimuth.to_degrees(), metres);
    [longitude, latitude]
}

/// Brings longitudes and latitudes into their ranges, as PostGIS does.
pub(crate) fn wrap(geography: &mut Geometry) {
    for [x, y] in &mut geography.xy {
        if x.abs() > 180.0 {
            *x = (*x + 180.0).rem_euclid(360.0) - 180.0;
        }
        if y.abs() > 90.0 {
            *y = 90.0 - ((*y + 90.0).rem_euclid(360.0) - 180.0).abs();
        }
    }
}

/// The centre of mass on the sphere, of the parts of the greatest dimension.
pub(crate) fn centroid(shape: Shape) -> Option<Coord> {
    fn arcs(line: &[Coord]) -> impl Iterator<Item = Arc> {
        line.windows(2).map(|pair| Arc {
            from: Vector::at(pair[0]),
            to: Vector::at(pair[1]),
        })
    }
    fn sum(vectors: impl Iterator<Item = Vector>) -> Option<Vector> {
        vectors
            .reduce(|a, b| a + b)
            .filter(|sum| sum.length() > 0.0)
    }
    let rings = signed_rings(shape).filter_map(|(sign, ring)| {
        let apex = Vector::at(*ring.first()?);
        // By Stokes' theorem. Taking the chords' own sum out keeps a small ring's digits.
        let moment = sum(arcs(ring).map(|Arc { from, to }| {
            let angle = from.angle_to(to);
            let excess = if angle < 1e-3 {
                angle * angle / 6.0
            } else {
                angle / angle.sin() - 1.0
            };
            (from - apex).cross(to - apex) + from.cross(to) * excess
        }))?;
        let middle = sum(arcs(ring).map(|arc| arc.from))?;
        Some(moment * (sign * moment.dot(middle).signum()))
    });
    let lines = shape
        .parts_of(Kind::LineString)
        .flat_map(|line| arcs(line.xy()));
    let centre = sum(rings)
        .or_else(|| sum(lines.map(|Arc { from, to }| (from + to).unit() * (to - from).length())))
        .or_else(|| sum(shape.xy().iter().copied().map(Vector::at)));
    shape.as_point().or(centre.map(Vector::position))
}

/// Halves each arc until none is over `metres` long, as PostGIS does.
pub(crate) fn segmentize(shape: Shape, metres: f64, out: &mut Geometry) -> Result<()> {
    let pieces = |a, b| (Earth::Sphere.distance(a, b) / metres).log2().ceil().exp2();
    let between = |a: Vertex, b: Vertex, fraction: f64| {
        let (from, to) = (Vector::at(a.xy), Vector::at(b.xy));
        let angle = from.angle_to(to).min(PI - 1e-12);
        let mixed = from * ((1.0 - fraction) * angle).sin() + to * (fraction * angle).sin();
        Vertex {
            xy: mixed.position(),
            ..a.toward(b, fraction)
        }
    };
    linear::segmentize(shape, out, pieces, between)
}

/// Buffers on a map that is true to distance and direction from the shape's centre, so that a point's
/// buffer is exact at any size and latitude.
pub(crate) fn buffer(shape: Shape, metres: f64, style: &Style, out: &mut Geometry) -> Result<()> {
    let (centre, mut mapped) = (centroid(shape).unwrap_or_default(), Geometry::default());
    edit::map_vertices(shape, &mut mapped, |vertex| {
        let (azimuth, distance) = course(centre, vertex.xy);
        [distance * azimuth.sin(), distance * azimuth.cos()].into()
    });
    buffer::buffer(mapped.shape(), metres, style, out)?;
    for xy in &mut out.xy {
        *xy = project(centre, xy[0].atan2(xy[1]), xy[0].hypot(xy[1]));
    }
    Ok(())
}
