//! A database with workers against the same database without, and with workers that fail. Other modules run their own
//! property tests on workers, in tests whose names end in `on_workers`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use futures::TryStreamExt;
use itertools::Itertools;
use terrane::cluster::Cluster;
use terrane::{Database, ErrorKind, Session, Sizes};

use crate::fixture::{self, outcome, refusal, run, terrane, try_run};
use crate::workers::{PASSWORD, Process, Site};

const BUSES: [&str; 4] = [
    "CREATE TABLE bus_station AS SELECT i AS station_id, 5550000 + i * 7 AS phone_number FROM range(3000) g(i)",
    "CREATE TABLE route (route_id INT PRIMARY KEY, location GEOMETRY) AS
     SELECT i, CASE WHEN i % 97 > 0 THEN ST_MakeLine(ST_Point(i * 37 % 101, i * 11 % 89), ST_Point(i * 37 % 101 + 1, i * 11 % 89)) END FROM range(2000) g(i)",
    "CREATE TABLE route_rel AS SELECT i * i % 1900 AS route_id, i AS road_element FROM range(6000) g(i)",
    "CREATE TABLE bus AS SELECT i * 13 % 2100 AS route_id, 'company ' || i % 7 AS company, i AS seats FROM range(12000) g(i)",
];

const LENGTHS: &str = "MIGRATE TABLE route MERGE (SELECT route_id, count(*) AS route_length FROM route_rel GROUP BY route_id) MATCH route_id DEFAULT route_length = 0";
const NEW_BUS: &str = "MIGRATE TABLE new_bus FROM (SELECT route_id, company FROM bus) MERGE (SELECT route_id, location FROM route) MATCH route_id DIVIDE BY location";

/// With stored rows, deleted ones and unflushed ones.
async fn buses(site: &Site) -> (Database, Session) {
    let database = site.open(fixture::small().background(false)).await;
    let mut session = database.session();
    let changes = [
        "DELETE FROM bus WHERE seats % 11 = 3",
        "INSERT INTO bus VALUES (5, 'late', 1)",
        "INSERT INTO route VALUES (2050, 'POINT(1 1)')",
    ];
    for sql in BUSES.into_iter().chain(changes) {
        run(&mut session, sql).await;
    }
    (database, session)
}

async fn sorted(session: &mut Session, sql: &str) -> Vec<String> {
    run(session, sql)
        .await
        .lines()
        .map(str::to_owned)
        .sorted()
        .collect()
}

async fn total(session: &mut Session, figure: &str) -> u64 {
    run(
        session,
        &format!("SELECT sum({figure}) FROM system.workers"),
    )
    .await
    .parse()
    .unwrap()
}

async fn until_all_are_up(session: &mut Session) {
    while run(session, "SELECT bool_and(state = 'up') FROM system.workers").await != "true" {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bus_examples_give_one_processs_tables_on_workers() {
    let (site, alone) = (Site::with_workers(500), Site::alone());
    let ((_, mut session), (_, mut single)) = (buses(&site).await, buses(&alone).await);
    for (change, table) in [
        (
            "ALTER TABLE bus_station ALTER COLUMN phone_number TYPE VARCHAR USING 'tel. ' || phone_number",
            "bus_station",
        ),
        (LENGTHS, "route"),
        (NEW_BUS, "new_bus"),
        (
            "MIGRATE TABLE route SORT BY route_length DESC DIVIDE BY location MODE DISTRIBUTED",
            "route",
        ),
        (
            "MIGRATE TABLE small FROM (SELECT seats, upper(company) AS name FROM bus WHERE seats % 3 = 0) MODE LOCAL",
            "small",
        ),
        (
            "MIGRATE TABLE firms FROM (SELECT route_id, max(company) AS last FROM bus GROUP BY 1)",
            "firms",
        ),
    ] {
        let before = total(&mut session, "bytes_written").await;
        run(&mut session, change).await;
        run(&mut single, change).await;
        assert!(
            total(&mut session, "bytes_written").await > before,
            "{change}"
        );
        let all = format!("FROM {table}");
        assert_eq!(
            sorted(&mut session, &all).await,
            sorted(&mut single, &all).await,
            "{change}"
        );
    }
    // A table that is made row by row keeps the order of its source, and a rewritten one its keys.
    for sql in [
        "FROM small",
        "SELECT route_length FROM route WHERE route_id = 1",
        "SELECT method, rows FROM system.migrations",
    ] {
        assert_eq!(
            run(&mut session, sql).await,
            run(&mut single, sql).await,
            "{sql}"
        );
    }
    site.assert_shared(&mut session, "bytes_written").await;
    drop(session);
    let mut reopened = Database::open(site.home()).await.unwrap().session();
    assert_eq!(
        sorted(&mut reopened, "FROM new_bus").await,
        sorted(&mut single, "FROM new_bus").await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn tiles_stay_with_their_workers_and_a_local_change_moves_no_rows() {
    let site = Site::with_workers(0);
    let sizes = Sizes {
        row_group_rows: 2048,
        segment_rows: 8192,
        ..Sizes::default()
    };
    let mut session = site
        .open(Database::builder().sizes(sizes).background(false))
        .await
        .session();
    run(&mut session, "CREATE TABLE t AS SELECT md5(i::TEXT) AS note, ST_Point(i * 7919 % 1000, i * 613 % 997) AS place FROM range(60000) g(i)").await;
    run(&mut session, "MIGRATE TABLE t DIVIDE BY place").await;
    assert!(total(&mut session, "bytes_sent").await > 1_000_000);

    let mut scanned = async |sql: &str| {
        let mut each = async || {
            run(&mut session, "SELECT rows_scanned FROM system.workers")
                .await
                .lines()
                .map(|rows| rows.parse::<u64>().unwrap())
                .collect_vec()
        };
        let before = each().await;
        run(&mut session, sql).await;
        let after = run(&mut session, "SELECT rows_scanned FROM system.workers").await;
        after
            .lines()
            .zip(before)
            .map(|(after, before)| after.parse::<u64>().unwrap() - before)
            .collect_vec()
    };
    let corner = "SELECT max(note) FROM t WHERE ST_DWithin(place, 'POINT(1 1)', 20)";
    let (whole, near) = (
        scanned("SELECT max(note) FROM t").await,
        scanned(corner).await,
    );
    assert!(
        whole.iter().all(|rows| (17_000..23_000).contains(rows)),
        "{whole:?}"
    );
    assert_eq!(near.iter().filter(|&&rows| rows > 0).count(), 1, "{near:?}");
    let change = "MIGRATE TABLE t FROM (SELECT upper(note) AS note, place FROM t) MODE LOCAL";
    assert_eq!(scanned(change).await, whole);
    assert_eq!(scanned(corner).await, near);

    let before = total(&mut session, "bytes_sent").await;
    run(&mut session, change).await;
    assert!(total(&mut session, "bytes_sent").await - before < 60_000);
    for (sql, part) in [
        ("t DIVIDE BY place", "DIVIDE BY"),
        ("t MERGE (SELECT 'a' AS note, 1 AS n) MATCH note", "MERGE"),
        (
            "u FROM (SELECT note, count(*) FROM t GROUP BY 1)",
            "the query after FROM",
        ),
    ] {
        let error = refusal(&mut session, &format!("MIGRATE TABLE {sql} MODE LOCAL")).await;
        assert!(
            error.to_string().contains(&format!("and {part} must")),
            "{error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_see_a_transactions_own_rows_and_no_later_ones() {
    let site = Site::with_workers(500);
    let (database, mut session) = buses(&site).await;
    let sql = "SELECT company, sum(seats), count(DISTINCT route_id), median(seats) FROM bus GROUP BY 1 ORDER BY 1";
    let in_order = "SELECT seats FROM bus WHERE route_id % 3 = 2";
    let mined = "FROM frequent_itemsets((SELECT route_id % 50, company FROM bus WHERE seats % 5 = 0), min_count => 3) ORDER BY items";
    run(&mut session, "BEGIN").await;
    run(
        &mut session,
        "UPDATE bus SET seats = -seats WHERE route_id % 4 = 1",
    )
    .await;
    run(
        &mut database.session(),
        "INSERT INTO bus VALUES (5, 'later', 1)",
    )
    .await;
    for sql in [sql, in_order, mined] {
        run(&mut session, "SET terrane.local_rows = 500").await;
        assert!(
            run(&mut session, &format!("EXPLAIN {sql}"))
                .await
                .contains("workers=3"),
            "{sql}"
        );
        let found = run(&mut session, sql).await;
        run(&mut session, "SET terrane.local_rows = 1000000").await;
        assert!(
            !found.is_empty() && !found.contains("later") && found == run(&mut session, sql).await,
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_and_distinct_aggregates_run_on_workers() {
    let site = Site::with_workers(10);
    let mut session = site.open(Database::builder()).await.session();
    run(
        &mut session,
        "CREATE TABLE a AS SELECT i AS id, i % 2 AS g FROM range(100) t(i)",
    )
    .await;
    for (sql, expected) in [
        (
            "SELECT count(*) FROM a WHERE EXISTS (FROM a WHERE id % 50 = 7)",
            "100",
        ),
        (
            "SELECT count(*) FROM a WHERE 700 IN (SELECT id + 1 FROM a) OR id < 3",
            "3",
        ),
        ("SELECT max(id - (SELECT avg(id) FROM a)) FROM a", "49.5"),
        (
            "SELECT DISTINCT sum(id + (SELECT max(g) FROM a)) OVER () FROM a",
            "5050",
        ),
        (
            "SELECT bit_xor(DISTINCT g), count(DISTINCT id + 1) FROM a GROUP BY g ORDER BY g",
            "0 50\n1 50",
        ),
    ] {
        assert_eq!(run(&mut session, sql).await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_under_two_names_loses_no_match() {
    let site = Site::with_workers(10);
    let address = &site.workers[0].address;
    let names = [address.clone(), address.replace("127.0.0.1", "localhost")];
    let builder = Database::builder().workers(Cluster::new(names, PASSWORD).local_rows(10));
    let mut session = builder.open(site.home()).await.unwrap().session();
    for sql in [
        "CREATE TABLE f (id BIGINT PRIMARY KEY, area GEOMETRY)",
        "CREATE TABLE v (id BIGINT PRIMARY KEY, at GEOMETRY)",
        "CREATE CONTINUOUS QUERY inside AS SELECT f.id FROM f JOIN v ON ST_Intersects(area, at)",
        "INSERT INTO f SELECT i, ST_MakeEnvelope(i * 10, 0, i * 10 + 1, 1) FROM range(1000) t(i)",
    ] {
        run(&mut session, sql).await;
    }
    for id in [0, 999, 1, 998] {
        run(
            &mut session,
            &format!("INSERT INTO v VALUES ({id}, ST_Point({id} * 10 + 0.5, 0.5))"),
        )
        .await;
    }
    assert_eq!(
        sorted(&mut session, "FROM inside").await,
        ["0", "1", "998", "999"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn small_statements_stay_on_the_coordinator_and_errors_keep_their_codes() {
    let site = Site::with_workers(2500);
    let (_, mut session) = buses(&site).await;
    let before = total(&mut session, "tasks").await;
    for sql in [
        "SELECT max(route_id + 1) FROM route",
        "SELECT count(*) FROM bus",
        "FROM bus LIMIT 5",
        "SELECT sum(seats) FROM bus WHERE seats < 100",
    ] {
        run(&mut session, sql).await;
    }
    assert_eq!(total(&mut session, "tasks").await, before);

    let error = refusal(
        &mut session,
        "SELECT company, sum(1 / (seats - 7000)) FROM bus GROUP BY 1",
    )
    .await;
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (ErrorKind::DivisionByZero, "division by zero")
    );
    let analyzed = run(
        &mut session,
        "EXPLAIN ANALYZE SELECT company, sum(seats) FROM bus GROUP BY 1",
    )
    .await;
    assert!(
        analyzed.contains("sent by hash of") && analyzed.contains("bytes_transferred"),
        "{analyzed}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_fails_on_one_worker_leaves_no_column_and_no_file() {
    let site = Site::with_workers(0);
    let (database, mut session) = buses(&site).await;
    let files = || {
        std::fs::read_dir(site.folder.path().join("data"))
            .unwrap()
            .count()
    };
    database.maintain().await.unwrap();
    let (rows, before) = (run(&mut session, "FROM bus").await, files());
    for sql in [
        "ALTER TABLE bus ALTER seats TYPE INT USING 1 / (seats - 11000)",
        "MIGRATE TABLE other FROM (SELECT 1 / (seats - 11000) AS n FROM bus)",
    ] {
        assert_eq!(
            refusal(&mut session, sql).await.kind(),
            ErrorKind::DivisionByZero
        );
    }
    while total(&mut session, "running").await > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    database.maintain().await.unwrap();
    assert_eq!(
        (run(&mut session, "FROM bus").await, files()),
        (rows, before)
    );
    assert_eq!(
        refusal(&mut session, "FROM other").await.kind(),
        ErrorKind::UndefinedTable
    );
}

/// Runs a statement, and kills a worker once it has had so many more tasks.
async fn with_a_kill(
    database: &Database,
    site: &mut Site,
    (victim, tasks): (usize, u64),
    sql: &str,
) -> terrane::Result<String> {
    let (mut session, mut watcher) = (database.session(), database.session());
    until_all_are_up(&mut watcher).await;
    let started = format!(
        "SELECT tasks FROM system.workers WHERE address = '{}'",
        site.workers[victim].address
    );
    let (before, sql): (u64, _) = (
        run(&mut watcher, &started).await.parse().unwrap(),
        sql.to_owned(),
    );
    let statement = tokio::spawn(async move { try_run(&mut session, &sql).await });
    while !statement.is_finished()
        && run(&mut watcher, &started).await.parse::<u64>().unwrap() < before + tasks
    {}
    site.workers[victim].kill();
    let outcome = statement.await.unwrap();
    site.workers[victim].start_again();
    outcome
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_loses_a_worker_is_run_again_on_workers() {
    let mut site = Site::with_workers(500);
    let (database, mut session) = buses(&site).await;
    let sql = "SELECT a.company, count(*), max(md5(a.seats::TEXT || b.seats)) FROM bus a JOIN bus b USING (route_id) GROUP BY 1 ORDER BY 1";
    let expected = run(&mut session, sql).await;
    for kill in [(0, 1), (1, 2), (2, 3), (0, 4)] {
        assert_eq!(
            with_a_kill(&database, &mut site, kill, sql).await.unwrap(),
            expected
        );
    }
    site.workers.iter_mut().for_each(Process::kill);
    assert_eq!(run(&mut session, sql).await, expected);
    assert_eq!(
        run(&mut session, "SELECT DISTINCT state FROM system.workers").await,
        "lost"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_lose_a_worker_end_in_an_error_and_never_early() {
    let mut site = Site::with_workers(500);
    let (_, mut session) = buses(&site).await;
    let mut rows = session
        .sql("SELECT a.seats, md5(b.seats::TEXT) FROM bus a JOIN bus b USING (company)")
        .await
        .unwrap();
    rows.try_next().await.unwrap();
    site.workers[1].kill();
    let error = rows.try_for_each(async |_| Ok(())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WorkerLost, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_falls_silent_is_given_up() {
    let site = Site::with_workers(500);
    let (_, mut session) = buses(&site).await;
    let sql = "SELECT company, sum(seats) FROM bus GROUP BY 1 ORDER BY 1";
    let expected = run(&mut session, sql).await;
    site.workers[0].freeze();
    assert_eq!(run(&mut session, sql).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_loses_a_worker_is_whole_or_not_at_all_on_workers() {
    let (mut site, alone) = (Site::with_workers(500), Site::alone());
    let ((database, mut session), (_, mut single)) = (buses(&site).await, buses(&alone).await);
    run(&mut single, NEW_BUS).await;
    let expected = sorted(&mut single, "FROM new_bus").await;
    for kill in [(0, 1), (1, 2), (2, 3)] {
        with_a_kill(&database, &mut site, kill, NEW_BUS)
            .await
            .unwrap();
        assert_eq!(sorted(&mut session, "FROM new_bus").await, expected);
        run(&mut session, "DROP TABLE new_bus").await;
    }
    let doubling = "ALTER TABLE bus ALTER seats TYPE BIGINT USING seats * 2";
    with_a_kill(&database, &mut site, (1, 1), doubling)
        .await
        .unwrap();
    run(&mut single, doubling).await;
    assert_eq!(
        run(&mut session, "FROM bus").await,
        run(&mut single, "FROM bus").await
    );

    // Inside a transaction it cannot be begun again.
    until_all_are_up(&mut session).await;
    run(&mut session, "BEGIN").await;
    site.workers[2].freeze();
    let changing = tokio::spawn(async move { (try_run(&mut session, doubling).await, session) });
    tokio::time::sleep(Duration::from_millis(300)).await;
    site.workers[2].kill();
    let (outcome, mut session) = changing.await.unwrap();
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::WorkerLost);
    run(&mut session, "ROLLBACK").await;
    assert_eq!(
        run(&mut session, "FROM bus").await,
        run(&mut single, "FROM bus").await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_of_moves_loses_and_repeats_no_change_on_workers() {
    let mut site = Site::with_workers(100);
    let database = site.open(Database::builder()).await;
    let mut session = database.session();
    let query = "SELECT f.id AS fence, v.id AS vehicle FROM f JOIN v ON ST_Intersects(area, at) AND array_has_all(tags, words)";
    for sql in [
        "CREATE TABLE f (id BIGINT PRIMARY KEY, area GEOMETRY, words TEXT[]) AS SELECT i, ST_Expand(ST_Point(i * 7919 % 100, i * 613 % 97), 2), ['w' || i % 5] FROM range(600) g(i)",
        "CREATE TABLE v (id BIGINT PRIMARY KEY, at GEOMETRY, tags TEXT[])",
        &format!("CREATE CONTINUOUS QUERY alerts AS {query}"),
    ] {
        run(&mut session, sql).await;
    }
    let mut mover = database.session();
    let (progress, mut rounds) = tokio::sync::watch::channel(0);
    let moving = tokio::spawn(async move {
        for round in 1..=60 {
            // They crowd into a corner, so that categories must move.
            let span = 100 - round;
            let moves = format!(
                "SELECT i, ST_Point(i * {round} * 31 % {span}, (i + {round}) * 17 % {span}), ['w' || i % 5, 'w' || {round} % 5] FROM range(300) g(i)"
            );
            run(&mut mover, &format!("INSERT OR REPLACE INTO v {moves}")).await;
            run(&mut mover, &format!("INSERT OR REPLACE INTO f VALUES ({round}, ST_MakeEnvelope(0, 0, {round}, 9), ['w1'])")).await;
            progress.send_replace(round);
        }
    });
    rounds.wait_for(|&round| round >= 5).await.unwrap();
    site.assert_shared(&mut session, "subscriptions").await;
    for (round, victim) in [(10, 0), (25, 1), (40, 2)] {
        rounds.wait_for(|&now| now >= round).await.unwrap();
        site.workers[victim].start_again();
    }
    rounds.wait_for(|&round| round >= 52).await.unwrap();
    site.workers.iter_mut().for_each(Process::kill);
    moving.await.unwrap();

    let mut inside = BTreeMap::new();
    for change in run(
        &mut session,
        "SELECT _diff, fence, vehicle FROM changes('alerts', since => 0)",
    )
    .await
    .lines()
    {
        let (diff, pair) = change.split_once(' ').unwrap();
        let count = inside.entry(pair.to_owned()).or_insert(0);
        *count += diff.parse::<i64>().unwrap();
        assert!(matches!(count, 0 | 1), "{change}");
    }
    let inside = inside
        .into_iter()
        .filter_map(|(pair, count)| (count == 1).then_some(pair))
        .collect_vec();
    assert!(inside.len() > 50 && inside == sorted(&mut session, query).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn tpcds_gives_one_processs_answers_on_workers() {
    let site = Site::with_workers(5000);
    let (status, _, errors) =
        outcome(terrane("tpcds").args([&site.home(), "--scale=0.02", "--queries=1"]));
    assert_eq!((status, &*errors), (0, ""));
    let database = site.open(fixture::small().background(false)).await;
    let (mut session, mut single) = (database.session(), database.session());
    run(&mut single, "SET terrane.local_rows = 100000000").await;
    // Between them they have every kind of stage. `scripts/compare cluster` runs all 99.
    for number in [3, 5, 9, 10, 16, 23, 27, 38, 47, 51, 67, 72, 95, 97] {
        let sql = terrane_tpcds::query(number, None).unwrap();
        assert!(
            run(&mut session, &format!("EXPLAIN {sql}"))
                .await
                .contains("workers=3"),
            "q{number}"
        );
        assert_eq!(
            sorted(&mut session, &sql).await,
            sorted(&mut single, &sql).await,
            "q{number}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_wants_the_password_and_tls_off_loopback() {
    let (worker, folder) = (Process::start("0", &[]), tempfile::tempdir().unwrap());
    assert!(worker.address.starts_with("127.0.0.1:"));
    let open = async |cluster| Database::builder().workers(cluster).open(&folder).await;
    let error = open(Cluster::new([&worker.address], "a guess"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadPassword);
    let error = Database::builder()
        .workers(Cluster::new([&worker.address], PASSWORD))
        .open(":memory:")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("must be a folder"), "{error}");
    let (status, _, errors) = outcome(terrane("worker").arg("--listen=0.0.0.0:0"));
    assert!(status == 1 && errors.contains("needs TLS"), "{errors}");

    let keys = tempfile::tempdir().unwrap();
    let path = |name: &str| keys.path().join(name).display().to_string();
    let make = |name: &str, options: &[&str]| {
        let (key, certificate, subject) = (
            path(&format!("{name}.key")),
            path(name),
            format!("/CN={name}"),
        );
        let mut command = Command::new("openssl");
        command.args([
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            &subject,
            "-keyout",
            &key,
            "-out",
            &certificate,
        ]);
        assert!(command.args(options).output().unwrap().status.success());
    };
    make("authority", &[]);
    make("stranger", &[]);
    make(
        "worker",
        &[
            "-CA",
            &path("authority"),
            "-CAkey",
            &path("authority.key"),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ],
    );
    let options = [
        "--tls-cert",
        &path("worker"),
        "--tls-key",
        &path("worker.key"),
        "--tls-ca",
        &path("authority"),
    ];
    let workers = [(); 2].map(|()| Process::start("0", &options));
    let cluster =
        Cluster::new(workers.iter().map(|worker| &worker.address), PASSWORD).local_rows(0);
    assert!(
        open(cluster.clone())
            .await
            .unwrap_err()
            .to_string()
            .contains("authority")
    );
    assert!(
        open(cluster.clone().authority(path("stranger")))
            .await
            .unwrap_err()
            .to_string()
            .contains("certificate")
    );
    assert!(
        open(Cluster::new(
            [workers[0].address.trim_start_matches("tls://")],
            PASSWORD
        ))
        .await
        .is_err()
    );
    let mut session = open(cluster.authority(path("authority")))
        .await
        .unwrap()
        .session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT i FROM range(100) g(i)",
    )
    .await;
    assert_eq!(
        run(
            &mut session,
            "SELECT sum(n) FROM (SELECT count(*) AS n FROM t GROUP BY i % 9)"
        )
        .await,
        "100"
    );
    assert_eq!(total(&mut session, "tasks").await, 4);
}
