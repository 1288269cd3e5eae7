//! Runs large queries, schema changes and subscriptions on [`Worker`]s that share the database's storage.
//!
//! The process that has the database open is the coordinator. It alone commits, and workers keep nothing that it
//! cannot give them again. Stages, shuffles and their transport are datafusion-distributed's.
//!
//! ```
//! use terrane::cluster::{Cluster, Worker};
//!
//! # #[tokio::main] async fn main() -> terrane::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! let worker = Worker::new("a secret").start(([127, 0, 0, 1], 0).into()).await?;
//! let cluster = Cluster::new([worker.address().to_string()], "a secret");
//! let db = terrane::Database::builder().workers(cluster).open(&folder).await?;
//! # Ok(()) }
//! ```

mod coordinator;
mod couriers;
mod explain;
mod members;
mod plan;
mod query;
mod stages;
mod task;
mod wire;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;

use self::coordinator::Coordinator;
pub use self::worker::{Worker, Working};
use crate::error::refuse;
use crate::workers::{Connect, Workers};
use crate::{DatabaseBuilder, Result};

/// The workers that a database is to use.
#[derive(Clone)]
pub struct Cluster {
    addresses: Vec<String>,
    password: String,
    authority: Option<PathBuf>,
    local_rows: Option<usize>,
}

impl Cluster {
    /// An address is `HOST:PORT`, or a port on loopback. One off loopback, or after `tls://`, is reached by TLS.
    pub fn new(
        addresses: impl IntoIterator<Item = impl Into<String>>,
        password: impl Into<String>,
    ) -> Self {
        Self {
            addresses: addresses.into_iter().map(Into::into).collect(),
            password: password.into(),
            authority: None,
            local_rows: None,
        }
    }

    /// Trusts the workers whose certificates were signed by one in this PEM file.
    pub fn authority(mut self, certificates: impl Into<PathBuf>) -> Self {
        self.authority = Some(certificates.into());
        self
    }

    /// The most rows that a scan reads, and the most subscriptions that a continuous query holds, without
    /// workers. The default is 250,000.
    pub fn local_rows(mut self, rows: usize) -> Self {
        self.local_rows = Some(rows);
        self
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster")
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}

impl DatabaseBuilder {
    /// Shares the work of large statements among workers. Opening fails if one refuses, or if none answers.
    pub fn workers(self, cluster: Cluster) -> Self {
        self.connecting(Arc::new(cluster))
    }
}

#[async_trait]
impl Connect for Cluster {
    async fn connect(
        &self,
        home: Option<&str>,
        state: &mut SessionState,
    ) -> Result<Arc<dyn Workers>> {
        let Some(home) = home else {
            refuse!(
                BadOption,
                "workers read the database's files themselves, so it must be a folder or s3://bucket/prefix"
            );
        };
        if let Some(rows) = self.local_rows {
            state
                .config_mut()
                .options_mut()
                .set("terrane.local_rows", &rows.to_string())?;
        }
        Ok(Arc::new(Coordinator::connect(self, home, state).await?))
    }
}
