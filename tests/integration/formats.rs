//! Databases that earlier releases wrote, which must open whole.

use terrane::Database;

use crate::fixture::{copy_folder, run};

#[tokio::test]
async fn format_1_opens_whole_and_takes_changes() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1").as_ref(),
        folder.path(),
    );
    let mut session = Database::open(folder.path()).await.unwrap().session();
    let summary =
        "SELECT count(*), sum(cost), max(name), max(tags[1]), (SELECT count(*) FROM inside),
        (SELECT sum(_diff) FROM changes('inside', since => 0)) FROM everything";
    assert_eq!(run(&mut session, summary).await, "45 267.50 van 9 t2 11 11");

    run(&mut session, "ALTER TABLE vans ADD fuel INT DEFAULT 50").await;
    run(
        &mut session,
        "INSERT INTO vans (id, seen, place) VALUES (3, to_timestamp(61), ST_Point(1, 1))",
    )
    .await;
    run(&mut session, "OPTIMIZE").await;
    assert_eq!(run(&mut session, summary).await, "46 267.50 van 9 t2 12 12");
    assert_eq!(
        run(&mut session, "SELECT sum(fuel) FROM vans").await,
        "2300"
    );
}
