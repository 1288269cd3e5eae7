//! Geometries from numbers and from other geometries.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::buffer::OffsetBuffer;

use super::call::Row;
use super::{Call, Definition, function};
use crate::Result;
use crate::encoding::wkb;
use crate::error::refuse;
use crate::geometry::{Dims, Geometry, Kind, Shape, not_finite};
use crate::index::Rect;

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_Point", "A point. For longitude and latitude, x is the longitude.")
            .form("(x double, y double, [srid]) → geometry", points),
        function("ST_MakePoint", "A point, which may have a Z, or a Z and an M.")
            .form("(x double, y double) → geometry", points)
            .form("(x double, y double, z double, [m double]) → geometry", |call| {
                call.geometries(|[], row, out| {
                    out.reset(Dims { z: true, m: call.has(3) });
                    out.add(Kind::Point, [out.dims.vertex([0, 1, 2, 3].map(|place| row.double(place)))]);
                })
            }),
        function("ST_MakeEnvelope", "The rectangle between two corners.").form(
            "(xmin double, ymin double, xmax double, ymax double, [srid]) → geometry",
            |call| {
                call.bytes(|[], row, out| {
                    let (min, max) = ([row.double(0), row.double(1)], [row.double(2), row.double(3)]);
                    let [a, b, c, d] = Rect { min, max }.corners();
                    wkb::write_path(Kind::Polygon, &[a, b, c, d, a], out);
                    min.iter().chain(&max).all(|n| n.is_finite()).then_some(()).ok_or_else(not_finite)
                })
            },
        ),
        function("ST_MakeLine", "A line through points, multipoints and lines, in order. With one geometry it is an aggregate.").picky()
            .form("(geometry, geometry) → geometry", |call| {
                let ends = |row: Row| wkb::as_point(row.bytes(0)).zip(wkb::as_point(row.bytes(1)));
                if (0..call.rows).filter_map(|index| call.row(index)).all(|row| ends(row).is_some()) {
                    return call.bytes(|[], row, out| ends(row).map(|(from, to)| wkb::write_path(Kind::LineString, &[from, to], out)));
                }
                call.geometries(|both: [Shape; 2], _, out| {
                    if both.iter().any(|shape| !is_line_part(*shape)) {
                        refuse!(BadValue, "it takes points and lines");
                    }
                    make_line(both.into_iter(), out);
                    Ok(())
                })
            })
            .form("(geometry[]) → geometry", |call| {
                of_lists(call, |all, out| {
                    let parts = all.members().filter(|shape| is_line_part(*shape));
                    Ok(parts.clone().next().map(|_| make_line(parts, out)))
                })
            }),
        function("ST_MakePolygon", "The polygon inside a closed line, with other closed lines as its holes.").picky()
            .form("(shell geometry, [holes geometry[]]) → geometry", |call| {
                let mut holes = Members::default();
                call.geometries(|[shell], row, out| {
                    let rings = [shell].into_iter().chain(holes.load(row, 1)?.members());
                    out.reset(shell.dims());
                    let polygon = out.open(Kind::Polygon);
                    for ring in rings {
                        let xy = ring.xy();
                        if ring.kind() != Kind::LineString || xy.len() < 4 || xy.first() != xy.last() {
                            refuse!(BadValue, "a ring is a closed line of at least four points");
                        }
                        out.append(ring);
                    }
                    out.close(polygon);
                    Ok(())
                })
            }),
        function("ST_Collect", "A multi-geometry or collection of its arguments, unchanged. With one geometry it is an aggregate.")
            .unlike_postgis("A NULL argument gives NULL. Members that lack a Z or M that others have get 0.")
            .form("(geometry, geometry) → geometry", |call| {
                call.geometries(|[a, b], _, out| {
                    out.reset(a.dims().union(b.dims()));
                    out.collect([a, b].into_iter());
                })
            })
            .form("(geometry[]) → geometry", |call| {
                of_lists(call, |all, out| {
                    out.reset(all.dims());
                    out.collect(all.members());
                    Ok(Some(()))
                })
            }),
    ]
}

fn points(call: &Call) -> Result<ArrayRef> {
    let mut bytes = vec![[0; wkb::POINT_BYTES]; call.rows];
    let [xs, ys] = [0, 1].map(|argument| call.doubles(argument));
    for (index, point) in bytes.iter_mut().enumerate() {
        let [x, y] = [xs(index), ys(index)];
        if !(x.is_finite() && y.is_finite()) && call.row(index).is_some() {
            return Err(not_finite());
        }
        *point = wkb::point([x, y]);
    }
    let offsets = OffsetBuffer::from_repeated_length(wkb::POINT_BYTES, call.rows);
    Ok(Arc::new(BinaryArray::try_new(
        offsets,
        bytes.into_flattened().into(),
        call.nulls.clone(),
    )?))
}

fn is_line_part(shape: Shape) -> bool {
    matches!(
        shape.kind(),
        Kind::Point | Kind::MultiPoint | Kind::LineString | Kind::MultiLineString
    )
}

/// A line that starts where the last part ended does not repeat that vertex.
fn make_line<'a>(shapes: impl Iterator<Item = Shape<'a>> + Clone, out: &mut Geometry) {
    out.reset(
        shapes
            .clone()
            .fold(Dims::XY, |dims, shape| dims.union(shape.dims())),
    );
    let line = out.open(Kind::LineString);
    for part in shapes.flat_map(Shape::parts) {
        let repeats = part.kind() == Kind::LineString && out.xy.last() == part.xy().first();
        part.vertices()
            .skip(repeats.into())
            .for_each(|vertex| out.push(vertex));
    }
    out.close(line);
}

/// Decodes a list into one collection.
#[derive(Default)]
struct Members {
    all: Geometry,
    one: Geometry,
}

impl Members {
    fn load(&mut self, row: Row, argument: usize) -> Result<Shape<'_>> {
        self.all.reset(Dims::XY);
        let open = self.all.open(Kind::GeometryCollection);
        for value in row.list(argument).iter().flatten().flatten() {
            wkb::read(value, &mut self.one)?;
            self.all.widen(self.one.dims);
            self.all.append(self.one.shape());
        }
        self.all.close(open);
        Ok(self.all.shape())
    }
}

/// A geometry for each list, from a collection of its values. A list with none gives NULL.
pub(super) fn of_lists(
    call: &Call,
    build: impl Fn(Shape, &mut Geometry) -> Result<Option<()>>,
) -> Result<ArrayRef> {
    let mut members = Members::default();
    call.geometries(|[], row, out| match members.load(row, 0)? {
        all if all.members().next().is_none() => Ok(None),
        all => build(all, out),
    })
}
