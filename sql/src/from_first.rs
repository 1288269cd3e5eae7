//! `FROM t WHERE …` means `SELECT * FROM t WHERE …`, as in DuckDB. The parser takes such a query only
//! if nothing follows its tables, so the two words are put in before it looks.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::keyword;

/// One level of brackets.
#[derive(Default)]
struct Level {
    /// Whether a FROM here would begin a query, and not continue a statement or a function's arguments.
    at_query_start: bool,
    /// A FROM that began a query, and has had no SELECT after it yet.
    unanswered: Option<usize>,
}

pub(crate) fn add_select_star(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut places = bare_froms(&tokens);
    if places.is_empty() {
        return tokens;
    }
    places.sort_unstable();
    let mut completed = Vec::new();
    for (place, token) in tokens.into_iter().enumerate() {
        if places.binary_search(&place).is_ok() {
            let words = [Token::make_keyword("SELECT"), Token::Mul];
            completed.extend(words.map(|word| TokenWithSpan::new(word, token.span)));
        }
        completed.push(token);
    }
    completed
}

fn bare_froms(tokens: &[TokenWithSpan]) -> Vec<usize> {
    use Keyword::*;
    let (mut places, mut outer, mut level) = (Vec::new(), Vec::new(), Level::default());
    let mut previous = [&Token::EOF; 2];
    for (place, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let word = keyword(token);
        match previous {
            _ if matches!(token, Token::Whitespace(_)) => continue,
            [_, Token::EOF] => level.at_query_start = !matches!(word, COPY | SHOW),

            [before, Token::LParen] => {
                level.at_query_start = matches!(word, FROM | WITH) && keyword(before) != TRIM;
            }
            _ => {}
        }
        match (token, word) {
            (Token::LParen, _) => outer.push(std::mem::take(&mut level)),
            (Token::RParen, _) => {
                places.extend(level.unanswered);
                level = outer.pop().unwrap_or_default();
            }
            // `SELECT * EXCEPT (a) FROM t` is one query.
            (_, UNION | INTERSECT | EXCEPT) if *previous[1] != Token::Mul => {
                places.extend(level.unanswered.take());
                level.at_query_start = true;
            }
            (_, FROM) if std::mem::take(&mut level.at_query_start) => {
                level.unanswered = Some(place)
            }
            (_, SELECT) => level = Level::default(),
            // The next FROM is MIGRATE's own.
            (_, TABLE) if previous[1].to_string().eq_ignore_ascii_case("migrate") => {
                level.at_query_start = false
            }
            (_, DELETE | UPDATE) => level.at_query_start = false,
            _ => {}
        }
        previous = [previous[1], token];
    }
    places.extend(level.unanswered);
    places
}

#[cfg(test)]
mod tests {
    use crate::{Statement, parse};

    /// `^` marks where `SELECT *` belongs.
    #[test]
    fn select_star_goes_only_before_a_from_that_begins_a_query() {
        for sql in [
            "^FROM t WHERE a IS DISTINCT FROM b",
            "FROM t SELECT a WHERE b",
            "WITH c AS (^FROM t WHERE a) ^FROM c WHERE b IN (^FROM u) UNION ALL ^FROM v WHERE c",
            "INSERT INTO t (a) ^FROM u WHERE b",
            "CREATE TABLE t AS ^FROM u WHERE b",
            "SELECT * EXCEPT (a) FROM t EXCEPT ^FROM u",
            "SELECT EXTRACT(DAY FROM a), SUBSTRING(a FROM 1), TRIM('x' FROM a) FROM t",
            "DELETE FROM t WHERE a IS DISTINCT FROM b",
            "UPDATE t SET a = 1 FROM u",
            "SHOW COLUMNS FROM t",
        ] {
            let Statement::Standard(parsed) = parse(&sql.replace('^', "")).unwrap().statement
            else {
                panic!("{sql}");
            };
            assert_eq!(parsed.to_string(), sql.replace('^', "SELECT * "));
        }
    }
}
