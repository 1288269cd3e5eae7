//! The type that holds every value of a JSON field.

use std::borrow::Cow;
use std::fmt;

use arrow::datatypes::{DataType, Field, Fields};
use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::error::refuse;
use crate::files::chunks::{Chunk, count_lines};
use crate::{Error, ErrorKind, Result};

const MOST_DEPTH: usize = 64;
const MOST_FIELDS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Kind {
    #[default]
    Null,
    Boolean,
    Integer,
    /// An integer that a double would round.
    Long,
    Double,
    Text,
    List,
    Object,
}

impl Kind {
    fn of(value: &str) -> Self {
        match value.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean,
            b'"' => Self::Text,
            b'[' => Self::List,
            b'{' => Self::Object,
            _ if value.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => Self::Double,
            _ if value.len() <= f64::DIGITS as usize => Self::Integer,
            _ => match value.parse::<i64>() {
                Ok(integer) if integer.unsigned_abs() <= 1 << 53 => Self::Integer,
                Ok(_) => Self::Long,
                Err(_) => Self::Text,
            },
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::List => "a list",
            Self::Object => "an object",
            _ => "a single value",
        }
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's names, and its values as they are written.
#[derive(Default)]
struct Members<'a>(SmallVec<(Name<'a>, &'a RawValue), 16>);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: serde::Deserializer<'a>>(text: D) -> Result<Self, D::Error> {
        text.deserialize_map(Self::default())
    }
}

/// `line` is that of the start of the text that was parsed.
fn flaw(cause: &serde_json::Error, line: usize) -> Error {
    let (message, line) = (cause.to_string(), line + cause.line().saturating_sub(1));
    let (what, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
    ErrorKind::BadFile.because(format!("line {line} is not JSON: {what}"))
}

#[derive(Default)]
pub(super) struct Shape {
    name: String,
    kind: Kind,
    /// Where the row starts that first gave it a value.
    line: usize,
    /// An object's fields, in the order in which they were met, or a list's items.
    inner: Vec<Self>,
    places: HashMap<String, usize>,
}

impl Shape {
    /// That of the chunk's objects.
    pub fn of(chunk: &Chunk) -> Result<Self> {
        let text = chunk.text()?;
        let mut objects = Deserializer::from_str(text).into_iter::<Members>();
        let (mut shape, mut line, mut counted) = (Self::default(), chunk.first_line, 0);
        loop {
            let start = text.len() - text[objects.byte_offset()..].trim_ascii_start().len();
            line += count_lines(&chunk.bytes[std::mem::replace(&mut counted, start)..start]);
            let Some(members) = objects.next() else {
                return Ok(shape);
            };
            let members = members.map_err(|cause| flaw(&cause, chunk.first_line))?;
            shape.add_members(&members, line, 0)?;
        }
    }

    fn add_members(&mut self, members: &Members, line: usize, depth: usize) -> Result<()> {
        for (place, (Name(name), value)) in members.0.iter().enumerate() {
            self.field(name, place)?.add(value.get(), line, depth + 1)?;
        }
        Ok(())
    }

    fn add(&mut self, value: &str, line: usize, depth: usize) -> Result<()> {
        let kind = Kind::of(value);
        self.widen(kind, line)?;
        match kind {
            Kind::List | Kind::Object if depth > MOST_DEPTH => refuse!(
                TooComplex,
                "line {line} has values nested over {MOST_DEPTH} deep"
            ),
            Kind::Object => {
                let members = serde_json::from_str(value).map_err(|cause| flaw(&cause, line))?;
                self.add_members(&members, line, depth)
            }
            Kind::List => {
                let items: Vec<&RawValue> =
                    serde_json::from_str(value).map_err(|cause| flaw(&cause, line))?;
                let shape = self.items();
                (items.iter()).try_for_each(|item| shape.add(item.get(), line, depth + 1))
            }
            _ => Ok(()),
        }
    }

    fn items(&mut self) -> &mut Self {
        if self.inner.is_empty() {
            self.inner.push(Self {
                name: format!("{}[]", self.name),
                ..Self::default()
            });
        }
        &mut self.inner[0]
    }

    /// Most objects have their fields in one order, so it is `likely` at that place.
    fn field(&mut self, name: &str, likely: usize) -> Result<&mut Self> {
        let place = match self.inner.get(likely) {
            Some(field) if field.name == name => likely,
            _ => *self.places.entry_ref(name).or_insert(self.inner.len()),
        };
        if place == MOST_FIELDS {
            refuse!(
                TooComplex,
                "its objects have over {MOST_FIELDS} different fields"
            );
        } else if place == self.inner.len() {
            self.inner.push(Self {
                name: name.to_owned(),
                ..Self::default()
            });
        }
        Ok(&mut self.inner[place])
    }

    fn widen(&mut self, kind: Kind, line: usize) -> Result<()> {
        use Kind::*;
        self.kind = match (self.kind, kind) {
            (own, new) if own == new || new == Null => own,
            (Null, new) => {
                self.line = line;
                new
            }
            (own, new) if own > Text || new > Text => refuse!(
                BadFile,
                "\"{}\" is {} in the row at line {line}, and {} in that at line {}",
                self.name,
                new.name(),
                own.name(),
                self.line
            ),
            (Integer, wider @ (Long | Double)) | (wider @ (Long | Double), Integer) => wider,
            _ => Text,
        };
        Ok(())
    }

    /// Takes in the shape of later rows.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.widen(later.kind, later.line)?;
        for (place, inner) in later.inner.into_iter().enumerate() {
            match later.kind {
                Kind::List => self.items().merge(inner)?,
                _ => self.field(&inner.name, place)?.merge(inner)?,
            }
        }
        Ok(())
    }

    pub fn fields(&self) -> Fields {
        let field = |inner: &Self| Field::new(&inner.name, inner.data_type(), true);
        self.inner.iter().map(field).collect()
    }

    fn data_type(&self) -> DataType {
        match self.kind {
            Kind::Null => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer | Kind::Long => DataType::Int64,
            Kind::Double => DataType::Float64,
            Kind::Text => DataType::Utf8,
            Kind::List => DataType::new_list(self.inner[0].data_type(), true),
            Kind::Object => DataType::Struct(self.fields()),
        }
    }
}
