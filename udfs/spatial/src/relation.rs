//! Predicates and distances between two values. Functions, joins and pruning all decide through these.

use std::sync::OnceLock;

use crate::Result;
use crate::encoding::wkb;
use crate::geometry::{Coord, Geometry, Kind, Shape};
use crate::index::{Bounds, Rect, squared_distance};
use crate::planar::{self, Location, Matrix, Outline, Predicate, distance};
use crate::sphere::{self, Earth, TOLERANCE, Vector, earth};

/// A decoded value, which is prepared only if its box does not settle the question.
#[derive(Debug, Default)]
pub(crate) struct Operand {
    geometry: Geometry,
    bounds: Rect,
    /// If it is a short path, whether that is a ring.
    is_ring: Option<bool>,
    is_point: bool,
    planar: OnceLock<Box<planar::Prepared>>,
    spherical: OnceLock<Box<sphere::Prepared>>,
}

impl Operand {
    pub fn read(&mut self, bytes: &[u8]) -> Result<()> {
        wkb::read(bytes, &mut self.geometry)?;
        let shape = self.geometry.shape();
        (self.bounds, self.is_ring, self.is_point) = (
            shape.bounds(),
            Outline::is_ring(shape),
            shape.as_point().is_some(),
        );
        (self.planar, self.spherical) = Default::default();
        Ok(())
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        if self.is_point {
            Item::Point(self.bounds.min)
        } else {
            Item::Shape(self)
        }
    }

    #[inline]
    fn prepared(&self) -> &planar::Prepared {
        self.planar
            .get_or_init(|| Box::new(planar::Prepared::new(self.geometry.shape())))
    }

    #[inline]
    fn outline(&self) -> Outline<'_> {
        match self.is_ring {
            Some(is_ring) => Outline::Path {
                vertices: &self.geometry.xy,
                is_ring,
            },
            None => Outline::Prepared(self.prepared()),
        }
    }
}

/// Decodes one value after another, and keeps what it has prepared while the value repeats.
#[derive(Default)]
pub(crate) struct Slot<'a> {
    bytes: Option<&'a [u8]>,
    operand: Operand,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub fn load(&mut self, bytes: &'a [u8]) -> Result<Item<'_>> {
        match wkb::as_point(bytes) {
            Some(point) => Ok(Item::Point(point)),
            None => self.decode(bytes),
        }
    }

    fn decode(&mut self, bytes: &'a [u8]) -> Result<Item<'_>> {
        if !self
            .bytes
            .is_some_and(|last| std::ptr::eq(last, bytes) || last == bytes)
        {
            self.bytes = None;
            self.operand.read(bytes)?;
            self.bytes = Some(bytes);
        }
        Ok(self.operand.item())
    }
}

/// A value. Most are points, which need no decoding and no preparing.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Point(Coord),
    Shape(&'a Operand),
}

impl Item<'_> {
    #[inline]
    pub fn bounds(self) -> Rect {
        match self {
            Self::Point(point) => Rect::at(point),
            Self::Shape(operand) => operand.bounds,
        }
    }

    /// Its box among unit vectors if it is `on_earth`, and otherwise its box in the plane.
    #[inline]
    pub fn bounds_in(self, on_earth: bool) -> Bounds<3> {
        match self {
            _ if !on_earth => self.bounds().resized(),
            Self::Point(point) => Bounds::at(Vector::at(point).0),
            Self::Shape(_) => self.on_sphere(sphere::Prepared::bounds),
        }
    }

    /// The number of its vertices, if it is a polygon or multipolygon none of whose parts is a mere point.
    pub fn polygon_vertices(self) -> Option<usize> {
        let Self::Shape(operand) = self else {
            return None;
        };
        let shape = operand.geometry.shape();
        let is_areal = matches!(shape.kind(), Kind::Polygon | Kind::MultiPolygon)
            && !shape.parts().any(Shape::is_spot);
        is_areal.then(|| shape.xy().len())
    }

    fn decoded(point: Coord) -> Operand {
        let mut operand = Operand::default();
        operand.geometry.set_to_point(Some(point));
        operand
    }

    #[inline]
    pub fn in_plane<T>(self, visit: impl FnOnce(&planar::Prepared) -> T) -> T {
        match self {
            Self::Point(point) => visit(&planar::Prepared::new(
                Self::decoded(point).geometry.shape(),
            )),
            Self::Shape(operand) => visit(operand.prepared()),
        }
    }

    fn on_sphere<T>(self, visit: impl FnOnce(&sphere::Prepared) -> T) -> T {
        match self {
            Self::Point(point) => visit(&sphere::Prepared::new(
                Self::decoded(point).geometry.shape(),
            )),
            Self::Shape(operand) => visit(
                operand
                    .spherical
                    .get_or_init(|| Box::new(sphere::Prepared::new(operand.geometry.shape()))),
            ),
        }
    }

    pub fn matrix(self, other: Self) -> Matrix {
        self.in_plane(|a| other.in_plane(|b| Matrix::of(a, b)))
    }

    /// The point of each that is closest to the other in the plane.
    pub fn closest_points(self, other: Self) -> Option<[Coord; 2]> {
        match (self, other) {
            (Self::Point(a), Self::Point(b)) => Some([a, b]),
            _ => {
                self.in_plane(|a| other.in_plane(|b| distance::closest_points(a, b, f64::INFINITY)))
            }
        }
    }

    /// Their closest points on the sphere, in either order, unless the chord between those is over `limit`.
    pub fn closest_vectors(self, other: Self, limit: f64) -> Option<[Vector; 2]> {
        match (self, other) {
            (Self::Point(a), Self::Point(b)) => Some([a, b].map(Vector::at)),
            _ => self.on_sphere(|a| other.on_sphere(|b| a.closest_points(b, limit))),
        }
    }
}

/// How distances are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Metric {
    Plane,
    Earth(Earth),
}

impl Metric {
    /// `None` if one is empty, and perhaps if they are more than `limit` apart.
    #[inline(always)]
    pub fn distance(self, a: Item, b: Item, limit: f64) -> Option<f64> {
        match (self, a, b) {
            (Self::Plane, Item::Point(a), Item::Point(b)) => Some(squared_distance(a, b).sqrt()),
            _ => self.measure(a, b, limit),
        }
    }

    fn measure(self, a: Item, b: Item, limit: f64) -> Option<f64> {
        match (self, a, b) {
            (Self::Plane, ..)
                if limit < f64::INFINITY && !a.bounds().grown(limit).meets(&b.bounds()) =>
            {
                None
            }
            (Self::Plane, Item::Shape(shape), Item::Point(point))
            | (Self::Plane, Item::Point(point), Item::Shape(shape)) => {
                shape.outline().distance_to(point, &shape.bounds, limit)
            }
            (Self::Plane, ..) => a.in_plane(|a| b.in_plane(|b| distance::between(a, b, limit))),
            (Self::Earth(earth), Item::Point(a), Item::Point(b)) => Some(earth.distance(a, b)),
            (Self::Earth(earth), ..) => a
                .closest_vectors(b, earth::longest_chord(limit))
                .map(|[a, b]| earth.between(a, b)),
        }
    }

    #[inline(always)]
    fn is_near(self, a: Item, b: Item, distance: f64, strict: bool) -> bool {
        if let (Self::Earth(_), Item::Point(a), Item::Point(b)) = (self, a, b)
            && let Some(answer) =
                earth::is_within((Vector::at(a) - Vector::at(b)).length(), distance)
        {
            return answer;
        }
        let found = (distance >= 0.0)
            .then(|| self.distance(a, b, distance))
            .flatten();
        found.is_some_and(|found| found < distance || found == distance && !strict)
    }
}

/// A test that can hold only between values whose boxes meet, once one is grown by [`Self::reach`].
/// The one exception is that empty geometries are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Relation {
    Planar(Predicate),
    /// `Intersects`, `Covers` or `CoveredBy`.
    Spherical(Predicate),
    BoxesMeet {
        on_earth: bool,
    },
    /// Within a distance; if `strict`, under it.
    Near {
        metric: Metric,
        strict: bool,
    },
}

impl Relation {
    /// The same relation with its operands swapped.
    pub fn converse(self) -> Self {
        match self {
            Self::Planar(predicate) => Self::Planar(predicate.converse()),
            Self::Spherical(predicate) => Self::Spherical(predicate.converse()),
            symmetric => symmetric,
        }
    }

    pub fn is_on_earth(self) -> bool {
        matches!(
            self,
            Self::Spherical(_)
                | Self::BoxesMeet { on_earth: true }
                | Self::Near {
                    metric: Metric::Earth(_),
                    ..
                }
        )
    }

    /// How far apart the boxes of related values can be.
    #[inline]
    pub fn reach(self, distance: f64) -> f64 {
        let distance = if distance > 0.0 {
            distance.min(f64::MAX / 4.0)
        } else {
            0.0
        };
        match self.is_on_earth() {
            true => earth::longest_chord(distance + TOLERANCE),
            false => distance,
        }
    }

    /// Only `Near` uses the distance.
    #[inline(always)]
    pub fn holds(self, a: Item, b: Item, distance: f64) -> bool {
        match self {
            Self::Planar(predicate) => holds_in_plane(predicate, a, b),
            Self::Near { metric, strict } => metric.is_near(a, b, distance, strict),
            Self::BoxesMeet { on_earth } => a.bounds_in(on_earth).meets(&b.bounds_in(on_earth)),
            Self::Spherical(Predicate::Covers) => a.on_sphere(|a| b.on_sphere(|b| a.covers(b))),
            Self::Spherical(Predicate::CoveredBy) => a.on_sphere(|a| b.on_sphere(|b| b.covers(a))),
            Self::Spherical(_) => Metric::Earth(Earth::Sphere).is_near(a, b, TOLERANCE, false),
        }
    }
}

#[inline]
fn holds_in_plane(predicate: Predicate, a: Item, b: Item) -> bool {
    let boxes = (a.bounds(), b.bounds());
    if boxes.0.is_empty() || boxes.1.is_empty() {
        return predicate == Predicate::Equals && boxes.0.is_empty() == boxes.1.is_empty();
    } else if !predicate.allows(&boxes.0, &boxes.1) {
        return false;
    }
    let located = |predicate: Predicate, location: Location| {
        predicate
            .for_point()
            .map(|answers| answers[location as usize])
    };
    let quick = match (a, b) {
        (Item::Point(_), Item::Point(_)) => {
            Some(located(predicate, Location::Interior).unwrap_or(true))
        }
        (Item::Shape(shape), Item::Point(point)) => {
            located(predicate, shape.outline().locate(point))
        }
        (Item::Point(point), Item::Shape(shape)) => {
            located(predicate.converse(), shape.outline().locate(point))
        }
        (Item::Shape(a), Item::Shape(b))
            if predicate == Predicate::Intersects && a.is_ring.or(b.is_ring).is_some() =>
        {
            Some(
                a.outline()
                    .intersects(b.outline(), &a.bounds.intersection(&b.bounds)),
            )
        }
        // A shape that no edge of the other comes near is as good as a point.
        (Item::Shape(a), Item::Shape(b)) => {
            let (outer, inner, predicate) = if a.bounds.width(0) >= b.bounds.width(0) {
                (a, b, predicate)
            } else {
                (b, a, predicate.converse())
            };
            outer
                .outline()
                .locate_box(&inner.bounds)
                .and_then(|location| located(predicate, location))
        }
    };
    quick.unwrap_or_else(|| a.in_plane(|a| b.in_plane(|b| predicate.holds(a, b))))
}
