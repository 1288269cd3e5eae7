//! A form's parameters and result, read from the way the reference page writes them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use crate::SpatialType;
use crate::column::is_bytes;
use crate::types::{item_type, list_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Geometry,
    Geography,
    /// Either. A result is what the arguments are.
    Spatial,
    Geometries,
    /// A list of `path` and `geom`.
    Dump,
    Double,
    Integer,
    /// A constant integer, which is the result's SRID.
    Srid,
    Text,
    Bytes,
    Boolean,
}

impl Parameter {
    fn named(name: &str) -> Self {
        match name {
            "geometry" => Self::Geometry,
            "geography" => Self::Geography,
            "spatial" => Self::Spatial,
            "geometry[]" => Self::Geometries,
            "geometry_dump[]" => Self::Dump,
            "double" => Self::Double,
            "integer" => Self::Integer,
            "srid" => Self::Srid,
            "text" => Self::Text,
            "bytea" => Self::Bytes,
            "boolean" => Self::Boolean,
            _ => unreachable!("{name} is in no signature"),
        }
    }

    pub fn is_spatial(self) -> bool {
        matches!(self, Self::Geometry | Self::Geography | Self::Spatial)
    }

    /// As in PostGIS, text and bytes serve as either spatial type, and a geometry as a geography.
    pub fn takes(self, field: &Field) -> bool {
        let data_type = field.data_type();
        let is_geography =
            |found: Option<SpatialType>| found.is_some_and(|found| found.is_geography);
        data_type.is_null()
            || match self {
                Self::Geometry if is_geography(SpatialType::of(field)) => false,
                Self::Geometry | Self::Geography | Self::Spatial => SpatialType::can_convert(field),
                Self::Geometries => {
                    matches!(data_type, DataType::List(item) if is_bytes(item.data_type()))
                        && !is_geography(item_type(field))
                }
                Self::Dump => false,
                Self::Double => data_type.is_numeric(),
                Self::Integer | Self::Srid => data_type.is_integer(),
                Self::Text => data_type.is_string(),
                Self::Bytes => data_type.is_binary(),
                Self::Boolean => *data_type == DataType::Boolean,
            }
    }

    pub fn result_field(self, spatial: SpatialType) -> FieldRef {
        let plain = |data_type| Arc::new(Field::new("", data_type, true));
        match self {
            Self::Geometry | Self::Geography | Self::Spatial => Arc::new(spatial.field("")),
            Self::Geometries => list_of(spatial.field("")),
            Self::Dump => {
                let path = Field::new("path", DataType::new_list(DataType::Int32, true), true);
                list_of(Field::new_struct(
                    "",
                    vec![path, spatial.field("geom")],
                    true,
                ))
            }
            Self::Double => plain(DataType::Float64),
            Self::Integer | Self::Srid => plain(DataType::Int32),
            Self::Text => plain(DataType::Utf8),
            Self::Bytes => plain(DataType::Binary),
            Self::Boolean => plain(DataType::Boolean),
        }
    }
}

pub(super) struct Signature {
    /// Such as `(x double, y double, [srid]) → geometry`.
    pub text: &'static str,
    pub parameters: Vec<Parameter>,
    required: usize,
    pub result: Parameter,
}

impl Signature {
    pub fn parse(text: &'static str) -> Self {
        let (list, result) = text[1..].split_once(") → ").expect("it has a result");
        let parameter = |written: &str| {
            let written = written
                .strip_prefix('[')
                .map_or(written, |optional| &optional[..optional.len() - 1]);
            Parameter::named(written.rsplit(' ').next().unwrap_or(written))
        };
        Self {
            text,
            parameters: list.split(", ").map(parameter).collect(),
            required: list
                .split(", ")
                .filter(|written| !written.starts_with('['))
                .count(),
            result: Parameter::named(result),
        }
    }

    pub fn takes(&self, fields: &[FieldRef]) -> bool {
        (self.required..=self.parameters.len()).contains(&fields.len())
            && self
                .parameters
                .iter()
                .zip(fields)
                .all(|(parameter, field)| parameter.takes(field))
    }
}
