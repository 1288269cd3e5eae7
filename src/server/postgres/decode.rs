//! Values as PostgreSQL's clients send them, in text and in binary.

use std::sync::Arc;

use arrow::array::Decimal128Array;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::*;
use bytes::Buf;
use itertools::Itertools;
use uuid::Uuid;

use super::types::{Base, EPOCH_DAYS, EPOCH_MICROS, PgType};
use super::wire::utf8;
use crate::error::refuse;
use crate::types::cast;
use crate::{Error, ErrorKind, Result, ScalarValue};

const DECIMAL_DIGITS: usize = 38;

pub(super) fn parameter(value: Option<&[u8]>, own: PgType, is_binary: bool) -> Result<ScalarValue> {
    let values = match is_binary {
        true => from_binary(&[value], own)?,
        false => from_text(
            Arc::new(StringViewArray::from(vec![value.map(utf8).transpose()?])),
            own,
        )?,
    };
    let typed = with_items(values, own, |items| match own.base {
        Base::Numeric => as_numbers(&items),
        // It is read, in whatever form it has, where it is used.
        Base::Geometry | Base::Geography => Ok(items),
        // As tables keep it, since DataFusion compares no two units.
        Base::Time => cast(&items, &DataType::Time64(TimeUnit::Nanosecond), false),
        base => cast(&items, &base.data_type(), false),
    });
    Ok(ScalarValue::try_from_array(&typed?, 0)?)
}

/// Converts the values, or if they are arrays, their items.
fn with_items(
    values: ArrayRef,
    own: PgType,
    convert: impl FnOnce(ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if !own.is_array {
        return convert(values);
    }
    let lists = match values.data_type().is_string() {
        true => cast(
            &values,
            &DataType::new_list(DataType::Utf8View, true),
            false,
        )?,
        false => values,
    };
    let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
    let items = convert(items)?;
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(items.data_type().clone(), true)),
        offsets,
        items,
        nulls,
    )?))
}

/// Decimals with just the digits that the texts have. NaN and infinity make them doubles.
fn as_numbers(texts: &ArrayRef) -> Result<ArrayRef> {
    let (mut whole, mut scale) = (1, 0);
    for text in texts.as_string_view().iter().flatten() {
        let unsigned = text.trim().trim_start_matches(['-', '+']);
        let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
        let (true, Ok(exponent)) = (
            before
                .bytes()
                .chain(after.bytes())
                .all(|byte| byte.is_ascii_digit()),
            exponent.parse::<i16>(),
        ) else {
            return cast(texts, &DataType::Float64, false);
        };
        whole = whole.max(
            before
                .trim_start_matches('0')
                .len()
                .saturating_add_signed(exponent.into()),
        );
        scale = scale.max(after.len().saturating_add_signed(-isize::from(exponent)));
    }
    if whole + scale > DECIMAL_DIGITS + usize::from(whole == 1) {
        refuse!(
            OutOfRange,
            "a numeric has at most {DECIMAL_DIGITS} digits; send a double instead"
        );
    }
    let to = DataType::Decimal128((whole + scale).min(DECIMAL_DIGITS) as u8, scale as i8);
    let numbers = texts.as_string_view().iter().map(|text| {
        text.map(|text| {
            parse_decimal::<Decimal128Type>(text.trim(), DECIMAL_DIGITS as u8, scale as i8)
        })
        .transpose()
    });
    let numbers = numbers
        .collect::<Result<Decimal128Array, _>>()?
        .with_data_type(to);
    numbers.validate_decimal_precision(numbers.precision())?;
    Ok(Arc::new(numbers))
}

/// Leaves as text what terrane's own casts read as PostgreSQL does.
pub(super) fn from_text(texts: ArrayRef, own: PgType) -> Result<ArrayRef> {
    match own.base {
        Base::Bytea => with_items(texts, own, |texts| {
            Ok(Arc::new(
                texts
                    .as_string_view()
                    .iter()
                    .map(|text| text.map(bytes_of).transpose())
                    .collect::<Result<BinaryArray>>()?,
            ))
        }),
        Base::Interval => with_items(texts, own, |texts| {
            Ok(Arc::new(
                texts
                    .as_string_view()
                    .iter()
                    .map(|text| text.map(in_words))
                    .collect::<StringViewArray>(),
            ))
        }),
        Base::Date | Base::Time | Base::Timestamp => with_items(texts, own, |texts| {
            let texts = texts.as_string_view().iter();
            let local = texts.map(|text| text.map(without_offset));
            Ok(Arc::new(local.collect::<StringViewArray>()))
        }),
        _ => Ok(texts),
    }
}

/// Drivers add their zone's offset to any date or time, and PostgreSQL ignores it where the type has no zone.
fn without_offset(moment: &str) -> &str {
    let after_date = moment.find([' ', 'T', ':']).unwrap_or(moment.len());
    let (date, time) = moment.split_at(after_date);
    let sign = time.find(['+', '-']).filter(|&sign| {
        let mut digits = time[sign + 1..].bytes();
        digits.all(|byte| byte.is_ascii_digit() || byte == b':')
    });
    moment[..date.len() + sign.unwrap_or(time.len())].trim_end()
}

/// From `\x00ff`, or from text in which a backslash comes before another or three octal digits.
fn bytes_of(text: &str) -> Result<Vec<u8>> {
    let byte = |digits: &[u8], radix| {
        str::from_utf8(digits)
            .ok()
            .and_then(|digits| u8::from_str_radix(digits, radix).ok())
    };
    let bytes = match text.strip_prefix("\\x") {
        Some(hex) => hex
            .as_bytes()
            .chunks(2)
            .map(|pair| byte(pair.get(..2)?, 16))
            .collect(),
        None => {
            let mut rest = text.as_bytes();
            let next = || {
                let (length, value) = match rest {
                    [] => return None,
                    [b'\\', b'\\', ..] => (2, Some(b'\\')),
                    [b'\\', digits @ ..] => (
                        rest.len().min(4),
                        digits.get(..3).and_then(|digits| byte(digits, 8)),
                    ),
                    [plain, ..] => (1, Some(*plain)),
                };
                rest = &rest[length..];
                Some(value)
            };
            std::iter::from_fn(next).collect::<Option<_>>()
        }
    };
    bytes.ok_or_else(|| {
        ErrorKind::BadCast.because(format!(
            "'{}' is not a bytea, such as \\x00ff",
            &text[..text.floor_char_boundary(60)]
        ))
    })
}

/// Spells out the `04:05:06` of an interval.
fn in_words(interval: &str) -> String {
    let spelled = |word: &str| {
        let (sign, clock) = word
            .strip_prefix('-')
            .map_or(("", word.trim_start_matches('+')), |clock| ("-", clock));
        match clock.contains(':') {
            true => clock
                .splitn(3, ':')
                .zip(["hours", "minutes", "seconds"])
                .map(|(count, unit)| format!("{sign}{count} {unit}"))
                .join(" "),
            false => format!("{sign}{clock}"),
        }
    };
    interval.split_whitespace().map(spelled).join(" ")
}

fn malformed(own: PgType) -> Error {
    ErrorKind::BadCast.because(format!(
        "the bytes are not a binary {}{}",
        format!("{:?}", own.base).to_lowercase(),
        if own.is_array { "[]" } else { "" }
    ))
}

/// Decimals come as text, since each has its own digits.
pub(super) fn from_binary(values: &[Option<&[u8]>], own: PgType) -> Result<ArrayRef> {
    fn each<'a, T, A: FromIterator<Option<T>> + Array + 'static>(
        values: &[Option<&'a [u8]>],
        own: PgType,
        read: impl Fn(&'a [u8]) -> Option<T>,
    ) -> Result<ArrayRef> {
        let all = values.iter().map(|value| {
            value
                .map(|bytes| read(bytes).ok_or_else(|| malformed(own)))
                .transpose()
        });
        Ok(Arc::new(all.collect::<Result<A>>()?))
    }
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        values: &[Option<&[u8]>],
        own: PgType,
        read: impl Fn([u8; N]) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        each::<T::Native, PrimitiveArray<T>>(values, own, |bytes| read(bytes.try_into().ok()?))
    }
    if own.is_array {
        return arrays(values, own);
    }
    match own.base {
        Base::Bool => each::<_, BooleanArray>(values, own, |bytes| {
            (bytes.len() == 1).then(|| bytes[0] != 0)
        }),
        Base::Text | Base::Char => {
            each::<_, StringViewArray>(values, own, |bytes| str::from_utf8(bytes).ok())
        }
        Base::Uuid => each::<_, StringViewArray>(values, own, |bytes| {
            Some(Uuid::from_slice(bytes).ok()?.to_string())
        }),
        Base::Numeric => each::<_, StringViewArray>(values, own, numeric),
        Base::Bytea | Base::Geometry | Base::Geography => each::<_, BinaryArray>(values, own, Some),
        Base::Int2 => fixed::<Int16Type, 2>(values, own, |bytes| Some(i16::from_be_bytes(bytes))),
        Base::Int4 | Base::Oid => {
            fixed::<Int32Type, 4>(values, own, |bytes| Some(i32::from_be_bytes(bytes)))
        }
        Base::Int8 => fixed::<Int64Type, 8>(values, own, |bytes| Some(i64::from_be_bytes(bytes))),
        Base::Float4 => {
            fixed::<Float32Type, 4>(values, own, |bytes| Some(f32::from_be_bytes(bytes)))
        }
        Base::Float8 => {
            fixed::<Float64Type, 8>(values, own, |bytes| Some(f64::from_be_bytes(bytes)))
        }
        Base::Date => fixed::<Date32Type, 4>(values, own, |bytes| {
            Some(i32::from_be_bytes(bytes))
                .filter(|&days| days > i32::MIN)?
                .checked_add(EPOCH_DAYS)
        }),
        Base::Time => fixed::<Time64MicrosecondType, 8>(values, own, |bytes| {
            Some(i64::from_be_bytes(bytes)).filter(|micros| (0..86_400_000_000).contains(micros))
        }),
        Base::Timestamp | Base::Timestamptz => {
            let times = fixed::<TimestampMicrosecondType, 8>(values, own, |bytes| {
                Some(i64::from_be_bytes(bytes))
                    .filter(|&micros| micros > i64::MIN)?
                    .checked_add(EPOCH_MICROS)
            })?;
            Ok(Arc::new(
                times
                    .as_primitive::<TimestampMicrosecondType>()
                    .clone()
                    .with_data_type(own.base.data_type()),
            ))
        }
        Base::Interval => fixed::<IntervalMonthDayNanoType, 16>(values, own, |bytes| {
            let mut bytes = &bytes[..];
            Some(IntervalMonthDayNano {
                nanoseconds: bytes.get_i64().checked_mul(1000)?,
                days: bytes.get_i32(),
                months: bytes.get_i32(),
            })
        }),
    }
}

fn numeric(mut bytes: &[u8]) -> Option<String> {
    let (count, weight, sign, scale) = (
        bytes.try_get_u16().ok()?,
        i32::from(bytes.try_get_i16().ok()?),
        bytes.try_get_u16().ok()?,
        bytes.try_get_u16().ok()?,
    );
    let digits = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&pair| u16::from_be_bytes(pair))
        .collect_vec();
    (bytes.len() == 2 * usize::from(count)
        && digits.iter().all(|&digit| digit < 10_000)
        && weight < 100
        && scale < 400)
        .then_some(())?;
    let four = |power: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - power)
                .ok()
                .and_then(|place| digits.get(place))
                .unwrap_or(&0)
        )
    };
    let (whole, fraction): (String, String) = (
        (0..=weight).rev().map(four).collect(),
        (1..=i32::from(scale.div_ceil(4)))
            .map(|place| four(-place))
            .collect(),
    );
    let number = format!(
        "{:0>1}{}{}",
        whole.trim_start_matches('0'),
        if scale > 0 { "." } else { "" },
        &fraction[..scale.into()]
    );
    match sign {
        0 => Some(number),
        0x4000 => Some(format!("-{number}")),
        0xC000 => Some("NaN".to_owned()),
        0xD000 => Some("Infinity".to_owned()),
        0xF000 => Some("-Infinity".to_owned()),
        _ => None,
    }
}

/// A value after its length, which is negative for NULL. `None` if the bytes end too soon.
pub(super) fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn arrays(values: &[Option<&[u8]>], own: PgType) -> Result<ArrayRef> {
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for value in values {
        let (mut bytes, before) = (value.unwrap_or(&[0; 12]), items.len());
        let mut word = || bytes.try_get_u32().map_err(|_| malformed(own));
        let count = match (word()?, word()?, word()?) {
            (0, ..) => 0,
            (1, ..) => (word()?, word()?).0,
            _ => refuse!(Unsupported, "an array can have only one dimension"),
        };
        for _ in 0..count {
            items.push(take_value(&mut bytes).ok_or_else(|| malformed(own))?);
        }
        lengths.push(items.len() - before);
    }
    let (items, nulls) = (
        from_binary(&items, PgType::single(own.base))?,
        values.iter().map(Option::is_some).collect(),
    );
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(items.data_type().clone(), true)),
        OffsetBuffer::from_lengths(lengths),
        items,
        Some(nulls),
    )?))
}
