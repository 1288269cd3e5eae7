//! Prints errors, and for a person points at the mistake.

use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::renderer::DecorStyle;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use itertools::Itertools;
use sqlparser::tokenizer::{Location, Token};
use terrane::{ErrorKind, Vocabulary};

use crate::table::printable;
use crate::words::{keywords, offset_of, tokens};

/// What comes just before the name that an error is about.
const NAME_MARKS: [&str; 9] = [
    "No field named ",
    "unqualified field ",
    "Invalid function ",
    "SQL type ",
    "table function ",
    "has no column ",
    "continuous query ",
    "table ",
    "view ",
];
const LEAST_LIKENESS: f64 = 0.6;

/// An error with the statement that it is about, laid out for a terminal.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Pointed(String);

/// Prints an error as one line, unless it is [`Pointed`].
pub fn report(error: &anyhow::Error) {
    let _ = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Pointed(lines)), _) => writeln!(anstream::stderr(), "{lines}"),
        (_, Some(error)) => writeln!(io::stderr(), "Error: {}", with_code(error)),
        _ => writeln!(io::stderr(), "Error: {}", one_line(&format!("{error:#}"))),
    };
}

fn one_line(message: &str) -> String {
    printable(&message.split('\n').map(str::trim).join(" "))
}

fn with_code(error: &terrane::Error) -> String {
    format!(
        "{} (SQLSTATE {})",
        one_line(&error.to_string()),
        error.sqlstate()
    )
}

/// `None` if the error is about no one place.
pub fn point_at(error: &terrane::Error, sql: &str, known: &Vocabulary) -> Option<Pointed> {
    let message = error.to_string();
    let (place, near) = match error.kind() {
        ErrorKind::Syntax => syntax_place(&message, sql)?,
        kind @ (ErrorKind::UndefinedColumn
        | ErrorKind::UndefinedTable
        | ErrorKind::Invalid
        | ErrorKind::Grouping
        | ErrorKind::UndefinedFunction
        | ErrorKind::Unsupported) => {
            let place = name_place(&message, sql)?;
            let name = sql[place.clone()].trim_matches('"');
            let near = match kind {
                _ if message.contains("Did you mean") => None,
                ErrorKind::UndefinedTable => nearest(name, known.relations.keys()),
                ErrorKind::UndefinedColumn => nearest(name, known.relations.values().flatten()),
                _ if message.contains("function") => nearest(name, &known.functions),
                _ => None,
            };
            (place, near)
        }
        _ => return None,
    };
    let hint = near.map(|name| format!("did you mean {}?", printable(&name)));
    let caret = AnnotationKind::Primary.span(place).label(hint);
    let title = Level::ERROR
        .with_name("Error")
        .primary_title(with_code(error));
    let report = [title.element(Snippet::source(sql).annotation(caret))];
    let renderer = Renderer::styled().decor_style(DecorStyle::Ascii);
    Some(Pointed(renderer.render(&report)))
}

/// A misspelt keyword is often taken for an alias, so that the parser stops at the word after it.
fn syntax_place(message: &str, sql: &str) -> Option<(Range<usize>, Option<String>)> {
    if message.ends_with("found: EOF") {
        return Some((sql.len()..sql.len(), None));
    }
    let (line, column) = message.rsplit_once("Line: ")?.1.split_once(", Column: ")?;
    let at = offset_of(sql, Location::new(line.parse().ok()?, column.parse().ok()?));
    let mut words = tokens(sql);
    words.retain(|(token, place)| place.start <= at && !matches!(token, Token::Whitespace(_)));
    let Some((_, last)) = words.last().filter(|(_, place)| place.contains(&at)) else {
        return Some((at..sql.ceil_char_boundary(at + 1), None));
    };
    let misspelt = words.iter().rev().take(2).find_map(|(token, place)| {
        let near =
            nearest(&sql[place.clone()], keywords()).filter(|_| matches!(token, Token::Word(_)))?;
        Some((place.clone(), Some(near)))
    });
    misspelt.or(Some((last.clone(), None)))
}

fn name_place(message: &str, sql: &str) -> Option<Range<usize>> {
    let (_, rest) = NAME_MARKS
        .iter()
        .find_map(|mark| message.split_once(mark))?;
    let name = match rest.strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(['"', '\'']).next()?,
        None => rest.split(' ').next()?.trim_end_matches('.'),
    };
    let name = name.rsplit('.').next()?.trim_matches('"').to_lowercase();
    let is_it =
        |token: &Token| matches!(token, Token::Word(word) if word.value.to_lowercase() == name);
    let found = tokens(sql).into_iter().find(|(token, _)| is_it(token));
    found.map(|(_, place)| place)
}

/// The name most like `written`, unless that is a name itself.
pub fn nearest(written: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let written = written.to_lowercase();
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase());
    let scored = names
        .into_iter()
        .map(|name| (likeness(name.as_ref()), name));
    let (likeness, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (LEAST_LIKENESS..1.0)
        .contains(&likeness)
        .then(|| name.as_ref().to_owned())
}
