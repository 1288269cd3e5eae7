//! `COPY table [(columns)] FROM 'file' [options]`, and `COPY table | (query) TO 'file' [options]`. `STDIN`
//! and `STDOUT` stand for the client.

use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{IsOptional, Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::statement::settings;
use crate::{Continuous, Setting, take};

/// A COPY statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    /// What is copied, and which way.
    pub direction: CopyDirection,
    /// A path or URL. For reading, also a glob. `None` for the client.
    pub path: Option<String>,
    /// Such as `format`, `header` and `delimiter`.
    pub options: Vec<Setting>,
}

/// The database's side of a COPY.
#[derive(Clone, Debug, PartialEq)]
pub enum CopyDirection {
    /// From the file, into these columns of a table: all of them if none is named.
    From(ObjectName, Vec<Ident>),
    /// To the file, from these columns of a table.
    TableTo(ObjectName, Vec<Ident>),
    /// To the file, from a query.
    QueryTo(Box<Query>),
    /// To the client, from a [`Continuous::Subscribe`].
    SubscriptionTo(Continuous),
}

impl Copy {
    /// Parses what follows the word COPY.
    pub(crate) fn parse(parser: &mut Parser) -> Result<Self, ParserError> {
        let direction = if parser.consume_token(&Token::LParen) {
            let direction = match Continuous::parse_subscribe(parser)? {
                Some(subscribe) => CopyDirection::SubscriptionTo(subscribe),
                None => CopyDirection::QueryTo(parser.parse_query()?),
            };
            parser.expect_token(&Token::RParen)?;
            parser.expect_keyword(Keyword::TO)?;
            direction
        } else {
            let table = parser.parse_object_name(false)?;
            let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
            match parser.expect_one_of_keywords(&[Keyword::FROM, Keyword::TO])? {
                Keyword::FROM => CopyDirection::From(table, columns),
                _ => CopyDirection::TableTo(table, columns),
            }
        };
        let is_client = take(
            parser,
            if matches!(direction, CopyDirection::From(..)) {
                "stdin"
            } else {
                "stdout"
            },
        );
        let path = match (!is_client).then(|| parser.next_token()) {
            None => None,
            Some(token) => match (&token.token, &direction) {
                (_, CopyDirection::SubscriptionTo(_)) => {
                    return parser.expected("STDOUT, since a subscription does not end", token);
                }
                (Token::SingleQuotedString(path), _) => Some(path.clone()),
                _ => return parser.expected("a file name in single quotes", token),
            },
        };
        let _ = parser.parse_keyword(Keyword::WITH);
        let options = match parser.peek_token_ref().token {
            Token::LParen => settings(parser)?,
            _ => bare_options(parser)?,
        };
        Ok(Self {
            direction,
            path,
            options,
        })
    }
}

/// PostgreSQL's `DELIMITER ';' CSV HEADER`, and DataFusion's `STORED AS PARQUET`.
fn bare_options(parser: &mut Parser) -> Result<Vec<Setting>, ParserError> {
    let words = [
        Keyword::CSV,
        Keyword::HEADER,
        Keyword::DELIMITER,
        Keyword::STORED,
        Keyword::BINARY,
        Keyword::NULL,
        Keyword::QUOTE,
        Keyword::ESCAPE,
    ];
    let mut options = Vec::new();
    while let Some(word) = parser.parse_one_of_keywords(&words) {
        let _ = parser.parse_keyword(Keyword::AS);
        let (name, value) = match word {
            Keyword::CSV => ("format", "csv".to_owned()),
            Keyword::HEADER => ("header", "true".to_owned()),
            Keyword::DELIMITER => ("delimiter", parser.parse_literal_string()?),
            Keyword::BINARY => ("format", "binary".to_owned()),
            Keyword::NULL => ("null", parser.parse_literal_string()?),
            Keyword::QUOTE => ("quote", parser.parse_literal_string()?),
            Keyword::ESCAPE => ("escape", parser.parse_literal_string()?),
            _ => ("format", parser.parse_identifier()?.value),
        };
        options.push((name.to_owned(), value));
    }
    Ok(options)
}
