//! The commonest questions, answered without preparing a geometry that is one short line or ring. For
//! those, looking at every edge is quicker than making or even reading a tree.

use super::{Edge, Location, Prepared, Winding, distance};
use crate::geometry::{Coord, Kind, Shape};
use crate::index::{Rect, squared_distance};

const MOST_PATH_VERTICES: usize = 40;

#[derive(Clone, Copy)]
pub(crate) enum Outline<'a> {
    Path {
        vertices: &'a [Coord],
        is_ring: bool,
    },
    Prepared(&'a Prepared),
}

impl Outline<'_> {
    /// Whether the shape is a ring or a line, if it can be a [`Self::Path`].
    pub fn is_ring(shape: Shape) -> Option<bool> {
        let is_ring = shape.kind() == Kind::Polygon && shape.members().nth(1).is_none();
        let is_path = is_ring || shape.kind() == Kind::LineString;
        (is_path && shape.xy().len() <= MOST_PATH_VERTICES && !shape.is_spot()).then_some(is_ring)
    }

    /// Whether any edge whose box meets `window` passes `test`.
    #[inline]
    fn any_edge(self, window: &Rect, mut test: impl FnMut(&Edge) -> bool) -> bool {
        match self {
            Self::Path { vertices, .. } => {
                Edge::along(vertices).any(|edge| edge.bounds().meets(window) && test(&edge))
            }
            Self::Prepared(prepared) => prepared
                .tree
                .any(window, |edge| test(&prepared.edges[edge])),
        }
    }

    #[inline]
    fn locate_in_area(self, point: Coord) -> Location {
        match self {
            Self::Path { is_ring: false, .. } => Location::Exterior,
            Self::Path { vertices, .. } => Winding::locate(Edge::along(vertices), point),
            Self::Prepared(prepared) => prepared.locate_in_area(point),
        }
    }

    #[inline]
    pub fn locate(self, point: Coord) -> Location {
        match self {
            Self::Prepared(prepared) => prepared.locate(point),
            Self::Path { is_ring: true, .. } => self.locate_in_area(point),
            Self::Path { .. } if !self.any_edge(&Rect::at(point), |edge| edge.holds(point)) => {
                Location::Exterior
            }
            Self::Path { vertices, .. }
                if (vertices[0] == point) != (vertices[vertices.len() - 1] == point) =>
            {
                Location::Boundary
            }
            Self::Path { .. } => Location::Interior,
        }
    }

    /// Where a whole box is, unless an edge passes through it.
    pub fn locate_box(self, window: &Rect) -> Option<Location> {
        let passes = |edge: &Edge| {
            window
                .corners()
                .iter()
                .map(|&corner| edge.side_of(corner))
                .sum::<i8>()
                .abs()
                < 4
        };
        (!self.any_edge(window, passes)).then(|| self.locate_in_area(window.min))
    }

    /// `window` is where their boxes overlap.
    pub fn intersects(self, other: Self, window: &Rect) -> bool {
        let (path, vertices, other) = match (self, other) {
            (Self::Prepared(a), Self::Prepared(b)) => return a.shared_point(b).is_some(),
            (path @ Self::Path { vertices, .. }, other)
            | (other, path @ Self::Path { vertices, .. }) => (path, vertices, other),
        };
        let anchors = match other {
            Self::Path { vertices, .. } => &vertices[..1],
            Self::Prepared(prepared) => &prepared.anchors,
        };
        let is_in = |area: Self, point: Coord| {
            window.meets(&Rect::at(point)) && area.locate_in_area(point) != Location::Exterior
        };
        is_in(other, vertices[0])
            || anchors.iter().any(|&anchor| is_in(path, anchor))
            || other.any_edge(window, |edge| {
                path.any_edge(&edge.bounds(), |own| own.meets(edge))
            })
    }

    /// `None` if it is empty, and perhaps if the point is more than `limit` away.
    #[inline]
    pub fn distance_to(self, point: Coord, bounds: &Rect, limit: f64) -> Option<f64> {
        match self {
            Self::Prepared(prepared) => distance::to_point(prepared, point, limit),
            _ if bounds.meets(&Rect::at(point)) && self.locate(point) != Location::Exterior => {
                Some(0.0)
            }
            Self::Path { vertices, .. } => {
                let gaps =
                    Edge::along(vertices).map(|edge| squared_distance(edge.nearest(point), point));
                Some(
                    gaps.fold(
                        f64::INFINITY,
                        |least, gap| if gap < least { gap } else { least },
                    )
                    .sqrt(),
                )
            }
        }
    }
}
