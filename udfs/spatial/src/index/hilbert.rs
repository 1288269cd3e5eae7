//! The Hilbert curve, along which rows that are near in the order are near on the map.

use super::Rect;
use crate::geometry::Coord;

const BITS: u32 = 16;

/// The greatest distance along the curve stands for no position.
pub(crate) const NOWHERE: u32 = u32::MAX;

pub(crate) fn extent_of(points: &[Option<Coord>]) -> Rect {
    Rect::of_all(points.iter().flatten().map(|&point| Rect::at(point)))
}

/// How far along the curve through `extent` each point is. One outside counts as on the edge.
pub(crate) fn hilbert_distances(points: &[Option<Coord>], extent: Rect) -> Vec<u32> {
    let last = f64::from((1u32 << BITS) - 1);
    let cells = |axis: usize| {
        let scale = last / extent.width(axis);
        let cell = move |point: &Option<Coord>| {
            point.map_or(0, |point| {
                ((point[axis] - extent.min[axis]) * scale).min(last) as u32
            })
        };
        points.iter().map(cell).collect::<Vec<_>>()
    };
    // In loops of their own, so that this one is vectorised.
    let mut distances = cells(0);
    distances
        .iter_mut()
        .zip(cells(1))
        .for_each(|(x, y)| *x = distance_along(*x, y).min(NOWHERE - 1));
    distances
        .iter_mut()
        .zip(points)
        .filter(|(_, point)| point.is_none())
        .for_each(|(distance, _)| *distance = NOWHERE);
    distances
}

/// The places of `points` in the order of the curve, those without a position last.
pub(crate) fn hilbert_order(points: &[Option<Coord>]) -> Vec<u32> {
    let distances = hilbert_distances(points, extent_of(points));
    let mut keyed: Vec<u64> = (0..)
        .zip(distances)
        .map(|(place, distance)| u64::from(distance) << 32 | place)
        .collect();
    keyed.sort_unstable();
    keyed.into_iter().map(|both| both as u32).collect()
}

#[inline(always)]
fn distance_along(mut x: u32, mut y: u32) -> u32 {
    let mut distance = 0;
    for bit in (0..BITS).rev() {
        let (right, upper) = (x >> bit & 1, y >> bit & 1);
        distance = distance << 2 | (3 * right) ^ upper;
        // The lower quadrants are transposed, and the lower right one is mirrored too.
        let lower = upper.wrapping_sub(1);
        let change = (lower & (x ^ y)) ^ (lower & right.wrapping_neg());
        (x, y) = (x ^ change, y ^ change);
    }
    distance
}
