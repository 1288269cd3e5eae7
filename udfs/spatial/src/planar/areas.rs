//! Overlays of polygons, by `i_overlay`.
//!
//! It works on 64-bit integers. Scaling by a power of two, with no shift, turns a double into one
//! exactly unless it is hundreds of times smaller than the largest, so input vertices come back unchanged.

use i_overlay::core::fill_rule::FillRule;
use i_overlay::core::overlay::{ContourDirection, IntOverlayOptions, Overlay, ShapeType};
pub(super) use i_overlay::core::overlay_rule::OverlayRule;
use i_overlay::core::solver::Solver;
use i_overlay::i_float::int::point::IntPoint;

use super::measure::{signed_area, signed_rings};
use crate::geometry::{Coord, Geometry, Kind, Shape};
use crate::index::hilbert_order;

/// The bits of the largest coordinate, which leaves the library its margin.
const BITS: i32 = 60;
/// How many polygons are merged at once. Merging neighbours first spares finding the crossings of
/// edges that end up inside.
const MERGED_AT_ONCE: usize = 12;

/// A closed ring, and whether to take it backwards.
type Ring<'a> = (&'a [Coord], bool);

/// The rings, outer ones counter-clockwise and holes clockwise.
fn oriented<'a>(shape: Shape<'a>) -> impl Iterator<Item = Ring<'a>> + Clone {
    signed_rings(shape).map(|(sign, ring)| (ring, sign * signed_area(ring) < 0.0))
}

/// Always a multipolygon, with outer rings clockwise as PostGIS makes them.
fn overlay(subject: &[Ring], clip: &[Ring], rule: OverlayRule, fill: FillRule) -> Geometry {
    let numbers = subject
        .iter()
        .chain(clip)
        .flat_map(|(ring, _)| ring.as_flattened());
    let largest = numbers
        .clone()
        .fold(f64::MIN_POSITIVE, |most, n| most.max(n.abs()));
    let scale = 2f64.powi((BITS - 1 - largest.log2().floor().min(1024.0) as i32).min(1000));
    let options = IntOverlayOptions {
        output_direction: ContourDirection::Clockwise,
        ogc: true,
        ..IntOverlayOptions::keep_all_points()
    };
    let mut overlay = Overlay::<i64>::new_custom(numbers.count() / 2, options, Solver::AUTO);
    let integer = |n: f64| ((n * scale).round() as i64).clamp(-1 << BITS, 1 << BITS);
    for (rings, role) in [(subject, ShapeType::Subject), (clip, ShapeType::Clip)] {
        for (ring, backwards) in rings {
            let points = ring
                .iter()
                .skip(1)
                .map(|&[x, y]| IntPoint::new(integer(x), integer(y)));
            match backwards {
                true => overlay.add_path_iter(points.rev(), role),
                false => overlay.add_path_iter(points, role),
            }
        }
    }

    let (mut out, mut ring) = (Geometry::default(), Vec::new());
    let all = out.open(Kind::MultiPolygon);
    for contours in overlay.overlay(rule, fill) {
        let polygon = out.open(Kind::Polygon);
        for (place, contour) in contours.iter().enumerate() {
            ring.clear();
            let points = contour.iter().chain(contour.first());
            ring.extend(points.map(|point| [point.x as f64 / scale, point.y as f64 / scale]));
            // Integers that are close can round to one double.
            ring.dedup();
            match ring.len() >= 4 && signed_area(&ring) != 0.0 {
                true => out.add(Kind::LineString, ring.iter().copied()),
                false if place == 0 => break,
                false => {}
            }
        }
        out.close_if(polygon, |polygon| !polygon.is_empty());
    }
    out.close(all);
    out
}

/// Combines the polygons of two geometries.
pub(super) fn combine(a: Shape, b: Shape, rule: OverlayRule) -> Geometry {
    let [a, b] = [a, b].map(|shape| oriented(shape).collect::<Vec<_>>());
    overlay(&a, &b, rule, FillRule::NonZero)
}

/// The union of the polygons in all the shapes.
pub(super) fn dissolve<'a>(shapes: impl Iterator<Item = Shape<'a>>) -> Geometry {
    let shapes: Vec<_> = shapes.collect();
    if shapes.len() <= MERGED_AT_ONCE {
        let rings: Vec<_> = shapes.into_iter().flat_map(oriented).collect();
        return overlay(&rings, &[], OverlayRule::Subject, FillRule::NonZero);
    }
    let centres = shapes
        .iter()
        .map(|shape| (!shape.is_empty()).then(|| shape.bounds().centre()));
    let order = hilbert_order(&centres.collect::<Vec<_>>());
    let merge = |group: &[u32]| {
        let group: Vec<_> = group.iter().map(|&place| shapes[place as usize]).collect();
        dissolve(group.into_iter())
    };
    let merged: Vec<_> = order.chunks(MERGED_AT_ONCE).map(merge).collect();
    dissolve(
        merged
            .iter()
            .map(Geometry::shape)
            .collect::<Vec<_>>()
            .into_iter(),
    )
}

/// What an odd number of a geometry's rings surround.
pub(super) fn even_odd(shape: Shape) -> Geometry {
    let rings: Vec<_> = signed_rings(shape).map(|(_, ring)| (ring, false)).collect();
    overlay(&rings, &[], OverlayRule::Subject, FillRule::EvenOdd)
}

/// What the rings wind around counter-clockwise more often than clockwise.
pub(super) fn wound(rings: &[Vec<Coord>]) -> Geometry {
    let rings: Vec<_> = rings.iter().map(|ring| (&ring[..], false)).collect();
    overlay(&rings, &[], OverlayRule::Subject, FillRule::Positive)
}
