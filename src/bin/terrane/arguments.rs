//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;

use crate::demo::Demo;
use crate::output::Format;
use crate::serve::Serve;
use crate::tpcds::Tpcds;
use crate::worker::Worker;

/// A SQL engine whose tables rearrange their columns to fit your queries.
///
/// Without -c or -f it is a shell on a terminal, and otherwise runs the script on standard input.
#[derive(Debug, Parser)]
#[command(name = "terrane", version, args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub engine: Engine,

    /// Run these statements; may be repeated
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    sql: Vec<String>,

    /// Run the statements in this file; may be repeated
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// How to print rows
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    /// Leave out the header line in CSV
    #[arg(long)]
    pub no_header: bool,

    /// Print each statement's time on standard error
    #[arg(long)]
    pub timer: bool,

    /// Report a failed statement and go on; the exit status is still 1
    #[arg(long)]
    pub keep_going: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Watch a generated fleet drive through fences; it needs no set-up and stores nothing
    Demo(Demo),
    /// Share a database with PostgreSQL, Flight SQL and HTTP clients, and show its console
    Serve(Serve),
    /// Generate TPC-DS data, run its 99 queries, and show the layouts that they lead to
    Tpcds(Tpcds),
    /// Do a share of the work of databases that are opened with --workers
    Worker(Worker),
}

/// Which database to open, and with what resources.
#[derive(Debug, Args)]
pub struct Engine {
    /// A folder (made on first use), s3://bucket/prefix, :memory:, or for the shell a file such as ships.csv
    #[arg(default_value = ":memory:")]
    pub database: PathBuf,

    #[command(flatten)]
    pub resources: Resources,

    /// Share large statements among these workers, each a PORT on loopback or HOST:PORT; their password is in TERRANE_PASSWORD
    #[arg(long, value_name = "ADDRESS,…", value_delimiter = ',')]
    pub workers: Vec<String>,

    /// The certificate of the authority that signed the workers' own, in PEM; needed off loopback
    #[arg(long, value_name = "FILE", requires = "workers")]
    pub workers_ca: Option<PathBuf>,

    /// The most rows to scan, and subscriptions to hold, without the workers [default: 250000]
    #[arg(long, value_name = "N", requires = "workers")]
    pub local_rows: Option<usize>,
}

#[derive(Debug, Args)]
pub struct Resources {
    /// Threads for queries [default: every core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Memory for queries and the cache, such as 4GB [default: four fifths of the memory]
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,

    /// Memory for decoded columns; 0 turns the cache off [default: a quarter of the limit; with no limit given, up to half]
    #[arg(long, value_name = "SIZE")]
    pub cache_size: Option<ByteSize>,
}

/// Where statements come from.
pub enum Source {
    Text(String),
    File(PathBuf),
    StandardInput,
}

impl Arguments {
    /// The arguments, and the -c and -f among them in the order given. A wrong call exits with status 2.
    pub fn read() -> (Self, Vec<Source>) {
        let matches = Self::command().get_matches();
        let arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = places("sql").zip(arguments.sql.iter().cloned().map(Source::Text));
        let files = places("file").zip(arguments.file.iter().cloned().map(Source::File));
        let sources = texts.chain(files).sorted_by_key(|(place, _)| *place);
        (arguments, sources.map(|(_, source)| source).collect())
    }
}
