//! Mining's memory, cancelling, parameters and restarts. `udfs/mining` compares its answers with brute force.

use std::time::Duration;

use futures::TryStreamExt;
use itertools::Itertools;
use rand::prelude::*;
use terrane::{Database, ErrorKind};

use crate::fixture::{self, refusal, run};

/// 2^18 - 1 itemsets, of 25 MB together.
const MANY: &str = "frequent_itemsets((SELECT range(0, 18)), min_count => 1)";

#[tokio::test(flavor = "multi_thread")]
async fn results_stream_within_the_memory_limit_and_count_against_it_while_held() {
    let database = Database::builder()
        .memory_limit(16 << 20)
        .open(":memory:")
        .await
        .unwrap();
    let mut session = database.session();
    let rows = session.sql(&format!("FROM {MANY}")).await.unwrap();
    let streamed = rows.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
    assert_eq!(streamed.await.unwrap(), (1 << 18) - 1);

    let rules = "association_rules((SELECT range(0, 25)), min_count => 1, min_confidence => 1)";
    for sql in [
        format!("FROM {MANY}"),
        format!("SELECT count(*) FROM {rules}"),
    ] {
        let error = refusal(&mut session, &sql).await;
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(
            error.to_string().contains("raise min_support or min_count"),
            "{error}"
        );
    }
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT count(*) FROM (FROM {rules} LIMIT 7)")
        )
        .await,
        "7"
    );
}

#[tokio::test]
async fn a_search_that_would_take_hours_stops_when_it_is_dropped() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    // Every basket lacks another item, so half of all the subsets are closed.
    let sql = "SELECT count(*) FROM frequent_itemsets(
        (SELECT a, b FROM range(60) x(a), range(60) y(b) WHERE a <> b), min_count => 30, kind => 'closed')";
    let rows = session.sql(sql).await.unwrap();
    // On this one thread, the timer fires only if the search lets it.
    assert!(
        tokio::time::timeout(Duration::from_millis(100), rows.collect())
            .await
            .is_err()
    );
    assert_eq!(run(&mut session, "SELECT 1").await, "1");
}

#[tokio::test]
async fn thresholds_may_be_parameters() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    let sql = "SELECT items FROM frequent_itemsets((VALUES ([1, 2]), ([1, $3])), min_support => $1, kind => $2)";
    let rows = session
        .sql_with(sql, [1.0.into(), "maximal".into(), 2_i64.into()])
        .await
        .unwrap();
    assert_eq!(fixture::cells(&rows.collect().await.unwrap()), [["[1, 2]"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_equal_fresh_mining_after_every_commit_and_restart() {
    let window = "recent('sales', INTERVAL '40 seconds')";
    let queries = [
        format!("FROM frequent_itemsets((SELECT items FROM {window}), min_support => 0.2)"),
        format!(
            "SELECT items FROM frequent_itemsets((SELECT items FROM {window}), min_count => 4, kind => 'maximal')"
        ),
        format!(
            "SELECT size, sum(count) AS n FROM frequent_itemsets((SELECT id % 9, items[1] FROM {window}), min_count => 2, kind => 'closed') GROUP BY 1"
        ),
        format!(
            "FROM association_rules((SELECT items FROM {window}), min_count => 3, min_confidence => 0.5)"
        ),
    ];
    let (folder, mut chance) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let open = async || {
        fixture::small()
            .open(folder.path())
            .await
            .unwrap()
            .session()
    };
    let mut session = open().await;
    run(&mut session, "CREATE TABLE sales (id INT PRIMARY KEY, at TIMESTAMP, items TEXT[]) WITH (event_time = 'at', clock = 'event')").await;
    for (number, query) in queries.iter().enumerate() {
        run(
            &mut session,
            &format!("CREATE CONTINUOUS QUERY q{number} AS {query}"),
        )
        .await;
        assert!(
            run(&mut session, &format!("EXPLAIN CONTINUOUS QUERY q{number}"))
                .await
                .starts_with("incremental")
        );
    }
    let mut compared = 0;
    for second in 0..60 {
        let mut row = |_| {
            let items = ["tea", "jam", "oats", "a name too long to inline", "figs"]
                .iter()
                .filter(|_| chance.random_bool(0.5))
                .join(",");
            format!(
                "({}, to_timestamp_seconds({second}), '{{{items}}}')",
                chance.random_range(0..200)
            )
        };
        run(
            &mut session,
            &format!(
                "INSERT OR REPLACE INTO sales VALUES {}",
                (0..2).map(&mut row).join(", ")
            ),
        )
        .await;
        if second % 17 == 16 {
            drop(session);
            session = open().await;
        }
        for (number, query) in queries.iter().enumerate() {
            let (kept, fresh) = (
                run(&mut session, &format!("FROM q{number}")).await,
                run(&mut session, query).await,
            );
            assert_eq!(
                kept.lines().sorted().collect_vec(),
                fresh.lines().sorted().collect_vec(),
                "{query}"
            );
            compared += kept.lines().count();
        }
    }
    assert!(compared > 1000);
}
