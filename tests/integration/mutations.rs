//! Good input with seeded damage. The outcome is an answer or a refusal, and never a panic.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use terrane::{Database, ErrorKind, ScalarValue, arrow::array::AsArray};

use crate::fixture::{run, try_run};

/// Their words are apart, so that any can be dropped, repeated or swapped for another.
const STATEMENTS: [&str; 12] = [
    "CREATE OR REPLACE TABLE t ( id INT PRIMARY KEY , x DOUBLE , g GEOMETRY ) WITH ( layout_window = 50 )",
    "INSERT INTO t AS n VALUES ( 1 , 2 , 'POINT(1 2)' ) ON CONFLICT ( id ) DO UPDATE SET x = n . x + 1 RETURNING *",
    "ALTER TABLE t ALTER COLUMN x TYPE TEXT USING x || 'a' , ADD y INT DEFAULT 1",
    "MIGRATE TABLE t MERGE ( SELECT id , 1 AS z FROM u ) MATCH id DEFAULT z = 0 SORT BY x DESC DIVIDE BY g MODE LOCAL",
    "CREATE OR REPLACE CONTINUOUS QUERY q WITH ( retain = '1 hour' ) AS FROM u WHERE id > 0",
    "EXPLAIN CONTINUOUS QUERY q",
    "FROM changes ( 'q' , since => 0 ) ORDER BY 1 LIMIT 1",
    "FROM t ASOF LEFT JOIN u ON t . id >= u . id",
    "SELECT id , ( SELECT count ( * ) FROM u WHERE u . id < t . id ) , id NOT IN ( FROM u ) FROM t",
    "FROM frequent_itemsets ( ( SELECT id , id FROM u ) , min_count => 1 )",
    "SELECT g <-> ST_Point ( 0 , 0 ) FROM t",
    "EXPLAIN OPTIMIZE TABLE t",
];

#[tokio::test(flavor = "multi_thread")]
async fn a_mangled_statement_is_run_or_refused() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(&mut session, "CREATE TABLE u AS SELECT 1 AS id").await;
    for sql in STATEMENTS {
        run(&mut session, sql).await;
    }
    let all_words = STATEMENTS
        .iter()
        .flat_map(|sql| sql.split(' '))
        .collect_vec();
    let (mut random, mut faults) = (StdRng::seed_from_u64(3), Vec::new());
    for _ in 0..6000 {
        let mut words = STATEMENTS
            .choose(&mut random)
            .unwrap()
            .split(' ')
            .collect_vec();
        for _ in 0..random.random_range(1..3) {
            let (place, other) = (
                random.random_range(0..words.len()),
                *all_words.choose(&mut random).unwrap(),
            );
            match random.random_range(0..3) {
                0 => drop(words.remove(place)),
                1 => words.insert(place, other),
                _ => words[place] = other,
            }
        }
        let sql = words.join(" ");
        let error = try_run(&mut session, &sql).await.err();
        faults.extend(
            error
                .filter(|error| error.kind() == ErrorKind::Internal)
                .map(|error| format!("{sql}: {error}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn mangled_wkb_is_read_whole_or_refused() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    let shape = "GEOMETRYCOLLECTION(POINT(1 2), MULTILINESTRING((0 0, 1 1)), POLYGON((0 0, 4 0, 4 4, 0 0)))";
    let rows = session
        .sql(&format!("SELECT ST_AsBinary('{shape}'::GEOMETRY)"))
        .await
        .unwrap();
    let rows = rows.collect().await.unwrap();
    let good = terrane::arrow::compute::cast(
        rows[0].column(0),
        &terrane::arrow::datatypes::DataType::Binary,
    )
    .unwrap();
    let (mut random, mut read) = (StdRng::seed_from_u64(4), 0);
    for _ in 0..400 {
        let mut bytes = good.as_binary::<i32>().value(0).to_vec();
        let place = random.random_range(0..bytes.len());
        let is_cut = random.random_bool(0.2);
        match is_cut {
            true => bytes.truncate(place),
            false => bytes[place] = *[0, 1, 2, 7, 127, 255].choose(&mut random).unwrap(),
        }
        let sql = "SELECT ST_AsText(g), ST_Area(g), ST_Intersects(g, ST_Point(1, 1)) FROM (SELECT ST_GeomFromWKB($1) AS g)";
        let outcome = async {
            session
                .sql_with(sql, [ScalarValue::Binary(Some(bytes))])
                .await?
                .collect()
                .await
        };
        match outcome.await {
            Ok(_) => read += 1,
            Err(error) => {
                assert!(error.kind() != ErrorKind::Internal, "{error}");
                continue;
            }
        }
        assert!(!is_cut, "the first {place} bytes were taken for a geometry");
    }
    assert!((30..370).contains(&read), "{read}");
}
