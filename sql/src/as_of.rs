//! DuckDB's `ASOF [LEFT] JOIN … ON …`, which the parser does not know. It becomes a plain join whose condition starts
//! with a call that the optimizer looks for.

use sqlparser::keywords::Keyword::{ASOF, INNER, JOIN, LEFT, ON, OUTER, USING};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::{Error, keyword};

/// The name of that call.
pub const AS_OF_MARKER: &str = "asof_join";

pub(crate) fn mark_joins(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>, Error> {
    let mut place = 0;
    while let Some(found) = tokens[place..]
        .iter()
        .position(|token| keyword(&token.token) == ASOF)
    {
        place += found + 1;
        let rest = tokens.iter().enumerate().skip(place);
        let mut rest = rest.filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
        let word = rest.find(|(_, token)| !matches!(keyword(&token.token), INNER | LEFT | OUTER));
        if word.is_none_or(|(_, token)| keyword(&token.token) != JOIN) {
            continue;
        }
        let mut depth = 0;
        let next = rest.find(|(_, token)| {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth < 0 || depth == 0 && matches!(keyword(&token.token), ON | USING | JOIN)
        });
        let Some((at, on)) = next.filter(|(_, token)| keyword(&token.token) == ON) else {
            return Err(Error::Syntax(
                "ASOF JOIN takes ON, as in ON a.id = b.id AND a.at >= b.at".to_owned(),
            ));
        };
        let call = [
            Token::make_word(AS_OF_MARKER, None),
            Token::LParen,
            Token::RParen,
            Token::make_keyword("AND"),
        ];
        let call = call.map(|token| TokenWithSpan::new(token, on.span));
        tokens.splice(at + 1..at + 1, call);
        place -= 1;
        tokens.remove(place);
    }
    Ok(tokens)
}
