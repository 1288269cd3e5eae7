//! The statements about continuous queries.

use sqlparser::ast::{ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

use crate::statement::settings;
use crate::{Setting, take};

/// A statement about a continuous query.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub enum Continuous {
    Create(CreateContinuous),
    /// `DROP CONTINUOUS QUERY [IF EXISTS] name, … [CASCADE]`.
    Drop {
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    /// `EXPLAIN CREATE CONTINUOUS QUERY …`.
    ExplainQuery(Box<Query>),
    /// `EXPLAIN CONTINUOUS QUERY name`.
    Explain(ObjectName),
    /// `SHOW CONTINUOUS QUERIES`.
    Show,
    /// `SUBSCRIBE [TO] name [SINCE commit]`.
    Subscribe {
        name: ObjectName,
        since: Option<u64>,
    },
}

/// `CREATE [OR REPLACE] CONTINUOUS QUERY [IF NOT EXISTS] name [WITH (options)] AS query`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub struct CreateContinuous {
    pub name: ObjectName,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub settings: Vec<Setting>,
    pub query: Box<Query>,
}

impl Continuous {
    pub(crate) fn parse(parser: &mut Parser) -> Result<Option<Self>, ParserError> {
        Ok(Some(if take(parser, "create continuous query") {
            Self::Create(CreateContinuous::parse(parser, false)?)
        } else if take(parser, "create or replace continuous query") {
            Self::Create(CreateContinuous::parse(parser, true)?)
        } else if take(parser, "explain create continuous query") {
            Self::ExplainQuery(CreateContinuous::parse(parser, false)?.query)
        } else if take(parser, "explain continuous query") {
            Self::Explain(parser.parse_object_name(false)?)
        } else if take(parser, "show continuous queries") {
            Self::Show
        } else if take(parser, "drop continuous query") {
            Self::Drop {
                if_exists: take(parser, "if exists"),
                names: parser.parse_comma_separated(|parser| parser.parse_object_name(false))?,
                cascade: take(parser, "cascade"),
            }
        } else {
            return Self::parse_subscribe(parser);
        }))
    }

    pub(crate) fn parse_subscribe(parser: &mut Parser) -> Result<Option<Self>, ParserError> {
        if !take(parser, "subscribe to") && !take(parser, "subscribe") {
            return Ok(None);
        }
        Ok(Some(Self::Subscribe {
            name: parser.parse_object_name(false)?,
            since: take(parser, "since")
                .then(|| parser.parse_literal_uint())
                .transpose()?,
        }))
    }
}

impl CreateContinuous {
    fn parse(parser: &mut Parser, or_replace: bool) -> Result<Self, ParserError> {
        let (if_not_exists, name) = (
            take(parser, "if not exists"),
            parser.parse_object_name(false)?,
        );
        let settings = if take(parser, "with") {
            settings(parser)?
        } else {
            Vec::new()
        };
        parser.expect_keyword(Keyword::AS)?;
        Ok(Self {
            name,
            or_replace,
            if_not_exists,
            settings,
            query: parser.parse_query()?,
        })
    }
}
