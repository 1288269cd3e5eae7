//! Whether a geometry is valid by the OGC's rules, with PostGIS's words for why not, and its repair.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use itertools::Itertools;

use super::measure::{signed_area, signed_rings};
use super::overlay::{simplest, unary_union};
use super::prepared::Role;
use super::star::Star;
use super::{Edge, Location, Winding, areas};
use crate::geometry::{Coord, Geometry, Kind, Shape};
use crate::index::BoxTree;

/// What is wrong, and where.
pub(crate) struct Flaw(&'static str, Coord);

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(what, position) = self;
        let rounded = |n: f64| format!("{n:.14e}").parse().unwrap_or(n);
        write!(
            f,
            "{what}[{} {}]",
            rounded(position[0]),
            rounded(position[1])
        )
    }
}

const SELF_INTERSECTION: &str = "Self-intersection";

pub(crate) fn check(shape: Shape) -> Result<(), Flaw> {
    let needs = |fewest: usize, line: &[Coord]| match line.iter().dedup().take(fewest).count() {
        count if count == 0 || count == fewest => Ok(()),
        _ => Err(Flaw("Too few points in geometry component", line[0])),
    };
    match shape.kind() {
        Kind::GeometryCollection => shape.members().try_for_each(check),
        Kind::Point | Kind::MultiPoint => Ok(()),
        Kind::LineString | Kind::MultiLineString => {
            shape.parts().try_for_each(|line| needs(2, line.xy()))
        }
        Kind::Polygon | Kind::MultiPolygon => {
            signed_rings(shape).try_for_each(|(_, ring)| needs(4, ring))?;
            Rings::new(shape).check()
        }
    }
}

struct Ring {
    edges: Range<usize>,
    /// The place of its polygon's outer ring.
    shell: usize,
    is_clockwise: bool,
}

struct Rings {
    rings: Vec<Ring>,
    /// Each with its ring's place.
    edges: Vec<(Edge, usize)>,
    tree: BoxTree<2>,
}

impl Rings {
    fn new(shape: Shape) -> Self {
        let (mut rings, mut edges, mut shell) = (Vec::new(), Vec::new(), 0);
        for (sign, ring) in signed_rings(shape).filter(|(_, ring)| !ring.is_empty()) {
            let (start, place) = (edges.len(), rings.len());
            shell = if sign > 0.0 { place } else { shell };
            edges.extend(
                Edge::along(ring)
                    .filter(|edge| edge.from != edge.to)
                    .map(|edge| (edge, place)),
            );
            rings.push(Ring {
                edges: start..edges.len(),
                shell,
                is_clockwise: signed_area(ring) < 0.0,
            });
        }
        let mut tree = BoxTree::default();
        tree.fill_in_order(edges.iter().map(|(edge, _)| edge.bounds()));
        Self { rings, edges, tree }
    }

    fn check(&self) -> Result<(), Flaw> {
        let mut touches = Vec::new();
        for (place, (edge, _)) in self.edges.iter().enumerate() {
            let mut outcome = Ok(());
            self.tree.any(&edge.bounds(), |other| {
                if other > place {
                    outcome = self.check_pair(place, other, &mut touches);
                }
                outcome.is_err()
            });
            outcome?;
        }
        if self.rings.len() > 1 {
            (0..self.rings.len()).try_for_each(|ring| self.check_nesting(ring))?;
        }
        check_connected(self.rings.len(), &touches)
    }

    /// The edge after this one in its ring.
    fn next(&self, edge: usize) -> usize {
        let all = &self.rings[self.edges[edge].1].edges;
        if edge + 1 == all.end {
            all.start
        } else {
            edge + 1
        }
    }

    /// A ring at a point on one of its edges, as if it were the outer ring of a polygon.
    fn star(&self, edge: usize, point: Coord) -> Star {
        let (found, ring) = self.edges[edge];
        let Ring {
            edges,
            is_clockwise,
            ..
        } = &self.rings[ring];
        let neighbour = match point {
            _ if point == found.to => Some(self.next(edge)),
            _ if point == found.from => Some(if edge == edges.start {
                edges.end - 1
            } else {
                edge - 1
            }),
            _ => None,
        };
        let mut star = Star::empty(point);
        for place in neighbour.into_iter().chain([edge]) {
            let Edge { from, to } = self.edges[place].0;
            star.add(
                if *is_clockwise {
                    Edge::new(to, from)
                } else {
                    Edge::new(from, to)
                },
                Role::Ring,
                place,
            );
        }
        star
    }

    fn check_pair(
        &self,
        first: usize,
        second: usize,
        touches: &mut Vec<Touch>,
    ) -> Result<(), Flaw> {
        let ((a, ring), (b, other_ring)) = (self.edges[first], self.edges[second]);
        let are_adjacent = self.next(first) == second || self.next(second) == first;
        if are_adjacent && !a.is_in_line_with(&b) || !a.meets(&b) {
            return Ok(());
        }
        let mut shared = [b.from, b.to, a.from, a.to]
            .into_iter()
            .filter(|&end| a.holds(end) && b.holds(end));
        let Some(point) = shared.next() else {
            return Err(Flaw(SELF_INTERSECTION, a.crossing(&b)));
        };
        if shared.any(|end| end != point) {
            return Err(Flaw(SELF_INTERSECTION, point));
        } else if are_adjacent {
            return Ok(());
        } else if ring == other_ring {
            return Err(Flaw("Ring Self-intersection", point));
        }
        let (one, other) = (self.star(first, point), self.star(second, point));
        if !other
            .rays
            .iter()
            .map(|ray| one.along(ray.to).location())
            .all_equal()
        {
            return Err(Flaw(SELF_INTERSECTION, point));
        }
        let shell = self.rings[ring].shell;
        if shell == self.rings[other_ring].shell {
            touches.extend([ring, other_ring].map(|ring| Touch { shell, ring, point }));
        }
        Ok(())
    }

    /// No rings cross, so one edge tells which others a ring is inside.
    fn check_nesting(&self, ring: usize) -> Result<(), Flaw> {
        let Edge { from: point, to } = self.edges[self.rings[ring].edges.start].0;
        let mut seen: HashMap<usize, (Winding, Option<usize>)> = HashMap::new();
        self.tree.search(&Winding::around(point).ray(), |place| {
            let (edge, other) = self.edges[place];
            let (winding, touched) = seen.entry(other).or_insert((Winding::around(point), None));
            winding.add(&edge);
            *touched = touched.or(edge.holds(point).then_some(place));
        });
        seen.retain(|&other, (winding, touched)| {
            let location = touched.map_or(winding.location(), |edge| {
                self.star(edge, point).along(to).location()
            });
            other != ring && location == Location::Interior
        });
        let shell = self.rings[ring].shell;
        let around = |shell: usize| {
            seen.keys()
                .filter(move |&&other| self.rings[other].shell == shell)
                .count()
        };
        let is_in_polygon = |&other: &usize| self.rings[other].shell == other && around(other) == 1;
        match ring == shell {
            true if seen.keys().any(is_in_polygon) => Err(Flaw("Nested shells", point)),
            false if !seen.contains_key(&shell) => Err(Flaw("Hole lies outside shell", point)),
            false if around(shell) > 1 => Err(Flaw("Holes are nested", point)),
            _ => Ok(()),
        }
    }
}

/// A ring passes a point that another ring of its polygon passes too.
struct Touch {
    shell: usize,
    ring: usize,
    point: Coord,
}

/// Rings that touch each other in a cycle cut the interior in two.
fn check_connected(rings: usize, touches: &[Touch]) -> Result<(), Flaw> {
    let key = |touch: &Touch| (touch.shell, touch.point.map(|n| (n + 0.0).to_bits()));
    let (mut first_at, mut parents) = (HashMap::new(), (0..rings).collect_vec());
    for touch in touches.iter().unique_by(|touch| (key(touch), touch.ring)) {
        let first = *first_at.entry(key(touch)).or_insert(touch.ring);
        let [a, b] = [first, touch.ring].map(|mut ring| {
            while parents[ring] != ring {
                parents[ring] = parents[parents[ring]];
                ring = parents[ring];
            }
            ring
        });
        if first != touch.ring && a == b {
            return Err(Flaw("Interior is disconnected", touch.point));
        }
        parents[a] = b;
    }
    Ok(())
}

/// A valid geometry stays as it is. Polygons become what an odd number of their rings surround; if
/// that is nothing, their lines.
pub(crate) fn repair(shape: Shape, out: &mut Geometry) {
    out.reset(shape.dims());
    add_repaired(shape, out);
}

fn add_repaired(shape: Shape, out: &mut Geometry) {
    let mut repaired = Geometry::default();
    match shape.kind() {
        _ if check(shape).is_ok() => return out.append(shape),
        Kind::GeometryCollection => {
            let open = out.open(shape.kind());
            shape.members().for_each(|member| add_repaired(member, out));
            return out.close(open);
        }
        _ => match areas::even_odd(shape) {
            area if area.shape().is_empty() => {
                let mut lines = Geometry::default();
                let rings = shape.parts_of(Kind::Polygon).flat_map(Shape::members);
                lines.collect(shape.parts_of(Kind::LineString).chain(rings));
                unary_union(lines.shape(), &mut repaired);
            }
            area if shape.kind() == Kind::MultiPolygon => repaired = area,
            area => simplest(area.shape(), 2, &mut repaired),
        },
    }
    out.append(repaired.shape());
}
