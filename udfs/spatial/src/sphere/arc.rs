//! The shorter arc of a great circle between two points.

use super::Vector;
use crate::index::Bounds;

/// An arc whose ends are equal is a point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arc {
    pub from: Vector,
    pub to: Vector,
}

impl Arc {
    /// Perpendicular to its plane. From the sum and the difference, which keeps a short arc's digits.
    #[inline]
    pub fn normal(&self) -> Vector {
        (self.from + self.to).cross(self.to - self.from).unit()
    }

    /// The box of the chord, grown by how far the arc bulges from it.
    pub fn bounds(&self) -> Bounds<3> {
        let bulge = 1.0 - (self.from + self.to).length() / 2.0;
        let margin = if self.from == self.to {
            0.0
        } else {
            bulge.max(0.0) + 1e-15
        };
        Bounds::between(self.from.0, self.to.0).grown(margin)
    }

    /// Whether the point of its circle that is nearest to `point` lies between its ends.
    #[inline]
    fn faces(&self, point: Vector, normal: Vector) -> bool {
        (point - self.from).dot(normal.cross(self.from)) > 0.0
            && (point - self.to).dot(normal.cross(self.to)) < 0.0
    }

    pub fn nearest(&self, point: Vector) -> Vector {
        let normal = self.normal();
        let foot = point - normal * (point - self.from).dot(normal);
        match self.faces(point, normal) && foot.length() > 0.0 {
            true => foot.unit(),
            false if (point - self.from).length() <= (point - self.to).length() => self.from,
            false => self.to,
        }
    }

    /// Where its chord passes through the plane with this normal, if its ends lie over `margin` to either side.
    pub fn through_plane(&self, normal: Vector, margin: f64) -> Option<Vector> {
        let (start, end) = (self.from.dot(normal), self.to.dot(normal));
        let passes = (start > 0.0) != (end > 0.0) && start.abs().min(end.abs()) >= margin;
        passes.then(|| self.from * end.abs() + self.to * start.abs())
    }

    /// Where the arcs cross, if the ends of each lie over `margin` from the other's circle.
    pub fn crossing(&self, other: &Self, margin: f64) -> Option<Vector> {
        let here = self.through_plane(other.normal(), margin)?.unit();
        let there = other.through_plane(self.normal(), margin)?;
        // Arcs of one circle pass through each other's planes by rounding alone.
        let is_on_both = here.dot(there) > 0.0 && (other.nearest(here) - here).length() < 1e-9;
        is_on_both.then_some(here)
    }
}
