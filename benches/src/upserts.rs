//! `Session::upsert` on a million keys, on disk, with one durable commit a batch.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rand::prelude::*;
use terrane::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use terrane::{Database, Result, Session};

use crate::{MIB, resident_bytes, run};

const KEYS: i64 = 1_000_000;
const READ: &str = "SELECT count(*), sum(id), max(seen_at), sum(x), sum(y), sum(speed) FROM t";

async fn fleet(folder: &Path) -> Result<(Database, Session)> {
    let db = Database::open(folder).await?;
    let mut session = db.session();
    let create = format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, seen_at TIMESTAMP, x DOUBLE, y DOUBLE, speed DOUBLE)
         WITH (event_time = 'seen_at') AS SELECT i, TIMESTAMP '1970-01-01', random(), random(), random() FROM range({KEYS}) g(i)"
    );
    run(&mut session, &create).await?;
    Ok((db, session))
}

/// Positions of random vehicles.
fn positions(random: &mut SmallRng, rows: usize, time: i64) -> RecordBatch {
    let ids = Int64Array::from_iter_values((0..rows).map(|_| random.random_range(0..KEYS)));
    let mut noise = || -> ArrayRef {
        Arc::new(Float64Array::from_iter_values(
            (0..rows).map(|_| random.random()),
        ))
    };
    let columns: [(_, ArrayRef); 5] = [
        ("id", Arc::new(ids)),
        (
            "seen_at",
            Arc::new(TimestampMicrosecondArray::from(vec![time; rows])),
        ),
        ("x", noise()),
        ("y", noise()),
        ("speed", noise()),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are of one length")
}

pub async fn batches() -> Result<()> {
    println!("\nupserts from Rust, a full read afterwards included");
    println!("writers  batch rows     rows/s  median ms  slowest ms");
    for (writers, rows, count) in [
        (1, 1, 10_000),
        (32, 1, 2_000),
        (1, 1_000, 5_000),
        (1, 100_000, 200),
    ] {
        let folder = tempfile::tempdir()?;
        let (db, mut session) = fleet(folder.path()).await?;
        let started = Instant::now();
        let tasks = (0..writers).map(|seed| {
            let (mut session, mut random) = (db.session(), SmallRng::seed_from_u64(seed as u64));
            tokio::spawn(async move {
                let mut times = Vec::new();
                for time in 0..count {
                    let (batch, started) =
                        (positions(&mut random, rows, time as i64), Instant::now());
                    session
                        .upsert("t", batch)
                        .await
                        .expect("the upsert is valid");
                    times.push(started.elapsed().as_secs_f64() * 1e3);
                }
                times
            })
        });
        let mut times = futures::future::try_join_all(tasks)
            .await
            .expect("no writer panics")
            .concat();
        assert_eq!(run(&mut session, READ).await?[0], KEYS as f64);
        let rate = (writers * rows * count) as f64 / started.elapsed().as_secs_f64();
        times.sort_by(f64::total_cmp);
        let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{writers:>7}{rows:>12}{rate:>11.0}{median:>11.2}{slowest:>12.1}");
    }
    Ok(())
}

/// Memory, disk and scan time rise and fall with each flush, so each line covers five million upserts.
pub async fn soak() -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, SmallRng::seed_from_u64(1));
    let (_db, mut session) = fleet(folder.path()).await?;
    println!("\n50 million upserts in batches of 100,000, measured after each batch");
    println!("upserts  peak memory MiB  peak disk MiB  median scan ms");
    for period in 1..=10 {
        let (mut memory, mut disk, mut scans) = (0, 0, Vec::new());
        for batch in 0..50 {
            session
                .upsert("t", positions(&mut random, 100_000, period * 50 + batch))
                .await?;
            let started = Instant::now();
            assert_eq!(run(&mut session, READ).await?[0], KEYS as f64);
            scans.push(started.elapsed().as_secs_f64() * 1e3);
            (memory, disk) = (
                memory.max(resident_bytes()),
                disk.max(folder_bytes(folder.path())),
            );
        }
        scans.sort_by(f64::total_cmp);
        let (memory, disk) = (memory as f64 / MIB, disk as f64 / MIB);
        println!(
            "{:>5} M{memory:>17.0}{disk:>15.0}{:>16.1}",
            period * 5,
            scans[scans.len() / 2]
        );
    }
    Ok(())
}

/// Files may be deleted while it looks.
fn folder_bytes(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => folder_bytes(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    });
    sizes.sum()
}
