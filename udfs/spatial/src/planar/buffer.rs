//! Buffers.
//!
//! An outline is drawn beside every edge, with a join at each outer corner. At an inner corner it
//! goes back through the vertex, so that it winds once around each edge's rectangle and each join. The
//! buffer is then all that it winds around, however it crosses itself.

use std::f64::consts::{FRAC_PI_2, PI};

use super::edge::side;
use super::measure::{signed_area, signed_rings};
use super::overlay::simplest;
use super::{Edge, areas};
use crate::Result;
use crate::error::refuse;
use crate::geometry::{Coord, Dims, Geometry, Kind, MAX_MADE_VERTICES, Shape};

#[derive(Clone, Copy, PartialEq)]
enum Cap {
    Round,
    Flat,
    Square,
}

#[derive(Clone, Copy, PartialEq)]
enum Join {
    Round,
    Mitre,
    Bevel,
}

/// How corners and ends are drawn.
#[derive(Clone)]
pub(crate) struct Style {
    cap: Cap,
    join: Join,
    mitre_limit: f64,
    quarter_segments: usize,
    /// The unit circle, clockwise from the east.
    circle: Vec<Coord>,
}

impl Default for Style {
    fn default() -> Self {
        Self::with_segments(8)
    }
}

impl Style {
    pub fn with_segments(quarter_segments: i64) -> Self {
        let quarter_segments = quarter_segments.clamp(1, 4096) as usize;
        let angle = |step: usize| -(step as f64) * FRAC_PI_2 / quarter_segments as f64;
        let exact = |n: f64| if n.abs() < 1e-15 { 0.0 } else { n };
        let circle =
            (0..4 * quarter_segments).map(|step| [angle(step).cos(), angle(step).sin()].map(exact));
        Self {
            cap: Cap::Round,
            join: Join::Round,
            mitre_limit: 5.0,
            quarter_segments,
            circle: circle.collect(),
        }
    }

    /// Reads PostGIS's `quad_segs=8 endcap=round join=round mitre_limit=5`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut style = Self::default();
        for setting in text.split_whitespace() {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            match (name, value, value.parse::<f64>()) {
                ("endcap", "round", _) => style.cap = Cap::Round,
                ("endcap", "flat" | "butt", _) => style.cap = Cap::Flat,
                ("endcap", "square", _) => style.cap = Cap::Square,
                ("join", "round", _) => style.join = Join::Round,
                ("join", "mitre" | "miter", _) => style.join = Join::Mitre,
                ("join", "bevel", _) => style.join = Join::Bevel,
                ("mitre_limit" | "miter_limit", _, Ok(limit @ 0.0..1e9)) => {
                    style.mitre_limit = limit
                }
                ("quad_segs", _, Ok(count)) => {
                    let Self {
                        quarter_segments,
                        circle,
                        ..
                    } = Self::with_segments(count as i64);
                    style = Self {
                        quarter_segments,
                        circle,
                        ..style
                    };
                }
                _ => refuse!(
                    BadValue,
                    "'{setting}' is no buffer style; there are quad_segs=N, endcap=round|flat|square, join=round|mitre|bevel and mitre_limit=N"
                ),
            }
        }
        Ok(style)
    }

    /// The corners of a point's buffer, clockwise.
    fn around(&self, centre: Coord, distance: f64) -> impl DoubleEndedIterator<Item = Coord> {
        let corners: &[Coord] = match self.cap {
            Cap::Round => &self.circle,
            Cap::Square => &[[1.0, 1.0], [1.0, -1.0], [-1.0, -1.0], [-1.0, 1.0]],
            Cap::Flat => &[],
        };
        corners
            .iter()
            .map(move |&corner| moved(centre, corner, distance))
    }
}

fn moved(point: Coord, direction: Coord, distance: f64) -> Coord {
    [
        point[0] + direction[0] * distance,
        point[1] + direction[1] * distance,
    ]
}

pub(crate) fn buffer(shape: Shape, distance: f64, style: &Style, out: &mut Geometry) -> Result<()> {
    out.reset(Dims::XY);
    if !distance.is_finite() {
        refuse!(BadValue, "the distance is NaN or infinite");
    } else if shape.xy().len() * style.quarter_segments / 2 > MAX_MADE_VERTICES {
        refuse!(
            TooLarge,
            "the buffer could have over {MAX_MADE_VERTICES} vertices; lower quad_segs"
        );
    } else if let Some(centre) = shape
        .as_point()
        .filter(|_| distance > 0.0 && style.cap != Cap::Flat)
    {
        out.add_polygon(style.around(centre, distance));
        return Ok(());
    }
    let pen = Pen {
        style,
        distance: distance.abs(),
    };
    let outline = |part: Shape| {
        let mut outlines = Vec::new();
        for (sign, ring) in signed_rings(part) {
            // The pen draws on the right, so to shrink a polygon it goes round the other way.
            let backwards = (sign * signed_area(ring) < 0.0) != (distance < 0.0);
            let mut path = distinct(ring.iter().skip(1), true);
            if backwards {
                path.reverse();
            }
            let mut outline = pen.outline(&path, &[]);
            if distance < 0.0 {
                outline.reverse();
            }
            outlines.push(outline);
        }
        if part.kind() != Kind::Polygon && distance > 0.0 {
            outlines.extend(pen.both_sides(part.xy()));
        }
        areas::wound(&outlines)
    };
    let pieces: Vec<_> = shape.parts().map(outline).collect();
    match &pieces[..] {
        [only] => simplest(only.shape(), 2, out),
        _ => simplest(
            areas::dissolve(pieces.iter().map(Geometry::shape)).shape(),
            2,
            out,
        ),
    }
    Ok(())
}

/// The vertices without repeats, those that wrap around included if `cyclic`.
fn distinct<'a>(vertices: impl Iterator<Item = &'a Coord>, cyclic: bool) -> Vec<Coord> {
    let mut path: Vec<Coord> = vertices.copied().collect();
    path.dedup();
    if cyclic && path.len() > 1 && path.first() == path.last() {
        path.pop();
    }
    path
}

/// Draws at `distance` to the right of a path.
struct Pen<'a> {
    style: &'a Style,
    distance: f64,
}

impl Pen<'_> {
    fn both_sides(&self, line: &[Coord]) -> Vec<Vec<Coord>> {
        let is_ring = line.len() > 3 && line.first() == line.last();
        let mut path = distinct(line.iter(), is_ring);
        if is_ring && path.len() > 2 {
            let forwards = self.outline(&path, &[]);
            path.reverse();
            return vec![forwards, self.outline(&path, &[])];
        }
        let ends = [0, path.len() - 1];
        path.extend_from_within(ends[1].min(1)..ends[1]);
        path[ends[1] + 1..].reverse();
        vec![self.outline(&path, &ends)]
    }

    /// The closed outline of a path that goes round, with caps at the places `ends`.
    fn outline(&self, path: &[Coord], ends: &[usize]) -> Vec<Coord> {
        let mut outline = Vec::new();
        match path {
            [] => {}
            _ if self.distance == 0.0 => outline.extend(path),
            [only] => outline.extend(self.style.around(*only, self.distance).rev()),
            _ => {
                for (place, &vertex) in path.iter().enumerate() {
                    let before = Edge::new(path[(place + path.len() - 1) % path.len()], vertex);
                    let after = Edge::new(vertex, path[(place + 1) % path.len()]);
                    self.corner(
                        before,
                        after,
                        ends.contains(&place),
                        place == 0,
                        &mut outline,
                    );
                }
            }
        }
        outline.extend_from_within(..outline.len().min(1));
        outline
    }

    fn corner(
        &self,
        before: Edge,
        after: Edge,
        is_end: bool,
        is_first: bool,
        out: &mut Vec<Coord>,
    ) {
        let (vertex, distance, style) = (after.from, self.distance, self.style);
        let [arriving, leaving] = [before, after].map(|edge| {
            let [x, y] = edge.vector();
            [x, y].map(|n| n / x.hypot(y))
        });
        let right = |[x, y]: Coord| [y, -x];
        let (first, last) = (
            moved(vertex, right(arriving), distance),
            moved(vertex, right(leaving), distance),
        );
        let sine = (arriving[0] * leaving[1] - arriving[1] * leaving[0]).abs();
        let cosine = arriving[0] * leaving[0] + arriving[1] * leaving[1];
        let (turn, angle) = (side(before.from, vertex, after.to), sine.atan2(cosine));
        // From the end of either offset edge to where their lines meet.
        let to_meeting = distance * (angle / 2.0).tan();
        let mut extend =
            |by: f64| out.extend([moved(first, arriving, by), moved(last, leaving, -by)]);

        if turn < 0 {
            // Cutting the corner drops a loop that both rectangles cover. One loop always stays, or
            // a ring that shrinks to nothing would turn inside out.
            let fits = to_meeting.max(distance * sine) * 2.0 <= before.length().min(after.length());
            match fits && !is_first {
                true => out.push(moved(first, arriving, -to_meeting)),
                false => out.extend([first, vertex, last]),
            }
        } else if turn == 0 && cosine > 0.0 {
            out.push(first);
        } else if is_end && style.cap != Cap::Round {
            extend(if style.cap == Cap::Square {
                distance
            } else {
                0.0
            });
        } else if is_end || style.join == Join::Round {
            let angle = if turn == 0 { PI } else { angle };
            let steps = (angle / FRAC_PI_2 * style.quarter_segments as f64)
                .round()
                .max(1.0);
            let (step_sine, step_cosine) = (angle / steps).sin_cos();
            let rotated = |&[x, y]: &Coord| {
                Some([
                    x * step_cosine - y * step_sine,
                    x * step_sine + y * step_cosine,
                ])
            };
            let spokes = std::iter::successors(Some(right(arriving)), rotated).take(steps as usize);
            out.extend(
                spokes
                    .map(|spoke| moved(vertex, spoke, distance))
                    .chain([last]),
            );
        } else if style.join == Join::Bevel || turn == 0 {
            extend(0.0);
        } else {
            let (half_sine, half_cosine) = (angle / 2.0).sin_cos();
            match half_cosine * style.mitre_limit >= 1.0 {
                true => out.push(moved(first, arriving, to_meeting)),
                false => {
                    extend((distance * (style.mitre_limit - half_cosine) / half_sine).max(0.0))
                }
            }
        }
    }
}
