//! The points at which the relation between two geometries can change.
//!
//! Between two such points an edge stays inside, outside or on the other geometry, so the stars
//! around them tell everything. No test ever uses a computed coordinate: a point where edges touch is
//! one of their vertices, and one where they cross is looked at on a drawing with the same turns.

use super::star::{Along, Star};
use super::{Edge, Prepared};
use crate::geometry::Coord;
use crate::index::Rect;

pub(super) struct Meeting {
    /// Rounded, if edges cross here.
    pub point: Coord,
    pub stars: [Star; 2],
}

impl Meeting {
    fn at_vertex(both: [&Prepared; 2], point: Coord) -> Self {
        Self {
            point,
            stars: both.map(|geometry| Star::around(geometry, point)),
        }
    }

    /// Draws `first` along the x axis and `second` along the y axis, with whatever is in line with them.
    fn at_crossing(both: [&Prepared; 2], first: Edge, second: Edge) -> Self {
        let (window, point) = (
            first.bounds().intersection(&second.bounds()),
            first.crossing(&second),
        );
        let upwards = f64::from(first.side_of(second.to));
        let mut vertex = None;
        let stars = both.map(|geometry| {
            let mut star = Star::empty([0.0; 2]);
            geometry.tree.search(&window, |place| {
                let edge = geometry.edges[place];
                let is_crossing = |end: &Coord| {
                    window.meets(&Rect::at(*end)) && first.holds(*end) && second.holds(*end)
                };
                vertex = vertex.or([edge.from, edge.to].into_iter().find(is_crossing));
                for (line, across, [x, y]) in
                    [(first, second, [1.0, 0.0]), (second, first, [0.0, upwards])]
                {
                    if edge == line || line.is_in_line_with(&edge) && edge.crosses(&across) {
                        let sign = if edge.runs_with(&line) { 1.0 } else { -1.0 };
                        let drawn = Edge::new([-x * sign, -y * sign], [x * sign, y * sign]);
                        star.add(drawn, geometry.role(place), place);
                    }
                }
            });
            star.settle(geometry, point);
            star
        });
        match vertex {
            Some(vertex) => Self::at_vertex(both, vertex),
            None => Self { point, stars },
        }
    }

    /// For each ray of either geometry, what both have along it.
    pub fn rays(&self) -> impl Iterator<Item = [Along; 2]> {
        let rays = self.stars.iter().flat_map(|star| &star.rays);
        rays.map(|ray| self.stars.each_ref().map(|star| star.along(ray.to)))
    }
}

/// Shows `is_enough` every meeting, some more than once, until it returns true.
pub(super) fn visit(a: &Prepared, b: &Prepared, mut is_enough: impl FnMut(Meeting) -> bool) {
    let both = [a, b];
    let mut anchors = b.anchors.iter().chain(&a.anchors);
    if anchors.any(|&anchor| is_enough(Meeting::at_vertex(both, anchor))) {
        return;
    }
    a.find_pair(b, |first, second| {
        let (first, second) = (a.edges[first], b.edges[second]);
        // An edge's other end is the start of the next edge, or an anchor.
        let starts_on = |edge: Edge, other: Edge| edge.from != other.to && other.holds(edge.from);
        starts_on(first, second) && is_enough(Meeting::at_vertex(both, first.from))
            || first.from != second.from
                && starts_on(second, first)
                && is_enough(Meeting::at_vertex(both, second.from))
            || first.crosses(&second) && is_enough(Meeting::at_crossing(both, first, second))
    });
}
