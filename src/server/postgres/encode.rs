//! Values as PostgreSQL sends them, in text and in binary.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use bytes::{BufMut, BytesMut};
use itertools::Itertools;

use super::types::{Base, EPOCH_DAYS, EPOCH_MICROS, PgType};
use super::wire::{Outbox, with_length};
use crate::Result;
use crate::error::refuse;
use crate::types::{cast, formatter};

/// One format stands for all columns, and none for text.
pub(super) fn is_binary(formats: &[i16], place: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { place }) == Some(&1)
}

/// Appends a row's value, which is not NULL.
pub(super) type Writer<'a> = Box<dyn Fn(usize, &mut BytesMut) -> Result<()> + 'a>;

pub(super) struct Column {
    base: Base,
    /// In the one Arrow type that each of PostgreSQL's is written from. Of an array, its items.
    values: ArrayRef,
    lists: Option<ListArray>,
    nulls: Option<NullBuffer>,
}

pub(super) struct Columns {
    pub all: Vec<Column>,
    pub rows: usize,
}

impl Columns {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let all = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, values)| Column::new(field, values));
        Ok(Self {
            all: all.try_collect()?,
            rows: batch.num_rows(),
        })
    }

    /// A message of this type for each row, with each value after its length. The first starts with `header`.
    pub fn send(
        &self,
        kind: u8,
        formats: &[i16],
        mut header: &[u8],
        outbox: &mut Outbox,
    ) -> Result<()> {
        let writers: Vec<_> = self
            .all
            .iter()
            .enumerate()
            .map(|(place, column)| column.writer(is_binary(formats, place)))
            .try_collect()?;
        (0..self.rows).try_for_each(|row| {
            outbox.compose(kind, |out| {
                out.put_slice(std::mem::take(&mut header));
                out.put_i16(writers.len() as i16);
                self.all
                    .iter()
                    .zip(&writers)
                    .try_for_each(|(column, write)| {
                        write_value(column.is_null(row), row, write, out)
                    })
            })
        })
    }
}

fn write_value(is_null: bool, row: usize, write: &Writer, out: &mut BytesMut) -> Result<()> {
    if is_null {
        out.put_i32(-1);
        return Ok(());
    }
    with_length(out, 0, |out| write(row, out))
}

impl Column {
    fn new(field: &Field, values: &ArrayRef) -> Result<Self> {
        let (PgType { base, is_array }, nulls) = (PgType::of(field), values.logical_nulls());
        if let (
            true,
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
        ) = (is_array, field.data_type())
        {
            let lists = cast(values, &DataType::List(item.clone()), false)?
                .as_list::<i32>()
                .clone();
            // A slice has all the items of its batch.
            let lists = terrane_store::compacted_array(&(Arc::new(lists) as ArrayRef))
                .as_list::<i32>()
                .clone();
            return Ok(Self {
                values: Self::new(item, lists.values())?.values,
                base,
                lists: Some(lists),
                nulls,
            });
        }
        let values = match base {
            _ if base.is_spatial() => Arc::new(terrane_spatial::as_ewkb(values, field)?),
            Base::Numeric => values.clone(),
            // Text can spell those that are too large.
            Base::Int8 if values.data_type() == &DataType::UInt64 => values.clone(),
            Base::Text if values.data_type().is_nested() => {
                terrane_spatial::as_text(values, field)?
            }
            _ => cast(values, &base.data_type(), false)?,
        };
        Ok(Self {
            base,
            values,
            lists: None,
            nulls,
        })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn writer(&self, is_binary: bool) -> Result<Writer<'_>> {
        let item = if is_binary {
            binary(self.base, &self.values)?
        } else {
            text(self.base, &self.values)?
        };
        let Some(lists) = &self.lists else {
            return Ok(item);
        };
        let places = |row: usize| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
        Ok(match is_binary {
            true => Box::new(move |row, out| {
                let has_null = places(row).any(|place| self.values.is_null(place));
                let header = [
                    (!places(row).is_empty()).into(),
                    has_null.into(),
                    PgType::single(self.base).oid(),
                    places(row).len() as u32,
                    1,
                ];
                header[..if places(row).is_empty() { 3 } else { 5 }]
                    .iter()
                    .for_each(|&word| out.put_u32(word));
                places(row).try_for_each(|place| {
                    write_value(self.values.is_null(place), place, &item, out)
                })
            }),
            false => Box::new(move |row, out| {
                out.put_u8(b'{');
                for place in places(row) {
                    if place > places(row).start {
                        out.put_u8(if self.base.is_spatial() { b':' } else { b',' });
                    }
                    match self.values.is_null(place) {
                        true => out.put_slice(b"NULL"),
                        false => write_item(place, &item, out)?,
                    }
                }
                out.put_u8(b'}');
                Ok(())
            }),
        })
    }
}

/// An item of an array, in quotes if it could be taken for something else.
fn write_item(place: usize, write: &Writer, out: &mut BytesMut) -> Result<()> {
    let start = out.len();
    write(place, out)?;
    let text = &out[start..];
    if text.is_empty()
        || text.eq_ignore_ascii_case(b"null")
        || text
            .iter()
            .any(|byte| b"{},\"\\\x0b".contains(byte) || byte.is_ascii_whitespace())
    {
        let text = out[start..].to_vec();
        out.truncate(start);
        out.put_u8(b'"');
        text.into_iter().for_each(|byte| {
            out.extend(
                matches!(byte, b'"' | b'\\')
                    .then_some(b'\\')
                    .into_iter()
                    .chain([byte]),
            )
        });
        out.put_u8(b'"');
    }
    Ok(())
}

fn each<'a>(write: impl Fn(usize, &mut BytesMut) + 'a) -> Writer<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

fn numbers<'a, T: ArrowPrimitiveType>(
    values: &'a ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) + 'a,
) -> Writer<'a> {
    let values = values.as_primitive::<T>().values();
    each(move |row, out| write(values[row], out))
}

fn hex<'a>(values: &'a ArrayRef, prefix: &'static [u8], digits: &'static [u8; 16]) -> Writer<'a> {
    let values = values.as_binary::<i32>();
    each(move |row, out| {
        out.put_slice(prefix);
        values.value(row).iter().for_each(|&byte| {
            out.put_slice(&[
                digits[usize::from(byte >> 4)],
                digits[usize::from(byte & 15)],
            ])
        });
    })
}

fn text(base: Base, values: &ArrayRef) -> Result<Writer<'_>> {
    if let Some(texts) = values.as_string_view_opt() {
        return Ok(each(|row, out| out.put_slice(texts.value(row).as_bytes())));
    }
    let shown = formatter(values)?;
    Ok(match base {
        Base::Bool => each(|row, out| {
            out.put_u8(if values.as_boolean().value(row) {
                b't'
            } else {
                b'f'
            })
        }),
        Base::Bytea => hex(values, b"\\x", b"0123456789abcdef"),
        Base::Geometry | Base::Geography => hex(values, b"", b"0123456789ABCDEF"),
        Base::Interval => numbers::<IntervalMonthDayNanoType>(values, write_interval),
        Base::Float4 | Base::Float8 => Box::new(move |row, out| {
            let start = out.len();
            shown.value(row).write(out)?;
            match &out[start..] {
                [.., b'.', b'0'] => out.truncate(out.len() - 2),
                [.., b'i', b'n', b'f'] => {
                    out.truncate(out.len() - 3);
                    out.put_slice(b"Infinity");
                }
                _ => {}
            }
            Ok(())
        }),
        _ => Box::new(move |row, out| Ok(shown.value(row).write(out)?)),
    })
}

/// As in `1 year 2 mons -3 days +04:05:06.5`.
fn write_interval(interval: IntervalMonthDayNano, out: &mut BytesMut) {
    let (mut parts, mut follows_negative) = (Vec::new(), false);
    for (count, unit) in [
        (interval.months / 12, "year"),
        (interval.months % 12, "mon"),
        (interval.days, "day"),
    ] {
        if count != 0 {
            parts.push(format!(
                "{}{count} {unit}{}",
                if follows_negative && count > 0 {
                    "+"
                } else {
                    ""
                },
                if count == 1 { "" } else { "s" }
            ));
            follows_negative = count < 0;
        }
    }
    let micros = interval.nanoseconds.unsigned_abs() / 1000;
    if micros > 0 || parts.is_empty() {
        let (seconds, sign) = (
            micros / 1_000_000,
            if interval.nanoseconds < 0 {
                "-"
            } else if follows_negative {
                "+"
            } else {
                ""
            },
        );
        let fraction = format!(".{:06}", micros % 1_000_000);
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            fraction.trim_end_matches('0').trim_end_matches('.')
        ));
    }
    let _ = out.write_str(&parts.join(" "));
}

fn binary(base: Base, values: &ArrayRef) -> Result<Writer<'_>> {
    Ok(match base {
        Base::Text | Base::Uuid => text(base, values)?,
        Base::Char => each(|row, out| {
            out.put_u8(
                values
                    .as_string_view()
                    .value(row)
                    .bytes()
                    .next()
                    .unwrap_or(0),
            )
        }),
        Base::Bool => each(|row, out| out.put_u8(values.as_boolean().value(row).into())),
        Base::Bytea | Base::Geometry | Base::Geography => {
            each(|row, out| out.put_slice(values.as_binary::<i32>().value(row)))
        }
        Base::Int2 => numbers::<Int16Type>(values, |value, out| out.put_i16(value)),
        Base::Int4 | Base::Oid => numbers::<Int32Type>(values, |value, out| out.put_i32(value)),
        Base::Int8 if let Some(unsigned) = values.as_primitive_opt::<UInt64Type>() => {
            Box::new(|row, out| {
                let Ok(value) = unsigned.value(row).try_into() else {
                    refuse!(
                        OutOfRange,
                        "{} is too large for a binary bigint; cast it to numeric",
                        unsigned.value(row)
                    );
                };
                out.put_i64(value);
                Ok(())
            })
        }
        Base::Int8 => numbers::<Int64Type>(values, |value, out| out.put_i64(value)),
        Base::Float4 => numbers::<Float32Type>(values, |value, out| out.put_f32(value)),
        Base::Float8 => numbers::<Float64Type>(values, |value, out| out.put_f64(value)),
        Base::Date => numbers::<Date32Type>(values, |days, out| {
            out.put_i32(days.saturating_sub(EPOCH_DAYS))
        }),
        Base::Time => numbers::<Time64MicrosecondType>(values, |micros, out| out.put_i64(micros)),
        Base::Timestamp | Base::Timestamptz => {
            numbers::<TimestampMicrosecondType>(values, |micros, out| {
                out.put_i64(micros.saturating_sub(EPOCH_MICROS))
            })
        }
        Base::Interval => numbers::<IntervalMonthDayNanoType>(values, |interval, out| {
            out.put_i64(interval.nanoseconds / 1000);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }),
        Base::Numeric => {
            let shown = formatter(values)?;
            Box::new(move |row, out| {
                write_numeric(&shown.value(row).try_to_string()?, out);
                Ok(())
            })
        }
    })
}

/// Digits in base 10,000, after their count, the power of the first, the sign and the scale.
fn write_numeric(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padded = format!(
        "{whole:0>0$}{fraction:0<1$}",
        whole.len().next_multiple_of(4),
        fraction.len().next_multiple_of(4)
    );
    let digits = padded
        .as_bytes()
        .chunks(4)
        .map(|four| {
            four.iter()
                .fold(0, |digit, byte| digit * 10 + i16::from(byte - b'0'))
        })
        .collect_vec();
    let first = digits.iter().position(|&digit| digit != 0);
    let kept = first
        .zip(digits.iter().rposition(|&digit| digit != 0))
        .map_or(&[][..], |(first, last)| &digits[first..=last]);
    let weight = first.map_or(0, |first| whole.len().div_ceil(4) as i16 - 1 - first as i16);
    let header = [
        kept.len() as i16,
        weight,
        if text.starts_with('-') { 0x4000 } else { 0 },
        fraction.len() as i16,
    ];
    header
        .iter()
        .chain(kept)
        .for_each(|&word| out.put_i16(word));
}
