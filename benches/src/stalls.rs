//! How long a writer waits while its table's schema changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rand::prelude::*;
use terrane::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use terrane::{Database, Result, Session};

use crate::run;

const ROWS: usize = 5_000_000;
const BATCH_ROWS: usize = 100;

const CHANGES: [(&str, &str); 5] = [
    ("nothing", "SELECT 1"),
    (
        "a number becomes text",
        "ALTER TABLE t ALTER phone TYPE TEXT",
    ),
    (
        "text becomes a number",
        "ALTER TABLE t ALTER phone TYPE BIGINT",
    ),
    (
        "a merge",
        "MIGRATE TABLE t MERGE (SELECT i AS id, i * 2 AS twice FROM range(1000000) g(i)) MATCH id DEFAULT twice = 0",
    ),
    ("DIVIDE BY", "MIGRATE TABLE t DIVIDE BY place"),
];

/// Upserts random keys until told to stop, each with a new serial. Returns the time of each write.
async fn write(
    session: &mut Session,
    serials: &mut [i64],
    stop: &AtomicBool,
) -> Result<Vec<Duration>> {
    let mut serial = serials.iter().copied().max().unwrap_or(0);
    let (mut random, mut times) = (StdRng::seed_from_u64(serial as u64), Vec::new());
    while !stop.load(Ordering::Relaxed) {
        serial += 1;
        let ids: Vec<_> = (0..BATCH_ROWS)
            .map(|_| random.random_range(0..ROWS as i64))
            .collect();
        ids.iter().for_each(|&id| serials[id as usize] = serial);
        let column = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let batch = RecordBatch::try_from_iter([
            ("phone", column(ids.clone())),
            ("id", column(ids)),
            ("serial", column(vec![serial; BATCH_ROWS])),
        ])?;
        let started = Instant::now();
        session.upsert("t", batch).await?;
        times.push(started.elapsed());
    }
    Ok(times)
}

pub async fn during_changes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(folder.path()).await?;
    let mut session = database.session();
    let create = format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, serial BIGINT, phone BIGINT, place GEOMETRY(Point), note TEXT)
         AS SELECT i, 0, i * 7919, ST_Point(random(), random()), 'station ' || i FROM range({ROWS}) g(i)"
    );
    run(&mut session, &create).await?;
    database.maintain().await?;

    println!(
        "A writer upserts {BATCH_ROWS} of {ROWS} rows at a time, from a second before each change to a second after."
    );
    println!(
        "{:<24}{:>10}{:>9}{:>11}{:>12}",
        "change", "seconds", "writes", "p99 ms", "longest ms"
    );
    let mut serials = vec![0; ROWS];
    for (name, sql) in CHANGES {
        let (stop, mut writer) = (Arc::new(AtomicBool::new(false)), database.session());
        let stopped = stop.clone();
        let writes = tokio::spawn(async move {
            write(&mut writer, &mut serials, &stopped)
                .await
                .map(|times| (times, serials))
        });
        tokio::time::sleep(Duration::from_secs(1)).await;
        let started = Instant::now();
        run(&mut session, sql).await?;
        let seconds = started.elapsed().as_secs_f64();
        tokio::time::sleep(Duration::from_secs(1)).await;
        stop.store(true, Ordering::Relaxed);
        let mut times;
        (times, serials) = writes.await.expect("the writer does not panic")?;

        let found = run(
            &mut session,
            "SELECT count(*), sum(serial), sum(serial * (id % 101)) FROM t",
        )
        .await?;
        let weighted = serials
            .iter()
            .zip(0..)
            .map(|(serial, id)| serial * (id % 101))
            .sum::<i64>();
        assert_eq!(
            found,
            [
                ROWS as f64,
                serials.iter().sum::<i64>() as f64,
                weighted as f64
            ],
            "a write was lost"
        );
        times.sort();
        let [p99, longest] = [times.len() * 99 / 100, times.len() - 1]
            .map(|place| times[place].as_secs_f64() * 1000.0);
        println!(
            "{name:<24}{seconds:>10.2}{:>9}{p99:>11.1}{longest:>12.1}",
            times.len()
        );
    }
    Ok(())
}
