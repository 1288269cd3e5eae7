//! Parses one statement.

use sqlparser::ast::{self, Expr, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::{
    Alter, Continuous, Copy, DIALECT, Error, MAX_STATEMENT_BYTES, Migrate, Spellings, from_first,
    insert_alias, limits,
};

/// Stack for each level of a tree: enough for any walk over it, in a debug build too.
const STACK_BYTES_PER_LEVEL: usize = 32 << 10;

/// A statement.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// Nothing but spaces and comments.
    Empty,
    /// `OPTIMIZE [table]`, or with `explain`, `EXPLAIN OPTIMIZE [table]`.
    Optimize {
        /// The table; all of them if `None`.
        table: Option<ObjectName>,
        /// Whether only to tell what would be done.
        explain: bool,
    },
    /// `BACKUP [DATABASE] TO 'place'`.
    Backup(String),
    /// `CHECK DATABASE`.
    Check,
    /// `[EXPLAIN] ALTER TABLE`.
    Alter(Box<Alter>),
    /// `[EXPLAIN] MIGRATE TABLE`.
    Migrate(Box<Migrate>),
    /// `COPY`, in either direction.
    Copy(Box<Copy>),
    /// A statement about a continuous query.
    Continuous(Continuous),
    /// Anything that sqlparser knows.
    Standard(Box<ast::Statement>),
}

/// An option's name in lower case, and its value without quotes.
pub type Setting = (String, String);

/// A statement, and what was learned of it on the way.
#[derive(Clone, Debug)]
pub struct Parsed {
    /// The statement, with names in quotes folded to lower case.
    pub statement: Statement,
    /// How those were written.
    pub spellings: Spellings,
    /// The stack that walking its tree may take.
    pub stack_bytes: usize,
    /// The highest `n` of its `$n`.
    pub parameters: usize,
}

/// Parses one statement, with or without its `;`.
pub fn parse(sql: &str) -> Result<Parsed, Error> {
    let (mut tokens, spellings, depth) = tokenize(sql)?;
    let parameters = number_parameters(&mut tokens)?;
    free_column_names(&mut tokens);
    let alias = insert_alias::take(&mut tokens);
    let mut statement = parse_all(tokens, statement)?;
    if let (Statement::Standard(statement), Some(alias)) = (&mut statement, alias) {
        insert_alias::restore(statement, alias);
    }
    Ok(Parsed {
        statement,
        spellings,
        stack_bytes: depth * STACK_BYTES_PER_LEVEL,
        parameters,
    })
}

/// In a list of columns, sqlparser would take `index` or `key` for the start of one of MySQL's indexes.
fn free_column_names(tokens: &mut [TokenWithSpan]) {
    let mut tokens = tokens
        .iter_mut()
        .map(|token| &mut token.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)));
    if tokens
        .next()
        .is_none_or(|first| crate::keyword(first) != Keyword::CREATE)
    {
        return;
    }
    let mut starts_item = false;
    for token in tokens {
        if let Token::Word(word) = token
            && starts_item
            && matches!(
                word.keyword,
                Keyword::INDEX | Keyword::KEY | Keyword::SPATIAL | Keyword::FULLTEXT
            )
        {
            word.keyword = Keyword::NoKeyword;
        }
        starts_item = matches!(token, Token::LParen | Token::Comma);
    }
}

/// Turns each `?` into the next `$n`, and gives the highest `n`.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize, Error> {
    let (mut marks, mut highest) = (0, 0);
    for token in tokens {
        match &mut token.token {
            Token::Placeholder(name) if name == "?" => {
                marks += 1;
                *name = format!("${marks}");
            }
            Token::Placeholder(name) => {
                highest = highest.max(
                    name.strip_prefix('$')
                        .and_then(|number| number.parse::<u16>().ok())
                        .map_or(0, usize::from),
                )
            }
            _ => {}
        }
    }
    match marks > 0 && highest > 0 {
        true => Err(Error::Syntax(
            "parameters are either all ? or all $n".to_owned(),
        )),
        false => Ok(marks + highest),
    }
}

/// Checks a text against the limits on a statement. Tells the stack that walking its tree may take, and how many
/// parameters it has.
pub fn measure(sql: &str) -> Result<(usize, usize), Error> {
    let (mut tokens, _, depth) = tokenize(sql)?;
    Ok((
        depth * STACK_BYTES_PER_LEVEL,
        number_parameters(&mut tokens)?,
    ))
}

/// Parses a query, and tells the stack that walking its tree may take.
pub fn parse_query(sql: &str) -> Result<(Box<Query>, usize), Error> {
    let (tokens, _, depth) = tokenize(sql)?;
    let query = parse_all(tokens, |parser| parser.parse_query())?;
    Ok((query, depth * STACK_BYTES_PER_LEVEL))
}

/// Parses an expression.
pub fn parse_expression(sql: &str) -> Result<Expr, Error> {
    parse_all(tokenize(sql)?.0, |parser| parser.parse_expr())
}

/// The tokens, ready for the parser, with their spellings and the depth of their tree.
fn tokenize(sql: &str) -> Result<(Vec<TokenWithSpan>, Spellings, usize), Error> {
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(Error::TooLong);
    }
    let tokens = Tokenizer::new(&DIALECT, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(ParserError::from)?;
    crate::operators::join_distance(&mut tokens);
    let depth = limits::depth(&tokens)?;
    let mut tokens = crate::as_of::mark_joins(tokens)?;
    let spellings = Spellings::fold(&mut tokens);
    Ok((from_first::add_select_star(tokens), spellings, depth))
}

fn parse_all<T>(
    tokens: Vec<TokenWithSpan>,
    rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T, Error> {
    let mut parser = Parser::new(&DIALECT).with_tokens_with_locations(tokens);
    let parsed = rule(&mut parser)?;
    let mut expected = "end of statement";
    while parser.consume_token(&Token::SemiColon) {
        expected = "one statement at a time";
    }
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(parsed),
        found => Ok(parser.expected(expected, found)?),
    }
}

fn at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
}

fn statement(parser: &mut Parser) -> Result<Statement, ParserError> {
    if at_end(parser) {
        return Ok(Statement::Empty);
    }
    if let Some(continuous) = Continuous::parse(parser)? {
        return Ok(Statement::Continuous(continuous));
    }
    let explain = parser.parse_keywords(&[Keyword::EXPLAIN, Keyword::OPTIMIZE]);
    if explain || parser.parse_keyword(Keyword::OPTIMIZE) {
        let named = parser.parse_keyword(Keyword::TABLE) || !at_end(parser);
        let table = named.then(|| parser.parse_object_name(false)).transpose()?;
        return Ok(Statement::Optimize { table, explain });
    }
    if crate::take(parser, "backup to") || crate::take(parser, "backup database to") {
        let place = parser.next_token();
        return match place.token {
            Token::SingleQuotedString(place) => Ok(Statement::Backup(place)),
            _ => parser.expected("a folder or an s3:// prefix, in quotes", place),
        };
    }
    if crate::take(parser, "check database") {
        return Ok(Statement::Check);
    }
    if parser.parse_keyword(Keyword::COPY) {
        return Ok(Statement::Copy(Box::new(Copy::parse(parser)?)));
    }
    if let Some(alter) = Alter::parse(parser)? {
        return Ok(Statement::Alter(Box::new(alter)));
    }
    if let Some(migrate) = Migrate::parse(parser)? {
        return Ok(Statement::Migrate(Box::new(migrate)));
    }
    Ok(Statement::Standard(Box::new(parser.parse_statement()?)))
}

/// `(name [=] [value], …)`. A name alone means true.
pub(crate) fn settings(parser: &mut Parser) -> Result<Vec<Setting>, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let settings = parser.parse_comma_separated(|parser| {
        let name = parser.parse_identifier()?.value.to_lowercase();
        let _ = parser.consume_token(&Token::Eq);
        if matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen) {
            return Ok((name, "true".to_owned()));
        }
        let sign = if parser.consume_token(&Token::Minus) {
            "-"
        } else {
            ""
        };
        let token = parser.next_token();
        match token.token {
            Token::SingleQuotedString(value)
            | Token::EscapedStringLiteral(value)
            | Token::Number(value, _) => Ok((name, format!("{sign}{value}"))),
            Token::Word(word) => Ok((name, word.value.to_lowercase())),
            _ => parser.expected("a value", token),
        }
    })?;
    parser.expect_token(&Token::RParen)?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MAX_DEPTH, to_sql};

    #[test]
    fn long_chains_are_refused_and_long_lists_are_not() {
        let joined = |term: &str, by: &str, terms| vec![term; terms].join(by);
        for (term, by) in [
            ("1", " + "),
            ("a = 1", " OR "),
            ("1, 2", " UNION ALL SELECT "),
            ("CASE WHEN a THEN 1 END", " + "),
            ("f(1, 2)", " || "),
            ("a", " IS NULL = "),
        ] {
            let long = parse(&format!("SELECT {}", joined(term, by, 20_000)));
            assert!(matches!(long, Err(Error::ChainTooLong)), "{by}");
            assert!(parse(&format!("SELECT {}", joined(term, by, MAX_DEPTH / 4))).is_ok());
        }
        assert!(parse(&format!("SELECT 1 IN ({})", joined("-1", ",", 20_000))).is_ok());
        assert!(parse(&format!("VALUES {}", joined("(NULL, -1)", ",", 20_000))).is_ok());
        assert!(
            parse(&format!(
                "SELECT CASE {} END",
                joined("WHEN a = 1 THEN 2", " ", 5_000)
            ))
            .is_ok()
        );
        let nested = parse(&format!(
            "SELECT {}1{}",
            "(".repeat(20_000),
            ")".repeat(20_000)
        ));
        assert!(matches!(nested, Err(Error::NestedTooDeeply)));
    }

    #[test]
    fn stored_sql_parses_back_to_the_same_text() {
        for text in ["it's", "two '' quotes", "back\\'slash", "\\", "'"] {
            let literal = parse_expression(&format!("'{}'", text.replace('\'', "''"))).unwrap();
            let Expr::Value(value) = parse_expression(&to_sql(&literal)).unwrap() else {
                panic!("not a literal");
            };
            assert_eq!(value.into_string().unwrap(), text);
        }
    }
}
