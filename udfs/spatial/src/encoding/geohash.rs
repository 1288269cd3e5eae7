//! Geohashes: each bit halves the longitudes or the latitudes, in turn.

use std::hint::select_unpredictable;

use crate::Result;
use crate::error::refuse;
use crate::index::Rect;

const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
const WORLD: Rect = Rect {
    min: [-180.0, -90.0],
    max: [180.0, 90.0],
};
/// Enough for any double.
const LONGEST: usize = 20;

/// Appends the hash of the box's centre. A `length` of 0 means that of the smallest cell that holds the box.
pub(crate) fn write(bounds: Rect, length: usize, out: &mut Vec<u8>) -> Result<()> {
    if !WORLD.contains(&bounds) {
        refuse!(
            BadValue,
            "a geohash needs longitudes and latitudes in degrees"
        );
    }
    let (mut cell, centre) = (WORLD, bounds.centre());
    for place in 0..if length == 0 {
        LONGEST
    } else {
        length.min(LONGEST)
    } {
        let mut digit = 0;
        for bit in place * 5..place * 5 + 5 {
            let axis = bit % 2;
            let middle = (cell.min[axis] + cell.max[axis]) / 2.0;
            let is_upper = centre[axis] >= middle;
            cell.min[axis] = select_unpredictable(is_upper, middle, cell.min[axis]);
            cell.max[axis] = select_unpredictable(is_upper, cell.max[axis], middle);
            digit = digit * 2 + usize::from(is_upper);
        }
        // As in PostGIS, a box that touches a line between cells is in neither.
        let is_inside = |axis: usize| {
            (cell.min[axis] < bounds.min[axis] || cell.min[axis] == WORLD.min[axis])
                && (bounds.max[axis] < cell.max[axis] || cell.max[axis] == WORLD.max[axis])
        };
        if length == 0 && bounds.min != bounds.max && !(is_inside(0) && is_inside(1)) {
            break;
        }
        out.push(ALPHABET[digit]);
    }
    Ok(())
}
