//! Douglas-Peucker simplification, alone and with care for topology.

use super::edit::{Role, redraw};
use super::{Edge, Location, Winding};
use crate::geometry::{Coord, Geometry, Shape};
use crate::index::{BoxTree, Rect, squared_distance};

/// Marks the vertices to keep. A stretch is replaced by one edge if it stays within `tolerance` of that,
/// `fewest` vertices are sure to be left, and `may_replace` agrees.
fn mark(
    line: &[Coord],
    tolerance: f64,
    fewest: usize,
    kept: &mut Vec<bool>,
    mut may_replace: impl FnMut(usize, usize) -> bool,
) {
    kept.clear();
    kept.resize(line.len(), false);
    (kept[0], kept[line.len() - 1]) = (true, true);
    let (mut stretches, mut count) = (vec![(0, line.len() - 1)], 2);
    while let Some((first, last)) = stretches.pop() {
        if last - first < 2 {
            continue;
        }
        let chord = Edge::new(line[first], line[last]);
        let gaps = (first + 1..last).map(|place| {
            (
                place,
                squared_distance(line[place], chord.nearest(line[place])),
            )
        });
        let (farthest, gap) =
            gaps.fold(
                (first + 1, -1.0),
                |best, next| if next.1 > best.1 { next } else { best },
            );
        if gap > tolerance * tolerance || count < fewest || !may_replace(first, last) {
            (kept[farthest], count) = (true, count + 1);
            stretches.extend([(farthest, last), (first, farthest)]);
        }
    }
}

fn push_kept(line: Shape, kept: &[bool], out: &mut Geometry) -> usize {
    let vertices = line.vertices().zip(kept).filter(|(_, kept)| **kept);
    vertices.map(|(vertex, _)| out.push(vertex)).count()
}

/// Returns whether anything is left. Without `keep_collapsed`, lines and rings that shrink to nothing go.
pub(crate) fn simplify(
    shape: Shape,
    tolerance: f64,
    keep_collapsed: bool,
    out: &mut Geometry,
) -> bool {
    let mut kept = Vec::new();
    redraw(shape, out, |line, role, out| {
        let fewest = if keep_collapsed && role == Role::OuterRing {
            role.fewest()
        } else {
            0
        };
        mark(line.xy(), tolerance, fewest, &mut kept, |_, _| true);
        let count = push_kept(line, &kept, out);
        let is_spot = role == Role::Line && count == 2 && line.xy().first() == line.xy().last();
        count >= role.fewest() && (keep_collapsed || !is_spot)
    })
}

/// Takes no shortcut that would cross another edge, pass over another ring or line, or collapse a ring.
pub(crate) fn preserving_topology(shape: Shape, tolerance: f64, out: &mut Geometry) {
    let xy = shape.xy();
    // For the edge that starts at each vertex, the stretch that it is now part of. Where one line ends
    // and the next begins there is no edge.
    let mut stretch_of: Vec<Option<(usize, usize)>> = Vec::new();
    redraw(shape, out, |line, _, _| {
        let start = stretch_of.len();
        stretch_of
            .extend((start..start + line.xy().len() - 1).map(|first| Some((first, first + 1))));
        stretch_of.push(None);
        true
    });
    let edge_of = |(first, last): (usize, usize)| Edge::new(xy[first], xy[last]);
    let mut tree = BoxTree::default();
    tree.fill_in_order(
        stretch_of
            .iter()
            .map(|edge| edge.map_or(Rect::EMPTY, |ends| edge_of(ends).bounds())),
    );

    let (mut kept, mut start) = (Vec::new(), 0);
    redraw(shape, out, |line, role, out| {
        let own = start..start + line.xy().len();
        let is_closed = line.xy().first() == line.xy().last();
        let fewest = if is_closed {
            Role::OuterRing.fewest()
        } else {
            role.fewest()
        };
        mark(line.xy(), tolerance, fewest, &mut kept, |first, last| {
            let (first, last) = (first + start, last + start);
            let shortcut = edge_of((first, last));
            let is_passed_over = |point: Coord| {
                Winding::locate(
                    Edge::along(&xy[first..=last]).chain([edge_of((last, first))]),
                    point,
                ) == Location::Interior
            };
            // An earlier shortcut stays within the tolerance of the edges that it replaced.
            let is_blocked = tree.any(&shortcut.bounds().grown(tolerance.abs()), |place| {
                let Some(ends) = stretch_of[place].filter(|_| !(first..last).contains(&place))
                else {
                    return false;
                };
                let other = edge_of(ends);
                let lands_on =
                    |edge: &Edge, end: Coord| end != edge.from && end != edge.to && edge.holds(end);
                let starts_another =
                    !own.contains(&place) && (place == 0 || stretch_of[place - 1].is_none());
                shortcut.crosses(&other)
                    || [other.from, other.to]
                        .into_iter()
                        .any(|end| lands_on(&shortcut, end))
                    || [shortcut.from, shortcut.to]
                        .into_iter()
                        .any(|end| lands_on(&other, end))
                    || starts_another && (is_passed_over(other.from) || is_passed_over(other.to))
            });
            if !is_blocked {
                stretch_of[first..last].fill(Some((first, last)));
            }
            !is_blocked
        });
        start = own.end;
        push_kept(line, &kept, out) > 0
    });
}
