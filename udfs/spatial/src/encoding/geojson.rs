//! The geometry objects of GeoJSON.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{OPEN_RING, excerpt, has_open_ring, number};
use crate::geometry::{Dims, Geometry, Kind, MAX_NESTING, Shape, Vertex, too_deep};
use crate::{Error, Result, crs};

/// The decimals that PostGIS writes unless told otherwise.
pub(crate) const DECIMALS: usize = 9;

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    #[serde(borrow)]
    geometries: Option<Vec<&'a RawValue>>,
    crs: Option<Value>,
}

/// Returns the SRID that the object's `crs` names, or else 4326.
pub(crate) fn read(text: &str, out: &mut Geometry) -> Result<i32> {
    // Whether there is a Z is known only at the end: one vertex with it gives it to all.
    out.reset(Dims::of_count(3));
    let mut has_z = false;
    let crs = read_object(text, out, &mut has_z, 0)?;
    if !has_z {
        out.drop_z_and_m();
    }
    if has_open_ring(out.shape()) {
        return Err(malformed(OPEN_RING, text));
    }
    out.check()?;
    Ok(crs.map_or(crs::WGS84, |crs| crs::srid_of_json(&crs)))
}

fn malformed(cause: impl fmt::Display, text: &str) -> Error {
    Error::Malformed {
        format: "GeoJSON",
        cause: format!("{cause} in {}", excerpt(text)),
    }
}

fn read_object(
    text: &str,
    out: &mut Geometry,
    has_z: &mut bool,
    depth: usize,
) -> Result<Option<Value>> {
    let object: Object = serde_json::from_str(text).map_err(|cause| malformed(cause, text))?;
    match (
        Kind::with_dims(&object.kind),
        object.coordinates,
        object.geometries,
    ) {
        (Some((Kind::GeometryCollection, _)), ..) if depth == MAX_NESTING => return Err(too_deep()),
        (Some((Kind::GeometryCollection, _)), _, Some(members)) => {
            let open = out.open(Kind::GeometryCollection);
            for member in members {
                read_object(member.get(), out, has_z, depth + 1)?;
            }
            out.close(open);
        }
        (Some((kind, Dims::XY)), Some(coordinates), _) if kind != Kind::GeometryCollection => {
            let seed = Coordinates {
                kind: Some(kind),
                out,
                has_z,
            };
            seed.deserialize(coordinates)
                .map_err(|cause| malformed(cause, text))?;
        }
        (Some(_), ..) => return Err(malformed("there are no coordinates", text)),
        (None, ..) => {
            return Err(malformed(
                format!("{} is no type of geometry", excerpt(&object.kind)),
                text,
            ));
        }
    }
    Ok(object.crs)
}

/// Reads nested arrays straight into a geometry.
struct Coordinates<'a> {
    /// `None` for one position of a line.
    kind: Option<Kind>,
    out: &'a mut Geometry,
    has_z: &'a mut bool,
}

impl<'de> DeserializeSeed<'de> for Coordinates<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Coordinates<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of coordinates")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { kind, out, has_z } = self;
        let open = kind.map(|kind| out.open(kind));
        if let Some(kind) = kind.filter(|&kind| kind != Kind::Point) {
            let kind = kind.member();
            while items
                .next_element_seed(Coordinates { kind, out, has_z })?
                .is_some()
            {}
        } else {
            let (mut numbers, mut count) = ([0.0; 4], 0);
            while let Some(number) = items.next_element()? {
                numbers[count.min(3)] = number;
                count += 1;
            }
            match count {
                0 if kind.is_some() => {}
                0 | 1 => return Err(de::Error::custom("a position has fewer than two numbers")),
                _ => out.push(Vertex {
                    xy: [numbers[0], numbers[1]],
                    zm: [numbers[2], 0.0],
                }),
            }
            *has_z |= count > 2;
        }
        if let Some(open) = open {
            out.close(open);
        }
        Ok(())
    }
}

/// As in PostGIS, a `crs` is written for an SRID other than 0 and 4326, and M is left out.
pub(crate) fn write(shape: Shape, srid: i32, decimals: usize, out: &mut Vec<u8>) {
    out.extend(br#"{"type":""#);
    out.extend(shape.kind().name().bytes());
    out.extend(b"\",");
    if srid != 0 && srid != crs::WGS84 {
        write!(out, r#""crs":{},"#, crs::geojson_member(srid)).expect("a Vec takes every write");
    }
    if shape.kind() == Kind::GeometryCollection {
        out.extend(br#""geometries":"#);
        list(shape.members(), out, |member, out| {
            write(member, 0, decimals, out)
        });
    } else {
        out.extend(br#""coordinates":"#);
        coordinates(shape, decimals, out);
    }
    out.push(b'}');
}

fn coordinates(shape: Shape, decimals: usize, out: &mut Vec<u8>) {
    let dims = Dims {
        m: false,
        ..shape.dims()
    };
    let position = |vertex, out: &mut Vec<u8>| {
        list(dims.numbers(vertex), out, |value, out| {
            number::write(value, decimals, out)
        });
    };
    match shape.kind() {
        Kind::Point if !shape.is_empty() => position(shape.vertex(0), out),
        Kind::LineString => list(shape.vertices(), out, position),
        _ => list(shape.members(), out, |member, out| {
            coordinates(member, decimals, out)
        }),
    }
}

fn list<T>(items: impl Iterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(b'[');
    for item in items {
        write(item, out);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}
