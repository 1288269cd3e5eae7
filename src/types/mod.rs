//! SQL types as Arrow types, casts between them, and values as text.

mod cast;
mod list_text;
mod spatial;
mod text;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use terrane_spatial::SpatialType;

pub(crate) use self::cast::{assign, cast, differs_from_arrow};
pub use self::spatial::{column_type_name, with_geometries_as_text};
pub use self::text::{Cells, formatter};
pub(crate) use self::text::{TIMESTAMP_FORMAT, TIMESTAMP_TZ_FORMAT, UsualTimestamps};
use crate::Result;
use crate::error::refuse;

pub(crate) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);
const DAY_MICROS: i64 = 86_400_000_000;

/// Plans the types on which DataFusion and PostgreSQL differ as PostgreSQL does.
#[derive(Debug)]
pub(crate) struct PostgresTypes;

impl TypePlanner for PostgresTypes {
    fn plan_type_field(&self, sql: &ast::DataType) -> datafusion::error::Result<Option<FieldRef>> {
        use ast::DataType::*;
        // Microseconds, because nanoseconds end in 2262.
        let data_type = match sql {
            Timestamp(None | Some(..=6), TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
            }
            Timestamp(None | Some(..=6), _) | Datetime(_) => TIMESTAMP,
            Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..)) => DataType::Float64,
            Character(_) | CharacterVarying(_) | CharVarying(_) => DataType::Utf8View,
            Blob(_) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// The `n` of `VARCHAR(n)` and its like.
pub(crate) fn max_length(sql: &ast::DataType) -> Option<u64> {
    use ast::DataType::*;
    match sql {
        Varchar(length)
        | Char(length)
        | Character(length)
        | CharacterVarying(length)
        | CharVarying(length) => match (*length)? {
            ast::CharacterLength::IntegerLength { length, .. } => Some(length),
            ast::CharacterLength::Max => None,
        },
        _ => None,
    }
}

/// The field in which a table keeps the values of `field`. Of its metadata, only a spatial type counts.
pub(crate) fn stored_field(field: &Field) -> Field {
    match SpatialType::of(field) {
        Some(spatial) => spatial.field(field.name()),
        None => Field::new(field.name(), stored_type(field.data_type()), true),
    }
}

/// The one type in which a table keeps values of `data_type`: Arrow has several for most SQL types.
fn stored_type(data_type: &DataType) -> DataType {
    match nested_type(data_type) {
        DataType::Utf8 => DataType::Utf8View,
        other => other,
    }
}

/// Nested text is not in views, whose slices would each carry all of their buffers into the log.
fn nested_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let field = |field: &Field| match SpatialType::of(field) {
        Some(spatial) => spatial.field(field.name()),
        None => Field::new(field.name(), nested_type(field.data_type()), true),
    };
    match data_type {
        Null | LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Float16 => Float32,
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Nanosecond),
        Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        Interval(_) | Duration(_) => INTERVAL,
        Decimal32(digits, scale) | Decimal64(digits, scale) => Decimal128(*digits, *scale),
        Dictionary(_, values) => nested_type(values),
        RunEndEncoded(_, values) => nested_type(values.data_type()),
        List(item) | LargeList(item) | ListView(item) | FixedSizeList(item, _) => List(Arc::new(
            field(item).with_name(Field::LIST_FIELD_DEFAULT_NAME),
        )),
        Struct(fields) => Struct(fields.iter().map(|child| field(child)).collect()),
        other => other.clone(),
    }
}

/// A type's name in SQL, as `DESCRIBE` shows it.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match &stored_type(data_type) {
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "integer",
        Int64 => "bigint",
        UInt8 => "tinyint unsigned",
        UInt16 => "smallint unsigned",
        UInt32 => "integer unsigned",
        UInt64 => "bigint unsigned",
        Float32 => "real",
        Float64 => "double precision",
        Utf8View => "text",
        Binary => "bytea",
        Date32 => "date",
        Time64(_) => "time",
        Timestamp(_, None) => "timestamp",
        Timestamp(_, Some(_)) => "timestamptz",
        Interval(_) => "interval",
        Decimal128(digits, scale) | Decimal256(digits, scale) => {
            return format!("numeric({digits},{scale})");
        }
        List(item) => return format!("{}[]", column_type_name(item)),
        Struct(fields) => {
            let field = |field: &FieldRef| format!("{} {}", field.name(), column_type_name(field));
            return format!("struct<{}>", fields.iter().map(field).join(", "));
        }
        other => return other.to_string(),
    };
    name.to_owned()
}

/// The microseconds in an interval, or in text such as `30 seconds`, which must be above zero.
pub(crate) fn positive_micros(interval: &ScalarValue) -> Result<i64> {
    let Ok(ScalarValue::IntervalMonthDayNano(Some(parts))) = interval.cast_to(&INTERVAL) else {
        refuse!(
            BadOption,
            "{interval} is not an interval, such as '30 seconds'"
        );
    };
    if parts.months != 0 {
        refuse!(
            BadOption,
            "months and years have no fixed length; give days instead"
        );
    }
    let days = i64::from(parts.days).saturating_mul(DAY_MICROS);
    match days.saturating_add(parts.nanoseconds / 1000) {
        micros @ 1.. => Ok(micros),
        _ => refuse!(BadOption, "the interval must be above zero"),
    }
}
