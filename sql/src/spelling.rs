//! Names match in any letter case, and keep the spelling that they were given.
//!
//! Every name is folded to lower case before parsing, so a planner needs no rule of its own. What was
//! written in quotes is remembered here, for the names of new tables, columns and results.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;

use sqlparser::ast::{Ident, Value, ValueWithSpan, VisitMut, VisitorMut};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

/// The quoted names of one statement that have capital letters.
#[derive(Clone, Debug, Default)]
pub struct Spellings(BTreeMap<Location, String>);

impl Spellings {
    pub(crate) fn fold(tokens: &mut [TokenWithSpan]) -> Self {
        let mut spellings = BTreeMap::new();
        for token in tokens {
            if let Token::Word(word) = &mut token.token
                && (word.quote_style.is_some() || !word.value.is_ascii())
                && word.value.chars().any(char::is_uppercase)
            {
                let folded = word.value.to_lowercase();
                let written = std::mem::replace(&mut word.value, folded);
                spellings.extend(word.quote_style.map(|_| (token.span.start, written)));
            }
        }
        Self(spellings)
    }

    /// The name that `ident` gives to something new: as written if quoted, else in lower case.
    pub fn of(&self, ident: &Ident) -> String {
        match self.0.get(&ident.span.start) {
            Some(written) if written.to_lowercase() == ident.value => written.clone(),
            _ if ident.quote_style == Some('\'') => ident.value.clone(),
            _ => ident.value.to_lowercase(),
        }
    }

    /// Every remembered spelling.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str)
    }
}

/// SQL that parses back to `node`.
pub fn to_sql<T: VisitMut + Display + Clone>(node: &T) -> String {
    /// sqlparser prints `''` and `\'` in a plain string as they are, taking them for escapes.
    struct EscapeQuotes;
    impl VisitorMut for EscapeQuotes {
        type Break = ();

        fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
            if let Value::SingleQuotedString(text) = &mut value.value
                && (text.contains("''") || text.contains("\\'"))
            {
                value.value = Value::EscapedStringLiteral(std::mem::take(text));
            }
            ControlFlow::Continue(())
        }
    }
    let mut node = node.clone();
    let _ = node.visit(&mut EscapeQuotes);
    node.to_string()
}

/// A name as SQL text, whatever it has in it.
pub fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
