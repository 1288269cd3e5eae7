//! Schema changes beside writers, and what they write.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;
use terrane::{Database, ErrorKind, Session};

use crate::fixture::{self, last, refusal, run};
use crate::workers::Site;

const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT, place GEOMETRY) AS SELECT i, i, ST_Point(i % 30, i / 30) FROM range(900) g(i)";

/// A change of `t`, and what it makes of a row's `v`. `None` drops the row.
type Change = (&'static str, fn(i64, i64) -> Option<i64>);

const CHANGES: [Change; 7] = [
    ("ALTER TABLE t ALTER v TYPE INT USING v + 1", |_, v| {
        Some(v + 1)
    }),
    (
        "ALTER TABLE t ALTER v TYPE TEXT, ADD w INT DEFAULT 2, ALTER v TYPE INT USING v::INT + w, DROP w",
        |_, v| Some(v + 2),
    ),
    (
        "ALTER TABLE t ALTER id TYPE TEXT, ALTER id TYPE INT",
        |_, v| Some(v),
    ),
    (
        "MIGRATE TABLE t INNER MERGE (SELECT i AS id FROM range(2000) g(i) WHERE i % 11 > 0) MATCH id",
        |id, v| (id % 11 > 0).then_some(v),
    ),
    (
        "MIGRATE TABLE t FROM (SELECT id, v + 3 AS v, place FROM t WHERE v % 13 > 0) DIVIDE BY place",
        |_, v| (v % 13 > 0).then_some(v + 3),
    ),
    ("MIGRATE TABLE t SORT BY v DESC", |_, v| Some(v)),
    (
        "ALTER TABLE t ALTER v SET NOT NULL, ALTER v DROP NOT NULL",
        |_, v| Some(v),
    ),
];

/// Makes a random write to the table and to its model.
async fn write(session: &mut Session, model: &mut BTreeMap<i64, i64>, chance: &mut StdRng) {
    let (first, count, v) = (
        chance.random_range(0..1000),
        *[1, 5, 100].choose(chance).unwrap(),
        chance.random_range(0..1000),
    );
    let (ids, within) = (
        first..first + count,
        format!("id >= {first} AND id < {first} + {count}"),
    );
    let sql = match chance.random_range(0..8) {
        0 => "OPTIMIZE".to_owned(),
        1 => {
            model.retain(|id, _| !ids.contains(id));
            format!("DELETE FROM t WHERE {within}")
        }
        2 | 3 => {
            model.range_mut(ids).for_each(|(_, old)| *old = v);
            format!("UPDATE t SET v = {v} WHERE {within}")
        }
        _ => {
            model.extend(ids.map(|id| (id, v)));
            format!(
                "INSERT OR REPLACE INTO t SELECT i, {v}, ST_Point(i, i) FROM range({first}, {first} + {count}) g(i)"
            )
        }
    };
    run(session, &sql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_written_between_a_change_and_its_commit_is_converted() {
    for seed in 0..4 {
        let site = if seed < 3 {
            Site::alone()
        } else {
            Site::with_workers(0)
        };
        let mut chance = StdRng::seed_from_u64(seed);
        let open = || {
            site.builder(fixture::small().background(seed > 0))
                .open(site.home())
        };
        let mut database = open().await.unwrap();
        run(&mut database.session(), CREATE).await;
        let mut model: BTreeMap<_, _> = (0..900).map(|id| (id, id)).collect();
        for round in 0..20 {
            let (mut changer, mut writer) = (database.session(), database.session());
            write(&mut writer, &mut model, &mut chance).await;
            let changes = (0..chance.random_range(1..3))
                .map(|_| *CHANGES.choose(&mut chance).unwrap())
                .collect_vec();
            run(&mut changer, "BEGIN").await;
            for (sql, _) in &changes {
                run(&mut changer, sql).await;
                for _ in 0..chance.random_range(0..4) {
                    write(&mut writer, &mut model, &mut chance).await;
                    database.maintain().await.unwrap();
                }
            }
            run(
                &mut changer,
                &format!("INSERT INTO t VALUES ({}, 1, NULL)", 1500 + round),
            )
            .await;
            run(&mut changer, "COMMIT").await;
            for (_, change) in &changes {
                model = model
                    .into_iter()
                    .filter_map(|(id, v)| Some((id, change(id, v)?)))
                    .collect();
            }
            model.insert(1500 + round, 1);
            drop((changer, writer));
            if round % 4 == 0 {
                drop(database);
                database = open().await.unwrap();
            }
            // By key too, which goes through the index.
            let keys = format!(
                "SELECT count(*) FROM t WHERE id IN ({})",
                (0..1100).join(", ")
            );
            assert_eq!(
                run(&mut database.session(), &keys).await,
                model.range(..1100).count().to_string()
            );
            let expected = model.iter().map(|(id, v)| format!("{id} {v}")).join("\n");
            let found = run(&mut database.session(), "SELECT id, v FROM t ORDER BY id").await;
            assert!(
                found == expected,
                "seed {seed}, round {round}: {:?}",
                changes.iter().map(|change| change.0).collect_vec()
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_never_pauses_loses_nothing() {
    let database = fixture::small().open(":memory:").await.unwrap();
    let (mut changer, mut writer) = (database.session(), database.session());
    run(&mut changer, CREATE).await;
    let writes = tokio::spawn(async move {
        for round in 0..150 {
            run(&mut writer, &format!("INSERT OR REPLACE INTO t (id, v) SELECT i * 150 + {round}, -1 FROM range(6) g(i)")).await;
        }
    });
    let changes = [
        "ALTER TABLE t ALTER v TYPE DOUBLE USING v * 1e0",
        "MIGRATE TABLE t MERGE (SELECT id, 1 AS extra FROM t) MATCH id DIVIDE BY place",
        "ALTER TABLE t DROP extra, ALTER v TYPE INT",
        "MIGRATE TABLE t FROM (SELECT DISTINCT * FROM t)",
    ];
    for sql in changes.iter().cycle().take_while(|_| !writes.is_finished()) {
        run(&mut changer, sql).await;
    }
    writes.await.unwrap();
    assert_eq!(
        run(&mut changer, "SELECT count(*), max(v)::INT FROM t").await,
        "900 -1"
    );
}

#[tokio::test]
async fn a_late_row_that_does_not_fit_fails_the_change_and_an_open_writer_conflicts_with_one() {
    let database = Database::open(":memory:").await.unwrap();
    let (mut changer, mut writer) = (database.session(), database.session());
    run(
        &mut writer,
        "CREATE TABLE t (id TEXT PRIMARY KEY, reading TEXT) AS VALUES ('1', '4')",
    )
    .await;
    for (change, late, cause) in [
        ("ALTER reading TYPE INT", "('2', 'broken')", "'broken'"),
        ("ALTER id TYPE INT", "('01', '5')", "(id) = (1)"),
        (
            "ALTER reading SET NOT NULL",
            "('3', NULL)",
            "cannot be NULL",
        ),
    ] {
        run(&mut changer, "BEGIN").await;
        run(&mut changer, &format!("ALTER TABLE t {change}")).await;
        run(&mut writer, &format!("INSERT INTO t VALUES {late}")).await;
        let error = refusal(&mut changer, "COMMIT").await;
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(
        run(&mut writer, "FROM t ORDER BY id").await,
        "01 5\n1 4\n2 broken\n3 NULL"
    );

    for other in ["INSERT INTO t VALUES ('4', '4')", "CREATE VIEW v AS FROM t"] {
        run(&mut writer, "BEGIN").await;
        run(&mut writer, other).await;
        run(&mut changer, "ALTER TABLE t DROP reading, ADD reading TEXT").await;
        assert_eq!(
            refusal(&mut writer, "COMMIT").await.kind(),
            ErrorKind::Conflict
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_shows_its_progress_and_a_cancelled_one_leaves_nothing() {
    let database = Database::open(":memory:").await.unwrap();
    let (mut changer, mut watcher) = (database.session(), database.session());
    run(&mut watcher, CREATE).await;
    let endless = "MIGRATE TABLE t MERGE (SELECT max(i) AS id, 1 AS more FROM range(1000000000000) g(i)) MATCH id";
    let listed = "SELECT table_name, state FROM system.migrations";
    let watch = async {
        while run(&mut watcher, listed).await != "t running" {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        // Writes go on.
        run(&mut watcher, "INSERT INTO t VALUES (900, 0, NULL)").await;
    };
    tokio::select! {
        outcome = changer.sql(endless) => panic!("{outcome:?}"),
        () = watch => {}
    }
    assert_eq!(run(&mut changer, listed).await, "");
    assert_eq!(
        run(&mut changer, "FROM t WHERE id = 900").await,
        "900 0 NULL"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_writes_only_its_own_columns() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = Database::open(folder.path()).await.unwrap().session();
    run(&mut session, "CREATE TABLE t AS SELECT i AS id, (i % 100)::INT AS small, md5(i::TEXT) AS large FROM range(50000) g(i)").await;
    let whole = last(&mut session, "bytes_written").await;
    for (change, method, most) in [
        (
            "ALTER TABLE t ADD x INT DEFAULT 1, RENAME large TO big, ALTER small TYPE BIGINT",
            "catalog only",
            5000,
        ),
        ("ALTER TABLE t ALTER small SET NOT NULL", "check rows", 5000),
        (
            "ALTER TABLE t ALTER small TYPE INT",
            "new columns",
            whole / 20,
        ),
        (
            "MIGRATE TABLE t MERGE (SELECT i AS small, -i AS y FROM range(50) g(i)) MATCH small",
            "new columns",
            whole / 20,
        ),
    ] {
        assert!(
            run(&mut session, &format!("EXPLAIN {change}"))
                .await
                .contains(method),
            "{change}"
        );
        run(&mut session, change).await;
        assert!(last(&mut session, "bytes_written").await < most, "{change}");
    }
    assert_eq!(
        run(
            &mut session,
            "SELECT sum(x), sum(y), count(DISTINCT big) FROM t"
        )
        .await,
        "50000 -612500 50000"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merged_input_larger_than_memory_gives_what_a_join_does() {
    let mut session = Database::builder()
        .memory_limit(24 << 20)
        .open(":memory:")
        .await
        .unwrap()
        .session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT nullif(i * 7 % 250000, 0) AS k FROM range(30000) g(i)",
    )
    .await;
    let merged = "SELECT i AS k, CASE WHEN i % 5 > 0 THEN 'a rather long name ' || i END AS name FROM range(200000) g(i)";
    let repeated = format!("MIGRATE TABLE t MERGE ({merged} UNION ALL SELECT 199000, '') MATCH k");
    assert!(
        refusal(&mut session, &repeated)
            .await
            .to_string()
            .contains("(k) = (199000)")
    );
    run(
        &mut session,
        &format!("MIGRATE TABLE t MERGE ({merged}) MATCH k DEFAULT name = 'none'"),
    )
    .await;
    let expected = "CASE WHEN k IS NULL OR k >= 200000 THEN 'none' WHEN k % 5 > 0 THEN 'a rather long name ' || k END";
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT count(*) FROM t WHERE name IS NOT DISTINCT FROM ({expected})")
        )
        .await,
        "30000"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_skip_tiles_and_later_rows_join_them() {
    let database = Database::builder()
        .background(false)
        .open(":memory:")
        .await
        .unwrap();
    let mut session = database.session();
    let scattered = |count| {
        format!(
            "SELECT i, ST_Point(i * 7919 % 1000, i * 104729 % 997) AS place FROM range({count}) g(i)"
        )
    };
    run(
        &mut session,
        &format!(
            "CREATE TABLE t AS {} UNION ALL SELECT 0, NULL",
            scattered(40000)
        ),
    )
    .await;
    let query =
        "SELECT count(*) FROM t WHERE ST_Intersects(place, ST_MakeEnvelope(10, 10, 60, 60))";
    let row_groups = async |session: &mut Session| {
        let plan = run(session, &format!("EXPLAIN {query}")).await;
        let words = plan
            .split_once("row_groups=")
            .unwrap()
            .1
            .split_whitespace()
            .collect_vec();
        [words[0], words[2]].map(|count| count.parse::<usize>().unwrap())
    };
    let count: usize = run(&mut session, query).await.parse().unwrap();
    run(&mut session, "MIGRATE TABLE t DIVIDE BY place").await;
    assert_eq!(run(&mut session, query).await, count.to_string());
    assert_eq!(row_groups(&mut session).await, [1, 17]);

    run(
        &mut session,
        &format!("CREATE TABLE more AS {}", scattered(40000)),
    )
    .await;
    let batches = session
        .sql("FROM more")
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    session.append("t", batches).await.unwrap();
    database.maintain().await.unwrap();
    assert_eq!(run(&mut session, query).await, (2 * count).to_string());
    assert_eq!(row_groups(&mut session).await, [2, 33]);
}
