//! Cuts CSV into rows and fields.
//!
//! The `csv` crate does not tell whether a field had quotes, and that decides whether its spaces are kept.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memrchr2};

use super::ends::Ends;
use crate::files::chunks::{Chunk, Cutter, count_lines};
use crate::{Error, ErrorKind, Result};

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

    pub fn rows(self, chunk: &Chunk) -> Result<Rows<'_>> {
        Ok(Rows::new(chunk.text()?, chunk.first_line, self))
    }
}

impl Cutter for Dialect {
    fn last_row_end(&mut self, chunk: &mut Chunk, is_last: bool) -> Result<Option<usize>> {
        let bytes = &chunk.bytes;
        if is_last {
            return Ok(Some(bytes.len()));
        }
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
                None => return Ok(end),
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

/// A value, without its quotes or padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    /// Quotes in it are still doubled, if it is quoted.
    pub raw: &'a str,
    pub is_quoted: bool,
}

impl<'a> Field<'a> {
    /// Whether it has quotes that a writer who gives them only where they are needed would have left out.
    pub fn has_needless_quotes(self, dialect: Dialect) -> bool {
        let is_special = |byte| dialect.ends_field(byte) || b"\" \t".contains(&byte);
        self.is_quoted && !self.raw.is_empty() && !self.raw.bytes().any(is_special)
    }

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
    ends: Ends<'a>,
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
            ends: Ends::new(text.as_bytes(), dialect.delimiter),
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

    /// As [`Self::read`], without the line that closes a block of Markdown.
    pub fn read_table_row(&mut self, fields: &mut Vec<Field<'a>>, width: usize) -> Result<usize> {
        let count = self.read(fields)?;
        if count == 1 && width > 1 && fields.pop_if(|field| field.raw == "```").is_some() {
            return self.read(fields);
        }
        Ok(count)
    }

    /// Stops at the byte after the field.
    #[inline(always)]
    fn field(&mut self) -> Result<Field<'a>> {
        let end = self.ends.first(self.at);
        let raw = &self.text[self.at..end];
        if let [b' ' | b'\t' | b'"', ..] | [.., b' ' | b'\t'] = raw.as_bytes() {
            return self.quoted_or_padded();
        }
        self.at = end;
        Ok(Field {
            raw,
            is_quoted: false,
        })
    }

    fn quoted_or_padded(&mut self) -> Result<Field<'a>> {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let after_padding = |from: usize| {
            (bytes[from..]
                .iter()
                .position(|&byte| !dialect.is_padding(byte)))
            .map_or(bytes.len(), |n| from + n)
        };
        let start = after_padding(self.at);
        if bytes.get(start) == Some(&b'"') {
            let closing = closing_quote(bytes, start)
                .ok_or_else(|| self.flaw("opens a quote that is never closed"))?;
            self.at = after_padding(closing + 1);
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
            self.at = self.ends.first(self.at);
        } else {
            self.at = self.ends.first(start);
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
