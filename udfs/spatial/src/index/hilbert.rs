//! The Hilbert curve, along which rows that are near in the order are near on the map.

use super::Rect;
use crate::geometry::Coord;

const BITS: u32 = 16;

/// The places of `points` in the order of the curve, those without a position last.
pub(crate) fn hilbert_order(points: &[Option<Coord>]) -> Vec<u32> {
    let extent = Rect::of_all(points.iter().flatten().map(|&point| Rect::at(point)));
    let last = f64::from((1u32 << BITS) - 1);
    let key = |point: Coord| {
        let cell =
            |axis: usize| ((point[axis] - extent.min[axis]) / extent.width(axis) * last) as u32;
        distance_along(cell(0), cell(1))
    };
    let mut keyed: Vec<u64> = ((0..).zip(points))
        .map(|(place, point)| u64::from(point.map_or(u32::MAX, key)) << 32 | place)
        .collect();
    keyed.sort_unstable();
    keyed.into_iter().map(|both| both as u32).collect()
}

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
