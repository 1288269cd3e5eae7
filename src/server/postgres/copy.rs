//! COPY FROM STDIN and TO STDOUT.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::{Buf, BufMut, BytesMut};
use futures::{SinkExt, channel::mpsc};
use itertools::Itertools;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use sqlparser::ast::ObjectName;
use terrane_sql::Setting;

use super::connection::Connection;
use super::copy_text::TextFormat;
use super::decode::{from_binary, from_text, take_value};
use super::encode::Columns;
use super::types::PgType;
use super::wire::{Inbox, Outbox, Outcome, utf8};
use crate::error::refuse;
use crate::plan::plain_name;
use crate::server::{MOST_MESSAGE_BYTES, shutting_down};
use crate::{ErrorKind, Prepared, Result};

/// The signature, no flags, and no extension.
const BINARY_HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Data is decoded once there is this much of it.
const DECODED_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct CopyFormat {
    /// `None` for binary.
    text: Option<TextFormat>,
    has_header: bool,
}

impl CopyFormat {
    pub fn new(options: &[Setting]) -> Result<Self> {
        let given = |wanted: &str| {
            options
                .iter()
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| value.as_str())
        };
        let (format, mut has_header) = (given("format").unwrap_or("text").to_lowercase(), false);
        for (name, value) in options {
            match (name.as_str(), value.to_lowercase().as_str()) {
                ("header", "true" | "on" | "1") => has_header = true,
                ("format", "text" | "csv" | "binary")
                | ("header", "false" | "off" | "0")
                | ("encoding", "utf8" | "utf-8")
                | ("null" | "freeze", _) => {}
                ("delimiter", "\\t") => {}
                ("delimiter" | "quote" | "escape", one)
                    if one.len() == 1
                        && !one.starts_with(|c: char| {
                            c.is_ascii_alphanumeric() || c == '\n' || c == '\r'
                        }) => {}
                _ => refuse!(
                    BadOption,
                    "{name} = {value} is no option for COPY with a client; there are format (text, csv or binary), header, null, and one sign each for delimiter, quote and escape"
                ),
            }
        }
        let (is_csv, sign) = (format == "csv", |name| {
            given(name).map(|value| {
                if value == "\\t" {
                    b'\t'
                } else {
                    value.as_bytes()[0]
                }
            })
        });
        let quote = sign("quote").unwrap_or(if is_csv { b'"' } else { b'\\' });
        let text = TextFormat {
            delimiter: sign("delimiter").unwrap_or(if is_csv { b',' } else { b'\t' }),
            null: given("null")
                .unwrap_or(if is_csv { "" } else { "\\N" })
                .to_owned(),
            quoting: is_csv.then(|| (quote, sign("escape").unwrap_or(quote))),
        };
        if text.delimiter == quote {
            refuse!(BadOption, "the delimiter cannot be {}", char::from(quote));
        }
        Ok(Self {
            text: (format != "binary").then_some(text),
            has_header: has_header || format == "binary",
        })
    }

    /// What the message that starts a COPY says.
    fn formats(&self, columns: &Schema) -> (i8, i16, Vec<i16>) {
        let (format, count) = (i8::from(self.text.is_none()), columns.fields().len());
        (format, count as i16, vec![format.into(); count])
    }

    /// Drivers expect the binary header in one message with what follows it.
    fn take_header(&mut self) -> &'static [u8] {
        if std::mem::take(&mut self.has_header) {
            BINARY_HEADER
        } else {
            &[]
        }
    }

    pub fn begin(&mut self, columns: &SchemaRef, outbox: &mut Outbox) -> Outcome {
        let (format, count, formats) = self.formats(columns);
        outbox.send(CopyOutResponse::new(format, count, formats))?;
        if self.has_header && self.text.is_some() {
            let names = columns.fields().iter().map(|field| {
                Arc::new(arrow::array::StringViewArray::from(vec![
                    field.name().as_str(),
                ])) as ArrayRef
            });
            self.send(
                &Columns::new(&crate::table::rows_of(names.collect(), 1)?)?,
                outbox,
            )?;
        }
        Ok(())
    }

    pub fn send(&mut self, columns: &Columns, outbox: &mut Outbox) -> Result<()> {
        let Some(text) = &self.text else {
            return columns.send(
                b'd',
                &[1],
                if columns.rows > 0 {
                    self.take_header()
                } else {
                    &[]
                },
                outbox,
            );
        };
        let writers: Vec<_> = columns
            .all
            .iter()
            .map(|column| column.writer(false))
            .try_collect()?;
        let line = |row, out: &mut BytesMut| {
            for (place, (column, write)) in columns.all.iter().zip(&writers).enumerate() {
                if place > 0 {
                    out.put_u8(text.delimiter);
                }
                let start = out.len();
                match column.is_null(row) {
                    true => out.put_slice(text.null.as_bytes()),
                    false => write(row, out).map(|()| text.escape(out, start))?,
                }
            }
            out.put_u8(b'\n');
            Ok(())
        };
        (0..columns.rows).try_for_each(|row| outbox.compose(b'd', |out| line(row, out)))
    }

    pub fn end(&mut self, outbox: &mut Outbox) -> Outcome {
        if self.text.is_none() {
            outbox.compose(b'd', |out| {
                out.put_slice(self.take_header());
                out.put_i16(-1);
                Ok(())
            })?;
        }
        outbox.send(CopyDone::new())
    }
}

/// Turns the data into batches as it arrives, cut anywhere.
struct Decoder {
    format: CopyFormat,
    columns: Vec<(String, PgType)>,
    unread: BytesMut,
    /// The records that have been read, with the header.
    records: u64,
    has_ended: bool,
}

impl Decoder {
    /// The records that are all there. At the end, that must be all.
    fn take(&mut self, is_last: bool) -> Result<RecordBatch> {
        let mut unread = std::mem::take(&mut self.unread);
        let mut rest = &unread[..];
        let arrays = match self.format.text.clone() {
            Some(text) => self.take_text(&text, &mut rest, is_last),
            None => self.take_binary(&mut rest, is_last),
        }?;
        unread.advance(unread.len() - rest.len());
        self.unread = unread;
        let fields = self
            .columns
            .iter()
            .zip(&arrays)
            .map(|((name, _), values)| Field::new(name, values.data_type().clone(), true));
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields.collect_vec())),
            arrays,
        )?)
    }

    fn take_text(
        &mut self,
        text: &TextFormat,
        rest: &mut &[u8],
        is_last: bool,
    ) -> Result<Vec<ArrayRef>> {
        let (mut builders, mut scratch) = (
            self.columns
                .iter()
                .map(|_| StringViewBuilder::new())
                .collect_vec(),
            Vec::new(),
        );
        while let Some(end) = text
            .record_end(rest)
            .or((is_last && !rest.is_empty()).then_some(rest.len()))
        {
            let line = &rest[..end];
            *rest = rest.get(end + 1..).unwrap_or_default();
            let line = line
                .strip_prefix(BYTE_ORDER_MARK)
                .filter(|_| self.records == 0)
                .unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            self.records += 1;
            if self.records == 1 && self.format.has_header
                || line.is_empty() && (builders.len() > 1 || self.has_ended)
            {
                continue;
            } else if self.has_ended {
                refuse!(
                    BadFile,
                    "line {} comes after the \\. that ends the data",
                    self.records
                );
            } else if line == b"\\." {
                self.has_ended = true;
                continue;
            }
            let mut count = 0;
            let split = text.split(line, &mut scratch, |field| {
                builders
                    .get_mut(count)
                    .map(|builder| {
                        field
                            .map(utf8)
                            .transpose()
                            .map(|field| builder.append_option(field))
                    })
                    .transpose()?;
                count += 1;
                Ok(())
            });
            split.map_err(|error| error.within(format_args!("line {}", self.records)))?;
            if count != builders.len() {
                refuse!(
                    BadFile,
                    "line {} has {count} fields, for {} columns",
                    self.records,
                    builders.len()
                );
            }
        }
        let arrays = self.columns.iter().zip(&mut builders);
        arrays
            .map(|((name, own), builder)| {
                from_text(Arc::new(builder.finish()), *own)
                    .map_err(|error| error.within(format_args!("column \"{name}\"")))
            })
            .collect()
    }

    fn take_binary(&mut self, rest: &mut &[u8], is_last: bool) -> Result<Vec<ArrayRef>> {
        if self.records == 0 && (is_last || !rest.is_empty()) {
            *rest = rest.strip_prefix(BINARY_HEADER).ok_or_else(|| {
                ErrorKind::BadFile.because("the data does not start as COPY's binary format does")
            })?;
            self.records = 1;
        }
        let (mut values, width) = (Vec::new(), self.columns.len());
        while let mut ahead = *rest
            && let Ok(count) = ahead.try_get_i16()
        {
            if self.has_ended || count != -1 && count as usize != width {
                refuse!(
                    BadFile,
                    "row {} has {count} fields, for {width} columns",
                    self.records
                );
            }
            let before = values.len();
            values.extend((0..count).map_while(|_| take_value(&mut ahead)));
            if count != -1 && values.len() < before + width {
                values.truncate(before);
                break;
            }
            (*rest, self.records, self.has_ended) = (ahead, self.records + 1, count == -1);
        }
        if is_last && !rest.is_empty() {
            refuse!(BadFile, "the data ends inside row {}", self.records);
        }
        let column = |(place, (name, own)): (usize, &(String, PgType))| {
            from_binary(
                &values
                    .iter()
                    .copied()
                    .skip(place)
                    .step_by(width)
                    .collect_vec(),
                *own,
            )
            .map_err(|error| error.within(format_args!("column \"{name}\"")))
        };
        self.columns.iter().enumerate().map(column).collect()
    }

    /// Reads until the client says that it has sent all.
    async fn read(
        mut self,
        inbox: &mut Inbox,
        batches: &mut mpsc::Sender<Result<RecordBatch>>,
    ) -> Outcome {
        let mut wanted = DECODED_BYTES;
        loop {
            let is_last = match inbox.next(false).await? {
                (b'd', data) => {
                    self.unread.put_slice(&data.0);
                    false
                }
                (b'c', _) => true,
                (b'f', mut cause) => {
                    refuse!(Cancelled, "the client gave up the COPY: {}", cause.text()?)
                }
                (b'H' | b'S', _) => continue,
                (kind, _) => refuse!(
                    Protocol,
                    "a message of the type {:?} came during a COPY",
                    char::from(kind)
                ),
            };
            if is_last || self.unread.len() >= wanted {
                // If the load has failed, it will say why.
                if batches.send(Ok(self.take(is_last)?)).await.is_err() || is_last {
                    return Ok(());
                } else if self.unread.len() > MOST_MESSAGE_BYTES {
                    refuse!(
                        TooComplex,
                        "row {} is over {MOST_MESSAGE_BYTES} bytes long; a quote may be left open",
                        self.records + 1
                    );
                }
                // So that a long row is not looked through again and again.
                wanted = DECODED_BYTES.max(2 * self.unread.len());
            }
        }
    }
}

impl Connection<'_> {
    /// Returns how many rows were stored.
    pub async fn copy_in(
        &mut self,
        prepared: &Prepared,
        table: &ObjectName,
        format: &CopyFormat,
    ) -> Outcome<u64> {
        let wanted = self
            .session
            .columns_of(prepared, &[])
            .await?
            .expect("a table has columns");
        let columns = wanted
            .fields()
            .iter()
            .map(|field| (field.name().clone(), PgType::of(field)))
            .collect();
        let mut decoder = Decoder {
            format: format.clone(),
            columns,
            unread: BytesMut::new(),
            records: 0,
            has_ended: false,
        };
        let (schema, (format, count, formats)) =
            (decoder.take(false)?.schema(), format.formats(&wanted));
        self.outbox
            .send(CopyInResponse::new(format, count, formats))?;
        self.outbox.flush().await?;

        // Some drivers send a Sync before the data, and expect no answer to it even if the load fails at once.
        while matches!(self.inbox.peek(false).await?, b'H' | b'S') {
            self.inbox.next(false).await?;
        }
        let (mut sender, batches) = mpsc::channel(1);
        let (inbox, stopping) = (&mut self.inbox, &self.clients.shared.stopping);
        let mut load = std::pin::pin!(self.session.load(
            &plain_name(table)?.value,
            schema,
            batches
        ));
        tokio::select! {
            // While the sender lives, it can only have failed.
            stored = &mut load => return Ok(stored?),
            () = stopping.cancelled() => return Err(shutting_down().into()),
            read = decoder.read(inbox, &mut sender) => read?,
        }
        drop(sender);
        Ok(load.await?)
    }
}
