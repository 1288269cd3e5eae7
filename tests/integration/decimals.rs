//! The cache keeps decimals in as few bytes as each array needs, which no answer may show.

use crate::fixture::{self, run};

/// Row groups of 64, whose digits need 4, 8 and 16 bytes in turn.
const ROWS: &str = "SELECT i AS id, i % 7 AS kind,
    (nullif(i % 50 - 20, 3) * 0.25 * CASE i / 64 % 2 WHEN 0 THEN 1 ELSE 1000000000 END)::DECIMAL(18, 2) AS price,
    (nullif(i % 50 - 20, 5)::DECIMAL(9, 0) * CASE i / 64 % 3 WHEN 0 THEN 1 WHEN 1 THEN 10000000000 ELSE 1000000000000000000 END)::DECIMAL(30, 2) AS debt
    FROM range(700) r(i)";

#[tokio::test(flavor = "multi_thread")]
async fn decimals_of_mixed_widths_give_what_they_give_with_no_cache() {
    let mut sessions = Vec::new();
    for cache in [0, 1 << 24] {
        let database = fixture::small()
            .cache_size(cache)
            .open(":memory:")
            .await
            .unwrap();
        let mut session = database.session();
        let columns =
            "id BIGINT PRIMARY KEY, kind BIGINT, price DECIMAL(18, 2), debt DECIMAL(30, 2)";
        run(
            &mut session,
            &format!("CREATE TABLE t ({columns}) AS {ROWS}"),
        )
        .await;
        run(&mut session, "OPTIMIZE").await;
        sessions.push(session);
    }
    run(&mut sessions[0], "SET terrane.own_operators = false").await;
    let queries = [
        "FROM t ORDER BY id",
        "FROM t WHERE id IN (3, 23, 70, 140, 699) ORDER BY id",
        "SELECT id, debt FROM t WHERE price BETWEEN -2 AND 500000000 AND price > -1 ORDER BY id",
        "SELECT kind, sum(price), avg(debt), sum(price * 2 - kind), max(price + 1), sum(DISTINCT debt) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT sum(price), sum(debt), min(debt) FROM t WHERE kind > 1",
        "SELECT price, debt, count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT count(*), sum(a.debt - b.price) FROM t a JOIN t b ON a.price = b.price",
        "SELECT count(*), sum(b.price) FROM t a LEFT JOIN t b ON a.debt = b.debt AND a.price < b.price",
        "SELECT sum(price) OVER (PARTITION BY debt ORDER BY price, id) FROM t ORDER BY id",
    ];
    for change in [
        "DELETE FROM t WHERE id % 19 = 0",
        "UPDATE t SET price = price + 0.5, debt = debt * 2 WHERE kind < 5",
        "ALTER TABLE t ALTER COLUMN price TYPE DECIMAL(24, 3)",
        "OPTIMIZE",
    ] {
        for session in &mut sessions {
            run(session, change).await;
        }
        for query in queries {
            let expected = run(&mut sessions[0], query).await;
            assert_eq!(
                run(&mut sessions[1], query).await,
                expected,
                "{change}; {query}"
            );
        }
    }
}
