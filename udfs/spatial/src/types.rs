//! `GEOMETRY` and `GEOGRAPHY` as Arrow fields: WKB in a `Binary` column, tagged `geoarrow.wkb`.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde_json::{Value, json};

use crate::error::refuse;
use crate::geometry::{Dims, Kind};
use crate::{Error, Result, crs};

pub(crate) const NAME_KEY: &str = "ARROW:extension:name";
pub(crate) const WKB: &str = "geoarrow.wkb";
const METADATA_KEY: &str = "ARROW:extension:metadata";
/// GeoArrow has no place for the `Point` of `GEOMETRY(Point)`.
const SUBTYPE_KEY: &str = "terrane:subtype";

/// The type of a column of geometries or geographies.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct SpatialType {
    /// Whether edges are great circles, and measures are in metres.
    pub is_geography: bool,
    /// An EPSG code, or 0 if the coordinate system is unknown.
    pub srid: i32,
    /// The only kind, if there is one, and the only dimensions that its values may have.
    pub subtype: Option<(Option<Kind>, Dims)>,
}

impl SpatialType {
    /// Any geometry in this system.
    pub const fn geometry(srid: i32) -> Self {
        Self {
            is_geography: false,
            srid,
            subtype: None,
        }
    }

    /// The type of a field in any GeoArrow encoding.
    pub fn of(field: &Field) -> Option<Self> {
        let metadata = field.metadata();
        let name = metadata.get(NAME_KEY)?;
        if !name.starts_with("geoarrow.") && name != "ogc.wkb" {
            return None;
        }
        let details = metadata
            .get(METADATA_KEY)
            .and_then(|text| serde_json::from_str(text).ok());
        let mut this = Self::described(&details.unwrap_or_default());
        this.subtype = metadata
            .get(SUBTYPE_KEY)
            .and_then(|name| subtype_named(name));
        Some(this)
    }

    /// From the `crs` and `edges` of GeoArrow's or GeoParquet's metadata.
    pub fn described(details: &Value) -> Self {
        let plain = Self::geometry(crs::srid_of_json(&details["crs"]));
        plain.as_geography(
            details["edges"]
                .as_str()
                .is_some_and(|edges| edges != "planar"),
        )
    }

    /// Reads a type such as `GEOMETRY(Point, 4326)`. `None` if it is another type.
    pub(crate) fn named(name: &str, modifiers: &[String]) -> Result<Option<Self>> {
        let name = name.to_lowercase();
        let is_geography = name == "geography";
        if !is_geography && name != "geometry" {
            return Ok(None);
        }
        let subtype = modifiers.first().map(|name| subtype_named(name));
        let srid = modifiers.get(1).map_or(Ok(0), |srid| srid.parse());
        let (None | Some(Some(_)), Ok(srid), ..=2) = (subtype, srid, modifiers.len()) else {
            refuse!(
                BadCall,
                "{name}({}) is no type; write it as {name}(Point, 4326)",
                modifiers.join(", ")
            );
        };
        let this = Self {
            subtype: subtype.flatten(),
            ..Self::geometry(0)
        };
        this.as_geography(is_geography).in_system(srid).map(Some)
    }

    pub(crate) fn as_geography(self, is_geography: bool) -> Self {
        let srid = if is_geography && self.srid == 0 {
            crs::WGS84
        } else {
            self.srid
        };
        Self {
            is_geography,
            srid,
            ..self
        }
    }

    pub(crate) fn in_system(self, srid: i64) -> Result<Self> {
        if srid > crs::MAX_SRID.into() {
            refuse!(BadValue, "SRID {srid} is over {}", crs::MAX_SRID);
        }
        let this = Self {
            srid: srid.max(0) as i32,
            ..self
        }
        .as_geography(self.is_geography);
        if this.is_geography && !crs::is_longitude_latitude(this.srid) {
            refuse!(
                BadValue,
                "a geography needs longitudes and latitudes, which SRID {srid} is not; convert with ST_Transform(g, 4326)"
            );
        }
        Ok(this)
    }

    /// The type that holds the values of both. An SRID of 0 adopts the other.
    pub(crate) fn common(self, other: Self) -> Result<Self> {
        let merged = Self {
            subtype: self.subtype.filter(|_| self.subtype == other.subtype),
            is_geography: self.is_geography || other.is_geography,
            srid: common_srid(self.srid, other.srid)?,
        };
        Ok(merged)
    }

    /// What makes a `Binary` field one of this type.
    pub fn metadata(self) -> HashMap<String, String> {
        let mut details = json!({});
        if self.srid != 0 {
            details = json!({"crs": format!("EPSG:{}", self.srid), "crs_type": "authority_code"});
        }
        if self.is_geography {
            details["edges"] = "spherical".into();
        }
        let subtype = self.subtype_name().map(|name| (SUBTYPE_KEY, name));
        let all = [
            (NAME_KEY, WKB.to_owned()),
            (METADATA_KEY, details.to_string()),
        ];
        all.into_iter()
            .chain(subtype)
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }

    /// A nullable field of this type.
    pub fn field(self, name: &str) -> Field {
        Field::new(name, DataType::Binary, true).with_metadata(self.metadata())
    }

    /// The name of its values' kind, and how many numbers a point of theirs has.
    pub fn kind_and_dimensions(self) -> (&'static str, usize) {
        self.subtype.map_or(("Geometry", 2), |(kind, dims)| {
            (kind.map_or("Geometry", Kind::name), dims.count())
        })
    }

    fn subtype_name(self) -> Option<String> {
        let (kind, dims) = self.subtype?;
        Some(format!(
            "{}{}",
            kind.map_or("Geometry", Kind::name),
            dims.suffix()
        ))
    }
}

/// As PostGIS names it.
impl fmt::Display for SpatialType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_geography {
            "geography"
        } else {
            "geometry"
        })?;
        match (self.subtype_name(), self.srid) {
            (None, 0) => Ok(()),
            (Some(subtype), 0) => write!(f, "({subtype})"),
            (subtype, srid) => write!(f, "({},{srid})", subtype.as_deref().unwrap_or("Geometry")),
        }
    }
}

fn subtype_named(name: &str) -> Option<(Option<Kind>, Dims)> {
    let any = || {
        Some((
            None,
            Dims::named(name.to_lowercase().strip_prefix("geometry")?)?,
        ))
    };
    Kind::with_dims(name)
        .map(|(kind, dims)| (Some(kind), dims))
        .or_else(any)
}

pub(crate) fn common_srid(a: i32, b: i32) -> Result<i32> {
    match a == b || a == 0 || b == 0 {
        true => Ok(a.max(b)),
        false => Err(Error::MixedSrids(a, b)),
    }
}

/// Whether the field is spatial, or is a list or struct with something spatial inside.
pub fn holds_spatial(field: &Field) -> bool {
    SpatialType::of(field).is_some()
        || match field.data_type() {
            DataType::List(item) => holds_spatial(item),
            DataType::Struct(fields) => fields.iter().any(|field| holds_spatial(field)),
            _ => false,
        }
}

/// The type of a list's items, if they are spatial.
pub(crate) fn item_type(field: &Field) -> Option<SpatialType> {
    match field.data_type() {
        DataType::List(item) => SpatialType::of(item),
        _ => None,
    }
}

pub(crate) fn list_of(item: Field) -> FieldRef {
    Arc::new(Field::new_list(
        "",
        item.with_name(Field::LIST_FIELD_DEFAULT_NAME),
        true,
    ))
}
