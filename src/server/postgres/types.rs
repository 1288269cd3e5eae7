//! PostgreSQL's types, and the Arrow types that stand for them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion_pg_catalog::pg_catalog::oid_field::OID_ALIAS_KEY;
use pgwire::api::Type;
use terrane_spatial::SpatialType;

use crate::types::{INTERVAL, TIMESTAMP};

/// From 1970 to 2000, where PostgreSQL counts from.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
/// Marks a field of the catalog that has the one-byte type `"char"`.
pub(super) const CHAR_KEY: &str = "pg.char";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Base {
    Bool,
    Char,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Text,
    Uuid,
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Geometry,
    Geography,
}

/// Each type, its OID, the OID of its arrays, and its size if that is fixed. PostGIS's have no fixed OIDs, so these
/// are in a range that PostgreSQL leaves free.
const TYPES: [(Base, u32, u32, i16); 19] = [
    (Base::Bool, 16, 1000, 1),
    (Base::Char, 18, 1002, 1),
    (Base::Int2, 21, 1005, 2),
    (Base::Int4, 23, 1007, 4),
    (Base::Int8, 20, 1016, 8),
    (Base::Oid, 26, 1028, 4),
    (Base::Float4, 700, 1021, 4),
    (Base::Float8, 701, 1022, 8),
    (Base::Numeric, 1700, 1231, -1),
    (Base::Text, 25, 1009, -1),
    (Base::Uuid, 2950, 2951, 16),
    (Base::Bytea, 17, 1001, -1),
    (Base::Date, 1082, 1182, 4),
    (Base::Time, 1083, 1183, 8),
    (Base::Timestamp, 1114, 1115, 8),
    (Base::Timestamptz, 1184, 1185, 8),
    (Base::Interval, 1186, 1187, 16),
    (Base::Geometry, 16_000, 16_001, -1),
    (Base::Geography, 16_002, 16_003, -1),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PgType {
    pub base: Base,
    pub is_array: bool,
}

impl Base {
    /// `None` for what PostgreSQL has no type for, such as a struct.
    fn of(field: &Field) -> Option<Self> {
        use DataType::*;
        if let Some(spatial) = SpatialType::of(field) {
            return Some(if spatial.is_geography {
                Self::Geography
            } else {
                Self::Geometry
            });
        }
        Some(match field.data_type() {
            Int32 if field.metadata().contains_key(OID_ALIAS_KEY) => Self::Oid,
            _ if field.metadata().contains_key(CHAR_KEY) => Self::Char,
            Dictionary(_, values) => {
                return Self::of(&Field::new("", DataType::clone(values), true));
            }
            Boolean => Self::Bool,
            Int8 | UInt8 | Int16 => Self::Int2,
            UInt16 | Int32 => Self::Int4,
            UInt32 | Int64 | UInt64 => Self::Int8,
            Float16 | Float32 => Self::Float4,
            Float64 => Self::Float8,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(_, Some(_)) => Self::Timestamptz,
            Interval(_) | Duration(_) => Self::Interval,
            other if other.is_decimal() => Self::Numeric,
            other if other.is_binary() => Self::Bytea,
            other if other.is_string() || other.is_null() => Self::Text,
            _ => return None,
        })
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 | Self::Oid => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            // A value brings its own digits.
            Self::Numeric => DataType::Decimal128(18, 3),
            Self::Char | Self::Text | Self::Uuid => DataType::Utf8View,
            Self::Bytea | Self::Geometry | Self::Geography => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => TIMESTAMP,
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Interval => INTERVAL,
        }
    }

    pub fn is_spatial(self) -> bool {
        matches!(self, Self::Geometry | Self::Geography)
    }
}

impl PgType {
    pub const TEXT: Self = Self::single(Base::Text);

    pub const fn single(base: Base) -> Self {
        Self {
            base,
            is_array: false,
        }
    }

    /// What has no type of PostgreSQL's is sent as text.
    pub fn of(field: &Field) -> Self {
        match (Base::of(field), field.data_type()) {
            (Some(base), _) => Self::single(base),
            (
                _,
                DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
            ) => Base::of(item).map_or(Self::TEXT, |base| Self {
                base,
                is_array: true,
            }),
            _ => Self::TEXT,
        }
    }

    /// `None` if the type is left open, or is not one of ours.
    pub fn with_oid(oid: u32) -> Option<Self> {
        let oid = match Type::from_oid(oid) {
            Some(Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON) => Type::TEXT.oid(),
            Some(Type::VARCHAR_ARRAY | Type::BPCHAR_ARRAY | Type::NAME_ARRAY) => {
                Type::TEXT_ARRAY.oid()
            }
            _ => oid,
        };
        TYPES
            .iter()
            .find(|&&(_, single, array, _)| oid == single || oid == array)
            .map(|&(base, _, array, _)| Self {
                base,
                is_array: oid == array,
            })
    }

    /// Whether it names a type, and not one of ours.
    pub fn is_foreign(oid: u32) -> bool {
        oid != 0 && oid != Type::UNKNOWN.oid() && Self::with_oid(oid).is_none()
    }

    pub fn oid(self) -> u32 {
        let (_, single, array, _) = TYPES[self.base as usize];
        if self.is_array { array } else { single }
    }

    pub fn size(self) -> i16 {
        if self.is_array {
            -1
        } else {
            TYPES[self.base as usize].3
        }
    }

    /// What a field has besides its type: a decimal's digits.
    pub fn modifier(field: &Field) -> i32 {
        match *field.data_type() {
            DataType::Decimal128(digits, scale @ 0..) => {
                (i32::from(digits) << 16 | i32::from(scale)) + 4
            }
            _ => -1,
        }
    }

    pub fn data_type(self) -> DataType {
        match self.is_array {
            true => DataType::List(Arc::new(Field::new_list_field(self.base.data_type(), true))),
            false => self.base.data_type(),
        }
    }
}
