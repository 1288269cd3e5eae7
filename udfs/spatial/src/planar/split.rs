//! Cuts lines where they meet another geometry, and keeps some of the pieces.

use super::prepared::Role;
use super::star::{Along, Star};
use super::{Edge, Prepared};
use crate::geometry::{Coord, Geometry, Kind};

/// A point inside an edge, after which the edge may lie differently.
struct Cut {
    point: Coord,
    cause: Cause,
}

enum Cause {
    Vertex,
    /// With the crossing edge's place.
    Crossing(usize),
}

/// Adds to `out`, as lines, the pieces of `subject`'s edges in `role` that pass `keep`. That is told the
/// edge's place, and what `cutter` has along the piece. Lines that merely cross are cut only if they are to
/// be `noded`, since that rounds.
pub(super) fn keep_pieces(
    subject: &Prepared,
    role: Role,
    (cutter, noded): (&Prepared, bool),
    keep: impl Fn(usize, Along) -> bool,
    out: &mut Geometry,
) {
    let (mut line, mut cuts) = (Vec::<Coord>::new(), Vec::new());
    let mut end_line = |line: &mut Vec<Coord>| {
        line.dedup();
        if line.len() > 1 {
            out.add(Kind::LineString, line.iter().copied());
        }
        line.clear();
    };
    // Where the last edge ended, and how it lay, if nothing of the cutter was there.
    let mut clear_end: Option<(Coord, Along)> = None;
    let edges = subject.edges.iter().enumerate();
    for (place, edge) in edges.filter(|(place, _)| subject.role(*place) == role) {
        let touches_end = find_cuts(edge, cutter, &mut cuts);
        cuts.retain(|cut| {
            noded
                || !matches!(cut.cause, Cause::Crossing(other) if cutter.role(other) == Role::Line)
        });
        let mut along = match clear_end {
            Some((end, along)) if end == edge.from => along,
            _ => {
                let star = Star::around(cutter, edge.from);
                let is_junction =
                    star.rays.len() > if std::ptr::eq(subject, cutter) { 2 } else { 0 };
                if is_junction {
                    end_line(&mut line);
                }
                star.along(edge.to)
            }
        };
        if line.last() != Some(&edge.from) {
            end_line(&mut line);
            line.push(edge.from);
        }
        for Cut { point, cause } in &cuts {
            line.extend(keep(place, along).then_some(point));
            end_line(&mut line);
            line.push(*point);
            match *cause {
                Cause::Vertex => along = Star::around(cutter, *point).along(edge.to),
                Cause::Crossing(other) if cutter.role(other) == Role::Ring => {
                    let inside = cutter.edges[other].side_of(edge.to) > 0;
                    (along.area_on_left, along.area_on_right) = (inside, inside);
                }
                Cause::Crossing(_) => {}
            }
        }
        line.extend(keep(place, along).then_some(edge.to));
        clear_end = (!touches_end).then_some((edge.to, along));
    }
    end_line(&mut line);
}

/// Lists an edge's cuts in order, and tells whether the cutter's edges touch its end.
fn find_cuts(edge: &Edge, cutter: &Prepared, cuts: &mut Vec<Cut>) -> bool {
    cuts.clear();
    let (mut touches_end, mut vertices) = (false, Vec::new());
    cutter.tree.search(&edge.bounds(), |place| {
        let other = &cutter.edges[place];
        touches_end |= other.holds(edge.to);
        if edge.crosses(other) {
            cuts.push(Cut {
                point: edge.crossing(other),
                cause: Cause::Crossing(place),
            });
        } else if cutter.role(place) != Role::Point {
            let is_inside = |end: &Coord| *end != edge.from && *end != edge.to && edge.holds(*end);
            vertices.extend([other.from, other.to].into_iter().filter(is_inside));
        }
    });
    // A vertex's star tells of every edge through it.
    cuts.retain(|cut| !matches!(cut.cause, Cause::Crossing(other) if vertices.iter().any(|&v| cutter.edges[other].holds(v))));
    cuts.extend(vertices.into_iter().map(|point| Cut {
        point,
        cause: Cause::Vertex,
    }));
    cuts.sort_by(|a, b| {
        edge.fraction_nearest(a.point)
            .total_cmp(&edge.fraction_nearest(b.point))
    });
    touches_end
}
