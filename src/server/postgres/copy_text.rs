//! The lines of COPY's text and CSV formats. The csv crate cannot tell `""` from an empty field, which is NULL.

use bytes::{BufMut, BytesMut};
use memchr::{memchr, memchr3};

use crate::Result;
use crate::error::refuse;

#[derive(Clone)]
pub(super) struct TextFormat {
    pub delimiter: u8,
    pub null: String,
    /// In CSV, the quote and what comes before one inside quotes. Otherwise backslashes do that work.
    pub quoting: Option<(u8, u8)>,
}

/// The letters that follow a backslash, and what they stand for.
const ESCAPES: [(u8, u8); 6] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'b', 8),
    (b'f', 12),
    (b'v', 11),
];

impl TextFormat {
    /// The byte that starts a quotation or an escape.
    fn opener(&self) -> u8 {
        self.quoting.map_or(b'\\', |(quote, _)| quote)
    }

    /// The place of the LF or lone CR that ends the first record, if it is all there.
    pub fn record_end(&self, bytes: &[u8]) -> Option<usize> {
        let (opener, mut at) = (self.opener(), 0);
        loop {
            at += bytes
                .get(at..)?
                .iter()
                .position(|&byte| byte == b'\n' || byte == b'\r' || byte == opener)?;
            at += match self.quoting {
                _ if bytes[at] == b'\n' => return Some(at),
                _ if bytes[at] == b'\r' => {
                    return Some(at + usize::from(*bytes.get(at + 1)? == b'\n'));
                }
                None => 2,
                Some(quoting) => 1 + take_quoted(&bytes[at + 1..], quoting, |_| {})?,
            };
        }
    }

    /// Gives each field of a record to `field`. `scratch` is for those that are not as they are written.
    pub fn split(
        &self,
        mut record: &[u8],
        scratch: &mut Vec<u8>,
        mut field: impl FnMut(Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let opener = self.opener();
        let plain_length = |bytes: &[u8]| {
            bytes
                .iter()
                .position(|&byte| byte == self.delimiter || byte == opener)
                .unwrap_or(bytes.len())
        };
        loop {
            let mut end = plain_length(record);
            let is_plain = record.get(end) != Some(&opener);
            if !is_plain {
                scratch.clear();
                scratch.extend(&record[..end]);
            }
            while record.get(end) == Some(&opener) {
                let taken = match self.quoting {
                    Some(quoting) => {
                        take_quoted(&record[end + 1..], quoting, |byte| scratch.push(byte))
                    }
                    None => take_escaped(&record[end + 1..], scratch),
                };
                let Some(taken) = taken else {
                    refuse!(
                        BadFile,
                        "the data ends inside {}",
                        if self.quoting.is_some() {
                            "quotes"
                        } else {
                            "an escape"
                        }
                    );
                };
                let start = end + 1 + taken;
                end = start + plain_length(&record[start..]);
                scratch.extend(&record[start..end]);
            }
            let is_null =
                record[..end] == *self.null.as_bytes() && (is_plain || self.quoting.is_none());
            field((!is_null).then_some(if is_plain { &record[..end] } else { scratch }))?;
            match record.get(end + 1..) {
                Some(rest) => record = rest,
                None => return Ok(()),
            }
        }
    }

    /// Rewrites what `out` has from `start` on, if it would not be read back as it is.
    pub fn escape(&self, out: &mut BytesMut, start: usize) {
        let (value, opener) = (&out[start..], self.opener());
        let is_special =
            |byte: u8| byte == self.delimiter || byte == opener || matches!(byte, b'\n' | b'\r');
        if !(memchr3(self.delimiter, opener, b'\n', value)
            .or_else(|| memchr(b'\r', value))
            .is_some()
            || self.quoting.is_some() && (*value == *self.null.as_bytes() || value == b"\\."))
        {
            return;
        }
        let value = value.to_vec();
        out.truncate(start);
        out.extend(self.quoting.map(|(quote, _)| quote));
        for byte in value {
            match self.quoting {
                Some((quote, escape)) if byte == quote || byte == escape => {
                    out.put_slice(&[escape, byte])
                }
                None if is_special(byte) => out.put_slice(&[
                    b'\\',
                    ESCAPES
                        .iter()
                        .find(|(_, meant)| *meant == byte)
                        .map_or(byte, |(letter, _)| *letter),
                ]),
                _ => out.put_u8(byte),
            }
        }
        out.extend(self.quoting.map(|(quote, _)| quote));
    }
}

/// Reads up to the closing quote, and tells how many bytes that took.
fn take_quoted(
    bytes: &[u8],
    (quote, escape): (u8, u8),
    mut meant: impl FnMut(u8),
) -> Option<usize> {
    let mut at = 0;
    loop {
        match (*bytes.get(at)?, bytes.get(at + 1)) {
            (first, Some(&second)) if first == escape && (second == quote || second == escape) => {
                meant(second);
                at += 1;
            }
            (byte, _) if byte == quote => return Some(at + 1),
            (byte, _) => meant(byte),
        }
        at += 1;
    }
}

/// Reads what follows a backslash, and tells how many bytes that took.
fn take_escaped(bytes: &[u8], meant: &mut Vec<u8>) -> Option<usize> {
    let digits = |start: usize, most, radix| {
        bytes[start..]
            .iter()
            .take(most)
            .map_while(move |&byte| char::from(byte).to_digit(radix))
    };
    let number = |start, most, radix| {
        (
            digits(start, most, radix).fold(0, |value, digit| value * radix + digit) as u8,
            start + digits(start, most, radix).count(),
        )
    };
    let (byte, taken) = match *bytes.first()? {
        b'0'..=b'7' => number(0, 3, 8),
        b'x' if bytes.get(1).is_some_and(u8::is_ascii_hexdigit) => number(1, 2, 16),
        other => (
            ESCAPES
                .iter()
                .find(|(letter, _)| *letter == other)
                .map_or(other, |(_, meant)| *meant),
            1,
        ),
    };
    meant.push(byte);
    Some(taken)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn what_is_written_is_read_back_and_no_prefix_is_taken_for_a_record() {
        let mut chance = StdRng::seed_from_u64(1);
        for round in 0..3000 {
            let (delimiter, null, quoting) = [
                (b'\t', "\\N", None),
                (b',', "", Some((b'"', b'"'))),
                (b';', "N", Some((b'\'', b'\\'))),
            ][round % 3];
            let format = TextFormat {
                delimiter,
                null: null.to_owned(),
                quoting,
            };
            let mut value = || {
                chance.random_bool(0.8).then(|| {
                    (0..chance.random_range(0..4))
                        .map(|_| *b"\\N\t,;\"'\n\rx1".choose(&mut chance).unwrap())
                        .collect::<Vec<_>>()
                })
            };
            let (values, mut line) = ([value(), value(), value()], BytesMut::new());
            for (value, after) in values.iter().zip([delimiter, delimiter, b'\n']) {
                let start = line.len();
                line.put_slice(value.as_deref().unwrap_or(null.as_bytes()));
                value.iter().for_each(|_| format.escape(&mut line, start));
                line.put_u8(after);
            }
            assert!(
                (0..line.len()).all(|length| format.record_end(&line[..length]).is_none()),
                "{line:?}"
            );
            let mut read = Vec::new();
            let field = |field: Option<&[u8]>| {
                read.push(field.map(<[u8]>::to_vec));
                Ok(())
            };
            format
                .split(
                    &line[..format.record_end(&line).unwrap()],
                    &mut Vec::new(),
                    field,
                )
                .unwrap();
            assert_eq!(read, values, "{line:?}");
        }
    }
}
