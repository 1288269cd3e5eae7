//! Finds where a JSON file's objects end. The brackets and commas of an array around them become spaces, so that
//! every chunk is objects one after another, on the lines that they had.

use memchr::{memchr2, memrchr_iter};

use crate::Result;
use crate::error::refuse;
use crate::files::chunks::{Chunk, Cutter};

/// What has been read outside the objects.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    /// The file has no array.
    Loose,
    BeforeItem,
    AfterItem,
    AfterArray,
}

#[derive(Default)]
pub(super) struct Objects {
    place: Place,
    /// How far the chunk has been scanned, and what is open there.
    at: usize,
    depth: usize,
    is_in_string: bool,
}

/// A line end is in no string, and only outermost objects follow one another with no comma.
fn last_line_between_objects(bytes: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', bytes)
        .map(|at| at + 1)
        .find(|&at| bytes.get(at) == Some(&b'{') && bytes[..at].trim_ascii_end().ends_with(b"}"))
}

impl Objects {
    fn scan(&mut self, chunk: &mut Chunk) -> Result<Option<usize>> {
        let mut end = None;
        while let Some(&byte) = chunk.bytes.get(self.at) {
            if self.is_in_string {
                let rest = &chunk.bytes[self.at..];
                let stop = memchr2(b'"', b'\\', rest);
                self.is_in_string = stop.is_none_or(|stop| rest[stop] == b'\\');
                self.at +=
                    stop.map_or(rest.len(), |stop| stop + 1 + usize::from(self.is_in_string));
                continue;
            }
            match byte {
                _ if self.depth == 0 => self.pass_outside(chunk)?,
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    end = (self.depth == 0).then_some(self.at + 1).or(end);
                }
                _ => {}
            }
            self.at += 1;
        }
        Ok(end)
    }

    fn pass_outside(&mut self, chunk: &mut Chunk) -> Result<()> {
        use Place::*;
        let byte = chunk.bytes[self.at];
        self.place = match (byte, self.place) {
            _ if byte.is_ascii_whitespace() => return Ok(()),
            (b'{', Start | Loose) => Loose,
            (b'{', BeforeItem) => AfterItem,
            (b'[', Start) | (b',', AfterItem) => BeforeItem,
            (b']', BeforeItem | AfterItem) => AfterArray,
            (_, place) => {
                let what = match place {
                    AfterItem => "lacks a comma between two objects",
                    AfterArray => "has more after the array's end",
                    _ => "has something else where an object should start",
                };
                refuse!(BadFile, "line {} {what}", chunk.line_at(self.at));
            }
        };
        match byte {
            b'{' => self.depth = 1,
            _ => chunk.bytes[self.at] = b' ',
        }
        Ok(())
    }
}

impl Cutter for Objects {
    fn last_row_end(&mut self, chunk: &mut Chunk, is_last: bool) -> Result<Option<usize>> {
        if self.place == Place::Start && chunk.bytes.trim_ascii_start().starts_with(b"{") {
            self.place = Place::Loose;
        }
        if self.place == Place::Loose {
            let end = is_last.then_some(chunk.bytes.len());
            if let Some(end) = end.or_else(|| last_line_between_objects(&chunk.bytes)) {
                (self.at, self.depth, self.is_in_string) = (0, 0, false);
                return Ok(Some(end));
            }
        }
        let mut end = self.scan(chunk)?;
        if is_last {
            if matches!(self.place, Place::BeforeItem | Place::AfterItem) {
                refuse!(BadFile, "it ends before its array does");
            }
            end = Some(chunk.bytes.len());
        }
        self.at -= end.unwrap_or(0);
        Ok(end)
    }
}
