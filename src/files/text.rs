//! Rows as CSV and as JSON.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Schema;
use arrow::json::WriterBuilder;
use arrow::json::writer::LineDelimited;
use itertools::Itertools;

use crate::Result;
use crate::types::{TIMESTAMP_FORMAT, TIMESTAMP_TZ_FORMAT, formatter, with_geometries_as_text};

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
        let columns = (batch.columns().iter())
            .map(|column| Result::<_>::Ok((column.logical_nulls(), formatter(column)?)));
        let columns: Vec<_> = columns.try_collect()?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            let is_null =
                |nulls: &Option<NullBuffer>| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if !self.blank_lines && columns.iter().all(|(nulls, _)| is_null(nulls)) {
                self.field("", out);
            }
            for (place, (nulls, values)) in columns.iter().enumerate() {
                out.extend((place > 0).then_some(self.delimiter));
                if !is_null(nulls) {
                    text.clear();
                    values.value(row).write(&mut text)?;
                    self.field(&text, out);
                }
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn field(&self, text: &str, out: &mut Vec<u8>) {
        let special = |byte| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        let is_padded = text.starts_with([' ', '\t']) || text.ends_with([' ', '\t']);
        if text.is_empty() || is_padded || text.bytes().any(special) {
            out.push(b'"');
            out.extend(text.replace('"', "\"\"").as_bytes());
            out.push(b'"');
        } else {
            out.extend(text.as_bytes());
        }
    }
}

/// Appends one JSON object a line, with every column in each.
pub fn write_json(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .with_timestamp_tz_format(TIMESTAMP_TZ_FORMAT.to_owned())
        .build::<_, LineDelimited>(out);
    writer.write(&with_geometries_as_text(batch)?)?;
    Ok(writer.finish()?)
}
