//! Continuous queries against the same queries run afresh, and subscriptions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use itertools::Itertools;
use rand::prelude::*;
use terrane::{Clock, Database, ErrorKind, ManualClock, Session};

use crate::fixture::{self, refusal, run, try_run};
use crate::workers::Site;

const TABLES: [&str; 2] = [
    "CREATE TABLE f (id INT PRIMARY KEY, area GEOMETRY, words TEXT[], reach DOUBLE, owner INT)",
    "CREATE TABLE v (id INT PRIMARY KEY, seen TIMESTAMP, at GEOMETRY(Point), tags TEXT[], owner INT, cost DECIMAL(9, 2), speed DOUBLE)
     WITH (event_time = 'seen', valid_for = '40 seconds', clock = '{}')",
];

const INCREMENTAL: [&str; 20] = [
    "SELECT id, at, tags FROM v WHERE ST_DWithin(at, 'POINT(5 5)', 4) AND owner > 0",
    "SELECT f.id AS a, v.id AS b FROM f JOIN v ON ST_Intersects(area, at) AND array_has_all(tags, words)",
    "SELECT f.id AS a, v.owner FROM v JOIN f ON ST_Within(at, area) AND array_has_any(words, tags) AND v.id <> f.id",
    "SELECT f.id AS a, v.id AS b FROM f, v WHERE ST_DWithin(at, area, reach) AND f.owner = v.owner",
    "SELECT f.id AS a, v.id AS b FROM f FULL JOIN v ON ST_DWithin(at::geography, area::geography, reach * 111000)",
    "SELECT a.id AS a, b.id AS b FROM f a JOIN f b ON ST_Equals(a.area, b.area) OR false",
    "SELECT a.id AS a, b.id AS b FROM v a JOIN v b ON a.id < b.id AND ST_Distance(a.at, b.at) < 1.5",
    "SELECT f.id, count(v.id) AS n FROM f LEFT JOIN recent('v', INTERVAL '15 seconds') v ON ST_Covers(area, at) GROUP BY 1",
    "SELECT f.owner, v.speed FROM f LEFT JOIN v ON f.owner = v.owner AND speed > reach",
    "SELECT owner FROM f WHERE EXISTS (SELECT 1 FROM v WHERE v.id = f.owner)",
    "SELECT id FROM v WHERE NOT EXISTS (SELECT 1 FROM f WHERE ST_Intersects(area, at))",
    "SELECT id FROM f WHERE reach > 1 OR EXISTS (SELECT 1 FROM v WHERE v.owner = f.id)",
    "SELECT owner, count(*) AS n, count(speed) AS m, sum(speed) AS s, avg(speed) AS a, sum(cost) AS c, avg(cost) AS d, avg(id) AS e, min(tags[1]) AS t, max(seen) AS l FROM v GROUP BY 1",
    "SELECT count(DISTINCT owner) AS n, sum(id) FILTER (WHERE speed > 1) AS s, min(cost) AS c FROM v",
    "SELECT owner FROM v UNION ALL SELECT owner FROM f UNION ALL SELECT 1",
    "SELECT DISTINCT words FROM f",
    "SELECT owner FROM v EXCEPT SELECT id FROM f",
    "SELECT id FROM v ORDER BY at <-> 'POINT(3 3)', id LIMIT 3 OFFSET 1",
    "SELECT f.id, ST_Distance(area, at) AS gap FROM f JOIN v ON ST_KNN(area, at, 3)",
    "SELECT n, count(*) AS m FROM q7 JOIN (VALUES (0), (1), (1), (2)) t(n) USING (n) GROUP BY n",
];

const RECOMPUTED: [&str; 3] = [
    "SELECT id, rank() OVER (ORDER BY speed) AS r FROM recent('v', INTERVAL '20 seconds')",
    "SELECT id FROM f WHERE owner NOT IN (SELECT id FROM v WHERE owner = 1)",
    "SELECT owner, median(speed) AS m FROM v GROUP BY 1",
];

struct Writer {
    chance: StdRng,
    clock: Arc<ManualClock>,
}

impl Writer {
    fn small(&mut self, below: i32) -> String {
        if self.chance.random_ratio(1, 10) {
            "NULL".to_owned()
        } else {
            self.chance.random_range(0..below).to_string()
        }
    }

    fn words(&mut self) -> String {
        let words = (0..self.chance.random_range(0..4))
            .map(|_| *["a", "b", "c", "d"].choose(&mut self.chance).unwrap())
            .join(",");
        if self.chance.random_ratio(1, 10) {
            "NULL".to_owned()
        } else {
            format!("'{{{words}}}'")
        }
    }

    fn statement(&mut self) -> String {
        let (rows, id) = (
            *[1, 3, 70].choose(&mut self.chance).unwrap(),
            self.chance.random_range(0..90),
        );
        let mut values = |row: fn(&mut Self) -> String| {
            (0..rows)
                .map(|_| format!("({}, {})", self.chance.random_range(0..90), row(self)))
                .join(",")
        };
        let vehicles = values(|this| {
            let seconds = this.clock.now_micros() / 1_000_000 - this.chance.random_range(0..45);
            let (x, y, tags) = (this.small(12), this.small(12), this.words());
            format!(
                "to_timestamp_seconds({seconds}), ST_Point({x}, {y}), {tags}, {}, {} / 4.0, {} / 4e0",
                this.small(4),
                this.small(99),
                this.small(9)
            )
        });
        let fences = values(|this| {
            let (x, y, size) = (
                this.chance.random_range(0..12),
                this.chance.random_range(0..12),
                this.small(4),
            );
            let area = if this.chance.random_ratio(1, 15) {
                "'POLYGON EMPTY'".to_owned()
            } else {
                format!("ST_MakeEnvelope({x}, {y}, {x} + {size} + 0.5, {y} + {size} + 1)")
            };
            format!(
                "{area}, {}, {}, {}",
                this.words(),
                this.small(3),
                this.small(4)
            )
        });
        match self.chance.random_range(0..20) {
            0..8 => format!("INSERT OR REPLACE INTO v VALUES {vehicles}"),
            8..12 => format!("INSERT OR REPLACE INTO f VALUES {fences}"),
            12 => format!("INSERT INTO v VALUES {vehicles}"),
            13 | 14 => format!(
                "UPDATE v SET at = ST_Translate(at, 1, 0), speed = speed + 1 WHERE id > {id}"
            ),
            15 => format!(
                "UPDATE f SET area = ST_Translate(area, 0, 1), owner = id % 3 WHERE id < {id}"
            ),
            16 => format!("DELETE FROM v WHERE id % 7 = {id} % 7"),
            17 => format!("DELETE FROM f WHERE id > {id}"),
            18 if id < 30 => "TRUNCATE v".to_owned(),
            _ => "OPTIMIZE".to_owned(),
        }
    }
}

async fn counted(session: &mut Session, sql: &str) -> BTreeMap<String, i64> {
    let rows = fixture::cells(&session.sql(sql).await.unwrap().collect().await.unwrap());
    rows.iter()
        .map(|row| row.join(" "))
        .counts()
        .into_iter()
        .map(|(row, count)| (row, count as i64))
        .collect()
}

async fn answers_changes_and_fresh_queries_agree(site: &Site, seed: u64, clock_kind: &str) {
    let clock = Arc::new(ManualClock::default());
    clock.advance(Duration::from_secs(1000));
    let open = || {
        site.builder(fixture::small().clock(clock.clone()).background(false))
            .open(site.home())
    };
    let mut writer = Writer {
        chance: StdRng::seed_from_u64(seed),
        clock: clock.clone(),
    };
    let mut database = open().await.unwrap();
    let mut session = database.session();
    for table in TABLES {
        run(&mut session, &table.replace("{}", clock_kind)).await;
    }
    let queries = INCREMENTAL.into_iter().chain(RECOMPUTED).collect_vec();
    for (number, query) in queries.iter().enumerate() {
        run(
            &mut session,
            &format!("CREATE CONTINUOUS QUERY q{number} AS {query}"),
        )
        .await;
        let method = run(&mut session, &format!("EXPLAIN CONTINUOUS QUERY q{number}")).await;
        assert_eq!(
            method.starts_with("incremental"),
            INCREMENTAL.contains(query),
            "{query}: {method}"
        );
        if number % 6 == 0 {
            try_run(&mut session, &writer.statement()).await.ok();
        }
    }

    let (mut sums, mut changes) = (
        vec![(0, BTreeMap::new()); queries.len()],
        vec![0; queries.len()],
    );
    for step in 0..30 {
        clock.advance(Duration::from_secs(writer.chance.random_range(0..7)));
        let mut statements = vec![writer.statement()];
        match writer.chance.random_range(0..10) {
            0 => {
                drop((session, database));
                database = open().await.unwrap();
                session = database.session();
            }
            1 => database.maintain().await.unwrap(),
            2..5 => {
                statements = vec![
                    "BEGIN".into(),
                    statements.remove(0),
                    writer.statement(),
                    writer.statement(),
                    ["COMMIT", "COMMIT", "ROLLBACK"][step % 3].into(),
                ]
            }
            _ => {}
        }
        for statement in &statements {
            let kind = try_run(&mut session, statement)
                .await
                .err()
                .map(|error| (error.kind(), error));
            let is_expected = matches!(
                kind,
                None | Some((
                    ErrorKind::DuplicateKey
                        | ErrorKind::TransactionFailed
                        | ErrorKind::InTransaction,
                    _
                ))
            );
            assert!(is_expected, "{statement}: {kind:?}");
        }
        for (number, (query, (since, sum))) in queries.iter().zip(&mut sums).enumerate() {
            let log = session
                .sql(&format!("FROM changes('q{number}', since => {since})"))
                .await
                .unwrap();
            for row in fixture::cells(&log.collect().await.unwrap()) {
                (*since, changes[number]) = (row[0].parse().unwrap(), changes[number] + 1);
                *sum.entry(row[2..].join(" ")).or_default() += row[1].parse::<i64>().unwrap();
            }
            sum.retain(|_, count| *count != 0);
            let fresh = counted(&mut session, query).await;
            assert_eq!(
                counted(&mut session, &format!("FROM q{number}")).await,
                fresh,
                "step {step}: {query} after {statements:?}"
            );
            assert_eq!(*sum, fresh, "step {step}: {query}");
        }
    }
    assert!(changes.iter().all(|&count| count > 0), "{changes:?}");
    site.assert_shared(&mut session, "objects").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_follow_writes_on_an_event_clock() {
    answers_changes_and_fresh_queries_agree(&Site::alone(), 1, "event").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_follow_writes_on_the_wall_clock() {
    answers_changes_and_fresh_queries_agree(&Site::alone(), 2, "wall").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_follow_writes_on_workers() {
    answers_changes_and_fresh_queries_agree(&Site::with_workers(0), 3, "event").await;
}

/// Enough rows for grids to have cells, for categories to split and fuse, and for work to take both cores.
#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_moving_subscriptions_match_as_a_join_does() {
    let mut session = Database::builder()
        .threads(3.try_into().unwrap())
        .open(":memory:")
        .await
        .unwrap()
        .session();
    let place = |round| {
        format!("ST_Point(pow(i * {round} * 7919 % 1009, 2) / 9000, i * {round} * 613 % 997 / 9.0)")
    };
    let words = |round| format!("[concat('w', i % 3), concat('w', (i + {round}) % 11)]");
    run(
        &mut session,
        "CREATE TABLE f (id BIGINT PRIMARY KEY, area GEOMETRY, words TEXT[])",
    )
    .await;
    run(
        &mut session,
        "CREATE TABLE v (id BIGINT PRIMARY KEY, at GEOMETRY, tags TEXT[])",
    )
    .await;
    let queries = [
        "SELECT f.id AS a, v.id AS b FROM f JOIN v ON ST_Intersects(area, at) AND array_has_all(tags, words)",
        "SELECT f.id AS a, v.id AS b FROM f JOIN v ON ST_Intersects(area, at) AND array_has_any(tags, words)",
        "SELECT a.id, round(a.at::geography <-> b.at::geography) AS gap FROM v a JOIN v b ON ST_KNN(a.at::geography, b.at::geography, 2)",
    ];
    for (number, query) in queries.iter().enumerate() {
        run(
            &mut session,
            &format!("CREATE CONTINUOUS QUERY q{number} AS {query}"),
        )
        .await;
    }
    for (round, fences) in [(1, 3000), (2, 9000), (3, 2000)] {
        let area = format!(
            "ST_Buffer({}, CASE WHEN i % 500 = 0 THEN 30 ELSE 0.1 + i % 9 / 5.0 END, CASE WHEN i % 20 = 0 THEN 12 ELSE 1 END)",
            place(round)
        );
        run(
            &mut session,
            &format!(
                "INSERT OR REPLACE INTO f SELECT i, {area}, {} FROM range({fences}) t(i)",
                words(round)
            ),
        )
        .await;
        run(
            &mut session,
            &format!(
                "INSERT OR REPLACE INTO v SELECT i * {round}, {}, {} FROM range(700) t(i)",
                place(round + 5),
                words(0)
            ),
        )
        .await;
        run(
            &mut session,
            &format!("DELETE FROM f WHERE id % 5 = {round}"),
        )
        .await;
        for (number, query) in queries.iter().enumerate() {
            let fresh = counted(&mut session, query).await;
            assert!(
                fresh.len() > 50
                    && counted(&mut session, &format!("FROM q{number}")).await == fresh,
                "round {round}: {query}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_falls_behind_gets_an_error_and_never_a_gap() {
    let clock = Arc::new(ManualClock::default());
    let database = fixture::small()
        .clock(clock.clone())
        .background(false)
        .open(":memory:")
        .await
        .unwrap();
    let (mut session, mut other) = (database.session(), database.session());
    run(&mut session, "CREATE TABLE t (id BIGINT)").await;
    run(
        &mut session,
        "CREATE CONTINUOUS QUERY q WITH (retain = '1 second') AS FROM t",
    )
    .await;
    let (mut prompt, mut stalled) = (
        other.subscribe("q", 0).await.unwrap(),
        other.sql("SUBSCRIBE q").await.unwrap(),
    );
    let (first, _) = tokio::join!(
        prompt.try_next(),
        run(&mut session, "INSERT INTO t VALUES (7)")
    );
    let first = fixture::cells(&[first.unwrap().unwrap()]).remove(0);
    assert_eq!(first[1..], ["1", "7"]);

    clock.advance(Duration::from_secs(3));
    database.maintain().await.unwrap();
    assert_eq!(
        run(&mut session, &format!("FROM changes('q', {})", first[0])).await,
        ""
    );
    run(&mut session, "INSERT INTO t FROM range(20000)").await;
    run(&mut session, "INSERT INTO t VALUES (8)").await;
    assert_eq!(prompt.try_next().await.unwrap().unwrap().num_rows(), 20000);
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT count(*) FROM changes('q', since => {})", first[0])
        )
        .await,
        "20001"
    );
    for error in [
        refusal(&mut session, "FROM changes('q', since => 0)").await,
        stalled.try_next().await.unwrap_err(),
    ] {
        assert!(
            error.kind() == ErrorKind::PositionExpired
                && error
                    .to_string()
                    .contains(&format!("after commit {},", first[0])),
            "{error}"
        );
    }
    run(&mut session, "DROP CONTINUOUS QUERY q").await;
    assert!(
        prompt
            .try_next()
            .await
            .unwrap_err()
            .to_string()
            .contains("was dropped")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_hears_of_an_expiry_without_any_write() {
    let clock = Arc::new(ManualClock::default());
    let mut session = Database::builder()
        .clock(clock.clone())
        .open(":memory:")
        .await
        .unwrap()
        .session();
    run(&mut session, "CREATE TABLE t (id INT, seen TIMESTAMP) WITH (event_time = 'seen', valid_for = '5 seconds') AS SELECT 7, now()").await;
    run(
        &mut session,
        "CREATE CONTINUOUS QUERY q AS SELECT id FROM t",
    )
    .await;
    let mut changes = session.sql("SUBSCRIBE TO q").await.unwrap();
    clock.advance(Duration::from_secs(5));
    assert_eq!(
        fixture::cells(&[changes.try_next().await.unwrap().unwrap()])[0][1..],
        ["-1", "7"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_cannot_be_dropped_from_under_a_query_that_came_meanwhile() {
    let database = Database::open(":memory:").await.unwrap();
    let (mut session, mut other) = (database.session(), database.session());
    for sql in ["CREATE TABLE t (id INT)", "BEGIN", "DROP TABLE t"] {
        run(&mut session, sql).await;
    }
    run(&mut other, "CREATE CONTINUOUS QUERY q AS FROM t").await;
    assert!(
        refusal(&mut session, "COMMIT")
            .await
            .to_string()
            .contains("continuous query \"q\"")
    );
    run(&mut other, "INSERT INTO t VALUES (1)").await;
    assert_eq!(run(&mut session, "FROM q").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_fails_when_rows_expire_holds_up_nothing_else() {
    let (folder, clock) = (
        tempfile::tempdir().unwrap(),
        Arc::new(ManualClock::default()),
    );
    let open = || {
        fixture::small()
            .clock(clock.clone())
            .background(false)
            .open(folder.path())
    };
    let mut session = open().await.unwrap().session();
    for sql in [
        "CREATE TABLE t (seen TIMESTAMP) WITH (event_time = 'seen', valid_for = '5 seconds') AS SELECT now()",
        "CREATE CONTINUOUS QUERY share AS SELECT 10 / count(*) AS n FROM t",
        "CREATE CONTINUOUS QUERY twice AS SELECT n * 2 AS n FROM share",
        "CREATE CONTINUOUS QUERY total AS SELECT count(*) AS n FROM t",
    ] {
        run(&mut session, sql).await;
    }
    clock.advance(Duration::from_secs(9));
    run(&mut session, "CREATE TABLE other AS SELECT 1 AS n").await;
    drop(session);
    let mut session = open().await.unwrap().session();
    assert_eq!(
        run(&mut session, "SELECT _diff, n FROM changes('total')").await,
        "1 1\n-1 1\n1 0"
    );
    for sql in ["FROM share", "FROM twice", "FROM changes('share')"] {
        let message = refusal(&mut session, sql).await.to_string();
        assert!(message.contains("by zero"), "{sql}: {message}");
    }
    run(&mut session, "INSERT INTO t VALUES (now()), (now())").await;
    assert_eq!(
        run(&mut session, "SELECT _diff, n FROM changes('twice')").await,
        "1 20\n-1 20\n1 10"
    );
    assert_eq!(run(&mut session, "FROM share").await, "5");
}
