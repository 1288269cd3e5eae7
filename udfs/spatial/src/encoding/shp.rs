//! The `.shp` part of a Shapefile.

use std::ops::Range;

use arrow::array::BinaryArray;

use super::wkb;
use crate::column::bytes_column;
use crate::geometry::{Dims, Geometry, Kind, Shape, Vertex};
use crate::index::{BoxTree, Rect};
use crate::planar::measure::signed_area;
use crate::planar::{Edge, Location, Winding};
use crate::{Error, Result};

const HEADER_BYTES: usize = 100;
const FILE_CODE: [u8; 4] = 9994u32.to_be_bytes();
/// An M below this stands for none.
const NO_MEASURE: f64 = -1e38;

fn malformed(cause: &str) -> Error {
    Error::Malformed {
        format: "Shapefile",
        cause: cause.to_owned(),
    }
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take<const N: usize>(&mut self, count: usize) -> Result<&'a [[u8; N]]> {
        let taken = self.0.split_off(..count.saturating_mul(N));
        Ok(taken
            .ok_or_else(|| malformed("it is shorter than it declares"))?
            .as_chunks()
            .0)
    }

    fn count(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.take(1)?[0]) as usize)
    }
}

/// The shapes of a `.shp` file, as WKB. One line or one polygon is not made a collection.
pub fn shapes_of_shp(file: &[u8]) -> Result<BinaryArray> {
    let Some(rest) = file
        .get(HEADER_BYTES..)
        .filter(|_| file.starts_with(&FILE_CODE))
    else {
        return Err(malformed("it does not start as a .shp file does"));
    };
    let (mut rest, mut records) = (Bytes(rest), Vec::new());
    while !rest.0.is_empty() {
        let words = u32::from_be_bytes(rest.take(2)?[1]);
        records.push(rest.take::<2>(words as usize)?.as_flattened());
    }
    let mut geometry = Geometry::default();
    bytes_column(records.len(), |row, out| {
        let is_present = read_record(Bytes(records[row]), &mut geometry)?;
        if is_present {
            geometry.check()?;
            wkb::write(geometry.shape(), out);
        }
        Ok(is_present)
    })
}

fn read_record(mut record: Bytes, out: &mut Geometry) -> Result<bool> {
    let code = record.count()?;
    let kind = match (code / 10, code % 10) {
        (0, 0) => return Ok(false),
        (..3, 1) => Kind::Point,
        (..3, 3) => Kind::LineString,
        (..3, 5) => Kind::Polygon,
        (..3, 8) => Kind::MultiPoint,
        _ => {
            return Err(malformed(&format!(
                "shape type {code} is not a point, line or polygon"
            )));
        }
    };
    // Only a lone point has no box before each of its sections.
    let ends = if kind == Kind::Point { 0 } else { 2 };
    record.take::<16>(ends)?;
    let parts = if matches!(kind, Kind::LineString | Kind::Polygon) {
        record.count()?
    } else {
        0
    };
    let count = if kind == Kind::Point {
        1
    } else {
        record.count()?
    };
    let starts = record
        .take(parts)?
        .iter()
        .map(|&start| u32::from_le_bytes(start) as usize);
    let xy = record.take::<8>(count.saturating_mul(2))?;
    let mut section = |is_present: bool| -> Result<&[[u8; 8]]> {
        Ok(if is_present {
            &record.take(ends + count)?[ends..]
        } else {
            &[]
        })
    };
    let z = section(code / 10 == 1)?;
    let m = section(code >= 10).unwrap_or_default();
    let dims = Dims {
        z: !z.is_empty(),
        m: m.iter().any(|&m| f64::from_le_bytes(m) >= NO_MEASURE),
    };

    let number =
        |all: &[[u8; 8]], place: usize| all.get(place).copied().map_or(0.0, f64::from_le_bytes);
    let vertex = |place| Vertex {
        xy: [number(xy, 2 * place), number(xy, 2 * place + 1)],
        zm: [number(z, place), number(m, place)],
    };
    let mut ranges: Vec<Range<usize>> = starts
        .clone()
        .zip(starts.skip(1).chain([count]))
        .map(|(start, end)| start..end)
        .collect();
    if ranges.iter().any(|range| range.start > range.end) {
        return Err(malformed("a shape's parts are out of order"));
    } else if parts == 0 {
        ranges.extend((0..count).map(|place| place..place + 1));
    }
    let mut all = Geometry::default();
    all.reset(dims);
    let open = all.open(Kind::GeometryCollection);
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        let is_open_ring =
            kind == Kind::Polygon && vertex(range.start).xy != vertex(range.end - 1).xy;
        let places = range.clone().chain(is_open_ring.then_some(range.start));
        all.add(
            if parts == 0 {
                Kind::Point
            } else {
                Kind::LineString
            },
            places.map(vertex),
        );
    }
    all.close(open);
    all.check()?;

    let all = if kind == Kind::Polygon {
        polygons_of(all.shape())
    } else {
        all
    };
    out.reset(dims);
    match all.shape().members().collect::<Vec<_>>()[..] {
        [] => out.add_empty(kind),
        [only] if kind != Kind::MultiPoint => out.append(only),
        _ => out.collect(all.shape().members()),
    }
    Ok(true)
}

/// Rings come in any order, and holes run counter-clockwise. Each goes to the smallest ring around it.
fn polygons_of(rings: Shape) -> Geometry {
    let all: Vec<_> = rings
        .members()
        .map(|ring| (ring, signed_area(ring.xy())))
        .collect();
    let shells = all.iter().map(|(ring, area)| {
        if *area <= 0.0 {
            ring.bounds()
        } else {
            Rect::EMPTY
        }
    });
    let (shells, mut holes) = (
        BoxTree::sorting(&shells.collect::<Vec<_>>()),
        vec![Some(Vec::new()); all.len()],
    );
    for (place, &(hole, _)) in all.iter().enumerate().filter(|(_, (_, area))| *area > 0.0) {
        let (bounds, mut around) = (hole.bounds(), Vec::new());
        shells.visit(|shell| shell.contains(&bounds), |shell| around.push(shell));
        around.sort_by(|&a, &b| all[b].1.total_cmp(&all[a].1));
        let holds = |shell: &usize| {
            let locations = hole
                .xy()
                .iter()
                .map(|&point| Winding::locate(Edge::along(all[*shell].0.xy()), point));
            locations
                .into_iter()
                .find(|&location| location != Location::Boundary)
                != Some(Location::Exterior)
        };
        if let Some(shell) = around.into_iter().find(holds) {
            holes[place] = None;
            holes[shell].get_or_insert_default().push(hole);
        }
    }
    let mut polygons = Geometry::default();
    polygons.reset(rings.dims());
    let collection = polygons.open(Kind::GeometryCollection);
    for (shell, holes) in all
        .iter()
        .zip(holes)
        .filter_map(|((shell, _), holes)| Some((*shell, holes?)))
    {
        let polygon = polygons.open(Kind::Polygon);
        [shell]
            .into_iter()
            .chain(holes)
            .for_each(|ring| polygons.append(ring));
        polygons.close(polygon);
    }
    polygons.close(collection);
    polygons
}
