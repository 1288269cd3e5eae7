//! `INSERT INTO table AS alias`, which the parser's generic dialect lacks.

use sqlparser::ast::{self, Ident, SetExpr, TableAliasWithoutColumns};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::keyword;

/// Takes `AS alias` out of an INSERT's tokens.
pub(crate) fn take(tokens: &mut Vec<TokenWithSpan>) -> Option<Ident> {
    let is = |token: &Token, expected| keyword(token) == expected;
    let all = tokens.iter().map(|token| &token.token).enumerate();
    let mut rest = all.filter(|(_, token)| !matches!(token, Token::Whitespace(_)));
    rest.find(|(_, token)| is(token, Keyword::INSERT))?;
    rest.by_ref()
        .take(3)
        .find(|(_, token)| is(token, Keyword::INTO))?;
    // The name's parts alternate with its dots.
    let (start, after_name) =
        std::iter::from_fn(|| rest.nth(1)).find(|(_, t)| **t != Token::Period)?;
    let (end, Token::Word(alias)) = rest.next().filter(|_| is(after_name, Keyword::AS))? else {
        return None;
    };
    let alias = alias.to_ident(tokens[end].span);
    tokens.drain(start..=end);
    Some(alias)
}

/// Gives the parsed INSERT its alias.
pub(crate) fn restore(statement: &mut ast::Statement, alias: Ident) {
    match statement {
        ast::Statement::Insert(insert) => {
            insert.table_alias = Some(TableAliasWithoutColumns {
                explicit: true,
                alias,
            });
        }
        ast::Statement::Explain { statement, .. } => restore(statement, alias),
        ast::Statement::Query(query) => {
            if let SetExpr::Insert(insert) = &mut *query.body {
                restore(insert, alias);
            }
        }
        _ => {}
    }
}
