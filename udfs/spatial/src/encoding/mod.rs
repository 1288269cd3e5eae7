//! Geometries as bytes and as text. Every reader checks nesting and declared sizes before it allocates.

pub(crate) mod geohash;
pub(crate) mod geojson;
mod number;
pub(crate) mod shp;
pub(crate) mod wkb;
pub(crate) mod wkt;

use crate::geometry::{Geometry, Kind, Shape};
use crate::{Error, Result};

/// Reads text in any form that PostGIS casts to a geometry: WKT, EWKT, hex (E)WKB or GeoJSON.
/// Returns its SRID, or 0.
pub(crate) fn read_text(text: &str, out: &mut Geometry) -> Result<i32> {
    let text = text.trim_ascii();
    match text.as_bytes() {
        [b'{', ..] => geojson::read(text, out),
        [b'0', ..] => wkb::read(&unhex(text)?, out),
        _ => wkt::read(text, out),
    }
}

fn unhex(text: &str) -> Result<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
    let bytes = text.as_bytes().chunks(2).map(byte).collect::<Option<_>>();
    bytes.ok_or_else(|| Error::Malformed {
        format: "WKB",
        cause: format!("{} is not pairs of hex digits", excerpt(text)),
    })
}

/// The start of a user's text, for a message.
fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(60)];
    format!("'{start}{}'", if start == text { "" } else { "…" })
}

const OPEN_RING: &str = "a ring does not end where it starts";

fn has_open_ring(shape: Shape) -> bool {
    let mut rings = shape.parts_of(Kind::Polygon).flat_map(Shape::members);
    rings.any(|ring| ring.xy().first() != ring.xy().last())
}
