//! The least distance between geometries.

use super::{Edge, Location, Prepared};
use crate::geometry::Coord;
use crate::index::{Rect, squared_distance};

/// The closest pair of points found so far, one of each geometry.
struct Closest {
    squared: f64,
    points: Option<[Coord; 2]>,
}

impl Closest {
    fn offer(&mut self, a: Coord, b: Coord) {
        let squared = squared_distance(a, b);
        if squared < self.squared || self.points.is_none() && self.squared == f64::INFINITY {
            *self = Self {
                squared,
                points: Some([a, b]),
            };
        }
    }

    /// Edges that do not meet are closest at an end of one of them.
    fn offer_edges(&mut self, a: &Edge, b: &Edge) {
        for end in [a.from, a.to] {
            self.offer(end, b.nearest(end));
        }
        for end in [b.from, b.to] {
            self.offer(a.nearest(end), end);
        }
    }
}

/// A squared limit that lets through everything at most `distance` away, however it is rounded.
fn squared_limit(distance: f64) -> f64 {
    (distance * distance * (1.0 + 1e-12)).next_up()
}

/// The point of each that is closest to the other. `None` if one is empty, or they are well over `limit` apart.
pub(crate) fn closest_points(a: &Prepared, b: &Prepared, limit: f64) -> Option<[Coord; 2]> {
    if let Some(point) = a.shared_point(b) {
        return Some([point; 2]);
    }
    let swap = a.edges.len() > b.edges.len();
    let (few, many) = if swap { (b, a) } else { (a, b) };
    let mut closest = Closest {
        squared: squared_limit(limit),
        points: None,
    };
    few.tree.nearest(&many.bounds, closest.squared, |one, _| {
        let one = &few.edges[one];
        many.tree
            .nearest(&one.bounds(), closest.squared, |another, _| {
                closest.offer_edges(one, &many.edges[another]);
                closest.squared
            });
        closest.squared
    });
    closest
        .points
        .map(|[few, many]| if swap { [many, few] } else { [few, many] })
}

/// As [`closest_points`], but their distance.
pub(crate) fn between(a: &Prepared, b: &Prepared, limit: f64) -> Option<f64> {
    closest_points(a, b, limit).map(|[a, b]| Edge::new(a, b).length())
}

/// As [`between`], without preparing the point.
#[inline]
pub(crate) fn to_point(geometry: &Prepared, point: Coord, limit: f64) -> Option<f64> {
    if geometry.locate(point) != Location::Exterior {
        return Some(0.0);
    }
    let mut closest = Closest {
        squared: squared_limit(limit),
        points: None,
    };
    geometry
        .tree
        .nearest(&Rect::at(point), closest.squared, |edge, _| {
            closest.offer(geometry.edges[edge].nearest(point), point);
            closest.squared
        });
    closest.points.map(|_| closest.squared.sqrt())
}
