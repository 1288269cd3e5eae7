//! Firm deadlines in embedded sessions. How well they are kept is for the benchmarks.

use std::time::Duration;

use futures::future::join_all;
use rand::prelude::*;
use terrane::{Database, ErrorKind};

use crate::fixture::{refusal, run, small, try_run};

const ENDLESS: &str = "SELECT sum(i) FROM range(1000000000000) g(i)";

#[tokio::test(flavor = "multi_thread")]
async fn a_late_statement_changes_nothing_and_is_counted() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(&mut session, "CREATE TABLE t (i BIGINT)").await;
    run(&mut session, "BEGIN").await;
    run(&mut session, "INSERT INTO t VALUES (1)").await;
    run(&mut session, "SET deadline = '30 ms'").await;
    assert_eq!(refusal(&mut session, ENDLESS).await.sqlstate(), "57014");
    run(&mut session, "COMMIT").await;
    assert_eq!(
        refusal(&mut session, &format!("INSERT INTO t {ENDLESS}"))
            .await
            .sqlstate(),
        "57014"
    );
    run(&mut session, "RESET deadline").await;
    assert_eq!(run(&mut session, "FROM t").await, "");
    assert_eq!(
        run(
            &mut session,
            "SELECT sum(admitted), sum(missed), sum(refused) FROM system.scheduler"
        )
        .await,
        "2 2 0"
    );
    run(&mut session, "SET deadline = '1 minute'").await;
    assert_eq!(
        run(&mut session, "SHOW deadline").await,
        "deadline 60000 ms"
    );
    assert_eq!(
        refusal(&mut session, "SET deadline = 'soon'").await.kind(),
        ErrorKind::BadOption
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_known_not_to_fit_is_refused() {
    let database = Database::builder()
        .threads(1.try_into().unwrap())
        .open(":memory:")
        .await
        .unwrap();
    let (mut session, mut other) = (database.session(), database.session());
    run(&mut session, "SET deadline = '1 second'").await;
    refusal(&mut session, ENDLESS).await;
    run(&mut other, "SET deadline = '1 hour'").await;
    let _pending = other.sql("SELECT 1").await.unwrap();
    run(&mut session, "SET deadline = '10 ms'").await;
    let error = refusal(&mut session, ENDLESS).await;
    assert!(
        error.kind() == ErrorKind::Cancelled && error.to_string().contains("refused"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn under_overload_exactly_the_acknowledged_writes_hold() {
    let folder = tempfile::tempdir().unwrap();
    let database = small().open(folder.path()).await.unwrap();
    let mut session = database.session();
    run(
        &mut session,
        "CREATE TABLE t (id INT PRIMARY KEY, n BIGINT) AS SELECT i, 0 FROM range(4) g(i)",
    )
    .await;
    run(
        &mut session,
        "CREATE CONTINUOUS QUERY total AS SELECT sum(n) FROM t",
    )
    .await;
    let writers = (0..12).map(|seed| {
        let (mut session, mut chance) = (database.session(), StdRng::seed_from_u64(seed));
        tokio::spawn(async move {
            let mut added = 0;
            for step in 0..30 {
                session
                    .set(
                        "deadline",
                        ["0.01", "2", "20", "200", "off"]
                            .choose(&mut chance)
                            .unwrap(),
                    )
                    .unwrap();
                let sql = match chance.random() {
                    true => format!("UPDATE t SET n = n + 1 WHERE id = {}", step % 4),
                    false => format!("INSERT INTO t VALUES ({}, 1)", 100 + seed * 100 + step),
                };
                match try_run(&mut session, &sql).await {
                    Ok(_) => added += 1,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}"),
                }
            }
            added
        })
    });
    let added: u64 = join_all(writers)
        .await
        .into_iter()
        .map(Result::unwrap)
        .sum();
    assert!(added > 0 && added < 12 * 30);
    assert_eq!(
        run(&mut session, "SELECT sum(n), (FROM total) FROM t").await,
        format!("{added} {added}")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_canceller_stops_a_statement_from_another_task() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    let canceller = session.canceller();
    let cancelling = async {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            canceller.cancel();
        }
    };
    tokio::select! {
        error = refusal(&mut session, ENDLESS) => assert_eq!(error.kind(), ErrorKind::Cancelled),
        () = cancelling => {}
    }
    assert_eq!(run(&mut session, "SELECT 1").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn freshness_is_the_share_of_live_rows_among_those_and_the_lately_expired() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(&mut session, "SET deadline = '1 hour'").await;
    run(&mut session, "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP) WITH (event_time = 'at', valid_for = '1 minute', clock = 'event')").await;
    // The first expires too long before the end to count.
    for (ids, time) in [("0, 1", "00:00"), ("1, 4", "08:30"), ("4, 5", "10:00")] {
        run(
            &mut session,
            &format!(
                "INSERT INTO t SELECT i, TIMESTAMP '2024-01-01 08:{time}' FROM range({ids}) g(i)"
            ),
        )
        .await;
    }
    while run(
        &mut session,
        "SELECT freshness FROM system.scheduler ORDER BY started_at DESC LIMIT 1",
    )
    .await
        != "0.25"
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
