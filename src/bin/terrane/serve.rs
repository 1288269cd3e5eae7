//! `terrane serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use terrane::Database;
use terrane::server::Server;

use crate::arguments::Engine;

pub const PASSWORD: &str = "TERRANE_PASSWORD";
pub const HTTP_PORT: &str = "8642";
const POSTGRES_PORT: &str = "5432";
/// Threads besides those for queries, so that an urgent statement is read and started while they are all busy.
pub const SPARE_THREADS: usize = 2;

#[derive(Debug, Args)]
#[command(
    after_help = "Clients give the password in TERRANE_PASSWORD, under any user name. Without it, one is made and printed."
)]
pub struct Serve {
    #[command(flatten)]
    pub engine: Engine,

    /// Speak PostgreSQL's protocol at PORT on loopback, or at HOST:PORT; it is what is served if nothing is named
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = POSTGRES_PORT, value_parser = address)]
    postgres: Option<SocketAddr>,

    /// Speak Arrow Flight SQL at PORT on loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "32010", value_parser = address)]
    flight: Option<SocketAddr>,

    /// Serve the console, and SQL over HTTP, at PORT on loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = HTTP_PORT, value_parser = address)]
    http: Option<SocketAddr>,

    /// Require TLS, with this certificate chain in PEM; needed off loopback
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Let clients read and write files in this folder or under this s3:// prefix; may be repeated
    #[arg(long, value_name = "FOLDER")]
    allow_files: Vec<String>,

    /// The most clients at once [default: 500]
    #[arg(long, value_name = "N")]
    max_connections: Option<NonZeroUsize>,

    /// Cut off a client that leaves a transaction, a result or a message unfinished for so long [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    stall_timeout: Option<u32>,
}

pub fn address(text: &str) -> Result<SocketAddr> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((IpAddr::from(Ipv4Addr::LOCALHOST), port).into()),
        Err(_) => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut found| found.next())
            .context("it is neither a port nor HOST:PORT; the database goes before the options"),
    }
}

/// Listens for SIGTERM and Ctrl-C from now on.
fn asked_to_stop() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut terminated, mut interrupted) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        Ok(async move {
            tokio::select! {
                _ = terminated.recv() => {}
                _ = interrupted.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

pub fn given_password() -> Result<Option<String>> {
    let given = std::env::var_os(PASSWORD).map(|given| {
        given
            .into_string()
            .ok()
            .with_context(|| format!("{PASSWORD} is not UTF-8"))
    });
    given.transpose()
}

pub fn new_password() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub async fn run(database: &Database, options: &Serve) -> Result<bool> {
    let given = given_password()?;
    let password = given.clone().unwrap_or_else(new_password);
    let mut server = options.allow_files.iter().fold(
        Server::new(database.clone(), &password),
        Server::allow_files,
    );
    if let Some(address) = options.postgres.or(address(POSTGRES_PORT)
        .ok()
        .filter(|_| options.flight.is_none() && options.http.is_none()))
    {
        server = server.postgres(address);
    }
    if let Some(address) = options.flight {
        server = server.flight(address);
    }
    if let Some(address) = options.http {
        server = server.http(address);
    }
    if let (Some(certificate), Some(key)) = (&options.tls_cert, &options.tls_key) {
        server = server.tls(certificate, key)?;
    }
    if let Some(count) = options.max_connections {
        server = server.max_connections(count.get());
    }
    if let Some(seconds) = options.stall_timeout {
        server = server.stall_timeout(Duration::from_secs(seconds.into()));
    }

    let (stop, serving) = (asked_to_stop()?, server.start().await?);
    if given.is_none() {
        println!("password: {password}");
    }
    if let Some(address) = serving.postgres_address() {
        println!("listening: postgresql://terrane@{address}/terrane");
    }
    if let Some(address) = serving.flight_address() {
        println!(
            "listening: {}://{address}",
            if options.tls_cert.is_some() {
                "grpc+tls"
            } else {
                "grpc"
            }
        );
    }
    if let Some(address) = serving.http_address() {
        let scheme = options.tls_cert.as_ref().map_or("http", |_| "https");
        println!("listening: {scheme}://{address}/");
    }
    stop.await;
    serving.stop().await;
    Ok(true)
}
