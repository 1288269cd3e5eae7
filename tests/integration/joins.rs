//! The optimizer's rules, each on and off, on random joins.

use itertools::Itertools;
use rand::prelude::*;
use terrane::Session;

use crate::fixture::{self, run};
use crate::workers::Site;

const SWITCHES: [&str; 5] = [
    "own_operators",
    "order_joins",
    "filter_by_keys",
    "group_early",
    "share_repeats",
];
const TABLES: [&str; 5] = ["large", "small", "sparse", "empty", "live"];

/// Keys repeat, are NULL, are negative, and in one table lie far apart.
async fn load(session: &mut Session) {
    for (name, rows, a, b) in [
        ("large", 700, "nullif(i % 41, 7) - 5", "i"),
        ("small", 25, "i - 3", "nullif(i * 7 % 20, 0)"),
        (
            "sparse",
            40,
            "i % 9",
            "CASE WHEN i % 2 = 0 THEN i ELSE (i - 20) * 400000000000000000 END",
        ),
        ("empty", 0, "i", "i"),
        ("live", 90, "i % 30", "i * 3"),
    ] {
        let columns = "a INT, b BIGINT, c TEXT, d DATE";
        let query = format!(
            "SELECT {a}, {b}, 'c' || (i % 5), DATE '2024-01-01' + (i % 50)::INT FROM range({rows}) g(i)"
        );
        run(
            session,
            &format!("CREATE TABLE {name} ({columns}) AS {query}"),
        )
        .await;
    }
    run(session, "OPTIMIZE").await;
    run(session, "DELETE FROM large WHERE b % 6 = 1").await;
}

/// A relation with the columns a, b, c and d.
fn relation(chance: &mut StdRng, depth: usize) -> String {
    let table = *TABLES
        .choose_weighted(chance, |&name| if name == "empty" { 1 } else { 5 })
        .unwrap();
    let condition = *[
        "a > 3",
        "c = 'c2'",
        "b % 4 = 0",
        "a IS NULL OR b < 30",
        "d < '2024-01-09'",
    ]
    .choose(chance)
    .unwrap();
    match chance.random_range(0..if depth == 0 { 3 } else { 9 }) {
        0 | 1 => table.to_owned(),
        2 => format!("(FROM {table} WHERE {condition})"),
        3 => format!(
            "(SELECT a, max(b) AS b, min(c) AS c, d FROM {} GROUP BY a, d)",
            relation(chance, depth - 1)
        ),
        4 => format!(
            "(FROM {table} UNION ALL FROM {})",
            relation(chance, depth - 1)
        ),
        5 => format!("(FROM {table} ORDER BY b, a, c, d LIMIT 9)"),
        6 => "grouped".to_owned(),
        _ => format!("({})", joined(chance, depth - 1)),
    }
}

fn joined(chance: &mut StdRng, depth: usize) -> String {
    let count = chance.random_range(2..=3 + depth);
    let mut from = format!("{} t0", relation(chance, depth));
    let equality = |chance: &mut StdRng, own: usize| {
        let [x, y] = *[
            ["a", "a"],
            ["b", "b"],
            ["a", "b"],
            ["b", "b + 1"],
            ["d", "d"],
        ]
        .choose(chance)
        .unwrap();
        format!("t{own}.{x} = t{}.{y}", chance.random_range(0..own))
    };
    for own in 1..count {
        let kind = *["", "", "", "", "LEFT", "RIGHT", "FULL"]
            .choose(chance)
            .unwrap();
        let more = match chance.random_range(0..4) {
            0 => format!(" AND t{own}.c <> t0.c"),
            1 => format!(" AND {}", equality(chance, own)),
            _ => format!(" AND t{own}.c = t{}.c", own - 1),
        };
        from += &format!(
            " {kind} JOIN {} t{own} ON {}{more}",
            relation(chance, depth),
            equality(chance, own)
        );
    }
    let (other, link) = (relation(chance, 0), equality(chance, count));
    let filter = match chance.random_range(0..8) {
        0 => format!("EXISTS (SELECT 1 FROM {other} t{count} WHERE {link})"),
        1 => format!("NOT EXISTS (SELECT 1 FROM {other} t{count} WHERE {link})"),
        2 => format!("t0.a NOT IN (SELECT a FROM {other})"),
        3 => format!("t1.a > 9 OR EXISTS (SELECT 1 FROM {other} t{count} WHERE {link})"),
        4 => "t0.b < (SELECT max(b) / 2 FROM grouped)".to_owned(),
        _ => "true".to_owned(),
    };
    let mut column = |name| format!("t{}.{name}", chance.random_range(0..count));
    format!(
        "SELECT DISTINCT {} FROM {from} WHERE {filter}",
        ["a", "b", "c", "d"].map(&mut column).join(", ")
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn no_rule_changes_an_answer() {
    let plans = plans_that_agree(&Site::alone()).await;
    assert!(plans.contains("by_keys=") && plans.contains("SharedExec"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_way_of_dividing_a_join_changes_its_answer() {
    let plans = plans_that_agree(&Site::with_workers(100)).await;
    assert!(
        [
            "by_keys=",
            "sent by hash",
            "workers=3, sent whole",
            "workers=1"
        ]
        .iter()
        .all(|sign| plans.contains(sign))
    );
}

/// Compares random joins with those of a session that has no rules and no workers.
async fn plans_that_agree(site: &Site) -> String {
    let database = site.open(fixture::small()).await;
    let (mut plain, mut ruled, mut chance) = (
        database.session(),
        database.session(),
        StdRng::seed_from_u64(1),
    );
    load(&mut plain).await;
    for switch in SWITCHES {
        run(&mut plain, &format!("SET terrane.{switch} = false")).await;
    }
    run(&mut plain, "SET terrane.local_rows = 1000000").await;
    let (mut rows, mut plans) = (0, String::new());
    for round in 0..std::env::var("TERRANE_ROUNDS").map_or(80, |rounds| rounds.parse().unwrap()) {
        // The samples are soon out of date.
        run(
            &mut plain,
            &format!("UPDATE live SET a = a + 1 WHERE b % 7 = {round} % 7"),
        )
        .await;
        for switch in SWITCHES {
            run(
                &mut ruled,
                &format!("SET terrane.{switch} = {}", chance.random_bool(0.85)),
            )
            .await;
        }
        let query = joined(&mut chance, round % 2).replacen("SELECT DISTINCT", "SELECT", 1);
        let sql = format!(
            "WITH grouped AS (SELECT a, count(*) AS b, c, min(d) AS d FROM large GROUP BY a, c) {query}"
        );
        let (expected, found) = (run(&mut plain, &sql).await, run(&mut ruled, &sql).await);
        assert!(
            found.lines().sorted().eq(expected.lines().sorted()),
            "{sql}"
        );
        rows += found.lines().count();
        plans += &run(&mut ruled, &format!("EXPLAIN {sql}")).await;
    }
    assert!(rows > 1000);
    plans
}

#[tokio::test]
async fn the_smaller_side_is_kept_and_the_most_selective_join_comes_first() {
    let mut session = fixture::small().open(":memory:").await.unwrap().session();
    load(&mut session).await;
    let sql = "EXPLAIN SELECT count(*) FROM large x, large y, small WHERE x.a = y.a AND y.b = small.b AND small.a = 4";
    let plan = run(&mut session, sql).await;
    let scans = plan
        .lines()
        .filter_map(|line| line.split_once("table="))
        .map(|(_, scan)| {
            format!(
                "{} {}",
                scan.split(',').next().unwrap(),
                scan.split_once("by_keys=").map_or("", |(_, keys)| keys)
            )
        });
    assert_eq!(
        scans.collect_vec(),
        ["small ", "large [b]", "large [a]"],
        "{plan}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn grouping_before_a_join_changes_no_answer() {
    let database = fixture::small().open(":memory:").await.unwrap();
    let (mut plain, mut ruled) = (database.session(), database.session());
    load(&mut plain).await;
    run(&mut plain, "CREATE TABLE sales AS SELECT a, a % 2 AS odd, nullif(a, 2)::DECIMAL(9, 2) AS price, b FROM large").await;
    run(&mut plain, "SET terrane.group_early = false").await;
    for (other, groups) in ["small", "sparse", "empty", "live"]
        .iter()
        .cartesian_product(["c, odd", "ROLLUP (c, odd)", "CUBE (odd, c, o.a)"])
    {
        let sql = format!(
            "SELECT n, sum(n), sum(total), max(mean), sum(priced) FROM (
               SELECT count(*) AS n, sum(price - 1.5 * price) AS total, avg(price::DOUBLE) AS mean, count(price) AS priced
               FROM sales s JOIN {other} o ON s.a = o.a GROUP BY {groups}) GROUP BY n ORDER BY n"
        );
        assert_eq!(
            run(&mut ruled, &sql).await,
            run(&mut plain, &sql).await,
            "{sql}"
        );
        assert!(
            run(&mut ruled, &format!("EXPLAIN {sql}"))
                .await
                .contains("terrane part"),
            "{sql}"
        );
    }
    // The rows that would fail are not among those that join.
    let sql = "SELECT c, sum(1e0 / s.a) FROM sales s JOIN small o ON s.a = o.a + 10 GROUP BY c";
    assert_eq!(run(&mut ruled, sql).await.lines().count(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn outer_joins_narrow_and_semi_joins_sink_where_no_answer_changes() {
    let database = fixture::small().open(":memory:").await.unwrap();
    let (mut plain, mut ruled) = (database.session(), database.session());
    load(&mut plain).await;
    run(&mut plain, "SET terrane.order_joins = false").await;
    let padded = "large LEFT JOIN small ON large.a = small.a JOIN live ON";
    let semi = "large JOIN small ON large.a = small.a WHERE small.b IN (SELECT b FROM live)";
    for (from, kinds) in [
        (format!("{padded} small.b = live.b"), "Inner Inner"),
        (
            format!("{padded} small.b IS NOT DISTINCT FROM live.b"),
            "Inner Right",
        ),
        (
            format!("{padded} coalesce(small.b, 3) = live.b"),
            "Inner Right",
        ),
        (semi.to_owned(), "Inner LeftSemi"),
    ] {
        let sql = format!("SELECT count(*), sum(large.b), sum(small.a) FROM {from}");
        assert_eq!(
            run(&mut ruled, &sql).await,
            run(&mut plain, &sql).await,
            "{sql}"
        );
        let plan = run(&mut ruled, &format!("EXPLAIN {sql}")).await;
        assert_eq!(
            plan.split("kind=[")
                .skip(1)
                .filter_map(|rest| rest.split(']').next())
                .collect::<Vec<_>>()
                .join(" "),
            kinds,
            "{plan}"
        );
    }
}
