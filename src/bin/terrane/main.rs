//! The `terrane` command.

mod arguments;
mod commands;
mod demo;
mod mistakes;
mod output;
mod progress;
mod reports;
mod runner;
mod serve;
mod shell;
mod table;
mod tpcds;
mod words;
mod worker;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use terrane::cluster::Cluster;
use terrane::{Database, ErrorKind};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::arguments::{Arguments, Command, Engine, Source};
use self::mistakes::report;
use self::runner::Runner;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept for the next query, which would otherwise wait for the system to clear it again.
const KEPT_MEMORY_MILLIS: i16 = 5000;
/// Only the pages that are used are ever backed by memory.
const THREAD_STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    mimalloc::option_set(
        mimalloc::sys::mi_option_purge_delay,
        KEPT_MEMORY_MILLIS.into(),
    );
    let (arguments, sources) = Arguments::read();
    // A person is also told of guesses, such as a file's encoding.
    let own_level = if io::stderr().is_terminal() {
        Level::INFO
    } else {
        Level::WARN
    };
    let messages = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .without_time();
    tracing_subscriber::registry()
        .with(messages)
        .with(
            Targets::new()
                .with_default(Level::WARN)
                .with_target("terrane::files", own_level),
        )
        .init();

    let engine = match &arguments.command {
        Some(Command::Tpcds(tpcds)) => &tpcds.engine,
        Some(Command::Serve(serve)) => &serve.engine,
        Some(Command::Demo(_) | Command::Worker(_)) | None => &arguments.engine,
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let resources = match &arguments.command {
        Some(Command::Worker(worker)) => &worker.resources,
        _ => &engine.resources,
    };
    let threads = resources
        .threads
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, usize::from);
    runtime.worker_threads(
        threads
            + if matches!(
                arguments.command,
                Some(Command::Serve(_) | Command::Worker(_))
            ) {
                serve::SPARE_THREADS
            } else {
                0
            },
    );
    let runtime = runtime
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(&arguments, engine, &sources));
        // A cancelled read of a large file may still hold a thread.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Returns whether every statement succeeded.
async fn run(arguments: &Arguments, engine: &Engine, sources: &[Source]) -> Result<bool> {
    if let Some(Command::Worker(worker)) = &arguments.command {
        return worker::run(worker).await;
    }
    let is_a_file = arguments.command.is_none()
        && terrane::is_data_file(&engine.database)
        && !engine.database.is_dir();
    let location = if is_a_file {
        Path::new(":memory:")
    } else {
        &engine.database
    };
    let database = open(engine, location).await?;
    let view = match is_a_file {
        true => Some(view_of_file(&database, &engine.database).await?),
        false => None,
    };
    let outcome = match &arguments.command {
        Some(Command::Demo(demo)) => demo::run(&database, demo).await,
        Some(Command::Tpcds(tpcds)) => tpcds::run(&database, tpcds).await,
        Some(Command::Serve(serve)) => serve::run(&database, serve).await,
        Some(Command::Worker(_)) | None => {
            let mut runner = Runner::new(&database, arguments);
            match sources {
                [] if io::stdin().is_terminal() => shell::run(runner, &engine.database, view)
                    .await
                    .map(|()| true),
                [] => runner.run_all(&[Source::StandardInput]).await,
                sources => runner.run_all(sources).await,
            }
        }
    };
    // Every statement that returned is durable, so this failing is no failure of theirs.
    if let Err(error) = database.close().await {
        tracing::warn!("housekeeping failed while closing: {error}");
    }
    outcome
}

/// Makes a view that is named after the file, and gives that name.
async fn view_of_file(database: &Database, path: &Path) -> Result<String> {
    let stem = path.file_prefix().unwrap_or_default().to_string_lossy();
    let name: String = stem
        .chars()
        .map(|c| if c.is_alphanumeric() { c } else { '_' })
        .collect();
    let file = path.to_string_lossy().replace('\'', "''");
    let sql = format!("CREATE VIEW \"{name}\" AS FROM '{file}'");
    database.session().sql(&sql).await?;
    Ok(name)
}

async fn open(engine: &Engine, location: &Path) -> Result<Database> {
    let mut builder = Database::builder();
    if let Some(threads) = engine.resources.threads {
        builder = builder.threads(threads);
    }
    if let Some(limit) = engine.resources.memory_limit {
        builder = builder.memory_limit(limit.as_u64());
    }
    if let Some(size) = engine.resources.cache_size {
        builder = builder.cache_size(size.as_u64());
    }
    if !engine.workers.is_empty() {
        let password = serve::given_password()?
            .with_context(|| format!("--workers needs their password in {}", serve::PASSWORD))?;
        let mut cluster = Cluster::new(&engine.workers, password);
        if let Some(authority) = &engine.workers_ca {
            cluster = cluster.authority(authority);
        }
        if let Some(rows) = engine.local_rows {
            cluster = cluster.local_rows(rows);
        }
        builder = builder.workers(cluster);
    }
    match builder.open(location).await {
        Err(error) if error.kind() == ErrorKind::InUse => anyhow::bail!(
            "{error}. One process has a database at a time: close the other, or share the database with `terrane serve`"
        ),
        opened => Ok(opened?),
    }
}

/// Whether the reader of our output has gone, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
