//! Works out the types of a CSV file's columns, from every row: a sample would take a column for
//! integers that has its first fraction a million rows in.

use std::io::Read;

use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use csv::{ByteRecord, ReaderBuilder};

use crate::error::refuse;
use crate::{ErrorKind, Result, types};

/// Read after the file. If it is not a row of its own, an open quote has swallowed it, and with it the
/// rows between. No text has these bytes.
const LAST_LINE: &[u8] = b"\xff\xfe\xff";

/// The types that every value of a column fits so far, a bit for each. Text fits all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fits(u8);

impl Fits {
    const BOOLEAN: u8 = 1;
    const INTEGER: u8 = 2;
    const DOUBLE: u8 = 4;
    const DATE: u8 = 8;
    const TIMESTAMP: u8 = 16;
    const TIMESTAMP_WITH_ZONE: u8 = 32;
    /// What a column fits before it has a value.
    pub const ANYTHING: Self = Self(u8::MAX);

    pub fn narrowed(self, value: &[u8]) -> Self {
        match std::str::from_utf8(value) {
            _ if value.is_empty() || self.0 == 0 => self,
            Ok(value) => Self(self.0 & Self::of(value)),
            Err(_) => Self(0),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    fn of(value: &str) -> u8 {
        let bytes = value.as_bytes();
        if bytes.len() >= 10 && bytes[4] == b'-' && bytes[7] == b'-' {
            return match bytes.len() {
                10 if Date32Type::parse(value).is_some() => Self::DATE | Self::TIMESTAMP,
                _ if TimestampMicrosecondType::parse(value).is_none() => 0,
                _ if bytes[10..].iter().any(|b| b"Z+-".contains(b)) => Self::TIMESTAMP_WITH_ZONE,
                _ => Self::TIMESTAMP,
            };
        }
        let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
        match digits {
            // Leading zeros matter in a postal code, and so does the plus of a telephone number.
            [b'0', b'0'..=b'9', ..] | [b'+', ..] => 0,
            [_, ..] if digits.iter().all(u8::is_ascii_digit) => match Int64Type::parse(value) {
                Some(integer) if integer.unsigned_abs() <= 1 << 53 => Self::INTEGER | Self::DOUBLE,
                Some(_) => Self::INTEGER,
                None => 0,
            },
            _ if Float64Type::parse(value).is_some() => Self::DOUBLE,
            _ if ["true", "false"]
                .iter()
                .any(|b| b.eq_ignore_ascii_case(value)) =>
            {
                Self::BOOLEAN
            }
            _ => 0,
        }
    }

    pub fn data_type(self) -> DataType {
        match 1u8.checked_shl(self.0.trailing_zeros()) {
            _ if self == Self::ANYTHING => DataType::Utf8View,
            Some(Self::BOOLEAN) => DataType::Boolean,
            Some(Self::INTEGER) => DataType::Int64,
            Some(Self::DOUBLE) => DataType::Float64,
            Some(Self::DATE) => DataType::Date32,
            Some(Self::TIMESTAMP) => types::TIMESTAMP,
            Some(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            None => DataType::Utf8View,
        }
    }
}

/// What a pass over one file found.
#[derive(Debug, Default)]
pub(super) struct Profile {
    /// The first row, which may be a header.
    pub first: Vec<String>,
    /// Of the other rows.
    pub columns: Vec<Fits>,
    /// Whether a value spans lines, so that the file cannot be cut at any line for parallel reading.
    pub multiline: bool,
}

impl Profile {
    /// Checks every row, and with `typed`, works out the types.
    pub fn read(file: impl Read, delimiter: u8, typed: bool) -> Result<Self> {
        let mut builder = ReaderBuilder::new();
        let builder = builder
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true);
        let mut reader = builder
            .buffer_capacity(1 << 16)
            .from_reader(file.chain(&b"\n"[..]).chain(LAST_LINE));
        let mut record = ByteRecord::new();
        let mut next = |record: &mut ByteRecord| {
            let more = reader.read_byte_record(record);
            more.map_err(|cause| ErrorKind::BadFile.because(cause.to_string()))
        };

        let (mut profile, mut line) = (Self::default(), 0);
        while next(&mut record)? {
            if record.as_slice() == LAST_LINE {
                return Ok(profile);
            }
            line = record.position().map_or(0, |position| position.line());
            if record.as_slice().ends_with(LAST_LINE) {
                break;
            }
            if std::str::from_utf8(record.as_slice()).is_err() {
                refuse!(
                    BadFile,
                    "line {line} is not UTF-8 text; save the file as UTF-8"
                );
            }
            profile.multiline |= record.as_slice().contains(&b'\n');
            if profile.first.is_empty() {
                let fields = record.iter().map(String::from_utf8_lossy);
                profile.first = fields.map(String::from).collect();
                profile.columns = vec![Fits::ANYTHING; record.len()];
            } else if record.len() == profile.columns.len() {
                for (column, value) in profile
                    .columns
                    .iter_mut()
                    .zip(&record)
                    .take_while(|_| typed)
                {
                    *column = column.narrowed(value);
                }
            } else {
                let (found, expected) = (record.len(), profile.columns.len());
                refuse!(
                    BadFile,
                    "line {line} has {found} fields, and the first has {expected}"
                );
            }
        }
        refuse!(BadFile, "line {line} opens a quote that is never closed")
    }

    /// Counts the first row as values.
    pub fn include_first(&mut self) {
        for (column, value) in self.columns.iter_mut().zip(&self.first) {
            *column = column.narrowed(value.as_bytes());
        }
    }

    /// Whether the first row is names. It is, unless it has a number or date and every column takes it.
    pub fn starts_with_names(&self) -> bool {
        let types = self.columns.iter().zip(&self.first).map(|(column, value)| {
            let with_first = column.narrowed(value.as_bytes());
            (
                column.data_type().is_string(),
                with_first.data_type().is_string(),
            )
        });
        types.clone().all(|(_, text_with)| text_with)
            || types
                .into_iter()
                .any(|(text, text_with)| text_with && !text)
    }
}
