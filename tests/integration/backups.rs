//! BACKUP TO and CHECK DATABASE.

use std::fs;

use terrane::Database;

use crate::fixture::{self, refusal, run};

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_made_beside_a_writer_is_of_one_commit() {
    let folder = tempfile::tempdir().unwrap();
    let database = fixture::small()
        .open(folder.path().join("live"))
        .await
        .unwrap();
    let (mut session, mut writer) = (database.session(), database.session());
    for sql in [
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT) AS SELECT i, 100 FROM range(2000) g(i)",
        "CREATE CONTINUOUS QUERY poor AS SELECT id FROM accounts WHERE balance < 100",
    ] {
        run(&mut session, sql).await;
    }
    let transfers = tokio::spawn(async move {
        for turn in 0..200 {
            let amount = format!("CASE WHEN id = {turn} THEN -9 ELSE 1 END");
            run(
                &mut writer,
                &format!(
                    "UPDATE accounts SET balance = balance + {amount} WHERE id % 200 = {turn}"
                ),
            )
            .await;
            run(
                &mut writer,
                if turn % 20 == 0 {
                    "OPTIMIZE"
                } else {
                    "SELECT 1"
                },
            )
            .await;
        }
    });
    for number in 0.. {
        let (is_last, copy) = (
            transfers.is_finished(),
            folder.path().join(number.to_string()),
        );
        run(&mut session, &format!("BACKUP TO '{}'", copy.display())).await;
        let mut restored = Database::open(&copy).await.unwrap().session();
        let sql = "SELECT sum(balance), count(*) FILTER (WHERE balance < 100) = (SELECT count(*) FROM poor) FROM accounts";
        assert_eq!(run(&mut restored, sql).await, "200000 true");
        run(&mut restored, "CHECK DATABASE").await;
        run(&mut restored, "INSERT INTO accounts VALUES (-1, 0)").await;
        if is_last {
            assert_eq!(run(&mut restored, "SELECT count(*) FROM poor").await, "201");
            break;
        }
    }
    for taken in ["0", "live", ""] {
        let sql = format!("BACKUP TO '{}'", folder.path().join(taken).display());
        assert_eq!(refusal(&mut session, &sql).await.sqlstate(), "42P07");
    }
    let sql = format!("BACKUP TO '{}'", folder.path().join("new").display());
    assert_eq!(
        refusal(&mut database.confined_session(&[]).unwrap(), &sql)
            .await
            .sqlstate(),
        "42501"
    );
}

#[tokio::test]
async fn a_check_names_a_damaged_file_and_a_backup_of_it_does_not_open() {
    let folder = tempfile::tempdir().unwrap();
    let (home, copy) = (folder.path().join("live"), folder.path().join("copy"));
    let mut session = Database::open(&home).await.unwrap().session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT i FROM range(5000) g(i)",
    )
    .await;
    run(&mut session, "OPTIMIZE").await;
    assert_eq!(
        run(&mut session, "CHECK DATABASE").await.split(' ').nth(1),
        Some("1")
    );

    let file = fs::read_dir(home.join("data"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut bytes = fs::read(&file).unwrap();
    bytes[100] ^= 1;
    fs::write(&file, bytes).unwrap();
    for sql in ["CHECK DATABASE", &format!("BACKUP TO '{}'", copy.display())] {
        let error = refusal(&mut session, sql).await;
        assert!(
            error.sqlstate() == "XX001" && error.to_string().contains(file.to_str().unwrap()),
            "{error}"
        );
    }
    assert_eq!(
        Database::open(&copy).await.err().unwrap().sqlstate(),
        "XX001"
    );
}
