//! Changes that keep a geometry's structure, and work line by line.

use super::edge::by_position;
use crate::geometry::{Geometry, Kind, Shape, Vertex};

/// What a line is to its geometry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Point,
    Line,
    OuterRing,
    Hole,
}

impl Role {
    /// The vertices below which it has collapsed.
    pub fn fewest(self) -> usize {
        match self {
            Self::Point => 1,
            Self::Line => 2,
            Self::OuterRing | Self::Hole => 4,
        }
    }
}

/// Copies a geometry, with `draw` pushing the vertices of each point, line and ring that is not empty.
/// One for which it returns false is left out; an outer ring takes its polygon along. Returns whether
/// anything is left, and otherwise leaves an empty geometry of the same kind.
pub(crate) fn redraw(
    shape: Shape,
    out: &mut Geometry,
    mut draw: impl FnMut(Shape, Role, &mut Geometry) -> bool,
) -> bool {
    out.reset(shape.dims());
    let is_left = add_redrawn(shape, Role::Line, out, &mut draw);
    if !is_left {
        out.add_empty(shape.kind());
    }
    is_left
}

/// As [`redraw`], but empty members are left out too.
fn reduce(
    shape: Shape,
    out: &mut Geometry,
    draw: impl FnMut(Shape, Role, &mut Geometry) -> bool,
) -> bool {
    fn has_empty(shape: Shape) -> bool {
        shape.is_empty() || shape.kind().is_collection() && shape.members().any(has_empty)
    }
    fn add_without_empties(shape: Shape, out: &mut Geometry) {
        if !shape.kind().is_collection() {
            return out.append(shape);
        }
        let open = out.open(shape.kind());
        shape
            .members()
            .filter(|member| !member.is_empty())
            .for_each(|member| add_without_empties(member, out));
        out.close(open);
    }
    if shape.is_empty() || !has_empty(shape) {
        return redraw(shape, out, draw);
    }
    let mut rest = Geometry::default();
    rest.reset(shape.dims());
    add_without_empties(shape, &mut rest);
    redraw(rest.shape(), out, draw)
}

fn add_redrawn(
    shape: Shape,
    role: Role,
    out: &mut Geometry,
    draw: &mut impl FnMut(Shape, Role, &mut Geometry) -> bool,
) -> bool {
    if shape.is_empty() {
        out.append(shape);
        return true;
    }
    let open = out.open(shape.kind());
    let is_left = match shape.kind() {
        Kind::Point => draw(shape, Role::Point, out),
        Kind::LineString => draw(shape, role, out),
        Kind::Polygon => (shape.members().enumerate()).all(|(place, ring)| match place {
            0 => add_redrawn(ring, Role::OuterRing, out, draw),
            _ => add_redrawn(ring, Role::Hole, out, draw) | true,
        }),
        _ => shape.members().fold(false, |any, member| {
            any | add_redrawn(member, Role::Line, out, draw)
        }),
    };
    out.close_if(open, |_| is_left)
}

pub(crate) fn map_vertices(shape: Shape, out: &mut Geometry, change: impl Fn(Vertex) -> Vertex) {
    redraw(shape, out, |line, _, out| {
        line.vertices().for_each(|vertex| out.push(change(vertex)));
        true
    });
}

/// Rounds to `origin` plus multiples of `size`, along each axis whose size is above zero.
pub(crate) fn snap_to_grid(shape: Shape, origin: [f64; 2], size: [f64; 2], out: &mut Geometry) {
    let snap = |n: f64, axis: usize| match size[axis] > 0.0 {
        true => ((n - origin[axis]) / size[axis]).round_ties_even() * size[axis] + origin[axis],
        false => n,
    };
    reduce(shape, out, |line, role, out| {
        let (start, mut last) = (out.xy.len(), None);
        for Vertex { xy, zm } in line.vertices() {
            let snapped = Vertex {
                xy: [snap(xy[0], 0), snap(xy[1], 1)],
                zm,
            };
            if last.replace(snapped) != Some(snapped) {
                out.push(snapped);
            }
        }
        out.xy.len() - start >= role.fewest()
    });
}

/// A polygon's rings, or the points where an odd number of lines end.
pub(crate) fn boundary(shape: Shape, out: &mut Geometry) {
    out.reset(shape.dims());
    let rings = shape.parts_of(Kind::Polygon).flat_map(Shape::members);
    let mut ends: Vec<Vertex> = Vec::new();
    for line in shape.parts_of(Kind::LineString) {
        ends.extend([line.vertex(0), line.vertex(line.xy().len() - 1)]);
    }
    let mut order: Vec<usize> = (0..ends.len()).collect();
    order.sort_by(|&a, &b| by_position(&ends[a].xy, &ends[b].xy));
    let odd = order
        .chunk_by(|&a, &b| ends[a].xy == ends[b].xy)
        .filter(|same| same.len() % 2 == 1);
    let mut odd: Vec<usize> = odd.map(|same| same[0]).collect();
    odd.sort_unstable();

    let kind = match (shape.kind(), rings.clone().count(), odd.len()) {
        (Kind::Point | Kind::MultiPoint, ..) => shape.kind(),
        (Kind::MultiPolygon, 0, _) => Kind::GeometryCollection,
        (_, 1, 0) => return rings.for_each(|ring| out.append(ring)),
        (Kind::LineString | Kind::MultiLineString, ..) | (_, 0, 1..) => Kind::MultiPoint,
        (Kind::Polygon | Kind::MultiPolygon, ..) | (_, 1.., 0) => Kind::MultiLineString,
        _ => Kind::GeometryCollection,
    };
    let open = out.open(kind);
    odd.into_iter()
        .for_each(|end| out.add(Kind::Point, [ends[end]]));
    rings.for_each(|ring| out.append(ring));
    out.close(open);
}
