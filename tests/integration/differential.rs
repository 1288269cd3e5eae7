//! Seeded random writes and queries, against independent answers.

use std::collections::BTreeMap;

use rand::prelude::*;
use terrane::datafusion::prelude::SessionContext;

use crate::fixture::{self, cells, run, try_run};

fn condition(random: &mut StdRng, depth: usize) -> String {
    if depth > 0 && random.random_bool(0.6) {
        let (left, right) = (condition(random, depth - 1), condition(random, depth - 1));
        return format!(
            "({left} {} {right})",
            ["AND", "OR", "AND NOT"].choose(random).unwrap()
        );
    }
    let (n, compare) = (
        random.random_range(-5..1100),
        ["<", "<=", "=", "<>", ">=", ">"].choose(random).unwrap(),
    );
    match random.random_range(0..10) {
        0 => format!("id IN ({n}, {}, NULL)", n / 2),
        1 => format!("id {compare} {n}"),
        2 => format!("sparse {compare} {n}"),
        3 => format!("{} IS NULL", ["sparse", "label"].choose(random).unwrap()),
        4 => format!(
            "label {compare} '{}{n}'",
            "long é ".repeat(9 * (n as usize % 2))
        ),
        5 => format!("label LIKE '{}%'", n % 20),
        6 => format!("ratio {compare} {n}e-1"),
        7 => format!("day {compare} DATE '2024-01-01' + INTERVAL '{n} days'"),
        8 => format!("price BETWEEN {n} AND {}", n + 90),
        _ => "early".to_owned(),
    }
}

/// Pruning, lookups, statistics and sums give what DataFusion alone gives on the same rows in memory.
#[tokio::test(flavor = "multi_thread")]
async fn queries_agree_with_stock_datafusion_in_every_layout() {
    let rows = "SELECT i AS id, CASE WHEN i % 300 > 140 THEN i END AS sparse, i::DOUBLE / 10::DOUBLE AS ratio,
        CASE WHEN i % 9 > 0 THEN repeat('long é ', (i / 500 * 9)::INT) || i END AS label, i < 200 AS early,
        (19723 + i)::INT::DATE AS day, i::DECIMAL(9, 2) AS price FROM generate_series(0, 999) g(i)";
    for (seed, layout) in (0..).zip(["auto", "per_column", "(price, id), (label, early)"]) {
        let random = &mut StdRng::seed_from_u64(seed);
        let db = fixture::small()
            .cache_size(seed % 2 * (1 << 20))
            .open(":memory:")
            .await
            .unwrap();
        let (mut session, stock) = (db.session(), SessionContext::new());
        let columns = "id BIGINT PRIMARY KEY, sparse BIGINT, ratio DOUBLE, label TEXT, early BOOLEAN, day DATE, price DECIMAL(9, 2)";
        run(
            &mut session,
            &format!("CREATE TABLE t ({columns}) WITH (layout = '{layout}') AS {rows}"),
        )
        .await;
        let gone = format!("id % 97 = 0 AND id > {}", seed * 400);
        run(&mut session, &format!("DELETE FROM t WHERE {gone}")).await;
        run(
            &mut session,
            "INSERT OR REPLACE INTO t FROM t WHERE id BETWEEN 600 AND 620",
        )
        .await;
        stock
            .sql(&format!(
                "CREATE TABLE t AS SELECT * FROM ({rows}) WHERE NOT ({gone})"
            ))
            .await
            .unwrap();

        for step in 0..90 {
            let filter = condition(random, 2);
            let sql = match step % 5 {
                3 => format!(
                    "SELECT count(*), sum(a.id), min(b.sparse) FROM (SELECT * FROM t WHERE {filter}) a {} JOIN t b ON a.sparse {} b.sparse",
                    ["INNER", "LEFT", "RIGHT"].choose(random).unwrap(),
                    ["=", "IS NOT DISTINCT FROM"].choose(random).unwrap(),
                ),
                4 => format!("SELECT sparse, id FROM t WHERE {filter} ORDER BY sparse DESC, id LIMIT 7"),
                0 => format!("SELECT label, id, price FROM t WHERE {filter} ORDER BY id"),
                1 => format!("SELECT count(*), count(sparse), min(day), max(id), sum(sparse), sum(price) FROM t WHERE {filter}"),
                _ => format!(
                    "SELECT id % 4, sum(price), sum(DISTINCT sparse / 50), sum(sum(id)) OVER (ORDER BY id % 4 ROWS 1 PRECEDING)
                     FROM t WHERE {filter} GROUP BY id % 4 ORDER BY 1"
                ),
            };
            let expected = stock.sql(&sql).await.unwrap().collect().await.unwrap();
            let found = session.sql(&sql).await.unwrap().collect().await.unwrap();
            assert_eq!(cells(&found), cells(&expected), "{sql}");
            if step == 45 {
                run(&mut session, "OPTIMIZE t").await;
            }
        }
    }
}

/// A keyed table on an event clock, kept the obvious way.
#[derive(Clone, Default)]
struct Model {
    /// From key to event time and value.
    rows: BTreeMap<i64, (i64, i64)>,
    clock: i64,
}

const VALID_FOR: i64 = 50;

impl Model {
    fn advance(&mut self, time: i64) {
        self.clock = self.clock.max(time);
        self.rows
            .retain(|_, (time, _)| self.clock < *time + VALID_FOR);
    }

    /// `None` if the statement must be refused.
    fn insert(mut self, verb: &str, rows: &[(i64, i64, i64)]) -> Option<Self> {
        for &(key, time, value) in rows {
            self.advance(time);
            match (self.rows.get(&key), verb) {
                _ if self.clock >= time + VALID_FOR => {}
                (Some(_), "INSERT") => return None,
                (Some(_), "INSERT OR IGNORE") => {}
                (Some(&(stored, _)), _) if stored > time => {}
                _ => drop(self.rows.insert(key, (time, value))),
            }
        }
        Some(self)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_with_late_rows_and_expiry_agree_with_a_map() {
    for seed in 0..4 {
        let (random, folder) = (
            &mut StdRng::seed_from_u64(seed),
            tempfile::tempdir().unwrap(),
        );
        let open = async || {
            fixture::small()
                .open(folder.path())
                .await
                .unwrap()
                .session()
        };
        let (mut session, mut model) = (open().await, Model::default());
        let options =
            format!("event_time = 'at', valid_for = '{VALID_FOR} seconds', clock = 'event'");
        run(
            &mut session,
            &format!("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP, n INT) WITH ({options})"),
        )
        .await;

        for step in 0..70 {
            let (modulus, in_transaction) = (random.random_range(1..30), random.random_bool(0.3));
            let mut next = model.clone();
            let (sql, next) = match random.random_range(0..10) {
                0 => {
                    next.rows.retain(|key, _| key % (modulus + 2) > 0);
                    (
                        format!("DELETE FROM t WHERE id % {} = 0", modulus + 2),
                        Some(next),
                    )
                }
                1 | 2 => {
                    let hit = next.rows.iter_mut().filter(|(key, _)| *key % modulus == 0);
                    let latest = hit
                        .map(|(_, row)| (*row = (row.0 + 3, row.1 + 1), row.0).1)
                        .max();
                    next.advance(latest.unwrap_or(0));
                    let set = "at = at + INTERVAL '3 seconds', n = n + 1";
                    (
                        format!("UPDATE t SET {set} WHERE id % {modulus} = 0"),
                        Some(next),
                    )
                }
                3 => {
                    drop(session);
                    session = open().await;
                    continue;
                }
                _ => {
                    let verb = *["INSERT", "INSERT OR IGNORE", "INSERT OR REPLACE", "REPLACE"]
                        .choose(random)
                        .unwrap();
                    let count = *[1, 4, 150].choose(random).unwrap();
                    let mut row = || {
                        (
                            random.random_range(0..200),
                            100 + step * 2 - random.random_range(0..60),
                            step,
                        )
                    };
                    let rows: Vec<_> = (0..count).map(|_| row()).collect();
                    let values = rows.iter().map(|(key, time, n)| {
                        format!(
                            "({key}, '1970-01-01 00:{:02}:{:02}', {n})",
                            time / 60,
                            time % 60
                        )
                    });
                    let values = values.collect::<Vec<_>>().join(", ");
                    (
                        format!("{verb} INTO t VALUES {values}"),
                        next.insert(verb, &rows),
                    )
                }
            };
            if in_transaction {
                run(&mut session, "BEGIN").await;
            }
            assert_eq!(
                try_run(&mut session, &sql).await.is_ok(),
                next.is_some(),
                "seed {seed}: {sql}"
            );
            run(
                &mut session,
                if step % 9 == 8 && !in_transaction {
                    "OPTIMIZE"
                } else {
                    "COMMIT"
                },
            )
            .await;
            model = next.unwrap_or(model);

            let expected = model
                .rows
                .iter()
                .map(|(key, (time, n))| format!("{key} {time} {n}"));
            let found = run(
                &mut session,
                "SELECT id, to_unixtime(at), n FROM t ORDER BY id",
            )
            .await;
            assert_eq!(
                found,
                expected.collect::<Vec<_>>().join("\n"),
                "seed {seed}: {sql}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn savepoints_agree_with_a_stack_of_maps() {
    let (random, folder) = (&mut StdRng::seed_from_u64(1), tempfile::tempdir().unwrap());
    let mut session = fixture::small()
        .open(folder.path())
        .await
        .unwrap()
        .session();
    let create =
        "CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT) AS SELECT i, 0 FROM range(300) g(i)";
    for sql in [create, "OPTIMIZE", "BEGIN", "SAVEPOINT s"] {
        run(&mut session, sql).await;
    }
    let mut rows: BTreeMap<i64, i64> = (0..300).map(|id| (id, 0)).collect();
    let mut saved = vec![rows.clone()];
    for step in 1..300 {
        let first = random.random_range(0..500);
        let ids = first..first + [1, 3, 100].choose(random).unwrap();
        let proposed = format!(
            "INTO t SELECT i, {step} FROM range({}, {}) g(i)",
            ids.start, ids.end
        );
        let among = format!("WHERE id >= {} AND id < {}", ids.start, ids.end);
        let script = match random.random_range(0..12) {
            0 => {
                rows.retain(|id, _| !ids.contains(id));
                format!("DELETE FROM t {among}")
            }
            1 | 2 => {
                rows.range_mut(ids).for_each(|(_, n)| *n += 1);
                format!("UPDATE t SET n = n + 1 {among}")
            }
            3 | 4 => {
                rows.extend(ids.map(|id| (id, step)));
                format!("REPLACE {proposed}")
            }
            5..=7 if rows.range(ids.clone()).next().is_none() => {
                rows.extend(ids.map(|id| (id, step)));
                format!("INSERT {proposed}")
            }
            choice @ 5..=8 => {
                if choice < 8 {
                    let error = fixture::refusal(&mut session, &format!("INSERT {proposed}")).await;
                    assert_eq!(error.sqlstate(), "23505");
                }
                rows = saved.last().unwrap().clone();
                "ROLLBACK TO s".to_owned()
            }
            9 if saved.len() > 1 => saved.pop().map(|_| "RELEASE s".to_owned()).unwrap(),
            9 => {
                saved = vec![rows.clone()];
                "COMMIT; BEGIN; SAVEPOINT s".to_owned()
            }
            _ => {
                saved.push(rows.clone());
                "SAVEPOINT s".to_owned()
            }
        };
        for sql in script.split(';') {
            run(&mut session, sql).await;
        }
        let expected = rows.iter().map(|(id, n)| format!("{id} {n}"));
        let found = run(&mut session, "FROM t ORDER BY id").await;
        assert_eq!(
            found,
            expected.collect::<Vec<_>>().join("\n"),
            "{step}: {script}"
        );
    }
}
