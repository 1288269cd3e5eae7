//! Statements with deadlines that arrive faster than they can be run, whatever became of those before.

use std::time::{Duration, Instant};

use rand::prelude::*;
use terrane::{Database, ErrorKind, Result, Scheduling, Session};
use tokio::task::JoinSet;

use crate::run;

const SECONDS: f64 = 20.0;
/// The kinds of statement, as the rows that each reads, and how often each comes.
const KINDS: [(usize, f64); 4] = [
    (20_000, 0.4),
    (100_000, 0.3),
    (400_000, 0.2),
    (1_500_000, 0.1),
];

fn statement(kind: usize, chance: &mut StdRng) -> String {
    let (x, y) = (chance.random_range(0.0..1.0), chance.random_range(0.0..1.0));
    format!(
        "SELECT zone, count(*), avg(speed) FROM readings_{} WHERE (x - {x:.3}) * (x - {x:.3}) + (y - {y:.3}) * (y - {y:.3}) < 0.2 GROUP BY zone",
        KINDS[kind].0
    )
}

fn any_kind(chance: &mut StdRng) -> usize {
    *[0, 1, 2, 3]
        .choose_weighted(chance, |&kind| KINDS[kind].1)
        .expect("there are weights")
}

async fn loaded(scheduling: Scheduling) -> Result<Database> {
    let database = Database::builder()
        .scheduling(scheduling)
        .open(":memory:")
        .await?;
    for (rows, _) in KINDS {
        let create = format!(
            "CREATE TABLE readings_{rows} AS SELECT i % 100 AS zone, random() AS x, random() AS y, random() AS speed FROM range({rows}) g(i)"
        );
        run(&mut database.session(), &create).await?;
    }
    database.maintain().await?;
    // Fills the cache.
    for kind in 0..KINDS.len() {
        run(
            &mut database.session(),
            &statement(kind, &mut StdRng::seed_from_u64(0)),
        )
        .await?;
    }
    Ok(database)
}

/// The statements a second that four clients get through with no deadline, and each kind's time alone.
async fn capacity(database: &Database) -> Result<(f64, Vec<f64>)> {
    let (started, mut clients) = (Instant::now(), JoinSet::new());
    for seed in 0..4 {
        let (mut session, mut chance) = (database.session(), StdRng::seed_from_u64(seed));
        clients.spawn(async move {
            let mut done = 0;
            while started.elapsed().as_secs() < 5 {
                run(&mut session, &statement(any_kind(&mut chance), &mut chance)).await?;
                done += 1;
            }
            Result::<_>::Ok(done)
        });
    }
    let rate = clients.join_all().await.into_iter().sum::<Result<u32>>()? as f64
        / started.elapsed().as_secs_f64();
    let (mut alone, mut chance) = (Vec::new(), StdRng::seed_from_u64(0));
    for kind in 0..KINDS.len() {
        let started = Instant::now();
        for _ in 0..20 {
            run(&mut database.session(), &statement(kind, &mut chance)).await?;
        }
        alone.push(started.elapsed().as_secs_f64() / 20.0);
    }
    Ok((rate, alone))
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    OnTime,
    Missed,
    Refused,
}

/// It is judged by the client's clock, from when it was due to be sent.
async fn submit(mut session: Session, sql: String, due: Instant) -> Result<Fate> {
    let left = due
        .saturating_duration_since(Instant::now())
        .as_secs_f64()
        .max(1e-6);
    session.set("deadline", &format!("{:.3}", left * 1e3))?;
    match run(&mut session, &sql).await {
        Ok(_) if Instant::now() <= due => Ok(Fate::OnTime),
        Ok(_) => Ok(Fate::Missed),
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            Ok(if error.to_string().contains("refused") {
                Fate::Refused
            } else {
                Fate::Missed
            })
        }
        Err(error) => Err(error),
    }
}

/// Arrivals are Poisson. A deadline is 20 to 100 ms, plus one to three times the statement's time alone.
async fn offer(database: Database, rate: f64, alone: Vec<f64>) -> Result<Vec<Fate>> {
    let runtime = tokio::runtime::Handle::current();
    let arrivals = move || {
        let (started, mut chance, mut at, mut statements) = (
            Instant::now(),
            StdRng::seed_from_u64(1),
            0.0,
            JoinSet::new(),
        );
        while at < SECONDS {
            at -= (1.0 - chance.random::<f64>()).ln() / rate;
            let (kind, arrival) = (any_kind(&mut chance), started + Duration::from_secs_f64(at));
            let allowed = Duration::from_secs_f64(
                chance.random_range(0.02..0.1) + chance.random_range(1.0..3.0) * alone[kind],
            );
            std::thread::sleep(arrival.saturating_duration_since(Instant::now()));
            statements.spawn_on(
                submit(
                    database.session(),
                    statement(kind, &mut chance),
                    arrival + allowed,
                ),
                &runtime,
            );
        }
        statements
    };
    tokio::task::spawn_blocking(arrivals)
        .await
        .expect("it does not panic")
        .join_all()
        .await
        .into_iter()
        .collect()
}

async fn compare() -> Result<()> {
    let (rate, alone) = capacity(&loaded(Scheduling::default()).await?).await?;
    println!(
        "capacity: {rate:.0} statements a second; alone they take {:.1?} ms",
        alone
            .iter()
            .map(|seconds| seconds * 1e3)
            .collect::<Vec<_>>()
    );
    println!("load  scheduling        offered  refused  on time   missed  missed of admitted");
    for load in [0.7, 2.0, 4.0] {
        for scheduling in [
            Scheduling::FirstCome,
            Scheduling::EarliestDeadline,
            Scheduling::Feedback,
        ] {
            let fates = offer(loaded(scheduling).await?, load * rate, alone.clone()).await?;
            let [refused, on_time, missed] = [Fate::Refused, Fate::OnTime, Fate::Missed]
                .map(|fate| fates.iter().filter(|&&own| own == fate).count());
            let share = 100.0 * missed as f64 / (on_time + missed) as f64;
            println!(
                "{load:4}  {:16} {:8} {refused:8} {on_time:8} {missed:8} {share:18.1}%",
                format!("{scheduling:?}"),
                fates.len()
            );
        }
    }
    Ok(())
}

/// On a runtime with two spare threads, as a server's has.
pub fn open_loop() -> Result<()> {
    let threads = std::thread::available_parallelism()?.get() + 2;
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?
        .block_on(compare())
}
