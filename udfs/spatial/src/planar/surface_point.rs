//! A point that is sure to lie on a geometry, chosen as PostGIS chooses it.

use super::Edge;
use super::measure::centroid;
use crate::geometry::{Coord, Kind, Shape};
use crate::index::squared_distance;

/// For polygons, the middle of the widest span at mid-height. For lines and points, the vertex nearest
/// to the centroid, and if possible not a line's end.
pub(crate) fn on_surface(shape: Shape) -> Option<Coord> {
    let spans = shape.parts_of(Kind::Polygon).map(widest_span);
    if let Some((_, point)) = spans.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
        return Some(point);
    }
    let centre = centroid(shape)?;
    let nearest = |points: &mut dyn Iterator<Item = &Coord>| {
        points
            .copied()
            .min_by(|&a, &b| squared_distance(a, centre).total_cmp(&squared_distance(b, centre)))
    };
    let lines = shape.parts_of(Kind::LineString).map(Shape::xy);
    nearest(
        &mut lines
            .clone()
            .flat_map(|line| line.get(1..line.len() - 1).unwrap_or_default()),
    )
    .or_else(|| nearest(&mut lines.flatten()))
    .or_else(|| nearest(&mut shape.xy().iter()))
}

/// Its width and its middle.
fn widest_span(polygon: Shape) -> (f64, Coord) {
    // Halfway between the vertices nearest to mid-height, so that it passes through none.
    let bounds = polygon.bounds();
    let (middle, mut below, mut above) = (bounds.centre()[1], bounds.min[1], bounds.max[1]);
    for &[_, y] in polygon.xy() {
        below = if y <= middle && y > below { y } else { below };
        above = if y > middle && y < above { y } else { above };
    }
    let y = (below + above) / 2.0;
    let edges = polygon.members().flat_map(|ring| Edge::along(ring.xy()));
    let crossings = edges.filter(|edge| (edge.from[1] > y) != (edge.to[1] > y));
    let mut xs: Vec<f64> = crossings
        .map(|edge| edge.from[0] + (y - edge.from[1]) * edge.vector()[0] / edge.vector()[1])
        .collect();
    xs.sort_unstable_by(f64::total_cmp);
    let spans = xs
        .as_chunks()
        .0
        .iter()
        .map(|&[left, right]| (right - left, [(left + right) / 2.0, y]));
    spans.fold((0.0, polygon.xy()[0]), |best, next| {
        if next.0 > best.0 { next } else { best }
    })
}
