//! `terrane worker`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::arguments::Resources;
use crate::serve::{address, given_password, new_password};

#[derive(Debug, Args)]
#[command(
    after_help = "Coordinators give the password in TERRANE_PASSWORD, which all their workers must share. Without it, one is made and printed."
)]
pub struct Worker {
    /// Listen at PORT on loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDRESS", default_value = "7430", value_parser = address)]
    listen: SocketAddr,

    #[command(flatten)]
    pub resources: Resources,

    /// Require TLS, with this certificate chain in PEM; needed off loopback
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The certificate of the authority that signed those of all the workers, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

/// It runs until a signal ends the process, since it has nothing to save.
pub async fn run(options: &Worker) -> Result<bool> {
    let given = given_password()?;
    let password = given.clone().unwrap_or_else(new_password);
    let (mut worker, resources) = (terrane::cluster::Worker::new(&password), &options.resources);
    if let Some(threads) = resources.threads {
        worker = worker.threads(threads);
    }
    if let Some(limit) = resources.memory_limit {
        worker = worker.memory_limit(limit.as_u64());
    }
    if let Some(size) = resources.cache_size {
        worker = worker.cache_size(size.as_u64());
    }
    if let (Some(certificate), Some(key), Some(authority)) =
        (&options.tls_cert, &options.tls_key, &options.tls_ca)
    {
        worker = worker.tls(certificate, key, authority)?;
    }
    let working = worker.start(options.listen).await?;
    if given.is_none() {
        println!("password: {password}");
    }
    println!(
        "listening: {}{}",
        if options.tls_cert.is_some() {
            "tls://"
        } else {
            ""
        },
        working.address()
    );
    std::future::pending().await
}
