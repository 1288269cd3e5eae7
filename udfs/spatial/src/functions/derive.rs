//! New geometries that describe or combine others.

use arrow::array::ArrayRef;

use super::call::Row;
use super::make::of_lists;
use super::measure::of_kind;
use super::{Call, Definition, function};
use crate::Result;
use crate::error::refuse;
use crate::geometry::{Coord, Geometry, Kind, Shape};
use crate::index::Rect;
use crate::planar::buffer::{Style, buffer};
use crate::planar::{edit, hull, linear, measure, overlay, surface_point, validity};
use crate::relation::Slot;
use crate::sphere::earth;

const OF_ONE: &str = "(geometry) → geometry";
const OF_TWO: &str = "(geometry, geometry) → geometry";
const OVERLAY: &str = "The result covers the same points, but has no Z or M, and its parts and vertices may come in another order. A line that runs over itself counts once.";

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_Envelope", "Its bounding box: a polygon, or a line or point if it is flat.").form(OF_ONE, |call| {
            call.geometries(|[shape], _, out| if shape.is_empty() { out.set(shape) } else { add_envelope(shape.bounds(), out) })
        }),
        function("ST_Expand", "Its bounding box, grown on every side.")
            .unlike_postgis("The result has no Z or M.")
            .form("(geometry, dx double, [dy double]) → geometry", |call| {
                call.geometries(|[shape], row, out| {
                    let (Rect { min, max }, by) = (shape.bounds(), [row.double(1), row.try_double(2).unwrap_or(row.double(1))]);
                    let grown = Rect { min: [min[0] - by[0], min[1] - by[1]], max: [max[0] + by[0], max[1] + by[1]] };
                    if shape.is_empty() { out.set(shape) } else { out.add_polygon(grown.corners()) }
                })
            }),
        function("ST_Centroid", "Its centre of mass, which may lie outside it.")
            .unlike_postgis("For geography it is the exact centre on a sphere, which PostGIS approximates.")
            .form(OF_ONE, |call| call.geometries(|[shape], _, out| out.set_to_point(shape.as_point().or_else(|| measure::centroid(shape)))))
            .form("(geography) → geography", |call| call.geometries(|[shape], _, out| out.set_to_point(earth::centroid(shape)))),
        function("ST_PointOnSurface", "A point that lies on it.")
            .unlike_postgis("The result has no Z.")
            .form(OF_ONE, |call| call.geometries(|[shape], _, out| out.set_to_point(surface_point::on_surface(shape)))),
        function("ST_Boundary", "A polygon's rings, or a line's ends.")
            .unlike_postgis("A multi-line's ends may come in another order. For a collection it is the boundaries of all its parts together.")
            .form(OF_ONE, |call| call.geometries(|[shape], _, out| edit::boundary(shape, out))),
        function("ST_ConvexHull", "The smallest convex geometry that covers it.").form(OF_ONE, |call| call.geometries(|[shape], _, out| hull::convex_hull(shape, out))),
        function("ST_Buffer", "All that is within a distance of it; for geography, in metres. A negative distance shrinks polygons. A style is like `quad_segs=8 endcap=round join=round mitre_limit=5`.")
            .unlike_postgis("Outlines differ by up to about 1% of the distance, since PostGIS simplifies its input first. There is no `side`. A geography is buffered on a map that is true around its centre, not on a UTM zone.")
            .form("(geometry, distance double, [quad_segs integer]) → geometry", |call| buffers(call, buffer))
            .form("(geometry, distance double, style text) → geometry", |call| buffers(call, buffer))
            .form("(geography, metres double, [quad_segs integer]) → geography", |call| buffers(call, earth::buffer))
            .form("(geography, metres double, style text) → geography", |call| buffers(call, earth::buffer)),
        function("ST_Intersection", "What they share.").unlike_postgis(OVERLAY)
            .form(OF_TWO, |call| call.geometries(|[a, b], _, out| overlay::intersection(a, b, out))),
        function("ST_Union", "All that either covers. With one geometry it is an aggregate.").unlike_postgis(OVERLAY)
            .form(OF_TWO, |call| call.geometries(|[a, b], _, out| overlay::union(a, b, out)))
            .form("(geometry[]) → geometry", |call| {
                of_lists(call, |all, out| {
                    overlay::unary_union(all, out);
                    Ok(Some(()))
                })
            }),
        function("ST_UnaryUnion", "The union of its parts.").unlike_postgis(OVERLAY)
            .form(OF_ONE, |call| call.geometries(|[shape], _, out| if shape.is_empty() { out.set(shape) } else { overlay::unary_union(shape, out) })),
        function("ST_Difference", "What the first covers and the second does not.").unlike_postgis(OVERLAY)
            .form(OF_TWO, |call| call.geometries(|[a, b], _, out| overlay::difference(a, b, false, out))),
        function("ST_SymDifference", "What only one of them covers. PostGIS 3.6 loses parts if one is a collection.").unlike_postgis(OVERLAY)
            .form(OF_TWO, |call| call.geometries(|[a, b], _, out| overlay::difference(a, b, true, out))),
        function("ST_MakeValid", "A valid geometry as it is. Otherwise, what an odd number of its rings surround.")
            .unlike_postgis("Spikes and other parts with no area are dropped, unless nothing else is left. An edge that a ring runs along twice counts twice.")
            .form(OF_ONE, |call| call.geometries(|[shape], _, out| validity::repair(shape, out))),
        function("ST_ClosestPoint", "The point of the first that is closest to the second.")
            .unlike_postgis("Of several equally close points, it may give another.")
            .form(OF_TWO, |call| closest(call, |[first, _], out| out.set_to_point(Some(first)))),
        function("ST_ShortestLine", "The shortest line from the first to the second.")
            .unlike_postgis("Of several equally short lines, it may give another.")
            .form(OF_TWO, |call| closest(call, |ends, out| out.add(Kind::LineString, ends))),
        function("ST_LineInterpolatePoint", "The point at a fraction of a line's length.").picky().form("(line geometry, fraction double) → geometry", |call| {
            call.geometries(|[line], row, out| -> Result<()> {
                let (line, fraction) = (of_kind(line, Kind::LineString)?, fraction(row, 1)?);
                out.reset(line.dims());
                out.add(Kind::Point, (!line.is_empty()).then(|| linear::interpolate(line, fraction)));
                Ok(())
            })
        }),
        function("ST_LineSubstring", "The part of a line between two fractions of its length.").picky().form("(line geometry, start double, end double) → geometry", |call| {
            call.geometries(|[line], row, out| -> Result<Option<()>> {
                let ends = [fraction(row, 1)?, fraction(row, 2)?];
                if line.kind() != Kind::MultiLineString {
                    of_kind(line, Kind::LineString)?;
                }
                if ends[0] > ends[1] {
                    refuse!(BadValue, "the start is after the end");
                }
                Ok((!line.is_empty()).then(|| linear::substring(line, ends, out)))
            })
        }),
        function("ST_Project", "The point at a distance from another, in a direction in radians clockwise from north.").picky()
            .form("(geometry, distance double, azimuth double) → geometry", |call| {
                project(call, |[x, y], azimuth, distance| [x + distance * azimuth.sin(), y + distance * azimuth.cos()])
            })
            .form("(geography, metres double, azimuth double) → geography", |call| project(call, earth::project)),
    ]
}

pub(super) fn add_envelope(bounds: Rect, out: &mut Geometry) {
    match [0, 1].map(|axis| bounds.width(axis) > 0.0) {
        [true, true] => out.add_polygon(bounds.corners()),
        [false, false] => out.add(Kind::Point, [bounds.min]),
        _ => out.add(Kind::LineString, [bounds.min, bounds.max]),
    }
}

fn buffers(
    call: &Call,
    draw: impl Fn(Shape, f64, &Style, &mut Geometry) -> Result<()>,
) -> Result<ArrayRef> {
    let (mut style, mut made_for) = (Style::default(), (None, None));
    call.geometries(|[shape], row, out| {
        let wanted = (row.integer(2), row.text(2));
        if wanted != made_for {
            style = wanted.1.map_or_else(
                || Ok(Style::with_segments(wanted.0.unwrap_or_default())),
                Style::parse,
            )?;
            made_for = wanted;
        }
        draw(shape, row.double(1), &style, out)
    })
}

fn closest(call: &Call, build: impl Fn([Coord; 2], &mut Geometry)) -> Result<ArrayRef> {
    let (mut first, mut second) = (Slot::default(), Slot::default());
    call.geometries(|[], row, out| -> Result<_> {
        let points = first
            .load(row.bytes(0))?
            .closest_points(second.load(row.bytes(1))?);
        Ok(points.map(|points| build(points, out)))
    })
}

fn fraction(row: Row, argument: usize) -> Result<f64> {
    match row.double(argument) {
        fraction @ 0.0..=1.0 => Ok(fraction),
        other => refuse!(BadValue, "the fraction {other} is not between 0 and 1"),
    }
}

fn project(call: &Call, go: impl Fn(Coord, f64, f64) -> Coord) -> Result<ArrayRef> {
    call.geometries(|[point], row, out| -> Result<_> {
        out.set(of_kind(point, Kind::Point)?);
        Ok(out
            .xy
            .first_mut()
            .map(|xy| *xy = go(*xy, row.double(2), row.double(1))))
    })
}
