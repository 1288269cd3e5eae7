//! A worker's process: what it listens with, and whom it lets in.

mod calls;
mod shards;
mod workshop;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreUrl};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use futures::stream;
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Server, ServerTlsConfig};
use tonic::{Request, Status};

use self::calls::Calls;
pub(super) use self::workshop::{Running, Workshop, report_schema};
use super::task::Codec;
use super::wire::link::{
    self, CONNECTION_WINDOW, Links, MOST_REQUEST_BYTES, PASSWORD_HEADER, PATIENCE, STREAM_WINDOW,
    VERSION_HEADER,
};
use crate::error::refuse;
use crate::server::{Identity, Listener, Socket};
use crate::{DatabaseBuilder, ErrorKind, Result};

/// Each coordinator and each other worker has one.
const MOST_CONNECTIONS: usize = 4096;

/// The choices made when a worker is started. It serves any coordinator that has its password and its version, on
/// any database whose storage it can reach.
pub struct Worker {
    password: String,
    resources: DatabaseBuilder,
    /// With the authority that signed the other workers' certificates.
    tls: Option<(Identity, Certificate)>,
    version: String,
}

/// A running worker. Dropping it cuts its connections, and their statements go on without it.
#[derive(Debug)]
pub struct Working {
    address: SocketAddr,
    _stopping: DropGuard,
}

impl Working {
    /// Where it listens, with the port that it was given if it asked for 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

impl Worker {
    /// With every core, and most of the memory.
    pub fn new(password: impl Into<String>) -> Self {
        Self {
            password: password.into(),
            resources: DatabaseBuilder::default(),
            tls: None,
            version: link::version(),
        }
    }

    /// As [`DatabaseBuilder::threads`].
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self {
            resources: self.resources.threads(threads),
            ..self
        }
    }

    /// As [`DatabaseBuilder::memory_limit`].
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self {
            resources: self.resources.memory_limit(bytes),
            ..self
        }
    }

    /// As [`DatabaseBuilder::cache_size`].
    pub fn cache_size(self, bytes: u64) -> Self {
        Self {
            resources: self.resources.cache_size(bytes),
            ..self
        }
    }

    /// Requires TLS, given PEM files of its certificate chain, its private key, and the certificate of the authority
    /// that signed those of all the workers.
    pub fn tls(
        self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
        authority: impl AsRef<Path>,
    ) -> Result<Self> {
        let tls = (
            Identity::read(certificate.as_ref(), key.as_ref())?,
            link::read_authority(authority.as_ref())?,
        );
        Ok(Self {
            tls: Some(tls),
            ..self
        })
    }

    /// Listens, and works on the current runtime.
    pub async fn start(self, address: SocketAddr) -> Result<Working> {
        self.listen(address)
    }

    fn listen(self, address: SocketAddr) -> Result<Working> {
        let (credentials, (identity, authority)) =
            (link::credentials(&self.password)?, self.tls.unzip());
        let mut server = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(u32::MAX)
            .http2_max_pending_accept_reset_streams(Some(usize::MAX))
            .http2_keepalive_interval(Some(PATIENCE))
            .http2_keepalive_timeout(Some(4 * PATIENCE));
        match identity {
            Some(identity) => {
                let config = ServerTlsConfig::new()
                    .identity(identity.for_grpc)
                    .timeout(PATIENCE);
                server = server.tls_config(config).map_err(|cause| {
                    ErrorKind::BadOption.because(format!(
                        "the certificate cannot serve a worker: {}",
                        link::causes(&cause)
                    ))
                })?;
            }
            None if address.ip().is_loopback() => {}
            None => refuse!(
                BadOption,
                "other machines can reach {address}, so it needs TLS: give a certificate, its key and its authority"
            ),
        }
        let workshop = Arc::new(Workshop::new(&self.resources, self.version.clone())?);
        let stages = stages(
            &workshop,
            Links::new(credentials.clone(), authority, Handle::current()),
        )?;
        let check = move |request: Request<()>| {
            let given = |name| {
                request
                    .metadata()
                    .get(name)
                    .map_or(&[][..], |value| value.as_bytes())
            };
            if !bool::from(given(PASSWORD_HEADER).ct_eq(credentials.as_bytes())) {
                return Err(Status::unauthenticated("password authentication failed"));
            } else if given(VERSION_HEADER) != self.version.as_bytes() {
                let theirs = String::from_utf8_lossy(given(VERSION_HEADER));
                return Err(Status::failed_precondition(format!(
                    "its version is {}, and the coordinator's is {theirs}",
                    self.version
                )));
            }
            Ok(request)
        };
        let router = server
            .add_service(InterceptedService::new(
                stages
                    .into_worker_server()
                    .max_decoding_message_size(MOST_REQUEST_BYTES),
                check.clone(),
            ))
            .add_service(InterceptedService::new(Calls(workshop.clone()), check));

        let (listener, stopping) = (
            Listener::bind(address, MOST_CONNECTIONS)?,
            CancellationToken::new(),
        );
        let working = Working {
            address: listener.address().unwrap_or(address),
            _stopping: stopping.clone().drop_guard(),
        };
        tokio::spawn(
            stopping
                .clone()
                .run_until_cancelled_owned(workshop.clone().drop_forsaken_shards()),
        );
        let incoming = stream::unfold(
            (listener, stopping, workshop),
            |(listener, stopping, workshop)| async {
                let (accepted, cut) = (listener.accept(&stopping).await?, stopping.clone());
                let socket = Socket::new(accepted, workshop.clone(), cut.cancelled_owned());
                Some((std::io::Result::Ok(socket), (listener, stopping, workshop)))
            },
        );
        tokio::spawn(async move {
            if let Err(cause) = router.serve_with_incoming(incoming).await {
                tracing::warn!("the worker has stopped: {cause}");
            }
        });
        Ok(working)
    }
}

/// datafusion-distributed's service.
fn stages(workshop: &Arc<Workshop>, links: Links) -> Result<datafusion_distributed::Worker> {
    // It also reads plans of DataFusion's own, which could name any file. They get no way to one.
    let runtime = RuntimeEnvBuilder::from_runtime_env(workshop.state.runtime_env())
        .with_object_store_registry(Arc::new(DefaultObjectStoreRegistry::new()))
        .build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    let workshop = workshop.clone();
    let session = move |mut task: WorkerQueryContext| {
        let config = task.builder.config().take().unwrap_or_default();
        let config = config
            .with_extension(workshop.clone())
            .with_distributed_channel_resolver(links.clone())
            .with_distributed_user_codec(Codec);
        std::future::ready(Ok(SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime.clone())
            .build()))
    };
    Ok(datafusion_distributed::Worker::from_session_builder(
        session,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Database;
    use crate::cluster::Cluster;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_worker_of_another_version_is_refused() {
        let other = Worker {
            version: "0.0.1".to_owned(),
            ..Worker::new("secret")
        };
        let (other, folder) = (
            other.start(([127, 0, 0, 1], 0).into()).await.unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let cluster = Cluster::new([other.address().to_string()], "secret");
        let error = Database::builder()
            .workers(cluster)
            .open(&folder)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(
            error.to_string().contains("its version is 0.0.1"),
            "{error}"
        );
    }
}
