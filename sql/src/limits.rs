//! Refuses a statement whose tree would be too deep, before that tree exists.
//!
//! The parser limits nesting, but it builds `1 + 1 + …` in a loop, into a tree as deep as the chain is
//! long. Merely dropping such a tree can overflow the stack.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Error;

/// The longest statement.
pub const MAX_STATEMENT_BYTES: usize = 64 << 20;

/// The most operators on one path through a statement's tree.
pub const MAX_DEPTH: usize = 1024;

/// The chains at one level of brackets.
#[derive(Default)]
struct Level {
    /// Set operations and joins, which run on across commas.
    relations: usize,
    /// The current and the longest run of AND and OR.
    logic: (usize, usize),
    /// The same, of all that binds tighter. Any keyword counts, since many can be operators.
    other: (usize, usize),
    deepest_child: usize,
    in_case: bool,
}

impl Level {
    fn depth(&self) -> usize {
        self.relations + self.logic.1 + self.other.1 + self.deepest_child
    }
}

fn extend((current, longest): &mut (usize, usize)) {
    *current += 1;
    *longest = (*longest).max(*current);
}

/// About how deep the statement's tree will be.
pub(crate) fn depth(tokens: &[TokenWithSpan]) -> Result<usize, Error> {
    let mut outer = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        // CASE and END are brackets, or a WHEN would end the chain that its CASE stands in.
        let token = match &token.token {
            Token::Word(word) if word.keyword == Keyword::CASE => &Token::LParen,
            Token::Word(word) if word.keyword == Keyword::END && level.in_case => &Token::RParen,
            token => token,
        };
        match token {
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) => continue,
            Token::Period | Token::Placeholder(_) => continue,
            Token::LParen | Token::LBracket | Token::LBrace => {
                if *token == Token::LBracket {
                    extend(&mut level.other);
                }
                outer.push(std::mem::take(&mut level));
                if outer.len() > MAX_DEPTH {
                    return Err(Error::NestedTooDeeply);
                }
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let child = level.depth() + 1;
                level = outer.pop().unwrap_or(level);
                level.deepest_child = level.deepest_child.max(child);
            }
            Token::Comma => (level.logic.0, level.other.0) = (0, 0),
            Token::Word(word) => match word.keyword {
                Keyword::NoKeyword => continue,
                Keyword::WHEN => (level.logic.0, level.other.0, level.in_case) = (0, 0, true),
                Keyword::AND | Keyword::OR => {
                    extend(&mut level.logic);
                    level.other.0 = 0;
                }
                Keyword::UNION
                | Keyword::INTERSECT
                | Keyword::EXCEPT
                | Keyword::MINUS
                | Keyword::JOIN => {
                    level.relations += 1;
                    (level.logic.0, level.other.0) = (0, 0);
                }
                _ => extend(&mut level.other),
            },
            _ => extend(&mut level.other),
        }
        if level.depth() > MAX_DEPTH {
            return Err(Error::ChainTooLong);
        }
    }
    Ok(level.depth())
}
