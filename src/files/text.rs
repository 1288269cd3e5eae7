//! Rows as CSV and as JSON.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use arrow::error::ArrowError;
use arrow::json::WriterBuilder;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder,
};
use itertools::Itertools;

use crate::Result;
use crate::types::{
    Cells, TIMESTAMP_FORMAT, TIMESTAMP_TZ_FORMAT, UsualTimestamps, with_geometries_as_text,
};

struct Appender<'a>(&'a mut Vec<u8>);

impl fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Writes CSV in which NULL is an empty field and the empty string is `""`. Arrow's writer cannot tell
/// those apart, and refuses lists.
#[derive(Clone, Copy, Debug)]
pub struct CsvWriter {
    delimiter: u8,
    blank_lines: bool,
}

impl CsvWriter {
    /// A writer that puts `delimiter` between fields.
    pub fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            blank_lines: true,
        }
    }

    /// Starts a row of NULLs with `""`. Readers skip a blank row, which would lose it.
    pub(crate) fn without_blank_lines(mut self) -> Self {
        self.blank_lines = false;
        self
    }

    /// Appends the line of column names.
    pub fn header(&self, schema: &Schema, out: &mut Vec<u8>) {
        for (place, field) in schema.fields().iter().enumerate() {
            out.extend((place > 0).then_some(self.delimiter));
            self.field(field.name(), out);
        }
        out.push(b'\n');
    }

    /// Appends a line for each row.
    pub fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let batch = with_geometries_as_text(batch)?;
        let columns = batch.columns().iter().map(|column| {
            let is_bare = column.data_type().is_numeric() && b",;|\t".contains(&self.delimiter);
            Cells::new(column).map(|cells| (cells, column.as_string_view_opt(), is_bare))
        });
        let columns: Vec<_> = columns.try_collect()?;
        for row in 0..batch.num_rows() {
            if !self.blank_lines && columns.iter().all(|(cells, ..)| cells.get(row).is_none()) {
                self.field("", out);
            }
            for (place, (cells, texts, is_bare)) in columns.iter().enumerate() {
                if place > 0 {
                    out.push(self.delimiter);
                }
                match (cells.get(row), texts) {
                    (None, _) => {}
                    (Some(_), Some(texts)) => self.field(texts.value(row), out),
                    (Some(value), None) => {
                        let start = out.len();
                        value.write(&mut Appender(out))?;
                        if !is_bare {
                            self.quote_if_needed(out, start);
                        }
                    }
                }
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn field(&self, text: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(text.as_bytes());
        self.quote_if_needed(out, out.len() - text.len());
    }

    /// The field is all that `out` has from `start` on.
    fn quote_if_needed(&self, out: &mut Vec<u8>, start: usize) {
        let field = &out[start..];
        // With no early exit, many bytes are tested at once.
        let has_special = field.iter().fold(false, |found, &byte| {
            found | (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r')
        });
        if has_special || matches!(field, [] | [b' ' | b'\t', ..] | [.., b' ' | b'\t']) {
            let field = out.split_off(start);
            out.push(b'"');
            for part in field.split_inclusive(|&byte| byte == b'"') {
                out.extend_from_slice(part);
                out.extend(part.last().filter(|&&byte| byte == b'"'));
            }
            out.push(b'"');
        }
    }
}

#[derive(Debug)]
struct QuickTimestamps;

impl EncoderFactory for QuickTimestamps {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = |values| NullableEncoder::new(Box::new(values), array.nulls().cloned());
        Ok(UsualTimestamps::of(array).map(encoder))
    }
}

impl Encoder for UsualTimestamps<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        self.spell(row, |text| out.extend_from_slice(text));
        out.push(b'"');
    }
}

/// Appends one JSON object a line, with every column in each.
pub fn write_json(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(QuickTimestamps))
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .with_timestamp_tz_format(TIMESTAMP_TZ_FORMAT.to_owned())
        .build::<_, LineDelimited>(out);
    writer.write(&with_geometries_as_text(batch)?)?;
    Ok(writer.finish()?)
}
