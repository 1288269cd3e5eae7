//! The same geometry with other vertices.

use arrow::array::ArrayRef;

use super::call::Row;
use super::{Call, Definition, function};
use crate::Result;
use crate::error::refuse;
use crate::geometry::Vertex;
use crate::planar::edit::{redraw, snap_to_grid};
use crate::planar::{Edge, linear, simplify};
use crate::sphere::earth;

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_Simplify", "Drops vertices that are within a tolerance of the rest, by Douglas and Peucker's method. Parts that collapse are dropped unless they are to be preserved.")
            .form("(geometry, tolerance double, [preserve_collapsed boolean]) → geometry", |call| {
                call.geometries(|[shape], row, out| simplify::simplify(shape, row.double(1), row.boolean(2) == Some(true), out).then_some(()))
            }),
        function("ST_SimplifyPreserveTopology", "As `ST_Simplify`, but no ring collapses, and no edge comes to cross another.")
            .unlike_postgis("It may keep other vertices, and always keeps a ring's first.")
            .form("(geometry, tolerance double) → geometry", |call| {
                call.geometries(|[shape], row, out| simplify::preserving_topology(shape, row.double(1), out))
            }),
        function("ST_Segmentize", "Adds vertices until no edge is over a length; for geography, in metres along great circles.")
            .form("(geometry, length double) → geometry", |call| {
                call.geometries(|[shape], row, out| {
                    let longest = positive_length(row)?;
                    linear::segmentize(shape, out, |from, to| (Edge::new(from, to).length() / longest).ceil(), Vertex::toward)
                })
            })
            .form("(geography, metres double) → geography", |call| call.geometries(|[shape], row, out| earth::segmentize(shape, positive_length(row)?, out))),
        function("ST_SnapToGrid", "Rounds vertices to a grid, and drops the repeats and the parts that collapse.")
            .form("(geometry, size double, [y_size double]) → geometry", |call| {
                call.geometries(|[shape], row, out| snap_to_grid(shape, [0.0; 2], [row.double(1), row.try_double(2).unwrap_or(row.double(1))], out))
            })
            .form("(geometry, x_origin double, y_origin double, x_size double, y_size double) → geometry", |call| {
                call.geometries(|[shape], row, out| snap_to_grid(shape, [row.double(1), row.double(2)], [row.double(3), row.double(4)], out))
            }),
        function("ST_Translate", "Moves it.").form("(geometry, dx double, dy double, [dz double]) → geometry", |call| {
            call.geometries(|[shape], row, out| {
                let [dx, dy, dz] = [1, 2, 3].map(|argument| row.double(argument));
                out.set(shape);
                out.xy.iter_mut().for_each(|[x, y]| (*x, *y) = (*x + dx, *y + dy));
                out.zm.iter_mut().filter(|_| shape.dims().z).for_each(|[z, _]| *z += dz);
            })
        }),
        function("ST_FlipCoordinates", "Swaps x and y.").form("(geometry) → geometry", |call| {
            call.geometries(|[shape], _, out| {
                out.set(shape);
                out.xy.iter_mut().for_each(|xy| xy.reverse());
            })
        }),
        function("ST_Reverse", "Reverses each line and ring.").form("(spatial) → spatial", reverse),
        function("ST_Force2D", "Drops Z and M.").form("(spatial) → spatial", |call| {
            call.geometries(|[shape], _, out| {
                out.set(shape);
                out.drop_z_and_m();
            })
        }),
        function("ST_Multi", "A multi-geometry of just this one; a collection stays as it is.")
            .form("(spatial) → spatial", |call| call.geometries(|[shape], _, out| out.set_to_multi(shape))),
    ]
}

fn positive_length(row: Row) -> Result<f64> {
    match row.double(1) {
        length if length > 0.0 => Ok(length),
        other => refuse!(BadValue, "the length {other} is not above 0"),
    }
}

fn reverse(call: &Call) -> Result<ArrayRef> {
    call.geometries(|[shape], _, out| {
        redraw(shape, out, |line, _, out| {
            out.extend_with(line);
            out.reverse_last(line.xy().len());
            true
        });
    })
}
