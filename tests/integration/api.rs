//! The Rust interface.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use terrane::arrow::array::{ArrayRef, Int32Array, LargeStringArray, RecordBatch};
use terrane::datafusion::prelude::SessionContext;
use terrane::{Database, ErrorKind, ManualClock, ScalarValue};

use crate::fixture::{self, cells, last, refusal, run};

#[tokio::test]
async fn parameters_are_values_and_never_sql() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(
        &mut session,
        "CREATE TABLE t (id INT PRIMARY KEY, note TEXT)",
    )
    .await;
    let hostile = "'); DROP TABLE t; --";
    for (sql, id) in [
        ("INSERT INTO t VALUES ($1, $2)", 1),
        ("INSERT INTO t VALUES ($1 + 1, $2), ($1 + 2, NULL)", 1),
        (
            "INSERT INTO t VALUES (3, '') ON CONFLICT (id) DO UPDATE SET note = $2 WHERE t.id = $1",
            3,
        ),
        ("UPDATE t SET note = $2 || id WHERE id = $1", 2),
    ] {
        session
            .sql_with(sql, [id.into(), hostile.into()])
            .await
            .unwrap();
    }
    let rows = session.sql_with(
        "SELECT id, $1 FROM t WHERE note = $2 ORDER BY id LIMIT $3",
        [ScalarValue::Null, hostile.into(), 5.into()],
    );
    assert_eq!(
        cells(&rows.await.unwrap().collect().await.unwrap()),
        [["1", "NULL"], ["3", "NULL"]]
    );
    assert!(
        refusal(&mut session, "SELECT $1")
            .await
            .to_string()
            .contains("$1")
    );
}

#[tokio::test]
async fn batches_are_matched_by_name_and_cast() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(
        &mut session,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, n INT DEFAULT 7, note TEXT)",
    )
    .await;
    let batch = |name: &str, ids: Vec<i32>, notes: Vec<&str>| {
        let notes: ArrayRef = Arc::new(LargeStringArray::from(notes));
        RecordBatch::try_from_iter([(name, notes), ("ID", Arc::new(Int32Array::from(ids)))])
            .unwrap()
    };
    assert_eq!(
        session
            .upsert("t", batch("note", vec![1, 2, 1], vec!["a", "b", "c"]))
            .await
            .unwrap(),
        3
    );
    assert_eq!(
        session
            .upsert("t", batch("note", vec![], vec![]))
            .await
            .unwrap(),
        0
    );
    let unknown = session
        .upsert("t", batch("colour", vec![3], vec!["d"]))
        .await;
    assert_eq!(unknown.unwrap_err().kind(), ErrorKind::UndefinedColumn);
    let taken = session
        .append("t", vec![batch("note", vec![3, 2], vec!["d", "e"])])
        .await;
    assert_eq!(taken.unwrap_err().kind(), ErrorKind::DuplicateKey);
    assert_eq!(
        run(&mut session, "FROM t ORDER BY id").await,
        "1 7 c\n2 7 b"
    );
}

#[tokio::test]
async fn a_stream_reads_its_snapshot_and_only_as_far_as_it_is_asked() {
    let folder = tempfile::tempdir().unwrap();
    let db = fixture::small()
        .cache_size(0)
        .open(folder.path())
        .await
        .unwrap();
    let mut session = db.session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT i FROM generate_series(1, 5000) g(i)",
    )
    .await;

    let mut partly_read = session.sql("FROM t").await.unwrap();
    partly_read.next().await.unwrap().unwrap();
    drop(partly_read);
    assert_eq!(last(&mut session, "requests").await, 1);

    let held = session.sql("SELECT sum(i) FROM t").await.unwrap();
    run(&mut session, "DROP TABLE t").await;
    db.maintain().await.unwrap();
    assert_eq!(cells(&held.collect().await.unwrap()), [["12502500"]]);
}

#[tokio::test]
async fn a_lookup_by_key_reads_one_row_group() {
    let db = fixture::small()
        .cache_size(0)
        .background(false)
        .open(":memory:")
        .await
        .unwrap();
    let mut session = db.session();
    // In an order that leaves statistics no use.
    let load = "CREATE TABLE t (id TEXT PRIMARY KEY, n INT) AS SELECT md5(i::TEXT), i FROM generate_series(1, 5000) g(i)";
    run(&mut session, load).await;
    assert_eq!(
        run(&mut session, "SELECT n FROM t WHERE id = md5('77')").await,
        "77"
    );
    assert_eq!(last(&mut session, "requests").await, 1);
    assert_eq!(
        run(&mut session, "SELECT n FROM t WHERE id = md5('none')").await,
        ""
    );
    assert_eq!(last(&mut session, "requests").await, 0);
}

#[tokio::test]
async fn rows_expire_by_the_wall_clock_and_stay_gone() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::<ManualClock>::default());
    let open = || {
        fixture::small()
            .clock(clock.clone())
            .background(false)
            .open(folder.path())
    };
    let db = open().await.unwrap();
    let mut session = db.session();
    let create = "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP DEFAULT now()) WITH (event_time = 'at', valid_for = '30 seconds')";
    run(&mut session, create).await;
    run(
        &mut session,
        "INSERT INTO t (id) FROM generate_series(1, 1000)",
    )
    .await;
    clock.advance(Duration::from_secs(20));
    run(&mut session, "INSERT OR REPLACE INTO t (id) VALUES (1)").await;
    let counts = "SELECT count(*), (SELECT count(*) FROM recent('t', INTERVAL '5 seconds')) FROM t";
    assert_eq!(run(&mut session, counts).await, "1000 1");

    clock.advance(Duration::from_secs(10));
    assert_eq!(run(&mut session, counts).await, "1 0");
    drop(session);
    db.close().await.unwrap();
    assert_eq!(
        std::fs::read_dir(folder.path().join("data"))
            .unwrap()
            .count(),
        0
    );

    clock.set(Default::default());
    assert_eq!(
        run(&mut open().await.unwrap().session(), counts).await,
        "1 0"
    );
}

#[tokio::test]
async fn a_cancelled_statement_changes_nothing_and_ends_its_transaction() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(&mut session, "CREATE TABLE t (i BIGINT)").await;
    run(&mut session, "BEGIN").await;
    run(&mut session, "INSERT INTO t VALUES (1)").await;
    assert!(
        session
            .sql("INSERT INTO t FROM generate_series(1, 1000000000)")
            .now_or_never()
            .is_none()
    );
    assert_eq!(
        refusal(&mut session, "SELECT 1").await.kind(),
        ErrorKind::TransactionFailed
    );
    run(&mut session, "COMMIT").await;
    assert_eq!(run(&mut session, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn an_applications_context_reads_live_tables_and_cannot_write_them() {
    let db = Database::open(":memory:").await.unwrap();
    let (mut session, context) = (db.session(), SessionContext::new());
    context.sql("CREATE TABLE own AS VALUES (1)").await.unwrap();
    db.register(&context).unwrap();
    let create = "CREATE TABLE t WITH (event_time = 'at') AS SELECT 1 AS id, now() AS at";
    run(&mut session, create).await;
    run(
        &mut session,
        "CREATE VIEW v AS SELECT id / 4.0 AS quarter FROM t",
    )
    .await;

    let ask = async |sql| context.sql(sql).await?.collect().await;
    for write in [
        "DELETE FROM t WHERE false",
        "UPDATE t SET id = 2",
        "INSERT INTO t SELECT * FROM t",
        "DROP TABLE t",
    ] {
        assert!(ask(write).await.is_err(), "{write}");
    }
    let sql = "SELECT id, quarter FROM recent('t', INTERVAL '1 day') JOIN own ON id = column1, v";
    assert_eq!(cells(&ask(sql).await.unwrap()), [["1", "0.25"]]);
    assert!(!db.workload("t").unwrap().patterns.is_empty());
}

#[tokio::test]
async fn settings_belong_to_one_session() {
    let db = Database::open(":memory:").await.unwrap();
    let (mut session, show) = (db.session(), "SHOW datafusion.execution.batch_size");
    let before = run(&mut session, show).await;
    run(&mut session, "SET datafusion.execution.batch_size = 7").await;
    assert!(run(&mut session, show).await.ends_with(" 7"));
    assert_eq!(run(&mut db.session(), show).await, before);
    run(&mut session, "RESET datafusion.execution.batch_size").await;
    assert_eq!(run(&mut session, show).await, before);
    assert_eq!(
        refusal(&mut session, "SET colour = 1").await.kind(),
        ErrorKind::BadOption
    );
}

/// On tokio's default threads, whose stacks are small.
#[tokio::test(flavor = "multi_thread")]
async fn long_chains_run_and_huge_ones_are_refused() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    let checks = async move {
        run(
            &mut session,
            "CREATE TABLE t AS SELECT i FROM generate_series(1, 40000) g(i)",
        )
        .await;
        run(&mut session, "CREATE TABLE one AS SELECT 1 AS i").await;
        let chain = |term: &dyn Fn(usize) -> String, by: &str, terms| {
            (0..terms).map(term).collect::<Vec<_>>().join(by)
        };
        let queries = |n| {
            [
                format!("SELECT max({}) FROM t", chain(&|_| "i".into(), " + ", n)),
                format!(
                    "SELECT count(*) FROM t WHERE {}",
                    chain(&|k| format!("i > {}", 39_000 + k), " OR ", n)
                ),
                format!(
                    "SELECT count(*) FROM ({})",
                    chain(&|_| "SELECT i FROM one".into(), " UNION ALL ", n)
                ),
            ]
        };
        for terms in [200, 1000] {
            for (sql, expected) in queries(terms).iter().zip([40_000 * terms, 1000, terms]) {
                assert_eq!(run(&mut session, sql).await, expected.to_string());
            }
        }
        for sql in queries(20_000) {
            assert_eq!(
                refusal(&mut session, &sql).await.kind(),
                ErrorKind::TooComplex
            );
        }
    };
    tokio::spawn(checks).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_may_be_larger_than_the_memory_limit() {
    let folder = tempfile::tempdir().unwrap();
    let db = Database::builder()
        .memory_limit(16 << 20)
        .open(folder.path())
        .await
        .unwrap();
    let mut session = db.session();
    let load = "CREATE TABLE t (i BIGINT PRIMARY KEY, j BIGINT, k BIGINT) AS SELECT i, -i, i FROM generate_series(1, 800000) g(i)";
    run(&mut session, load).await;
    assert_eq!(
        refusal(&mut session, "INSERT INTO t VALUES (5, 0, 0)")
            .await
            .kind(),
        ErrorKind::DuplicateKey
    );
    run(&mut session, "UPDATE t SET k = k * 2").await;
    let sorted =
        "SELECT i, k FROM (SELECT i, k, row_number() OVER (ORDER BY j) AS n FROM t) WHERE n = 3";
    assert_eq!(run(&mut session, sorted).await, "799998 1599996");
}
