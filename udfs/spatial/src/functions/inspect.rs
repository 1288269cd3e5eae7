//! A geometry's coordinates, parts and properties.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, Int32Builder, ListArray, ListBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use itertools::Either;

use super::call::Row;
use super::measure::of_kind;
use super::{Call, Definition, Parameter, function};
use crate::Result;
use crate::encoding::wkb;

use crate::geometry::{Geometry, Kind, Shape, Vertex};
use crate::index::Rect;
use crate::planar::validity;

pub(super) fn functions() -> Vec<Definition> {
    vec![
        function("ST_X", "A point's x, or its longitude.").picky().form("(spatial) → double", |call| plain_coordinate(call, 0)),
        function("ST_Y", "A point's y, or its latitude.").picky().form("(spatial) → double", |call| plain_coordinate(call, 1)),
        function("ST_Z", "A point's Z, or NULL.").picky().form("(spatial) → double", |call| {
            call.values(|[point], _| -> Result<_> { Ok(only_vertex(point)?.filter(|_| point.dims().z).map(|vertex| vertex.zm[0])) })
        }),
        function("ST_M", "A point's M, or NULL.").picky().form("(spatial) → double", |call| {
            call.values(|[point], _| -> Result<_> { Ok(only_vertex(point)?.filter(|_| point.dims().m).map(|vertex| vertex.zm[1])) })
        }),
        function("ST_XMin", "The least x. Holes count, should they stick out of an invalid polygon.").form("(geometry) → double", |call| side(call, |bounds| bounds.min[0])),
        function("ST_XMax", "The greatest x.").form("(geometry) → double", |call| side(call, |bounds| bounds.max[0])),
        function("ST_YMin", "The least y.").form("(geometry) → double", |call| side(call, |bounds| bounds.min[1])),
        function("ST_YMax", "The greatest y.").form("(geometry) → double", |call| side(call, |bounds| bounds.max[1])),
        function("ST_GeometryType", "Its kind, such as `ST_Point`.").form("(spatial) → text", |call| {
            call.texts(|[], row, out| -> Result<()> {
                out.extend(b"ST_");
                out.extend(wkb::header(row.bytes(0))?.0.name().as_bytes());
                Ok(())
            })
        }),
        function("GeometryType", "Its kind, such as `POINT`.").form("(spatial) → text", |call| {
            call.texts(|[], row, out| -> Result<()> {
                let (kind, dims) = wkb::header(row.bytes(0))?;
                out.extend(kind.name().bytes().map(|letter| letter.to_ascii_uppercase()));
                out.extend((dims.m && !dims.z).then_some(b'M'));
                Ok(())
            })
        }),
        function("ST_Dimension", "0 for points, 1 for lines and 2 for polygons; for a collection, the greatest of its members'.")
            .form("(spatial) → integer", |call| call.values(|[shape], _| shape.dimension())),
        function("ST_IsEmpty", "Whether it has no points.").form("(spatial) → boolean", |call| call.values(|[shape], _| shape.is_empty())),
        function("ST_IsClosed", "Whether each of its lines ends where it starts.")
            .form("(spatial) → boolean", |call| call.values(|[shape], _| is_closed(shape))),
        function("ST_IsValid", "Whether it keeps the OGC's rules, such as that rings do not cross.")
            .form("(geometry) → boolean", |call| call.values(|[shape], _| validity::check(shape).is_ok())),
        function("ST_IsValidReason", "`Valid Geometry`, or what is wrong and where.")
            .unlike_postgis("Of several flaws, it may name another.")
            .form("(geometry) → text", |call| {
                call.texts(|[shape], _, out| match validity::check(shape) {
                    Ok(()) => out.extend(b"Valid Geometry"),
                    Err(flaw) => write!(out, "{flaw}").expect("a Vec takes every write"),
                })
            }),
        function("ST_NPoints", "The number of vertices.").form("(spatial) → integer", |call| call.values(|[shape], _| shape.xy().len() as i32)),
        function("ST_NumGeometries", "The number of a collection's members; 1 for another geometry, and 0 for an empty one.")
            .form("(spatial) → integer", |call| call.values(|[shape], _| members(shape).count() as i32)),
        function("ST_GeometryN", "A collection's nth member, from 1.").form("(spatial, n integer) → spatial", |call| {
            call.bytes(|[shape], row, out| nth(members(shape), row).map(|member| wkb::write(member, out)))
        }),
        function("ST_NumInteriorRings", "The number of a polygon's holes.").also(&["ST_NumInteriorRing"]).form("(spatial) → integer", |call| {
            call.values(|[shape], _| rings(shape).map(|rings| rings.skip(1).count() as i32))
        }),
        function("ST_ExteriorRing", "A polygon's outer ring.").form("(spatial) → spatial", |call| {
            call.geometries(|[shape], _, out| {
                out.reset(shape.dims());
                rings(shape).map(|mut rings| out.add(Kind::LineString, rings.next().into_iter().flat_map(Shape::vertices)))
            })
        }),
        function("ST_InteriorRingN", "A polygon's nth hole, from 1.").form("(spatial, n integer) → spatial", |call| {
            call.geometries(|[shape], row, out| nth(rings(shape)?.skip(1), row).map(|ring| out.set(ring)))
        }),
        function("ST_StartPoint", "The first vertex.").form("(spatial) → spatial", |call| {
            call.geometries(|[shape], _, out| {
 let first = std::iter::successors(Some(shape), |outer| outer.members().next()).last()?;
 (!first.is_empty()).then(|| set_to_vertex(first, 0, out)) })
        }),
        function("ST_EndPoint", "A line's last vertex.").form("(spatial) → spatial", |call| call.geometries(|[line], _, out| vertex_of_line(line, -1, out))),
        function("ST_PointN", "A line's nth vertex, from 1, or from -1 at its end.").form("(spatial, n integer) → spatial", |call| {
            call.geometries(|[line], row, out| vertex_of_line(line, row.integer(1)?, out))
        }),
        function("ST_Dump", "A row for each point, line and polygon in it, as in `SELECT (ST_Dump(g)).geom`. `path` is its place among the members.")
            .unlike_postgis("It belongs in a SELECT list, not in FROM. In a plain DataFusion session, write `unnest(ST_Dump(g))`.")
            .form("(spatial) → geometry_dump[]", dump),
    ]
}

fn only_vertex(point: Shape) -> Result<Option<Vertex>> {
    Ok(of_kind(point, Kind::Point)?.vertices().next())
}

fn plain_coordinate(call: &Call, axis: usize) -> Result<ArrayRef> {
    let mut other = Geometry::default();
    call.each(|row| -> Result<_> {
        if let Some(point) = wkb::as_point(row.bytes(0)) {
            return Ok(Some(point[axis]));
        }
        wkb::read(row.bytes(0), &mut other)?;
        Ok(only_vertex(other.shape())?.map(|vertex| vertex.xy[axis]))
    })
}

fn side(call: &Call, pick: impl Fn(Rect) -> f64) -> Result<ArrayRef> {
    call.values(|[shape], _| (!shape.is_empty()).then(|| pick(shape.bounds())))
}

fn is_closed(shape: Shape) -> bool {
    let position = |vertex: Option<Vertex>| vertex.map(|vertex| (vertex.xy, vertex.zm[0]));
    !shape.is_empty()
        && match shape.kind() {
            Kind::Point => true,
            Kind::LineString => {
                position(shape.vertices().next()) == position(shape.vertices().next_back())
            }
            _ => shape.members().all(is_closed),
        }
}

fn members(shape: Shape) -> impl Iterator<Item = Shape> {
    match shape.kind().is_collection() && !shape.is_empty() {
        true => Either::Left(shape.members()),
        false => Either::Right((!shape.is_empty()).then_some(shape).into_iter()),
    }
}

fn rings(shape: Shape) -> Option<impl Iterator<Item = Shape>> {
    (shape.kind() == Kind::Polygon).then(|| shape.members())
}

fn nth<T>(mut items: impl Iterator<Item = T>, row: Row) -> Option<T> {
    items.nth(usize::try_from(row.integer(1)?).ok()?.checked_sub(1)?)
}

fn set_to_vertex(shape: Shape, place: usize, out: &mut Geometry) {
    out.reset(shape.dims());
    out.add(Kind::Point, [shape.vertex(place)]);
}

fn vertex_of_line(line: Shape, n: i64, out: &mut Geometry) -> Option<()> {
    let count = line.xy().len() as i64;
    let place = if n < 0 { count + n } else { n - 1 };
    (line.kind() == Kind::LineString && (0..count).contains(&place))
        .then(|| set_to_vertex(line, place as usize, out))
}

fn dump(call: &Call) -> Result<ArrayRef> {
    fn visit(shape: Shape, path: &mut Vec<i32>, found: &mut impl FnMut(Shape, &[i32])) {
        if !shape.kind().is_collection() {
            return found(shape, path);
        }
        for (n, member) in (1..).zip(shape.members()) {
            path.push(n);
            visit(member, path, found);
            path.pop();
        }
    }
    let (mut paths, mut parts) = (ListBuilder::new(Int32Builder::new()), BinaryBuilder::new());
    let (mut geometry, mut counts, mut bytes) =
        (Geometry::default(), vec![0; call.rows], Vec::new());
    for (index, count) in counts.iter_mut().enumerate() {
        let Some(row) = call.row(index) else { continue };
        wkb::read(row.bytes(0), &mut geometry)?;
        if !geometry.shape().is_empty() {
            visit(geometry.shape(), &mut Vec::new(), &mut |part, path| {
                bytes.clear();
                wkb::write(part, &mut bytes);
                parts.append_value(&bytes);
                paths.append_value(path.iter().copied().map(Some));
                *count += 1;
            });
        }
    }
    let result = Parameter::Dump.result_field(call.binding.result);
    let DataType::List(item) = result.data_type() else {
        unreachable!("a dump is a list")
    };
    let DataType::Struct(fields) = item.data_type() else {
        unreachable!("its items are structs")
    };
    let items = StructArray::try_new(
        fields.clone(),
        vec![Arc::new(paths.finish()), Arc::new(parts.finish())],
        None,
    )?;
    Ok(Arc::new(ListArray::try_new(
        item.clone(),
        OffsetBuffer::from_lengths(counts),
        Arc::new(items),
        call.nulls.clone(),
    )?))
}
