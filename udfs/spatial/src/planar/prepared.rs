//! A geometry as indexed edges, which is what predicates, distances and overlays work on.

use super::edge::by_position;
use super::measure::signed_area;
use super::{Edge, Location, Winding, areas};
use crate::geometry::{Coord, Kind, Shape};
use crate::index::{BoxTree, Rect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// With the interior on its left.
    Ring,
    Line,
    Point,
}

#[derive(Debug, Default)]
pub(crate) struct Prepared {
    /// Of rings, then of lines, then one of no length for each point.
    pub(super) edges: Vec<Edge>,
    pub(super) ring_edges: usize,
    ring_and_line_edges: usize,
    pub(super) tree: BoxTree<2>,
    /// Every point, both ends of every line, and one vertex of every ring.
    pub(super) anchors: Vec<Coord>,
    /// Where lines end, in order of position.
    line_ends: Vec<Coord>,
    pub(super) bounds: Rect,
}

/// Adds the edges of a polygon, each with the interior on its left.
pub(crate) fn add_ring_edges(polygon: Shape, edges: &mut Vec<Edge>) {
    for (place, ring) in polygon.members().enumerate() {
        let start = edges.len();
        edges.extend(Edge::along(ring.xy()).filter(|edge| edge.from != edge.to));
        if (signed_area(ring.xy()) < 0.0) == (place == 0) {
            edges[start..].reverse();
            edges[start..]
                .iter_mut()
                .for_each(|edge| *edge = Edge::new(edge.to, edge.from));
        }
    }
}

impl Prepared {
    pub fn new(shape: Shape) -> Self {
        let mut prepared = Self::default();
        prepared.add(shape);
        prepared
    }

    fn add(&mut self, shape: Shape) {
        self.edges.reserve(shape.xy().len());
        let is_spot = |part: &Shape| part.is_spot();
        let polygons = shape.parts_of(Kind::Polygon).filter(|part| !is_spot(part));
        // Unlike a multipolygon's, a collection's polygons may overlap or share edges.
        if shape.kind() == Kind::GeometryCollection && polygons.clone().nth(1).is_some() {
            areas::dissolve(polygons)
                .shape()
                .parts()
                .for_each(|part| self.add_polygon(part));
        } else {
            polygons.for_each(|part| self.add_polygon(part));
        }
        self.ring_edges = self.edges.len();

        for line in shape
            .parts_of(Kind::LineString)
            .filter(|part| !is_spot(part))
        {
            self.edges
                .extend(Edge::along(line.xy()).filter(|edge| edge.from != edge.to));
            self.line_ends
                .extend([line.xy()[0], line.xy()[line.xy().len() - 1]]);
        }
        self.ring_and_line_edges = self.edges.len();
        self.anchors.extend(&self.line_ends);
        self.line_ends.sort_unstable_by(by_position);

        for point in shape.parts().filter(is_spot).map(|part| part.xy()[0]) {
            self.edges.push(Edge::new(point, point));
            self.anchors.push(point);
        }
        let boxes = self.edges.iter().map(Edge::bounds);
        // Many short parts are in no useful order.
        if self.anchors.len() > 64 && self.anchors.len() * 16 > self.edges.len() {
            self.tree = BoxTree::sorting(&boxes.collect::<Vec<_>>());
        } else {
            self.tree.fill_in_order(boxes);
        }
        self.bounds = self.tree.bounds();
    }

    fn add_polygon(&mut self, polygon: Shape) {
        add_ring_edges(polygon, &mut self.edges);
        self.anchors
            .extend(polygon.members().filter_map(|ring| ring.xy().first()));
    }

    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// The greatest among its parts that are not empty, or -1.
    pub fn dimension(&self) -> i8 {
        let counts = [self.edges.len(), self.ring_and_line_edges, self.ring_edges];
        counts.iter().filter(|&&count| count > 0).count() as i8 - 1
    }

    #[inline]
    pub(super) fn role(&self, edge: usize) -> Role {
        match edge {
            _ if edge < self.ring_edges => Role::Ring,
            _ if edge < self.ring_and_line_edges => Role::Line,
            _ => Role::Point,
        }
    }

    /// A point on a line is on its boundary if an odd number of lines end there.
    pub(super) fn location_on_line(&self, point: Coord) -> Location {
        let first = self
            .line_ends
            .partition_point(|end| by_position(end, &point).is_lt());
        match self.line_ends[first..]
            .iter()
            .take_while(|&&end| end == point)
            .count()
            % 2
        {
            0 => Location::Interior,
            _ => Location::Boundary,
        }
    }

    /// Where a point is, from the polygons alone.
    #[inline]
    pub(super) fn locate_in_area(&self, point: Coord) -> Location {
        let mut winding = Winding::around(point);
        if self.ring_edges > 0 && self.bounds.meets(&Rect::at(point)) {
            self.tree.search(&winding.ray(), |edge| {
                if edge < self.ring_edges {
                    winding.add(&self.edges[edge]);
                }
            });
        }
        winding.location()
    }

    #[inline]
    pub fn locate(&self, point: Coord) -> Location {
        let in_area = self.locate_in_area(point);
        let is_on = |edge: usize| self.edges[edge].holds(point);
        match in_area {
            Location::Exterior
                if self.edges.len() > self.ring_edges && self.tree.any(&Rect::at(point), is_on) =>
            {
                self.location_on_line(point)
            }
            _ => in_area,
        }
    }

    /// The first pair of edges, one of each, whose boxes meet and that passes `test`.
    pub(super) fn find_pair(
        &self,
        other: &Self,
        mut test: impl FnMut(usize, usize) -> bool,
    ) -> Option<(usize, usize)> {
        let swap = self.edges.len() > other.edges.len();
        let (few, many) = if swap { (other, self) } else { (self, other) };
        let mut pair = (0, 0);
        let found = few.tree.any(&many.bounds, |one| {
            many.tree.any(&few.edges[one].bounds(), |another| {
                pair = if swap { (another, one) } else { (one, another) };
                test(pair.0, pair.1)
            })
        });
        found.then_some(pair)
    }

    /// A point that both have, if there is one.
    pub fn shared_point(&self, other: &Self) -> Option<Coord> {
        if !self.bounds.meets(&other.bounds) {
            return None;
        }
        let inside = |part: &Self, area: &Self| {
            let mut anchors = part.anchors.iter().copied();
            anchors.find(|&anchor| area.locate_in_area(anchor) != Location::Exterior)
        };
        inside(other, self)
            .or_else(|| inside(self, other))
            .or_else(|| {
                let (a, b) = self.find_pair(other, |a, b| self.edges[a].meets(&other.edges[b]))?;
                let (a, b) = (self.edges[a], other.edges[b]);
                let mut ends = [a.from, a.to, b.from, b.to].into_iter();
                ends.find(|&end| a.holds(end) && b.holds(end))
                    .or_else(|| Some(a.crossing(&b)))
            })
    }
}
