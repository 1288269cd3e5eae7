//! Operators that the generic dialect does not read.

use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Joins `<` and `->`, with nothing between them, into PostGIS's distance operator.
pub(crate) fn join_distance(tokens: &mut Vec<TokenWithSpan>) {
    tokens.dedup_by(|next, first| {
        let is_operator = first.token == Token::Lt && next.token == Token::Arrow;
        if is_operator {
            *first = TokenWithSpan::new(
                Token::CustomBinaryOperator("<->".to_owned()),
                first.span.union(&next.span),
            );
        }
        is_operator
    });
}
