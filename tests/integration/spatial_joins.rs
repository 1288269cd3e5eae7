//! Indexed joins against nested loops, and pruned scans against whole ones.

use itertools::Itertools;
use rand::prelude::*;
use terrane::datafusion::execution::SessionStateBuilder;
use terrane::datafusion::prelude::{SessionConfig, SessionContext};
use terrane::{Database, Session};

use crate::fixture::{self, run};
use crate::workers::Site;

/// `kinds` is 1 for points, 2 for polygons and 3 for anything. Some are NULL or empty.
fn shape(chance: &mut StdRng, kinds: u32, east: f64) -> String {
    let (x, y) = (
        east + f64::from(chance.random_range(0..40)) / 2.0,
        f64::from(chance.random_range(0..40)) / 2.0,
    );
    let (right, top) = (
        x + f64::from(chance.random_range(1..8)) / 2.0,
        y + f64::from(chance.random_range(1..8)) / 2.0,
    );
    match (
        chance.random_range(0..20),
        if kinds == 3 {
            chance.random_range(0..4)
        } else {
            kinds
        },
    ) {
        (0, _) => "NULL".to_owned(),
        (1, _) => "'POINT EMPTY'".to_owned(),
        (_, 0) => format!("'LINESTRING({x} {y},{right} {top},{right} {y})'"),
        (_, 1) => format!("'POINT({x} {y})'"),
        (2..10, _) => format!("'POLYGON(({x} {y},{right} {y},{x} {top},{x} {y}))'"),
        _ => format!("'POLYGON(({x} {y},{right} {y},{right} {top},{x} {top},{x} {y}))'"),
    }
}

async fn create(
    session: &mut Session,
    name: &str,
    rows: usize,
    (kinds, east): (u32, f64),
    chance: &mut StdRng,
) {
    let mut row = |id| {
        let (shape, reach) = (
            shape(chance, kinds, east),
            ["NULL", "-1", "0", "0.5", "1", "2.5"]
                .choose(chance)
                .unwrap(),
        );
        format!("({id}, {shape}, {shape}, {reach})")
    };
    let values = (0..rows).map(&mut row).join(",");
    run(
        session,
        &format!("CREATE OR REPLACE TABLE {name} (id INT, g GEOMETRY, e GEOGRAPHY, d DOUBLE)"),
    )
    .await;
    run(session, &format!("INSERT INTO {name} VALUES {values}")).await;
}

/// The same tables and functions in plain DataFusion, without the rule that brings in the index.
fn nested_loops(database: &Database) -> SessionContext {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    database.register(&context).unwrap();
    let mut builder = SessionStateBuilder::new_from_existing(context.state());
    let rules = &mut builder.physical_optimizers().as_mut().unwrap().rules;
    rules.retain(|rule| rule.name() != "spatial_joins");
    builder.build().into()
}

async fn sorted_rows(context: &SessionContext, sql: &str) -> Vec<String> {
    let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
    fixture::cells(&batches)
        .iter()
        .map(|row| row.join(" "))
        .sorted()
        .collect()
}

const CONDITIONS: [&str; 22] = [
    "ST_Intersects(a.g, b.g)",
    "ST_Contains(a.g, b.g)",
    "ST_Contains(b.g, a.g)",
    "ST_Within(a.g, b.g)",
    "ST_Covers(a.g, b.g)",
    "ST_CoveredBy(a.g, b.g)",
    "ST_Touches(a.g, b.g)",
    "ST_Crosses(a.g, b.g)",
    "ST_Overlaps(a.g, b.g)",
    "ST_Equals(a.g, b.g)",
    "a.g && b.g",
    "ST_DWithin(a.g, b.g, 1.5)",
    "ST_DWithin(a.g, b.g, a.d)",
    "ST_Distance(b.g, a.g) <= b.d",
    "1.5 > ST_Distance(ST_Envelope(a.g), b.g)",
    "ST_DistanceSphere(a.g, b.g) < 120000",
    "ST_DWithin(a.e, b.e, 111000)",
    "ST_DWithin(a.e, b.e, a.d * 111000, false)",
    "ST_Distance(a.e, b.e) < b.d * 111000",
    "ST_Intersects(a.e, b.e)",
    "ST_Covers(a.e, b.e)",
    "a.e && b.e",
];

const JOINS: [&str; 8] = [
    "SELECT a.id, b.id FROM a JOIN b ON {}",
    "SELECT a.id, b.g FROM a, b WHERE {}",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON {}",
    "SELECT a.id, b.id FROM a RIGHT JOIN b ON {}",
    "SELECT a.id, b.id FROM a FULL JOIN b ON {}",
    "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE {})",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE {})",
    "SELECT id FROM a WHERE id % 5 = 0 OR EXISTS (SELECT 1 FROM b WHERE {})",
];

#[tokio::test(flavor = "multi_thread")]
async fn indexed_joins_equal_nested_loops() {
    compare_with_nested_loops(&Site::alone()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn indexed_joins_equal_nested_loops_on_workers() {
    compare_with_nested_loops(&Site::with_workers(45)).await;
}

async fn compare_with_nested_loops(site: &Site) {
    let mut chance = StdRng::seed_from_u64(1);
    let database = site.open(fixture::small().background(false)).await;
    let (mut session, plain, mut matches) = (database.session(), nested_loops(&database), 0);
    run(&mut session, "SET datafusion.execution.batch_size = 50").await;
    // The last two lie across the antimeridian.
    for (kinds, sizes, east) in [
        ([1, 2], [300, 30], 0.0),
        ([2, 1], [30, 300], 0.0),
        ([1, 1], [60, 200], 170.0),
        ([3, 3], [90, 50], 0.0),
        ([3, 2], [200, 20], 170.0),
    ] {
        create(&mut session, "a", sizes[0], (kinds[0], east), &mut chance).await;
        create(&mut session, "b", sizes[1], (kinds[1], east), &mut chance).await;
        run(&mut session, "OPTIMIZE").await;
        for condition in CONDITIONS {
            let rest = ["", " AND (a.id + b.id) % 3 > 0"]
                .choose(&mut chance)
                .unwrap();
            let sql = JOINS
                .choose(&mut chance)
                .unwrap()
                .replace("{}", &format!("{condition}{rest}"));
            assert!(
                run(&mut session, &format!("EXPLAIN {sql}"))
                    .await
                    .contains("SpatialJoinExec"),
                "{sql}"
            );
            let found = run(&mut session, &sql)
                .await
                .lines()
                .map(str::to_owned)
                .sorted()
                .collect_vec();
            assert_eq!(found, sorted_rows(&plain, &sql).await, "{sql} on {kinds:?}");
            matches += found.len();
        }
    }
    assert!(matches > 10_000, "{matches}");
    site.assert_shared(&mut session, "rows_scanned").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nearest_neighbours_are_as_near_as_sorting_finds() {
    compare_with_sorting(&Site::alone()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nearest_neighbours_are_as_near_as_sorting_finds_on_workers() {
    compare_with_sorting(&Site::with_workers(10)).await;
}

async fn compare_with_sorting(site: &Site) {
    let mut chance = StdRng::seed_from_u64(2);
    let mut session = site.open(fixture::small()).await.session();
    for (kinds, sizes) in [([1, 1], [40, 150]), ([3, 3], [60, 40]), ([1, 2], [50, 3])] {
        create(&mut session, "a", sizes[0], (kinds[0], 170.0), &mut chance).await;
        create(&mut session, "b", sizes[1], (kinds[1], 170.0), &mut chance).await;
        for column in ["g", "e"] {
            let gap = format!("round(a.{column} <-> b.{column}, 4) AS gap");
            let found = format!(
                "SELECT a.id, {gap} FROM b JOIN a ON ST_KNN(a.{column}, b.{column}, 4) ORDER BY 1, 2"
            );
            let sorted = format!(
                "SELECT id, gap FROM (SELECT a.id, {gap} FROM a, b) WHERE gap IS NOT NULL
                 QUALIFY row_number() OVER (PARTITION BY id ORDER BY gap) <= 4 ORDER BY 1, 2"
            );
            assert_eq!(
                run(&mut session, &found).await,
                run(&mut session, &sorted).await,
                "{found}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clustered_rows_keep_their_keys_and_are_skipped_by_their_boxes() {
    let mut session = fixture::small()
        .cache_size(0)
        .background(false)
        .open(":memory:")
        .await
        .unwrap()
        .session();
    run(
        &mut session,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, g GEOMETRY, e GEOGRAPHY)",
    )
    .await;
    let point = "ST_Point(i * 37 % 101, i * 53 % 79)";
    run(
        &mut session,
        &format!("INSERT INTO t SELECT i, {point}, {point} FROM generate_series(1, 1000) s(i)"),
    )
    .await;
    run(
        &mut session,
        "CREATE TABLE fence AS SELECT ST_MakeEnvelope(10, 10, 20, 20) AS area",
    )
    .await;
    let filters = [
        "ST_Within(g, ST_MakeEnvelope(10, 10, 20, 20))",
        "ST_DWithin('POINT(50 50)', g, 4) OR g && 'LINESTRING(1 1,9 9)' AND id > 9",
        "ST_Distance(e, 'POINT(50 50)') < 400000",
    ];
    let mut before = Vec::new();
    for filter in filters {
        before.push(
            run(
                &mut session,
                &format!(
                    "SELECT id, g FROM t WHERE ({filter}) IS NOT DISTINCT FROM id > 0 ORDER BY id"
                ),
            )
            .await,
        );
    }
    run(&mut session, "OPTIMIZE").await;

    let rows_scanned = async |session: &mut Session, sql: &str| {
        let plan = run(session, &format!("EXPLAIN ANALYZE {sql}")).await;
        let figure = plan
            .split("table=t,")
            .nth(1)
            .and_then(|scan| scan.split("output_rows=").nth(1));
        figure
            .unwrap()
            .split(',')
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap_or(usize::MAX)
    };
    for (filter, before) in filters.into_iter().zip(before) {
        let sql = format!("SELECT id, g FROM t WHERE {filter} ORDER BY id");
        assert!(
            !before.is_empty() && run(&mut session, &sql).await == before,
            "{sql}"
        );
        assert!(rows_scanned(&mut session, &sql).await < 400, "{sql}");
    }
    assert!(
        rows_scanned(
            &mut session,
            "SELECT id FROM t JOIN fence ON ST_Contains(area, g)"
        )
        .await
            < 400
    );
    assert_eq!(
        run(
            &mut session,
            "SELECT count(*) FROM t LEFT JOIN fence ON ST_Contains(area, g)"
        )
        .await,
        "1000"
    );
    assert_eq!(
        run(
            &mut session,
            "SELECT g FROM t WHERE id IN (1, 1000) ORDER BY id"
        )
        .await,
        "POINT(37 53)\nPOINT(34 70)"
    );
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, terrane::spatial::reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == terrane::spatial::reference(),
        "run this test with UPDATE_DOCS=1"
    );
}
