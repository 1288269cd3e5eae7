//! Cuts a text file into chunks of whole rows, which can then be read side by side.

use std::io::Read;

use memchr::memchr_iter;

use super::source::Reader;
use crate::Result;
use crate::error::refuse;

const CHUNK_BYTES: usize = 1 << 20;
const MOST_ROW_BYTES: usize = 256 << 20;

/// LF, CRLF and CR each end a line.
pub(super) fn count_lines(bytes: &[u8]) -> usize {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: usize,
}

impl Chunk {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn line_at(&self, place: usize) -> usize {
        self.first_line + count_lines(&self.bytes[..place])
    }

    pub fn text(&self) -> Result<&str> {
        match simdutf8::compat::from_utf8(&self.bytes) {
            Ok(text) => Ok(text),
            Err(flaw) => refuse!(
                BadFile,
                "line {} is not UTF-8, as the text before it is; give the file's encoding",
                self.line_at(flaw.valid_up_to())
            ),
        }
    }
}

/// Knows where a format's rows end.
pub(super) trait Cutter {
    /// The end of the last whole row, if there is one. The chunk starts with a row, and is cut at the place returned.
    fn last_row_end(&mut self, chunk: &mut Chunk, is_last: bool) -> Result<Option<usize>>;
}

pub(super) struct Chunks<C> {
    pub text: Reader,
    pub cutter: C,
    /// What was read and is in no chunk yet.
    pub rest: Chunk,
}

impl<C: Cutter> Chunks<C> {
    fn cut(&mut self) -> Result<Option<Chunk>> {
        let end = loop {
            let bytes = &mut self.rest.bytes;
            let wanted = CHUNK_BYTES.max(bytes.len());
            bytes.reserve(wanted);
            let is_last = self.text.by_ref().take(wanted as u64).read_to_end(bytes)? < wanted;
            if let Some(end) = self.cutter.last_row_end(&mut self.rest, is_last)? {
                break end;
            } else if self.rest.bytes.len() > MOST_ROW_BYTES {
                refuse!(
                    BadFile,
                    "line {} starts a row of over {MOST_ROW_BYTES} bytes; is a quote left open?",
                    self.rest.first_line
                );
            }
        };
        let rest = Chunk {
            first_line: self.rest.line_at(end),
            bytes: self.rest.bytes.split_off(end),
        };
        Ok((end > 0).then_some(std::mem::replace(&mut self.rest, rest)))
    }
}

impl<C: Cutter> Iterator for Chunks<C> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.cut().transpose()
    }
}
