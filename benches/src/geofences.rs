//! Durable moves through a continuous query, from Rust. `benches/peers/geofences.py` writes the workload.

use std::path::Path;
use std::time::Instant;

use futures::TryStreamExt;
use terrane::arrow::array::RecordBatch;
use terrane::arrow::compute::concat_batches;
use terrane::{Database, Result, Session};

use crate::{resident_bytes, run};

pub async fn read(session: &mut Session, sql: &str) -> Result<RecordBatch> {
    let batches = session.sql(sql).await?.collect().await?;
    Ok(concat_batches(&batches[0].schema(), &batches)?)
}

/// Runs the folder's `setup.sql`, whose last statement makes the query. Then it prints lines of numbers:
///
/// - the seconds and the bytes that the query's first answer took;
/// - for each size, with the next moves in batches of that size: the changes, the seconds, and the 99th
///   percentile of the seconds from the start of a write until the subscriber has its changes.
pub async fn moves(workload: &Path, sizes: &[usize]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(folder.path()).await?;
    let mut session = database.session();
    let setup = std::fs::read_to_string(workload.join("setup.sql"))?;
    let (tables, query) = setup
        .rsplit_once(';')
        .expect("there are tables and a query");
    for sql in tables.split(';') {
        run(&mut session, sql).await?;
    }
    let file = workload.join("moves.parquet");
    let sql = format!(
        "SELECT id, ST_Point(x, y) AS location, tags FROM '{}' ORDER BY step",
        file.display()
    );
    let moves = read(&mut session, &sql).await?;
    database.maintain().await?;

    let (bytes, started) = (resident_bytes(), Instant::now());
    run(&mut session, query).await?;
    let seconds = started.elapsed().as_secs_f64();
    println!("{seconds} {}", resident_bytes().saturating_sub(bytes));

    let mut subscriber = database.session();
    let mut changes = subscriber.sql("SUBSCRIBE alerts").await?;
    let share = moves.num_rows() / sizes.len();
    for (first, &size) in (0..).step_by(share).zip(sizes) {
        let (mut count, mut times) = (0, Vec::new());
        for offset in (first..first + share).step_by(size) {
            let started = Instant::now();
            session
                .upsert("vehicles", moves.slice(offset, size))
                .await?;
            let batch = changes.try_next().await?.expect("it never ends");
            times.push(started.elapsed().as_secs_f64());
            count += batch.num_rows();
        }
        times.sort_by(f64::total_cmp);
        let (seconds, p99) = (times.iter().sum::<f64>(), times[times.len() * 99 / 100]);
        println!("{count} {seconds} {p99}");
    }
    Ok(())
}
