//! Sessions that run at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::prelude::*;
use terrane::{Database, ErrorKind};

use crate::fixture::{self, refusal, run, try_run};

#[tokio::test]
async fn of_two_transactions_that_add_one_key_one_fails() {
    let db = Database::open(":memory:").await.unwrap();
    let (mut first, mut second) = (db.session(), db.session());
    run(
        &mut first,
        "CREATE TABLE van (id BIGINT PRIMARY KEY, lap BIGINT)",
    )
    .await;
    for (session, lap) in [(&mut first, 1), (&mut second, 2)] {
        run(session, "BEGIN").await;
        run(
            session,
            &format!("INSERT INTO van VALUES (9, {lap}), ({lap}, 0)"),
        )
        .await;
    }
    run(&mut first, "COMMIT").await;
    assert_eq!(
        run(&mut second, "SELECT lap FROM van WHERE id IN (1, 9)").await,
        "2"
    );
    assert_eq!(refusal(&mut second, "COMMIT").await.sqlstate(), "40001");
    assert_eq!(run(&mut second, "FROM van ORDER BY id").await, "1 0\n9 1");
}

#[tokio::test]
async fn a_transaction_conflicts_with_a_drop_and_a_drop_with_unseen_rows() {
    let db = Database::open(":memory:").await.unwrap();
    let (mut first, mut second) = (db.session(), db.session());
    for (inside, meanwhile) in [
        ("INSERT INTO t VALUES (1)", "DROP TABLE t"),
        ("DROP TABLE t", "INSERT INTO t VALUES (1)"),
        (
            "ALTER TABLE t SET (layout = 'auto')",
            "ALTER TABLE t SET (layout = 'single')",
        ),
        ("TRUNCATE t", "INSERT INTO t VALUES (1)"),
        ("UPDATE t SET i = 1", "TRUNCATE t"),
        ("CREATE TABLE u (i INT)", "CREATE VIEW u AS SELECT 1"),
        ("CREATE TABLE w (i INT)", "CREATE TABLE \"W\" (i INT)"),
    ] {
        run(&mut first, "CREATE OR REPLACE TABLE t AS SELECT 0 AS i").await;
        run(&mut first, "BEGIN").await;
        run(&mut first, inside).await;
        run(&mut second, meanwhile).await;
        assert_eq!(
            refusal(&mut first, "COMMIT").await.kind(),
            ErrorKind::Conflict,
            "{inside}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lone_statements_never_conflict_and_lose_no_update() {
    let db = fixture::small().open(":memory:").await.unwrap();
    let load = "CREATE TABLE t (id INT PRIMARY KEY, n INT) AS SELECT i, 0 FROM generate_series(1, 300) g(i)";
    run(&mut db.session(), load).await;
    let writers = [
        "UPDATE t SET n = n + 1 WHERE id = 1",
        "UPDATE t SET n = n + 1",
        "INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = n + 1",
        "INSERT OR REPLACE INTO t SELECT id, n + 1 FROM t WHERE id = 1",
        "INSERT OR REPLACE INTO t VALUES (2, 0)",
    ];
    let writers = writers.map(|sql| {
        let mut session = db.session();
        tokio::spawn(async move {
            for _ in 0..40 {
                run(&mut session, sql).await;
            }
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    assert_eq!(
        run(
            &mut db.session(),
            "SELECT n FROM t WHERE id IN (1, 3) ORDER BY id"
        )
        .await,
        "160\n40"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn transfers_keep_their_total_while_tables_are_compacted_and_rearranged() {
    let folder = tempfile::tempdir().unwrap();
    let db = fixture::small().open(folder.path()).await.unwrap();
    for bank in ["a", "b"] {
        let load = format!(
            "CREATE TABLE {bank} (id INT PRIMARY KEY, balance INT, visits INT) AS SELECT i, 100, 0 FROM generate_series(0, 299) g(i)"
        );
        run(&mut db.session(), &load).await;
    }
    let tellers = (0..3).map(|seed| {
        let (mut session, mut random) = (db.session(), StdRng::seed_from_u64(seed));
        tokio::spawn(async move {
            let mut transfers = 0;
            while transfers < 60 {
                // Mostly a few busy accounts, and now and then so many that they are updated in place.
                let count = if random.random_ratio(1, 8) { 60 } else { 1 };
                run(&mut session, "BEGIN").await;
                for (bank, amount) in [("a", -7), ("b", 7)] {
                    let first = random.random_range(0..12) * 20;
                    let which = match count {
                        1 => format!("id = {first}"),
                        _ => format!("id >= {first} AND id < {first} + {count}"),
                    };
                    let set = format!(
                        "balance = balance + {amount}, visits = visits + (id = {first})::INT"
                    );
                    run(
                        &mut session,
                        &format!("UPDATE {bank} SET {set} WHERE {which}"),
                    )
                    .await;
                }
                match try_run(&mut session, "COMMIT").await {
                    Ok(_) => transfers += 1,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict, "{error}"),
                }
            }
        })
    });
    let tellers = futures::future::try_join_all(tellers);

    let done = Arc::new(AtomicBool::new(false));
    let totals = "SELECT count(*), sum(balance) FROM (FROM a UNION ALL FROM b)";
    let (mut session, stop) = (db.session(), done.clone());
    let auditor = tokio::spawn(async move {
        let mut layouts = ["per_column", "single", "(visits, id)", "auto"]
            .iter()
            .cycle();
        while !stop.load(Ordering::Relaxed) {
            assert_eq!(run(&mut session, totals).await, "600 60000");
            run(
                &mut session,
                &format!("ALTER TABLE a SET (layout = '{}')", layouts.next().unwrap()),
            )
            .await;
            run(&mut session, "OPTIMIZE").await;
        }
    });
    tellers.await.unwrap();
    done.store(true, Ordering::Relaxed);
    auditor.await.unwrap();

    drop(db);
    let mut session = Database::open(folder.path()).await.unwrap().session();
    assert_eq!(run(&mut session, totals).await, "600 60000");
    assert_eq!(
        run(
            &mut session,
            "SELECT (SELECT sum(visits) FROM a), sum(visits) FROM b"
        )
        .await,
        "180 180"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn retries_that_write_several_tables_do_not_deadlock() {
    let db = Database::open(":memory:").await.unwrap();
    run(&mut db.session(), "CREATE TABLE a (i INT)").await;
    run(&mut db.session(), "CREATE TABLE b (i INT)").await;
    let writers = [
        "TRUNCATE a, b",
        "TRUNCATE b, a",
        "INSERT INTO a VALUES (1)",
        "INSERT INTO b VALUES (1)",
    ]
    .map(|sql| {
        let mut session = db.session();
        tokio::spawn(async move {
            for _ in 0..200 {
                let outcome = try_run(&mut session, sql).await;
                assert!(outcome.is_ok() || outcome.is_err_and(|e| e.kind() == ErrorKind::Conflict));
            }
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
}

#[tokio::test]
async fn a_row_that_expires_under_two_transactions_is_not_written_twice() {
    let clock = Arc::<terrane::ManualClock>::default();
    let db = Database::builder()
        .clock(clock.clone())
        .open(":memory:")
        .await
        .unwrap();
    let mut sessions = [db.session(), db.session()];
    let create =
        "CREATE TABLE t WITH (event_time = 'at', valid_for = '1 second') AS SELECT now() AS at";
    run(&mut db.session(), create).await;
    for session in &mut sessions {
        run(session, "BEGIN").await;
        run(session, "UPDATE t SET at = at + INTERVAL '1 hour'").await;
    }
    clock.advance(std::time::Duration::from_secs(2));
    run(&mut db.session(), "OPTIMIZE t").await;
    run(&mut sessions[0], "COMMIT").await;
    let second = refusal(&mut sessions[1], "COMMIT").await;
    assert_eq!(second.kind(), ErrorKind::Conflict);
    assert_eq!(run(&mut db.session(), "SELECT count(*) FROM t").await, "1");
}

#[tokio::test]
async fn dropping_expired_rows_fails_no_transaction() {
    for (write, rows) in [
        ("INSERT INTO t VALUES (1, '2024-01-01 00:01:00')", "2"),
        ("TRUNCATE t", "0"),
        ("CREATE OR REPLACE TABLE t (id INT)", "0"),
    ] {
        let db = fixture::small().background(false).open(":memory:");
        let db = db.await.unwrap();
        let mut session = db.session();
        for sql in [
            "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP)
             WITH (event_time = 'at', valid_for = '1 second', clock = 'event')",
            "INSERT INTO t VALUES (1, '2024-01-01 00:00:00'), (2, '2024-01-01 00:01:00')",
            "BEGIN",
            write,
        ] {
            run(&mut session, sql).await;
        }
        run(&mut db.session(), "OPTIMIZE t").await;
        run(&mut session, "COMMIT").await;
        assert_eq!(run(&mut session, "SELECT count(*) FROM t").await, rows);
    }
}
