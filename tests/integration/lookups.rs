//! ASOF JOIN and correlated subqueries against brute force, and joins that do not fit in memory.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use terrane::Database;

use crate::fixture::{self, run};

#[tokio::test(flavor = "multi_thread")]
async fn the_nearest_row_is_the_one_that_brute_force_finds() {
    let mut session = fixture::small().open(":memory:").await.unwrap().session();
    let mut random = StdRng::seed_from_u64(5);
    let mut rows = |count| {
        let mut value = |most: i32| {
            random
                .random_bool(0.9)
                .then(|| random.random_range(-most..most))
        };
        (0..count).map(|_| (value(4), value(30))).collect_vec()
    };
    let (left, right) = (rows(300), rows(120));
    let spelled = |value: Option<i32>| value.map_or("NULL".to_owned(), |value| value.to_string());
    for (table, rows) in [("l", &left), ("r", &right)] {
        let rows = rows
            .iter()
            .enumerate()
            .map(|(id, row)| format!("({id}, {}, {})", spelled(row.0), spelled(row.1)));
        run(
            &mut session,
            &format!("CREATE TABLE {table} (id INT, k TEXT, t DOUBLE)"),
        )
        .await;
        run(
            &mut session,
            &format!("INSERT INTO {table} VALUES {}", rows.format(", ")),
        )
        .await;
    }
    for (comparison, direction, least_gap) in
        [(">=", 1, 0), (">", 1, 1), ("<=", -1, 0), ("<", -1, 1)]
    {
        let nearest = |&(key, time): &(Option<i32>, Option<i32>)| {
            let (key, time) = (key?, time?);
            let times = right
                .iter()
                .filter(|row| row.0 == Some(key))
                .filter_map(|row| row.1);
            times
                .filter(|other| (time - other) * direction >= least_gap)
                .max_by_key(|other| other * direction)
        };
        let expected = left.iter().map(|row| spelled(nearest(row))).join("\n");
        let (on, order) = (
            format!("l.k = r.k AND l.t {comparison} r.t"),
            format!("r.t * {direction} DESC"),
        );
        for query in [
            format!("SELECT r.t::INT FROM l ASOF LEFT JOIN r ON {on}"),
            format!("SELECT (SELECT r.t::INT FROM r WHERE {on} ORDER BY {order} LIMIT 1) FROM l"),
            format!(
                "SELECT n.t::INT FROM l LEFT JOIN LATERAL (FROM r WHERE {on} ORDER BY {order} LIMIT 1) n ON true"
            ),
        ] {
            assert_eq!(
                run(&mut session, &format!("{query} ORDER BY l.id")).await,
                expected,
                "{query}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn datafusions_join_that_does_not_fit_in_memory_sorts_and_merges() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::builder()
        .memory_limit(96 << 20)
        .threads(2.try_into().unwrap());
    let mut session = database.open(folder.path()).await.unwrap().session();
    let rows =
        "SELECT i, i * 7 % 500000 AS j, repeat('x', 200) || i AS note FROM range(500000) g(i)";
    run(&mut session, &format!("CREATE TABLE t AS {rows}")).await;
    run(&mut session, "SET terrane.own_operators = false").await;
    // Only 0 and 250,000 are their own partners.
    let sql =
        "SELECT count(*), count(*) FILTER (WHERE a.note = b.note) FROM t a JOIN t b ON a.i = b.j";
    assert_eq!(run(&mut session, sql).await, "500000 2");
}
