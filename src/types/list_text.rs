//! Lists as text: `[1, 2]` as terrane and DuckDB print it. `{1,2}`, as PostgreSQL does, is read too.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListBuilder, StringBuilder, StringViewArray};
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};

use crate::Result;
use crate::error::refuse;

/// Puts quotes round the texts in a list or a struct that would be misread without them.
#[derive(Debug)]
pub(super) struct QuoteItems;

struct Items<'a> {
    array: &'a dyn Array,
    plain: ArrayFormatter<'a>,
}

impl ArrayFormatterFactory for QuoteItems {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        if !array.data_type().is_string() {
            return Ok(None);
        }
        let plain = ArrayFormatter::try_new(array, options)?;
        Ok(Some(ArrayFormatter::new(
            Box::new(Items { array, plain }),
            false,
        )))
    }
}

impl DisplayIndex for Items<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        let text = self.plain.value(row).try_to_string()?;
        let needs_quotes = text.is_empty()
            || text.trim() != text
            || text.starts_with(['\'', '"'])
            || text.contains([',', '[', ']', '{', '}'])
            || text.eq_ignore_ascii_case("null") && self.array.is_valid(row);
        match needs_quotes {
            true => write!(out, "'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))?,
            false => out.write_str(&text)?,
        }
        Ok(())
    }
}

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
    let is_braced = text.trim_start().starts_with('{');
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = match rest.starts_with(|first| is_quote(first, is_braced)) {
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

/// In PostgreSQL's form, `'` and `[` are letters like any other.
fn is_quote(character: char, is_braced: bool) -> bool {
    character == '"' || character == '\'' && !is_braced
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
    let (mut after, mut starts_item) = (text, false);
    while let Some(character) = after
        .chars()
        .next()
        .filter(|&next| next != ',' || depth > 0)
    {
        depth += i32::from(opening.contains(character)) - i32::from(closing.contains(character));
        let inner = (starts_item && is_quote(character, is_braced)).then(|| quoted(after));
        after = inner
            .flatten()
            .map_or(&after[character.len_utf8()..], |(_, rest)| rest);
        starts_item =
            character == ',' || opening.contains(character) || starts_item && character == ' ';
    }
    let item = &text[..text.len() - after.len()];
    let item = Some(item.trim()).filter(|item| !item.eq_ignore_ascii_case("null"));
    (item.map(str::to_owned), after)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewBuilder;
    use arrow::datatypes::DataType;
    use rand::prelude::*;

    use super::*;
    use crate::types::cast;

    #[test]
    fn lists_of_any_texts_come_back_from_text() {
        let random = &mut StdRng::seed_from_u64(3);
        let parts = [
            ",", "[", "]", "{", "}", "'", "\"", "\\", " ", "\n", "null", "é", "a",
        ];
        let mut lists = ListBuilder::new(ListBuilder::new(StringViewBuilder::new()));
        for _ in 0..2000 {
            for _ in 0..random.random_range(0..3) {
                for _ in 0..random.random_range(0..3) {
                    let length = random.random_range(0..4);
                    let text: String = parts.sample(random, length).copied().collect();
                    let text = random.random_bool(0.9).then_some(text);
                    lists.values().values().append_option(text);
                }
                lists.values().append(true);
            }
            lists.append(true);
        }
        let lists: ArrayRef = Arc::new(lists.finish());
        let texts = cast(&lists, &DataType::Utf8View, false).unwrap();
        assert_eq!(&cast(&texts, lists.data_type(), false).unwrap(), &lists);
    }
}
