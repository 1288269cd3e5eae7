//! A geography as indexed arcs.

use super::Vector;
use super::arc::Arc;
use super::earth::RADIUS;
use crate::geometry::{Coord, Kind, Shape};
use crate::index::{Bounds, BoxTree};
use crate::planar::measure::signed_rings;

/// The metres within which geographies meet, as in PostGIS.
pub(crate) const TOLERANCE: f64 = 1e-5;
const TOLERANT_CHORD: f64 = TOLERANCE / RADIUS;

#[derive(Debug, Default)]
pub(crate) struct Prepared {
    /// Of rings, then of lines, then one of no length for each point.
    arcs: Vec<Arc>,
    /// For each polygon, where its arcs end, and a point that is outside it.
    polygons: Vec<(usize, Vector)>,
    /// Of the polygons, their insides included.
    polygon_boxes: BoxTree<3>,
    tree: BoxTree<3>,
    /// A vertex of every point, line and ring.
    anchors: Vec<Vector>,
    bounds: Bounds<3>,
}

impl Prepared {
    pub fn new(shape: Shape) -> Self {
        let mut prepared = Self::default();
        prepared.add(shape);
        prepared
    }

    fn add(&mut self, shape: Shape) {
        for polygon in shape.parts_of(Kind::Polygon) {
            let start = self.arcs.len();
            signed_rings(polygon).for_each(|(_, ring)| self.add_line(ring));
            // A polygon is the side of its outline that the outline is centred on, whichever way that runs.
            let weighted = self.arcs[start..]
                .iter()
                .map(|arc| (arc.from + arc.to) * (arc.to - arc.from).length());
            let centre = weighted
                .fold(Vector::default(), |sum, arc| sum + arc)
                .unit();
            // Nudged, so that the way there from a round number of degrees follows no edge.
            let outside = (Vector([3.1e-4, 4.7e-4, -5.9e-4]) - centre).unit();
            self.polygons.push((self.arcs.len(), outside));
        }
        let others = shape.parts().filter(|part| part.kind() != Kind::Polygon);
        others.for_each(|part| self.add_line(part.xy()));
        self.tree.fill_in_order(self.arcs.iter().map(Arc::bounds));

        // An inside reaches farther than its outline only where it holds the end of an axis.
        let ends = (0..6).map(|end| {
            Vector(std::array::from_fn(|axis| {
                f64::from(axis == end / 2) * [1.0, -1.0][end % 2]
            }))
        });
        let boxes = (0..self.polygons.len()).map(|polygon| {
            let outline = Bounds::of_all(self.arcs[self.arcs_of(polygon)].iter().map(Arc::bounds));
            let is_across = |end: &Vector| {
                (0..3).all(|i| end.0[i] != 0.0 || outline.min[i] <= 0.0 && outline.max[i] >= 0.0)
            };
            let held = ends
                .clone()
                .filter(is_across)
                .filter(|&end| self.polygon_holds(polygon, end));
            held.fold(outline, |all, end| all.union(&Bounds::at(end.0)))
        });
        let boxes: Vec<_> = boxes.collect();
        self.polygon_boxes.fill_in_order(boxes.into_iter());
        self.bounds = self.tree.bounds().union(&self.polygon_boxes.bounds());
    }

    fn add_line(&mut self, line: &[Coord]) {
        let mut vertices = line.iter().copied().map(Vector::at);
        let Some(mut from) = vertices.next() else {
            return;
        };
        self.anchors.push(from);
        self.arcs
            .extend((line.len() == 1).then_some(Arc { from, to: from }));
        self.arcs.extend(vertices.map(|to| Arc {
            from: std::mem::replace(&mut from, to),
            to,
        }));
    }

    pub fn bounds(&self) -> Bounds<3> {
        self.bounds
    }

    fn arcs_of(&self, polygon: usize) -> std::ops::Range<usize> {
        polygon
            .checked_sub(1)
            .map_or(0, |before| self.polygons[before].0)..self.polygons[polygon].0
    }

    /// Counts the arcs that are crossed on the way to the outside.
    fn polygon_holds(&self, polygon: usize, point: Vector) -> bool {
        let (own, way) = (
            self.arcs_of(polygon),
            Arc {
                from: point,
                to: self.polygons[polygon].1,
            },
        );
        let normal = way.normal();
        let straddles = |bounds: &Bounds<3>| {
            let reach: f64 = (0..3)
                .map(|axis| normal.0[axis].abs() * bounds.width(axis) / 2.0)
                .sum();
            Vector(bounds.centre()).dot(normal).abs() <= reach + 1e-15
        };
        let mut is_inside = false;
        self.tree.visit(straddles, |place| {
            let crossing = own
                .contains(&place)
                .then(|| self.arcs[place].through_plane(normal, 0.0));
            is_inside ^= crossing.flatten().is_some_and(|crossing| {
                crossing.dot(normal.cross(way.from)) > 0.0
                    && crossing.dot(normal.cross(way.to)) < 0.0
            });
        });
        is_inside
    }

    fn area_holds(&self, point: Vector) -> bool {
        self.polygon_boxes.any(&Bounds::at(point.0), |polygon| {
            self.polygon_holds(polygon, point)
        })
    }

    /// The point of each that is closest to the other. `None` if one is empty, or if the chord between
    /// them is over `limit`.
    pub fn closest_points(&self, other: &Self, limit: f64) -> Option<[Vector; 2]> {
        let inside = |part: &Self, area: &Self| {
            part.anchors
                .iter()
                .copied()
                .find(|&anchor| area.area_holds(anchor))
        };
        if let Some(point) = inside(other, self).or_else(|| inside(self, other)) {
            return Some([point; 2]);
        }
        let (few, many) = if self.arcs.len() > other.arcs.len() {
            (other, self)
        } else {
            (self, other)
        };
        let (mut squared, mut closest) = ((limit * limit).next_up(), None);
        few.tree.nearest(&many.bounds, squared, |one, _| {
            let one = few.arcs[one];
            many.tree.nearest(&one.bounds(), squared, |another, _| {
                let another = many.arcs[another];
                let crossing = one.crossing(&another, 0.0).map(|point| [point; 2]);
                let from_ends = [one.from, one.to].map(|end| [end, another.nearest(end)]);
                let to_ends = [another.from, another.to].map(|end| [one.nearest(end), end]);
                for [a, b] in crossing.into_iter().chain(from_ends).chain(to_ends) {
                    if (a - b).dot(a - b) < squared {
                        (squared, closest) = ((a - b).dot(a - b), Some([a, b]));
                    }
                }
                squared
            });
            squared
        });
        closest
    }

    fn edge_holds(&self, point: Vector) -> bool {
        let is_near =
            |arc: usize| (self.arcs[arc].nearest(point) - point).length() <= TOLERANT_CHORD;
        self.tree
            .any(&Bounds::at(point.0).grown(TOLERANT_CHORD), is_near)
    }

    /// Whether no point of `other` is outside this geography.
    pub fn covers(&self, other: &Self) -> bool {
        let holds = |point: Vector| self.area_holds(point) || self.edge_holds(point);
        let ring_arcs = self.polygons.last().map_or(0, |polygon| polygon.0);
        let is_covered = |arc: &Arc| {
            // Between two points where it meets an edge, an arc is all inside or all outside.
            let (mut stops, mut leaves) = (vec![arc.from, arc.to], false);
            self.tree
                .search(&arc.bounds().grown(TOLERANT_CHORD), |place| {
                    let own = self.arcs[place];
                    leaves |= place < ring_arcs && own.crossing(arc, TOLERANT_CHORD).is_some();
                    stops.extend(
                        [own.from, own.to]
                            .into_iter()
                            .filter(|&end| (arc.nearest(end) - end).length() <= TOLERANT_CHORD),
                    );
                });
            stops.sort_by(|&a, &b| (a - arc.from).length().total_cmp(&(b - arc.from).length()));
            !leaves
                && holds(arc.from)
                && holds(arc.to)
                && stops
                    .windows(2)
                    .all(|pair| holds((pair[0] + pair[1]).unit()))
        };
        let has_gap_in = |arc: &Arc| {
            let middle = (arc.from + arc.to).unit();
            other.area_holds(middle) && !other.edge_holds(middle)
        };
        !other.arcs.is_empty()
            && (other.polygons.is_empty()
                || !self.polygons.is_empty() && !self.arcs[..ring_arcs].iter().any(has_gap_in))
            && other.arcs.iter().all(is_covered)
    }
}
