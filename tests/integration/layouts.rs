//! Layouts, on a table large enough for requests to matter.

use std::path::Path;

use terrane::{Database, Session};

use crate::fixture::{last, run};

const GROUPS: &str = "SELECT string_agg(column_name, '' ORDER BY column_name) AS g FROM system.layout GROUP BY group_id ORDER BY g";

/// Eight columns of noise in two row groups, so that each chunk is about half a mebibyte.
async fn open(folder: &Path) -> (Database, Session) {
    let sizes = terrane::Sizes {
        row_group_rows: 70_000,
        ..Default::default()
    };
    let builder = Database::builder()
        .sizes(sizes)
        .cache_size(0)
        .background(false);
    let db = builder.open(folder).await.unwrap();
    let mut session = db.session();
    let columns = ('a'..='h')
        .map(|name| format!("random() AS {name}"))
        .collect::<Vec<_>>()
        .join(", ");
    let create = format!(
        "CREATE TABLE IF NOT EXISTS t WITH (layout_window = 20) AS SELECT {columns} FROM generate_series(1, 140000)"
    );
    run(&mut session, &create).await;
    (db, session)
}

async fn repeat(session: &mut Session, sql: &str, times: usize) {
    for _ in 0..times {
        run(session, sql).await;
    }
}

#[tokio::test]
async fn the_layout_follows_the_log_across_a_restart_and_keeps_the_answers() {
    let (folder, query) = (
        tempfile::tempdir().unwrap(),
        "SELECT max(a + e) FROM t WHERE h > 0.5",
    );
    let (db, mut session) = open(folder.path()).await;
    let answer = run(&mut session, query).await;
    assert_eq!(last(&mut session, "requests").await, 5);
    repeat(&mut session, query, 3).await;
    drop(session);
    db.close().await.unwrap();

    let (_db, mut session) = open(folder.path()).await;
    let logged = format!("SELECT count(*) FROM system.queries WHERE sql = '{query}'");
    assert_eq!(run(&mut session, &logged).await, "4");
    let plan = run(&mut session, "EXPLAIN OPTIMIZE t").await;
    assert!(plan.ends_with("), (b, c, d, f, g)"), "{plan}");
    assert_eq!(run(&mut session, GROUPS).await, "abcdefgh");

    run(&mut session, "OPTIMIZE t").await;
    assert_eq!(run(&mut session, GROUPS).await, "aeh\nbcdfg");
    assert_eq!(run(&mut session, query).await, answer);
    assert_eq!(last(&mut session, "requests").await, 1);
    run(&mut session, "OPTIMIZE t").await;
    assert_eq!(last(&mut session, "bytes_written").await, 0);
}

#[tokio::test]
async fn unasked_a_table_moves_only_once_that_has_paid() {
    let folder = tempfile::tempdir().unwrap();
    let (db, mut session) = open(folder.path()).await;
    let mut groups_after = async |sql, times| {
        repeat(&mut session, sql, times).await;
        db.maintain().await.unwrap();
        run(&mut session, GROUPS).await
    };
    let (first, second) = (
        "SELECT max(a + e + h) FROM t",
        "SELECT max(b + e + g) FROM t",
    );
    assert_eq!(groups_after(first, 2).await, "abcdefgh");
    assert_eq!(groups_after(first, 12).await, "aeh\nbcdfg");
    assert_eq!(groups_after(first, 12).await, "aeh\nbcdfg");
    assert_eq!(groups_after(second, 1).await, "aeh\nbcdfg");
    assert_eq!(groups_after(second, 20).await, "acdfh\nbeg");
}

#[tokio::test]
async fn a_fixed_layout_stays_and_an_update_writes_only_its_groups() {
    let folder = tempfile::tempdir().unwrap();
    let (_db, mut session) = open(folder.path()).await;
    run(&mut session, "ALTER TABLE t SET (layout = '(a, b), (c)')").await;
    repeat(&mut session, "SELECT max(a + h) FROM t", 3).await;
    run(&mut session, "OPTIMIZE t").await;
    assert_eq!(run(&mut session, GROUPS).await, "ab\nc\ndefgh");

    let group = "SELECT sum(bytes) FROM system.layout WHERE group_id = 0";
    let group: f64 = run(&mut session, group).await.parse().unwrap();
    run(&mut session, "UPDATE t SET a = a + 1 WHERE h < 0.5").await;
    assert!((last(&mut session, "bytes_written").await as f64 / group - 1.0).abs() < 0.02);
    assert_eq!(
        run(&mut session, "SELECT bool_and((a >= 1) = (h < 0.5)) FROM t").await,
        "true"
    );
}

#[tokio::test]
async fn a_hot_column_leaves_its_file_without_the_rest_being_written() {
    let folder = tempfile::tempdir().unwrap();
    let (_db, mut session) = open(folder.path()).await;
    let before = run(&mut session, "SELECT max(c + e), max(d + 1 + 1) FROM t").await;
    for sql in [
        "UPDATE t SET d = d + 1",
        "OPTIMIZE t",
        "UPDATE t SET d = d + 1",
    ] {
        run(&mut session, sql).await;
    }
    let share = "SELECT sum(bytes_written) * 100 / (SELECT sum(bytes) FROM system.layout) FROM system.queries WHERE sql LIKE 'UPDATE%'";
    assert_eq!(run(&mut session, share).await, "25");
    assert!(
        run(&mut session, GROUPS)
            .await
            .lines()
            .any(|group| group == "d")
    );
    assert_eq!(
        run(&mut session, "SELECT max(c + e), max(d) FROM t").await,
        before
    );
}

#[tokio::test]
async fn one_maximum_skips_no_rows_that_another_needs() {
    let mut session = crate::fixture::small()
        .open(":memory:")
        .await
        .unwrap()
        .session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT -i * 1e0 AS a, i AS b FROM range(2000) g(i)",
    )
    .await;
    assert_eq!(
        run(&mut session, "SELECT max(a) = 0, max(b + 1) FROM t").await,
        "true 2000"
    );
    let sql = "SELECT max(c), max(b + 1) FROM u WHERE b <> 7";
    run(&mut session, "CREATE TABLE u AS SELECT -b AS c, b FROM t").await;
    assert_eq!(run(&mut session, sql).await, "0 2000");
}
