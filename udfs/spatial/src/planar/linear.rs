//! Positions along lines, as fractions of their length.

use super::Edge;
use super::edit::redraw;
use super::measure::length;
use crate::Result;
use crate::error::refuse;
use crate::geometry::{Coord, Geometry, Kind, MAX_MADE_VERTICES, Shape, Vertex};
use crate::index::squared_distance;

/// Walks a line that is not empty, forwards only.
struct Walker<'a> {
    line: Shape<'a>,
    /// The last vertex passed, and how far along it is.
    vertex: usize,
    walked: f64,
}

impl<'a> Walker<'a> {
    fn new(line: Shape<'a>) -> Self {
        Self {
            line,
            vertex: 0,
            walked: 0.0,
        }
    }

    /// Goes to `distance` from the start, and shows `pass` the vertices that lie strictly before it.
    fn advance(&mut self, distance: f64, mut pass: impl FnMut(Vertex)) -> Vertex {
        for edge in Edge::along(&self.line.xy()[self.vertex..]) {
            let (from, to) = (
                self.line.vertex(self.vertex),
                self.line.vertex(self.vertex + 1),
            );
            if distance <= self.walked {
                return from;
            } else if self.walked + edge.length() > distance {
                return from.toward(to, (distance - self.walked) / edge.length());
            }
            (self.vertex, self.walked) = (self.vertex + 1, self.walked + edge.length());
            if self.walked < distance && from != to {
                pass(to);
            }
        }
        self.line.vertex(self.vertex)
    }
}

pub(crate) fn interpolate(line: Shape, fraction: f64) -> Vertex {
    Walker::new(line).advance(fraction * length(line.xy()), drop)
}

/// The fraction at which the line first comes closest to `point`.
pub(crate) fn locate(line: &[Coord], point: Coord) -> f64 {
    let (mut walked, mut best) = (0.0, (f64::INFINITY, 0.0));
    for edge in Edge::along(line) {
        let nearest = edge.nearest(point);
        let gap = squared_distance(nearest, point);
        if gap < best.0 {
            best = (gap, walked + Edge::new(edge.from, nearest).length());
        }
        walked += edge.length();
    }
    if walked == 0.0 { 0.0 } else { best.1 / walked }
}

/// The part of a line, or of several taken end to end, between two fractions.
pub(crate) fn substring(lines: Shape, [start, end]: [f64; 2], out: &mut Geometry) {
    let total: f64 = lines.parts().map(|line| length(line.xy())).sum();
    let (mut pieces, mut before) = (Geometry::default(), 0.0);
    pieces.reset(lines.dims());
    let all = pieces.open(Kind::GeometryCollection);
    for line in lines.parts() {
        let (own, mut walker) = (length(line.xy()), Walker::new(line));
        let [from, to] = [start, end].map(|fraction| fraction * total - before);
        before += own;
        if to < 0.0 || from > own {
            continue;
        }
        let (from, to) = (from.max(0.0), to.min(own));
        let piece = pieces.open(if from == to {
            Kind::Point
        } else {
            Kind::LineString
        });
        pieces.push(walker.advance(from, drop));
        if from < to {
            let last = walker.advance(to, |vertex| pieces.push(vertex));
            pieces.push(last);
        }
        pieces.close(piece);
    }
    pieces.close(all);
    out.reset(lines.dims());
    match (lines.kind(), pieces.shape().parts().next()) {
        (Kind::LineString, Some(only)) => out.append(only),
        _ => out.collect(pieces.shape().parts()),
    }
}

/// Cuts each edge into `pieces(from, to)` equal ones, whose ends `between` places.
pub(crate) fn segmentize(
    shape: Shape,
    out: &mut Geometry,
    pieces: impl Fn(Coord, Coord) -> f64,
    between: impl Fn(Vertex, Vertex, f64) -> Vertex,
) -> Result<()> {
    let mut too_many = false;
    redraw(shape, out, |line, _, out| {
        out.push(line.vertex(0));
        let edges = line.vertices().zip(line.vertices().skip(1));
        for (from, to) in edges.filter(|(from, to)| from != to || line.is_spot()) {
            let count = pieces(from.xy, to.xy);
            too_many |= out.xy.len() as f64 + count > MAX_MADE_VERTICES as f64;
            if !too_many {
                (1..count as usize)
                    .for_each(|piece| out.push(between(from, to, piece as f64 / count)));
            }
            out.push(to);
        }
        true
    });
    if too_many {
        refuse!(
            TooLarge,
            "the result would have over {MAX_MADE_VERTICES} vertices"
        );
    }
    Ok(())
}
