//! Lengths, areas and centres of mass.

use super::Edge;
use crate::geometry::{Coord, Kind, Shape};

/// Twice the area of each triangle from a ring's first vertex to an edge, with the edge as seen from
/// there. Measuring from a vertex keeps the digits that far-off coordinates would cancel.
fn fan(ring: &[Coord]) -> impl Iterator<Item = (f64, Edge)> {
    Edge::along(ring).map(|edge| {
        let [from, to] = [edge.from, edge.to].map(|end| Edge::new(ring[0], end).vector());
        (from[0] * to[1] - from[1] * to[0], Edge::new(from, to))
    })
}

/// Positive if the ring runs counter-clockwise.
pub(crate) fn signed_area(ring: &[Coord]) -> f64 {
    total(fan(ring).map(|(area, _)| area)) / 2.0
}

/// Unlike `sum`, gives 0 and not -0 for nothing.
pub(crate) fn total(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |sum, value| sum + value)
}

/// Each ring, with 1 if it is an outer one and -1 if it is a hole.
pub(crate) fn signed_rings<'a>(
    shape: Shape<'a>,
) -> impl Iterator<Item = (f64, &'a [Coord])> + Clone {
    let rings = shape
        .parts_of(Kind::Polygon)
        .flat_map(|polygon| polygon.members().enumerate());
    rings.map(|(place, ring)| (if place == 0 { 1.0 } else { -1.0 }, ring.xy()))
}

pub(crate) fn area(shape: Shape) -> f64 {
    total(signed_rings(shape).map(|(sign, ring)| sign * signed_area(ring).abs()))
}

pub(crate) fn length(line: &[Coord]) -> f64 {
    total(Edge::along(line).map(|edge| edge.length()))
}

/// The centre of the area; without one, of the lines and rings; without those, of the points.
pub(crate) fn centroid(shape: Shape) -> Option<Coord> {
    let origin = *shape.xy().first()?;
    let mean = |masses: &mut dyn Iterator<Item = (f64, Coord)>| {
        let add = |(mass, [x, y]): (f64, Coord), (weight, at): (f64, Coord)| {
            (
                mass + weight,
                [
                    x + weight * (at[0] - origin[0]),
                    y + weight * (at[1] - origin[1]),
                ],
            )
        };
        let (mass, moment) = masses.fold((0.0, [0.0; 2]), add);
        (mass != 0.0).then(|| [0, 1].map(|axis| origin[axis] + moment[axis] / mass))
    };
    let mut rings = signed_rings(shape).filter_map(|(sign, ring)| {
        let (area, moment) = fan(ring).fold((0.0, [0.0; 2]), |(sum, moment), (area, edge)| {
            (
                sum + area,
                [0, 1].map(|axis| moment[axis] + area * (edge.from[axis] + edge.to[axis])),
            )
        });
        (area != 0.0).then(|| {
            (
                sign * area.abs(),
                [0, 1].map(|axis| ring[0][axis] + moment[axis] / (3.0 * area)),
            )
        })
    });
    let lines = shape.parts_of(Kind::LineString).map(Shape::xy);
    let edges = lines
        .chain(signed_rings(shape).map(|(_, ring)| ring))
        .flat_map(Edge::along);
    mean(&mut rings)
        .or_else(|| mean(&mut edges.map(|edge| (edge.length(), edge.bounds().centre()))))
        .or_else(|| mean(&mut shape.parts().map(|part| (1.0, part.xy()[0]))))
}
