//! Intersection, union and difference of any geometries. As in PostGIS, the result has the simplest
//! type that holds it, and includes the lines and points where polygons only touch.

use super::areas::{self, OverlayRule};
use super::edge::by_position;
use super::prepared::Role;
use super::split::keep_pieces;
use super::star::Along;
use super::{Location, Prepared, meetings};
use crate::geometry::{Coord, Dims, Geometry, Kind, Shape};

/// A result as it is gathered.
struct Parts {
    /// A collection that is still open.
    gathered: Geometry,
    open: crate::geometry::Open,
    points: Vec<Coord>,
}

impl Parts {
    fn new() -> Self {
        let mut gathered = Geometry::default();
        Self {
            open: gathered.open(Kind::GeometryCollection),
            gathered,
            points: Vec::new(),
        }
    }

    fn add_polygons(&mut self, polygons: Shape) {
        polygons
            .parts_of(Kind::Polygon)
            .for_each(|polygon| self.gathered.append(polygon));
    }

    /// Adds the lines and points of `kept` that `removed` does not cover.
    fn add_uncovered(&mut self, kept: &Prepared, removed: &Prepared) {
        let is_free = |_, along: Along| !along.is_covered();
        keep_pieces(
            kept,
            Role::Line,
            (removed, true),
            is_free,
            &mut self.gathered,
        );
        let points = (0..kept.edges.len()).filter(|&edge| kept.role(edge) == Role::Point);
        let points = points.map(|edge| kept.edges[edge].from);
        self.points
            .extend(points.filter(|&point| removed.locate(point) == Location::Exterior));
    }

    /// An empty result gets the type of `dimension`.
    fn finish(mut self, dimension: i32, out: &mut Geometry) {
        self.points.sort_unstable_by(by_position);
        self.points.dedup();
        self.points
            .iter()
            .for_each(|&point| self.gathered.add(Kind::Point, [point]));
        self.gathered.close(self.open);
        simplest(self.gathered.shape(), dimension, out);
    }
}

/// Writes the parts of a shape as one of them, a collection of them, or an empty geometry of `dimension`.
pub(super) fn simplest(shape: Shape, dimension: i32, out: &mut Geometry) {
    out.reset(shape.dims());
    let mut parts = shape.parts();
    match (parts.next(), parts.next()) {
        (None, _) => out.add_empty(Kind::of_dimension(dimension)),
        (Some(only), None) => out.append(only),
        _ => out.collect(shape.parts()),
    }
}

/// Runs `operate` on geometries none of whose polygons overlap, and none of whose lines run twice.
fn with_dissolved(a: Shape, b: Shape, operate: impl FnOnce(Shape, Shape)) {
    let dissolved = |shape: Shape| {
        let needed = shape.kind() == Kind::GeometryCollection
            || shape.dimension() == 1 && shape.xy().len() > 2;
        needed.then(|| {
            let mut union = Geometry::default();
            dissolve(shape, false, &mut union);
            union
        })
    };
    let (first, second) = (dissolved(a), dissolved(b));
    operate(
        first.as_ref().map_or(a, Geometry::shape),
        second.as_ref().map_or(b, Geometry::shape),
    );
}

pub(crate) fn intersection(a: Shape, b: Shape, out: &mut Geometry) {
    if a.is_empty() || b.is_empty() {
        return out.set(if b.is_empty() { b } else { a });
    }
    let (mut parts, dimension) = (Parts::new(), a.dimension().min(b.dimension()));
    if a.bounds().meets(&b.bounds()) {
        with_dissolved(a, b, |a, b| add_shared(a, b, &mut parts));
    }
    parts.finish(dimension, out);
}

fn add_shared(a: Shape, b: Shape, parts: &mut Parts) {
    let (first, second) = (Prepared::new(a), Prepared::new(b));
    let (mut areas_overlap, mut rings_abut) = (false, false);
    meetings::visit(&first, &second, |meeting| {
        let mut is_isolated = meeting
            .stars
            .iter()
            .all(|star| star.location != Location::Exterior);
        for [one, other] in meeting.rays() {
            let overlap =
                one.area_on_left && other.area_on_left || one.area_on_right && other.area_on_right;
            areas_overlap |= overlap;
            rings_abut |= !overlap && one.has_area() && other.has_area();
            is_isolated &= !(one.is_covered() && other.is_covered());
        }
        parts.points.extend(is_isolated.then_some(meeting.point));
        false
    });
    if areas_overlap {
        parts.add_polygons(areas::combine(a, b, OverlayRule::Intersect).shape());
    }
    let lines = &mut parts.gathered;
    if rings_abut {
        keep_pieces(
            &first,
            Role::Ring,
            (&second, true),
            |_, along| along.area_on_right && !along.area_on_left,
            lines,
        );
    }
    keep_pieces(
        &first,
        Role::Line,
        (&second, true),
        |_, along| along.is_covered(),
        lines,
    );
    keep_pieces(
        &second,
        Role::Line,
        (&first, true),
        |_, along| along.has_area() && along.line.is_none(),
        lines,
    );
}

/// With `symmetric`, also what only `b` has.
pub(crate) fn difference(a: Shape, b: Shape, symmetric: bool, out: &mut Geometry) {
    if a.is_empty() || b.is_empty() {
        return out.set(if symmetric && !b.is_empty() { b } else { a });
    }
    let (mut parts, dimension) = (
        Parts::new(),
        a.dimension().max(if symmetric { b.dimension() } else { 0 }),
    );
    with_dissolved(a, b, |a, b| {
        let rule = if symmetric {
            OverlayRule::Xor
        } else {
            OverlayRule::Difference
        };
        if dimension == 2 {
            parts.add_polygons(areas::combine(a, b, rule).shape());
        }
        if a.parts()
            .chain(b.parts())
            .any(|part| part.kind() != Kind::Polygon)
        {
            let (first, second) = (Prepared::new(a), Prepared::new(b));
            parts.add_uncovered(&first, &second);
            if symmetric {
                parts.add_uncovered(&second, &first);
            }
        }
    });
    parts.finish(dimension, out);
}

pub(crate) fn union(a: Shape, b: Shape, out: &mut Geometry) {
    if a.is_empty() || b.is_empty() {
        return out.set(if a.is_empty() { b } else { a });
    }
    let mut both = Geometry::default();
    both.collect([a, b].into_iter());
    unary_union(both.shape(), out);
}

/// Merges a geometry's polygons, and drops whatever of its lines and points other parts cover.
pub(crate) fn unary_union(shape: Shape, out: &mut Geometry) {
    match shape.kind() {
        Kind::Point | Kind::Polygon => {
            out.set(shape);
            out.drop_z_and_m();
        }
        _ => dissolve(shape, true, out),
    }
}

fn dissolve(shape: Shape, noded: bool, out: &mut Geometry) {
    let mut parts = Parts::new();
    let polygons = areas::dissolve(shape.parts_of(Kind::Polygon));
    parts.add_polygons(polygons.shape());
    if shape.parts().any(|part| part.kind() != Kind::Polygon) {
        // As a multipolygon, which is taken as it is, and not dissolved again.
        let mut larger = Geometry::default();
        larger.reset(Dims::XY);
        let open = larger.open(Kind::MultiPolygon);
        (polygons
            .shape()
            .parts()
            .chain(shape.parts_of(Kind::LineString)))
        .for_each(|part| larger.append(part));
        larger.close(open);
        let larger = Prepared::new(larger.shape());
        let is_first = |edge, along: Along| !along.has_area() && along.line == Some(edge);
        keep_pieces(
            &larger,
            Role::Line,
            (&larger, noded),
            is_first,
            &mut parts.gathered,
        );

        let spots = (0..larger.edges.len()).filter(|&edge| larger.role(edge) == Role::Point);
        parts
            .points
            .extend(spots.map(|edge| larger.edges[edge].from));
        let points = shape.parts().filter_map(Shape::as_point);
        parts
            .points
            .extend(points.filter(|&point| larger.locate(point) == Location::Exterior));
    }
    parts.finish(shape.dimension(), out);
}
