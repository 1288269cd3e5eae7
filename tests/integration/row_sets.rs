//! Comparisons of rows, and set operations that count repeats, against brute force.

use std::cmp::Ordering;

use itertools::Itertools;
use rand::prelude::*;
use terrane::{Database, Session};

use crate::fixture::{self, refusal, run};

type Row = [Option<i32>; 3];

fn spelled(value: Option<impl ToString>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

fn listed(rows: &[Row]) -> String {
    let row = |row: &Row| format!("({})", row.map(spelled).join(", "));
    rows.iter().map(row).join(", ")
}

/// The tables `l` and `r`, whose rows are numbered from 0.
async fn tables() -> (Session, [Vec<Row>; 2]) {
    let mut session = fixture::small().open(":memory:").await.unwrap().session();
    let random = &mut StdRng::seed_from_u64(8);
    let mut value = || random.random_bool(0.85).then(|| random.random_range(-1..3));
    let both = [200, 70].map(|count| (0..count).map(|_| [(); 3].map(|()| value())).collect_vec());
    for (table, rows) in ["l", "r"].iter().zip(&both) {
        let row = |(id, row): (usize, &Row)| format!("({id}, {})", row.map(spelled).join(", "));
        let rows = rows.iter().enumerate().map(row).join(", ");
        let create = format!("CREATE TABLE {table} (id INT, a INT, b BIGINT, c INT)");
        run(&mut session, &create).await;
        run(&mut session, &format!("INSERT INTO {table} VALUES {rows}")).await;
    }
    (session, both)
}

fn equal(left: &Row, right: &Row) -> Option<bool> {
    let pairs = left.iter().zip(right).map(|(&a, &b)| Some(a? == b?));
    any(pairs.map(|is_equal| Some(!is_equal?))).map(|differs| !differs)
}

fn any(tests: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let tests = tests.collect_vec();
    let is_met = tests.contains(&Some(true));
    (is_met || !tests.contains(&None)).then_some(is_met)
}

/// The first pair that differs or has a NULL decides.
fn order(left: &Row, right: &Row) -> Option<Ordering> {
    let mut pairs = left.iter().zip(right).map(|(&a, &b)| Some(a?.cmp(&b?)));
    let deciding = pairs.find(|&order| order != Some(Ordering::Equal));
    deciding.unwrap_or(Some(Ordering::Equal))
}

/// As a value and as a filter, negated too.
async fn check(session: &mut Session, test: &str, expected: Vec<Option<bool>>) {
    let values = run(session, &format!("SELECT {test} FROM l ORDER BY id")).await;
    assert_eq!(
        values,
        expected.iter().copied().map(spelled).join("\n"),
        "{test}"
    );
    for (not, wanted) in [("", true), ("NOT", false)] {
        let query = format!("SELECT id FROM l WHERE {not} ({test}) ORDER BY id");
        let mut kept = expected.iter().positions(|&one| one == Some(wanted));
        assert_eq!(run(session, &query).await, kept.join("\n"), "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_compare_by_three_valued_logic() {
    let (mut session, [left, right]) = tables().await;
    let each = |test: &dyn Fn(&Row) -> Option<bool>| left.iter().map(test).collect_vec();
    for other in [[Some(1), Some(2), Some(1)], [Some(2), None, Some(0)]] {
        let order = |row: &Row| order(row, &other);
        for (sign, expected) in [
            ("=", each(&|row| equal(row, &other))),
            ("<>", each(&|row| Some(!equal(row, &other)?))),
            ("<", each(&|row| Some(order(row)?.is_lt()))),
            (">=", each(&|row| Some(order(row)?.is_ge()))),
        ] {
            let test = format!("(a, b, c) {sign} {}", listed(&[other]));
            check(&mut session, &test, expected).await;
        }
    }
    for count in [4, right.len()] {
        let rows = &right[..count];
        let expected = each(&|row| any(rows.iter().map(|other| equal(row, other))));
        for source in [
            listed(rows),
            format!("SELECT a, b, c FROM r WHERE id < {count}"),
        ] {
            let test = format!("(a, b, c) IN ({source})");
            check(&mut session, &test, expected.clone()).await;
            let negated = expected.iter().map(|one| one.map(|is| !is)).collect();
            check(&mut session, &test.replace("IN", "NOT IN"), negated).await;
        }
    }
}

/// Every pair of rows would be 900 million.
#[tokio::test(flavor = "multi_thread")]
async fn not_in_pairs_only_the_rows_that_have_a_null() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    let create = "CREATE TABLE t AS SELECT nullif(i, 7) AS a, i % 2 AS b FROM range(30000) r(i)";
    run(&mut session, create).await;
    let query = "SELECT count(*) FROM t WHERE (a, b) NOT IN (SELECT a, b FROM t WHERE a >= 100)";
    assert_eq!(run(&mut session, query).await, "99");
    let plan = run(&mut session, &format!("EXPLAIN {query}")).await;
    assert!(plan.contains("a IS NULL OR b IS NULL = true"), "{plan}");
}

#[tokio::test]
async fn comparisons_of_rows_inside_each_other_are_refused_before_they_multiply() {
    let mut session = fixture::small().open(":memory:").await.unwrap().session();
    let nested = (0..14).fold("true".to_owned(), |inner, _| {
        format!("(1, true) NOT IN (SELECT 1, {inner})")
    });
    let error = refusal(&mut session, &format!("SELECT {nested}")).await;
    assert!(error.to_string().contains("comparisons of rows"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn set_operations_with_all_count_repeats() {
    let (mut session, [left, right]) = tables().await;
    let (own, other) = (left.iter().counts(), right.iter().counts());
    for operation in ["EXCEPT", "INTERSECT"] {
        let expected = own.iter().flat_map(|(row, &count)| {
            let shared = count.min(other.get(row).copied().unwrap_or(0));
            let count = if operation == "EXCEPT" {
                count - shared
            } else {
                shared
            };
            vec![row.map(spelled).join(" "); count]
        });
        let expected = expected.sorted().collect_vec();
        let query = format!("SELECT a, b, c FROM l {operation} ALL SELECT a, b::INT, c FROM r");
        run(
            &mut session,
            &format!("CREATE OR REPLACE VIEW v AS {query}"),
        )
        .await;
        for query in [&query, "FROM v INTERSECT ALL FROM v"] {
            let found = run(&mut session, query).await;
            assert_eq!(found.lines().sorted().collect_vec(), expected, "{query}");
        }
    }
}
