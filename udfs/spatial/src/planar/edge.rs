//! A straight edge, and where points and other edges lie from it.

use crate::geometry::Coord;
use crate::index::{Rect, squared_distance};

/// Where a point is, in the order of the rows of a DE-9IM matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Interior,
    Boundary,
    Exterior,
}

/// 1 if `point` is left of the line from `a` through `b`, -1 if it is right, and 0 if it is on it.
#[inline]
pub(super) fn side(a: Coord, b: Coord, point: Coord) -> i8 {
    let coord = |[x, y]: Coord| robust::Coord { x, y };
    let area = robust::orient2d(coord(a), coord(b), coord(point));
    i8::from(area > 0.0) - i8::from(area < 0.0)
}

/// From left to right, then upwards.
pub(super) fn by_position(a: &Coord, b: &Coord) -> std::cmp::Ordering {
    // Adding zero makes -0 equal to 0.
    let order = |axis: usize| (a[axis] + 0.0).total_cmp(&(b[axis] + 0.0));
    order(0).then_with(|| order(1))
}

/// An edge whose ends are equal is a point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Edge {
    pub from: Coord,
    pub to: Coord,
}

impl Edge {
    #[inline]
    pub fn new(from: Coord, to: Coord) -> Self {
        Self { from, to }
    }

    /// The edges between a line's vertices, those of no length included.
    #[inline]
    pub fn along(line: &[Coord]) -> impl Iterator<Item = Self> + Clone {
        line.windows(2).map(|pair| Self::new(pair[0], pair[1]))
    }

    #[inline]
    pub fn bounds(&self) -> Rect {
        Rect::between(self.from, self.to)
    }

    #[inline]
    pub fn length(&self) -> f64 {
        squared_distance(self.from, self.to).sqrt()
    }

    #[inline]
    pub fn vector(&self) -> Coord {
        [self.to[0] - self.from[0], self.to[1] - self.from[1]]
    }

    #[inline]
    pub fn side_of(&self, point: Coord) -> i8 {
        side(self.from, self.to, point)
    }

    #[inline]
    pub fn holds(&self, point: Coord) -> bool {
        self.bounds().meets(&Rect::at(point)) && self.side_of(point) == 0
    }

    pub fn is_in_line_with(&self, other: &Self) -> bool {
        self.side_of(other.from) == 0 && self.side_of(other.to) == 0
    }

    /// Whether two edges that are in line point the same way.
    pub fn runs_with(&self, other: &Self) -> bool {
        (self.from < self.to) == (other.from < other.to)
    }

    /// Whether they meet at one point, which is an end of neither.
    #[inline]
    pub fn crosses(&self, other: &Self) -> bool {
        self.side_of(other.from) * self.side_of(other.to) < 0
            && other.side_of(self.from) * other.side_of(self.to) < 0
    }

    /// Whether they share a point, given that their boxes do.
    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        self.side_of(other.from) * self.side_of(other.to) <= 0
            && other.side_of(self.from) * other.side_of(self.to) <= 0
    }

    /// About where two edges that cross do so. It is the same whichever comes first, and whichever way they run.
    pub fn crossing(&self, other: &Self) -> Coord {
        let mut ends = [self, other].map(|e| {
            if e.from < e.to {
                [e.from, e.to]
            } else {
                [e.to, e.from]
            }
        });
        if ends[1] < ends[0] {
            ends.reverse();
        }
        let [first, second] = ends.map(|[from, to]| Self::new(from, to));
        let cross = |a: Coord, b: Coord| a[0] * b[1] - a[1] * b[0];
        let reach = cross(Self::new(first.from, second.from).vector(), second.vector());
        let whole = cross(first.vector(), second.vector());
        let window = self.bounds().intersection(&other.bounds());
        [0, 1].map(|axis| {
            let found = first.from[axis] + first.vector()[axis] * reach / whole;
            found.max(window.min[axis]).min(window.max[axis])
        })
    }

    /// How far along the edge, from 0 to 1, it comes closest to `point`.
    #[inline]
    pub fn fraction_nearest(&self, point: Coord) -> f64 {
        let ([x, y], [px, py]) = (self.vector(), Self::new(self.from, point).vector());
        let fraction = (px * x + py * y) / (x * x + y * y);
        if fraction > 0.0 {
            fraction.min(1.0)
        } else {
            0.0
        }
    }

    #[inline]
    pub fn nearest(&self, point: Coord) -> Coord {
        match self.fraction_nearest(point) {
            1.0 => self.to,
            fraction => [0, 1].map(|axis| self.from[axis] + self.vector()[axis] * fraction),
        }
    }
}

/// Counts how often rings wind around a point, from the edges that a ray to its right meets.
pub(crate) struct Winding {
    point: Coord,
    turns: i32,
    on_edge: bool,
}

impl Winding {
    #[inline]
    pub fn around(point: Coord) -> Self {
        Self {
            point,
            turns: 0,
            on_edge: false,
        }
    }

    /// Where a point is, from all the edges of some rings, or all that reach its height.
    #[inline]
    pub fn locate(edges: impl Iterator<Item = Edge>, point: Coord) -> Location {
        let mut winding = Self::around(point);
        edges.for_each(|edge| winding.add(&edge));
        winding.location()
    }

    /// Holds every edge that can count.
    pub fn ray(&self) -> Rect {
        Rect {
            min: self.point,
            max: [f64::INFINITY, self.point[1]],
        }
    }

    #[inline]
    pub fn add(&mut self, edge: &Edge) {
        let ([x, y], Edge { from, to }) = (self.point, *edge);
        let misses =
            (from[1] < y) & (to[1] < y) | (from[1] > y) & (to[1] > y) | (from[0] < x) & (to[0] < x);
        if misses {
            return;
        }
        let rise = i32::from(to[1] > y) - i32::from(from[1] > y);
        if from[0] > x && to[0] > x {
            self.turns += rise;
            return;
        }
        let side = i32::from(edge.side_of(self.point));
        self.on_edge |= side == 0;
        self.turns += if side == rise { rise } else { 0 };
    }

    #[inline]
    pub fn location(&self) -> Location {
        match (self.on_edge, self.turns) {
            (true, _) => Location::Boundary,
            (false, 0) => Location::Exterior,
            (false, _) => Location::Interior,
        }
    }
}
