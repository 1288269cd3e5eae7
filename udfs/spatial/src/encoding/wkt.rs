//! Well-known text, as PostGIS reads and writes it.

use std::io::Write;

use super::{OPEN_RING, excerpt, has_open_ring, number};
use crate::geometry::{Dims, Geometry, Kind, MAX_NESTING, Shape, too_deep};
use crate::{Error, Result};

/// The decimals that PostGIS writes unless told otherwise.
pub(crate) const DECIMALS: usize = 15;

/// Returns the SRID that a leading `SRID=n;` names, or 0.
pub(crate) fn read(text: &str, out: &mut Geometry) -> Result<i32> {
    out.reset(Dims::XY);
    let mut reader = Reader {
        text,
        at: 0,
        dims_known: false,
        out,
    };
    let mut srid = 0;
    if reader.keyword("SRID") {
        reader.expect(b'=')?;
        srid = reader.number().ok_or_else(|| reader.expected("an SRID"))? as i32;
        reader.expect(b';')?;
    }
    reader.geometry(0)?;
    if reader.peek().is_some() {
        return Err(reader.expected("the end"));
    } else if has_open_ring(reader.out.shape()) {
        return Err(reader.malformed(OPEN_RING));
    }
    reader.out.check()?;
    Ok(srid.max(0))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// Whether a tag or a vertex has settled Z and M.
    dims_known: bool,
    out: &'a mut Geometry,
}

impl<'a> Reader<'a> {
    fn malformed(&self, cause: &str) -> Error {
        Error::Malformed {
            format: "WKT",
            cause: format!("{cause} in {}", excerpt(self.text)),
        }
    }

    fn expected(&self, what: &str) -> Error {
        self.malformed(&format!("expected {what} at character {}", self.at + 1))
    }

    fn peek(&mut self) -> Option<u8> {
        let rest = self.text.as_bytes()[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest.first().copied()
    }

    fn consume(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        match self.consume(byte) {
            true => Ok(()),
            false => Err(self.expected(&format!("'{}'", char::from(byte)))),
        }
    }

    /// Takes the next run of ASCII characters that `belongs` accepts, if `parse` makes something of it.
    fn token<T>(
        &mut self,
        belongs: fn(&u8) -> bool,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        self.peek();
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(belongs).count();
        parse(&rest[..length]).inspect(|_| self.at += length)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let is_it = |word: &str| word.eq_ignore_ascii_case(keyword).then_some(());
        self.token(u8::is_ascii_alphabetic, is_it).is_some()
    }

    fn number(&mut self) -> Option<f64> {
        let belongs =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
        self.token(belongs, |digits| digits.parse().ok())
    }

    fn settle(&mut self, dims: Dims) -> Result<()> {
        if std::mem::replace(&mut self.dims_known, true) && dims != self.out.dims {
            return Err(self.malformed("vertices differ in Z or M"));
        }
        self.out.dims = dims;
        Ok(())
    }

    fn geometry(&mut self, depth: usize) -> Result<()> {
        let Some((kind, mut dims)) = self.token(u8::is_ascii_alphabetic, Kind::with_dims) else {
            return Err(
                self.expected("POINT, LINESTRING, POLYGON, a MULTI of one, or GEOMETRYCOLLECTION")
            );
        };
        if dims == Dims::XY {
            dims = self
                .token(u8::is_ascii_alphabetic, Dims::named)
                .unwrap_or(dims);
        }
        if dims != Dims::XY {
            self.settle(dims)?;
        }
        self.body(kind, 2, depth)
    }

    /// What follows the name of a kind. A line needs `fewest` vertices.
    fn body(&mut self, kind: Kind, fewest: usize, depth: usize) -> Result<()> {
        let (open, start) = (self.out.open(kind), self.out.xy.len());
        if kind.is_collection() && depth == MAX_NESTING {
            return Err(too_deep());
        }
        // A ring cannot be empty.
        if fewest > 2 || !self.keyword("EMPTY") {
            self.expect(b'(')?;
            loop {
                match (kind, kind.member()) {
                    (Kind::Point | Kind::LineString, _) => self.vertex()?,
                    (Kind::MultiPoint, _) if !matches!(self.peek(), Some(b'(' | b'E' | b'e')) => {
                        let point = self.out.open(Kind::Point);
                        self.vertex()?;
                        self.out.close(point);
                    }
                    (Kind::Polygon, _) => self.body(Kind::LineString, 4, depth)?,
                    (_, Some(member)) => self.body(member, 2, depth + 1)?,
                    (_, None) => self.geometry(depth + 1)?,
                }
                if kind == Kind::Point || !self.consume(b',') {
                    break;
                }
            }
            self.expect(b')')?;
            if kind == Kind::LineString && self.out.xy.len() - start < fewest {
                let what = if fewest > 2 { "ring" } else { "line" };
                return Err(self.malformed(&format!("a {what} has fewer than {fewest} points")));
            }
        }
        self.out.close(open);
        Ok(())
    }

    fn vertex(&mut self) -> Result<()> {
        let (mut numbers, mut count) = ([0.0; 4], 0);
        while count < 2 || count < 4 && !matches!(self.peek(), None | Some(b',' | b')')) {
            numbers[count] = self.number().ok_or_else(|| self.expected("a number"))?;
            count += 1;
        }
        if !self.dims_known || count != self.out.dims.count() {
            self.settle(Dims::of_count(count))?;
        }
        self.out.push(self.out.dims.vertex(numbers));
        Ok(())
    }
}

/// How to write a geometry.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub decimals: usize,
    /// For PostGIS's extended form, the SRID.
    pub extended: Option<i32>,
}

impl Style {
    pub const PLAIN: Self = Self {
        decimals: DECIMALS,
        extended: None,
    };

    pub fn write(self, shape: Shape, out: &mut Vec<u8>) {
        if let Some(srid @ 1..) = self.extended {
            write!(out, "SRID={srid};").expect("a Vec takes every write");
        }
        self.tagged(shape, out);
    }

    fn tagged(self, shape: Shape, out: &mut Vec<u8>) {
        out.extend(shape.kind().name().bytes().map(|b| b.to_ascii_uppercase()));
        match (shape.dims().suffix(), self.extended) {
            ("M", Some(_)) => out.push(b'M'),
            ("", _) | (_, Some(_)) => {}
            (suffix, None) => write!(out, " {suffix} ").expect("a Vec takes every write"),
        }
        self.body(shape, out);
    }

    fn body(self, shape: Shape, out: &mut Vec<u8>) {
        if shape.is_empty() && shape.members().next().is_none() {
            out.extend((!matches!(out.last(), Some(b' ' | b',' | b'('))).then_some(b' '));
            return out.extend(b"EMPTY");
        }
        out.push(b'(');
        for member in shape.members() {
            match shape.kind() {
                Kind::GeometryCollection => self.tagged(member, out),
                Kind::MultiPoint if self.extended.is_some() && !member.is_empty() => {
                    self.vertices(member, out);
                    out.pop();
                }
                _ => self.body(member, out),
            }
            out.push(b',');
        }
        if shape.kind() <= Kind::LineString {
            self.vertices(shape, out);
        }
        out.pop();
        out.push(b')');
    }

    /// Each with a comma after it.
    fn vertices(self, shape: Shape, out: &mut Vec<u8>) {
        for vertex in shape.vertices() {
            for value in shape.dims().numbers(vertex) {
                number::write(value, self.decimals, out);
                out.push(b' ');
            }
            out.pop();
            out.push(b',');
        }
    }
}
