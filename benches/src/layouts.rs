//! What each way of choosing a layout costs in real requests and bytes, with the cache off.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rand::prelude::*;
use terrane::layout::{Groups, Workload, o2p, paper_split};
use terrane::{Database, Result, Session, formatter, type_name};

use crate::{MIB, run};

const WIDE_ROWS: usize = 1 << 20;
const COLUMNS: usize = 64;
const HOT: &str = "UPDATE wide SET c17 = c17 + 1, c33 = c33 + 1, c49 = c49 + 1";

/// 64 columns of 2 to 3 MiB each: a row number, then integers of 16 to 24 random bits.
async fn wide_table(folder: &Path, background: bool) -> Result<(Database, Session)> {
    let db = Database::builder()
        .cache_size(0)
        .background(background)
        .open(folder)
        .await?;
    let mut session = db.session();
    let noise = |c| format!("CAST(random() * {} AS INT) AS c{c}", 1 << (16 + c % 3 * 4));
    let columns = (1..COLUMNS).map(noise).join(", ");
    let create =
        format!("CREATE TABLE wide AS SELECT i AS c0, {columns} FROM range({WIDE_ROWS}) g(i)");
    run(&mut session, &create).await?;
    Ok((db, session))
}

/// 100 statements. Nine in ten read one of five overlapping sets of 6 to 10 scattered columns, half of
/// them from one row group. With `updates`, the tenth updates three columns.
fn workload(seed: u64, updates: bool) -> Vec<String> {
    let random = &mut StdRng::seed_from_u64(seed);
    let shared = (1..COLUMNS).sample(random, 6);
    let sets = (6..=10).map(|size| {
        let own = (1..COLUMNS).sample(random, size - 2);
        let set = shared.sample(random, 2).copied().chain(own).unique();
        set.map(|column| format!("max(c{column} + 0e0)")).join(", ")
    });
    let sets = sets.collect_vec();
    let statement = |number: usize| {
        let (set, start) = (
            sets.choose(random).expect("five"),
            random.random_range(0..8) << 17,
        );
        match number % 10 {
            9 if updates => HOT.to_owned(),
            _ if random.random_bool(0.5) => format!("SELECT {set} FROM wide"),
            _ => format!("SELECT {set} FROM wide WHERE c0 BETWEEN {start} AND {start} + 50000"),
        }
    };
    (0..100).map(statement).collect()
}

/// Requests, bytes read, bytes written and milliseconds.
async fn measure(session: &mut Session, statements: &[String]) -> Result<Vec<f64>> {
    for sql in statements {
        run(session, sql).await?;
    }
    let latest = format!(
        "FROM system.queries ORDER BY started_at DESC LIMIT {}",
        statements.len()
    );
    let totals = "sum(requests), sum(bytes_read), sum(bytes_written), sum(elapsed_ms)";
    run(session, &format!("SELECT {totals} FROM ({latest})")).await
}

async fn texts(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for batch in session.sql(sql).await?.collect().await? {
        let values = formatter(batch.column(0))?;
        texts.extend((0..batch.num_rows()).map(|row| values.value(row).to_string()));
    }
    Ok(texts)
}

/// Runs the statements under each method. Every method that learns does so from the same first run.
async fn compare(db: &Database, statements: &[String]) -> Result<()> {
    let mut session = db.session();
    let tables = texts(&mut session, "SHOW TABLES").await?;
    let mut set_layouts = async |layouts: Vec<String>| {
        for (table, layout) in tables.iter().zip(layouts) {
            run(
                &mut session,
                &format!("ALTER TABLE {table} SET (layout = '{layout}')"),
            )
            .await?;
        }
        run(&mut session, "OPTIMIZE").await?;
        measure(&mut session, statements).await
    };
    let everywhere = |layout: &str| vec![layout.to_owned(); tables.len()];
    let mut results = vec![("single", set_layouts(everywhere("single")).await?)];

    let (mut names, mut workloads) = (Vec::new(), Vec::new());
    for table in &tables {
        names.push(texts(&mut db.session(), &format!("DESCRIBE {table}")).await?);
        workloads.push(db.workload(table)?);
    }
    results.push(("auto", set_layouts(everywhere("auto")).await?));
    for (method, choose) in [
        ("the paper's split", paper_split as fn(&Workload) -> Groups),
        ("O2P", o2p),
    ] {
        let layouts = workloads.iter().zip(&names).map(|(workload, names)| {
            let group =
                |group: &Vec<usize>| format!("({})", group.iter().map(|&c| &names[c]).join(", "));
            choose(workload).iter().map(group).join(", ")
        });
        results.push((method, set_layouts(layouts.collect()).await?));
    }
    // A file for each column reads just what is needed, gaps between row groups aside.
    let exact = set_layouts(everywhere("per_column")).await?;
    let needed = exact[1];
    results.push(("per_column", exact));

    println!("layout             requests  read MiB  of needed  written MiB  seconds");
    for (method, figures) in results {
        let [requests, read, written, milliseconds] = figures[..] else {
            unreachable!("four were selected");
        };
        let (share, seconds) = (read / needed, milliseconds / 1e3);
        println!(
            "{method:<18}{requests:>9}{:>10.0}{share:>11.2}{:>13.0}{seconds:>9.1}",
            read / MIB,
            written / MIB
        );
    }
    Ok(())
}

pub async fn wide() -> Result<()> {
    for (seed, updates) in [(1, true), (2, true), (3, true), (1, false)] {
        let folder = tempfile::tempdir()?;
        let (db, _) = wide_table(folder.path(), false).await?;
        println!(
            "\n64 columns, workload {seed}, {}",
            if updates {
                "with updates"
            } else {
                "reads only"
            }
        );
        compare(&db, &workload(seed, updates)).await?;
    }
    Ok(())
}

pub async fn tpcds() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let db = Database::builder()
        .cache_size(0)
        .background(false)
        .open(folder.path())
        .await?;
    let mut session = db.session();
    for table in terrane_tpcds::TABLES {
        let rows = table.generate(1.0).expect("1 is a scale");
        let schema = rows.schema();
        let mut columns = schema
            .fields()
            .iter()
            .map(|f| format!("{} {}", f.name(), type_name(f.data_type())));
        run(
            &mut session,
            &format!("CREATE TABLE {} ({})", table.name, columns.join(", ")),
        )
        .await?;
        session.append(table.name, rows.try_collect()?).await?;
    }
    let queries = (1..=terrane_tpcds::QUERY_COUNT).map(|number| terrane_tpcds::query(number, None));
    println!("\nTPC-DS at scale 1");
    compare(
        &db,
        &queries
            .map(|text| text.expect("it is built in"))
            .collect_vec(),
    )
    .await
}

/// Nothing here asks for a layout: the background threads do all of it.
pub async fn unasked() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (_db, mut session) = wide_table(folder.path(), true).await?;
    run(&mut session, "ALTER TABLE wide SET (layout_window = 200)").await?;
    let groups = "SELECT group_id || column_name FROM system.layout";
    let mut layout = texts(&mut session, groups).await?;
    println!("\nunasked, with a window of 200, in rounds of 100 statements");
    println!("workload  requests  read MiB  layout");
    for seed in [1, 2] {
        for _ in 0..8 {
            let figures = measure(&mut session, &workload(seed, false)).await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
            let before = std::mem::replace(&mut layout, texts(&mut session, groups).await?);
            let change = if before == layout { "stays" } else { "changes" };
            println!(
                "{seed:>8}{:>10}{:>10.0}  {change}",
                figures[0],
                figures[1] / MIB
            );
        }
    }
    Ok(())
}

pub async fn hot_columns() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (_db, mut session) = wide_table(folder.path(), false).await?;
    let table = run(&mut session, "SELECT sum(bytes) FROM system.layout").await?[0];
    println!(
        "\nupdating 3 columns of 64 in a new table of {:.0} MiB, then OPTIMIZE",
        table / MIB
    );
    for filter in ["", " WHERE c0 % 2 = 0", " WHERE c5 % 4 = 0"] {
        let started = Instant::now();
        let written = measure(
            &mut session,
            &[format!("{HOT}{filter}"), "OPTIMIZE wide".into()],
        )
        .await?[2];
        let (share, time) = (written / table * 100.0, started.elapsed().as_millis());
        println!(
            "UPDATE{filter:<18} wrote {:.1} MiB, {share:.1}% of the table, in {time} ms",
            written / MIB
        );
    }
    Ok(())
}
