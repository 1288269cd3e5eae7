//! Well-known binary. Columns hold little-endian ISO WKB, so that equal values have equal bytes. The
//! reader also takes the other byte order, and PostGIS's extended form.

use arrow::datatypes::ToByteSlice;

use super::{OPEN_RING, has_open_ring};
use crate::geometry::{Coord, Dims, Geometry, Kind, MAX_NESTING, Shape, too_deep};
use crate::{Error, Result};

const HAS_Z: u32 = 1 << 31;
const HAS_M: u32 = 1 << 30;
const HAS_SRID: u32 = 1 << 29;
const POINT_HEADER: [u8; 5] = [1, 1, 0, 0, 0];
pub(crate) const POINT_BYTES: usize = 21;

/// The position of a plain point with finite coordinates, which is what most values are.
#[inline(always)]
pub(crate) fn as_point(bytes: &[u8]) -> Option<Coord> {
    let bytes: &[u8; POINT_BYTES] = bytes.try_into().ok()?;
    let number = |at: usize| f64::from_le_bytes(*bytes[at..].first_chunk().expect("8 are left"));
    let [x, y] = [number(5), number(13)];
    (bytes[..5] == POINT_HEADER && x.is_finite() & y.is_finite()).then_some([x, y])
}

#[inline(always)]
pub(crate) fn point([x, y]: Coord) -> [u8; POINT_BYTES] {
    let mut bytes = [0; POINT_BYTES];
    bytes[..5].copy_from_slice(&POINT_HEADER);
    bytes[5..13].copy_from_slice(&x.to_le_bytes());
    bytes[13..].copy_from_slice(&y.to_le_bytes());
    bytes
}

/// Returns the SRID that extended WKB names, or 0.
#[inline(always)]
pub(crate) fn read(bytes: &[u8], out: &mut Geometry) -> Result<i32> {
    match as_point(bytes) {
        Some(point) => {
            out.reset(Dims::XY);
            out.add(Kind::Point, [point]);
            Ok(0)
        }
        None => read_any(bytes, out),
    }
}

/// What a value is, without reading the rest of it.
#[inline]
pub(crate) fn header(bytes: &[u8]) -> Result<(Kind, Dims)> {
    Reader {
        rest: bytes,
        little_endian: true,
        srid: 0,
        out: &mut Geometry::default(),
    }
    .header()
}

fn read_any(bytes: &[u8], out: &mut Geometry) -> Result<i32> {
    let mut reader = Reader {
        rest: bytes,
        little_endian: true,
        srid: 0,
        out,
    };
    reader.geometry(None, 0)?;
    if !reader.rest.is_empty() {
        return Err(malformed("bytes are left after the geometry"));
    } else if has_open_ring(reader.out.shape()) {
        return Err(malformed(OPEN_RING));
    }
    reader.out.check()?;
    Ok(reader.srid)
}

fn malformed(cause: impl Into<String>) -> Error {
    Error::Malformed {
        format: "WKB",
        cause: cause.into(),
    }
}

struct Reader<'a> {
    rest: &'a [u8],
    little_endian: bool,
    srid: i32,
    out: &'a mut Geometry,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        (self.rest.split_off(..count)).ok_or_else(|| malformed("it is shorter than it declares"))
    }

    fn integer(&mut self) -> Result<u32> {
        let integer = u32::from_le_bytes(self.take(4)?.try_into().expect("4 were taken"));
        Ok(if self.little_endian {
            integer
        } else {
            integer.swap_bytes()
        })
    }

    fn header(&mut self) -> Result<(Kind, Dims)> {
        self.little_endian = match self.take(1)?[0] {
            order @ 0..=1 => order == 1,
            other => return Err(malformed(format!("{other} is no byte order"))),
        };
        let code = self.integer()?;
        if code & HAS_SRID != 0 {
            self.srid = (self.integer()? as i32).max(0);
        }
        let iso = code & !(HAS_Z | HAS_M | HAS_SRID);
        let kind = Kind::ALL.get((iso as usize % 1000).wrapping_sub(1));
        let Some(&kind) = kind.filter(|_| iso < 4000) else {
            return Err(malformed(format!(
                "type {iso} is not a point, line, polygon or collection"
            )));
        };
        let dims = Dims {
            z: code & HAS_Z != 0 || iso / 1000 % 2 == 1,
            m: code & HAS_M != 0 || iso >= 2000,
        };
        Ok((kind, dims))
    }

    fn geometry(&mut self, parent: Option<Kind>, depth: usize) -> Result<()> {
        let (kind, dims) = self.header()?;
        match parent {
            None => self.out.reset(dims),
            Some(_) if dims != self.out.dims => {
                return Err(malformed("its members differ in Z or M"));
            }
            Some(parent) if parent.member().is_some_and(|member| member != kind) => {
                return Err(malformed(format!(
                    "a {} holds a {}",
                    parent.name(),
                    kind.name()
                )));
            }
            Some(_) => {}
        }
        let open = self.out.open(kind);
        match kind {
            Kind::Point => {
                self.vertices(1)?;
                if self
                    .out
                    .xy
                    .pop_if(|xy| xy.iter().all(|n| n.is_nan()))
                    .is_some()
                {
                    self.out.zm.pop();
                }
            }
            Kind::LineString => self.line()?,
            Kind::Polygon => {
                for _ in 0..self.integer()? {
                    let ring = self.out.open(Kind::LineString);
                    self.line()?;
                    self.out.close_if(ring, |ring| !ring.is_empty());
                }
            }
            _ if depth == MAX_NESTING => return Err(too_deep()),
            _ => (0..self.integer()?).try_for_each(|_| self.geometry(Some(kind), depth + 1))?,
        }
        self.out.close(open);
        Ok(())
    }

    fn line(&mut self) -> Result<()> {
        let count = self.integer()?;
        self.vertices(count as usize)
    }

    fn vertices(&mut self, count: usize) -> Result<()> {
        let dims = self.out.dims;
        let (numbers, _) = self
            .take(count.saturating_mul(dims.count() * 8))?
            .as_chunks::<8>();
        if dims == Dims::XY && self.little_endian {
            let (pairs, _) = numbers.as_chunks::<2>();
            self.out
                .xy
                .extend(pairs.iter().map(|pair| pair.map(f64::from_le_bytes)));
            return Ok(());
        }
        let decode = if self.little_endian {
            f64::from_le_bytes
        } else {
            f64::from_be_bytes
        };
        for vertex in numbers.chunks(dims.count()) {
            let number = |place| vertex.get(place).copied().map_or(0.0, decode);
            self.out.push(dims.vertex(std::array::from_fn(number)));
        }
        Ok(())
    }
}

/// Appends little-endian ISO WKB.
#[inline]
pub(crate) fn write(shape: Shape, out: &mut Vec<u8>) {
    match shape.as_point().filter(|_| shape.dims() == Dims::XY) {
        Some(xy) => out.extend_from_slice(&point(xy)),
        None => write_as(shape, None, out),
    }
}

/// Appends PostGIS's extended WKB, which names an SRID other than 0.
pub(crate) fn write_extended(shape: Shape, srid: i32, out: &mut Vec<u8>) {
    write_as(shape, Some(srid), out);
}

fn write_as(shape: Shape, extended: Option<i32>, out: &mut Vec<u8>) {
    let (kind, dims) = (shape.kind(), shape.dims());
    let (z, m) = (u32::from(dims.z), u32::from(dims.m));
    let flags = match extended {
        None => z * 1000 + m * 2000,
        Some(srid) => z * HAS_Z + m * HAS_M + u32::from(srid != 0) * HAS_SRID,
    };
    let [a, b, c, d] = (kind as u32 + flags).to_le_bytes();
    out.extend_from_slice(&[1, a, b, c, d]);
    if let Some(srid @ 1..) = extended {
        out.extend_from_slice(&srid.to_le_bytes());
    }
    match kind {
        Kind::Point if shape.is_empty() => out.extend(f64::NAN.to_le_bytes().repeat(dims.count())),
        Kind::Point => write_vertices(shape, out),
        Kind::LineString => write_line(shape, out),
        _ => {
            out.extend_from_slice(&(shape.members().count() as u32).to_le_bytes());
            for member in shape.members() {
                match kind {
                    Kind::Polygon => write_line(member, out),
                    _ => write_as(member, extended.and(Some(0)), out),
                }
            }
        }
    }
}

/// Appends a line, or a polygon of one closed ring, without its being built first.
#[inline]
pub(crate) fn write_path(kind: Kind, vertices: &[Coord], out: &mut Vec<u8>) {
    out.extend_from_slice(&[1, kind as u8, 0, 0, 0]);
    if kind == Kind::Polygon {
        out.extend_from_slice(&1u32.to_le_bytes());
    }
    out.extend_from_slice(&(vertices.len() as u32).to_le_bytes());
    write_positions(vertices, out);
}

#[inline]
fn write_positions(positions: &[Coord], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(positions.as_flattened().to_byte_slice());
    if cfg!(target_endian = "big") {
        out[start..].chunks_mut(8).for_each(<[u8]>::reverse);
    }
}

fn write_line(line: Shape, out: &mut Vec<u8>) {
    out.extend_from_slice(&(line.xy().len() as u32).to_le_bytes());
    write_vertices(line, out);
}

fn write_vertices(shape: Shape, out: &mut Vec<u8>) {
    match shape.dims() {
        Dims::XY => write_positions(shape.xy(), out),
        dims => {
            let numbers = shape.vertices().flat_map(|vertex| dims.numbers(vertex));
            out.extend(numbers.flat_map(f64::to_le_bytes));
        }
    }
}
