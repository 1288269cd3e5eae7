//! `COPY table [(columns)] FROM 'file' [options]`, and `COPY table | (query) TO 'file' [options]`.

use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{IsOptional, Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::Setting;
use crate::statement::settings;

/// A COPY statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    /// What is copied, and which way.
    pub direction: CopyDirection,
    /// A path or URL. For reading, also a glob.
    pub path: String,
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
}

impl Copy {
    /// Parses what follows the word COPY.
    pub(crate) fn parse(parser: &mut Parser) -> Result<Self, ParserError> {
        let direction = if parser.consume_token(&Token::LParen) {
            let query = parser.parse_query()?;
            parser.expect_token(&Token::RParen)?;
            parser.expect_keyword(Keyword::TO)?;
            CopyDirection::QueryTo(query)
        } else {
            let table = parser.parse_object_name(false)?;
            let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
            match parser.expect_one_of_keywords(&[Keyword::FROM, Keyword::TO])? {
                Keyword::FROM => CopyDirection::From(table, columns),
                _ => CopyDirection::TableTo(table, columns),
            }
        };
        let token = parser.next_token();
        let Token::SingleQuotedString(path) = token.token else {
            return parser.expected("a file name in single quotes", token);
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
    ];
    let mut options = Vec::new();
    while let Some(word) = parser.parse_one_of_keywords(&words) {
        let _ = parser.parse_keyword(Keyword::AS);
        let (name, value) = match word {
            Keyword::CSV => ("format", "csv".to_owned()),
            Keyword::HEADER => ("header", "true".to_owned()),
            Keyword::DELIMITER => ("delimiter", parser.parse_literal_string()?),
            _ => ("format", parser.parse_identifier()?.value),
        };
        options.push((name.to_owned(), value));
    }
    Ok(options)
}
