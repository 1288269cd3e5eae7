//! Completion and colour for the line that is being typed.

use std::borrow::Cow;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::{Context, Helper, Hinter, Validator};
use sqlparser::tokenizer::{Token, Whitespace};
use terrane::Vocabulary;
use terrane_sql::quoted_name;

use crate::commands;
use crate::words::{keywords, tokens};

const KEYWORD: Style = AnsiColor::Green.on_default().bold();
const LITERAL: Style = AnsiColor::Yellow.on_default();
const COMMENT: Style = Style::new().dimmed();
/// After these a table is named.
const BEFORE_RELATIONS: [&str; 11] = [
    "from",
    "join",
    "into",
    "update",
    "table",
    "view",
    "query",
    "describe",
    "subscribe",
    "optimize",
    "copy",
];
const SYSTEM_TABLES: [&str; 5] = ["layout", "migrations", "queries", "scheduler", "workers"];

#[derive(Default, Helper, Hinter, Validator)]
pub struct Editing {
    pub known: Vocabulary,
    /// The statement's lines before this one.
    pub earlier: String,
}

impl Editing {
    /// What may come after `before`. The first list that has a match is the one offered.
    fn choices(&self, before: &str, statement: &str) -> Vec<Vec<String>> {
        let Vocabulary {
            relations,
            functions,
            ..
        } = &self.known;
        let tables = relations.keys().map(|name| as_typed(name)).collect_vec();
        let functions = functions
            .iter()
            .map(|name| format!("{name}("))
            .collect_vec();
        let previous = before
            .split_whitespace()
            .last()
            .unwrap_or_default()
            .to_lowercase();
        let words = tokens(statement)
            .into_iter()
            .filter_map(|(token, _)| match token {
                Token::Word(word) => Some(word.value.to_lowercase()),
                _ => None,
            });
        let words = words.collect_vec();
        let columns = |is_named: bool| {
            let tables = relations
                .iter()
                .filter(|(name, _)| words.contains(&name.to_lowercase()) == is_named);
            tables
                .flat_map(|(_, columns)| columns)
                .map(|name| as_typed(name))
                .collect_vec()
        };
        let keywords = keywords().map(str::to_owned).collect_vec();
        match &*previous {
            "system." => vec![SYSTEM_TABLES.map(str::to_owned).into()],
            _ if before.ends_with('.') => vec![columns(true), columns(false)],
            _ if commands::is_command(before) => vec![
                tables,
                functions.iter().map(|f| f.replace('(', "")).collect(),
            ],
            "" if self.earlier.is_empty() => vec![keywords],
            word if BEFORE_RELATIONS.contains(&word) => vec![
                tables,
                [functions, keywords, vec!["system.".into()]].concat(),
            ],
            _ => vec![
                [columns(true), keywords].concat(),
                columns(false),
                functions,
                tables,
            ],
        }
    }
}

fn as_typed(name: &str) -> String {
    let is_plain = name.chars().all(is_in_word) && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain {
        name.to_owned()
    } else {
        quoted_name(name)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl Completer for Editing {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = &line[..at];
        let whole_tokens = tokens(typed).last().map_or(0, |(_, place)| place.end);
        let open_quote = typed[whole_tokens..].chars().next();
        if open_quote == Some('\'') || commands::takes_a_file(typed) {
            let (start, files) = FilenameCompleter::new().complete_path(line, at)?;
            return Ok((
                start,
                files.into_iter().map(|file| file.replacement).collect(),
            ));
        }
        let (start, choices) = if commands::is_command(typed) && !typed.contains(' ') {
            (0, vec![commands::spellings().map(str::to_owned).collect()])
        } else {
            let start =
                open_quote.map_or(typed.trim_end_matches(is_in_word).len(), |_| whole_tokens);
            (
                start,
                self.choices(&typed[..start], &format!("{}{line}", self.earlier)),
            )
        };
        let (word, begun) = (
            &typed[start..],
            typed[start..].trim_start_matches('"').to_lowercase(),
        );
        let matching = choices.into_iter().map(|names| {
            let names = names
                .into_iter()
                .filter(|name| !name.contains(char::is_control));
            let names = names.filter(|name| {
                name.trim_start_matches('"')
                    .to_lowercase()
                    .starts_with(&begun)
            });
            // A keyword goes on in the case that it was begun in.
            let cased = |name: String| match word.contains(char::is_lowercase)
                && keywords().any(|keyword| keyword == name)
            {
                true => name.to_lowercase(),
                false => name,
            };
            names.map(cased).sorted().dedup().collect_vec()
        });
        Ok((
            start,
            matching
                .into_iter()
                .find(|names| !names.is_empty())
                .unwrap_or_default(),
        ))
    }
}

impl Highlighter for Editing {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        if commands::is_command(line) || !has_colour() {
            return line.into();
        }
        let statement = format!("{}{line}", self.earlier);
        let tokens = tokens(&statement);
        let unended = (
            LITERAL,
            tokens.last().map_or(0, |(_, place)| place.end)..statement.len(),
        );
        let styled = tokens.into_iter().map(|(token, place)| {
            let style = match token {
                Token::Word(word)
                    if word.quote_style.is_none()
                        && keywords().any(|k| k.eq_ignore_ascii_case(&word.value)) =>
                {
                    KEYWORD
                }
                Token::Number(..) | Token::SingleQuotedString(_) | Token::DollarQuotedString(_) => {
                    LITERAL
                }
                Token::Whitespace(
                    Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_),
                ) => COMMENT,
                _ => Style::new(),
            };
            (style, place)
        });
        let on_line = styled
            .chain([unended])
            .filter(|(_, place)| place.end > self.earlier.len());
        let parts = on_line.map(|(style, place)| {
            format!(
                "{style}{}{style:#}",
                &statement[place.start.max(self.earlier.len())..place.end]
            )
        });
        parts.collect()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor && has_colour()
    }
}

pub fn has_colour() -> bool {
    AutoStream::choice(&std::io::stdout()) != ColorChoice::Never
}
