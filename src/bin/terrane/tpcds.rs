//! `terrane tpcds`: generate, load once, run the queries, and show the layouts that they lead to.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use terrane::{Database, Script, Session, type_name};
use terrane_tpcds::{QUERY_COUNT, TABLES, Table};

use crate::arguments::Engine;
use crate::report;
use crate::reports::{column_groups, texts};

/// Records what has been loaded, and at what scale. A table's row commits with the table.
const LOADED: &str = "tpcds_loaded";
/// Batches to a write: a segment's worth, so that they go straight to data files.
const BATCHES_AT_ONCE: usize = 128;

#[derive(Debug, Args)]
pub struct Tpcds {
    #[command(flatten)]
    pub engine: Engine,

    /// The scale factor; 1 is about a gigabyte [default: that of the loaded data, or 1]
    #[arg(long, value_name = "N", value_parser = scale)]
    scale: Option<f64>,

    /// Which queries to run, such as 1,5-9
    #[arg(long, value_name = "LIST", default_value = "1-99", value_parser = query_numbers)]
    queries: QueryNumbers,

    /// How often to run each query; the best time is shown
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,

    /// Take the texts from q1.sql to q99.sql in this folder
    #[arg(long, value_name = "DIR")]
    query_dir: Option<PathBuf>,
}

#[derive(Clone, Debug)]
struct QueryNumbers(Vec<usize>);

fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text
        .parse()
        .ok()
        .filter(|&scale| scale > 0.0 && scale <= 100_000.0);
    scale.ok_or("give a number above 0, up to 100000")
}

fn query_numbers(list: &str) -> Result<QueryNumbers, String> {
    let number = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|n| (1..=QUERY_COUNT).contains(n))
    };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    match list.split(',').map(range).collect::<Option<Vec<_>>>() {
        Some(ranges) => Ok(QueryNumbers(ranges.into_iter().flatten().collect())),
        None => Err(format!(
            "give numbers from 1 to {QUERY_COUNT}, such as 1,5-9"
        )),
    }
}

/// Returns whether every query ran.
pub async fn run(database: &Database, arguments: &Tpcds) -> Result<bool> {
    let text = |&number| terrane_tpcds::query(number, arguments.query_dir.as_deref());
    let texts: Vec<_> = arguments.queries.0.iter().map(text).try_collect()?;
    let (mut session, mut out) = (database.session(), io::stdout());
    let scale = load(database, arguments).await?;

    writeln!(
        out,
        "\nTPC-DS at scale {scale}, planning included, best of {}",
        arguments.runs
    )?;
    writeln!(out, "query      rows        ms")?;
    let mut times = Vec::new();
    for (number, text) in arguments.queries.0.iter().zip(&texts) {
        match time(&mut session, text, arguments.runs).await {
            Ok((rows, milliseconds)) => {
                writeln!(
                    out,
                    "{:<5}{rows:>10}{milliseconds:>10.1}",
                    format!("q{number}")
                )?;
                times.push(milliseconds);
            }
            Err(error) => report(&error.context(format!("q{number}"))),
        }
    }
    if !times.is_empty() {
        let total = times.iter().sum::<f64>() / 1000.0;
        let mean = (times.iter().map(|time| time.ln()).sum::<f64>() / times.len() as f64).exp();
        writeln!(
            out,
            "{} queries in {total:.2} s; geometric mean {mean:.1} ms",
            times.len()
        )?;
    }
    database.maintain().await?;
    show_layouts(&mut session).await?;
    writeln!(
        out,
        "\nThese are not audited TPC figures, and cannot be compared with published ones."
    )?;
    Ok(times.len() == texts.len())
}

/// The rows of a query, and its best time in milliseconds. A user's file may have several statements.
async fn time(session: &mut Session, text: &str, runs: NonZeroUsize) -> Result<(usize, f64)> {
    let mut script = Script::default();
    script.push(text);
    script.end();
    let statements = script.collect_vec();
    let (mut rows, mut best) = (0, f64::INFINITY);
    for _ in 0..runs.get() {
        let started = Instant::now();
        rows = 0;
        for sql in &statements {
            let batches = session.sql(sql).await?.collect().await?;
            rows += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
        }
        best = best.min(started.elapsed().as_secs_f64() * 1000.0);
    }
    Ok((rows, best))
}

/// Loads the tables that are not loaded yet, and returns the scale.
async fn load(database: &Database, arguments: &Tpcds) -> Result<f64> {
    let mut session = database.session();
    let create = format!("CREATE TABLE IF NOT EXISTS {LOADED} (table_name TEXT, scale TEXT)");
    session.sql(&create).await?;
    let loaded = texts(&mut session, &format!("FROM {LOADED}")).await?;
    let scale = match (
        loaded.first().map(|row| row[1].parse()).transpose()?,
        arguments.scale,
    ) {
        (Some(loaded), Some(asked)) if loaded != asked => {
            bail!("the database has TPC-DS at scale {loaded}; use another for scale {asked}")
        }
        (loaded, asked) => loaded.or(asked).unwrap_or(1.0),
    };
    let present = texts(&mut session, "SHOW TABLES").await?;
    let has = |rows: &[Vec<String>], table: &Table| rows.iter().any(|row| row[0] == table.name);
    let missing = TABLES
        .iter()
        .filter(|t| !has(&loaded, t) || !has(&present, t))
        .collect_vec();
    if missing.is_empty() {
        return Ok(scale);
    }

    let style = ProgressStyle::with_template("{spinner} generating: {human_pos} rows, {elapsed}")?;
    let (progress, started) = (ProgressBar::no_length().with_style(style), Instant::now());
    let cores = std::thread::available_parallelism()?;
    let loads = stream::iter(missing).map(|table| {
        let loading = load_table(database.session(), *table, scale, progress.clone());
        async {
            tokio::spawn(loading)
                .await?
                .with_context(|| format!("cannot load {}", table.name))
        }
    });
    let loads = loads.buffer_unordered(arguments.engine.resources.threads.unwrap_or(cores).get());
    let rows: usize = loads.try_collect::<Vec<_>>().await?.into_iter().sum();
    progress.finish_and_clear();
    writeln!(
        io::stdout(),
        "generated and loaded {rows} rows in {:.1} s",
        started.elapsed().as_secs_f64()
    )?;
    Ok(scale)
}

/// One transaction, so that an interrupted load leaves no half of a table.
async fn load_table(
    mut session: Session,
    table: Table,
    scale: f64,
    progress: ProgressBar,
) -> Result<usize> {
    let mut generator = table.generate(scale)?;
    let (schema, name, mut count) = (generator.schema(), table.name, 0);
    let fields = schema.fields().iter();
    let columns = fields
        .map(|f| format!("{} {}", f.name(), type_name(f.data_type())))
        .join(", ");
    session.sql("BEGIN").await?;
    session
        .sql(&format!("CREATE TABLE {name} ({columns})"))
        .await?;
    loop {
        let batches: Vec<_> = tokio::task::block_in_place(|| {
            let batches = generator.by_ref().take(BATCHES_AT_ONCE);
            batches
                .inspect(|b| progress.inc(b.as_ref().map_or(0, |b| b.num_rows() as u64)))
                .try_collect()
        })?;
        if batches.is_empty() {
            break;
        }
        count += session.append(name, batches).await? as usize;
    }
    let record = format!("INSERT INTO {LOADED} VALUES ($1, $2)");
    session
        .sql_with(&record, [name.into(), scale.to_string().into()])
        .await?;
    session.sql("COMMIT").await?;
    progress.suspend(|| writeln!(io::stdout(), "{name:<24}{count:>12} rows"))?;
    Ok(count)
}

async fn show_layouts(session: &mut Session) -> Result<()> {
    let (tables, mut out) = (column_groups(session).await?, io::stdout());
    writeln!(out, "\nThe column groups that the queries have led to:")?;
    let (undivided, divided): (Vec<_>, Vec<_>) = tables
        .iter()
        .filter(|(table, _)| table != LOADED)
        .partition(|(_, groups)| groups.len() == 1);
    for (table, groups) in divided {
        writeln!(out, "{table}\n  {}", groups.join("\n  "))?;
    }
    Ok(writeln!(
        out,
        "{} tables are one group each.",
        undivided.len()
    )?)
}
