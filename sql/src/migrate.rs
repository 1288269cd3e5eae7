//! `MIGRATE TABLE`: the map, reduce and merge language of Di Martino et al., in SQL.

use sqlparser::ast::{Expr, Ident, ObjectName, OrderByExpr, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::take;

/// `[EXPLAIN] MIGRATE TABLE target [FROM input] [merge]… [SORT BY columns] [DIVIDE BY column] [MODE mode]`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub struct Migrate {
    pub explain: bool,
    pub target: ObjectName,
    pub from: Option<Input>,
    pub merges: Vec<Merge>,
    pub sort_by: Vec<OrderByExpr>,
    pub divide_by: Option<Ident>,
    pub mode: Option<Mode>,
}

/// Whether rows may move between workers. Without workers none do, so the two are the same.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the parts of the syntax")]
pub enum Mode {
    Local,
    Distributed,
}

/// A table, or a query in parentheses.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the parts of the syntax")]
pub enum Input {
    Table(ObjectName),
    Query(Box<Query>),
}

/// `[INNER] MERGE input MATCH column [WITH column], … [DEFAULT column = value, …]`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub struct Merge {
    pub is_inner: bool,
    pub input: Input,
    /// A column of the rows so far, and the one of the input that must equal it.
    pub matches: Vec<[Ident; 2]>,
    pub defaults: Vec<(Ident, Expr)>,
}

impl Migrate {
    pub(crate) fn parse(parser: &mut Parser) -> Result<Option<Self>, ParserError> {
        let explain = take(parser, "explain migrate table");
        if !explain && !take(parser, "migrate table") {
            return Ok(None);
        }
        let migrate = Self {
            explain,
            target: parser.parse_object_name(false)?,
            from: take(parser, "from")
                .then(|| Input::parse(parser))
                .transpose()?,
            merges: std::iter::from_fn(|| Merge::parse(parser).transpose())
                .collect::<Result<_, _>>()?,
            sort_by: clause(parser, "sort by", Parser::parse_order_by_expr)?,
            divide_by: take(parser, "divide by")
                .then(|| parser.parse_identifier())
                .transpose()?,
            mode: match take(parser, "mode") {
                false => None,
                true if take(parser, "local") => Some(Mode::Local),
                true if take(parser, "distributed") => Some(Mode::Distributed),
                true => return parser.expected("LOCAL or DISTRIBUTED", parser.peek_token()),
            },
        };
        Ok(Some(migrate))
    }
}

/// The list after some words; empty if they do not come next.
fn clause<'a, T>(
    parser: &mut Parser<'a>,
    words: &str,
    mut item: impl FnMut(&mut Parser<'a>) -> Result<T, ParserError>,
) -> Result<Vec<T>, ParserError> {
    let (mut items, mut has_more) = (Vec::new(), take(parser, words));
    while has_more {
        items.push(item(parser)?);
        has_more = parser.consume_token(&Token::Comma);
    }
    Ok(items)
}

impl Input {
    fn parse(parser: &mut Parser) -> Result<Self, ParserError> {
        if !parser.consume_token(&Token::LParen) {
            return Ok(Self::Table(parser.parse_object_name(false)?));
        }
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        Ok(Self::Query(query))
    }
}

impl Merge {
    fn parse(parser: &mut Parser) -> Result<Option<Self>, ParserError> {
        let is_inner = take(parser, "inner merge");
        if !is_inner && !take(parser, "merge") {
            return Ok(None);
        }
        let input = Input::parse(parser)?;
        let matches = clause(parser, "match", |parser| {
            let own = parser.parse_identifier()?;
            let other = if take(parser, "with") {
                parser.parse_identifier()?
            } else {
                own.clone()
            };
            Ok([own, other])
        })?;
        if matches.is_empty() {
            return parser.expected("MATCH", parser.peek_token());
        }
        let defaults = clause(parser, "default", |parser| {
            let column = parser.parse_identifier()?;
            parser.expect_token(&Token::Eq)?;
            Ok((column, parser.parse_expr()?))
        })?;
        Ok(Some(Self {
            is_inner,
            input,
            matches,
            defaults,
        }))
    }
}
