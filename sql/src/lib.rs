//! terrane's SQL front end, on sqlparser: the statements that it adds, how names are folded, the limits
//! on a statement, and the cutting of a script into statements.

mod alter;
mod as_of;
mod continuous;
mod copy;
mod from_first;
mod insert_alias;
mod limits;
mod migrate;
mod operators;
mod script;
mod spelling;
mod statement;
mod walk;

use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub use alter::{Alter, Alteration};
pub use as_of::AS_OF_MARKER;
pub use continuous::{Continuous, CreateContinuous};
pub use copy::{Copy, CopyDirection};
pub use limits::{MAX_DEPTH, MAX_STATEMENT_BYTES};
pub use migrate::{Input, Merge, Migrate, Mode};
pub use script::Script;
pub use spelling::{Spellings, quoted_name, to_sql};
pub use statement::{Parsed, Setting, Statement, measure, parse, parse_expression, parse_query};
pub use walk::{for_each_expression, for_each_own_expression};

/// Why text is not a statement.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Error {
    #[error("syntax error: {0}")]
    Syntax(String),
    #[error("the statement is over {MAX_STATEMENT_BYTES} bytes long; load large data with COPY")]
    TooLong,
    #[error(
        "the statement chains more than {MAX_DEPTH} operators; use IN, VALUES or a table for a long list"
    )]
    ChainTooLong,
    #[error("the statement is nested too deeply; name its parts with WITH or views")]
    NestedTooDeeply,
}

impl From<sqlparser::parser::ParserError> for Error {
    fn from(error: sqlparser::parser::ParserError) -> Self {
        use sqlparser::parser::ParserError::*;
        match error {
            TokenizerError(message) | ParserError(message) => Self::Syntax(message),
            RecursionLimitExceeded => Self::NestedTooDeeply,
        }
    }
}

const DIALECT: sqlparser::dialect::GenericDialect = sqlparser::dialect::GenericDialect;

/// `NoKeyword` for a token that is not one.
fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Takes these words if they all come next. Some are not among sqlparser's keywords.
fn take(parser: &mut Parser, words: &str) -> bool {
    let is_next = |(place, word): (usize, &str)| matches!(&parser.peek_nth_token_ref(place).token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word));
    let are_next = words.split(' ').enumerate().all(is_next);
    if are_next {
        words.split(' ').for_each(|_| parser.advance_token());
    }
    are_next
}
