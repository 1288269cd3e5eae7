//! Cuts CSV into chunks that can be read side by side, and a chunk into rows and fields.
//!
//! The `csv` crate does not tell whether a field had quotes, and that decides whether its spaces are kept.

use std::borrow::Cow;
use std::io::Read;

use memchr::{memchr, memchr_iter, memrchr2};

use crate::error::refuse;
use crate::files::source::Reader;
use crate::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 1 << 20;
const MOST_ROW_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether spaces around a value without quotes are dropped.
    pub trims: bool,
}

impl Dialect {
    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn is_padding(self, byte: u8) -> bool {
        (byte == b' ' || byte == b'\t') && byte != self.delimiter && self.trims
    }

    /// Where the last whole row ends.
    fn last_row_end(self, bytes: &[u8]) -> Option<usize> {
        // What follows could double a last quote, or add the LF to a last CR.
        let bytes = &bytes[..bytes.len() - 1 - usize::from(bytes[bytes.len() - 2] == b'\r')];
        let (mut end, mut outside) = (None, 0);
        loop {
            let quotes = memchr_iter(b'"', &bytes[outside..]);
            let opening = quotes.map(|at| outside + at).find(|&at| {
                let before = bytes[..at].iter().rfind(|&&byte| !self.is_padding(byte));
                before.is_none_or(|&byte| self.ends_field(byte))
            });
            let unquoted = &bytes[outside..opening.unwrap_or(bytes.len())];
            end = (memrchr2(b'\n', b'\r', unquoted).map(|at| outside + at + 1)).or(end);
            match opening.and_then(|at| closing_quote(bytes, at)) {
                Some(closing) => outside = closing + 1,
                None => return end,
            }
        }
    }
}

fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr(b'"', &bytes[at..])?;
        match bytes.get(at + 1) {
            Some(b'"') => at += 2,
            _ => return Some(at),
        }
    }
}

/// LF, CRLF and CR each end a line.
fn count_lines(bytes: &[u8]) -> usize {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

/// Whole rows.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: usize,
}

impl Chunk {
    pub fn rows(&self, dialect: Dialect) -> Result<Rows<'_>> {
        match simdutf8::compat::from_utf8(&self.bytes) {
            Ok(text) => Ok(Rows::new(text, self.first_line, dialect)),
            Err(flaw) => {
                let line = self.first_line + count_lines(&self.bytes[..flaw.valid_up_to()]);
                refuse!(
                    BadFile,
                    "line {line} is not UTF-8, as the text before it is; give the file's encoding"
                )
            }
        }
    }
}

pub(super) struct Chunks {
    pub text: Reader,
    pub dialect: Dialect,
    /// What was read and is in no chunk yet.
    pub rest: Chunk,
}

impl Chunks {
    fn cut(&mut self) -> Result<Option<Chunk>> {
        let Chunk { bytes, first_line } = &mut self.rest;
        let end = loop {
            let wanted = CHUNK_BYTES.max(bytes.len());
            bytes.reserve(wanted);
            if self.text.by_ref().take(wanted as u64).read_to_end(bytes)? < wanted {
                break bytes.len();
            }
            if let Some(end) = self.dialect.last_row_end(bytes) {
                break end;
            }
            if bytes.len() > MOST_ROW_BYTES {
                refuse!(
                    BadFile,
                    "line {first_line} starts a row of over {MOST_ROW_BYTES} bytes; is a quote left open?"
                );
            }
        };
        let rest = Chunk {
            bytes: bytes.split_off(end),
            first_line: *first_line + count_lines(bytes),
        };
        Ok((end > 0).then_some(std::mem::replace(&mut self.rest, rest)))
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.cut().transpose()
    }
}

/// A value, without its quotes or padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    /// Quotes in it are still doubled, if it is quoted.
    pub raw: &'a str,
    is_quoted: bool,
}

impl<'a> Field<'a> {
    pub fn text(self) -> Cow<'a, str> {
        match self.is_quoted && self.raw.contains('"') {
            true => self.raw.replace("\"\"", "\"").into(),
            false => self.raw.into(),
        }
    }
}

pub(super) struct Rows<'a> {
    text: &'a str,
    first_line: usize,
    dialect: Dialect,
    /// Where the row that was read last starts, and where the next does.
    pub start: usize,
    pub at: usize,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, first_line: usize, dialect: Dialect) -> Self {
        Self {
            text,
            first_line,
            dialect,
            start: 0,
            at: 0,
        }
    }

    /// The line of the row that was read last.
    pub fn line(&self) -> usize {
        self.first_line + count_lines(&self.text.as_bytes()[..self.start])
    }

    pub fn flaw(&self, what: impl std::fmt::Display) -> Error {
        ErrorKind::BadFile.because(format!("line {} {what}", self.line()))
    }

    /// Appends the fields of the next row that has more than spaces and separators. Returns how many, and 0 at the end.
    pub fn read(&mut self, fields: &mut Vec<Field<'a>>) -> Result<usize> {
        let (bytes, before) = (self.text.as_bytes(), fields.len());
        while self.at < bytes.len() {
            self.start = self.at;
            loop {
                fields.push(self.field()?);
                self.at += 1;
                if bytes.get(self.at - 1) != Some(&self.dialect.delimiter) {
                    break;
                }
            }
            if bytes.get(self.at - 1..=self.at) == Some(b"\r\n") {
                self.at += 1;
            }
            if (fields[before..].iter()).any(|field| !field.raw.is_empty() || field.is_quoted) {
                return Ok(fields.len() - before);
            }
            fields.truncate(before);
        }
        Ok(0)
    }

    /// Stops at the byte after the field.
    #[inline(always)]
    fn field(&mut self) -> Result<Field<'a>> {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let run = |from: usize, goes_on: &dyn Fn(u8) -> bool| {
            (bytes[from..].iter().position(|&byte| !goes_on(byte)))
                .map_or(bytes.len(), |n| from + n)
        };
        let start = run(self.at, &|byte| dialect.is_padding(byte));
        if bytes.get(start) == Some(&b'"') {
            let closing = closing_quote(bytes, start)
                .ok_or_else(|| self.flaw("opens a quote that is never closed"))?;
            self.at = run(closing + 1, &|byte| dialect.is_padding(byte));
            let raw = &self.text[start + 1..closing];
            if bytes.get(self.at).is_none_or(|&b| dialect.ends_field(b)) {
                return Ok(Field {
                    raw,
                    is_quoted: true,
                });
            }
            // Such as `"Big" Joe`, whose quotes are part of the value. Any other could be read in two ways.
            if raw.bytes().any(|byte| dialect.ends_field(byte)) || raw.ends_with('\\') {
                return Err(self.flaw(
                    "has text after a closing quote; a quote inside a value is written twice",
                ));
            }
            self.at = run(self.at, &|byte| !dialect.ends_field(byte));
        } else {
            self.at = run(start, &|byte| !dialect.ends_field(byte));
        }
        let mut end = self.at;
        while end > start && dialect.is_padding(bytes[end - 1]) {
            end -= 1;
        }
        Ok(Field {
            raw: &self.text[start..end],
            is_quoted: false,
        })
    }
}
