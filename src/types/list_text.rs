//! Reads a list from text: `[1, 2]` as terrane and DuckDB print it, or `{1,2}` as PostgreSQL does.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringBuilder, StringViewArray};

use crate::Result;
use crate::error::refuse;

/// Lists of text. With `or_null`, what is not a list becomes NULL.
pub(super) fn parse(texts: &StringViewArray, or_null: bool) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in texts {
        match text.map(|text| (text, items(text))) {
            Some((text, None)) if !or_null => {
                refuse!(BadCast, "'{text}' is not a list, such as [1, 2]")
            }
            parsed => lists.append_option(parsed.and_then(|(_, items)| items)),
        }
    }
    Ok(Arc::new(lists.finish()))
}

fn items(text: &str) -> Option<Vec<Option<String>>> {
    let between = |open, close| text.trim().strip_prefix(open)?.strip_suffix(close);
    let mut rest = between('[', ']').or_else(|| between('{', '}'))?.trim();
    // In PostgreSQL's form, `'` and `[` are letters like any other.
    let is_braced = text.trim_start().starts_with('{');
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = match rest.starts_with('"') || rest.starts_with('\'') && !is_braced {
            true => quoted(rest).map(|(item, after)| (Some(item), after))?,
            false => bare(rest, is_braced),
        };
        items.push(item);
        rest = match after.trim_start() {
            "" => "",
            after => after.strip_prefix(',')?.trim_start(),
        };
    }
    Some(items)
}

fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let (quote, mut item) = (characters.next()?, String::new());
    loop {
        match characters.next()? {
            '\\' => item.push(characters.next()?),
            character if character == quote => return Some((item, characters.as_str())),
            character => item.push(character),
        }
    }
}

/// An item ends at a comma outside brackets, so that a list of lists can be read again.
fn bare(text: &str, is_braced: bool) -> (Option<String>, &str) {
    let (mut depth, [opening, closing]) = (0, if is_braced { ["{", "}"] } else { ["[{", "]}"] });
    let end = text.find(|character| {
        depth += i32::from(opening.contains(character)) - i32::from(closing.contains(character));
        character == ',' && depth <= 0
    });
    let (item, after) = text.split_at(end.unwrap_or(text.len()));
    let item = Some(item.trim()).filter(|item| !item.eq_ignore_ascii_case("null"));
    (item.map(str::to_owned), after)
}
