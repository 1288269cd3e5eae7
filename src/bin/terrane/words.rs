//! SQL text as tokens, each with its place.

use std::ops::Range;

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

/// The ones worth colour and completion. The parser knows a thousand, such as `name`, which are mostly columns.
pub fn keywords() -> impl Iterator<Item = &'static str> + Clone {
    "ADD ALL ALTER ANALYZE AND AS ASC ASOF BACKUP BEGIN BETWEEN BIGINT BOOLEAN BY CASCADE CASE CAST CHECK COLUMN COMMIT CONFLICT \
     CONTINUOUS COPY CREATE CROSS DATABASE DECIMAL DEFAULT DELETE DESC DESCRIBE DISTINCT DIVIDE DOUBLE DROP ELSE END EXCEPT EXISTS \
     EXPLAIN FALSE FILTER FROM FULL FUNCTIONS GEOGRAPHY GEOMETRY GROUP HAVING IF ILIKE IN INNER INSERT INT INTEGER INTERSECT \
     INTERVAL INTO IS JOIN KEY LATERAL LEFT LIKE LIMIT MATCH MERGE MIGRATE NOT NULL OFFSET ON OPTIMIZE OR ORDER OUTER OVER \
     PARTITION PRIMARY QUALIFY QUERIES QUERY RENAME REPLACE RESET RETURNING RIGHT ROLLBACK SELECT SET SHOW SINCE SUBSCRIBE \
     TABLE TABLES TEXT THEN TIMESTAMP TO TRUE TRUNCATE UNION UPDATE USING VALUES VIEW WHEN WHERE WITH"
        .split(' ')
}

/// The byte at which a line and column are, or the end.
pub fn offset_of(sql: &str, location: Location) -> usize {
    let found = places(sql).find(|(at, _)| *at >= location);
    found.map_or(sql.len(), |(_, offset)| offset)
}

fn places(sql: &str) -> impl Iterator<Item = (Location, usize)> {
    sql.char_indices()
        .scan(Location::new(1, 1), |next, (offset, character)| {
            let after = match character {
                '\n' => Location::new(next.line + 1, 1),
                _ => Location::new(next.line, next.column + 1),
            };
            Some((std::mem::replace(next, after), offset))
        })
}

/// They stop short at a string or comment that has not ended.
pub fn tokens(sql: &str) -> Vec<(Token, Range<usize>)> {
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(&GenericDialect, sql).tokenize_with_location_into_buf(&mut tokens);
    let (mut places, mut start) = (places(sql).peekable(), 0);
    let placed = tokens.into_iter().map(|token| {
        while places.next_if(|(at, _)| *at < token.span.end).is_some() {}
        let end = places.peek().map_or(sql.len(), |(_, offset)| *offset);
        (token.token, std::mem::replace(&mut start, end)..end)
    });
    placed.collect()
}
