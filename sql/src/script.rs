//! Cuts text into statements as it arrives.

use std::collections::VecDeque;

use sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::{DIALECT, MAX_STATEMENT_BYTES};

/// A script being read. A `;` in a string, a quoted name or a comment ends nothing.
///
/// ```
/// let mut script = terrane_sql::Script::default();
/// script.push("SELECT ';'; SELECT");
/// assert_eq!(script.next().as_deref(), Some("SELECT ';'"));
/// assert_eq!(script.next(), None);
/// script.push(" 2");
/// script.end();
/// assert_eq!(script.next().as_deref(), Some("SELECT 2"));
/// ```
#[derive(Debug, Default)]
pub struct Script {
    complete: VecDeque<String>,
    unfinished: String,
    /// Where in `unfinished` the last token starts. More text may yet change what that token is.
    scanned: usize,
}

impl Script {
    /// Adds text, which may be cut anywhere.
    pub fn push(&mut self, text: &str) {
        self.unfinished.push_str(text);
        if text.contains(';') {
            self.cut();
        }
        if self.unfinished.len() > MAX_STATEMENT_BYTES {
            // Parsing it gives the error, and memory stays bounded.
            self.end();
        }
    }

    /// Makes whatever follows the last `;` a statement.
    pub fn end(&mut self) {
        if self.unfinished.len() > MAX_STATEMENT_BYTES || self.is_unfinished() {
            self.complete.extend(trimmed(&self.unfinished));
        }
        (self.unfinished, self.scanned) = Default::default();
    }

    /// Whether a statement has begun and not ended. Comments do not begin one.
    pub fn is_unfinished(&self) -> bool {
        let tokens = Tokenizer::new(&DIALECT, &self.unfinished).tokenize();
        !tokens.is_ok_and(|tokens| tokens.iter().all(|t| matches!(t, Token::Whitespace(_))))
    }

    fn cut(&mut self) {
        let text = &self.unfinished[self.scanned..];
        let mut tokens = Vec::new();
        // An error is most often a string that has not ended yet. The tokens before it stand.
        let _ = Tokenizer::new(&DIALECT, text).tokenize_with_location_into_buf(&mut tokens);

        let (mut characters, mut at) = (text.chars(), Location::new(1, 1));
        let mut offset_of = |location| {
            while at < location {
                at = match characters.next() {
                    Some('\n') => Location::new(at.line + 1, 1),
                    Some(_) => Location::new(at.line, at.column + 1),
                    None => location,
                };
            }
            self.unfinished.len() - characters.as_str().len()
        };
        let mut start = 0;
        for token in tokens.iter().filter(|t| t.token == Token::SemiColon) {
            let end = offset_of(token.span.start);
            self.complete.extend(trimmed(&self.unfinished[start..end]));
            start = end + 1;
        }
        let last = tokens
            .last()
            .map_or(self.scanned, |t| offset_of(t.span.start));
        self.scanned = last.saturating_sub(start);
        self.unfinished.drain(..start);
    }
}

fn trimmed(statement: &str) -> Option<String> {
    Some(statement.trim().to_owned()).filter(|statement| !statement.is_empty())
}

/// Gives the statements that are complete so far, without their `;`.
impl Iterator for Script {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.complete.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_the_same_wherever_the_text_is_cut() {
        let statements = [
            "SELECT 'é;''; ', \"a;b\"",
            "-- one; two\r\nSELECT 1 /* ; */ - 2",
            "SELECT $x$;\n;$x$, E'\\';'",
            "SELECT 3",
        ];
        let characters: Vec<char> = statements.join(";;\n").chars().collect();
        for size in 1..=characters.len() {
            let mut script = Script::default();
            for piece in characters.chunks(size) {
                script.push(&String::from_iter(piece));
            }
            assert!(script.is_unfinished());
            script.end();
            assert_eq!(script.collect::<Vec<_>>(), statements, "cut every {size}");
        }
    }
}
