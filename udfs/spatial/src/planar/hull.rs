//! The convex hull, by Andrew's monotone chain.

use super::edge::{by_position, side};
use crate::geometry::{Geometry, Kind, Shape, Vertex};

/// As in PostGIS: a polygon that runs clockwise from its lowest vertex, or a line, or a point.
pub(crate) fn convex_hull(shape: Shape, out: &mut Geometry) {
    out.reset(shape.dims());
    let mut places = candidates(shape);
    let xy = shape.xy();
    places.sort_unstable_by(|&a, &b| by_position(&xy[a], &xy[b]).then(a.cmp(&b)));
    places.dedup_by_key(|place| xy[*place]);
    let chain = |places: &mut dyn Iterator<Item = &usize>| {
        let mut chain: Vec<usize> = Vec::new();
        for &place in places {
            while chain
                .last_chunk()
                .is_some_and(|&[a, b]| side(xy[a], xy[b], xy[place]) >= 0)
            {
                chain.pop();
            }
            chain.push(place);
        }
        chain.pop();
        chain
    };
    let mut hull = chain(&mut places.iter());
    hull.extend(chain(&mut places.iter().rev()));
    let lowest =
        |a: &usize, b: &usize| by_position(&[xy[*a][1], xy[*a][0]], &[xy[*b][1], xy[*b][0]]);
    let start = (0..hull.len()).min_by(|&a, &b| lowest(&hull[a], &hull[b]));
    hull.rotate_left(start.unwrap_or(0));
    if places.len() == 2 {
        hull.sort_unstable();
    }
    let vertices = hull.iter().map(|&place| -> Vertex { shape.vertex(place) });
    match hull.len() {
        _ if shape.is_empty() => out.append(shape),
        0 => out.add(Kind::Point, [shape.vertex(0)]),
        2 => out.add(Kind::LineString, vertices),
        count => {
            let polygon = out.open(Kind::Polygon);
            out.add(Kind::LineString, vertices.cycle().take(count + 1));
            out.close(polygon);
        }
    }
}

/// The places of the vertices that are not strictly inside the extreme ones in eight directions, which
/// spares sorting most of them.
fn candidates(shape: Shape) -> Vec<usize> {
    const DIRECTIONS: [[f64; 2]; 8] = [
        [1., 0.],
        [1., 1.],
        [0., 1.],
        [-1., 1.],
        [-1., 0.],
        [-1., -1.],
        [0., -1.],
        [1., -1.],
    ];
    let xy = shape.xy();
    let mut extremes = Vec::new();
    if xy.len() > 64 {
        extremes.extend(DIRECTIONS.map(|[east, north]| {
            let reach = |point: &[f64; 2]| point[0] * east + point[1] * north;
            xy.iter().fold(xy[0], |best, point| {
                if reach(point) > reach(&best) {
                    *point
                } else {
                    best
                }
            })
        }));
        extremes.push(extremes[0]);
        extremes.dedup();
    }
    let is_inside = |point| {
        extremes.len() > 3
            && extremes
                .windows(2)
                .all(|pair| side(pair[0], pair[1], point) > 0)
    };
    (0..xy.len())
        .filter(|&place| !is_inside(xy[place]))
        .collect()
}
